//! Read-only files in the address space.

use std::{fs::File, io, ops::Deref, path::Path};

use memmap2::Mmap;

/// A file's bytes, page aligned, read from disk as they are touched.
pub struct MappedFile(Mmap);

impl MappedFile {
    /// The file must not be rewritten in place while it is open. Replacing it by rename is fine.
    pub fn open(path: &Path) -> io::Result<Self> {
        // SAFETY: the map is read-only, and model files are published by rename and never edited.
        unsafe { Mmap::map(&File::open(path)?) }.map(Self)
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
