//! LambdaMART: the gradients of the ranking objectives, from pairs of rows within each group.
//!
//! A row's *position* is its place in its group in the input, and its *rank* is its place by score. Of a pair, the
//! *better* row has the higher label. With `lambdarank_unbiased`, each round also estimates how much a position alone
//! sways the labels, and the next round divides the gradients by that bias.

mod pairs;

use std::f64::consts::LN_2;
use std::sync::Mutex;

use arrowwood_kernels::Simd;
use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::math::{exp, ln};
use arrowwood_kernels::sum::ExactSum;

use self::pairs::{RankedGroup, RowSums};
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
    pub fn gradients(&self, simd: Simd, round: usize, rows: Rows<'_>, out: &mut [Gradient]) {
        let biases = lock(&self.biases).clone();
        let marks = rows.targets.groups.unwrap_or_default();
        let mut page_costs = vec![<[ExactSum; 2]>::default(); biases.len()];
        for group in rows.groups() {
            let draws = self.draws.child(round as u64).child(draw_key(marks[group.start]));
            let sums = RankedGroup::new(simd, self, rows, group.clone()).sum_pairs(draws, &biases);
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
