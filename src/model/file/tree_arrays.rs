//! The arrays that represent one tree in a model file. Most have an entry for each node.

use std::ops::Range;

use super::document::{Cursor, Storage};
use crate::Result;
use crate::model::{Node, Split, SplitCondition, Tree};

/// XGBoost's mark for the parent of the root, and for the feature of a pruned node.
pub(super) const NO_INDEX: i32 = i32::MAX;
/// XGBoost's mark for the children of a leaf.
pub(super) const NO_CHILD: i32 = -1;

/// One of a tree's arrays.
pub(super) struct TreeArray {
    pub key: &'static str,
    /// The type of the integers in UBJSON, or `None` for an array of floats.
    pub storage: Option<Storage>,
    pub entries: Vec<f64>,
}

/// A node's entries in the arrays that depend on whether it is a leaf.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct NodeEntries {
    pub children: [i32; 2],
    pub feature: i32,
    pub condition: f32,
    pub default_left: i32,
    pub split_type: i32,
    pub gain: f32,
}

impl NodeEntries {
    /// The condition of a node that has no threshold, which is the smallest positive float.
    const NO_CONDITION: f32 = f32::from_bits(1);

    /// A scalar leaf keeps its value where a split keeps its threshold.
    pub fn of_leaf(value: f32) -> Self {
        Self {
            children: [NO_CHILD; 2],
            feature: 0,
            condition: value,
            default_left: 0,
            split_type: 0,
            gain: 0.0,
        }
    }

    pub fn of_split(split: &Split) -> Self {
        let (condition, split_type) = match split.condition {
            SplitCondition::LessThan(threshold) => (threshold, 0),
            SplitCondition::NotIn(_) => (Self::NO_CONDITION, 1),
        };
        let (children, feature) =
            ([split.left, split.left + 1].map(u32::cast_signed), split.feature.cast_signed());
        Self {
            children,
            feature,
            condition,
            default_left: split.default_left.into(),
            split_type,
            gain: split.gain,
        }
    }
}

/// Computes a tree's arrays, in the order in which XGBoost writes them.
pub(super) fn arrays(tree: &Tree) -> Vec<TreeArray> {
    let has_vector_leaves = tree.width > 1;
    let mut parents = vec![if has_vector_leaves { -1.0 } else { NO_INDEX.into() }; tree.nodes.len()];
    for (id, split) in tree.splits() {
        parents[split.left as usize..][..2].fill(id as f64);
    }

    let [mut categories, mut set_nodes, mut set_starts, mut set_sizes] = [const { Vec::new() }; 4];
    for (id, codes) in tree.category_sets() {
        set_nodes.push(id as f64);
        set_starts.push(categories.len() as f64);
        set_sizes.push(codes.len() as f64);
        categories.extend(codes.iter().map(|&code| f64::from(code)));
    }

    let mut leaf_weights = Vec::new();
    let entries_of = |(id, node): (usize, &Node)| match &node.split {
        Some(split) => NodeEntries::of_split(split),
        None if !has_vector_leaves => NodeEntries::of_leaf(tree.values[id]),
        None => {
            // In place of a right child, a vector leaf has the number of its row in `leaf_weights`.
            let children = [NO_CHILD, (leaf_weights.len() / tree.width) as i32];
            leaf_weights.extend_from_slice(tree.values_of(id));
            NodeEntries { children, ..NodeEntries::of_leaf(NodeEntries::NO_CONDITION) }
        }
    };
    let nodes = Vec::from_iter(tree.nodes.iter().enumerate().map(entries_of));

    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
    let per_node = |entry: fn(&NodeEntries) -> f64| nodes.iter().map(entry).collect();
    let floats = |key, entries| TreeArray { key, storage: None, entries };
    let integers = |key, storage, entries| TreeArray { key, storage: Some(storage), entries };
    let mut arrays = vec![
        floats("base_weights", widen(&tree.values)),
        integers("categories", Storage::I32, categories),
        integers("categories_nodes", Storage::I32, set_nodes),
        integers("categories_segments", Storage::I64, set_starts),
        integers("categories_sizes", Storage::I64, set_sizes),
        integers("default_left", Storage::U8, per_node(|node| node.default_left.into())),
        floats("leaf_weights", widen(&leaf_weights)),
        integers("left_children", Storage::I32, per_node(|node| node.children[0].into())),
        floats("loss_changes", per_node(|node| node.gain.into())),
        integers("parents", Storage::I32, parents),
        integers("right_children", Storage::I32, per_node(|node| node.children[1].into())),
        floats("split_conditions", per_node(|node| node.condition.into())),
        integers("split_indices", Storage::I32, per_node(|node| node.feature.into())),
        integers("split_type", Storage::U8, per_node(|node| node.split_type.into())),
        floats("sum_hessian", tree.nodes.iter().map(|node| node.cover.into()).collect()),
    ];
    arrays.retain(|array| has_vector_leaves || array.key != "leaf_weights");
    arrays
}

/// The entries in which a loaded file's array differs from the one that [`arrays`] computes.
///
/// XGBoost keeps pruned nodes, and its leaves keep what they held while they were splits. Prediction reads none of
/// that, but saving the model puts it back.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ArrayPatch {
    key: &'static str,
    /// The length of the array in the file.
    len: usize,
    /// The index and the value of each entry that differs.
    entries: Box<[(u32, f64)]>,
}

impl ArrayPatch {
    /// Compares the arrays in a file with those of the tree that was read from them.
    pub(super) fn find_all(stored: &Cursor<'_>, tree: &Tree) -> Result<Vec<Self>> {
        let mut patches = Vec::new();
        for TreeArray { key, storage, entries: computed } in arrays(tree) {
            let in_file = stored.get(key)?.numbers()?;
            let rounded = in_file
                .iter()
                .map(|&number| if storage.is_none() { f64::from(number as f32) } else { number });
            // A NaN carries no information, and some releases put one at each categorical split. An integer that its
            // array cannot hold would be saved as another, and so could change the tree.
            let can_keep = |number: f64| storage.map_or(!number.is_nan(), |storage| storage.holds(number));
            let differs = |&(index, number): &(u32, f64)| {
                can_keep(number) && computed.get(index as usize) != Some(&number)
            };
            let entries: Box<[_]> = (0..).zip(rounded).filter(differs).collect();
            if !entries.is_empty() || in_file.len() != computed.len() {
                patches.push(Self { key, len: in_file.len(), entries });
            }
        }
        Ok(patches)
    }

    /// Restores the file's entries, if `array` is the one that this patch belongs to.
    pub(super) fn apply(&self, array: &mut TreeArray) {
        if self.key == array.key {
            array.entries.resize(self.len, 0.0);
            for &(index, number) in &self.entries {
                array.entries[index as usize] = number;
            }
        }
    }

    /// Whether the patch would be wrong once the categories have other codes.
    pub fn depends_on_codes(&self) -> bool {
        self.key.starts_with("categories") || self.key == "split_type"
    }

    /// Drops the entries for these nodes.
    pub(in crate::model) fn forget_nodes(&mut self, nodes: Range<usize>) {
        self.entries =
            self.entries.iter().copied().filter(|&(index, _)| !nodes.contains(&(index as usize))).collect();
    }

    pub(in crate::model) fn memory_bytes(&self) -> usize {
        2 * size_of::<Self>() + size_of_val(&*self.entries)
    }
}
