//! Reading from disk while the caller computes.

use crate::Blob;

/// How far ahead to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lookahead {
    /// The items that are read before their turn.
    pub depth: usize,
    /// Whether to keep them mapped until then, for which the caller must have set memory aside.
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
                let mut reading = Vec::new();
                blobs(&item, &mut |blob| reading.extend(blob.start_reading().filter(|_| hold)));
                (item, reading)
            };
            let mut started = items.map(start).peekable();
            while let Some((item, reading)) = started.next() {
                // If the consumer is waiting too, the disk gets the next item to go on with.
                if !reading.is_empty() && !sender.is_full() {
                    started.peek();
                }
                // A failure is left for the real read to report.
                let held: Vec<_> =
                    reading.iter().filter_map(|extent| extent.map(0, extent.len).ok()).collect();
                drop(reading);
                if sender.send((item, held)).is_err() {
                    return;
                }
            }
        });
        receiver.into_iter().try_for_each(|(item, held)| {
            drop(held);
            consume(item)
        })
    })
}
