//! One tree of a model. Its splits compare raw feature values, so it needs no cuts.

use arrowwood_kernels::forest::FlatForest;

use super::file::ArrayPatch;

/// The condition of a split. A row goes left if its value satisfies the condition.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum SplitCondition {
    /// The value is less than this threshold.
    LessThan(f32),
    /// The category is not among these ascending codes. As in XGBoost, the listed categories go right.
    NotIn(Box<[u32]>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Split {
    pub feature: u32,
    pub condition: SplitCondition,
    /// Whether a missing value goes left.
    pub default_left: bool,
    /// The id of the left child. The right child has the next id.
    pub left: u32,
    pub gain: f32,
}

impl Split {
    /// The id of the child that a missing value goes to.
    pub fn missing_child(&self) -> u32 {
        self.left + u32::from(!self.default_left)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Node {
    /// `None` for a leaf.
    pub split: Option<Split>,
    /// The sum of the hessians of the node's rows, over all the tree's outputs.
    pub cover: f32,
}

/// A decision tree. A node's id is its index, and the root is node 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tree {
    pub nodes: Vec<Node>,
    /// `width` values for each node. A leaf's values are what it adds to the margins. A split's values are the weights
    /// that it would have as a leaf, before the learning rate.
    pub values: Vec<f32>,
    /// The first output that the tree adds to.
    pub output: usize,
    /// The number of outputs that the tree adds to: one, or all of them if it has vector leaves.
    pub width: usize,
    /// The factor on the leaves while DART is training. In a finished model it is 1.
    pub weight: f32,
    /// What the file that the tree was loaded from held besides the tree itself.
    pub file_patches: Vec<ArrayPatch>,
}

impl Tree {
    /// The values times the tree's weight, as they are added to the margins.
    pub fn weighted_values(&self) -> Vec<f32> {
        self.values.iter().map(|value| value * self.weight).collect()
    }

    /// Multiplies the leaves by the tree's weight and sets the weight to 1. The predictions do not change.
    pub fn fold_weight(&mut self) {
        for (node, values) in self.nodes.iter().zip(self.values.chunks_exact_mut(self.width)) {
            if node.split.is_none() {
                for value in values {
                    *value *= self.weight;
                }
            }
        }
        self.weight = 1.0;
    }

    pub fn values_of(&self, node: usize) -> &[f32] {
        &self.values[node * self.width..][..self.width]
    }

    /// Each split, with the id of its node.
    pub fn splits(&self) -> impl Iterator<Item = (usize, &Split)> + Clone {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.split.as_ref()?)))
    }

    /// The node id and the category codes of each categorical split.
    pub fn category_sets(&self) -> impl Iterator<Item = (usize, &[u32])> + Clone {
        self.splits().filter_map(|(id, split)| match &split.condition {
            SplitCondition::NotIn(codes) => Some((id, &codes[..])),
            SplitCondition::LessThan(_) => None,
        })
    }

    /// The id and the depth of each node that the root reaches, in preorder.
    pub fn preorder(&self) -> impl Iterator<Item = (usize, usize)> {
        let mut stack = vec![(0, 0)];
        std::iter::from_fn(move || {
            let (id, depth): (usize, usize) = stack.pop()?;
            if let Some(split) = &self.nodes[id].split {
                let left = split.left as usize;
                stack.extend([(left + 1, depth + 1), (left, depth + 1)]);
            }
            Some((id, depth))
        })
    }

    pub fn depth(&self) -> usize {
        self.preorder().map(|(_, depth)| depth).max().unwrap_or(0)
    }

    /// Finds a feature whose monotone constraint the tree breaks. It does if a split on that feature has a leaf in one
    /// subtree on the wrong side of a leaf in the other.
    pub fn broken_constraint(&self, directions: &[i8]) -> Option<usize> {
        if self.splits().all(|(_, split)| directions[split.feature as usize] == 0) {
            return None;
        }
        let parents_first: Vec<usize> = self.preorder().map(|(id, _)| id).collect();
        // This holds the lowest and the highest leaf value below each node.
        let mut ranges = vec![[0.0f32; 2]; self.nodes.len()];
        for output in 0..self.width {
            for &id in parents_first.iter().rev() {
                let Some(split) = &self.nodes[id].split else {
                    ranges[id] = [self.values_of(id)[output]; 2];
                    continue;
                };
                let [left_min, left_max] = ranges[split.left as usize];
                let [right_min, right_max] = ranges[split.left as usize + 1];
                let has_order = split.condition != SplitCondition::LessThan(super::ordered::ABOVE_ALL_RANKS);
                match directions[split.feature as usize] * i8::from(has_order) {
                    1 if left_max > right_min => return Some(split.feature as usize),
                    -1 if left_min < right_max => return Some(split.feature as usize),
                    _ => ranges[id] = [left_min.min(right_min), left_max.max(right_max)],
                }
            }
        }
        None
    }

    /// The memory that the tree takes together with its copy in a [`FlatForest`].
    pub fn scoring_bytes(&self) -> usize {
        let sets = self.category_sets().map(|(_, codes)| codes);
        self.memory_bytes() + FlatForest::tree_bytes(self.nodes.len(), self.width, sets)
    }

    /// The memory that the tree takes. Its struct counts twice, because a vector of trees doubles as it grows.
    pub fn memory_bytes(&self) -> usize {
        /// What the allocator adds to each set of categories.
        const ALLOCATION_OVERHEAD: usize = 24;
        let sets: usize =
            self.category_sets().map(|(_, codes)| size_of_val(codes) + ALLOCATION_OVERHEAD).sum();
        let patches: usize = self.file_patches.iter().map(ArrayPatch::memory_bytes).sum();
        2 * size_of::<Self>()
            + self.nodes.capacity() * size_of::<Node>()
            + self.values.capacity() * size_of::<f32>()
            + sets
            + patches
    }
}
