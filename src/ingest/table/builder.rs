//! The two steps of the pipeline that fills a raw table. Workers encode morsels, and the sink collects them in blocks.

use arrow_array::RecordBatch;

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
}

impl<'a> MorselEncoder<'a> {
    pub fn new(input: &Input, encoder: &'a Encoder) -> Self {
        Self { encoder, names: encoder.names(), sparse: SparseEncoder::new(input, encoder) }
    }

    /// The most rows that a morsel may have, unless it is deferred.
    pub fn batch_rows(&self, sizes: TableSizes) -> usize {
        let Some(sparse) = &self.sparse else { return sizes.batch_rows };
        (BATCH_BYTES / (DENSE_VALUE_BYTES * sparse.dense_columns().max(1)))
            .clamp(MIN_BATCH_ROWS, MAX_SPARSE_BATCH_ROWS)
    }

    pub fn encode(&self, morsel: Morsel) -> Result<Encoded> {
        if let MorselData::Parquet { rows, .. } = &morsel.data {
            let rows = (rows.end - rows.start) as usize;
            return Ok(Encoded::Deferred { morsel, rows });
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
    /// The number of dense rows so far, including those that still wait in the spool.
    dense_rows: u64,
}

/// The finished blocks.
struct BlockList<'a> {
    encoder: &'a Encoder,
    partitions: Partitions,
    blocks: Vec<Block>,
    rows: u64,
}

impl BlockList<'_> {
    fn push(&mut self, data: impl Into<BlockData>, rows: usize) {
        let partition = self.partitions.of_row(self.rows);
        let specs = self.encoder.specs.iter().enumerate();
        let tickets =
            specs.filter_map(|(column, spec)| Some((column, spec.dictionary.as_ref()?.tickets()?))).collect();
        self.blocks.push(Block {
            rows,
            partition,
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
            blocks: BlockList { encoder, partitions: input.partitions.clone(), blocks: Vec::new(), rows: 0 },
            dense_spool: DenseSpool::new(context, columns, sizes.spool_rows),
            sparse_spool: (input.is_sparse() || input.costs().has_rare_keys())
                .then(|| SparseSpool::new(context, columns, sizes.spool_bytes, sizes.segment_rows)),
            dense_rows: 0,
        }
    }

    pub fn push(&mut self, encoded: Encoded) -> Result<()> {
        match encoded {
            Encoded::Dense(batch) => {
                let partitions = &self.blocks.partitions;
                if partitions.of_row(self.dense_rows) != partitions.of_row(self.dense_rows.saturating_sub(1))
                {
                    self.flush_dense()?;
                }
                self.dense_rows += batch.num_rows() as u64;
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
