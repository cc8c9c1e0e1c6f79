//! Measures how large each matrix's inputs are, so that packing can round where it matters least.
//!
//! A model's outsized channels are much the same for any text. So the probe is a fixed run of
//! random tokens, which needs no data set or tokenizer and favours no language.

use std::collections::HashMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::{Cpu, KvCache, MappedFile, PAGE_TOKENS, Span};

use crate::families::Design;
use crate::forward::{Batch, Decoder, EncoderInput, Probe, Scratch, encoder};
use crate::pack::sections::Projection;
use crate::pack::{EncoderModel, Model, PackError};

/// Balancing by this many lowers SmolLM2-135M's error by a quarter at q8, and by two fifths at q4.
const PROBE_TOKENS: usize = 128;

/// The mean magnitude of each input, for each projection.
#[derive(Default)]
pub(crate) struct InputSizes(HashMap<usize, Vec<f32>>);

impl InputSizes {
    /// `rough` is a pack of `design`.
    pub fn measure(design: &Design, rough: MappedFile, mut cpu: Cpu) -> Result<Self, PackError> {
        let (mut sizes, mut random) = (Self::default(), ChaCha8Rng::seed_from_u64(0));
        // Vocabularies begin with their commonest tokens, which the cube favours.
        let token = |_| {
            let fraction: f64 = random.random();
            (fraction * fraction * fraction * design.vocab_size() as f64) as u32
        };
        let tokens = (0..PROBE_TOKENS).map(token).collect();
        let probe: Probe = &mut |projection, rows| sizes.record(projection, rows);
        match design {
            Design::Language(_) => probe_decoder(&Model::in_memory(rough)?, tokens, &mut cpu, probe)?,
            Design::Encoder(_) => probe_encoder(&EncoderModel::in_memory(rough)?, tokens, &mut cpu, probe)?,
        }
        Ok(sizes)
    }

    fn record(&mut self, projection: &Projection, rows: &[f32]) {
        let mut sizes = vec![0.0; projection.shape.inputs];
        // Models park huge values on a text's first token, which say nothing of the others.
        for row in rows.chunks(sizes.len()).skip(1) {
            sizes.iter_mut().zip(row).for_each(|(size, value)| *size += value.abs() / PROBE_TOKENS as f32);
        }
        self.0.insert(projection.index, sizes);
    }

    /// `None` for an embedding that is only looked up, or if the probe overflowed.
    pub fn of(&self, projection: &Projection) -> Option<&[f32]> {
        let sizes = self.0.get(&projection.index)?;
        sizes.iter().all(|size| size.is_finite()).then_some(sizes)
    }
}

fn probe_decoder(model: &Model, tokens: Vec<u32>, cpu: &mut Cpu, probe: Probe) -> Result<(), PackError> {
    let pages: Vec<u32> = (0..(PROBE_TOKENS / PAGE_TOKENS) as u32).collect();
    let mut batch = Batch::default();
    batch.push(Span { positions: 0..PROBE_TOKENS, pages: &pages }, tokens, 0);
    let (mut cache, mut scratch) =
        (KvCache::new(model.config().kv_shape(), pages.len())?, Scratch::default());
    Decoder::new(model, cpu, &mut cache, &mut scratch).probed_by(probe).forward(&batch)?;
    probe(&model.layout.head, scratch.outputs());
    Ok(())
}

fn probe_encoder(
    model: &EncoderModel,
    tokens: Vec<u32>,
    cpu: &mut Cpu,
    probe: Probe,
) -> Result<(), PackError> {
    let inputs = Vec::from_iter(
        tokens.chunks(model.config().max_tokens).map(|tokens| EncoderInput::new(tokens.into())),
    );
    encoder::Pass::new(model, cpu, &mut encoder::Scratch::default(), Some(probe)).run(&inputs)?;
    Ok(())
}
