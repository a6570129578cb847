//! Handles the LibSVM indices that no row has.
//!
//! Such an index is a feature of the model, as it is in XGBoost. Training leaves it out, so that the cost of a job
//! follows the values that are present and not the largest index.

use foldhash::HashSet;

use super::roles::Roles;
use super::{Settings, init};
use crate::base::feature::{Feature, FeatureKind};
use crate::ingest::Input;
use crate::ingest::formats::libsvm::{feature_index, feature_name};
use crate::model::Tree;
use crate::runtime::Context;
use crate::tree::grow::FeatureConstraints;
use crate::{Model, Params, Result};

/// An allowance for each index: for its name while parameters are resolved, and at the end for its entry in the model.
const INDEX_BYTES: usize = 144;

/// The mapping between the features that are trained on and the model's features, which include the absent ones.
pub(super) struct AbsentFeatures {
    /// The LibSVM index of each of the model's features, in ascending order.
    indices: Vec<u32>,
    /// The position of each trained feature among the model's features.
    positions: Vec<usize>,
}

/// Adds to `input` the columns that the job needs even if no row has them: those that its options name, and those of
/// the model that it continues.
pub(super) fn admit_needed_columns(context: &Context, input: &mut Input, settings: &Settings) -> Result<()> {
    let Settings { roles, init, .. } = settings;
    let earlier_features = init.as_deref().into_iter().flat_map(Model::feature_names);
    if !input.is_sparse() {
        return input.expect_columns(context, earlier_features);
    }
    input.extend_indices(
        context,
        earlier_features.filter_map(feature_index).max().map_or(0, |last| last + 1),
    )?;
    let index_count = input.sparse.index_count();
    let named = roles
        .targets()
        .chain(roles.dividing_columns())
        .chain(roles.ordered.keys())
        .chain(&roles.features)
        .chain(&roles.drop)
        .chain(&roles.categorical);
    let named =
        named.map(String::as_str).filter(|name| feature_index(name).is_some_and(|index| index < index_count));
    input.expect_columns(context, named.chain(init.as_deref().into_iter().flat_map(init::needed_features)))
}

impl AbsentFeatures {
    /// Returns `None` if the model will have no features but the `trained` ones.
    pub fn new(input: &Input, roles: &Roles, trained: &[&str]) -> Option<Self> {
        if !input.is_sparse() || !roles.features.is_empty() {
            return None;
        }
        let not_features: HashSet<usize> = roles
            .targets()
            .chain(&roles.drop)
            .chain(roles.dividing_columns())
            .filter_map(|name| feature_index(name))
            .collect();
        let is_feature = |index: &usize| {
            !not_features.contains(index)
                && roles.inherited_features.as_ref().is_none_or(|names| names.contains(&feature_name(*index)))
        };
        let indices: Vec<u32> =
            (0..input.sparse.index_count()).filter(is_feature).map(|index| index as u32).collect();
        let position = |name: &&str| indices.binary_search(&(feature_index(name)? as u32)).ok();
        let positions: Vec<usize> = trained.iter().map(position).collect::<Option<_>>()?;
        (positions.len() < indices.len()).then_some(Self { indices, positions })
    }

    /// The memory for listing all the model's features.
    pub fn bytes(&self) -> usize {
        self.model_feature_count() * INDEX_BYTES
    }

    pub fn model_feature_count(&self) -> usize {
        self.indices.len()
    }

    /// Whether the model will have a feature of this name.
    pub fn is_model_feature(&self, name: &str) -> bool {
        feature_index(name).is_some_and(|index| self.indices.binary_search(&(index as u32)).is_ok())
    }

    pub fn model_feature_names(&self) -> impl Iterator<Item = String> {
        self.indices.iter().map(|&index| feature_name(index as usize))
    }

    /// Resolves the constraints of the trained features. Parameters number the features as the model does.
    pub fn constraints(&self, params: &Params) -> Result<FeatureConstraints> {
        let names: Vec<String> = self.model_feature_names().collect();
        Ok(FeatureConstraints::new(params, &Vec::from_iter(names.iter().map(String::as_str)))?
            .renumbered(&Vec::from_iter(self.positions.iter().copied().map(Some))))
    }

    /// Turns a value for each `trained` feature into one for each of the model's. The others get `absent`.
    pub fn expand<T: Clone>(&self, trained: Vec<T>, absent: T) -> Vec<T> {
        let mut all = vec![absent; self.model_feature_count()];
        self.place(trained, &mut all);
        all
    }

    /// Returns the model's features, given the `trained` ones, and renumbers the splits of `trees` to match.
    pub fn restore(
        &self,
        context: &Context,
        trained: Vec<Feature>,
        trees: &mut [Tree],
    ) -> Result<Vec<Feature>> {
        let _memory = context.store.reserve("the list of features", self.bytes())?;
        let mut all: Vec<_> =
            self.model_feature_names().map(|name| Feature { name, kind: FeatureKind::Numeric }).collect();
        self.place(trained, &mut all);
        for node in trees.iter_mut().flat_map(|tree| &mut tree.nodes) {
            if let Some(split) = &mut node.split {
                split.feature = self.positions[split.feature as usize] as u32;
            }
        }
        Ok(all)
    }

    /// Moves the value of each trained feature to that feature's position in `all`.
    fn place<T>(&self, trained: Vec<T>, all: &mut [T]) {
        for (&position, value) in self.positions.iter().zip(trained) {
            all[position] = value;
        }
    }
}
