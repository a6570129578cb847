//! Reads and writes one tree of a model file or a checkpoint. Reading trusts nothing in the file.

use std::borrow::Cow;
use std::io;

use super::OldestReader;
use super::document::{Cursor, Encoder};
use super::tree_arrays::{ArrayPatch, NO_CHILD, NO_INDEX, NodeEntries, arrays};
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
    children: [Cow<'a, [i32]>; 2],
    parents: Cow<'a, [i32]>,
    features: Cow<'a, [i32]>,
    conditions: Cow<'a, [f32]>,
    default_left: Cow<'a, [i32]>,
    split_types: Cow<'a, [i32]>,
    gains: Cow<'a, [f32]>,
    covers: Cow<'a, [f32]>,
    base_weights: Cow<'a, [f32]>,
    /// The values of vector leaves, from XGBoost 3.2 on.
    leaf_weights: Option<Cow<'a, [f32]>>,
    /// Whether the tree has vector leaves from before XGBoost 3.2. Those are among the base weights, and the tree has
    /// no gains or covers.
    has_old_vector_leaves: bool,
}

/// Reads the array at `key` with `read`, and refuses it unless it has `len` entries.
fn array_of_len<'a, T: Clone>(
    tree: &Cursor<'a>,
    key: &str,
    len: usize,
    read: fn(&Cursor<'a>) -> Result<Cow<'a, [T]>>,
) -> Result<Cow<'a, [T]>> {
    let array = tree.get(key)?;
    let entries = read(&array)?;
    if entries.len() != len {
        return Err(array.invalid(format_args!("should have {len} entries")));
    }
    Ok(entries)
}

impl<'a> StoredTree<'a> {
    fn new(stored: &Cursor<'a>) -> Result<Self> {
        let shape = stored.get("tree_param")?;
        let width = match shape.optional("size_leaf_vector") {
            Some(size) => size.count_within(0..=MAX_CLASSES)?.max(1),
            None => 1,
        };
        let len = shape.get("num_nodes")?.count_within(1..=i32::MAX as usize)?;
        let integers = |key| array_of_len(stored, key, len, Cursor::short_integers);
        let floats = |key| array_of_len(stored, key, len, Cursor::floats);

        let children = [integers("left_children")?, integers("right_children")?];
        let leaf_weights = match stored.optional("leaf_weights") {
            Some(array) if width > 1 => Some(array.floats()?),
            _ => None,
        };
        let has_old_vector_leaves = width > 1 && leaf_weights.is_none();
        let statistic = |key| if has_old_vector_leaves { Ok(vec![0.0; len].into()) } else { floats(key) };
        Ok(Self {
            len,
            width,
            children,
            parents: stored.get("parents")?.short_integers()?,
            features: integers("split_indices")?,
            conditions: floats("split_conditions")?,
            default_left: integers("default_left")?,
            split_types: integers("split_type")?,
            gains: statistic("loss_changes")?,
            covers: statistic("sum_hessian")?,
            // `len * width` values are allocated later, so one of the file's arrays must be nearly that long.
            base_weights: match &leaf_weights {
                // With XGBoost's reduced gradients, the base weights are narrower than the leaves.
                Some(leaves) if leaves.len() >= len.div_ceil(4) * width => {
                    stored.get("base_weights")?.floats()?
                }
                _ => array_of_len(stored, "base_weights", len * width, Cursor::floats)?,
            },
            leaf_weights,
            has_old_vector_leaves,
        })
    }

    fn entries(&self, id: usize) -> NodeEntries {
        NodeEntries {
            children: [self.children[0][id], self.children[1][id]],
            feature: self.features[id],
            condition: self.conditions[id],
            default_left: self.default_left[id],
            split_type: self.split_types[id],
            gain: self.gains[id],
        }
    }

    /// A leaf's values, if they exist and are finite.
    fn leaf_values(&self, id: usize) -> Option<&[f32]> {
        let values = match &self.leaf_weights {
            Some(all) => all.chunks_exact(self.width).nth(self.children[1][id].try_into().ok()?)?,
            None if self.has_old_vector_leaves => &self.base_weights[id * self.width..][..self.width],
            None => &self.conditions[id..=id],
        };
        values.iter().all(|value| value.is_finite()).then_some(values)
    }
}

/// The split of an inner node of a tree of `len` nodes, or what is wrong with it.
fn split_of(entries: NodeEntries, set: Option<Box<[u32]>>, len: usize) -> Result<Split, &'static str> {
    let NodeEntries { children: [left, right], feature, condition, default_left, split_type, gain } = entries;
    if left < 0 || right.wrapping_sub(1) != left || right as usize >= len {
        return Err("has children out of range or not side by side");
    }
    let condition = match set {
        Some(codes) if split_type == 1 => SplitCondition::NotIn(codes),
        _ if split_type != 1 && !condition.is_nan() => SplitCondition::LessThan(condition),
        _ => return Err("has no threshold or categories"),
    };
    // A negative index becomes a huge one. No model has that feature, so `check` refuses the split.
    Ok(Split {
        feature: feature.cast_unsigned(),
        condition,
        default_left: default_left != 0,
        left: left as u32,
        gain,
    })
}

/// Reads a tree. Its `output` is 0, because the file keeps the outputs in another array.
pub(super) fn read(cursor: &Cursor<'_>) -> Result<Tree> {
    let stored = StoredTree::new(cursor)?;
    let StoredTree { len, width, .. } = stored;
    let StoredSets { mut by_node, is_plain } = read_sets(cursor, len)?;
    let mut nodes = Vec::from_iter(stored.covers.iter().map(|&cover| Node { split: None, cover }));
    let mut values = Vec::from(&*stored.base_weights);
    if values.len() != len * width {
        values = vec![0.0; len * width];
    }
    // A tree is plain if saving it gives the file's arrays again. Nearly all are, and need no search for differences.
    let mut is_plain = is_plain && width == 1 && stored.parents.len() == len && stored.parents[0] == NO_INDEX;

    // Only the nodes that the root reaches are read, level by level.
    let mut is_reached = vec![false; len];
    let mut queue = Vec::with_capacity(len);
    queue.push(0);
    let mut done = 0;
    while let Some(&id) = queue.get(done) {
        done += 1;
        let invalid = |cause: &str| cursor.invalid(format_args!("has a node {id} that {cause}"));
        if std::mem::replace(&mut is_reached[id], true) {
            return Err(invalid("is reached twice"));
        }
        let entries = stored.entries(id);
        if entries.children[0] == NO_CHILD {
            let leaf = stored.leaf_values(id).ok_or_else(|| invalid("is a leaf with no finite value"))?;
            is_plain &= entries == NodeEntries::of_leaf(values[id]);
            values[id * width..].iter_mut().zip(leaf).for_each(|(value, &stored)| *value = stored);
        } else {
            // A set that no split takes stays in the list.
            let set = by_node.get_mut(id).filter(|_| entries.split_type == 1).and_then(Option::take);
            let split = split_of(entries, set, len).map_err(invalid)?;
            let left = split.left as usize;
            is_plain &= entries == NodeEntries::of_split(&split)
                && stored.parents.get(left..left + 2) == Some(&[id as i32; 2]);
            queue.extend([left, left + 1]);
            nodes[id].split = Some(split);
        }
    }
    // Pruned nodes become empty leaves.
    for id in (0..len).filter(|&id| done < len && !is_reached[id]) {
        nodes[id].cover = 0.0;
        values[id * width..][..width].fill(0.0);
    }

    let mut tree = Tree { nodes, values, output: 0, width, weight: 1.0, file_patches: Vec::new() };
    // A tree in the old layout is saved in the new one, so its arrays have nothing to keep.
    if !(stored.has_old_vector_leaves || is_plain && done == len && by_node.iter().all(Option::is_none)) {
        tree.file_patches = ArrayPatch::find_all(cursor, &tree)?;
    }
    Ok(tree)
}

/// The sets of a tree's categorical splits.
struct StoredSets {
    /// The sorted category codes, by node id. The list is empty if there is no set.
    by_node: Vec<Option<Box<[u32]>>>,
    /// Whether the file has the sets sorted, and one after another in the order of their nodes.
    is_plain: bool,
}

fn read_sets(tree: &Cursor<'_>, nodes: usize) -> Result<StoredSets> {
    let all_codes = tree.get("categories")?.indices(MAX_CODES)?;
    let all_codes: &[u32] = bytemuck::cast_slice(&all_codes);
    let ids = tree.get("categories_nodes")?.indices(nodes)?;
    let starts = tree.get("categories_segments")?.indices(all_codes.len() + 1)?;
    let sizes = tree.get("categories_sizes")?.indices(all_codes.len() + 1)?;
    let mismatch = || tree.invalid("has category arrays that do not match");
    // Overlapping sets could take far more memory than the file does, so their total size is checked too.
    let total: usize = sizes.iter().map(|&size| size as usize).sum();
    if starts.len() != ids.len() || sizes.len() != ids.len() || total > all_codes.len() {
        return Err(mismatch());
    }
    let mut by_node = vec![None; if ids.is_empty() { 0 } else { nodes }];
    let mut is_plain = total == all_codes.len() && ids.is_sorted_by(|a, b| a < b);
    let mut end = 0;
    for ((&id, &start), &size) in ids.iter().zip(&*starts).zip(&*sizes) {
        is_plain &= start as usize == end;
        end = start as usize + size as usize;
        let mut codes = Box::<[u32]>::from(all_codes.get(start as usize..end).ok_or_else(mismatch)?);
        if !codes.is_sorted() {
            codes.sort_unstable();
            is_plain = false;
        }
        by_node[id as usize] = Some(codes);
    }
    Ok(StoredSets { by_node, is_plain })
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
                pruned_nodes =
                    array.entries.iter().filter(|&&feature| feature == f64::from(NO_INDEX)).count();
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
