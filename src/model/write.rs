//! A model in the layout of XGBoost 3.4.1.

use std::io;

use super::document::{Encoder, Storage};
use super::{ATTRIBUTE, FeatureKind, Model, Node, Split, Test, Tree};
use crate::objective::Objective;
use crate::params::Named;

/// The parent of the root, and the feature of a pruned node.
pub(super) const NOBODY: i64 = i32::MAX as i64;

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
    out.member("feature_types")?.array(model.features.iter(), |out, feature| {
        out.text(if feature.kind == FeatureKind::Numeric { "float" } else { "c" })
    })?;
    out.member("gradient_booster")?.object(|out| {
        out.member("model")?.object(|out| ensemble(out, model))?;
        out.member("name")?.text("gbtree")
    })?;

    let task = &model.task;
    let classes = if task.objective.is_multiclass() { task.outputs } else { 0 }.to_string();

    out.member("learner_model_param")?.strings([
        ("base_score", list(&model.base_score)),
        ("boost_from_average", "0".into()),
        ("num_class", classes.clone()),
        ("num_feature", model.features.len().to_string()),
        ("num_target", if task.objective.is_multiclass() { 1 } else { task.outputs }.to_string()),
    ])?;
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
    out.member("cats")?.object(|out| categories(out, model))?;
    out.member("gbtree_model_param")?.strings([
        ("num_parallel_tree", model.shape.parallel.to_string()),
        ("num_trees", model.trees.len().to_string()),
    ])?;
    out.member("iteration_indptr")?
        .counts(Storage::Untyped, (0..=model.trees.len()).step_by(model.shape.trees()))?;
    out.member("tree_info")?.counts(Storage::Untyped, model.trees.iter().map(|tree| tree.output))?;
    out.member("trees")?
        .array(model.trees.iter().enumerate(), |out, (id, each)| tree(out, each, id, model.features.len()))?;
    if model.trees.iter().any(|tree| tree.weight != 1.0) {
        out.member("weight_drop")?.array(model.trees.iter(), |out, tree| out.float(tree.weight))?;
    }
    Ok(())
}

/// The names of the categories, by which XGBoost recodes a data frame.
fn categories(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    let mut lists: Vec<&[String]> = model.features.iter().map(|feature| feature.categories()).collect();
    if lists.iter().all(|names| names.is_empty()) {
        lists.clear();
    }
    let running_totals = |sizes: &mut dyn Iterator<Item = usize>| {
        let mut totals = vec![0];
        sizes.for_each(|size| totals.push(totals[totals.len() - 1] + size));
        totals.truncate(if totals.len() == 1 { 0 } else { totals.len() });
        totals
    };

    out.member("enc")?.array(lists.iter(), |out, names| {
        out.object(|out| {
            out.member("offsets")?
                .counts(Storage::I32, running_totals(&mut names.iter().map(String::len)))?;
            out.member("values")?.signed_bytes(names.concat().as_bytes())
        })
    })?;
    out.member("feature_segments")?
        .counts(Storage::I32, running_totals(&mut lists.iter().map(|names| names.len())))?;
    let order = |names: &&[String]| {
        let mut order: Vec<usize> = (0..names.len()).collect();
        order.sort_by(|&a, &b| {
            names[a].bytes().map(u8::cast_signed).cmp(names[b].bytes().map(u8::cast_signed))
        });
        order
    };
    out.member("sorted_idx")?.counts(Storage::I32, lists.iter().flat_map(order))
}

pub(crate) fn tree(out: &mut dyn Encoder, tree: &Tree, id: usize, features: usize) -> io::Result<()> {
    let floats = |value: fn(&Node) -> f32| tree.nodes.iter().map(value).collect::<Vec<_>>();
    let of_splits = |leaf: i64, value: fn(&Split) -> i64| {
        tree.nodes.iter().map(|node| node.split.as_ref().map_or(leaf, value)).collect::<Vec<_>>()
    };
    let mut parents = vec![if tree.width > 1 { -1 } else { NOBODY }; tree.nodes.len()];
    tree.splits().for_each(|(id, split)| parents[split.left as usize..][..2].fill(id as i64));
    let sizes = tree.sets().map(|(_, codes)| codes.len());
    let starts = sizes.clone().scan(0, |next, size| Some(std::mem::replace(next, *next + size)));
    let condition = |(id, node): (usize, &Node)| match node.split.as_ref().map(|split| &split.test) {
        Some(Test::Below(threshold)) => *threshold,
        None if tree.width == 1 => tree.values[id],
        _ => f32::from_bits(1),
    };
    let conditions: Vec<f32> = tree.nodes.iter().enumerate().map(condition).collect();
    // In place of a right child, a vector leaf has its row among the leaves' weights.
    let (mut rights, mut leaf_weights) = (of_splits(-1, |split| i64::from(split.left) + 1), Vec::new());
    let vector_leaves = (0..tree.nodes.len()).filter(|&id| tree.width > 1 && tree.nodes[id].split.is_none());
    for (row, id) in (0..).zip(vector_leaves) {
        rights[id] = row;
        leaf_weights.extend_from_slice(tree.values_of(id));
    }
    out.object(|out| {
        out.member("base_weights")?.floats(&tree.values)?;
        out.member("categories")?
            .counts(Storage::I32, tree.sets().flat_map(|(_, codes)| codes).map(|&code| code as usize))?;
        out.member("categories_nodes")?.counts(Storage::I32, tree.sets().map(|(id, _)| id))?;
        out.member("categories_segments")?.counts(Storage::I64, starts)?;
        out.member("categories_sizes")?.counts(Storage::I64, sizes)?;
        out.member("default_left")?
            .integers(Storage::U8, &of_splits(0, |split| split.default_left.into()))?;
        out.member("id")?.integer(id as i64)?;
        if tree.width > 1 {
            out.member("leaf_weights")?.floats(&leaf_weights)?;
        }
        out.member("left_children")?.integers(Storage::I32, &of_splits(-1, |split| split.left.into()))?;
        out.member("loss_changes")?
            .floats(&floats(|node| node.split.as_ref().map_or(0.0, |split| split.gain)))?;
        out.member("parents")?.integers(Storage::I32, &parents)?;
        out.member("right_children")?.integers(Storage::I32, &rights)?;
        out.member("split_conditions")?.floats(&conditions)?;
        out.member("split_indices")?.integers(Storage::I32, &of_splits(0, |split| split.feature.into()))?;
        out.member("split_type")?
            .integers(Storage::U8, &of_splits(0, |split| matches!(split.test, Test::Outside(_)).into()))?;
        out.member("sum_hessian")?.floats(&floats(|node| node.cover))?;
        out.member("tree_param")?.strings([
            ("num_deleted", "0".into()),
            ("num_feature", features.to_string()),
            ("num_nodes", tree.nodes.len().to_string()),
            ("size_leaf_vector", tree.width.to_string()),
        ])
    })
}
