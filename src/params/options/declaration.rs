//! What one row of the table of job options says.

use super::{JOB_OPTIONS, JobOptions, ParsedValue, ValueKind};
use crate::Result;
use crate::base::error::internal;

/// A job that takes options.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum JobKind {
    /// Training a model, or cross-validating one.
    Train,
    /// Searching parameters and features.
    Tune,
    /// Scoring rows.
    Predict,
    /// Measuring a model on labelled rows.
    Evaluate,
    /// Reporting on a model and labelled rows.
    Report,
    /// Loading a model, to show it or to name it in SQL.
    Inspect,
    /// Showing how each column is read.
    Describe,
    /// Adding rows to a dataset.
    Append,
    /// Adding files to a dataset as they arrive, and keeping a model up to date.
    Watch,
    /// Putting other rows in the place of a segment.
    Replace,
    /// Listing or removing a dataset's segments, and listing or rolling back its models.
    Manage,
    /// Summarising a dataset.
    Info,
    /// Running the command's SQL shell.
    SqlShell,
}

/// A way to start a job, apart from Rust's builders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum FrontEnd {
    /// The `arrowwood` command.
    Command,
    /// The Python package, including its Dask and MPI modules.
    Python,
    /// The options of `CREATE MODEL`.
    Sql,
}

/// The heading under which an option is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Section {
    /// What to train, and for how long.
    Training,
    /// Which rows of the data are read.
    Rows,
    /// The role of each column.
    Columns,
    /// The rows that training measures on.
    Evaluation,
    /// What a search tries, and for how long.
    Tuning,
    /// What to predict or measure with a finished model.
    Scoring,
    /// What a dataset accepts and keeps.
    Datasets,
    /// Memory, threads, disks and devices.
    Resources,
    /// How delimited text is read.
    TextFiles,
}

impl Section {
    /// The heading, as the command's help and the reference page show it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Training => "Training",
            Self::Rows => "Rows",
            Self::Columns => "Columns",
            Self::Evaluation => "Evaluation",
            Self::Tuning => "Tuning",
            Self::Scoring => "Scoring",
            Self::Datasets => "Datasets",
            Self::Resources => "Resources",
            Self::TextFiles => "Text files",
        }
    }
}

/// Who must be given the same value of a training option.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Agreement {
    /// The option cannot change the model, or its effect is checked in the rows that it gives.
    Nobody,
    /// The workers of one job must agree, but a checkpoint does not record the value.
    Workers,
    /// The workers must agree, and so must a run that resumes a checkpoint.
    WorkersAndCheckpoint,
}

/// One row of the table of job options.
#[derive(Debug)]
pub struct JobOption {
    /// The name that the engine uses, from which each front end derives its spelling. Two rows share a name only if
    /// no job takes both, or if one is [native](ValueKind::Native).
    pub name: &'static str,
    /// The kind of value, which tells each front end how to read one.
    pub kind: ValueKind,
    /// The heading under which the option is listed.
    pub section: Section,
    /// The jobs that take the option.
    pub jobs: &'static [JobKind],
    /// The front ends that offer the option.
    pub front_ends: &'static [FrontEnd],
    /// What happens without the option, in words, unless that is obvious.
    pub default: Option<&'static str>,
    /// The name of an option that must be given whenever this one is, and the reverse.
    pub requires: Option<&'static str>,
    /// The name of an option that the command refuses together with this one.
    pub conflicts_with: Option<&'static str>,
    /// Python's type hint, if the kind of value does not imply it.
    pub python_hint: Option<&'static str>,
    pub(crate) agreement: Agreement,
    /// The row's doc comment.
    pub(super) help: &'static str,
    /// The help text for jobs in which the option means something more particular.
    pub(super) job_help: &'static [(JobKind, &'static str)],
    /// Python's keyword, if that is not `name`.
    pub(super) python_name: Option<&'static str>,
    /// The placeholder for the value in the command's help, if the kind's own does not suit.
    pub(super) value_name: Option<&'static str>,
    /// A typical value, if the kind's own does not suit.
    pub(super) example: Option<&'static str>,
    pub(super) field: FieldAccess,
}

/// The functions that reach one field of [`JobOptions`].
#[derive(Clone, Copy, Debug)]
pub(super) struct FieldAccess {
    /// Stores a value, and returns false if the field cannot hold its kind.
    pub store: fn(&mut JobOptions, ParsedValue) -> bool,
    pub items: fn(&JobOptions) -> Vec<String>,
}

impl JobOption {
    /// The values that a row has unless it gives its own: a training option of text, which every front end offers.
    ///
    /// A row that says nothing about agreement gets the strictest, so that a forgotten line refuses a job and never
    /// mixes two.
    pub(super) const fn new(name: &'static str, help: &'static str, field: FieldAccess) -> Self {
        Self {
            name,
            kind: ValueKind::Text,
            section: Section::Training,
            jobs: &[JobKind::Train, JobKind::Tune, JobKind::Watch],
            front_ends: &[FrontEnd::Command, FrontEnd::Python, FrontEnd::Sql],
            default: None,
            requires: None,
            conflicts_with: None,
            python_hint: None,
            agreement: Agreement::WorkersAndCheckpoint,
            help,
            job_help: &[],
            python_name: None,
            value_name: None,
            example: None,
            field,
        }
    }

    /// The options that `job` takes in `front_end`, in the order of the table.
    pub fn all_of(job: JobKind, front_end: FrontEnd) -> impl Iterator<Item = &'static Self> + Clone {
        JOB_OPTIONS.iter().filter(move |option| option.jobs.contains(&job) && option.is_in(front_end))
    }

    /// The first option with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        JOB_OPTIONS.iter().find(|option| option.name == name)
    }

    /// Whether `front_end` offers the option.
    pub fn is_in(&self, front_end: FrontEnd) -> bool {
        self.front_ends.contains(&front_end)
    }

    /// Whether the front end applies the option itself.
    pub fn is_native(&self) -> bool {
        matches!(self.kind, ValueKind::Native(_))
    }

    /// The keyword that Python's functions take.
    pub fn python_name(&self) -> &'static str {
        self.python_name.unwrap_or(self.name)
    }

    /// What the option means, in full sentences.
    pub fn help(&self) -> &'static str {
        self.help.trim_start()
    }

    /// The help text that replaces [`Self::help`] and the default in `job`, if there is one.
    pub fn help_in(&self, job: JobKind) -> Option<&'static str> {
        self.job_help.iter().find(|(other, _)| *other == job).map(|&(_, help)| help)
    }

    /// The placeholder for the value in the command's help.
    pub fn value_name(&self) -> &'static str {
        self.value_name.unwrap_or(self.kind.value_name())
    }

    /// A typical value, for a message that refuses another.
    pub fn example(&self) -> &'static str {
        self.example.unwrap_or(self.kind.example())
    }

    /// Stores `value` in the option's field. A list is extended, and any other value is replaced.
    pub fn store(&self, options: &mut JobOptions, value: ParsedValue) -> Result<()> {
        if (self.field.store)(options, value) {
            Ok(())
        } else {
            Err(internal(&format!("the option `{}` was given the wrong kind of value", self.name)))
        }
    }

    /// The option's value as text: one item for each member of a list, and none if the option is not given.
    pub(crate) fn items(&self, options: &JobOptions) -> Vec<String> {
        (self.field.items)(options)
    }
}
