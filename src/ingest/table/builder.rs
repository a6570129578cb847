//! The two steps of the pipeline that fills a raw table. Workers encode morsels, and the sink collects them in blocks.

use arrow_array::RecordBatch;
use arrowwood_spill::Store;

use super::block::{Block, BlockData, Spooled};
use super::sizes::{BATCH_BYTES, MIN_BATCH_ROWS, TableSizes};
use super::sparse::{SparseBatch, SparseEncoder, SparseSpool};
use super::spool::DenseSpool;
use crate::Result;
use crate::base::error::internal;
use crate::ingest::morsel::MorselData;
use crate::ingest::partitions::Partitions;
use crate::ingest::{Encoder, Input, Morsel};
use crate::runtime::Context;

/// The memory for one value of a column that sparse rows encode densely: as it is parsed, encoded, and made an entry.
const DENSE_VALUE_BYTES: usize = 20;
const MAX_SPARSE_BATCH_ROWS: usize = 4096;

/// What a worker sends to the sink for one morsel.
pub(super) enum Encoded {
    /// The encoded columns of dense rows.
    Dense(RecordBatch),
    Sparse(SparseBatch),
    /// A range of a Parquet file, which is not decoded until a pass needs it.
    Deferred {
        morsel: Morsel,
        rows: usize,
    },
}

/// The workers' step.
pub(super) struct MorselEncoder<'a> {
    encoder: &'a Encoder,
    names: Vec<&'a str>,
    /// Takes the place of `encoder` if the rows are sparse.
    sparse: Option<SparseEncoder<'a>>,
    store: &'a Store,
    partitions: Partitions,
    sizes: TableSizes,
}

impl<'a> MorselEncoder<'a> {
    pub fn new(store: &'a Store, input: &Input, encoder: &'a Encoder, sizes: TableSizes) -> Self {
        Self {
            encoder,
            names: encoder.names(),
            sparse: SparseEncoder::new(input, encoder),
            store,
            partitions: input.partitions.clone(),
            sizes,
        }
    }

    /// The most rows that a morsel may have, unless it is deferred.
    pub fn batch_rows(&self) -> usize {
        let Some(sparse) = &self.sparse else { return self.sizes.batch_rows };
        (BATCH_BYTES / (DENSE_VALUE_BYTES * sparse.dense_columns().max(1)))
            .clamp(MIN_BATCH_ROWS, MAX_SPARSE_BATCH_ROWS)
    }

    /// Also returns the partition of a distributed job to which the rows belong.
    pub fn encode(&self, morsel: Morsel) -> Result<(u64, Encoded)> {
        let first_row = if let MorselData::Batch { rows_before, .. } = morsel.data { rows_before } else { 0 };
        Ok((self.partitions.of_row(first_row), self.encode_rows(morsel)?))
    }

    fn encode_rows(&self, mut morsel: Morsel) -> Result<Encoded> {
        if let MorselData::Parquet { .. } = &morsel.data {
            let rows = morsel.remember_rows(self.store)?;
            if rows == 0 || rows > self.sizes.max_spooled_range {
                return Ok(Encoded::Deferred { morsel, rows });
            }
        }
        match &self.sparse {
            Some(sparse) => sparse.encode(&morsel).map(Encoded::Sparse),
            None => self.encoder.encode(&morsel.load(&self.names)?).map(Encoded::Dense),
        }
    }
}

/// The sink's step. It keeps the rows in order, and never lets a block of dense rows span two partitions.
pub(super) struct BlockBuilder<'a> {
    blocks: BlockList<'a>,
    dense_spool: DenseSpool<'a>,
    sparse_spool: Option<SparseSpool<'a>>,
}

/// The finished blocks.
struct BlockList<'a> {
    encoder: &'a Encoder,
    /// The partition of the rows that are being added.
    partition: u64,
    blocks: Vec<Block>,
    rows: u64,
}

impl BlockList<'_> {
    fn push(&mut self, data: impl Into<BlockData>, rows: usize) {
        let specs = self.encoder.specs.iter().enumerate();
        let tickets =
            specs.filter_map(|(column, spec)| Some((column, spec.dictionary.as_ref()?.tickets()?))).collect();
        self.blocks.push(Block {
            rows,
            partition: self.partition,
            first_draw: self.rows,
            first_in_class: Default::default(),
            tickets,
            data: data.into(),
        });
        self.rows += rows as u64;
    }
}

impl<'a> BlockBuilder<'a> {
    pub fn new(context: &'a Context, input: &Input, encoder: &'a Encoder, sizes: TableSizes) -> Self {
        let columns = encoder.specs.len();
        Self {
            blocks: BlockList { encoder, partition: 0, blocks: Vec::new(), rows: 0 },
            dense_spool: DenseSpool::new(context, columns, sizes.spool_rows),
            sparse_spool: (input.is_sparse() || input.costs().has_rare_keys())
                .then(|| SparseSpool::new(context, columns, sizes.spool_bytes, sizes.segment_rows)),
        }
    }

    pub fn push(&mut self, (partition, encoded): (u64, Encoded)) -> Result<()> {
        if partition != self.blocks.partition {
            self.flush_dense()?;
            self.blocks.partition = partition;
        }
        match encoded {
            Encoded::Deferred { rows: 0, .. } => Ok(()),
            Encoded::Dense(batch) => {
                self.dense_spool.push(&batch, |blob, rows| self.blocks.push(Spooled::Dense(blob), rows))
            }
            Encoded::Sparse(batch) => {
                let spool =
                    self.sparse_spool.as_mut().ok_or_else(|| internal("a dense input gave sparse rows"))?;
                spool.push(&batch, |blob, rows| self.blocks.push(Spooled::Sparse(blob), rows))
            }
            Encoded::Deferred { morsel, rows } => {
                self.flush_dense()?;
                self.blocks.push(BlockData::Parquet(morsel), rows);
                Ok(())
            }
        }
    }

    fn flush_dense(&mut self) -> Result<()> {
        self.dense_spool.flush(|blob, rows| self.blocks.push(Spooled::Dense(blob), rows))
    }

    /// Returns the blocks, and the number of values in each column if the rows are sparse.
    pub fn finish(mut self) -> Result<(Vec<Block>, Vec<u64>)> {
        self.flush_dense()?;
        let mut value_counts = Vec::new();
        if let Some(mut spool) = self.sparse_spool {
            spool.flush(|blob, rows| self.blocks.push(Spooled::Sparse(blob), rows))?;
            value_counts = spool.value_counts;
        }
        for dictionary in self.blocks.encoder.specs.iter().filter_map(|spec| spec.dictionary.as_ref()) {
            dictionary.finish_spooling()?;
        }
        Ok((self.blocks.blocks, value_counts))
    }
}
