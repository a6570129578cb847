//! Reading from disk while the caller computes.

use std::sync::{Arc, Mutex, Weak};

use crate::Blob;
use crate::direct::Buffers;
use crate::disk::Extent;
use crate::store::lock;

/// Direct reads wait for the disk, so this many go on at once.
const READERS: usize = 4;

/// How far ahead to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookahead {
    /// The items that are read before their turn.
    pub depth: usize,
    /// Whether to keep them in memory until then, for which the caller must have set memory aside.
    /// Otherwise they wait in the system's cache, and a machine that is short of memory may drop them.
    pub hold: bool,
}

/// Calls `consume` on each item in order, while a thread reads the blobs of later ones.
///
/// An error from `consume` stops the thread and is returned.
pub fn prefetched<T: Send, E>(
    items: impl Iterator<Item = T> + Send,
    Lookahead { depth, hold }: Lookahead,
    blobs: impl Fn(&T, &mut dyn FnMut(&Blob)) + Send,
    mut consume: impl FnMut(T) -> Result<(), E>,
) -> Result<(), E> {
    let mut items = items;
    let Some(queued) = depth.checked_sub(1) else {
        return items.try_for_each(consume);
    };
    let (sender, receiver) = crossbeam_channel::bounded(queued);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let start = |item| {
                let (mut reading, mut cold) = (Vec::new(), Vec::new());
                blobs(&item, &mut |blob| match blob.extent() {
                    Some(extent) if hold && extent.is_cold() => cold.push(extent),
                    extent => reading.extend(extent.filter(|extent| extent.prefetch() && hold)),
                });
                (item, reading, cold)
            };
            let (mut started, buffers) = (items.map(start).peekable(), Buffers::default());
            while let Some((item, reading, cold)) = started.next() {
                // If the consumer is waiting too, the disk gets the next item to go on with.
                if !reading.is_empty() && !sender.is_full() {
                    started.peek();
                }
                let fetched = Fetched::new(cold, &buffers);
                // A failure is left for the real read to report.
                let held: Vec<_> =
                    reading.iter().filter_map(|extent| extent.map(0, extent.len).ok()).collect();
                drop(reading);
                if sender.send((item, held, fetched)).is_err() {
                    return;
                }
            }
        });
        receiver.into_iter().try_for_each(|(item, held, _fetched)| {
            drop(held);
            consume(item)
        })
    })
}

/// Extents whose bytes have been read. Dropping it frees any that were not used.
struct Fetched(Vec<Weak<Extent>>);

impl Fetched {
    fn new(extents: Vec<Arc<Extent>>, buffers: &Buffers) -> Self {
        let queue = Mutex::new(extents.iter());
        let read = || std::iter::from_fn(|| lock(&queue).next()).for_each(|extent| extent.fetch(buffers));
        std::thread::scope(|scope| {
            (1..extents.len().min(READERS))
                .for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, read));
            read();
        });
        Self(extents.iter().map(Arc::downgrade).collect())
    }
}

impl Drop for Fetched {
    fn drop(&mut self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|extent| extent.forget());
    }
}
