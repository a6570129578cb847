//! [`Buckets`] that start as a plain list.
//!
//! Counting merges the buckets again and again while the distinct keys first outgrow them, so sorting a few times as many
//! keys is quicker. Both ways give the same buckets.

use std::fmt::Debug;
use std::ops::AddAssign;

use super::buckets::{Bucket, Buckets};

/// Entries are listed until there are this many for each bucket.
const LISTED_PER_BUCKET: usize = 4;

/// A key with a weight.
pub(crate) trait Entry: Copy {
    type Weight: Copy + Debug + Default + AddAssign;

    fn key(&self) -> u32;
    fn weight(&self) -> Self::Weight;
}

/// A key whose weight is 1.
impl Entry for u32 {
    type Weight = u64;

    fn key(&self) -> u32 {
        *self
    }

    fn weight(&self) -> u64 {
        1
    }
}

/// A summary of entries, in at most `capacity` buckets.
#[derive(Clone, Debug)]
pub(crate) enum Tally<E: Entry> {
    Listed { entries: Vec<E>, capacity: usize },
    Counted(Buckets<E::Weight>),
}

impl<E: Entry> Tally<E> {
    pub fn new(capacity: usize) -> Self {
        // A full list must fit the memory that is planned for a summary.
        const { assert!(LISTED_PER_BUCKET * size_of::<E>() <= size_of::<Bucket<E::Weight>>()) };
        Self::Listed { entries: Vec::new(), capacity }
    }

    /// The list, if it has room for so many `more` entries.
    #[inline]
    pub fn list_for(&mut self, more: usize) -> Option<&mut Vec<E>> {
        let Self::Listed { entries, capacity } = self else { return None };
        let (len, max_len) = (entries.len() + more, LISTED_PER_BUCKET * *capacity);
        if len > max_len {
            return None;
        }
        if len > entries.capacity() {
            entries.reserve_exact(len.next_power_of_two().min(max_len) - entries.len());
        }
        Some(entries)
    }

    #[inline]
    pub fn add(&mut self, entry: E) {
        match self.list_for(1) {
            Some(entries) => entries.push(entry),
            None => self.counted().add(entry.key(), entry.weight()),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        match other {
            Self::Listed { entries, .. } => entries.iter().for_each(|&entry| self.add(entry)),
            Self::Counted(buckets) => self.counted().merge(buckets),
        }
    }

    /// Counts any listed entries, and returns the summary.
    #[inline]
    pub fn counted(&mut self) -> &mut Buckets<E::Weight> {
        if let Self::Listed { entries, capacity } = self {
            let (shift, buckets) = sort_into_buckets(std::mem::take(entries), *capacity);
            *self = Self::Counted(Buckets::from_buckets(*capacity, shift, buckets.into_iter()));
        }
        let Self::Counted(summary) = self else { unreachable!("the entries have just been counted") };
        summary
    }

    /// The buckets in ascending order.
    pub fn sorted(&self) -> Vec<Bucket<E::Weight>> {
        self.shift_and_buckets().1
    }

    /// The [shift](Buckets::shift) of the summary, and its buckets in ascending order.
    pub fn shift_and_buckets(&self) -> (u32, Vec<Bucket<E::Weight>>) {
        match self {
            Self::Listed { entries, capacity } => sort_into_buckets(entries.clone(), *capacity),
            Self::Counted(summary) => (summary.shift(), summary.sorted()),
        }
    }
}

/// The least shift at which `entries` fill at most `capacity` buckets, and those buckets in ascending order.
#[inline(never)]
fn sort_into_buckets<E: Entry>(mut entries: Vec<E>, capacity: usize) -> (u32, Vec<Bucket<E::Weight>>) {
    entries.sort_unstable_by_key(E::key);
    // Two neighbouring keys are in different buckets until the shift passes the highest bit in which they differ.
    let mut boundaries = [0; u32::BITS as usize + 1];
    for pair in entries.windows(2) {
        boundaries[(pair[0].key() ^ pair[1].key()).leading_zeros() as usize] += 1;
    }
    let count_at = |shift: u32| 1 + boundaries[..(u32::BITS - shift) as usize].iter().sum::<usize>();
    let shift = (0..u32::BITS).take_while(|&shift| count_at(shift) > capacity).count() as u32;

    let mut buckets = Vec::with_capacity(count_at(shift));
    for run in entries.chunk_by(|one, other| one.key() >> shift == other.key() >> shift) {
        let mut weight = E::Weight::default();
        run.iter().for_each(|entry| weight += entry.weight());
        buckets.push(Bucket { min: run[0].key(), max: run[run.len() - 1].key(), weight });
    }
    (shift, buckets)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases(24))]

        #[test]
        fn listing_gives_the_buckets_of_counting(
            keys in proptest::collection::vec(prop_oneof![1u32 << 30..(1 << 30) + 9000, 1u32 << 24..3 << 30], 0..9000),
            part in 1..6000usize,
        ) {
            let (mut counted, mut merged) = (Buckets::<u64>::new(1024), Tally::new(1024));
            for keys in keys.chunks(part) {
                let mut tally = Tally::new(1024);
                for &key in keys {
                    counted.add(key, 1);
                    tally.add(key);
                }
                merged.merge(&tally);
            }
            prop_assert_eq!(merged.shift_and_buckets(), (counted.shift(), counted.sorted()));
        }
    }
}
