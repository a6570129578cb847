//! Scores rows that are already encoded, for analysis that changes their values and scores them again.

use arrow_array::RecordBatch;
use arrowwood_spill::Reservation;

use super::engine::Engine;
use super::request::{ScoreKind, ScoreRequest};
use crate::runtime::Context;
use crate::{Model, Result};

/// Computes margins from batches like [`ScoredMorsel::encoded`](super::ScoredMorsel::encoded), on any of a job's threads.
pub(crate) struct EncodedScorer<'a> {
    context: &'a Context,
    request: ScoreRequest<'a>,
    engine: Engine,
    _memory: Reservation,
}

impl<'a> EncodedScorer<'a> {
    pub fn new(context: &'a Context, model: &'a Model) -> Result<Self> {
        let mut request = ScoreRequest::new(model, model.tree_range(None)?, ScoreKind::Margins);
        request.allows_bitmasks = request.model_bytes() < context.store.reservable() / 2;
        let bytes = request.model_bytes() + context.threads() * request.scratch_bytes();
        let _memory = context.store.reserve("the model", bytes)?;
        let engine = Engine::new(&context.resources, &request, context.threads())?;
        Ok(Self { context, request, engine, _memory })
    }

    /// The margins of all the rows for the first output, and then for the next.
    pub fn margins(&self, encoded: &RecordBatch) -> Result<Vec<f32>> {
        Ok(self.engine.run(&self.request, encoded, || self.context.check_cancelled())?.outputs)
    }
}
