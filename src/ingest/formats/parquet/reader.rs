//! Decoding a range of a Parquet file's rows.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelection, RowSelector,
};
use parquet::file::metadata::ParquetMetaData;

use super::cost::VALUE_BYTES;
use super::pages::BudgetedFile;
use super::{COLUMN_GROUP_BYTES, NUMBER_BATCH_ROWS, ParquetFile, TEXT_BATCH_ROWS, footer};
use crate::ingest::columns::extension;
use crate::ingest::columns::nested::Projection;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::files::handle::FileHandle;
use crate::{Error, Result};

/// The memory for a column's decoder that does not depend on its data.
const DECODER_OVERHEAD_BYTES: usize = 16 << 10;

/// An open file, and the range of its rows to read.
pub(in crate::ingest) struct ParquetReader<'a> {
    parquet: &'a ParquetFile,
    handle: FileHandle,
    metadata: ArrowReaderMetadata,
    rows: Range<u64>,
    /// Whether to decode all the rows as one batch where that takes no more memory, for a caller that would otherwise
    /// concatenate the batches.
    pub prefers_one_batch: bool,
}

impl<'a> ParquetReader<'a> {
    pub(super) fn open(parquet: &'a ParquetFile, rows: Range<u64>) -> Result<Self> {
        let handle = parquet.file.open()?;
        let metadata = match &parquet.cached_footer {
            Some((metadata, _)) => metadata.clone(),
            None => footer::load(&parquet.file, &handle)?.reader_metadata,
        };
        Ok(Self { parquet, handle, metadata, rows, prefers_one_batch: false })
    }

    pub fn rows(&self) -> usize {
        (self.rows.end - self.rows.start) as usize
    }

    /// The schema, with the types in which the columns are decoded.
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    /// How many of `columns` can be decoded and encoded together within [`COLUMN_GROUP_BYTES`].
    pub fn columns_at_once(&self, columns: &[usize]) -> usize {
        let decoder = columns.iter().map(|&column| self.parquet.decoder_bytes[column]).max().unwrap_or(0);
        let batch = VALUE_BYTES * self.rows().min(NUMBER_BATCH_ROWS);
        let encoded = size_of::<f32>() * self.rows();
        (COLUMN_GROUP_BYTES / (decoder + DECODER_OVERHEAD_BYTES + batch + encoded))
            .clamp(1, columns.len().max(1))
    }

    /// Decodes `columns` a batch at a time. For each column of each batch, calls `consume` with the column's position
    /// in `columns`, the offset of the batch's first row, and the values.
    pub fn read_columns(
        &self,
        columns: &[usize],
        mut consume: impl FnMut(usize, usize, &ArrayRef) -> Result<()>,
    ) -> Result<()> {
        // A batch has each column once, in the file's order.
        let mut sorted = columns.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let mut offset = 0;
        for batch in self.batches(&sorted, self.batch_rows(columns))? {
            let batch = batch?;
            for (position, &column) in columns.iter().enumerate() {
                let stored = batch.column(sorted.partition_point(|&other| other < column));
                let plain = extension::plain_array(self.schema().field(column), stored)
                    .map_err(|error| error.at(self.parquet.file.path.display()))?;
                consume(position, offset, &plain)?;
            }
            offset += batch.num_rows();
        }
        Ok(())
    }

    fn batch_rows(&self, columns: &[usize]) -> usize {
        let types = || columns.iter().map(|&column| self.schema().field(column).data_type());
        let has_fixed_width =
            |data_type: &DataType| data_type.is_primitive() || *data_type == DataType::Utf8View;
        if self.prefers_one_batch && types().all(has_fixed_width) {
            self.rows().max(1)
        } else if types().all(DataType::is_primitive) {
            NUMBER_BATCH_ROWS
        } else {
            TEXT_BATCH_ROWS
        }
    }

    /// The row groups that overlap the range of rows.
    fn row_groups(&self) -> Range<usize> {
        let starts = &self.parquet.row_group_starts;
        let first = starts.partition_point(|&start| start <= self.rows.start) - 1;
        let end = starts.partition_point(|&start| start < self.rows.end).max(first);
        first..end
    }

    /// Decodes the rows in order, with all the projected columns open together.
    pub fn projected_batches(
        &self,
        projection: &Projection,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.batches(&projection.top_level_indices(self.schema()), batch_rows)
    }

    /// Decodes `columns`, which must be sorted. The batches have exactly the reader's rows, or end in an error.
    pub(super) fn batches(
        &self,
        columns: &[usize],
        mut batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let ParquetFile { file, row_group_starts, decoder_bytes, prefixed_chunks, store, .. } = self.parquet;
        let row_groups = self.row_groups();
        let planned_bytes =
            columns.iter().map(|&column| decoder_bytes[column]).fold(COLUMN_GROUP_BYTES, usize::max);
        let budgeted = BudgetedFile::new(self.handle.clone(), store, planned_bytes / 2);
        let explainer = ErrorExplainer {
            file: file.clone(),
            budgeted: budgeted.clone(),
            metadata: self.metadata.metadata().clone(),
            row_group: row_groups.start,
            columns: columns.to_vec(),
        };

        let skipped_chunks = prefixed_chunks.partition_point(|chunk| chunk.row_group < row_groups.start);
        for chunk in
            prefixed_chunks[skipped_chunks..].iter().take_while(|chunk| chunk.row_group < row_groups.end)
        {
            if columns.contains(&chunk.column) {
                let max_rows = file.decode(|| chunk.max_batch_rows(&budgeted, self.metadata.metadata()));
                batch_rows = batch_rows.min(max_rows.map_err(|error| explainer.explain(error))?);
            }
        }

        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(budgeted, self.metadata.clone())
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_row_groups(row_groups.clone().collect())
            .with_batch_size(batch_rows);
        let whole_groups = row_group_starts[row_groups.start]..row_group_starts[row_groups.end];
        if self.rows != whole_groups {
            let skipped = RowSelector::skip((self.rows.start - whole_groups.start) as usize);
            let selection = RowSelection::from(vec![skipped, RowSelector::select(self.rows())]);
            builder = builder.with_row_selection(selection);
        }
        let mut decoder = file.decode(|| builder.build())?;

        let file = file.clone();
        let mut rows_left = self.rows();
        let mut next_batch = move || match file
            .decode(|| decoder.next().transpose())
            .map_err(|error| explainer.explain(error))?
        {
            Some(batch) if batch.num_rows() <= rows_left => {
                rows_left -= batch.num_rows();
                Ok(Some(batch))
            }
            None if rows_left == 0 => file.check_unchanged().map(|()| None),
            _ => Err(file.decode_error("its pages and its footer disagree on the number of rows")),
        };
        Ok(std::iter::from_fn(move || next_batch().transpose()))
    }
}

/// Finds the real cause of a decoder's error. An encrypted column and a refusal by the budget both look like damage.
struct ErrorExplainer {
    file: Arc<DataFile>,
    budgeted: BudgetedFile,
    metadata: Arc<ParquetMetaData>,
    /// The first row group that is read, and the top-level columns that are read from it.
    row_group: usize,
    columns: Vec<usize>,
}

impl ErrorExplainer {
    fn explain(&self, error: Error) -> Error {
        let schema = self.metadata.file_metadata().schema_descr();
        let chunks = self.metadata.row_groups().get(self.row_group).map_or(&[][..], |group| group.columns());
        for (leaf, chunk) in chunks.iter().enumerate() {
            if self.columns.contains(&schema.get_column_root_idx(leaf))
                && let Some(error) = footer::encryption_error(&self.file, &self.budgeted.handle, chunk)
            {
                return error;
            }
        }
        match self.budgeted.take_refusal() {
            Some(refusal) => refusal.at(self.file.path.display()),
            None => error,
        }
    }
}
