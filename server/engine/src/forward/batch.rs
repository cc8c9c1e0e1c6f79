//! What goes through the model in one step.

use std::io;
use std::ops::Range;

use tealight_kernels::{KvCache, PAGE_TOKENS, Snapshot, Span, StateSpan};

use super::PlacedTile;
use crate::pack::Model;

/// Where a sequence lies in the cache.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place<'a> {
    pub pages: &'a [u32],
    pub state: &'a [u32],
    pub snapshots: &'a [Snapshot],
    pub tiles: &'a [PlacedTile],
    /// Whether it is past the model's short context.
    pub is_long: bool,
}

impl<'a> Place<'a> {
    pub fn state_span(self, positions: Range<usize>, guesses: usize) -> StateSpan<'a> {
        StateSpan { positions, pages: self.state, guesses, snapshots: self.snapshots }
    }
}

/// Some rows of a step, by sequence.
#[derive(Default)]
pub(super) struct Rows<'a> {
    pub spans: Vec<Span<'a>>,
    are_long: Vec<bool>,
}

impl<'a> Rows<'a> {
    fn push(&mut self, place: Place<'a>, positions: Range<usize>) {
        self.spans.push(Span { positions, pages: place.pages });
        self.are_long.push(place.is_long);
    }

    pub fn positions(&self) -> impl Iterator<Item = (usize, bool)> + Clone {
        let spans = self.spans.iter().zip(&self.are_long);
        spans.flat_map(|(span, &is_long)| span.positions.clone().map(move |position| (position, is_long)))
    }
}

/// The tokens of one step.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    pub(super) tokens: Vec<u32>,
    /// The rows that are an image's, with what stands in for their embeddings.
    pub(super) image_rows: Vec<(usize, &'a [f32])>,
    pub(super) all: Rows<'a>,
    pub(super) states: Vec<StateSpan<'a>>,
    /// The rows whose logits are wanted, which are the tails of the spans.
    pub(super) output_rows: Vec<u32>,
    pub(super) outputs: Rows<'a>,
}

impl<'a> Batch<'a> {
    /// Adds a sequence's tokens from position `start` on, and then guesses at those that follow. Logits are wanted
    /// from `first_output` on; it returns those positions.
    pub fn push(
        &mut self,
        place: Place<'a>,
        start: usize,
        [tokens, guesses]: [&[u32]; 2],
        first_output: usize,
    ) -> Range<usize> {
        for tile in place.tiles {
            let shared = tile.positions.start.max(start)..tile.positions.end.min(start + tokens.len());
            self.image_rows
                .extend(shared.map(|position| (self.tokens.len() + position - start, tile.row(position))));
        }
        self.tokens.extend(tokens.iter().chain(guesses));
        let end = start + tokens.len() + guesses.len();
        let outputs = first_output.clamp(start, end)..end;
        self.output_rows.extend((self.tokens.len() - outputs.len()..self.tokens.len()).map(|row| row as u32));
        self.all.push(place, start..end);
        self.outputs.push(place, outputs.clone());
        self.states.push(place.state_span(start..end, guesses.len()));
        outputs
    }

    /// A whole text, with all its logits.
    pub fn of_text(place: Place<'a>, tokens: &[u32]) -> Self {
        let mut batch = Self::default();
        batch.push(place, 0, [tokens, &[]], 0);
        batch
    }
}

/// A sequence's pages, in a cache that no scheduler manages.
pub(crate) struct Room {
    pub pages: Vec<u32>,
    pub state: Vec<u32>,
}

impl Room {
    /// A cache with `count` rooms, each for this many tokens.
    pub fn several(model: &Model, count: usize, tokens: usize) -> io::Result<(KvCache, Vec<Self>)> {
        let mut ids = 0..;
        let mut take = |count| ids.by_ref().take(count).collect();
        let room = |_| Self {
            pages: take(tokens.div_ceil(PAGE_TOKENS)),
            state: take(model.page_layout().state_pages()),
        };
        let rooms = (0..count).map(room).collect();
        Ok((model.kv_cache(ids.start.max(1) as usize)?, rooms))
    }

    pub fn place(&self) -> Place<'_> {
        Place { pages: &self.pages, state: &self.state, ..Place::default() }
    }
}
