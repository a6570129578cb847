//! Reading past the system's cache.
//!
//! On a machine that is short of memory, a page that goes through the cache has to be allocated, mapped and
//! evicted on every sweep, which costs more than summing it. Here the disk fills buffers that are used again.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use arrow_buffer::Buffer;
use memmap2::MmapMut;

use crate::disk::BLOCK;
use crate::store::lock;

/// Idle buffers. With those in use, they never take more than those in use once did.
#[derive(Clone, Debug, Default)]
pub(crate) struct Buffers(Arc<Mutex<Vec<MmapMut>>>);

/// Goes back to its pool when it is dropped.
struct Lent(Option<MmapMut>, Buffers);

impl Drop for Lent {
    fn drop(&mut self) {
        lock(&self.1.0).extend(self.0.take());
    }
}

impl Buffers {
    fn take(&self, len: usize) -> io::Result<MmapMut> {
        let (mut idle, mut freed) = (lock(&self.0), 0);
        if let Some(at) = idle.iter().rposition(|buffer| (len..=len + len / 16).contains(&buffer.len())) {
            return Ok(idle.remove(at));
        }
        while freed < len && !idle.is_empty() {
            freed += idle.remove(0).len();
        }
        MmapMut::map_anon(len)
    }

    /// `len` bytes from the start of a block, of a file that is open for direct reads.
    pub fn read(&self, file: &File, offset: u64, len: usize) -> io::Result<Buffer> {
        let blocks = len.next_multiple_of(BLOCK as usize);
        let mut bytes = self.take(blocks)?;
        if file.read_at(&mut bytes[..blocks], offset)? < len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (start, owner) = (NonNull::from(&bytes[..]).cast(), Lent(Some(bytes), self.clone()));
        // SAFETY: the mapping holds `len` bytes, and neither moves nor changes while the buffer has its owner.
        Ok(unsafe { Buffer::from_custom_allocation(start, len, Arc::new(AssertUnwindSafe(owner))) })
    }
}
