//! Models that are made from another: some of its rounds, or its trees under another description.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Model, ModelMetadata, RateSpan};
use crate::Result;
use crate::base::error::quoted;
use crate::ingest::formats::libsvm;

/// The parts of a model that XGBoost's `Booster` lets its user replace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelHeader {
    /// The features' names, unless they have none.
    feature_names: Option<Vec<String>>,
    /// XGBoost's names for the features' types. An empty list says nothing about them.
    feature_types: Vec<String>,
    attributes: BTreeMap<String, String>,
    /// The columns that scoring takes base margins from.
    base_margin: Vec<String>,
}

impl Model {
    /// A model of these `rounds` alone, in the order given, with the same intercepts. It has no learning curves and no best
    /// round.
    ///
    /// ```
    /// use arrowwood::{Params, Trainer};
    ///
    /// let model = Trainer::new(Params::new()).label("late").rounds(6).train("examples/flights.parquet")?;
    /// assert_eq!(model.slice((1..6).step_by(2))?.rounds(), 3);
    /// # Ok::<(), arrowwood::Error>(())
    /// ```
    pub fn slice(&self, rounds: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut metadata = self.metadata.clone();
        let old_rates = self.recipe().map_or(&[][..], |recipe| &recipe.earlier_rates);
        let usual_rate = crate::Params::from_recipe(&self.parameters())?.learning_rate;
        let (mut trees, mut starts, mut rates) = (Vec::new(), vec![0], Vec::<RateSpan>::new());
        for round in rounds {
            if round >= self.rounds() {
                bail!(Usage, "there is no round {round}; the model has {}, counted from 0", self.rounds());
            }
            let rate = old_rates.iter().find(|span| round < span.end).map_or(usual_rate, |span| span.rate);
            rates.pop_if(|last| last.rate == rate);
            rates.push(RateSpan { end: starts.len(), rate });
            trees.extend_from_slice(&self.trees[self.first_tree(round)..self.first_tree(round + 1)]);
            starts.push(trees.len());
        }
        rates.pop_if(|last| last.rate == usual_rate);
        if let Some(metadata) = &mut metadata {
            metadata.metrics.clear();
            metadata.recipe.iter_mut().for_each(|recipe| recipe.earlier_rates.clone_from(&rates));
        }
        let mut file_details = self.file_details.clone();
        if let Some(details) = file_details.as_mut().filter(|details| details.uneven_rounds.is_some()) {
            Arc::make_mut(details).uneven_rounds = Some(starts);
        }
        let mut attributes = self.attributes.clone();
        attributes.retain(|key, _| !key.starts_with("best_"));
        Ok(Self {
            features: self.features.clone(),
            feature_types: self.feature_types.clone(),
            task: self.task.clone(),
            base_score: self.base_score.clone(),
            trees,
            metadata,
            attributes,
            file_details,
            compiled: Default::default(),
            ..*self
        })
    }

    pub(crate) fn header(&self) -> ModelHeader {
        ModelHeader {
            feature_names: self.has_names.then(|| self.feature_names().map(String::from).collect()),
            feature_types: self.feature_types().into_iter().map(String::from).collect(),
            attributes: self.attributes.clone(),
            base_margin: self.base_margin_columns().into(),
        }
    }

    pub(crate) fn with_header(mut self, header: ModelHeader) -> Result<Self> {
        let ModelHeader { feature_names, feature_types, attributes, base_margin } = header;
        if feature_names != self.header().feature_names {
            // The names are given by position, so one may well move to another feature.
            self.has_names = false;
            let has_names = feature_names.is_some();
            let numbered = || (0..self.features.len()).map(libsvm::feature_name).collect();
            let names = feature_names.unwrap_or_else(numbered);
            self = Self { has_names, ..self.with_feature_names(names)? };
        }
        self.set_feature_types(feature_types)?;
        if base_margin != self.base_margin_columns() {
            if self.exposure_column().is_some() {
                bail!(
                    Usage,
                    "the model needs each row's exposure, and takes no base margins; score it with `Model.predict`"
                );
            }
            self.metadata.get_or_insert_with(ModelMetadata::new).base_margin = base_margin;
            self.compiled = Default::default();
        }
        self.attributes.clear();
        attributes.iter().try_fold(self, |model, (key, value)| model.with_attribute(key, value))
    }

    /// Refuses `types` that would make a reader of the file take categories for numbers, or numbers for categories.
    fn set_feature_types(&mut self, types: Vec<String>) -> Result<()> {
        if types.is_empty() {
            self.feature_types =
                (!self.features.iter().any(|feature| feature.is_categorical())).then_some(types);
            return Ok(());
        }
        if types.len() != self.features.len() {
            bail!(
                Usage,
                "the model has {} features, but {} types were given; give one for each",
                self.features.len(),
                types.len()
            );
        }
        let mut typed = self.features.iter().zip(&types);
        if let Some((feature, name)) =
            typed.find(|(feature, name)| feature.is_categorical() != (*name == "c"))
        {
            bail!(
                Usage,
                "the feature {} was not trained as the type {}; keep `c` for the categorical features",
                quoted(&feature.name),
                quoted(name)
            );
        }
        self.feature_types = Some(types);
        Ok(())
    }
}
