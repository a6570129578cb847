//! The device's page cache. A page lives on the device, in pinned host memory, or in the store.
//!
//! Every sweep reads all the pages of a set, so the pages that fit stay on the device permanently. The others pass
//! through a few slots. While the kernels work on one page, the next page is uploaded and the previous page's row
//! state is downloaded, each on a separate stream. Events order this work, and the host waits only to move pages
//! that live in the store. Sweeps alternate direction, so each starts on the pages that are still in the slots.

mod format;
mod placement;
mod staging;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use arrowwood_kernels::cuda::arguments::Page;
use arrowwood_kernels::cuda::{Event, Place, Ptr, Stream};
use arrowwood_spill::{self as spill, Reservation};

use self::format::{Direction, StoredPage};
pub(super) use self::format::{PageFormat, Sections};
pub(crate) use self::placement::Settings;
use self::placement::Tier;
pub(super) use self::placement::{CacheBudget, Placement, group_pages};
pub(super) use self::staging::Staging;
use self::staging::{Transfer, copy_pinned};
use crate::base::locks::lock;
use crate::runtime::Context;
use crate::runtime::gpu::{Allocation, Gpu};
use crate::{DeviceStats, Result};

/// The sections of each page that a sweep reads and writes. A sweep must overwrite the whole of any section that it
/// writes without reading, because that section is not uploaded.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Access {
    pub reads: Sections,
    pub writes: Sections,
}

/// Where a device page lives between sweeps.
enum Location {
    Device(Ptr),
    Pinned { memory: Allocation, _budget: Reservation },
    Store(Vec<StoredPage>),
}

struct CachedSet {
    format: PageFormat,
    /// Whether the set's next sweep goes backwards.
    backwards: bool,
}

/// One device page of a row set.
struct CachedPage {
    set: usize,
    first_row: u64,
    rows: usize,
    location: Location,
}

/// A buffer on the device for a page that lives elsewhere.
struct PageSlot {
    start: Ptr,
    /// The index of the page that the slot holds.
    entry: Option<usize>,
    /// The sections that are up to date in the slot.
    valid: Sections,
    /// The sections that must be written back before the slot takes another page.
    dirty: Sections,
    /// The event after the last work on the slot, on any stream.
    idle: Event,
}

/// The device pages of one or more row sets.
pub(super) struct Cache<'a> {
    context: &'a Context,
    gpu: Arc<Gpu>,
    sets: Vec<CachedSet>,
    entries: Vec<CachedPage>,
    /// The slots, with the least recently used first.
    slots: Vec<PageSlot>,
    /// The caches of one backend share their staging buffers, because pinning memory takes milliseconds.
    pub staging: Arc<Mutex<Staging<'a>>>,
    /// Whether kernels read pinned pages directly, without a copy to a slot.
    in_place: bool,
    compute: Stream,
    upload: Stream,
    download: Stream,
    pub stats: DeviceStats,
    _memory: Allocation,
}

impl Drop for Cache<'_> {
    fn drop(&mut self) {
        self.gpu.give_back([self.download, self.upload], self.slots.iter().map(|slot| slot.idle));
    }
}

impl<'a> Cache<'a> {
    /// The size of a staging buffer. It is `target_bytes`, but at least the largest stored page and at most all of
    /// them.
    pub fn staging_bytes(sets: &[(PageFormat, Vec<usize>)], target_bytes: usize) -> usize {
        let sizes = sets
            .iter()
            .flat_map(|(format, pages)| pages.iter().map(|&rows| format::pitch(rows) * format.row_bytes()));
        sizes.clone().fold(target_bytes.min(sizes.sum()), usize::max)
    }

    /// Moves the pages of `sets` to their places. Sweeps must queue their kernels on `compute`.
    pub fn new(
        context: &'a Context,
        gpu: &Arc<Gpu>,
        compute: Stream,
        placement: Placement,
        staging: Arc<Mutex<Staging<'a>>>,
        sets: Vec<(PageFormat, Vec<crate::stages::pages::Page>)>,
    ) -> Result<Self> {
        let Placement { pages, slots, slot_bytes, settings, .. } = placement;
        let resident = pages.iter().filter(|page| page.tier == Tier::Device).map(|page| page.bytes);
        let mut memory =
            gpu.allocate(Place::Device, "the pages", resident.sum::<usize>() + slots * slot_bytes)?;
        let (formats, mut stored): (Vec<_>, Vec<_>) =
            sets.into_iter().map(|(format, pages)| (format, pages.into_iter())).unzip();
        let mut entries = Vec::new();
        let mut stats = DeviceStats::default();
        let immutable = Sections::BIN_INDICES | Sections::TARGETS;
        let state = Sections::GRADIENTS | Sections::MARGINS;
        for page in pages {
            let format = &formats[page.set];
            let stored = &mut stored[page.set];
            let first_row = stored.as_slice()[0].first_row;
            let mut stored_pages: Vec<StoredPage> =
                stored.take(page.stored_pages.len()).map(StoredPage::new).collect();
            let location = match page.tier {
                Tier::Device => {
                    let start = memory.take(page.bytes);
                    let transfer =
                        Transfer { format, stored_pages: &mut stored_pages, sections: immutable, start };
                    lock(&staging).transfer(compute, Direction::FromStore, transfer)?;
                    stats.device_pages += 1;
                    stats.bytes_to_device += (page.rows * format.bytes_in(immutable)) as u64;
                    Location::Device(start)
                }
                Tier::Pinned => {
                    let budget = context.store.reserve("the pinned pages", page.bytes)?;
                    let memory = gpu.allocate(Place::Pinned, "a page", page.bytes)?;
                    let transfer = Transfer {
                        format,
                        stored_pages: &mut stored_pages,
                        sections: immutable,
                        start: memory.start,
                    };
                    copy_pinned(context, gpu, Direction::FromStore, transfer)?;
                    stats.pinned_pages += 1;
                    Location::Pinned { memory, _budget: budget }
                }
                Tier::Store => {
                    for (blob, bytes) in
                        stored_pages.iter_mut().flat_map(|stored_page| format.blobs(stored_page, state))
                    {
                        *blob = Some(context.store.put_zeroed(spill::Tier::State, bytes)?);
                    }
                    stats.stored_pages += 1;
                    Location::Store(stored_pages)
                }
            };
            entries.push(CachedPage { set: page.set, first_row, rows: page.rows, location });
        }
        context.store.release_unused(spill::Tier::Page);
        let slot = |_| {
            let start = memory.take(slot_bytes);
            let idle = gpu.take_event()?;
            Ok(PageSlot { start, entry: None, valid: Sections::NONE, dirty: Sections::NONE, idle })
        };
        Ok(Self {
            context,
            gpu: gpu.clone(),
            sets: formats.into_iter().map(|format| CachedSet { format, backwards: false }).collect(),
            entries,
            slots: (0..slots).map(slot).collect::<Result<_>>()?,
            staging,
            in_place: !settings.prefetch_copy,
            compute,
            upload: gpu.take_stream()?,
            download: gpu.take_stream()?,
            stats,
            _memory: memory,
        })
    }

    pub fn format(&self, set: usize) -> &PageFormat {
        &self.sets[set].format
    }

    /// Calls `process` with each page of a set, in the order that suits the cache.
    pub fn sweep(
        &mut self,
        set: usize,
        access: Access,
        process: impl FnMut(Page) -> Result<()>,
    ) -> Result<()> {
        let order = self.order(set);
        self.sets[set].backwards = !self.sets[set].backwards;
        self.process_pages(order, access, process)
    }

    /// Calls `process` with each page of a set, in row order or its reverse.
    pub fn sweep_in_order(
        &mut self,
        set: usize,
        backwards: bool,
        access: Access,
        process: impl FnMut(Page) -> Result<()>,
    ) -> Result<()> {
        let mut order: Vec<usize> =
            (0..self.entries.len()).filter(|&index| self.entries[index].set == set).collect();
        if backwards {
            order.reverse();
        }
        self.sets[set].backwards = !backwards;
        self.process_pages(order, access, process)
    }

    fn process_pages(
        &mut self,
        order: Vec<usize>,
        access: Access,
        mut process: impl FnMut(Page) -> Result<()>,
    ) -> Result<()> {
        for index in order {
            self.context.check_cancelled()?;
            let CachedPage { set, first_row, rows, ref location } = self.entries[index];
            let (start, slot_idle) = match location {
                Location::Device(start) => {
                    self.stats.hits += 1;
                    (*start, None)
                }
                Location::Pinned { memory, .. } if self.in_place => {
                    self.stats.reads_in_place += 1;
                    (memory.start, None)
                }
                _ => self.fetch(index, access).map(|slot| (slot.start, Some(slot.idle)))?,
            };
            process(self.sets[set].format.page(start, first_row, rows))?;
            if let Some(idle) = slot_idle {
                self.gpu.device.record(self.compute, idle)?;
            }
        }
        Ok(())
    }

    /// The order of a set's next sweep. Resident pages are spread evenly among the others, so that a copy can run
    /// while the kernels work on them.
    fn order(&self, set: usize) -> Vec<usize> {
        let set_pages = (0..self.entries.len()).filter(|&index| self.entries[index].set == set);
        let (resident, mut others): (Vec<_>, Vec<_>) =
            set_pages.partition(|&index| matches!(self.entries[index].location, Location::Device(_)));
        if self.sets[set].backwards {
            others.reverse();
        }
        let mut keyed: Vec<_> =
            (0..).zip(&others).map(|(rank, &index)| (rank * resident.len(), index)).collect();
        keyed.extend(
            (1..).zip(&resident).map(|(rank, &index)| (rank * others.len().saturating_sub(1), index)),
        );
        keyed.sort_by_key(|&(key, _)| key);
        keyed.into_iter().map(|(_, index)| index).collect()
    }

    /// Brings a page into a slot, evicting the least recently used page if necessary, and makes the compute stream
    /// wait for it.
    fn fetch(&mut self, entry: usize, access: Access) -> Result<&PageSlot> {
        let position = self.slots.iter().position(|slot| slot.entry == Some(entry)).unwrap_or(0);
        let mut slot = self.slots.remove(position);
        if let Some(old) = slot.entry.replace(entry).filter(|&old| old != entry) {
            self.stats.bytes_from_device += self.copy(old, &slot, slot.dirty, Direction::ToStore)?;
            slot.valid = Sections::NONE;
            slot.dirty = Sections::NONE;
            // The evicted page may return in another slot, and that upload must follow this write-back.
            self.gpu.device.wait(self.upload, slot.idle)?;
        }
        let missing = access.reads.without(slot.valid);
        if missing == Sections::NONE {
            self.stats.hits += 1;
        } else {
            self.stats.misses += 1;
        }
        self.stats.bytes_to_device += self.copy(entry, &slot, missing, Direction::FromStore)?;
        self.gpu.device.wait(self.compute, slot.idle)?;
        slot.valid = slot.valid | missing | access.writes;
        slot.dirty = slot.dirty | access.writes;
        Ok(self.slots.push_mut(slot))
    }

    /// Queues a copy between a page's location and a slot, after the last work on the slot. Returns the bytes
    /// copied.
    fn copy(
        &mut self,
        entry: usize,
        slot: &PageSlot,
        sections: Sections,
        direction: Direction,
    ) -> Result<u64> {
        if sections == Sections::NONE {
            return Ok(0);
        }
        let CachedPage { set, rows, location, .. } = &mut self.entries[entry];
        let device = &self.gpu.device;
        let format = &self.sets[*set].format;
        let pitch = format::pitch(*rows);
        let stream = if direction == Direction::FromStore { self.upload } else { self.download };
        device.wait(stream, slot.idle)?;
        match location {
            Location::Store(stored_pages) => lock(&self.staging).transfer(
                stream,
                direction,
                Transfer { format, stored_pages, sections, start: slot.start },
            )?,
            Location::Pinned { memory, .. } => {
                for span in format.spans(sections) {
                    let on_host = memory.start.offset(span.start * pitch);
                    let on_device = slot.start.offset(span.start * pitch);
                    let (to, from) = if direction == Direction::FromStore {
                        (on_device, on_host)
                    } else {
                        (on_host, on_device)
                    };
                    device.copy(stream, to, from, span.len() * pitch)?;
                }
            }
            Location::Device(_) => unreachable!("a resident page takes no slot"),
        }
        device.record(stream, slot.idle)?;
        Ok((*rows * format.bytes_in(sections)) as u64)
    }
}
