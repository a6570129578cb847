//! What the rules of `auto` know about the rows. It is the same on every worker, and under any budget.

use crate::Result;
use crate::ingest::TableView;
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::train::labels::LabelSummary;

/// Whole labels below this are counted one by one. It is also the limit of a relevance under NDCG's exponential gain.
const SMALL_LABELS: usize = 32;

#[derive(Debug)]
pub(in crate::train) struct Shape {
    /// The rows of positive weight.
    pub rows: u64,
    /// The number of labels of each class, if the labels are names or small whole numbers, and otherwise empty.
    pub class_rows: Vec<u64>,
    /// Whether the label is the name of a class.
    pub has_names: bool,
    pub features: usize,
    pub has_categories: bool,
    pub has_evaluation_set: bool,
}

impl Shape {
    /// Reads the `labels` of `view`, whose first columns are so many `features`.
    pub fn scan(
        context: &Context,
        view: TableView<'_>,
        features: usize,
        labels: &[usize],
        has_evaluation_set: bool,
    ) -> Result<Self> {
        let specs = &view.table.encoder.specs;
        let has_names = specs[labels[0]].dictionary.is_some();
        let summary = LabelSummary::scan(context, view, labels, has_names)?;
        Ok(Self {
            rows: summary.rows,
            class_rows: if has_names {
                summary.class_rows
            } else {
                count_small_labels(context, view, labels)?
            },
            has_names,
            features,
            has_categories: specs[..features].iter().any(|spec| spec.unordered_categories().is_some()),
            has_evaluation_set,
        })
    }

    /// Whether the labels are the numbers 0 and 1, and both occur.
    pub fn has_binary_numbers(&self) -> bool {
        !self.has_names && self.class_rows.len() == 2 && !self.class_rows.contains(&0)
    }

    /// The share of the labels that are not of the largest class, or `None` if the classes are not known.
    pub fn minority_share(&self) -> Option<f64> {
        let largest = *self.class_rows.iter().max()?;
        Some(1.0 - largest as f64 / self.class_rows.iter().sum::<u64>() as f64)
    }
}

/// Counts each whole label up to the largest, or returns nothing if any label is not a small whole number.
fn count_small_labels(context: &Context, view: TableView<'_>, labels: &[usize]) -> Result<Vec<u64>> {
    // The last count is of all the other labels.
    let count = |segment| {
        let mut counts = [0; SMALL_LABELS + 1];
        view.scan(context, segment, labels, |slice| {
            for &label in slice.values {
                let whole = label as usize;
                counts[if whole as f32 == label { whole.min(SMALL_LABELS) } else { SMALL_LABELS }] += 1;
            }
            Ok(())
        })?;
        Ok(counts)
    };
    let mut totals = [0i64; SMALL_LABELS + 1];
    let footprint = Footprint { fixed: 0, per_item: view.table.sizes.scan_bytes };
    Pipeline::new(context, "checking", footprint)?.run(
        (0..view.segment_count()).map(Ok),
        count,
        |counts| {
            totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            Ok(())
        },
    )?;
    context.communicator().allreduce(&mut totals)?;
    let end = totals
        .iter()
        .rposition(|&count| count > 0)
        .filter(|&last| last < SMALL_LABELS)
        .map_or(0, |last| last + 1);
    Ok(totals[..end].iter().map(|&count| count as u64).collect())
}
