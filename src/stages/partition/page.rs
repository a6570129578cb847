//! Partitioning one page: moving its rows down the trees, and finding the rows of the nodes whose histograms are wanted.

use arrowwood_kernels::Simd;
use arrowwood_kernels::block::BinIndices;
use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::partition::{self, Position, RowCopies, RowLists};

use crate::base::round_shape::RoundShape;

use super::{NodeRows, RoutingTable, SelectedNodes};

/// Partitions one page, a tree at a time, while the page is in cache.
pub(crate) struct PagePartitioner<'a> {
    simd: Simd,
    shape: RoundShape,
    blocks: &'a [BinIndices<'a>],
    /// The page's gradients, lane after lane.
    gradients: &'a [Gradient],
    scratch: &'a mut Vec<u32>,
    /// A buffer that the nodes' rows are copied into for as long as they fit, and the bytes of it that are used.
    gather_buffer: Option<&'a mut [u8]>,
    gathered_bytes: usize,
    /// The result for each tree so far.
    node_rows: Vec<NodeRows>,
}

impl<'a> PagePartitioner<'a> {
    pub fn new(
        simd: Simd,
        shape: RoundShape,
        blocks: &'a [BinIndices<'a>],
        gradients: &'a [Gradient],
        scratch: &'a mut Vec<u32>,
        gather_buffer: Option<&'a mut [u8]>,
    ) -> Self {
        Self {
            simd,
            shape,
            blocks,
            gradients,
            scratch,
            gather_buffer,
            gathered_bytes: 0,
            node_rows: Vec::new(),
        }
    }

    /// Moves each row down the tree's newest splits. No row may be more than one level above its leaf.
    pub fn advance<P: Position>(&self, tree: &RoutingTable, positions: &mut [P]) {
        partition::advance_to_leaves(self.simd, self.blocks, &tree.rules, positions);
    }

    /// Finds the rows of the next tree's wanted nodes. They are copied if that pays, and otherwise listed.
    pub fn group<P: Position>(&mut self, positions: &[P], grouping: &SelectedNodes) {
        if grouping.list_count == 0 {
            return self.node_rows.push(NodeRows::Listed(RowLists::default()));
        }
        let wanted =
            partition::group(self.simd, positions, &grouping.list_of_node, grouping.list_count, self.scratch);
        if let (&[BinIndices::Dense(block)], 1, Some(buffer)) =
            (self.blocks, self.shape.leaf_width, &mut self.gather_buffer)
        {
            let lane = self.shape.lane(self.node_rows.len(), 0);
            let gradients = &self.gradients[lane * block.rows()..][..block.rows()];
            if let Some(copies) =
                RowCopies::new(self.simd, &wanted, (block, gradients), buffer, &mut self.gathered_bytes)
            {
                return self.node_rows.push(NodeRows::Copied(copies));
            }
        }
        self.node_rows.push(NodeRows::Listed(wanted.lists(self.simd)));
    }

    /// The wanted rows of each tree.
    pub fn finish(self) -> Vec<NodeRows> {
        self.node_rows
    }
}
