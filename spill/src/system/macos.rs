//! The calls that take the place of Linux's on macOS.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

pub(super) fn resident_memory() -> Option<u64> {
    let mut task = MaybeUninit::<libc::proc_taskinfo>::uninit();
    let size = size_of_val(&task) as libc::c_int;
    // SAFETY: the call writes at most `size` bytes, and `task` is read only if it has written them all.
    unsafe {
        let written =
            libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, task.as_mut_ptr().cast(), size);
        (written == size).then(|| task.assume_init().pti_resident_size)
    }
}

pub(super) fn peak_resident_memory() -> Option<u64> {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: `usage` is read only once the call has filled it. Unlike Linux, macOS gives this field in bytes.
    unsafe {
        (libc::getrusage(libc::RUSAGE_SELF, usage.as_mut_ptr()) == 0)
            .then(|| usage.assume_init().ru_maxrss as u64)
    }
}

pub(super) fn trim_allocator() {
    unsafe extern "C" {
        fn malloc_zone_pressure_relief(zone: *mut libc::c_void, goal: usize) -> usize;
    }
    // SAFETY: a null zone means all of them, and a goal of 0 all that is free. No memory in use is touched.
    unsafe { malloc_zone_pressure_relief(std::ptr::null_mut(), 0) };
}

pub(super) fn read_ahead(file: &File, offset: u64, len: usize) {
    let range =
        libc::radvisory { ra_offset: offset as i64, ra_count: len.try_into().unwrap_or(libc::c_int::MAX) };
    // SAFETY: the call only reads `range`, and changes no data.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_RDADVISE, &raw const range) };
}

pub(super) fn punch_hole(file: &File, offset: u64, len: u64) {
    let range =
        libc::fpunchhole_t { fp_flags: 0, reserved: 0, fp_offset: offset as i64, fp_length: len as i64 };
    // SAFETY: the call only reads `range`, and nothing maps a range whose extent is being dropped.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_PUNCHHOLE, &raw const range) };
}
