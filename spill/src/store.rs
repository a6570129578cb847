//! Deciding which blobs stay in memory.
//!
//! Training reads its pages in a cycle, so a least-recently-used cache that is too small would never score a
//! hit. Instead the first blobs to arrive are pinned in memory, and the last to arrive are the first to be
//! spilled.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::blob::{Entry, Location};
use crate::disk::{Extent, SpillFile};
use crate::region::{Mapping, SpareMappings};
use crate::{Blob, Budget, Region, Reservation, Result};

/// A blob's priority for memory, from lowest to highest. A blob may spill those of lower tiers to make space
/// for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Small, long-lived blobs that are seldom read. They have their own tier so that they do not keep a slab
    /// of short-lived blobs alive.
    Record,
    /// Raw input, which is read a few times and then dropped.
    Raw,
    /// Gradient-index pages, which are read in every sweep.
    Page,
    /// Pages of rows that were drawn from other pages, and are read more often than those.
    Sample,
    /// Row state, which is read and written in every sweep.
    State,
    /// One round's copy of the rows that it uses, which sweeps read and write in place of the full data.
    RoundCopy,
}

/// A store of blobs under a memory budget. Those that do not fit are striped over the spill folders. Clones
/// share everything.
#[derive(Clone, Debug)]
pub struct Store(Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    budget: Budget,
    /// Each spill folder, and its file once that has been created.
    folders: Vec<(PathBuf, Mutex<Option<Arc<SpillFile>>>)>,
    next_folder: AtomicUsize,
    spilled_bytes: AtomicU64,
    disk_limit: Mutex<u64>,
    /// A second account, which counts only pinned blobs. It tells how much memory spilling could free.
    pinned: Budget,
    tiers: Mutex<[TierMemory; Tier::RoundCopy as usize + 1]>,
    /// Slabs whose blobs have all been dropped, while a [`Recycling`] exists.
    spares: Mutex<Weak<SpareMappings>>,
    /// The number of live blobs.
    blob_count: AtomicUsize,
    /// Covers [`Store::BYTES_PER_BLOB`] for the largest number of blobs that there has been.
    bookkeeping: Mutex<Reservation>,
}

/// While this exists, the store [keeps freed memory](Store::recycle) for new blobs.
#[derive(Debug)]
pub struct Recycling {
    _spares: Arc<SpareMappings>,
}

/// The memory of one tier.
#[derive(Debug, Default)]
struct TierMemory {
    /// The tier's pinned blobs, oldest first.
    pinned: Vec<Weak<Entry>>,
    /// The unused end of the slab that holds the newest blob.
    unused: Option<Region>,
}

/// Locks `mutex` even if it is poisoned. No panic in this crate leaves the guarded data inconsistent.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// The bookkeeping memory of a blob, including its owner's handle. This is needed even when the blob is on
    /// disk.
    pub const BYTES_PER_BLOB: usize = 240;

    /// Creates a store that spills to `folders` in turn. No file is created until one is needed.
    pub fn new(budget: Budget, folders: Vec<PathBuf>) -> Self {
        assert!(!folders.is_empty());
        Self(Arc::new(Shared {
            folders: folders.into_iter().map(|folder| (folder, Mutex::default())).collect(),
            next_folder: AtomicUsize::new(0),
            spilled_bytes: AtomicU64::new(0),
            disk_limit: Mutex::new(u64::MAX),
            pinned: Budget::new(budget.limit()),
            tiers: Mutex::default(),
            spares: Mutex::default(),
            blob_count: AtomicUsize::new(0),
            bookkeeping: Mutex::new(budget.empty_reservation()),
            budget,
        }))
    }

    /// Makes it an error to have more than `bytes` on disk at one time.
    pub fn limit_disk(&self, bytes: u64) {
        *lock(&self.0.disk_limit) = bytes;
    }

    /// Keeps freed memory for new blobs, until the result is dropped. This is for work that replaces its blobs over and
    /// over, since the system takes longer to clear a fresh page than it takes to fill it. The memory still counts in
    /// the budget, and is the first to be given up.
    pub fn recycle(&self) -> Recycling {
        let mut current = lock(&self.0.spares);
        let spares = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&spares);
        Recycling { _spares: spares }
    }

    /// Takes a spare slab of at least `len` bytes.
    fn take_spare(&self, len: usize) -> Option<Mapping> {
        let spares = lock(&self.0.spares).upgrade()?;
        let mut spares = lock(&spares);
        let index = spares.iter().rposition(|mapping| mapping.len() >= len)?;
        Some(spares.swap_remove(index))
    }

    /// The budget that blobs and reservations share.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// The spill folders.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.0.folders.iter().map(|(folder, _)| folder)
    }

    /// Creates the spill files now, to learn early that a folder is unusable.
    pub fn open_files(&self) -> Result<()> {
        (0..self.0.folders.len()).try_for_each(|folder| self.0.file(folder).map(drop))
    }

    /// The total disk space that has been allocated to blobs so far, including any that has since been freed.
    pub fn spilled_bytes(&self) -> u64 {
        self.0.spilled_bytes.load(Relaxed)
    }

    /// The most that [`Self::reserve`] could give, by spilling everything.
    pub fn reservable(&self) -> usize {
        self.0.budget.free() + (self.0.pinned.limit() - self.0.pinned.free())
    }

    /// Reserves `bytes`, spilling blobs if that is necessary. If even that is not enough, the error names
    /// `what` as their purpose.
    pub fn reserve(&self, what: &'static str, bytes: usize) -> Result<Reservation> {
        let mut tiers = lock(&self.0.tiers);
        loop {
            if let Ok(reservation) = self.0.budget.reserve(what, bytes) {
                return Ok(reservation);
            }
            if bytes > self.reservable() {
                return Err(self.0.budget.refusal(what, bytes, self.reservable()));
            }
            if self.take_spare(0).is_none() && !spill_one(&mut tiers[..])? {
                return self.0.budget.reserve(what, bytes);
            }
        }
    }

    /// Stores a copy of `bytes`, which consist of `frames` equal parts that can be read separately.
    pub fn put(&self, tier: Tier, bytes: &[u8], frames: usize) -> Result<Blob> {
        assert!(frames > 0 && bytes.len().is_multiple_of(frames));
        let entry = self.new_entry(tier, bytes.len(), frames)?;
        let is_pinned = self.pin(&entry, |_, region| {
            region.copy_from_slice(bytes);
            Ok(())
        })?;
        if !is_pinned {
            *entry.location() = entry.write(bytes, None)?;
        }
        Ok(Blob(entry))
    }

    /// Stores `len` zero bytes, to be [edited](Blob::edit).
    pub fn put_zeroed(&self, tier: Tier, len: usize) -> Result<Blob> {
        let entry = self.new_entry(tier, len, 1)?;
        self.pin(&entry, |_, region| {
            region.ensure_zeroed();
            Ok(())
        })?;
        Ok(Blob(entry))
    }

    /// Brings a spilled blob of one frame back into memory, if the budget now allows it.
    pub fn repin(&self, blob: &Blob) -> Result<()> {
        if blob.is_spilled() {
            assert_eq!(blob.0.frames, 1);
            self.pin(&blob.0, |old, region| {
                blob.read_from(old.clone(), 0).map(|bytes| region.copy_from_slice(&bytes))
            })?;
        }
        Ok(())
    }

    /// Releases the unused end of a tier's newest slab, and forgets the tier's dropped blobs.
    pub fn release_unused(&self, tier: Tier) {
        let tier_memory = &mut lock(&self.0.tiers)[tier as usize];
        tier_memory.unused = None;
        tier_memory.pinned.retain(|entry| entry.strong_count() > 0);
    }

    fn new_entry(&self, tier: Tier, len: usize, frames: usize) -> Result<Arc<Entry>> {
        /// Bookkeeping memory is reserved for this many blobs at a time.
        const BLOBS_PER_RESERVATION: usize = 64;
        let needed = (self.0.blob_count.fetch_add(1, Relaxed) + 1) * Self::BYTES_PER_BLOB;
        let entry = Entry { store: self.0.clone(), tier, len, frames, location: Mutex::new(Location::Blank) };
        let mut bookkeeping = lock(&self.0.bookkeeping);
        if bookkeeping.bytes() < needed {
            bookkeeping
                .absorb(self.reserve("the table of pages", BLOBS_PER_RESERVATION * Self::BYTES_PER_BLOB)?);
        }
        Ok(Arc::new(entry))
    }

    /// Gives `entry` memory, spilling lower tiers if necessary, and calls `fill` with the entry's old location
    /// and its new bytes. Returns false if there is not enough memory.
    fn pin(
        &self,
        entry: &Arc<Entry>,
        fill: impl FnOnce(&Location, &mut Region) -> Result<()>,
    ) -> Result<bool> {
        if entry.len == 0 {
            return Ok(true);
        }
        let mut tiers = lock(&self.0.tiers);
        let (lower, rest) = tiers.split_at_mut(entry.tier as usize);
        let tier_memory = &mut rest[0];
        let mut region = loop {
            if let Some(region) = tier_memory.unused.as_mut().and_then(|unused| unused.take(entry.len)) {
                break region;
            }
            let spares = lock(&self.0.spares).clone();
            if let Some(mapping) = self.take_spare(entry.len) {
                tier_memory.unused = Some(mapping.into_region(false, spares));
                continue;
            }
            let size = self.slab_size(entry.len);
            match self.0.budget.reserve("a page", size) {
                Ok(total) => {
                    let pinned = self.0.pinned.reserve("a page", size)?;
                    tier_memory.unused =
                        Some(Mapping::new(size, vec![pinned, total])?.into_region(true, spares));
                }
                Err(_) if self.take_spare(0).is_some() || spill_one(lower)? => {}
                Err(_) => return Ok(false),
            }
        };
        // Release the store's lock before filling, so that threads can fill their blobs in parallel. A thread
        // that wants to spill this blob meanwhile finds it in the list, and waits for the lock on its location.
        let mut location = entry.location();
        if tier_memory.pinned.len() == tier_memory.pinned.capacity() {
            // A weak reference keeps the memory of its entry, so a long job must forget the blobs that it has dropped.
            tier_memory.pinned.retain(|entry| entry.strong_count() > 0);
            tier_memory.pinned.reserve(tier_memory.pinned.len());
        }
        tier_memory.pinned.push(Arc::downgrade(entry));
        drop(tiers);
        fill(&location, &mut region)?;
        *location = Location::Memory(Arc::new(region));
        Ok(true)
    }

    /// Chooses the size of a slab for blobs of `len` bytes. A slab holds a whole number of them, and is about a
    /// 64th of the budget: large enough for huge pages, yet small enough to free memory in fine steps.
    fn slab_size(&self, len: usize) -> usize {
        const SMALL_PAGE: usize = 4096;
        const HUGE_PAGE: usize = 2 << 20;
        let wanted = (self.0.budget.limit() / 64).min(16 * HUGE_PAGE);
        let len = len.max(1).next_multiple_of(crate::region::ALIGN);
        let size = (wanted / len).max(1) * len;
        size.next_multiple_of(if wanted >= 8 * HUGE_PAGE { HUGE_PAGE } else { SMALL_PAGE })
    }
}

/// Gives up one piece of memory of the lowest tier that has any: the unused end of its slab, or else its newest
/// blob, which is written to disk. Returns false if there is nothing left to give up.
fn spill_one(tiers: &mut [TierMemory]) -> Result<bool> {
    for tier_memory in tiers {
        if tier_memory.unused.take().is_some() {
            return Ok(true);
        }
        while let Some(entry) = tier_memory.pinned.pop() {
            let Some(entry) = entry.upgrade() else { continue };
            let mut location = entry.location();
            if let Location::Memory(region) = &*location {
                *location = entry.write(region, None)?;
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl Shared {
    /// Returns the spill file in folder number `folder`, and creates it on first use.
    fn file(&self, folder: usize) -> Result<Arc<SpillFile>> {
        let (path, slot) = &self.folders[folder];
        let mut slot = lock(slot);
        let file = slot.take().map_or_else(|| SpillFile::create(path), Ok)?;
        Ok(slot.insert(file).clone())
    }

    /// Allocates an extent in the next spill folder, unless that would exceed the limit on disk space.
    pub fn allocate_on_disk(&self, len: usize) -> Result<Extent> {
        // The lock is held to the end, so that two threads cannot both take the last of the allowed space.
        let limit = lock(&self.disk_limit);
        let in_use =
            || self.folders.iter().filter_map(|(_, file)| Some(lock(file).as_ref()?.in_use())).sum::<u64>();
        if *limit < u64::MAX && in_use() + len as u64 > *limit {
            return Err(crate::Error::OverDiskLimit { limit: crate::ByteSize(*limit) });
        }
        let file = self.file(self.next_folder.fetch_add(1, Relaxed) % self.folders.len())?;
        self.spilled_bytes.fetch_add(len as u64, Relaxed);
        Ok(file.allocate(len))
    }

    pub fn note_blob_dropped(&self) {
        self.blob_count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests;
