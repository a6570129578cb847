//! A trained model: its trees, features and metadata. Nothing here needs the training code.
//!
//! | Module | Job |
//! |---|---|
//! | [`tree`] | One tree, with real thresholds |
//! | [`metadata`] | What arrowwood records beyond XGBoost's fields |
//! | [`category_codes`] | The numbering of categories in memory and in a file |
//! | [`ordered`] | Features whose categories have an order |
//! | [`edit`] | Models that are made from another: some of its rounds, or its trees under another description |
//! | [`mod@file`] | Saving and loading, in XGBoost's JSON and UBJSON |
//! | [`export`] | Writing for another runtime |
//! | [`predict`] | Scoring rows |
//! | [`inspect`] | Showing a model to people |

mod category_codes;
mod edit;
mod export;
mod file;
pub(crate) mod inspect;
mod metadata;
mod ordered;
mod pooled;
pub(crate) mod predict;
mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::edit::ModelHeader;
pub use self::export::ExportFormat;
use self::file::FileDetails;
pub(crate) use self::file::LoadLimit;
pub use self::file::ModelFormat;
pub(crate) use self::file::{OldestReader, ParseState, document, tree_file, ubjson};
use self::metadata::ATTRIBUTE;
pub use self::metadata::{Curve, RoundMetric};
pub(crate) use self::metadata::{Decay, LatestHoldout, ModelMetadata, RateSpan, Recipe, class_count};
use self::predict::CompiledForest;
pub(crate) use self::tree::{Node, Split, SplitCondition, Tree};
use crate::base::error::quoted;
use crate::base::feature::Feature;
use crate::base::fork::Lazy;
use crate::base::named::Named;
use crate::base::option_names::FEATURES;
use crate::base::round_shape::RoundShape;
use crate::loss::objective::LearningTask;
use crate::{Params, Result};

/// Boosted trees, with the names and kinds of their features. A model can be shared between threads.
///
/// ```
/// use std::sync::Arc;
/// use arrowwood::arrow_array::{ArrayRef, Float32Array, RecordBatch, StringArray};
/// use arrowwood::{Model, Params, Trainer};
///
/// let rows = RecordBatch::try_from_iter([
///     ("town", Arc::new(StringArray::from(vec!["a", "a", "b", "b"])) as ArrayRef),
///     ("price", Arc::new(Float32Array::from(vec![1.0, 2.0, 7.0, 8.0]))),
/// ])?;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("model.ubj");
/// Trainer::new(Params::new()).label("price").rounds(5).train(rows.clone())?.save(&path)?;
///
/// let model = Model::load(&path)?;
/// assert_eq!(model.predict(&rows)?.schema().field(0).name(), "prediction");
/// assert_eq!(model.importance()[0].feature, "town");
/// println!("{model}{}", model.tree_text(0)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) features: Vec<Feature>,
    /// Whether the features have names of their own. Otherwise they are called `f0`, `f1` and so on.
    pub(crate) has_names: bool,
    /// Whether the caller has listed the features. That confirms that a list's other items were left out of training.
    pub(crate) has_listed_features: bool,
    pub(crate) task: LearningTask,
    /// Each output's prediction before any tree.
    pub(crate) base_score: Vec<f32>,
    /// The trees of the first round, then those of the second, and so on.
    pub(crate) trees: Vec<Tree>,
    pub(crate) shape: RoundShape,
    /// The contents of the `arrowwood` attribute, which a model from another program lacks.
    pub(crate) metadata: Option<ModelMetadata>,
    /// The file's other attributes.
    pub(crate) attributes: BTreeMap<String, String>,
    /// XGBoost's name for the type of each feature, if a file or a caller has given those. The list may be empty.
    pub(crate) feature_types: Option<Vec<String>>,
    /// Set if the model was loaded from a file.
    pub(crate) file_details: Option<Arc<FileDetails>>,
    /// The trees in the layout for scoring, built on first use. A change to the trees or features must reset this.
    pub(crate) compiled: Lazy<Arc<CompiledForest>>,
}

impl Model {
    /// The features' names, in the order that the trees number them.
    pub fn feature_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.features.iter().map(|feature| feature.name.as_str())
    }

    /// Whether the features have names of their own, and not just `f0`, `f1` and so on.
    pub fn has_feature_names(&self) -> bool {
        self.has_names
    }

    /// Names the features, in the order that the trees number them.
    ///
    /// Prediction matches columns by name, and a model trained on a plain matrix has only `f0`, `f1` and so on.
    pub fn with_feature_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let new_names: Vec<&str> = names.iter().map(String::as_str).collect();
        self.check_new_names(&new_names)?;
        // Parameters such as monotone constraints refer to features by name.
        if let Some(recipe) = self.metadata.as_mut().and_then(|metadata| metadata.recipe.as_mut()) {
            let renamed = self.features.iter().map(|feature| &*feature.name).zip(new_names.iter().copied());
            let params = Params::from_recipe(&recipe.parameters)?.with_renamed_features(&renamed.collect());
            recipe.parameters = params.recipe(self.task.objective, &new_names);
        }
        if let Some(metadata) = &mut self.metadata {
            let notations = std::mem::take(&mut metadata.text.columns).into_iter();
            let renamed: HashMap<&str, &str> =
                self.features.iter().map(|feature| &*feature.name).zip(new_names).collect();
            let new_name = |name: String| renamed.get(&*name).map_or(name, |&new| new.into());
            metadata.text.columns = notations.map(|(name, notation)| (new_name(name), notation)).collect();
        }
        for (feature, name) in self.features.iter_mut().zip(names) {
            feature.name = name;
        }
        Ok(Self { has_names: true, has_listed_features: true, compiled: Lazy::new(), ..self })
    }

    fn check_new_names(&self, names: &[&str]) -> Result<()> {
        if names.len() != self.features.len() {
            bail!(
                Usage,
                "the model has {} features, but {} names were given; name each, in the order of training",
                self.features.len(),
                names.len()
            );
        }
        let mut distinct = HashSet::default();
        if let Some(name) = names.iter().find(|&&name| !distinct.insert(name)) {
            bail!(Usage, "two features would be named {}; give each its own name", quoted(name));
        }
        // Moving a name to another feature is nearly always the data's order of columns, given by mistake.
        for (old, &new) in self.feature_names().zip(names) {
            if self.has_names && old != new && distinct.contains(old) {
                let [old, new] = [old, new].map(quoted);
                bail!(
                    Usage,
                    "the model's {old} would become {new}, and another feature {old}; columns are matched by name, so leave out `{FEATURES}`"
                );
            }
        }
        Ok(())
    }

    /// For each feature, its categories in the order of their codes. A numeric feature has none.
    pub fn categories(&self) -> impl ExactSizeIterator<Item = &[String]> {
        self.features.iter().map(Feature::categories)
    }

    /// The types that the model's file lists.
    pub(crate) fn feature_types(&self) -> Vec<&str> {
        let type_of = |feature: &Feature| if feature.is_categorical() { "c" } else { "float" };
        match &self.feature_types {
            Some(types) => types.iter().map(String::as_str).collect(),
            // XGBoost lists no types for a plain numeric matrix either.
            None if !self.has_names && !self.features.iter().any(Feature::is_categorical) => Vec::new(),
            None => self.features.iter().map(type_of).collect(),
        }
    }

    /// The objective's name.
    pub fn objective(&self) -> &str {
        self.task.objective.name()
    }

    /// The number of margins that each row has.
    pub fn outputs(&self) -> usize {
        self.task.outputs
    }

    /// Each output's prediction before any tree.
    pub fn base_score(&self) -> &[f32] {
        &self.base_score
    }

    /// The key and the value of each attribute, such as `best_iteration`, in the order of the keys. The model file
    /// stores attributes as text.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.attributes.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The value of one [attribute](Self::attributes).
    pub fn attribute(&self, key: &str) -> Option<&str> {
        self.attributes.get(key).map(String::as_str)
    }

    /// Sets an [attribute](Self::attributes). The key `arrowwood` is reserved.
    pub fn with_attribute(mut self, key: &str, value: &str) -> Result<Self> {
        if key == ATTRIBUTE {
            bail!(Usage, "the attribute `{ATTRIBUTE}` is the model's own; choose another key");
        }
        self.attributes.insert(key.into(), value.into());
        Ok(self)
    }

    /// The number of boosting rounds. Only a file from another program can have rounds after the
    /// [best](Self::best_rounds).
    pub fn rounds(&self) -> usize {
        match self.uneven_rounds() {
            Some(starts) => starts.len() - 1,
            None => self.trees.len() / self.shape.trees(),
        }
    }

    /// The first tree of each round and then the number of trees, if the rounds do not all have the same shape.
    pub(crate) fn uneven_rounds(&self) -> Option<&[usize]> {
        self.file_details.as_ref()?.uneven_rounds.as_deref()
    }

    /// The index of a round's first tree. For `round == self.rounds()`, it is the number of trees.
    pub(crate) fn first_tree(&self, round: usize) -> usize {
        match self.uneven_rounds() {
            Some(starts) => starts[round],
            None => round * self.shape.trees(),
        }
    }

    /// How many rounds gave the best score, if early stopping was used. Prediction uses that many.
    pub fn best_rounds(&self) -> Option<usize> {
        let index: usize = self.attributes.get("best_iteration")?.parse().ok()?;
        (index < self.rounds()).then(|| index + 1)
    }

    /// How many rounds prediction uses by default.
    pub(crate) fn used_rounds(&self) -> usize {
        self.best_rounds().unwrap_or(self.rounds())
    }

    /// Drops the trees that prediction does not use by default.
    pub(crate) fn drop_unused_rounds(&mut self) {
        self.trees.truncate(self.first_tree(self.used_rounds()));
        self.compiled = Lazy::new();
    }

    /// The memory that the model takes, together with the copies of its trees and categories that scoring makes.
    pub(crate) fn scoring_bytes(&self) -> usize {
        let curves: usize = self.metrics().iter().map(|curve| size_of_val(&curve.values[..])).sum();
        let trees: usize = self.trees.iter().map(Tree::scoring_bytes).sum();
        let features: usize = self.features.iter().map(Feature::scoring_bytes).sum();
        curves + trees + features
    }
}
