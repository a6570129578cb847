//! Estimates of the memory that reading an input takes, for the job's memory plan.

use super::memory::COLUMN_BYTES;
use super::parts::{Part, PartList};
use super::schema::MergedSchema;
use super::sparse::SparseIndices;
use crate::Filter;
use crate::base::MIB;
use crate::ingest::columns::nested::Projection;
use crate::ingest::formats::libsvm::Entry;
use crate::ingest::formats::parquet;
use crate::ingest::morsel::TESTED_ROWS;
use crate::ingest::text::chunks::{CHUNK_BYTES, MEMORY_PER_TEXT_BYTE};
use crate::runtime::pipeline::Footprint;

/// The buffers of the thread that cuts text into chunks, measured in chunks.
const TEXT_READER_CHUNKS: usize = 16;
/// The memory that each column adds to a morsel of sparse rows.
const SPARSE_COLUMN_BYTES: usize = 32;
/// The memory that each column adds to a morsel that is a slice of a record batch.
const BATCH_COLUMN_BYTES: usize = 512;
/// The most that one morsel is charged for the record batch that it keeps alive. A larger batch is cut into many
/// morsels, and is charged to the reader.
const MAX_BATCH_BYTES_PER_MORSEL: usize = 2 * MIB;
/// Working memory for one morsel, and for one parsed Parquet footer, beyond what their sizes account for.
const SLACK_BYTES: usize = MIB / 2;
/// With so many files of so few rows, opening them costs more than decoding them.
const MIN_SMALL_FILES: u64 = 64;
const SMALL_FILE_ROWS: u64 = 8192;
/// The memory for one value that a filter tests: as it is decoded, widened, and made comparable.
const TESTED_VALUE_BYTES: usize = 64;
/// Working memory for copying the elements of lists and structs out of one batch.
const FLATTENING_BYTES: usize = 4 * MIB;
/// The least memory that a stored value is assumed to take. It is the size of an Arrow string view.
pub(super) const MIN_VALUE_BYTES: usize = 16;

/// The memory that reading some columns takes, apart from their encoded values.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ReadCost {
    /// The memory for one task that decodes a range of a Parquet file, or 0 if no file is read in that way.
    pub parquet: usize,
    /// Whether a range of Parquet that has few chosen rows is spooled, which is cheaper than decoding it on each pass.
    pub spools_small_ranges: bool,
    /// The memory for the parts that are read once from start to end, or `None` if there are none.
    pub sequential: Option<Footprint>,
    /// Whether the rows are sparse, so that only the values that are present are read.
    pub sparse: bool,
}

/// The facts about an input from which its memory for reading follows.
pub(crate) struct CostModel<'a> {
    pub(super) parts: &'a PartList,
    pub(super) schema: &'a MergedSchema,
    pub(super) sparse: &'a SparseIndices,
    pub(super) largest_footer: usize,
    pub(super) rows: u64,
    pub(super) has_rare_keys: bool,
    pub(super) filter: Option<&'a Filter>,
}

impl<'a> CostModel<'a> {
    /// The columns in `names`, and those that choosing the rows reads.
    pub(super) fn with_filter_columns<'n>(&self, names: &[&'n str]) -> Vec<&'n str>
    where
        'a: 'n,
    {
        let mut all = names.to_vec();
        self.filter.into_iter().flat_map(Filter::columns).for_each(|name| all.push(name));
        all
    }

    /// The memory for testing one morsel's rows. The filter's columns of Parquet are decoded together.
    fn filter_bytes(&self) -> usize {
        let columns =
            self.filter.into_iter().flat_map(Filter::columns).filter_map(|name| self.schema.get(name));
        columns
            .map(|column| column.cost.reader + TESTED_ROWS * (TESTED_VALUE_BYTES + column.cost.decoded_row))
            .sum()
    }

    /// Whether the input is JSON whose rows each have few of its keys. It is then encoded as sparse rows are.
    pub fn has_rare_keys(&self) -> bool {
        self.has_rare_keys
    }

    /// An upper bound on the rows that have a value in the column `name`, or `None` unless the column is read sparsely.
    pub fn value_count(&self, name: &str) -> Option<u64> {
        let key = self.schema.get(name).filter(|column| self.has_rare_keys && !column.is_in_folders());
        key.map_or_else(|| self.sparse.value_count(name), |column| Some(column.cell_counts()?.value_count()))
    }

    /// The memory for a pipeline that parses chunks of text.
    pub(super) fn text_footprint(&self) -> Footprint {
        let column_bytes = if self.sparse.is_sparse() { SPARSE_COLUMN_BYTES } else { COLUMN_BYTES };
        Footprint {
            fixed: TEXT_READER_CHUNKS * CHUNK_BYTES + self.parts.max_reader_bytes,
            per_item: MEMORY_PER_TEXT_BYTE * CHUNK_BYTES + column_bytes * self.schema.columns().len(),
        }
    }

    /// The memory for reading the columns in `names`.
    pub fn read_cost(&self, names: &[&str]) -> ReadCost {
        let (parts, names) = (self.parts, &self.with_filter_columns(names));
        let footer_bytes = self.largest_footer * 3 / 2 + SLACK_BYTES;
        // Parquet stores a list's elements as one column, so it is then read once, with all its columns open together.
        let streams_parquet = self.schema.any_nested(names);

        let mut sequential = if parts.iter().any(|part| part.is_text() || part.is_sparse()) {
            self.text_footprint()
        } else {
            Footprint {
                fixed: parts.max_reader_bytes,
                per_item: BATCH_COLUMN_BYTES * self.schema.columns().len(),
            }
        };
        // One large batch is in flight, as many morsels, while the next is being read.
        sequential.fixed += 2 * parts.max_batch_bytes;
        sequential.per_item +=
            parts.max_batch_bytes.min(MAX_BATCH_BYTES_PER_MORSEL) + SLACK_BYTES + self.filter_bytes();
        if streams_parquet {
            let wanted = Projection::new(names);
            sequential.fixed += footer_bytes;
            sequential.per_item += FLATTENING_BYTES;
            for column in self.schema.columns().iter().filter(|column| wanted.needs(&column.field)) {
                sequential.fixed += column.cost.reader;
                sequential.per_item += parquet::BATCH_ROWS * column.cost.decoded_row;
            }
        }

        let mut parquet_task_bytes = 0;
        if parts.iter().any(Part::is_parquet) && !streams_parquet {
            let readers = self.schema.select(names).map(|column| column.cost.reader);
            parquet_task_bytes = readers
                .fold(parquet::COLUMN_GROUP_BYTES.max(self.filter_bytes()), usize::max)
                + footer_bytes
                + parts.max_reader_bytes;
        }
        let files = parts.iter().len() as u64;
        let has_small_files = files >= MIN_SMALL_FILES && parts.parquet_rows < files * SMALL_FILE_ROWS;
        let has_sequential = streams_parquet || !parts.iter().all(Part::is_parquet);
        ReadCost {
            parquet: parquet_task_bytes,
            spools_small_ranges: parquet_task_bytes > 0 && (self.filter.is_some() || has_small_files),
            sequential: has_sequential.then_some(sequential),
            sparse: self.sparse.is_sparse() || self.has_rare_keys,
        }
    }

    /// The size of the columns in `names` once they are spooled, as far as the number of rows is known.
    pub fn spooled_bytes(&self, names: &[&str]) -> u64 {
        let unspooled_rows = if self.schema.any_nested(&self.with_filter_columns(names)) {
            0
        } else {
            self.parts.parquet_rows
        };
        let rows = self.rows - unspooled_rows;
        if self.sparse.is_sparse() || self.has_rare_keys {
            let entries: u64 = names.iter().map(|name| self.value_count(name).unwrap_or(rows)).sum();
            entries * size_of::<Entry>() as u64
        } else {
            rows * (names.len() * size_of::<f32>()) as u64
        }
    }

    /// The memory for the categories of the columns in `names`, as far as the files' metadata shows it.
    pub fn dictionary_bytes(&self, names: &[&str]) -> usize {
        self.schema.select(names).map(|column| column.cost.categories).sum()
    }

    /// The memory for one row of the columns in `names`, with the types that the files store.
    pub fn raw_row_bytes(&self, names: &[String]) -> usize {
        self.schema.select(names).map(|column| column.cost.row.max(MIN_VALUE_BYTES)).sum()
    }
}
