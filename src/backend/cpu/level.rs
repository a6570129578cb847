//! Summing and searching one level below the roots.
//!
//! A node is *small* if moving its histogram through memory costs more than summing its rows. Where a level has many small
//! nodes, those are summed *late*: the sweep only lists their rows, and holds on to the pages. One thread then sums a node and
//! at once searches it, while its bins are in cache. A small node's histogram is not kept, because summing both of its
//! children is cheaper than subtracting.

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
/// Holding the pages slows the sweep a little. So they are held only if moving the small nodes' histograms would cost at
/// least as much as summing all the rows, divided by this.
const MIN_SAVING_DIVISOR: usize = 8;

/// Decides which histograms of a level are kept.
#[derive(Clone, Copy)]
struct KeepRule {
    histogram_use: HistogramUse,
    small_rows: usize,
}

impl KeepRule {
    fn keeps(self, rows: f64) -> bool {
        match self.histogram_use {
            HistogramUse::Nothing => false,
            HistogramUse::Subtraction => rows >= self.small_rows as f64,
            HistogramUse::Reading => true,
        }
    }
}

/// Where the sums of a pending node are, or will be.
struct NodeSums<'a> {
    /// `None` for a late node that is summed in a thread's spare histogram.
    histogram: Option<Histogram>,
    /// The rows of a late node.
    unsummed: Option<WholeNode<'a>>,
}

impl<P: Position> Cpu<'_, P> {
    /// Does the work of [`Backend::search_level`](crate::tree::backend::Backend::search_level).
    pub(super) fn sum_and_search(
        &mut self,
        level: Level<'_>,
        mut pending: Vec<PendingNode<Histogram>>,
    ) -> Result<Vec<FoundSplit<Histogram>>> {
        let Level { plan, trees, advance, histogram_use } = level;
        let features = Vec::from_iter(pending.iter().map(|it| it.node.summed_features.clone()));
        let (selections, requests) = select(plan, trees, pending.iter().map(|it| it.node.id).zip(&features));

        // Held pages cannot be spilled, so all the memory is reserved first. No more histograms are taken than there are nodes.
        self.pool.prepare(self.learner.context, pending.len())?;
        let _category_memory = self.reserve_categories(pending.len())?;
        let (is_late, held_memory) = self.choose_late_nodes(level, &pending, &selections).unzip();
        let is_late = is_late.unwrap_or_else(|| vec![false; pending.len()]);

        let nodes = || requests.chunks(plan.shape.leaf_width).zip(is_late.iter().copied());
        let early_requests =
            Vec::from_iter(nodes().filter(|(_, is_late)| !is_late).flat_map(|(it, _)| it).copied());
        let work = SweepWork {
            selections: &selections,
            requests: &early_requests,
            holds_pages: held_memory.is_some(),
        };
        let Swept { histograms, held_pages } = self.sweep_level(trees, advance, work)?;
        let mut histograms = histograms.into_iter();
        let mut sums = Vec::from_iter(nodes().map(|(requests, is_late)| match is_late {
            true => NodeSums { histogram: None, unsummed: Some(WholeNode::new(requests, &held_pages)) },
            false => NodeSums { histogram: histograms.next(), unsummed: None },
        }));

        let rule = KeepRule { histogram_use, small_rows: self.small_rows() };
        let spares = self.place_late_nodes(&mut sums, rule)?;
        let pairs = pending.iter_mut().zip(&mut sums).map(|(PendingNode { node, sibling }, sums)| Pair {
            node,
            histogram: sums.histogram.as_mut(),
            unsummed: sums.unsummed,
            sibling: sibling.as_mut(),
        });
        let splits = self.search_pairs(pairs.collect(), spares)?;

        let mut found = Vec::with_capacity(2 * pending.len());
        for ((PendingNode { node, sibling }, sums), [own, of_sibling]) in
            pending.into_iter().zip(sums).zip(splits)
        {
            // Only the rows of a late node were counted. Its sibling's are guessed from their covers.
            let rows_per_cover = sums.unsummed.map_or(f64::INFINITY, |late| late.rows as f64 / node.cover());
            found.extend(own.map(|split| FoundSplit { node, split, histogram: sums.histogram }));
            if let (Some((node, histogram)), Some(split)) = (sibling, of_sibling) {
                let histogram = rule.keeps(rows_per_cover * node.cover()).then_some(histogram);
                found.push(FoundSplit { node, split, histogram });
            }
        }
        Ok(found)
    }

    /// Gives a histogram to each late node that keeps one, and returns a spare for each thread to sum the others in. If
    /// those others are fewer than the threads, they get histograms too, and there are no spares.
    fn place_late_nodes(&mut self, sums: &mut [NodeSums<'_>], rule: KeepRule) -> Result<Vec<Histogram>> {
        let context = self.learner.context;
        let bins = self.learner.shape.leaf_width * self.round_layout().bins();
        let is_dropped =
            |sums: &NodeSums<'_>| sums.unsummed.is_some_and(|late| !rule.keeps(late.rows as f64));
        let has_spares = sums.iter().filter(|sums| is_dropped(sums)).count() >= context.threads();
        let spares = self.pool.take(context, if has_spares { context.threads() } else { 0 }, bins)?;
        for sums in
            sums.iter_mut().filter(|sums| sums.unsummed.is_some() && !(has_spares && is_dropped(sums)))
        {
            sums.histogram = self.pool.take(context, 1, bins)?.pop();
        }
        Ok(spares)
    }

    /// A node with fewer rows than this is small.
    fn small_rows(&self) -> usize {
        let blocks = &self.round_layout().blocks;
        blocks.iter().map(|block| block.used_bins).sum::<usize>() / (BINS_PER_ROW * blocks.len())
    }

    /// Whether each node is late, and the memory for holding the pages. It is `None` if no node is.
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
        if count * small_rows * MIN_SAVING_DIVISOR < rows || pages.iter().any(is_spilled) {
            return None;
        }
        let bytes = pages.iter().map(|page| page.partitioned_bytes(selections)).sum();
        Some((is_late, context.store.budget().reserve("the row lists", bytes).ok()?))
    }
}
