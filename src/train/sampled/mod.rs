//! Sampled boosting: each round's trees grow on a weighted sample, and one sweep over all the rows serves a block of
//! rounds.
//!
//! ```text
//!   ┌─► for each round: add the block's earlier trees to its sample, and grow on that with the ordinary grower
//!   │                                             │ the block's trees
//!   │                                             ▼
//!   └── sweep: add them to all the margins, check the fall in the loss, and draw the next block's samples
//! ```
//!
//! [`rule`] sizes the samples and judges each block, [`draw`] chooses the rows, [`fall`] measures the loss, and
//! [`sweep`] runs those two over pages. [`block`] has the loop above. The backend holds only the evaluation sets and one
//! sample at a time.

mod block;
mod draw;
mod fall;
mod rule;
mod sweep;

use serde::{Deserialize, Serialize};

pub(super) use self::block::boost_on_samples;
pub(super) use self::rule::{BlockPlan, MAX_BLOCK_ROUNDS, SizeRule};
pub(super) use self::sweep::SweepPlan;
use super::Stats;
use super::job::Job;
use crate::loss::objective::Objective;
use crate::params::TreeMethod;
use crate::{Params, Result};

/// A `hist` job gets a hint if its samples would have at most one row in this many.
const HINT_DIVISOR: u64 = 4;

/// What is kept of a round whose trees grew on a sample. Checkpoints store it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SampleRecord {
    /// The rows that the sample had, over all the workers.
    pub rows: u64,
    /// The block that the following round is in, or `None` if that round sees all the rows.
    pub next: Option<BlockPlan>,
}

impl SampleRecord {
    /// The memory of a record in a vector that doubles as it grows.
    pub fn bytes(&self) -> usize {
        let of_plan = |plan: &BlockPlan| size_of_val(&plan.spreads[..]) + size_of_val(&plan.magnitudes[..]);
        2 * size_of::<Self>() + self.next.as_ref().map_or(0, of_plan)
    }

    /// Whether the record can be that of the round that follows so many `rounds`, in a job with so many `outputs`.
    pub fn fits(&self, rounds: usize, outputs: usize) -> bool {
        self.next.as_ref().is_none_or(|plan| {
            (1..=MAX_BLOCK_ROUNDS).contains(&plan.rounds)
                && (rounds + 1).checked_sub(plan.first_round).is_some_and(|done| done < plan.rounds)
                && plan.rows > 0
                && [plan.spreads.len(), plan.magnitudes.len()] == [outputs; 2]
        })
    }
}

/// The first of these parameters that cannot be sampled soundly: its name, the reason, and the remedy.
fn obstacle(params: &Params) -> Option<[&'static str; 3]> {
    let use_hist = "use `tree_method=hist`";
    let obstacles = [
        (params.subsample < 1.0, ["`subsample`", "it draws its own rows", "set `subsample=1`"]),
        (
            params.rate_drop > 0.0 || params.one_drop,
            ["DART (`rate_drop`, `one_drop`)", "each round would change every row's margin", use_hist],
        ),
        (
            params.objective == Some(Objective::Cox),
            ["`survival:cox`", "a row's gradient depends on all the later rows", use_hist],
        ),
        (
            params.lambdarank_unbiased,
            ["`lambdarank_unbiased`", "the biases of the positions come from all the groups", use_hist],
        ),
    ];
    obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
}

/// From this many rows on, `auto` and the default space of a search grow trees on samples.
pub(super) const WORTHWHILE_ROWS: u64 = 500_000;

/// Whether a job with these parameters could sample.
pub(super) fn is_possible(params: &Params) -> bool {
    obstacle(params).is_none()
}

/// Refuses what cannot be sampled soundly, and a size for samples that are never drawn.
pub(super) fn check(params: &Params) -> Result<()> {
    if params.sample_rows.is_some() && params.has_no_effect("sample_rows") {
        bail!(Usage, "`sample_rows` only steers `tree_method=sampled`; add that, or leave it out");
    }
    match obstacle(params) {
        Some([name, reason, remedy]) if params.samples() => {
            bail!(Usage, "`tree_method=sampled` cannot be used with {name}, because {reason}; {remedy}")
        }
        _ => Ok(()),
    }
}

/// Tells the user what sampling has saved, or after a large `hist` job, that sampling would save time.
pub(super) fn report(job: &Job<'_>, rule: &SizeRule, rounds: usize, stats: &Stats) {
    let params = &job.settings.params;
    if stats.sample_rows.iter().any(|&rows| rows < rule.all_rows) {
        let mean = stats.sample_rows.iter().sum::<u64>() / stats.sample_rows.len() as u64;
        let seen = share_of(mean, rule);
        job.context.note(&format!("a tree saw {seen} on average, and {} sweeps were made", stats.sweeps));
    } else if params.tree_method == TreeMethod::Hist
        && !params.refreshes()
        && is_possible(params)
        // The gradients of ranking take most of its time, and a sweep computes them three times.
        && !job.labels.task.objective.ranks()
        && rounds >= MAX_BLOCK_ROUNDS
        && rule.assumed_size(rounds / 2) <= rule.all_rows / HINT_DIVISOR
    {
        job.context
            .note("hint: on this many rows, `tree_method=sampled` is likely to be several times as fast");
    }
}

/// Describes a number of rows with its share of all, such as `250000 rows (1.2%)`.
fn share_of(rows: u64, rule: &SizeRule) -> String {
    let percent = 100.0 * rows as f64 / rule.all_rows as f64;
    let decimals = if percent < 0.1 { 3 } else { 1 };
    format!("{rows} rows ({percent:.decimals$}%)")
}
