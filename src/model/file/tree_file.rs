//! Reads and writes one tree of a model file or a checkpoint. Reading trusts nothing in the file.

use std::borrow::Cow;
use std::io;

use super::OldestReader;
use super::document::{Cursor, Encoder};
use super::tree_arrays::{ArrayPatch, NO_CHILD, NO_INDEX, arrays};
use crate::Result;
use crate::base::MAX_CLASSES;
use crate::base::feature::{Feature, FeatureKind};
use crate::model::{Node, Split, SplitCondition, Tree};

/// XGBoost keeps category codes in 32-bit floats, which hold whole numbers exactly up to this.
const MAX_CODES: usize = 1 << 24;

/// The arrays of one tree in a file. Those with an entry for each node are known to have the right length.
struct StoredTree<'a> {
    len: usize,
    width: usize,
    left_children: Cow<'a, [f64]>,
    right_children: Cow<'a, [f64]>,
    features: Cow<'a, [f64]>,
    conditions: Cow<'a, [f64]>,
    default_left: Cow<'a, [f64]>,
    split_types: Cow<'a, [f64]>,
    gains: Cow<'a, [f64]>,
    covers: Cow<'a, [f64]>,
    base_weights: Cow<'a, [f64]>,
    /// The values of vector leaves, from XGBoost 3.2 on.
    leaf_weights: Option<Cow<'a, [f64]>>,
    /// Whether the tree has vector leaves from before XGBoost 3.2. Those are among the base weights, and the tree has
    /// no gains or covers.
    has_old_vector_leaves: bool,
    /// The category codes of each categorical split, by node id. The list is empty if there is no such split.
    sets: Vec<Option<Box<[u32]>>>,
}

impl<'a> StoredTree<'a> {
    fn new(stored: &Cursor<'a>) -> Result<Self> {
        let shape = stored.get("tree_param")?;
        let width = match shape.optional("size_leaf_vector") {
            Some(size) => size.count_within(0..=MAX_CLASSES)?.max(1),
            None => 1,
        };
        let len = shape.get("num_nodes")?.count_within(1..=i32::MAX as usize)?;
        let array_of_len = |key, len| {
            let array = stored.get(key)?;
            let numbers = array.numbers()?;
            if numbers.len() != len {
                return Err(array.invalid(format_args!("should have {len} entries")));
            }
            Ok(numbers)
        };
        let per_node = |key| array_of_len(key, len);

        let left_children = per_node("left_children")?;
        let right_children = per_node("right_children")?;
        let features = per_node("split_indices")?;
        let conditions = per_node("split_conditions")?;
        let default_left = per_node("default_left")?;
        let split_types = per_node("split_type")?;
        let leaf_weights = match stored.optional("leaf_weights") {
            Some(array) if width > 1 => Some(array.numbers()?),
            _ => None,
        };
        let has_old_vector_leaves = width > 1 && leaf_weights.is_none();
        let statistic = |key| if has_old_vector_leaves { Ok(vec![0.0; len].into()) } else { per_node(key) };
        let gains = statistic("loss_changes")?;
        let covers = statistic("sum_hessian")?;
        // `len * width` values are allocated later, so one of the file's arrays must be nearly that long.
        let base_weights = match &leaf_weights {
            // With XGBoost's reduced gradients, the base weights are narrower than the leaves.
            Some(leaves) if leaves.len() >= len.div_ceil(4) * width => {
                stored.get("base_weights")?.numbers()?
            }
            _ => array_of_len("base_weights", len * width)?,
        };
        Ok(Self {
            len,
            width,
            left_children,
            right_children,
            features,
            conditions,
            default_left,
            split_types,
            gains,
            covers,
            base_weights,
            leaf_weights,
            has_old_vector_leaves,
            sets: read_sets(stored, len)?,
        })
    }

    /// A node's base weights, unless the file's are narrower than its leaves.
    fn base_weights(&self, id: usize) -> Option<&[f64]> {
        let is_full_width = self.base_weights.len() == self.len * self.width;
        is_full_width.then(|| &self.base_weights[id * self.width..][..self.width])
    }

    /// A leaf's values, if they exist and are finite in 32 bits.
    fn leaf_values(&self, id: usize) -> Option<&[f64]> {
        let values = match &self.leaf_weights {
            Some(all) if self.right_children[id] >= 0.0 => {
                all.chunks_exact(self.width).nth(self.right_children[id] as usize)?
            }
            Some(_) => return None,
            None if self.has_old_vector_leaves => self.base_weights(id)?,
            None => &self.conditions[id..=id],
        };
        values.iter().all(|&value| (value as f32).is_finite()).then_some(values)
    }

    /// The split of an inner node, or what is wrong with it.
    fn take_split(&mut self, id: usize) -> Result<Split, &'static str> {
        let left = self.left_children[id];
        let right = self.right_children[id];
        if left != f64::from(left as u32) || right != left + 1.0 || right >= self.len as f64 {
            return Err("has children out of range or not side by side");
        }
        // An invalid index becomes `u32::MAX`. No model has that feature, so `check` refuses the split.
        let feature = self.features[id];
        let feature = if feature == f64::from(feature as u32) { feature as u32 } else { u32::MAX };
        let is_categorical = self.split_types[id] == 1.0;
        let condition = match self.sets.get_mut(id).and_then(Option::take) {
            Some(codes) if is_categorical => SplitCondition::NotIn(codes),
            _ if !is_categorical && !self.conditions[id].is_nan() => {
                SplitCondition::LessThan(self.conditions[id] as f32)
            }
            _ => return Err("has no threshold or categories"),
        };
        Ok(Split {
            feature,
            condition,
            default_left: self.default_left[id] != 0.0,
            left: left as u32,
            gain: self.gains[id] as f32,
        })
    }
}

/// Reads a tree. Its `output` is 0, because the file keeps the outputs in another array.
pub(super) fn read(cursor: &Cursor<'_>) -> Result<Tree> {
    let mut stored = StoredTree::new(cursor)?;
    let StoredTree { len, width, .. } = stored;
    let mut nodes = vec![Node::default(); len];
    let mut values = vec![0.0; len * width];

    // Only the nodes that the root reaches are read, so pruned nodes become empty leaves.
    let mut is_reached = vec![false; len];
    let mut stack = Vec::with_capacity(len.min(64));
    stack.push(0);
    while let Some(id) = stack.pop() {
        let invalid = |cause: &str| cursor.invalid(format_args!("has a node {id} that {cause}"));
        if is_reached[id] {
            return Err(invalid("is reached twice"));
        }
        is_reached[id] = true;
        nodes[id].cover = stored.covers[id] as f32;
        let node_values = if stored.left_children[id] == NO_CHILD {
            stored.leaf_values(id).ok_or_else(|| invalid("is a leaf with no finite value"))?
        } else {
            let split = stored.take_split(id).map_err(invalid)?;
            stack.extend([split.left as usize, split.left as usize + 1]);
            nodes[id].split = Some(split);
            stored.base_weights(id).unwrap_or_default()
        };
        for (value, &stored) in values[id * width..].iter_mut().zip(node_values) {
            *value = stored as f32;
        }
    }

    let mut tree = Tree { nodes, values, output: 0, width, weight: 1.0, file_patches: Vec::new() };
    // A tree in the old layout is saved in the new one, so its arrays have nothing to keep.
    if !stored.has_old_vector_leaves {
        tree.file_patches = ArrayPatch::find_all(cursor, &tree)?;
    }
    Ok(tree)
}

/// Reads the sorted category codes of each categorical split, by node id.
fn read_sets(tree: &Cursor<'_>, nodes: usize) -> Result<Vec<Option<Box<[u32]>>>> {
    let all_codes = tree.get("categories")?.indices(MAX_CODES)?;
    let ids = tree.get("categories_nodes")?.indices(nodes)?;
    let starts = tree.get("categories_segments")?.indices(all_codes.len() + 1)?;
    let sizes = tree.get("categories_sizes")?.indices(all_codes.len() + 1)?;
    let mismatch = || tree.invalid("has category arrays that do not match");
    // Overlapping sets could take far more memory than the file does, so their total size is checked too.
    if starts.len() != ids.len() || sizes.len() != ids.len() || sizes.iter().sum::<usize>() > all_codes.len()
    {
        return Err(mismatch());
    }
    let mut sets = vec![None; if ids.is_empty() { 0 } else { nodes }];
    for ((id, start), size) in ids.into_iter().zip(starts).zip(sizes) {
        let codes = all_codes.get(start..start + size).ok_or_else(mismatch)?;
        let mut codes: Box<[u32]> = codes.iter().map(|&code| code as u32).collect();
        codes.sort_unstable();
        sets[id] = Some(codes);
    }
    Ok(sets)
}

/// Refuses the tree with this `number` if it splits on a feature or a category that is not among `features`.
pub(crate) fn check(tree: &Tree, number: usize, features: &[Feature]) -> Result<()> {
    for (id, split) in tree.splits() {
        let cause =
            match (features.get(split.feature as usize).map(|feature| &feature.kind), &split.condition) {
                (None, _) => "splits on a feature that the model does not have",
                (Some(FeatureKind::Categorical(categories)), SplitCondition::NotIn(codes))
                    if codes.last().is_some_and(|&code| code as usize >= categories.len()) =>
                {
                    "uses a category that the feature does not have"
                }
                _ => continue,
            };
        bail!(Model, "`trees[{number}]` has a node {id} that {cause}");
    }
    Ok(())
}

/// Writes the tree with this `id`, of a model that has this many `features`.
pub(crate) fn write(
    out: &mut dyn Encoder,
    tree: &Tree,
    id: usize,
    features: usize,
    reader: OldestReader,
) -> io::Result<()> {
    out.object(|out| {
        let mut pruned_nodes = 0;
        for mut array in arrays(tree) {
            for patch in &tree.file_patches {
                patch.apply(&mut array);
            }
            if array.key == "split_indices" {
                pruned_nodes = array.entries.iter().filter(|&&feature| feature == NO_INDEX).count();
            }
            let out = out.member(array.key)?;
            let entries = array.entries.into_iter();
            match array.storage {
                Some(storage) => out.integers(storage, &Vec::from_iter(entries.map(|entry| entry as i64)))?,
                None => out.floats(&Vec::from_iter(entries.map(|entry| entry as f32)))?,
            }
        }
        out.member("id")?.integer(id as i64)?;
        out.member("tree_param")?.object(|out| {
            if reader == OldestReader::V3_3 {
                out.member("needs_sorted_quantiles")?.text("1")?;
            }
            let remark = if reader == OldestReader::V3_1 { " (needs XGBoost 3.1)" } else { "" };
            out.member("num_deleted")?.text(&format!("{pruned_nodes}{remark}"))?;
            out.member("num_feature")?.text(&features.to_string())?;
            out.member("num_nodes")?.text(&tree.nodes.len().to_string())?;
            out.member("size_leaf_vector")?.text(&tree.width.to_string())
        })
    })
}
