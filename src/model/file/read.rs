//! Turns a parsed model file into a model. Nothing in the file is trusted.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::categories::{self, IntegerType};
use super::document::Cursor;
use super::{FileDetails, ParseState, tree_file};
use crate::Result;
use crate::base::MAX_CLASSES;
use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::base::feature::{Feature, FeatureKind};
use crate::base::named::Named;
use crate::base::round_shape::RoundShape;
use crate::loss::objective::{LearningTask, Objective, ObjectiveOptions, Parameter, parse_number_list};
use crate::model::category_codes::{CodeMaps, remove_padding};
use crate::model::{ATTRIBUTE, Model, ModelMetadata, Tree};

const MAX_FEATURES: usize = 1 << 22;
const MAX_PARALLEL_TREES: usize = 1 << 24;

pub(super) fn feature_count(root: &Cursor<'_>) -> Result<usize> {
    root.get("learner")?.get("learner_model_param")?.get("num_feature")?.count_within(1..=MAX_FEATURES)
}

/// Builds the model from the document at `root`, and from the trees that were read while it was parsed.
pub(super) fn model(root: &Cursor<'_>, state: ParseState) -> Result<Model> {
    let learner = root.get("learner")?;
    let booster = learner.get("gradient_booster")?;
    let ensemble = ensemble(&booster)?;
    let model_param = learner.get("learner_model_param")?;
    let objective = learner.get("objective")?;
    let task = task(&objective, &model_param)?;

    let mut attributes = BTreeMap::new();
    for (key, value) in learner.get("attributes")?.members()? {
        attributes.insert(key.to_owned(), value.text()?.to_owned());
    }
    let metadata = attributes.remove(ATTRIBUTE).map(|text| ModelMetadata::parse(&text, &task)).transpose()?;
    let boost_from_average =
        model_param.optional("boost_from_average").map_or(Ok("0"), |flag| flag.text())?;

    let padded = metadata.as_ref().map_or(&[][..], |metadata| &metadata.kept_codes);
    let StoredFeatures { mut features, has_names, types, integer_types, file_codes } =
        features(&learner, &ensemble, feature_count(root)?, padded)?;
    let (mut trees, shape) = trees(&ensemble, state, task.outputs, &mut features, file_codes)?;
    let uneven_rounds = uneven_rounds(&ensemble, &trees, shape)?;
    if let Some(weights) = booster.optional("weight_drop").or(ensemble.optional("weight_drop")) {
        fold_dart_weights(&weights, &mut trees)?;
    }
    if let Some(metadata) = &metadata {
        mark_temporal(&mut features, &metadata.temporal, Clock::Instant)?;
        mark_temporal(&mut features, &metadata.spans, Clock::Span)?;
    }
    let scores = model_param.get("base_score")?;
    let base_score =
        parse_number_list(scores.text()?, task.outputs).map_err(|cause| scores.invalid(cause))?;

    let details = FileDetails {
        objective: objective.value().clone(),
        boost_from_average: boost_from_average.into(),
        integer_types,
        uneven_rounds,
    };
    Ok(Model {
        features,
        has_names,
        has_listed_features: false,
        task,
        base_score,
        trees,
        shape,
        metadata,
        attributes,
        feature_types: Some(types),
        file_details: Some(details.into()),
        compiled: Default::default(),
    })
}

/// The object that holds the trees. A `dart` booster nests it one level deeper than `gbtree` does.
fn ensemble<'a>(booster: &Cursor<'a>) -> Result<Cursor<'a>> {
    let name = booster.get("name")?;
    match name.text()? {
        "gbtree" => booster.get("model"),
        "dart" => booster.get("gbtree")?.get("model"),
        other => Err(name.invalid(format_args!("is {}, and only trees are supported", quoted(other)))),
    }
}

fn task(stored: &Cursor<'_>, model_param: &Cursor<'_>) -> Result<LearningTask> {
    let name = stored.get("name")?;
    let Some(objective) = Objective::from_name(name.text()?) else {
        return Err(name.invalid(format_args!("is {}, which is not supported", quoted(name.text()?))));
    };
    let outputs = if objective.is_multiclass() {
        model_param.get("num_class")?.count_within(2..=MAX_CLASSES)?
    } else if let Some(targets) = model_param.optional("num_target")
        && !objective.has_single_output()
    {
        targets.count_within(1..=MAX_CLASSES)?
    } else {
        1
    };
    let mut task = LearningTask { objective, outputs, options: ObjectiveOptions::default() };
    if let Some(block) = objective.parameter_block().and_then(|key| stored.optional(key)) {
        for (name, value) in block.members()? {
            if let Some(read) = Parameter::find(name).and_then(|parameter| parameter.read) {
                read(&mut task, value.text()?).map_err(|cause| value.invalid(cause))?;
            }
        }
    }
    if objective.has_levels() && task.options.levels.is_empty() {
        return Err(stored.invalid("has no levels"));
    }
    Ok(task)
}

/// What a file says about its features.
#[derive(Default)]
struct StoredFeatures {
    features: Vec<Feature>,
    has_names: bool,
    types: Vec<String>,
    integer_types: BTreeMap<usize, IntegerType>,
    /// For each feature with a padded list of categories, the codes that are not padding.
    file_codes: CodeMaps,
}

/// Reads `count` features. `padded` has the indices of those whose lists of categories are padded.
fn features(
    learner: &Cursor<'_>,
    ensemble: &Cursor<'_>,
    count: usize,
    padded: &[usize],
) -> Result<StoredFeatures> {
    let name_list = learner.optional("feature_names");
    let type_list = learner.optional("feature_types");
    let encoding_list = ensemble.optional("cats").and_then(|cats| cats.optional("enc"));
    let mut names = per_feature(name_list.as_ref(), count)?;
    let mut types = per_feature(type_list.as_ref(), count)?;
    let mut encodings = per_feature(encoding_list.as_ref(), count)?;

    let padded: HashSet<usize> = padded.iter().copied().collect();
    let mut distinct_names = HashSet::default();
    let mut stored = StoredFeatures { features: Vec::with_capacity(count), ..StoredFeatures::default() };
    for index in 0..count {
        let name = match names.next() {
            Some(name) if !distinct_names.insert(name.text()?) => {
                return Err(name.invalid("repeats an earlier name"));
            }
            Some(name) => name.text()?.to_owned(),
            None => format!("f{index}"),
        };
        let declared_type = types.next().map(|entry| entry.text()).transpose()?;
        stored.types.extend(declared_type.map(str::to_owned));
        let mut kind =
            if declared_type == Some("c") { FeatureKind::CategoryCodes } else { FeatureKind::Numeric };
        if let Some(encoding) = encodings.next() {
            if padded.contains(&index) {
                // `remove_padding` sets the categories later, since the trees may add to them.
                stored.file_codes.insert(index, categories::read_padded(&encoding)?);
            } else {
                let (categories, integer_type) = categories::read(&encoding)?;
                if let Some(integer_type) = integer_type {
                    stored.integer_types.insert(index, integer_type);
                }
                if !categories.is_empty() {
                    kind = FeatureKind::Categorical(categories);
                }
            }
        }
        stored.features.push(Feature { name, kind });
    }
    stored.has_names = !distinct_names.is_empty();
    Ok(stored)
}

/// The entries of a list that is either absent, empty, or has one entry for each of the `count` features.
fn per_feature<'a>(list: Option<&Cursor<'a>>, count: usize) -> Result<impl Iterator<Item = Cursor<'a>>> {
    let entries = list.map(Cursor::elements).transpose()?;
    if let (Some(list), Some(entries)) = (list, &entries)
        && ![0, count].contains(&entries.len())
    {
        return Err(list.invalid(format_args!("should have an entry for each of the {count} features")));
    }
    Ok(entries.into_iter().flatten())
}

/// Takes the parsed trees, gives them their outputs and their codes in memory, and checks them against the features.
fn trees(
    ensemble: &Cursor<'_>,
    state: ParseState,
    outputs: usize,
    features: &mut [Feature],
    file_codes: CodeMaps,
) -> Result<(Vec<Tree>, RoundShape)> {
    let tree_list = ensemble.get("trees")?;
    let tree_info = ensemble.get("tree_info")?;
    let output_of_tree = tree_info.indices(outputs)?;
    let parallel = ensemble.get("gbtree_model_param")?.get("num_parallel_tree")?;
    let mut trees = state.into_trees()?;
    remove_padding(file_codes, features, &mut trees);
    for (number, (tree, &output)) in trees.iter_mut().zip(&*output_of_tree).enumerate() {
        tree_file::check(tree, number, features)?;
        tree.output = output as usize;
    }
    let shape = RoundShape {
        outputs,
        parallel_trees: parallel.count_within(1..=MAX_PARALLEL_TREES)?,
        leaf_width: trees.first().map_or(1, |tree| tree.width),
    };
    if !trees.iter().all(|tree| tree.width == 1 || (tree.output == 0 && tree.width == outputs)) {
        return Err(tree_list.invalid("should have in each leaf one value, or one for each output"));
    }
    if trees.len() != output_of_tree.len() {
        return Err(tree_info.invalid("does not match the trees and rounds"));
    }
    Ok((trees, shape))
}

/// Returns the first tree of each round and then the number of trees, or `None` if every round has `shape`.
fn uneven_rounds(ensemble: &Cursor<'_>, trees: &[Tree], shape: RoundShape) -> Result<Option<Vec<usize>>> {
    let even_starts = (0..=trees.len()).step_by(shape.trees());
    let starts: Vec<usize> = match ensemble.optional("iteration_indptr") {
        Some(starts) => starts.indices(trees.len() + 1)?.iter().map(|&start| start as usize).collect(),
        None => even_starts.clone().collect(),
    };
    if starts.first() != Some(&0) || starts.last() != Some(&trees.len()) || !starts.is_sorted() {
        return Err(ensemble.get("tree_info")?.invalid("does not match the trees and rounds"));
    }
    let fits_shape = |(number, tree): (usize, &Tree)| {
        tree.output == shape.first_output(number % shape.trees()) && tree.width == shape.leaf_width
    };
    let is_even = even_starts.eq(starts.iter().copied()) && trees.iter().enumerate().all(fits_shape);
    Ok((!is_even).then_some(starts))
}

/// Multiplies the leaves of each tree by its weight under DART. The list may be empty.
fn fold_dart_weights(list: &Cursor<'_>, trees: &mut [Tree]) -> Result<()> {
    let weights = list.numbers()?;
    if ![0, trees.len()].contains(&weights.len())
        || !weights.iter().all(|&weight| (weight as f32).is_finite())
    {
        return Err(list.invalid("should have a finite number for each tree"));
    }
    for (tree, &weight) in trees.iter_mut().zip(weights.iter()) {
        tree.weight = weight as f32;
        tree.fold_weight();
        if !tree.values.iter().all(|value| value.is_finite()) {
            return Err(list.invalid("makes a leaf infinite"));
        }
    }
    Ok(())
}

/// Marks the features at `indices` as times. To XGBoost they are plain numbers.
fn mark_temporal(features: &mut [Feature], indices: &[usize], clock: Clock) -> Result<()> {
    for &index in indices {
        match features.get_mut(index) {
            Some(feature) if !feature.is_categorical() => feature.kind = FeatureKind::Temporal(clock),
            _ => bail!(
                Model,
                "its attribute `{ATTRIBUTE}` says that feature {index} is temporal, and it has no such numeric feature"
            ),
        }
    }
    Ok(())
}
