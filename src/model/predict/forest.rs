//! A model's trees in the layouts that the scoring kernels take. They are built once, on first use.

use std::sync::Arc;

use arrowwood_kernels::bitmask_forest::BitmaskForest;
use arrowwood_kernels::forest::{self, FlatForest};
use arrowwood_kernels::shap::Paths;

use super::cells::CellReader;
use super::unseen::UnseenCounts;
use crate::Model;
use crate::base::check::ValueCheck;
use crate::base::error::quoted_list;
use crate::base::feature::{Feature, FeatureKind};
use crate::base::fork::{FirstCall, Lazy};
use crate::ingest::{ColumnSpec, Conversions, Dictionary, Encoder, Quantity};
use crate::model::{SplitCondition, Tree};

/// Everything that prediction derives from a model and can reuse between calls.
///
/// The trees here do not number features as the model does. They number the *columns* of an encoded batch, which are
/// only the features that some split uses, followed by any base margins.
#[derive(Debug)]
pub(crate) struct CompiledForest {
    /// The index of the feature in each column, in ascending order.
    pub used_features: Vec<usize>,
    /// The columns whose features had no missing value in training.
    pub(super) complete_columns: Vec<usize>,
    pub(super) flat: FlatForest,
    /// Each output's intercept, as a margin.
    pub intercepts: Vec<f32>,
    /// The memory of the model together with `flat`.
    pub(super) model_bytes: usize,
    /// The most memory that `bitmasks` takes.
    pub(super) bitmask_bytes: usize,
    /// The encoder for single batches, which would otherwise index the categories on each call.
    pub(super) encoder: Encoder,
    /// How the values of single batches and rows are converted.
    pub conversions: Conversions,
    pub(super) warned: Warned,
    pub(super) unseen: UnseenCounts,
    /// A reader of single cells for each column.
    readers: Lazy<Arc<[CellReader]>>,
    /// The layout for scoring many rows at once, or `None` if the trees do not allow it.
    bitmasks: Lazy<Option<BitmaskForest>>,
    /// The paths from each root to each leaf, which SHAP needs.
    paths: Lazy<Paths>,
    /// The memory that `paths` takes, which is known before they are extracted.
    path_bytes: Lazy<usize>,
}

/// The warnings that single batches draw only once for each model.
#[derive(Debug, Default)]
pub(super) struct Warned {
    pub unseen_categories: FirstCall,
    pub unnamed_categories: FirstCall,
    #[cfg(feature = "datafusion")]
    pub missing_in_query: FirstCall,
}

impl CompiledForest {
    fn new(model: &Model) -> Self {
        let mut is_used = vec![false; model.features.len()];
        for (_, split) in model.trees.iter().flat_map(Tree::splits) {
            is_used[split.feature as usize] = true;
        }
        let used: Vec<usize> = (0..is_used.len()).filter(|&feature| is_used[feature]).collect();

        let nodes = model.trees.iter().map(|tree| tree.nodes.len()).sum();
        let values = model.trees.iter().map(|tree| tree.values.len()).sum();
        let mut flat = FlatForest::with_capacity(nodes, values);
        let mut bitmask_bytes = 0;
        for tree in &model.trees {
            let depth = tree.depth();
            let set_sizes = tree.category_sets().map(|(_, codes)| codes.len());
            bitmask_bytes += BitmaskForest::tree_bytes(tree.nodes.len(), depth, set_sizes);
            push_tree(&mut flat, tree, depth, &used);
        }
        Self {
            complete_columns: (0..used.len()).filter(|&column| model.is_complete(used[column])).collect(),
            flat,
            intercepts: model.task.base_margins(&model.base_score),
            model_bytes: model.scoring_bytes(),
            bitmask_bytes,
            encoder: Encoder::new(column_specs(model, &used)),
            conversions: Conversions::of_record(model.text_record()),
            warned: Warned::default(),
            unseen: UnseenCounts::new(model, &used),
            readers: Lazy::new(),
            bitmasks: Lazy::new(),
            paths: Lazy::new(),
            path_bytes: Lazy::new(),
            used_features: used,
        }
    }

    pub(super) fn unseen_categories(&self) -> Vec<(&str, u64)> {
        self.unseen.totals().map(|(column, count)| (&*self.encoder.specs[column].name, count)).collect()
    }

    pub(super) fn bitmasks(&self) -> Option<&BitmaskForest> {
        self.bitmasks.get_or_init(|| BitmaskForest::new(&self.flat)).as_ref()
    }

    /// The paths for SHAP, once [`Model::shap_paths`] has extracted them.
    pub(super) fn extracted_paths(&self) -> Option<&Paths> {
        self.paths.get()
    }

    pub(super) fn path_bytes(&self) -> usize {
        *self.path_bytes.get_or_init(|| Paths::size(&self.flat))
    }
}

fn push_tree(flat: &mut FlatForest, tree: &Tree, depth: usize, used_features: &[usize]) {
    flat.push_tree(tree.output, tree.width, depth, &tree.values);
    for node in &tree.nodes {
        let Some(split) = &node.split else {
            flat.push_leaf();
            continue;
        };
        // The kernels state a split by the rows that go right, and the model by those that go left.
        let goes_right = match &split.condition {
            SplitCondition::LessThan(threshold) => forest::SplitCondition::AtLeast(*threshold),
            SplitCondition::NotIn(codes) => forest::SplitCondition::In(codes),
        };
        let column = used_features.partition_point(|&feature| feature < split.feature as usize);
        flat.push_split(column as u32, goes_right, !split.default_left, split.left);
    }
}

impl Model {
    pub(crate) fn forest(&self) -> &CompiledForest {
        self.shared_forest()
    }

    pub(super) fn shared_forest(&self) -> &Arc<CompiledForest> {
        self.compiled.get_or_init(|| Arc::new(CompiledForest::new(self)))
    }

    /// A reader of single cells for each column of an encoded batch. They are built on first use.
    pub(crate) fn cell_readers(&self) -> &Arc<[CellReader]> {
        let forest = self.forest();
        let reader = |spec: &ColumnSpec| CellReader::new(spec.clone(), &forest.conversions);
        forest.readers.get_or_init(|| forest.encoder.specs.iter().map(reader).collect())
    }

    /// The paths of all the trees, for SHAP. They are extracted on first use.
    pub(super) fn shap_paths(&self) -> &Paths {
        let forest = self.forest();
        forest.paths.get_or_init(|| Paths::new(&forest.flat, |tree, node| self.trees[tree].nodes[node].cover))
    }

    fn used_features(&self) -> impl Iterator<Item = &Feature> {
        self.forest().used_features.iter().map(|&feature| &self.features[feature])
    }

    /// The names of the features that some split uses.
    pub(super) fn used_feature_names(&self) -> impl Iterator<Item = &str> {
        self.used_features().map(|feature| feature.name.as_str())
    }

    /// How to read the columns of an encoded batch. The specs have fresh dictionaries, so that each job notes its own
    /// unseen categories.
    pub(super) fn column_specs(&self) -> Vec<ColumnSpec> {
        column_specs(self, &self.forest().used_features)
    }

    /// The warning for categorical features of which the model knows only the codes, as in files before XGBoost 3.1.
    pub(super) fn unnamed_categories_warning(&self) -> Option<String> {
        let features = self.used_features().filter(|feature| feature.kind == FeatureKind::CategoryCodes);
        let features = quoted_list(features.map(|feature| &*feature.name));
        (!features.is_empty()).then(|| {
            format!("the model has no names for the categories of {features}, so the data must hold the codes (0, 1, …) that training used")
        })
    }
}

fn column_specs(model: &Model, used_features: &[usize]) -> Vec<ColumnSpec> {
    let missing = model.missing();
    let feature_spec = |&feature: &usize| {
        let Feature { name, kind } = &model.features[feature];
        let dictionary = match kind {
            FeatureKind::Categorical(categories) => {
                Some(Arc::new(Dictionary::closed(categories).pooled_if(model.is_pooled(feature))))
            }
            _ => None,
        };
        let quantity = match kind {
            FeatureKind::Temporal(_) => Quantity::Time,
            FeatureKind::CategoryCodes => Quantity::Code,
            _ => Quantity::Number,
        };
        ColumnSpec { dictionary, quantity, clock: kind.clock(), missing, ..ColumnSpec::new(name) }
    };
    let base_margin_spec = |name: &String| match model.exposure_column() {
        Some(_) => ColumnSpec::for_exposures(name, model.task.base_margins(&model.base_score)[0]),
        None => ColumnSpec::checked(name, ValueCheck::base_margin()),
    };
    used_features
        .iter()
        .map(feature_spec)
        .chain(model.base_margin_columns().iter().map(base_margin_spec))
        .collect()
}
