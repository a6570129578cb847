//! Summing across the workers of one job.

use crate::Result;

/// The workers that train one model, each on its own rows.
pub(crate) trait Collective: Send + Sync {
    #[cfg(feature = "cuda")]
    fn workers(&self) -> usize;

    /// Replaces `values` by their sums over all workers. Integers make the order immaterial.
    fn allreduce(&self, values: &mut [i64]) -> Result<()>;
}

/// One machine: its sums are already the whole.
pub(crate) struct Alone;

impl Collective for Alone {
    #[cfg(feature = "cuda")]
    fn workers(&self) -> usize {
        1
    }

    fn allreduce(&self, _values: &mut [i64]) -> Result<()> {
        Ok(())
    }
}
