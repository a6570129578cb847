//! Cutting the parts of an input into morsels.
//!
//! The iterators here run on a pipeline's source thread, so they do as little as the format allows. Parquet is only
//! divided into ranges of rows, and text into chunks of bytes. A file is not opened until its first morsel is wanted.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrowwood_spill::Store;

use super::parts::{Part, PartList, items_or_error};
use crate::Result;
use crate::base::runs::even_ranges;
use crate::ingest::columns::nested::Projection;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::formats::{ipc, parquet};
use crate::ingest::morsel::{Conversions, Morsel, MorselData};
use crate::ingest::text::chunks::{TextChunk, TextChunks};

/// The most rows in a morsel of a sparse matrix, however few entries they have.
const MAX_MATRIX_ROWS: usize = 1 << 15;

type MorselDataIter = Box<dyn Iterator<Item = Result<MorselData>> + Send>;

/// The settings with which every part of an input is cut into morsels.
pub(super) struct MorselCutter {
    pub store: Store,
    /// The columns to decode, for the formats that the source thread decodes.
    pub wanted: Arc<Projection>,
    /// Whether Parquet is decoded in order, as record batches, and not handed out as ranges of rows.
    pub streams_parquet: bool,
    /// The most rows in a morsel that is a range of a Parquet file.
    pub parquet_rows: usize,
    /// The most rows in any other morsel.
    pub batch_rows: usize,
    pub conversions: Arc<Conversions>,
}

impl MorselCutter {
    /// The morsels of the selected rows of `parts`, in order.
    pub fn cut(self, parts: PartList) -> impl Iterator<Item = Result<Morsel>> + Send {
        parts.into_selected().flat_map(move |(part, rows)| {
            let conversions = self.conversions.clone();
            self.cut_part(part, rows).map(move |data| Ok(Morsel::new(data?, &conversions)))
        })
    }

    /// Cuts one part. `selected` applies only to Parquet, since the other formats are read whole or not at all.
    fn cut_part(&self, part: Part, selected: Range<u64>) -> MorselDataIter {
        let batch_rows = self.batch_rows;
        match part {
            Part::Parquet(parquet) if self.streams_parquet => {
                let wanted = self.wanted.clone();
                let runs =
                    parquet.wanted_rows().into_iter().filter_map(move |rows| intersection(rows, &selected));
                Box::new(runs.flat_map(move |rows| {
                    let batches = parquet
                        .reader(rows.clone())
                        .and_then(|it| it.projected_batches(&wanted, parquet::BATCH_ROWS));
                    slice_batches(items_or_error(batches), Some(parquet.file.clone()), batch_rows, rows.start)
                }))
            }
            Part::Parquet(file) => {
                let ranges = file.clone().ranges(self.parquet_rows as u64);
                let ranges = ranges.filter_map(move |rows| intersection(rows, &selected));
                Box::new(ranges.map(move |rows| Ok(MorselData::Parquet { file: file.clone(), rows })))
            }
            Part::Ipc(file) => {
                let batches = items_or_error(ipc::read_file(file.clone(), &self.wanted));
                Box::new(slice_batches(batches, Some(file), batch_rows, 0))
            }
            Part::Stream { batches, pipe } => Box::new(slice_batches(batches, pipe, batch_rows, 0)),
            Part::Text(file) => {
                Box::new(text_chunks(file, &self.store, batch_rows).map(|chunk| chunk.map(MorselData::Text)))
            }
            Part::StreamedText(chunks) => {
                Box::new(chunks.with_max_lines(batch_rows).map(|chunk| chunk.map(MorselData::Text)))
            }
            Part::LibSvm(..) | Part::Matrix(_) => sparse_morsel_data(&part, &self.store, batch_rows),
        }
    }
}

/// Cuts a sparse part into morsels of at most `max_rows`, without consuming it. A dense part gives none.
pub(super) fn sparse_morsel_data(part: &Part, store: &Store, max_rows: usize) -> MorselDataIter {
    match part {
        Part::LibSvm(file, extras) => {
            let store = store.clone();
            let extras = *extras;
            // Going through `flat_map` puts off opening the file until its first chunk is wanted.
            let chunks =
                std::iter::once(file.clone()).flat_map(move |file| text_chunks(file, &store, max_rows));
            Box::new(chunks.map(move |chunk| Ok(MorselData::LibSvm { chunk: chunk?, extras })))
        }
        Part::Matrix(matrix) => {
            let matrix = matrix.clone();
            let ranges = matrix.clone().morsel_ranges(max_rows.min(MAX_MATRIX_ROWS));
            Box::new(ranges.map(move |rows| Ok(MorselData::Matrix { matrix: matrix.clone(), rows })))
        }
        _ => Box::new(std::iter::empty()),
    }
}

fn text_chunks(
    file: Arc<DataFile>,
    store: &Store,
    max_rows: usize,
) -> impl Iterator<Item = Result<TextChunk>> + Send + use<> {
    items_or_error(TextChunks::open(file, store).map(|chunks| chunks.with_max_lines(max_rows)))
}

/// Cuts record batches into even slices of at most `max_rows`. They start at the row `next_row`. Nothing is copied.
fn slice_batches(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send,
    file: Option<Arc<DataFile>>,
    max_rows: usize,
    mut next_row: u64,
) -> impl Iterator<Item = Result<MorselData>> + Send {
    batches.flat_map(move |batch| {
        items_or_error(batch.map(|batch| {
            let batch_start = next_row;
            next_row += batch.num_rows() as u64;
            let file = file.clone();
            even_ranges(batch.num_rows() as u64, max_rows as u64).map(move |rows| {
                let slice = batch.slice(rows.start as usize, (rows.end - rows.start) as usize);
                Ok(MorselData::Batch {
                    batch: slice,
                    file: file.clone(),
                    rows_before: batch_start + rows.start,
                })
            })
        }))
    })
}

/// The rows that are in both ranges, or `None` if there are none.
fn intersection(one: Range<u64>, other: &Range<u64>) -> Option<Range<u64>> {
    let rows = one.start.max(other.start)..one.end.min(other.end);
    (!rows.is_empty()).then_some(rows)
}
