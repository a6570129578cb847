//! The nodes of growing trees, as the grower, the backends and the evaluate stage pass them.

use std::sync::Arc;

use arrowwood_kernels::histogram::GradientSum;
use arrowwood_kernels::split::Scorer;

/// A set of features, as a flag for each feature. `None` is the set of all features.
pub(crate) type FeatureSet = Option<Arc<[bool]>>;

/// A node of one of the round's trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId {
    pub tree: usize,
    pub node: usize,
}

/// The statistics of one output of a node. Only a tree with vector leaves has several outputs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NodeOutput {
    /// The sum of the gradients and hessians of the node's rows.
    pub sum: GradientSum,
    /// The formulas for weight and gain, with the bounds that monotone constraints put on this node's weight.
    pub scorer: Scorer,
}

impl NodeOutput {
    /// The value that the node would have as a leaf, before the learning rate is applied.
    pub fn weight(&self) -> f64 {
        self.scorer.weight(self.sum)
    }
}

/// A leaf of a growing tree, which may yet be split.
#[derive(Clone, Debug)]
pub(crate) struct ExpandEntry {
    pub id: NodeId,
    /// Whether the node may be split. The histogram of a node that may not is built only to get its sibling's by
    /// subtraction.
    pub is_splittable: bool,
    pub outputs: Vec<NodeOutput>,
    /// The features that the node may split on.
    pub features: FeatureSet,
    /// The features that the node, its sibling or any node below them may split on. No others need to be summed.
    pub summed_features: FeatureSet,
    /// A split that gains less than this would not be kept, so a backend need not find it.
    pub wanted_gain: f32,
}

impl ExpandEntry {
    /// The outputs of the left child (`side` 0) or the right child (`side` 1), given the sums that go `left`.
    ///
    /// `direction` is the monotone constraint of the split's feature. A constraint bounds the children's weights, so
    /// that the two subtrees stay on opposite sides of one value.
    pub fn child_outputs(&self, left: &[GradientSum], direction: i8, side: usize) -> Vec<NodeOutput> {
        let output = |(&NodeOutput { sum, scorer }, &left): (&NodeOutput, &GradientSum)| {
            let sums = [left, sum - left];
            let middle = || Scorer { direction, ..scorer }.mid_weight(sums[0], sums[1]);
            let scorer = match (direction, side) {
                (0, _) => scorer,
                (1, 0) | (-1, 1) => Scorer { upper: middle(), ..scorer },
                _ => Scorer { lower: middle(), ..scorer },
            };
            NodeOutput { sum: sums[side], scorer }
        };
        self.outputs.iter().zip(left).map(output).collect()
    }

    /// The [cover](Self::cover) of the left child (`side` 0) or the right child (`side` 1).
    pub fn child_cover(&self, left: &[GradientSum], side: usize) -> f64 {
        let of_output =
            |(output, &left): (&NodeOutput, _)| output.scorer.to_real([left, output.sum - left][side]).1;
        self.outputs.iter().zip(left).map(of_output).sum()
    }

    /// The sum of the hessians of the node's rows, over all outputs.
    pub fn cover(&self) -> f64 {
        self.outputs.iter().map(|output| output.scorer.to_real(output.sum).1).sum()
    }
}
