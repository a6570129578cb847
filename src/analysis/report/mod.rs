//! A report on how a model does on labelled rows.
//!
//! The source is read and scored once, so it may be a stream. That pass sums the metrics, stores each row's margins and
//! targets, and draws a [`sample`] of the encoded rows. The [`curves`] and the segments come from the stored margins. The
//! figures that [`explain`] the model change the sample's values, and score it again. [`page`] lays them all out.

mod curves;
mod explain;
pub mod figures;
mod page;
mod sample;
mod tables;

use std::io::Write;
use std::path::Path;

use arrow_array::RecordBatch;
use arrowwood_spill::Blob;

use self::curves::StoredRows;
use self::explain::Explainer;
use self::figures::Report;
use self::sample::Sampler;
use super::Evaluator;
use super::measure::{Measurer, Totals, no_rows};
use super::segments::{Segmenter, store_targets};
use crate::base::atomic::extension;
use crate::base::option_names::{REPEATS, SAMPLE};
use crate::ingest::files::output::OutputFile;
use crate::ingest::float_column;
use crate::model::predict::{ConsumerMemory, ScoredMorsel, ScoringJob};
use crate::runtime::{Allowance, Context};
use crate::stages::pages::Page;
use crate::{Error, Model, Result, Source};
use arrowwood_kernels::math::exp;

const DEFAULT_REPEATS: usize = 5;
const MAX_REPEATS: usize = 1000;
/// The number of outputs that get curves and partial dependence of their own.
const MAX_OUTPUTS: usize = 10;

/// Makes a [`Report`] on a source of any size, within the budget of an [`Evaluator`].
///
/// ```
/// use arrowwood::{Evaluator, Params, Reporter, Trainer};
///
/// # let folder = tempfile::tempdir().unwrap();
/// let trainer = Trainer::new(Params::new()).label("late").features(["sched_dep_time", "origin"]).rounds(5);
/// let model = trainer.train("examples/flights.parquet")?;
/// let report = Reporter::new(Evaluator::new(&model)).by(["carrier"]).run("examples/flights.parquet")?;
/// assert_eq!(report.importance.features[0].feature, "sched_dep_time");
/// report.save(folder.path().join("report.html"))?;
/// # Ok::<(), arrowwood::Error>(())
/// ```
#[derive(Debug)]
pub struct Reporter<'a> {
    evaluator: Evaluator<'a>,
    by: Vec<String>,
    sample_rows: Option<usize>,
    repeats: usize,
    /// The files that the caller will write, which must not be inputs.
    pub(crate) outputs: Vec<std::path::PathBuf>,
}

/// What the pass over the source keeps of one morsel.
struct Scored {
    encoded: RecordBatch,
    /// The morsel's rows that have a weight above zero.
    rows: Vec<usize>,
    stored: StoredRows,
    /// Their segments in each table.
    segments: Vec<Blob>,
    page: Option<Page>,
}

impl<'a> Reporter<'a> {
    /// Makes a reporter with the model, the columns and the resources of `evaluator`. Unless that has been given metrics,
    /// the report has the usual ones for the objective.
    pub fn new(evaluator: Evaluator<'a>) -> Self {
        Self { evaluator, by: Vec::new(), sample_rows: None, repeats: DEFAULT_REPEATS, outputs: Vec::new() }
    }

    /// Measures each segment by these columns. By default, a few features with few categories each get a table.
    pub fn by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.by.extend(columns.into_iter().map(Into::into));
        self
    }

    /// Draws this many rows for importance, partial dependence and the check of constraints. The default is 100,000, or
    /// fewer of a wide table.
    pub fn sample(mut self, rows: usize) -> Self {
        self.sample_rows = Some(rows);
        self
    }

    /// Shuffles each feature this many times, in place of 5.
    pub fn repeats(mut self, count: usize) -> Self {
        self.repeats = count;
        self
    }

    /// Measures the model on `source`.
    pub fn run(&self, source: impl Into<Source>) -> Result<Report> {
        if !(1..=MAX_REPEATS).contains(&self.repeats) {
            bail!(Usage, "`{REPEATS}` is {}; give from 1 to {MAX_REPEATS}", self.repeats);
        }
        if let Some(rows @ ..2) = self.sample_rows {
            bail!(
                Usage,
                "`{SAMPLE}` is {rows}, which leaves nothing to shuffle; give more rows, such as 10000"
            );
        }
        let context = &Context::new(self.evaluator.resources.clone())?;
        self.run_in(context, source.into()).map_err(|error| context.with_full_advice(error))
    }

    fn run_in(&self, context: &Context, source: Source) -> Result<Report> {
        let model = &*self.evaluator.model;
        let tables = if self.by.is_empty() { tables::default_columns(model) } else { vec![self.by.clone()] };
        let kept = tables.concat();
        let input = self.evaluator.open(context, source, &kept)?;
        self.outputs.iter().try_for_each(|path| input.parts.check_output(path))?;
        let source_name = input.name.clone();
        let (metrics, targets) = self.evaluator.metrics_and_targets(context, &input, true)?;
        let measurer = Measurer::new(context, &model.task, &metrics, &targets);
        let segmenters = tables.iter().map(|by| Segmenter::new(model, &measurer, &input, by));
        let segmenters = segmenters.collect::<Result<Vec<_>>>()?;
        let mut sampler = Sampler::new(model, measurer.layout, self.sample_rows);
        let totals = Totals::new(measurer);

        let sample_bytes = sampler.max_bytes();
        let memory = ConsumerMemory {
            row_bytes: measurer.row_bytes() + Segmenter::ROW_BYTES * (1 + tables.len()),
            morsel_bytes: 0,
            fixed_bytes: &|allowance: Allowance, _| sample_bytes + Totals::bytes(&measurer, allowance),
        };
        let score = |morsel: ScoredMorsel<'_>| {
            let (rows, values) = measurer.target_values(&morsel);
            if rows.is_empty() {
                return Ok(None);
            }
            let columns = morsel.kept_columns(segmenters.iter().flat_map(Segmenter::fields))?;
            let segments = segmenters.iter().zip(columns.chunks(tables.first().map_or(1, Vec::len)));
            Ok(Some(Scored {
                page: totals.add(&values)?,
                stored: StoredRows {
                    targets: store_targets(context, &values)?,
                    exposures: exposures(model, &morsel.encoded, &rows)
                        .map(|it| store_targets(context, &it))
                        .transpose()?,
                },
                segments: segments
                    .map(|(segmenter, columns)| segmenter.add(columns, &rows))
                    .collect::<Result<_>>()?,
                encoded: morsel.encoded,
                rows,
            }))
        };
        let (mut rows, mut pages, mut stored) = (0, Vec::new(), Vec::new());
        let mut segment_ids = Vec::from_iter(tables.iter().map(|_| Vec::new()));
        ScoringJob::of_margins(context, model, input, targets, &kept, memory)?.run(score, |scored| {
            let Some(scored) = scored else { return Ok(()) };
            sampler.add(&scored.encoded, &scored.rows);
            rows += scored.rows.len() as u64;
            pages.extend(scored.page);
            for (ids, blob) in segment_ids.iter_mut().zip(scored.segments) {
                ids.push((blob, scored.stored.targets.share()));
            }
            stored.push(scored.stored);
            Ok(())
        })?;
        if rows == 0 {
            return Err(no_rows(&source_name));
        }

        let sample = sampler.finish(context)?;
        let explainer = Explainer::new(model, measurer, &sample)?;
        let at_source = |error: Error| error.at(&source_name);
        let metrics = self.evaluator.measurements(&measurer, totals.finish(pages).map_err(at_source)?);
        let outputs = curves::of_outputs(model, &measurer, &stored)?;
        drop(stored);
        let mut segments = Vec::new();
        for ((by, segmenter), ids) in tables.iter().zip(segmenters).zip(segment_ids) {
            segments.push(tables::largest_segments(by, &segmenter.finish(ids).map_err(at_source)?)?);
        }
        let importance = explainer.importance(self.repeats)?;
        Ok(Report {
            recipe: model.summary_lines(),
            parameters: model.parameters(),
            features: model.feature_names().map(String::from).collect(),
            rows,
            metrics,
            output_count: model.outputs(),
            outputs,
            segments,
            sample_rows: sample.rows(),
            dependence: explainer.dependence(&importance)?,
            importance,
            constraints: explainer.constraints()?,
        })
    }
}

/// The exposures of some `rows` of an encoded batch, if the model has any.
fn exposures(model: &Model, encoded: &RecordBatch, rows: &[usize]) -> Option<Vec<f32>> {
    model.exposure_column()?;
    let intercept = model.task.base_margins(&model.base_score)[0];
    let base_margins = float_column(encoded, model.forest().used_features.len());
    Some(rows.iter().map(|&row| exp(f64::from(base_margins[row]) - f64::from(intercept)) as f32).collect())
}

impl Report {
    /// The figures as JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report has only text as keys") + "\n"
    }

    /// Writes the page to an `.html` file, or the figures to a `.json` file. The file appears only once it is complete.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let text = Self::writer_for(path)?(self);
        let mut file = OutputFile::create(path)?;
        file.write_all(text.as_bytes()).map_err(|cause| Error::io("write", path, cause))?;
        file.commit()
    }

    /// The method that gives the contents of the file at `path`.
    pub(crate) fn writer_for(path: &Path) -> Result<fn(&Self) -> String> {
        match extension(path).as_str() {
            "html" | "htm" => Ok(Self::to_html),
            "json" => Ok(Self::to_json),
            _ => bail!(Usage, "the report {} must end in .html or .json", path.display()),
        }
    }
}
