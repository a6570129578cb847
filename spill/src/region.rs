//! Memory that comes straight from the system and goes straight back.
//!
//! The allocator keeps what is freed, which a hard budget cannot allow for large buffers. Mapping
//! also lets the kernel use huge pages.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};

use crate::{Error, Reservation, Result};

/// Regions start on a cache line.
pub(crate) const ALIGN: usize = 64;

#[derive(Debug)]
struct Slab {
    map: MmapRaw,
    _reservations: Vec<Reservation>,
}

/// Sole ownership of part of a zeroed mapping, which is released with its last part.
#[derive(Debug)]
pub struct Region {
    slab: Arc<Slab>,
    start: usize,
    len: usize,
}

impl Region {
    /// Maps `len` bytes. They take memory only once touched; `reservations` are held while they exist.
    pub fn new(len: usize, reservations: Vec<Reservation>) -> Result<Self> {
        let map = MmapOptions::new()
            .len(len)
            .map_anon()
            .map_err(|source| Error::OutOfMemory { size: len.into(), source })?;
        // Only a hint: without huge pages everything works, a little slower.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { slab: Arc::new(Slab { map: map.into(), _reservations: reservations }), start: 0, len })
    }

    /// Splits off the first `len` bytes, if there are that many.
    pub fn take(&mut self, len: usize) -> Option<Self> {
        (len <= self.len).then(|| {
            let taken = Self { slab: self.slab.clone(), start: self.start, len };
            let skipped = len.next_multiple_of(ALIGN).min(self.len);
            self.start += skipped;
            self.len -= skipped;
            taken
        })
    }
}

impl Deref for Region {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is inside the mapping, which `slab` keeps alive, and regions never overlap.
        unsafe { std::slice::from_raw_parts(self.slab.map.as_ptr().add(self.start), self.len) }
    }
}

impl DerefMut for Region {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`; no other region has these bytes, and `self` is borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.slab.map.as_mut_ptr().add(self.start), self.len) }
    }
}
