//! A pool of reusable buffers, for histograms and for gathered rows.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use arrowwood_spill::{Region, Reservation};

use crate::Result;
use crate::base::locks::lock;

/// The idle buffers of one size. Clones share the same buffers.
#[derive(Clone, Default)]
pub(crate) struct BufferPool(Arc<Mutex<VecDeque<Region>>>);

/// A buffer that returns to its pool when dropped. Its first contents are whatever the last user left.
pub(crate) struct PooledBuffer {
    /// `None` only while the buffer is being dropped.
    region: Option<Region>,
    pool: BufferPool,
}

impl BufferPool {
    /// Allocates `count` buffers of `bytes` each, which must be a whole number of cache lines.
    pub fn allocate(&self, count: usize, bytes: usize, memory: Reservation) -> Result<()> {
        let mut slab = Region::new(count * bytes, vec![memory])?;
        // New buffers are taken last, because the system gives them memory only once they are written.
        let mut idle = lock(&self.0);
        for buffer in (0..count).map_while(|_| slab.take(bytes)) {
            idle.push_front(buffer);
        }
        Ok(())
    }

    pub fn idle_count(&self) -> usize {
        lock(&self.0).len()
    }

    /// Takes the buffer that was returned last, which is the likeliest to be in cache, or `None` if all are in use.
    pub fn acquire(&self) -> Option<PooledBuffer> {
        let region = lock(&self.0).pop_back()?;
        Some(PooledBuffer { region: Some(region), pool: self.clone() })
    }
}

impl Deref for PooledBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.region.as_deref().unwrap_or_default()
    }
}

impl DerefMut for PooledBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.region.as_deref_mut().unwrap_or_default()
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let Some(region) = self.region.take() {
            lock(&self.pool.0).push_back(region);
        }
    }
}
