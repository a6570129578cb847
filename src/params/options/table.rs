//! The table of job options. The [parent module](super) says how to add one.
//!
//! A row's doc comment is its help text in every front end, so it spells no other option. The keys in a row's braces
//! are fields of [`JobOption`], and [`JobOption::new`] gives those that a row leaves out.

use std::path::PathBuf;

use super::declaration::Agreement::{Nobody, Workers, WorkersAndCheckpoint};
use super::declaration::FieldAccess;
use super::declaration::FrontEnd::{Command, Python, Sql};
use super::declaration::JobKind::{
    Append, Describe, Evaluate, Info, Inspect, Manage, Predict, Replace, Report, SqlShell, Train, Tune, Watch,
};
use super::value::ValueKind::{
    Cells, Character, Choice, Class, Columns, Condition, Count, Metrics, NamedLists, Native, Number, Path,
    Paths, Role, Roles, Size, Sources, Span, Switch, Text, Threads, Version,
};
use super::value::{Field, NamedList, RoundRange};
use super::{JobKind, JobOption, Section, ValueKind};
use crate::Device;

/// Makes a field of [`JobOptions`] and an entry of [`JOB_OPTIONS`] from each row.
macro_rules! job_options {
    ($($(#[doc = $help:literal])+ $field:ident: $type:ty { $($key:ident: $value:expr),* $(,)? })*) => {
        /// The options that a caller has given to one job. A field is empty or `None` if its option was not given.
        #[derive(Clone, Debug, Default)]
        pub struct JobOptions {
            $($(#[doc = $help])+ pub $field: $type,)*
        }

        /// Every job option, in the order in which the help lists them.
        pub static JOB_OPTIONS: &[JobOption] = &[$(JobOption {
            $($key: $value,)*
            ..JobOption::new(
                stringify!($field),
                concat!($($help),+),
                FieldAccess {
                    store: |options, value| options.$field.store(value),
                    items: |options| options.$field.items(),
                },
            )
        }),*];
    };
}

/// The jobs that read rows from a source.
const READING: &[JobKind] = &[Train, Tune, Predict, Evaluate, Report, Describe, Append, Replace, Watch];
/// The jobs that walk trees, which a CUDA device can do.
const ON_DEVICE: &[JobKind] = &[Train, Tune, Predict, Evaluate, Report, Watch];
/// The jobs that run on threads, within a budget.
const BUDGETED: &[JobKind] =
    &[Train, Tune, Predict, Evaluate, Report, Describe, Append, Replace, Watch, Info, Manage, SqlShell];

job_options! {
    // Training

    /// Choose the objective, the parameters and the rounds from the data, and leave out columns of unique ids. Whatever is given stays.
    auto: Option<bool> { kind: Switch, jobs: &[Train, Watch], agreement: WorkersAndCheckpoint }
    /// The number of rounds of boosting.
    rounds: Option<usize> {
        kind: Count, default: Some("100"), agreement: Workers,
        job_help: &[(Tune, "The most rounds of a trial. The default is 1000.")],
    }
    /// A model to continue. The job inherits its parameters and the roles of its columns, unless they are given.
    init: Option<PathBuf> { kind: ValueKind::Model, agreement: Workers }
    /// A folder in which to record each round. The job resumes from the rounds that are already there.
    checkpoint: Option<PathBuf> {
        kind: Path, jobs: &[Train, Tune], value_name: Some("DIR"), agreement: Nobody,
        job_help: &[(Tune, "A folder in which to record each trial. The search resumes from those already there.")],
    }
    /// A loss of your own, which gives the gradients and hessians of a page of rows.
    custom_objective: () {
        name: "objective", kind: Native("a function"), jobs: &[Train, Tune], front_ends: &[Python],
        python_hint: Some("Objective | None"), agreement: WorkersAndCheckpoint,
    }
    /// Functions to call after each round. Training ends if one returns true.
    callbacks: () {
        kind: Native("functions"), jobs: &[Train], front_ends: &[Python],
        python_hint: Some("Sequence[Callable[[Round], object]] | None"), agreement: Nobody,
    }

    // Rows. A checkpoint finds a change of rows in their hash.

    /// Read only the rows of the data for which this condition is true, such as "day <= 20 AND origin = 'JFK'".
    filter: Option<String> {
        name: "where", kind: Condition, section: Section::Rows, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        job_help: &[(Watch, "Train only on the rows for which this condition is true. The dataset still gets all.")],
    }
    /// Read this version of a Delta table, or the Iceberg snapshot with this id or sequence number.
    table_version: Option<u64> {
        kind: Version, section: Section::Rows, jobs: &[Train, Tune, Predict, Evaluate, Report, Describe, Append, Replace],
        front_ends: &[Command, Python], default: Some("the latest"), agreement: Workers,
    }

    // Columns. A checkpoint finds a change of features in its hash of the columns, so it does not record those options.

    /// The column to predict, or several. Text or booleans select classification. A LibSVM file has its own label.
    label: Vec<String> {
        kind: Roles, section: Section::Columns, jobs: &[Train, Tune, Watch, Evaluate, Report], agreement: WorkersAndCheckpoint,
        job_help: &[
            (Evaluate, "The label column. The default is the one that the model was trained on."),
            (Report, "The label column. The default is the one that the model was trained on."),
        ],
    }
    /// Use only these columns as features.
    features: Vec<String> {
        kind: Columns, section: Section::Columns, default: Some("all without another role"), agreement: Workers,
    }
    /// The column of row weights. An empty name means no weights, even if the model to continue had some.
    weight: Option<String> {
        kind: Role, section: Section::Columns, jobs: &[Train, Tune, Watch, Evaluate, Report], agreement: WorkersAndCheckpoint,
        job_help: &[
            (Evaluate, "The column of row weights. The default is the one that the model was trained with."),
            (Report, "The column of row weights. The default is the one that the model was trained with."),
        ],
    }
    /// The column of group ids, for ranking.
    group: Option<String> {
        kind: Role, section: Section::Columns, jobs: &[Train, Tune, Watch, Evaluate, Report], agreement: WorkersAndCheckpoint,
        job_help: &[
            (Evaluate, "The column of group ids. The default is the one that the model was trained with."),
            (Report, "The column of group ids. The default is the one that the model was trained with."),
        ],
    }
    /// The margins to start from in place of the intercept, with one column for each output.
    base_margin: Vec<String> { kind: Roles, section: Section::Columns, agreement: WorkersAndCheckpoint }
    /// The column of exposures, such as years insured. The model learns a rate, and predicts that times the exposure.
    exposure: Option<String> { kind: Role, section: Section::Columns, agreement: WorkersAndCheckpoint }
    /// For `survival:aft`, the lower bound of each time. It is 0 where the bound is unknown.
    label_lower: Option<String> {
        kind: Role, section: Section::Columns, requires: Some("label_upper"), conflicts_with: Some("label"),
        agreement: Workers,
    }
    /// For `survival:aft`, the upper bound of each time. It is `inf` where the bound is unknown.
    label_upper: Option<String> {
        kind: Role, section: Section::Columns, requires: Some("label_lower"), agreement: Workers,
    }
    /// Which of two classes is the positive one.
    positive: Option<String> {
        kind: Class, section: Section::Columns, default: Some("the later in sorted order"),
        agreement: WorkersAndCheckpoint,
    }
    /// Leave these columns out.
    drop: Vec<String> { kind: Columns, section: Section::Columns, agreement: Workers }
    /// Read these features, or the label, as categories even if they hold numbers.
    categorical: Vec<String> { kind: Columns, section: Section::Columns, agreement: Workers }
    /// A feature and its categories from lowest to highest. Without a list, the column's type must give their order.
    ordered: Vec<NamedList> {
        kind: NamedLists, section: Section::Columns, value_name: Some("COL=A,B"), agreement: WorkersAndCheckpoint,
    }
    /// A number, such as -999, that stands for a missing value of a feature. The model records it.
    missing_number: Option<f32> {
        name: "missing", kind: Native("a number"), section: Section::Columns, jobs: &[Train, Tune, Predict, Evaluate, Report],
        front_ends: &[Python], agreement: WorkersAndCheckpoint,
    }

    // Evaluation

    /// Rows to measure the model on after each round.
    eval: Vec<PathBuf> {
        kind: Sources, section: Section::Evaluation, python_name: Some("evals"), agreement: Workers,
    }
    /// Measure on the rows of the data for which this condition is true, such as "day > 20", and do not train on them.
    eval_where: Option<String> { kind: Condition, section: Section::Evaluation, jobs: &[Train, Tune], agreement: Workers }
    /// Measure on this random share of the rows, and train on the rest.
    holdout: Option<f64> {
        kind: Number, section: Section::Evaluation, value_name: Some("SHARE"), agreement: WorkersAndCheckpoint,
    }
    /// Cross-validate in this many folds first. With early stopping, the folds choose the number of rounds.
    cv: Option<usize> {
        kind: Count, section: Section::Evaluation, python_name: Some("folds"), value_name: Some("K"),
        example: Some("5"), python_hint: Some("int | Splitter | None"), agreement: Nobody,
    }
    /// Give each class its share of the held-out rows, and of each fold.
    stratify: Option<bool> { kind: Switch, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Hold out together all the rows that have the same value in this column, such as those of one user.
    split_by: Option<String> { kind: Role, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Measure on the rows in which this column is true or 1, and train on the rest.
    holdout_column: Option<String> { kind: Role, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Cross-validate with a fold for each value of this column, except -1. Or name a column of 1, 0 and -1 for each fold.
    fold_column: Vec<String> { kind: Roles, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// The column of the rows' times. A holdout is then the latest rows, and the folds are rolling backtests.
    time: Option<String> { kind: Role, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Train on no row within this time, such as 7d, before the held-out rows.
    gap: Option<String> { kind: Span, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Halve a training row's weight for each such time, such as 90d, by which it is older than the latest.
    half_life: Option<String> { kind: Span, section: Section::Evaluation, agreement: WorkersAndCheckpoint }
    /// Stop when the last metric of the last set has not improved for this many rounds.
    early_stopping: Option<usize> {
        kind: Count, section: Section::Evaluation, example: Some("20"), agreement: Workers,
    }
    /// Metrics of your own, which are reported after those of `eval_metric`.
    custom_metrics: () {
        name: "metrics", kind: Native("`Metric` objects"), section: Section::Evaluation, jobs: &[Train, Tune],
        front_ends: &[Python], python_hint: Some("Sequence[Metric] | None"), agreement: WorkersAndCheckpoint,
    }

    // Tuning

    /// End the search after this many trials.
    trials: Option<usize> {
        kind: Count, section: Section::Tuning, jobs: &[Tune], front_ends: &[Command, Python], example: Some("20"),
        default: Some("20, unless time is limited"),
    }
    /// End the search after this time, such as 90s or 10min.
    time_limit: Option<String> { kind: Span, section: Section::Tuning, jobs: &[Tune], front_ends: &[Command, Python] }
    /// A parameter to search, as `LOW:HIGH`, `LOW:HIGH:log` or a list of values. The name `drop` lists features to try without.
    space: Vec<NamedList> {
        kind: NamedLists, section: Section::Tuning, jobs: &[Tune], front_ends: &[Command, Python],
        value_name: Some("NAME=VALUES"), default: Some("the size of the trees, penalties, sampling and features"),
    }

    // Scoring

    /// Names for the features of a model that has none, in the order of training.
    feature_names: Vec<String> {
        name: "features", kind: Columns, section: Section::Scoring, jobs: &[Predict, Evaluate, Report, Inspect],
        front_ends: &[Command, Sql],
    }
    /// Copy these columns to the front of the output.
    keep: Vec<String> { kind: Columns, section: Section::Scoring, jobs: &[Predict], front_ends: &[Command, Python] }
    /// Use the rounds from A up to but not including B, counted from 0. A B of 0 means the end of the model.
    round_range: Option<RoundRange> {
        name: "rounds", kind: ValueKind::RoundRange, section: Section::Scoring, jobs: &[Predict],
        front_ends: &[Command, Python], default: Some("up to the best"),
    }
    /// What to predict.
    prediction_kind: Option<String> {
        name: "kind", section: Section::Scoring, jobs: &[Predict], front_ends: &[Command, Python],
        value_name: Some("KIND"), default: Some("value"),
        kind: Choice(&[
            ("value", "The objective's prediction, such as a probability"),
            ("margin", "The sum of the trees, before the objective's transform"),
            ("class", "The likeliest class, by name if the label had names"),
            ("leaf", "The node that the row ends in, for each tree"),
            ("contribs", "Each feature's share of the margin (TreeSHAP), and then the bias"),
            ("interactions", "The features' shares, divided among pairs of features"),
            ("reasons", "The prediction, and the features with the largest shares, by name and value"),
        ]),
    }
    /// The number of reasons that each row gets.
    top: Option<usize> {
        kind: Count, section: Section::Scoring, jobs: &[Predict], front_ends: &[Command, Python], value_name: Some("K"),
        default: Some("3"),
    }
    /// Add each bad record to this file of JSON Lines, with its place and its cause, and go on.
    rejects: Option<PathBuf> {
        kind: Path, section: Section::Scoring, jobs: &[Predict, Append], front_ends: &[Command, Python], value_name: Some("FILE"),
    }
    /// Write the cells of CSV and TSV as they are, for a program. A spreadsheet would run those that are formulas.
    unescaped: Option<bool> { kind: Switch, section: Section::Scoring, jobs: &[Predict], front_ends: &[Command, Python] }
    /// A model file. Whenever it changes, its model scores the next batches of a stream.
    follow: Option<PathBuf> { kind: Path, section: Section::Scoring, jobs: &[Predict], front_ends: &[Python] }
    /// Measure each segment of the rows that have the same values in these columns.
    by: Vec<String> { kind: Columns, section: Section::Scoring, jobs: &[Evaluate, Report], front_ends: &[Command] }
    /// The number of rows to draw for permutation importance, partial dependence and the check of constraints.
    sample: Option<usize> {
        kind: Count, section: Section::Scoring, jobs: &[Report], front_ends: &[Command, Python], value_name: Some("ROWS"),
        default: Some("100,000, or fewer of a wide table"),
    }
    /// The number of times that permutation importance shuffles each feature.
    repeats: Option<usize> {
        kind: Count, section: Section::Scoring, jobs: &[Report], front_ends: &[Command, Python], default: Some("5"),
    }
    /// The metrics to measure.
    metric: Vec<String> {
        kind: Metrics, section: Section::Scoring, jobs: &[Evaluate, Report], front_ends: &[Command, Python],
        python_name: Some("metrics"), default: Some("those recorded in training"),
    }
    /// The margins to start from, for a model that was trained with base margins.
    scoring_margins: () {
        name: "base_margin", kind: Native("columns or an array"), section: Section::Scoring,
        jobs: &[Predict, Evaluate, Report], front_ends: &[Python], python_hint: Some("Role"),
        default: Some("the columns that the model records"),
    }

    /// The exposures, for a model that was trained with them.
    scoring_exposure: () {
        name: "exposure", kind: Native("a column or an array"), section: Section::Scoring,
        jobs: &[Predict, Evaluate, Report], front_ends: &[Python], python_hint: Some("Role"),
        default: Some("the column that the model records"),
    }

    // Datasets

    /// Drop old segments beyond this many rows, or beyond an age such as 12h or 30d.
    keep_last: Option<String> {
        kind: ValueKind::Retention, section: Section::Datasets, jobs: &[Append, Watch], front_ends: &[Command, Python],
    }
    /// The column of the rows' times, which retention then follows. The dataset remembers it.
    dataset_time: Option<String> {
        name: "time", kind: Text, section: Section::Datasets, jobs: &[Append], front_ends: &[Command, Python], value_name: Some("COL"),
    }
    /// Go on even if the retention, or the time of a row, looks like a slip.
    force: Option<bool> { kind: Switch, section: Section::Datasets, jobs: &[Append, Replace, Watch], front_ends: &[Command, Python] }
    /// Add files even if their rows were once in the dataset, and have been dropped or removed.
    again: Option<bool> { kind: Switch, section: Section::Datasets, jobs: &[Append], front_ends: &[Command, Python] }
    /// Commit a pipe as it arrives: after a time such as 10s, after so many rows, or at the first of both, as in 10s,50000.
    commit_every: Option<String> {
        kind: Span, section: Section::Datasets, jobs: &[Append], front_ends: &[Command, Python], value_name: Some("TIME|ROWS"),
    }
    /// The label, which is listed first and with its mean.
    drift_label: Vec<String> { name: "label", kind: Columns, section: Section::Datasets, jobs: &[Info], front_ends: &[Command, Python] }
    /// Accept these columns whatever they hold, because training will read them as categories.
    unchecked_categorical: Vec<String> {
        name: "categorical", kind: Columns, section: Section::Datasets, jobs: &[Append, Replace], front_ends: &[Command],
    }
    /// Accept these columns whatever they hold, because training will drop them. They are still stored.
    unchecked_dropped: Vec<String> {
        name: "drop", kind: Columns, section: Section::Datasets, jobs: &[Append, Replace], front_ends: &[Command],
    }
    /// Accept these columns whatever they hold, because training will drop them or read them as categories.
    unchecked: Vec<String> { kind: Columns, section: Section::Datasets, jobs: &[Append, Replace], front_ends: &[Python] }

    // Resources. SQL takes the device as a parameter, and spills where its session does.

    /// The memory budget, such as 512MiB. It bounds the whole process of the command, and elsewhere what the job adds.
    memory: Option<u64> {
        kind: Size, section: Section::Resources, jobs: BUDGETED, default: Some("half of what is available"),
        agreement: Nobody,
    }
    /// The number of worker threads.
    threads: Option<usize> {
        kind: Threads, section: Section::Resources, jobs: BUDGETED, default: Some("one for each processor"),
        agreement: Nobody,
    }
    /// Folders for what does not fit the budget. Several are used in turn, which stripes the data over their disks.
    spill_dir: Vec<PathBuf> {
        kind: Paths, section: Section::Resources, jobs: &[Train, Tune, Evaluate, Report, Append, Replace, Watch, SqlShell],
        front_ends: &[Command, Python], value_name: Some("DIR"), default: Some("the temporary folder"),
        agreement: Nobody,
    }
    /// Where to compute: `cpu`, `cuda` or `cuda:N`.
    device: Option<Device> {
        kind: ValueKind::Device, section: Section::Resources, jobs: ON_DEVICE, front_ends: &[Command, Python],
        default: Some("cpu"), agreement: Nobody,
    }
    /// The most memory to allocate on a CUDA device.
    device_memory: Option<u64> {
        kind: Size, section: Section::Resources, jobs: ON_DEVICE, front_ends: &[Command, Python],
        default: Some("nine tenths of what is free"), agreement: Nobody,
    }
    /// Whether to show progress.
    verbose: () {
        kind: Native("true or false"), section: Section::Resources, jobs: BUDGETED, front_ends: &[Python],
        python_hint: Some("bool | None"), default: Some("only in a terminal or a notebook"), agreement: Nobody,
    }

    // Text files

    /// The names of the columns of files that have no header.
    header: Option<Vec<String>> {
        kind: Columns,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
    }
    /// The files have no header. Their columns are named f0, f1 and so on.
    no_header: Option<bool> {
        kind: Switch,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
    }
    /// The number of lines above the header.
    skip_lines: Option<u64> {
        kind: Count,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        default: Some("found from the file"),
    }
    /// The number of lines to leave out at the end of each file, such as a row of totals. Empty lines do not count.
    skip_footer: Option<usize> {
        kind: Count,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
    }
    /// The character between cells. A space also stands for runs of white space. The command also takes the word `tab`.
    delimiter: Option<char> {
        kind: Character,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        default: Some("found from the file"),
    }
    /// Whether double quotes enclose cells.
    quotes: Option<String> {
        kind: Choice(&[("yes", "A quoted cell may span lines"), ("no", "Quotes are ordinary characters")]),
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("ANSWER"), default: Some("yes, unless they seem to swallow rows"),
    }
    /// The encoding, such as `windows-1252` or `shift_jis`.
    encoding: Option<String> {
        kind: Text,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        default: Some("UTF-8, or UTF-16 with a byte-order mark"),
    }
    /// The mark before decimals.
    decimal: Option<String> {
        kind: Choice(&[("point", "1,234.5"), ("comma", "1.234,5")]),
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("MARK"), default: Some("as in training, or found from the cells"),
    }
    /// The order of the numbers in dates such as 03/04/05.
    dates: Option<String> {
        kind: Choice(&[("day-first", "31/01/2024"), ("month-first", "01/31/2024"), ("year-first", "24/01/31")]),
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("ORDER"), default: Some("as in training, or found from the cells"),
    }
    /// A format of dates or times for `strftime`, such as `%Y%m%d`. It is tried before the usual ones.
    date_format: Option<String> {
        kind: Text,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("FORMAT"), default: Some("as in training"),
    }
    /// The earliest year that two digits stand for.
    first_year: Option<u64> {
        kind: Count,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("YEAR"), example: Some("1930"), default: Some("as in training, or 1969 with 40 to 68 refused"),
    }
    /// Cells that mean missing. In a text column they replace NA, NULL and the like, and an empty list leaves none.
    missing: Option<Vec<String>> {
        kind: Cells,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        default: Some("as in training"),
    }
    /// Whether the lines of LibSVM start with a label.
    labels: Option<String> {
        kind: Choice(&[("yes", "Lines start with `label` or `label:weight`"), ("no", "Lines have only features")]),
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        value_name: Some("ANSWER"), default: Some("yes, unless the lines leave a doubt"),
    }
    /// The index that LibSVM files give to the first feature, which is 0 or 1.
    first_index: Option<u64> {
        kind: Count,
        section: Section::TextFiles, jobs: READING, front_ends: &[Command, Python], agreement: Nobody,
        example: Some("1"), default: Some("as in training"),
    }
}
