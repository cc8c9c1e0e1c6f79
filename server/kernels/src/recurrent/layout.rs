//! What a page of the cache holds: every layer's keys and values for 16 tokens, or a piece of a sequence's state.

use std::ops::Range;

use crate::{ConvolutionShape, DeltaShape, KvLayer, PAGE_TOKENS, isa::lanes::Floats};

/// What one layer carries from token to token.
#[derive(Clone, Copy, Debug, Default)]
pub struct StateLayer {
    pub convolution: Option<ConvolutionShape>,
    pub delta: Option<DeltaShape>,
}

#[derive(Clone, Debug)]
pub struct PageLayout {
    pub(crate) layers: Vec<KvLayer>,
    /// Where each layer starts in a page.
    pub(crate) offsets: Vec<usize>,
    pub(super) convolutions: Vec<Option<(ConvolutionShape, Cells)>>,
    pub(super) deltas: Vec<Option<(DeltaShape, Cells)>>,
    page_bytes: usize,
    state_bytes: usize,
}

/// Where the cells of one kernel and layer lie among a state's pages. None straddles two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cells {
    pub count: usize,
    pub bytes: usize,
    page_bytes: usize,
    /// Counted in cells of this size, from the start of the first page.
    first: usize,
}

impl Cells {
    /// Places cells of `vectors` each after the byte `end`, and moves that on.
    fn after(end: &mut usize, (count, vectors): (usize, usize), page_bytes: usize) -> Self {
        let bytes = vectors * size_of::<Floats>();
        let per_page = page_bytes / bytes;
        let first = *end / page_bytes * per_page + (*end % page_bytes).div_ceil(bytes).min(per_page);
        let cells = Self { count, bytes, page_bytes, first };
        let (page, offset) = cells.locate(count - 1);
        *end = page * page_bytes + offset + bytes;
        cells
    }

    /// Which of the state's pages, and how many bytes into it.
    pub fn locate(self, cell: usize) -> (usize, usize) {
        let (place, per_page) = (self.first + cell, self.page_bytes / self.bytes);
        (place / per_page, place % per_page * self.bytes)
    }

    pub fn pages(self) -> Range<usize> {
        self.locate(0).0..self.locate(self.count - 1).0 + 1
    }
}

impl PageLayout {
    /// Both lists are by layer. A layer that keeps no keys has no heads.
    pub fn new(layers: Vec<KvLayer>, states: &[StateLayer]) -> Self {
        let (mut offsets, mut kv_bytes) = (Vec::new(), 0);
        for layer in &layers {
            offsets.push(kv_bytes);
            kv_bytes += layer.page_bytes();
        }
        let cells = states.iter().flat_map(|state| {
            [state.convolution.map(ConvolutionShape::cells), state.delta.map(DeltaShape::cells)]
        });
        let page_bytes =
            cells.flatten().map(|(_, vectors)| vectors * size_of::<Floats>()).fold(kv_bytes, usize::max);

        let mut state_bytes = 0;
        let mut place = |cells| Cells::after(&mut state_bytes, cells, page_bytes);
        let placed = states.iter().map(|state| {
            (
                state.convolution.map(|shape| (shape, place(shape.cells()))),
                state.delta.map(|shape| (shape, place(shape.cells()))),
            )
        });
        let (convolutions, deltas) = placed.unzip();
        Self { layers, offsets, convolutions, deltas, page_bytes, state_bytes }
    }

    pub fn page_bytes(&self) -> usize {
        self.page_bytes
    }

    /// How many pages one sequence's state takes.
    pub fn state_pages(&self) -> usize {
        self.state_bytes.div_ceil(self.page_bytes.max(1))
    }

    /// How many pages a sequence of this many tokens holds, with its state.
    pub fn sequence_pages(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS) + self.state_pages()
    }

    pub fn has_8_bit_layers(&self) -> bool {
        self.layers.iter().any(KvLayer::is_in_8_bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tasks write their cells without locks.
    #[test]
    fn cells_lie_within_pages_and_never_overlap() {
        for (heads, dim) in (0..4).flat_map(|heads| [1, 17, 40, 128].map(|dim| (heads, dim))) {
            let state = StateLayer {
                convolution: Some(ConvolutionShape { channels: 9 * dim, taps: 4 }),
                delta: Some(DeltaShape { key_heads: 1, value_heads: 3, key_dim: dim, value_dim: dim + 3 }),
            };
            let layout = PageLayout::new(vec![KvLayer::new(heads, 80)], &[state; 3]);
            let (mut end, page_bytes) = (0, layout.page_bytes());
            for (convolution, delta) in layout.convolutions.iter().zip(&layout.deltas) {
                for cells in [convolution.unwrap().1, delta.unwrap().1] {
                    for (page, offset) in (0..cells.count).map(|cell| cells.locate(cell)) {
                        assert!(page * page_bytes + offset >= end && offset + cells.bytes <= page_bytes);
                        end = page * page_bytes + offset + cells.bytes;
                    }
                }
            }
            assert_eq!(layout.state_pages(), end.div_ceil(page_bytes));
        }
    }
}
