//! Cuts a file's chunks into lines, without ever holding one that is too long.

use std::ops;

use crate::request::limits;

/// A body of the greatest size, and room for what surrounds it.
pub const LINE_BYTES: usize = limits::BODY_BYTES + limits::HEADER_BYTES;

pub struct Line<'a> {
    pub number: u64,
    /// Where it lies in the file, with its line end.
    pub span: ops::Range<u64>,
    /// With no byte order mark or white space around it. `None` if it is too long.
    pub text: Option<&'a [u8]>,
}

pub struct Splitter {
    number: u64,
    span: ops::Range<u64>,
    begun: Vec<u8>,
}

impl Splitter {
    pub fn new(first_number: u64) -> Self {
        Self { number: first_number, span: 0..0, begun: Vec::new() }
    }

    /// Gives `take` each line that ends in `chunk` and is not blank.
    pub fn feed(&mut self, mut chunk: &[u8], mut take: impl FnMut(Line)) {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            self.extend(&chunk[..=end]);
            self.end_line(&mut take);
            chunk = &chunk[end + 1..];
        }
        self.extend(chunk);
    }

    /// The last line need not have a line end.
    pub fn end_line(&mut self, mut take: impl FnMut(Line)) {
        // Files that were joined have a mark on later lines too.
        let text = self.begun.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.begun).trim_ascii();
        let text = self.fits().then_some(text);
        if text.is_none_or(|text| !text.is_empty()) {
            take(Line { number: self.number, span: self.span.clone(), text });
        }
        self.begun.clear();
        self.number += 1;
        self.span.start = self.span.end;
    }

    fn extend(&mut self, bytes: &[u8]) {
        self.span.end += bytes.len() as u64;
        if self.fits() {
            self.begun.extend_from_slice(bytes);
        }
    }

    fn fits(&self) -> bool {
        self.span.end - self.span.start <= LINE_BYTES as u64
    }
}
