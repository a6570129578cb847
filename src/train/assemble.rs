//! Assembles the model from the finished rounds, the starting model, and what the job knows of its columns.

use std::collections::{BTreeMap, BTreeSet};

use super::Settings;
use super::dart::Dropout;
use super::job::{BinnedColumns, Job};
use super::split::SplitRule;
use super::state::BestRound;
use crate::base::clock::Clock;
use crate::base::feature::{Feature, FeatureKind};
use crate::ingest::columns::nested::LongerList;
use crate::ingest::formats::libsvm;
use crate::model::{Curve, Decay, LatestHoldout, ModelMetadata, Recipe, Tree};
use crate::runtime::Context;
use crate::{Model, Result};

/// What the training rows have shown about a feature.
#[derive(Clone, Copy, Default)]
struct FeatureFacts {
    /// Whether the feature had no missing value.
    is_complete: bool,
    has_values: bool,
    is_pooled: bool,
}

impl Job<'_> {
    /// Builds the model from the new trees and curves. `best` is the round that early stopping chose, and `rows` is the number of training rows.
    pub fn into_model(
        self,
        base_score: Vec<f32>,
        (mut new_trees, curves): (Vec<Tree>, Vec<Curve>),
        best: Option<BestRound>,
        rows: u64,
    ) -> Result<Model> {
        let first_round = self.first_round();
        let Self { context, settings, columns, labels, estimate, left_out, .. } = self;
        let BinnedColumns { cuts, absent, earlier_trees, .. } = &*columns;
        let shape = estimate.round();
        let rounds = best.map_or(new_trees.len() / shape.trees(), |best| best.rounds);
        // The starting model is kept if no round was added, or if early stopping prefers it to every refreshed one.
        let keeps_start = rounds == 0 && (best.is_some() || !settings.params.refreshes());
        let unchanged = settings.init.as_deref().filter(|_| keeps_start);

        if new_trees.len() > rounds * shape.trees() {
            new_trees.truncate(rounds * shape.trees());
            // Under DART, the discarded rounds have reduced the weights of the trees that are kept.
            Dropout(settings).restore(&mut new_trees, first_round, shape.trees());
        }
        new_trees.iter_mut().for_each(Tree::fold_weight);
        let earlier_rounds = unchanged.map_or(first_round, Model::used_rounds);
        let mut trees = Vec::from_iter(earlier_trees.iter().take(earlier_rounds * shape.trees()).cloned());
        trees.append(&mut new_trees);

        let mut features = columns.features.clone();
        let mut facts = Vec::from_iter(cuts.iter().map(|cuts| FeatureFacts {
            is_complete: unchanged.is_some() || !cuts.has_missing(),
            has_values: cuts.density > 0.0,
            is_pooled: cuts.is_pooled(),
        }));
        if let Some(absent) = absent {
            facts = absent.expand(facts, FeatureFacts::default());
            features = absent.restore(context, features, &mut trees)?;
        }
        remove_features(&left_out, &mut features, &mut facts, &mut trees);
        make_categorical(context, &settings.roles.ordered, &mut features, &mut trees)?;

        let names: Vec<&str> = features.iter().map(|feature| &*feature.name).collect();
        // XGBoost requires its input to have a model's feature names, and its sparse matrices have none.
        let has_names = names.iter().enumerate().any(|(index, &name)| name != libsvm::feature_name(index));
        let mut text = columns.text.clone();
        text.columns.retain(|name, _| !left_out.contains(name) || settings.roles.time.as_ref() == Some(name));
        let starts_at_one =
            matches!(&facts[..], [first, second, ..] if !first.has_values && second.has_values);
        text.counts_from_one &= !has_names && (settings.init.is_some() || starts_at_one);
        let longer_lists = LongerList::among(columns.nested_columns.iter().cloned(), names.iter().copied());
        let recipe = match unchanged {
            Some(model) => model.recipe().cloned(),
            None => Some(Recipe {
                parameters: settings.recorded_params.recipe(labels.task.objective, &names),
                custom_objective: settings.custom.objective.is_some(),
                earlier_rates: settings.recorded_rates(earlier_rounds + rounds),
                rows,
                partly_used_lists: longer_lists.into_iter().map(|list| list.name).collect(),
                decay: settings
                    .roles
                    .time
                    .clone()
                    .zip(settings.roles.half_life.clone())
                    .map(|(time, half_life)| Decay { time, half_life }),
                latest_holdout: (settings.roles.time.clone().zip(settings.holdout))
                    .filter(|_| settings.roles.split == SplitRule::ByTime)
                    .map(|(time, share)| LatestHoldout { time, share, gap: settings.options.gap.clone() }),
            }),
        };
        // A round that cross-validation chose is not recorded, since its score is from other models.
        let recorded_best = best.filter(|_| !settings.has_folds());
        let metadata = ModelMetadata {
            pooled: (0..features.len()).filter(|&feature| facts[feature].is_pooled).collect(),
            classes: labels.classes,
            text,
            recipe,
            metrics: model_curves(settings, unchanged, curves, recorded_best),
            ..column_metadata(settings, &features, &facts)
        };
        let mut model = Model {
            file_details: None,
            feature_types: None,
            has_names,
            has_listed_features: false,
            features,
            shape,
            task: labels.task,
            base_score,
            trees,
            metadata: Some(metadata),
            attributes: model_attributes(settings, unchanged, recorded_best, earlier_rounds + rounds),
            compiled: Default::default(),
        };
        model.arrange_categories();
        Ok(model)
    }
}

/// Gives each [ordered feature](crate::model::ordered) its categories, and turns its thresholds into sets of them.
fn make_categorical(
    context: &Context,
    orders: &BTreeMap<String, Vec<String>>,
    features: &mut [Feature],
    trees: &mut [Tree],
) -> Result<()> {
    let mut counts = foldhash::HashMap::default();
    for (index, feature) in features.iter_mut().enumerate() {
        if let Some(order) = orders.get(&feature.name) {
            feature.kind = FeatureKind::Categorical(order.clone());
            counts.insert(index, order.len());
        }
    }
    let splits = trees.iter().flat_map(Tree::splits);
    let codes: usize = splits.filter_map(|(_, split)| counts.get(&(split.feature as usize))).sum();
    let _memory = context.store.reserve("the splits on ordered features", codes * size_of::<u32>())?;
    for tree in trees {
        tree.thresholds_to_sets(&counts);
    }
    Ok(())
}

/// Removes the features with these `names`, which no tree uses, and renumbers the others in `trees`.
fn remove_features(
    names: &BTreeSet<String>,
    features: &mut Vec<Feature>,
    facts: &mut Vec<FeatureFacts>,
    trees: &mut [Tree],
) {
    let indices = Vec::from_iter((0..features.len()).filter(|&index| names.contains(&features[index].name)));
    let all = features.drain(..).zip(facts.drain(..));
    let kept = all.filter(|(feature, _)| !names.contains(&feature.name)).unzip();
    (*features, *facts) = kept;
    for split in trees.iter_mut().flat_map(|tree| &mut tree.nodes).filter_map(|node| node.split.as_mut()) {
        split.feature -= indices.partition_point(|&index| index < split.feature as usize) as u32;
    }
}

/// The model's learning curves, given those of the new rounds. `unchanged` is the starting model, if it is kept as it was.
fn model_curves(
    settings: &Settings,
    unchanged: Option<&Model>,
    mut curves: Vec<Curve>,
    best: Option<BestRound>,
) -> Vec<Curve> {
    if settings.params.refreshes() {
        if let Some(model) = unchanged {
            return model.metrics().into();
        }
    } else if let Some(model) = &settings.init {
        extend_curves(model, &mut curves, best);
    }
    curves
}

/// The starting model's XGBoost attributes, with those of early stopping brought up to date.
fn model_attributes(
    settings: &Settings,
    unchanged: Option<&Model>,
    best: Option<BestRound>,
    total_rounds: usize,
) -> BTreeMap<String, String> {
    let mut attributes = settings.init.as_deref().map(|model| model.attributes.clone()).unwrap_or_default();
    if unchanged.is_none() {
        attributes.retain(|key, _| !key.starts_with("best_"));
    }
    if let (Some(best), Some(last_round)) = (best, total_rounds.checked_sub(1)) {
        attributes.insert("best_iteration".into(), last_round.to_string());
        attributes.insert("best_score".into(), best.score.to_string());
    }
    attributes
}

/// The metadata that describes the columns.
fn column_metadata(settings: &Settings, features: &[Feature], facts: &[FeatureFacts]) -> ModelMetadata {
    let features_with = |clock| {
        (0..features.len()).filter(|&index| features[index].kind == FeatureKind::Temporal(clock)).collect()
    };
    let roles = &settings.roles;
    ModelMetadata {
        labels: roles.labels.clone(),
        weight: roles.weight.clone(),
        group: roles.group.clone(),
        base_margin: roles.base_margin.clone(),
        is_exposure: roles.is_exposure,
        ordered: (0..)
            .zip(features)
            .filter_map(|(index, it)| Some((index, roles.ordered.get(&it.name)?.clone())))
            .collect(),
        temporal: features_with(Clock::Instant),
        spans: features_with(Clock::Span),
        complete: ranges_where(features.len(), |feature| {
            facts[feature].is_complete
                && settings.init.as_deref().is_none_or(|model| model.is_complete(feature))
        }),
        missing: roles.missing.map(|number| number.to_string()),
        ..ModelMetadata::new()
    }
}

/// The half-open ranges of the indices below `count` for which `holds` is true.
fn ranges_where(count: usize, holds: impl Fn(usize) -> bool) -> Vec<[usize; 2]> {
    let mut ranges: Vec<[usize; 2]> = Vec::new();
    for index in (0..count).filter(|&index| holds(index)) {
        match ranges.last_mut() {
            Some([_, end]) if *end == index => *end += 1,
            _ => ranges.push([index, index + 1]),
        }
    }
    ranges
}

/// Starts each curve with the values of the starting model's rounds, or with NaN where that model has none.
fn extend_curves(model: &Model, curves: &mut [Curve], best: Option<BestRound>) {
    let rounds = model.rounds();
    let earlier: foldhash::HashMap<_, _> =
        model.metrics().iter().map(|old| ((old.set.clone(), old.metric.clone()), old)).collect();
    for curve in curves.iter_mut() {
        let old = earlier.get(&(curve.set.clone(), curve.metric.clone()));
        let values = old.and_then(|old| old.values.get(..rounds));
        curve.estimated_rounds = match curve.estimated_rounds {
            0 => old.map_or(0, |old| old.estimated_rounds.min(rounds)),
            new => rounds + new,
        };
        curve.values.splice(..0, values.map_or(vec![f64::NAN; rounds], <[f64]>::to_vec));
    }
    // If the model is kept as it was, the watched curve shows what it scored on this job's rows.
    if let Some(BestRound { rounds: 0, score }) = best
        && let Some(watched) = curves.last_mut()
        && let Some(last_round) = rounds.checked_sub(1)
    {
        watched.values[last_round] = score;
    }
}
