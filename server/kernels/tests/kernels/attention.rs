use std::ops::Range;

use half::f16;
use tealight_kernels::*;

use crate::{assert_close, bits, on_every_cpu, random};

#[derive(Clone)]
struct Case {
    shape: KvShape,
    attention: Attention,
    qkv: Vec<f32>,
}

impl Case {
    fn new(query_heads: usize, heads: usize, head_dim: usize, tokens: usize, window: Option<usize>) -> Self {
        Self {
            shape: KvShape { layers: 2, heads, head_dim },
            attention: Attention { layer: 1, query_heads, scale: 0.7, window },
            qkv: random(tokens as u64, tokens * (query_heads + 2 * heads) * head_dim),
        }
    }

    fn width(&self) -> usize {
        (self.attention.query_heads + 2 * self.shape.heads) * self.shape.head_dim
    }

    fn tokens(&self) -> usize {
        self.qkv.len() / self.width()
    }

    /// Runs each batch of spans in turn, over scattered pages that start out full of NaN.
    fn run(&self, batches: &[Vec<Range<usize>>]) -> Vec<f32> {
        let pages: Vec<u32> = (0..self.tokens().div_ceil(PAGE_TOKENS) as u32).rev().collect();
        on_every_cpu(|cpu| {
            let (mut cache, mut outputs) = (KvCache::new(self.shape, pages.len()).unwrap(), Vec::new());
            pages.iter().for_each(|&page| cache.page_mut(page).fill(0xff));
            for batch in batches {
                let spans: Vec<_> = batch
                    .iter()
                    .map(|positions| Span { positions: positions.clone(), pages: &pages })
                    .collect();
                let rows = batch[0].start..batch[batch.len() - 1].end;
                let qkv = &self.qkv[rows.start * self.width()..rows.end * self.width()];
                let mut output =
                    vec![f32::NAN; rows.len() * self.attention.query_heads * self.shape.head_dim];
                cpu.store_kv(&mut cache, 1, &spans, qkv, self.width());
                cpu.attend(self.attention, &cache, &spans, qkv, &mut output);
                outputs.extend(output);
            }
            outputs
        })
    }

    fn in_chunks(&self, size: usize) -> Vec<f32> {
        let chunk = |start| std::iter::once(start..self.tokens().min(start + size)).collect();
        self.run(&(0..self.tokens()).step_by(size).map(chunk).collect::<Vec<_>>())
    }

    fn naive(&self) -> Vec<f64> {
        let (KvShape { heads, head_dim, .. }, Attention { query_heads, scale, window, .. }) =
            (self.shape, self.attention);
        let at =
            |token: usize, head: usize, dim: usize| self.qkv[token * self.width() + head * head_dim + dim];
        let stored = |token, head, dim| f16::from_f32(at(token, head, dim).clamp(-65504.0, 65504.0)).to_f64();
        let mut output = Vec::new();
        for (token, head) in
            (0..self.tokens()).flat_map(|token| (0..query_heads).map(move |head| (token, head)))
        {
            let key_head = query_heads + head / (query_heads / heads);
            let seen = (token + 1).saturating_sub(window.unwrap_or(usize::MAX))..token + 1;
            let product = |past, dim| f64::from(at(token, head, dim) * scale) * stored(past, key_head, dim);
            let scores: Vec<f64> =
                seen.clone().map(|past| (0..head_dim).map(|dim| product(past, dim)).sum()).collect();
            let peak = scores.iter().copied().fold(f64::MIN, f64::max);
            let weights: Vec<f64> = scores.iter().map(|score| (score - peak).exp()).collect();
            let total: f64 = weights.iter().sum();
            let mean = |dim| {
                seen.clone()
                    .zip(&weights)
                    .map(|(past, weight)| weight * stored(past, key_head + heads, dim))
                    .sum::<f64>()
            };
            output.extend((0..head_dim).map(|dim| mean(dim) / total));
        }
        output
    }
}

#[test]
fn attention_matches_on_odd_shapes() {
    let shapes =
        [(1, 1, 2, 1), (3, 1, 64, 140), (2, 2, 24, 33), (14, 2, 6, 131), (4, 1, 80, 20), (2, 1, 256, 18)];
    for (query_heads, heads, head_dim, tokens) in shapes {
        for window in [None, Some(1), Some(19)] {
            let case = Case::new(query_heads, heads, head_dim, tokens, window);
            assert_close(&case.in_chunks(tokens), &case.naive(), 2e-5);
        }
    }
}

#[test]
fn a_token_has_the_same_bits_in_any_chunk_or_batch() {
    for window in [None, Some(130), Some(5)] {
        let case = Case::new(3, 1, 8, 290, window);
        let whole = case.in_chunks(290);
        assert_close(&whole, &case.naive(), 2e-5);
        for size in [1, 7, 128] {
            assert!(bits(&case.in_chunks(size)) == bits(&whole), "in chunks of {size}");
        }
        assert!(
            bits(&case.run(&[vec![0..1, 1..1, 1..127], vec![127..129, 129..130, 130..290]])) == bits(&whole)
        );
    }
}

#[test]
fn huge_scores_and_values_stay_finite() {
    let mut case = Case::new(2, 1, 16, 150, None);
    case.qkv.iter_mut().for_each(|value| *value *= 1e5);
    assert_close(&case.in_chunks(150), &case.naive(), 0.1);
}
