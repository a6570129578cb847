//! Where each feature's codes lie in a page, and its bins in a histogram.

use std::ops::Range;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use arrowwood_kernels::block::{MAX_STRIDE, Width};
use arrowwood_kernels::histogram::BYTE_CODES;

use crate::ingest::even_runs;
use crate::sketch::{BinKind, Bins};

/// Which values a page must be able to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Those that the sketch saw.
    Training,
    /// Any: also missing values, and numbers above the last cut.
    Evaluation,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot {
    pub block: usize,
    pub column: usize,
    /// The code for a missing value, which is the highest.
    pub missing: u32,
}

/// Features whose codes are interleaved, and which share a segment of each histogram.
#[derive(Clone, Debug)]
pub(crate) struct BlockLayout {
    pub features: Vec<usize>,
    pub width: Width,
    /// Each feature's first bin within the segment. Bin 0 is kept for the node's total.
    pub starts: Vec<u32>,
    /// The segment.
    pub bins: Range<usize>,
}

impl BlockLayout {
    pub fn stride(&self) -> usize {
        self.features.len() * self.width.bytes()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub slots: Vec<Slot>,
    pub blocks: Vec<BlockLayout>,
    /// A column of fixed-size binary for each block.
    pub schema: SchemaRef,
}

impl Layout {
    pub fn new(features: &[Bins], purpose: Purpose) -> Self {
        let missing = |bins: &Bins| match (&bins.kind, purpose) {
            (BinKind::Numeric { cuts }, Purpose::Evaluation) => cuts.len() + 1,
            _ => bins.count,
        };
        let codes =
            |bins: &Bins| missing(bins) + usize::from(bins.has_missing || purpose == Purpose::Evaluation);
        let (mut slots, mut blocks) = (vec![Slot::default(); features.len()], Vec::<BlockLayout>::new());
        for width in [Width::One, Width::Two, Width::Four] {
            let members: Vec<usize> =
                (0..features.len()).filter(|&at| Width::for_codes(codes(&features[at])) == width).collect();
            for run in even_runs(members.len() as u64, (MAX_STRIDE / width.bytes()) as u64) {
                let members = members[run.start as usize..run.end as usize].to_vec();
                let (mut starts, mut end) = (Vec::new(), 1);
                for (column, &feature) in members.iter().enumerate() {
                    slots[feature] =
                        Slot { block: blocks.len(), column, missing: missing(&features[feature]) as u32 };
                    starts.push(end as u32);
                    end += codes(&features[feature]);
                }
                let len = end.max(starts[starts.len() - 1] as usize + BYTE_CODES).next_multiple_of(4);
                let first = blocks.last().map_or(0, |block| block.bins.end);
                blocks.push(BlockLayout { features: members, width, starts, bins: first..first + len });
            }
        }
        let field = |block: &BlockLayout| {
            Field::new("codes", DataType::FixedSizeBinary(block.stride() as i32), false)
        };
        Self { schema: Arc::new(Schema::new(blocks.iter().map(field).collect::<Vec<_>>())), slots, blocks }
    }

    /// The bins in a histogram.
    pub fn bins(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.bins.end)
    }

    /// The bytes of codes in a row.
    pub fn row_bytes(&self) -> usize {
        self.blocks.iter().map(BlockLayout::stride).sum()
    }
}
