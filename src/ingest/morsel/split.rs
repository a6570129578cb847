//! Halving a morsel, to find the records in it that a job cannot read.

use std::ops::Range;

use arrow_array::RecordBatch;

use super::{Morsel, MorselData};
use crate::Filter;
use crate::base::error::internal;
use crate::{Error, ErrorKind, Result};

/// Each attempt on a range of Parquet decodes whole pages, so a range of at most this many rows is decoded for good.
const MAX_DECODED_ROWS: u64 = 1024;

impl Morsel {
    /// Whether some of the morsel's records are to blame for `error`, and not its file or a column's type.
    pub fn has_records_behind(&self, error: &Error) -> bool {
        let is_text = matches!(self.data, MorselData::Text(_) | MorselData::LibSvm { .. });
        error.kind() == ErrorKind::Data && (is_text || error.is_of_row())
    }

    /// Divides the records in two, or returns `None` if there is only one. The halves may have only the columns in `names`.
    pub fn halves(&self, names: &[&str]) -> Result<Option<[Self; 2]>> {
        let halves = match &self.data {
            MorselData::Text(chunk) => chunk.halves().map(|halves| halves.map(MorselData::Text)),
            MorselData::LibSvm { chunk, extras } => {
                chunk.halves().map(|halves| halves.map(|chunk| MorselData::LibSvm { chunk, extras: *extras }))
            }
            MorselData::Parquet { rows, .. } if (2..=MAX_DECODED_ROWS).contains(&(rows.end - rows.start)) => {
                return self.decoded(names)?.halves(names);
            }
            MorselData::Parquet { file, rows } => {
                halve(rows.clone(), |rows| MorselData::Parquet { file: file.clone(), rows })
            }
            MorselData::Matrix { matrix, rows } => halve(rows.start as u64..rows.end as u64, |rows| {
                MorselData::Matrix { matrix: matrix.clone(), rows: rows.start as usize..rows.end as usize }
            }),
            MorselData::Batch { batch, file, rows_before } => {
                halve(0..batch.num_rows() as u64, |rows| MorselData::Batch {
                    batch: batch.slice(rows.start as usize, (rows.end - rows.start) as usize),
                    file: file.clone(),
                    rows_before: rows_before + rows.start,
                })
            }
        };
        Ok(halves.map(|halves| halves.map(|data| Self::new(data, &self.conversions))))
    }

    /// Decodes the columns in `names` of a morsel of Parquet.
    pub(super) fn decoded(&self, names: &[&str]) -> Result<Self> {
        let MorselData::Parquet { file, rows } = &self.data else {
            return Err(internal("rows were decoded twice"));
        };
        let loaded = self.load_all(names)?;
        let mut columns = std::collections::BTreeMap::new();
        for name in names.iter().copied().chain(self.conversions.filter.iter().flat_map(Filter::columns)) {
            let arrays = loaded.raw_column(name, |_| Ok(()))?;
            let joined = arrow_select::concat::concat(&Vec::from_iter(arrays.iter().map(|array| &**array)));
            columns.insert(name, file.file.decode(|| joined)?);
        }
        let batch = file.file.decode(|| RecordBatch::try_from_iter(columns))?;
        let data = MorselData::Batch { batch, file: Some(file.file.clone()), rows_before: rows.start };
        Ok(Self::new(data, &self.conversions))
    }
}

fn halve(rows: Range<u64>, data_of: impl Fn(Range<u64>) -> MorselData) -> Option<[MorselData; 2]> {
    let middle = rows.start.midpoint(rows.end);
    (middle > rows.start).then(|| [rows.start..middle, middle..rows.end].map(data_of))
}
