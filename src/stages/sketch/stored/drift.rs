//! Compares some of a dataset's segments with others, from the stored summaries alone.

use arrowwood_kernels::math::from_ordered_bits;
use foldhash::HashSet;

use super::{Column, DEFAULT_BUCKET_CAPACITY, Summary, merged, open};
use crate::Result;
use crate::base::buckets::Buckets;
use crate::ingest::archive::{Segment, Snapshot};
use crate::runtime::Context;

const MAX_COLUMNS_AT_ONCE: usize = 128;
/// Comparing one column takes this many more summaries: the two merged, and sorted copies.
const WORKING_SUMMARIES: usize = 4;

/// One column of some later segments, compared with the same column in the earlier ones.
pub(crate) struct Comparison {
    pub name: String,
    pub is_categorical: bool,
    /// The column in the earlier segments, unless it cannot be compared.
    pub before: Option<Side>,
    pub now: Side,
    /// The distance between the two distributions, if both have values.
    pub distance: Option<Distance>,
}

/// One column of some segments.
#[derive(Clone, Copy)]
pub(crate) struct Side {
    /// Whether any of the segments has the column.
    pub is_there: bool,
    /// The number of rows that have a value.
    pub present: u64,
    /// The mean of those, if they are numbers. Each counts as the middle of its bucket.
    pub mean: Option<f64>,
}

/// The distance between two distributions, from 0 to 1.
///
/// For numbers it is the Kolmogorov-Smirnov statistic: the widest gap between the cumulative distributions. For
/// categories it is the total variation: the share of rows that would have to change category.
#[derive(Clone, Copy)]
pub(crate) struct Distance {
    pub value: f64,
    /// About the distance that two samples of these sizes from one distribution have.
    pub by_chance: f64,
}

/// The names of a segment's columns.
pub(crate) fn column_names(snapshot: &Snapshot, segment: &Segment) -> Result<Vec<String>> {
    Ok(open(snapshot, segment)?.1.into_keys().collect())
}

/// Compares each column that the `later` segments have, or that the last of the `earlier` ones has, in that order.
pub(crate) fn compare(
    context: &Context,
    snapshot: &Snapshot,
    earlier: &[Segment],
    later: &[Segment],
) -> Result<Vec<Comparison>> {
    let mut columns = Vec::new();
    let mut listed = HashSet::default();
    let mut later_count = 0;
    for (position, segment) in later.iter().chain(earlier.last()).enumerate() {
        let mut entries = Vec::from_iter(
            open(snapshot, segment)?.1.into_iter().filter_map(|(name, entry)| Some((name, entry?))),
        );
        entries.sort_by_key(|(_, entry)| entry.offset);
        columns.extend(entries.into_iter().filter(|(name, _)| listed.insert(name.clone())));
        if position < later.len() {
            later_count = columns.len();
        }
    }
    let mut were_there = HashSet::default();
    for segment in earlier {
        were_there.extend(column_names(snapshot, segment)?);
    }

    let summary_bytes = Buckets::<u64>::max_bytes(DEFAULT_BUCKET_CAPACITY);
    let at_once = (context.allowance.available / 8 / summary_bytes).clamp(1, MAX_COLUMNS_AT_ONCE);
    let _memory =
        context.store.reserve("comparing segments", (2 * at_once + WORKING_SUMMARIES) * summary_bytes)?;
    let mut comparisons = Vec::new();
    for (first, batch) in (0..).step_by(at_once).zip(columns.chunks(at_once)) {
        let batch = Vec::from_iter(
            batch.iter().map(|(name, entry)| Column { name, is_categorical: entry.is_categorical }),
        );
        let sides = merged(context, snapshot, earlier, &batch)?
            .into_iter()
            .zip(merged(context, snapshot, later, &batch)?);
        for ((position, &Column { name, is_categorical }), (before, now)) in (first..).zip(&batch).zip(sides)
        {
            let Some(now) = now else { continue };
            let side = |summary: &Summary, is_there| Side {
                is_there,
                present: summary.present,
                mean: (!is_categorical && summary.present > 0).then(|| mean(summary)),
            };
            let comparable = before.as_ref().filter(|before| before.present > 0 && now.present > 0);
            comparisons.push(Comparison {
                name: name.into(),
                is_categorical,
                before: before.as_ref().map(|before| side(before, were_there.contains(name))),
                now: side(&now, position < later_count),
                distance: comparable.map(|before| distance(before, &now, is_categorical)),
            });
        }
    }
    Ok(comparisons)
}

fn mean(summary: &Summary) -> f64 {
    let middle = |[min, max]: [u32; 2]| f64::from(from_ordered_bits(min).midpoint(from_ordered_bits(max)));
    let buckets = summary.numbers.sorted();
    buckets.iter().map(|bucket| bucket.weight as f64 * middle([bucket.min, bucket.max])).sum::<f64>()
        / summary.present as f64
}

fn distance(one: &Summary, other: &Summary, is_categorical: bool) -> Distance {
    /// The mean of Kolmogorov's distribution.
    const MEAN_GAP: f64 = 0.87;
    /// Half the mean size of a standard normal value.
    const MEAN_VARIATION: f64 = 0.4;
    // The difference of two shares p has a variance of at most p times this.
    let variance = 1.0 / one.present as f64 + 1.0 / other.present as f64;
    let mut chance_variation = 0.0;
    // Each bucket of either summary lies within one bucket of the two merged.
    let mut both = one.numbers.clone();
    both.merge(&other.numbers);
    let mut sides =
        [one, other].map(|side| (side.numbers.sorted().into_iter().peekable(), side.present as f64));
    let mut gap = 0.0;
    let mut widest_gap = 0f64;
    let mut variation = 0.0;
    for common in both.sorted() {
        let [share, other_share] = sides.each_mut().map(|(buckets, total)| {
            let mut weight = 0;
            while let Some(bucket) = buckets.next_if(|bucket| bucket.max <= common.max) {
                weight += bucket.weight;
            }
            weight as f64 / *total
        });
        gap = gap + share - other_share;
        widest_gap = widest_gap.max(gap.abs());
        variation += (share - other_share).abs() / 2.0;
        let common_share = common.weight as f64 / (one.present + other.present) as f64;
        chance_variation += common_share.min(MEAN_VARIATION * (common_share * variance).sqrt());
    }
    if is_categorical {
        Distance { value: variation.min(1.0), by_chance: chance_variation }
    } else {
        Distance { value: widest_gap.min(1.0), by_chance: MEAN_GAP * variance.sqrt() }
    }
}
