//! Copying a pipe's bytes into the store, so that they can be read more than once and at any offset.

use std::io::{self, Read, Write};

use arrowwood_spill::{Blob, Reservation, Tier};

use super::{ByteStream, pipe_error, reserve_or_defer};
use crate::base::MIB;
use crate::ingest::files::handle::{FileHandle, ReadAt};
use crate::runtime::Context;
use crate::{Error, Result};

const BLOB_BYTES: usize = MIB;
/// A frame is the smallest part of a spilled blob that can be read back.
const FRAME_BYTES: usize = 32 << 10;

/// Reads the pipe called `name` to its end.
pub(super) fn spool(context: &Context, name: &str, mut bytes: ByteStream) -> Result<FileHandle> {
    let mut spool = Spool::new(context)?;
    io::copy(&mut bytes, &mut spool)
        .map_err(|cause| cause.downcast().unwrap_or_else(|cause| pipe_error(name, cause)))?;
    spool.finish()
}

/// Collects bytes in the store, which spills those that do not fit the budget. A failure to write holds an [`Error`].
pub(in crate::ingest) struct Spool<'a> {
    context: &'a Context,
    buffer: Vec<u8>,
    blobs: Vec<Blob>,
    len: u64,
    _memory: Reservation,
}

impl<'a> Spool<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        let _memory = reserve_or_defer(context, BLOB_BYTES)?;
        Ok(Self { context, buffer: Vec::with_capacity(BLOB_BYTES), blobs: Vec::new(), len: 0, _memory })
    }

    /// The number of bytes so far.
    #[cfg(feature = "datafusion")]
    pub fn position(&self) -> u64 {
        self.len + self.buffer.len() as u64
    }

    fn store_buffer(&mut self) -> Result<()> {
        let Self { context, buffer, blobs, .. } = self;
        self.len += buffer.len() as u64;
        buffer.resize(buffer.len().next_multiple_of(FRAME_BYTES), 0);
        let blob = context.store.put(Tier::Raw, buffer, buffer.len() / FRAME_BYTES)?;
        buffer.clear();
        context.check_spill_space(if blob.is_spilled() { BLOB_BYTES as u64 } else { 0 });
        blobs.push(blob);
        context.progress("receiving", blobs.len() as u64, None);
        context.check_cancelled()
    }

    pub(in crate::ingest) fn finish(mut self) -> Result<FileHandle> {
        if !self.buffer.is_empty() {
            self.store_buffer()?;
        }
        Ok(FileHandle::new(SpooledBytes { blobs: self.blobs }, self.len))
    }
}

impl Write for Spool<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(BLOB_BYTES - self.buffer.len());
        self.buffer.extend(&bytes[..count]);
        if self.buffer.len() == BLOB_BYTES {
            self.store_buffer().map_err(io::Error::other)?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct SpooledBytes {
    /// Every blob but the last has [`BLOB_BYTES`].
    blobs: Vec<Blob>,
}

impl ReadAt for SpooledBytes {
    fn fill(&self, mut bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let mut offset = offset as usize;
        while !bytes.is_empty() {
            let blob = &self.blobs[offset / BLOB_BYTES];
            let frame = blob.read_frame(offset % BLOB_BYTES / FRAME_BYTES);
            let frame = frame.map_err(|cause| io::Error::other(Error::from(cause)))?;
            let count = (&frame[offset % FRAME_BYTES..]).read(bytes)?;
            bytes = &mut bytes[count..];
            offset += count;
        }
        Ok(())
    }
}
