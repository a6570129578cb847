//! Decides how each column is read and which objective is learnt, and checks the budget against both.

use arrow_schema::DataType;

use super::inputs::{Columns, Inputs};
use crate::base::error::quoted;
use crate::base::option_names::ORDERED;
use crate::ingest::{Encoder, Input, Transform};
use crate::loss::objective::Objective;
use crate::runtime::Context;
use crate::train::backend::Hardware;
use crate::train::binner::Schema;
use crate::train::labels::LabelRange;
use crate::train::labels::doubts;
use crate::train::plan::{MemoryEstimate, Outlook};
use crate::train::time::TimeRule;
use crate::train::{Settings, init};
use crate::tree::grow::FeatureConstraints;
use crate::{Device, Model, Result};

/// Opens the job's device, once a first estimate shows that its driver fits the budget.
///
/// This comes before any rows are read, so that a missing device or a hopeless budget is reported at once.
pub(super) fn open_hardware<'a>(
    context: &Context,
    settings: &'a Settings,
    inputs: &Inputs,
    columns: &Columns,
    outlook: &mut Option<Outlook<'a>>,
) -> Result<Hardware> {
    // No objective needs less memory than squared error, so it stands in for one that is not known yet.
    let objective = settings.params.objective.unwrap_or(Objective::SquaredError);
    check_budget(context, settings, inputs, columns, Some(objective), outlook)?;
    Hardware::open(context)
}

/// Infers the types of the training columns, and from them the objective and the encoder.
pub(super) fn infer_schema<'a>(
    context: &Context,
    settings: &'a Settings,
    inputs: &mut Inputs,
    columns: &Columns,
    outlook: &mut Option<Outlook<'a>>,
) -> Result<Schema> {
    let Settings { params, roles, .. } = settings;
    inputs.training.infer_schema(context)?;
    let objective = roles.objective(&inputs.training, params)?;
    let estimate = check_budget(context, settings, inputs, columns, objective, outlook)?;

    let mut encoder = roles.encoder(context, &inputs.training, &columns.names, objective, params)?;
    check_monotone_constraints(&encoder, &columns.constraints)?;
    if let Some(model) = &settings.init {
        inherit_categories(context, settings, model, &inputs.training, columns, &encoder)?;
        for spec in encoder.specs.iter_mut().filter(|spec| spec.transform != Transform::None) {
            spec.transform = Transform::LogPlus(model.task.base_margins(&model.base_score)[0]);
        }
    }
    let labels_are_quantities = objective
        .is_some_and(|objective| !(objective.is_binary() || objective.is_multiclass() || objective.ranks()));
    let mut label_ranges = Vec::new();
    if labels_are_quantities {
        let label_specs = &mut encoder.specs[columns.feature_count..][..roles.labels.len()];
        label_ranges.extend(label_specs.iter_mut().map(LabelRange::watch));
    }
    let split_specs = roles.split.specs(context, &inputs.training)?;
    let (time_rule, time_specs) = TimeRule::of(settings, &inputs.training)?.unzip();
    let time_specs = time_specs.map_or(Vec::new(), Vec::from);
    let mut text =
        inputs.training.choose_notations(&[&encoder.specs[..], &split_specs, &time_specs].concat())?;
    // The model lists any word such as `NA` among its categories, which is all that an empty list of markers changes.
    text.missing.take_if(|markers| markers.is_empty());
    for input in &mut inputs.evaluation {
        input.follow(&text, columns.names());
    }
    // Whether `f0` is really empty is known only once the rows are sketched.
    text.counts_from_one |= settings.init.is_none() && !inputs.training.knows_first_index();
    let label = inputs.training.usable_column("label", &roles.labels[0])?;
    if labels_are_quantities && settings.init.is_none() && params.objective.is_none() {
        doubts::check_not_names(label)?;
    }
    let has_declared_classes = matches!(label.field.data_type(), DataType::Dictionary(..));
    Ok(Schema {
        encoder,
        split_specs,
        time_specs,
        time_rule,
        feature_count: columns.feature_count,
        text,
        has_declared_classes,
        objective,
        label_ranges,
        estimate,
    })
}

/// Estimates the job's memory from what is known so far, and refuses a budget in which it cannot start.
fn check_budget<'a>(
    context: &Context,
    settings: &'a Settings,
    Inputs { training, evaluation }: &Inputs,
    columns: &Columns,
    objective: Option<Objective>,
    outlook: &mut Option<Outlook<'a>>,
) -> Result<MemoryEstimate> {
    let mut names = columns.names();
    names.extend(settings.roles.dividing_columns().map(String::as_str));
    let binning = settings.binning(objective);
    let uses_cuda = matches!(context.resources.device, Some(Device::Cuda(_)));
    let estimate = MemoryEstimate::new(settings, binning, training, evaluation, &names, uses_cuda);

    let held = [training].into_iter().chain(evaluation).map(|input| input.footprint).collect();
    let outlook =
        outlook.insert(Outlook::new(&estimate, held, training, settings, &names[..columns.feature_count]));
    let dictionaries = training.costs().dictionary_bytes(&names);
    estimate.check_beside(context, |allowance| outlook.held_bytes(allowance) + dictionaries)?;
    Ok(estimate)
}

fn check_monotone_constraints(encoder: &Encoder, constraints: &FeatureConstraints) -> Result<()> {
    for (spec, &direction) in encoder.specs.iter().zip(&constraints.directions) {
        if spec.unordered_categories().is_some() && direction != 0 {
            return Err(no_order(&spec.name));
        }
    }
    Ok(())
}

/// The refusal of a monotone constraint on a categorical feature.
pub(in crate::train) fn no_order(feature: &str) -> crate::Error {
    error!(
        Usage,
        "`monotone_constraints` names {}, whose categories have no order; give them one with `{ORDERED}`, or leave it out",
        quoted(feature)
    )
}

/// Gives the encoder the classes and categories of the `model` that the job continues.
fn inherit_categories(
    context: &Context,
    settings: &Settings,
    model: &Model,
    training: &Input,
    columns: &Columns,
    encoder: &Encoder,
) -> Result<()> {
    let label_kind = training.usable_column("label", &settings.roles.labels[0])?.category_kind();
    let (features, targets) = encoder.specs.split_at(columns.feature_count);
    init::seed_classes(model, &targets[0], label_kind)?;
    init::seed_categories(model, features, columns.absent.as_ref())?;
    if model.recipe().is_none() && !settings.params.is_given("learning_rate") {
        context.note("the earlier model's file does not record `eta`, constraints or other parameters of its trees; give them as parameters if they were not the defaults");
    }
    Ok(())
}

/// Checks that training would accept the targets of `source`, by reading those columns alone.
#[cfg(feature = "cli")]
pub(in crate::train) fn check_targets(
    context: &Context,
    mut settings: Settings,
    source: crate::Source,
) -> Result<()> {
    use crate::ingest::RawTable;
    use crate::train::labels::LabelSummary;

    let mut input = settings.roles.open(context, source)?;
    settings.roles.complete(&input, &settings.params)?;
    let Settings { roles, params, .. } = &settings;
    let columns: Vec<String> = roles.targets().cloned().collect();
    roles.check_present(&input, &Vec::from_iter(columns.iter().map(String::as_str)))?;
    input.infer_schema(context)?;
    // A label of the wrong kind is blamed on these rows and not on the job, since the dataset's other rows may be
    // right.
    let objective = roles.objective(&input, params).map_err(|error| {
        let names_a_label = roles.labels.iter().any(|label| error.to_string().contains(&quoted(label)));
        if names_a_label { error!(Data, "{}: {}", input.name, error.message()) } else { error }
    })?;
    let encoder = roles.encoder(context, &input, &columns, objective, params)?;
    // A model that is continued allows only its own classes.
    if let Some(model) = &settings.init
        && !model.classes().is_empty()
        && let Some(dictionary) = &encoder.specs[0].dictionary
    {
        dictionary.seed(&columns[0], model.classes())?;
        dictionary.close();
    }

    let label_count = roles.labels.len();
    let table = RawTable::read(context, input, encoder, roles.weight.as_ref().map(|_| label_count))?;
    let view = table.view(None);
    LabelSummary::scan(context, view, &Vec::from_iter(0..label_count), false)?;
    let other_targets = Vec::from_iter(label_count..columns.len());
    for segment in 0..view.segment_count() {
        view.scan(context, segment, &other_targets, |_| Ok(()))?;
    }
    Ok(())
}
