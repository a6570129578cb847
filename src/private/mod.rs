//! What the binary and the Python package need beyond the public surface. Any release may change these items.

use std::sync::Arc;

pub use arrowwood_spill::ByteSize;
use arrowwood_spill::system;
pub use arrowwood_spill::system::available_memory;

use crate::base::clock::Clock;
pub use crate::base::error::INTERRUPTED;
use crate::base::error::{catch_panic, internal};
pub use crate::base::option_names::Spelling;
#[cfg(feature = "cli")]
pub use crate::cli::{hush_panics, main, run_hosted};
pub use crate::model::ModelHeader;
pub use crate::model::inspect::Outline;
use crate::model::predict::ModelRef;
pub use crate::model::predict::{FewRowsScorer, ReadRows};
pub use crate::params::options::{
    FrontEnd, JOB_OPTIONS, JobKind, JobOption, JobOptions, NamedList, ParsedValue, RoundRange, Section,
    ValueKind,
};
use crate::runtime::Communicator;
use crate::train::FIXED_PARAMETERS;
use crate::{BinnedTable, Cancel, Collective, Evaluator, Model, Params, Predictor, Result};

/// Limits the allocator's arenas to half of what any limit on the address space leaves. Call it before starting a
/// job's thread, because that thread's own arena might not fit.
pub fn fit_arenas_to_address_limit() {
    if let Some(limit) = system::address_limit() {
        system::limit_arenas(limit.left as usize / 2);
    }
}

/// The message of `error`, with its options in a front end's spelling.
pub fn spelt(error: &crate::Error, spelling: Spelling) -> String {
    error.duplicate().spelt(spelling).to_string()
}

/// Runs `work`, and turns a panic into an error.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(work, internal)
}

/// Makes the other workers fail with `cause`. A worker calls this if it fails before it can start training.
pub fn abandon(collective: impl Collective + 'static, cause: &str) {
    let _ = Communicator::new(collective).finish::<()>(Err(error!(Usage, "{cause}")), None);
}

/// Cancels a job because code in the host language has failed. The other workers are told the first `cause`.
pub fn cancel_because(cancel: &Cancel, cause: String) {
    let _ = cancel.cause.set(cause);
    cancel.cancel();
}

/// For each feature of `model`, `None` unless it is a time, and then whether it is a duration.
pub fn durations(model: &Model) -> Vec<Option<bool>> {
    model.features.iter().map(|feature| feature.kind.clock().map(|clock| clock == Clock::Span)).collect()
}

/// The columns whose text `model` reads in a notation of its own.
pub fn columns_with_notations(model: &Model) -> Vec<&String> {
    model.text_record().columns.keys().collect()
}

/// Makes `predictor` give all the interactions of a row as one list, in place of a column for each.
pub fn packing(mut predictor: Predictor<'_>) -> Predictor<'_> {
    predictor.packs_interactions = true;
    predictor
}

/// Makes an evaluator that shares ownership of its model, and so can move to another thread.
pub fn shared_evaluator(model: Arc<Model>) -> Evaluator<'static> {
    Evaluator::of(ModelRef::Shared(model))
}

/// Describes the nodes of tree `number`, for drawing.
pub fn tree_outline(model: &Model, number: usize) -> Result<Outline> {
    model.tree_outline(number)
}

/// The parts of `model` that [`with_header`] replaces.
pub fn header(model: &Model) -> ModelHeader {
    model.header()
}

/// The trees of `model` under another header.
pub fn with_header(model: Model, header: ModelHeader) -> Result<Model> {
    model.with_header(header)
}

/// The cuts of each feature of `table`. A categorical feature has none.
pub fn cuts(table: &BinnedTable) -> Vec<Vec<f32>> {
    table.cuts()
}

/// Each parameter's name, aliases and default, and whether a binned table fixes it.
pub fn parameters() -> Vec<(&'static str, &'static [&'static str], &'static str, bool)> {
    Params::all()
        .map(|(name, aliases, default)| (name, aliases, default, FIXED_PARAMETERS.contains(&name)))
        .collect()
}

/// The parameters among `params` that change nothing beside the others.
pub fn ineffective_parameters(params: &Params) -> Vec<&'static str> {
    params.ineffective()
}

/// Splits CSV as the readers do, and counts its cells. This and the two parsers below are for `benches/text.rs`.
pub fn count_csv_cells(text: &[u8]) -> usize {
    crate::ingest::formats::csv::count_cells(text)
}

/// Parses a plain number as the readers do.
#[inline]
pub fn parse_float(text: &[u8]) -> Option<f64> {
    crate::ingest::parse_float(text)
}

/// Finds every reading of a date as the readers do, and returns the first.
pub fn parse_date(cell: &str) -> Option<f64> {
    crate::ingest::first_time(cell)
}
