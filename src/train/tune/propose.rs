//! Chooses the next trial from the earlier ones.
//!
//! The first trial takes each dimension's start, and the next few are drawn from the whole space. Each later one changes
//! the best so far: it either moves the parameters, or leaves out one more feature or takes one back. Every draw comes
//! from the seed and the trial's number, so a search that is resumed goes on as it would have.

use std::collections::BTreeMap;

use super::Trial;
use super::space::Space;
use crate::base::random::RandomStream;

/// The trials after the first that are drawn from the whole space.
const RANDOM_TRIALS: usize = 4;
/// After those, one trial in so many changes the features.
const TRIALS_PER_SUBSET: usize = 3;
/// A move goes on from another trial past the best one, by this share of the way between them.
const STEP_AWAY: f64 = 0.4;
/// A move also adds noise of at most this share of each range.
const MAX_NOISE: f64 = 0.25;
/// If so many moves only repeat earlier trials, draws from the whole space follow, and after as many again the search ends.
const MAX_ATTEMPTS: u64 = 500;

/// The parameters and the features of a trial.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Proposal {
    pub params: BTreeMap<String, String>,
    pub drop: Vec<String>,
}

pub(super) struct Proposer<'a> {
    pub space: &'a Space,
    pub draws: RandomStream,
    /// The number of features that a trial may leave out at most.
    pub max_dropped: usize,
}

impl Proposer<'_> {
    /// A trial that is not among the `earlier` ones, or `None` if there seems to be none.
    pub fn next(&self, earlier: &[Trial], best: Option<&Trial>) -> Option<Proposal> {
        let Some(best) = best else {
            let params = self.space.dimensions.iter().map(|it| (it.name.into(), it.start.clone()));
            return Some(Proposal { params: params.collect(), drop: Vec::new() });
        };
        let is_new =
            |new: &Proposal| !earlier.iter().any(|old| old.params == new.params && old.drop == new.drop);
        let draws = self.draws.child(earlier.len() as u64);
        let is_early = earlier.len() <= RANDOM_TRIALS;
        let other_params = || {
            let attempt = |number: u64| match draws.child(number) {
                draws if is_early || number >= MAX_ATTEMPTS => {
                    self.at(best, |index| draws.uniform(index as u64))
                }
                draws => self.moved(best, earlier, draws),
            };
            (0..2 * MAX_ATTEMPTS).map(attempt).find(is_new)
        };
        let other_subset = || self.subsets(best, earlier).find(is_new);
        if !is_early && (earlier.len() - RANDOM_TRIALS).is_multiple_of(TRIALS_PER_SUBSET) {
            other_subset().or_else(other_params)
        } else {
            other_params().or_else(other_subset)
        }
    }

    /// The features of `best`, with the parameters at `position(index)` in each dimension.
    fn at(&self, best: &Trial, position: impl Fn(usize) -> f64) -> Proposal {
        let values = self
            .space
            .dimensions
            .iter()
            .enumerate()
            .map(|(index, it)| (it.name.into(), it.value_at(position(index))));
        Proposal { params: values.collect(), drop: best.drop.clone() }
    }

    fn moved(&self, best: &Trial, earlier: &[Trial], draws: RandomStream) -> Proposal {
        let worse = &earlier[(draws.uniform(u64::MAX) * earlier.len() as f64) as usize];
        self.at(best, |index| {
            let dimension = &self.space.dimensions[index];
            let position = |trial: &Trial| {
                trial.params.get(dimension.name).and_then(|value| dimension.position_of(value))
            };
            let [best, worse] = [best, worse].map(|trial| position(trial).unwrap_or(0.5));
            // The difference of two uniform draws is likeliest to be small.
            let noise = MAX_NOISE * (draws.uniform(2 * index as u64) - draws.uniform(2 * index as u64 + 1));
            best + STEP_AWAY * (best - worse) + noise
        })
    }

    /// `best` with each optional feature in turn left out or taken back. Those that have been left out least come first.
    fn subsets(&self, best: &Trial, earlier: &[Trial]) -> impl Iterator<Item = Proposal> {
        let mut features = Vec::from_iter(&self.space.optional);
        features.sort_by_cached_key(|feature| {
            earlier.iter().filter(|trial| trial.drop.contains(feature)).count()
        });
        let toggled = |feature: &String| {
            let mut drop = best.drop.clone();
            match drop.binary_search(feature) {
                Ok(index) => _ = drop.remove(index),
                Err(index) => drop.insert(index, feature.clone()),
            }
            Proposal { params: best.params.clone(), drop }
        };
        features.into_iter().map(toggled).filter(|proposal| proposal.drop.len() <= self.max_dropped)
    }
}
