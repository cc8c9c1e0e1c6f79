//! What a file's framing says of the memory that its decoder will take, where the decoder does not check that itself.

use super::ImageError;

/// What a WebP file, and a frame of an animation, have before their chunks.
const FILE_HEADER_BYTES: usize = 12;
const FRAME_HEADER_BYTES: usize = 16;
const LOSSY_FRAME_MARK: &[u8] = b"\x9d\x01\x2a";

/// Whether a JPEG file is decoded row by row, and not in several scans. It refuses one that is cut short, whose missing
/// part the decoder would fill with grey.
pub fn is_one_scan(jpeg: &[u8]) -> Result<bool, ImageError> {
    let (mut rest, mut baseline_components) = (&jpeg[2..], None);
    loop {
        rest = match *rest {
            [0xFF, 0xDA, _, _, components, ..] if memchr::memmem::find(rest, &[0xFF, 0xD9]).is_some() => {
                return Ok(baseline_components == Some(components));
            }
            [0xFF, 0xDA, ..] | [] => return Err(ImageError::Damaged("its end is missing".into())),
            [0xFF, marker @ 0xC0..=0xFE, high, low, ..] => {
                if matches!(marker, 0xC0 | 0xC1) {
                    baseline_components = rest.get(9).copied();
                }
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &rest[1..],
        };
    }
}

/// How long a WebP file says that it is. What follows is no part of it.
pub fn webp_len(webp: &[u8]) -> usize {
    webp.first_chunk().map_or(0, |&[_, _, _, _, a, b, c, d]| 8 + u32::from_le_bytes([a, b, c, d]) as usize)
}

/// Refuses a WebP file with a chunk that is longer than the file, or a frame that is larger than its `canvas`.
pub fn check_webp(webp: &[u8], canvas: [usize; 2]) -> Result<(), ImageError> {
    let check_size = |_: &[u8], body: &[u8]| {
        let side =
            |at: usize| Some(usize::from(u16::from_le_bytes(*body.get(at..)?.first_chunk()?) & 0x3FFF));
        // The decoder takes a lossy frame under any chunk's name.
        let is_too_large = body.get(3..6) == Some(LOSSY_FRAME_MARK)
            && (side(6) > Some(canvas[0]) || side(8) > Some(canvas[1]));
        if is_too_large {
            Err(ImageError::Damaged("a frame is larger than the image".into()))
        } else {
            Ok(())
        }
    };
    each_chunk(webp, FILE_HEADER_BYTES, |name, body| match name {
        b"ANMF" => each_chunk(body, FRAME_HEADER_BYTES, check_size),
        _ => check_size(name, body),
    })
}

fn each_chunk(
    bytes: &[u8],
    start: usize,
    check: impl Fn(&[u8], &[u8]) -> Result<(), ImageError>,
) -> Result<(), ImageError> {
    let mut rest = bytes.get(start..).unwrap_or_default();
    while let Some((&[ref name @ .., a, b, c, d], after)) = rest.split_first_chunk::<8>() {
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        check(name, after.get(..length).ok_or_else(|| ImageError::Damaged("a chunk has no end".into()))?)?;
        rest = after.get(length.next_multiple_of(2)..).unwrap_or_default();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webp_file_cannot_claim_more_than_it_holds() {
        let file = |chunks: &[&[u8]]| [b"RIFF\0\0\0\0WEBP", &chunks.concat()[..]].concat();
        let frame = b"VP8 \x0a\0\0\0\0\0\0\x9d\x01\x2a\x00\x01\x20\x00";
        assert_eq!(check_webp(&file(&[frame, b"EXIF\x01\0\0\0a\0"]), [256, 32]), Ok(()));
        assert!(check_webp(&file(&[frame, b"EXIF\xf0\xff\xff\xff"]), [256, 32]).is_err());
        assert!(check_webp(&file(&[frame]), [255, 32]).is_err());
        assert!(check_webp(&file(&[b"ANMF\x22\0\0\0", &[0; 16], frame]), [256, 31]).is_err());
    }

    #[test]
    fn a_jpeg_file_has_one_scan_only_if_that_holds_every_component() {
        let file = |kind, scanned| {
            [0xFF, 0xD8, 0xFF, kind, 0, 8, 8, 0, 1, 0, 1, 3, 0xFF, 0xDA, 0, 3, scanned, 0xFF, 0xD9]
        };
        let found =
            [(0xC0, 3), (0xC0, 1), (0xC2, 3)].map(|(kind, scanned)| is_one_scan(&file(kind, scanned)));
        assert_eq!(found, [Ok(true), Ok(false), Ok(false)]);
    }
}
