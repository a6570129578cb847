//! What to compute for each row, from which trees, and how much memory that takes.

use std::ops::Range;

use arrow_array::RecordBatch;
use arrowwood_kernels::bitmask_forest::{self, BitmaskForest};
use arrowwood_kernels::forest;
use arrowwood_kernels::shap::{self, Terms};

use crate::ingest::float_column;
use crate::{Model, Result};

/// Short columns are copied to a CUDA device together, through a host buffer of this many values.
pub(super) const STAGING_VALUES: usize = 32_768;

/// What to compute for each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScoreKind {
    Margins,
    /// The margins after the objective's link.
    Values,
    /// The id of the leaf that the row reaches in each tree.
    Leaves,
    Shap(Terms),
}

/// A kind of score from a range of a model's trees.
#[derive(Clone)]
pub(super) struct ScoreRequest<'a> {
    pub model: &'a Model,
    pub trees: Range<usize>,
    pub kind: ScoreKind,
    /// Whether the [`BitmaskForest`] may be built. It is faster than walking the trees, but takes more memory.
    pub allows_bitmasks: bool,
}

/// The result of a [`ScoreRequest`] for some rows. Only the field for the requested kind is filled.
#[derive(Default)]
pub(super) struct Scores {
    /// The margins or values: all the rows of the first output, then of the next.
    pub outputs: Vec<f32>,
    /// The leaf ids: all the rows for the first tree, then for the next.
    pub leaves: Vec<u32>,
    /// The SHAP values. Each element holds one term for a block of rows. They go by block, then by output, then by term.
    pub terms: Vec<[f64; shap::ROWS]>,
}

impl Model {
    /// The indices of the trees of `rounds`. The default is the rounds up to the best, or else all of them.
    pub(crate) fn tree_range(&self, rounds: Option<&Range<usize>>) -> Result<Range<usize>> {
        let Range { start, end } = rounds.cloned().unwrap_or(0..self.used_rounds());
        if start > end || end > self.rounds() {
            bail!(
                Usage,
                "rounds {start}:{end} were asked for, but the model has 0:{}; choose within those",
                self.rounds()
            );
        }
        Ok(self.first_tree(start)..self.first_tree(end))
    }
}

impl<'a> ScoreRequest<'a> {
    pub fn new(model: &'a Model, trees: Range<usize>, kind: ScoreKind) -> Self {
        Self { model, trees, kind, allows_bitmasks: !matches!(kind, ScoreKind::Shap(_)) }
    }

    pub fn is_shap(&self) -> bool {
        matches!(self.kind, ScoreKind::Shap(_))
    }

    /// The trees as bit masks, if that is allowed and is faster than walking them for this many rows.
    pub fn bitmasks_for(&self, rows: usize) -> Option<&'a BitmaskForest> {
        /// A smaller batch never pays for the masks, so it does not cause them to be built.
        const MIN_ROWS: usize = 16;
        if !self.allows_bitmasks || rows < MIN_ROWS {
            return None;
        }
        let bitmasks = self.model.forest().bitmasks()?;
        bitmasks
            .is_faster_than_walking(self.trees.clone(), rows.min(bitmask_forest::ROWS))
            .then_some(bitmasks)
    }

    /// An output's base margins in an encoded batch, if the model has columns for them.
    pub fn base_margins<'b>(&self, encoded: &'b RecordBatch, output: usize) -> Option<&'b [f32]> {
        let has_columns = !self.model.base_margin_columns().is_empty();
        has_columns.then(|| float_column(encoded, self.model.forest().used_features.len() + output))
    }

    pub fn zeroed_scores(&self, rows: usize) -> Scores {
        let outputs = self.model.task.outputs;
        let mut scores = Scores::default();
        match self.kind {
            ScoreKind::Margins | ScoreKind::Values => scores.outputs = vec![0.0; rows * outputs],
            ScoreKind::Leaves => scores.leaves = vec![0; rows * self.trees.len()],
            ScoreKind::Shap(terms) => {
                scores.terms = bytemuck::zeroed_vec(rows.div_ceil(shap::ROWS) * outputs * terms.count());
            }
        }
        scores
    }

    /// The fewest rows that are worth a thread of their own.
    pub fn min_rows_per_thread(&self) -> usize {
        if self.is_shap() { 8 * shap::ROWS } else { 8192 }
    }

    /// The memory of the model, in all the layouts that the request needs.
    pub fn model_bytes(&self) -> usize {
        self.model.forest().model_bytes + self.path_bytes() + self.bitmask_bytes()
    }

    /// The most memory that the bit masks take, without each thread's block of rows.
    pub fn bitmask_bytes(&self) -> usize {
        if self.allows_bitmasks { self.model.forest().bitmask_bytes } else { 0 }
    }

    /// The memory of the paths that SHAP needs.
    pub fn path_bytes(&self) -> usize {
        if self.is_shap() { self.model.forest().path_bytes() } else { 0 }
    }

    /// The size of one row's [`Scores`].
    pub fn row_bytes(&self) -> usize {
        let outputs = self.model.task.outputs;
        match self.kind {
            ScoreKind::Margins | ScoreKind::Values => size_of::<f32>() * outputs,
            ScoreKind::Leaves => size_of::<u32>() * self.trees.len(),
            ScoreKind::Shap(terms) => size_of::<f64>() * terms.count() * outputs,
        }
    }

    /// The memory that a thread needs while it scores a batch, however many rows the batch has.
    pub fn scratch_bytes(&self) -> usize {
        /// What SHAP holds for one feature of one row in a block.
        const SHAP_FEATURE_BYTES: usize = 24;
        let features = self.model.forest().used_features.len();
        let block_bytes = if self.is_shap() {
            shap::ROWS * (self.row_bytes() + SHAP_FEATURE_BYTES * features)
        } else {
            let bitmask_block = self.bitmasks_for(bitmask_forest::ROWS).map_or(0, BitmaskForest::block_bytes);
            features * forest::RowBatch::FEATURE_BYTES + bitmask_block
        };
        size_of::<f32>() * STAGING_VALUES + block_bytes
    }
}
