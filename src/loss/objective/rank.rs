//! LambdaMART: the gradients of the ranking objectives, from pairs of rows within each group.
//!
//! A row's *position* is its place in its group in the input, and its *rank* is its place by score. Of a pair, the
//! *better* row has the higher label. With `lambdarank_unbiased`, each round also estimates how much a position alone
//! sways the labels, and the next round divides the gradients by that bias.

use std::cmp::Ordering;
use std::f64::consts::LN_2;
use std::ops::Range;
use std::sync::Mutex;

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::math::{exp, ln, ordered_bits, sigmoid};
use arrowwood_kernels::sum::ExactSum;

use super::{LearningTask, Objective, PairMethod, RankOptions, discount};
use crate::base::MAX_ROWS;
use crate::base::locks::lock;
use crate::base::random::{Purpose, RandomStream};
use crate::base::rows::GroupStats;
use crate::base::targets::draw_key;
use crate::runtime::Communicator;
use crate::{Result, Rows};

/// A probability, a cost or a bias below this value counts as zero.
const EPSILON: f64 = 1e-16;
/// The number of positions that have a bias when pairs are drawn at random.
const DRAWN_POSITIONS: usize = 32;

/// Computes the gradients of a ranking objective, a page at a time and from any thread.
pub(crate) struct Ranker {
    objective: Objective,
    options: RankOptions,
    draws: RandomStream,
    /// The factor that makes the groups' weights average 1.
    pub weight_factor: f64,
    /// The discount of each rank.
    discounts: Vec<f64>,
    /// For each position, its bias as the better and as the worse row of a pair. Empty unless `unbiased` is set.
    biases: Mutex<Vec<[f64; 2]>>,
    /// For each position, the loss of its pairs in those two roles since the biases were last estimated.
    costs: Mutex<Vec<[ExactSum; 2]>>,
}

impl Ranker {
    /// The memory that a thread needs for each row of a group.
    pub const ROW_BYTES: usize = 96;

    pub fn new(task: &LearningTask, seed: i64, groups: &GroupStats) -> Self {
        let options = task.options.rank;
        let positions = Self::biased_positions(options).min(groups.max_rows);
        Self {
            objective: task.objective,
            options,
            draws: RandomStream::new(seed, Purpose::Pairs),
            weight_factor: groups.count as f64 / groups.weight.value(),
            discounts: (0..groups.max_rows).map(discount).collect(),
            biases: Mutex::new(vec![[1.0; 2]; positions]),
            costs: Mutex::new(vec![Default::default(); positions]),
        }
    }

    /// The number of positions that can have a bias.
    pub fn biased_positions(options: RankOptions) -> usize {
        match options.pair_method {
            _ if !options.unbiased => 0,
            PairMethod::TopK => options.pairs().min(MAX_ROWS),
            PairMethod::Mean => DRAWN_POSITIONS,
        }
    }

    /// Estimates the biases from the costs on all workers, and returns them. Call this after a round's gradients.
    pub fn update_biases(&self, communicator: &Communicator) -> Result<Vec<[f64; 2]>> {
        let local_costs = lock(&self.costs).iter_mut().flat_map(std::mem::take).collect();
        let costs = communicator.allreduce_values(local_costs)?;
        let costs: &[[f64; 2]] = costs.as_chunks().0;
        let norm = 1.0 + f64::from(self.options.bias_norm);
        let mut biases = lock(&self.biases);
        for (bias, cost) in biases.iter_mut().zip(costs) {
            // A bias is relative to the first position, so it stays as it is if that position had no cost.
            for role in (0..2).filter(|&role| costs[0][role] >= EPSILON) {
                let ratio = cost[role] / costs[0][role];
                bias[role] = if ratio > 1e-300 { exp(ln(ratio) / norm) } else { 0.0 };
            }
        }
        Ok(biases.clone())
    }

    /// Forgets the pairs that were seen since the last [`Self::update_biases`], because their gradients were not used.
    pub fn discard_costs(&self) {
        lock(&self.costs).fill(Default::default());
    }

    /// Sets the biases to those that a checkpoint stored.
    pub fn restore_biases(&self, stored: &[[f64; 2]]) {
        for (bias, stored) in lock(&self.biases).iter_mut().zip(stored) {
            *bias = *stored;
        }
    }

    /// Computes the gradients of a page, which must hold whole groups.
    pub fn gradients(&self, round: usize, rows: Rows<'_>, out: &mut [Gradient]) {
        let biases = lock(&self.biases).clone();
        let marks = rows.targets.groups.unwrap_or_default();
        let mut page_costs = vec![<[ExactSum; 2]>::default(); biases.len()];
        for group in rows.groups() {
            let draws = self.draws.child(round as u64).child(draw_key(marks[group.start]));
            let sums = RankedGroup::new(self, rows, group.clone()).sum_pairs(draws, &biases);
            let weight = f64::from(rows.weight(group.start));
            let total_lambda = sums.rows.iter().map(|row| row.lambda).sum();
            let factor = self.normalization(total_lambda) * weight * self.weight_factor;
            for (out, RowSums { g, h, .. }) in out[group].iter_mut().zip(sums.rows) {
                *out = Gradient { g: (g * factor) as f32, h: (h * factor) as f32 };
            }
            for (sum, &cost) in page_costs.as_flattened_mut().iter_mut().zip(sums.costs.as_flattened()) {
                sum.add(cost);
            }
        }
        for (sum, page_sum) in lock(&self.costs).as_flattened_mut().iter_mut().zip(page_costs.as_flattened())
        {
            sum.merge(page_sum);
        }
    }

    /// The factor of `lambdarank_normalization`, which keeps a group with many pairs from outweighing the others.
    fn normalization(&self, total_lambda: f64) -> f64 {
        match self.options.pair_method {
            _ if !self.options.normalize => 1.0,
            PairMethod::Mean => 1.0 / self.options.pairs() as f64,
            PairMethod::TopK if total_lambda > 0.0 => ln(1.0 + total_lambda) / LN_2 / total_lambda,
            PairMethod::TopK => 1.0,
        }
    }
}

/// The rows of one group, from the highest score down. Each vector is indexed by rank.
struct RankedGroup<'a> {
    ranker: &'a Ranker,
    positions: Vec<usize>,
    scores: Vec<f32>,
    labels: Vec<f32>,
    metric: PairMetric,
}

/// The metric whose change weighs a pair, with what is needed to compute that change. Vectors are indexed by rank.
enum PairMetric {
    /// All pairs count the same.
    None,
    /// Each row's gain, divided by the discounted gain of the ideal order.
    Ndcg(Vec<f64>),
    Map(Vec<RelevantSoFar>),
}

/// Sums over the relevant rows up to and including a rank.
#[derive(Clone, Copy, Default)]
struct RelevantSoFar {
    count: f64,
    reciprocal_ranks: f64,
}

/// What one pair contributes.
struct Pair {
    /// The gradient of the better row. The worse row gets its negative.
    g: f64,
    h: f64,
    /// The model's probability that the better row comes first.
    probability: f64,
    /// The change in the metric if the two rows swapped ranks.
    metric_change: f64,
}

/// Sums over the pairs of one group.
struct PairSums {
    /// The sums of each position.
    rows: Vec<RowSums>,
    /// The cost of each position that has a bias, as the better and as the worse row.
    costs: Vec<[f64; 2]>,
}

/// Sums over the pairs of one row.
#[derive(Clone, Copy, Default)]
struct RowSums {
    g: f64,
    h: f64,
    /// The sum of the absolute gradients.
    lambda: f64,
}

impl<'a> RankedGroup<'a> {
    fn new(ranker: &'a Ranker, rows: Rows<'_>, group: Range<usize>) -> Self {
        let positions = argsort_descending(&rows.margins[group.clone()]);
        let by_rank =
            |values: &[f32]| positions.iter().map(|&at| values[group.start + at]).collect::<Vec<_>>();
        let scores = by_rank(rows.margins);
        let labels = by_rank(rows.labels(0));
        let metric = match ranker.objective {
            Objective::Ndcg => PairMetric::Ndcg(normalized_gains(ranker.options, &labels)),
            Objective::Map => PairMetric::Map(relevant_so_far(&labels)),
            _ => PairMetric::None,
        };
        Self { ranker, positions, scores, labels, metric }
    }

    fn sum_pairs(&self, draws: RandomStream, biases: &[[f64; 2]]) -> PairSums {
        let mut rows = vec![RowSums::default(); self.labels.len()];
        let mut costs = vec![[0.0; 2]; biases.len().min(self.labels.len())];
        self.for_each_pair(draws, |better_rank, worse_rank| {
            let Pair { mut g, mut h, probability, metric_change } = self.pair(better_rank, worse_rank);
            let better = self.positions[better_rank];
            let worse = self.positions[worse_rank];
            if let (Some(&[better_bias, _]), Some(&[_, worse_bias])) = (biases.get(better), biases.get(worse))
            {
                let cost = -ln((1.0 - probability).max(EPSILON)) * metric_change;
                costs[better][0] += if worse_bias >= EPSILON { cost / worse_bias } else { 0.0 };
                costs[worse][1] += if better_bias >= EPSILON { cost / better_bias } else { 0.0 };
                if better_bias >= EPSILON && worse_bias >= EPSILON {
                    g /= better_bias * worse_bias;
                    h /= better_bias * worse_bias;
                }
            }
            for (position, signed_g) in [(better, g), (worse, -g)] {
                let row = &mut rows[position];
                *row = RowSums { g: row.g + signed_g, h: row.h + h, lambda: row.lambda - g };
            }
        });
        PairSums { rows, costs }
    }

    /// Calls `visit` with the ranks of the better and the worse row of each pair.
    fn for_each_pair(&self, draws: RandomStream, mut visit: impl FnMut(usize, usize)) {
        let labels = &self.labels;
        let options = self.ranker.options;
        let mut pair = |a: usize, b: usize| match labels[a].total_cmp(&labels[b]) {
            Ordering::Greater => visit(a, b),
            Ordering::Less => visit(b, a),
            Ordering::Equal => {}
        };
        if options.pair_method == PairMethod::TopK {
            for a in 0..labels.len().min(options.pairs()) {
                for b in a + 1..labels.len() {
                    pair(a, b);
                }
            }
            return;
        }
        // In order of label, a row's partners are all the rows outside its own run of equal labels.
        let by_label = argsort_descending(labels);
        let mut run_start = 0;
        let mut draw_number = 0;
        for run in by_label.chunk_by(|&a, &b| labels[a] == labels[b]) {
            let partners = labels.len() - run.len();
            if partners == 0 {
                return;
            }
            for &a in run.iter().cycle().take(run.len() * options.pairs()) {
                let partner = (draws.uniform(draw_number) * partners as f64) as usize;
                draw_number += 1;
                pair(a, by_label[if partner < run_start { partner } else { partner + run.len() }]);
            }
            run_start += run.len();
        }
    }

    /// The contribution of the pair with these ranks.
    fn pair(&self, better: usize, worse: usize) -> Pair {
        let Self { ranker, scores, .. } = self;
        let first = better.min(worse);
        let second = better.max(worse);
        let mut metric_change = match &self.metric {
            PairMetric::None => 1.0,
            PairMetric::Ndcg(gains) => {
                (gains[better] - gains[worse]) * (ranker.discounts[first] - ranker.discounts[second])
            }
            PairMetric::Map(relevant) => {
                let at_first = relevant[first].count + f64::from(better == second);
                let at_second = relevant[second].count;
                let between = relevant[second - 1].reciprocal_ranks - relevant[first].reciprocal_ranks;
                (at_first / (first + 1) as f64 - at_second / (second + 1) as f64 + between).abs()
                    / relevant[relevant.len() - 1].count
            }
        };
        let score_difference = scores[better] - scores[worse];
        if ranker.options.normalize_scores && scores[0] != scores[scores.len() - 1] {
            metric_change /= f64::from(score_difference.abs()) + 0.01;
        }
        let probability = f64::from(sigmoid(score_difference));
        let g = (probability - 1.0) * metric_change;
        let h = 2.0 * metric_change * (probability * (1.0 - probability)).max(EPSILON);
        Pair { g, h, probability, metric_change }
    }
}

/// Each label's gain, divided by the discounted gain of the labels in their ideal order.
fn normalized_gains(options: RankOptions, labels: &[f32]) -> Vec<f64> {
    let top = if options.pair_method == PairMethod::TopK { options.pairs() } else { usize::MAX };
    let ideal_order = argsort_descending(labels).into_iter().take(top);
    let ideal: f64 =
        ideal_order.enumerate().map(|(rank, at)| options.gain(labels[at]) * discount(rank)).sum();
    labels.iter().map(|&label| if ideal > 0.0 { options.gain(label) / ideal } else { 0.0 }).collect()
}

fn relevant_so_far(labels: &[f32]) -> Vec<RelevantSoFar> {
    let mut sums = RelevantSoFar::default();
    let mut by_rank = Vec::with_capacity(labels.len());
    for (rank, &label) in labels.iter().enumerate() {
        sums.count += f64::from(label);
        sums.reciprocal_ranks += f64::from(label) / (rank + 1) as f64;
        by_rank.push(sums);
    }
    by_rank
}

/// The indices of `values`, from the largest value down. Equal values keep their order.
fn argsort_descending(values: &[f32]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by_key(|&at| !ordered_bits(values[at]));
    order
}
