//! Translates an earlier model's trees to the features and categories of a new job.

use foldhash::HashMap;

use crate::base::error::quoted;
use crate::base::feature::Feature;
use crate::base::option_names::{EXPOSURE, INIT, ORDERED};
use crate::loss::objective::LearningTask;
use crate::model::{SplitCondition, Tree};
use crate::stages::sketch::{BinKind, FeatureCuts};
use crate::train::Settings;
use crate::{Model, Result};

/// The model that a job continues or refreshes, in terms of that job's features.
pub(in crate::train) struct EarlierModel {
    pub trees: Vec<Tree>,
    /// The model's margin for each output before any tree.
    pub(super) intercepts: Vec<f32>,
    /// The job's bins, but with the trees' own thresholds as the cuts of numeric features.
    pub cuts: Vec<FeatureCuts>,
}

impl EarlierModel {
    /// Translates `model`, or refuses it if the job cannot build on it.
    pub fn new(
        model: &Model,
        settings: &Settings,
        task: &LearningTask,
        features: &[Feature],
        cuts: &[FeatureCuts],
        directions: &[i8],
    ) -> Result<Self> {
        check_same_outputs(model, task)?;
        check_same_base_margin(model, settings)?;
        let trees = translate_trees(model, settings, features, cuts)?;
        // A refresh fits every leaf anew under the constraints, but added trees cannot make up for earlier ones.
        if !settings.params.refreshes() {
            check_monotone(&trees, directions, features)?;
        }
        let cuts = cuts_at_thresholds(&trees, cuts);
        Ok(Self { trees, intercepts: task.base_margins(&model.base_score), cuts })
    }
}

/// Refuses the `trees` of a model to continue if they break a monotone constraint.
pub(in crate::train) fn check_monotone(
    trees: &[Tree],
    directions: &[i8],
    features: &[Feature],
) -> Result<()> {
    let Some(feature) = trees.iter().find_map(|tree| tree.broken_constraint(directions)) else {
        return Ok(());
    };
    bail!(
        Usage,
        "the model to continue is not monotone in {}, and more trees cannot make it so; leave that constraint out, or first refresh the model with it under `process_type=update`",
        quoted(&features[feature].name)
    )
}

fn check_same_outputs(model: &Model, task: &LearningTask) -> Result<()> {
    if task.outputs != model.task.outputs || task.options.levels != model.task.options.levels {
        let describe = |task: &LearningTask| match &task.options.levels[..] {
            [] => format!("{} output(s)", task.outputs),
            levels => format!("the levels {levels:?}"),
        };
        bail!(
            Usage,
            "this job has {}, but the model to continue has {}; make them agree, or leave out `{INIT}`",
            describe(task),
            describe(&model.task)
        );
    }
    Ok(())
}

fn check_same_base_margin(model: &Model, settings: &Settings) -> Result<()> {
    if settings.roles.is_exposure != model.exposure_column().is_some() {
        bail!(
            Usage,
            "only one of this job and the model to continue has an `{EXPOSURE}`; make them agree, or leave out `{INIT}`"
        );
    }
    // A model from another program records no columns, so it cannot be checked.
    let records_columns = !model.label_columns().is_empty();
    if records_columns && settings.roles.base_margin.is_empty() != model.base_margin_columns().is_empty() {
        bail!(
            Usage,
            "only one of this job and the model to continue has a base margin; make them agree, or leave out `{INIT}`"
        );
    }
    Ok(())
}

/// Copies the model's trees, with the job's numbers for features and for categories.
fn translate_trees(
    model: &Model,
    settings: &Settings,
    features: &[Feature],
    cuts: &[FeatureCuts],
) -> Result<Vec<Tree>> {
    let feature_by_name: HashMap<&String, usize> = features.iter().map(|new| &new.name).zip(0..).collect();
    // For each categorical feature of the model, this has the model's code for each of the job's categories.
    let mut old_codes: HashMap<usize, Vec<Option<u32>>> = HashMap::default();
    let mut codes_of_ranks = HashMap::default();
    let other_order = |feature: usize| {
        error!(
            Usage,
            "the model to continue does not have the categories of {} in the order that `{ORDERED}` gives; make them agree, or leave out `{INIT}`",
            quoted(&model.features[feature].name)
        )
    };
    for (index, old) in model.features.iter().enumerate().filter(|(_, old)| old.is_categorical()) {
        let Some(order) = settings.roles.ordered.get(&old.name) else {
            old_codes.insert(index, model.codes_of(index, features[feature_by_name[&old.name]].categories()));
            continue;
        };
        let codes = model.codes_of(index, order);
        if codes.iter().flatten().count() < old.categories().len() {
            return Err(other_order(index));
        }
        codes_of_ranks.insert(index, codes);
    }

    let mut trees = model.trees.clone();
    for tree in &mut trees {
        tree.file_patches.retain(|remnant| !remnant.depends_on_codes());
        tree.sets_to_thresholds(&codes_of_ranks).map_err(other_order)?;
        for split in tree.nodes.iter_mut().filter_map(|node| node.split.as_mut()) {
            let old = split.feature as usize;
            let new = feature_by_name[&model.features[old].name];
            split.feature = new as u32;
            match (&split.condition, &cuts[new].kind, old_codes.get(&old)) {
                (SplitCondition::LessThan(_), BinKind::Numeric { .. }, _) => {}
                (SplitCondition::NotIn(_), BinKind::Categorical { .. }, Some(old_codes)) => {
                    let right = (0..).zip(old_codes).filter(|(_, old_code)| split.sends_right(**old_code));
                    split.condition = SplitCondition::NotIn(right.map(|(new_code, _)| new_code).collect());
                }
                _ => bail!(
                    Model,
                    "the model to continue splits {} as the wrong kind; leave out `{INIT}`",
                    quoted(&features[new].name)
                ),
            }
        }
    }
    Ok(trees)
}

/// Replaces the cuts of each numeric feature by the thresholds that `trees` have for it.
fn cuts_at_thresholds(trees: &[Tree], job_cuts: &[FeatureCuts]) -> Vec<FeatureCuts> {
    let mut thresholds = vec![Vec::new(); job_cuts.len()];
    for (_, split) in trees.iter().flat_map(Tree::splits) {
        if let SplitCondition::LessThan(threshold) = split.condition {
            thresholds[split.feature as usize].push(threshold);
        }
    }
    let with_cuts = |(feature, mut cuts): (&FeatureCuts, Vec<f32>)| match feature.kind {
        BinKind::Numeric { .. } => {
            cuts.sort_by(f32::total_cmp);
            cuts.dedup();
            FeatureCuts { count: cuts.len() + 1, kind: BinKind::Numeric { cuts }, density: feature.density }
        }
        BinKind::Categorical { .. } => feature.clone(),
    };
    job_cuts.iter().zip(thresholds).map(with_cuts).collect()
}
