//! The boosting loop.
//!
//! A round's training metrics come from the sweep that also begins the next round, so a run of
//! `n` rounds of depth `d` takes `n × d + 1` sweeps.

use std::ops::ControlFlow;

use arrowwood_kernels::histogram::Scale;
use arrowwood_spill::Reservation;

use super::checkpoint::Checkpoint;
use super::dart::Dropout;
use super::resketch::Resketch;
use super::{Round, RoundCallback, Settings, scale};
use crate::Result;
use crate::context::Context;
use crate::device::{Backend, Custom, RoundPlan, Turn};
use crate::grow::{Grower, Grown, Limits};
use crate::metric::{Measure, Metric};
use crate::model::{Curve, RoundShape, Tree};
use crate::objective::Ranker;

/// Everything that the finished rounds have produced.
#[derive(Debug)]
pub(super) struct Progress {
    pub trees: Vec<Tree>,
    /// For the training rows and then each evaluation set, each metric.
    pub curves: Vec<Curve>,
    /// For each round and lane, what sets the next round's scale.
    pub magnitudes: Vec<Vec<[f64; 2]>>,
    /// For each round, the biases of unbiased ranking that the next one uses.
    pub biases: Vec<Vec<[f64; 2]>>,
    /// With early stopping: the patience, and whether the last curve should rise.
    watch: Option<(usize, bool)>,
    /// The index and score of the best round so far.
    pub best: Option<(usize, f64)>,
    memory: Reservation,
}

/// One round's part of a [`Progress`].
#[derive(Debug)]
pub(super) struct Finished {
    pub trees: Vec<Tree>,
    /// One for each curve.
    pub values: Vec<f64>,
    pub magnitudes: Vec<[f64; 2]>,
    pub biases: Vec<[f64; 2]>,
}

impl Progress {
    pub fn new(
        context: &Context,
        sets: &[&str],
        metrics: &[Metric],
        custom: &Custom,
        patience: Option<usize>,
    ) -> Self {
        let curve = |set: &str, metric: &Metric| Curve {
            set: set.into(),
            metric: if let Metric::Custom(at, _) = metric {
                custom.metrics[*at].name()
            } else {
                metric.to_string()
            },
            values: Vec::new(),
        };
        Self {
            trees: Vec::new(),
            curves: sets.iter().flat_map(|set| metrics.iter().map(|metric| curve(set, metric))).collect(),
            magnitudes: Vec::new(),
            biases: Vec::new(),
            watch: patience.zip(metrics.last().map(|metric| metric.higher_is_better())),
            best: None,
            memory: context.store.budget().nothing(),
        }
    }

    pub fn rounds(&self) -> usize {
        self.magnitudes.len()
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    pub fn push(&mut self, context: &Context, round: Finished) -> Result<()> {
        // A value is here, in the stats, and in the model as text.
        let size = round.trees.iter().map(|tree| tree.size() + 16).sum::<usize>()
            + 96 * (round.values.len() + 2)
            + size_of_val(&round.biases[..]);
        self.memory.absorb(context.store.reserve("the model", size)?);
        if let (Some((_, rising)), Some(&value)) = (self.watch, round.values.last())
            && self.improves(value, rising)
        {
            self.best = Some((self.rounds(), value));
        }
        self.curves.iter_mut().zip(round.values).for_each(|(curve, value)| curve.values.push(value));
        self.trees.extend(round.trees);
        self.magnitudes.push(round.magnitudes);
        self.biases.push(round.biases);
        Ok(())
    }

    fn improves(&self, value: f64, rising: bool) -> bool {
        self.best.is_none_or(|(_, best)| if rising { value > best } else { value < best })
    }

    /// Whether early stopping has ended the run.
    pub fn has_stalled(&self) -> bool {
        self.watch.zip(self.best).is_some_and(|((patience, _), (best, _))| self.rounds() > best + patience)
    }

    /// Whether it will have, after one more round that scores `value`.
    fn will_stall(&self, value: Option<f64>) -> bool {
        let (Some((patience, rising)), Some((best, _)), Some(value)) = (self.watch, self.best, value) else {
            return false;
        };
        !self.improves(value, rising) && self.rounds() >= best + patience
    }
}

pub(super) struct Booster<'a> {
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub metrics: &'a [Metric],
    pub limits: &'a Limits,
    pub shape: RoundShape,
    /// The rounds to end with.
    pub rounds: usize,
    /// The trees whose leaves are fitted anew, and the bins of their thresholds, if none are grown.
    pub refreshed: Option<(&'a [Tree], &'a [crate::sketch::Bins])>,
    /// The rounds of the model that is being continued.
    pub first_round: usize,
    pub ranker: Option<&'a Ranker>,
    /// Those of the first round, before any sampling.
    pub first_magnitudes: Vec<[f64; 2]>,
    pub resketch: Option<Resketch<'a>>,
    pub checkpoint: Option<&'a mut Checkpoint>,
    pub on_round: Option<RoundCallback<'a>>,
}

impl Booster<'_> {
    /// Adds rounds to `progress` until there are enough, it stalls, or the callback says to stop.
    pub fn run<B: Backend>(mut self, backend: &mut B, progress: &mut Progress) -> Result<()> {
        let Self { context, settings, limits, shape, first_round, rounds, .. } = self;
        let (pool, dropout) = (context.pool(), Dropout(&settings.params));
        dropout.restore(&mut progress.trees, first_round, shape.trees());
        if progress.rounds() >= rounds || progress.has_stalled() {
            return Ok(());
        }
        let scales_for =
            |magnitudes: &[[f64; 2]]| magnitudes.iter().map(scale::for_magnitudes).collect::<Vec<Scale>>();
        let plan_for = |round, magnitudes: &[[f64; 2]]| RoundPlan {
            round,
            shape,
            scales: scales_for(magnitudes),
            features: (0..shape.trees()).map(|tree| limits.of_tree(round, tree)).collect(),
        };
        let mut plan = plan_for(
            first_round + progress.rounds(),
            progress.magnitudes.last().unwrap_or(&self.first_magnitudes),
        );
        context.progress("boosting", progress.rounds() as u64, Some(rounds as u64));
        self.ranker.zip(progress.biases.last()).inspect(|(ranker, biases)| ranker.restore_biases(biases));
        let mut dropped = dropout.dropped(plan.round, &progress.trees);
        let mut turn = pool.install(|| {
            replay(context, backend, &progress.trees, &dropped)?;
            backend.turn(&[], Some(&plan))
        })?;
        let mut warned = vec![false; progress.curves.len()];
        loop {
            let Turn { magnitudes, mut roots, .. } = turn;
            if !magnitudes.as_flattened().iter().all(|magnitude| magnitude.is_finite()) {
                bail!(
                    Data,
                    "the gradients overflowed in round {}; lower `eta`, or scale the labels or weights down",
                    progress.rounds() + 1
                );
            }
            if !plan.scales.iter().zip(&magnitudes).all(|(used, magnitudes)| scale::suits(used, magnitudes)) {
                plan.scales = scales_for(&magnitudes);
                roots.clear();
            }
            let biases = self.ranker.map_or(Ok(Vec::new()), |ranker| ranker.update_biases(context.team()))?;
            let (trees, measures, last);
            (trees, measures, last, turn) = pool.install(|| {
                if let Some(resketch) = self.resketch {
                    resketch.run(context, backend, &plan, std::mem::take(&mut roots))?;
                }
                let grower = Grower::new(context, backend, &settings.params, limits, &plan);
                let Grown { mut trees, mut drafts, memory: _memory } = match self.refreshed {
                    Some((old, bins)) => {
                        grower.refresh(&old[progress.trees.len()..][..shape.trees()], bins, roots)?
                    }
                    None => grower.grow(roots)?,
                };
                if !dropped.is_empty() {
                    let weight = dropout.reweigh(&mut progress.trees, &dropped);
                    trees.iter_mut().chain(&mut drafts).for_each(|tree| tree.weight = weight);
                    backend.restart()?;
                    replay(context, backend, &progress.trees, &[])?;
                }
                let validated = backend.validate(&trees)?.concat();
                let last = progress.rounds() + 1 == rounds
                    || progress.will_stall(validated.last().map(|last| last.value));
                plan = plan_for(plan.round + 1, &magnitudes);
                // The new trees may be dropped too.
                let earlier = progress.trees.len();
                progress.trees.append(&mut trees);
                dropped = if last { Vec::new() } else { dropout.dropped(plan.round, &progress.trees) };
                let turned = next_turn(
                    context,
                    backend,
                    (&drafts, &progress.trees, &dropped),
                    (!last).then_some(&plan),
                );
                let (trees, turn) = (progress.trees.split_off(earlier), turned?);
                Ok::<_, crate::Error>((trees, [&turn.metrics[..], &validated].concat(), last, turn))
            })?;
            self.check(&measures, progress, &mut warned)?;
            progress.push(
                context,
                Finished {
                    trees,
                    values: measures.iter().map(|measure| measure.value).collect(),
                    magnitudes,
                    biases,
                },
            )?;
            if let Some(checkpoint) = &mut self.checkpoint {
                checkpoint.catch_up(progress)?;
            }
            context.progress("boosting", progress.rounds() as u64, Some(rounds as u64));
            let round = Round { number: progress.rounds(), curves: &progress.curves };
            let stops =
                self.on_round.as_mut().map(|callback| callback(&round)) == Some(ControlFlow::Break(()));
            if !context.team().is_alone() {
                // A callback that has failed must fail the other workers even after the last round.
                context.check_cancelled()?;
            }
            if last || context.team().end_round(stops)? {
                return Ok(());
            }
        }
    }

    /// Warns once of each doubtful metric, and refuses to stop early on one that is undefined.
    fn check(&self, measures: &[Measure], progress: &Progress, warned: &mut [bool]) -> Result<()> {
        let all = measures.iter().zip(self.metrics.iter().cycle()).zip(progress.curves.iter().zip(warned));
        for (at, ((measure, &metric), (curve, warned))) in all.enumerate() {
            let Some(caveat) = measure.caveat(metric, &curve.metric) else { continue };
            if measure.value.is_nan() && at + 1 == measures.len() && progress.watch.is_some() {
                bail!(
                    Data,
                    "on the {} rows, {caveat}; early stopping needs other rows or another metric",
                    curve.set
                );
            }
            if !std::mem::replace(warned, true) {
                self.context.warn(&format!("on the {} rows, {caveat}", curve.set));
            }
        }
        Ok(())
    }
}

/// Finishes `drafts`, the newest of `trees`, and begins the `next` round without the `dropped` ones.
fn next_turn<B: Backend>(
    context: &Context,
    backend: &mut B,
    (drafts, trees, dropped): (&[Tree], &[Tree], &[usize]),
    next: Option<&RoundPlan>,
) -> Result<Turn<B::Histogram>> {
    let turn = backend.turn(drafts, next.filter(|_| dropped.is_empty()))?;
    if dropped.is_empty() {
        return Ok(turn);
    }
    backend.restart()?;
    replay(context, backend, trees, dropped)?;
    Ok(Turn { metrics: turn.metrics, ..backend.turn(&[], next)? })
}

/// Adds all `trees` but the `dropped` ones to the margins, as many in a sweep as there is room to route.
fn replay(context: &Context, backend: &mut impl Backend, trees: &[Tree], dropped: &[usize]) -> Result<()> {
    let kept: Vec<&Tree> = (0..trees.len())
        .filter(|tree| dropped.binary_search(tree).is_err())
        .map(|tree| &trees[tree])
        .collect();
    in_batches(context, &kept, |trees| backend.replay(trees))
}

/// Calls `route` with runs of `trees` whose routes fit the budget.
pub(super) fn in_batches(
    context: &Context,
    mut trees: &[&Tree],
    mut route: impl FnMut(&[&Tree]) -> Result<()>,
) -> Result<()> {
    while !trees.is_empty() {
        let sizes = trees.iter().scan(0, |bytes, tree| {
            *bytes += 2 * tree.size() + 64 * tree.nodes.len();
            Some(*bytes)
        });
        let room = context.store.reservable() / 2;
        let (count, bytes) = (1..)
            .zip(sizes)
            .take_while(|&(count, bytes)| count == 1 || bytes <= room)
            .last()
            .unwrap_or_default();
        let _memory = context.store.reserve("the earlier trees", bytes)?;
        route(&trees[..count])?;
        trees = &trees[count..];
    }
    Ok(())
}
