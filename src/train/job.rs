//! One run of training, from prepared pages to the model.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::path::Path;
use std::time::Instant;

use twox_hash::XxHash3_64;

use super::backend::Work;
use super::boost::{Booster, Progress};
use super::checkpoint::{Checkpoint, Identity};
use super::intercept::Start;
use super::prepare::{Prepared, prepare};
use super::resketch::Resketch;
use super::{RoundCallback, Settings, Stats};
use crate::collective::Alone;
use crate::context::Context;
use crate::device::Learner;
use crate::evaluate::Evaluator;
use crate::ingest::{Input, libsvm};
use crate::model::{self, About, Feature, FeatureKind, RoundShape};
use crate::objective::Ranker;
use crate::pages::PageSet;
use crate::sampling::RowSampler;
use crate::sketch::BinKind;
use crate::{Error, Model, Result, Source};

pub(super) fn run(
    context: &Context,
    mut settings: Settings,
    source: Source,
    evals: Vec<Source>,
    on_round: Option<RoundCallback<'_>>,
) -> Result<(Model, Stats)> {
    let (started, mut stats) = (Instant::now(), Stats::default());
    let input = Input::open(context, source, true)?;
    settings.roles.complete(&input, &settings.params)?;
    let (settings, params) = (&settings, &settings.params);
    let recorded_settings = settings.recorded();
    let mut checkpoint = settings
        .checkpoint
        .as_ref()
        .map(|folder| Checkpoint::open(folder, &recorded_settings))
        .transpose()?;
    let prepared = prepare(context, settings, input, evals, &mut stats)?;
    let identity =
        Identity { settings: recorded_settings, data: fingerprints(&prepared, settings.init.as_ref()) };
    let Prepared {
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
        memory: _memory,
    } = prepared;
    let (task, metrics) = (&labels.task, &shape.metrics[..]);
    let (names, evaluation): (Vec<String>, Vec<PageSet>) = evaluation.into_iter().unzip();
    let sets: Vec<&str> = ["train"].into_iter().chain(names.iter().map(String::as_str)).collect();

    let start = Start { context, task, pages: &training.pages };
    let base_score = match &settings.init {
        Some(model) => model.base_score.clone(),
        None if settings.custom.objective.is_some() && params.base_score.is_empty() => {
            vec![0.5; task.outputs]
        }
        None => start.base_score(&params.base_score)?,
    };
    let first_round = settings.init.as_ref().map_or(0, Model::rounds);
    if !base_score.iter().all(|score| score.is_finite()) {
        bail!(
            Data,
            "the intercept is too large for a model file; set `base_score`, or scale the labels down"
        );
    }
    let base_margins = task.base_margins(&base_score);
    let round = shape.round();
    let free = context.store.reservable();
    let mut progress = Progress::new(context, &sets, metrics, &settings.custom, settings.early_stopping);
    if let Some(checkpoint) = &mut checkpoint {
        checkpoint.resume(context, &identity, &features, round, settings.rounds, &mut progress)?;
        stats.resumed_rounds = progress.rounds();
        if progress.rounds() > 0 {
            context.note(&format!("resuming after round {}", progress.rounds()));
        }
    }

    let evaluator = Evaluator {
        simd: context.simd,
        features: &bins,
        directions: &limits.directions,
        max_cat_to_onehot: params.max_cat_to_onehot,
        max_cat_threshold: params.max_cat_threshold,
        largest_weight: params.largest_weight(),
    };
    let ranker = (task.objective.ranks() && settings.custom.objective.is_none())
        .then(|| Ranker::new(task, params.seed, &groups));
    let learner = Learner {
        custom: &settings.custom,
        ranker: ranker.as_ref(),
        context,
        collective: &Alone,
        task,
        metrics,
        evaluator,
        sampler: RowSampler::new(params),
        shape: round,
        base_margins: &base_margins,
    };
    // They only need to be about right. Where they cannot be had cheaply, the number of rows will do.
    let first_magnitudes = match progress.rounds() > 0 || learner.differentiates_by_page() {
        true => vec![[stats.rows as f64; 2]; task.outputs],
        false => start.magnitudes(&base_margins)?,
    };
    let first_magnitudes =
        first_magnitudes.into_iter().flat_map(|output| vec![output; round.parallel]).collect();
    let on_round = on_round.map(|callback| callback as RoundCallback<'_>);
    let booster = Booster {
        context,
        settings,
        metrics,
        limits: &limits,
        shape: round,
        first_round,
        ranker: ranker.as_ref(),
        first_magnitudes,
        resketch: Resketch::new(shape.binning, evaluator),
        checkpoint: checkpoint.as_mut(),
        on_round,
    };
    let work =
        Work { learner, shape: &shape, free, sets: [training].into_iter().chain(evaluation).collect() };
    let outcome = hardware.boost(booster, work, &mut progress, &mut stats);
    if let Err(error) = outcome.and_then(|()| checkpoint.as_mut().map_or(Ok(()), Checkpoint::sync)) {
        return Err(keep_rounds(
            error,
            context,
            settings,
            checkpoint,
            (&identity, &features, round),
            &mut progress,
        ));
    }

    let best = progress.best.map(|(index, score)| {
        [("best_iteration", (first_round + index).to_string()), ("best_score", score.to_string())]
    });
    (stats.spilled_bytes, stats.metrics) = (context.store.spilled_bytes(), progress.curves.clone());
    stats.seconds.insert("total", started.elapsed().as_secs_f64());
    settings.init.iter().for_each(|model| super::init::extend_curves(model, &mut progress.curves));
    let about = About {
        format: model::FORMAT,
        labels: settings.roles.labels.clone(),
        weight: settings.roles.weight.clone(),
        group: settings.roles.group.clone(),
        base_margin: settings.roles.base_margin.clone(),
        temporal: (0..features.len()).filter(|&at| features[at].kind == FeatureKind::Temporal).collect(),
        classes: labels.classes,
        metrics: progress.curves,
    };
    let kept =
        settings.init.iter().flat_map(|model| super::init::attributes(model, progress.trees.is_empty()));
    let attributes = kept.chain(best.into_iter().flatten().map(|(key, value)| (key.into(), value))).collect();
    let model = Model {
        as_read: None,
        // XGBoost asks rows for the names in a model, and its sparse matrices have none.
        has_names: features.iter().enumerate().any(|(at, feature)| feature.name != libsvm::feature_name(at)),
        features,
        shape: round,
        task: labels.task,
        base_score,
        trees: earlier_trees.into_iter().chain(progress.trees).collect(),
        about: Some(about),
        attributes,
        compiled: Default::default(),
    };
    Ok((model, stats))
}

/// Makes sure that the finished rounds outlive `error`, and adds to it how to go on.
fn keep_rounds(
    error: Error,
    context: &Context,
    settings: &Settings,
    checkpoint: Option<Checkpoint>,
    (identity, features, round): (&Identity, &[Feature], RoundShape),
    progress: &mut Progress,
) -> Error {
    // The same rows would fail in the same way again.
    if error.kind() == crate::ErrorKind::Data {
        return error;
    }
    let budget = if error.kind() == crate::ErrorKind::Memory { " and that budget" } else { "" };
    let kept = |rounds: usize, folder: &Path| {
        let (folder, which) = (folder.display(), if rounds == 1 { "round is" } else { "rounds are" });
        format!(
            "{rounds} finished {which} kept in {folder}; to go on, run the command with `--checkpoint {folder}`{budget}, \
             and to save the model as it is, add `--rounds {rounds}`"
        )
    };
    if let Some((checkpoint, folder)) = checkpoint.zip(settings.checkpoint.as_ref()) {
        return if checkpoint.rounds() > 0 { error.and(kept(checkpoint.rounds(), folder)) } else { error };
    }
    let Some(wanted) = settings.rescue.as_ref().filter(|_| progress.rounds() > 0) else { return error };
    let numbered = (2..1000).map(|number| wanted.with_added_extension(number.to_string()));
    let folder = [wanted.clone()]
        .into_iter()
        .chain(numbered)
        .find(|folder| !folder.exists())
        .unwrap_or_else(|| wanted.clone());
    let rescued = Checkpoint::open(&folder, &identity.settings).and_then(|mut checkpoint| {
        checkpoint.resume(context, identity, features, round, 0, progress)?;
        checkpoint.catch_up(progress)
    });
    match rescued {
        Ok(()) => error.and(kept(progress.rounds(), &folder)),
        Err(second) => error.and(format_args!("the finished rounds could not be kept: {second}")),
    }
}

/// Hashes of all that the data contributes to the model. Files and budget play no part, and row
/// order only if rows are sampled.
fn fingerprints(prepared: &Prepared<'_>, init: Option<&Model>) -> BTreeMap<String, String> {
    let mut columns = XxHash3_64::new();
    let mut add = |bytes: &[u8]| {
        columns.write(&(bytes.len() as u64).to_le_bytes());
        columns.write(bytes);
    };
    for (feature, bins) in prepared.features.iter().zip(&prepared.bins) {
        [&feature.name].into_iter().chain(feature.categories()).for_each(|name| add(name.as_bytes()));
        add(if let BinKind::Numeric { cuts } = &bins.kind { bytemuck::cast_slice(cuts) } else { &[] });
    }
    prepared.labels.classes.iter().for_each(|name| add(name.as_bytes()));
    let training = match prepared.shape.params.subsample {
        1.0 => ("training rows".into(), prepared.training.digest),
        _ => ("training rows or their order".into(), prepared.training.ordered_digest),
    };
    let sets = prepared.evaluation.iter().map(|(name, set)| (format!("{name} rows"), set.digest));
    let all = [("columns, their roles or their values".into(), columns.finish()), training];
    let init = init.map(|model| {
        ("models to continue".into(), XxHash3_64::oneshot(&model.to_bytes(crate::ModelFormat::Ubjson)))
    });
    all.into_iter().chain(init).chain(sets).map(|(name, hash)| (name, format!("{hash:016x}"))).collect()
}
