//! Moves pages between the store and the device, through two small pinned buffers.

use std::sync::Arc;

use arrowwood_kernels::cuda::{Event, Place, Ptr, Stream};
use arrowwood_spill::{Lookahead, Reservation, prefetched};

use super::format::{Direction, PageFormat, Sections, StoredPage, pitch};
use super::placement::group_pages;
use crate::Result;
use crate::runtime::Context;
use crate::runtime::gpu::{Allocation, Gpu};

/// A double buffer: the host fills one buffer while the device copies the other.
pub(in crate::backend) struct Staging<'a> {
    context: &'a Context,
    gpu: Arc<Gpu>,
    /// Each buffer, with the event after its last copy.
    buffers: [(Allocation, Event); 2],
    bytes: usize,
    /// How many batches of stored pages are prefetched from the store.
    read_ahead: usize,
    _memory: Reservation,
}

/// What to copy: some `sections` of the device page at `start`, which was joined from `stored_pages`.
pub(super) struct Transfer<'a> {
    pub format: &'a PageFormat,
    pub stored_pages: &'a mut [StoredPage],
    pub sections: Sections,
    pub start: Ptr,
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        self.gpu.give_back([], self.buffers.iter().map(|&(_, event)| event));
    }
}

impl<'a> Staging<'a> {
    /// Allocates two buffers of `bytes` each, which must be enough for any one stored page.
    pub fn new(context: &'a Context, gpu: &Arc<Gpu>, bytes: usize, read_ahead: usize) -> Result<Self> {
        const WHAT: &str = "copying pages";
        let memory = context.store.reserve(WHAT, 2 * bytes)?;
        let buffer = || Ok::<_, crate::Error>((gpu.allocate(Place::Pinned, WHAT, bytes)?, gpu.take_event()?));
        Ok(Self {
            context,
            gpu: gpu.clone(),
            buffers: [buffer()?, buffer()?],
            bytes,
            read_ahead,
            _memory: memory,
        })
    }

    /// Makes sure that each buffer has at least `bytes`.
    pub fn grow_to(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            // The old buffers go first, so that the budget need not hold both.
            *self = Self::new(self.context, &self.gpu, 0, self.read_ahead)?;
            *self = Self::new(self.context, &self.gpu, bytes, self.read_ahead)?;
        }
        Ok(())
    }

    /// Copies between the store and the device. Copies to the device may still be queued when this returns.
    pub(super) fn transfer(
        &mut self,
        stream: Stream,
        direction: Direction,
        transfer: Transfer<'_>,
    ) -> Result<()> {
        let Transfer { format, mut stored_pages, sections, start } = transfer;
        let device = &self.gpu.device;
        let page_pitch = pitch(stored_pages.iter().map(|stored_page| stored_page.rows).sum());
        let ranges = group_pages(
            stored_pages.iter().map(|stored_page| stored_page.rows),
            self.bytes / format.row_bytes(),
        );
        let batches = ranges
            .into_iter()
            .filter_map(|(range, rows)| Some((stored_pages.split_off_mut(..range.len())?, rows)));
        let mut first_row = 0;
        let from_store = direction == Direction::FromStore;
        let blobs = |(stored_pages, _): &(&mut [StoredPage], usize), each: &mut dyn FnMut(&_)| {
            format.for_each_blob(stored_pages, sections, each)
        };
        prefetched(
            batches,
            Lookahead { depth: if from_store { self.read_ahead } else { 0 }, hold: false },
            blobs,
            |(stored_pages, rows)| {
                self.buffers.swap(0, 1);
                let buffer = self.buffers[0].0.start;
                let copied = self.buffers[0].1;
                let mut copy_on_host = || {
                    device.synchronize_event(copied)?;
                    copy_pinned(
                        self.context,
                        &self.gpu,
                        direction,
                        Transfer { format, stored_pages, sections, start: buffer },
                    )
                };
                if from_store {
                    copy_on_host()?;
                } else {
                    device.wait(stream, copied)?;
                }
                for field in format.fields(sections) {
                    let on_host = buffer.offset(field.start * pitch(rows));
                    let on_device = start.offset(field.start * page_pitch + first_row * field.len());
                    let (to, from) = if from_store { (on_device, on_host) } else { (on_host, on_device) };
                    device.copy(stream, to, from, rows * field.len())?;
                }
                device.record(stream, copied)?;
                first_row += rows;
                if from_store { Ok(()) } else { copy_on_host() }
            },
        )
    }
}

/// Copies between the store and a page in pinned memory, on the host.
pub(super) fn copy_pinned(
    context: &Context,
    gpu: &Gpu,
    direction: Direction,
    transfer: Transfer<'_>,
) -> Result<()> {
    let Transfer { format, stored_pages, sections, start } = transfer;
    let bytes = pitch(stored_pages.iter().map(|stored_page| stored_page.rows).sum()) * format.row_bytes();
    let mut outcome = Ok(());
    gpu.device.with_pinned(start, bytes, &mut |image| {
        outcome = format.copy_on_host(context, direction, sections, stored_pages, image)
    })?;
    outcome
}
