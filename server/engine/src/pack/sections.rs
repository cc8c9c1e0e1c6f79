//! The parts of a pack's data, and what each is made from. Writing and reading both follow this one description.
//! They lie in the order of use, so a step reads the file front to back.

use std::ops::Range;

use tealight_kernels::{Encoding, Matrix, MatrixShape};

use super::WeightPrecision;
use super::container::{ALIGNMENT, Container};
use super::table::Table;
use crate::families::{Design, Heads, ModelConfig};

/// One tensor, as f32.
#[derive(Clone)]
pub(crate) struct Floats {
    pub tensor: String,
    pub shape: Vec<usize>,
    /// Added to each stored value.
    pub offset: f32,
    /// The pack has its first dimension last.
    pub transposed: bool,
    pub bytes: Range<usize>,
}

/// One or more of the checkpoint's linear layers as a single matrix.
#[derive(Clone)]
pub(crate) struct Projection {
    /// Each layer's name and outputs.
    pub parts: Vec<(String, usize)>,
    /// The two parts are a gate and an up projection, interleaved. Otherwise parts are stacked.
    pub gated: bool,
    pub shape: MatrixShape<Encoding>,
    pub bytes: Range<usize>,
    /// Its place among the sections.
    pub index: usize,
}

pub(crate) struct Norm {
    pub gains: Floats,
    pub shifts: Option<Floats>,
    /// Whether a row's mean is taken off first.
    pub centres: bool,
    pub epsilon: f32,
}

/// What each head goes through before attention.
pub(crate) struct HeadNorms {
    pub queries: Option<Norm>,
    pub keys: Option<Norm>,
    /// The epsilon of a norm with no gains.
    pub values: Option<f32>,
}

#[derive(Clone)]
pub(crate) enum Section {
    Floats(Floats),
    Projection(Projection),
    Table(Table),
    /// A whole pack of its own.
    Tower(Box<Design>, WeightPrecision),
    /// This many [floats](super::key_frames) that calibration gives.
    KeyFrames(usize),
}

pub(crate) struct Sections {
    pub all: Vec<Section>,
    pub bytes: usize,
    /// Of the projections that are added next.
    pub format: Encoding,
}

impl Sections {
    pub fn new(format: Encoding) -> Self {
        Self { all: Vec::new(), bytes: 0, format }
    }

    pub fn floats(&mut self, tensor: String, shape: &[usize], offset: f32) -> Floats {
        self.add_floats(Floats { tensor, shape: shape.into(), offset, transposed: false, bytes: 0..0 })
    }

    /// A convolution's weights, as a row of channels for each tap.
    pub fn taps(&mut self, tensor: String, channels: usize, taps: usize) -> Floats {
        self.add_floats(Floats {
            tensor,
            shape: vec![channels, 1, taps],
            offset: 0.0,
            transposed: true,
            bytes: 0..0,
        })
    }

    fn add_floats(&mut self, mut floats: Floats) -> Floats {
        floats.bytes = self.reserve(floats.shape.iter().product::<usize>() * size_of::<f32>());
        self.all.push(Section::Floats(floats.clone()));
        floats
    }

    pub fn table(&mut self, mut table: Table) -> Table {
        table.bytes = self.reserve(table.tokens * table.parts * table.part_bytes());
        self.all.push(Section::Table(table.clone()));
        table
    }

    /// It must come last, since a pack's data ends with its file.
    pub fn tower(&mut self, tower: Design, precision: WeightPrecision) -> Range<usize> {
        let bytes = self.reserve(tower.packed_size(precision) as usize);
        self.all.push(Section::Tower(Box::new(tower), precision));
        bytes
    }

    pub fn key_frames(&mut self, config: &ModelConfig) -> Range<usize> {
        let len = (0..config.layers.len()).map(|layer| config.key_frame_len(layer)).sum();
        self.all.push(Section::KeyFrames(len));
        self.reserve(len * size_of::<f32>())
    }

    pub fn rms_norm(&mut self, config: &ModelConfig, name: &str, len: usize) -> Norm {
        let gains = self.floats(format!("{name}.weight"), &[len], config.norm_offset);
        Norm { gains, shifts: None, centres: false, epsilon: config.norm_epsilon }
    }

    /// Of the layer whose modules start with `layer`.
    pub fn head_norms(&mut self, config: &ModelConfig, layer: &str, heads: Heads) -> HeadNorms {
        let mut norm = |name, count| {
            (config.qk_norm && count > 0)
                .then(|| self.rms_norm(config, &format!("{layer}self_attn.{name}"), heads.dim))
        };
        HeadNorms {
            queries: norm("q_norm", heads.queries),
            keys: norm("k_norm", heads.kv),
            values: config.extras.value_norm.then_some(config.norm_epsilon),
        }
    }

    pub fn projection(
        &mut self,
        parts: Vec<(String, usize)>,
        gated: bool,
        inputs: usize,
        bias: bool,
    ) -> Projection {
        let outputs = if gated {
            MatrixShape::gated_outputs(parts[0].1)
        } else {
            parts.iter().map(|part| part.1).sum()
        };
        let shape = MatrixShape { outputs, inputs, format: self.format, bias };
        let bytes = self.reserve(shape.bytes());
        let projection = Projection { parts, gated, shape, bytes, index: self.all.len() };
        self.all.push(Section::Projection(projection.clone()));
        projection
    }

    /// One linear layer, or a table of embeddings.
    pub fn linear(&mut self, name: String, outputs: usize, inputs: usize, bias: bool) -> Projection {
        self.projection(vec![(name, outputs)], false, inputs, bias)
    }

    /// The projection that is used after this one, if any is.
    pub fn after(&self, projection: &Projection) -> Option<&Projection> {
        self.all[projection.index + 1..].iter().find_map(|section| match section {
            Section::Projection(next) => Some(next),
            _ => None,
        })
    }

    pub fn parameters(&self) -> usize {
        let count = |section: &Section| match section {
            Section::KeyFrames(_) => 0,
            Section::Tower(tower, _) => tower.parameters(),
            Section::Table(table) => table.tokens * table.parts * table.width,
            Section::Floats(floats) => floats.shape.iter().product::<usize>(),
            Section::Projection(Projection { parts, shape, .. }) => {
                parts.iter().map(|(_, outputs)| outputs * (shape.inputs + usize::from(shape.bias))).sum()
            }
        };
        self.all.iter().map(count).sum()
    }

    /// The checkpoint's tensors that they are made from.
    pub fn tensors(&self) -> impl Iterator<Item = String> {
        self.all.iter().flat_map(|section| match section {
            Section::KeyFrames(_) | Section::Tower(..) => Vec::new(),
            Section::Table(table) => vec![table.tensor.clone()],
            Section::Floats(floats) => vec![floats.tensor.clone()],
            Section::Projection(projection) => {
                let kinds: &[&str] = if projection.shape.bias { &["weight", "bias"] } else { &["weight"] };
                let parts = projection.parts.iter();
                parts.flat_map(|(name, _)| kinds.iter().map(move |kind| format!("{name}.{kind}"))).collect()
            }
        })
    }

    fn reserve(&mut self, len: usize) -> Range<usize> {
        let start = self.bytes;
        self.bytes += len.next_multiple_of(ALIGNMENT);
        start..start + len
    }
}

impl Container {
    pub fn matrix(&self, projection: &Projection) -> Matrix<'_> {
        Matrix::new(projection.shape, &self.data()[projection.bytes.clone()])
    }

    pub fn floats(&self, floats: &Floats) -> &[f32] {
        bytemuck::cast_slice(&self.data()[floats.bytes.clone()])
    }
}
