//! What a finished run reports about itself.

use std::collections::BTreeMap;

use super::boost::Session;
use crate::{Curve, DeviceStats};

/// Facts about a run. Unlike the model, these facts depend on the machine and the budget.
#[derive(Clone, Debug, Default, serde::Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The number of rows trained on, which excludes rows that were held out and rows of weight zero.
    pub rows: u64,
    /// The number of features.
    pub features: usize,
    /// The number of rows in the largest training group, if there are groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_group: Option<usize>,
    /// The number of passes that boosting made over the training pages.
    pub sweeps: u64,
    /// Under `tree_method=sampled`, the number of rows that each round's trees saw.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sample_rows: Vec<u64>,
    /// The disk space that spilled data took, added up.
    pub spilled_bytes: u64,
    /// The number of rounds that came from a checkpoint.
    pub resumed_rounds: usize,
    /// The time that each stage took. The stages' names may change between releases. `boosting` includes `partition`,
    /// `histogram`, `evaluate` and any `sampling`. On a CUDA device, partitioning is part of `histogram`.
    pub seconds: BTreeMap<&'static str, f64>,
    /// How a CUDA device was used, if one was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceStats>,
    /// Each round's metrics.
    pub metrics: Vec<Curve>,
    /// In a distributed job, the bytes that this worker gave to [`Collective::allreduce`](crate::Collective::allreduce).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub summed_bytes: Option<u64>,
    /// The version that was read of each Delta table, or the id of an Iceberg table's snapshot, by the table's path.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub table_versions: BTreeMap<String, u64>,
    /// Whether the binned pages came from a dataset.
    pub reused_pages: bool,
    /// The metrics of [cross-validation](crate::Trainer::cv), if there was any.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cv: Vec<FoldCurve>,
    /// Under [`time`](crate::Trainer::time), the period of the holdout, or of each backtest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub periods: Vec<crate::Period>,
    /// What [`auto`](crate::Trainer::auto) chose, if it was on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auto: Option<crate::AutoChoice>,
}

impl Stats {
    /// Adds the times and the device's traffic of a finished session, and so many `sweeps` over the training pages.
    pub(super) fn add_session(&mut self, session: &dyn Session, sweeps: u64) {
        let timings = session.timings();
        self.sweeps += sweeps;
        for (stage, seconds) in [
            ("partition", timings.partition_seconds),
            ("histogram", timings.histogram_seconds),
            ("evaluate", timings.evaluate_seconds),
        ] {
            *self.seconds.entry(stage).or_default() += seconds;
        }
        let earlier = std::mem::replace(&mut self.device, session.device_stats());
        if let (Some(device), Some(earlier)) = (&mut self.device, earlier) {
            device.add_traffic(&earlier);
        }
    }

    /// Yields the figures of each curve of [`Self::cv`] at the model's last round.
    #[cfg(any(feature = "cli", feature = "datafusion"))]
    pub(crate) fn final_folds(&self) -> impl Iterator<Item = FoldMetric<'_>> {
        let last = self.metrics.first().and_then(|curve| curve.values.len().checked_sub(1));
        self.cv.iter().filter_map(
            move |FoldCurve { set, metric, mean, deviation, estimated_rounds, .. }| {
                let is_estimate = last? < *estimated_rounds;
                let mean = crate::RoundMetric { set, metric, value: *mean.get(last?)?, is_estimate };
                Some(FoldMetric { mean, deviation: *deviation.get(last?)? })
            },
        )
    }
}

/// One metric over the folds of a cross-validation, after one round.
#[cfg(any(feature = "cli", feature = "datafusion"))]
pub(crate) struct FoldMetric<'a> {
    pub mean: crate::RoundMetric<'a>,
    #[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "SQL shows only the mean"))]
    pub deviation: f64,
}

/// One metric over the folds of a cross-validation, round by round.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct FoldCurve {
    /// The rows that were measured: `train`, or `holdout` for the rows that each fold holds out.
    pub set: String,
    /// The metric's name.
    pub metric: String,
    /// The mean over the folds.
    pub mean: Vec<f64>,
    /// The standard deviation over the folds.
    pub deviation: Vec<f64>,
    /// Each fold's own values.
    pub folds: Vec<Vec<f64>>,
    /// The largest [`Curve::estimated_rounds`] of any fold.
    pub estimated_rounds: usize,
}
