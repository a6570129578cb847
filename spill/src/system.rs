//! What the operating system knows about memory and disks. Off Linux, hints do nothing.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The memory that this process could use: what the machine has free, within any container limit.
pub fn available_memory() -> u64 {
    // SAFETY: `sysconf` only reads settings.
    let pages = unsafe { [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| libc::sysconf(name)) };
    let physical = pages.map(|n| u64::try_from(n).unwrap_or(0)).iter().product();
    available_memory_under(Path::new("/"), physical)
}

fn available_memory_under(root: &Path, physical: u64) -> u64 {
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let machine = field(&read("proc/meminfo".as_ref()), "MemAvailable:").map_or(physical, |kib| kib << 10);
    let groups = read("proc/self/cgroup".as_ref());
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files): (_, &[_]) = match controllers {
            "" => ("sys/fs/cgroup", &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        // Any ancestor may hold the limit, and in a container only the root may be visible.
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        let files =
            folders.flat_map(|folder| files.iter().map(move |file| Path::new(mount).join(folder).join(file)));
        files.filter_map(|file| read(&file).trim().parse::<u64>().ok()).min()
    });
    limits.fold(machine, u64::min)
}

/// The number after `name` in a file of `/proc`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The most memory that this process has had resident, where the system says.
pub fn peak_resident_memory() -> Option<u64> {
    field(&std::fs::read_to_string("/proc/self/status").ok()?, "VmHWM:").map(|kib| kib << 10)
}

/// The memory that it has resident now.
pub fn resident_memory() -> Option<u64> {
    field(&std::fs::read_to_string("/proc/self/status").ok()?, "VmRSS:").map(|kib| kib << 10)
}

/// Has the allocator hand freed memory back to the system.
pub fn trim_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Stops glibc from keeping more freed memory than a budget of `limit` bytes can spare.
///
/// Left alone, it raises these thresholds to the largest block ever freed, in each thread's arena.
/// The settings are the whole process's, so this is for a program's `main`, and not for a library.
#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), allow(unused_variables))]
pub fn fit_allocator_to(limit: usize, threads: usize) {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, value) in [
        (libc::M_MMAP_THRESHOLD, (limit / 96).clamp(128 << 10, 32 << 20)),
        (libc::M_TRIM_THRESHOLD, (limit / 24 / threads.min(arenas(limit))).min(64 << 20)),
        (libc::M_ARENA_MAX, arenas(limit)),
    ] {
        // SAFETY: these settings change only when memory goes back to the system.
        unsafe { libc::mallopt(setting, value as libc::c_int) };
    }
}

/// Each arena keeps the most that its threads ever used, so a small budget can afford only one.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn arenas(limit: usize) -> usize {
    (limit >> 29).clamp(1, 64)
}

/// Facts about the file system under a folder.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// The bytes that may still be written.
    pub free: u64,
    /// Whether its files live in memory.
    pub in_memory: bool,
}

/// Describes the file system that holds `folder`.
pub fn volume(folder: &Path) -> Option<Volume> {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut facts = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `path` ends in a zero byte, and `facts` is read only once `statfs` has filled it.
    let facts =
        unsafe { (libc::statfs(path.as_ptr(), facts.as_mut_ptr()) == 0).then(|| facts.assume_init()) }?;
    Some(Volume {
        free: facts.f_bavail.saturating_mul(facts.f_bsize as u64),
        in_memory: cfg!(target_os = "linux") && [TMPFS, RAMFS].contains(&(facts.f_type as u32)),
    })
}

/// `$TMPDIR` if it is set; else `/tmp`, or `/var/tmp` where only that one is on a disk.
pub fn default_spill_folder() -> PathBuf {
    let (usual, lasting) = (std::env::temp_dir(), Path::new("/var/tmp"));
    let in_memory = |folder: &Path| volume(folder).map(|volume| volume.in_memory);
    let unset = std::env::var_os("TMPDIR").is_none();
    if unset && in_memory(&usual) == Some(true) && in_memory(lasting) == Some(false) {
        return lasting.into();
    }
    usual
}

/// Reads a mapping in now, so that a failure is an error here and not a signal later. Nothing
/// around it is read, so start [`read_ahead`] first.
pub(crate) fn populate(map: &memmap2::Mmap) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return map.advise(memmap2::Advice::Random).and_then(|()| map.advise(memmap2::Advice::PopulateRead));
    #[cfg(not(target_os = "linux"))]
    return Err((map, io::ErrorKind::Unsupported).1.into());
}

/// Starts reading a range into the system's cache; false if it is known to be there.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn read_ahead(file: &File, offset: u64, len: usize) -> bool {
    #[cfg(target_os = "linux")]
    if cached_bytes(file, offset, len).is_some_and(|cached| cached >= len) {
        return false;
    }
    // Linux cuts each request down to the device's read-ahead size, which is at least this.
    #[cfg(target_os = "linux")]
    for at in (0..len).step_by(128 << 10) {
        let (fd, size) = (std::os::fd::AsRawFd::as_raw_fd(file), (len - at).min(128 << 10));
        // SAFETY: the call takes no pointers, and changes no data.
        unsafe {
            libc::posix_fadvise(fd, (offset + at as u64) as i64, size as i64, libc::POSIX_FADV_WILLNEED)
        };
    }
    true
}

/// The same file, for reads that pass the system's cache by, where that is possible.
pub(crate) fn reopen_direct(file: &File) -> Option<File> {
    #[cfg(target_os = "linux")]
    return std::os::unix::fs::OpenOptionsExt::custom_flags(File::options().read(true), libc::O_DIRECT)
        .open(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)))
        .ok();
    #[cfg(not(target_os = "linux"))]
    Some(file).and(None)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn cached_bytes(_file: &File, _offset: u64, _len: usize) -> Option<usize> {
    None
}

/// How much of a range is in the system's cache. Linux cannot say before 6.5.
#[cfg(target_os = "linux")]
pub(crate) fn cached_bytes(file: &File, offset: u64, len: usize) -> Option<usize> {
    const CACHESTAT: libc::c_long = 451;
    let (range, mut pages) = ([offset, len as u64], [0u64; 5]);
    // SAFETY: `cachestat` reads two numbers and writes five, the count of cached pages first.
    let (status, page_size) = unsafe {
        let fd = std::os::fd::AsRawFd::as_raw_fd(file);
        (
            libc::syscall(CACHESTAT, fd, range.as_ptr(), pages.as_mut_ptr(), 0),
            libc::sysconf(libc::_SC_PAGESIZE),
        )
    };
    (status == 0).then(|| pages[0] as usize * page_size as usize)
}

/// Frees the disk space under a range. A file system that cannot do so frees it on close.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointers, and nothing maps a range whose extent is being dropped.
    unsafe {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        libc::fallocate(std::os::fd::AsRawFd::as_raw_fd(file), mode, offset as i64, len as i64);
    }
}

#[cfg(test)]
mod tests {
    fn available(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in
            [("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n")].iter().chain(files)
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        super::available_memory_under(root.path(), 1 << 40)
    }

    #[test]
    fn available_memory_follows_container_limits() {
        assert_eq!(available(&[]), 8000 << 10);
        let nested = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
        ];
        assert_eq!(available(&nested), 5000);
        let old = [
            ("proc/self/cgroup", "4:cpu,memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "77"),
        ];
        assert_eq!(available(&old), 77);
    }
}
