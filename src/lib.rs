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

#![forbid(unsafe_code)]

#[macro_use]
mod error;
#[macro_use]
mod context;

mod archive;
mod atomic;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod collective;
mod custom;
mod dataset;
mod describe;
mod device;
mod evaluate;
mod event;
#[cfg(feature = "cuda")]
mod gpu;
mod grow;
mod hardware;
mod histogram;
mod ingest;
mod inspect;
mod metric;
mod model;
mod objective;
mod pages;
mod params;
mod partition;
mod pipeline;
mod predict;
mod random;
mod sampling;
mod sketch;
#[cfg(feature = "datafusion")]
pub mod sql;
mod train;

pub use collective::{Collective, abandon};
pub use custom::{CallbackError, CustomMetric, CustomObjective, Rows};
pub use dataset::{Appended, Dataset, DatasetInfo, Drift, Retention};
pub use describe::{ColumnDescription, ColumnKind, Describer, Description};
pub use error::{Error, ErrorKind, Result};
pub use event::{Cancel, Event};
pub use hardware::{Device, DeviceStats};
pub use ingest::{BatchWriter, DateOrder, DecimalMark, Source, SparseMatrix, TextOptions};
pub use inspect::Importance;
pub use model::{Curve, Model, ModelFormat};
pub use params::Params;
pub use predict::{Evaluator, PredictionKind, Predictor, RowScorer, Value};
#[cfg(feature = "datafusion")]
pub use sql::sql;
pub use train::{FoldCurve, Round, Stats, Trainer};

/// Settings that make a property test repeatable.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
