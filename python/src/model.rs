//! The native side of `arrowwood.Model`: reading and inspecting a model, and the jobs that score with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrowwood::__private::{
    Outline, columns_with_notations, durations, header, packing, shared_evaluator, tree_outline, with_header,
};
use arrowwood::{Evaluator, ModelFormat, Predictor, Reporter};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::chunk::Chunk;
use crate::errors::{Warnings, detached, exception, in_python, raised};
use crate::ffi::Batch;
use crate::job::{self, Caller, Job};
use crate::options::{Options, with_resources};
use crate::source::Source;

/// A model. Methods that change it return a new one.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Model(pub Arc<arrowwood::Model>);

/// An iterator over the batches of a prediction, which are computed as Python asks for them.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Batches(Job<RecordBatch>);

#[pymethods]
impl Batches {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Batch>> {
        Ok(self.0.next(py)?.map(Batch))
    }
}

/// A report on a model.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Report(arrowwood::Report);

#[pymethods]
impl Report {
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn to_html(&self) -> String {
        self.0.to_html()
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }
}

impl Model {
    /// A predictor that knows what to predict, and has no resources set yet.
    pub fn predictor(&self, options: &Options<'_>) -> PyResult<Predictor<'static>> {
        let mut predictor =
            Predictor::owning(self.0.clone()).kind(options.parsed("kind")?.unwrap_or_default());
        predictor = options.apply(predictor, "top", Predictor::top)?;
        predictor = options.apply::<_, PathBuf>(predictor, "rejects", Predictor::rejects)?;
        predictor = options.apply::<_, PathBuf>(predictor, "follow", Predictor::follow)?;
        if options.get("unescaped")? == Some(true) {
            predictor = predictor.unescaped();
        }
        if options.get("packed")? == Some(true) {
            predictor = packing(predictor);
        }
        if let Some((start, end)) = options.get::<(usize, usize)>("rounds")? {
            // As in XGBoost's `iteration_range`, an end of 0 means the last round.
            predictor = predictor.rounds(start..if end == 0 { self.0.rounds() } else { end });
        }
        Ok(predictor.keep(options.list::<String>("keep")?))
    }

    fn evaluator(&self, options: &Options<'_>, caller: &Caller) -> PyResult<Evaluator<'static>> {
        let mut evaluator = with_resources!(shared_evaluator(self.0.clone()), options, caller, device);
        for label in options.list::<String>("label")? {
            evaluator = evaluator.label(label);
        }
        for metric in options.list::<String>("metrics")? {
            evaluator = evaluator.metric(metric);
        }
        for folder in options.list::<PathBuf>("spill_dir")? {
            evaluator = evaluator.spill_dir(folder);
        }
        evaluator = options.apply::<_, String>(evaluator, "weight", Evaluator::weight)?;
        evaluator = options.apply::<_, String>(evaluator, "group", Evaluator::group)?;
        Ok(evaluator)
    }

    /// The predictor and the rows for a scoring job.
    fn prepare_scoring(
        &self,
        source: &Source,
        options: Bound<'_, PyDict>,
        caller: &Caller,
    ) -> PyResult<(Predictor<'static>, arrowwood::Source)> {
        let options = Options(options);
        let predictor = with_resources!(self.predictor(&options)?, options, caller, device);
        Ok((predictor, source.open(caller, &options)?))
    }

    /// Builds a model without holding the GIL.
    fn build(
        py: Python<'_>,
        make: impl FnOnce() -> arrowwood::Result<arrowwood::Model> + Send,
    ) -> PyResult<Self> {
        detached(py, make).map(|model| Self(model.into()))
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        Self::build(py, || arrowwood::Model::load(path))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> PyResult<Self> {
        Self::build(py, || arrowwood::Model::from_bytes(bytes))
    }

    fn with_feature_names(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        Self::build(py, || (*self.0).clone().with_feature_names(names))
    }

    fn with_classes(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        Self::build(py, || (*self.0).clone().with_classes(names))
    }

    fn with_missing(&self, py: Python<'_>, number: f32) -> PyResult<Self> {
        Self::build(py, || Ok((*self.0).clone().with_missing(number)))
    }

    fn with_attribute(&self, py: Python<'_>, key: &str, value: &str) -> PyResult<Self> {
        Self::build(py, || (*self.0).clone().with_attribute(key, value))
    }

    fn slice(&self, py: Python<'_>, rounds: Vec<usize>) -> PyResult<Self> {
        Self::build(py, || self.0.slice(rounds))
    }

    /// The names, types, attributes and columns of base margins, as JSON.
    fn header(&self) -> String {
        serde_json::json!(header(&self.0)).to_string()
    }

    fn with_header(&self, py: Python<'_>, header: &str) -> PyResult<Self> {
        let header = serde_json::from_str(header).map_err(|cause| {
            exception("UsageError", format!("names, types and attributes must be text: {cause}"))
        })?;
        Self::build(py, || with_header((*self.0).clone(), header))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        detached(py, || self.0.save(path))
    }

    fn to_bytes(&self, py: Python<'_>, as_json: bool) -> PyResult<Vec<u8>> {
        detached(py, || self.0.to_bytes(if as_json { ModelFormat::Json } else { ModelFormat::Ubjson }))
    }

    fn export(&self, py: Python<'_>, path: PathBuf, format: &str) -> PyResult<()> {
        detached(py, || self.0.export(path, format.parse()?))
    }

    fn to_onnx(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        detached(py, || self.0.to_onnx())
    }

    fn unseen_categories(&self) -> Vec<(&str, u64)> {
        self.0.unseen_categories()
    }

    /// For each feature, `None` unless it is a time, and then whether it is a duration.
    fn durations(&self) -> Vec<Option<bool>> {
        durations(&self.0)
    }

    /// The model's small properties as one JSON object, which the package parses once and caches.
    fn facts(&self) -> String {
        let model = &self.0;
        let facts = serde_json::json!({
            "feature_names": Vec::from_iter(model.feature_names()),
            "has_feature_names": model.has_feature_names(),
            "objective": model.objective(),
            "outputs": model.outputs(),
            "base_score": model.base_score(),
            "classes": model.classes(),
            "labels": model.label_columns(),
            "weight": model.weight_column(),
            // The number is sent as text, because it may be infinite and JSON has no infinity.
            "missing": model.missing().or_else(|| only_number(model.missing_cells())).map(|number| f64::from(number).to_string()),
            "parameters": model.parameters(),
            "training_rows": model.training_rows(),
            "base_margin": model.base_margin_columns(),
            "is_exposure": model.exposure_column().is_some(),
            "columns_with_notations": columns_with_notations(model),
            "rounds": model.rounds(),
            "best_rounds": model.best_rounds(),
            "trees": model.tree_count(),
            "metrics": model.metrics(),
            "attributes": BTreeMap::from_iter(model.attributes()),
        });
        facts.to_string()
    }

    /// Each feature's categories. A numeric feature has none.
    fn categories(&self) -> Vec<&[String]> {
        self.0.categories().collect()
    }

    /// Each feature's importance by every measure, as JSON.
    fn importance(&self) -> String {
        serde_json::json!(self.0.importance()).to_string()
    }

    fn summary(&self) -> String {
        self.0.to_string()
    }

    fn to_html(&self, py: Python<'_>) -> PyResult<String> {
        detached(py, || Ok(self.0.to_html()))
    }

    fn tree_text(&self, number: usize, as_dot: bool) -> PyResult<String> {
        if as_dot { self.0.tree_dot(number) } else { self.0.tree_text(number) }.map_err(raised)
    }

    fn tree_outline(&self, number: usize) -> PyResult<Outline> {
        tree_outline(&self.0, number).map_err(raised)
    }

    /// Scores one small batch on this thread, and returns the scores with any warnings.
    fn predict_chunk(
        &self,
        py: Python<'_>,
        chunk: &Chunk,
        options: Bound<'_, PyDict>,
    ) -> PyResult<(Batch, Vec<String>)> {
        let batch = chunk.batch()?;
        let warnings = Warnings::default();
        let predictor = self.predictor(&Options(options))?.spelling(in_python).on_event(warnings.collector());
        let scores = detached(py, || predictor.predict(&batch))?;
        Ok((Batch(scores), warnings.take()))
    }

    /// Starts a job that scores `source` batch by batch.
    fn predict(&self, source: &Source, options: Bound<'_, PyDict>) -> PyResult<Batches> {
        let job = Job::start(|caller| {
            let (predictor, source) = self.prepare_scoring(source, options, caller)?;
            Ok(move |send: &dyn Fn(RecordBatch)| {
                predictor.stream(source, |batch| {
                    send(batch);
                    Ok(())
                })
            })
        });
        job.map(Batches)
    }

    /// Scores `source` into a file.
    fn write(
        &self,
        py: Python<'_>,
        source: &Source,
        path: PathBuf,
        options: Bound<'_, PyDict>,
    ) -> PyResult<()> {
        job::run(py, |caller| {
            let (predictor, source) = self.prepare_scoring(source, options, caller)?;
            Ok(move || predictor.write(source, path))
        })
    }

    /// Measures the model on each segment by the columns `by`.
    fn evaluate_by(
        &self,
        py: Python<'_>,
        source: &Source,
        by: Vec<String>,
        options: Bound<'_, PyDict>,
    ) -> PyResult<Batch> {
        let options = Options(options);
        let segments = job::run(py, |caller| {
            let evaluator = self.evaluator(&options, caller)?;
            let source = source.open(caller, &options)?;
            Ok(move || evaluator.run_by(source, by))
        });
        segments.map(Batch)
    }

    /// Makes a report, with the segments by the columns `by` if there are any.
    fn report(
        &self,
        py: Python<'_>,
        source: &Source,
        by: Vec<String>,
        options: Bound<'_, PyDict>,
    ) -> PyResult<Report> {
        let options = Options(options);
        job::run(py, |caller| {
            let mut reporter = Reporter::new(self.evaluator(&options, caller)?).by(by);
            reporter = options.apply(reporter, "sample", Reporter::sample)?;
            reporter = options.apply(reporter, "repeats", Reporter::repeats)?;
            let source = source.open(caller, &options)?;
            Ok(move || reporter.run(source).map(Report))
        })
    }

    /// Measures the model on labelled rows, and returns each metric's name and value.
    fn evaluate(
        &self,
        py: Python<'_>,
        source: &Source,
        options: Bound<'_, PyDict>,
    ) -> PyResult<Vec<(String, f64)>> {
        let options = Options(options);
        job::run(py, |caller| {
            let evaluator = self.evaluator(&options, caller)?;
            let source = source.open(caller, &options)?;
            Ok(move || {
                let measurements = evaluator.run(source)?;
                let all = measurements.iter().flat_map(arrowwood::Measurement::with_outputs);
                Ok(all.map(|measured| (measured.metric.clone(), measured.value)).collect())
            })
        })
    }
}

/// The number among some cells, if there is just one.
fn only_number(cells: &[String]) -> Option<f32> {
    let mut numbers =
        cells.iter().filter_map(|cell| cell.parse::<f32>().ok()).filter(|number| !number.is_nan());
    numbers.next().filter(|_| numbers.next().is_none())
}
