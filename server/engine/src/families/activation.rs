//! The nonlinear functions, and what configurations call them.

use serde::{Deserialize, Serialize};
use tealight_kernels::Nonlinearity;

use super::ConfigError;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activation {
    Silu,
    GeluTanh,
    Gelu,
    Relu,
    Tanh,
}

const NAMES: [(&str, Activation); 7] = [
    ("silu", Activation::Silu),
    ("swish", Activation::Silu),
    ("gelu_pytorch_tanh", Activation::GeluTanh),
    ("gelu_new", Activation::GeluTanh),
    ("gelu_fast", Activation::GeluTanh),
    ("gelu", Activation::Gelu),
    ("relu", Activation::Relu),
];
/// No decoder has been checked with the later ones.
const DECODERS_NAMES: usize = 5;

impl Activation {
    pub(super) fn of_decoder(name: &str) -> Result<Self, ConfigError> {
        Self::among(&NAMES[..DECODERS_NAMES], name)
    }

    pub(super) fn of_encoder(name: &str) -> Result<Self, ConfigError> {
        Self::among(&NAMES, name)
    }

    fn among(known: &[(&str, Self)], name: &str) -> Result<Self, ConfigError> {
        let found = known.iter().find(|(known, _)| *known == name).map(|(_, activation)| *activation);
        found.ok_or_else(|| ConfigError::unsupported("activation", name, known.iter().map(|(name, _)| *name)))
    }
}

impl From<Activation> for Nonlinearity {
    fn from(activation: Activation) -> Self {
        match activation {
            Activation::Silu => Self::Silu,
            Activation::GeluTanh => Self::GeluTanh,
            Activation::Gelu => Self::Gelu,
            Activation::Relu => Self::Relu,
            Activation::Tanh => Self::Tanh,
        }
    }
}
