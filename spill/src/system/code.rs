//! Keeps the resident part of the program's own code small.

/// Unmaps what starting the program has touched of its code and constants, and makes Linux map those in small pieces from
/// now on.
///
/// A fault maps as much around its address as the file cache holds in one piece, which may be megabytes, and all of that
/// counts as resident. But it never crosses into a mapping that has other flags. So every other strip gets a flag that
/// has no effect here: such pages are not part of a core dump in any case.
///
/// This affects the whole process, so only a program's `main` should call it.
pub fn limit_resident_code() {
    #[cfg(target_os = "linux")]
    // SAFETY: the callback has the signature that the loader expects, and ignores the null pointer.
    unsafe {
        libc::dl_iterate_phdr(Some(linux::limit_if_ours), std::ptr::null_mut());
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ffi::{c_int, c_void};
    use std::ops::Range;

    /// Narrower strips would save little more, and each costs a system call.
    const MIN_STRIP_BYTES: usize = 32 << 10;
    /// A build with debug code is far larger, and the system limits the mappings of a process.
    const MAX_STRIPS: usize = 2048;

    /// Does the work if `object` is the executable or the library that has this function, and then ends the search.
    pub unsafe extern "C" fn limit_if_ours(
        object: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, which has so many headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr as usize,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let read_only =
            headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0);
        let segments =
            read_only.map(|it| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize);
        let is_ours = segments.clone().any(|segment| segment.contains(&(limit as *const () as usize)));
        if is_ours {
            segments.for_each(limit);
        }
        is_ours.into()
    }

    fn limit(segment: Range<usize>) {
        // SAFETY: the call only reads a constant of the system.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let strip = (segment.len() / MAX_STRIPS).max(MIN_STRIP_BYTES).next_multiple_of(page);
        let (start, end) = (segment.start.next_multiple_of(page), segment.end / page * page);
        let advise = |start: usize, len: usize, advice| {
            // SAFETY: the range lies within a read-only mapping of a file, so a dropped page comes back unchanged.
            unsafe { libc::madvise(start as *mut c_void, len.min(end.saturating_sub(start)), advice) };
        };
        (start..end).step_by(2 * strip).for_each(|first| advise(first, strip, libc::MADV_DONTDUMP));
        advise(start, segment.len(), libc::MADV_DONTNEED);
    }
}
