use std::ops::Range;

use half::f16;
use tealight_kernels::*;

use crate::{assert_close, bits, on_every_cpu, random};

#[derive(Clone)]
struct Case {
    shape: KvShape,
    attention: Attention,
    qkv: Vec<f32>,
    /// With one, keys and values are kept in 8 bits.
    frame: Option<KeyFrame>,
}

impl Case {
    fn new(query_heads: usize, heads: usize, head_dim: usize, tokens: usize, window: Option<usize>) -> Self {
        Self {
            shape: KvShape { layers: 2, heads, head_dim },
            attention: Attention { layer: 1, query_heads, scale: 0.7, window },
            qkv: random(tokens as u64, tokens * (query_heads + 2 * heads) * head_dim),
            frame: None,
        }
    }

    fn in_8_bits(self, turn: Option<Vec<f32>>) -> Self {
        let KvShape { heads, head_dim, .. } = self.shape;
        let start = &self.qkv[..self.width() * self.tokens().min(KeyFrame::POSITIONS)];
        let [centre, balance] =
            KeyFrame::measure(self.attention.query_heads, heads, head_dim, start, self.width());
        Self { frame: Some(KeyFrame::new(head_dim, &centre, &balance, turn)), ..self }
    }

    fn cache(&self, pages: usize) -> KvCache {
        let Some(frame) = self.frame.clone() else { return KvCache::new(self.shape, pages).unwrap() };
        // The layer before is in f16, as in a pack that keeps one so.
        let layer = KvLayer::new(self.shape.heads, self.shape.head_dim);
        KvCache::of_layers(vec![layer.clone(), layer.in_8_bits(frame)], pages).unwrap()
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
            let (mut cache, mut outputs) = (self.cache(pages.len()), Vec::new());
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
fn attention_in_8_bits_is_close_on_odd_shapes() {
    for (query_heads, heads, head_dim, tokens) in
        [(1, 1, 2, 3), (3, 1, 64, 140), (14, 2, 6, 67), (4, 2, 80, 20), (2, 1, 256, 18)]
    {
        for window in [None, Some(1), Some(19)] {
            let mut case = Case::new(query_heads, heads, head_dim, tokens, window).in_8_bits(None);
            case.attention.scale = 2.0 / (head_dim as f32).sqrt();
            assert_close(&case.in_chunks(tokens), &case.naive(), 0.03);
        }
    }
}

/// Keys have a mean that is 40 times their spread, and turns as RoPE would turn it from one segment to the next.
#[test]
fn a_large_mean_of_the_keys_costs_nothing_in_8_bits() {
    let (mut case, turn) = (Case::new(2, 1, 64, 300, Some(40)), [[0.6; 32], [0.8; 32]].concat());
    let (width, mut mean) = (case.width(), Vec::from_iter(random(5, 64).iter().map(|value| 40.0 * value)));
    for segment in case.qkv.chunks_mut(KeyFrame::POSITIONS * width) {
        for row in segment.chunks_mut(width) {
            row[128..].iter_mut().zip(&mean).for_each(|(key, mean)| *key += mean);
        }
        InstructionSet::SCALAR.rope(&turn, &mut mean);
    }
    // Only the first token, which is never centred, is left out.
    let later = 40 * 128..;
    case.attention.scale = 0.25;
    let expected = &case.naive()[later.clone()];
    assert_close(&case.clone().in_8_bits(Some(turn)).in_chunks(300)[later.clone()], expected, 0.03);
    let unturned = case.in_8_bits(None).in_chunks(300);
    assert!(
        unturned[later]
            .iter()
            .zip(expected)
            .any(|(&found, expected)| (f64::from(found) - expected).abs() > 0.06)
    );
}

#[test]
fn a_token_has_the_same_bits_in_any_chunk_or_batch() {
    let cases = [None, Some(130), Some(5)].into_iter().flat_map(|window| {
        let case = Case::new(3, 1, 8, 290, window);
        [(case.clone().in_8_bits(Some(vec![0.7; 8])), 0.03), (case, 2e-5)]
    });
    for (case, tolerance) in cases {
        let whole = case.in_chunks(290);
        assert_close(&whole, &case.naive(), tolerance);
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
    assert!(case.in_8_bits(None).in_chunks(150).iter().all(|value| value.is_finite()));
}
