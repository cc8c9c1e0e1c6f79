//! Finds repeated `custom_id`s in little memory. Their hashes are dealt to temporary files, and each file is searched
//! alone. All of this blocks.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use sha2::{Digest, Sha256};

const PILES: usize = 64;
/// A hash, the request's index and its line.
type Card = [[u8; 8]; 4];
/// A line, and the first with its id. Zeros if it is the first.
type Mark = [[u8; 8]; 2];

pub struct Ids(Vec<BufWriter<File>>);

/// A sparse file with a mark for each request.
pub struct Repeats(File);

impl Ids {
    pub fn new() -> io::Result<Self> {
        (0..PILES).map(|_| tempfile::tempfile().map(BufWriter::new)).collect::<Result<_, _>>().map(Self)
    }

    /// What [`Self::into_repeats`] holds.
    pub fn searching_bytes(requests: u64) -> usize {
        requests as usize / PILES * 3 * size_of::<Card>()
    }

    pub fn add(&mut self, id: &str, index: u64, line: u64) -> io::Result<()> {
        let hash = Sha256::digest(id);
        let card = [&hash[..16], &index.to_le_bytes(), &line.to_le_bytes()].concat();
        self.0[usize::from(hash[16]) % PILES].write_all(&card)
    }

    pub fn into_repeats(self, requests: u64) -> io::Result<Repeats> {
        let marks = tempfile::tempfile()?;
        marks.set_len(offset(requests))?;
        for pile in self.0 {
            let mut pile = pile.into_inner()?;
            let cards = pile.stream_position()? / size_of::<Card>() as u64;
            pile.rewind()?;
            let (mut pile, mut first_lines, mut card) =
                (BufReader::new(pile), HashMap::new(), Card::default());
            for _ in 0..cards {
                pile.read_exact(card.as_flattened_mut())?;
                let [high, low, index, line] = card;
                let first = *first_lines.entry([high, low]).or_insert(line);
                if first != line {
                    marks.write_all_at([line, first].as_flattened(), offset(u64::from_le_bytes(index)))?;
                }
            }
        }
        Ok(Repeats(marks))
    }
}

impl Repeats {
    /// Each repeat's line, and the first line with its id.
    pub fn among(&self, requests: Range<u64>) -> io::Result<Vec<(u64, u64)>> {
        let mut marks = vec![Mark::default(); (requests.end - requests.start) as usize];
        self.0.read_exact_at(marks.as_flattened_mut().as_flattened_mut(), offset(requests.start))?;
        let repeats = marks.into_iter().map(|mark| mark.map(u64::from_le_bytes).into());
        Ok(repeats.filter(|&(line, _)| line > 0).collect())
    }
}

fn offset(index: u64) -> u64 {
    index * size_of::<Mark>() as u64
}
