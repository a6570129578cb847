//! What arrowwood adds to an XGBoost model: how it was trained, and how its columns are read.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Model;
use crate::base::error::quoted;
use crate::ingest::TextRecord;
use crate::loss::objective::LearningTask;
use crate::{Params, Result};

/// The key of the attribute that holds the [`ModelMetadata`] as JSON.
pub(super) const ATTRIBUTE: &str = "arrowwood";
/// The version of that JSON which this release writes. A file with a later version is refused.
const FORMAT: u32 = 3;

/// The contents of the `arrowwood` attribute, which `docs/xgboost.md` describes. The fields' names and their order are
/// part of the file format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ModelMetadata {
    pub format: u32,
    /// The label columns. The list is empty if another program trained the model.
    pub labels: Vec<String>,
    pub weight: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The columns of base margins, which take the place of the intercepts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub base_margin: Vec<String>,
    /// Whether that column holds exposures. A row's base margin is then the logarithm of its exposure plus the intercept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_exposure: bool,
    /// The categories of each [ordered feature](super::ordered) from lowest to highest, by its index.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub ordered: BTreeMap<usize, Vec<String>>,
    /// The indices of the features that are dates or timestamps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub temporal: Vec<usize>,
    /// The indices of the features that are durations or times of day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<usize>,
    /// The indices of the features whose categories [keep their numbers as codes](super::category_codes).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_codes: Vec<usize>,
    /// The ascending indices of the features that [list only the categories that the trees use](super::pooled).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pooled: Vec<usize>,
    /// The features that had no missing value in training, as ascending half-open ranges of indices.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub complete: Vec<[usize; 2]>,
    /// The number that stands for a missing value. It is text because JSON has no infinity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
    /// How training read its text, as far as that was not plain.
    #[serde(default, skip_serializing_if = "TextRecord::is_empty")]
    pub text: TextRecord,
    /// The name of each class, by class number. Of two classes, the second is positive. A numeric label has none.
    pub classes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recipe: Option<Recipe>,
    pub metrics: Vec<Curve>,
}

/// How the latest trees were trained, apart from the columns' roles.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    /// The parameters that shaped the trees and were not at their defaults, from [`Params::recipe`].
    pub parameters: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub custom_objective: bool,
    /// The number of training rows.
    pub rows: u64,
    /// The spans of rounds that earlier jobs trained at another learning rate, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_rates: Vec<RateSpan>,
    /// The list columns whose last elements were not used as features. In prediction, only these lists may have more
    /// elements than the model has features for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partly_used_lists: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decay: Option<Decay>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_holdout: Option<LatestHoldout>,
}

/// How the latest rows were held out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LatestHoldout {
    /// The column of the rows' times.
    pub time: String,
    pub share: f64,
    pub gap: Option<String>,
}

/// How older training rows were given less weight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Decay {
    /// The column of the rows' times.
    pub time: String,
    pub half_life: String,
}

/// The learning rate of a span of rounds, which runs from the end of the previous span to just before round `end`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RateSpan {
    pub end: usize,
    pub rate: f32,
}

/// One metric on one set of rows, round by round.
// Model files hold these, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Curve {
    /// The set of rows: `train`, `holdout`, or `eval`, `eval2` and so on.
    pub set: String,
    /// The metric's name.
    pub metric: String,
    /// The value after each round, including any rounds that early stopping discarded.
    #[serde(deserialize_with = "null_as_nan")]
    pub values: Vec<f64>,
    /// The number of leading values that may be estimates, because those rounds measured only a sample of the training
    /// rows. It is 0 for any other set.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub estimated_rounds: usize,
}

impl Curve {
    /// The value after the round with this index, if there is one.
    pub(crate) fn after_round(&self, index: usize) -> Option<RoundMetric<'_>> {
        let Self { set, metric, values, estimated_rounds } = self;
        Some(RoundMetric { set, metric, value: *values.get(index)?, is_estimate: index < *estimated_rounds })
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// One metric on one set of rows, after a [`Round`](crate::Round).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RoundMetric<'a> {
    /// The set of rows, named as in [`Curve::set`].
    pub set: &'a str,
    /// The metric's name.
    pub metric: &'a str,
    /// The metric's value.
    pub value: f64,
    /// Whether the value was measured on a sample of the rows, as training metrics are under `tree_method=sampled`.
    pub is_estimate: bool,
}

/// Reads the values of a curve. JSON has no NaN, so the file has null in its place.
fn null_as_nan<'de, D: serde::Deserializer<'de>>(values: D) -> Result<Vec<f64>, D::Error> {
    Ok(Vec::<Option<f64>>::deserialize(values)?.into_iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

impl ModelMetadata {
    /// Empty metadata in the current format.
    pub fn new() -> Self {
        Self { format: FORMAT, ..Self::default() }
    }

    /// Parses the attribute, and checks it against the model's task.
    pub(super) fn parse(text: &str, task: &LearningTask) -> Result<Self> {
        // The version is read first, since a later format may not parse as this one.
        #[derive(Deserialize)]
        struct Version {
            format: u32,
        }
        let broken =
            |cause: &dyn std::fmt::Display| error!(Model, "its `{ATTRIBUTE}` attribute is broken: {cause}");
        let Version { format } = serde_json::from_str(text).map_err(|cause| broken(&cause))?;
        if format > FORMAT {
            bail!(Model, "it has format {format}, which needs a newer arrowwood than this one");
        }
        let metadata: Self = serde_json::from_str(text).map_err(|cause| broken(&cause))?;
        if ![0, task.label_count()].contains(&metadata.labels.len())
            || ![0, class_count(task)].contains(&metadata.classes.len())
            || ![0, task.outputs].contains(&metadata.base_margin.len())
            || (metadata.is_exposure && metadata.base_margin.len() != 1)
        {
            return Err(broken(&"its labels or classes do not match the objective"));
        }
        if metadata.missing.as_ref().is_some_and(|text| text.parse::<f32>().is_err()) {
            return Err(broken(&"`missing` is not a number"));
        }
        Ok(metadata)
    }
}

/// The number of classes that a model of this task can have names for.
pub(crate) fn class_count(task: &LearningTask) -> usize {
    if task.objective.is_multiclass() { task.outputs } else { 2 * usize::from(task.outputs == 1) }
}

impl Model {
    /// The names of the classes, by class number. Of two classes, the second is positive. The list is empty if the label
    /// was a number.
    pub fn classes(&self) -> &[String] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.classes)
    }

    /// Names the classes of a model that was trained on their numbers. Of two, the second is positive.
    pub fn with_classes(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let objective = self.task.objective;
        let expected =
            if objective.is_multiclass() || objective.is_binary() { class_count(&self.task) } else { 0 };
        if names.len() != expected {
            bail!(
                Usage,
                "the model has {expected} classes, but {} names were given; name each, in order of number",
                names.len()
            );
        }
        let mut seen = foldhash::HashSet::default();
        if let Some(name) = names.iter().find(|&name| !seen.insert(name)) {
            bail!(Usage, "two classes would be named {}; give each its own name", quoted(name));
        }
        self.metadata.get_or_insert_with(ModelMetadata::new).classes = names;
        Ok(self)
    }

    /// The columns that training took labels from.
    pub fn label_columns(&self) -> &[String] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.labels)
    }

    /// The column that training took weights from.
    pub fn weight_column(&self) -> Option<&str> {
        self.metadata.as_ref()?.weight.as_deref()
    }

    /// The column that training took the ids of groups from.
    pub fn group_column(&self) -> Option<&str> {
        self.metadata.as_ref()?.group.as_deref()
    }

    /// The column that training took [exposures](crate::Trainer::exposure) from. Prediction needs it too.
    pub fn exposure_column(&self) -> Option<&str> {
        let metadata = self.metadata.as_ref().filter(|metadata| metadata.is_exposure)?;
        metadata.base_margin.first().map(String::as_str)
    }

    /// The columns that training took base margins or exposures from. Prediction needs them too.
    pub fn base_margin_columns(&self) -> &[String] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.base_margin)
    }

    /// The number that stands for a missing value of a feature, if [training](crate::Trainer::missing) had one.
    pub fn missing(&self) -> Option<f32> {
        self.metadata.as_ref()?.missing.as_ref()?.parse().ok()
    }

    /// The cells that were [named as missing](crate::TextOptions::missing) in training.
    pub fn missing_cells(&self) -> &[String] {
        self.text_record().missing.as_deref().unwrap_or_default()
    }

    /// Sets the number that stands for a missing value, for a model whose file does not record it, such as one of
    /// XGBoost's. NaN means that no number does.
    pub fn with_missing(mut self, number: f32) -> Self {
        self.metadata.get_or_insert_with(ModelMetadata::new).missing =
            (!number.is_nan()).then(|| number.to_string());
        Self { compiled: Default::default(), ..self }
    }

    /// How training read its text, which scoring follows.
    pub(crate) fn text_record(&self) -> &TextRecord {
        self.metadata.as_ref().map_or(TextRecord::empty(), |metadata| &metadata.text)
    }

    /// Whether the model records that every training row had a value of this feature.
    pub(crate) fn is_complete(&self, feature: usize) -> bool {
        let ranges = self.metadata.as_ref().map_or(&[][..], |metadata| &metadata.complete);
        let candidate = ranges.partition_point(|&[_, end]| end <= feature);
        ranges.get(candidate).is_some_and(|&[start, _]| start <= feature)
    }

    /// The metrics that training recorded.
    pub fn metrics(&self) -> &[Curve] {
        self.metadata.as_ref().map_or(&[], |metadata| &metadata.metrics)
    }

    /// The recorded metrics at the last round that prediction uses.
    pub(crate) fn final_metrics(&self) -> impl Iterator<Item = RoundMetric<'_>> {
        let last_round = self.used_rounds().checked_sub(1);
        self.metrics().iter().filter_map(move |curve| curve.after_round(last_round?))
    }

    pub(crate) fn recipe(&self) -> Option<&Recipe> {
        self.metadata.as_ref()?.recipe.as_ref()
    }

    /// The number of rows that the latest trees were trained on, if the file records it.
    pub fn training_rows(&self) -> Option<u64> {
        self.recipe().map(|recipe| recipe.rows)
    }

    /// The objective and the other parameters that shaped the trees, in the form that [`Params::set`] takes.
    ///
    /// Parameters at their defaults are left out. A file that records no recipe yields only the objective's parameters,
    /// and those that decide how many trees a round has.
    pub fn parameters(&self) -> BTreeMap<String, String> {
        if let Some(recipe) = self.recipe() {
            return recipe.parameters.clone();
        }
        let mut params = Params::new();
        for (name, text) in self.task.parameters().into_iter().chain(self.shape.parameters()) {
            // For a parameter that was not set, XGBoost writes a value that is out of range, so an error is ignored.
            let _ = params.set(name, text);
        }
        params.recipe(self.task.objective, &[])
    }
}
