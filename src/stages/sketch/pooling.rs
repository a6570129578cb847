//! Chooses the categories of a column that get bins. The rarer ones are *pooled*, which makes them missing values.
//!
//! Usually the column's dictionary holds all its categories, and the sketch's pass has counted them. If the dictionary
//! has overflowed, the frequent categories are found first, by their fingerprints:
//!
//! 1. A pass fills a Misra-Gries summary. Its contents depend on the rows' order, but always include every fingerprint
//!    that has more than one in `max_categories` of the values.
//! 2. A second pass counts those candidates exactly. The dictionary then admits only the ones that are frequent enough.
//! 3. The sketch's pass is repeated. It counts by category, so one that only shares a frequent fingerprint is pooled too.

use arrowwood_spill::Reservation;
use foldhash::HashMap;

use super::{BinKind, FeatureCuts, PendingColumn, Sketcher};
use crate::Result;
use crate::base::locks::lock;
use crate::ingest::{Dictionary, number_in_mark};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};

/// The memory for an entry of [`FrequentKeys`]: its slot in a table that may have just doubled, and a copy of its count.
const ENTRY_BYTES: usize = 48;
/// The one category of a feature all of whose own are pooled. A model file needs one to show that the feature has names.
const PLACEHOLDER: &str = "(pooled)";

/// A column is nearly unique if at most this share of its values are in categories that are kept and repeat.
const MAX_REPEATED_SHARE: f64 = 0.1;
/// A category of this many rows is common.
const COMMON_ROWS: u64 = 10;
/// Even a few common categories can matter, so a nearly unique column has at most this share of its values in them.
const MAX_COMMON_SHARE: f64 = 0.01;
/// So few values may all differ without being ids.
const MIN_UNIQUE_VALUES: u64 = 20;

/// What the search for a column's frequent categories has found, over all the workers.
#[derive(Clone, Copy)]
pub(super) struct Threshold {
    /// The fewest rows that a category needs to be kept.
    min_rows: u64,
    /// The number of rows that have a value.
    present: u64,
}

/// A Misra-Gries summary. Each count is too low by at most one in `capacity` of all that has been added.
struct FrequentKeys<'a> {
    context: &'a Context,
    capacity: usize,
    counts: HashMap<u32, u64>,
    /// Whether any count has been lowered, which happens only if there are more keys than the capacity.
    is_lossy: bool,
    memory: Reservation,
}

impl<'a> FrequentKeys<'a> {
    fn new(context: &'a Context, capacity: usize) -> Self {
        let memory = context.store.budget().empty_reservation();
        Self { context, capacity, counts: HashMap::default(), is_lossy: false, memory }
    }

    fn add(&mut self, key: u32, count: u64) -> Result<()> {
        *self.counts.entry(key).or_default() += count;
        // A hash table of twice the capacity would grow again at seven eighths.
        if self.counts.len() > self.capacity + self.capacity / 2 {
            self.shrink();
        }
        if self.counts.len() * ENTRY_BYTES > self.memory.bytes() {
            let more = (self.counts.len() / 8 + 1024) * ENTRY_BYTES;
            self.memory.absorb(self.context.store.reserve("counting categories", more)?);
        }
        Ok(())
    }

    /// Lowers all the counts alike, until no more than the capacity are left.
    fn shrink(&mut self) {
        if self.counts.len() <= self.capacity {
            return;
        }
        let mut counts = Vec::from_iter(self.counts.values().copied());
        let step = *counts.select_nth_unstable_by(self.capacity, |a, b| b.cmp(a)).1;
        drop(counts);
        // Removing entries in place would leave tombstones, for which the table would grow.
        let left = Vec::from_iter(self.counts.drain().filter(|&(_, count)| count > step));
        self.counts.extend(left.into_iter().map(|(key, count)| (key, count - step)));
        self.is_lossy = true;
    }

    /// Replaces the summary by one of all the workers' keys, which is the same on each.
    fn allgather(&mut self) -> Result<()> {
        let communicator = self.context.communicator();
        self.shrink();
        if communicator.is_alone() {
            return Ok(());
        }
        let own = Vec::from_iter(self.counts.drain().map(|(key, count)| [key.into(), count]));
        let _memory = self.context.store.reserve("counting categories", 2 * size_of_val(&own[..]))?;
        self.is_lossy = communicator.allreduce_max(self.is_lossy.into())? > 0;
        communicator.allgather(bytemuck::cast_slice(&own), |_, bytes| {
            for entry in bytes.chunks_exact(size_of::<[u64; 2]>()) {
                let [key, count]: [u64; 2] = bytemuck::pod_read_unaligned(entry);
                self.add(key as u32, count)?;
            }
            Ok(())
        })?;
        self.shrink();
        Ok(())
    }
}

impl Sketcher<'_> {
    /// Finds the frequent categories of each column of `batch` that has too many for a dictionary, and discards its summary.
    pub(super) fn find_frequent_categories(
        &self,
        batch: &mut [PendingColumn],
        batch_bytes: usize,
    ) -> Result<()> {
        let max_categories = self.binning.max_categories;
        let columns: Vec<_> = batch
            .iter_mut()
            .filter_map(|pending| Some((self.spec(pending.column).unordered_categories()?, pending)))
            .collect();
        // The workers' dictionaries are about to be joined, so it is their total size that counts.
        let size = |dictionary: &Dictionary| match dictionary.has_overflowed() {
            true => max_categories + 1,
            false => dictionary.len(),
        };
        let mut sizes = Vec::from_iter(columns.iter().map(|(dictionary, _)| size(dictionary) as i64));
        self.context.communicator().allreduce(&mut sizes)?;
        for ((dictionary, pending), size) in columns.into_iter().zip(sizes) {
            if size as usize > max_categories {
                *lock(&pending.summary) = None;
                pending.threshold = Some(self.admit_frequent(pending.column, dictionary, batch_bytes)?);
            }
        }
        Ok(())
    }

    fn admit_frequent(
        &self,
        column: usize,
        dictionary: &Dictionary,
        batch_bytes: usize,
    ) -> Result<Threshold> {
        let communicator = self.context.communicator();
        let mut keys = FrequentKeys::new(self.context, self.binning.max_categories);
        let mut present = 0;
        self.for_each_fingerprint(column, dictionary, batch_bytes, |key| {
            present += 1;
            keys.add(key, 1)
        })?;
        let present = communicator.allreduce_count(present)?;
        keys.allgather()?;

        let mut min_rows = self.binning.min_cat_rows;
        if keys.is_lossy {
            min_rows = min_rows.max(present / keys.capacity as u64 + 1);
            keys.counts.values_mut().for_each(|count| *count = 0);
            self.for_each_fingerprint(column, dictionary, batch_bytes, |key| {
                if let Some(count) = keys.counts.get_mut(&key) {
                    *count += 1;
                }
                Ok(())
            })?;
        }
        let mut counts = Vec::from_iter(std::mem::take(&mut keys.counts));
        if keys.is_lossy {
            counts.sort_unstable();
            let mut sums = Vec::from_iter(counts.iter().map(|&(_, count)| count as i64));
            communicator.allreduce(&mut sums)?;
            counts.iter_mut().zip(sums).for_each(|((_, count), sum)| *count = sum as u64);
        }
        let frequent = counts.into_iter().filter(|&(_, count)| count >= min_rows);
        dictionary.admit_only(frequent.map(|(key, _)| key).collect());
        Ok(Threshold { min_rows, present })
    }

    /// Calls `each` with the fingerprint of each value that the view's rows have in `column`.
    fn for_each_fingerprint(
        &self,
        column: usize,
        dictionary: &Dictionary,
        batch_bytes: usize,
        mut each: impl FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        let of_ids = dictionary.fingerprints();
        let scan = |segment| {
            let mut keys = Vec::new();
            self.view.scan_present(self.context, segment, &[column], |rows| {
                let values = rows.values.iter().filter(|value| !value.is_nan());
                keys.extend(
                    values.map(|&value| number_in_mark(value).unwrap_or_else(|| of_ids[value as usize])),
                );
                Ok(())
            })?;
            Ok(keys)
        };
        let sizes = self.view.table.sizes;
        let per_item = sizes.scan_bytes + 2 * sizes.segment_rows * size_of::<u32>();
        let pipeline =
            Pipeline::new(self.context, "counting categories", Footprint { fixed: batch_bytes, per_item })?;
        pipeline.run((0..self.view.segment_count()).map(Ok), scan, |keys| {
            keys.into_iter().try_for_each(&mut each)
        })
    }

    /// The sorted categories that get bins, given the `counts` of rows by id. Those of a model that is continued are
    /// always among them.
    pub(super) fn keep_categories(
        &self,
        dictionary: &Dictionary,
        counts: &[u64],
        threshold: Option<Threshold>,
    ) -> (Vec<String>, FeatureCuts) {
        let Threshold { min_rows, present } = threshold
            .unwrap_or(Threshold { min_rows: self.binning.min_cat_rows, present: counts.iter().sum() });
        let rows_of = |id: u32| counts.get(id as usize).copied().unwrap_or(0);
        let mut categories = Vec::new();
        let mut ranks = vec![None; dictionary.len()];
        let mut kept_rows = 0;
        let mut repeated_rows = 0;
        let mut common_rows = 0;
        for (category, id) in
            dictionary.sorted(|id| rows_of(id) >= min_rows || (id as usize) < dictionary.seeded())
        {
            ranks[id as usize] = Some(categories.len() as u32);
            categories.push(category);
            let rows = rows_of(id);
            kept_rows += rows;
            repeated_rows += if rows > 1 { rows } else { 0 };
            common_rows += if rows >= COMMON_ROWS { rows } else { 0 };
        }
        if categories.is_empty() && present > 0 {
            categories.push(PLACEHOLDER.into());
        }
        let pooled_share = (present - kept_rows) as f64 / present.max(1) as f64;
        let is_nearly_unique = present > MIN_UNIQUE_VALUES
            && repeated_rows as f64 <= MAX_REPEATED_SHARE * present as f64
            && common_rows as f64 <= MAX_COMMON_SHARE * present as f64;
        let kind = BinKind::Categorical { ranks, pooled_share, is_nearly_unique };
        let cuts =
            FeatureCuts { kind, count: categories.len(), density: kept_rows as f64 / self.rows as f64 };
        (categories, cuts)
    }
}
