//! Morsels: consecutive rows of a source that one thread can decode without the others.

mod conversions;
mod loaded;
mod rejects;
mod selection;
mod split;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::SchemaRef;

pub(crate) use self::conversions::Conversions;
pub(crate) use self::loaded::LoadedMorsel;
use self::loaded::{Columns, Numbering};
pub(crate) use self::rejects::{BadRecord, RejectLog};
use self::selection::Selection;
pub(super) use self::selection::TESTED_ROWS;
use super::SparseMatrix;
use super::columns::nested::Flattener;
use super::files::data_file::DataFile;
use super::formats::libsvm::{OptionalFields, SparseRows};
use super::formats::parquet::ParquetFile;
use super::source::BATCHES;
use super::text::batch::{PresentCells, WantedColumns};
use super::text::chunks::TextChunk;
use crate::Result;
use crate::base::error::internal;

/// The unit of work of the ingest stage: some rows that are not yet decoded, and all that is needed to decode them.
pub(crate) struct Morsel {
    pub(super) data: MorselData,
    pub conversions: Arc<Conversions>,
    selection: Selection,
}

/// The rows of a morsel, in the form in which the source thread leaves them.
pub(super) enum MorselData {
    /// A range of a file's rows, which can be read any number of times.
    Parquet {
        file: Arc<ParquetFile>,
        rows: Range<u64>,
    },
    /// Whole lines of delimited text or JSON Lines.
    Text(TextChunk),
    LibSvm {
        chunk: TextChunk,
        extras: OptionalFields,
    },
    Matrix {
        matrix: Arc<SparseMatrix>,
        rows: Range<usize>,
    },
    /// A slice of a record batch. `rows_before` counts the earlier rows of its file or stream.
    Batch {
        batch: RecordBatch,
        file: Option<Arc<DataFile>>,
        rows_before: u64,
    },
}

impl Morsel {
    pub(super) fn new(data: MorselData, conversions: &Arc<Conversions>) -> Self {
        Self { data, conversions: conversions.clone(), selection: Selection::Unknown }
    }

    /// Does the work that the columns in `names` have in common, such as parsing text. Parquet ignores `names`, and
    /// decodes any column when it is asked for. The result has only the rows that are chosen, and not deleted.
    pub fn load(&self, names: &[&str]) -> Result<LoadedMorsel<'_>> {
        let chosen = self.chosen_rows()?;
        Ok(self.load_all(names)?.with_rows(chosen))
    }

    /// Like [`Self::load`], but leaves typed rows as they are stored.
    fn load_all(&self, names: &[&str]) -> Result<LoadedMorsel<'_>> {
        let conversions = Some(&*self.conversions);
        Ok(match &self.data {
            MorselData::Parquet { file, rows } => LoadedMorsel {
                columns: Columns::Parquet(file.reader(rows.clone())?),
                file: Some(&file.file),
                numbering: Numbering::RowsAfter(rows.start),
                conversions,
                chosen: None,
            },
            MorselData::Batch { batch, file, rows_before } => {
                let file = file.as_deref();
                let origin = &|| origin_name(file);
                let flattener =
                    Flattener { lengths: &self.conversions.lengths, origin, rows_before: *rows_before };
                LoadedMorsel {
                    columns: Columns::Batch(flattener.flatten(batch, names)?),
                    file,
                    numbering: Numbering::RowsAfter(*rows_before),
                    conversions,
                    chosen: None,
                }
            }
            MorselData::Text(chunk) => {
                let (batch, lines) = chunk.parse(names, self.conversions.streamed_keys.as_deref())?;
                LoadedMorsel { conversions, ..LoadedMorsel::of_text(batch, chunk, lines) }
            }
            MorselData::LibSvm { .. } | MorselData::Matrix { .. } => {
                self.load_sparse(&mut self.sparse_rows()?, names)?
            }
        })
    }

    /// Gives `each` every `wanted` column that a morsel of JSON has: its position, the rows that have a value in it, and
    /// a morsel of those values alone. `name_of` gives the name of the column at a position.
    pub(super) fn visit_present<'n>(
        &self,
        wanted: &WantedColumns<'_>,
        name_of: impl Fn(usize) -> &'n str,
        mut each: impl FnMut(usize, &[u32], &LoadedMorsel<'_>) -> Result<()>,
    ) -> Result<()> {
        let MorselData::Text(chunk) = &self.data else {
            return Err(internal("typed rows were read as JSON"));
        };
        let (columns, lines) = chunk.parse_present(wanted)?;
        for PresentCells { position, rows, cells } in columns {
            let batch = RecordBatch::try_from_iter([(name_of(position), cells)]);
            let batch = batch.map_err(|cause| internal(&cause.to_string()))?;
            let lines = rows.iter().map(|&row| lines[row as usize]).collect();
            let morsel = LoadedMorsel {
                conversions: Some(&self.conversions),
                ..LoadedMorsel::of_text(batch, chunk, lines)
            };
            each(position, &rows, &morsel)?;
        }
        Ok(())
    }

    /// The entries of a sparse morsel's chosen rows, without those that the user has declared to mean missing.
    pub(super) fn sparse_rows(&self) -> Result<SparseRows> {
        let mut rows = match &self.data {
            MorselData::LibSvm { chunk, extras } => SparseRows::parse(chunk, Some(*extras))?,
            MorselData::Matrix { matrix, rows } => matrix.sparse_rows(rows.clone()),
            _ => return Err(internal("dense rows were read as sparse")),
        };
        if let Some(markers) = &self.conversions.markers {
            markers.remove_from(&mut rows.entries)?;
        }
        if let Some(filter) = &self.conversions.filter {
            let columns = LoadedMorsel::from_batch(&rows.to_dense(&Vec::from_iter(filter.columns()))?);
            rows.retain(&columns.test(filter)?)?;
        }
        Ok(rows)
    }

    /// Makes dense columns of those in `names`, from the result of [`Self::sparse_rows`]. The line numbers move from
    /// `rows` to the result.
    pub(super) fn load_sparse(&self, rows: &mut SparseRows, names: &[&str]) -> Result<LoadedMorsel<'_>> {
        let batch = rows.to_dense(names)?;
        let lines = std::mem::take(&mut rows.lines);
        if let MorselData::LibSvm { chunk, .. } = &self.data {
            return Ok(LoadedMorsel::of_text(batch, chunk, lines));
        }
        // The "lines" of a matrix are its row numbers, counted from 1.
        Ok(LoadedMorsel { numbering: Numbering::Rows(lines), ..LoadedMorsel::from_batch(&batch) })
    }
}

/// What messages call the file that some rows come from, or their stream if there is no file.
fn origin_name(file: Option<&DataFile>) -> String {
    file.map_or(BATCHES.into(), |file| file.path.display().to_string())
}

/// Makes a record batch from columns that are known to match `schema`. It has `rows` rows even if it has no columns.
pub(super) fn record_batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema, columns, &options).map_err(|cause| internal(&cause.to_string()))
}
