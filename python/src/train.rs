//! Training, and the jobs that need no model. Their reports go to Python as JSON.

use std::ops::ControlFlow;

use arrowwood::__private::JobKind;
use arrowwood::{Describer, Round, Trainer, Tuner};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use crate::binned::{OpenRows, TrainingRows};
use crate::callbacks::{PyMetric, PyObjective};
use crate::collective::PyCollective;
use crate::ffi::Batch;
use crate::job::{self, Caller};
use crate::model::Model;
use crate::options::{Options, params_of, with_resources};
use crate::source::Source;

/// Makes a trainer from the keyword arguments. The table of job options covers the plain values, and this function adds
/// those that are Python objects.
pub fn trainer(job: JobKind, options: &Options<'_>, caller: &Caller) -> PyResult<Trainer<'static>> {
    let params = params_of(options.list("params")?)?;
    let mut trainer = with_resources!(Trainer::new(params), options, caller).options(options.of_job(job)?);
    // The package has taken this number out of the keyword `missing`, which now has only text.
    if let Some(number) = options.get("missing_number")? {
        trainer = trainer.missing(number);
    }
    if let Some(model) = options.get::<Py<Model>>("init")? {
        trainer = trainer.init((*model.get().0).clone());
    }
    if let Some(function) = options.get("objective")? {
        trainer = trainer.objective(PyObjective::new(caller, function));
    }
    for metric in options.list("metrics")? {
        trainer = trainer.metric(PyMetric::new(caller, metric));
    }
    if let Some(transport) = options.get("collective")? {
        trainer = trainer.collective(PyCollective::new(caller, transport)?);
    }
    for set in options.list::<Py<Source>>("evals")? {
        trainer = trainer.eval(set.get().open_whole(caller, options)?);
    }
    Ok(trainer)
}

/// Passes each round to the observer, and ends training if the observer returns true.
fn report_rounds(
    trainer: Trainer<'static>,
    options: &Options<'_>,
    caller: &Caller,
) -> PyResult<Trainer<'static>> {
    let observer = options.observer()?;
    let caller = caller.clone();
    Ok(trainer.on_round(move |round: &Round<'_>| {
        let observer = observer.clone();
        let number = round.number();
        let metrics: Vec<_> =
            round.metrics().map(|one| (one.set.to_owned(), one.metric.to_owned(), one.value)).collect();
        let is_estimated = round.metrics().any(|one| one.is_estimate);
        match caller.call(move |py| {
            observer.bind(py).call_method1("round", (number, metrics, is_estimated))?.is_truthy()
        }) {
            Ok(true) => ControlFlow::Break(()),
            // An exception has already cancelled the job. Breaking would instead end it as a success.
            Ok(false) | Err(_) => ControlFlow::Continue(()),
        }
    }))
}

/// Trains a model, and returns it with the statistics of the run.
#[pyfunction]
pub fn train(py: Python<'_>, rows: TrainingRows, options: Bound<'_, PyDict>) -> PyResult<(Model, String)> {
    let options = Options(options);
    job::run(py, |caller| {
        let trainer = report_rounds(trainer(JobKind::Train, &options, caller)?, &options, caller)?;
        let rows = rows.open(&options, caller)?;
        Ok(move || {
            let (model, stats) = match rows {
                OpenRows::Source(source) => trainer.train_with_stats(source)?,
                OpenRows::Binned(table) => trainer.train_binned(&table)?,
            };
            Ok((Model(model.into()), json!(stats).to_string()))
        })
    })
}

/// Only cross-validates, and returns the curves of the folds.
#[pyfunction]
pub fn cross_validate(py: Python<'_>, rows: TrainingRows, options: Bound<'_, PyDict>) -> PyResult<String> {
    let options = Options(options);
    job::run(py, |caller| {
        let trainer = trainer(JobKind::Train, &options, caller)?;
        let rows = rows.open(&options, caller)?;
        Ok(move || {
            let curves = match rows {
                OpenRows::Source(source) => trainer.cross_validate(source)?,
                OpenRows::Binned(table) => trainer.cross_validate_binned(&table)?,
            };
            Ok(json!(curves).to_string())
        })
    })
}

/// Searches, and returns the best model, the metric's name, the best trial, and the table of all the trials.
#[pyfunction]
pub fn tune(
    py: Python<'_>,
    rows: TrainingRows,
    options: Bound<'_, PyDict>,
) -> PyResult<(Model, String, String, Batch)> {
    let options = Options(options);
    job::run(py, |caller| {
        let tuner = Tuner::new(trainer(JobKind::Tune, &options, caller)?);
        let rows = rows.open(&options, caller)?;
        Ok(move || {
            let tuning = match rows {
                OpenRows::Source(source) => tuner.run(source)?,
                OpenRows::Binned(table) => tuner.run_binned(&table)?,
            };
            let metric = tuning.metric().to_owned();
            let best = json!(tuning.best()).to_string();
            let trials = Batch(tuning.table()?);
            Ok((Model(tuning.into_model().into()), metric, best, trials))
        })
    })
}

/// Describes how each column of `source` would be read.
#[pyfunction]
pub fn describe(py: Python<'_>, source: &Source, options: Bound<'_, PyDict>) -> PyResult<String> {
    let options = Options(options);
    job::run(py, |caller| {
        let describer = with_resources!(Describer::new(), options, caller);
        let source = source.open(caller, &options)?;
        Ok(move || Ok(json!(describer.run(source)?).to_string()))
    })
}
