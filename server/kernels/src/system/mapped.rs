//! Memory that the kernel pages in as it is touched.

use std::ops::{Deref, Range};
use std::{fs::File, io, path::Path};

use memmap2::{Mmap, MmapMut};

/// A file's bytes, page aligned, read from disk as they are touched.
pub struct MappedFile(Mmap);

impl MappedFile {
    /// The file must not be rewritten in place while it is open. Replacing it by rename is fine.
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: the map is read-only, and model files are published by rename and never edited.
        unsafe { Mmap::map(&File::open(path)?) }.map(Self)
    }

    /// A file that exists only in memory, which `fill` writes.
    pub fn in_memory<E: From<io::Error>>(
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut memory = reserve(len)?;
        fill(&mut memory)?;
        Ok(Self(memory.make_read_only()?))
    }

    /// For a file that will be read whole: asks for reads and page mappings of 2 MB.
    pub fn prefer_huge_pages(&self) {
        #[cfg(target_os = "linux")]
        let _only_a_hint = self.0.advise(memmap2::Advice::HugePage);
    }

    /// For bytes of which few will be read: asks that a fault reads no others.
    pub fn expect_sparse_reads(&self, bytes: Range<usize>) {
        #[cfg(target_os = "linux")]
        let _only_a_hint = self.0.advise_range(memmap2::Advice::NoHugePage, bytes.start, bytes.len());
        let _only_a_hint = self.0.advise_range(memmap2::Advice::Random, bytes.start, bytes.len());
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// Zeroed memory that costs nothing until it is written.
pub(crate) fn reserve(bytes: usize) -> io::Result<MmapMut> {
    let memory = memmap2::MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    #[cfg(target_os = "linux")]
    let _only_a_hint = memory.advise(memmap2::Advice::HugePage);
    Ok(memory)
}

/// Frees reserved memory from `offset` on, or from a little later.
pub(crate) fn release_from(memory: &mut MmapMut, offset: usize) {
    const LARGEST_SYSTEM_PAGE: usize = 64 << 10;
    let start = offset.next_multiple_of(LARGEST_SYSTEM_PAGE);
    if let Some(len) = memory.len().checked_sub(start) {
        // SAFETY: this amounts to writing zeros, which the exclusive borrow allows.
        let _only_a_hint =
            unsafe { memory.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, len) };
    }
}
