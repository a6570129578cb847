//! Questions and hints to the operating system about memory and disks. Each has a form for Linux and one for
//! macOS, or else does nothing there.

mod cgroup;
mod code;
#[cfg(target_os = "macos")]
mod macos;
mod memory;

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use self::code::limit_resident_code;
pub use self::memory::{
    AddressLimit, address_limit, available_memory, fit_allocator_to, free_memory, keep_one_arena,
    limit_arenas, peak_resident_memory, resident_memory, trim_allocator,
};

/// Facts about the file system under a folder.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// The bytes that may still be written.
    pub free: u64,
    /// Whether the file system keeps its files in memory, as tmpfs does.
    pub in_memory: bool,
}

/// Describes the file system that holds `folder`.
pub fn volume(folder: &Path) -> Option<Volume> {
    // The file systems' magic numbers, from `linux/magic.h`.
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    let path = CString::new(folder.as_os_str().as_bytes()).ok()?;
    let mut stats = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: `path` ends in a zero byte, and `stats` is read only once `statfs` has filled it.
    let stats =
        unsafe { (libc::statfs(path.as_ptr(), stats.as_mut_ptr()) == 0).then(|| stats.assume_init()) }?;
    Some(Volume {
        free: stats.f_bavail.saturating_mul(stats.f_bsize as u64),
        in_memory: cfg!(target_os = "linux") && [TMPFS, RAMFS].contains(&(stats.f_type as u32)),
    })
}

/// Returns `$TMPDIR` if it is set. Otherwise returns `/tmp`, or `/var/tmp` if only that one is on a disk.
pub fn default_spill_folder() -> PathBuf {
    let usual = std::env::temp_dir();
    let var_tmp = Path::new("/var/tmp");
    let in_memory = |folder: &Path| volume(folder).map(|volume| volume.in_memory);
    let unset = std::env::var_os("TMPDIR").is_none();
    if unset && in_memory(&usual) == Some(true) && in_memory(var_tmp) == Some(false) {
        return var_tmp.into();
    }
    usual
}

/// Whether the process ignores a signal, as `nohup` makes it ignore SIGHUP.
pub fn ignores_signal(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action, the call only fills `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Reads a mapping into memory now, so that a failure is an error here and not a SIGBUS later. This turns off
/// the system's own read-ahead, so call [`read_ahead`] first. Only Linux can do it, and elsewhere spilled pages are copied in.
pub(crate) fn populate(map: &memmap2::Mmap) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    return map.advise(memmap2::Advice::Random).and_then(|()| map.advise(memmap2::Advice::PopulateRead));
    #[cfg(not(target_os = "linux"))]
    return Err((map, io::ErrorKind::Unsupported).1.into());
}

/// Starts reading a range into the system's cache. Returns false if the range is known to be there already.
#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), allow(unused_variables))]
pub(crate) fn read_ahead(file: &File, offset: u64, len: usize) -> bool {
    #[cfg(target_os = "linux")]
    if cached_bytes(file, offset, len).is_some_and(|cached| cached >= len) {
        return false;
    }
    // Linux cuts each request down to the device's read-ahead size, which is at least this.
    #[cfg(target_os = "linux")]
    const REQUEST_BYTES: usize = 128 << 10;
    #[cfg(target_os = "linux")]
    for at in (0..len).step_by(REQUEST_BYTES) {
        let fd = std::os::fd::AsRawFd::as_raw_fd(file);
        let size = (len - at).min(REQUEST_BYTES);
        // SAFETY: the call takes no pointers, and changes no data.
        unsafe {
            libc::posix_fadvise(fd, (offset + at as u64) as i64, size as i64, libc::POSIX_FADV_WILLNEED)
        };
    }
    #[cfg(target_os = "macos")]
    macos::read_ahead(file, offset, len);
    true
}

/// Opens the same file again for direct I/O, if the system allows that.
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

/// Returns how many bytes of a range are in the system's cache. Linux before 6.5 cannot tell, which gives
/// `None`. On overlayfs the answer is always 0, because a file's pages belong to another inode.
#[cfg(target_os = "linux")]
pub(crate) fn cached_bytes(file: &File, offset: u64, len: usize) -> Option<usize> {
    /// The number of the `cachestat` system call, which is the same on every architecture that we build for.
    const CACHESTAT: libc::c_long = 451;
    let fd = std::os::fd::AsRawFd::as_raw_fd(file);
    let range = [offset, len as u64];
    // The count of cached pages comes first.
    let mut counts = [0u64; 5];
    // SAFETY: `cachestat` reads two 64-bit numbers from `range`, and writes five to `counts`.
    let status = unsafe { libc::syscall(CACHESTAT, fd, range.as_ptr(), counts.as_mut_ptr(), 0) };
    // SAFETY: `sysconf` only reads a setting.
    let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    (status == 0).then(|| counts[0] as usize * page_size as usize)
}

/// Frees the disk space under a range. A file system that cannot do so frees it on close.
#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), allow(unused_variables))]
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointers, and nothing maps a range whose extent is being dropped.
    unsafe {
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        libc::fallocate(std::os::fd::AsRawFd::as_raw_fd(file), mode, offset as i64, len as i64);
    }
    #[cfg(target_os = "macos")]
    macos::punch_hole(file, offset, len);
}
