//! Which splits a tree keeps when its leaves are limited, and in what order.
//!
//! Growing one leaf at a time would cost a sweep for each. Instead, every split that could still
//! be among the first few is made at once, and those that deeper ones overtake are undone at the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::model::{Node, Split, Tree};
use crate::params::GrowPolicy;

/// The first `most` nodes that would be split, one at a time, under `policy`.
///
/// `known` gives a node's gain, and its left child if it has been split. Whatever lies below a
/// node without children can only displace nodes from this list, never bring others into it.
pub(super) fn first_splits(
    policy: GrowPolicy,
    most: usize,
    known: impl Fn(usize) -> Option<(f32, Option<usize>)>,
) -> Vec<usize> {
    // Gains are positive, so their bits sort as they do. Ties go to the node made first.
    let entry = |node: usize, made: usize| {
        known(node).map(|(gain, left)| {
            (if policy == GrowPolicy::Lossguide { gain.to_bits() } else { 0 }, Reverse(made), node, left)
        })
    };
    let (mut waiting, mut order) = (BinaryHeap::from_iter(entry(0, 0)), Vec::new());
    while let Some((_, _, node, left)) = waiting.pop().filter(|_| order.len() < most) {
        let made = 2 * order.len() + 1;
        order.push(node);
        waiting.extend(
            left.into_iter().flat_map(|left| [entry(left, made), entry(left + 1, made + 1)]).flatten(),
        );
    }
    order
}

/// The tree with only the splits in `order`, numbered as they come. `leaf_values` has each node's
/// value as a leaf.
///
/// Rows have already moved down `draft`, so its nodes get the values of the leaves that they are under.
pub(super) fn settle(draft: &mut Tree, order: &[usize], leaf_values: &[f32]) -> Tree {
    let leaf = |id: usize| Node { split: None, value: leaf_values[id], cover: draft.nodes[id].cover };
    let (mut nodes, mut new_ids) = (vec![leaf(0)], vec![0; draft.nodes.len()]);
    let mut kept = vec![false; draft.nodes.len()];
    for &id in order {
        let Some(split) = &draft.nodes[id].split else { continue };
        let (old_left, left) = (split.left as usize, nodes.len());
        nodes[new_ids[id]] =
            Node { split: Some(Split { left: left as u32, ..split.clone() }), ..draft.nodes[id] };
        nodes.extend([leaf(old_left), leaf(old_left + 1)]);
        (new_ids[old_left], new_ids[old_left + 1], kept[id]) = (left, left + 1, true);
    }
    let mut values = leaf_values.to_vec();
    for (id, split) in draft.splits().filter(|(id, _)| !kept[*id]) {
        let value = values[id];
        values[split.left as usize..][..2].fill(value);
    }
    draft.nodes.iter_mut().zip(values).for_each(|(node, value)| node.value = value);
    nodes.shrink_to_fit();
    Tree { nodes, output: draft.output }
}
