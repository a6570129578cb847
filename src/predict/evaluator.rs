//! Measuring a model on labelled rows.

use std::sync::{Arc, Mutex};

use super::forest::{Query, Want};
use super::scoring::{ScoredPiece, Scoring};
use crate::context::{Allowance, Context, Resources, lock, unlocked};
use crate::ingest::{Check, ColumnSpec, Dictionary, Input, floats};
use crate::metric::{Metric, Tally};
use crate::objective::Scored;
use crate::{Model, Result, Source};

/// Computes metrics of a model on a source of any size, exactly as training does.
///
/// ```no_run
/// let model = arrowwood::Model::load("model.ubj")?;
/// for (metric, value) in arrowwood::Evaluator::new(&model).metric("auc").run("test.parquet")? {
///     println!("{metric}: {value}");
/// }
/// # Ok::<(), arrowwood::Error>(())
/// ```
pub struct Evaluator<'a> {
    model: &'a Model,
    labels: Vec<String>,
    weight: Option<String>,
    metrics: Vec<String>,
    resources: Resources,
}

impl<'a> Evaluator<'a> {
    /// Uses the label, the weight and the metrics that the model was trained with.
    pub fn new(model: &'a Model) -> Self {
        Self { model, labels: Vec::new(), weight: None, metrics: Vec::new(), resources: Resources::default() }
    }

    /// Names the label column, or the next of several.
    pub fn label(mut self, column: impl Into<String>) -> Self {
        self.labels.push(column.into());
        self
    }

    /// Names the column of row weights.
    pub fn weight(mut self, column: impl Into<String>) -> Self {
        self.weight = Some(column.into());
        self
    }

    /// Adds a metric, by XGBoost's name.
    pub fn metric(mut self, name: impl Into<String>) -> Self {
        self.metrics.push(name.into());
        self
    }

    resource_setters!();

    /// Each metric's name and value.
    pub fn run(&self, source: impl Into<Source>) -> Result<Vec<(String, f64)>> {
        let (model, task) = (self.model, &self.model.task);
        let metrics = self.metrics()?;
        let context = &Context::new(self.resources.clone())?;
        let input = Input::open(context, source.into(), false)?;
        let (extra, name) = (self.targets(context, &input, &metrics)?, input.name.clone());
        let (count, tallies) = (extra.len(), Mutex::new(Vec::<Tally>::new()));
        let tally = |ScoredPiece { encoded, scores, .. }: ScoredPiece<'_>| {
            let margins = scores.outputs;
            let mut predictions = margins.clone();
            task.transform(context.simd, &mut predictions);
            let first = encoded.num_columns() - count;
            let labels: Vec<f32> =
                (first..first + task.labels()).flat_map(|column| floats(&encoded, column)).copied().collect();
            let (labels, weights) =
                (&labels[..], (count > task.labels()).then(|| floats(&encoded, first + task.labels())));
            let mut tally = lock(&tallies).pop().unwrap_or_else(|| Tally::new(&metrics, task));
            tally.add(
                context.simd,
                Scored {
                    rows: encoded.num_rows(),
                    margins: &margins,
                    predictions: &predictions,
                    labels,
                    weights,
                },
            )?;
            lock(&tallies).push(tally);
            Ok(weights.map_or(!labels.is_empty(), |weights| weights.iter().any(|&weight| weight > 0.0)))
        };
        let fixed_bytes = &|allowance: Allowance| allowance.threads * Tally::size(&metrics, task.outputs);
        let query = Query { model, trees: model.trees_of(None)?, want: Want::Margins };
        let (row_bytes, mut any_rows) = (8 * task.outputs + 8, false);
        let scoring =
            Scoring { context, query, input, extra, raw: &[], row_bytes, piece_bytes: 0, fixed_bytes };
        scoring.check()?;
        scoring.run(tally, |some| {
            any_rows |= some;
            Ok(())
        })?;
        if !any_rows {
            bail!(
                Data,
                "{name}: there are no rows to evaluate, or none with a weight above zero; check the data"
            );
        }
        let mut total = Tally::new(&metrics, task);
        unlocked(tallies).iter_mut().for_each(|tally| total.absorb(tally));
        let measures = metrics.iter().zip(total.finish());
        let report = measures.map(|(&metric, measure)| {
            measure.caveat(metric).inspect(|caveat| context.warn(caveat));
            (metric.to_string(), measure.value)
        });
        Ok(report.collect())
    }

    fn metrics(&self) -> Result<Vec<Metric>> {
        let task = &self.model.task;
        let recorded =
            self.model.metrics().iter().map(|curve| &curve.metric).filter(|_| self.metrics.is_empty());
        let asked = self
            .metrics
            .iter()
            .chain(recorded)
            .map(|name| name.parse().map_err(|cause| error!(Usage, "{cause}")));
        Metric::choose(&asked.collect::<Result<Vec<_>>>()?, task.objective, &task.options)
    }

    /// How to read the label, and the weight if there is one.
    fn targets(&self, context: &Context, input: &Input, metrics: &[Metric]) -> Result<Vec<ColumnSpec>> {
        let (about, task, classes) = (self.model.about.as_ref(), &self.model.task, self.model.classes());
        let labels = about.filter(|_| self.labels.is_empty()).map_or(&self.labels, |about| &about.labels);
        if labels.len() != task.labels() {
            bail!(
                Usage,
                "the model has {} label(s), and {} were named; give them with `--label`",
                task.labels(),
                labels.len()
            );
        }
        let check = if classes.is_empty() {
            task.objective.label_check(Some(task.outputs), metrics)
        } else {
            Check::class()
        };
        let spec = |name: &String| {
            let dictionary = (!classes.is_empty()).then(|| Arc::new(Dictionary::of(classes)));
            input.column("label", name).map(|_| ColumnSpec {
                name: name.clone(),
                dictionary,
                check: Some(check.clone()),
            })
        };
        let mut specs = labels.iter().map(spec).collect::<Result<Vec<_>>>()?;
        let recorded = about.and_then(|about| about.weight.as_ref()).filter(|_| self.weight.is_none());
        if let Some(name) = recorded.filter(|name| input.find("weight", name).is_err()) {
            context.warn(&format!(
                "training's weight column {} is not here, so rows count equally",
                crate::error::quoted(name)
            ));
        } else if let Some(name) = self.weight.as_ref().or(recorded) {
            input.column("weight", name)?;
            specs.push(ColumnSpec { name: name.clone(), dictionary: None, check: Some(Check::weight()) });
        }
        Ok(specs)
    }
}
