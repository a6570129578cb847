//! What a worker thread does with one morsel: it loads, encodes and scores it.

use arrowwood_spill::Reservation;

use super::engine::Engine;
use super::missing::MissingCounter;
use super::request::ScoreRequest;
use super::scoring::ScoredMorsel;
use crate::Result;
use crate::ingest::{ColumnSpec, Encoder, Morsel};
use crate::runtime::Context;

/// The copies of a kept column that can exist at once: as it was read, once concatenated, and as text in a buffer that
/// doubles as it grows.
pub(super) const KEPT_COPIES: usize = 5;

/// The columns that a consumer gets as they are stored.
#[derive(Clone, Copy)]
pub(super) struct KeptColumns<'a> {
    pub names: &'a [String],
    /// The memory that the job's plan allows for one copy of them in one morsel.
    pub planned_bytes: usize,
}

/// Scores morsels with one model, on any number of threads.
pub(super) struct MorselScorer<'a> {
    pub context: &'a Context,
    pub request: ScoreRequest<'a>,
    pub encoder: Encoder,
    pub kept: KeptColumns<'a>,
    engine: Engine,
    missing: MissingCounter<'a>,
}

impl<'a> MorselScorer<'a> {
    /// Makes a scorer that also encodes the `extra` columns, such as a label.
    pub fn new(
        context: &'a Context,
        request: ScoreRequest<'a>,
        extra: Vec<ColumnSpec>,
        kept: KeptColumns<'a>,
    ) -> Result<Self> {
        let model = request.model;
        if let Some(warning) = model.unnamed_categories_warning() {
            context.warn(&warning);
        }
        let encoder = Encoder::new([model.column_specs(), extra].concat());
        let engine = Engine::new(&context.resources, &request, context.threads())?;
        Ok(Self { context, request, encoder, kept, engine, missing: MissingCounter::new(model) })
    }

    /// The names of all the columns that are read.
    pub fn columns(&self) -> Vec<&str> {
        self.encoder.names().into_iter().chain(self.kept.names.iter().map(String::as_str)).collect()
    }

    /// Returns what `consume` makes of a morsel's scores, with any memory for that beyond the job's plan. The caller
    /// holds that memory until the sink has taken the result.
    pub fn score<U>(
        &self,
        morsel: &Morsel,
        consume: impl Fn(ScoredMorsel<'_>) -> Result<U>,
    ) -> Result<(U, Reservation)> {
        let context = self.context;
        let morsel = &morsel.load(&self.columns())?;
        let encoded = self.encoder.encode(morsel)?;
        self.missing.add(&encoded);
        let scores = self.engine.run(&self.request, &encoded, || context.check_cancelled())?;
        // Kept values of uneven length can make a morsel much larger than planned, so the excess is reserved as they are read.
        let mut kept_bytes = 0usize;
        let mut excess = context.store.budget().empty_reservation();
        let mut reserve = |bytes| {
            kept_bytes += bytes;
            let more = KEPT_COPIES * kept_bytes.saturating_sub(self.kept.planned_bytes) - excess.bytes();
            excess.absorb(context.store.reserve("the kept values", more)?);
            Ok(())
        };
        let kept = self
            .kept
            .names
            .iter()
            .map(|name| morsel.raw_column(name, &mut reserve))
            .collect::<Result<_>>()?;
        Ok((consume(ScoredMorsel { morsel, encoded, kept, scores })?, excess))
    }

    /// Warns of the unseen categories and the unexpected missing values in all that has been scored.
    pub fn warn(&self) {
        for warning in [self.encoder.unseen_warning(), self.missing.warning()].into_iter().flatten() {
            self.context.warn(&warning);
        }
    }
}
