//! The footprint of the partition stage: the state of each row, the row lists and the routing of rows.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::partition::RowCopies;

use crate::base::round_shape::RoundShape;

/// A position takes one, two or four bytes, by the size of the tree. The plan assumes the middle size.
const POSITION_BYTES: usize = size_of::<u16>();
/// A row's entry in one tree's row lists is a `u16`. The plan allows twice that.
const LIST_ENTRY_BYTES: usize = 2 * size_of::<u16>();
/// Each list has a `u32` that says where it ends.
const LIST_END_BYTES: usize = size_of::<u32>();
/// Lists are numbered by a `u16`.
const MAX_LISTS: usize = 1 << 16;

/// The bytes of one row's margins.
pub(crate) fn margin_bytes(outputs: usize) -> usize {
    outputs * size_of::<f32>()
}

/// The bytes of one row's gradients.
pub(crate) fn gradient_bytes(round: RoundShape) -> usize {
    round.lanes() * size_of::<Gradient>()
}

/// The bytes that the store keeps for one training row beside its page: margins, gradients and positions.
pub(crate) fn row_state_bytes(outputs: usize, round: RoundShape) -> usize {
    margin_bytes(outputs) + gradient_bytes(round) + round.trees() * POSITION_BYTES
}

/// The bytes that one row takes in the row lists while its page is in flight.
pub(crate) fn row_list_bytes(round: RoundShape) -> usize {
    round.trees() * LIST_ENTRY_BYTES
}

/// The bytes that the row lists of one page take whatever its rows, for trees of up to so many leaves.
pub(crate) fn list_ends_bytes(leaves: usize) -> usize {
    leaves.min(MAX_LISTS) * LIST_END_BYTES
}

/// The copy of a page's positions that routing takes where some splits are on sparse features.
pub(crate) fn sparse_routing_bytes(page_rows: usize) -> usize {
    page_rows * POSITION_BYTES
}

/// The state of one row of a round's copy of the pages. It has gradients and positions, but no margins.
pub(crate) fn copied_row_state_bytes(round: RoundShape) -> usize {
    gradient_bytes(round) + round.trees() * size_of::<u32>()
}

/// The size of the buffer into which one page's rows are [copied](super::NodeRows::Copied).
pub(crate) fn gather_buffer_bytes(page_rows: usize, round: RoundShape) -> usize {
    // The lighter children of a tree have at most about half of the rows. Three quarters leaves a margin.
    let rows_per_tree = page_rows / 4 * 3;
    RowCopies::bytes(page_rows.min(round.trees().saturating_mul(rows_per_tree)))
}

/// The size of the bitset that routes rows by these categories, which must ascend.
pub(crate) fn bitset_bytes(categories: &[u32]) -> usize {
    categories.last().map_or(0, |&last| size_of::<u64>() * (last as usize / 64 + 1))
}
