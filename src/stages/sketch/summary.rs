//! What the sketch has seen of one column.

use arrowwood_kernels::math::{ordered_bits, power_of_two};

use crate::base::buckets::Bucket;
use crate::base::tally::Tally;
use crate::ingest::ColumnSlice;

/// The integer weights of all the rows together fit this many bits.
const TOTAL_WEIGHT_BITS: i32 = 62;
/// The integer weight of one row has at most this many bits.
const MAX_ROW_WEIGHT_BITS: i32 = 40;
/// From this many values on, it pays to gather them before they are added to the buckets.
const MANY_VALUES: usize = 1 << 15;

/// A summary of some rows of one column. Summaries of different rows merge exactly, in any order.
#[derive(Clone)]
pub(super) struct Summary {
    /// For a numeric column, the weight in each bucket of values.
    pub numbers: Tally<u32>,
    /// For a categorical column, the number of rows that have each id of its dictionary.
    pub category_rows: Vec<u64>,
    /// The number of rows that have a value.
    pub present: u64,
}

impl Summary {
    /// An empty summary that keeps at most `capacity` buckets.
    pub fn new(capacity: usize) -> Self {
        Self { numbers: Tally::new(capacity), category_rows: Vec::new(), present: 0 }
    }

    pub fn merge(&mut self, other: &Self) {
        self.numbers.merge(&other.numbers);
        self.category_rows.resize(self.category_rows.len().max(other.category_rows.len()), 0);
        for (rows, other) in self.category_rows.iter_mut().zip(&other.category_rows) {
            *rows += other;
        }
        self.present += other.present;
    }

    /// Adds some rows of a categorical column, as dictionary ids. The marks of a full dictionary count only as present.
    pub fn add_categories(&mut self, values: &[f32]) {
        self.count_present(values);
        for id in values.iter().filter(|&&value| value >= 0.0).map(|&id| id as u32 as usize) {
            if id >= self.category_rows.len() {
                self.category_rows.reserve_exact(id + 1 + id / 8 - self.category_rows.len());
                self.category_rows.resize(id + 1, 0);
            }
            self.category_rows[id] += 1;
        }
    }

    /// Adds some rows of a numeric column. If `only_inside` has any buckets, values outside them get no weight.
    pub fn add_numbers(&mut self, rows: &ColumnSlice<'_>, weight_scale: f64, only_inside: &[Bucket<u64>]) {
        self.count_present(rows.values);
        let present = rows.values.iter().enumerate().filter(|(_, value)| !value.is_nan());
        let keys = present.map(|(index, &value)| (index, ordered_bits(value)));
        if only_inside.is_empty()
            && rows.weights.is_none()
            && let Some(list) = self.numbers.list_for(rows.values.len())
        {
            return list.extend(keys.map(|(_, key)| key));
        }
        let numbers = self.numbers.counted();
        if only_inside.is_empty() {
            numbers.prepare_for(keys.clone().map(|(_, key)| key));
            if rows.weights.is_none() {
                let entries = keys.map(|(_, key)| (key, 1));
                let are_many = rows.values.len() >= MANY_VALUES;
                return if are_many { numbers.extend_many(entries) } else { numbers.extend(entries) };
            }
        }
        let weight = |index: usize| match rows.weights {
            Some(weights) => ((f64::from(weights[rows.row(index)]) * weight_scale) as i64).max(1) as u64,
            None => 1,
        };
        let is_inside = |key| {
            let candidate = only_inside.get(only_inside.partition_point(|bucket| bucket.max < key));
            candidate.is_some_and(|bucket| bucket.min <= key)
        };
        let counted = keys.filter(|&(_, key)| only_inside.is_empty() || is_inside(key));
        numbers.extend(counted.map(|(index, key)| (key, weight(index))));
    }

    fn count_present(&mut self, values: &[f32]) {
        self.present += u64::from(values.iter().map(|value| u32::from(!value.is_nan())).sum::<u32>());
    }
}

/// The power of two that turns weights into integers. The heaviest row gets as many bits as the sum of all rows leaves.
pub(super) fn weight_scale(rows: u64, max_weight: f32) -> f64 {
    let row_count_bits = rows.max(1).ilog2() as i32 + 1;
    let bits = (TOTAL_WEIGHT_BITS - row_count_bits).min(MAX_ROW_WEIGHT_BITS);
    let biased_exponent = (f64::from(max_weight).to_bits() >> (f64::MANTISSA_DIGITS - 1)) as i32;
    let exponent = biased_exponent - (f64::MAX_EXP - 1);
    power_of_two(bits - 1 - exponent)
}
