//! Estimating, from a Parquet file's metadata, the memory that reading each column takes.

use std::io;

use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

use super::pages::PageHeader;
use super::prefixes::shares_prefixes;
use super::{TEXT_BATCH_ROWS, clamped};
use crate::base::MIB;
use crate::ingest::Dictionary;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::files::handle::FileHandle;

/// The memory for one decoded value, apart from the bytes of a string. A string view is this large.
pub(super) const VALUE_BYTES: usize = 16;
/// The size at which most writers end a page.
const USUAL_PAGE_BYTES: usize = MIB;

/// The memory that reading one column takes, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::ingest) struct ColumnCost {
    /// The memory for the column's decoder, including its pages and one batch.
    pub reader: usize,
    /// The part of the decoder's memory that holds pages.
    pub pages: usize,
    /// The memory for each decoded row, if every row has its own copy of its string.
    pub row: usize,
    /// The memory for each decoded row, while its string is still a view of a page.
    pub decoded_row: usize,
    /// The memory for the column's categories, judged by its largest dictionary page.
    pub categories: usize,
}

impl ColumnCost {
    /// The cost of reading one or the other: the maximum of each field.
    pub fn max(self, other: Self) -> Self {
        self.combine(other, usize::max)
    }

    /// The cost of reading both together.
    fn plus(self, other: Self) -> Self {
        self.combine(other, |a, b| a + b)
    }

    fn combine(self, other: Self, operation: fn(usize, usize) -> usize) -> Self {
        Self {
            reader: operation(self.reader, other.reader),
            pages: operation(self.pages, other.pages),
            row: operation(self.row, other.row),
            decoded_row: operation(self.decoded_row, other.decoded_row),
            categories: operation(self.categories, other.categories),
        }
    }
}

/// The cost of each of the file's top-level columns: the sum over its leaves, in the row group where that is largest.
pub(super) fn column_costs(
    file: &DataFile,
    handle: &FileHandle,
    metadata: &ParquetMetaData,
    columns: usize,
) -> io::Result<Vec<ColumnCost>> {
    let schema = metadata.file_metadata().schema_descr();
    let mut costs = vec![ColumnCost::default(); columns];
    for (index, row_group) in metadata.row_groups().iter().enumerate() {
        // Each page header of a remote file costs a request, so there only the first row group's are read.
        let handle = (!file.location.is_remote() || index == 0).then_some(handle);
        let rows = row_group.num_rows().max(1) as usize;
        let mut sums = vec![ColumnCost::default(); columns];
        for (leaf, metadata) in row_group.columns().iter().enumerate() {
            if let Some(sum) = sums.get_mut(schema.get_column_root_idx(leaf)) {
                *sum = sum.plus(ColumnChunk { metadata, rows, handle }.cost()?);
            }
        }
        for (cost, sum) in costs.iter_mut().zip(sums) {
            *cost = cost.max(sum);
        }
    }
    Ok(costs)
}

/// One leaf column in one row group.
struct ColumnChunk<'a> {
    metadata: &'a ColumnChunkMetaData,
    /// The rows in the row group, or 1 if it has none.
    rows: usize,
    /// The file, if its page headers may be read.
    handle: Option<&'a FileHandle>,
}

/// The sizes of a chunk's strings. Both are zero for any other type.
#[derive(Default)]
struct StringSizes {
    bytes_per_row: usize,
    /// The memory for the dictionary page's values as categories.
    category_bytes: usize,
}

impl ColumnChunk<'_> {
    fn cost(&self) -> io::Result<ColumnCost> {
        let strings = self.string_sizes()?;
        let page_bytes = self.page_bytes()?;
        // A list has several values in each row.
        let list_bytes = VALUE_BYTES * (clamped(self.metadata.num_values()) / self.rows).saturating_sub(1);
        // Strings that are decoded as views take no more than their pages do, however often they repeat.
        let has_views = self.metadata.column_descr().converted_type() == ConvertedType::UTF8
            && !shares_prefixes(self.metadata);
        let max_string_bytes = if has_views { self.uncompressed_bytes() } else { usize::MAX };
        let batch_bytes =
            max_string_bytes.min(TEXT_BATCH_ROWS * strings.bytes_per_row) + TEXT_BATCH_ROWS * list_bytes;
        Ok(ColumnCost {
            // A batch is decoded into buffers that grow by doubling.
            reader: page_bytes + 2 * batch_bytes,
            pages: page_bytes,
            row: VALUE_BYTES + strings.bytes_per_row + list_bytes,
            decoded_row: VALUE_BYTES + strings.bytes_per_row.min(max_string_bytes / self.rows) + list_bytes,
            categories: strings.category_bytes,
        })
    }

    fn uncompressed_bytes(&self) -> usize {
        clamped(self.metadata.uncompressed_size())
    }

    /// The memory for the dictionary and the current page, each both as stored and as decoded.
    fn page_bytes(&self) -> io::Result<usize> {
        let total = self.uncompressed_bytes();
        if total <= 2 * USUAL_PAGE_BYTES {
            return Ok(total + total / 2 + clamped(self.metadata.compressed_size()).min(USUAL_PAGE_BYTES));
        }
        // Some writers put a whole column in one page, which only the page's header reveals.
        let dictionary = self.page_header(self.metadata.dictionary_page_offset())?.uncompressed_bytes;
        let first_page = self.page_header(Some(self.metadata.data_page_offset()))?.uncompressed_bytes;
        Ok(2 * dictionary.min(total) + 3 * first_page.max(USUAL_PAGE_BYTES).min(total))
    }

    fn string_sizes(&self) -> io::Result<StringSizes> {
        if self.metadata.column_type() != PhysicalType::BYTE_ARRAY {
            return Ok(StringSizes::default());
        }
        let dictionary = self.page_header(self.metadata.dictionary_page_offset())?;
        let dictionary_bytes = dictionary.uncompressed_bytes.min(self.uncompressed_bytes());
        let bytes_per_row = match self.metadata.unencoded_byte_array_data_bytes() {
            Some(total) => clamped(total) / self.rows,
            // Older writers do not record the total.
            None => (dictionary_bytes / dictionary.values.max(1)).max(self.uncompressed_bytes() / self.rows),
        };
        let category_bytes = Dictionary::size(dictionary.values.min(self.rows), dictionary_bytes);
        Ok(StringSizes { bytes_per_row, category_bytes })
    }

    /// The header of the page at `offset`. It is all zeros if there is no such page, or headers may not be read.
    fn page_header(&self, offset: Option<i64>) -> io::Result<PageHeader> {
        match (self.handle, offset) {
            (Some(handle), Some(offset)) => PageHeader::read(handle, offset),
            _ => Ok(PageHeader::default()),
        }
    }
}
