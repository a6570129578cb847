//! The native side of `arrowwood.Stepper`. A step runs on the calling thread, without the GIL.

use std::sync::{Mutex, PoisonError};

use arrowwood::__private::JobKind;
use arrowwood::{Trainer, WholeSet};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::binned::BinnedTable;
use crate::errors::{Warnings, detached, in_python};
use crate::model::Model;
use crate::options::{Options, params_of};

/// The margins, labels, weights and groups of a [`WholeSet`].
type Arrays<'py> = (
    Bound<'py, PyArray1<f32>>,
    Bound<'py, PyArray1<f32>>,
    Bound<'py, PyArray1<f32>>,
    Bound<'py, PyArray1<u64>>,
);

/// A model in training.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Stepper {
    /// `None` only during `drop`.
    stepper: Option<Mutex<arrowwood::Stepper>>,
    table: Py<BinnedTable>,
    warnings: Warnings,
}

impl Stepper {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut arrowwood::Stepper) -> arrowwood::Result<T> + Send,
    ) -> PyResult<T> {
        self.table.get().shared()?;
        let stepper = self.stepper.as_ref().expect("only `drop` takes the stepper");
        detached(py, || work(&mut stepper.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Stepper {
    #[new]
    fn new(py: Python<'_>, table: Py<BinnedTable>, options: Bound<'_, PyDict>) -> PyResult<Self> {
        let options = Options(options);
        let warnings = Warnings::default();
        let trainer = Trainer::new(params_of(options.list("params")?)?)
            .spelling(in_python)
            .on_event(warnings.collector())
            .options(options.of_job(JobKind::Train)?);
        let shared = table.get().shared()?;
        let stepper = detached(py, || trainer.stepper(shared))?;
        Ok(Self { stepper: Some(stepper.into()), table, warnings })
    }

    fn take_warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    fn rounds(&self, py: Python<'_>) -> PyResult<usize> {
        self.with(py, |stepper| Ok(stepper.rounds()))
    }

    /// The set, the metric and the last value of each curve.
    fn latest_metrics(&self, py: Python<'_>) -> PyResult<Vec<(String, String, f64)>> {
        self.with(py, |stepper| {
            let curves = stepper.metrics().iter();
            Ok(curves
                .filter_map(|curve| Some((curve.set.clone(), curve.metric.clone(), *curve.values.last()?)))
                .collect())
        })
    }

    fn set_learning_rate(&self, py: Python<'_>, rate: f32) -> PyResult<()> {
        self.with(py, |stepper| stepper.set_learning_rate(rate))
    }

    fn set_params(&self, py: Python<'_>, pairs: Vec<(String, String)>) -> PyResult<()> {
        let params = params_of(pairs)?;
        self.with(py, |stepper| stepper.set_params(&params))
    }

    fn step(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, arrowwood::Stepper::step)
    }

    fn step_with(
        &self,
        py: Python<'_>,
        gradients: PyReadonlyArray1<'_, f32>,
        hessians: PyReadonlyArray1<'_, f32>,
    ) -> PyResult<()> {
        let (gradients, hessians) = (gradients.as_slice()?, hessians.as_slice()?);
        self.with(py, |stepper| stepper.step_with(gradients, hessians))
    }

    /// The rows of `set`, or without one the rows to differentiate.
    fn rows<'py>(&self, py: Python<'py>, set: Option<&str>) -> PyResult<Arrays<'py>> {
        let WholeSet { margins, labels, weights, groups, .. } = self.with(py, |stepper| match set {
            Some(set) => stepper.rows(set),
            None => stepper.rows_to_differentiate(),
        })?;
        let [margins, labels, weights] =
            [margins, labels, weights].map(|values| PyArray1::from_vec(py, values));
        Ok((margins, labels, weights, PyArray1::from_vec(py, groups)))
    }

    fn predictions<'py>(&self, py: Python<'py>, set: &str) -> PyResult<Bound<'py, PyArray1<f32>>> {
        Ok(PyArray1::from_vec(py, self.with(py, |stepper| stepper.predictions(set))?))
    }

    fn model(&self, py: Python<'_>) -> PyResult<Model> {
        self.with(py, |stepper| Ok(Model(stepper.model()?.into())))
    }
}

impl Drop for Stepper {
    fn drop(&mut self) {
        if self.table.get().shared().is_err() {
            // Dropping the stepper in a forked child would free the parent's spill files.
            std::mem::forget(self.stepper.take());
        }
    }
}
