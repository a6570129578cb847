//! Finds the keys at given ranks among more keys than fit in memory, exactly.
//!
//! This is a radix selection. Each pass counts the next digit of the keys that start with the digits found so far. A
//! search ends as soon as all those keys are equal, so dates take fewer passes than timestamps do.

use std::sync::Mutex;

use super::Context;
use super::pipeline::{Footprint, Pipeline};
use crate::Result;
use crate::base::locks::{into_inner, lock};

/// A pass has at most two to this power counters, unless there are so many ranks that digits would be very short.
const COUNTER_BITS: u32 = 16;
const MIN_DIGIT_BITS: u32 = 4;
const MAX_DIGIT_BITS: u32 = 12;

/// A key that sorts as `value` does.
pub(crate) fn sort_key(value: f64) -> u64 {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

/// The inverse of [`sort_key`].
pub(crate) fn value_of_key(key: u64) -> f64 {
    f64::from_bits(if key >> 63 == 1 { key ^ 1 << 63 } else { !key })
}

/// The keys of all the workers. They are read an item at a time, several times over.
pub(crate) struct Keys<'a, T> {
    pub context: &'a Context,
    pub items: &'a [T],
    pub read: &'a (dyn Fn(&T) -> Result<Vec<u64>> + Sync),
    /// The memory for reading one item.
    pub item_bytes: usize,
}

/// The keys that start with some digits.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Counter {
    count: u64,
    min: u64,
    max: u64,
}

impl Counter {
    const EMPTY: Self = Self { count: 0, min: u64::MAX, max: 0 };

    fn merge(&mut self, other: Self) {
        *self = Self {
            count: self.count + other.count,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        };
    }
}

/// The keys among which the one at `rank` is known to be.
#[derive(Clone, Copy)]
struct Search {
    rank: u64,
    /// The number of keys that are smaller than all of these.
    below: u64,
    within: Counter,
}

impl<T: Sync> Keys<'_, T> {
    /// Divides the keys after about so many as each of `ranks`, and returns the first key after each cut.
    ///
    /// `ranks` is given the number of keys. Equal keys stay together, so a cut among them moves to their nearer end. It
    /// leaves keys on both sides unless all are equal. If there are no keys, each cut is the largest key.
    pub fn cuts(&self, ranks: impl FnOnce(u64) -> Vec<u64>) -> Result<Vec<u64>> {
        let (first_digits, total) = self.count_first_digits()?;
        let ranks = Vec::from_iter(ranks(total).into_iter().map(|rank| rank.min(total.saturating_sub(1))));
        let found = self.select(&ranks, &first_digits)?;
        let next_key_is_nearer = |search: &Search| {
            let end = search.below + search.within.count;
            end < total && (search.below == 0 || end - search.rank < search.rank - search.below)
        };
        let later_ranks =
            found.iter().filter(|it| next_key_is_nearer(it)).map(|it| it.below + it.within.count);
        let mut later = self.select(&Vec::from_iter(later_ranks), &first_digits)?.into_iter();
        let moved = |search: Search| if next_key_is_nearer(&search) { later.next() } else { Some(search) };
        Ok(found.into_iter().filter_map(moved).map(|search| search.within.min).collect())
    }

    /// The key at each of `ranks`, which count from 0. `ranks` is given the number of keys.
    pub fn at_ranks(&self, ranks: impl FnOnce(u64) -> Vec<u64>) -> Result<Vec<u64>> {
        let (first_digits, total) = self.count_first_digits()?;
        Ok(self.select(&ranks(total), &first_digits)?.iter().map(|search| search.within.min).collect())
    }

    /// Counts the keys by their first digit, and in all.
    fn count_first_digits(&self) -> Result<(Vec<Counter>, u64)> {
        let counters = self.count(&[0], u64::BITS, MAX_DIGIT_BITS)?;
        let total = counters.iter().map(|counter| counter.count).sum();
        Ok((counters, total))
    }

    /// Finishes a search for each of `ranks`.
    fn select(&self, ranks: &[u64], first_digits: &[Counter]) -> Result<Vec<Search>> {
        let start = |&rank: &u64| Search { rank, below: 0, within: Counter::EMPTY }.narrowed(first_digits);
        let mut searches = Vec::from_iter(ranks.iter().map(start));
        // The number of low bits that are not known yet.
        let mut open_bits = u64::BITS - MAX_DIGIT_BITS;
        loop {
            let unfinished = searches.iter().filter(|search| search.within.min < search.within.max);
            let mut prefixes = Vec::from_iter(unfinished.map(|search| search.within.min >> open_bits));
            prefixes.sort_unstable();
            prefixes.dedup();
            if prefixes.is_empty() {
                return Ok(searches);
            }
            let digit_bits = COUNTER_BITS
                .saturating_sub(prefixes.len().next_power_of_two().ilog2())
                .clamp(MIN_DIGIT_BITS, MAX_DIGIT_BITS)
                .min(open_bits);
            let counters = self.count(&prefixes, open_bits, digit_bits)?;
            for search in &mut searches {
                if let Ok(index) = prefixes.binary_search(&(search.within.min >> open_bits)) {
                    *search = search.narrowed(&counters[index << digit_bits..][..1 << digit_bits]);
                }
            }
            open_bits -= digit_bits;
        }
    }

    /// For each of the sorted `prefixes`, which lack the low `open_bits`, counts the keys by their next digit.
    fn count(&self, prefixes: &[u64], open_bits: u32, digit_bits: u32) -> Result<Vec<Counter>> {
        let context = self.context;
        let length = prefixes.len() << digit_bits;
        // A thread takes counters from this pool for each item, so there are never more of them than items in flight.
        let pool = Mutex::new(Vec::new());
        let count_item = |item: &T| {
            let keys = (self.read)(item)?;
            let mut counters = lock(&pool).pop().unwrap_or_else(|| vec![Counter::EMPTY; length]);
            for key in keys {
                if let Ok(index) = prefixes.binary_search(&key.unbounded_shr(open_bits)) {
                    let digit = (key >> (open_bits - digit_bits)) as usize % (1 << digit_bits);
                    counters[index << digit_bits | digit].merge(Counter { count: 1, min: key, max: key });
                }
            }
            lock(&pool).push(counters);
            Ok(())
        };
        let counter_bytes = length * size_of::<Counter>();
        let footprint = Footprint { fixed: counter_bytes, per_item: self.item_bytes + counter_bytes };
        Pipeline::new(context, "ranking", footprint)?.run(self.items.iter().map(Ok), count_item, Ok)?;

        let mut all = vec![Counter::EMPTY; length];
        for counters in into_inner(pool) {
            all.iter_mut().zip(counters).for_each(|(all, own)| all.merge(own));
        }
        if !context.communicator().is_alone() {
            let own = std::mem::replace(&mut all, vec![Counter::EMPTY; length]);
            let used = Vec::from_iter(own.into_iter().enumerate().filter(|(_, counter)| counter.count > 0));
            context.communicator().allgather_json(&used, |_, theirs| {
                theirs.into_iter().for_each(|(index, counter)| all[index].merge(counter));
                Ok(())
            })?;
        }
        Ok(all)
    }
}

impl Search {
    /// Goes on with the one of `counters`, which divide the search's keys, that has the key at its rank.
    fn narrowed(mut self, counters: &[Counter]) -> Self {
        for &counter in counters {
            if self.below + counter.count > self.rank {
                return Self { within: counter, ..self };
            }
            self.below += counter.count;
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::runtime::Resources;

    proptest! {
        #![proptest_config(crate::seeded_cases(32))]

        #[test]
        fn cuts_are_the_changes_of_key_nearest_to_the_ranks(
            values in proptest::collection::vec(prop_oneof![-3f64..3.0, (0..4).prop_map(f64::from)], 1..400),
        ) {
            let context = &Context::new(Resources::default()).unwrap();
            let mut keys = Vec::from_iter(values.iter().copied().map(sort_key));
            let items = &Vec::from_iter(keys.chunks(7).map(<[u64]>::to_vec));
            let read = &|item: &Vec<u64>| Ok(item.clone());
            let cuts = Keys { context, items, read, item_bytes: 0 }.cuts(|total| (0..total).collect()).unwrap();

            keys.sort_unstable();
            prop_assert!(keys.is_sorted_by_key(|&key| value_of_key(key)));
            let changes = Vec::from_iter((1..keys.len()).filter(|&at| keys[at - 1] < keys[at]));
            let nearest = |rank: usize| changes.iter().copied().min_by_key(|at| at.abs_diff(rank)).unwrap_or(0);
            prop_assert_eq!(cuts, Vec::from_iter((0..keys.len()).map(|rank| keys[nearest(rank)])));
        }
    }
}
