//! Moves values between pages and arrays that have a whole set of rows, in the order of their source.

use std::sync::{PoisonError, RwLock};

use super::BinnedTable;
use crate::loss::objective::LearningTask;
use crate::tree::backend::RowSetId;
use crate::{CallbackError, CustomObjective, Result, Rows};

/// All the rows of one set, in the order of their source. Rows of weight zero are not among them, nor are those on the
/// other side of a holdout.
///
/// These arrays are the caller's memory, and so are outside the budget.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct WholeSet {
    /// The margins of the first row for every output, then those of the second row, and so on.
    pub margins: Vec<f32>,
    /// The labels, row after row. A class is represented by its index.
    pub labels: Vec<f32>,
    /// Each row's weight, which is 1 if the set has no weights.
    pub weights: Vec<f32>,
    /// For each row, the position of the first row of its group. This is empty if the job has no groups.
    pub groups: Vec<u64>,
}

/// For each row of a set's pages, its position in the [`WholeSet`].
pub(super) struct SourceOrder(Option<Vec<u64>>);

impl SourceOrder {
    pub fn of(table: &BinnedTable, set: RowSetId) -> Result<Self> {
        let Some(companion) = table.positions.get(set.0) else { return Ok(Self(None)) };
        let mut positions = Vec::with_capacity(companion.rows() as usize);
        for page in &companion.pages {
            positions.extend(page.read_positions()?);
        }
        Ok(Self(Some(positions)))
    }

    fn position(&self, row: usize) -> usize {
        self.0.as_ref().map_or(row, |positions| positions[row] as usize)
    }
}

impl WholeSet {
    pub(super) fn zeroed(rows: usize, task: &LearningTask) -> Self {
        Self {
            margins: vec![0.0; rows * task.outputs],
            labels: vec![0.0; rows * task.label_count()],
            weights: vec![1.0; rows],
            groups: Vec::new(),
        }
    }

    pub(super) fn add_page(&mut self, rows: Rows<'_>, order: &SourceOrder) {
        let position = |row| order.position(rows.first_row as usize + row);
        let scatter = |columns: &[f32], out: &mut [f32]| {
            let width = columns.len() / rows.count;
            for (column, values) in columns.chunks_exact(rows.count).enumerate() {
                for (row, &value) in values.iter().enumerate() {
                    out[position(row) * width + column] = value;
                }
            }
        };
        scatter(rows.margins, &mut self.margins);
        scatter(rows.targets.labels, &mut self.labels);
        scatter(rows.targets.weights.unwrap_or_default(), &mut self.weights);
        for group in rows.groups() {
            self.groups.resize(self.weights.len(), 0);
            let first = position(group.start) as u64;
            group.for_each(|row| self.groups[position(row)] = first);
        }
    }
}

/// An objective whose gradients and hessians have been computed already. It holds them in the order of the pages.
#[derive(Default)]
pub(super) struct GivenGradients(RwLock<Vec<[f32; 2]>>);

impl GivenGradients {
    pub fn set(&self, gradients: &[f32], hessians: &[f32], outputs: usize, order: &SourceOrder) {
        let mut pairs = Vec::with_capacity(gradients.len());
        for row in 0..gradients.len() / outputs {
            let first = order.position(row) * outputs;
            pairs.extend((first..first + outputs).map(|index| [gradients[index], hessians[index]]));
        }
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = pairs;
    }

    pub fn clear(&self) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Vec::new();
    }
}

impl CustomObjective for GivenGradients {
    fn gradients(&self, rows: Rows<'_>, output: usize, out: &mut [[f32; 2]]) -> Result<(), CallbackError> {
        let pairs = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let of_page = &pairs[rows.first_row as usize * rows.outputs()..];
        for (out, of_row) in out.iter_mut().zip(of_page.chunks_exact(rows.outputs())) {
            *out = of_row[output];
        }
        Ok(())
    }
}
