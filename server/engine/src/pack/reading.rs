//! Reads a mapped pack before it is used.
//!
//! Lambda fetches an image in blocks, on first touch. A step that faults its weights in one piece after another waits
//! for each block in turn, so threads that only wait fetch several at once, ahead of it.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::container::Container;

const READERS: usize = 8;
/// What one fault reads, where the map has huge pages.
const PIECE_BYTES: usize = 2 << 20;
const SMALLEST_PAGE: usize = 4096;

impl Container {
    /// Starts to read these ranges of the data, in order.
    pub fn read_ahead(&self, ranges: impl IntoIterator<Item = Range<usize>>) -> Vec<JoinHandle<()>> {
        let pieces = ranges.into_iter().flat_map(|range| {
            (self.data_start + range.start) / PIECE_BYTES..(self.data_start + range.end).div_ceil(PIECE_BYTES)
        });
        let pieces = Vec::from_iter(pieces);
        let (readers, pieces) = (READERS.min(pieces.len()), Arc::new(Mutex::new(pieces.into_iter())));
        let start = |_| {
            let (file, pieces) = (Arc::clone(&self.file), Arc::clone(&pieces));
            let read = move || {
                for piece in std::iter::from_fn(|| pieces.lock().next()) {
                    let pages = file[piece * PIECE_BYTES..].iter().take(PIECE_BYTES).step_by(SMALLEST_PAGE);
                    std::hint::black_box(pages.fold(0, |all, byte| all ^ byte));
                }
            };
            // Without the thread, a step reads its weights itself.
            thread::Builder::new().name("read-ahead".into()).spawn(read).ok()
        };
        (0..readers).filter_map(start).collect()
    }

    pub fn expect_sparse_reads(&self, bytes: Range<usize>) {
        if !bytes.is_empty() {
            self.file.expect_sparse_reads(self.data_start + bytes.start..self.data_start + bytes.end);
        }
    }

    /// Reads the data's first `len` bytes.
    pub fn make_resident(&self, len: usize) {
        let readers = self.read_ahead(std::iter::once(0..len));
        readers.into_iter().for_each(|reader| reader.join().expect("reading memory does not panic"));
    }
}
