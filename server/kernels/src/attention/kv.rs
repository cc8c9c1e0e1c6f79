//! The keys and values of past tokens, in pages of 16 tokens.
//!
//! A page holds every layer, so memory is touched only as tokens arrive. Within it, each head of each layer has a
//! part, in [f16](super::halves) or in [8 bits](super::bytes).

use std::{io, ops::Range};

use memmap2::MmapMut;

use crate::{
    Cpu, KeyFrame, PageLayout,
    attention::{bytes, halves},
    isa::lanes::LANES,
    isa::{Isa, with_isa},
    matmul::quantize::{GROUP, GROUP_VECTORS},
};

pub const PAGE_TOKENS: usize = LANES;

/// Of layers that are all alike, in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvShape {
    pub layers: usize,
    pub heads: usize,
    pub head_dim: usize,
}

impl KvShape {
    pub fn page_bytes(&self) -> usize {
        self.layers * KvLayer::new(self.heads, self.head_dim).page_bytes()
    }
}

/// How one layer's keys and values are kept.
#[derive(Clone, Debug)]
pub struct KvLayer {
    pub(super) heads: usize,
    pub(super) head_dim: usize,
    /// With one, they are kept in 8 bits.
    pub(super) frame: Option<KeyFrame>,
}

impl KvLayer {
    /// In f16.
    pub fn new(heads: usize, head_dim: usize) -> Self {
        Self { heads, head_dim, frame: None }
    }

    pub fn in_8_bits(self, frame: KeyFrame) -> Self {
        assert_eq!(frame.centres(0).len(), self.heads * self.head_dim);
        Self { frame: Some(frame), ..self }
    }

    pub fn is_in_8_bits(&self) -> bool {
        self.frame.is_some()
    }

    pub fn page_bytes(&self) -> usize {
        self.heads * self.head_bytes()
    }

    /// A head is padded to a multiple of 64 there, so a narrow one takes more than in f16.
    pub fn page_bytes_in_8_bits(&self) -> usize {
        self.heads * bytes::head_bytes(self.head_dim)
    }

    fn head_bytes(&self) -> usize {
        if self.is_in_8_bits() { bytes::head_bytes(self.head_dim) } else { halves::head_bytes(self.head_dim) }
    }

    /// How many vectors one token's value takes.
    pub(super) fn value_blocks(&self) -> usize {
        if self.is_in_8_bits() {
            self.head_dim.div_ceil(GROUP) * GROUP_VECTORS
        } else {
            self.head_dim.div_ceil(LANES)
        }
    }

    /// `row` ends with its keys and then its values, and `page` is this layer's part of one.
    #[inline(always)]
    fn store<I: Isa>(&self, isa: I, position: usize, row: &[f32], page: &mut [u8]) {
        let width = self.heads * self.head_dim;
        let (keys, values) = row[row.len() - 2 * width..].split_at(width);
        let pairs = keys.chunks(self.head_dim).zip(values.chunks(self.head_dim));
        for (head, (pair, page)) in pairs.zip(page.chunks_mut(self.head_bytes())).enumerate() {
            match &self.frame {
                Some(frame) => bytes::store(isa, frame, head, position, pair.into(), page),
                None => halves::store(isa, position % PAGE_TOKENS, pair.into(), page),
            }
        }
    }
}

/// Consecutive tokens of one sequence. A batch is the rows of its spans, in order.
#[derive(Clone, Debug)]
pub struct Span<'a> {
    pub positions: Range<usize>,
    /// The sequence's pages, from position 0 on.
    pub pages: &'a [u32],
}

pub struct KvCache {
    pub(crate) layout: PageLayout,
    pub(crate) memory: MmapMut,
}

impl KvCache {
    pub fn new(shape: KvShape, pages: usize) -> io::Result<Self> {
        Self::of_layers(vec![KvLayer::new(shape.heads, shape.head_dim); shape.layers], pages)
    }

    pub fn of_layers(layers: Vec<KvLayer>, pages: usize) -> io::Result<Self> {
        Self::of_layout(PageLayout::new(layers, &[]), pages)
    }

    pub fn of_layout(layout: PageLayout, pages: usize) -> io::Result<Self> {
        Ok(Self { memory: crate::system::mapped::reserve(pages * layout.page_bytes())?, layout })
    }

    #[inline(always)]
    fn page_bytes(&self) -> usize {
        self.layout.page_bytes()
    }

    pub fn page(&self, page: u32) -> &[u8] {
        &self.memory[page as usize * self.page_bytes()..][..self.page_bytes()]
    }

    pub fn page_mut(&mut self, page: u32) -> &mut [u8] {
        let bytes = self.page_bytes();
        &mut self.memory[page as usize * bytes..][..bytes]
    }

    pub fn copy_page(&mut self, from: u32, to: u32) {
        let bytes = self.page_bytes();
        self.memory.copy_within(from as usize * bytes..(from as usize + 1) * bytes, to as usize * bytes);
    }

    /// Gives the memory of all but the first `pages` back to the system. What they held is lost.
    pub fn release_beyond(&mut self, pages: usize) {
        crate::system::mapped::release_from(&mut self.memory, pages * self.layout.page_bytes());
    }

    #[inline(always)]
    pub(super) fn head<'a>(&'a self, layer: usize, index: usize, pages: &'a [u32]) -> Head<'a> {
        let len = self.layout.layers[layer].head_bytes();
        let memory = &self.memory[self.layout.offsets[layer] + index * len..];
        Head { index, memory, len, stride: self.page_bytes(), pages }
    }
}

/// One head of one layer, in a sequence's pages.
#[derive(Clone, Copy)]
pub(super) struct Head<'a> {
    pub index: usize,
    memory: &'a [u8],
    len: usize,
    stride: usize,
    pages: &'a [u32],
}

impl<'a> Head<'a> {
    /// Past the sequence's end, it is the last page.
    #[inline(always)]
    pub fn page(self, number: usize) -> &'a [u8] {
        &self.memory[self.pages[number.min(self.pages.len() - 1)] as usize * self.stride..][..self.len]
    }

    /// How many bytes on a later page lies, wrapping. Past the sequence's end, it is to the next head.
    #[inline(always)]
    pub fn distance(self, number: usize, later: usize) -> usize {
        let between = |&page: &u32| {
            (page as usize * self.stride).wrapping_sub(self.pages[number] as usize * self.stride)
        };
        self.pages.get(later).map_or(self.len, between)
    }
}

/// The rows of a batch that go to one page.
struct Run<'a> {
    page: u32,
    first_position: usize,
    rows: &'a [f32],
}

/// In the order of their pages.
fn runs<'a>(spans: &[Span], mut qkv: &'a [f32], width: usize) -> Vec<Run<'a>> {
    let mut runs = Vec::new();
    for Span { positions, pages } in spans {
        let mut position = positions.start;
        while position < positions.end {
            let end = positions.end.min((position + 1).next_multiple_of(PAGE_TOKENS));
            let rows = qkv.split_off(..(end - position) * width).expect("the rows were counted");
            runs.push(Run { page: pages[position / PAGE_TOKENS], first_position: position, rows });
            position = end;
        }
    }
    runs.sort_by_key(|run| run.page);
    runs
}

impl Cpu {
    /// Records a batch in the cache. Each row of `qkv` ends with its keys and then its values.
    pub fn store_kv(&mut self, cache: &mut KvCache, layer: usize, spans: &[Span], qkv: &[f32], width: usize) {
        let (page_bytes, offset) = (cache.page_bytes(), cache.layout.offsets[layer]);
        let layer = &mut cache.layout.layers[layer];
        assert!(width >= 2 * layer.heads * layer.head_dim);
        assert_eq!(qkv.len(), width * spans.iter().map(|span| span.positions.len()).sum::<usize>());
        if let Some(frame) = &mut layer.frame {
            spans.iter().for_each(|span| frame.reach(self.set, span.positions.end));
        }
        let (set, layer, runs) = (self.set, &*layer, runs(spans, qkv, width));
        // A page is a task, so that threads also share the faults of memory that is new.
        let (mut pages, mut tasks) = (cache.memory.chunks_mut(page_bytes).enumerate(), Vec::new());
        let mut next_page = 0;
        for runs in runs.chunk_by(|a, b| a.page == b.page) {
            let (page, memory) =
                pages.nth(runs[0].page as usize - next_page).expect("the cache has the page");
            tasks.push((runs, &mut memory[offset..][..layer.page_bytes()]));
            next_page = page + 1;
        }
        self.pool.for_each_chunk(&mut tasks, 1, |_, task| {
            let (runs, page) = &mut task[0];
            with_isa!(set, |isa| {
                for run in *runs {
                    for (position, row) in (run.first_position..).zip(run.rows.chunks(width)) {
                        layer.store(isa, position, row, page);
                    }
                }
            });
        });
    }
}
