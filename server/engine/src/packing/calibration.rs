//! Measures how large each matrix's inputs are, and where each layer's keys lie, so that rounding can fall where it
//! matters least.
//!
//! A model's outsized channels are much the same for any text. So the probe is a fixed run of
//! random tokens, which needs no data set or tokenizer and favours no language.

use std::collections::HashMap;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tealight_kernels::{Attention, Cpu, KeyFrame, KvCache, KvLayer, PAGE_TOKENS, Span};

use crate::families::ModelConfig;
use crate::forward::{Batch, Decoder, EncoderInput, Probe, Room, Scratch, encoder};
use crate::pack::sections::Projection;
use crate::pack::{EncoderModel, Model, PackError};

/// Balancing by this many lowers SmolLM2-135M's error by a quarter at q8, and by two fifths at q4.
const PROBE_TOKENS: usize = KeyFrame::POSITIONS;
const PROBE_PAGES: usize = PROBE_TOKENS / PAGE_TOKENS;
/// How far 8 bits may move a layer's attention on the probe, as a share of its size.
const WORST_KV_ERROR: f32 = 0.03;

#[derive(Default)]
pub(crate) struct Calibration {
    /// The mean magnitude of each input, for each projection.
    input_sizes: HashMap<usize, Vec<f32>>,
    pub key_frames: Vec<f32>,
}

impl Calibration {
    pub fn of_decoder(model: &Model, cpu: &mut Cpu) -> Result<Self, PackError> {
        let (config, mut calibration) = (model.config(), Self::default());
        let ((mut cache, rooms), mut scratch) = (Room::several(model, 1, PROBE_TOKENS)?, Scratch::default());
        let tokens = Vec::from_iter(common_tokens(config.vocab_size).take(PROBE_TOKENS));
        let batch = Batch::of_text(rooms[0].place(), &tokens);
        let stream = Decoder::new(model, cpu, &mut cache, &mut scratch).embed(&batch)?;
        for (index, layer) in model.layout.layers.iter().enumerate() {
            let probe: Probe = &mut |projection, rows| calibration.record(projection, rows);
            Decoder::new(model, cpu, &mut cache, &mut scratch)
                .probed_by(probe)
                .layer(index, &batch, &stream)?;
            let qkv = &scratch.projected()[..PROBE_TOKENS * layer.mixer_block.input.shape.outputs];
            let frame = key_frame(config, index, qkv, cpu)?;
            calibration.key_frames.extend(frame.unwrap_or(vec![0.0; config.key_frame_len(index)]));
        }
        Decoder::new(model, cpu, &mut cache, &mut scratch).finish(&stream)?;
        calibration.record(&model.layout.head, scratch.outputs());
        Ok(calibration)
    }

    pub fn of_encoder(model: &EncoderModel, cpu: &mut Cpu) -> Result<Self, PackError> {
        let (config, mut calibration) = (model.config(), Self::default());
        let tokens = Vec::from_iter(common_tokens(config.body.vocab_size).take(PROBE_TOKENS));
        let inputs = match &config.tiling {
            Some(tiling) => vec![EncoderInput::of_tile(tiling, probe_tile(tiling.tile_side))],
            None => tokens.chunks(config.max_tokens).map(|tokens| EncoderInput::new(tokens.into())).collect(),
        };
        let probe: Probe = &mut |projection, rows| calibration.record(projection, rows);
        encoder::Pass::new(model, cpu, &mut encoder::Scratch::default(), Some(probe)).run(&inputs)?;
        Ok(calibration)
    }

    fn record(&mut self, projection: &Projection, rows: &[f32]) {
        let mut sizes = vec![0.0; projection.shape.inputs];
        // Models park huge values on a text's first token, which say nothing of the others.
        for row in rows.chunks(sizes.len()).skip(1) {
            sizes.iter_mut().zip(row).for_each(|(size, value)| *size += value.abs() / PROBE_TOKENS as f32);
        }
        self.input_sizes.insert(projection.index, sizes);
    }

    /// `None` for an embedding that is only looked up, or if the probe overflowed.
    pub fn input_sizes(&self, projection: &Projection) -> Option<&[f32]> {
        let sizes = self.input_sizes.get(&projection.index)?;
        sizes.iter().all(|size| size.is_finite()).then_some(sizes)
    }
}

/// The same endless run of tokens each time.
pub(super) fn common_tokens(vocab_size: usize) -> impl Iterator<Item = u32> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    // Vocabularies begin with their commonest tokens, which the cube favours.
    std::iter::repeat_with(move || {
        let fraction: f64 = random.random();
        (fraction * fraction * fraction * vocab_size as f64) as u32
    })
}

/// Coloured rectangles of all sizes on white, which have the flat parts, edges and fine marks of real images.
fn probe_tile(side: usize) -> Vec<u8> {
    let (mut random, mut pixels) = (ChaCha8Rng::seed_from_u64(0), vec![[u8::MAX; 3]; side * side]);
    for count in 1..=2 * side {
        let mut range = || {
            let start = random.random::<u32>() as usize % side;
            start..side.min(start + 1 + random.random::<u32>() as usize % (2 * side / count))
        };
        let (rows, columns, colour) = (range(), range(), random.random());
        rows.for_each(|row| pixels[row * side..][columns.clone()].fill(colour));
    }
    pixels.into_flattened()
}

/// `None` if the layer is to stay in f16. Large biases on both queries and keys, as in Qwen2.5, can give scores so
/// large that a hundredth of them changes which token wins.
fn key_frame(
    config: &ModelConfig,
    index: usize,
    qkv: &[f32],
    cpu: &mut Cpu,
) -> Result<Option<Vec<f32>>, PackError> {
    if !config.has_smaller_kv_in_8_bits(index) {
        return Ok(None);
    }
    let (heads, width) = (config.heads(index), qkv.len() / PROBE_TOKENS);
    let [mut centre, balance] = KeyFrame::measure(heads.queries, heads.kv, heads.dim, qkv, width);
    // A centre can follow only one frequency.
    if let Some(rope) = config.layers[index].rope.map(|rope| &config.ropes[rope]) {
        for pairs in centre.chunks_mut(heads.dim / 2) {
            let frequencies = rope.frequencies(false).iter().zip(rope.frequencies(true));
            pairs
                .iter_mut()
                .zip(frequencies)
                .filter(|(_, (short, long))| short != long)
                .for_each(|(mean, _)| *mean = 0.0);
        }
    }
    let (frame, pages) = ([centre, balance].concat(), Vec::from_iter(0..PROBE_PAGES as u32));
    let mut attend = |layer: KvLayer| {
        let mut cache = KvCache::of_layers(vec![layer], PROBE_PAGES)?;
        let spans = [Span { positions: 0..PROBE_TOKENS, pages: &pages }];
        let mut output = vec![0.0; PROBE_TOKENS * heads.query_width()];
        cpu.store_kv(&mut cache, 0, &spans, qkv, width);
        cpu.attend(Attention { layer: 0, ..config.attention(index) }, &cache, &spans, qkv, &mut output);
        Ok::<_, PackError>(output)
    };
    let (exact, rounded) = (attend(config.kv_layer(index, &[]))?, attend(config.kv_layer(index, &frame))?);
    let error: f32 = exact.iter().zip(rounded).map(|(exact, rounded)| (exact - rounded).abs()).sum();
    let size: f32 = exact.iter().map(|exact| exact.abs()).sum();
    Ok((error <= WORST_KV_ERROR * size).then_some(frame))
}
