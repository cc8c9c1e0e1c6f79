//! An encoder's inputs, laid end to end as the rows of one batch.

use std::ops::Range;

use tealight_kernels::Excerpt;

use crate::families::{Pooling, Tiling};

/// The most rows that are computed between two chances for another model to run.
pub(crate) const SLICE_ROWS: usize = 256;

/// A text or a pair of texts, with its special tokens. For a tower, a tile.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EncoderInput {
    pub tokens: Vec<u32>,
    /// Where the tokens that have a second text's segment id begin.
    pub second_segment: Option<usize>,
    /// How many tokens at the start the pooling leaves out.
    pub unpooled: usize,
    pub(crate) pixels: Vec<u8>,
}

impl EncoderInput {
    pub fn new(tokens: Vec<u32>) -> Self {
        Self { tokens, second_segment: None, unpooled: 0, pixels: Vec::new() }
    }

    /// `pixels` are red, green and blue, row by row.
    pub fn of_tile(tiling: &Tiling, pixels: Vec<u8>) -> Self {
        Self { pixels, ..Self::new(vec![0; tiling.patches_across().pow(2)]) }
    }

    /// Each token's row in the table of positions.
    pub(super) fn positions(&self, padding: Option<u32>) -> impl Iterator<Item = usize> + Clone {
        let first = padding.map_or(0, |id| id as usize + 1);
        self.tokens.iter().scan(first, move |next, &token| {
            let is_counted = Some(token) != padding;
            *next += usize::from(is_counted);
            Some(if is_counted { *next - 1 } else { token as usize })
        })
    }

    pub(super) fn is_in_second_segment(&self, index: usize) -> bool {
        self.second_segment.is_some_and(|first| index >= first)
    }
}

/// Rows of the residual stream that are computed together, and the tokens that they stand for.
pub(super) struct Slice {
    pub rows: Range<usize>,
    pub excerpts: Vec<Excerpt>,
}

/// Each input's rows.
pub(super) fn spans(inputs: &[EncoderInput]) -> Vec<Range<usize>> {
    let mut end = 0;
    let span = |input: &EncoderInput| {
        end += input.tokens.len();
        end - input.tokens.len()..end
    };
    inputs.iter().map(span).collect()
}

/// All the rows, in slices of one size.
pub(super) fn slices(spans: &[Range<usize>]) -> Vec<Slice> {
    let total = spans.last().map_or(0, |span| span.end);
    let count = total.div_ceil(SLICE_ROWS);
    let slice = |index| {
        let rows = total * index / count..total * (index + 1) / count;
        let excerpt = |span: &Range<usize>| Excerpt {
            input: span.clone(),
            queries: span.start.max(rows.start)..span.end.min(rows.end),
        };
        Slice {
            excerpts: spans.iter().map(excerpt).filter(|excerpt| !excerpt.queries.is_empty()).collect(),
            rows,
        }
    };
    (0..count).map(slice).collect()
}

/// One row for each input, if the pooling reads no other.
pub(super) fn pooled_rows(
    inputs: &[EncoderInput],
    spans: &[Range<usize>],
    pooling: Pooling,
) -> Option<Slice> {
    let excerpt = |(input, span): (&EncoderInput, &Range<usize>)| {
        let row =
            span.clone().nth(input.unpooled).filter(|_| pooling == Pooling::First).unwrap_or(span.end - 1);
        Excerpt { input: span.clone(), queries: row..row + 1 }
    };
    matches!(pooling, Pooling::First | Pooling::Last)
        .then(|| Slice { rows: 0..spans.len(), excerpts: inputs.iter().zip(spans).map(excerpt).collect() })
}
