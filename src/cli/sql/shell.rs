//! Runs SQL statements, and prints or writes their results.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;

use arrowwood_spill::system;
use datafusion::arrow::util::pretty::pretty_format_batches_with_schema;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::prelude::SessionContext;
use futures_util::TryStreamExt;
use futures_util::future::{Either, select};

use super::budget::Budget;
use crate::base::error::{internal, printable};
use crate::base::option_names::THREADS;
use crate::cli::args;
use crate::cli::console::Console;
use crate::cli::session::Session;
use crate::cli::stdout::{STDOUT, print, to_stdout};
use crate::ingest::files::output::OutputFile;
use crate::model::predict::output::{OutputFormat, OutputWriter};
use crate::runtime::{Resources, StopSignal};
use crate::sql::{Models, from_datafusion, parse, register_with};
use crate::{Cancel, Error, Result};

/// A table on a terminal shows at most this many rows of a result.
const MAX_SHOWN_ROWS: usize = 100;

/// A DataFusion session with arrowwood's statements, and the threads that run it.
pub(super) struct Shell {
    pub console: Arc<Console>,
    pub cancel: Cancel,
    ctx: SessionContext,
    models: Models,
    runtime: tokio::runtime::Runtime,
    budget: Budget,
    /// Whether results are printed as a table for people, and not as CSV.
    prints_tables: bool,
}

/// The file of `--output`. It is created before any statement runs, so that a bad path fails early.
struct Output<'a> {
    path: &'a Path,
    format: OutputFormat,
    file: OutputFile,
}

impl Shell {
    pub fn new(args: &args::Sql, Session { console, resources }: Session) -> Result<Self> {
        let budget = Budget::new(&resources)?;
        let threads = budget.threads;
        system::fit_allocator_to(budget.limit, threads);
        let ctx = budget.new_context(&resources.spill_dirs)?;
        let cancel = resources.cancel.clone();
        // A statement's job takes its memory and its spill folders from the session, and not from the command line.
        let job_resources =
            Resources { memory: None, whole_process: None, spill_dirs: Vec::new(), ..resources };
        let models = register_with(&ctx, job_resources, true);
        models.inputs.add(args.file.clone());
        args.models.iter().try_for_each(|folder| models.keep_in(folder))?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()
            .map_err(|cause| error!(Usage, "cannot start {threads} threads: {cause}; lower `{THREADS}`"))?;
        let prints_tables = io::stdout().is_terminal() && !args.csv;
        Ok(Self { console, cancel, ctx, models, runtime, budget, prints_tables })
    }

    /// Stops the threads, without waiting for the tasks of a statement that was interrupted.
    pub fn shut_down(self) {
        self.runtime.shutdown_background();
    }

    /// Runs the statements in `text`, and stops at the first that fails. The last one's rows go to any `output` file.
    pub fn run_script(&self, text: &str, output: Option<&Path>) -> Result<()> {
        let mut output = match output {
            Some(path) => {
                Some(Output { path, format: OutputFormat::of(path)?, file: OutputFile::create(path)? })
            }
            None => None,
        };
        let statements = parse(&self.ctx, text).map_err(|cause| from_datafusion(&cause))?;
        let count = statements.len();
        for (number, statement) in (1..).zip(statements) {
            let output = if number == count { output.take() } else { None };
            self.wait(async { statement.run(&self.ctx, &self.models).await?.execute_stream().await })
                .and_then(|rows| self.deliver(rows, output))
                .map_err(
                    |error| if count > 1 { error.at(format_args!("statement {number}")) } else { error },
                )?;
        }
        if output.is_some() {
            bail!(Usage, "there is no statement, and so no result for `--output`; give a query");
        }
        Ok(())
    }

    /// Sends the result of one statement to `output`, or else to standard output.
    fn deliver(&self, rows: SendableRecordBatchStream, output: Option<Output<'_>>) -> Result<()> {
        let has_result = !rows.schema().fields().is_empty();
        match output {
            Some(_) if !has_result => {
                bail!(Usage, "the last statement has no result for `--output`; end with a query")
            }
            Some(Output { path, format, mut file }) => {
                self.models.inputs.check_output(path)?;
                self.write(rows, format, &mut file, path)?;
                file.commit()
            }
            None if self.prints_tables || !has_result => self.print_table(rows),
            None => to_stdout(|out| self.write(rows, OutputFormat::CSV, out, Path::new(STDOUT))),
        }
    }

    /// Blocks until `work` ends. At Ctrl-C it drops `work`, which cancels it.
    fn wait<T>(&self, work: impl Future<Output = Result<T, DataFusionError>>) -> Result<T> {
        let interrupted = async {
            while !self.cancel.is_cancelled() {
                tokio::time::sleep(StopSignal::POLL_INTERVAL).await;
            }
        };
        let outcome = match self.runtime.block_on(select(pin!(interrupted), pin!(work))) {
            Either::Left(_) => Err(Error::interrupted()),
            Either::Right((outcome, _)) => outcome.map_err(|cause| from_datafusion(&cause)),
        };
        self.console.clear();
        outcome
    }

    /// Writes all the `rows` to `out`, which errors call `name`.
    fn write(
        &self,
        mut rows: SendableRecordBatchStream,
        format: OutputFormat,
        out: impl Write + Send,
        name: &Path,
    ) -> Result<()> {
        let failed = |cause| Error::io("write", name, cause);
        // The first batch is awaited before the header is written, so that a query that fails at once prints nothing.
        let mut next = self.wait(rows.try_next())?;
        let mut writer =
            OutputWriter::new(format, out, &rows.schema(), self.budget.limit / 2).map_err(failed)?;
        let footer = MemoryConsumer::new("the footer of the Parquet file")
            .register(&self.ctx.runtime_env().memory_pool);
        while let Some(batch) = next {
            format.prepare(batch).and_then(|batch| writer.write(&batch)).map_err(failed)?;
            footer.try_resize(writer.growth_bytes()).map_err(|cause| from_datafusion(&cause))?;
            next = self.wait(rows.try_next())?;
        }
        writer.finish().map_err(failed)
    }

    /// Reads all the `rows`, and prints the first few as a table. A result without columns prints nothing.
    fn print_table(&self, mut rows: SendableRecordBatchStream) -> Result<()> {
        let mut shown = Vec::new();
        let mut count = 0;
        while let Some(batch) = self.wait(rows.try_next())? {
            if count < MAX_SHOWN_ROWS {
                shown.push(batch.slice(0, batch.num_rows().min(MAX_SHOWN_ROWS - count)));
            }
            count += batch.num_rows();
        }
        if rows.schema().fields().is_empty() {
            return Ok(());
        }
        let table = pretty_format_batches_with_schema(rows.schema(), &shown)
            .map_err(|cause| internal(&cause.to_string()))?;
        let mut text: String = table.to_string().lines().map(|line| printable(line) + "\n").collect();
        text += &format!("{count} row(s)");
        if count > MAX_SHOWN_ROWS {
            text += &format!(", of which the first {MAX_SHOWN_ROWS} are shown");
        }
        print(&(text + "\n"))
    }
}
