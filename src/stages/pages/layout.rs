//! Where each feature's bin indices lie in a page, and where its bins lie in a histogram.
//!
//! A *dense* block holds up to 32 bytes of each row, so fetching one row of a deep node costs about one cache line. A
//! *sparse* block covers many rare features, and lists for each row only the bins that are present.

use std::ops::Range;

use arrow_schema::SchemaRef;
use arrowwood_kernels::accumulate::{BYTE_BINS, FeatureBundle};
use arrowwood_kernels::block::{MAX_STRIDE, Width};

use super::batch;
use super::bundles::bundle_features;
use crate::base::runs::even_ranges;
use crate::stages::sketch::{BinKind, FeatureCuts};

/// A sparse block stores a `u32` offset for each row, and a `u32` for each entry.
pub(super) const SPARSE_WORD_BYTES: usize = size_of::<u32>();
/// The offsets take four bytes a row however empty a sparse block is, so fewer features than this are cheaper dense.
pub(super) const MIN_SPARSE_FEATURES: usize = 4;
/// A sparse block ends once its average row has this many entries. That is enough to pay for the offsets, and few
/// enough for one vector operation to test a row's entries.
pub(super) const SPARSE_ENTRIES_PER_ROW: f64 = 3.0;
/// A sparse block also ends at this many bins.
const MAX_SPARSE_BINS: usize = 1 << 24;
/// Segments are padded to a multiple of this many bins, which fill one cache line.
const SEGMENT_ALIGNMENT: usize = 4;

/// The kind of rows that a page set holds, which decides the values that it needs bin indices for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SetKind {
    /// The rows that were sketched. They hold no value that the sketch did not see.
    Training,
    /// Any other rows. They may lack any feature, and may hold numbers above the last cut.
    Evaluation,
}

impl SetKind {
    /// The bin index that stands for a missing value of `feature`.
    fn missing_bin(self, feature: &FeatureCuts) -> usize {
        match (self, &feature.kind) {
            (Self::Evaluation, BinKind::Numeric { cuts }) => cuts.len() + 1,
            _ => feature.count,
        }
    }

    /// The number of different bin indices that `feature` can have.
    fn total_bins(self, feature: &FeatureCuts) -> usize {
        match self {
            Self::Training => feature.total_bins(),
            Self::Evaluation => self.missing_bin(feature) + 1,
        }
    }
}

/// Where one feature is stored in a page.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FeatureLocation {
    pub block: usize,
    /// The feature's position among the features of its block.
    pub column: usize,
    /// The bin index that stands for a missing value. It is the feature's highest.
    pub missing: u32,
}

/// Features whose bin indices are stored together, and whose bins are one segment of each histogram.
#[derive(Clone, Debug)]
pub(crate) struct BlockLayout {
    /// The feature in each column. Bundled features come first.
    pub features: Vec<usize>,
    pub bundles: Vec<FeatureBundle>,
    /// The width of each bin index in a dense block, or `None` for a sparse block.
    pub width: Option<Width>,
    /// Each feature's first bin within the segment. Bin 0 is reserved for the node's total.
    pub starts: Vec<u32>,
    /// The segment's range in a histogram of one output.
    pub bins: Range<usize>,
    /// The bins of the segment that are in use. The rest are padding, whose contents are unspecified.
    pub used_bins: usize,
    /// The size of a row. For a sparse block, it is the size of an average training row.
    pub row_bytes: usize,
}

impl BlockLayout {
    pub fn is_sparse(&self) -> bool {
        self.width.is_none()
    }
}

/// The blocks that all the pages of a set have.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// The location of each feature.
    pub locations: Vec<FeatureLocation>,
    /// The dense blocks, and then the sparse ones.
    pub blocks: Vec<BlockLayout>,
    /// The schema that the record batches of all the pages share.
    pub(super) schema: SchemaRef,
}

impl Default for Layout {
    /// The layout of pages that have only targets.
    fn default() -> Self {
        Self::from_blocks(Vec::new(), Vec::new())
    }
}

impl Layout {
    /// Lays out all the features. Those that a smaller share of the rows have than `sparse_threshold` are sparse.
    pub fn new(features: &[FeatureCuts], kind: SetKind, sparse_threshold: f64) -> Self {
        let (sparse, dense): (Vec<usize>, Vec<usize>) =
            (0..features.len()).partition(|&feature| features[feature].density < sparse_threshold);
        if sparse.len() < MIN_SPARSE_FEATURES {
            return Self::arrange(features, kind, (0..features.len()).collect(), Vec::new());
        }
        let mut sparse_blocks: Vec<Vec<usize>> = Vec::new();
        let mut entries = 0.0;
        let mut bins = 0;
        for feature in sparse {
            match sparse_blocks.last_mut() {
                Some(block) if entries < SPARSE_ENTRIES_PER_ROW && bins < MAX_SPARSE_BINS => {
                    block.push(feature)
                }
                _ => {
                    sparse_blocks.push(vec![feature]);
                    entries = 0.0;
                    bins = 0;
                }
            }
            entries += features[feature].density;
            bins += features[feature].total_bins();
        }
        Self::arrange(features, kind, dense, sparse_blocks)
    }

    /// The layout of a copy of training pages that has only the `wanted` features, in the bins of `features`.
    ///
    /// Dense features stay dense, and each sparse block of the copy comes from one sparse block of the original.
    pub(super) fn narrowed(&self, features: &[FeatureCuts], wanted: impl Fn(usize) -> bool) -> Self {
        let kept = |block: &BlockLayout| -> Vec<usize> {
            block.features.iter().copied().filter(|&feature| wanted(feature)).collect()
        };
        let (dense, sparse) = self.by_kind();
        let mut dense: Vec<usize> = dense.iter().flat_map(kept).collect();
        dense.sort_unstable();
        let sparse = sparse.iter().map(kept).filter(|block| !block.is_empty()).collect();
        Self::arrange(features, SetKind::Training, dense, sparse)
    }

    /// The most blocks of a layout that is [narrowed](Self::narrowed) from one of so many blocks. New bins can spread
    /// the features over all three widths, each of which may end in a block that is not full.
    pub fn max_narrowed_blocks(blocks: usize) -> usize {
        blocks + 2
    }

    /// The most bins in a histogram of such a layout, if its features have `feature_bins` in all.
    pub(super) fn max_narrowed_bins(feature_bins: usize, blocks: usize) -> usize {
        feature_bins + Self::max_narrowed_blocks(blocks) * (BYTE_BINS + SEGMENT_ALIGNMENT)
    }

    /// A layout of one dense block, whose rows are so many bytes that stand for no feature.
    pub(super) fn without_features(row_bytes: usize) -> Self {
        let block = BlockLayout {
            features: Vec::new(),
            bundles: Vec::new(),
            width: Some(Width::One),
            starts: Vec::new(),
            bins: 0..0,
            used_bins: 0,
            row_bytes,
        };
        Self::from_blocks(Vec::new(), vec![block])
    }

    fn from_blocks(locations: Vec<FeatureLocation>, blocks: Vec<BlockLayout>) -> Self {
        Self { locations, schema: batch::schema(&blocks), blocks }
    }

    /// Divides the `dense` features into even blocks by width, and adds a block for each list of `sparse` features.
    fn arrange(features: &[FeatureCuts], kind: SetKind, dense: Vec<usize>, sparse: Vec<Vec<usize>>) -> Self {
        let mut blocks: Vec<BlockLayout> = Vec::new();
        let mut locations = vec![FeatureLocation::default(); features.len()];
        let mut push = |members, width| {
            let first_bin = blocks.last().map_or(0, |block| block.bins.end);
            let block = lay_out_block(features, kind, members, width, first_bin);
            for (column, &feature) in block.features.iter().enumerate() {
                let missing = kind.missing_bin(&features[feature]) as u32;
                locations[feature] = FeatureLocation { block: blocks.len(), column, missing };
            }
            blocks.push(block);
        };
        for width in [Width::One, Width::Two, Width::Four] {
            let has_width = |&feature: &usize| Width::for_bins(kind.total_bins(&features[feature])) == width;
            let members: Vec<usize> = dense.iter().copied().filter(has_width).collect();
            for range in even_ranges(members.len() as u64, (MAX_STRIDE / width.bytes()) as u64) {
                push(members[range.start as usize..range.end as usize].to_vec(), Some(width));
            }
        }
        for members in sparse {
            push(members, None);
        }
        Self::from_blocks(locations, blocks)
    }

    /// The dense blocks, and the sparse ones.
    pub fn by_kind(&self) -> (&[BlockLayout], &[BlockLayout]) {
        self.blocks.split_at(self.blocks.partition_point(|block| !block.is_sparse()))
    }

    pub fn has_sparse_blocks(&self) -> bool {
        self.blocks.last().is_some_and(BlockLayout::is_sparse)
    }

    /// The index of a feature's first bin in a histogram of one output.
    pub fn first_bin(&self, feature: usize) -> usize {
        let FeatureLocation { block, column, .. } = self.locations[feature];
        self.blocks[block].bins.start + self.blocks[block].starts[column] as usize
    }

    /// The number of bins in a histogram of one output, padding included.
    pub fn bins(&self) -> usize {
        self.blocks.last().map_or(0, |block| block.bins.end)
    }

    /// The size of an average row's bin indices.
    pub fn row_bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.row_bytes).sum()
    }
}

/// Lays out a block of the features `members`, whose segment starts at `first_bin`.
fn lay_out_block(
    features: &[FeatureCuts],
    kind: SetKind,
    mut members: Vec<usize>,
    width: Option<Width>,
    first_bin: usize,
) -> BlockLayout {
    // Only training rows are summed, so only they gain from bundles.
    let mut bundles = Vec::new();
    if kind == SetKind::Training && width == Some(Width::One) && members.len() >= FeatureBundle::COLUMNS {
        bundles = bundle_features(&mut members, |feature| features[feature].total_bins().max(1));
    }
    let mut starts = Vec::new();
    let mut end = 1;
    let mut entries = 0.0;
    for &feature in &members {
        starts.push(end as u32);
        end += kind.total_bins(&features[feature]);
        entries += features[feature].density;
    }
    // With 256 bins after each feature's start, no byte can index outside the segment, so kernels need not check.
    let last_start = starts[starts.len() - 1] as usize;
    let len = end.max(last_start + BYTE_BINS).next_multiple_of(SEGMENT_ALIGNMENT);
    let row_bytes = match width {
        Some(width) => members.len() * width.bytes(),
        None => SPARSE_WORD_BYTES + (SPARSE_WORD_BYTES as f64 * entries).ceil() as usize,
    };
    BlockLayout {
        features: members,
        bundles,
        width,
        starts,
        bins: first_bin..first_bin + len,
        used_bins: end,
        row_bytes,
    }
}
