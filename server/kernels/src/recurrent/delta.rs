//! The gated delta rule. Each head keeps a matrix that maps keys to values. A token lets it fade, corrects what it
//! gives for the token's key, and reads it with the token's query:
//!
//! `S ← decay · S;  S += key ⊗ strength · (value − Sᵀ key);  output = Sᵀ query`
//!
//! Columns are independent, so a cell is 32 columns of one head, which stay in the first-level cache.

use std::ops::Range;

use super::{StateSpan, Strided, row_count};
use crate::{
    Cpu, KvCache,
    isa::lanes::{self, Floats, LANES},
    isa::{Isa, with_isa},
    system::disjoint::Disjoint,
    system::prefetch::{CACHE_LINE, prefetch},
};

const CELL_VECTORS: usize = 2;
const CELL_COLUMNS: usize = CELL_VECTORS * LANES;

/// Neighbouring value heads share a head of queries and keys.
#[derive(Clone, Copy, Debug)]
pub struct DeltaShape {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_dim: usize,
    pub value_dim: usize,
}

impl DeltaShape {
    pub fn key_width(self) -> usize {
        self.key_heads * self.key_dim
    }

    pub fn value_width(self) -> usize {
        self.value_heads * self.value_dim
    }

    pub fn qkv_width(self) -> usize {
        2 * self.key_width() + self.value_width()
    }

    /// How many, and the vectors of each.
    pub(super) fn cells(self) -> (usize, usize) {
        (self.value_heads * self.value_dim.div_ceil(CELL_COLUMNS), self.key_dim * CELL_VECTORS)
    }
}

struct Batch<'a> {
    shape: DeltaShape,
    qkv: &'a [f32],
    rates: Strided<'a>,
    output: Disjoint<'a, f32>,
}

impl Cpu {
    /// Each row of `qkv` is a token's queries, keys and values. A row of `rates` is each value head's strength, and
    /// then each one's decay.
    pub fn delta_rule(
        &mut self,
        cache: &mut KvCache,
        layer: usize,
        spans: &[StateSpan],
        qkv: &[f32],
        rates: Strided,
        output: &mut [f32],
    ) {
        let (shape, cells) = cache.layout.deltas[layer].expect("the layer has a delta rule");
        assert!(shape.value_heads.is_multiple_of(shape.key_heads));
        assert_eq!(qkv.len(), row_count(spans) * shape.qkv_width());
        assert_eq!(output.len(), row_count(spans) * shape.value_width());
        let (set, batch) = (self.set, Batch { shape, qkv, rates, output: Disjoint::new(output) });
        self.for_each_cell(cache, cells, spans, |cell, rows, matrix| {
            with_isa!(set, |isa| batch.advance(isa, cell, rows, matrix.as_chunks_mut().0));
        });
    }
}

impl Batch<'_> {
    /// One pass over the matrix updates it, reads it for this token's query, and reads it for the next token's key.
    #[inline(always)]
    fn advance<I: Isa>(
        &self,
        isa: I,
        cell: usize,
        rows: Range<usize>,
        matrix: &mut [[Floats; CELL_VECTORS]],
    ) {
        let shape @ DeltaShape { key_heads, value_heads, key_dim, value_dim } = self.shape;
        let cells_per_head = value_dim.div_ceil(CELL_COLUMNS);
        let (head, column) = (cell / cells_per_head, cell % cells_per_head * CELL_COLUMNS);
        let (first_value, columns) = (head * value_dim + column, CELL_COLUMNS.min(value_dim - column));
        let first_query = head / (value_heads / key_heads) * key_dim;
        let part = |row: usize, start: usize, len: usize| &self.qkv[row * shape.qkv_width() + start..][..len];
        let query = |row| part(row, first_query, key_dim);
        let key = |row| part(row, shape.key_width() + first_query, key_dim);
        let value = |row| part(row, 2 * shape.key_width() + first_value, columns);

        let mut recalled = [isa.splat(0.0); CELL_VECTORS];
        for (entries, &key) in matrix.iter().zip(key(rows.start)) {
            for vector in 0..CELL_VECTORS {
                recalled[vector] = isa.mul_add(isa.load(&entries[vector]), isa.splat(key), recalled[vector]);
            }
        }
        for row in rows.clone() {
            let (next, after_next) = ((row + 1).min(rows.end - 1), (row + 2).min(rows.end - 1));
            // Rows lie too far apart for the hardware to foresee.
            for soon in [query(next), value(next), key(after_next)] {
                soon.chunks(CACHE_LINE / size_of::<f32>()).for_each(|line| prefetch(line.as_ptr().addr()));
            }
            let rates = self.rates.row(row);
            let (strength, decay) = (isa.splat(rates[head]), isa.splat(rates[value_heads + head]));
            let mut correction = [isa.splat(0.0); CELL_VECTORS];
            for (vector, value) in value(row).chunks(LANES).enumerate() {
                let error = isa.sub(lanes::load_padded(isa, value, 0.0), isa.mul(recalled[vector], decay));
                correction[vector] = isa.mul(error, strength);
            }

            let mut read = [isa.splat(0.0); CELL_VECTORS];
            recalled = read;
            for (entries, ((&query, &key), &next_key)) in
                matrix.iter_mut().zip(query(row).iter().zip(key(row)).zip(key(next)))
            {
                for vector in 0..CELL_VECTORS {
                    let faded = isa.mul(isa.load(&entries[vector]), decay);
                    let entry = isa.mul_add(correction[vector], isa.splat(key), faded);
                    entries[vector] = isa.to_f32(entry);
                    read[vector] = isa.mul_add(entry, isa.splat(query), read[vector]);
                    recalled[vector] = isa.mul_add(entry, isa.splat(next_key), recalled[vector]);
                }
            }
            // SAFETY: these columns are this cell's, and each cell gets each row once.
            let output = unsafe { self.output.slice(row * shape.value_width() + first_value, columns) };
            for (vector, output) in output.chunks_mut(LANES).enumerate() {
                lanes::store_trimmed(isa, read[vector], output);
            }
        }
    }
}
