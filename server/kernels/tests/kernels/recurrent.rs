use std::ops::Range;

use tealight_kernels::*;

use crate::{assert_close, bits, on_every_cpu, random};

const TOKENS: usize = 40;

/// Runs a kernel on a span, which is the given rows of its input.
type Kernel<'a> = &'a dyn Fn(&mut Cpu, &mut KvCache, StateSpan) -> Vec<f32>;

/// The outputs of a whole text. Any other way through it must give the same: in pieces, past wrong guesses, and
/// from a snapshot.
fn in_every_way(state: StateLayer, kernel: Kernel) -> Vec<f32> {
    let layout = PageLayout::new(vec![KvLayer::new(1, 100)], &[state]);
    let size = layout.state_pages() as u32;
    let (own, copy) = (Vec::from_iter((0..size).rev()), Vec::from_iter(size..2 * size));
    let snapshots = [Snapshot { position: 16, pages: copy.clone() }];
    on_every_cpu(|cpu| {
        let mut cache = KvCache::of_layout(layout.clone(), 2 * size as usize).unwrap();
        (0..2 * size).for_each(|page| cache.page_mut(page).fill(0xFF));
        let mut run = |pages: &[u32], positions: Range<usize>, guesses, snapshots: &[Snapshot]| {
            kernel(cpu, &mut cache, StateSpan { positions, pages, guesses, snapshots })
        };
        let whole = run(&own, 0..TOKENS, 0, &[]);
        let width = whole.len() / TOKENS;
        for (pages, positions, guesses) in [
            (&own, 0..1, 0),
            (&own, 1..18, 4),
            (&own, 14..30, 0),
            (&own, 30..TOKENS, 0),
            (&copy, 16..TOKENS, 0),
        ] {
            let found = run(pages, positions.clone(), guesses, &snapshots);
            assert!(
                bits(&found) == bits(&whole[positions.start * width..positions.end * width]),
                "{positions:?}"
            );
        }
        whole
    })
}

#[test]
fn a_convolution_matches_the_formula() {
    for (channels, taps, activation) in [(5, 2, None), (16, 3, None), (300, 4, Some(Nonlinearity::Silu))] {
        let (stride, bias) = (channels + 3, random(1, if taps == 3 { 0 } else { channels }));
        let (weights, input) = (random(2, taps * channels), random(3, TOKENS * stride));
        let state = StateLayer { convolution: Some(ConvolutionShape { channels, taps }), delta: None };
        let found = in_every_way(state, &|cpu, cache, span| {
            let mut output = vec![0.0; span.positions.len() * channels];
            let input = Strided { values: &input[span.positions.start * stride..], stride };
            cpu.convolve(
                Filter { weights: &weights, bias: &bias, activation },
                cache,
                0,
                &[span],
                input,
                &mut output,
            );
            output
        });
        let expected = (0..TOKENS * channels).map(|at| {
            let (token, channel) = (at / channels, at % channels);
            let term = |age: usize| {
                f64::from(
                    weights[(taps - 1 - age) * channels + channel] * input[(token - age) * stride + channel],
                )
            };
            let sum = (0..taps.min(token + 1)).map(term).sum::<f64>()
                + f64::from(*bias.get(channel).unwrap_or(&0.0));
            if activation.is_some() { sum / (1.0 + (-sum).exp()) } else { sum }
        });
        assert_close(&found, &Vec::from_iter(expected), 1e-5);
    }
}

#[test]
fn the_delta_rule_matches_the_formula() {
    for (key_heads, value_heads, key_dim, value_dim) in [(1, 1, 3, 5), (2, 4, 17, 50), (1, 2, 128, 64)] {
        let shape = DeltaShape { key_heads, value_heads, key_dim, value_dim };
        let (width, stride) = (shape.qkv_width(), 2 * value_heads);
        let qkv =
            Vec::from_iter(random(1, TOKENS * width).iter().map(|value| value / (key_dim as f32).sqrt()));
        let rates = Vec::from_iter(random(2, TOKENS * stride).iter().map(|rate| rate.abs().sqrt()));
        let found =
            in_every_way(StateLayer { convolution: None, delta: Some(shape) }, &|cpu, cache, span| {
                let Range { start, end } = span.positions;
                let (rates, mut output) = (
                    Strided { values: &rates[start * stride..], stride },
                    vec![0.0; (end - start) * shape.value_width()],
                );
                cpu.delta_rule(cache, 0, &[span], &qkv[start * width..end * width], rates, &mut output);
                output
            });
        let (mut columns, mut expected) = (vec![vec![0.0; key_dim]; shape.value_width()], Vec::new());
        for (row, rates) in qkv.chunks(width).zip(rates.chunks(stride)) {
            for (index, column) in columns.iter_mut().enumerate() {
                let head = index / value_dim;
                let query = &row[head * key_heads / value_heads * key_dim..];
                let (key, value) =
                    (&query[shape.key_width()..], f64::from(row[2 * shape.key_width() + index]));
                let dot = |column: &[f64], with: &[f32]| {
                    column.iter().zip(with).map(|(a, &b)| a * f64::from(b)).sum::<f64>()
                };
                column.iter_mut().for_each(|entry| *entry *= f64::from(rates[value_heads + head]));
                let correction = f64::from(rates[head]) * (value - dot(column, key));
                column.iter_mut().zip(key).for_each(|(entry, &key)| *entry += f64::from(key) * correction);
                expected.push(dot(column, query));
            }
        }
        assert_close(&found, &expected, 1e-6);
    }
}

#[test]
#[should_panic = "two states share a page"]
fn states_that_overlap_are_refused() {
    let state = StateLayer { convolution: Some(ConvolutionShape { channels: 1, taps: 2 }), delta: None };
    let mut cache = KvCache::of_layout(PageLayout::new(Vec::new(), &[state]), 1).unwrap();
    let span = StateSpan { positions: 0..1, pages: &[0], guesses: 0, snapshots: &[] };
    let (filter, input) = (
        Filter { weights: &[1.0; 2], bias: &[], activation: None },
        Strided { values: &[1.0; 2], stride: 1 },
    );
    let mut cpu = Cpu::new(InstructionSet::SCALAR, 1).unwrap();
    cpu.convolve(filter, &mut cache, 0, &[span.clone(), span], input, &mut [0.0; 2]);
}
