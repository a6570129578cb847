//! Sharing the evaluate stage among the threads, by node and block of features.

use std::time::{Duration, Instant};

use arrowwood_kernels::histogram::{GradientSum, subtract};
use arrowwood_kernels::partition::Position;
use arrowwood_spill::Reservation;

use super::Cpu;
use crate::Result;
use crate::runtime::parallel::{WorkQueues, scope};
use crate::stages::evaluate::{BestGain, CategoryBytes, SplitFinder, SplitInfo};
use crate::stages::histogram::{self, Histogram, Scratch, WholeNode};
use crate::stages::node::ExpandEntry;
use crate::stages::pages::Layout;

/// A node that is summed from its rows, and its sibling with their parent's histogram.
pub(super) struct Pair<'a> {
    pub node: &'a ExpandEntry,
    /// `None` if the sums are not kept. They are then made in a thread's spare histogram.
    pub histogram: Option<&'a mut Histogram>,
    /// The node's rows, if they have still to be summed.
    pub unsummed: Option<WholeNode<'a>>,
    pub sibling: Option<&'a mut (ExpandEntry, Histogram)>,
}

/// The part of a [`Pair`] that lies in one block of features.
struct Search<'a> {
    block: usize,
    node: &'a ExpandEntry,
    bins: Option<&'a mut [GradientSum]>,
    unsummed: Option<WholeNode<'a>>,
    sibling: Option<(&'a ExpandEntry, &'a mut [GradientSum])>,
    best_gains: &'a [BestGain; 2],
    found: &'a mut [Option<SplitInfo>; 2],
}

/// One thread's buffers, and the time that it has spent summing.
struct Searcher<'a> {
    scratch: &'a mut Scratch,
    /// Every block is summed at the start of this, so that the same bins stay in cache.
    spare: Option<Histogram>,
    summing_time: Duration,
}

impl Searcher<'_> {
    fn run(&mut self, finder: SplitFinder<'_>, layout: &Layout, search: Search<'_>) {
        let Search { node, best_gains, found, .. } = search;
        let block = &layout.blocks[search.block];
        let bins = search
            .bins
            .or(self.spare.as_deref_mut())
            .expect("a thread has a spare for a node without a histogram");
        let bins = &mut bins[..node.outputs.len() * block.bins.len()];
        if let Some(rows) = search.unsummed {
            let started = Instant::now();
            rows.sum(finder.simd, self.scratch, layout, search.block, bins);
            self.summing_time += started.elapsed();
        }
        if node.is_splittable {
            found[0] = finder.best_split(node, &best_gains[0], block, bins);
        }
        if let Some((sibling, parent)) = search.sibling {
            for (parent, bins) in parent.chunks_mut(block.bins.len()).zip(bins.chunks(block.bins.len())) {
                subtract(finder.simd, &mut parent[..block.used_bins], &bins[..block.used_bins]);
            }
            found[1] = finder.best_split(sibling, &best_gains[1], block, parent);
        }
    }
}

impl<P: Position> Cpu<'_, P> {
    /// Reserves the memory that categorical features take while so many `pairs` are searched.
    pub(super) fn reserve_categories(&self, pairs: usize) -> Result<Reservation> {
        let context = self.learner.context;
        let CategoryBytes { per_thread, per_node, .. } = self.category_bytes;
        let bytes = context.threads() * per_thread + 2 * pairs * per_node;
        Ok(context.store.reserve("the sets of categories", bytes)?)
    }

    /// Completes the histograms of both nodes of each pair, and returns their best splits. If any pair lacks a histogram,
    /// there must be one of `spares` for each thread.
    pub(super) fn search_pairs(
        &mut self,
        pairs: Vec<Pair<'_>>,
        spares: Vec<Histogram>,
    ) -> Result<Vec<[Option<SplitInfo>; 2]>> {
        let started = Instant::now();
        let context = self.learner.context;
        let mut all_scratch = std::mem::take(&mut self.scratch);
        let finder = SplitFinder { features: self.round_cuts(), ..self.learner.split_finder };
        let layout = self.round_layout();
        let blocks = layout.blocks.len();
        let best_gains: Vec<[BestGain; 2]> = pairs.iter().map(|_| Default::default()).collect();
        let mut found: Vec<[Option<SplitInfo>; 2]> = vec![Default::default(); pairs.len() * blocks];

        let mut searches = Vec::with_capacity(found.len());
        for ((pair, best_gains), found) in pairs.into_iter().zip(&best_gains).zip(found.chunks_mut(blocks)) {
            let Pair { node, unsummed, .. } = pair;
            let mut own = pair.histogram.map(|own| histogram::segments(own, layout));
            let mut parent =
                pair.sibling.map(|(sibling, parent)| (&*sibling, histogram::segments(parent, layout)));
            for (block, found) in found.iter_mut().enumerate() {
                let bins = own.as_mut().and_then(Iterator::next);
                let sibling =
                    parent.as_mut().and_then(|(sibling, segments)| Some((*sibling, segments.next()?)));
                searches.push(Search { block, node, bins, unsummed, sibling, best_gains, found });
            }
        }
        // Histograms are built block by block, so in this order most bins stay with the thread that has them in cache.
        searches.sort_by_key(|search| search.block);

        let mut spares = spares.into_iter();
        let searcher = |scratch| Searcher { scratch, spare: spares.next(), summing_time: Duration::ZERO };
        let mut searchers = Vec::from_iter(all_scratch.iter_mut().take(searches.len()).map(searcher));
        let searches = WorkQueues::split_evenly(context, searches.into_iter(), false);
        let outcome = scope(context, &mut searchers, |searcher, thread| {
            let run = |search| {
                searcher.run(finder, layout, search);
                Ok(())
            };
            thread.run_tasks(|| searches.pop_or_steal(thread.thread_index), run)
        });
        drop(searches);

        let summing_time: Duration = searchers.iter().map(|searcher| searcher.summing_time).sum();
        let summing_seconds = summing_time.as_secs_f64() / searchers.len().max(1) as f64;
        self.timings.histogram_seconds += summing_seconds;
        self.timings.evaluate_seconds += started.elapsed().as_secs_f64() - summing_seconds;
        drop(searchers);
        self.scratch = all_scratch;
        outcome?;

        let best = |of_blocks: &mut [[Option<SplitInfo>; 2]]| {
            [0, 1]
                .map(|node| of_blocks.iter_mut().map(|found| found[node].take()).fold(None, SplitInfo::best))
        };
        Ok(found.chunks_mut(blocks).map(best).collect())
    }
}
