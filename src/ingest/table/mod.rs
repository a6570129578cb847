//! The raw table: encoded rows that training can read again, a few columns at a time.
//!
//! Parquet is decoded anew on each pass. Every other source is read once and spooled to the page store as floats, and
//! of sparse rows only the values that are present are kept.
//!
//! The rows are stored in *blocks*, each of which is one range of a Parquet file or one spooled blob. Consecutive
//! blocks form *segments*, which are the units of work of every pass. The table keeps every row in the order of the
//! source, including those of weight zero. A [`TableView`] leaves rows out, and can say which.

mod block;
mod builder;
mod holdout;
mod sizes;
mod sparse;
mod spool;
#[cfg(test)]
mod tests;
mod view;

use std::ops::Range;

use arrowwood_spill::Reservation;

use self::block::Block;
use self::builder::{BlockBuilder, MorselEncoder};
pub(crate) use self::holdout::{Holdout, HoldoutKey, MAX_BALANCED_GROUPS, TimeCut, group_id, time_key};
pub(crate) use self::sizes::TableSizes;
pub(crate) use self::view::{ColumnSlice, TableView};
use super::{Encoder, Input};
use crate::Result;
use crate::runtime::Context;
use crate::runtime::pipeline::Pipeline;

/// The index of a sparse blob's frames is allowed one byte for so many entries.
const ENTRIES_PER_INDEX_BYTE: usize = 256;

/// Consecutive blocks of one partition.
struct Segment {
    blocks: Range<usize>,
    /// The source row numbers of the blocks' rows.
    rows: Range<u64>,
}

/// One worker's encoded rows, before they are binned.
pub(crate) struct RawTable {
    pub encoder: Encoder,
    pub sizes: TableSizes,
    /// The position of the weight among the encoder's columns.
    weight_column: Option<usize>,
    /// The number of rows on all the workers, whatever their weight.
    pub all_rows: u64,
    /// The number of values in each column on all the workers. The list is empty unless the rows are sparse.
    value_counts: Vec<u64>,
    blocks: Vec<Block>,
    segments: Vec<Segment>,
    /// The groups that a holdout has chosen by their sizes, if it has.
    held_out_groups: std::collections::BTreeSet<u64>,
    memory: Reservation,
}

impl RawTable {
    /// Runs the ingest stage: encodes and spools whatever cannot be read again. `weight_column` is a position among the
    /// encoder's columns. All the workers must make this call.
    pub fn read(
        context: &Context,
        mut input: Input,
        encoder: Encoder,
        weight_column: Option<usize>,
    ) -> Result<Self> {
        input.prepare_to_read(context, &encoder.specs)?;
        let names = encoder.names();
        let sizes =
            TableSizes::new(context.allowance, input.costs().read_cost(&names), names.len(), input.rows);
        let spooled_bytes = input.costs().spooled_bytes(&names);
        context.check_spill_space(spooled_bytes.saturating_sub(context.store.reservable() as u64));

        let morsel_encoder = MorselEncoder::new(&context.store, &input, &encoder, sizes);
        // Whether JSON is read as sparse rows depends on the files of each worker, so the workers cannot add up its counts.
        let has_counts = input.is_sparse() || context.communicator().is_alone();
        let mut builder = BlockBuilder::new(context, &input, &encoder, sizes);
        let batch_rows = morsel_encoder.batch_rows();
        let no_rows = input.no_rows_chosen();
        let (morsels, mut memory) =
            input.into_morsels(&context.store, &names, sizes.segment_rows, batch_rows);
        Pipeline::new(context, "reading", sizes.spooling)?.run(
            morsels,
            |morsel| morsel_encoder.encode(morsel),
            |encoded| builder.push(encoded),
        )?;
        let (blocks, mut value_counts) = builder.finish()?;

        let index_bytes = value_counts.iter().sum::<u64>() as usize / ENTRIES_PER_INDEX_BYTE;
        if !has_counts {
            value_counts.clear();
        }
        context.communicator().allreduce(bytemuck::cast_slice_mut(&mut value_counts))?;
        let all_rows =
            context.communicator().allreduce_count(blocks.iter().map(|block| block.rows as u64).sum())?;
        no_rows.filter(|_| all_rows == 0).map_or(Ok(()), Err)?;
        // A growing vector may have twice the capacity that it uses.
        let list_bytes = 2 * blocks.len() * size_of::<Block>();
        memory.absorb(context.store.reserve("the list of row groups", list_bytes + index_bytes)?);
        let segments = group_into_segments(&blocks, sizes.segment_rows);
        Ok(Self {
            encoder,
            sizes,
            weight_column,
            all_rows,
            value_counts,
            blocks,
            segments,
            held_out_groups: Default::default(),
            memory,
        })
    }

    /// The number of this worker's rows, whatever their weight.
    pub fn rows(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.rows.end)
    }

    /// The source row numbers of a segment's rows, whatever their weight.
    ///
    /// A row's source number is its position, from 0, among the rows that this worker has read, in the order in which
    /// it read them. Headers, and lines of text that have no values, are not rows.
    #[cfg_attr(not(test), allow(dead_code))]
    pub fn source_rows(&self, segment: usize) -> Range<u64> {
        self.segments[segment].rows.clone()
    }

    pub fn has_weights(&self) -> bool {
        self.weight_column.is_some()
    }

    /// An upper bound on the number of rows that have a value in `column`.
    pub fn max_value_count(&self, column: usize) -> u64 {
        self.value_counts.get(column).copied().unwrap_or(u64::MAX)
    }

    /// The partition of each segment.
    pub fn partitions(&self) -> impl Iterator<Item = u64> + Clone {
        self.segments.iter().map(|segment| self.blocks[segment.blocks.start].partition)
    }

    /// The rows of positive weight, or with a `holdout` only those on one side of it.
    pub fn view(&self, holdout: Option<Holdout>) -> TableView<'_> {
        TableView { table: self, holdout }
    }

    /// Frees a segment's spooled rows. The segment must not be read again.
    pub fn release(&self, segment: usize) {
        for block in self.blocks_of(segment) {
            block.release();
        }
    }

    fn blocks_of(&self, segment: usize) -> &[Block] {
        &self.blocks[self.segments[segment].blocks.clone()]
    }
}

/// Groups consecutive blocks of one partition into segments of at most `max_rows`. A larger block stands alone.
fn group_into_segments(blocks: &[Block], max_rows: usize) -> Vec<Segment> {
    let mut segments: Vec<Segment> = Vec::new();
    let mut first_row = 0;
    for (index, block) in blocks.iter().enumerate() {
        let end_row = first_row + block.rows as u64;
        match segments.last_mut() {
            Some(last)
                if end_row - last.rows.start <= max_rows as u64
                    && blocks[last.blocks.start].partition == block.partition =>
            {
                last.blocks.end = index + 1;
                last.rows.end = end_row;
            }
            _ => segments.push(Segment { blocks: index..index + 1, rows: first_row..end_row }),
        }
        first_row = end_row;
    }
    segments
}
