//! From an image's file to its tiles' pixels.

use std::io::Cursor;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::U8x3;
use fast_image_resize::{FilterType, ResizeAlg, ResizeOptions, Resizer};
use image::metadata::Orientation;
use image::{
    ColorType, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage, imageops,
};
use tealight_engine::Tiling;

use super::grid::{Grid, Size};
use super::{Detail, framing};

const MAX_PIXELS: usize = 200_000_000;
/// The most that a JPEG file can have.
const MAX_SIDE: usize = 65_535;
const FORMATS: [ImageFormat; 4] = [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::WebP, ImageFormat::Gif];
/// What a decoder holds for each pixel beside its output, unless it works row by row.
const DECODER_BYTES_PER_PIXEL: usize = 8;
/// For what a file holds beside its pixels, such as a colour profile.
const METADATA_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    #[error("is not a PNG, JPEG, WebP or GIF file")]
    Foreign,
    #[error("is labelled {label}, but its bytes are {found}")]
    Mislabelled { label: String, found: &'static str },
    #[error("is {0} by {1} pixels; it must have from 1 to {MAX_PIXELS}, and at most {MAX_SIDE} on a side")]
    Size(usize, usize),
    #[error("is cut short or damaged ({0})")]
    Damaged(String),
}

impl From<image::ImageError> for ImageError {
    fn from(error: image::ImageError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// A file whose header has been checked.
pub struct ImageFile {
    bytes: Vec<u8>,
    format: ImageFormat,
    orientation: Orientation,
    /// When it is upright.
    size: Size,
    decoding_bytes: usize,
}

impl ImageFile {
    /// `label` is the media type that came with it, if one did.
    pub fn new(mut bytes: Vec<u8>, label: Option<&str>) -> Result<Self, ImageError> {
        let format = image::guess_format(&bytes)
            .ok()
            .filter(|format| FORMATS.contains(format))
            .ok_or(ImageError::Foreign)?;
        let found = format.to_mime_type();
        if let Some(label) = label.filter(|label| label.replace("/jpg", "/jpeg") != found) {
            return Err(ImageError::Mislabelled { label: label.into(), found });
        }
        if format == ImageFormat::WebP {
            bytes.truncate(framing::webp_len(&bytes));
        }
        let mut decoder = decoder(&bytes, format, METADATA_BYTES)?;
        let [width, height] = <[u32; 2]>::from(decoder.dimensions()).map(|side| side as usize);
        if !(1..=MAX_PIXELS).contains(&(width * height)) || width.max(height) > MAX_SIDE {
            return Err(ImageError::Size(width, height));
        }
        if format == ImageFormat::WebP {
            framing::check_webp(&bytes, [width, height])?;
        }
        let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
        let is_turned = orientation.to_exif() > 4;
        let by_rows =
            format == ImageFormat::Png || format == ImageFormat::Jpeg && framing::is_one_scan(&bytes)?;
        let copies = if decoder.color_type() == ColorType::Rgb8 { usize::from(is_turned) } else { 2 };
        let beside = (3 * copies).max(if by_rows { 0 } else { DECODER_BYTES_PER_PIXEL });
        let decoding_bytes = decoder.total_bytes() as usize + beside * width * height + 2 * bytes.len();
        drop(decoder);
        let size = if is_turned { [height, width] } else { [width, height] };
        Ok(Self { bytes, format, orientation, size, decoding_bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn grid(&self, detail: Detail, tiling: &Tiling) -> Grid {
        Grid::new(self.size, detail, tiling)
    }

    /// The most memory that [`Self::tiles`] takes.
    pub fn working_bytes(&self, grid: &Grid) -> usize {
        let ([width, height], [grid_width, grid_height]) = (grid.scaled.unwrap_or(grid.size()), grid.size());
        let (first, second) = (width * (self.size[1] + height), grid_width * (height + 2 * grid_height));
        self.decoding_bytes + 3 * first.max(width * height + second)
    }

    /// Each tile's red, green and blue, row by row.
    pub fn tiles(&self, grid: &Grid) -> Result<Vec<Vec<u8>>, ImageError> {
        let decoder = decoder(&self.bytes, self.format, self.decoding_bytes + METADATA_BYTES)?;
        let mut upright = DynamicImage::ImageRgb8(on_white(DynamicImage::from_decoder(decoder)?));
        upright.apply_orientation(self.orientation);
        let whole = grid.scaled.into_iter().chain([grid.size()]).fold(upright.into_rgb8(), resize);
        if !grid.is_split() {
            return Ok(vec![whole.into_raw()]);
        }
        let ([columns, rows], side) = (grid.counts.map(|count| count as u32), grid.tile_side as u32);
        let cut = |index| {
            imageops::crop_imm(&whole, index % columns * side, index / columns * side, side, side).to_image()
        };
        let mut tiles = Vec::from_iter((0..columns * rows).map(cut));
        tiles.push(resize(whole, [grid.tile_side; 2]));
        Ok(tiles.into_iter().map(RgbImage::into_raw).collect())
    }
}

fn decoder(bytes: &[u8], format: ImageFormat, memory: usize) -> Result<impl ImageDecoder, ImageError> {
    let (mut reader, mut limits) =
        (ImageReader::with_format(Cursor::new(bytes), format), Limits::no_limits());
    limits.max_alloc = Some(memory as u64);
    reader.limits(limits);
    Ok(reader.into_decoder()?)
}

fn on_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image[(x, y)].0.map(u32::from);
        Rgb([red, green, blue].map(|level| ((level * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}

/// Across and then down, rounding in between, as the processor does.
fn resize(image: RgbImage, [width, height]: Size) -> RgbImage {
    let lanczos = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Lanczos3));
    [(width as u32, image.height()), (width as u32, height as u32)].into_iter().fold(
        image,
        |image, (width, height)| {
            if image.dimensions() == (width, height) {
                return image;
            }
            let mut resized = RgbImage::new(width, height);
            let source = TypedImageRef::<U8x3>::from_buffer(image.width(), image.height(), &image);
            let target = TypedImage::<U8x3>::from_buffer(width, height, &mut resized);
            let (source, mut target) =
                source.ok().zip(target.ok()).expect("each buffer has its image's size");
            Resizer::new().resize_typed(&source, &mut target, &lanczos).expect("nothing is cropped");
            resized
        },
    )
}
