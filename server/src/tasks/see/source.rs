//! Where an image's bytes come from. The server fetches nothing that a caller names.

use data_url::DataUrl;
use tealight_prompt::{Image, ImageFile};
use tealight_store::Place;

use super::refused;
use crate::memory::Need;
use crate::request::lanes::SLOW;
use crate::request::{Error, RequestContext, limits};

const NO_FETCHING: &str = "must be a data: URL, such as data:image/png;base64,... This server fetches no URL";

/// Checks its header. The file's bytes are set aside until the request ends.
pub async fn open(cx: &RequestContext, image: &Image) -> Result<ImageFile, Error> {
    let is_inline =
        image.url.trim_start().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"));
    let stored = match (is_inline, cx.batch_folder()) {
        (true, _) => cx.reserve(Need::work(image.url.len())).await.map(|()| None)?,
        (false, Some(folder)) => Some(cx.in_time(read_object(cx, image, folder)).await?),
        (false, None) => return Err(refused(image, NO_FETCHING)),
    };
    let (image, working_bytes) = (image.clone(), stored.as_ref().map_or(image.url.len(), Vec::len));
    SLOW.prepare(cx, working_bytes, move || {
        let (bytes, label) = stored.map_or_else(|| decode_url(&image), |bytes| Ok((bytes, None)))?;
        ImageFile::new(bytes, label.as_deref()).map_err(|error| refused(&image, error))
    })
    .await
}

/// The bytes, and their media type if it is an image's.
fn decode_url(image: &Image) -> Result<(Vec<u8>, Option<String>), Error> {
    let url = DataUrl::process(&image.url).map_err(|_| refused(image, NO_FETCHING))?;
    let (bytes, _) = url.decode_to_vec().map_err(|_| refused(image, "is not valid base64"))?;
    let label = Some(url.mime_type()).filter(|label| label.type_ == "image" && label.subtype != "*");
    Ok((bytes, label.map(|label| format!("image/{}", label.subtype))))
}

async fn read_object(cx: &RequestContext, image: &Image, folder: &Place) -> Result<Vec<u8>, Error> {
    let outside =
        || refused(image, format!("{NO_FETCHING}, and a batch reads only files within its own folder"));
    let place = folder.within(image.url.strip_prefix("./").unwrap_or(&image.url)).ok_or_else(outside)?;
    let size =
        place.size().await?.ok_or_else(|| refused(image, "names no file within the batch's folder"))?;
    limits::check(&image.field, size as usize, limits::IMAGE_FILE_BYTES, "bytes")?;
    cx.reserve(Need::work(size as usize)).await?;
    Ok(if size == 0 { Vec::new() } else { place.read(0..size).await?.into() })
}
