//! Reading from disk while the caller computes.

use crate::Blob;

/// Calls `consume` on each item in order, while a thread has the blobs of up to `depth` later
/// items read into the system's cache. That cache is not the process's memory until it is mapped.
///
/// An error from `consume` stops the thread and is returned.
pub fn prefetched<T: Send, E>(
    items: impl Iterator<Item = T> + Send,
    depth: usize,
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
            items.try_for_each(|item| {
                blobs(&item, &mut Blob::prefetch);
                sender.send(item).ok()
            })
        });
        receiver.into_iter().try_for_each(&mut consume)
    })
}
