//! Everything before boosting: from sources to pages.

use std::time::Instant;

use arrowwood_spill::{Reservation, Tier};

use super::backend::Hardware;
use super::init::{self, Earlier};
use super::labels::{Labels, Survey};
use super::plan::Shape;
use super::{Settings, Stats};
use crate::context::Context;
use crate::error::{listed, quoted};
use crate::grow::Limits;
use crate::ingest::{Check, Encoder, Holdout, Input, Table, View};
use crate::metric::Metric;
use crate::model::Feature;
use crate::objective::{Objective, Options, Task};
use crate::pages::{Groups, Layout, Page, PageBuilder, PageSet, Purpose, Sorter, TargetColumns};
use crate::params::Named;
use crate::random::{self, Stream};
use crate::sketch::{Binning, Bins, Sketcher};
use crate::{Result, Source};

/// The data, ready for boosting.
pub(super) struct Prepared<'a> {
    pub hardware: Hardware,
    pub shape: Shape<'a>,
    pub features: Vec<Feature>,
    pub bins: Vec<Bins>,
    pub limits: Limits,
    pub labels: Labels,
    /// Those of the model that is being continued.
    pub earlier_trees: Vec<crate::model::Tree>,
    pub training: PageSet,
    /// Of the training rows.
    pub groups: Groups,
    /// With their names.
    pub evaluation: Vec<(String, PageSet)>,
    /// The budget's account of the cuts and the categories.
    pub memory: (Reservation, Encoder),
}

pub(super) fn prepare<'a>(
    context: &Context,
    settings: &'a Settings,
    mut input: Input,
    evals: Vec<Source>,
    stats: &mut Stats,
) -> Result<Prepared<'a>> {
    let Settings { params, roles, .. } = settings;
    let started = Instant::now();
    if let Some(objective) = params.objective {
        Metric::choose(
            &params.eval_metric,
            objective,
            &Options::new(objective, params)?,
            roles.group.is_some() || objective.ranks(),
        )?;
    }
    input.find_features(context)?;
    input.admit(context, settings.init.iter().flat_map(crate::Model::feature_names))?;
    let columns = roles.columns(context, &input)?;
    let names: Vec<&str> = columns.iter().map(String::as_str).collect();
    let label = columns.len() - roles.targets().count();
    let limits = Limits::new(params, &names[..label])?;
    let open = |source| {
        let mut input = Input::open(context, source, true)?;
        input.admit(context, names.iter().copied())?;
        if roles.weight.is_none() && input.role(crate::ingest::libsvm::WEIGHT).is_some() {
            context.warn(&format!(
                "{}: its weights are not used, since training has none; `arrowwood eval` would use them",
                input.name
            ));
        }
        roles.require(&input, &names).map(|()| input)
    };
    let eval_inputs = evals.into_iter().map(open).collect::<Result<Vec<_>>>()?;

    let estimate = |input: &Input, objective: Option<Objective>| {
        let inputs = || [input].into_iter().chain(&eval_inputs);
        let objective = objective.filter(|_| settings.custom.objective.is_none());
        let shape = Shape::estimate(
            settings,
            Binning::wanted(params, objective),
            (input, &eval_inputs),
            &names,
            matches!(context.resources.device, Some(crate::Device::Cuda(_))),
        );
        let held = |allowance| {
            inputs().map(|input| input.held(allowance)).sum::<usize>() + input.dictionary_bytes(&names)
        };
        context
            .require("this job", |allowance| shape.least(allowance).saturating_add(held(allowance)))
            .map(|()| shape)
    };
    estimate(&input, params.objective.or(Some(Objective::SquaredError)))?;
    // The driver is known to fit the budget now, and nothing slow has been done.
    let hardware = Hardware::open(context)?;
    input.take_census(context)?;
    let objective = roles.objective(&input, params)?;
    let mut shape = estimate(&input, objective)?;

    let encoder = roles.encoder(context, &input, &columns, objective, params)?;
    check_constraints(&encoder, &limits)?;
    settings.init.iter().try_for_each(|model| init::seed_names(model, &encoder, label))?;
    let target_columns: Vec<usize> = (label..columns.len()).collect();
    let (name, weight) = (input.name.clone(), roles.weight.as_ref().map(|_| label + roles.labels.len()));
    let label_columns = target_columns[..roles.labels.len()].to_vec();
    let mut table = Table::read(context, input, encoder.clone(), weight)?;
    if settings.holdout.is_some() {
        table.number_rows(context)?;
    }
    let draws = Stream::new(params.seed, random::Purpose::Holdout);
    let side = |held_out| settings.holdout.map(|share| table.view(Some(Holdout { draws, share, held_out })));
    let (view, held_out) = (side(false).unwrap_or(table.view(None)), side(true));

    let counted =
        encoder.specs[label].dictionary.is_some() || objective.is_some_and(Objective::is_multiclass);
    let survey = Survey::take(context, view, &label_columns, counted)?;
    let held_out_survey =
        held_out.map(|view| Survey::take(context, view, &label_columns, counted)).transpose()?;
    let surveys: Vec<&Survey> = [&survey].into_iter().chain(&held_out_survey).collect();
    match surveys.iter().map(|survey| survey.total_rows()).collect::<Vec<_>>()[..] {
        _ if table.rows() == 0 => bail!(Data, "{name}: there are no rows to train on; check the data"),
        [0] | [0, 0] => bail!(Data, "{name}: every row has weight zero; check `--weight`"),
        [0, rows] => bail!(Data, "`--holdout` took all {rows} rows; lower it, or add rows"),
        [rows, 0] => bail!(Data, "`--holdout` took none of the {rows} rows; raise it, or add rows"),
        _ => {}
    }
    let labels =
        Labels::new(context, &encoder.specs[label..][..label_columns.len()], objective, settings, &surveys)?;
    roles.check_base_margin(labels.task.outputs)?;
    shape.metrics = metrics(settings, &labels.task)?;
    (shape.outputs, shape.sources[0].1) = (labels.task.outputs, table.rows());
    let fits = |shape: &Shape<'_>| {
        let held = context.allowance.room - context.store.reservable();
        context.require("this job", |allowance| shape.least(allowance).saturating_add(held))
    };
    fits(&shape)?;
    (stats.rows, stats.features) = (survey.total_rows(), label);
    stats.seconds.insert("ingest", started.elapsed().as_secs_f64());

    let started = Instant::now();
    let sketcher = Sketcher {
        directions: &limits.directions,
        binning: shape.binning,
        rows: survey.total_rows(),
        max_weight: survey.max_weight,
    };
    let (features, bins): (Vec<_>, Vec<_>) = sketcher.run(context, view, label)?.into_iter().unzip();
    encoder
        .specs
        .iter()
        .filter_map(|spec| spec.dictionary.as_ref())
        .for_each(|dictionary| dictionary.close());
    stats.seconds.insert("sketch", started.elapsed().as_secs_f64());

    let started = Instant::now();
    let sparse_threshold = shape.binning.sparse_threshold;
    let layout = Layout::new(&bins, Purpose::Training, sparse_threshold);
    shape.set_layout(&layout, &bins);
    fits(&shape)?;
    let memory = context
        .store
        .reserve("the cuts", shape.cuts_bytes() + 3 * settings.init.as_ref().map_or(0, crate::Model::size))?;
    let earlier = settings
        .init
        .as_ref()
        .map(|model| Earlier::new(model, settings, &labels.task, &features, &bins))
        .transpose()?;
    context.expect_spill(shape.stored_bytes().saturating_sub(context.store.reservable() as u64));
    let targets = TargetColumns {
        columns: target_columns,
        layout: roles.target_layout(),
        classes: labels.class_of_id.clone(),
    };
    let builder = PageBuilder {
        context,
        features: &bins,
        targets: &targets,
        page_rows: shape.page_rows(context.allowance),
        sparse_threshold,
    };
    let build = |view: View<'_>, rows: &[usize], layout, release| match &earlier {
        Some(earlier) => earlier.build(builder, view, rows, layout, release),
        None => builder.build(view, rows, layout, release),
    };
    let eval_layout = Layout::new(&bins, Purpose::Evaluation, sparse_threshold);
    let mut evaluation = Vec::new();
    if let (Some(view), Some(survey)) = (held_out, &held_out_survey) {
        evaluation.push(("holdout".into(), build(view, &survey.rows, eval_layout.clone(), false)?));
    }
    let mut training = build(view, &survey.rows, layout, true)?;
    drop(table);

    let eval_encoder = evaluation_encoder(&encoder, label, &labels, &shape.metrics);
    for (number, input) in (1..).zip(eval_inputs) {
        let name = input.name.clone();
        let table = Table::read(context, input, eval_encoder.clone(), weight)?;
        let survey = Survey::take(context, table.view(None), &label_columns, false)?;
        if survey.total_rows() == 0 {
            bail!(
                Data,
                "{name}: there are no rows to evaluate on, or none with a weight above zero; check `--eval`"
            );
        }
        let set = build(table.view(None), &survey.rows, eval_layout.clone(), true)?;
        evaluation.push((if number == 1 { "eval".into() } else { format!("eval{number}") }, set));
    }
    encoder
        .watchers_warnings()
        .iter()
        .chain(&encoder.unseen_warning())
        .for_each(|warning| context.warn(warning));
    context.store.tidy(Tier::Raw);
    let mut groups = Groups::default();
    if roles.group.is_some() || labels.task.objective == Objective::Cox {
        for set in evaluation.iter_mut().map(|(_, set)| set).chain([&mut training]) {
            (set.pages, groups) =
                Sorter::sort(context, &set.layout, std::mem::take(&mut set.pages), builder.page_rows)?;
            // The order within a group, or within a time, reaches the model.
            set.digest = set.ordered_digest;
            shape.largest_group = shape.largest_group.max(Some(groups.largest));
        }
    }
    let pages = evaluation.iter().map(|(_, set)| set).chain([&training]).flat_map(|set| &set.pages);
    shape.largest_page = pages.map(Page::code_bytes).fold(0, usize::max);
    fits(&shape)?;
    if roles.group.is_some() {
        context.note(&format!("{} groups, the largest of {} rows", groups.count, groups.largest));
        stats.largest_group = Some(groups.largest);
    }
    stats.seconds.insert("pages", started.elapsed().as_secs_f64());
    describe(context, &labels.task, &features, &bins, stats.rows);
    let earlier_trees = earlier.map_or(Vec::new(), |earlier| earlier.trees);
    Ok(Prepared {
        groups,
        hardware,
        earlier_trees,
        shape,
        features,
        bins,
        limits,
        labels,
        training,
        evaluation,
        memory: (memory, encoder),
    })
}

fn check_constraints(encoder: &Encoder, limits: &Limits) -> Result<()> {
    let mut features = encoder.specs.iter().zip(&limits.directions);
    match features.find(|(spec, direction)| spec.dictionary.is_some() && **direction != 0) {
        Some((spec, _)) => bail!(
            Usage,
            "`monotone_constraints` names {}, whose categories have no order; leave it out",
            quoted(&spec.name)
        ),
        None => Ok(()),
    }
}

/// What each round measures: the built-in metrics, and then the custom ones.
fn metrics(Settings { params, roles, custom, .. }: &Settings, task: &Task) -> Result<Vec<Metric>> {
    let mut metrics = Vec::new();
    if !params.disable_default_eval_metric || !params.eval_metric.is_empty() {
        metrics = Metric::choose(&params.eval_metric, task.objective, &task.options, roles.group.is_some())?;
    }
    task.check_list_metrics(&metrics)?;
    let custom =
        custom.metrics.iter().enumerate().map(|(at, metric)| Metric::Custom(at, metric.higher_is_better()));
    Ok(metrics.into_iter().chain(custom).collect())
}

/// Tells the user what is about to be learnt, and what looks like a mistake.
fn describe(context: &Context, task: &Task, features: &[Feature], bins: &[Bins], rows: u64) {
    context.note(&format!(
        "training `{}` on {rows} rows and {} features",
        task.objective.name(),
        features.len()
    ));
    let named = || features.iter().filter(|feature| !feature.categories().is_empty());
    if named().next().is_some() {
        context.note(&format!("categorical: {}", listed(named().map(|feature| &*feature.name))));
    }
    for feature in named().filter(|feature| {
        feature.categories().len() as u64 > (rows / 2).max(100).min(rows - rows / 10).max(20)
    }) {
        let (name, count) = (quoted(&feature.name), feature.categories().len());
        context.warn(&format!(
            "column {name} is read as {count} different names in {rows} rows; if it is an id, a date or a formatted number, convert it or use `--drop`"
        ));
    }
    for feature in named() {
        let (names, tidy) =
            (feature.categories(), |name: &str| Vec::from_iter(name.split_whitespace()).join(" "));
        if let Some(odd) =
            names.iter().find(|name| tidy(name) != **name && names.binary_search(&tidy(name)).is_ok())
        {
            context.warn(&format!(
                "column {} has both {} and {}, which differ only in spaces and are two categories; if they are one, tidy them",
                quoted(&feature.name),
                quoted(odd),
                quoted(&tidy(odd))
            ));
        }
    }
    if bins.iter().all(|bins| bins.codes() < 2) {
        context.warn("no feature has two different values, so the model is a constant");
    }
}

/// Reads columns as training did, but allows only the classes that training had.
fn evaluation_encoder(encoder: &Encoder, label: usize, labels: &Labels, metrics: &[Metric]) -> Encoder {
    let mut specs = encoder.specs.clone();
    for (at, spec) in specs[label..][..labels.task.labels()].iter_mut().enumerate() {
        spec.check = Some(match labels.class_of_id.clone() {
            Some(classes) => Check {
                allows: std::sync::Arc::new(move |id| !classes[id as usize].is_nan()),
                ..Check::class()
            },
            None => labels.task.objective.label_check(
                at,
                Some(labels.task.outputs),
                metrics,
                labels.task.options.rank,
            ),
        });
    }
    Encoder::new(specs)
}
