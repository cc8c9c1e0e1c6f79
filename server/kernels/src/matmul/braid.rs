//! The quantized matmul of a few rows, which waits on memory, not on arithmetic.
//!
//! A core reads faster from several distant places than from one, since its prefetcher follows each. So a
//! thread cuts its share of the panels into strands, and a task reads one panel of each, block by block.

use std::{array::from_fn, ops::Range};

use crate::{
    isa::Isa,
    matmul::block::Codes,
    matmul::matrix::Matrix,
    matmul::quantize::Group,
    matmul::tile::add_block,
    system::pool::share,
    system::prefetch::{CACHE_LINE, prefetch},
};

/// On Zen 3, two strands decode 16% faster than one, and three to eight 26%. Busy neighbours halve the gain.
const STRANDS: usize = 4;

/// The panels of one task.
#[derive(Clone, Copy)]
pub(crate) struct Braid {
    first: usize,
    stride: usize,
    strands: usize,
    prefetches: bool,
}

/// How a matrix's panels are dealt out.
#[derive(Clone, Copy)]
pub(crate) struct Braids {
    panels: usize,
    threads: usize,
    /// Each thread has as many tasks, so that its share of them is its share of the panels.
    thread_tasks: usize,
    braided: bool,
}

impl Braids {
    /// Unless they are `braided`, a task is one panel, and fetching it is left to the hardware.
    pub fn new(panels: usize, threads: usize, braided: bool) -> Self {
        let strands = if braided { STRANDS } else { 1 };
        Self { panels, threads, thread_tasks: panels.div_ceil(threads * strands), braided }
    }

    pub fn tasks(self) -> usize {
        self.thread_tasks * self.threads
    }

    /// `None` if no panel is left for this task.
    pub fn get(self, task: usize) -> Option<Braid> {
        let (stride, prefetches) = (self.thread_tasks, self.braided);
        let share = share(self.panels, task / stride, self.threads);
        let first = share.start + task % stride;
        (first < share.end).then(|| Braid {
            first,
            stride,
            strands: (share.end - first).div_ceil(stride),
            prefetches,
        })
    }
}

impl Braid {
    #[inline(always)]
    pub fn panels(self) -> impl Iterator<Item = usize> {
        (0..self.strands).map(move |strand| self.first + strand * self.stride)
    }

    /// The products of the rows with each of [`Self::panels`], in order.
    #[inline(always)]
    pub fn multiply<'a, I: Isa, C: Codes<'a>, const ROWS: usize>(
        self,
        isa: I,
        matrix: &Matrix<'a>,
        groups: &[[Group; ROWS]],
    ) -> [[[I::Lanes; 2]; ROWS]; STRANDS] {
        let mut panels = self.panels();
        let mut strands: [_; STRANDS] = from_fn(|_| panels.next().map(|panel| C::panel(matrix, panel)));
        let mut sums = [[[isa.splat(0.0); 2]; ROWS]; STRANDS];

        let panel = matrix.panel::<u8>(self.first);
        let (block_bytes, gap) = (panel.len() / groups.len(), self.stride * panel.len());
        let part = block_bytes.div_ceil(self.strands * CACHE_LINE) * CACHE_LINE;
        let fetch = |offsets: Range<usize>| {
            if !self.prefetches {
                return;
            }
            for offset in offsets.step_by(CACHE_LINE) {
                (0..self.strands).for_each(|strand| prefetch(panel.as_ptr().addr() + strand * gap + offset));
            }
        };
        fetch(0..block_bytes);
        for (group, rows) in groups.iter().enumerate() {
            let next_block = (group + 1) * block_bytes;
            for (turn, (blocks, sums)) in strands.iter_mut().flatten().zip(&mut sums).enumerate() {
                // Each turn asks for a part of every strand's next block, which keeps all of them flowing.
                fetch(next_block + turn * part..next_block + block_bytes.min((turn + 1) * part));
                add_block(isa, blocks.next().expect("a panel has a block for each group"), rows, sums);
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Tasks write their outputs without locks, so no panel may be in two.
    #[test]
    fn each_panel_is_in_exactly_one_braid() {
        for (panels, threads) in (1..=100).flat_map(|panels| (1..=17).map(move |threads| (panels, threads))) {
            for braids in [false, true].map(|braided| Braids::new(panels, threads, braided)) {
                let each = (0..braids.tasks()).filter_map(|task| braids.get(task));
                let mut found: Vec<_> = each.flat_map(|braid| braid.panels().take(STRANDS)).collect();
                found.sort_unstable();
                assert_eq!(found, Vec::from_iter(0..panels), "{threads} threads");
            }
        }
    }
}
