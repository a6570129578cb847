//! Summing and searching one level below the roots.
//!
//! A node is *small* if moving its histogram through memory costs more than summing its rows. Where a level has many small
//! nodes, the sweep only lists their rows, and holds on to the pages. One thread then sums a node and at once searches it,
//! while its bins are in cache. Such a histogram is not kept, because summing both children is cheaper than subtracting.

use arrowwood_kernels::partition::Position;
use arrowwood_spill::{Blob, Reservation};

use super::Cpu;
use super::row_set::TrainingPage;
use super::splits::Pair;
use super::sweep::{SweepWork, Swept, select};
use crate::Result;
use crate::stages::histogram::{Histogram, WholeNode};
use crate::stages::node::ExpandEntry;
use crate::stages::partition::SelectedNodes;
use crate::tree::backend::{FoundSplit, HistogramUse, Level, PendingNode};

/// Summing a row of one block costs about as much as writing this many bins to memory and reading them back.
const BINS_PER_ROW: usize = 4;
/// Holding the pages slows the sweep a little. It pays if the small nodes save the cost of one row in this many.
const ROWS_PER_SAVED_ROW: usize = 8;

impl<P: Position> Cpu<'_, P> {
    /// Does the work of [`Backend::search_level`](crate::tree::backend::Backend::search_level).
    pub(super) fn sum_and_search(
        &mut self,
        level: Level<'_>,
        mut pending: Vec<PendingNode<Histogram>>,
    ) -> Result<Vec<FoundSplit<Histogram>>> {
        let Level { plan, trees, advance, histogram_use } = level;
        let (context, width) = (self.learner.context, plan.shape.leaf_width);
        let features = Vec::from_iter(pending.iter().map(|it| it.node.summed_features.clone()));
        let (selections, requests) = select(plan, trees, pending.iter().map(|it| it.node.id).zip(&features));

        // Held pages cannot be spilled, so all the memory is reserved first.
        self.pool.prepare(context, pending.len())?;
        let _category_memory = self.reserve_categories(pending.len())?;
        let small_rows = self.small_rows();
        let (is_late, held_memory) = match self.choose_late_nodes(level, &pending, &selections) {
            Some((is_late, memory)) => (is_late, Some(memory)),
            None => (vec![false; pending.len()], None),
        };
        let requests_by_node = || requests.chunks(width).zip(&is_late);
        let early =
            Vec::from_iter(requests_by_node().filter(|(_, late)| !**late).flat_map(|(it, _)| it).copied());
        let work =
            SweepWork { selections: &selections, requests: &early, holds_pages: held_memory.is_some() };
        let Swept { histograms, held_pages } = self.sweep_level(trees, advance, work)?;

        let unsummed =
            requests_by_node().map(|(requests, late)| late.then(|| WholeNode::new(requests, &held_pages)));
        let unsummed = Vec::from_iter(unsummed);
        let is_worth_keeping = |rows: f64| match histogram_use {
            HistogramUse::Nothing => false,
            HistogramUse::Subtraction => rows >= small_rows as f64,
            HistogramUse::Reading => true,
        };
        let needs_none = |node: &WholeNode<'_>| !is_worth_keeping(node.rows as f64);
        let shares_spares =
            unsummed.iter().flatten().filter(|node| needs_none(node)).count() >= context.threads();
        let has_own = |node: &WholeNode<'_>| !(shares_spares && needs_none(node));

        let bins = width * self.round_layout().bins();
        let spares = self.pool.take(context, if shares_spares { context.threads() } else { 0 }, bins)?;
        let late_count = unsummed.iter().flatten().filter(|node| has_own(node)).count();
        let (mut early, mut late) =
            (histograms.into_iter(), self.pool.take(context, late_count, bins)?.into_iter());
        let mut histograms = Vec::from_iter(unsummed.iter().map(|node| match node {
            None => early.next(),
            Some(node) => has_own(node).then(|| late.next())?,
        }));

        let pairs = pending.iter_mut().zip(&mut histograms).zip(&unsummed);
        let pairs = pairs.map(|((PendingNode { node, sibling }, histogram), &unsummed)| Pair {
            node,
            histogram: histogram.as_mut(),
            unsummed,
            sibling: sibling.as_mut(),
        });
        let splits = self.search_pairs(pairs.collect(), spares)?;

        let mut found = Vec::with_capacity(2 * pending.len());
        for (((PendingNode { node, sibling }, histogram), unsummed), [own, of_sibling]) in
            pending.into_iter().zip(histograms).zip(&unsummed).zip(splits)
        {
            // Only the rows of a late node were counted. Its sibling's are guessed from their covers.
            let rows_per_cover =
                unsummed.map_or(f64::INFINITY, |unsummed| unsummed.rows as f64 / node.cover());
            found.extend(own.map(|split| FoundSplit { node, split, histogram }));
            if let (Some((node, histogram)), Some(split)) = (sibling, of_sibling) {
                let histogram = is_worth_keeping(rows_per_cover * node.cover()).then_some(histogram);
                found.push(FoundSplit { node, split, histogram });
            }
        }
        Ok(found)
    }

    /// A node with fewer rows than this is small.
    fn small_rows(&self) -> usize {
        let blocks = &self.round_layout().blocks;
        blocks.iter().map(|block| block.used_bins).sum::<usize>() / (BINS_PER_ROW * blocks.len())
    }

    /// Whether each node is *late*, which means summed after the sweep, and the memory for holding the pages until then.
    /// It is `None` if no node is.
    fn choose_late_nodes(
        &self,
        level: Level<'_>,
        pending: &[PendingNode<Histogram>],
        selections: &[SelectedNodes],
    ) -> Option<(Vec<bool>, Reservation)> {
        let context = self.learner.context;
        // Workers must add up their histograms before any is searched.
        let pages = self.round_pages().filter(|_| context.communicator().is_alone())?;
        let rows: usize = pages.iter().map(|page| page.page.rows).sum();
        let small_rows = self.small_rows();
        // The rows have not been counted yet, so a node's share of its root's cover stands in for them.
        let is_small = |node: &ExpandEntry| {
            rows as f64 * node.cover()
                < small_rows as f64 * f64::from(level.trees[node.id.tree].nodes[0].cover)
        };
        let is_late = Vec::from_iter(pending.iter().map(|pending| is_small(&pending.node)));
        let count = is_late.iter().filter(|is_late| **is_late).count();
        let is_spilled = |page: &TrainingPage| page.level_blobs().any(Blob::is_spilled);
        if count * small_rows * ROWS_PER_SAVED_ROW < rows || pages.iter().any(is_spilled) {
            return None;
        }
        let bytes = pages.iter().map(|page| page.partitioned_bytes(selections)).sum();
        Some((is_late, context.store.budget().reserve("the row lists", bytes).ok()?))
    }
}
