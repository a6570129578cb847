//! Training, from the [`Trainer`] that a caller configures to the finished model.
//!
//! The [`trainer`] collects what the caller chooses. [`start`] turns that into the job's [`Settings`] and runs the
//! [`job`].

mod absent;
mod assemble;
mod auto;
mod backend;
mod binner;
mod boost;
mod cache;
mod checkpoint;
mod dart;
mod exposure;
mod folds;
mod format_1;
mod inherit;
mod init;
mod intercept;
mod job;
mod label_sums;
mod labels;
mod plan;
mod prepare;
mod rates;
mod rescue;
mod resketch;
mod roles;
mod round;
mod round_loop;
mod sampled;
mod scale;
mod settings;
mod split;
mod start;
mod state;
mod stats;
mod table;
mod time;
mod trainer;
mod tune;
mod workers;

#[cfg(feature = "cli")]
pub(crate) use self::checkpoint::log_path as checkpoint_file;
#[cfg(feature = "datafusion")]
pub(crate) use self::prepare::not_held_out;
pub use self::round::Round;
use self::round::RoundCallback;
use self::settings::Settings;
pub use self::stats::{FoldCurve, Stats};
pub(crate) use self::table::FIXED_PARAMETERS;
pub use self::table::{BinnedTable, Stepper, WholeSet};
pub use self::time::Period;
pub use self::trainer::Trainer;
pub use self::tune::{Trial, Tuner, Tuning};
pub use auto::AutoChoice;
