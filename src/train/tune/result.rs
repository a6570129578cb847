//! What a search has found.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, UInt64Array};
use serde::{Deserialize, Serialize};

use super::space::{Space, Values};
use crate::base::error::internal;
use crate::{Model, Result};

/// One trial of a search.
// A checkpoint holds these, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trial {
    /// The trial's number, from 1.
    pub number: usize,
    /// The value of each parameter of the space, in the form that [`Params::set`](crate::Params::set) takes.
    pub params: BTreeMap<String, String>,
    /// The features that the trial left out.
    pub drop: Vec<String>,
    /// The best value of the watched metric. With folds it is their mean, or `None` if the trial was stopped.
    pub score: Option<f64>,
    /// The number of rounds that gave that score, or their mean over the folds.
    pub rounds: usize,
    /// The rounds that the trial trained, in all its folds.
    pub trained_rounds: usize,
    /// Whether the trial was stopped because it had fallen behind the best. Any score is then the one that it had reached.
    pub is_stopped: bool,
    /// The time that the trial took.
    pub seconds: f64,
}

/// The best model of a search, and all its trials.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub(super) model: Model,
    pub(super) metric: String,
    pub(super) trials: Vec<Trial>,
    /// The index of the best trial.
    pub(super) best: usize,
    pub(super) space: Space,
}

impl Tuning {
    /// The best model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Returns the best model, and drops the trials.
    pub fn into_model(self) -> Model {
        self.model
    }

    /// The name of the metric that judged the trials.
    pub fn metric(&self) -> &str {
        &self.metric
    }

    /// The trials, in the order in which they ran.
    pub fn trials(&self) -> &[Trial] {
        &self.trials
    }

    /// The trial with the best score, of those that were not stopped.
    pub fn best(&self) -> &Trial {
        &self.trials[self.best]
    }

    /// A row for each trial. The columns are `trial`, `status`, the metric, `rounds`, `seconds`, each parameter of the
    /// space, and `drop` if features were searched. The status is `best`, `finished` or `stopped`.
    pub fn table(&self) -> Result<RecordBatch> {
        let trials = || self.trials.iter();
        let counts = |count: fn(&Trial) -> usize| {
            Arc::new(UInt64Array::from_iter_values(trials().map(|it| count(it) as u64)))
        };
        let status = |trial: &Trial| match trial.is_stopped {
            true => "stopped",
            false if trial.number == self.best().number => "best",
            false => "finished",
        };
        let mut columns: Vec<(&str, ArrayRef)> = vec![
            ("trial", counts(|trial| trial.number)),
            ("status", Arc::new(StringArray::from_iter_values(trials().map(status)))),
            (&self.metric, Arc::new(Float64Array::from_iter(trials().map(|trial| trial.score)))),
            ("rounds", counts(|trial| trial.rounds)),
            (
                "seconds",
                Arc::new(Float64Array::from_iter_values(trials().map(|it| (1e3 * it.seconds).round() / 1e3))),
            ),
        ];
        for dimension in &self.space.dimensions {
            let texts = || trials().map(|trial| trial.params.get(dimension.name));
            let are_numbers = match &dimension.values {
                Values::Range { .. } => true,
                Values::Choices(choices) => choices.iter().all(|choice| choice.parse::<f64>().is_ok()),
            };
            let column: ArrayRef = match dimension.values {
                Values::Range { is_whole: true, .. } => {
                    Arc::new(Int64Array::from_iter(texts().map(|text| text?.parse().ok())))
                }
                _ if are_numbers => Arc::new(Float64Array::from_iter(texts().map(|text| text?.parse().ok()))),
                _ => Arc::new(StringArray::from_iter(texts())),
            };
            columns.push((dimension.name, column));
        }
        if !self.space.optional.is_empty() {
            columns.push((
                "drop",
                Arc::new(StringArray::from_iter_values(trials().map(|trial| trial.drop.join(",")))),
            ));
        }
        RecordBatch::try_from_iter_with_nullable(
            columns.into_iter().map(|(name, column)| (name, column, true)),
        )
        .map_err(|cause| internal(&cause.to_string()))
    }
}
