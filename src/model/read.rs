//! From a parsed model file to a model. Nothing in the file is trusted.

use std::collections::BTreeMap;

use super::document::Cursor;
use super::{ATTRIBUTE, About, FORMAT, Feature, FeatureKind, Model, Node, RoundShape, Split, Test, Tree};
use crate::Result;
use crate::error::quoted;
use crate::objective::{MOST_CLASSES, Objective, Options, Task};
use crate::params::Named;

/// Bounds on sizes that a file can claim without spending bytes on them.
const MOST_FEATURES: usize = 1 << 22;
const MOST_CODES: usize = 1 << 24;

pub(super) fn model(root: &Cursor<'_>) -> Result<Model> {
    let learner = root.get("learner")?;
    let outer = learner.get("gradient_booster")?;
    let name = outer.get("name")?;
    let booster = match name.text()? {
        "gbtree" => outer.clone(),
        "dart" => outer.get("gbtree")?,
        other => return Err(name.invalid(format_args!("is {}, and only trees are supported", quoted(other)))),
    };
    let ensemble = booster.get("model")?;
    let shape = learner.get("learner_model_param")?;
    let task = task(&learner.get("objective")?, &shape)?;
    let (features, has_names) = features(&learner, &shape, &ensemble)?;

    let (list, info) = (ensemble.get("trees")?, ensemble.get("tree_info")?);
    let outputs = info.indices(task.outputs)?;
    let parallel = ensemble.get("gbtree_model_param")?.get("num_parallel_tree")?;
    let mut trees: Vec<Tree> = (list.elements()?.zip(outputs.iter().chain(std::iter::repeat(&0))))
        .map(|(each, &output)| tree(&each, output, &features))
        .collect::<Result<_>>()?;
    let width = trees.first().map_or(1, |tree| tree.width);
    let round = RoundShape { outputs: task.outputs, parallel: count(&parallel, 1, 1 << 24)?, width };
    let fits = |tree: &Tree| tree.width == width && (width == 1 || (tree.output, width) == (0, task.outputs));
    if !trees.iter().all(fits) {
        return Err(list.invalid("should all have one value in a leaf, or all one for each output"));
    }
    if trees.len() != outputs.len() || !trees.len().is_multiple_of(round.trees()) {
        return Err(info.invalid("does not match the trees and rounds"));
    }

    if let Some(list) = outer.optional("weight_drop").or(ensemble.optional("weight_drop")) {
        let weights = list.numbers()?;
        if ![0, trees.len()].contains(&weights.len())
            || !weights.iter().all(|&weight| (weight as f32).is_finite())
        {
            return Err(list.invalid("should have a finite number for each tree"));
        }
        trees.iter_mut().zip(weights.iter()).for_each(|(tree, &weight)| tree.weight = weight as f32);
    }

    let mut attributes = BTreeMap::new();
    for (key, value) in learner.get("attributes")?.members()? {
        attributes.insert(key.to_owned(), value.text()?.to_owned());
    }
    let about = attributes.remove(ATTRIBUTE).map(|text| about(&text, &task)).transpose()?;
    let base_score = per_output(&shape.get("base_score")?, task.outputs)?;
    Ok(Model {
        features,
        has_names,
        task,
        base_score,
        trees,
        shape: round,
        about,
        attributes,
        compiled: Default::default(),
    })
}

fn count(value: &Cursor<'_>, least: usize, most: usize) -> Result<usize> {
    let count = value.parse()?;
    (least..=most)
        .contains(&count)
        .then_some(count)
        .ok_or_else(|| value.invalid(format_args!("cannot be {count}")))
}

fn named<T: Named>(value: &Cursor<'_>) -> Result<T> {
    T::from_name(value.text()?).ok_or_else(|| value.invalid("is unknown"))
}

fn task(objective: &Cursor<'_>, shape: &Cursor<'_>) -> Result<Task> {
    let name = objective.get("name")?;
    let Some(kind) = Objective::from_name(name.text()?) else {
        return Err(name.invalid(format_args!("is {}, which is not supported", quoted(name.text()?))));
    };
    let outputs = match shape.optional("num_target") {
        _ if kind.is_multiclass() => count(&shape.get("num_class")?, 2, MOST_CLASSES)?,
        _ if matches!(kind, Objective::Aft | Objective::Cox) || kind.ranks() => 1,
        Some(targets) => count(&targets, 1, MOST_CLASSES)?,
        None => 1,
    };
    let mut options = Options::default();
    let block = super::write::option_block(kind).and_then(|block| objective.optional(block));
    for (key, value) in block.as_ref().map(Cursor::members).transpose()?.into_iter().flatten() {
        match key {
            "quantile_alpha" | "expectile_alpha" => options.levels = per_output(&value, outputs)?,
            "huber_slope" => options.huber_slope = value.parse()?,
            "max_delta_step" => options.max_delta_step = value.parse()?,
            "tweedie_variance_power" => options.tweedie_power = value.parse()?,
            "scale_pos_weight" => options.scale_pos_weight = value.parse()?,
            "aft_loss_distribution" => options.aft.distribution = named(&value)?,
            "lambdarank_bias_norm" => options.rank.bias_norm = value.parse()?,
            "lambdarank_normalization" => options.rank.normalize = named(&value)?,
            "lambdarank_num_pair_per_sample" => {
                options.rank.pairs = Some(value.parse()?).filter(|&pairs| pairs != u32::MAX)
            }
            "lambdarank_pair_method" => options.rank.pairing = named(&value)?,
            "lambdarank_score_normalization" => options.rank.normalize_scores = named(&value)?,
            "ndcg_exp_gain" => options.rank.exponential_gain = named(&value)?,
            "aft_loss_distribution_scale" => options.aft.scale = value.parse()?,
            _ => {}
        }
    }
    if kind.has_levels() && options.levels.is_empty() {
        return Err(objective.invalid("has no levels"));
    }
    Ok(Task { objective: kind, outputs, options })
}

/// A list of numbers in a string. One alone stands for all.
fn per_output(value: &Cursor<'_>, outputs: usize) -> Result<Vec<f32>> {
    let entries = value.text()?.trim_matches(['[', ']', '(', ')', ',']).split(',');
    let scores: Option<Vec<f32>> =
        entries.map(|entry| entry.trim().parse().ok().filter(|score: &f32| score.is_finite())).collect();
    match scores {
        Some(scores) if scores.len() == outputs => Ok(scores),
        Some(scores) if scores.len() == 1 => Ok(vec![scores[0]; outputs]),
        _ => Err(value.invalid(format_args!("should be {outputs} finite numbers"))),
    }
}

fn about(text: &str, task: &Task) -> Result<About> {
    #[derive(serde::Deserialize)]
    struct Version {
        format: u32,
    }
    let broken =
        |cause: &dyn std::fmt::Display| error!(Model, "its `{ATTRIBUTE}` attribute is broken: {cause}");
    let Version { format } = serde_json::from_str(text).map_err(|cause| broken(&cause))?;
    if format > FORMAT {
        bail!(Model, "it has format {format}, which needs a newer arrowwood than this one");
    }
    let about: About = serde_json::from_str(text).map_err(|cause| broken(&cause))?;
    let classes =
        if task.objective.is_multiclass() { task.outputs } else { 2 * usize::from(task.outputs == 1) };
    if about.labels.len() != task.labels()
        || ![0, classes].contains(&about.classes.len())
        || ![0, task.outputs].contains(&about.base_margin.len())
    {
        return Err(broken(&"its labels or classes do not match the objective"));
    }
    Ok(about)
}

/// The features, and whether the file names them.
fn features(learner: &Cursor<'_>, shape: &Cursor<'_>, ensemble: &Cursor<'_>) -> Result<(Vec<Feature>, bool)> {
    let total = count(&shape.get("num_feature")?, 1, MOST_FEATURES)?;
    let each = |list: Option<Cursor<'_>>| match list {
        Some(list) if ![0, total].contains(&list.elements()?.len()) => {
            Err(list.invalid(format_args!("should have an entry for each of the {total} features")))
        }
        _ => Ok(()),
    };
    let lists = [
        learner.optional("feature_names"),
        learner.optional("feature_types"),
        ensemble.optional("cats").and_then(|cats| cats.optional("enc")),
    ];
    lists.iter().cloned().try_for_each(each)?;
    let [mut names, mut types, mut encodings] =
        lists.each_ref().map(|list| list.iter().flat_map(|list| list.elements().into_iter().flatten()));
    let (mut features, mut has_names) = (Vec::new(), false);
    for index in 0..total {
        let name = names.next().map(|name| name.text().map(str::to_owned)).transpose()?;
        let categorical = types.next().map(|kind| kind.text()).transpose()? == Some("c");
        let categories =
            encodings.next().map(|encoding| categories(&encoding)).transpose()?.unwrap_or_default();
        let kind = match (categories.is_empty(), categorical) {
            (false, _) => FeatureKind::Categorical(categories),
            (true, true) => FeatureKind::Codes,
            (true, false) => FeatureKind::Numeric,
        };
        has_names |= name.is_some();
        features.push(Feature { name: name.unwrap_or_else(|| format!("f{index}")), kind });
    }
    Ok((features, has_names))
}

fn categories(encoding: &Cursor<'_>) -> Result<Vec<String>> {
    let values = encoding.get("values")?.numbers()?;
    let Some(offsets) = encoding.optional("offsets") else {
        return Ok(values.iter().map(f64::to_string).collect());
    };
    let bytes: Vec<u8> = values.iter().map(|&byte| byte as i64 as u8).collect();
    let name = |pair: &[usize]| String::from_utf8(bytes.get(pair[0]..pair[1])?.into()).ok();
    let names: Option<_> = offsets.indices(bytes.len() + 1)?.windows(2).map(name).collect();
    names.ok_or_else(|| encoding.invalid("does not hold UTF-8 names"))
}

pub(crate) fn tree(tree: &Cursor<'_>, output: usize, features: &[Feature]) -> Result<Tree> {
    let shape = tree.get("tree_param")?;
    let width =
        shape.optional("size_leaf_vector").map_or(Ok(1), |size| count(&size, 0, MOST_CLASSES))?.max(1);
    let len = count(&shape.get("num_nodes")?, 1, i32::MAX as usize)?;
    let column = |key| {
        let array = tree.get(key)?;
        let numbers = array.numbers()?;
        if numbers.len() == len {
            Ok(numbers)
        } else {
            Err(array.invalid(format_args!("should have {len} entries")))
        }
    };
    let (lefts, rights, indices) =
        (column("left_children")?, column("right_children")?, column("split_indices")?);
    let (conditions, defaults, types) =
        (column("split_conditions")?, column("default_left")?, column("split_type")?);
    let (gains, covers) = (column("loss_changes")?, column("sum_hessian")?);
    let weights = tree.get("base_weights")?;
    let mut values: Vec<f32> = weights.numbers()?.iter().map(|&weight| weight as f32).collect();
    if values.len() != len * width {
        return Err(weights.invalid(format_args!("should have {} entries", len * width)));
    }
    let leaf_weights = (width > 1).then(|| tree.get("leaf_weights")).transpose()?;
    let leaf_weights = leaf_weights.as_ref().map(Cursor::numbers).transpose()?;
    let mut sets = sets(tree, len)?;

    // Only what the root reaches is read, and nothing twice: pruned nodes stay empty leaves.
    let (mut nodes, mut reached, mut waiting) = (vec![Node::default(); len], vec![false; len], vec![0]);
    while let Some(id) = waiting.pop() {
        let invalid = |cause: &str| Err(tree.invalid(format_args!("has a node {id} that {cause}")));
        if std::mem::replace(&mut reached[id], true) {
            return invalid("is reached twice");
        }
        nodes[id].cover = covers[id] as f32;
        if lefts[id] == -1.0 {
            let stored = match &leaf_weights {
                Some(all) => all.chunks_exact(width).nth(rights[id] as usize).filter(|_| rights[id] >= 0.0),
                None => conditions.get(id..=id),
            };
            match stored.filter(|stored| stored.iter().all(|&value| (value as f32).is_finite())) {
                Some(stored) => {
                    values[id * width..].iter_mut().zip(stored).for_each(|(to, &from)| *to = from as f32)
                }
                None => return invalid("is a leaf with no finite value"),
            }
            continue;
        }
        let (left, feature) = (lefts[id] as u32, indices[id] as u32);
        if lefts[id] != f64::from(left) || rights[id] != lefts[id] + 1.0 || rights[id] >= len as f64 {
            return invalid("has children out of range or not side by side");
        }
        let Some(Feature { kind, .. }) =
            features.get(feature as usize).filter(|_| indices[id] == f64::from(feature))
        else {
            return invalid("splits on a feature that the model does not have");
        };
        let test = match (types[id] == 1.0, sets.remove(&id), kind) {
            (false, _, _) if !conditions[id].is_nan() => Test::Below(conditions[id] as f32),
            (true, Some(codes), FeatureKind::Categorical(names))
                if codes.iter().any(|&code| code as usize >= names.len()) =>
            {
                return invalid("uses a category that the feature does not have");
            }
            (true, Some(codes), _) => Test::Outside(codes),
            _ => return invalid("has no threshold or categories"),
        };
        nodes[id].split =
            Some(Split { feature, test, default_left: defaults[id] != 0.0, left, gain: gains[id] as f32 });
        waiting.extend([left as usize, left as usize + 1]);
    }
    for (values, _) in values.chunks_exact_mut(width).zip(reached).filter(|(_, reached)| !reached) {
        values.fill(0.0);
    }
    Ok(Tree { nodes, values, output, width, weight: 1.0 })
}

/// The codes of each categorical node.
fn sets(tree: &Cursor<'_>, nodes: usize) -> Result<BTreeMap<usize, Box<[u32]>>> {
    let codes = tree.get("categories")?.indices(MOST_CODES)?;
    let [starts, sizes] =
        ["categories_segments", "categories_sizes"].map(|key| tree.get(key)?.indices(codes.len() + 1));
    let (owners, starts, sizes) = (tree.get("categories_nodes")?.indices(nodes)?, starts?, sizes?);
    let mismatch = || tree.invalid("has category arrays that do not match");
    if starts.len() != owners.len()
        || sizes.len() != owners.len()
        || sizes.iter().sum::<usize>() > codes.len()
    {
        return Err(mismatch());
    }
    let set = |(owner, (start, size))| {
        let codes: &[usize] = codes.get(start..start + size).ok_or_else(mismatch)?;
        let mut codes: Box<[u32]> = codes.iter().map(|&code| code as u32).collect();
        codes.sort_unstable();
        Ok((owner, codes))
    };
    owners.into_iter().zip(starts.into_iter().zip(sizes)).map(set).collect()
}
