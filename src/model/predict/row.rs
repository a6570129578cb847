//! Scores one row at a time, without allocating.

use std::ops::Range;
use std::sync::Arc;

use arrowwood_kernels::shap::{self, Terms};
use arrowwood_kernels::{Simd, forest};
use foldhash::HashMap;

use super::Predictor;
use super::cells::{CellReader, Value};
use super::forest::CompiledForest;
use super::reasons::{Contribution, largest};
use super::request::ScoreKind;
use crate::Result;
use crate::base::error::{quoted, suggestion};
use crate::base::fork::FirstCall;
use crate::loss::objective::LearningTask;

/// The stack holds the values of this many features, and the margins of this many classes.
const STACK_VALUES: usize = 256;

/// One of the features that contribute most to a row's margin.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Reason<'a> {
    /// The output that is explained. Of several classes, it is the likeliest.
    pub output: usize,
    /// The feature's name.
    pub feature: &'a str,
    /// The row's value of the feature.
    pub value: Value<'a>,
    /// The feature's share of the margin, which is negative if it lowers the prediction.
    pub contribution: f32,
}

/// Scores single rows on the calling thread. A prediction allocates nothing and takes no lock, so any number
/// of threads can share one scorer. It does not borrow its model.
///
/// ```
/// use arrowwood::{Params, Predictor, Trainer};
///
/// let trainer = Trainer::new(Params::new()).label("late").features(["carrier", "distance"]).rounds(5);
/// let model = trainer.train("examples/flights.parquet")?;
/// let scorer = Predictor::new(&model).row_scorer(["distance", "carrier"])?;
/// let mut chance = [0.0];
/// scorer.predict(&[1400.0.into(), "UA".into()], &mut chance)?;
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct RowScorer {
    forest: Arc<CompiledForest>,
    task: LearningTask,
    trees: Range<usize>,
    kind: ScoreKind,
    /// Whether the result is the number of the likeliest class.
    picks_class: bool,
    /// The number of values in a result.
    outputs: usize,
    /// The number of reasons for each output, if the scorer gives reasons.
    top: Option<usize>,
    /// The number of cells in a row.
    cells: usize,
    /// A reader for each feature that the trees use, and then for any base margins.
    pub(super) readers: Arc<[CellReader]>,
    /// The index in a row of the cell of each reader.
    pub(super) positions: Vec<usize>,
    simd: Simd,
    warn_of_unseen: Box<dyn Fn() + Send + Sync>,
}

impl std::fmt::Debug for RowScorer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RowScorer")
            .field("trees", &self.trees)
            .field("cells", &self.cells)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}

impl Predictor<'_> {
    /// Makes a scorer for rows that have these columns, in this order. The columns must include the model's features.
    ///
    /// The scorer runs on the CPU. It gives values, margins, leaves, or classes by their numbers. For
    /// [`PredictionKind::Reasons`](super::PredictionKind::Reasons), it gives [reasons](RowScorer::reasons) and the
    /// predictions that they explain.
    pub fn row_scorer(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<RowScorer> {
        let model = &*self.model;
        self.check_needs_no_source()?;
        let mut columns = self.output_columns()?;
        let mut top = None;
        if let Some((explained, reasons)) = columns.reasons.take() {
            columns = *explained;
            top = Some(reasons.top);
            // The scorer has no model from which to extract the paths later.
            model.shap_paths();
        }
        if columns.request.is_shap() || !self.keep.is_empty() || self.resources.cuda_ordinal()?.is_some() {
            bail!(
                Usage,
                "a single row gets reasons, but no other SHAP values, kept columns or CUDA device; pass a batch to `predict`"
            );
        }
        let names: Vec<_> = names.into_iter().collect();
        let mut cell_of_name: HashMap<&str, usize> = HashMap::default();
        for (cell, name) in names.iter().map(AsRef::as_ref).enumerate() {
            if cell_of_name.insert(name, cell).is_some() {
                bail!(Usage, "two columns are named {}; rename one", quoted(name));
            }
        }
        let find_cell = |name: &str| {
            cell_of_name.get(name).copied().ok_or_else(|| {
                let advice = suggestion(name, names.iter().map(AsRef::as_ref));
                model.with_naming_advice(
                    error!(Data, "the row has no column {}; {advice}", quoted(name)).of_column(name),
                )
            })
        };
        // Every feature must be there, even one that no tree uses.
        for name in model.feature_names() {
            find_cell(name)?;
        }
        if let Some(warning) = model.unnamed_categories_warning() {
            self.resources.warn(&warning);
        }

        let readers = model.cell_readers().clone();
        let positions = readers.iter().map(|reader| find_cell(&reader.spec.name)).collect::<Result<_>>()?;
        let resources = self.resources.clone();
        let warned = FirstCall::new();
        Ok(RowScorer {
            forest: model.shared_forest().clone(),
            task: model.task.clone(),
            trees: columns.request.trees.clone(),
            kind: columns.request.kind,
            picks_class: columns.picks_class(),
            outputs: columns.count(),
            top,
            cells: names.len(),
            readers,
            positions,
            simd: Simd::detect(),
            warn_of_unseen: Box::new(move || {
                warned
                    .call_once(|| resources.warn("categories that training never saw are scored as missing"))
            }),
        })
    }
}

impl RowScorer {
    /// The number of values in a prediction: one for each column that a batch would get.
    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// Scores `row` into `out`. The result has the same bits as the row would get in a batch.
    pub fn predict(&self, row: &[Value<'_>], out: &mut [f32]) -> Result<()> {
        if row.len() != self.cells || out.len() != self.outputs {
            bail!(
                Usage,
                "the row has {} values and the result has room for {}; make them {} and {}",
                row.len(),
                out.len(),
                self.cells,
                self.outputs
            );
        }
        let read = |column: usize| {
            let value = self.readers[column].read(&self.forest.conversions, row[self.positions[column]])?;
            if self.forest.unseen.count(column, &[value]) {
                (self.warn_of_unseen)();
            }
            Ok(value)
        };
        self.score_values(read, |column| self.value(row, column), out)
    }

    /// Scores a row whose columns `read` gives, once each. If they do not fit the stack, `read_again` gives each value whenever
    /// a split needs it.
    pub(super) fn score_values(
        &self,
        read: impl Fn(usize) -> Result<f32>,
        read_again: impl Fn(usize) -> f32 + Copy,
        out: &mut [f32],
    ) -> Result<()> {
        // Indexing modulo the length needs no bounds check.
        let mut values = [[0.0; 2]; STACK_VALUES];
        for column in 0..self.readers.len() {
            values[column % STACK_VALUES] = forest::two_columns(read(column)?);
        }
        if self.readers.len() <= STACK_VALUES {
            self.score(|at| values.as_flattened()[at % (2 * STACK_VALUES)], out);
        } else {
            self.score(|at| forest::two_columns(read_again(at / 2))[at % 2], out);
        }
        Ok(())
    }

    /// Does what [`Model::unseen_categories`](crate::Model::unseen_categories) does, for the scorer's model.
    pub fn unseen_categories(&self) -> Vec<(&str, u64)> {
        self.forest.unseen_categories()
    }

    /// The largest contributions to the row's margin, with the largest first, for each output in turn. They have the same
    /// bits as in a batch. Unlike [`Self::predict`], this allocates.
    ///
    /// ```
    /// use arrowwood::{Params, PredictionKind, Predictor, Trainer};
    ///
    /// let trainer = Trainer::new(Params::new()).label("late").features(["carrier", "sched_dep_time"]).rounds(5);
    /// let model = trainer.train("examples/flights.parquet")?;
    /// let scorer = Predictor::new(&model).kind(PredictionKind::Reasons).top(1).row_scorer(["sched_dep_time", "carrier"])?;
    /// let reasons = scorer.reasons(&[530.into(), "UA".into()])?;
    /// assert!(reasons[0].feature == "sched_dep_time" && reasons[0].contribution < 0.0);
    /// # Ok::<(), arrowwood::Error>(())
    /// ```
    pub fn reasons<'a>(&'a self, row: &[Value<'a>]) -> Result<Vec<Reason<'a>>> {
        let Some((top, paths)) = self.top.zip(self.forest.extracted_paths()) else {
            bail!(
                Usage,
                "this scorer gives no reasons; make it from a predictor of `PredictionKind::Reasons`"
            );
        };
        let mut predictions = vec![0.0; self.outputs];
        self.predict(row, &mut predictions)?;
        let features = &self.readers[..self.forest.used_features.len()];
        let values = (0..features.len()).map(|column| [self.value(row, column); shap::ROWS]);
        let mut terms = vec![[0.0; shap::ROWS]; self.task.outputs * features.len()];
        let wanted = Terms::Contributions(features.len());
        shap::explain(
            self.simd,
            &self.forest.flat,
            paths,
            self.trees.clone(),
            wanted,
            &Vec::from_iter(values),
            &mut terms,
        );

        let outputs =
            if self.picks_class { vec![predictions[0] as usize] } else { (0..self.outputs).collect() };
        let mut reasons = Vec::new();
        let mut found = Vec::new();
        for output in outputs {
            largest(&terms[output * features.len()..][..features.len()], 0, top, &mut found);
            reasons.extend(found.iter().map(|&Contribution { column, value }| {
                let feature = &features[column].spec.name;
                Reason { output, feature, value: row[self.positions[column]], contribution: value }
            }));
        }
        Ok(reasons)
    }

    /// The number that the trees see in one column of a row that is known to be valid.
    #[inline]
    fn value(&self, row: &[Value<'_>], column: usize) -> f32 {
        self.readers[column].read(&self.forest.conversions, row[self.positions[column]]).unwrap_or(f32::NAN)
    }

    /// Computes the result. `value` gives the encoded row as [`forest::walk_row`] takes it.
    fn score(&self, value: impl Fn(usize) -> f32 + Copy, out: &mut [f32]) {
        if self.kind == ScoreKind::Leaves {
            let store_leaf = |tree, leaf| out[tree - self.trees.start] = leaf as f32;
            forest::walk_row(&self.forest.flat, self.trees.clone(), value, store_leaf);
        } else if self.picks_class {
            out[0] = self.best_class(value);
        } else {
            self.margins(value, 0, out);
            if self.kind == ScoreKind::Values {
                self.task.transform(self.simd, out);
            }
        }
    }

    /// The number of the likeliest class. If the margins do not fit the stack, the trees are walked more than once.
    fn best_class(&self, value: impl Fn(usize) -> f32 + Copy) -> f32 {
        let mut best_class = 0;
        let mut best_margin = f32::NEG_INFINITY;
        let mut buffer = [0.0; STACK_VALUES];
        for first in (0..self.task.outputs).step_by(STACK_VALUES) {
            let margins = &mut buffer[..STACK_VALUES.min(self.task.outputs - first)];
            self.margins(value, first, margins);
            for (class, &margin) in (first..).zip(&*margins) {
                if margin > best_margin {
                    best_class = class;
                    best_margin = margin;
                }
            }
        }
        if self.task.outputs == 1 { f32::from(best_margin > 0.0) } else { best_class as f32 }
    }

    /// Fills `margins` with the margins of the outputs from `first` on.
    fn margins(&self, value: impl Fn(usize) -> f32 + Copy, first: usize, margins: &mut [f32]) {
        let flat = &self.forest.flat;
        let features = self.forest.used_features.len();
        let has_base_margins = self.readers.len() > features;
        for (output, margin) in (first..).zip(&mut *margins) {
            *margin = if has_base_margins {
                value(2 * (features + output))
            } else {
                self.forest.intercepts[output]
            };
        }
        forest::walk_row(flat, self.trees.clone(), value, |tree, leaf| {
            let (first_output, leaf_values) = flat.leaf(tree, leaf);
            for (output, leaf_value) in (first_output..).zip(leaf_values) {
                // An output before `first` wraps around to an index that is out of range too.
                if let Some(margin) = margins.get_mut(output.wrapping_sub(first)) {
                    *margin += leaf_value;
                }
            }
        });
    }
}
