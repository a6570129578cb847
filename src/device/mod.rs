//! What the grower asks of the hardware. A backend owns the pages, the row state and the histograms.

mod cpu;
mod margins;

use arrowwood_kernels::histogram::{Bin, Scale};
use arrowwood_kernels::split::Scorer;

pub(crate) use self::cpu::{Cpu, CpuPlan, Learner};
use crate::Result;
use crate::evaluate::Candidate;
use crate::metric::Measure;
use crate::model::Tree;

/// A node of one of the round's trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodeId {
    pub tree: usize,
    pub node: usize,
}

/// A node that is a leaf so far.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Open {
    pub id: NodeId,
    pub sum: Bin,
    /// Whether it could be split. If not, it is summed only for its sibling's sake.
    pub wanted: bool,
}

/// A node with its histogram, and perhaps its sibling with their parent's.
pub(crate) struct Family<H> {
    pub summed: (Open, H),
    pub sibling: Option<(Open, H)>,
}

/// What the sweep between two rounds finds.
pub(crate) struct Turn<H> {
    /// Of the training rows, after the finished round.
    pub metrics: Vec<Measure>,
    /// For each output, the sum of the new gradients' sizes, and of the hessians.
    pub magnitudes: Vec<[f64; 2]>,
    /// The histograms of as many of the new roots as fit.
    pub roots: Vec<H>,
}

/// Where a backend's time went.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Effort {
    pub sweeps: u64,
    pub partition_seconds: f64,
    pub histogram_seconds: f64,
    pub evaluate_seconds: f64,
}

pub(crate) trait Backend: Send {
    type Histogram: Send;

    /// How many histograms may exist at once; at least two.
    fn histogram_capacity(&self) -> usize;

    /// Adds trees that were grown earlier to every margin.
    fn replay(&mut self, trees: &[Tree]) -> Result<()>;

    /// One sweep that ends a round and begins the next. It moves rows the last level down the
    /// `finished` trees, adds the leaves to the margins and measures them. Given `next`, it also
    /// computes gradients and sums the roots at those scales.
    fn turn(&mut self, finished: &[Tree], next: Option<&[Scale]>) -> Result<Turn<Self::Histogram>>;

    /// One sweep that sums `nodes`. With `advance`, rows first move one level down `trees`.
    fn sweep(
        &mut self,
        trees: &[Tree],
        advance: bool,
        scales: &[Scale],
        nodes: &[NodeId],
    ) -> Result<Vec<Self::Histogram>>;

    /// The sum of all the rows in a root's histogram.
    fn root_sum(&self, histogram: &Self::Histogram) -> Result<Bin>;

    /// Turns each parent's histogram into the sibling's, and finds the best split of both nodes.
    fn evaluate(
        &mut self,
        families: &mut [Family<Self::Histogram>],
        scorers: &[Scorer],
    ) -> Result<Vec<[Option<Candidate>; 2]>>;

    /// Adds `trees` to the margins of each evaluation set, and measures it.
    fn validate(&mut self, trees: &[Tree]) -> Result<Vec<Vec<Measure>>>;

    fn effort(&self) -> Effort;
}
