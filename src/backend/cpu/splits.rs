//! Sharing the evaluate stage among the threads, by node and block of features.

use arrowwood_kernels::histogram::{GradientSum, subtract};

use crate::Result;
use crate::runtime::Context;
use crate::runtime::parallel::{WorkQueues, scope};
use crate::stages::evaluate::{BestGain, SplitFinder, SplitInfo};
use crate::stages::histogram::{self, Histogram};
use crate::stages::node::ExpandEntry;
use crate::stages::pages::{BlockLayout, Layout};
use crate::tree::backend::SiblingPair;

/// The search of one block of features, for both nodes of a pair.
struct Search<'a> {
    block: &'a BlockLayout,
    built: (&'a ExpandEntry, &'a mut [GradientSum]),
    /// The sibling, with its parent's bins.
    sibling: Option<(&'a ExpandEntry, &'a mut [GradientSum])>,
    best_gains: &'a [BestGain; 2],
    found: &'a mut [Option<SplitInfo>; 2],
}

/// Subtracts to get each sibling's histogram, and returns the best split of both nodes of each pair.
pub(super) fn find_splits(
    context: &Context,
    finder: SplitFinder<'_>,
    layout: &Layout,
    pairs: &mut [SiblingPair<Histogram>],
) -> Result<Vec<[Option<SplitInfo>; 2]>> {
    let blocks = layout.blocks.len();
    let best_gains: Vec<[BestGain; 2]> = pairs.iter().map(|_| Default::default()).collect();
    let mut found: Vec<[Option<SplitInfo>; 2]> = vec![Default::default(); pairs.len() * blocks];

    let mut searches = Vec::with_capacity(found.len());
    for ((pair, best_gains), found) in pairs.iter_mut().zip(&best_gains).zip(found.chunks_mut(blocks)) {
        let (node, built) = &mut pair.built;
        let mut parent =
            pair.sibling.as_mut().map(|(sibling, parent)| (&*sibling, histogram::segments(parent, layout)));
        for ((block, bins), found) in layout.blocks.iter().zip(histogram::segments(built, layout)).zip(found)
        {
            let sibling = parent.as_mut().and_then(|(sibling, segments)| Some((*sibling, segments.next()?)));
            searches.push(Search { block, built: (&*node, bins), sibling, best_gains, found });
        }
    }
    // The histograms were built block by block, so in this order most bins stay with the thread that has them in cache.
    searches.sort_by_key(|search| search.block.bins.start);

    let mut threads = vec![(); searches.len().min(context.threads())];
    let searches = WorkQueues::split_evenly(context, searches.into_iter(), false);
    let run = |Search { block, built: (node, bins), sibling, best_gains, found }: Search<'_>| {
        if node.is_splittable {
            found[0] = finder.best_split(node, &best_gains[0], block, bins);
        }
        if let Some((sibling, parent)) = sibling {
            for (parent, bins) in parent.chunks_mut(block.bins.len()).zip(bins.chunks(block.bins.len())) {
                subtract(context.simd, &mut parent[..block.used_bins], &bins[..block.used_bins]);
            }
            found[1] = finder.best_split(sibling, &best_gains[1], block, parent);
        }
        Ok(())
    };
    scope(context, &mut threads, |(), thread| {
        thread.run_tasks(|| searches.pop_or_steal(thread.thread_index), run)
    })?;
    drop(searches);

    let best = |of_blocks: &mut [[Option<SplitInfo>; 2]]| {
        [0, 1].map(|node| of_blocks.iter_mut().map(|found| found[node].take()).fold(None, SplitInfo::best))
    };
    Ok(found.chunks_mut(blocks).map(best).collect())
}
