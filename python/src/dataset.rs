//! The native side of `arrowwood.Dataset`. Results go to Python as JSON.

use std::path::PathBuf;

use arrowwood::__private::{JobKind, JobOptions};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::{Value, json};

use crate::errors::raised;
use crate::job::{self, Caller};
use crate::options::{Options, with_resources};
use crate::source::Source;

/// A dataset's folder.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Dataset(PathBuf);

impl Dataset {
    /// Runs a job of some `kind`. `prepare` is as in [`job::run`], and its work gets the dataset and the options.
    fn run<W>(
        &self,
        kind: JobKind,
        options: Bound<'_, PyDict>,
        prepare: impl FnOnce(&Options<'_>, &Caller) -> PyResult<W>,
    ) -> PyResult<String>
    where
        W: FnOnce(arrowwood::Dataset, &JobOptions) -> arrowwood::Result<Value> + Send + 'static,
    {
        let options = Options(options);
        job::run(options.0.py(), |caller| {
            let given = options.of_job(kind)?;
            let dataset = with_resources!(arrowwood::Dataset::new(&self.0), options, caller)
                .options(&given)
                .map_err(raised)?;
            let dataset = given.spill_dir.iter().fold(dataset, arrowwood::Dataset::spill_dir);
            let work = prepare(&options, caller)?;
            Ok(move || Ok(work(dataset, &given)?.to_string()))
        })
    }

    /// Runs a job that reads no source.
    fn run_alone(
        &self,
        kind: JobKind,
        options: Bound<'_, PyDict>,
        work: impl FnOnce(arrowwood::Dataset) -> arrowwood::Result<Value> + Send + 'static,
    ) -> PyResult<String> {
        self.run(kind, options, |_, _| Ok(|dataset, _: &_| work(dataset)))
    }
}

#[pymethods]
impl Dataset {
    #[new]
    fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn append(&self, source: &Source, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run(JobKind::Append, options, |options, caller| {
            let source = source.open(caller, options)?;
            Ok(|dataset: arrowwood::Dataset, given: &_| Ok(json!(dataset.append_as(source, given)?)))
        })
    }

    fn replace(&self, number: u64, source: &Source, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run(JobKind::Replace, options, |options, caller| {
            let source = source.open(caller, options)?;
            Ok(move |dataset: arrowwood::Dataset, _: &_| Ok(json!(dataset.replace(number, source)?)))
        })
    }

    fn info(&self, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run_alone(JobKind::Info, options, |dataset| Ok(json!(dataset.info()?)))
    }

    fn segments(&self, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run_alone(JobKind::Manage, options, |dataset| Ok(json!(dataset.segments()?)))
    }

    fn remove(&self, first: u64, last: u64, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run_alone(JobKind::Manage, options, move |dataset| Ok(json!(dataset.remove(first..=last)?)))
    }

    fn models(&self, path: PathBuf, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run_alone(JobKind::Manage, options, |dataset| Ok(json!(dataset.models(path)?)))
    }

    fn rollback(&self, path: PathBuf, number: Option<u64>, options: Bound<'_, PyDict>) -> PyResult<String> {
        self.run_alone(JobKind::Manage, options, move |dataset| Ok(json!(dataset.rollback(path, number)?)))
    }
}
