//! Measures a trained model on labelled rows: in all, by segment, or in a report.

mod by_output;
mod evaluator;
mod measure;
mod report;
mod segments;

pub use self::evaluator::{Evaluator, Measurement};
pub use self::report::{Reporter, figures};
