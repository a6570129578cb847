//! The pairs of rows within one group, and the sums of their gradients.

use std::ops::Range;

use arrowwood_kernels::math::{ln, ordered_bits, sigmoid};
use arrowwood_kernels::{Simd, vectorize};

use super::{EPSILON, Ranker};
use crate::Rows;
use crate::base::random::RandomStream;
use crate::loss::objective::{Objective, PairMethod, RankOptions, discount};

/// A row's pairs with the rows below it are computed this many at a time.
const CHUNK: usize = 256;

/// The rows of one group, from the highest score down. Each vector is indexed by rank.
pub(super) struct RankedGroup<'a> {
    simd: Simd,
    ranker: &'a Ranker,
    positions: Vec<usize>,
    scores: Vec<f32>,
    labels: Vec<f32>,
    metric: PairMetric,
    /// Whether a pair counts less the further apart its scores are.
    normalizes_scores: bool,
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
pub(super) struct PairSums {
    /// The sums of each position.
    pub rows: Vec<RowSums>,
    /// The cost of each position that has a bias, as the better and as the worse row.
    pub costs: Vec<[f64; 2]>,
}

/// Sums over the pairs of one row.
#[derive(Clone, Copy, Default)]
pub(super) struct RowSums {
    pub g: f64,
    pub h: f64,
    /// The sum of the absolute gradients.
    pub lambda: f64,
}

impl RowSums {
    /// Adds a pair in which this row has the gradient `g`.
    #[inline(always)]
    fn add(&mut self, g: f64, h: f64) {
        *self = Self { g: self.g + g, h: self.h + h, lambda: self.lambda + g.abs() };
    }
}

impl<'a> RankedGroup<'a> {
    pub fn new(simd: Simd, ranker: &'a Ranker, rows: Rows<'_>, group: Range<usize>) -> Self {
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
        let normalizes_scores = ranker.options.normalize_scores && scores[0] != scores[scores.len() - 1];
        Self { simd, ranker, positions, scores, labels, metric, normalizes_scores }
    }

    /// Sums the group's pairs. `draws` chooses them if they are random.
    pub fn sum_pairs(&self, draws: RandomStream, biases: &[[f64; 2]]) -> PairSums {
        let count = self.labels.len();
        let mut by_rank = vec![RowSums::default(); count];
        let mut costs = vec![[0.0; 2]; biases.len().min(count)];
        let options = self.ranker.options;
        if options.pair_method == PairMethod::TopK {
            for first in 0..count.min(options.pairs()) {
                // A pair has biases only if both its positions do.
                if self.positions[first] >= biases.len() {
                    self.add_pairs_below(first, &mut by_rank);
                    continue;
                }
                for second in first + 1..count {
                    self.add_pair(first, second, biases, &mut by_rank, &mut costs);
                }
            }
        } else {
            self.draw_pairs(draws, |a, b| {
                self.add_pair(a.min(b), a.max(b), biases, &mut by_rank, &mut costs)
            });
        }
        let mut rows = vec![RowSums::default(); count];
        for (&position, sums) in self.positions.iter().zip(by_rank) {
            rows[position] = sums;
        }
        PairSums { rows, costs }
    }

    /// Adds the pair of the ranks `first` and `second`, divided by any biases of its positions.
    fn add_pair(
        &self,
        first: usize,
        second: usize,
        biases: &[[f64; 2]],
        by_rank: &mut [RowSums],
        costs: &mut [[f64; 2]],
    ) {
        if self.labels[first] == self.labels[second] {
            return;
        }
        let is_in_order = self.labels[first] > self.labels[second];
        let mut change = [0.0];
        self.metric_changes(first, second, &mut change);
        let Pair { mut g, mut h, probability, metric_change } =
            self.pair(self.scores[first], self.scores[second], is_in_order, change[0]);
        let ranks = if is_in_order { [first, second] } else { [second, first] };
        let [better, worse] = ranks.map(|rank| self.positions[rank]);
        if let (Some(&[better_bias, _]), Some(&[_, worse_bias])) = (biases.get(better), biases.get(worse)) {
            let cost = -ln((1.0 - probability).max(EPSILON)) * metric_change;
            costs[better][0] += if worse_bias >= EPSILON { cost / worse_bias } else { 0.0 };
            costs[worse][1] += if better_bias >= EPSILON { cost / better_bias } else { 0.0 };
            if better_bias >= EPSILON && worse_bias >= EPSILON {
                g /= better_bias * worse_bias;
                h /= better_bias * worse_bias;
            }
        }
        by_rank[ranks[0]].add(g, h);
        by_rank[ranks[1]].add(-g, h);
    }

    /// Does what [`Self::add_pair`] does for the rank `first` and each rank below it, if none of those pairs has a bias.
    /// The pairs are computed in loops that vectorise, and are then added in the same order.
    fn add_pairs_below(&self, first: usize, by_rank: &mut [RowSums]) {
        let (score, label) = (self.scores[first], self.labels[first]);
        let (mut gs, mut hs) = ([0.0; CHUNK], [0.0; CHUNK]);
        let mut own = by_rank[first];
        for (start, others) in (first + 1..).step_by(CHUNK).zip(by_rank[first + 1..].chunks_mut(CHUNK)) {
            let (scores, labels) =
                (&self.scores[start..][..others.len()], &self.labels[start..][..others.len()]);
            let (gs, hs) = (&mut gs[..others.len()], &mut hs[..others.len()]);
            vectorize(
                self.simd,
                #[inline(always)]
                || {
                    self.metric_changes(first, start, gs);
                    for (((g, h), &other_score), &other_label) in
                        gs.iter_mut().zip(&mut *hs).zip(scores).zip(labels)
                    {
                        let pair = self.pair(score, other_score, label > other_label, *g);
                        let own_g = if label > other_label { pair.g } else { -pair.g };
                        (*g, *h) = if label == other_label { (0.0, 0.0) } else { (own_g, pair.h) };
                    }
                },
            );
            for ((other, &g), &h) in others.iter_mut().zip(&*gs).zip(&*hs) {
                own.add(g, h);
                other.add(-g, h);
            }
        }
        by_rank[first] = own;
    }

    /// Draws partners with other labels for each row, and calls `visit` with the ranks of each pair.
    fn draw_pairs(&self, draws: RandomStream, mut visit: impl FnMut(usize, usize)) {
        let labels = &self.labels;
        // In order of label, a row's partners are all the rows outside its own run of equal labels.
        let by_label = argsort_descending(labels);
        let mut run_start = 0;
        let mut draw_number = 0;
        for run in by_label.chunk_by(|&a, &b| labels[a] == labels[b]) {
            let partners = labels.len() - run.len();
            if partners == 0 {
                return;
            }
            for &a in run.iter().cycle().take(run.len() * self.ranker.options.pairs()) {
                let partner = (draws.uniform(draw_number) * partners as f64) as usize;
                draw_number += 1;
                visit(a, by_label[if partner < run_start { partner } else { partner + run.len() }]);
            }
            run_start += run.len();
        }
    }

    /// Writes the change in the metric if the rank `first` swapped with each of the ranks from `start` on.
    #[inline(always)]
    fn metric_changes(&self, first: usize, start: usize, changes: &mut [f64]) {
        match &self.metric {
            PairMetric::None => changes.fill(1.0),
            PairMetric::Ndcg(gains) => {
                let discounts = &self.ranker.discounts;
                let (first_gain, first_discount) = (gains[first], discounts[first]);
                for ((change, gain), discount) in
                    changes.iter_mut().zip(&gains[start..]).zip(&discounts[start..])
                {
                    *change = (first_gain - gain).abs() * (first_discount - discount);
                }
            }
            PairMetric::Map(relevant) => {
                for (second, change) in (start..).zip(changes) {
                    let at_first =
                        relevant[first].count + f64::from(self.labels[second] > self.labels[first]);
                    let at_second = relevant[second].count;
                    let between = relevant[second - 1].reciprocal_ranks - relevant[first].reciprocal_ranks;
                    *change = (at_first / (first + 1) as f64 - at_second / (second + 1) as f64 + between)
                        .abs()
                        / relevant[relevant.len() - 1].count;
                }
            }
        }
    }

    /// The contribution of a pair with these scores, of which the first is the higher.
    #[inline(always)]
    fn pair(&self, first_score: f32, second_score: f32, is_in_order: bool, mut metric_change: f64) -> Pair {
        let gap = first_score - second_score;
        if self.normalizes_scores {
            metric_change /= f64::from(gap) + 0.01;
        }
        let probability = f64::from(sigmoid(if is_in_order { gap } else { -gap }));
        let g = (probability - 1.0) * metric_change;
        let h = 2.0 * metric_change * (probability * (1.0 - probability)).max(EPSILON);
        Pair { g, h, probability, metric_change }
    }
}

/// Each label's gain, divided by the discounted gain of the labels in their ideal order.
fn normalized_gains(options: RankOptions, labels: &[f32]) -> Vec<f64> {
    let top = if options.pair_method == PairMethod::TopK { options.pairs() } else { usize::MAX };
    let mut ideal_order = labels.to_vec();
    ideal_order.sort_unstable_by_key(|&label| !ordered_bits(label));
    let ideal: f64 = ideal_order
        .into_iter()
        .take(top)
        .enumerate()
        .map(|(rank, label)| options.gain(label) * discount(rank))
        .sum();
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
    let key = |(at, &value)| u64::from(!ordered_bits(value)) << 32 | at as u64;
    let mut keys = Vec::from_iter(values.iter().enumerate().map(key));
    keys.sort_unstable();
    keys.into_iter().map(|key| key as u32 as usize).collect()
}
