//! `arrowwood tune`.

use std::path::Path;

use arrow_array::RecordBatch;

use super::session::{Session, source};
use super::table::print_table;
use super::train::{Training, check_one_pipe, rescue_folder, save};
use super::{args, check_distinct, params};
use crate::ingest::files::output::OutputFile;
use crate::model::predict::output::{OutputFormat, OutputWriter};
use crate::params::options::JobOptions;
use crate::{Error, Result, Tuner};

/// The columns of the table of trials that are aligned to the left: the trial's number and its status.
const KEY_COLUMNS: usize = 2;

pub(super) fn run(args: args::Tune, options: JobOptions) -> Result<()> {
    let training_args = args::Training { params: args.params, stats: None };
    let params = params::read(&training_args.params, &options)?;
    let session =
        Session::new(&options, args.verbosity.quiet || params.verbosity == 0).cancel_on_signals()?;
    let training = Training { args: &training_args, options: &options, session: &session };
    let data = &args.data.paths;
    training.check_outputs(&args.model, data)?;
    check_one_pipe(data, &options)?;

    let mut trainer = training
        .silent_trainer(params, options.init.as_deref())?
        .output(&args.model)
        .checkpoint_on_failure(rescue_folder(&args.model));
    if let Some(path) = &args.output {
        OutputFormat::of(path)?;
        check_distinct(path, data.iter().chain(&options.eval))?;
        OutputFile::create(path)?;
        trainer = trainer.output(path);
    }
    let outcome = Tuner::new(trainer).run(source(data, &options)?);
    session.console.clear();
    let tuning = outcome?;
    save(tuning.model(), &args.model)?;
    session.console.note(&format!("saved {}", args.model.display()));
    match &args.output {
        Some(path) => write_table(tuning.table()?, path),
        None => print_table(&tuning.table()?, KEY_COLUMNS, args.format.unwrap_or(args::TableFormat::Table)),
    }
}

fn write_table(table: RecordBatch, path: &Path) -> Result<()> {
    let format = OutputFormat::of(path)?;
    let mut file = OutputFile::create(path)?;
    let write = || {
        let mut writer = OutputWriter::new(format, &mut file, table.schema_ref(), 0)?;
        writer.write(&format.prepare(table)?)?;
        writer.finish()
    };
    write().map_err(|cause| Error::io("write", path, cause))?;
    file.commit()
}
