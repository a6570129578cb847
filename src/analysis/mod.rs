//! Measures a trained model on labelled rows.

mod by_output;
mod evaluator;
mod measure;
mod segments;

pub use self::evaluator::{Evaluator, Measurement};
