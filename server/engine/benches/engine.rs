//! Prefill and decode rates of the whole engine, on random weights shaped like SmolLM2-135M.

use std::{collections::HashMap, error::Error, io::BufWriter, ops::Range, time::Instant};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_engine::*;

const CONFIG: &str = r#"{
    "model_type": "llama", "vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536,
    "num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3,
    "max_position_embeddings": 8192, "tie_word_embeddings": true
}"#;
const HEAD_WEIGHTS: usize = 49152 * 576;
/// The multiply-adds of attention for one token and one position.
const ATTENTION: usize = 30 * 2 * 576;
const STEPS: usize = 32;
const ROUNDS: usize = 5;

struct RandomWeights(HashMap<String, Vec<usize>>);

impl RandomWeights {
    fn new() -> Self {
        let layer: [(&str, &[usize]); 9] = [
            ("input_layernorm", &[576]),
            ("self_attn.q_proj", &[576, 576]),
            ("self_attn.k_proj", &[192, 576]),
            ("self_attn.v_proj", &[192, 576]),
            ("self_attn.o_proj", &[576, 576]),
            ("post_attention_layernorm", &[576]),
            ("mlp.gate_proj", &[1536, 576]),
            ("mlp.up_proj", &[1536, 576]),
            ("mlp.down_proj", &[576, 1536]),
        ];
        let layers =
            (0..30).flat_map(|index| layer.map(|(name, shape)| (format!("layers.{index}.{name}"), shape)));
        let ends: [(String, &[usize]); 2] = [("embed_tokens".into(), &[49152, 576]), ("norm".into(), &[576])];
        Self(
            layers
                .chain(ends)
                .map(|(name, shape)| (format!("model.{name}.weight"), shape.to_vec()))
                .collect(),
        )
    }
}

impl Weights for RandomWeights {
    fn names(&self) -> Vec<&str> {
        self.0.keys().map(String::as_str).collect()
    }

    fn shape(&self, name: &str) -> Option<Vec<usize>> {
        self.0.get(name).cloned()
    }

    fn rows(&self, name: &str, rows: Range<usize>) -> Result<Vec<f32>, PackError> {
        let mut random = ChaCha8Rng::seed_from_u64(rows.start as u64);
        let len = rows.len() * self.0[name][1..].iter().product::<usize>();
        Ok((0..len).map(|_| random.random_range(-0.1..0.1)).collect())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (config, file) = (ModelConfig::from_json(CONFIG)?, tempfile::NamedTempFile::new()?);
    pack(&config, &RandomWeights::new(), Precision::Q8, &mut BufWriter::with_capacity(4 << 20, &file))?;
    let options = EngineOptions { speculate: false, ..EngineOptions::default() };
    let title = format!("q8, {}, {} threads", options.instruction_set.name(), options.threads);
    let engine = Engine::start(Model::open(file.path())?, options)?;

    println!("{title:<32}{:>10}{:>8}{:>20}", "tokens/s", "GB/s", "G multiply-adds/s");
    for prompt in [512, 2048] {
        let rate = prompt as f64 / best_of(|round| Ok(run(&engine, 1, prompt, 1, round)?.0))?;
        let work = config.parameters() - HEAD_WEIGHTS + ATTENTION * prompt / 2;
        println!(
            "{:<32}{rate:>10.0}{:>8}{:>20.1}",
            format!("prefill {prompt}"),
            "",
            rate * work as f64 / 1e9
        );
    }
    // Screening leaves the low half of the head's bytes unread.
    let weight_bytes = packed_size(&config, Precision::Q8) as usize - HEAD_WEIGHTS / 2;
    for (clients, prompt) in [(1, 48), (1, 2048), (16, 8)] {
        let steps = STEPS as f64 / best_of(|_| Ok(run(&engine, clients, prompt, STEPS + 1, 0)?.1))?;
        let (context, rate) = (prompt + STEPS / 2, steps * clients as f64);
        let bytes = weight_bytes + clients * context * engine.kv_bytes_per_token();
        let (bandwidth, work) =
            (steps * bytes as f64, rate * (config.parameters() + ATTENTION * context) as f64);
        let name = format!("decode {clients} at {prompt}");
        println!("{name:<32}{rate:>10.0}{:>8.1}{:>20.1}", bandwidth / 1e9, work / 1e9);
    }
    Ok(())
}

fn best_of(seconds: impl Fn(usize) -> Result<f64, SubmitError>) -> Result<f64, SubmitError> {
    (0..ROUNDS).try_fold(f64::INFINITY, |best, round| Ok(best.min(seconds(round)?)))
}

/// The seconds up to the first token, and after it. Runs with the same `salt` share their prompts.
fn run(
    engine: &Engine,
    clients: usize,
    prompt: usize,
    max_tokens: usize,
    salt: usize,
) -> Result<(f64, f64), SubmitError> {
    let request = |client| Request {
        prompt: (client..client + prompt).map(|token| token as u32).collect(),
        max_tokens,
        cache_salt: Some(format!("{prompt} {salt}")),
        ..Request::default()
    };
    let (start, mut prefilled) = (Instant::now(), None);
    for mut events in engine.submit((0..clients).map(request).collect())? {
        while let Some(event) = events.blocking_recv() {
            assert!(!matches!(event, Event::Failed(_)), "{event:?}");
            prefilled.get_or_insert_with(|| start.elapsed());
        }
    }
    let prefilled = prefilled.unwrap_or_default();
    Ok((prefilled.as_secs_f64(), (start.elapsed() - prefilled).as_secs_f64()))
}
