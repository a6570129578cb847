//! How a dataset's later rows differ from its earlier ones.

use serde::Serialize;

use crate::ingest::archive::{Segment, Snapshot};
use crate::runtime::Context;
use crate::stages::sketch::stored::{Comparison, compare};
use crate::{ColumnKind, Result};

/// How one column of the newest segment differs from that column in all the earlier segments.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The column's name.
    pub name: String,
    /// How training reads the column.
    pub kind: ColumnKind,
    /// Whether the column is one of the dataset's [labels](crate::Dataset::label).
    pub is_label: bool,
    /// The distance between the two distributions, from 0 to 1. It is the Kolmogorov–Smirnov distance for numbers, and
    /// the total variation distance for categories. It is `None` unless both sides have values of the same kind.
    pub distance: Option<f64>,
    /// The fraction of the newest segment's rows that have no value.
    pub missing: f64,
    /// The fraction of the earlier rows that have no value, if there are earlier rows to compare with.
    pub missing_before: Option<f64>,
    /// The mean of a column of numbers. It is approximate if there are over 8,192 different ones.
    pub mean: Option<f64>,
    /// The same for the earlier rows.
    pub mean_before: Option<f64>,
    /// Whether the column has appeared or gone.
    pub change: Option<ColumnChange>,
    /// The drift in one figure from 0 to 1: the larger of the distance and the change in `missing`, each less what samples
    /// of these sizes show by chance.
    pub score: f64,
}

/// What has become of a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ColumnChange {
    /// No earlier segment has the column.
    Appeared,
    /// The segment before the newest has the column, and the newest does not.
    Gone,
}

impl Drift {
    fn new(comparison: Comparison, [earlier_rows, rows]: [u64; 2], labels: &[String]) -> Self {
        let Comparison { name, is_categorical, before, now, distance } = comparison;
        let before = before.filter(|_| earlier_rows > 0);
        let missing_share = |present: u64, rows: u64| rows.saturating_sub(present) as f64 / rows as f64;
        let missing = missing_share(now.present, rows);
        let missing_before = before.map(|before| missing_share(before.present, earlier_rows));
        let missing_score = missing_before.map_or(0.0, |before| {
            let deviation = (before * (1.0 - before) / rows as f64).sqrt();
            (missing - before).abs() - deviation
        });
        let change = match before.map(|before| (before.is_there, now.is_there)) {
            Some((false, true)) => Some(ColumnChange::Appeared),
            Some((true, false)) => Some(ColumnChange::Gone),
            _ => None,
        };
        Self {
            is_label: labels.contains(&name),
            name,
            kind: if is_categorical { ColumnKind::Categorical } else { ColumnKind::Numeric },
            distance: distance.map(|distance| distance.value),
            missing,
            missing_before,
            mean: now.mean,
            mean_before: before.and_then(|before| before.mean),
            change,
            score: distance
                .map_or(0.0, |distance| distance.value - distance.by_chance)
                .max(missing_score)
                .max(0.0),
        }
    }
}

/// Compares some `later` segments with `earlier` ones. The `labels` come first, and then the greatest score.
pub(super) fn measure(
    context: &Context,
    snapshot: &Snapshot,
    (earlier, later): (&[Segment], &[Segment]),
    labels: &[String],
) -> Result<Vec<Drift>> {
    let rows = [earlier, later].map(|segments| segments.iter().map(|segment: &Segment| segment.rows).sum());
    let comparisons = compare(context, snapshot, earlier, later)
        .map_err(|error| error.and("training can do without that file, but drift needs it restored"))?;
    let mut drift =
        Vec::from_iter(comparisons.into_iter().map(|comparison| Drift::new(comparison, rows, labels)));
    // Of the columns that have not drifted beyond chance, those without a distance go last.
    let key = |drift: &Drift| (drift.is_label, drift.score, drift.distance.unwrap_or(-1.0));
    drift.sort_by(|a, b| key(b).partial_cmp(&key(a)).unwrap_or(std::cmp::Ordering::Equal));
    Ok(drift)
}
