//! The loop of a prediction over a whole source, which can outlive bad records and changes of its model.
//!
//! One pipeline runs for each model. When the model's file changes, that pipeline ends, and the morsel that it had just
//! read waits for the next.

use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::Predictor;
use super::columns::OutputColumns;
use super::follow::Follower;
use super::morsel_scorer::MorselScorer;
use super::request::ScoreRequest;
use super::salvage::{Salvaged, Salvager};
use super::scoring::{Reading, ScoringJob};
use crate::base::option_names::REJECTS;
use crate::ingest::{Morsel, RejectLog};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::{Event, Result};

/// A prediction in progress. Worker threads call `prepare` with each batch, and `sink` gets the results in order.
struct Run<'a, U> {
    first: &'a Predictor<'a>,
    schema: &'a SchemaRef,
    reading: Reading,
    follower: Option<Follower<'a>>,
    /// A morsel that has been read and not scored, with the time at which it was read.
    waiting: Option<(Morsel, Instant)>,
    rejects: Option<RejectLog>,
    rows: u64,
    prepare: &'a (dyn Fn(RecordBatch) -> Result<U> + Sync),
    sink: &'a mut dyn FnMut(U) -> Result<()>,
}

impl Predictor<'_> {
    /// Runs a job of these `columns`, whose result has this `schema`.
    pub(super) fn run_job<U: Send>(
        &self,
        context: &Context,
        (job, schema): (ScoringJob<'_>, &SchemaRef),
        columns: &OutputColumns<'_>,
        prepare: impl Fn(RecordBatch) -> Result<U> + Sync,
        mut sink: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let follower = self
            .followed
            .as_deref()
            .map(|path| Follower::new(context, path, self, &job.input))
            .transpose()?;
        let open_rejects = |path| job.input.parts.check_output(path).and_then(|()| RejectLog::open(path));
        let rejects = self.rejects.as_deref().map(open_rejects).transpose()?;
        let (scorer, reading) = job.start()?;
        let mut run = Run {
            first: self,
            schema,
            reading,
            follower,
            waiting: None,
            rejects,
            rows: 0,
            prepare: &prepare,
            sink: &mut sink,
        };
        run.score_all(&scorer, columns).map_err(|error| context.with_full_advice(error))?;
        if let Some(rejects) = run.rejects {
            rejects.finish(&context.resources);
        }
        Ok(())
    }
}

impl<U: Send> Run<'_, U> {
    fn score_all(
        &mut self,
        first_scorer: &MorselScorer<'_>,
        first_columns: &OutputColumns<'_>,
    ) -> Result<()> {
        let (planned, max_rows) = (self.reading.footprint, self.reading.max_rows);
        let first = &first_scorer.request;
        // A later model is held beside the first, and may read more columns.
        let footprint = |columns: &OutputColumns<'_>| {
            let [old, new] = [first, &columns.request].map(|request| {
                request.scratch_bytes()
                    + max_rows * (request.row_bytes() + size_of::<f32>() * request.model.column_specs().len())
            });
            Footprint {
                fixed: planned.fixed + columns.request.model_bytes(),
                per_item: planned.per_item + new.saturating_sub(old),
            }
        };
        let mut later: Option<Predictor<'static>> = None;
        loop {
            let mut held_bytes = first.model_bytes();
            match &later {
                None => self.score_with(first_scorer, first_columns, planned)?,
                Some(predictor) => {
                    let columns = predictor.output_columns()?;
                    let columns = if first_columns.is_packed { columns.packed() } else { columns };
                    let request =
                        ScoreRequest { allows_bitmasks: first.allows_bitmasks, ..columns.request.clone() };
                    held_bytes += request.model_bytes();
                    let scorer =
                        MorselScorer::new(first_scorer.context, request, Vec::new(), first_scorer.kept)?;
                    self.score_with(&scorer, &columns, footprint(&columns))?;
                }
            }
            let Some(follower) = self.follower.as_mut().filter(|_| self.waiting.is_some()) else {
                return Ok(());
            };
            later = follower.reload(held_bytes, footprint).or(later);
        }
    }

    /// Scores morsels until there are no more, or the model's file has changed.
    fn score_with(
        &mut self,
        scorer: &MorselScorer<'_>,
        columns: &OutputColumns<'_>,
        footprint: Footprint,
    ) -> Result<()> {
        let Self { first, schema, reading, follower, waiting, rejects, rows, prepare, sink } = self;
        let context = scorer.context;
        let resumed = waiting.take();
        let arriving = reading.morsels.by_ref().map(|morsel| Ok((morsel?, Instant::now())));
        let arriving = until(arriving, waiting, || follower.as_ref().is_some_and(Follower::has_changed));

        let assemble = &|scored: super::scoring::ScoredMorsel<'_>| first.assemble(columns, schema, scored);
        let salvager = Salvager { scorer, assemble, schema, rejects: rejects.is_some() };
        let (old_record, record) = (first.model.text_record(), scorer.request.model.text_record());
        let score = |(mut morsel, read_at): (Morsel, Instant)| {
            if record != old_record {
                morsel.conversions = morsel.conversions.updated(old_record, record).into();
            }
            let mut salvaged = salvager.score(&morsel)?;
            let batch = std::mem::replace(&mut salvaged.rows, RecordBatch::new_empty(schema.clone()));
            let count = batch.num_rows() as u64;
            let prepared = (count > 0 || salvaged.failure.is_none()).then(|| prepare(batch)).transpose()?;
            Ok((prepared, count, salvaged, read_at))
        };
        let deliver = |(prepared, count, salvaged, read_at): (Option<U>, u64, Salvaged, Instant)| {
            if let Some(log) = rejects {
                salvaged.rejected.iter().try_for_each(|record| log.add(&context.resources, record))?;
            }
            prepared.map_or(Ok(()), &mut **sink)?;
            *rows += count;
            let rejected = rejects.as_ref().map_or(0, |log| log.count);
            context.resources.report(Event::Scored { rows: *rows, rejected, lag: read_at.elapsed() });
            salvaged
                .failure
                .map_or(Ok(()), |error| Err(error.and(format_args!("`{REJECTS}` sets such records aside"))))
        };
        Pipeline::new(context, "scoring", footprint)?.run(
            resumed.map(Ok).into_iter().chain(arriving),
            score,
            deliver,
        )?;
        if waiting.is_none() {
            reading.keys.check_seen(&scorer.columns())?;
        }
        scorer.warn();
        Ok(())
    }
}

/// Yields `items` until one arrives while `must_stop` holds. That one is put in `rest`.
fn until<T: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    rest: &mut Option<T>,
    must_stop: impl Fn() -> bool + Send,
) -> impl Iterator<Item = Result<T>> + Send {
    items.map_while(move |item| match item {
        Ok(item) if must_stop() => {
            *rest = Some(item);
            None
        }
        item => Some(item),
    })
}
