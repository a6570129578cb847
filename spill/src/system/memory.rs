//! How much memory the process has and may take, and the allocator's settings.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::cgroup;

/// The most arenas that glibc is allowed.
static MAX_ARENAS: AtomicUsize = AtomicUsize::new(64);

/// The memory that this process could still take: [`free_memory`], within any [`address_limit`].
pub fn available_memory() -> u64 {
    free_memory().min(address_limit().map_or(u64::MAX, |limit| limit.left))
}

/// The machine's free memory, or what is left of a container's limit if that is less. Without `/proc`, all the
/// machine's memory counts as free.
pub fn free_memory() -> u64 {
    let machine = size_in("/proc/meminfo", "MemAvailable:").unwrap_or_else(|| {
        // SAFETY: `sysconf` only reads settings.
        let pages = unsafe { [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| libc::sysconf(name)) };
        pages.map(|n| u64::try_from(n).unwrap_or(0)).iter().product()
    });
    machine.min(cgroup::headroom(Path::new("/")).unwrap_or(u64::MAX))
}

/// A limit on the memory that the process maps, whether or not it is resident. An allocation beyond the limit
/// fails.
#[derive(Clone, Copy, Debug)]
pub struct AddressLimit {
    /// The shell command that sets the limit.
    pub command: &'static str,
    /// The limit, in bytes.
    pub total: u64,
    /// The part of the limit that is not mapped yet.
    pub left: u64,
}

/// The tighter of the limits on the address space and on its writable part, if either is set.
pub fn address_limit() -> Option<AddressLimit> {
    let kinds = [(libc::RLIMIT_AS, "ulimit -v", "VmSize:"), (libc::RLIMIT_DATA, "ulimit -d", "VmData:")];
    let limits = kinds.into_iter().filter_map(|(resource, command, usage)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `getrlimit` only fills `limit`.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        let total = Some(limit.rlim_cur).filter(|&total| total != libc::RLIM_INFINITY)?;
        let left = total.saturating_sub(size_in(STATUS, usage).unwrap_or(0));
        Some(AddressLimit { command, total, left })
    });
    limits.min_by_key(|limit| limit.left)
}

const STATUS: &str = "/proc/self/status";

/// Parses the number after `name` in the text of a file of `/proc` or `/sys`.
pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// Reads a field that `file` gives in KiB, and returns it in bytes.
fn size_in(file: &str, name: &str) -> Option<u64> {
    field(&std::fs::read_to_string(file).ok()?, name).map(|kib| kib << 10)
}

/// The peak resident memory of this process, if the system reports it.
pub fn peak_resident_memory() -> Option<u64> {
    #[cfg(target_os = "macos")]
    return super::macos::peak_resident_memory();
    #[cfg(not(target_os = "macos"))]
    size_in(STATUS, "VmHWM:")
}

/// The memory that this process has resident now.
pub fn resident_memory() -> Option<u64> {
    #[cfg(target_os = "macos")]
    return super::macos::resident_memory();
    #[cfg(not(target_os = "macos"))]
    size_in(STATUS, "VmRSS:")
}

/// Asks the allocator to return freed memory to the system.
pub fn trim_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    #[cfg(target_os = "macos")]
    super::macos::trim_allocator();
}

/// Stops glibc from keeping more freed memory than a budget of `limit` bytes can spare.
///
/// By default, glibc raises its thresholds for mapping and trimming to the size of the largest block ever
/// freed, and each thread's arena then keeps that much. The settings apply to the whole process, so only a
/// program's `main` should call this, and not a library.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
pub fn fit_allocator_to(limit: usize, threads: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, (limit / 96).clamp(128 << 10, 32 << 20)),
        (libc::M_TRIM_THRESHOLD, (limit / 24 / threads.min(arenas(limit))).min(64 << 20)),
    ] {
        // SAFETY: these settings change only when memory goes back to the system.
        unsafe { libc::mallopt(setting, value as libc::c_int) };
    }
    limit_arenas(limit);
}

/// Limits glibc to the number of arenas that a budget of `limit` bytes can afford.
///
/// By default, glibc gives each thread an arena, which maps 64 MiB however little it holds. glibc reads the
/// setting only once, so it must be made before threads start.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
pub fn limit_arenas(limit: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the setting changes only which arena a new thread allocates from.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, arenas(limit) as libc::c_int);
    }
}

/// Keeps glibc to one arena from now on, whatever the budget. [`trim_allocator`] cannot shrink the end of any other, so a
/// small process that runs for months would keep the most that it ever used. Call this before threads start.
pub fn keep_one_arena() {
    MAX_ARENAS.store(1, Relaxed);
    limit_arenas(0);
}

/// Allows one arena for each 512 MiB of the budget, because an arena keeps as much memory as its threads ever
/// used.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn arenas(limit: usize) -> usize {
    (limit >> 29).clamp(1, MAX_ARENAS.load(Relaxed))
}
