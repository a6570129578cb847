//! A model in the layout of XGBoost 3.4.1.

use std::io;

use super::document::{Encoder, Storage};
use super::{ATTRIBUTE, Feature, Model, categories, tree_file};
use crate::named::Named;
use crate::objective::Objective;

pub(super) fn model(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    out.object(|out| {
        out.member("learner")?.object(|out| learner(out, model))?;
        out.member("version")?.integers(Storage::Untyped, &[3, 4, 1])
    })
}

fn learner(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    let ours = model.about.as_ref().map(serde_json::to_string).transpose()?;
    let others = model.attributes.iter().map(|(key, value)| (key.as_str(), value));
    out.member("attributes")?.strings(ours.iter().map(|text| (ATTRIBUTE, text)).chain(others))?;

    let named = &model.features[..if model.has_names { model.features.len() } else { 0 }];
    out.member("feature_names")?.array(named.iter(), |out, feature| out.text(&feature.name))?;
    let own_type = |feature: &Feature| if feature.is_categorical() { "c" } else { "float" };
    let types: Vec<&str> = match &model.as_read {
        Some(file) => file.feature_types.iter().map(String::as_str).collect(),
        None if !model.has_names && !model.features.iter().any(Feature::is_categorical) => Vec::new(),
        None => model.features.iter().map(own_type).collect(),
    };
    out.member("feature_types")?.array(types.into_iter(), |out, kind| out.text(kind))?;
    out.member("gradient_booster")?.object(|out| {
        out.member("model")?.object(|out| ensemble(out, model))?;
        out.member("name")?.text("gbtree")
    })?;

    let task = &model.task;
    let classes = if task.objective.is_multiclass() { task.outputs } else { 0 }.to_string();

    out.member("learner_model_param")?.strings([
        ("base_score", list(&model.base_score)),
        ("boost_from_average", model.as_read.as_ref().map_or("0", |file| &file.boost_from_average).into()),
        ("num_class", classes.clone()),
        ("num_feature", model.features.len().to_string()),
        ("num_target", if task.objective.is_multiclass() { 1 } else { task.outputs }.to_string()),
    ])?;
    if let Some(file) = &model.as_read {
        return out.member("objective")?.parsed(&file.objective);
    }
    out.member("objective")?.object(|out| {
        out.member("name")?.text(task.objective.name())?;
        let Some(block) = option_block(task.objective) else { return Ok(()) };
        let options = &task.options;
        out.member(block)?.strings(match task.objective {
            Objective::Softprob | Objective::Softmax => vec![("num_class", classes)],
            Objective::PseudoHuber => vec![("huber_slope", options.huber_slope.to_string())],
            Objective::Poisson => vec![("max_delta_step", options.max_delta_step.to_string())],
            Objective::Tweedie => vec![("tweedie_variance_power", options.tweedie_power.to_string())],
            Objective::Quantile => vec![("quantile_alpha", list(&options.levels))],
            Objective::Expectile => vec![("expectile_alpha", list(&options.levels))],
            Objective::Aft => vec![
                ("aft_loss_distribution", options.aft.distribution.name().into()),
                ("aft_loss_distribution_scale", options.aft.scale.to_string()),
            ],
            // The biases are not saved, and XGBoost would look for them.
            ranking if ranking.ranks() => vec![
                ("lambdarank_bias_norm", options.rank.bias_norm.to_string()),
                ("lambdarank_normalization", u8::from(options.rank.normalize).to_string()),
                ("lambdarank_num_pair_per_sample", options.rank.pairs.unwrap_or(u32::MAX).to_string()),
                ("lambdarank_pair_method", options.rank.pairing.name().into()),
                ("lambdarank_score_normalization", u8::from(options.rank.normalize_scores).to_string()),
                ("lambdarank_unbiased", "0".into()),
                ("ndcg_exp_gain", u8::from(options.rank.exponential_gain).to_string()),
            ],
            _ => vec![("scale_pos_weight", options.scale_pos_weight.to_string())],
        })
    })
}

fn list(numbers: &[f32]) -> String {
    format!("[{}]", numbers.iter().map(|number| format!("{number:E}")).collect::<Vec<_>>().join(","))
}

/// The block that holds an objective's parameters.
pub(super) fn option_block(objective: Objective) -> Option<&'static str> {
    Some(match objective {
        Objective::SquaredLogError | Objective::AbsoluteError | Objective::Hinge | Objective::Cox => {
            return None;
        }
        Objective::Softprob | Objective::Softmax => "softmax_multiclass_param",
        Objective::PseudoHuber => "pseudo_huber_param",
        Objective::Poisson => "poisson_regression_param",
        Objective::Tweedie => "tweedie_regression_param",
        Objective::Quantile => "quantile_loss_param",
        Objective::Expectile => "expectile_loss_param",
        Objective::Aft => "aft_loss_param",
        Objective::Pairwise | Objective::Ndcg | Objective::Map => "lambdarank_param",
        _ => "reg_loss_param",
    })
}

fn ensemble(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    out.member("cats")?.object(|out| categories::write(out, model))?;
    out.member("gbtree_model_param")?.strings([
        ("num_parallel_tree", model.shape.parallel.to_string()),
        ("num_trees", model.trees.len().to_string()),
    ])?;
    out.member("iteration_indptr")?
        .counts(Storage::Untyped, (0..=model.rounds()).map(|round| model.first_tree(round)))?;
    out.member("tree_info")?.counts(Storage::Untyped, model.trees.iter().map(|tree| tree.output))?;
    out.member("trees")?.array(model.trees.iter().enumerate(), |out, (id, each)| {
        tree_file::write(out, each, id, model.features.len())
    })?;
    if model.trees.iter().any(|tree| tree.weight != 1.0)
        || model.as_read.as_ref().is_some_and(|file| file.has_weights)
    {
        out.member("weight_drop")?.array(model.trees.iter(), |out, tree| out.float(tree.weight))?;
    }
    Ok(())
}
