//! The parts of a pack's data, and what each is made from. Writing and reading both follow this one description.
//! They lie in the order of use, so a step reads the file front to back.

use std::ops::Range;

use tealight_kernels::{Encoding, Matrix, MatrixShape};

use super::container::{ALIGNMENT, Container};
use crate::families::ModelConfig;

/// One tensor, as f32.
#[derive(Clone)]
pub(crate) struct Floats {
    pub tensor: String,
    pub shape: Vec<usize>,
    /// Added to each stored value.
    pub offset: f32,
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

#[derive(Clone)]
pub(crate) enum Section {
    Floats(Floats),
    Projection(Projection),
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
        let bytes = self.reserve(shape.iter().product::<usize>() * size_of::<f32>());
        let floats = Floats { tensor, shape: shape.into(), offset, bytes };
        self.all.push(Section::Floats(floats.clone()));
        floats
    }

    pub fn key_frames(&mut self, config: &ModelConfig) -> Range<usize> {
        let len = config.layers.len() * config.key_frame_len();
        self.all.push(Section::KeyFrames(len));
        self.reserve(len * size_of::<f32>())
    }

    pub fn rms_norm(&mut self, config: &ModelConfig, name: &str, len: usize) -> Norm {
        let gains = self.floats(format!("{name}.weight"), &[len], config.norm_offset);
        Norm { gains, shifts: None, centres: false, epsilon: config.norm_epsilon }
    }

    /// The norms of each head's queries and keys, in the layer whose modules start with `layer`.
    pub fn qk_norms(&mut self, config: &ModelConfig, layer: &str) -> Option<[Norm; 2]> {
        let norm = |name| self.rms_norm(config, &format!("{layer}self_attn.{name}"), config.head_dim);
        config.qk_norm.then(|| ["q_norm", "k_norm"].map(norm))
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
            Section::Floats(_) | Section::KeyFrames(_) => None,
        })
    }

    pub fn parameters(&self) -> usize {
        let count = |section: &Section| match section {
            Section::KeyFrames(_) => 0,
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
            Section::KeyFrames(_) => Vec::new(),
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
