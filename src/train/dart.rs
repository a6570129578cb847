//! DART: each round is grown without some of the earlier trees, and its new trees then take part of their weight.
//!
//! The draws depend on the seed and the round alone, so the weights follow from the number of rounds.

use super::Settings;
use crate::Result;
use crate::base::random::{Purpose, RandomStream};
use crate::model::Tree;
use crate::params::{DropSampling, DropWeighting};

/// The rules of DART under some settings. Without `rate_drop` or `one_drop`, no tree is ever dropped.
#[derive(Clone, Copy)]
pub(super) struct Dropout<'a>(pub &'a Settings);

impl Dropout<'_> {
    /// Refuses a parameter of DART that is set while no tree can be dropped.
    pub fn check(self) -> Result<()> {
        let params = &self.0.params;
        let refinements = [
            ("skip_drop", params.skip_drop > 0.0),
            ("sample_type", params.sample_type != DropSampling::Uniform),
            ("normalize_type", params.normalize_type != DropWeighting::Tree),
        ];
        match refinements.into_iter().find(|&(name, is_set)| is_set && params.has_no_effect(name)) {
            Some((name, _)) => {
                bail!(Usage, "`{name}` only steers DART; set `rate_drop` or `one_drop`, or leave it out")
            }
            None => Ok(()),
        }
    }

    /// The indices of the earlier `trees` that a round leaves out, in ascending order.
    pub fn dropped<'t>(self, round: usize, trees: impl IntoIterator<Item = &'t Tree>) -> Vec<usize> {
        let params = &self.0.params;
        // Draw 0 decides `skip_drop`, draw 1 picks the tree for `one_drop`, and each tree has one of the later draws.
        let draws = RandomStream::new(params.seed, Purpose::Dropout).child(round as u64);
        if (params.rate_drop == 0.0 && !params.one_drop) || draws.uniform(0) < params.skip_drop.into() {
            return Vec::new();
        }
        let trees: Vec<&Tree> = trees.into_iter().collect();
        if trees.is_empty() {
            return Vec::new();
        }
        let weight = |tree: usize| {
            if params.sample_type == DropSampling::Weighted { trees[tree].weight.into() } else { 1.0 }
        };
        let total: f64 = (0..trees.len()).map(weight).sum();
        let rate = f64::from(params.rate_drop) * trees.len() as f64 / total;
        let mut dropped: Vec<usize> =
            (0..trees.len()).filter(|&tree| draws.uniform(2 + tree as u64) < rate * weight(tree)).collect();
        if dropped.is_empty() && params.one_drop {
            let ends = (0..trees.len() - 1).scan(0.0, |end, tree| {
                *end += weight(tree);
                Some(*end)
            });
            dropped.push(ends.take_while(|&end| end <= draws.uniform(1) * total).count());
        }
        dropped
    }

    /// Reduces the weights of the `dropped` trees, and returns the weight of the new trees of a round that has this learning `rate`.
    pub fn reweigh(self, trees: &mut [Tree], dropped: &[usize], rate: f32) -> f32 {
        let count = dropped.len() as f32;
        let (factor, weight) = match self.0.params.normalize_type {
            _ if dropped.is_empty() => (1.0, 1.0),
            DropWeighting::Tree => (count / (count + rate), 1.0 / (count + rate)),
            DropWeighting::Forest => (1.0 / (1.0 + rate), 1.0 / (1.0 + rate)),
        };
        for &tree in dropped {
            trees[tree].weight *= factor;
        }
        weight
    }

    /// Recomputes the weights of `trees` by replaying each round's drops. The first tree belongs to `first_round`.
    pub fn restore(self, trees: &mut [Tree], first_round: usize, trees_per_round: usize) {
        for (round, start) in (first_round..).zip((0..trees.len()).step_by(trees_per_round)) {
            let (earlier, new) = trees[..start + trees_per_round].split_at_mut(start);
            let weight =
                self.reweigh(earlier, &self.dropped(round, &*earlier), self.0.learning_rate_of(round));
            for tree in new {
                tree.weight = weight;
            }
        }
    }
}
