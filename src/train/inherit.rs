//! What a job takes over from an earlier model: its parameters, its columns' roles, and its way of reading them.
//!
//! Whatever the caller has given overrides the model.

use std::collections::BTreeMap;

use super::roles::{Roles, classifies};
use super::{Settings, auto, checkpoint};
use crate::base::named::Named;
use crate::base::option_names::{GROUP, INIT, ROUNDS, WEIGHT};
use crate::ingest::could_be_value;
use crate::loss::metric::Metric;
use crate::loss::objective::Objective;
use crate::model::{RateSpan, Tree};
use crate::params::DART_PARAMETERS;
use crate::{Model, Params, Result};

/// The parameters that only choose splits, and so have no effect on a refresh.
const SPLIT_PARAMETERS: &[&str] = &[
    "max_leaves",
    "tree_method",
    "sample_rows",
    "colsample_bytree",
    "colsample_bylevel",
    "colsample_bynode",
    "feature_weights",
];

/// Completes `settings` from the `init` model, which is continued or refreshed. Without one, it completes them from the
/// `replaced` model, whose trees are not kept.
pub(super) fn inherit(settings: &mut Settings, init: Option<Model>, replaced: Option<Model>) -> Result<()> {
    if let Some(mut model) = init {
        inherit_to_continue(settings, &mut model)?;
        settings.init = Some(model.into());
    } else if let Some(model) = replaced {
        inherit_to_retrain(settings, &model)?;
    }
    // An empty name or NaN has now done its job of overriding what the model records, and means none.
    let roles = &mut settings.roles;
    roles.unweighted = roles.weight.take_if(|name| name.is_empty()).is_some();
    roles.ungrouped = roles.group.take_if(|name| name.is_empty()).is_some();
    roles.missing = roles.missing.filter(|number| !number.is_nan());
    roles.half_life.take_if(|text| text.is_empty());
    if roles.is_exposure {
        settings.params.objective.get_or_insert(Objective::Poisson);
    }

    settings.recorded_params = settings.params.clone();
    if let Some(model) = &settings.init
        && settings.params.refreshes()
    {
        describe_refreshed_trees(&mut settings.params, model)?;
    }
    Ok(())
}

/// Completes the settings of a job that keeps the trees of `model`.
fn inherit_to_continue(settings: &mut Settings, model: &mut Model) -> Result<()> {
    check_fits_kept_trees(settings, model)?;
    // A job that an older release started without inheriting is finished as it was started.
    let inherits_recipe = !settings.checkpoint.as_deref().is_some_and(checkpoint::predates_recipes);
    if settings.params.refreshes() {
        settings.rounds = rounds_to_refresh(settings.options.rounds, model)?;
    } else if inherits_recipe {
        model.drop_unused_rounds();
    }
    if model.task.objective.is_multiclass() && model.classes().is_empty() {
        settings.params.num_class.get_or_insert(model.task.outputs);
    }
    settings.params.objective = Some(model.task.objective);
    if !inherits_recipe {
        let round_shape = model.shape.parameters().into_iter().map(|(name, text)| (name.into(), text));
        return settings.params.inherit(&round_shape.collect());
    }

    // A refresh at a given learning rate applies that rate to every round.
    let replaces_rates = settings.params.refreshes() && settings.params.is_given("learning_rate");
    let mut recipe = model.parameters();
    recipe.remove("base_score");
    inherit_params(&mut settings.params, model, recipe)?;
    inherit_roles(&mut settings.roles, model, true);
    if !replaces_rates {
        settings.earlier_rates = earlier_rates(model, settings.params.learning_rate)?;
    }
    // Each label keeps its output, whatever the order in which the caller names the labels.
    let recorded = model.label_columns();
    let given = &settings.roles.labels;
    if recorded.len() == given.len() && recorded.iter().all(|name| given.contains(name)) {
        settings.roles.labels = recorded.into();
    }
    Ok(())
}

/// A refresh covers the rounds that prediction uses, unless the caller has `given` another number.
fn rounds_to_refresh(given: Option<usize>, model: &Model) -> Result<usize> {
    let available = model.rounds();
    match given {
        None => Ok(model.used_rounds()),
        Some(given) if given <= available => Ok(given),
        Some(given) => {
            bail!(Usage, "`{ROUNDS}` is {given}, but the model to update has {available}; leave it out")
        }
    }
}

/// The learning rates of the rounds of `model`. Its last rounds are left out if they have the job's own `learning_rate`.
pub(super) fn earlier_rates(model: &Model, learning_rate: f32) -> Result<Vec<RateSpan>> {
    let Some(recipe) = model.recipe() else { return Ok(Vec::new()) };
    let end = model.rounds();
    let mut spans: Vec<_> =
        recipe.earlier_rates.iter().map(|&span| RateSpan { end: span.end.min(end), ..span }).collect();
    let latest_rate = Params::from_recipe(&recipe.parameters)?.learning_rate;
    if latest_rate != learning_rate {
        spans.push(RateSpan { end, rate: latest_rate });
    }
    Ok(spans)
}

/// Completes the settings of a job that trains afresh by the recipe of `model`. Nothing is inherited from a model of
/// other labels.
fn inherit_to_retrain(settings: &mut Settings, model: &Model) -> Result<()> {
    let is_same_task = match (model.label_columns(), &settings.roles.labels[..]) {
        ([], _) => model.has_names,
        (recorded, given) => given.is_empty() || given == recorded,
    };
    if !is_same_task {
        return Ok(());
    }
    check_custom_objective(settings, model)?;
    let Roles { features, drop, .. } = &settings.roles;
    let is_kept = |name: &str| {
        !drop.iter().any(|other| other == name)
            && (features.is_empty() || features.iter().any(|other| other == name))
    };
    let earlier_objective = model.task.objective;
    let mut recipe =
        Params::from_recipe(&model.parameters())?.for_features(is_kept).recipe(earlier_objective, &[]);

    // These two objectives follow from the number of classes, which may change, so the job infers its own. A softmax
    // over two classes is never inferred, so the caller must have chosen it.
    let was_inferred = !model.classes().is_empty()
        && matches!(earlier_objective, Objective::BinaryLogistic | Objective::Softprob)
        && !(model.task.outputs == 2 && earlier_objective.is_multiclass());
    if !was_inferred {
        settings.params.objective.get_or_insert(earlier_objective);
    }
    let is_classification = settings.params.objective.is_none_or(classifies);
    if settings.params.objective.is_some_and(|objective| objective != earlier_objective) {
        for (name, _) in model.task.parameters() {
            recipe.remove(name);
        }
        recipe.remove("base_score");
    }
    recipe.retain(|name, _| !(settings.is_auto && auto::CHOSEN_PARAMETERS.contains(&name.as_str())));
    inherit_params(&mut settings.params, model, recipe)?;
    inherit_roles(&mut settings.roles, model, is_classification);

    // Two classes are only out of sorted order if the caller chose the positive one.
    if let [negative, positive] = model.classes()
        && is_classification
        && negative > positive
        && model.task.outputs == 1
    {
        settings.roles.positive.get_or_insert_with(|| positive.clone());
    }
    // Under early stopping the model's rounds are an outcome, and would cap each later model at the one before.
    if settings.options.rounds.is_none() && settings.early_stopping.is_none() {
        settings.rounds = model.used_rounds();
    }
    Ok(())
}

/// Refuses parameters that contradict the trees of `model`, which the job keeps.
fn check_fits_kept_trees(settings: &Settings, model: &Model) -> Result<()> {
    let params = &settings.params;
    if let Some(objective) = params.objective
        && objective != model.task.objective
    {
        bail!(
            Usage,
            "the objective is `{}`, but that of the model to continue is `{}`; make them agree, or leave out `{INIT}`",
            objective.name(),
            model.objective()
        );
    }
    if model.uneven_rounds().is_some() {
        bail!(Model, "the rounds of the model to continue differ in their trees; leave out `{INIT}`");
    }
    // One given score stands for every output.
    if !params.base_score.iter().cycle().zip(&model.base_score).all(|(given, recorded)| given == recorded) {
        bail!(Usage, "`base_score` comes from the model to continue; leave it out");
    }
    if params.refreshes() && params.drops_trees() {
        bail!(
            Usage,
            "`rate_drop` and `one_drop` cannot be kept to under `process_type=update`; leave them out"
        );
    }
    if !model.trees.is_empty() {
        check_round_shape(params, model)?;
    }
    check_custom_objective(settings, model)
}

/// Refuses parameters that would give the new rounds other trees than each round of `model` has.
fn check_round_shape(params: &Params, model: &Model) -> Result<()> {
    let given = params.given_for_model();
    for (name, recorded) in model.shape.parameters() {
        if let Some(given) = given.get(name)
            && !Params::is_same_value(name, Some(given), Some(&recorded))
        {
            bail!(
                Usage,
                "`{name}` is {given}, but that of the model to continue is {recorded}; make them agree, or leave out `{INIT}`"
            );
        }
    }
    Ok(())
}

/// A model file cannot hold a function, so the caller must give a custom objective again or choose a built-in one.
fn check_custom_objective(settings: &Settings, model: &Model) -> Result<()> {
    let was_custom = model.recipe().is_some_and(|recipe| recipe.custom_objective);
    if was_custom && settings.custom.objective.is_none() && settings.params.objective.is_none() {
        bail!(
            Usage,
            "the model to continue was trained with a custom objective; give it again, or set `objective={}` to go on with that loss",
            model.objective()
        );
    }
    Ok(())
}

/// Takes the parameters of `recipe`, and the metrics of `model`, where the caller has not given others.
fn inherit_params(params: &mut Params, model: &Model, mut recipe: BTreeMap<String, String>) -> Result<()> {
    recipe.remove("objective");
    let is_same_objective = params.objective.is_none_or(|objective| objective == model.task.objective);
    // A custom metric is recorded by its name alone. That name does not parse, so the metric is left out.
    let curves = model.metrics().iter().filter(|curve| curve.set == "train");
    let metrics: Vec<Metric> = curves.filter_map(|curve| curve.metric.parse().ok()).collect();
    let is_default = metrics == [model.task.objective.default_metric(&model.task.options)];
    if is_same_objective && !is_default && !metrics.is_empty() && !params.disable_default_eval_metric {
        recipe.insert("eval_metric".into(), Vec::from_iter(metrics.iter().map(Metric::to_string)).join(","));
    }
    params.inherit(&recipe)
}

/// Takes the roles that `model` records, where the caller has not given others. The model's classes only make the label
/// categorical if the job `is_classification`.
fn inherit_roles(roles: &mut Roles, model: &Model, is_classification: bool) {
    if roles.labels.is_empty() {
        roles.labels = model.label_columns().into();
        roles.labels_are_bounds = model.task.label_count() > model.task.outputs && !roles.labels.is_empty();
    }
    // A column that the caller has given another role does not keep its old one.
    let weight = model.weight_column().filter(|name| !roles.has_role(name));
    let group = model.group_column().filter(|name| !roles.has_role(name));
    for (option, column, recorded) in [(WEIGHT, &mut roles.weight, weight), (GROUP, &mut roles.group, group)]
    {
        if column.is_none()
            && let Some(name) = recorded
        {
            *column = Some(name.into());
            roles.inherited_roles.push((option, name.into()));
        }
    }
    if roles.base_margin.is_empty() {
        roles.base_margin = model.base_margin_columns().into();
        roles.is_exposure = model.exposure_column().is_some();
    }
    if let Some(decay) = model.recipe().and_then(|recipe| recipe.decay.as_ref())
        && roles.half_life.is_none()
    {
        roles.half_life = Some(decay.half_life.clone());
        roles.time.get_or_insert_with(|| decay.time.clone());
    }
    roles.missing = roles.missing.or(model.missing());
    roles.inherited_text = model.text_record().clone();
    roles.inherited_positions = model.feature_names().map(str::to_owned).zip(0..).collect();
    if roles.features.is_empty() {
        roles.inherited_features = Some(model.feature_names().map(str::to_owned).collect());
    }
    // A column is forced to be categorical only if some of its recorded categories are numbers or times. If they are all
    // words, numbers in that column are more likely the categories' codes, and must be refused.
    // A pooled feature lists only some of its categories, so it is always forced.
    for (index, feature) in model.features.iter().enumerate() {
        let name = &feature.name;
        let is_feature =
            !roles.drop.contains(name) && (roles.features.is_empty() || roles.features.contains(name));
        if let Some(order) = model.order_of(index).filter(|_| is_feature && !roles.categorical.contains(name))
        {
            roles.ordered.entry(name.clone()).or_insert_with(|| order.into());
        }
        if has_number_or_time(feature.categories()) || model.is_pooled(index) {
            roles.inherited_categorical.insert(feature.name.clone());
        }
    }
    if is_classification && has_number_or_time(model.classes()) {
        roles.inherited_categorical.extend(roles.labels.iter().cloned());
    }
}

fn has_number_or_time(categories: &[String]) -> bool {
    categories.iter().any(|category| could_be_value(category))
}

/// Makes the parameters of a refresh describe the trees of `model` as they are, because the memory plan follows from the
/// parameters.
fn describe_refreshed_trees(params: &mut Params, model: &Model) -> Result<()> {
    let depth = model.trees.iter().map(Tree::depth).fold(1, usize::max);
    params.set("max_depth", depth)?;
    params.reset(SPLIT_PARAMETERS)?;
    params.reset(DART_PARAMETERS)
}
