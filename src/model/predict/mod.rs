//! Prediction: of one row, of one record batch, or of a source of any size. None of it needs the training code.
//!
//! A batch takes these steps:
//!
//! 1. [`input`] finds the model's columns, and the [`forest`]'s encoder turns them into `f32`.
//! 2. A [`request`] names the trees and the kind of score. The [`engine`] computes it, with [`cpu`] or on a CUDA device.
//! 3. [`columns`] turns the scores into named Arrow arrays, which [`output`] and [`text`] can write to a file.
//!
//! [`predictor`] takes those steps for one batch. [`stream`] takes them for a whole source, through the pipeline in
//! [`scoring`]. [`row`] scores single rows without Arrow, and [`few_rows`] some more. Both read [`cells`].

mod cells;
mod columns;
mod cpu;
#[cfg(feature = "cuda")]
mod cuda;
mod encoded;
mod engine;
mod few_rows;
mod follow;
mod forest;
mod input;
mod live;
mod missing;
mod morsel_scorer;
pub(crate) mod output;
mod predictor;
mod reasons;
mod request;
mod row;
mod salvage;
mod scoring;
mod stream;
mod text;
mod unseen;

pub(crate) use self::cells::CellReader;
pub use self::cells::Value;
pub(crate) use self::columns::output_suffixes;
pub(crate) use self::encoded::EncodedScorer;
pub use self::few_rows::{FewRowsScorer, ReadRows};
pub(crate) use self::forest::CompiledForest;
pub(crate) use self::predictor::ModelRef;
pub use self::predictor::Predictor;
pub use self::row::{Reason, RowScorer};
pub(crate) use self::scoring::{ConsumerMemory, ScoredMorsel, ScoringJob, min_pipeline_bytes};
use crate::base::named::Named;

/// What to predict. As text, a kind is its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[non_exhaustive]
pub enum PredictionKind {
    /// The objective's prediction, such as a probability.
    #[default]
    #[strum(serialize = "value")]
    Value,
    /// The sum of the trees, before the objective's transform.
    #[strum(serialize = "margin")]
    Margin,
    /// The likeliest class, by name if the label had names.
    #[strum(serialize = "class")]
    Class,
    /// The node that the row ends in, for each tree.
    #[strum(serialize = "leaf")]
    Leaf,
    /// Each feature's share of the margin (TreeSHAP), and then the bias.
    #[strum(serialize = "contribs")]
    Contribs,
    /// The shares of the margin, divided among pairs of features (SHAP interaction values).
    #[strum(serialize = "interactions")]
    Interactions,
    /// The value, or of several classes the likeliest, and then the [few](Predictor::top) largest contributions to it. Each
    /// has its feature's name and the row's value.
    #[strum(serialize = "reasons")]
    Reasons,
}

impl Named for PredictionKind {}

as_text!(PredictionKind, "a kind of prediction");
