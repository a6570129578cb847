//! Advises a budget for a job that runs out of memory before its rows are binned.
//!
//! The classes and categories are not known by then, and they can dominate the memory. So they are judged from a sample
//! of the rows, which is read only after the job has failed.

use super::MemoryEstimate;
use crate::base::feature::Feature;
use crate::ingest::{Input, InputFootprint, InputSampler, Kind};
use crate::runtime::{Allowance, Context};
use crate::train::Settings;
use crate::{Error, ErrorKind};

/// Numbers that the sample lacks may be this many times as large as its largest.
const SAMPLE_MARGIN: f64 = 1.1;

/// What is known of a job before its rows are binned.
pub(in crate::train) struct Outlook<'a> {
    estimate: MemoryEstimate,
    /// The memory that each open input holds.
    held: Vec<InputFootprint>,
    sampler: InputSampler,
    /// The features of the model that is continued.
    earlier_features: &'a [Feature],
    /// The label, if its classes may decide the number of outputs.
    label: Option<MaybeCategorical>,
    features: Vec<MaybeCategorical>,
}

/// A column that is categorical, or may turn out to be.
struct MaybeCategorical {
    name: String,
    /// If this is false, the column is categorical only if the sample has words in it.
    is_certain: bool,
}

impl<'a> Outlook<'a> {
    pub fn new(
        estimate: &MemoryEstimate,
        held: Vec<InputFootprint>,
        training: &Input,
        settings: &'a Settings,
        features: &[&str],
    ) -> Self {
        let roles = &settings.roles;
        let maybe_categorical = |name: &str| {
            let is_certain = match training.usable_column("feature", name).ok()?.kind(true).ok()? {
                _ if roles.is_categorical(name) => true,
                Kind::Text => true,
                // A column of a text file has no kind until the file has been read.
                Kind::Null => false,
                _ => return None,
            };
            Some(MaybeCategorical { name: name.into(), is_certain })
        };
        let label = match (estimate.params.objective, &roles.labels[..]) {
            (Some(objective), [label]) if objective.is_multiclass() => {
                Some(MaybeCategorical { name: label.clone(), is_certain: true })
            }
            (None, [label]) => maybe_categorical(label),
            _ => None,
        };
        Self {
            estimate: estimate.clone(),
            held,
            features: features.iter().copied().filter_map(maybe_categorical).collect(),
            sampler: training.sampler(),
            earlier_features: settings.init.as_deref().map_or(&[][..], |model| &model.features),
            label,
        }
    }

    /// The memory that the open inputs would hold under `allowance`.
    pub fn held_bytes(&self, allowance: Allowance) -> usize {
        self.held.iter().map(|held| held.bytes(allowance)).sum()
    }

    /// Raises the budget that an error of memory advises, to allow for the classes and categories in a sample.
    pub fn advise(&self, context: &Context, error: Error) -> Error {
        if error.kind() != ErrorKind::Memory {
            return error;
        }
        let names: Vec<&str> =
            self.label.iter().chain(&self.features).map(|column| column.name.as_str()).collect();
        // If the sample cannot be read, the next run will report why.
        let Ok(sample) = self.sampler.sample(context, &names) else { return error };
        let categorical_values = |column: &MaybeCategorical| {
            sample.values(&column.name).filter(|values| column.is_certain || values.has_words)
        };

        let mut estimate = self.estimate.clone();
        let mut dictionaries = 0;
        // The categories of a model that is continued count whether or not the rows have them.
        for feature in self.earlier_features.iter().filter(|feature| !feature.categories().is_empty()) {
            let count = feature.categories().len();
            dictionaries += estimate.add_categories(count, feature.scoring_bytes(), feature.padding_bytes());
        }
        estimate.set_training_rows(sample.total_rows);
        if let Some(values) = self.label.as_ref().and_then(categorical_values) {
            estimate.outputs = estimate.outputs.max(sample.estimate_classes(values));
        }
        for values in self.features.iter().filter_map(categorical_values) {
            let (count, bytes) = sample.estimate_categories(values, estimate.binning.max_categories);
            let padding = match values.has_words {
                true => 0,
                false => Feature::padding_bytes_up_to(values.max)
                    .max(Feature::padding_bytes_up_to(SAMPLE_MARGIN * values.max)),
            };
            dictionaries += estimate.add_categories(count, bytes, padding);
        }
        error.advising_at_least(context.budget_for(|allowance| {
            estimate.sufficient_bytes(allowance).saturating_add(self.held_bytes(allowance) + dictionaries)
        }))
    }
}

impl MemoryEstimate {
    /// Allows for a feature of `count` categories, and returns the memory for its dictionary.
    ///
    /// The categories take `bytes`, and their list in the model file takes `padding` more.
    fn add_categories(&mut self, count: usize, bytes: usize, padding: usize) -> usize {
        self.categories.add(count, self.params.max_cat_threshold, self.round().leaf_width);
        self.layout.add_categories(count);
        self.feature_bytes += bytes + padding;
        // A dictionary reserves an eighth more than it holds.
        bytes + bytes / 8
    }
}
