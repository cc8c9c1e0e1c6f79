//! A tower is an encoder that a language model holds. It reads a square tile of an image as patches, and gives rows
//! that stand in for tokens.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::table::SIGLIP;
use super::{EncoderConfig, HeadStep, Pooling, body};
use crate::families::config::{ConfigError, MAX_COUNT, check_size, setting, typed};
use crate::families::language::refuse_settings;
use crate::families::{DesignError, ModelConfig, design::Files};

/// transformers 4 writes the first, and 5 puts the same under `image_processor` in the second.
pub(crate) const PREPROCESSOR: &str = "preprocessor_config.json";
pub(crate) const PROCESSOR: &str = "processor_config.json";
/// Pillow's number for it.
const LANCZOS: u8 = 1;
/// The vocabulary has a token for each place in a grid this wide.
const MOST_TILES_ACROSS: usize = 6;

/// How an image is cut up for a tower.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tiling {
    /// In pixels.
    pub tile_side: usize,
    /// What an image's longer side is scaled to, before it is cut.
    pub longest_side: usize,
    /// Otherwise an image is always one tile.
    pub splits: bool,
    /// The token that keeps a place in a prompt for each of a tile's rows.
    pub token: u32,
    pub(crate) patch_side: usize,
    /// A square of patches this wide becomes one row.
    pub(crate) fold: usize,
    /// Of red, green and blue, from 0 to 1.
    pub(crate) mean: [f32; 3],
    pub(crate) deviation: [f32; 3],
}

impl Tiling {
    /// For one tile.
    pub fn tokens(&self) -> usize {
        (self.patches_across() / self.fold).pow(2)
    }

    /// As red, green and blue.
    pub fn tile_bytes(&self) -> usize {
        3 * self.tile_side * self.tile_side
    }

    pub(crate) fn patches_across(&self) -> usize {
        self.tile_side / self.patch_side
    }

    pub(crate) fn patch_values(&self) -> usize {
        3 * self.patch_side * self.patch_side
    }

    pub(super) fn check(&self, positions: usize) -> Result<(), ConfigError> {
        check_size("image_size", self.tile_side, 4 * MAX_COUNT)?;
        check_size("patch_size", self.patch_side, self.tile_side)?;
        check_size("scale_factor", self.fold, self.patches_across())?;
        check_size("size.longest_edge", self.longest_side, MOST_TILES_ACROSS * self.tile_side)?;
        ConfigError::unless_all_hold([
            (
                self.patches_across().is_multiple_of(self.fold),
                "scale_factor must divide the patches across a tile",
            ),
            (self.patches_across().pow(2) == positions, "a tower needs a position for each patch"),
            (self.deviation.iter().all(|deviation| deviation.is_normal()), "image_std must not be zero"),
        ])
    }
}

impl EncoderConfig {
    /// A SigLIP encoder, a pixel shuffle and a projection. `outer` is the whole config.json.
    pub(in crate::families) fn of_smolvlm(outer: &Value, text: &ModelConfig) -> Result<Self, ConfigError> {
        let mut vision =
            SIGLIP.restated(setting::<Option<Map<_, _>>>(outer, "vision_config")?.unwrap_or_default());
        refuse_settings(&vision, [("/num_channels", json!(3))])?;
        let tile_side: usize = setting(&vision, "image_size")?;
        let tiling = Tiling {
            tile_side,
            longest_side: tile_side.saturating_mul(4),
            splits: true,
            token: setting::<Option<_>>(outer, "image_token_id")?.unwrap_or(128_257),
            patch_side: setting(&vision, "patch_size")?,
            fold: setting::<Option<_>>(outer, "scale_factor")?.unwrap_or(2),
            mean: [0.5; 3],
            deviation: [0.5; 3],
        };
        vision["max_position_embeddings"] = (tile_side / tiling.patch_side.max(1)).saturating_pow(2).into();
        let encoder = body::read(&SIGLIP, &vision)?;
        let name = "model.connector.modality_projection.proj".into();
        Ok(Self {
            max_tokens: encoder.body.context_length,
            norm_bias: true,
            pooling: Pooling::Squares,
            head: vec![HeadStep::Linear { name, outputs: text.hidden_size, bias: false, activation: None }],
            tiling: Some(tiling),
            ..encoder
        })
    }
}

impl ModelConfig {
    /// `None` unless the model reads images.
    pub fn tower(&self) -> Option<&EncoderConfig> {
        self.tower.as_deref()
    }

    pub fn tiling(&self) -> Option<&Tiling> {
        self.tower()?.tiling.as_ref()
    }

    /// Takes in the settings of a tower's image processor.
    pub(in crate::families) fn with_processor(mut self, files: Files) -> Result<Self, DesignError> {
        let Some(tiling) = self.tower.as_mut().and_then(|tower| tower.tiling.as_mut()) else {
            return Ok(self);
        };
        let nested = files.json(PROCESSOR)?.get("image_processor").cloned();
        let (file, saved) = if let Some(saved) = nested {
            (PROCESSOR, saved)
        } else {
            (PREPROCESSOR, files.json(PREPROCESSOR)?)
        };
        if !saved.is_null() {
            apply(&saved, tiling).map_err(|error| DesignError::new(file, error))?;
        }
        self.validated().map_err(|error| DesignError::new(file, error))
    }
}

fn apply(saved: &Value, tiling: &mut Tiling) -> Result<(), ConfigError> {
    #[derive(Deserialize)]
    struct Processor {
        size: Option<BTreeMap<String, Option<usize>>>,
        do_image_splitting: Option<bool>,
        image_mean: Option<[f32; 3]>,
        image_std: Option<[f32; 3]>,
    }
    let harmless = [
        ("/do_resize", json!(true)),
        ("/do_rescale", json!(true)),
        ("/do_normalize", json!(true)),
        ("/resample", json!(LANCZOS)),
        ("/rescale_factor", json!(1.0 / 255.0)),
        ("/max_image_size/longest_edge", json!(tiling.tile_side)),
        ("/size/height", json!(null)),
    ];
    refuse_settings(saved, harmless)?;
    let Processor { size, do_image_splitting, image_mean, image_std } = typed(saved)?;
    tiling.longest_side = size.and_then(|size| *size.get("longest_edge")?).unwrap_or(tiling.longest_side);
    tiling.splits = do_image_splitting != Some(false);
    (tiling.mean, tiling.deviation) =
        (image_mean.unwrap_or(tiling.mean), image_std.unwrap_or(tiling.deviation));
    Ok(())
}
