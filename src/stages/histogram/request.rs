//! Says which rows and gradients a histogram sums, and finds them in a partitioned page.

use arrowwood_kernels::histogram::{Gradient, PaddedRow, Scale};

use crate::stages::partition::{NodeRows, PartitionedPage};

/// A request to sum one output of one node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HistogramRequest<'a> {
    /// The node's tree, among the trees of the round.
    pub tree: usize,
    /// The lane of gradients to sum. A lane is one output of one tree.
    pub lane: usize,
    /// The number of the node's row list, or `None` for a root, which has every row.
    pub list: Option<usize>,
    /// The factors that turn the lane's gradients into integers.
    pub scale: Scale,
    /// A flag for each feature that says whether it must be summed, or `None` to sum all.
    pub features: Option<&'a [bool]>,
}

/// The rows of one page that belong to one node.
#[derive(Clone, Copy)]
pub(super) enum RowsInPage<'p> {
    All,
    /// Copies of the rows' bin indices and gradients.
    Copied(&'p [PaddedRow], &'p [Gradient]),
    /// The rows' indices in the page.
    Listed(&'p [u16]),
}

impl HistogramRequest<'_> {
    /// Whether two requests sum the same rows and features, so that one pass can serve both.
    pub(super) fn has_same_rows(&self, other: &Self) -> bool {
        self.list == other.list
            && self.features == other.features
            && (self.list.is_none() || self.tree == other.tree)
    }

    pub(super) fn rows_in<'p>(&self, page: &'p PartitionedPage) -> RowsInPage<'p> {
        let Some(list) = self.list else { return RowsInPage::All };
        match &page.node_rows[self.tree] {
            NodeRows::Copied(copies) => {
                let (rows, gradients) = copies.rows(page.gather_buffer.as_deref().unwrap_or_default(), list);
                RowsInPage::Copied(rows, gradients)
            }
            NodeRows::Listed(lists) => RowsInPage::Listed(lists.rows(list)),
        }
    }

    pub(super) fn row_count(&self, page: &PartitionedPage) -> usize {
        match self.rows_in(page) {
            RowsInPage::All => page.batch.rows,
            RowsInPage::Copied(rows, _) => rows.len(),
            RowsInPage::Listed(rows) => rows.len(),
        }
    }

    /// The lane's gradients for all the rows of the page, in whichever node they are.
    pub(super) fn gradients<'p>(&self, page: &'p PartitionedPage) -> &'p [Gradient] {
        &bytemuck::cast_slice(&page.gradients)[self.lane * page.batch.rows..][..page.batch.rows]
    }
}
