//! The arrays that represent one tree in a model file. Most have an entry for each node.

use std::ops::Range;

use super::document::{Cursor, Storage};
use crate::Result;
use crate::model::{SplitCondition, Tree};

/// XGBoost's mark for the parent of the root, and for the feature of a pruned node.
pub(super) const NO_INDEX: f64 = i32::MAX as f64;
/// XGBoost's mark for the children of a leaf.
pub(super) const NO_CHILD: f64 = -1.0;

/// One of a tree's arrays.
pub(super) struct TreeArray {
    pub key: &'static str,
    /// The type of the integers in UBJSON, or `None` for an array of floats.
    pub storage: Option<Storage>,
    pub entries: Vec<f64>,
}

/// Computes a tree's arrays, in the order in which XGBoost writes them.
pub(super) fn arrays(tree: &Tree) -> Vec<TreeArray> {
    let has_vector_leaves = tree.width > 1;
    let widen = |values: &[f32]| values.iter().map(|&value| f64::from(value)).collect();
    let per_node = |value: f64| vec![value; tree.nodes.len()];
    let mut parents = per_node(if has_vector_leaves { -1.0 } else { NO_INDEX });
    let [mut left_children, mut right_children] = [NO_CHILD; 2].map(per_node);
    let [mut default_left, mut gains, mut features, mut split_types] = [0.0; 4].map(per_node);
    // A node that has no threshold has XGBoost's placeholder, the smallest positive float.
    let mut conditions = per_node(f32::from_bits(1).into());
    let [mut categories, mut set_nodes, mut set_starts, mut set_sizes] = [const { Vec::new() }; 4];
    let mut leaf_weights = Vec::new();

    // Whether a node is a leaf cannot be predicted, so one pass fills all the arrays.
    for (id, node) in tree.nodes.iter().enumerate() {
        let Some(split) = &node.split else {
            if has_vector_leaves {
                // In place of a right child, a vector leaf has the number of its row in `leaf_weights`.
                right_children[id] = (leaf_weights.len() / tree.width) as f64;
                leaf_weights.extend_from_slice(tree.values_of(id));
            } else {
                // A scalar leaf keeps its value where a split keeps its threshold.
                conditions[id] = tree.values[id].into();
            }
            continue;
        };
        parents[split.left as usize..][..2].fill(id as f64);
        left_children[id] = split.left.into();
        right_children[id] = left_children[id] + 1.0;
        default_left[id] = u8::from(split.default_left).into();
        gains[id] = split.gain.into();
        features[id] = split.feature.into();
        match &split.condition {
            SplitCondition::LessThan(threshold) => conditions[id] = (*threshold).into(),
            SplitCondition::NotIn(codes) => {
                split_types[id] = 1.0;
                set_nodes.push(id as f64);
                set_starts.push(categories.len() as f64);
                set_sizes.push(codes.len() as f64);
                categories.extend(codes.iter().map(|&code| f64::from(code)));
            }
        }
    }

    let floats = |key, entries| TreeArray { key, storage: None, entries };
    let integers = |key, storage, entries| TreeArray { key, storage: Some(storage), entries };
    let mut arrays = vec![
        floats("base_weights", widen(&tree.values)),
        integers("categories", Storage::I32, categories),
        integers("categories_nodes", Storage::I32, set_nodes),
        integers("categories_segments", Storage::I64, set_starts),
        integers("categories_sizes", Storage::I64, set_sizes),
        integers("default_left", Storage::U8, default_left),
        floats("leaf_weights", widen(&leaf_weights)),
        integers("left_children", Storage::I32, left_children),
        floats("loss_changes", gains),
        integers("parents", Storage::I32, parents),
        integers("right_children", Storage::I32, right_children),
        floats("split_conditions", conditions),
        integers("split_indices", Storage::I32, features),
        integers("split_type", Storage::U8, split_types),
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
            // Unlike `==`, a fold has no early exit, so the compiler vectorises it.
            let pairs = in_file.iter().zip(&computed);
            if in_file.len() == computed.len()
                && pairs.fold(true, |all, (read, computed)| all & (read == computed))
            {
                continue;
            }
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
