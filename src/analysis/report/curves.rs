//! Calibration, lift, the ROC curve and the residuals, from the stored margins of all the rows.
//!
//! The rows are divided at exact ranks of their predictions, and each *slice* between two such cuts has exact sums. A band
//! is ten slices or so, and the ROC curve has a point at each cut.

use std::sync::Mutex;

use arrowwood_kernels::math::{from_ordered_bits, ordered_bits};
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Tier};

use super::MAX_OUTPUTS;
use super::figures::{Band, OutputFigures, Predicted, Residuals, RocPoint};
use crate::analysis::measure::Measurer;
use crate::analysis::segments::has_actual_means;
use crate::base::locks::{into_inner, lock};
use crate::loss::objective::{LearningTask, Link};
use crate::model::predict::output_suffixes;
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::runtime::select::Keys;
use crate::{Model, Result};

/// The cuts are at every hundredth of the rows, and at these thousandths too, since rare classes gather at the top.
const TOP_THOUSANDTHS: [u64; 3] = [995, 998, 999];
const RESIDUAL_LEVELS: [f64; 7] = [0.005, 0.05, 0.25, 0.5, 0.75, 0.95, 0.995];
const HISTOGRAM_BINS: usize = 40;

/// What is stored of some rows.
pub(super) struct StoredRows {
    /// Their targets and margins.
    pub targets: Blob,
    pub exposures: Option<Blob>,
}

/// One row, as one output sees it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Point {
    prediction: f32,
    label: f32,
    weight: f32,
    /// This is 1 unless the model has exposures.
    exposure: f32,
}

impl Point {
    /// The prediction for one unit of exposure, which puts the rows in order.
    fn rate(self) -> f32 {
        self.prediction / self.exposure
    }

    fn residual(self) -> f32 {
        self.label - self.prediction
    }
}

/// The rows of a slice. Each sum is weighted.
#[derive(Clone, Default)]
struct Slice {
    rows: u64,
    /// The lowest and the highest [rate](Point::rate).
    range: Option<[f32; 2]>,
    weight: ExactSum,
    exposures: ExactSum,
    labels: ExactSum,
    predictions: ExactSum,
    squared_residuals: ExactSum,
    /// The weight of the labels that are at or below their predictions.
    below: ExactSum,
}

impl Slice {
    fn add(&mut self, point: Point) {
        let [prediction, label, weight] = [point.prediction, point.label, point.weight].map(f64::from);
        self.rows += 1;
        self.widen([point.rate(); 2]);
        self.exposures.add(weight * f64::from(point.exposure));
        self.weight.add(weight);
        self.labels.add(weight * label);
        self.predictions.add(weight * prediction);
        self.squared_residuals.add(weight * (label - prediction).powi(2));
        self.below.add(if label <= prediction { weight } else { 0.0 });
    }

    fn widen(&mut self, [low, high]: [f32; 2]) {
        let [own_low, own_high] = self.range.unwrap_or([low, high]);
        self.range = Some([own_low.min(low), own_high.max(high)]);
    }

    fn merge(&mut self, other: &Self) {
        let Some(range) = other.range else { return };
        self.rows += other.rows;
        self.widen(range);
        self.weight.merge(&other.weight);
        self.exposures.merge(&other.exposures);
        self.labels.merge(&other.labels);
        self.predictions.merge(&other.predictions);
        self.squared_residuals.merge(&other.squared_residuals);
        self.below.merge(&other.below);
    }

    fn of<'a>(slices: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        slices.into_iter().for_each(|slice| all.merge(slice));
        all
    }
}

/// The figures of the model's first outputs.
pub(super) fn of_outputs(
    model: &Model,
    measurer: &Measurer<'_>,
    stored: &[StoredRows],
) -> Result<Vec<OutputFigures>> {
    let mut outputs = Vec::new();
    let shown = if has_actual_means(&model.task) { MAX_OUTPUTS } else { 0 };
    for (output, suffix) in output_suffixes(model).into_iter().enumerate().take(shown) {
        let points = Points::of_output(measurer, stored, output)?;
        let predicts = if model.exposure_column().is_some() {
            Predicted::Rate
        } else {
            predicted_by(&model.task, output)
        };
        let thousandths = Vec::from_iter((10..1000).step_by(10).chain(TOP_THOUSANDTHS));
        let slices = points.slices(&thousandths)?;
        let residuals = matches!(predicts, Predicted::Quantity | Predicted::Rate | Predicted::Quantile(_));
        outputs.push(OutputFigures {
            name: suffix.strip_prefix('_').unwrap_or_default().into(),
            predicts,
            bands: bands(&slices, &thousandths),
            roc: if predicts == Predicted::Probability { roc(&slices) } else { Vec::new() },
            residuals: residuals.then(|| points.residuals(&Slice::of(&slices))).transpose()?,
        });
    }
    Ok(outputs)
}

fn predicted_by(task: &LearningTask, output: usize) -> Predicted {
    match task.objective.loss_link() {
        Link::Logistic | Link::Softmax => Predicted::Probability,
        _ if task.objective.ranks() || task.objective.is_binary() => Predicted::Score,
        _ if task.objective == crate::loss::objective::Objective::Quantile => {
            Predicted::Quantile(task.options.levels[output])
        }
        _ => Predicted::Quantity,
    }
}

/// Joins `slices` into tenths. Each but the first starts at one of `thousandths` of the rows.
fn bands(slices: &[Slice], thousandths: &[u64]) -> Vec<Band> {
    let mut tenths = vec![Slice::default(); 10];
    for (slice, start) in slices.iter().zip([&0].into_iter().chain(thousandths)) {
        tenths[*start as usize / 100].merge(slice);
    }
    let all = Slice::of(slices);
    let band = |(index, tenth): (usize, &Slice)| {
        let [low, high] = tenth.range?;
        let mean = |sum: &ExactSum| sum.value() / tenth.weight.value();
        let rate = |sum: &ExactSum| sum.value() / tenth.exposures.value();
        Some(Band {
            low,
            high,
            rows: tenth.rows,
            share: tenth.exposures.value() / all.exposures.value(),
            predicted: rate(&tenth.predictions),
            actual: rate(&tenth.labels),
            lift: rate(&tenth.labels) / (all.labels.value() / all.exposures.value()),
            gain: Slice::of(&tenths[index..]).labels.value() / all.labels.value(),
            rmse: mean(&tenth.squared_residuals).sqrt(),
            below: mean(&tenth.below),
        })
    };
    tenths.iter().enumerate().filter_map(band).collect()
}

fn roc(slices: &[Slice]) -> Vec<RocPoint> {
    let negatives = |slice: &Slice| slice.weight.value() - slice.labels.value();
    let all = Slice::of(slices);
    let mut above = Slice::default();
    let mut points = Vec::new();
    for slice in slices.iter().rev() {
        above.merge(slice);
        points.extend(slice.range.map(|[threshold, _]| RocPoint {
            threshold,
            false_positive_rate: negatives(&above) / negatives(&all),
            true_positive_rate: above.labels.value() / all.labels.value(),
        }));
    }
    points
}

/// The [`Point`]s of all the rows, in the store.
struct Points<'a> {
    context: &'a Context,
    blobs: Vec<Blob>,
    /// The memory for reading any one blob, and for the keys of its rows.
    blob_bytes: usize,
}

/// A key that sorts as `value` does. Adding zero turns -0 into 0.
fn key_of(value: f32) -> u64 {
    u64::from(ordered_bits(value + 0.0)) << u32::BITS
}

impl<'a> Points<'a> {
    fn of_output(measurer: &Measurer<'a>, stored: &[StoredRows], output: usize) -> Result<Self> {
        let Measurer { context, task, .. } = *measurer;
        let store_points = |stored: &StoredRows| {
            let exposures = stored.exposures.as_ref().map(Blob::read).transpose()?;
            let exposure =
                |row: usize| exposures.as_ref().map_or(1.0, |exposures| exposures.typed_data()[row]);
            let points = measurer.with_rows(stored.targets.read()?.typed_data(), |rows| {
                let point = |(row, (&prediction, &label)): (usize, (&f32, &f32))| {
                    let label = if task.objective.is_multiclass() {
                        f32::from(label == output as f32)
                    } else {
                        label
                    };
                    Point { prediction, label, weight: rows.weight(row), exposure: exposure(row) }
                };
                let own = rows.output(output);
                Vec::from_iter(own.predictions.iter().zip(own.labels).enumerate().map(point))
            });
            Ok(context.store.put(Tier::Page, bytemuck::cast_slice(&points), 1)?)
        };
        let largest = stored.iter().map(|rows| rows.targets.size()).fold(0, usize::max);
        let mut blobs = Vec::new();
        let footprint = Footprint { fixed: 0, per_item: 6 * largest };
        Pipeline::new(context, "comparing", footprint)?.run(stored.iter().map(Ok), store_points, |blob| {
            blobs.push(blob);
            Ok(())
        })?;
        Ok(Self { context, blob_bytes: 2 * blobs.iter().map(Blob::size).fold(0, usize::max), blobs })
    }

    /// Calls `select` with the keys of each row's `value`.
    fn with_keys<T>(&self, value: fn(Point) -> f32, select: impl FnOnce(Keys<'_, Blob>) -> T) -> T {
        let read = &|blob: &Blob| {
            let stored = blob.read()?;
            Ok(bytemuck::cast_slice(&stored).iter().map(|&point| key_of(value(point))).collect())
        };
        select(Keys { context: self.context, items: &self.blobs, read, item_bytes: self.blob_bytes })
    }

    /// Sums the rows in `count` slices. `slice_of` gives a row's slice, if it is in one.
    fn sum(&self, count: usize, slice_of: impl Fn(Point) -> Option<usize> + Sync) -> Result<Vec<Slice>> {
        let pool = Mutex::new(Vec::new());
        let add_blob = |blob: &Blob| {
            let mut slices = lock(&pool).pop().unwrap_or_else(|| vec![Slice::default(); count]);
            for &point in bytemuck::cast_slice(&blob.read()?) {
                if let Some(index) = slice_of(point) {
                    slices[index].add(point);
                }
            }
            lock(&pool).push(slices);
            Ok(())
        };
        let bytes = count * size_of::<Slice>();
        let footprint = Footprint { fixed: bytes, per_item: bytes + self.blob_bytes };
        Pipeline::new(self.context, "comparing", footprint)?.run(self.blobs.iter().map(Ok), add_blob, Ok)?;
        let pool = into_inner(pool);
        Ok((0..count).map(|index| Slice::of(pool.iter().map(|slices| &slices[index]))).collect())
    }

    /// Divides the rows by their predictions, after each of these `thousandths` of them.
    fn slices(&self, thousandths: &[u64]) -> Result<Vec<Slice>> {
        let ranks = |rows: u64| thousandths.iter().map(|share| (share * rows).div_ceil(1000)).collect();
        let cuts = self.with_keys(Point::rate, |keys| keys.cuts(ranks))?;
        self.sum(cuts.len() + 1, |point| Some(cuts.partition_point(|&cut| cut <= key_of(point.rate()))))
    }

    /// `all` has the sums of all the rows.
    fn residuals(&self, all: &Slice) -> Result<Residuals> {
        let ranks = |rows: u64| RESIDUAL_LEVELS.map(|level| (level * (rows - 1) as f64) as u64).into();
        let keys = self.with_keys(Point::residual, |keys| keys.at_ranks(ranks))?;
        let values = Vec::from_iter(keys.iter().map(|key| from_ordered_bits((key >> u32::BITS) as u32)));
        let [low, high] = [values[0], values[values.len() - 1]].map(f64::from);
        let bins = self.sum(HISTOGRAM_BINS, |point| {
            let residual = f64::from(point.residual());
            let bin = (HISTOGRAM_BINS as f64 * (residual - low) / (high - low)) as usize;
            (low..=high).contains(&residual).then_some(bin.min(HISTOGRAM_BINS - 1))
        })?;
        let weight = all.weight.value();
        Ok(Residuals {
            mean: (all.labels.value() - all.predictions.value()) / weight,
            quantiles: RESIDUAL_LEVELS.into_iter().zip(values).collect(),
            histogram: bins.iter().map(|bin| bin.weight.value() / weight).collect(),
        })
    }
}
