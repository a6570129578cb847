//! The settings of a job on a binned table: the table's own, with whatever the job may change.

use super::BinnedTable;
use crate::base::error::quoted;
use crate::base::named::Named;
use crate::base::option_names::{
    CHECKPOINT, DEVICE, DEVICE_MEMORY, DROP, EARLY_STOPPING, EVAL, FEATURES, INIT, MEMORY, OptionName,
    ROUNDS, SPILL_DIR, THREADS,
};
use crate::ingest::ColumnSpec;
use crate::loss::objective::ObjectiveOptions;
use crate::params::options::{JOB_OPTIONS, Section};
use crate::train::inherit::earlier_rates;
use crate::train::job::Job;
use crate::train::labels::{LabelSummary, Labels};
use crate::train::{Settings, Trainer};
use crate::{Error, Params, Result};

/// The parameters that decide a table's bins, the outputs or the size of its pages.
pub(crate) const FIXED_PARAMETERS: &[&str] = &[
    "objective",
    "num_class",
    "quantile_alpha",
    "expectile_alpha",
    "num_parallel_tree",
    "multi_strategy",
    "max_bin",
    "min_cat_rows",
    "max_categories",
    "sparse_threshold",
    "process_type",
];

/// The options that each job may choose.
const OPTIONS_OF_A_JOB: [OptionName; 5] = [ROUNDS, EARLY_STOPPING, FEATURES, DROP, CHECKPOINT];

fn is_fixed(name: impl std::fmt::Display) -> Error {
    error!(Usage, "`{name}` was fixed when the table was binned; leave it out, or bin the rows again with it")
}

impl BinnedTable {
    /// Moves the choices of `trainer` into the table's settings, and checks them.
    pub(in crate::train) fn settings_of(&self, trainer: &mut Trainer<'_>) -> Result<Settings> {
        trainer.params.apply_to(&mut trainer.resources)?;
        self.check_unchanged(trainer)?;
        let Trainer { params, options, custom, .. } = trainer;
        let mut settings = self.settings.clone();
        settings.rounds = options.rounds.unwrap_or(settings.rounds);
        settings.early_stopping =
            options.early_stopping.or(settings.early_stopping).filter(|_| !trainer.has_no_early_stopping);
        settings.checkpoint = options.checkpoint.take();
        settings.rescue_folder = trainer.rescue.take();
        settings.only_folds = trainer.only_folds;
        settings.roles.features = std::mem::take(&mut options.features);
        settings.roles.drop = std::mem::take(&mut options.drop);
        settings.custom.objective = custom.objective.take().or(settings.custom.objective);
        if !custom.metrics.is_empty() {
            settings.custom.metrics = std::mem::take(&mut custom.metrics);
        }

        let left_out = self.left_out(&settings.roles)?;
        if !left_out.is_empty() && settings.params.has_positions() {
            bail!(
                Usage,
                "the table's parameters refer to features by position, so none can be left out; use names"
            );
        }
        settings.params = settings.params.for_features(|name| !left_out.contains(name));
        settings.params.override_with(params)?;
        settings.recorded_params = settings.params.clone();
        if let Some(model) = &settings.init {
            settings.earlier_rates = earlier_rates(model, settings.params.learning_rate)?;
        }
        if settings.binning(Some(self.labels.task.objective)).stored() != self.estimate.binning.stored() {
            return Err(is_fixed("tree_method=approx"));
        }
        settings.check(self.rows.sets.len() - 1 - usize::from(settings.has_holdout()))?;
        Ok(settings)
    }

    /// Refuses whatever `trainer` gives that the table has already settled in another way.
    pub(in crate::train) fn check_unchanged(&self, trainer: &Trainer<'_>) -> Result<()> {
        let mut own = self.settings.params.given_text();
        own.insert("objective".into(), self.labels.task.objective.name().into());
        if self.labels.task.objective.is_multiclass() {
            own.insert("num_class".into(), self.labels.task.outputs.to_string());
        }
        for (name, text) in trainer.params.given_text() {
            if FIXED_PARAMETERS.contains(&name.as_str())
                && !Params::is_same_value(&name, Some(&text), own.get(&name))
            {
                return Err(is_fixed(name));
            }
        }
        let may_differ =
            |name, section| OPTIONS_OF_A_JOB.contains(&OptionName(name)) || section == Section::Resources;
        for option in JOB_OPTIONS.iter().filter(|option| !may_differ(option.name, option.section)) {
            let given = option.items(&trainer.options);
            if !given.is_empty() && given != option.items(&self.settings.options) {
                return Err(is_fixed(OptionName(option.name)));
            }
        }
        fn differs<T: PartialEq>(given: &Option<T>, own: &Option<T>) -> bool {
            given.is_some() && given != own
        }
        let (given, own) = (&trainer.resources, &self.context.resources);
        let others = [
            (EVAL, !trainer.evals.is_empty()),
            (INIT, trainer.init.is_some()),
            (MEMORY, differs(&given.memory, &own.memory)),
            (THREADS, differs(&given.threads, &own.threads)),
            (DEVICE, differs(&given.device, &own.device.or(Some(crate::Device::Cpu)))),
            (DEVICE_MEMORY, differs(&given.device_memory, &own.device_memory)),
            (SPILL_DIR, !given.spill_dirs.is_empty() && given.spill_dirs != own.spill_dirs),
        ];
        if !given.communicator.is_alone() {
            bail!(Usage, "a binned table belongs to one machine; train the workers on their sources");
        }
        others.into_iter().find(|(_, differs)| *differs).map_or(Ok(()), |(option, _)| Err(is_fixed(option)))
    }

    /// The table's labels, under the objective's options in `settings`.
    pub(super) fn labels_of(&self, settings: &Settings) -> Result<Labels> {
        let mut labels = self.labels.clone();
        labels.task.options = ObjectiveOptions::new(labels.task.objective, &settings.params)?;
        Ok(labels)
    }

    /// Refuses labels that the table's own metrics and parameters allowed, and those of `job` do not.
    pub(super) fn check_labels(&self, job: &Job<'_>) -> Result<()> {
        let (task, settings) = (&job.labels.task, job.settings);
        if job.estimate.metrics == self.estimate.metrics && task.options == self.labels.task.options {
            return Ok(());
        }
        for (position, name) in settings.roles.labels.iter().enumerate() {
            let weight = settings.params.scale_pos_weight;
            let check = task.objective.label_check(
                position,
                Some(task.outputs),
                &job.estimate.metrics,
                task.options.rank,
                weight,
            );
            let mut specs = vec![ColumnSpec::new(name); position];
            specs.push(ColumnSpec::checked(name, check.clone()));
            for set in &self.rows.sets {
                if LabelSummary::of_pages(set, &specs, false)?.is_none() {
                    bail!(Data, "the label {} does not suit this job: {}", quoted(name), check.rule);
                }
            }
        }
        Ok(())
    }
}
