//! The Rust names that the user docs and `examples/` show. This file compiles only while each keeps its signature.
//!
//! The builders' methods for the documented job options count as shown, as do the keys of `--stats` and the kinds of
//! prediction. Pin a name here when the docs start to show it. Changing a line breaks a program that follows them.

#![expect(clippy::type_complexity, reason = "signatures are written out in full")]

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::io::Empty;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::str::FromStr;

use arrowwood::arrow_array::{RecordBatch, RecordBatchReader};
use arrowwood::arrow_schema::{ArrowError, SchemaRef};
use arrowwood::*;

/// Requires each named method to be a function of the given type.
macro_rules! methods {
    ($type:ty { $($($name:ident),+: $signature:ty;)+ }) => {
        $($(let _: $signature = <$type>::$name;)+)+
    };
}

/// Requires each named field to have the given type.
macro_rules! fields {
    ($type:ty { $($($name:ident),+: $field:ty;)+ }) => {
        $($(let _: fn($type) -> $field = |value| value.$name;)+)+
    };
}

/// Requires each type to meet the bounds.
macro_rules! implement {
    ($($type:ty),+ => $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        $(check::<$type>();)+
    }};
}

/// Requires the setters for the resources of a job.
macro_rules! resource_setters {
    ($type:ty) => {
        methods!($type {
            memory, device_memory: fn($type, u64) -> $type;
            threads: fn($type, usize) -> $type;
            device: fn($type, Device) -> $type;
        });
    };
}

/// Implements the trait with only the documented methods, so a new required method fails to compile.
#[expect(dead_code, reason = "it need only compile")]
struct SoleWorker;

impl Collective for SoleWorker {
    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        1
    }

    fn allreduce(&self, _: &mut [i64]) -> Result<(), CallbackError> {
        Ok(())
    }

    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, CallbackError> {
        Ok(vec![bytes.into()])
    }

    fn broadcast(&self, _: &mut [u8], _: usize) -> Result<(), CallbackError> {
        Ok(())
    }
}

fn _training<'a>(_: &'a str) {
    type T<'a> = Trainer<'a>;
    resource_setters!(T<'a>);
    methods!(T<'a> {
        new: fn(Params) -> T<'a>;
        label, base_margin, exposure, group, weight, positive, time, gap, half_life: fn(T<'a>, &'a str) -> T<'a>;
        features, drop, categorical: fn(T<'a>, [&'a str; 2]) -> T<'a>;
        collective: fn(T<'a>, SoleWorker) -> T<'a>;
        init: fn(T<'a>, Model) -> T<'a>;
        missing: fn(T<'a>, f32) -> T<'a>;
        rounds, cv, early_stopping: fn(T<'a>, usize) -> T<'a>;
        holdout: fn(T<'a>, f64) -> T<'a>;
        eval, checkpoint, checkpoint_on_failure, spill_dir: fn(T<'a>, &'a str) -> T<'a>;
        cancel_with: fn(T<'a>, Cancel) -> T<'a>;
        on_round: fn(T<'a>, &'a mut (dyn FnMut(&Round<'_>) -> ControlFlow<()> + Send)) -> T<'a>;
        train: fn(T<'a>, &'a str) -> Result<Model>;
        ordered: fn(T<'a>, &'a str, [&'a str; 2]) -> T<'a>;
        bin: fn(T<'a>, &'a str) -> Result<BinnedTable>;
        eval_where: fn(T<'a>, &Filter) -> T<'a>;
        train_binned: fn(T<'a>, &BinnedTable) -> Result<(Model, Stats)>;
        stepper: fn(T<'a>, std::sync::Arc<BinnedTable>) -> Result<Stepper>;
    });
    methods!(Stepper {
        step: fn(&mut Stepper) -> Result<()>;
        step_with: fn(&mut Stepper, &[f32], &[f32]) -> Result<()>;
        set_learning_rate: fn(&mut Stepper, f32) -> Result<()>;
        set_params: fn(&mut Stepper, &Params) -> Result<()>;
        rows: fn(&mut Stepper, &str) -> Result<WholeSet>;
        rows_to_differentiate: fn(&mut Stepper) -> Result<WholeSet>;
        model: fn(&Stepper) -> Result<Model>;
    });
    fields!(WholeSet { margins, labels, weights: Vec<f32>; });
    methods!(Tuner<'a> {
        new: fn(T<'a>) -> Tuner<'a>;
        trials: fn(Tuner<'a>, usize) -> Tuner<'a>;
        range, log_range: fn(Tuner<'a>, &str, f64, f64) -> Tuner<'a>;
        run: fn(Tuner<'a>, &'a str) -> Result<Tuning>;
        run_binned: fn(Tuner<'a>, &BinnedTable) -> Result<Tuning>;
    });
    methods!(Tuning { model: fn(&Tuning) -> &Model; trials: fn(&Tuning) -> &[Trial]; });
    methods!(Params {
        new: fn() -> Params;
        set: fn(&mut Params, &str, f64) -> Result<()>;
        with: fn(Params, &str, &'a str) -> Result<Params>;
    });
    methods!(Cancel { new: fn() -> Cancel; cancel: fn(&Cancel); });
    fields!(Stats {
        rows, sweeps, spilled_bytes: u64;
        features, resumed_rounds: usize;
        largest_group: Option<usize>;
        seconds: BTreeMap<&'static str, f64>;
        summed_bytes: Option<u64>;
        reused_pages: bool;
        table_versions: BTreeMap<String, u64>;
    });
}

fn _scoring<'a>(_: &'a Model) {
    methods!(Model {
        save: fn(&Model, PathBuf) -> Result<()>;
        predict: fn(&Model, &RecordBatch) -> Result<RecordBatch>;
    });

    type P<'a> = Predictor<'a>;
    resource_setters!(P<'a>);
    methods!(P<'a> {
        new: fn(&'a Model) -> P<'a>;
        kind: fn(P<'a>, PredictionKind) -> P<'a>;
        rounds: fn(P<'a>, Range<usize>) -> P<'a>;
        top: fn(P<'a>, usize) -> P<'a>;
        rejects, follow: fn(P<'a>, PathBuf) -> P<'a>;
        unescaped: fn(P<'a>) -> P<'a>;
        keep: fn(P<'a>, [&'a str; 1]) -> P<'a>;
        row_scorer: fn(&P<'a>, [&'a str; 2]) -> Result<RowScorer>;
    });
    methods!(P<'static> { owning: fn(Model) -> P<'static>; owning: fn(std::sync::Arc<Model>) -> P<'static>; });
    methods!(P<'a> { model: fn(&'a P<'a>) -> &'a Model; });
    methods!(Model {
        export: fn(&Model, PathBuf, ExportFormat) -> Result<()>;
        to_onnx: fn(&Model) -> Result<Vec<u8>>;
        unseen_categories: fn(&Model) -> Vec<(&str, u64)>;
    });
    methods!(Error { column: fn(&Error) -> Option<&str>; row, line: fn(&Error) -> Option<u64>; });
    methods!(RowScorer { unseen_categories: fn(&RowScorer) -> Vec<(&str, u64)>; });
    methods!(RowScorer { predict: fn(&RowScorer, &[Value<'_>], &mut [f32]) -> Result<()>; });
    methods!(RowScorer { reasons: fn(&'a RowScorer, &[Value<'a>]) -> Result<Vec<Reason<'a>>>; });
    methods!(Reporter<'a> {
        new: fn(Evaluator<'a>) -> Reporter<'a>;
        by: fn(Reporter<'a>, [&'a str; 1]) -> Reporter<'a>;
        run: fn(&Reporter<'a>, &'a str) -> Result<Report>;
    });
    methods!(Report { save: fn(&Report, PathBuf) -> Result<()>; });
    implement!(f64, &'static str => Into<Value<'static>>);

    type E<'a> = Evaluator<'a>;
    resource_setters!(E<'a>);
    methods!(E<'a> {
        new: fn(&'a Model) -> E<'a>;
        label, weight, group, metric, spill_dir: fn(E<'a>, &'a str) -> E<'a>;
    });
}

fn _sources<'a>(_: &'a str) {
    type Numbered = std::vec::IntoIter<Result<(u64, RecordBatch), ArrowError>>;
    methods!(Source {
        stream: fn(Box<dyn RecordBatchReader + Send>) -> Source;
        pipe: fn(Empty) -> Source;
        channel: fn(SchemaRef) -> (BatchWriter, Source);
        partitions: fn(SchemaRef, Numbered) -> Source;
        text_options: fn(Source, TextOptions) -> Source;
        share: fn(Source, usize, usize) -> Source;
        filter: fn(Source, Filter) -> Source;
        table_version: fn(Source, u64) -> Source;
    });
    implement!(Filter => FromStr<Err = Error> + Clone);
    implement!(&str, PathBuf, RecordBatch => Into<Source>);
    methods!(BatchWriter { write: fn(&BatchWriter, RecordBatch) -> Result<()>; finish: fn(BatchWriter); });
    methods!(TextOptions {
        new: fn() -> TextOptions;
        delimiter: fn(TextOptions, char) -> Result<TextOptions>;
        decimal: fn(TextOptions, DecimalMark) -> TextOptions;
        dates: fn(TextOptions, DateOrder) -> TextOptions;
        encoding: fn(TextOptions, &str) -> Result<TextOptions>;
        skip_lines: fn(TextOptions, u64) -> TextOptions;
        missing: fn(TextOptions, [&'a str; 1]) -> TextOptions;
    });
}

fn _datasets() {
    methods!(Dataset {
        new: fn(PathBuf) -> Dataset;
        keep_last: fn(Dataset, Retention) -> Dataset;
        append: fn(&Dataset, Source) -> Result<Appended>;
        info: fn(&Dataset) -> Result<DatasetInfo>;
        force, again: fn(Dataset) -> Dataset;
        time, label: fn(Dataset, String) -> Dataset;
        append_live: fn(&Dataset, Source, CommitEvery, Option<PathBuf>) -> Result<Appended>;
        segments: fn(&Dataset) -> Result<Vec<SegmentInfo>>;
        remove: fn(&Dataset, std::ops::RangeInclusive<u64>) -> Result<u64>;
        replace: fn(&Dataset, u64, Source) -> Result<u64>;
        models: fn(&Dataset, PathBuf) -> Result<Vec<KeptModel>>;
        rollback: fn(&Dataset, PathBuf, Option<u64>) -> Result<u64>;
    });
    let _: fn(u64) -> Retention = Retention::Rows;
    fields!(Appended { total_rows: u64; });
    fields!(DatasetInfo { drift: Vec<Drift>; });
    fields!(Drift { name: String; distance: Option<f64>; });
}

/// The docs return errors with `?`, and share these types between threads.
fn _traits() {
    implement!(Error => std::error::Error + Send + Sync + 'static);
    implement!(Model, RowScorer, Predictor<'static> => Send + Sync);
    implement!(Cancel, BatchWriter => Clone + Send);
}

#[test]
fn choices_keep_their_names() {
    fn check<T: FromStr<Err = Error> + Display + PartialEq + Debug>(values: &[T], names: &str) {
        assert_eq!(Vec::from_iter(values.iter().map(T::to_string)).join(" "), names);
        assert_eq!(Vec::from_iter(names.split(' ').map(|name| name.parse::<T>().unwrap())), values);
        assert_eq!("other".parse::<T>().unwrap_err().kind(), ErrorKind::Usage);
    }
    use PredictionKind as Kind;
    check(
        &[Kind::Value, Kind::Margin, Kind::Class, Kind::Leaf, Kind::Contribs, Kind::Interactions],
        "value margin class leaf contribs interactions",
    );
    check(&[DecimalMark::Point, DecimalMark::Comma], "point comma");
    check(&[DateOrder::DayFirst, DateOrder::MonthFirst], "day-first month-first");
    check(&[Device::Cpu, Device::Cuda(1)], "cpu cuda:1");
}
