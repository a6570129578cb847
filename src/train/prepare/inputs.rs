//! Opens a job's inputs, and checks whatever can be checked before any rows are read.

use crate::base::option_names::EVAL;
use crate::ingest::Input;
use crate::ingest::columns::nested::LongerList;
use crate::ingest::formats::libsvm::feature_name;
use crate::loss::metric::Metric;
use crate::loss::objective::ObjectiveOptions;
use crate::runtime::Context;
use crate::train::Settings;
use crate::train::absent::{self, AbsentFeatures};
use crate::tree::grow::FeatureConstraints;
use crate::{Error, Result, Source};

/// A job's open inputs.
pub(super) struct Inputs {
    pub training: Input,
    pub evaluation: Vec<Input>,
}

/// The columns that a job reads, and what follows from their names.
pub(super) struct Columns {
    /// The features, and then the targets, of which the labels come first.
    pub names: Vec<String>,
    pub feature_count: usize,
    pub absent: Option<AbsentFeatures>,
    pub constraints: FeatureConstraints,
    /// The list columns of which only the first elements are features.
    pub partly_used_lists: Vec<String>,
    /// The columns that are inside a struct or a list, whether or not they are read.
    pub nested: Vec<String>,
}

impl Columns {
    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }
}

/// Chooses the columns of the training input, and opens each evaluation source and checks that it has them.
pub(super) fn open_inputs(
    context: &Context,
    settings: &Settings,
    mut training: Input,
    evaluation: Vec<Source>,
) -> Result<(Inputs, Columns)> {
    check_metrics(settings)?;
    check_outputs(settings, &training)?;
    let columns = choose_columns(context, settings, &mut training)?;
    if let Some(model) = &settings.init {
        let labels = model.label_columns().iter().map(String::as_str);
        training.follow(model.text_record(), model.feature_names().chain(labels));
        model.check_first_index(context, &training)?;
    }
    let open = |source| open_evaluation(context, settings, source, &training, &columns);
    let evaluation = evaluation.into_iter().map(open).collect::<Result<_>>()?;
    Ok((Inputs { training, evaluation }, columns))
}

/// Refuses a metric that does not suit the objective. If the objective follows from the labels, this is checked later.
fn check_metrics(Settings { params, roles, .. }: &Settings) -> Result<()> {
    if let Some(objective) = params.objective {
        let has_groups = roles.group.is_some() || objective.ranks();
        Metric::choose(
            &params.eval_metric,
            objective,
            &ObjectiveOptions::new(objective, params)?,
            has_groups,
        )?;
    }
    Ok(())
}

/// Refuses a job that would write over one of the input's files.
fn check_outputs(settings: &Settings, input: &Input) -> Result<()> {
    settings.outputs.iter().try_for_each(|path| input.parts.check_output(path))
}

fn choose_columns(context: &Context, settings: &Settings, training: &mut Input) -> Result<Columns> {
    let Settings { params, roles, .. } = settings;
    absent::admit_needed_columns(context, training, settings)?;
    let names = roles.columns(context, training)?;
    let feature_count = names.len() - roles.targets().count();
    let features: Vec<&str> = names[..feature_count].iter().map(String::as_str).collect();
    let absent = AbsentFeatures::new(training, roles, &features);
    training.reserve_metadata(
        context,
        "the list of features",
        absent.as_ref().map_or(0, AbsentFeatures::bytes),
    )?;
    let constraints = match &absent {
        Some(absent) => absent.constraints(params)?,
        None => FeatureConstraints::new(params, &features)?,
    };
    let partly_used_lists =
        training.schema.longer_lists(&features).into_iter().map(|list| list.name).collect();
    let nested = training.schema.nested_columns().collect();
    Ok(Columns { names, feature_count, absent, constraints, partly_used_lists, nested })
}

fn open_evaluation(
    context: &Context,
    settings: &Settings,
    source: Source,
    training: &Input,
    columns: &Columns,
) -> Result<Input> {
    let mut input = settings.roles.open_following(context, source, &training.record_of_files(context))?;
    check_outputs(settings, &input)?;
    // An overlap is a mistake, but naming exactly the training files again asks for metrics on the training rows.
    if let Some(file) = input.parts.common_file(&training.parts)
        && !input.parts.has_same_files(&training.parts)
        && !input.is_filtered()
        && !training.is_filtered()
    {
        return Err(not_held_out(file));
    }
    let names = columns.names();
    input.admit_rare_keys(context, &names[..columns.feature_count])?;
    input.agree_on_schema(context)?;
    input.expect_columns(context, names.iter().copied())?;
    LongerList::check(
        &input.schema.longer_lists(&names[..columns.feature_count]),
        &columns.partly_used_lists,
    )?;
    settings.roles.check_present(&input, &names)?;
    if !input.parts.has_same_files(&training.parts) && input.table_versions().is_empty() {
        names.iter().try_for_each(|name| input.check_in_every_file(name))?;
    }
    if let Some(first_values @ 1..) = training.sparse.value_count(&feature_name(0)) {
        input.check_first_index(context, training.sparse.index_count(), first_values == training.rows)?;
    }
    Ok(input)
}

/// The error for a file that would be both trained and evaluated on.
pub(crate) fn not_held_out(file: impl std::fmt::Display) -> Error {
    error!(
        Data,
        "{file} is in `{EVAL}` and also among the training files, so it would not be held out; move it elsewhere, or name only the other files to train on"
    )
}
