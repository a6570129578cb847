//! One run of training, from prepared pages to the model.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::path::Path;
use std::time::Instant;

use twox_hash::XxHash3_64;

use super::absent::Absent;
use super::backend::{Hardware, Work};
use super::boost::{Booster, Progress};
use super::checkpoint::{self, Checkpoint, Identity};
use super::intercept::Start;
use super::labels::Labels;
use super::plan::Shape;
use super::prepare::{Prepared, prepare};
use super::resketch::Resketch;
use super::{RoundCallback, Settings, Stats, init};
use crate::clock::Clock;
use crate::context::Context;
use crate::device::Learner;
use crate::evaluate::Evaluator;
use crate::grow::Limits;
use crate::ingest::{Encoder, libsvm};
use crate::model::{self, About, Feature, FeatureKind, RoundShape, Tree};
use crate::objective::Ranker;
use crate::pages::{Groups, PageSet};
use crate::sampling::RowSampler;
use crate::sketch::{BinKind, Bins};
use crate::{Error, Model, Result, Source};

/// What is the same for the model's own rows and for each fold's.
pub(super) struct Job<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub hardware: Hardware,
    pub shape: Shape<'a>,
    pub features: Vec<Feature>,
    pub absent: Option<Absent>,
    pub bins: Vec<Bins>,
    pub limits: Limits,
    pub labels: Labels,
    /// Those of the model that is being continued or updated.
    pub earlier_trees: Vec<Tree>,
    /// The budget's account of the cuts and the categories.
    pub _memory: (arrowwood_spill::Reservation, Encoder),
}

/// Some rounds on some rows.
pub(super) struct Run<'a, 'c> {
    /// The training set, and then each evaluation set.
    pub sets: Vec<PageSet>,
    pub groups: &'a Groups,
    /// The rounds to end with.
    pub rounds: usize,
    pub checkpoint: Option<&'a mut Checkpoint>,
    pub on_round: Option<RoundCallback<'c>>,
}

pub(super) fn run(
    context: &Context,
    mut settings: Settings,
    source: Source,
    evals: Vec<Source>,
    on_round: Option<RoundCallback<'_>>,
) -> Result<(Model, Stats)> {
    let (started, mut stats) = (Instant::now(), Stats::default());
    let (team, mut input) = (context.team(), settings.roles.open(context, source)?);
    input.find_features(context)?;
    if !team.is_alone() {
        input.take_census(context).and_then(|()| input.agree(context))?;
    }
    if team.rank() > 0 {
        (settings.checkpoint, settings.rescue) = (None, None);
    }
    settings.roles.complete(&input, &settings.params)?;
    let (settings, recorded) = (&settings, settings.recorded());
    let mut checkpoint =
        settings.checkpoint.as_ref().map(|folder| Checkpoint::open(folder, &recorded)).transpose()?;
    let prepared = prepare(context, settings, input, evals, &mut stats)?;
    let identity = Identity { settings: recorded, data: fingerprints(&prepared, settings.init.as_ref()) };
    let Prepared { job, training, groups, evaluation, folds } = prepared;
    let (rounds, patience) = match folds {
        Some(folds) => (folds.run(&job, &mut stats)?, None),
        None => (settings.rounds, settings.early_stopping),
    };

    let (names, evaluation): (Vec<String>, Vec<PageSet>) = evaluation.into_iter().unzip();
    let sets: Vec<&str> = ["train"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let (base_score, round) = (job.base_score(&training)?, job.shape.round());
    let mut progress = Progress::new(context, &sets, &job.shape.metrics, &settings.custom, patience);
    if let Some(checkpoint) = &mut checkpoint {
        checkpoint.resume(context, &identity, &job.features, round, rounds, &mut progress)?;
    }
    checkpoint::spread(context, &job.features, round, &mut progress)?;
    stats.resumed_rounds = progress.rounds();
    if progress.rounds() > 0 {
        context.note(&format!("resuming after round {}", progress.rounds()));
    }
    let sets = [training].into_iter().chain(evaluation).collect();
    let run = Run { sets, groups: &groups, rounds, checkpoint: checkpoint.as_mut(), on_round };
    let outcome = job.boost(run, &base_score, &mut progress, &mut stats);
    if let Err(error) = outcome.and_then(|()| checkpoint.as_mut().map_or(Ok(()), Checkpoint::sync)) {
        return Err(keep_rounds(
            error,
            context,
            settings,
            checkpoint,
            (&identity, &job.features, round),
            &mut progress,
        ));
    }
    (stats.spilled_bytes, stats.metrics) = (context.store.spilled_bytes(), progress.curves.clone());
    stats.summed_bytes = (!team.is_alone()).then(|| team.summed_bytes());
    stats.seconds.insert("total", started.elapsed().as_secs_f64());
    Ok((job.into_model(base_score, progress)?, stats))
}

impl Job<'_> {
    /// The model whose rounds come before the new ones.
    fn continued(&self) -> Option<&Model> {
        self.settings.init.as_ref().filter(|_| !self.settings.params.refreshes())
    }

    pub fn base_score(&self, training: &PageSet) -> Result<Vec<f32>> {
        let (Settings { init, custom, params, .. }, task) = (self.settings, &self.labels.task);
        let base_score = match init {
            Some(model) => model.base_score.clone(),
            None if custom.objective.is_some() && params.base_score.is_empty() => vec![0.5; task.outputs],
            None => Start { context: self.context, task, pages: &training.pages }
                .base_score(&params.base_score)?,
        };
        if !base_score.iter().all(|score| score.is_finite()) {
            bail!(
                Data,
                "the intercept is too large for a model file; set `base_score`, or scale the labels down"
            );
        }
        Ok(base_score)
    }

    /// Adds rounds to `progress`.
    pub fn boost(
        &self,
        run: Run<'_, '_>,
        base_score: &[f32],
        progress: &mut Progress,
        stats: &mut Stats,
    ) -> Result<()> {
        let Self { context, settings, .. } = *self;
        let Run { sets, groups, rounds, checkpoint, on_round } = run;
        let (params, task, metrics, round) =
            (&settings.params, &self.labels.task, &self.shape.metrics[..], self.shape.round());
        let base_margins = task.base_margins(base_score);
        let evaluator = Evaluator {
            simd: context.simd,
            features: &self.bins,
            directions: &self.limits.directions,
            max_cat_to_onehot: params.max_cat_to_onehot,
            max_cat_threshold: params.max_cat_threshold,
            largest_weight: params.largest_weight(),
        };
        let ranker = (task.objective.ranks() && settings.custom.objective.is_none())
            .then(|| Ranker::new(task, params.seed, groups));
        let learner = Learner {
            custom: &settings.custom,
            ranker: ranker.as_ref(),
            context,
            task,
            metrics,
            evaluator,
            sampler: RowSampler::new(params),
            shape: round,
            base_margins: &base_margins,
        };
        // They only need to be about right. Where they cannot be had cheaply, the number of rows will do.
        let first_magnitudes = match progress.rounds() > 0 || learner.differentiates_by_page() {
            true => vec![[context.team().total(sets[0].rows())? as f64; 2]; task.outputs],
            false => Start { context, task, pages: &sets[0].pages }.magnitudes(&base_margins)?,
        };
        let booster = Booster {
            context,
            settings,
            metrics,
            limits: &self.limits,
            shape: round,
            rounds,
            refreshed: params.refreshes().then_some((&self.earlier_trees, &self.bins)),
            first_round: self.continued().map_or(0, Model::rounds),
            ranker: ranker.as_ref(),
            first_magnitudes: first_magnitudes
                .into_iter()
                .flat_map(|output| vec![output; round.parallel])
                .collect(),
            resketch: Resketch::new(self.shape.binning, evaluator),
            checkpoint,
            on_round: on_round.map(|callback| callback as RoundCallback<'_>),
        };
        // The plan sets aside room for all the trees, the finished ones included.
        let free = context.store.reservable() + progress.bytes();
        self.hardware.boost(booster, Work { learner, shape: &self.shape, free, sets }, progress, stats)
    }

    fn into_model(self, base_score: Vec<f32>, mut progress: Progress) -> Result<Model> {
        let (settings, first_round) = (self.settings, self.continued().map_or(0, Model::rounds));
        self.continued().iter().for_each(|model| init::extend_curves(model, &mut progress.curves));
        let best = progress.best.map(|(index, score)| {
            [("best_iteration", (first_round + index).to_string()), ("best_score", score.to_string())]
        });
        let is_unchanged = progress.trees.is_empty() && self.continued().is_some();
        let kept = settings.init.iter().flat_map(|model| init::attributes(model, is_unchanged));
        let attributes =
            kept.chain(best.into_iter().flatten().map(|(key, value)| (key.into(), value))).collect();
        let Self { context, mut features, absent, labels, shape, earlier_trees, .. } = self;
        let earlier_trees = earlier_trees.into_iter().filter(|_| !settings.params.refreshes());
        let mut trees: Vec<Tree> = earlier_trees.chain(progress.trees).collect();
        if let Some(absent) = absent {
            features = absent.restore(context, features, &mut trees)?;
        }
        let on = |clock| {
            (0..features.len()).filter(|&at| features[at].kind == FeatureKind::Temporal(clock)).collect()
        };
        let about = About {
            format: model::FORMAT,
            labels: settings.roles.labels.clone(),
            weight: settings.roles.weight.clone(),
            group: settings.roles.group.clone(),
            base_margin: settings.roles.base_margin.clone(),
            temporal: on(Clock::Instant),
            spans: on(Clock::Span),
            classes: labels.classes,
            metrics: progress.curves,
        };
        Ok(Model {
            as_read: None,
            // XGBoost asks rows for the names in a model, and its sparse matrices have none.
            has_names: features
                .iter()
                .enumerate()
                .any(|(at, feature)| feature.name != libsvm::feature_name(at)),
            features,
            shape: shape.round(),
            task: labels.task,
            base_score,
            trees,
            about: Some(about),
            attributes,
            compiled: Default::default(),
        })
    }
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
    for (feature, bins) in prepared.job.features.iter().zip(&prepared.job.bins) {
        [&feature.name].into_iter().chain(feature.categories()).for_each(|name| add(name.as_bytes()));
        add(if let BinKind::Numeric { cuts } = &bins.kind { bytemuck::cast_slice(cuts) } else { &[] });
    }
    prepared.job.labels.classes.iter().for_each(|name| add(name.as_bytes()));
    let training = match prepared.job.shape.params.subsample {
        1.0 => ("training rows".into(), prepared.training.digest),
        _ => ("training rows or their order".into(), prepared.training.ordered_digest),
    };
    let sets = prepared.evaluation.iter().map(|(name, set)| (format!("{name} rows"), set.digest));
    let all = [("columns, their roles or their values".into(), columns.finish()), training];
    let init =
        init.map(|model| ("models to continue".into(), model.checksum(crate::ModelFormat::Ubjson) as u64));
    all.into_iter().chain(init).chain(sets).map(|(name, hash)| (name, format!("{hash:016x}"))).collect()
}
