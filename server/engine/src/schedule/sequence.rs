//! One sequence, as the scheduler sees it.

use std::ops::Range;

use tealight_kernels::{PAGE_TOKENS, StateSpan};

use super::state::State;
use crate::cache::{HashChain, PagePool};
use crate::forward::{Batch, Place, PlacedTile};

/// Sequences that were submitted together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Group {
    pub is_background: bool,
    /// Later groups have higher numbers.
    pub number: u64,
}

/// The lower goes first: every group's first sequence, from the oldest group on, then every group's second. Those in
/// the background come after all of the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub is_background: bool,
    /// How many of its group go before it.
    pub place: usize,
    pub group: u64,
}

/// A request's tokens, and how far the cache has come with them.
pub(crate) struct Sequence {
    /// The prompt, then what has been generated.
    pub tokens: Vec<u32>,
    pub prompt_len: usize,
    tiles: Vec<PlacedTile>,
    /// Guesses at the tokens that follow, to be checked in this step.
    pub draft: Vec<u32>,
    /// The next prompt token to score, while there is one.
    pub next_scored: Option<usize>,
    /// How many tokens the prefix cache supplied when the sequence first ran.
    pub cached_tokens: Option<usize>,
    /// How many tokens have their keys and values in `pages`.
    pub(super) computed: usize,
    /// How many more this step computes.
    pub(super) scheduled: usize,
    pub(super) pages: Vec<u32>,
    pub(super) state: State,
    /// Whether it is past the model's short context.
    pub(super) is_long: bool,
    pub(super) chain: HashChain,
    pub(super) rank: Rank,
}

impl Sequence {
    pub fn new(
        tokens: Vec<u32>,
        tiles: Vec<PlacedTile>,
        group: Group,
        salt: Option<&str>,
        next_scored: Option<usize>,
    ) -> Self {
        let mut chain = HashChain::new(salt);
        chain.catch_up(&tokens, &tiles);
        let (draft, pages) = (Vec::new(), Vec::new());
        let rank = Rank { is_background: group.is_background, place: 0, group: group.number };
        Self {
            prompt_len: tokens.len(),
            tokens,
            tiles,
            draft,
            next_scored,
            cached_tokens: None,
            computed: 0,
            scheduled: 0,
            pages,
            state: State::default(),
            is_long: false,
            chain,
            rank,
        }
    }

    fn place(&self) -> Place<'_> {
        Place {
            pages: &self.pages,
            state: &self.state.pages,
            snapshots: &self.state.snapshots,
            tiles: &self.tiles,
            is_long: self.is_long,
        }
    }

    /// Adds the step's rows to a batch, and returns the positions whose logits it will have.
    pub fn join<'a>(&'a self, batch: &mut Batch<'a>) -> Range<usize> {
        batch.push(self.place(), self.computed, self.fed(), self.first_output())
    }

    /// The step's guesses that have proved right, once its sampled tokens have been appended.
    pub fn right_guesses(&self) -> StateSpan<'_> {
        let first = self.step().end - self.draft.len();
        self.place().state_span(first..self.kept_end().max(first), 0)
    }

    /// How far the step brings the cache. The newest token's logits are yet to be seen, even if it was guessed.
    pub(super) fn kept_end(&self) -> usize {
        self.valid_end().min(self.tokens.len() - usize::from(!self.draft.is_empty()))
    }

    pub fn is_background(&self) -> bool {
        self.rank.is_background
    }

    pub fn is_decoding(&self) -> bool {
        self.computed + 1 == self.tokens.len()
    }

    /// Whether a reader is waiting for its next token.
    pub fn is_stream(&self) -> bool {
        !self.is_background() && (self.is_decoding() || self.tokens.len() > self.prompt_len)
    }

    /// Where the step's rows stop being those of the tokens so far: at the first guess that has not proved right.
    pub fn valid_end(&self) -> usize {
        let fed = self.fed().into_iter().flatten().zip(&self.tokens[self.computed..]);
        self.computed + fed.take_while(|(fed, token)| fed == token).count()
    }

    /// The positions that this step computes.
    pub fn step(&self) -> Range<usize> {
        self.computed..self.computed + self.scheduled
    }

    /// The step's known tokens, and its guesses.
    pub(super) fn fed(&self) -> [&[u32]; 2] {
        [&self.tokens[self.computed..self.step().end - self.draft.len()], &self.draft]
    }

    /// The first position whose logits are still wanted. The cache holds no logits.
    pub fn first_output(&self) -> usize {
        self.next_scored.unwrap_or(self.tokens.len()) - 1
    }

    pub(super) fn name_new_pages(&mut self) {
        self.chain.catch_up(&self.tokens, &self.tiles);
    }

    /// Then the page's tokens do not say what it holds.
    pub(super) fn starts_tile_in(&self, page: usize) -> bool {
        self.tiles.iter().any(|placed| placed.positions.start / PAGE_TOKENS == page)
    }

    pub(super) fn publish(&self, index: usize, pool: &mut PagePool) {
        let (page, hashes) = (self.pages[index], &self.chain.hashes);
        if self.is_background() {
            pool.publish_unproven(
                page,
                hashes[index],
                hashes[..index].last().copied().filter(|_| !self.starts_tile_in(index)),
                self.tokens.as_chunks().0[index],
            );
        } else {
            pool.publish(page, hashes[index]);
        }
    }

    pub(super) fn release(&mut self, pool: &mut PagePool) {
        pool.release(self.pages.drain(..));
        self.state.release(pool);
    }

    /// Adds pages until `tokens` fit or the pool is empty, and returns how many tokens fit.
    pub(super) fn reserve(&mut self, tokens: usize, pool: &mut PagePool) -> usize {
        let missing = tokens.div_ceil(PAGE_TOKENS).saturating_sub(self.pages.len());
        self.pages.extend((0..missing).map_while(|_| pool.allocate()));
        tokens.min(self.pages.len() * PAGE_TOKENS)
    }
}
