//! Gradient-boosted trees on Apache Arrow and external memory.
//!
//! A [`Trainer`] takes XGBoost's [`Params`] and a [`Source`] of any size, keeps within a memory
//! budget, and gives the same [`Model`] whatever the threads, budget or order of rows.
//!
//! ```
//! use arrowwood::{Params, Trainer};
//!
//! let params = Params::new().with("max_depth", 4)?;
//! let model = Trainer::new(params)
//!     .label("late")
//!     .rounds(10)
//!     .holdout(0.2)
//!     .memory(256 << 20)
//!     .train("examples/flights.parquet")?;
//! assert_eq!(model.rounds(), 10);
//! # Ok::<(), arrowwood::Error>(())
//! ```
//!
//! # Stability
//!
//! Later releases keep the names that the README, `docs/` and `examples/` show.
//! They open the model files, checkpoints and datasets of earlier ones.
//! They may add variants, fields, methods and provided methods of traits. Hidden items, the wording of messages and the
//! names of stages may change.
//!
//! Types of [`arrow_array`], [`arrow_buffer`] and [`arrow_schema`] are in the signatures, as are DataFusion's under that
//! feature. So a new major version of either is a new major version of arrowwood.

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]

// The layers, from the bottom up. Each imports only from those before it.
#[macro_use]
mod base;

#[macro_use]
mod runtime;

mod loss;

mod params;

mod ingest;

mod model;

mod stages;

mod tree;

mod backend;

mod train;

mod analysis;

mod dataset;

#[cfg(feature = "datafusion")]
pub mod sql;

#[cfg(feature = "cli")]
mod cli;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use {arrow_array, arrow_buffer, arrow_schema};

pub use analysis::figures::{self as report, Report};
pub use analysis::{Evaluator, Measurement, Reporter};
pub use base::error::CallbackError;
pub use base::error::{Error, ErrorKind, Result};
pub use base::event::{Cancel, Event};
pub use base::rows::Rows;
pub use dataset::describe::{ColumnDescription, ColumnKind, Describer, Description};
pub use dataset::{
    Appended, ColumnChange, CommitEvery, Dataset, DatasetInfo, Drift, KeptModel, ModelStatus, Retention,
    SegmentInfo,
};
pub use ingest::{BatchWriter, DateOrder, DecimalMark, Filter, Source, SparseMatrix, TextOptions};
pub use loss::custom::{CustomMetric, CustomObjective};
pub use model::inspect::Importance;
pub use model::predict::{PredictionKind, Predictor, Reason, RowScorer, Value};
pub use model::{Curve, ExportFormat, Model, ModelFormat, RoundMetric};
pub use params::Params;
pub use runtime::collective::Collective;
pub use runtime::device::{Device, DeviceStats};
#[cfg(feature = "datafusion")]
pub use sql::sql;
pub use train::{
    AutoChoice, BinnedTable, FoldCurve, Period, Round, Stats, Stepper, Trainer, Trial, Tuner, Tuning,
    WholeSet,
};

/// Settings that make a property test repeatable.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
