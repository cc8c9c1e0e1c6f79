use tealight_kernels::{Excerpt, InputAttention};

use crate::{assert_close, bits, on_every_cpu, random};

const QUERY_HEADS: usize = 4;
const KV_HEADS: usize = 2;
const SCALE: f32 = 0.7;
const INPUTS: [std::ops::Range<usize>; 4] = [0..1, 1..18, 18..25, 25..115];
const ROWS: usize = 115;
const BIAS_RUN: usize = 2 * 90 - 1;
const REACHES: [(usize, usize); 4] = [(usize::MAX, usize::MAX), (usize::MAX, 0), (5, 5), (0, 0)];

struct Case {
    head_dim: usize,
    reach: (usize, usize),
    bias: Vec<f32>,
    qkv: Vec<f32>,
}

impl Case {
    fn all() -> impl Iterator<Item = Self> {
        [(6, 0), (32, QUERY_HEADS * BIAS_RUN), (70, 0)].into_iter().flat_map(|(head_dim, biases)| {
            let qkv = random(1, ROWS * (QUERY_HEADS + 2 * KV_HEADS) * head_dim);
            REACHES.map(|reach| Self { head_dim, reach, bias: random(2, biases), qkv: qkv.clone() })
        })
    }

    fn attend(&self, excerpts: &[Excerpt]) -> Vec<f32> {
        let attention = InputAttention::new(QUERY_HEADS, KV_HEADS, self.head_dim, SCALE);
        let attention = attention.reaching(self.reach.0, self.reach.1).biased(&self.bias);
        let rows: usize = excerpts.iter().map(|excerpt| excerpt.queries.len()).sum();
        on_every_cpu(|cpu| {
            let mut output = vec![f32::NAN; rows * QUERY_HEADS * self.head_dim];
            cpu.attend_within(attention, excerpts, &self.qkv, &mut output);
            output
        })
    }

    fn whole(&self) -> Vec<f32> {
        self.attend(&INPUTS.map(|input| Excerpt { queries: input.clone(), input }))
    }

    fn naive(&self, row: usize, head: usize) -> Vec<f64> {
        let at = |row: usize, slot: usize, dimension: usize| {
            f64::from(self.qkv[(row * (QUERY_HEADS + 2 * KV_HEADS) + slot) * self.head_dim + dimension])
        };
        let (input, key_slot) =
            (INPUTS.into_iter().find(|input| input.contains(&row)), QUERY_HEADS + head / 2);
        let in_reach =
            |key: &usize| row.saturating_sub(*key) <= self.reach.0 && key.saturating_sub(row) <= self.reach.1;
        let weight = |key: usize| {
            let product: f64 =
                (0..self.head_dim).map(|dim| at(row, head, dim) * at(key, key_slot, dim)).sum();
            let bias = self.bias.get(head * BIAS_RUN + BIAS_RUN / 2 + key - row).copied().unwrap_or(0.0);
            (key, (product * f64::from(SCALE) + f64::from(bias)).exp())
        };
        let weights: Vec<_> = input.unwrap().filter(in_reach).map(weight).collect();
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        let mean = |dim| {
            weights.iter().map(|&(key, weight)| weight / total * at(key, key_slot + KV_HEADS, dim)).sum()
        };
        (0..self.head_dim).map(mean).collect()
    }
}

#[test]
fn a_token_attends_to_what_it_reaches_of_its_own_input() {
    for case in Case::all() {
        let expected = (0..ROWS * QUERY_HEADS).flat_map(|at| case.naive(at / QUERY_HEADS, at % QUERY_HEADS));
        assert_close(&case.whole(), &expected.collect::<Vec<_>>(), 1e-5);
    }
}

#[test]
fn an_excerpt_has_the_bits_of_the_whole() {
    for case in Case::all() {
        let (whole, width) = (case.whole(), QUERY_HEADS * case.head_dim);
        for queries in [25..26, 62..75, 114..115] {
            let found = case.attend(&[Excerpt { input: 25..115, queries: queries.clone() }]);
            assert_eq!(bits(&found), bits(&whole[queries.start * width..queries.end * width]));
        }
    }
}
