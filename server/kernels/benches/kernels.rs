//! Bandwidth and multiply-adds a second of the hot kernels, on the shapes of SmolLM2-135M and all-MiniLM-L6-v2.
//!
//! `cargo bench -p tealight-kernels -- WORD...` runs the lines that contain every word.

use std::{
    io::Write,
    num::NonZero,
    time::{Duration, Instant},
};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::*;

/// Several times any last-level cache, as a model's weights are.
const WEIGHT_BYTES: usize = 128 << 20;
const KV: KvShape = KvShape { layers: 30, heads: 3, head_dim: 64 };
const QUERY_HEADS: usize = 9;

fn main() -> std::io::Result<()> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let wanted = |name: &str| words.iter().all(|word| format!("{name} ").contains(word.as_str()));
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
    println!("{:<48}{:>8}{:>18}", format!("{threads} threads"), "GB/s", "G multiply-adds/s");
    for set in InstructionSet::available().filter(|set| set.name() != "scalar") {
        let mut cpu = Cpu::new(set, threads)?;
        for format in [Encoding::Q8, Encoding::Q6, Encoding::Q4, Encoding::F32] {
            let name = |rows: &usize| format!("{} matmul {format:?} rows={rows}", set.name());
            let cases: Vec<_> = [1, 4, 16, 192]
                .iter()
                .map(|rows| (name(rows), *rows))
                .filter(|case| wanted(&case.0))
                .collect();
            if !cases.is_empty() {
                matmul(&mut cpu, format, &cases)?;
            }
        }
        for (bits, rows, context) in [(8, 1, 8192), (16, 1, 8192), (8, 192, 2048), (16, 192, 2048)] {
            let name = format!("{} attention bits={bits} rows={rows} context={context}", set.name());
            if wanted(&name) {
                attention(&mut cpu, &name, bits, rows, context)?;
            }
        }
        for tokens in [15, 200] {
            let name = format!("{} encoder attention tokens={tokens}", set.name());
            if wanted(&name) {
                attention_within(&mut cpu, &name, tokens);
            }
        }
    }
    Ok(())
}

fn random(len: usize) -> Vec<f32> {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

/// Prints the best of the passes that fit in half a second.
fn report(name: &str, bytes: usize, multiply_adds: usize, mut pass: impl FnMut()) {
    let (start, mut best) = (Instant::now(), f64::INFINITY);
    while start.elapsed() < Duration::from_millis(500) {
        let began = Instant::now();
        pass();
        best = best.min(began.elapsed().as_secs_f64());
    }
    println!("{name:<48}{:>8.1}{:>18.1}", bytes as f64 / best / 1e9, multiply_adds as f64 / best / 1e9);
}

fn matmul(cpu: &mut Cpu, format: Encoding, cases: &[(String, usize)]) -> std::io::Result<()> {
    let shape = MatrixShape { outputs: 3072, inputs: 576, format, bias: false };
    let (weights, mut packer) = (random(shape.outputs * shape.inputs), MatrixPacker::plain(shape));
    let copies = WEIGHT_BYTES / shape.bytes();
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&[packer.head(), packer.panels(cpu, &weights)].concat().repeat(copies))?;
    let map = MappedFile::open(file.path())?;
    map.prefer_huge_pages();

    for (name, rows) in cases {
        let (input, mut output) = (random(rows * shape.inputs), vec![0.0; rows * shape.outputs / 2]);
        report(name, map.len(), copies * rows * weights.len(), || {
            for bytes in map.chunks(shape.bytes()) {
                cpu.matmul(&Matrix::new(shape, bytes), &input, Output::Gated(Activation::Silu), &mut output);
            }
        });
    }
    Ok(())
}

fn attention(cpu: &mut Cpu, name: &str, bits: usize, rows: usize, context: usize) -> std::io::Result<()> {
    let width = (QUERY_HEADS + 2 * KV.heads) * KV.head_dim;
    let (qkv, pages): (_, Vec<u32>) =
        (random(context * width), (0..(context / PAGE_TOKENS) as u32).collect());
    let mut layer = KvLayer::new(KV.heads, KV.head_dim);
    if bits == 8 {
        let [centre, balance] = KeyFrame::measure(QUERY_HEADS, KV.heads, KV.head_dim, &qkv, width);
        layer = layer.in_8_bits(KeyFrame::new(KV.head_dim, &centre, &balance, None));
    }
    let bytes = pages.len() * KV.layers * layer.page_bytes();
    let mut cache = KvCache::of_layers(vec![layer; KV.layers], pages.len())?;
    for layer in 0..KV.layers {
        cpu.store_kv(&mut cache, layer, &[Span { positions: 0..context, pages: &pages }], &qkv, width);
    }
    let spans = [Span { positions: context - rows..context, pages: &pages }];
    let mut output = vec![0.0; rows * QUERY_HEADS * KV.head_dim];
    let pairs: usize = spans[0].positions.clone().map(|position| position + 1).sum();
    report(name, bytes, 2 * pairs * QUERY_HEADS * KV.head_dim * KV.layers, || {
        for layer in 0..KV.layers {
            let attention = Attention { layer, query_heads: QUERY_HEADS, scale: 0.125, window: None };
            cpu.attend(attention, &cache, &spans, &qkv[..rows * width], &mut output);
        }
    });
    Ok(())
}

fn attention_within(cpu: &mut Cpu, name: &str, tokens: usize) {
    let (heads, head_dim, inputs) = (12, 32, 256 / tokens);
    let excerpt = |index| Excerpt {
        input: index * tokens..(index + 1) * tokens,
        queries: index * tokens..(index + 1) * tokens,
    };
    let (excerpts, mut output) =
        (Vec::from_iter((0..inputs).map(excerpt)), vec![0.0; inputs * tokens * heads * head_dim]);
    let (qkv, attention) = (random(3 * output.len()), InputAttention::new(heads, heads, head_dim, 0.18));
    report(name, size_of_val(&qkv[..]), 2 * tokens * output.len(), || {
        cpu.attend_within(attention, &excerpts, &qkv, &mut output)
    });
}
