//! The footprint of the ingest stage.

use arrowwood_spill::Store;

use crate::ingest::{ReadCost, TableSizes};
use crate::runtime::Allowance;

/// What is known of a source's size before it is read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SourceSize {
    pub cost: ReadCost,
    /// The number of rows, or 0 if it is not known.
    pub rows: u64,
}

impl SourceSize {
    /// The sizes in which so many columns of the source will be read.
    pub fn table_sizes(&self, allowance: Allowance, columns: usize) -> TableSizes {
        TableSizes::new(allowance, self.cost, columns, self.rows)
    }
}

/// The memory that turning one source into a raw table takes.
pub(crate) struct IngestFootprint {
    pub table: TableSizes,
    /// The least memory for the pass that reads the source.
    pub reading_bytes: usize,
    /// The memory for the handles of the table's blobs, which lasts until the table has been binned.
    pub handle_bytes: usize,
}

/// The footprint of ingesting so many columns. `sparse_bytes` is the size of the values of a sparse source.
pub(crate) fn footprint(
    allowance: Allowance,
    source: &SourceSize,
    columns: usize,
    sparse_bytes: usize,
) -> IngestFootprint {
    let table = source.table_sizes(allowance, columns);
    // Parquet that can be read again is not spooled. A sparse blob holds only half of `spool_bytes`.
    let spooled_bytes = match source.cost {
        ReadCost { sequential: None, spools_small_ranges: false, .. } => 0,
        ReadCost { sparse: true, .. } => 2 * sparse_bytes,
        _ => source.rows as usize * size_of::<f32>() * columns,
    };
    // Blobs are not always full, so there may be twice as many as the bytes call for.
    let blobs = spooled_bytes / table.spool_bytes * 2;
    IngestFootprint {
        table,
        reading_bytes: table.spooling.min_bytes(),
        handle_bytes: blobs * Store::BYTES_PER_BLOB,
    }
}
