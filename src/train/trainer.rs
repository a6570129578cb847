//! The builder with which a caller configures training. [`super::start`] has the methods that run it.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Round, RoundCallback};
use crate::backend::Custom;
use crate::params::options::{JobOptions, NamedList};
use crate::runtime::{Communicator, Resources};
use crate::{Collective, CustomMetric, CustomObjective, Filter, Model, Params, Source};

/// Trains a model. The [crate's front page](crate) has the simplest use.
///
/// ```
/// use std::ops::ControlFlow;
/// use arrowwood::{Params, Trainer};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let (train, valid) = ("examples/flights.parquet", "examples/flights.parquet");
/// let job = || Trainer::new(Params::new()).label("late").features(["carrier", "distance"]).rounds(3);
///
/// // Watch other rows, report each round, and be able to resume.
/// let watched = job().eval(valid).early_stopping(2).checkpoint(folder.path()).on_round(|round| {
///     for one in round.metrics() {
///         println!("{}: {}-{} {}", round.number(), one.set, one.metric, one.value);
///     }
///     ControlFlow::Continue(())
/// });
/// let (model, stats) = watched.train_with_stats(train)?;
/// assert_eq!(stats.features, 2);
///
/// // Add rounds to that model.
/// assert_eq!(job().init(model).train(train)?.rounds(), 6);
///
/// // Only measure, in two folds.
/// assert_eq!(job().cv(2).cross_validate(train)?[1].set, "holdout");
///
/// // Rank the rows of each group.
/// let ranking = Trainer::new(Params::new().with("objective", "rank:ndcg")?).label("late").group("dest");
/// assert_eq!(ranking.rounds(1).train(train)?.metrics()[0].metric, "ndcg@32");
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct Trainer<'a> {
    pub(super) params: Params,
    pub(super) options: JobOptions,
    pub(super) evals: Vec<Source>,
    pub(super) custom: Custom,
    /// The model to continue.
    pub(super) init: Option<Model>,
    /// A model whose recipe the job follows, and whose trees it does not keep.
    pub(super) replaced: Option<Model>,
    /// Whether the model is one of a series, each of which inherits from the one before.
    pub(super) is_in_series: bool,
    /// The folder for the finished rounds of a job that fails without a checkpoint.
    pub(super) rescue: Option<PathBuf>,
    /// The files that the caller will write, which must not be inputs.
    pub(super) outputs: Vec<PathBuf>,
    /// Whether the job only cross-validates, and trains no model of its own.
    pub(super) only_folds: bool,
    /// Whether a job on a binned table trains all its rounds, even if the table stops early by default.
    pub(super) has_no_early_stopping: bool,
    pub(super) on_round: Option<RoundCallback<'a>>,
    pub(crate) resources: Resources,
}

impl std::fmt::Debug for Trainer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Trainer")
            .field("params", &self.params)
            .field("options", &self.options)
            .field("evals", &self.evals)
            .field("resources", &self.resources)
            .finish_non_exhaustive()
    }
}

impl<'a> Trainer<'a> {
    /// Makes a trainer of 100 rounds, which takes every column without another role as a feature.
    pub fn new(params: Params) -> Self {
        Self {
            params,
            options: JobOptions::default(),
            evals: Vec::new(),
            custom: Custom::default(),
            init: None,
            replaced: None,
            is_in_series: false,
            rescue: None,
            outputs: Vec::new(),
            only_folds: false,
            has_no_early_stopping: false,
            on_round: None,
            resources: Resources::default(),
        }
    }

    /// A trainer with the same parameters, options, custom code and resources, for a job on a binned table.
    pub(super) fn for_another_job<'b>(&self) -> Trainer<'b> {
        Trainer {
            options: self.options.clone(),
            custom: self.custom.clone(),
            resources: self.resources.clone(),
            ..Trainer::new(self.params.clone())
        }
    }

    /// Replaces all the options with those that a front end has read. The front end itself opens the model to continue
    /// and the evaluation sets, and passes them to [`Self::init`] and [`Self::eval`].
    #[doc(hidden)]
    pub fn options(mut self, options: JobOptions) -> Self {
        options.apply_to(&mut self.resources);
        self.options = options;
        self
    }

    /// Names the column to predict. Text or booleans select classification. Each further call
    /// adds a label, with trees of its own. LibSVM files need none.
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.options.label.push(column.into());
        self
    }

    /// Names the columns that bound each row's time, for `survival:aft`. The bounds are equal where the event
    /// was seen. A lower bound of 0 or an infinite upper one means that the time is censored on that side.
    pub fn label_bounds(mut self, lower: impl Into<String>, upper: impl Into<String>) -> Self {
        self.options.label_lower = Some(lower.into());
        self.options.label_upper = Some(upper.into());
        self
    }

    /// Names a column of margins that take the place of the intercept. Call it once for each output. The model
    /// then needs these columns to predict.
    pub fn base_margin(mut self, column: impl Into<String>) -> Self {
        self.options.base_margin.push(column.into());
        self
    }

    /// Names the column of exposures, such as years insured. The model learns a rate, and predicts that times the
    /// exposure, so it needs this column to predict. The default objective is then `count:poisson`.
    pub fn exposure(mut self, column: impl Into<String>) -> Self {
        self.options.exposure = Some(column.into());
        self
    }

    /// Names the column of group ids, which may be numbers or text. A group's rows may be anywhere in the
    /// source. They keep their order, and must number at most 65,536.
    pub fn group(mut self, column: impl Into<String>) -> Self {
        self.options.group = Some(column.into());
        self
    }

    /// Minimises a loss of your own. Unless `base_score` is set, the intercept is 0.5.
    pub fn objective(mut self, objective: impl CustomObjective + 'static) -> Self {
        self.custom.objective = Some(Arc::new(objective));
        self
    }

    /// Adds a metric of your own, after those of `eval_metric`.
    pub fn metric(mut self, metric: impl CustomMetric + 'static) -> Self {
        self.custom.metrics.push(Arc::new(metric));
        self
    }

    /// Continues `model`: the new rounds are added after those that its predictions use.
    ///
    /// The job inherits the model's [parameters](Model::parameters), its features and the roles of its columns.
    /// Whatever is given to this trainer overrides them.
    pub fn init(mut self, model: Model) -> Self {
        self.init = Some(model);
        self
    }

    /// Trains a model to replace `model`. The job inherits as under [`Self::init`], and also the number of rounds, but
    /// keeps none of the trees.
    #[cfg(feature = "cli")]
    pub(crate) fn replacing(mut self, model: Model) -> Self {
        self.replaced = Some(model);
        self
    }

    /// Says that later models will inherit from this one. [`Self::auto`] then leaves out no column, since more rows may show
    /// that it is no id, and it does not apply to a refresh.
    #[cfg(feature = "cli")]
    pub(crate) fn in_series(mut self) -> Self {
        self.is_in_series = true;
        self
    }

    /// Refuses to train if the file at `path`, which the caller will write, is one of the inputs.
    #[cfg(feature = "cli")]
    pub(crate) fn output(mut self, path: impl Into<PathBuf>) -> Self {
        self.outputs.push(path.into());
        self
    }

    /// Names a number that stands for a missing value of a feature, such as -999. The model records it,
    /// and prediction reads it in the same way.
    pub fn missing(mut self, number: f32) -> Self {
        self.options.missing_number = Some(number);
        self
    }

    /// Names the column of row weights. A row of weight zero has no influence at all. The empty name
    /// stands for no weights, in place of those that [`Self::init`] would inherit.
    pub fn weight(mut self, column: impl Into<String>) -> Self {
        self.options.weight = Some(column.into());
        self
    }

    /// Uses only these columns as features.
    pub fn features(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.features.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Leaves these columns out.
    pub fn drop(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.drop.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Reads these features, or the label, as categories even if they hold numbers.
    pub fn categorical(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.options.categorical.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Gives a feature's categories an order, from lowest to highest. Splits keep to it, and the feature can be monotone.
    /// Without any categories, the order is that of the column's dictionary, which must be an ordered one.
    pub fn ordered(
        mut self,
        column: impl Into<String>,
        categories: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.options.ordered.push(NamedList::new(column, categories));
        self
    }

    /// Chooses the positive one of two classes. By default it is the later in sorted order.
    pub fn positive(mut self, class: impl Into<String>) -> Self {
        self.options.positive = Some(class.into());
        self
    }

    /// Chooses the objective, the parameters and the rounds from the data, and leaves out columns that are nearly all
    /// different ids. Whatever is given stays as it is. [`Stats::auto`](crate::Stats::auto) has the choice.
    pub fn auto(mut self) -> Self {
        self.options.auto = Some(true);
        self
    }

    /// Sets the number of rounds of boosting.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.options.rounds = Some(rounds);
        self
    }

    /// Adds rows to measure the model on after each round.
    pub fn eval(mut self, source: impl Into<Source>) -> Self {
        self.evals.push(source.into());
        self
    }

    /// Takes the rows that `filter` chooses out of the training source, and makes them the last evaluation set.
    ///
    /// Of the source's [own filter](Source::filter), only the terms on other columns apply to them.
    pub fn eval_where(mut self, filter: &Filter) -> Self {
        self.options.eval_where = Some(filter.to_string());
        self
    }

    /// Measures on a random share of the rows, between 0 and 1, and trains on the rest.
    pub fn holdout(mut self, share: f64) -> Self {
        self.options.holdout = Some(share);
        self
    }

    /// Cross-validates in this many folds before training. [`Stats::cv`](crate::Stats::cv) has the result. With
    /// [early stopping](Self::early_stopping), the model then gets the rounds at which the folds' mean was best.
    pub fn cv(mut self, folds: usize) -> Self {
        self.options.cv = Some(folds);
        self
    }

    /// Gives each class its share of the [holdout](Self::holdout), or of each [fold](Self::cv).
    pub fn stratify(mut self) -> Self {
        self.options.stratify = Some(true);
        self
    }

    /// Keeps the rows that have the same value in this column on one side of the holdout, or in one fold. The column is
    /// not a feature.
    pub fn split_by(mut self, column: impl Into<String>) -> Self {
        self.options.split_by = Some(column.into());
        self
    }

    /// Measures on the rows in which this column is true or 1, and trains on the rest.
    pub fn holdout_column(mut self, column: impl Into<String>) -> Self {
        self.options.holdout_column = Some(column.into());
        self
    }

    /// Cross-validates with a fold for each value of this column. No fold holds out a row whose value is -1.
    ///
    /// If this is called several times, each column is one fold. It is 1 in the rows that the fold holds out, 0 in those
    /// that it trains on, and -1 in those that it does not use.
    pub fn fold_column(mut self, column: impl Into<String>) -> Self {
        self.options.fold_column.push(column.into());
        self
    }

    /// Names the column of the rows' times, which may be dates, timestamps or numbers. A [holdout](Self::holdout) is
    /// then the latest rows, and the [folds](Self::cv) are rolling backtests. The column is a feature only if
    /// [`Self::features`] names it.
    pub fn time(mut self, column: impl Into<String>) -> Self {
        self.options.time = Some(column.into());
        self
    }

    /// Trains on no row within this length of [time](Self::time) before the held-out rows. It is text such as `7d` or
    /// `12h`, or a number if the times are numbers.
    pub fn gap(mut self, length: impl ToString) -> Self {
        self.options.gap = Some(length.to_string());
        self
    }

    /// Halves a training row's weight for each such length of [time](Self::time) by which it is older than the latest.
    /// It is written as a [gap](Self::gap) is. The empty text stands for none, in place of what [`Self::init`] would inherit.
    pub fn half_life(mut self, length: impl ToString) -> Self {
        self.options.half_life = Some(length.to_string());
        self
    }

    /// Stops when the last metric on the last evaluation set has not improved for this many rounds, and
    /// keeps the rounds up to the best. A model given to [`Self::init`] is kept as it is if no round improves on it.
    pub fn early_stopping(mut self, rounds: usize) -> Self {
        self.options.early_stopping = Some(rounds);
        self
    }

    /// Records each round in this folder, and resumes from the rounds already there.
    pub fn checkpoint(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.checkpoint = Some(folder.into());
        self
    }

    /// Names a folder for the finished rounds of a run that is cancelled or fails, and has no
    /// [`checkpoint`](Self::checkpoint). The folder is made only then. If it exists, a number is added to its name.
    pub fn checkpoint_on_failure(mut self, folder: impl Into<PathBuf>) -> Self {
        self.rescue = Some(folder.into());
        self
    }

    /// Calls `callback` on the training thread after each round. If the callback breaks, training ends
    /// with the rounds so far.
    pub fn on_round(mut self, callback: impl FnMut(&Round<'_>) -> ControlFlow<()> + Send + 'a) -> Self {
        self.on_round = Some(Box::new(callback));
        self
    }

    /// Trains together with other workers, each on rows of its own and under its own budget. Every worker gets
    /// the model that one machine would train on all the rows, taken in order of rank. Worker 0 keeps any checkpoint.
    pub fn collective(mut self, collective: impl Collective + 'static) -> Self {
        self.resources.communicator = Communicator::new(collective).into();
        self
    }

    resource_setters!();
    resource_setters!(spill);
}
