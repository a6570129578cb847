//! Refuses a budget that is too small, and names one that is enough.
//!
//! A job starts in any budget in which it may succeed. A refusal advises a budget in which it must succeed: one that
//! allows for the largest trees that the parameters permit, and for enough histograms not to be slow.

use arrowwood_spill::ByteSize;

use super::MemoryEstimate;
use super::boosting::MIN_HISTOGRAMS;
use super::divide::{HISTOGRAMS_DIVISOR, QUARTERS_FOR_TREES};
use super::trees::LIKELY_MAX_NODES;
use crate::Result;
use crate::runtime::{Allowance, Context};

/// An advised budget has enough histograms for the deepest level to take about this many sweeps.
const MAX_SWEEPS_PER_LEVEL: usize = 16;

impl MemoryEstimate {
    /// Refuses the job unless it fits beside what is already reserved.
    pub fn check(&self, context: &Context) -> Result<()> {
        let held = context.allowance.available - context.store.reservable();
        self.check_beside(context, |_| held)
    }

    /// Refuses the job unless it can start beside `held(allowance)` bytes.
    ///
    /// The refusal, and any later error of memory, advises a budget in which the job can finish.
    pub fn check_beside(&self, context: &Context, held: impl Fn(Allowance) -> usize) -> Result<()> {
        let to_start = |allowance| self.min_bytes(allowance).saturating_add(held(allowance));
        let to_finish = |allowance| self.sufficient_bytes(allowance).saturating_add(held(allowance));
        let sufficient = context.budget_for(to_finish);
        context.set_sufficient_budget(sufficient);
        if to_start(context.allowance) <= context.allowance.available {
            return Ok(());
        }
        let refusal = context.refusal("this job", to_finish);
        let lowest = context.budget_for(to_start);
        if lowest == sufficient {
            return Err(refusal);
        }
        Err(refusal.and(format_args!(
            "it can start in {}, but may then be slow or run short",
            ByteSize::from(lowest)
        )))
    }

    /// The memory in which the job finishes without many more sweeps, and in which its model scores.
    pub(super) fn sufficient_bytes(&self, allowance: Allowance) -> usize {
        // The trees and the histograms each get only a share of the spare memory, so their needs are scaled up by it.
        let trees = (self.max_tree_bytes(allowance) / QUARTERS_FOR_TREES).saturating_mul(4);
        let deepest_level = self.max_histograms().min(LIKELY_MAX_NODES * self.round().trees());
        let more_histograms = (deepest_level / MAX_SWEEPS_PER_LEVEL).saturating_sub(MIN_HISTOGRAMS);
        let histograms = HISTOGRAMS_DIVISOR * more_histograms * self.node_histogram_bytes();
        let training = (self.min_bytes(allowance) + histograms)
            .saturating_add(trees.saturating_sub(self.likely_tree_bytes(allowance)));
        let preparing = self.preparing_bytes(allowance, self.layout.at_worst());
        training
            .max(preparing.saturating_add(self.bytes_held_throughout(allowance)))
            .max(self.max_scoring_bytes())
    }
}
