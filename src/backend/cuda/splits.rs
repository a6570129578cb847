//! Launches the kernels that subtract histograms and find each node's best split.

use arrowwood_kernels::cuda::arguments::{
    self as shared, Choose, Chosen, Difference, Feature, Found, Missing, Search, Splitting, Subtract,
};
use arrowwood_kernels::cuda::{Grid, Ptr};
use arrowwood_kernels::histogram::GradientSum;
use arrowwood_kernels::split::Scorer;

use super::ComputeQueue;
use super::histograms::Histogram;
use super::tables::LaunchTables;
use super::trees::add_features;
use crate::Result;
use crate::model::SplitCondition;
use crate::runtime::gpu::{Allocation, Gpu};
use crate::stages::evaluate::{SplitFinder, SplitInfo, SplitMethod};
use crate::stages::node::{ExpandEntry, NodeOutput};
use crate::stages::pages::Layout;
use crate::stages::sketch::{BinKind, FeatureCuts};
use crate::tree::backend::SiblingPair;

/// The largest number of categories that a block sorts in shared memory. Their 8-byte keys take 40 KiB.
const MAX_SHARED_KEYS: usize = 5120;
/// The threads of a block, unless it has many categories to sort. Small blocks wait less at the barriers of a scan.
const SCAN_THREADS: usize = 64;

/// The features as the kernels see them, and the sizes of the search's buffers and launches.
pub(super) struct SearchPlan {
    features: Vec<Feature>,
    /// The number of outputs in a leaf.
    width: usize,
    bins: usize,
    /// Whether each round may split at only some of the cuts.
    rebins: bool,
    /// The number of 32-bit words in the category set of one split.
    set_words: usize,
    /// The largest number of categories among the features that can be sorted in shared memory.
    shared_keys: usize,
    /// The largest number of categories among the features that must be sorted in global memory, or 0 if none must.
    max_keys: usize,
    /// The largest launch grid of the `search` kernel.
    grid: Grid,
}

impl SearchPlan {
    pub fn new(
        gpu: &Gpu,
        split_finder: SplitFinder<'_>,
        layout: &Layout,
        width: usize,
        rebins: bool,
    ) -> Self {
        let feature = |(index, bins): (usize, &FeatureCuts)| {
            let missing = match layout.blocks[layout.locations[index].block].width {
                None => Missing::Rest,
                Some(_) if bins.has_missing() => Missing::Summed,
                Some(_) => Missing::Nothing,
            };
            let (method, reach) = match split_finder.method(index) {
                SplitMethod::Thresholds(cuts) => (shared::Method::Thresholds, cuts.len()),
                SplitMethod::SingleCategories => (shared::Method::SingleCategories, 0),
                SplitMethod::SortedCategories(reach) => (shared::Method::SortedCategories, reach),
            };
            Feature {
                method,
                first_bin: layout.first_bin(index) as u32,
                count: bins.count as u32,
                missing,
                reach: reach as u32,
                direction: split_finder.directions[index].into(),
            }
        };
        let features: Vec<_> = split_finder.features.iter().enumerate().map(feature).collect();
        let categories = || {
            features
                .iter()
                .filter(|feature| feature.method != shared::Method::Thresholds)
                .map(|feature| feature.count as usize)
        };
        let card = gpu.device.properties();
        let max_categories = categories().fold(0, usize::max);
        let fitting = (card.shared_bytes / 16).min(MAX_SHARED_KEYS);
        let shared_keys = categories().filter(|&count| count <= fitting).fold(0, usize::max);
        let max_keys = if max_categories > fitting { max_categories } else { 0 };
        // Each block needs a separate buffer of keys in global memory, so use fewer blocks if there are such keys.
        let blocks = if max_keys > 0 { card.processors } else { 8 * card.processors };
        let mut grid = Grid { blocks, shared_bytes: 8 * shared_keys, ..gpu.grid(1, 1) };
        if max_categories <= grid.threads && grid.threads > SCAN_THREADS {
            grid = Grid { blocks: blocks * grid.threads / SCAN_THREADS, threads: SCAN_THREADS, ..grid };
        }
        Self {
            features,
            width,
            bins: layout.bins(),
            rebins,
            set_words: max_categories.div_ceil(32),
            shared_keys,
            max_keys,
            grid,
        }
    }

    /// The size of one node's result: its split, the sums that go left, and the set of categories that go right.
    pub fn result_bytes(&self) -> usize {
        size_of::<Chosen>() + self.width * size_of::<GradientSum>() + 4 * self.set_words
    }

    /// The sizes of the buffers that [`SplitSearch::new`] takes, to search `nodes` nodes at once.
    pub fn buffers(&self, nodes: usize) -> [usize; 6] {
        let tasks = nodes * self.features.len();
        let features = size_of_val(&self.features[..]);
        let blocks = self.grid.blocks.min(tasks);
        let carries = blocks * self.width * size_of::<GradientSum>();
        let keys = blocks * self.max_keys * size_of::<u64>();
        [
            features,
            tasks * size_of::<Found>(),
            carries,
            keys,
            nodes * self.result_bytes(),
            usize::from(self.rebins) * self.bins,
        ]
    }
}

/// The launcher of the split kernels, with their device buffers.
pub(super) struct SplitSearch<'a> {
    queue: ComputeQueue,
    split_finder: SplitFinder<'a>,
    plan: SearchPlan,
    features: Ptr<Feature>,
    found: Ptr<Found>,
    carries: Ptr<GradientSum>,
    keys: Ptr<u64>,
    results: Ptr<Chosen>,
    /// For each bin, whether this round may split at its cut. Null if every round may use all the cuts.
    allowed: Ptr<u8>,
}

/// The nodes of `pairs` that may be split, with their histograms.
fn splittable_nodes(pairs: &[SiblingPair<Histogram>]) -> impl Iterator<Item = &(ExpandEntry, Histogram)> {
    pairs
        .iter()
        .flat_map(|pair| [&pair.built].into_iter().chain(&pair.sibling))
        .filter(|(node, _)| node.is_splittable)
}

impl<'a> SplitSearch<'a> {
    pub fn new(
        queue: &ComputeQueue,
        memory: &mut Allocation,
        split_finder: SplitFinder<'a>,
        plan: SearchPlan,
        nodes: usize,
    ) -> Result<Self> {
        let [features, found, carries, keys, results, allowed] =
            plan.buffers(nodes).map(|bytes| memory.take::<u8>(bytes));
        queue.write(features, &plan.features)?;
        let (features, found, carries, keys, results) =
            (features.cast(), found.cast(), carries.cast(), keys.cast(), results.cast());
        let allowed = if plan.rebins { allowed } else { Ptr::NULL };
        Ok(Self {
            queue: queue.clone(),
            split_finder,
            plan,
            features,
            found,
            carries,
            keys,
            results,
            allowed,
        })
    }

    /// Limits numeric splits to the stored cuts that are also in `bins`.
    pub fn restrict_cuts(&self, bins: &[FeatureCuts]) -> Result<()> {
        let mut allowed = vec![0u8; self.plan.bins];
        for ((feature, stored), round_cuts) in
            self.plan.features.iter().zip(self.split_finder.features).zip(bins)
        {
            let (BinKind::Numeric { cuts: all }, BinKind::Numeric { cuts }) =
                (&stored.kind, &round_cuts.kind)
            else {
                continue;
            };
            let mut cuts = cuts.iter().peekable();
            for (allowed, cut) in allowed[feature.first_bin as usize..].iter_mut().zip(all) {
                *allowed = cuts.next_if_eq(&cut).is_some().into();
            }
        }
        self.queue.write(self.allowed, &allowed)
    }

    /// Queues the subtraction and the search. At least one node must be splittable.
    pub fn queue_search(&self, tables: &mut LaunchTables, pairs: &[SiblingPair<Histogram>]) -> Result<()> {
        let SearchPlan { width, bins, set_words, shared_keys, max_keys, grid, .. } = self.plan;
        let difference = |pair: &SiblingPair<Histogram>| {
            Some(Difference { parent: pair.sibling.as_ref()?.1.bins, child: pair.built.1.bins })
        };
        let differences: Vec<_> = pairs.iter().filter_map(difference).collect();
        let mut nodes = Vec::new();
        let mut outputs = Vec::new();
        for (node, histogram) in splittable_nodes(pairs) {
            nodes.push(shared::ExpandEntry {
                histogram: histogram.bins,
                features: add_features(tables, &node.features)?,
                category_cost: node.outputs.iter().map(|output| output.scorer.category_cost).sum(),
            });
            outputs.extend(node.outputs.iter().map(|&NodeOutput { sum, scorer }| {
                let (g_unit, h_unit) = scorer.to_real(GradientSum { g: 1, h: 1 });
                let Scorer { lower, upper, lambda, alpha, min_child_weight, credits, .. } = scorer;
                let [credit_below, credit_above] = credits;
                shared::Output {
                    total: sum,
                    g_unit,
                    h_unit,
                    lower,
                    upper,
                    lambda,
                    alpha,
                    min_child_weight,
                    credit_below,
                    credit_above,
                    prior_share: scorer.prior_share(sum),
                }
            }));
        }
        let all = Splitting {
            nodes: tables.add(&nodes)?,
            outputs: tables.add(&outputs)?,
            features: self.features,
            allowed: self.allowed,
            found: self.found,
            largest_weight: self.split_finder.max_weight,
            node_count: nodes.len() as u32,
            feature_count: self.plan.features.len() as u32,
            width: width as u32,
            bins: bins as u32,
        };
        let subtract = Subtract {
            pairs: tables.add(&differences)?,
            count: differences.len() as u32,
            bins: (width * bins) as u32,
        };
        tables.send()?;
        if !differences.is_empty() {
            self.queue.launch(width * bins, differences.len(), subtract)?;
        }
        let device = &self.queue.gpu.device;
        let stream = self.queue.stream;
        let search = Search {
            all,
            carries: self.carries,
            keys: self.keys,
            max_keys: max_keys as u32,
            shared_keys: shared_keys as u32,
        };
        device.launch(
            stream,
            Grid { blocks: grid.blocks.min(nodes.len() * self.plan.features.len()), ..grid },
            &search,
        )?;
        let lefts = self.results.offset(nodes.len()).cast::<GradientSum>();
        let choose = Choose {
            all,
            chosen: self.results,
            lefts,
            sets: lefts.offset(outputs.len()).cast(),
            set_words: set_words as u32,
        };
        Ok(device.launch(stream, Grid { blocks: nodes.len(), shared_bytes: 0, ..grid }, &choose)?)
    }

    /// Waits for the search, and returns the best split of both nodes of each pair.
    pub fn read_splits(&self, pairs: &[SiblingPair<Histogram>]) -> Result<Vec<[Option<SplitInfo>; 2]>> {
        let count = splittable_nodes(pairs).count();
        let SearchPlan { width, set_words, .. } = &self.plan;
        let mut results = vec![
            GradientSum::default();
            (count * self.plan.result_bytes()).div_ceil(size_of::<GradientSum>())
        ];
        self.queue.gpu.read(self.queue.stream, self.results.cast(), &mut results)?;
        let (chosen, rest) = results.split_at(count);
        let (lefts, sets) = rest.split_at(count * width);
        let chosen: &[Chosen] = bytemuck::cast_slice(chosen);
        let sets: &[u32] = bytemuck::cast_slice(sets);
        let nodes = splittable_nodes(pairs).map(|(node, _)| node);
        let mut splits = chosen.iter().zip(nodes).enumerate().map(|(index, (chosen, node))| {
            let has_split = chosen.gain > 0.0;
            if !has_split {
                return None;
            }
            let feature = chosen.feature as usize;
            let method = self.split_finder.method(feature);
            // The kernel always sends the categories of lower weight right. The CPU's split finder sends the short
            // end of the sorted order right, whichever end that is, so mirror the split where they differ.
            let mirrors = matches!(method, SplitMethod::SortedCategories(_)) && chosen.default_left == 0;
            let test = match method {
                SplitMethod::Thresholds(cuts) => SplitCondition::LessThan(cuts[chosen.bins as usize - 1]),
                _ => {
                    let goes_right = |category: u32| {
                        sets[index * set_words + category as usize / 32] >> (category % 32) & 1 == 1
                    };
                    SplitCondition::NotIn(
                        (0..self.plan.features[feature].count)
                            .filter(|&category| goes_right(category) != mirrors)
                            .collect(),
                    )
                }
            };
            let sums = node.outputs.iter().zip(&lefts[index * width..]);
            let left = sums.map(|(output, &left)| if mirrors { output.sum - left } else { left }).collect();
            Some(SplitInfo {
                gain: chosen.gain,
                feature,
                test,
                default_left: mirrors || chosen.default_left != 0,
                saw_missing: chosen.saw_missing != 0,
                is_mirrored: mirrors,
                left,
            })
        });
        let mut next = |member: Option<&(ExpandEntry, Histogram)>| {
            member.filter(|(node, _)| node.is_splittable).and_then(|_| splits.next()?)
        };
        Ok(pairs.iter().map(|pair| [next(Some(&pair.built)), next(pair.sibling.as_ref())]).collect())
    }
}
