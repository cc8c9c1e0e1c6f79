//! Has a model write texts, and reads them again layer by layer, to learn how each matrix's inputs vary together.
//!
//! Its own texts are like those that it will see, in its own languages, and need no data set.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use tealight_kernels::{Cpu, InputMoments, KvCache};

use super::calibration::common_tokens;
use crate::families::ModelConfig;
use crate::forward::{Batch, Decoder, HeadPass, Probe, Room, Scratch, Stream};
use crate::pack::decoder_layer::Layer;
use crate::pack::decoder_layout::Layout;
use crate::pack::sections::Projection;
use crate::pack::{Model, PackError, WeightPrecision};
use crate::sample::{Sampler, Sampling};

const TEXT_TOKENS: usize = 256;
/// The moments of a matrix need several times as many tokens as it has inputs.
const TOKENS_PER_INPUT: usize = 24;
/// The time grows with the texts times the parameters, so only small models get more than the lower bound.
const MOST_TEXTS: RangeInclusive<usize> = 64..=128;
const MOST_TEXT_PARAMETERS: usize = 18_000_000_000;
/// At 1, a small model's text drifts into noise.
const TEMPERATURE: f32 = 0.9;
/// Bounds the keys, values and states of the texts that are written together.
const KV_BYTES: usize = 128 << 20;

pub(super) struct Rehearsal {
    model: Model,
    cache: KvCache,
    scratch: Scratch,
    rooms: Vec<Room>,
    /// Each text, and its rows as they enter `next_layer`.
    texts: Vec<(Vec<u32>, Stream)>,
    next_layer: usize,
    /// Of the projections of the layer before it.
    moments: HashMap<usize, InputMoments>,
}

impl Rehearsal {
    /// Every fourth text begins with a random token, and the rest with `opening`.
    pub fn new(
        model: Model,
        opening: &[u32],
        cpu: &mut Cpu,
        progress: &dyn Fn(f64),
    ) -> Result<Self, PackError> {
        let config = model.config();
        let opening =
            Vec::from_iter(opening.iter().copied().filter(|&token| (token as usize) < config.vocab_size));
        let start = |(index, token)| match index % 4 == 0 || !(1..TEXT_TOKENS / 2).contains(&opening.len()) {
            true => vec![token],
            false => opening.clone(),
        };
        let count = text_count(config);
        let mut texts = Vec::from_iter(common_tokens(config.vocab_size).take(count).enumerate().map(start));
        let together =
            (KV_BYTES / (TEXT_TOKENS * model.kv_bytes_per_token() + config.state_bytes())).clamp(1, count);
        for (first, texts) in (0..).step_by(together).zip(texts.chunks_mut(together)) {
            let share = texts.len() as f64;
            write(&model, first, texts, cpu, &|done| progress((first as f64 + done * share) / count as f64))?;
        }

        let ((mut cache, rooms), mut scratch) =
            (Room::several(&model, room_count(config), TEXT_TOKENS)?, Scratch::default());
        let embed = |text: Vec<u32>| {
            let batch = Batch::of_text(rooms[0].place(), &text);
            Decoder::new(&model, cpu, &mut cache, &mut scratch).embed(&batch).map(|stream| (text, stream))
        };
        let texts = texts.into_iter().map(embed).collect::<Result<_, _>>()?;
        Ok(Self { model, cache, scratch, rooms, texts, next_layer: 0, moments: HashMap::new() })
    }

    /// The most memory that it takes beside its model.
    pub fn bytes(config: &ModelConfig) -> usize {
        let (layout, texts) = (Layout::new(config, WeightPrecision::F32), text_count(config));
        let kv_of_text = TEXT_TOKENS * config.kv_bytes_per_token() + config.state_bytes();
        let writing =
            KV_BYTES.clamp(kv_of_text, texts * kv_of_text) + texts * config.vocab_size * size_of::<f32>();
        let moments =
            |layer: &Layer| layer.projections().map(|matrix| InputMoments::bytes(matrix.shape.inputs)).sum();
        let streams = texts * if layout.layer_inputs.is_some() { 2 } else { 1 };
        let floats = TEXT_TOKENS * ((streams + 4) * config.hidden_size + 8 * widest_input(config));
        let reading = room_count(config) * kv_of_text + floats * size_of::<f32>();
        writing.max(reading + layout.layers.iter().map(moments).max().unwrap_or(0))
    }

    /// Projections must be asked for in order. `None` for those that are in no layer.
    pub fn moments(
        &mut self,
        projection: &Projection,
        cpu: &mut Cpu,
    ) -> Result<Option<InputMoments>, PackError> {
        if self.moments.is_empty() && self.next_layer < self.model.config().layers.len() {
            self.read_layer(cpu)?;
        }
        Ok(self.moments.remove(&projection.index))
    }

    fn read_layer(&mut self, cpu: &mut Cpu) -> Result<(), PackError> {
        for ((text, stream), room) in self.texts.iter().zip(self.rooms.iter().cycle()) {
            let mut inputs = Vec::new();
            let probe: Probe = &mut |projection, rows| inputs.push((projection.index, rows.to_vec()));
            let decoder = Decoder::new(&self.model, cpu, &mut self.cache, &mut self.scratch);
            decoder.probed_by(probe).layer(self.next_layer, &Batch::of_text(room.place(), text), stream)?;
            for (index, rows) in inputs {
                let empty = || InputMoments::new(rows.len() / TEXT_TOKENS);
                self.moments.entry(index).or_insert_with(empty).add(cpu, &rows);
            }
        }
        self.next_layer += 1;
        Ok(())
    }
}

/// Texts can take turns in one, unless a layer reads the keys of an earlier one.
fn room_count(config: &ModelConfig) -> usize {
    if config.last_recording_layer() + 1 < config.layers.len() { text_count(config) } else { 1 }
}

fn widest_input(config: &ModelConfig) -> usize {
    (0..config.layers.len()).map(|layer| config.mlp_width(layer)).fold(config.hidden_size, usize::max)
}

fn text_count(config: &ModelConfig) -> usize {
    let most = (MOST_TEXT_PARAMETERS / config.parameters()).clamp(*MOST_TEXTS.start(), *MOST_TEXTS.end());
    (TOKENS_PER_INPUT * widest_input(config)).div_ceil(TEXT_TOKENS).min(most)
}

/// Samples each text on to its full length. `first` is the number of the first.
fn write(
    model: &Model,
    first: u64,
    texts: &mut [Vec<u32>],
    cpu: &mut Cpu,
    progress: &dyn Fn(f64),
) -> Result<(), PackError> {
    let ((mut cache, rooms), mut scratch) =
        (Room::several(model, texts.len(), TEXT_TOKENS)?, Scratch::default());
    let mut decoder = Decoder::new(model, cpu, &mut cache, &mut scratch);
    let pass = if model.layout.has_split_head() { HeadPass::HighBits } else { HeadPass::Whole };
    for position in 1..TEXT_TOKENS {
        let mut batch = Batch::default();
        for (text, room) in texts.iter().zip(&rooms) {
            batch.push(room.place(), position - 1, [&text[position - 1..position], &[]], 0);
        }
        decoder.forward(&batch)?;
        let (logits, pool) = decoder.logits(0..texts.len(), pass);
        let mut tasks = Vec::from_iter(logits.into_iter().map(Some).zip(texts.iter_mut()));
        pool.for_each_chunk(&mut tasks, 1, |index, task| {
            let (logits, text) = &mut task[0];
            let sampler = Sampler::new(
                Sampling { seed: first + index as u64, temperature: TEMPERATURE, ..Sampling::default() },
                &[],
            );
            // A model that overflows gives moments that are not finite, and those are not used.
            let draw = |logits| sampler.draw(logits, position).unwrap_or_default();
            let is_past_opening = text.len() == position;
            text.extend(logits.take().filter(|_| is_past_opening).map(draw));
        });
        progress(position as f64 / TEXT_TOKENS as f64);
    }
    Ok(())
}
