//! Writes a model in the layout of XGBoost 3.4.1. Each function writes the JSON object that it is named after.

use std::borrow::Cow;
use std::io;

use super::document::{Encoder, Storage};
use super::{OldestReader, categories, tree_file};
use crate::base::named::Named;
use crate::loss::objective::format_number_list;
use crate::model::{ATTRIBUTE, Model};

const XGBOOST_VERSION: [i64; 3] = [3, 4, 1];

pub(super) fn model(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    out.object(|out| {
        learner(out.member("learner")?, model)?;
        out.member("version")?.integers(Storage::Untyped, &XGBOOST_VERSION)
    })
}

fn learner(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    out.object(|out| {
        attributes(out.member("attributes")?, model)?;
        let named_features = if model.has_names { &model.features[..] } else { &[] };
        out.member("feature_names")?.array(named_features.iter(), |out, feature| out.text(&feature.name))?;
        feature_types(out.member("feature_types")?, model)?;
        gradient_booster(out.member("gradient_booster")?, model)?;
        learner_model_param(out.member("learner_model_param")?, model)?;
        objective(out.member("objective")?, model)
    })
}

fn attributes(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    let metadata = model.metadata.as_ref().map(serde_json::to_string).transpose()?;
    let metadata = metadata.as_deref().map(|text| (ATTRIBUTE, text));
    out.strings(metadata.into_iter().chain(model.attributes()))
}

fn feature_types(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    out.array(model.feature_types().into_iter(), |out, name| out.text(name))
}

fn gradient_booster(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    let reader = model.oldest_reader();
    if reader < OldestReader::V3_3 {
        return gbtree(out, model, reader);
    }
    out.object(|out| {
        gbtree(out.member("gbtree")?, model, reader)?;
        out.member("name")?.text("dart")
    })
}

fn gbtree(out: &mut dyn Encoder, model: &Model, reader: OldestReader) -> io::Result<()> {
    out.object(|out| {
        out.member("model")?.object(|out| ensemble_members(out, model, reader))?;
        out.member("name")?.text("gbtree")
    })
}

fn ensemble_members(out: &mut dyn Encoder, model: &Model, reader: OldestReader) -> io::Result<()> {
    let file_codes = model.file_codes();
    out.member("cats")?.object(|out| categories::write(out, model, &file_codes))?;
    out.member("gbtree_model_param")?.strings([
        ("num_parallel_tree", model.shape.parallel_trees.to_string()),
        ("num_trees", model.trees.len().to_string()),
    ])?;
    let round_starts = (0..=model.rounds()).map(|round| model.first_tree(round));
    out.member("iteration_indptr")?.counts(Storage::Untyped, round_starts)?;
    out.member("tree_info")?.counts(Storage::Untyped, model.trees.iter().map(|tree| tree.output))?;
    out.member("trees")?.array(model.trees.iter().enumerate(), |out, (id, tree)| {
        let mut tree = Cow::Borrowed(tree);
        if !file_codes.is_empty() {
            tree.to_mut().recode(&file_codes);
        }
        tree_file::write(out, &tree, id, model.features.len(), reader)
    })
}

fn learner_model_param(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    // Releases before 3.1 can read a single intercept, but not a list.
    let base_score = match model.common_intercept() {
        Some(score) => format!("{score:E}"),
        None => format_number_list(&model.base_score),
    };
    let boost_from_average = model.file_details.as_ref().map_or("0", |details| &details.boost_from_average);
    let outputs = model.task.outputs;
    let (classes, targets) = if model.task.objective.is_multiclass() { (outputs, 1) } else { (0, outputs) };
    out.strings([
        ("base_score", base_score),
        ("boost_from_average", boost_from_average.into()),
        ("num_class", classes.to_string()),
        ("num_feature", model.features.len().to_string()),
        ("num_target", targets.to_string()),
    ])
}

fn objective(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    if let Some(details) = &model.file_details {
        return out.parsed(&details.objective);
    }
    let mut parameters = model.task.parameters();
    for (name, text) in &mut parameters {
        // The file does not hold the position biases, and XGBoost would look for them if this flag were set.
        if *name == "lambdarank_unbiased" {
            *text = "0".into();
        }
    }
    out.object(|out| {
        out.member("name")?.text(model.task.objective.name())?;
        match model.task.objective.parameter_block() {
            Some(key) => out.member(key)?.strings(parameters),
            None => Ok(()),
        }
    })
}
