//! The memory of histograms.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use arrowwood_kernels::histogram::Bin;
use arrowwood_spill::{Region, Reservation};

use crate::Result;
use crate::context::{Context, MIB, lock};
use crate::pages::Layout;

/// One node's bins: block after block, and within a block output after output. Dropping it returns it to its pool.
pub(crate) struct Histogram {
    bytes: Option<Region>,
    /// The bins in use.
    len: usize,
    idle: Arc<Mutex<Vec<Region>>>,
}

impl Deref for Histogram {
    type Target = [Bin];

    fn deref(&self) -> &[Bin] {
        self.bytes.as_deref().map_or(&[], |bytes| &bytemuck::cast_slice(bytes)[..self.len])
    }
}

impl DerefMut for Histogram {
    fn deref_mut(&mut self) -> &mut [Bin] {
        self.bytes.as_deref_mut().map_or(&mut [], |bytes| &mut bytemuck::cast_slice_mut(bytes)[..self.len])
    }
}

impl Drop for Histogram {
    fn drop(&mut self) {
        lock(&self.idle).extend(self.bytes.take());
    }
}

/// Histograms up to a capacity, taken from the budget when they are first needed.
pub(crate) struct Pool {
    pub capacity: usize,
    bytes: usize,
    cost: usize,
    made: usize,
    idle: Arc<Mutex<Vec<Region>>>,
}

impl Pool {
    /// The memory for a histogram and for the tasks that work on it.
    pub fn cost(bins: usize, blocks: usize, width: usize) -> usize {
        width * (bins.next_multiple_of(4) * size_of::<Bin>() + 320 * blocks) + 512
    }

    /// For layouts of up to so many bins and blocks.
    pub fn new(bins: usize, blocks: usize, width: usize, capacity: usize) -> Self {
        let (bytes, cost) =
            (width * bins.next_multiple_of(4) * size_of::<Bin>(), Self::cost(bins, blocks, width));
        Self { capacity, bytes, cost, made: 0, idle: Arc::default() }
    }

    pub fn most_bytes(&self) -> usize {
        self.capacity * self.cost
    }

    /// A histogram of `len` bins, with anything in it.
    pub fn take(&mut self, context: &Context, len: usize) -> Result<Histogram> {
        if lock(&self.idle).is_empty() {
            let count = (4 * MIB / self.bytes).min(self.capacity.saturating_sub(self.made)).max(1);
            let memory: Reservation = context.store.reserve("the histograms", count * self.cost)?;
            let mut slab = Region::new(count * self.bytes, vec![memory])?;
            lock(&self.idle).extend(std::iter::from_fn(|| slab.take(self.bytes)));
            self.made += count;
        }
        Ok(Histogram { bytes: lock(&self.idle).pop(), len, idle: self.idle.clone() })
    }
}

/// Splits a histogram by block.
pub(crate) fn segments<'a>(
    mut bins: &'a mut [Bin],
    layout: &'a Layout,
) -> impl Iterator<Item = &'a mut [Bin]> {
    let width = bins.len() / layout.bins();
    layout.blocks.iter().filter_map(move |block| bins.split_off_mut(..width * block.bins.len()))
}
