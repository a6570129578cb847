//! Predicts a source of any size, in parallel and within the budget, into a callback or a file.

use std::io::{BufWriter, Write};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::columns::OutputColumns;
use super::output::{OutputFormat, OutputWriter, PreparedBatch, WriteError};
use super::scoring::{ConsumerMemory, FixedBytes, ScoringJob};
use super::{PredictionKind, Predictor, text};
use crate::base::option_names::KIND;
use crate::ingest::files::output::OutputFile;
use crate::ingest::{Input, ReadOrder};
use crate::runtime::{Allowance, Context};
use crate::{Error, ErrorKind, Result, Source};

impl Predictor<'_> {
    /// Predicts a source in parallel and within the budget. `sink` gets the results in the order of the input. If there
    /// are no rows, it gets one empty batch.
    pub fn stream<E: From<Error> + Send>(
        &self,
        source: impl Into<Source>,
        mut sink: impl FnMut(RecordBatch) -> Result<(), E>,
    ) -> Result<(), E> {
        self.check_writes_no_text()?;
        let context = Context::new(self.resources.clone())?;
        let columns = self.output_columns()?;
        let (job, schema) = self.open(&context, &columns, source.into(), None, &|_, _| 0)?;
        let mut sink_error = None;
        let mut has_batches = false;
        let outcome = self.run_job(&context, (job, &schema), &columns, Ok, |batch| {
            has_batches = true;
            // The pipeline cannot carry the sink's type of error, so that is set aside and the job is cancelled.
            sink(batch).map_err(|error| {
                sink_error = Some(error);
                error!(Cancelled, "the sink failed")
            })
        });
        if let Some(error) = sink_error {
            return Err(error);
        }
        outcome?;
        if has_batches { Ok(()) } else { sink(RecordBatch::new_empty(schema)) }
    }

    /// Predicts a source into a `.csv`, `.tsv`, `.jsonl`, `.parquet`, `.arrow` or `.arrows` file. The file appears only if the
    /// whole job succeeds.
    pub fn write(&self, source: impl Into<Source>, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let format = OutputFormat::of(path)?;
        let mut file = OutputFile::cancellable(path, &self.resources.cancel)?;
        self.write_to(source.into(), format, &mut file, path)?;
        file.commit()
    }

    /// Predicts a source into `out`, which is the file at `path` or stands for it.
    pub(crate) fn write_to(
        &self,
        source: Source,
        mut format: OutputFormat,
        out: impl Write + Send,
        path: &Path,
    ) -> Result<()> {
        let context = Context::new(self.resources.clone())?;
        let mut columns = self.output_columns()?;
        if let OutputFormat::Text(style) = &mut format {
            style.escapes_formulas = !self.is_unescaped;
            columns = columns.packed();
        } else {
            self.check_writes_no_text()?;
        }
        let column_count = self.keep.len() + columns.count();
        let expected_growth = |budget, input: &Input| {
            let prediction_bytes = columns.count().saturating_mul(size_of::<f32>());
            let row_bytes = input.costs().raw_row_bytes(&self.keep).saturating_add(prediction_bytes);
            format.growth_bytes(budget, column_count, row_bytes.saturating_mul(input.rows as usize))
        };
        let writer_bytes = |allowance: Allowance, input: &Input| {
            format.writer_bytes(allowance, column_count) + expected_growth(allowance.limit, input)
        };
        let (job, schema) = self.open(&context, &columns, source, Some(format), &writer_bytes)?;
        job.input.parts.check_output(path)?;
        let writer_budget = context.allowance.available.saturating_sub(columns.request.model_bytes());
        let planned_growth = expected_growth(writer_budget, &job.input);
        let mut unplanned_growth = context.store.budget().empty_reservation();

        let failed = |cause| Error::io("write", path, cause);
        // The writer is opened with the first result, so that a job which fails at once does not even write a header.
        let mut out = Some(out);
        let mut open = || {
            let out = out.take().expect("the writer is opened once");
            open_writer(format, &columns, &schema, out, writer_budget).map_err(failed)
        };
        let mut writer = None;
        self.run_job(
            &context,
            (job, &schema),
            &columns,
            |batch| prepare(format, &columns, batch).map_err(failed),
            |prepared| {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    None => writer.insert(open()?),
                };
                writer.write(&prepared).map_err(failed)?;
                // The plan cannot know how many rows a stream or a text file has, so the footer may outgrow it.
                let more = writer.growth_bytes().saturating_sub(planned_growth + unplanned_growth.bytes());
                let reserved = context
                    .store
                    .reserve("the footer of the Parquet file", more)
                    .map_err(|cause| Error::from(cause).and("`.arrows` and `.csv` files need no footer"))?;
                unplanned_growth.absorb(reserved);
                Ok(())
            },
        )?;
        let writer = match writer {
            Some(writer) => writer,
            None => open()?,
        };
        writer.finish().map_err(failed)
    }

    /// Opens a source, and returns the job that scores it together with the schema of the result.
    fn open<'s>(
        &'s self,
        context: &'s Context,
        columns: &OutputColumns<'s>,
        source: Source,
        format: Option<OutputFormat>,
        fixed_bytes: FixedBytes<'s>,
    ) -> Result<(ScoringJob<'s>, SchemaRef)> {
        /// A number is an `f32`, and then up to 16 bytes of text in a buffer that doubles as it grows.
        const NUMBER_BYTES: usize = 4 + 2 * 16;
        /// The field and the array of a column, apart from its name and its values.
        const COLUMN_BYTES: usize = 640;
        /// A key of JSON, without the names of features and classes in it.
        const KEY_BYTES: usize = 32;
        /// A name is held in this many copies.
        const NAME_COPIES: usize = 4;
        /// No budget holds this many columns. The cap only keeps the estimates from overflowing.
        const MAX_COLUMNS: usize = 1 << 36;

        let longest_class = self.model.classes().iter().map(String::len).max().unwrap_or(0);
        let longest_feature = self.model.feature_names().map(str::len).max().unwrap_or(0);
        let count = columns.count().min(MAX_COLUMNS);
        let arrays = if columns.is_packed { 1 } else { count };
        let source = source.rejecting_records(self.rejects.is_some());
        let input = self.model.open_input(context, source, &self.keep, ReadOrder::Streamed)?;
        // Reasons show the features' values as the source has them, so those columns are read again, one at a time.
        let raw_bytes = |name: &str| input.costs().raw_row_bytes(&[name.into()]);
        let reason_bytes = columns.reasons.as_ref().map_or(0, |(_, reasons)| {
            reasons.row_bytes() + self.model.used_feature_names().map(raw_bytes).fold(0, usize::max)
        });
        // Each line of JSON repeats the names of the columns, in a buffer that doubles.
        let key_bytes = match format {
            Some(OutputFormat::JsonLines) => {
                2 * (count * (KEY_BYTES + 2 * longest_feature + longest_class) + self.keep.concat().len())
            }
            _ => 0,
        };
        let consumer = ConsumerMemory {
            row_bytes: NUMBER_BYTES * count + NAME_COPIES * longest_class + reason_bytes + key_bytes,
            morsel_bytes: arrays * (COLUMN_BYTES + NAME_COPIES * (longest_feature + longest_class)),
            fixed_bytes,
        };
        // The job checks the budget before the schema is built, because the schema of interactions can itself be large.
        let job = ScoringJob::new(context, columns.request.clone(), input, Vec::new(), &self.keep, consumer)
            .map_err(|error| match self.kind {
                PredictionKind::Interactions if error.kind() == ErrorKind::Memory => error.and(format_args!(
                    "interactions take {count} columns, and `{}` far fewer",
                    KIND.with("contribs")
                )),
                _ => error,
            })?;
        let schema = self.schema(columns, job.kept_fields()?.into_iter())?;
        Ok((job, schema))
    }
}

fn open_writer<W: Write + Send>(
    format: OutputFormat,
    columns: &OutputColumns<'_>,
    schema: &SchemaRef,
    out: W,
    budget: usize,
) -> Result<OutputWriter<W>, WriteError> {
    match format {
        OutputFormat::Text(style) if columns.is_packed => {
            let mut out = BufWriter::new(out);
            text::write_packed_header(&mut out, schema, style, columns.interaction_names())?;
            Ok(OutputWriter::Text(out))
        }
        _ => OutputWriter::new(format, out, schema, budget),
    }
}

fn prepare(
    format: OutputFormat,
    columns: &OutputColumns<'_>,
    batch: RecordBatch,
) -> Result<PreparedBatch, WriteError> {
    match format {
        OutputFormat::Text(style) if columns.is_packed => {
            text::packed_rows(&batch, style).map(PreparedBatch::Text)
        }
        _ => format.prepare(batch),
    }
}
