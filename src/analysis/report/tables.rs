//! The report's tables of segments.

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, UInt64Type};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::array_value_to_string;

use super::figures::{Segment, SegmentTable};
use crate::model::predict::output::in_utc;
use crate::{Model, Result};

/// Unless the caller names columns, this many features get a table each.
const DEFAULT_TABLES: usize = 3;
/// Such a feature has at most this many categories.
const MAX_DEFAULT_CATEGORIES: usize = 30;
const MAX_SEGMENTS: usize = 500;

/// The one column of each default table. They are the features with the most gain, among those with few categories.
pub(super) fn default_columns(model: &Model) -> Vec<Vec<String>> {
    let is_small = |index: usize| {
        let feature = &model.features[index];
        // A table cannot have two columns of one name.
        let is_figure = ["rows", "actual", "predicted"].iter().any(|figure| feature.name.starts_with(figure))
            || feature.name.parse::<crate::loss::metric::Metric>().is_ok();
        (2..=MAX_DEFAULT_CATEGORIES).contains(&feature.categories().len())
            && !model.is_pooled(index)
            && !is_figure
    };
    let small = model.features_by_gain().into_iter().filter(|&index| is_small(index));
    small.take(DEFAULT_TABLES).map(|index| vec![model.features[index].name.clone()]).collect()
}

/// Keeps the largest of the segments `by` some columns. `all` has those columns, then the rows, and then the figures.
pub(super) fn largest_segments(by: &[String], all: &RecordBatch) -> Result<SegmentTable> {
    let unprintable =
        |cause| error!(Data, "a segment's value cannot be shown: {cause}; cast its column to text");
    let (keys, rest) = all.columns().split_at(by.len());
    let keys = keys.iter().map(in_utc).collect::<Result<Vec<_>, _>>().map_err(unprintable)?;
    let rows = rest[0].as_primitive::<UInt64Type>().values();
    let mut kept = Vec::from_iter(0..all.num_rows());
    kept.sort_by_key(|&segment| std::cmp::Reverse(rows[segment]));
    kept.truncate(MAX_SEGMENTS);
    kept.sort_unstable();

    let segment = |index: usize| {
        let text = |key: &dyn Array| {
            let is_present = key.logical_nulls().is_none_or(|nulls| nulls.is_valid(index));
            is_present.then(|| array_value_to_string(key, index)).transpose().map_err(unprintable)
        };
        Ok(Segment {
            values: keys.iter().map(|key| text(key)).collect::<Result<_>>()?,
            rows: rows[index],
            figures: rest[1..]
                .iter()
                .map(|column| column.as_primitive::<Float64Type>().value(index))
                .collect(),
        })
    };
    Ok(SegmentTable {
        by: by.into(),
        count: all.num_rows(),
        figures: all.schema_ref().fields()[by.len() + 1..].iter().map(|field| field.name().clone()).collect(),
        segments: kept.into_iter().map(segment).collect::<Result<_>>()?,
    })
}
