//! The metrics that are a mean over groups.

use std::fmt;
use std::ops::Range;

use super::curve::{self, Curves};
use crate::objective::{RankOptions, Scored, descending};
use crate::{Result, Rows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListKind {
    Ndcg,
    Map,
    Precision,
    Auc,
    AucPr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ListMetric {
    pub kind: ListKind,
    /// How many rows count, if that was written.
    pub top: Option<u32>,
    /// Whether a group with nothing relevant scores 0, and not 1.
    pub harsh: bool,
}

impl ListKind {
    fn name(self) -> &'static str {
        match self {
            Self::Ndcg => "ndcg",
            Self::Map => "map",
            Self::Precision => "pre",
            Self::Auc => "auc",
            Self::AucPr => "aucpr",
        }
    }
}

impl fmt::Display for ListMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let top = self.top.map_or(String::new(), |top| format!("@{top}"));
        write!(f, "{}{top}{}", self.kind.name(), if self.harsh { "-" } else { "" })
    }
}

impl ListMetric {
    pub fn parse(text: &str) -> Option<Self> {
        let (text, harsh) = text.strip_suffix('-').map_or((text, false), |text| (text, true));
        let (name, top) = match text.split_once('@') {
            Some((name, top)) => (name, Some(top.parse().ok().filter(|&top| top > 0)?)),
            None => (text, None),
        };
        let kind = [ListKind::Ndcg, ListKind::Map, ListKind::Precision]
            .into_iter()
            .find(|kind| kind.name() == name)?;
        (!harsh || kind != ListKind::Precision).then_some(Self { kind, top, harsh })
    }

    /// A group's score and how much it counts, if it does.
    pub fn of_group(
        self,
        options: RankOptions,
        rows: Rows<'_>,
        group: Range<usize>,
    ) -> Result<Option<(f64, f64)>> {
        let (scores, labels) = (&rows.margins[group.clone()], &rows.labels(0)[group.clone()]);
        let (top, weight) = (self.top.map_or(32, |top| top as usize), f64::from(rows.weight(group.start)));
        let by = |keys| descending(keys).into_iter().map(|at| labels[at]);
        let or_nothing =
            |score: f64, best: f64| if best > 0.0 { score / best } else { f64::from(!self.harsh) };
        Ok(match self.kind {
            ListKind::Ndcg => Some((
                or_nothing(options.discounted(by(scores), top), options.discounted(by(labels), top)),
                weight,
            )),
            ListKind::Map => {
                let (mut hits, relevant) = (0.0, labels.iter().map(|&label| f64::from(label)).sum::<f64>());
                let precision = |(rank, label): (usize, f32)| {
                    hits += f64::from(label);
                    f64::from(label) * hits / (rank + 1) as f64
                };
                Some((
                    or_nothing(
                        by(scores).take(top).enumerate().map(precision).sum(),
                        relevant.min(top as f64),
                    ),
                    weight,
                ))
            }
            ListKind::Precision => Some((
                by(scores).take(top).map(f64::from).sum::<f64>() / top.min(labels.len()) as f64,
                weight,
            )),
            ListKind::Auc => (labels.len() >= 3)
                .then(|| (ordered_pairs(descending(labels).into_iter().map(|at| scores[at])), 1.0)),
            ListKind::AucPr => {
                let mut curve = Curves::new(1);
                curve.add(
                    Scored {
                        rows: labels.len(),
                        margins: scores,
                        predictions: scores,
                        labels,
                        weights: None,
                    },
                    false,
                )?;
                Some((curve.area(curve::precision_recall, false).value, 1.0))
                    .filter(|(area, _)| !area.is_nan())
            }
        })
    }
}

/// The share of pairs of `scores` in which the earlier is higher; a tie counts half.
fn ordered_pairs(scores: impl Iterator<Item = f32>) -> f64 {
    let (mut earlier, mut halves) = (Vec::<f32>::new(), 0);
    for score in scores {
        let (higher, not_lower) = (
            earlier.partition_point(|&other| other > score),
            earlier.partition_point(|&other| other >= score),
        );
        halves += higher + not_lower;
        earlier.insert(not_lower, score);
    }
    halves as f64 / (earlier.len() * (earlier.len() - 1)) as f64
}
