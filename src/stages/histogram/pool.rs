//! Histograms, and the pool that reuses their memory.

use std::ops::{Deref, DerefMut};

use arrowwood_kernels::histogram::GradientSum;

use super::memory;
use crate::Result;
use crate::base::MIB;
use crate::runtime::Context;
use crate::stages::buffer_pool::{BufferPool, PooledBuffer};
use crate::stages::pages::Layout;

/// Small histograms are allocated together, in slabs of up to this size.
const SLAB_BYTES: usize = 4 * MIB;

/// The bins of one node. They are ordered by block, within a block by output, and then by feature.
pub(crate) struct Histogram {
    buffer: PooledBuffer,
    /// The number of bins in use. The buffer may be larger.
    len: usize,
}

impl Deref for Histogram {
    type Target = [GradientSum];

    fn deref(&self) -> &[GradientSum] {
        &bytemuck::cast_slice(&self.buffer)[..self.len]
    }
}

impl DerefMut for Histogram {
    fn deref_mut(&mut self) -> &mut [GradientSum] {
        &mut bytemuck::cast_slice_mut(&mut self.buffer)[..self.len]
    }
}

/// Hands out histograms. It reserves their memory when they are first needed, and reuses it when they are dropped.
pub(crate) struct HistogramPool {
    /// The number of histograms that the plan allows at one time.
    pub capacity: usize,
    /// The size of one histogram's bins.
    buffer_bytes: usize,
    /// What one histogram takes from the budget, which includes its bookkeeping.
    reserved_bytes: usize,
    allocated: usize,
    idle: BufferPool,
}

impl HistogramPool {
    /// A pool for trees of `width` outputs, and for layouts of up to so many bins and blocks.
    pub fn new(bins: usize, blocks: usize, width: usize, capacity: usize) -> Self {
        Self {
            capacity,
            buffer_bytes: memory::bin_bytes(bins, width),
            reserved_bytes: memory::histogram_bytes(bins, blocks, width),
            allocated: 0,
            idle: BufferPool::default(),
        }
    }

    /// The memory that the pool takes at its full capacity.
    pub fn max_bytes(&self) -> usize {
        self.capacity * self.reserved_bytes
    }

    /// Makes sure that so many histograms can be taken without reserving more memory.
    pub fn prepare(&mut self, context: &Context, wanted: usize) -> Result<()> {
        while self.idle.idle_count() < wanted {
            let count =
                (SLAB_BYTES / self.buffer_bytes).min(self.capacity.saturating_sub(self.allocated)).max(1);
            let memory = context.store.reserve("the histograms", count * self.reserved_bytes)?;
            self.idle.allocate(count, self.buffer_bytes, memory)?;
            self.allocated += count;
        }
        Ok(())
    }

    /// Returns `count` histograms of `len` bins. The bins are not cleared.
    pub fn take(&mut self, context: &Context, count: usize, len: usize) -> Result<Vec<Histogram>> {
        self.prepare(context, count)?;
        let take = |_| Histogram { buffer: self.idle.acquire().expect("so many are idle"), len };
        Ok((0..count).map(take).collect())
    }
}

/// Splits a histogram by block. Each part holds that block's bins for all the outputs.
pub(crate) fn segments<'a>(
    mut bins: &'a mut [GradientSum],
    layout: &'a Layout,
) -> impl Iterator<Item = &'a mut [GradientSum]> {
    let width = bins.len() / layout.bins();
    layout.blocks.iter().filter_map(move |block| bins.split_off_mut(..width * block.bins.len()))
}
