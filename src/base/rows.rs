//! Views of the rows of a page, as objectives and metrics see them.

use std::ops::Range;

use arrowwood_kernels::sum::ExactSum;

use crate::base::targets::Targets;

/// The rows of one page. Page boundaries depend on the memory budget, but never fall inside a group.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    /// The margins of all rows for the first output, then for the second, and so on.
    pub(crate) margins: &'a [f32],
    pub(crate) targets: Targets<'a>,
    pub(crate) count: usize,
    /// The number of the first row among the rows of its set.
    pub(crate) first_row: u64,
}

impl std::fmt::Debug for Rows<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Rows").field("count", &self.count).finish_non_exhaustive()
    }
}

impl<'a> Rows<'a> {
    /// The number of rows, which is at least one.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The number of margins that each row has.
    pub fn outputs(&self) -> usize {
        self.margins.len() / self.count
    }

    /// The margins of one output, before the objective's transform.
    pub fn margins(&self, output: usize) -> &'a [f32] {
        &self.margins[output * self.count..][..self.count]
    }

    /// The number of labels that each row has.
    pub fn label_count(&self) -> usize {
        self.targets.labels.len() / self.count
    }

    /// The values of label number `label`. A class is represented by its index.
    pub fn labels(&self, label: usize) -> &'a [f32] {
        &self.targets.labels[label * self.count..][..self.count]
    }

    /// A row's weight, which is above zero.
    pub fn weight(&self, row: usize) -> f32 {
        self.targets.weights.map_or(1.0, |weights| weights[row])
    }

    /// The range of rows of each group. The iterator is empty if the job has no groups.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        // A negative mark continues the group of the row before it.
        let groups = self.targets.groups.unwrap_or_default().chunk_by(|_, &mark| mark < 0.0);
        let mut end = 0;
        groups.map(move |group| {
            let start = end;
            end += group.len();
            start..end
        })
    }
}

/// Statistics of a data set's groups, which are collected while its rows are sorted by group.
#[derive(Clone, Debug, Default)]
pub(crate) struct GroupStats {
    pub count: u64,
    /// The number of rows in the largest group.
    pub max_rows: usize,
    /// The sum of the groups' weights.
    pub weight: ExactSum,
}
