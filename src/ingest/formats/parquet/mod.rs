//! Parquet files, read a few columns and a range of rows at a time.
//!
//! A column's decoder holds a dictionary and a page, which take about 2 MB as most writers make them. So a wide table
//! cannot have all its columns open at once, and the job must know beforehand what each column costs.
//!
//! - [`footer`] loads the metadata, and chooses the Arrow type in which each column is decoded. [`int128`] lets it load
//!   a schema with Polars's 128-bit integers.
//! - [`cost`] estimates each column's memory from the metadata.
//! - [`renaming`] gives the columns of a table's file the names that they have in the table.
//! - [`statistics`] finds the row groups that a filter needs.
//! - [`reader`] decodes a range of rows.
//! - [`pages`] and [`prefixes`] bound the memory in the two cases that the metadata does not reveal: an unusually
//!   large page, and strings that expand as they are decoded.

mod cost;
mod footer;
mod int128;
mod pages;
mod prefixes;
mod reader;
mod renaming;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;
use arrowwood_spill::{Reservation, Store};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::basic::Type as PhysicalType;

pub(in crate::ingest) use self::cost::ColumnCost;
use self::footer::Footer;
use self::prefixes::PrefixedChunk;
pub(in crate::ingest) use self::reader::ParquetReader;
use crate::Result;
use crate::base::MIB;
use crate::base::runs::even_ranges;
use crate::ingest::columns::nested::Projection;
use crate::ingest::files::data_file::DataFile;

/// Columns are decoded together as long as their decoders and values fit in this many bytes.
pub(in crate::ingest) const COLUMN_GROUP_BYTES: usize = 2 * MIB;
/// The rows in a batch when all the columns are decoded together.
pub(in crate::ingest) const BATCH_ROWS: usize = 256;
/// The rows in a batch of a few columns. Text gets fewer, because its values may be long.
const NUMBER_BATCH_ROWS: usize = 16_384;
const TEXT_BATCH_ROWS: usize = 1024;

/// A row group that claims this many rows is damaged.
const MAX_ROW_GROUP_ROWS: u64 = 1 << 44;
/// A parsed footer takes at most this many times its size on disk.
const FOOTER_EXPANSION: usize = 10;
/// The memory for one field of the Arrow schema and of the decoder's own tree, which the metadata does not count.
const SCHEMA_BYTES_PER_FIELD: usize = 512;

/// A Parquet file whose footer has been read. It holds no file descriptor, so a source may have any number of them.
#[derive(Debug)]
pub(in crate::ingest) struct ParquetFile {
    pub file: Arc<DataFile>,
    /// The row at which each row group starts, and then the total number of rows.
    row_group_starts: Vec<u64>,
    /// The row groups that may have rows that the job's filter chooses, or `None` for all.
    wanted_groups: Option<BooleanBuffer>,
    /// For each column, the memory that its decoder takes.
    decoder_bytes: Vec<usize>,
    /// The column chunks of prefix-encoded strings, in order of row group.
    prefixed_chunks: Vec<PrefixedChunk>,
    store: Store,
    /// The parsed footer, if the budget had space to cache it. Otherwise each reader parses it again.
    cached_footer: Option<(ArrowReaderMetadata, Reservation)>,
}

/// What a file's footer says about its columns.
pub(in crate::ingest) struct ParquetSummary {
    pub schema: SchemaRef,
    /// The cost of each field of the schema.
    pub costs: Vec<ColumnCost>,
    /// Whether some column holds Spark's 96-bit timestamps, which are converted as they are read.
    pub has_int96: bool,
}

impl ParquetFile {
    /// An upper bound on the memory that parsing a file's footer takes.
    pub fn footer_estimate(file: &DataFile) -> Result<usize> {
        Ok(FOOTER_EXPANSION * footer::stored_len(file, &file.open()?)? as usize)
    }

    /// Reads the footer. `should_cache` is given the footer's size in memory, and says whether to keep it.
    pub fn open(
        file: Arc<DataFile>,
        store: &Store,
        should_cache: impl FnOnce(usize) -> bool,
    ) -> Result<(Self, ParquetSummary)> {
        let handle = file.open()?;
        let Footer { reader_metadata, schema } = footer::load(&file, &handle)?;
        let metadata = reader_metadata.metadata();
        footer::check_not_joined(&file, &handle, metadata)?;

        let mut row_group_starts = vec![0];
        let mut total_rows = 0;
        for row_group in metadata.row_groups() {
            let rows = u64::try_from(row_group.num_rows()).ok().filter(|&rows| rows < MAX_ROW_GROUP_ROWS);
            total_rows +=
                rows.ok_or_else(|| file.decode_error("a row group has an impossible number of rows"))?;
            row_group_starts.push(total_rows);
        }
        let costs = file.decode(|| cost::column_costs(&file, &handle, metadata, schema.fields().len()))?;
        let prefixed_chunks = PrefixedChunk::find_all(metadata, schema.fields().len());
        let leaves = reader_metadata.parquet_schema().columns();
        let has_int96 = leaves.iter().any(|leaf| leaf.physical_type() == PhysicalType::INT96);

        let footer_bytes = metadata.memory_size() + SCHEMA_BYTES_PER_FIELD * costs.len();
        let wanted_groups = statistics::wanted_groups(&file, &handle, (&schema, metadata))?;
        let mut cached_footer = None;
        if wanted_groups.as_ref().is_none_or(|groups| groups.count_set_bits() > 0)
            && should_cache(footer_bytes)
        {
            cached_footer = Some((reader_metadata, store.reserve("a Parquet footer", footer_bytes)?));
        }
        let parquet = Self {
            file,
            row_group_starts,
            wanted_groups,
            decoder_bytes: costs.iter().map(|cost| cost.reader).collect(),
            prefixed_chunks,
            store: store.clone(),
            cached_footer,
        };
        Ok((parquet, ParquetSummary { schema, costs, has_int96 }))
    }

    pub fn rows(&self) -> u64 {
        self.row_group_starts[self.row_group_starts.len() - 1]
    }

    /// The memory that this value takes, apart from a cached footer.
    pub fn memory_bytes(&self) -> usize {
        // The list of starts grew by doubling, so its capacity may be twice its length.
        size_of::<Self>()
            + 2 * size_of::<u64>() * self.row_group_starts.len()
            + size_of::<usize>() * self.decoder_bytes.len()
            + size_of::<PrefixedChunk>() * self.prefixed_chunks.capacity()
    }

    /// The runs of rows in the row groups that a filter has not ruled out.
    pub fn wanted_rows(&self) -> Vec<Range<u64>> {
        let starts = &self.row_group_starts;
        match &self.wanted_groups {
            Some(groups) => groups.set_slices().map(|(first, end)| starts[first]..starts[end]).collect(),
            None => Vec::from_iter(std::iter::once(0..self.rows())),
        }
    }

    /// Cuts the wanted rows into ranges of at most `max_rows`. Small row groups are joined, and large ones are split evenly.
    pub fn ranges(self: Arc<Self>, max_rows: u64) -> impl Iterator<Item = Range<u64>> + Send {
        let whole_groups = self.wanted_rows().into_iter().flat_map(move |mut run| {
            let file = self.clone();
            std::iter::from_fn(move || {
                let starts = &file.row_group_starts;
                let next = *starts
                    .get(starts.partition_point(|&start| start <= run.start))
                    .filter(|_| !run.is_empty())?;
                let last_that_fits =
                    starts[starts.partition_point(|&start| start <= run.start + max_rows) - 1];
                let end = last_that_fits.clamp(next, run.end);
                Some(std::mem::replace(&mut run.start, end)..end)
            })
        });
        whole_groups.flat_map(move |rows| {
            let parts = even_ranges(rows.end - rows.start, max_rows);
            parts.map(move |part| rows.start + part.start..rows.start + part.end)
        })
    }

    /// Opens the file to read a range of its rows.
    pub fn reader(&self, rows: Range<u64>) -> Result<ParquetReader<'_>> {
        ParquetReader::open(self, rows)
    }

    /// Reads all the rows in order, with all the projected columns open together.
    pub fn batches(
        &self,
        projection: &Projection,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        self.reader(0..self.rows())?.projected_batches(projection, batch_rows)
    }
}

/// A size or an offset from the metadata, clamped so that a damaged one cannot overflow the sums that use it.
fn clamped(claimed: i64) -> usize {
    claimed.clamp(0, 1 << 40) as usize
}
