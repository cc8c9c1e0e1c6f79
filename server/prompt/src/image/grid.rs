//! How SmolVLM's processor cuts an image into tiles, and writes them in a prompt.

use tealight_engine::Tiling;

use super::Detail;

const FENCE: &str = "<fake_token_around_image>";
const WHOLE: &str = "<global-img>";

/// A width and a height.
pub(super) type Size = [usize; 2];

/// The tiles of one image. After those of the grid comes one of the whole, unless that is all there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Columns and rows.
    pub(super) counts: Size,
    pub(super) tile_side: usize,
    /// The size that the image gets on its way to the grid's, if the processor is to be followed exactly.
    pub(super) scaled: Option<Size>,
    tile_tokens: usize,
}

impl Grid {
    pub(super) fn new(size: Size, detail: Detail, tiling: &Tiling) -> Self {
        let side = tiling.tile_side;
        let scaled = with_longer_side(size, tiling.longest_side).map(|length| {
            if length == tiling.longest_side { length } else { length.next_multiple_of(2).max(1) }
        });
        let longer = scaled[0].max(scaled[1]).next_multiple_of(side);
        let most = with_longer_side(scaled, longer).map(|length| length.div_ceil(side).max(1));
        let filled = [0, 1].map(|axis| ((size[axis] + side / 2) / side).clamp(1, most[axis]));
        let counts = match detail {
            Detail::High if tiling.splits => most,
            Detail::Auto if tiling.splits => filled,
            _ => [1, 1],
        };
        let is_processors = counts == most || counts == [1, 1];
        Self {
            counts,
            tile_side: side,
            scaled: is_processors.then_some(scaled),
            tile_tokens: tiling.tokens(),
        }
    }

    pub fn tiles(&self) -> usize {
        self.counts[0] * self.counts[1] + usize::from(self.is_split())
    }

    pub(super) fn is_split(&self) -> bool {
        self.counts != [1, 1]
    }

    pub(super) fn size(&self) -> Size {
        self.counts.map(|count| count * self.tile_side)
    }

    pub(super) fn text(&self, token: &str) -> String {
        let ([columns, rows], places) = (self.counts, token.repeat(self.tile_tokens));
        let mut text = String::new();
        if self.is_split() {
            for row in 1..=rows {
                text.extend((1..=columns).map(|column| format!("{FENCE}<row_{row}_col_{column}>{places}")));
                text.push('\n');
            }
            text.push('\n');
        }
        format!("{text}{FENCE}{WHOLE}{places}{FENCE}")
    }
}

/// In floating point, as the processor has it.
fn with_longer_side([width, height]: Size, longer: usize) -> Size {
    let ratio = width as f64 / height as f64;
    if width >= height {
        [longer, (longer as f64 / ratio) as usize]
    } else {
        [(longer as f64 * ratio) as usize, longer]
    }
}
