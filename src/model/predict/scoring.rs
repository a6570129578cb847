//! The pipeline that scores a whole source, for prediction and for evaluation.
//!
//! Worker threads load, encode and score one morsel each, and pass it to the caller's consumer. The results reach the
//! caller's sink in the order of the input. The morsels are sized so that the whole job stays within the budget.

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_cast::CastOptions;
use arrow_schema::{ArrowError, DataType, Field};
use arrowwood_kernels::bitmask_forest::BitmaskForest;
use arrowwood_spill::Reservation;

use super::morsel_scorer::{KEPT_COPIES, KeptColumns, MorselScorer};
use super::request::{ScoreKind, ScoreRequest, Scores};
use crate::base::MIB;
use crate::base::error::quoted;
use crate::ingest::{ColumnSpec, ExpectedKeys, Input, LoadedMorsel, Morsel, ReadCost};
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::runtime::{Allowance, Context};
use crate::{Model, Result};

/// A morsel takes at least this much memory, however tight the budget, because each one has a fixed cost in time.
const MIN_MORSEL_BYTES: usize = MIB / 2;
/// The limits on a morsel of Parquet. Each decodes its dictionaries again, so large morsels are cheaper.
const MAX_PARQUET_MORSEL_BYTES: usize = 64 * MIB;
const MAX_PARQUET_MORSEL_ROWS: usize = 1 << 18;
/// The limits on a morsel of any other source.
const MAX_BATCH_MORSEL_BYTES: usize = 2 * MIB;
const MAX_BATCH_MORSEL_ROWS: usize = 16_384;

/// The fewest rows in a morsel whose rows take `row_bytes` each. Wide rows still come 64 at a time, if those fit 8 MiB.
fn min_morsel_rows(row_bytes: usize) -> usize {
    (MIN_MORSEL_BYTES / row_bytes).max((8 * MIB / row_bytes).clamp(1, 64))
}

/// The memory that predicting values from `columns` columns of a source cannot do without, apart from the model's own.
///
/// This is an upper bound that needs no model, so training can make sure that its model will score in the same budget.
pub(crate) fn min_pipeline_bytes(cost: ReadCost, columns: usize, outputs: usize) -> usize {
    /// The reader of one column, with its scratch space.
    const COLUMN_BYTES: usize = 1024;
    /// The array and the writer of one output.
    const OUTPUT_BYTES: usize = 10 << 10;
    /// One value of an output: as a score, in an array, and as text in a buffer that doubles.
    const OUTPUT_VALUE_BYTES: usize = 40;
    /// The smallest row group of Parquet, and its copy while it is written.
    const WRITER_BYTES: usize = 2 * MIB + MIB / 4;
    let sequential = cost.sequential.unwrap_or_default();
    let row_bytes = size_of::<f32>() * columns + OUTPUT_VALUE_BYTES * outputs;
    sequential.fixed
        + sequential.per_item.max(cost.parquet)
        + min_morsel_rows(row_bytes) * row_bytes
        + columns * COLUMN_BYTES
        + outputs * OUTPUT_BYTES
        + WRITER_BYTES
}

/// Computes an amount of memory from the budget that the model leaves, and from the source.
pub(crate) type FixedBytes<'a> = &'a dyn Fn(Allowance, &Input) -> usize;

/// The memory that the caller of [`ScoringJob::run`] needs for its consumer and its sink.
pub(crate) struct ConsumerMemory<'a> {
    /// The memory for each row of a morsel in flight.
    pub row_bytes: usize,
    /// The memory for each morsel in flight, whatever its rows.
    pub morsel_bytes: usize,
    /// The memory for the whole job, such as a writer's buffers.
    pub fixed_bytes: FixedBytes<'a>,
}

/// A source that is ready to be scored: it has the model's columns, and the job fits the budget.
pub(crate) struct ScoringJob<'a> {
    context: &'a Context,
    request: ScoreRequest<'a>,
    pub(super) input: Input,
    /// The columns to encode after the model's own, such as a label.
    extra: Vec<ColumnSpec>,
    /// The columns that the consumer gets as they are stored.
    kept: &'a [String],
    consumer: ConsumerMemory<'a>,
}

/// The rows of a job that has started.
pub(super) struct Reading {
    pub morsels: Box<dyn Iterator<Item = Result<Morsel>> + Send>,
    /// The memory for a pipeline that scores them.
    pub footprint: Footprint,
    /// The most rows in a morsel.
    pub max_rows: usize,
    pub keys: ExpectedKeys,
    pub _memory: Reservation,
}

/// A morsel with its scores.
pub(crate) struct ScoredMorsel<'a> {
    pub(super) morsel: &'a LoadedMorsel<'a>,
    /// The features that the trees use, then any base margins, and then the job's extra columns.
    pub encoded: RecordBatch,
    /// The chunks of each kept column.
    pub(super) kept: Vec<Vec<ArrayRef>>,
    pub(super) scores: Scores,
}

impl ScoredMorsel<'_> {
    /// The margins from a job [of margins](ScoringJob::of_margins): all the rows of the first output, then of the next.
    pub fn margins(&self) -> &[f32] {
        &self.scores.outputs
    }

    /// The kept columns, with the types of the first of `fields`.
    pub fn kept_columns<'f>(&self, fields: impl Iterator<Item = &'f Field>) -> Result<Vec<ArrayRef>> {
        let join = |(chunks, field): (&Vec<ArrayRef>, &Field)| {
            concat_as(chunks, field.data_type()).map_err(|cause| {
                error!(
                    Data,
                    "{}: the kept column {} differs in type from the first file's: {cause}; make them agree",
                    self.morsel.origin(),
                    quoted(field.name())
                )
            })
        };
        self.kept.iter().zip(fields).map(join).collect()
    }
}

/// Casts the chunks of a column to `data_type` and joins them. A value that does not convert is an error, not a null.
fn concat_as(chunks: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let cast = chunks.iter().map(|chunk| arrow_cast::cast_with_options(chunk, data_type, &strict));
    let cast: Vec<ArrayRef> = cast.collect::<Result<_, _>>()?;
    arrow_select::concat::concat(&cast.iter().map(|chunk| &**chunk).collect::<Vec<&dyn Array>>())
}

/// The sizes of the morsels, and the memory that the pipeline then takes.
struct MorselPlan {
    parquet_rows: usize,
    batch_rows: usize,
    /// The most rows in any morsel of this source.
    max_rows: usize,
    footprint: Footprint,
}

impl<'a> ScoringJob<'a> {
    /// Refuses a source that lacks one of the model's columns, and a budget that is too small.
    pub(super) fn new(
        context: &'a Context,
        request: ScoreRequest<'a>,
        input: Input,
        extra: Vec<ColumnSpec>,
        kept: &'a [String],
        consumer: ConsumerMemory<'a>,
    ) -> Result<Self> {
        let job = Self { context, request, input, extra, kept, consumer };
        job.check_columns()?;
        job.check_budget()?;
        Ok(job)
    }

    /// A job that computes margins from the model's default rounds, and also encodes the `extra` columns, and reads the `kept` ones.
    pub fn of_margins(
        context: &'a Context,
        model: &'a Model,
        input: Input,
        extra: Vec<ColumnSpec>,
        kept: &'a [String],
        consumer: ConsumerMemory<'a>,
    ) -> Result<Self> {
        let request = ScoreRequest::new(model, model.tree_range(None)?, ScoreKind::Margins);
        Self::new(context, request, input, extra, kept, consumer)
    }

    /// The fields of the kept columns, as the source has them.
    pub(super) fn kept_fields(&self) -> Result<Vec<&Field>> {
        self.kept.iter().map(|name| Ok(&self.input.usable_column("kept", name)?.field)).collect()
    }

    /// Scores the source. Worker threads call `consume` with each morsel, and `sink` gets its results in order.
    pub fn run<U: Send>(
        self,
        consume: impl Fn(ScoredMorsel<'_>) -> Result<U> + Sync,
        mut sink: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let context = self.context;
        let (scorer, Reading { morsels, footprint, keys, _memory, .. }) = self.start()?;
        let score = |morsel: Morsel| scorer.score(&morsel, &consume);
        Pipeline::new(context, "scoring", footprint)?
            .run(morsels, score, |(result, _excess)| sink(result))
            .map_err(|error| context.with_full_advice(error))?;
        keys.check_seen(&scorer.columns())?;
        scorer.warn();
        Ok(())
    }

    /// Plans the morsels, and gets ready to read and to score them.
    pub(super) fn start(mut self) -> Result<(MorselScorer<'a>, Reading)> {
        let allowance = self.context.allowance;
        self.request.allows_bitmasks &= self.min_bytes_with_bitmasks(allowance) <= allowance.available;
        let MorselPlan { parquet_rows, batch_rows, max_rows, footprint } = self.plan_morsels(allowance);
        let Self { context, request, mut input, extra, kept, .. } = self;
        let kept = KeptColumns { names: kept, planned_bytes: input.costs().raw_row_bytes(kept) * max_rows };
        let scorer = MorselScorer::new(context, request, extra, kept)?;
        input.prepare_to_read(context, &scorer.encoder.specs)?;
        let keys = ExpectedKeys::of(&input);
        let (morsels, _memory) =
            input.into_morsels(&context.store, &scorer.columns(), parquet_rows, batch_rows);
        Ok((scorer, Reading { morsels: Box::new(morsels), footprint, max_rows, keys, _memory }))
    }

    fn check_columns(&self) -> Result<()> {
        let model = self.request.model;
        for name in model.feature_names().filter(|name| !self.input.sparse.has_index(name)) {
            self.input.usable_column("feature", name).map_err(|error| model.with_naming_advice(error))?;
            self.input.check_in_every_file(name)?;
        }
        let role = if model.exposure_column().is_some() { "exposure" } else { "base margin" };
        for name in model.base_margin_columns() {
            self.input.usable_column(role, name)?;
        }
        Ok(())
    }

    /// The job runs in any budget that holds its minimum. The budget that a refusal advises is larger, so that the job
    /// then runs at full speed.
    fn check_budget(&self) -> Result<()> {
        let context = self.context;
        let advised = |allowance| self.min_bytes_with_bitmasks(allowance) + self.long_value_bytes();
        context.set_sufficient_budget(context.budget_for(advised));
        if self.min_bytes(context.allowance) > context.allowance.available {
            return Err(context.refusal("scoring these rows", advised));
        }
        Ok(())
    }

    /// The names of all the columns that are read.
    fn column_names(&self) -> Vec<&str> {
        let model = self.request.model;
        let extra = self.extra.iter().map(|spec| &spec.name);
        let others = model.base_margin_columns().iter().chain(extra).chain(self.kept);
        model.used_feature_names().chain(others.map(String::as_str)).collect()
    }

    /// The memory that does not depend on the number of rows in a morsel.
    fn overhead(&self, request: &ScoreRequest<'_>, allowance: Allowance) -> Footprint {
        /// The array of one column in one morsel, without its values.
        const ARRAY_BYTES: usize = 512;
        let columns = self.column_names();
        let cost = self.input.costs().read_cost(&columns);
        let sequential = cost.sequential.unwrap_or_default();
        let beside_model =
            Allowance { limit: allowance.available.saturating_sub(request.model_bytes()), ..allowance };
        Footprint {
            fixed: sequential.fixed
                + (self.consumer.fixed_bytes)(beside_model, &self.input)
                + request.model_bytes()
                + self.consumer.morsel_bytes,
            per_item: sequential.per_item.max(cost.parquet)
                + self.consumer.morsel_bytes
                + request.scratch_bytes()
                + ARRAY_BYTES * columns.len(),
        }
    }

    /// The memory for each row of a morsel in flight.
    fn row_bytes(&self) -> usize {
        let encoded_bytes = size_of::<f32>() * self.column_names().len();
        let kept_bytes = KEPT_COPIES * self.input.costs().raw_row_bytes(self.kept);
        encoded_bytes + self.request.row_bytes() + self.consumer.row_bytes + kept_bytes
    }

    /// The least memory that the job can run in: with one morsel of the smallest size, and without bit masks.
    fn min_bytes(&self, allowance: Allowance) -> usize {
        let without_bitmasks = ScoreRequest { allows_bitmasks: false, ..self.request.clone() };
        let row_bytes = self.row_bytes();
        self.overhead(&without_bitmasks, allowance).min_bytes()
            + min_morsel_rows(row_bytes) * row_bytes
            + self.input.footprint.bytes(allowance)
    }

    fn min_bytes_with_bitmasks(&self, allowance: Allowance) -> usize {
        self.min_bytes(allowance) + self.request.bitmask_bytes() + BitmaskForest::MAX_BLOCK_BYTES
    }

    /// What an advised budget allows for long kept values, since the longest of them may all be in one morsel.
    fn long_value_bytes(&self) -> usize {
        /// Values count as long from this mean size on.
        const LONG_VALUE_BYTES: usize = 256;
        const MAX_MORSEL_BYTES: usize = 256 * MIB;
        let row_bytes = self.input.costs().raw_row_bytes(self.kept);
        if row_bytes < LONG_VALUE_BYTES * self.kept.len() {
            return 0;
        }
        let morsel_bytes = row_bytes.saturating_mul(self.input.rows as usize).min(MAX_MORSEL_BYTES);
        // The excess must fit in the three eighths of the budget that the pipeline leaves unreserved.
        3 * KEPT_COPIES * morsel_bytes
    }

    fn plan_morsels(&self, allowance: Allowance) -> MorselPlan {
        let input = &self.input;
        let row_bytes = self.row_bytes();
        let overhead = self.overhead(&self.request, allowance);
        let spare_bytes =
            allowance.available.saturating_sub(overhead.min_bytes() + input.footprint.bytes(allowance));
        // Each thread has several morsels in flight.
        let morsel_bytes = spare_bytes / (4 * allowance.threads);
        let rows_within =
            |max_bytes: usize| (morsel_bytes.min(max_bytes) / row_bytes).max(min_morsel_rows(row_bytes));

        // A small file is still split among all the threads.
        let rows_per_thread =
            (input.rows as usize).div_ceil(allowance.threads).max(self.request.min_rows_per_thread());
        let parquet_rows =
            rows_within(MAX_PARQUET_MORSEL_BYTES).min(MAX_PARQUET_MORSEL_ROWS).min(rows_per_thread);
        let batch_rows = rows_within(MAX_BATCH_MORSEL_BYTES).min(MAX_BATCH_MORSEL_ROWS);
        let reads_parquet = input.costs().read_cost(&self.column_names()).parquet > 0;
        let max_rows = if reads_parquet { parquet_rows.max(batch_rows) } else { batch_rows };
        let footprint = Footprint { per_item: overhead.per_item + max_rows * row_bytes, ..overhead };
        MorselPlan { parquet_rows, batch_rows, max_rows, footprint }
    }
}
