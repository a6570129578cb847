//! Chooses `cat_penalty`, the depth, the learning rate and the rounds, by a few quick fits that stop early on held-out rows.
//!
//! A trial has a high learning rate. What it finds is the *path*: its best number of rounds times that rate. A model at a
//! lower rate does best after a path of about the same length, so the model's own rounds need no trial of their own.

use arrowwood_spill::Tier;
use typed_arena::Arena;

use super::rules::{MAX_ROUNDS, Validation};
use crate::base::option_names::{AUTO, EVAL};
use crate::stages::sketch::{BinKind, FeatureCuts};
use crate::train::folds::{Assignment, FOLD_SETS};
use crate::train::inherit::earlier_rates;
use crate::train::job::{BoostRequest, Job, PageSets};
use crate::train::roles::classifies;
use crate::train::state::BestRound;
use crate::train::{Settings, Stats};
use crate::{Params, Result};

/// Trials start at this depth, and go on in whichever direction is better.
const FIRST_DEPTH: usize = 6;
const SMALLER_DEPTHS: [usize; 2] = [4, 3];
const LARGER_DEPTHS: [usize; 2] = [8, 10];
/// The usual `cat_penalty`, and one for tables whose many categories would crowd out better features with their noise.
const CAT_PENALTIES: [f32; 2] = [2.0, 32.0];
/// The higher penalty all but shuts out sets of categories, so it must improve the score by more than noise does.
const MIN_GAIN_OF_PENALTY: f64 = 0.005;
/// Deeper trees cost more time, so they must improve the score by this share.
const MIN_GAIN_OF_DEPTH: f64 = 0.001;
const TRIAL_RATE: f64 = 0.15;
/// The longest path of a trial.
const MAX_PATH: f64 = 90.0;
/// A trial stops after a path of this length without an improvement. The model waits half as long again.
const PATIENCE_PATH: f64 = 2.4;
/// However low the caller's learning rate is, no fit waits longer than this many rounds.
const MAX_PATIENCE: usize = 500;
/// Smaller steps, and all the rows in place of most, both make the best path longer than a trial's.
const PATH_FACTOR: f64 = 1.2;
/// The lowest learning rate of a model. Lower ones gain too little for their time.
const MIN_RATE: f64 = 0.03;
/// The limits of the learning rate that is fitted to a given number of rounds.
const RATES_FOR_GIVEN_ROUNDS: (f64, f64) = (0.001, 0.3);
/// However low the caller's learning rate is, no more rounds than this are chosen.
const MAX_ROUNDS_AT_GIVEN_RATE: usize = 20 * MAX_ROUNDS;

/// The depth and the path of a table that is too large for trials. It stops early, so the path is only a limit.
const HUGE_TABLE: Outcome =
    Outcome { trees: TreeParams::of_depth(8), score: 0.0, path: TRIAL_RATE * MAX_ROUNDS as f64 };
/// The depth and the path of a table that is too small for trials.
const TINY_TABLE: Outcome = Outcome { trees: TreeParams::of_depth(3), score: 0.0, path: 5.0 };

/// The parameters that differ between trials.
#[derive(Clone, Copy)]
struct TreeParams {
    depth: usize,
    cat_penalty: f32,
}

impl TreeParams {
    const fn of_depth(depth: usize) -> Self {
        Self { depth, cat_penalty: CAT_PENALTIES[0] }
    }

    /// Returns a copy of `settings` with these parameters, except for any that the caller has given.
    fn complete(self, settings: &Settings, job: &Job<'_>) -> Result<Settings> {
        let mut complete = settings.clone();
        if chooses_depth(settings) {
            complete.choose("max_depth", self.depth)?;
        }
        if chooses_cat_penalty(settings, job) {
            complete.choose("cat_penalty", self.cat_penalty)?;
        }
        Ok(complete)
    }
}

/// What a trial has found, as means over the folds.
#[derive(Clone, Copy)]
struct Outcome {
    trees: TreeParams,
    /// The best value of the watched metric, with its sign such that lower is better.
    score: f64,
    path: f64,
}

impl Outcome {
    /// Whether the score is better than `other`'s by more than this `share` of it.
    fn beats(&self, other: &Self, share: f64) -> bool {
        self.score + share * other.score.abs() < other.score
    }
}

/// The rows that trials are run on.
enum TrialRows<'a> {
    /// The job's own sets, with their names.
    Sets(&'a PageSets, &'a [&'a str]),
    Folds(&'a Assignment, Vec<usize>),
}

/// Runs the trials, and gives `job` the settings that it is to train with. `arena` keeps those.
pub(in crate::train) fn choose_by_trials<'a>(
    job: &mut Job<'a>,
    arena: &'a Arena<Settings>,
    (rows, names): (&PageSets, &[&str]),
    assignment: Option<&Assignment>,
) -> Result<()> {
    let settings = job.settings;
    let mut validation = settings.validation;
    let outcome = match (validation, assignment) {
        (Some(Validation::TooLarge), _) => HUGE_TABLE,
        (Some(Validation::EvaluationSet), _) => search(job, arena, &TrialRows::Sets(rows, names))?,
        (_, Some(assignment)) => {
            let mut folds = folds_with_rows(assignment)?;
            if let Some(Validation::Folds { count, tried }) = &mut validation {
                *count = folds.len();
                folds.truncate(*tried);
            }
            search(job, arena, &TrialRows::Folds(assignment, folds))?
        }
        (_, None) => TINY_TABLE,
    };
    let stops_early = matches!(validation, Some(Validation::EvaluationSet | Validation::TooLarge));
    let chosen = Settings { validation, ..outcome.trees.complete(settings, job)? };
    job.set_settings(arena.alloc(with_rounds(chosen, outcome.path, stops_early)?))
}

/// The folds that have rows on both sides. There may be fewer groups than folds.
fn folds_with_rows(assignment: &Assignment) -> Result<Vec<usize>> {
    let mut folds = Vec::new();
    for fold in assignment.by_relevance() {
        if assignment.has_rows(fold)? {
            folds.push(fold);
        }
    }
    if folds.is_empty() {
        bail!(Data, "`{AUTO}` has too few rows or groups to hold any out; give `{EVAL}`, or more of them");
    }
    Ok(folds)
}

/// Whether the caller has left the size of the trees open.
fn chooses_depth(settings: &Settings) -> bool {
    !["max_depth", "max_leaves"].iter().any(|name| settings.params.is_given(name))
}

/// Whether the caller has left `cat_penalty` open, and some feature has enough categories to be split by sets of them.
fn chooses_cat_penalty(settings: &Settings, job: &Job<'_>) -> bool {
    let has_sets = |cuts: &FeatureCuts| {
        matches!(cuts.kind, BinKind::Categorical { .. }) && cuts.count >= settings.params.max_cat_to_onehot
    };
    !settings.params.is_given("cat_penalty") && job.columns.cuts.iter().any(has_sets)
}

/// Runs the trials and returns the best. Those of a classifier are judged by its loss, since a metric such as `auc` is noisier, is undefined on a fold of
/// one class, and says nothing of the probabilities.
fn search<'a>(job: &mut Job<'a>, arena: &'a Arena<Settings>, rows: &TrialRows<'_>) -> Result<Outcome> {
    let metrics = job.estimate.metrics.clone();
    let (task, custom) = (&job.labels.task, &job.settings.custom);
    if classifies(task.objective) && custom.objective.is_none() && custom.metrics.is_empty() {
        job.estimate.metrics = vec![task.objective.default_metric(&task.options)];
    }
    let outcome = climb_from_first_depth(job, arena, rows);
    job.estimate.metrics = metrics;
    outcome
}

/// Tries both penalties at the first depth. Then tries smaller depths, or else larger ones, until a depth is no better.
fn climb_from_first_depth<'a>(
    job: &mut Job<'a>,
    arena: &'a Arena<Settings>,
    rows: &TrialRows<'_>,
) -> Result<Outcome> {
    let settings = job.settings;
    let first = TreeParams::of_depth(FIRST_DEPTH);
    let mut best = run_trial(job, arena, settings, first, rows)?;
    if chooses_cat_penalty(settings, job) {
        let outcome =
            run_trial(job, arena, settings, TreeParams { cat_penalty: CAT_PENALTIES[1], ..first }, rows)?;
        if outcome.beats(&best, MIN_GAIN_OF_PENALTY) {
            best = outcome;
        }
    }
    if !chooses_depth(settings) {
        return Ok(best);
    }
    for depth in SMALLER_DEPTHS {
        let outcome = run_trial(job, arena, settings, TreeParams { depth, ..best.trees }, rows)?;
        if !outcome.beats(&best, 0.0) {
            break;
        }
        best = outcome;
    }
    if best.trees.depth < first.depth {
        return Ok(best);
    }
    for depth in LARGER_DEPTHS {
        let outcome = run_trial(job, arena, settings, TreeParams { depth, ..best.trees }, rows)?;
        if !outcome.beats(&best, MIN_GAIN_OF_DEPTH) {
            break;
        }
        best = outcome;
    }
    Ok(best)
}

fn run_trial<'a>(
    job: &mut Job<'a>,
    arena: &'a Arena<Settings>,
    settings: &Settings,
    trees: TreeParams,
    rows: &TrialRows<'_>,
) -> Result<Outcome> {
    let mut trial = trees.complete(settings, job)?;
    trial.choose("learning_rate", TRIAL_RATE)?;
    let rate = f64::from(trial.params.learning_rate);
    // A model of given rounds cannot go further than its highest rate takes it, so longer trials would say nothing of it.
    let highest_rate =
        if settings.params.is_given("learning_rate") { rate } else { RATES_FOR_GIVEN_ROUNDS.1 };
    let reachable_path = settings.options.rounds.map_or(MAX_PATH, |rounds| rounds as f64 * highest_rate);
    trial.rounds = rounds_for(reachable_path.min(MAX_PATH), rate);
    trial.early_stopping = Some(rounds_for(PATIENCE_PATH, rate).min(MAX_PATIENCE));
    job.set_settings(arena.alloc(trial))?;

    let mut fits = Vec::new();
    match rows {
        TrialRows::Sets(rows, names) => fits.extend(fit(job, rows.share(), names)?),
        TrialRows::Folds(assignment, folds) => {
            for &fold in folds {
                job.context.store.release_unused(Tier::Page);
                fits.extend(fit(job, assignment.rows_of(job.context, fold)?, &FOLD_SETS)?);
            }
        }
    }
    let mean = |value: fn(&BestRound) -> f64| fits.iter().map(value).sum::<f64>() / fits.len().max(1) as f64;
    let (score, rounds) = (mean(|fit| fit.score), mean(|fit| fit.rounds as f64));
    let Params { max_depth, cat_penalty, .. } = job.settings.params;
    let penalty = cat_penalty.map_or(String::new(), |penalty| format!(" cat_penalty={penalty}"));
    job.context.note(&format!(
        "`{AUTO}` tried max_depth={max_depth}{penalty}, which scored {score:.6} after {rounds:.0} rounds"
    ));
    let higher_is_better = job.estimate.metrics.last().is_some_and(|metric| metric.higher_is_better());
    Ok(Outcome {
        trees,
        score: if higher_is_better { -score } else { score },
        path: PATH_FACTOR * rounds * rate,
    })
}

/// Boosts on the first of `rows` until the last stops improving, and returns the best round.
fn fit(job: &Job<'_>, rows: PageSets, names: &[&str]) -> Result<Option<BestRound>> {
    let _muted = job.context.mute();
    let base_score = job.base_score(&rows.sets[0])?;
    let mut state = job.initial_state(names);
    state.stopping = job.early_stopping(job.starting_score(&rows, &base_score)?);
    let request = BoostRequest { rows, rounds: job.settings.rounds, checkpoint: None, on_round: None };
    job.boost(request, &base_score, &mut state, &mut Stats::default())?;
    Ok(state.stopping.and_then(|stopping| stopping.choice()))
}

/// The rounds that make a path of this length at this learning `rate`.
fn rounds_for(path: f64, rate: f64) -> usize {
    ((path / rate).round() as usize).clamp(1, MAX_ROUNDS_AT_GIVEN_RATE)
}

/// Completes the `chosen` settings with the learning rate and the rounds that make this `path`.
fn with_rounds(mut chosen: Settings, path: f64, stops_early: bool) -> Result<Settings> {
    let given_rounds = chosen.options.rounds;
    let rate = match given_rounds {
        Some(rounds) => {
            (path / rounds.max(1) as f64).clamp(RATES_FOR_GIVEN_ROUNDS.0, RATES_FOR_GIVEN_ROUNDS.1)
        }
        // Under DART, the trees are scaled by their number too, so a path does not carry over to another rate.
        None if chosen.params.drops_trees() => TRIAL_RATE,
        None => (path / MAX_ROUNDS as f64).max(MIN_RATE),
    };
    // The rate is rounded up to three decimals, so that the rounds stay within their limit. A rate that already has three
    // decimals may be a little too high as a float.
    chosen.choose("learning_rate", (1000.0 * rate - 1e-6).ceil() / 1000.0)?;
    if let Some(model) = &chosen.init {
        chosen.earlier_rates = earlier_rates(model, chosen.params.learning_rate)?;
    }
    let rate = f64::from(chosen.params.learning_rate);

    if given_rounds.is_none() {
        chosen.rounds = rounds_for(path, rate);
        if stops_early {
            chosen.early_stopping.get_or_insert(rounds_for(1.5 * PATIENCE_PATH, rate).min(MAX_PATIENCE));
        }
        if chosen.early_stopping.is_some() {
            chosen.rounds = chosen.rounds.max(MAX_ROUNDS);
        }
    }
    Ok(chosen)
}
