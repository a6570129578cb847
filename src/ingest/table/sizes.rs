//! The sizes in which a raw table is read and stored, and the memory that this takes.

use crate::base::MIB;
use crate::ingest::ReadCost;
use crate::runtime::Allowance;
use crate::runtime::pipeline::Footprint;

/// A segment has one row for so many bytes of the budget, within the bounds below.
const BUDGET_BYTES_PER_SEGMENT_ROW: usize = 512;
const MIN_SEGMENT_ROWS: usize = 8192;
const MAX_SEGMENT_ROWS: usize = 1 << 18;
/// With at most this many columns for each thread, a table has too few groups of columns to keep the threads busy. Its
/// segments are then made smaller, so that there is one for each thread, but no smaller than the bound below.
const NARROW_COLUMNS_PER_THREAD: usize = 32;
const MIN_NARROW_SEGMENT_ROWS: usize = 1 << 16;

/// The spool's buffer takes a sixteenth of the budget, within the bounds below.
const SPOOL_DIVISOR: usize = 16;
const MAX_SPOOL_BYTES: usize = 32 * MIB;
const MIN_SPARSE_SPOOL_BYTES: usize = 4 * MIB;

/// An encoded batch has about this size, within the bounds on its rows.
pub(super) const BATCH_BYTES: usize = MIB;
pub(super) const MIN_BATCH_ROWS: usize = 16;
const MAX_BATCH_ROWS: usize = 32_768;

/// What a scan holds for each row: a column's value, the copy for the rows in view, the weight, the group's id and the
/// row's index. Sparse rows also need the indices of their entries.
const DENSE_SCAN_BYTES_PER_ROW: usize = 24;
const SPARSE_SCAN_BYTES_PER_ROW: usize = 40;

/// The sizes for one table under one budget. A memory plan can compute them before any row is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableSizes {
    /// The most rows in a segment.
    pub segment_rows: usize,
    /// The size of the buffer in which a blob is assembled.
    pub spool_bytes: usize,
    /// The number of dense rows that fit in that buffer.
    pub(super) spool_rows: usize,
    /// The most rows in an encoded batch of dense rows.
    pub(super) batch_rows: usize,
    /// A range of Parquet with no more chosen rows than this is spooled.
    pub(super) max_spooled_range: usize,
    /// The memory for the pass that reads and spools the rows.
    pub spooling: Footprint,
    /// The memory for one call of [`TableView::scan`](super::TableView::scan).
    pub scan_bytes: usize,
}

impl TableSizes {
    /// The sizes for a table of so many `columns` and `rows`. `rows` is 0 if it is not known.
    pub fn new(allowance: Allowance, cost: ReadCost, columns: usize, rows: u64) -> Self {
        let rows = rows as usize;
        let mut segment_rows =
            (allowance.limit / BUDGET_BYTES_PER_SEGMENT_ROW).clamp(MIN_SEGMENT_ROWS, MAX_SEGMENT_ROWS);
        if rows > 0 && columns <= NARROW_COLUMNS_PER_THREAD * allowance.threads {
            segment_rows = segment_rows.min(rows.div_ceil(allowance.threads).max(MIN_NARROW_SEGMENT_ROWS));
        }
        if rows > 0 && cost.sequential.is_none() {
            segment_rows = segment_rows.min(rows);
        }

        let row_bytes = columns * size_of::<f32>();
        let max_spool_bytes = (allowance.limit / SPOOL_DIVISOR).min(MAX_SPOOL_BYTES);
        let spool_rows = (max_spool_bytes / row_bytes).max(MIN_BATCH_ROWS).min(segment_rows);
        let batch_rows = (BATCH_BYTES / row_bytes).clamp(MIN_BATCH_ROWS, MAX_BATCH_ROWS);
        let spool_bytes =
            if cost.sparse { max_spool_bytes.max(MIN_SPARSE_SPOOL_BYTES) } else { spool_rows * row_bytes };
        let batch_bytes = if cost.sparse { BATCH_BYTES } else { batch_rows * row_bytes };
        let mut reading = cost.sequential;
        if cost.spools_small_ranges {
            reading.get_or_insert_default().per_item += cost.parquet;
        }
        let spooling = reading.map_or(Footprint::default(), |reading| Footprint {
            fixed: reading.fixed + spool_bytes,
            per_item: reading.per_item + batch_bytes,
        });

        let scan_bytes_per_row =
            if cost.sparse { SPARSE_SCAN_BYTES_PER_ROW } else { DENSE_SCAN_BYTES_PER_ROW };
        let scan_bytes = cost.parquet + scan_bytes_per_row * segment_rows;
        let max_spooled_range = if cost.spools_small_ranges { batch_rows } else { 0 };
        Self { segment_rows, spool_bytes, spool_rows, batch_rows, max_spooled_range, spooling, scan_bytes }
    }
}
