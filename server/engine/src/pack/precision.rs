//! How finely weights, keys and values are stored.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use tealight_kernels::Encoding;

/// Below 8 bits, the embedding and the output head stay at 8, and weights are rounded with error feedback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum WeightPrecision {
    #[default]
    Q8,
    Q6,
    Q4,
    F32,
}

/// A closed set of [`WeightPrecision`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    #[default]
    Q8,
    Q4,
    F32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KvPrecision {
    /// With integer attention. A layer whose keys do not survive it stays in f16.
    Q8,
    F16,
}

impl WeightPrecision {
    /// Of a layer's matrices.
    pub(crate) fn encoding(self) -> Encoding {
        match self {
            Self::Q8 => Encoding::Q8,
            Self::Q6 => Encoding::Q6,
            Self::Q4 => Encoding::Q4,
            Self::F32 => Encoding::F32,
        }
    }

    /// Two bits more, up to eight.
    pub(crate) fn finer(self) -> Self {
        match self {
            Self::Q4 => Self::Q6,
            Self::Q6 | Self::Q8 => Self::Q8,
            Self::F32 => Self::F32,
        }
    }

    pub fn is_below_8_bits(self) -> bool {
        matches!(self, Self::Q6 | Self::Q4)
    }
}

impl From<Precision> for WeightPrecision {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Q8 => Self::Q8,
            Precision::Q4 => Self::Q4,
            Precision::F32 => Self::F32,
        }
    }
}

macro_rules! named_by_serde {
    ($($name:ty),+) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(formatter)
            }
        }

        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                Self::deserialize(serde::de::value::StrDeserializer::new(name))
            }
        }
    )+};
}

named_by_serde!(WeightPrecision, Precision, KvPrecision);
