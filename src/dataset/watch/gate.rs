//! The checks that a new model must pass to replace the live one.

use std::path::Path;

use crate::base::error::quoted;
use crate::base::feature::Feature;
use crate::dataset::drift::{self, ColumnChange, Drift};
use crate::ingest::archive::{Snapshot, StoredModel};
use crate::loss::metric::Metric;
use crate::runtime::{Context, Resources};
use crate::{ErrorKind, Evaluator, Model, Result, Source};

/// What a new model is judged by.
pub(crate) struct Gate<'a> {
    pub resources: &'a Resources,
    /// Opens the sets of rows on which the two models are compared.
    pub evals: &'a dyn Fn() -> Result<Vec<Source>>,
    pub load: &'a dyn Fn(&Path) -> Result<Model>,
    /// How much worse the new model may be, as a share of the live model's metric.
    pub tolerance: f64,
    /// The highest [score](Drift::score) that the new rows may have in a feature or a label.
    pub max_drift: Option<f64>,
}

impl Gate<'_> {
    /// Says why a `new` model of a snapshot must not replace the one at `path`. The dataset may have a `record` of that one.
    pub(super) fn objection(
        &self,
        snapshot: &Snapshot,
        new: &Model,
        path: &Path,
        record: Option<&StoredModel>,
    ) -> Result<Option<String>> {
        match self.too_much_drift(snapshot, new, record)? {
            Some(reason) => Ok(Some(reason)),
            None => self.worse_metric(new, path),
        }
    }

    /// Compares the segments that the live model has not seen with the others. If that is unknown, only the newest is new.
    fn too_much_drift(
        &self,
        snapshot: &Snapshot,
        model: &Model,
        live: Option<&StoredModel>,
    ) -> Result<Option<String>> {
        let Some(max_drift) = self.max_drift else { return Ok(None) };
        let segments = &snapshot.manifest.segments;
        let seen = live.and_then(|live| Some((live.segments.last()?[1], live.version)));
        let newest = segments.last().map_or(0, |segment| segment.number);
        let (earlier, later): (Vec<_>, Vec<_>) = segments.iter().cloned().partition(|segment| match seen {
            Some((number, version)) => segment.number <= number && segment.replaced <= version,
            None => segment.number < newest,
        });
        if earlier.is_empty() {
            self.resources.warn("drift is not measured, since the dataset has none of the live model's rows");
        }
        if earlier.is_empty() || later.is_empty() {
            return Ok(None);
        }
        // New rows are always later than the old ones, so times are not judged.
        let is_time = |feature: &Feature| {
            feature.kind.clock().is_some() || Some(&feature.name) == snapshot.manifest.time_column.as_ref()
        };
        let features = model.features.iter().filter(|feature| !is_time(feature)).map(|feature| &feature.name);
        let judged: foldhash::HashSet<&String> = features.chain(model.label_columns()).collect();
        let context = &Context::new(self.resources.clone())?;
        let columns = drift::measure(context, snapshot, (&earlier, &later), model.label_columns())?;
        let worst = columns.iter().find(|column| judged.contains(&column.name) && column.score > max_drift);
        Ok(worst.map(|Drift { name, is_label, change, score, .. }| {
            let what = match change {
                Some(ColumnChange::Gone) => "is gone from the new rows".into(),
                _ => format!("has drifted by {score:.3} in the new rows, which is over {max_drift}"),
            };
            format!("the {} {} {what}", if *is_label { "label" } else { "feature" }, quoted(name))
        }))
    }

    /// Measures both models on each set, by the new model's last metric and with its label and weight.
    fn worse_metric(&self, new: &Model, path: &Path) -> Result<Option<String>> {
        let (sets, same_sets) = ((self.evals)()?, (self.evals)()?);
        let Some(curve) = new.metrics().last().filter(|_| !sets.is_empty()) else { return Ok(None) };
        let live = &(self.load)(path)?;
        let not_compared = |why: &str| {
            self.resources.warn(&format!("the new model is not compared with {}: {why}", path.display()));
            Ok(None)
        };
        if !live.label_columns().is_empty() && live.label_columns() != new.label_columns() {
            return not_compared("that predicts another label");
        }
        let measure = |model: &Model, set: Source| {
            // Training has already said what there is to say about these rows.
            let resources =
                Resources { observer: Some(std::sync::Arc::new(|_| ())), ..self.resources.clone() };
            let mut evaluator = Evaluator::new(model).resources(resources).metric(&curve.metric);
            evaluator = new
                .label_columns()
                .iter()
                .fold(evaluator, Evaluator::label)
                .weight(new.weight_column().unwrap_or_default());
            evaluator = new.group_column().into_iter().fold(evaluator, Evaluator::group);
            evaluator.run(set).map(|measured| measured[0].value)
        };
        let sign =
            if curve.metric.parse::<Metric>().is_ok_and(Metric::higher_is_better) { -1.0 } else { 1.0 };
        for (set, same_set) in sets.into_iter().zip(same_sets) {
            let ours = measure(new, set)?;
            let theirs = match measure(live, same_set) {
                Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::Usage) => {
                    return not_compared(&self.resources.spell(error.message()));
                }
                outcome => outcome?,
            };
            if sign * (ours - theirs) > self.tolerance * theirs.abs() || (ours.is_nan() && !theirs.is_nan()) {
                return Ok(Some(format!(
                    "its {} is {ours:.6} against the live model's {theirs:.6}, which is over {}% worse",
                    curve.metric,
                    (100.0 * self.tolerance) as f32
                )));
            }
        }
        Ok(None)
    }
}
