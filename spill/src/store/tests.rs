//! Tests of pinning, spilling, editing and prefetching.

use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;
use crate::Error;

const SIZE: usize = 256 << 10;

fn store(limit: usize) -> Store {
    Store::new(Budget::new(limit), vec![std::env::temp_dir()])
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    (0..len as u64 / 8)
        .flat_map(|at| twox_hash::XxHash3_64::oneshot_with_seed(seed, &at.to_le_bytes()).to_le_bytes())
        .collect()
}

fn extent(blob: &Blob) -> Arc<Extent> {
    match &*blob.0.location() {
        Location::Disk { extent, .. } => extent.clone(),
        other => panic!("not on disk: {other:?}"),
    }
}

#[test]
fn the_first_blobs_are_pinned_and_all_read_back() {
    let store = store(SIZE * 7 / 2);
    let blobs: Vec<_> = (0..6).map(|seed| store.put(Tier::Page, &noise(seed, SIZE), 1).unwrap()).collect();
    let spilled = || blobs.iter().map(Blob::is_spilled).collect::<Vec<_>>();
    assert_eq!(spilled(), [false, false, false, true, true, true]);
    let held = store.reserve("a test", 2 * SIZE).unwrap();
    assert_eq!(spilled(), [false, true, true, true, true, true]);
    drop(held);
    store.repin(&blobs[5]).unwrap();
    assert!(!blobs[5].is_spilled());
    for (seed, blob) in (0..).zip(&blobs) {
        assert_eq!(*blob.read().unwrap(), noise(seed, SIZE));
    }
}

#[test]
fn state_takes_room_from_pages_and_not_the_reverse() {
    let store = store(SIZE * 3 / 2);
    let page = store.put(Tier::Page, &noise(0, SIZE), 1).unwrap();
    let state = store.put_zeroed(Tier::State, SIZE).unwrap();
    let later = store.put(Tier::Page, &noise(1, SIZE), 1).unwrap();
    assert_eq!([&page, &state, &later].map(Blob::is_spilled), [true, false, true]);
}

#[test]
fn a_hopeless_reservation_is_refused_without_spilling() {
    let store = store(2 * SIZE);
    let page = store.put(Tier::Page, &noise(0, SIZE), 1).unwrap();
    assert!(matches!(store.reserve("a test", 3 * SIZE), Err(Error::OverBudget { what: "a test", .. })));
    assert!(!page.is_spilled());
}

#[test]
fn edits_last_and_leave_earlier_readers_alone() {
    for limit in [SIZE / 2, 4 * SIZE] {
        let mut blob = store(limit).put_zeroed(Tier::State, SIZE).unwrap();
        let mut views = Vec::new();
        for step in 1..5 {
            let mut edit = blob.edit(true).unwrap();
            edit[SIZE - 1] += 1;
            edit.commit().unwrap();
            views.extend((step % 2 == 0).then(|| blob.read().unwrap()));
        }
        assert_eq!(views.iter().map(|view| view[SIZE - 1]).collect::<Vec<_>>(), [2, 4]);
    }
}

#[test]
fn only_what_shrinks_well_is_compressed() {
    let store = store(SIZE / 2);
    let runs: Vec<u8> = (0..SIZE).map(|at| (at / 500) as u8).collect();
    let (packed, plain) =
        (store.put(Tier::Page, &runs, 1).unwrap(), store.put(Tier::Page, &noise(0, SIZE), 1).unwrap());
    assert!(extent(&packed).len < SIZE / 10);
    assert_eq!(extent(&plain).len, SIZE);
    assert_eq!(*packed.read().unwrap(), runs);
}

#[test]
fn flipped_and_truncated_blobs_are_errors() {
    for (bytes, frames) in
        [(noise(0, SIZE), 1), (noise(0, SIZE), 2), (noise(0, SIZE), 64), (vec![7; SIZE], 1)]
    {
        let blob = store(SIZE / 2).put(Tier::Page, &bytes, frames).unwrap();
        assert_eq!(*blob.read_frame(frames - 1).unwrap(), bytes[SIZE - SIZE / frames..]);
        let extent = extent(&blob);
        extent.file().write_all_at(&[extent.copy(9, 1).unwrap()[0] ^ 4], extent.offset + 9).unwrap();
        assert!(matches!(blob.read_frame(0), Err(Error::Damaged { .. })));
        extent.file().set_len(extent.offset + 5).unwrap();
        assert!(matches!(blob.read_frame(0), Err(Error::Damaged { cause: "it was cut short", .. })));
    }
}

#[test]
fn files_are_private_nameless_striped_and_freed() {
    let folders = [tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap()];
    let store = Store::new(Budget::new(SIZE / 2), folders.iter().map(|f| f.path().into()).collect());
    let blobs: Vec<_> = (0..4).map(|seed| store.put(Tier::Raw, &noise(seed, SIZE), 1).unwrap()).collect();
    let files = [0, 1].map(|at| extent(&blobs[at]).file().try_clone().unwrap());
    for (file, folder) in files.iter().zip(&folders) {
        let metadata = file.metadata().unwrap();
        assert_eq!((metadata.len(), metadata.mode() & 0o777, metadata.nlink()), (2 * SIZE as u64, 0o600, 0));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
    drop(blobs);
    if cfg!(target_os = "linux") {
        assert!(files[0].metadata().unwrap().blocks() * 512 < SIZE as u64);
    }
}

#[test]
fn prefetch_runs_a_bounded_way_ahead_and_stops_on_error() {
    let fetched = AtomicUsize::new(0);
    let count = |_: &usize, _: &mut dyn FnMut(&Blob)| _ = fetched.fetch_add(1, Relaxed);
    let outcome = crate::prefetched(0..1000, crate::Lookahead { depth: 2, hold: true }, count, |item| {
        // The next two are fetched while this one is in use, and no more.
        while fetched.load(Relaxed) < item + 3 {
            std::thread::yield_now();
        }
        assert_eq!(fetched.load(Relaxed), item + 3);
        if item == 20 { Err("stop") } else { Ok(()) }
    });
    assert_eq!((outcome, fetched.into_inner()), (Err("stop"), 23));
}

#[test]
#[cfg(target_os = "linux")]
fn blobs_that_the_system_has_dropped_are_read_ahead_and_changed_like_any_other() {
    let store = Store::new(Budget::new(64 << 10), vec![std::env::temp_dir()]);
    let mut blobs: Vec<_> = (0..9)
        .map(|at| store.put(Tier::State, &vec![at as u8; 70_001 + 9000 * (at % 2)], 1).unwrap())
        .collect();
    for round in 0..3 {
        let file = blobs[0].extent().unwrap().file().try_clone().unwrap();
        file.sync_all().unwrap();
        // SAFETY: the call takes no pointers, and changes no data.
        unsafe {
            libc::posix_fadvise(std::os::fd::AsRawFd::as_raw_fd(&file), 0, 0, libc::POSIX_FADV_DONTNEED)
        };
        let change = |(number, chunk): (usize, &mut [Blob])| {
            for (at, blob) in (3 * number..).zip(chunk) {
                let mut edit =
                    if at % 2 == 0 { blob.read().map(|_| blob.edit(true))?? } else { blob.edit(true)? };
                assert!(edit.iter().all(|&byte| usize::from(byte) == at + round));
                edit.fill((at + round + 1) as u8);
                edit.commit()?;
            }
            Ok::<_, crate::Error>(())
        };
        let lookahead = crate::Lookahead { depth: 2, hold: true };
        crate::prefetched(
            blobs.chunks_mut(3).enumerate(),
            lookahead,
            |(_, chunk), each| chunk.iter().for_each(each),
            change,
        )
        .unwrap();
    }
}

#[test]
fn recycled_memory_is_cleared_and_is_given_up_on_demand() {
    const BYTES: usize = 1 << 20;
    let store = Store::new(Budget::new(8 * BYTES), vec![std::env::temp_dir()]);
    let recycling = store.recycle();
    let old = store.put(Tier::Sample, &vec![7; BYTES], 1).unwrap();
    let address = old.read().unwrap().as_ptr();
    drop(old);
    store.release_unused(Tier::Sample);
    let zeros = store.put_zeroed(Tier::State, BYTES).unwrap().read().unwrap();
    assert!(zeros.as_ptr() == address && zeros.iter().all(|&byte| byte == 0));

    drop(zeros);
    store.release_unused(Tier::State);
    assert!(store.budget().free() < 7 * BYTES);
    drop(store.reserve("a test", store.reservable()).unwrap());
    assert_eq!(store.spilled_bytes(), 0);

    drop((store.put(Tier::Sample, &vec![7; BYTES], 1).unwrap(), recycling));
    store.release_unused(Tier::Sample);
    assert!(store.budget().free() > 7 * BYTES);
}
