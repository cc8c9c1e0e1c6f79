//! Turns a checkpoint into a pack.

mod calibration;
mod inventory;
mod rehearsal;
mod tensors;
mod warm;
mod writer;

use std::io::{self, Write};

use tealight_kernels::{Cpu, InstructionSet, MappedFile};

pub(crate) use self::calibration::Calibration;
use self::rehearsal::Rehearsal;
use self::tensors::Checkpoint;
pub use self::warm::bake_prefixes;
use self::writer::Writer;
use crate::checkpoint::{Restated, Weights};
use crate::families::{ConfigError, Design, ModelConfig};
use crate::pack::{EncoderModel, Model, PackError, Precision, WeightPrecision};

/// The shares of the time by which the rough pack is made, and its texts are written. With the first pair,
/// SmolLM3-3B's 4.5 minutes were foretold within a minute throughout.
const PLAIN_PHASES: [f64; 2] = [0.35, 0.35];
const REHEARSED_PHASES: [f64; 2] = [0.02, 0.4];

/// How weights are rounded.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rounding {
    pub precision: WeightPrecision,
    /// Whether to use error feedback, which takes minutes. By default it is used below 8 bits, and only there.
    pub feedback: bool,
    /// The tokens that the model's conversations begin with. Most texts for error feedback begin so.
    pub opening: Vec<u32>,
}

impl Rounding {
    pub fn new(precision: impl Into<WeightPrecision>) -> Self {
        let precision = precision.into();
        Self { precision, feedback: precision.is_below_8_bits(), opening: Vec::new() }
    }

    pub fn has_feedback(&self) -> bool {
        self.feedback && self.precision.is_below_8_bits()
    }

    /// Of the pack in memory that calibration runs.
    fn rough(&self) -> WeightPrecision {
        if self.has_feedback() { WeightPrecision::Q8 } else { self.precision }
    }
}

/// The size in bytes of the file that [`pack`] writes.
pub fn packed_size(config: &ModelConfig, precision: Precision) -> u64 {
    Design::Language(config.clone()).packed_size(precision.into())
}

/// The bytes are the same on every machine.
///
/// A quantized model is packed twice: first roughly and in memory, to measure its activations.
pub fn pack(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: Precision,
    out: &mut dyn Write,
) -> Result<(), PackError> {
    pack_with_progress(config, weights, precision, out, &|_| {})
}

/// The same as [`pack`]. `progress` is told how much of the work is done, from 0 to 1.
pub fn pack_with_progress(
    config: &ModelConfig,
    weights: &dyn Weights,
    precision: Precision,
    out: &mut dyn Write,
    progress: &dyn Fn(f64),
) -> Result<(), PackError> {
    Design::Language(config.clone()).pack(weights, &Rounding::new(precision), out, progress)
}

impl Design {
    /// The memory that [`Self::pack`] holds for calibration, beside the tensor that it is packing.
    pub fn calibration_bytes(&self, rounding: &Rounding) -> u64 {
        let rehearsal = self.language().filter(|_| rounding.has_feedback()).map_or(0, Rehearsal::bytes);
        if rounding.precision == WeightPrecision::F32 {
            0
        } else {
            let tower =
                self.language().and_then(ModelConfig::tower).map(|tower| Self::Encoder(tower.clone()));
            let tower = tower.map_or(0, |tower| tower.calibration_bytes(&Rounding::new(WeightPrecision::Q8)));
            tower.max(self.without_tower().packed_size(rounding.rough()) + rehearsal as u64)
        }
    }

    fn without_tower(&self) -> Self {
        self.language()
            .map_or(self.clone(), |config| Self::Language(ModelConfig { tower: None, ..config.clone() }))
    }

    pub fn check_precision(&self, precision: WeightPrecision) -> Result<(), ConfigError> {
        if self.precisions().contains(&precision) {
            return Ok(());
        }
        let supported = Vec::from_iter(self.precisions().iter().map(WeightPrecision::to_string));
        Err(ConfigError::unsupported(
            "encoder precision",
            precision.to_string(),
            supported.iter().map(String::as_str),
        ))
    }

    /// As [`pack_with_progress`], for a model of any kind.
    pub fn pack(
        &self,
        weights: &dyn Weights,
        rounding: &Rounding,
        out: &mut dyn Write,
        progress: &dyn Fn(f64),
    ) -> Result<(), PackError> {
        let precision = rounding.precision;
        self.check_precision(precision)?;
        let checkpoint = Checkpoint { weights: &Restated::new(weights, self), config: self.body() };
        inventory::check(self, &self.sections(precision), checkpoint.weights)?;
        let mut writer =
            Writer { stored: weights, checkpoint, cpu: fastest_cpu()?, calibration: None, rehearsal: None };
        if precision == WeightPrecision::F32 {
            return writer.write(self, precision, out, progress);
        }

        let [rough_end, texts_end] = if rounding.has_feedback() { REHEARSED_PHASES } else { PLAIN_PHASES };
        let phase = |start: f64, end: f64| move |done: f64| progress(end - (1.0 - done) * (end - start));
        let measured = self.without_tower();
        let rough = MappedFile::in_memory(measured.packed_size(rounding.rough()) as usize, |mut memory| {
            writer.write(&measured, rounding.rough(), &mut memory, &phase(0.0, rough_end))
        })?;
        writer.calibration = Some(match self {
            Self::Encoder(_) => Calibration::of_encoder(&EncoderModel::in_memory(rough)?, &mut writer.cpu)?,
            Self::Language(_) => {
                let mut model = Model::in_memory(rough)?;
                let calibration = Calibration::of_decoder(&model, &mut writer.cpu)?;
                if rounding.has_feedback() {
                    model.use_key_frames(calibration.key_frames.clone());
                    let progress = phase(rough_end, texts_end);
                    writer.rehearsal =
                        Some(Rehearsal::new(model, &rounding.opening, &mut writer.cpu, &progress)?);
                }
                calibration
            }
        });
        writer.write(self, precision, out, &phase(texts_end, 1.0))
    }
}

fn fastest_cpu() -> io::Result<Cpu> {
    Cpu::new(InstructionSet::fastest(), num_cpus::get())
}
