//! Scoring the good rows of a morsel that has a bad record, so that the output does not depend on how rows were batched.

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::SchemaRef;
use arrowwood_spill::Reservation;

use super::morsel_scorer::MorselScorer;
use super::scoring::ScoredMorsel;
use crate::base::error::internal;
use crate::ingest::{BadRecord, Morsel};
use crate::{Error, Result};

/// The results of one morsel.
pub(super) struct Salvaged {
    /// A row for each record, up to any `failure`. That of a rejected record is null in every column.
    pub rows: RecordBatch,
    pub rejected: Vec<BadRecord>,
    /// The error of the record that ends the job.
    pub failure: Option<Error>,
    /// The memory for these results beyond the job's plan.
    pub memory: Reservation,
}

pub(super) struct Salvager<'a> {
    pub scorer: &'a MorselScorer<'a>,
    /// Makes the result of some rows.
    pub assemble: &'a (dyn Fn(ScoredMorsel<'_>) -> Result<RecordBatch> + Sync),
    pub schema: &'a SchemaRef,
    /// Whether a bad record is set aside. If not, it ends the job.
    pub rejects: bool,
}

impl Salvager<'_> {
    /// Scores a morsel. If a record makes that fail, each half is scored in turn.
    pub fn score(&self, morsel: &Morsel) -> Result<Salvaged> {
        let error = match self.scorer.score(morsel, self.assemble) {
            Ok((rows, memory)) => return Ok(Salvaged { rows, rejected: Vec::new(), failure: None, memory }),
            Err(error) if morsel.has_records_behind(&error) => error,
            Err(error) => return Err(error),
        };
        let Some([first, second]) = morsel.halves(&self.scorer.columns())? else {
            return self.bad_record(morsel, error);
        };
        let mut all = self.score(&first)?;
        if all.failure.is_none() {
            let Salvaged { rows, rejected, failure, memory } = self.score(&second)?;
            let joined = arrow_select::concat::concat_batches(self.schema, [&all.rows, &rows]);
            all.rows = joined.map_err(|cause| internal(&cause.to_string()))?;
            all.rejected.extend(rejected);
            all.failure = failure;
            all.memory.absorb(memory);
        }
        Ok(all)
    }

    fn bad_record(&self, morsel: &Morsel, error: Error) -> Result<Salvaged> {
        let context = self.scorer.context;
        if !self.rejects {
            let rows = RecordBatch::new_empty(self.schema.clone());
            let memory = context.store.budget().empty_reservation();
            return Ok(Salvaged { rows, rejected: Vec::new(), failure: Some(error), memory });
        }
        let record = BadRecord::new(&context.resources, morsel, &self.scorer.columns(), &error)?;
        let memory = context.store.reserve("the bad records", record.bytes())?;
        let nulls = self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        let rows = RecordBatch::try_new(self.schema.clone(), nulls.collect())
            .map_err(|cause| internal(&cause.to_string()))?;
        Ok(Salvaged { rows, rejected: vec![record], failure: None, memory })
    }
}
