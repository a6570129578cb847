//! The locks through which threads add to a histogram.

use std::iter::once;
use std::sync::{Mutex, MutexGuard};

use arrowwood_kernels::accumulate::NextBins;
use arrowwood_kernels::histogram::GradientSum;

use super::MAX_SHARED_BINS;
use crate::base::locks::{into_inner, lock};

/// Fewer threads than this seldom want the same lock, so their segments are not divided into stripes.
const MIN_THREADS_FOR_STRIPES: usize = 8;
const MAX_STRIPES: usize = 16;
/// Tasks add their private bins to a stripe one at a time, so more of them than this would queue.
const MAX_TASKS_PER_STRIPE: usize = 12;

/// The bins of one block in one output of one histogram.
///
/// If there are many more threads than segments, the bins are divided into stripes with a lock each.
pub(super) struct Segment<'a> {
    /// The first stripe is kept apart, so that a segment of one stripe needs no allocation.
    first: Mutex<Stripe<'a>>,
    others: Vec<Mutex<Stripe<'a>>>,
    /// Whether the segment fits a thread's private bins, and so can be summed by several tasks at once.
    is_shareable: bool,
    /// Where the bins are, for prefetching them without a lock.
    pub address: NextBins,
}

/// Consecutive bins of a segment.
pub(super) struct Stripe<'a> {
    /// The index of the first bin within the segment.
    start: usize,
    bins: &'a mut [GradientSum],
    /// How many of the bins have still to be cleared. The segment's padding never is.
    to_clear: usize,
}

impl Stripe<'_> {
    /// Returns the bins. They are cleared on first use, which also brings them into this thread's cache.
    pub fn bins(&mut self) -> &mut [GradientSum] {
        self.bins[..std::mem::take(&mut self.to_clear)].fill(GradientSum::default());
        self.bins
    }
}

impl<'a> Segment<'a> {
    /// The number of stripes that each segment should have, in a sweep of so many threads and segments.
    pub fn stripe_count(threads: usize, segments: usize) -> usize {
        if threads < MIN_THREADS_FOR_STRIPES { 1 } else { (threads / segments.max(1)).clamp(1, MAX_STRIPES) }
    }

    /// Wraps `bins`, which must not be empty. The first `used` are not padding.
    pub fn new(bins: &'a mut [GradientSum], used: usize, stripes: usize) -> Self {
        let address = NextBins::at(bins);
        let is_shareable = bins.len() <= MAX_SHARED_BINS;
        let size = bins.len().div_ceil(if is_shareable { stripes } else { 1 });
        let stripe = |(start, bins): (usize, &'a mut [GradientSum])| {
            Mutex::new(Stripe { start, to_clear: used.saturating_sub(start).min(bins.len()), bins })
        };
        let (first, rest) = bins.split_at_mut(size);
        let others = (size..).step_by(size).zip(rest.chunks_mut(size)).map(stripe).collect();
        Self { first: stripe((0, first)), others, is_shareable, address }
    }

    /// The most tasks into which one page group's work on this segment should be divided.
    pub fn max_tasks(&self) -> usize {
        if self.is_shareable { MAX_TASKS_PER_STRIPE * (1 + self.others.len()) } else { 1 }
    }

    /// Locks all the bins, or returns `None` if summing in private bins is quicker than waiting for them.
    pub fn try_lock_whole(&self) -> Option<MutexGuard<'_, Stripe<'a>>> {
        if !self.is_shareable {
            Some(lock(&self.first))
        } else if self.others.is_empty() {
            self.first.try_lock().ok()
        } else {
            None
        }
    }

    /// Locks each stripe in turn, and calls `add` with the index of its first bin and with its bins.
    ///
    /// Each thread starts at a different stripe, so that threads do not queue behind each other.
    pub fn for_each_stripe(&self, thread_index: usize, mut add: impl FnMut(usize, &mut [GradientSum])) {
        let count = 1 + self.others.len();
        let stripes = once(&self.first).chain(&self.others);
        for mut stripe in stripes.cycle().skip(thread_index % count).take(count).map(lock) {
            add(stripe.start, stripe.bins());
        }
    }

    /// Clears the stripes that no row reached.
    pub fn finish(self) {
        for stripe in once(self.first).chain(self.others) {
            into_inner(stripe).bins();
        }
    }
}
