//! A mergeable summary of a distribution, which does not depend on the order of the values.
//!
//! A value's key is its [ordered bits](arrowwood_kernels::math::ordered_bits). Keys that share their leading
//! bits share a bucket, which records their total weight, minimum and maximum. Whenever there are more buckets
//! than the capacity, one more low bit is ignored, which merges neighbouring buckets.

use std::ops::AddAssign;

/// The total weight of the keys from `min` to `max`. Both bounds are keys that occurred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bucket<W> {
    pub min: u32,
    pub max: u32,
    pub weight: W,
}

/// A summary of floats other than NaN, in at most `capacity` buckets.
#[derive(Clone, Debug)]
pub(crate) struct Buckets<W> {
    /// A hash table with linear probing, which is kept at most half full.
    slots: Vec<Bucket<W>>,
    /// The number of occupied slots.
    used: usize,
    capacity: usize,
    /// The number of low bits of a key that are ignored.
    shift: u32,
}

impl<W: Copy + Default + AddAssign> Buckets<W> {
    /// The `min` of an empty slot. Only NaNs share its leading ten bits, and the minimum capacity of 1,024
    /// always keeps ten bits, so it never matches a real key.
    const VACANT: u32 = u32::MAX;

    pub fn new(capacity: usize) -> Self {
        assert!(capacity >= 1024 && capacity.is_power_of_two());
        Self { slots: Self::vacant(16), used: 0, capacity, shift: 0 }
    }

    /// Rebuilds a summary from its buckets and its [`shift`](Self::shift).
    pub fn from_buckets(capacity: usize, shift: u32, buckets: impl Iterator<Item = Bucket<W>>) -> Self {
        let mut summary = Self { shift, ..Self::new(capacity) };
        // Twice as many slots as buckets spare the table from growing.
        let slots = (2 * buckets.size_hint().0).clamp(summary.slots.len(), 2 * capacity);
        summary.slots = Self::vacant(slots.next_power_of_two());
        for bucket in buckets {
            summary.insert(bucket);
        }
        summary
    }

    /// The number of low bits of a key that are ignored.
    pub fn shift(&self) -> u32 {
        self.shift
    }

    #[cfg(feature = "cuda")]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The memory that the summary takes now.
    #[cfg(feature = "datafusion")]
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// An upper bound on the memory of a summary of this capacity.
    pub fn max_bytes(capacity: usize) -> usize {
        2 * capacity * size_of::<Bucket<W>>()
    }

    #[inline]
    pub fn add(&mut self, key: u32, weight: W) {
        self.insert(Bucket { min: key, max: key, weight });
    }

    /// Prepares an empty summary for `keys`, by raising the shift as far as they would force it anyway. This is
    /// only for speed: adding the keys would otherwise rebuild the table once for each bit.
    pub fn prepare_for(&mut self, keys: impl Iterator<Item = u32>) {
        /// The shift at which distinct prefixes are first counted, in a bitmap of 64 KiB.
        const SHIFT: u32 = 13;
        if self.used > 0 || keys.size_hint().1.is_some_and(|count| count <= self.capacity) {
            return;
        }
        let mut seen = vec![0u64; 1 << (32 - SHIFT - 6)];
        for key in keys {
            seen[(key >> (SHIFT + 6)) as usize] |= 1 << ((key >> SHIFT) % 64);
        }
        // Each further bit of shift doubles the groups of neighbouring bits that stand for one prefix. The lowest bit
        // of a group says whether any bit in it is set.
        for extra_shift in 0..6 {
            let group_bits = 1 << extra_shift;
            let lowest_of_each_group = u64::MAX / (u64::MAX >> (64 - group_bits));
            let prefixes: usize =
                seen.iter().map(|word| (word & lowest_of_each_group).count_ones() as usize).sum();
            if prefixes <= self.capacity {
                return;
            }
            self.shift = self.shift.max(SHIFT + extra_shift + 1);
            for word in &mut seen {
                *word |= *word >> group_bits;
            }
        }
    }

    /// Adds many weighted keys. This is faster than [`Self::add`], because the table's address and shift stay
    /// in registers until a key needs a new bucket.
    #[inline]
    pub fn extend(&mut self, mut entries: impl Iterator<Item = (u32, W)>) {
        loop {
            let (slots, shift) = (&mut self.slots[..], self.shift);
            let mut buckets = entries.by_ref().map(|(key, weight)| Bucket { min: key, max: key, weight });
            let Some(bucket) =
                buckets.find(|&bucket| Self::merge_or_find_slot(slots, shift, bucket).is_some())
            else {
                return;
            };
            self.insert(bucket);
        }
    }

    /// Does what [`Self::extend`] does, and is faster for several times more keys than the capacity. It takes as much
    /// memory again as the summary.
    ///
    /// The keys are first gathered without any probing, in a run of buckets for each sign and exponent.
    #[inline]
    pub fn extend_many(&mut self, entries: impl Iterator<Item = (u32, W)>) {
        const FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        const NO_RUN: u32 = u32::MAX;
        let shift = self.shift;
        let run_len = 1usize << FRACTION_BITS.saturating_sub(shift);
        // With few runs, too many keys would find none.
        if shift > FRACTION_BITS || 16 * run_len > 2 * self.capacity {
            return self.extend(entries);
        }
        let mut gathered = Self::vacant(2 * self.capacity);
        let mut run_starts = [NO_RUN; 1 << (u32::BITS - FRACTION_BITS)];
        let mut used = 0;
        for (key, weight) in entries {
            let start = &mut run_starts[(key >> FRACTION_BITS) as usize];
            if *start == NO_RUN {
                if used == gathered.len() {
                    self.add(key, weight);
                    continue;
                }
                *start = used as u32;
                used += run_len;
            }
            let bucket = &mut gathered[*start as usize + ((key >> shift) as usize & (run_len - 1))];
            bucket.min = bucket.min.min(key);
            bucket.max = bucket.max.max(key);
            bucket.weight += weight;
        }
        self.merge_buckets(
            shift,
            gathered[..used].iter().copied().filter(|bucket| bucket.min != Self::VACANT),
        );
    }

    pub fn merge(&mut self, other: &Self) {
        self.merge_buckets(other.shift, other.occupied());
    }

    /// Adds the buckets of another summary, whose [`shift`](Self::shift) is given.
    pub fn merge_buckets(&mut self, shift: u32, buckets: impl Iterator<Item = Bucket<W>>) {
        // The buckets may come in the order of their hashes. In a smaller table than their own, they would pile up at
        // its start, and each would probe past all the earlier ones.
        let other_len = buckets.size_hint().1.unwrap_or(0).min(2 * self.capacity);
        let len = other_len.next_power_of_two().max(self.slots.len());
        if shift > self.shift || len > self.slots.len() {
            self.rebuild(len, shift.max(self.shift));
        }
        for bucket in buckets {
            self.insert(bucket);
        }
    }

    /// The buckets in ascending order.
    pub fn sorted(&self) -> Vec<Bucket<W>> {
        let mut buckets: Vec<_> = self.occupied().collect();
        buckets.sort_unstable_by_key(|bucket| bucket.min);
        buckets
    }

    fn vacant(len: usize) -> Vec<Bucket<W>> {
        vec![Bucket { min: Self::VACANT, max: 0, weight: W::default() }; len]
    }

    fn occupied(&self) -> impl Iterator<Item = Bucket<W>> {
        self.slots.iter().copied().filter(|slot| slot.min != Self::VACANT)
    }

    /// Merges `bucket` into the one with the same leading bits. If there is none, returns the empty slot where
    /// it belongs.
    #[inline(always)]
    fn merge_or_find_slot(slots: &mut [Bucket<W>], shift: u32, bucket: Bucket<W>) -> Option<usize> {
        let prefix = bucket.min >> shift;
        // Fibonacci hashing: the factor is 2^32 divided by the golden ratio.
        let mut at = ((u64::from(prefix.wrapping_mul(0x9e37_79b1)) * slots.len() as u64) >> 32) as usize;
        loop {
            let slot = &mut slots[at];
            if slot.min >> shift == prefix {
                slot.min = slot.min.min(bucket.min);
                slot.max = slot.max.max(bucket.max);
                slot.weight += bucket.weight;
                return None;
            }
            if slot.min == Self::VACANT {
                return Some(at);
            }
            at = (at + 1) & (slots.len() - 1);
        }
    }

    #[inline]
    fn insert(&mut self, bucket: Bucket<W>) {
        if let Some(at) = Self::merge_or_find_slot(&mut self.slots, self.shift, bucket) {
            self.slots[at] = bucket;
            self.used += 1;
            if 2 * self.used > self.slots.len() {
                self.grow_or_coarsen();
            }
        }
    }

    /// Grows the table, or, once the buckets exceed the capacity, merges them until they fit.
    #[cold]
    fn grow_or_coarsen(&mut self) {
        if self.used <= self.capacity {
            return self.rebuild((4 * self.slots.len()).min(2 * self.capacity), self.shift);
        }
        while self.used > self.capacity {
            self.rebuild(self.slots.len(), self.shift + 1);
        }
    }

    fn rebuild(&mut self, len: usize, shift: u32) {
        let mut slots = Self::vacant(len);
        let mut used = 0;
        for bucket in self.occupied() {
            if let Some(at) = Self::merge_or_find_slot(&mut slots, shift, bucket) {
                slots[at] = bucket;
                used += 1;
            }
        }
        *self = Self { slots, used, capacity: self.capacity, shift };
    }
}

#[cfg(test)]
mod tests {
    use arrowwood_kernels::math::ordered_bits;
    use proptest::prelude::*;

    use super::Buckets;

    proptest! {
        #![proptest_config(crate::seeded_cases(24))]

        #[test]
        fn order_and_grouping_do_not_matter(
            values in proptest::collection::vec(prop_oneof![-9f32..9.0, proptest::num::f32::NORMAL, Just(f32::INFINITY)], 0..6000),
            part in 1..3000usize,
        ) {
            let (mut whole, mut merged) = (Buckets::<u64>::new(1024), Buckets::new(1024));
            values.iter().for_each(|&value| whole.add(ordered_bits(value), 1));
            for values in values.rchunks(part) {
                let mut buckets = Buckets::new(1024);
                buckets.prepare_for(values.iter().map(|&value| ordered_bits(value)));
                let entries = values.iter().map(|&value| (ordered_bits(value), 1));
                if part % 2 == 0 { buckets.extend(entries) } else { buckets.extend_many(entries) }
                merged.merge(&buckets);
            }
            prop_assert_eq!(whole.sorted(), merged.sorted());
            prop_assert!(whole.sorted().len() <= 1024);
            prop_assert_eq!(whole.sorted().iter().map(|bucket| bucket.weight).sum::<u64>(), values.len() as u64);
        }
    }
}
