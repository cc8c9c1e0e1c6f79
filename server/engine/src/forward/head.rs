//! From a batch's output rows to logits.

use std::ops::Range;

use tealight_kernels::{Epilogue, InstructionSet, Pool, Refiner};

use super::Decoder;
use crate::families::ModelConfig;

/// Above any logit, and small enough that a vocabulary's sum of them is finite.
const LOOSEST_BOUND: f32 = 1e30;
/// As a share of the cap. Rounding can put a capped bound a little below the capped logit.
const CAP_SLACK: f32 = 1e-5;

/// The model's logits for one position.
pub(crate) struct Logits<'a> {
    pub set: InstructionSet,
    pub values: &'a mut [f32],
    /// If there is one, the values are upper bounds.
    pub refiner: Option<Refiner<'a>>,
    /// What a refiner's products have yet to go through.
    pub cap: Option<f32>,
}

/// How much of the output head a row is multiplied by at first. All but the whole need a split head, and give upper
/// bounds that can be refined.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum HeadPass {
    /// For a row in which few tokens are allowed.
    Nothing,
    HighBits,
    Whole,
}

impl Decoder<'_> {
    /// The logits of some of the last batch's output rows, with the threads to sample them on.
    pub fn logits(&mut self, rows: Range<usize>, pass: HeadPass) -> (Vec<Logits<'_>>, &mut Pool) {
        let ModelConfig { hidden_size, vocab_size, extras, .. } = *self.model.config();
        let (cpu, head) = (&mut self.ops.cpu, self.model.container.matrix(&self.model.layout.head));
        let input = &self.scratch.normed[rows.start * hidden_size..rows.end * hidden_size];
        let output = self.scratch.logits.sized(rows.len() * vocab_size);
        cpu.announce(&self.model.container.matrix(&self.model.layout.layers[0].mixer_block.input));
        let (set, cap) = (cpu.instruction_set(), extras.logit_cap);
        match pass {
            HeadPass::Nothing => cpu.pool().for_each_chunk(output, vocab_size, |row, bounds| {
                let is_finite = set.sum(&input[row * hidden_size..][..hidden_size]).is_finite();
                bounds.fill(if is_finite { LOOSEST_BOUND } else { f32::NAN });
            }),
            HeadPass::HighBits => cpu.screen(&head, input, output),
            HeadPass::Whole => cpu.matmul(&head, input, Epilogue::Store, output),
        }
        if let Some(cap) = cap.filter(|_| pass != HeadPass::Nothing) {
            let slack = if pass == HeadPass::Whole { 0.0 } else { CAP_SLACK * cap };
            cpu.pool()
                .for_each_chunk(output, vocab_size.div_ceil(2), |_, values| set.soft_cap(cap, slack, values));
        }
        let logits =
            output.chunks_mut(vocab_size).zip(input.chunks(hidden_size)).map(|(values, row)| Logits {
                set,
                values,
                refiner: (pass != HeadPass::Whole).then(|| Refiner::new(set, head, row)),
                cap,
            });
        (logits.collect(), cpu.pool())
    }
}
