//! Which of a morsel's typed rows are read: those that the job's filter chooses, and that their table has not deleted.

use std::ops::Range;

use arrow_array::{Array, RecordBatch};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrowwood_spill::{Blob, Store, Tier};

use super::{LoadedMorsel, Morsel, MorselData};
use crate::base::error::{internal, quoted};
use crate::base::runs::even_ranges;
use crate::ingest::columns::nested::Projection;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::filter::{Knowledge, Values};
use crate::{Filter, Result};

/// A filter tests so many rows at a time.
pub(in crate::ingest) const TESTED_ROWS: usize = 4096;

/// What a morsel remembers of its chosen rows.
pub(super) enum Selection {
    Unknown,
    All,
    /// A bit for each row.
    Stored(Blob),
}

impl Morsel {
    /// Returns the number of the chosen rows of Parquet, and remembers which they are for later passes.
    pub(in crate::ingest) fn remember_rows(&mut self, store: &Store) -> Result<usize> {
        let stored_rows = self.typed_rows().map_or(0, |(_, rows)| (rows.end - rows.start) as usize);
        let Some(chosen) = self.chosen_rows()? else {
            self.selection = Selection::All;
            return Ok(stored_rows);
        };
        let count = chosen.count_set_bits();
        // A few rows are tested again sooner than they would repay a blob.
        if count > 0 && stored_rows > TESTED_ROWS {
            self.selection = Selection::Stored(store.put(Tier::Raw, &chosen.sliced(), 1)?);
        }
        Ok(count)
    }

    /// The file of typed rows, and their numbers in it or in their stream.
    fn typed_rows(&self) -> Option<(Option<&DataFile>, Range<u64>)> {
        match &self.data {
            MorselData::Parquet { file, rows } => Some((Some(&file.file), rows.clone())),
            MorselData::Batch { batch, file, rows_before } => {
                Some((file.as_deref(), *rows_before..rows_before + batch.num_rows() as u64))
            }
            _ => None,
        }
    }

    /// Returns `None` for all the rows, and for text and sparse rows, which are chosen as they are parsed.
    pub(in crate::ingest) fn chosen_rows(&self) -> Result<Option<BooleanBuffer>> {
        let Some((file, rows)) = self.typed_rows() else { return Ok(None) };
        match &self.selection {
            Selection::All => return Ok(None),
            Selection::Stored(bits) => {
                return Ok(Some(BooleanBuffer::new(bits.read()?, 0, (rows.end - rows.start) as usize)));
            }
            Selection::Unknown => {}
        }
        let table_file = file.and_then(|file| file.table.as_ref());
        let live = table_file.map(|file| file.live_rows(rows.clone())).transpose()?.flatten();
        let tested = self.conversions.filter.as_ref().map(|filter| self.test(filter, rows)).transpose()?;
        let chosen = live.into_iter().chain(tested).reduce(|live, tested| &live & &tested);
        Ok(chosen.filter(|chosen| chosen.count_set_bits() < chosen.len()))
    }

    fn test(&self, filter: &Filter, rows: Range<u64>) -> Result<BooleanBuffer> {
        let names = Vec::from_iter(filter.columns());
        let (file, batches): (_, Box<dyn Iterator<Item = Result<RecordBatch>>>) = match &self.data {
            MorselData::Parquet { file, .. } => {
                let batches =
                    file.reader(rows.clone())?.projected_batches(&Projection::new(&names), TESTED_ROWS)?;
                (Some(&file.file), Box::new(batches))
            }
            MorselData::Batch { batch, file, .. } => {
                let slices = even_ranges(batch.num_rows() as u64, TESTED_ROWS as u64);
                let slice =
                    |rows: Range<u64>| Ok(batch.slice(rows.start as usize, (rows.end - rows.start) as usize));
                (file.as_ref(), Box::new(slices.map(slice)))
            }
            _ => return Err(internal("text was filtered as typed rows")),
        };
        let mut chosen = BooleanBufferBuilder::new((rows.end - rows.start) as usize);
        for batch in batches {
            let rows_before = rows.start + chosen.len() as u64;
            let slice = Self::new(
                MorselData::Batch { batch: batch?, file: file.cloned(), rows_before },
                &self.conversions,
            );
            chosen.append_buffer(&slice.load_all(&names)?.test(filter)?);
        }
        Ok(chosen.finish())
    }
}

impl LoadedMorsel<'_> {
    /// The rows that `filter` chooses.
    pub(in crate::ingest) fn test(&self, filter: &Filter) -> Result<BooleanBuffer> {
        let known = |name: &str| {
            let arrays = self.arrays(name, |_| Ok(()))?;
            let whole = arrow_select::concat::concat(&Vec::from_iter(
                arrays.iter().map(|array| &**array as &dyn Array),
            ));
            let whole = whole.map_err(|cause| internal(&cause.to_string()))?;
            let kind = filter.cells().and_then(|cells| cells.kinds.get(name).copied());
            let values = Values::of(&whole, self.notation_of(name)?, kind)
                .map_err(|error| error.at(format_args!("column {}", quoted(name))))?;
            let values =
                values.matched_as_codes(filter.cells().is_some_and(|cells| cells.codes.contains(name)));
            Ok(Knowledge::Exact(values.widened_to(self.file.and_then(|file| file.table_type(name)))))
        };
        filter.test(self.rows(), known).map_err(|error| error.at(self.origin()))
    }
}
