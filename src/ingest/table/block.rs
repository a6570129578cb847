//! A block of a raw table: consecutive rows that are stored, and read, together.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

use arrowwood_spill::Blob;

use super::sparse::SparseBlob;
use crate::Result;
use crate::base::error::internal;
use crate::ingest::{Encoder, Morsel};

pub(super) struct Block {
    pub rows: usize,
    /// The partition of a distributed job's rows to which the block belongs.
    pub partition: u64,
    /// The number by which a holdout draws for the block's first row of positive weight. After
    /// [`RawTable::divide`](super::RawTable::divide), it counts the earlier such rows on all the workers.
    pub first_draw: u64,
    /// For a stratified holdout, the same number for the first row of each class.
    pub first_in_class: BTreeMap<u64, u64>,
    /// Each column whose spooled values may be tickets, with the number that its dictionary had given by then.
    pub tickets: Box<[(usize, u64)]>,
    pub data: BlockData,
}

pub(super) enum BlockData {
    /// A range of a Parquet file, which is decoded each time that it is read.
    Parquet(Morsel),
    /// Encoded values in the page store, or `None` once they have been released.
    Spooled(RwLock<Option<Spooled>>),
}

pub(super) enum Spooled {
    /// A blob with one frame for each column.
    Dense(Blob),
    Sparse(SparseBlob),
}

impl From<Spooled> for BlockData {
    fn from(spooled: Spooled) -> Self {
        Self::Spooled(RwLock::new(Some(spooled)))
    }
}

impl Block {
    /// Calls `each` for each of the encoder's `columns`, with its position in that list and its value in every row.
    pub fn visit(
        &self,
        encoder: &Encoder,
        columns: &[usize],
        mut each: impl FnMut(usize, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        self.visit_present(encoder, columns, |position, rows, values| {
            each(position, densify(rows, values, self.rows, &mut buffer))
        })
    }

    /// Like [`Self::visit`], but a sparse block gives only the values that are present, together with their rows.
    pub fn visit_present(
        &self,
        encoder: &Encoder,
        columns: &[usize],
        mut each: impl FnMut(usize, Option<&[u32]>, &[f32]) -> Result<()>,
    ) -> Result<()> {
        let spooled = match &self.data {
            BlockData::Parquet(morsel) => {
                let specs: Vec<_> = columns.iter().map(|&column| &encoder.specs[column]).collect();
                return morsel.load(&[])?.encode(&specs, |position, values| each(position, None, &values));
            }
            BlockData::Spooled(spooled) => spooled,
        };
        let mut each = |position: usize, rows: Option<&[u32]>, values: &[f32]| {
            let spec = &encoder.specs[columns[position]];
            match (&spec.dictionary, self.tickets.iter().find(|(column, _)| *column == columns[position])) {
                (Some(dictionary), Some(&(_, tickets))) => {
                    each(position, rows, &dictionary.redeem(&spec.name, values, tickets)?)
                }
                _ => each(position, rows, values),
            }
        };
        match &*spooled.read().unwrap_or_else(PoisonError::into_inner) {
            Some(Spooled::Dense(blob)) => {
                for (position, &column) in columns.iter().enumerate() {
                    each(position, None, blob.read_frame(column)?.typed_data())?;
                }
                Ok(())
            }
            Some(Spooled::Sparse(blob)) => {
                blob.visit(columns, |position, rows, values| each(position, Some(rows), values))
            }
            None => Err(internal("released rows were read")),
        }
    }

    /// Frees the block's spooled values. Reading it afterwards is an error.
    pub fn release(&self) {
        if let BlockData::Spooled(spooled) = &self.data {
            spooled.write().unwrap_or_else(PoisonError::into_inner).take();
        }
    }
}

/// Returns a value for each of `row_count` rows. If `values` are only those of `rows`, they are scattered into
/// `buffer`, and the other rows are NaN.
pub(super) fn densify<'a>(
    rows: Option<&[u32]>,
    values: &'a [f32],
    row_count: usize,
    buffer: &'a mut Vec<f32>,
) -> &'a [f32] {
    let Some(rows) = rows else { return values };
    buffer.clear();
    buffer.resize(row_count, f32::NAN);
    for (&row, &value) in rows.iter().zip(values) {
        buffer[row as usize] = value;
    }
    buffer
}
