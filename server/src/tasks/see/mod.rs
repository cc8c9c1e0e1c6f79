//! A conversation's images: checked from their headers first, and given to the tower only once the prompt is known
//! to fit.

mod source;

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use tealight_engine::{EncoderInput, Tile};
use tealight_prompt::{Grid, Image, ImageFile};

use crate::memory::Need;
use crate::models::{ImageKey, LanguageModel, Sight};
use crate::request::lanes::SLOW;
use crate::request::{Error, RequestContext, limits};

/// In the order of the request.
#[derive(Clone, Default)]
pub struct Pictures(Vec<Arc<Picture>>);

struct Picture {
    image: Image,
    file: ImageFile,
    grid: Grid,
}

impl Pictures {
    pub async fn open(model: &LanguageModel, cx: &RequestContext, images: &[Image]) -> Result<Self, Error> {
        let (mut pictures, mut tiles) = (Vec::new(), 0);
        for image in images {
            let Some(Sight { tiling, .. }) = &model.sight else {
                return Err(refused(image, "cannot be read: this model reads only text"));
            };
            let file = source::open(cx, image).await?;
            let grid = file.grid(image.detail, tiling);
            tiles += grid.tiles();
            if tiles > limits::IMAGE_TILES {
                let limit = limits::IMAGE_TILES;
                return Err(refused(
                    image,
                    format!("takes the request past its limit of {limit} tiles; use `detail: low`"),
                ));
            }
            pictures.push(Arc::new(Picture { image: image.clone(), file, grid }));
        }
        Ok(Self(pictures))
    }

    pub fn grids(&self) -> Vec<Grid> {
        self.0.iter().map(|picture| picture.grid).collect()
    }

    /// The tiles of the images with these numbers, and the time that they took. Only requests with the same `salt`
    /// share what the tower has made.
    pub async fn tiles(
        &self,
        model: &LanguageModel,
        cx: &RequestContext,
        numbers: &[usize],
        salt: Option<&str>,
    ) -> Result<(Vec<Tile>, Duration), Error> {
        let Some(sight) = model.sight.as_ref().filter(|_| !numbers.is_empty()) else {
            return Ok(Default::default());
        };
        let count: usize = self.0.iter().map(|picture| picture.grid.tiles()).sum();
        cx.reserve(Need::work(count * sight.tower.config().outputs() * size_of::<f32>())).await?;
        let (mut tiles, started) = (Vec::with_capacity(count), Instant::now());
        for picture in numbers.iter().map(|&number| &self.0[number]) {
            let (own, salt) = (picture.clone(), salt.map(str::to_owned));
            let kept = sight.tiles(SLOW.prepare(cx, 0, move || Ok(own.key(salt.as_deref()))).await?);
            // A line of a batch waits its turn first, so that no other request waits behind it for the same image.
            let _turn =
                if kept.initialized() { None } else { cx.wait_if_background(&sight.background).await };
            tiles.extend_from_slice(
                cx.in_time(kept.get_or_try_init(|| look(sight, cx, picture.clone()))).await?,
            );
        }
        Ok((tiles, started.elapsed()))
    }
}

impl Picture {
    fn key(&self, salt: Option<&str>) -> ImageKey {
        let salt = Sha256::digest(format!("{salt:?}"));
        (Sha256::new_with_prefix(salt).chain_update(self.file.bytes()).finalize().into(), self.grid)
    }
}

async fn look(sight: &Sight, cx: &RequestContext, picture: Arc<Picture>) -> Result<Vec<Tile>, Error> {
    let _pixels = cx.borrow(picture.grid.tiles() * sight.tiling.tile_bytes()).await?;
    let working_bytes = picture.file.working_bytes(&picture.grid);
    let cut = move || picture.file.tiles(&picture.grid).map_err(|error| refused(&picture.image, error));
    let pixels = SLOW.prepare(cx, working_bytes, cut).await?;
    let inputs = pixels.into_iter().map(|pixels| EncoderInput::of_tile(&sight.tiling, pixels)).collect();
    let rows = sight.tower.encode_with(inputs, cx.is_background()).await;
    let rows = rows
        .inspect_err(|error| tracing::error!("the tower failed: {error}"))
        .map_err(|_| Error::unexpected())?;
    cx.record_tiles(rows.len());
    Ok(rows.into_iter().map(Tile::new).collect())
}

fn refused(image: &Image, fault: impl Display) -> Error {
    Error::invalid(&image.field, format!("The image in `{}` {fault}.", image.field))
}
