//! Permutation importance, partial dependence and the check of monotone constraints. Each gives one feature of the sample
//! other values, and scores the sample again.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};
use arrowwood_spill::Reservation;

use super::MAX_OUTPUTS;
use super::figures::{
    ConstraintCheck, DependencePoint, PartialDependence, PermutationImportance, ShuffledFeature,
};
use super::sample::Sample;
use crate::analysis::measure::{Measurer, Totals};
use crate::base::error::internal;
use crate::base::random::{Purpose, RandomStream};
use crate::ingest::columns::time::format_time;
use crate::ingest::float_column;
use crate::loss::objective::Objective;
use crate::model::SplitCondition;
use crate::model::predict::EncodedScorer;
use crate::runtime::parallel::for_each;
use crate::{Model, Params, Result};

/// The sample is scored in chunks of this many rows, each on one thread.
const CHUNK_ROWS: usize = 4096;
const MAX_SHUFFLED_FEATURES: usize = 100;
const DEPENDENCE_FEATURES: usize = 8;
const DEPENDENCE_POINTS: usize = 20;
/// A constraint is tested on so many rows, at up to so many values.
const TESTED_ROWS: usize = 2 * CHUNK_ROWS;
const TESTED_VALUES: usize = 256;

pub(super) struct Explainer<'a> {
    model: &'a Model,
    /// Measures only the first of the report's metrics.
    measurer: Measurer<'a>,
    scorer: EncodedScorer<'a>,
    sample: &'a RecordBatch,
    _memory: Reservation,
}

impl<'a> Explainer<'a> {
    pub fn new(model: &'a Model, measurer: Measurer<'a>, sample: &'a Sample) -> Result<Self> {
        let context = measurer.context;
        let measurer = measurer.with_metrics(&measurer.metrics[..1]);
        // A row has a changed value, a place in a shuffle, and two sets of margins.
        let row_bytes = 16 + 2 * model.outputs() * size_of::<f32>();
        let chunk_bytes = sample.rows().min(CHUNK_ROWS) * measurer.row_bytes();
        let bytes = sample.rows() * row_bytes
            + context.threads() * chunk_bytes
            + Totals::bytes(&measurer, context.allowance);
        let _memory = context.store.reserve("scoring the sample", bytes)?;
        Ok(Self {
            model,
            measurer,
            scorer: EncodedScorer::new(context, model)?,
            sample: &sample.encoded,
            _memory,
        })
    }

    /// The sample's column for a feature, or `None` if no tree uses it.
    fn column_of(&self, feature: usize) -> Option<usize> {
        self.model.forest().used_features.binary_search(&feature).ok()
    }

    /// Scores the sample with `values` in one `column`, and returns `each(chunk, margins)` for its chunks in order. If
    /// there are fewer values than rows, only the first rows are scored.
    fn score<T: Send>(
        &self,
        column: usize,
        values: Vec<f32>,
        each: impl Fn(&RecordBatch, Vec<f32>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let context = self.measurer.context;
        let rows = values.len();
        let mut columns = self.sample.slice(0, rows).columns().to_vec();
        columns[column] = Arc::new(Float32Array::from(values)) as ArrayRef;
        let changed = RecordBatch::try_new(self.sample.schema(), columns)
            .map_err(|cause| internal(&cause.to_string()))?;
        let mut results = Vec::from_iter((0..rows.div_ceil(CHUNK_ROWS)).map(|_| None));
        let score_chunk = |(): &mut (), (index, result): (usize, &mut Option<T>)| {
            let chunk = changed.slice(index * CHUNK_ROWS, CHUNK_ROWS.min(rows - index * CHUNK_ROWS));
            *result = Some(each(&chunk, self.scorer.margins(&chunk)?)?);
            Ok(())
        };
        let threads = &mut vec![(); context.threads()];
        context.pool().install(|| for_each(context, threads, results.iter_mut().enumerate(), score_chunk))?;
        Ok(results.into_iter().flatten().collect())
    }

    /// The metric of the sample with `values` in one `column`.
    fn measure(&self, column: usize, values: Vec<f32>) -> Result<f64> {
        let totals = Totals::new(self.measurer);
        let pages = self.score(column, values, |chunk, margins| {
            totals.add(&self.measurer.targets_of(chunk, &margins).1)
        })?;
        Ok(totals.finish(pages.into_iter().flatten().collect())?[0].all.value)
    }

    pub fn importance(&self, repeats: usize) -> Result<PermutationImportance> {
        let metric = self.measurer.metrics[0];
        let baseline = self.measure(0, float_column(self.sample, 0).into())?;
        let sign = if metric.higher_is_better() { -1.0 } else { 1.0 };
        let used = self
            .model
            .features_by_gain()
            .into_iter()
            .filter_map(|feature| Some((feature, self.column_of(feature)?)));
        let shuffled = Vec::from_iter(used.take(MAX_SHUFFLED_FEATURES));
        let mut features = Vec::new();
        for (done, &(feature, column)) in (0..).zip(&shuffled) {
            self.measurer.context.progress("shuffling", done, Some(shuffled.len() as u64));
            let change = |repeat: usize| {
                let draws = RandomStream::new(0, Purpose::Reports).child(feature as u64).child(repeat as u64);
                Ok(sign
                    * (self.measure(column, shuffle(float_column(self.sample, column), draws))? - baseline)
                    + 0.0)
            };
            let repeats = (0..repeats).map(change).collect::<Result<Vec<f64>>>()?;
            let mean = repeats.iter().sum::<f64>() / repeats.len() as f64;
            let variance =
                repeats.iter().map(|change| (change - mean).powi(2)).sum::<f64>() / repeats.len() as f64;
            let feature = self.model.features[feature].name.clone();
            features.push(ShuffledFeature { feature, mean, deviation: variance.sqrt(), repeats });
        }
        // If the metric is undefined, the features stay in the order of their gain.
        if features.iter().all(|feature| !feature.mean.is_nan()) {
            features.sort_by(|a, b| b.mean.total_cmp(&a.mean));
        }
        let used_features = self.model.forest().used_features.len();
        Ok(PermutationImportance { metric: metric.to_string(), baseline, used_features, features })
    }

    pub fn dependence(&self, importance: &PermutationImportance) -> Result<Vec<PartialDependence>> {
        let mut all = Vec::new();
        for ShuffledFeature { feature: name, .. } in importance.features.iter().take(DEPENDENCE_FEATURES) {
            let Some(index) = self.model.feature_names().position(|other| other == name) else { continue };
            let Some(column) = self.column_of(index) else { continue };
            let feature = &self.model.features[index];
            let point = |value: f32| {
                let number = Some(value).filter(|value| !value.is_nan());
                let text = |value: f32| match (feature.categories().get(value as usize), feature.kind.clock())
                {
                    (Some(category), _) => category.clone(),
                    (_, Some(clock)) => format_time(value.into(), clock),
                    _ => value.to_string(),
                };
                let predicted = self.mean_predictions(column, value)?;
                Ok(DependencePoint {
                    value: number.map(text),
                    number: number.filter(|_| !feature.is_categorical()),
                    predicted,
                })
            };
            let points = self.grid(index, column).into_iter().map(point).collect::<Result<_>>()?;
            all.push(PartialDependence { feature: name.clone(), points });
        }
        Ok(all)
    }

    /// The encoded values at which a feature's partial dependence is found.
    fn grid(&self, feature: usize, column: usize) -> Vec<f32> {
        let all = float_column(self.sample, column);
        let mut sorted =
            Vec::from_iter(all.iter().filter(|value| value.is_finite()).map(|value| value + 0.0));
        sorted.sort_unstable_by(f32::total_cmp);
        let mut runs = Vec::from_iter(sorted.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u32)));
        let mut grid = match self.ordered_codes(feature) {
            Some(codes) => spread(&codes, DEPENDENCE_POINTS),
            None if runs.len() <= DEPENDENCE_POINTS => runs.iter().map(|run| run.0).collect(),
            None if self.model.features[feature].is_categorical() => {
                runs.sort_by_key(|&(_, rows)| std::cmp::Reverse(rows));
                runs[..DEPENDENCE_POINTS].iter().map(|run| run.0).collect()
            }
            // The outermost values are often outliers, which would squeeze the others into a corner of the chart.
            None => (0..DEPENDENCE_POINTS)
                .map(|part| sorted[(2 * part + 1) * sorted.len() / (2 * DEPENDENCE_POINTS)])
                .collect(),
        };
        grid.dedup();
        grid.extend(all.iter().any(|value| value.is_nan()).then_some(f32::NAN));
        grid
    }

    /// The codes of an ordered feature's categories, from the lowest to the highest.
    fn ordered_codes(&self, feature: usize) -> Option<Vec<f32>> {
        let codes = self.model.codes_of(feature, self.model.order_of(feature)?);
        Some(codes.into_iter().flatten().map(|code| code as f32).collect())
    }

    /// The weighted mean prediction of each of the first outputs, if every row has this `value` in one `column`.
    fn mean_predictions(&self, column: usize, value: f32) -> Result<Vec<f64>> {
        let Measurer { context, task, .. } = self.measurer;
        let shown = task.outputs.min(MAX_OUTPUTS);
        let sums = self.score(column, vec![value; self.sample.num_rows()], |chunk, mut predictions| {
            // The value of `multi:softmax` is the number of a class, which has no mean.
            if task.objective == Objective::Softmax {
                task.transform_for_loss(context.simd, &mut predictions);
            } else {
                task.transform(context.simd, &mut predictions);
            }
            let weights = self.measurer.weights_of(chunk);
            let weight = |row: usize| weights.map_or(1.0, |weights| f64::from(weights[row]));
            let sum = |values: &[f32]| {
                values.iter().enumerate().map(|(row, &value)| weight(row) * f64::from(value)).sum()
            };
            let sums: Vec<f64> = predictions.chunks(chunk.num_rows()).take(shown).map(sum).collect();
            Ok((sums, (0..chunk.num_rows()).map(weight).sum::<f64>()))
        })?;
        let weight: f64 = sums.iter().map(|(_, weight)| weight).sum();
        Ok((0..shown).map(|output| sums.iter().map(|(sums, _)| sums[output]).sum::<f64>() / weight).collect())
    }

    pub fn constraints(&self) -> Result<Vec<ConstraintCheck>> {
        let names = Vec::from_iter(self.model.feature_names());
        let constraints = Params::from_recipe(&self.model.parameters())?.monotone_constraints;
        let directions = constraints.resolve("monotone_constraints", &names, 0, true)?;
        let constrained = directions.into_iter().enumerate().filter(|&(_, direction)| direction != 0);
        constrained.map(|(feature, direction)| self.check(feature, direction)).collect()
    }

    fn check(&self, feature: usize, direction: i8) -> Result<ConstraintCheck> {
        let rows = self.sample.num_rows().min(TESTED_ROWS);
        let values =
            spread(&self.ordered_codes(feature).unwrap_or_else(|| self.steps(feature)), TESTED_VALUES);
        let mut violations = vec![0f32; rows];
        let mut before: Vec<Vec<f32>> = Vec::new();
        for (column, &value) in self.column_of(feature).into_iter().cycle().zip(&values) {
            let after = self.score(column, vec![value; rows], |_, margins| Ok(margins))?;
            for ((violations, before), after) in violations.chunks_mut(CHUNK_ROWS).zip(&before).zip(&after) {
                for (index, (before, after)) in before.iter().zip(after).enumerate() {
                    let violation = &mut violations[index % violations.len()];
                    *violation = violation.max(f32::from(direction) * (before - after));
                }
            }
            before = after;
        }
        Ok(ConstraintCheck {
            feature: self.model.features[feature].name.clone(),
            direction,
            is_proved: self.model.has_monotone_trees(feature, direction),
            tested_rows: rows,
            tested_values: values.len(),
            broken_rows: violations.iter().filter(|&&violation| violation > 0.0).count(),
            largest_violation: violations.into_iter().fold(0.0, f32::max) + 0.0,
        })
    }

    /// A value from each range of a numeric feature within which no prediction changes, in ascending order.
    fn steps(&self, feature: usize) -> Vec<f32> {
        let mut values = vec![f32::NEG_INFINITY];
        for (_, split) in self.model.trees.iter().flat_map(|tree| tree.splits()) {
            if let SplitCondition::LessThan(threshold) = split.condition
                && split.feature as usize == feature
                && let Err(position) = values.binary_search_by(|value| value.total_cmp(&threshold))
            {
                values.insert(position, threshold);
            }
        }
        values
    }
}

/// Up to `count` of `values`, evenly spread from the first to the last.
fn spread(values: &[f32], count: usize) -> Vec<f32> {
    let count = count.min(values.len());
    (0..count).map(|index| values[index * (values.len() - 1) / (count - 1).max(1)]).collect()
}

fn shuffle(values: &[f32], draws: RandomStream) -> Vec<f32> {
    let mut shuffled = values.to_vec();
    for last in 1..shuffled.len() {
        shuffled.swap(last, (draws.uniform(last as u64) * (last + 1) as f64) as usize);
    }
    shuffled
}
