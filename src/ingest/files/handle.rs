//! One type for an open file, whether its bytes are on a disk, in an object store or spooled from a pipe.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use parquet::file::reader::{ChunkReader, Length};

use crate::Error;
use crate::base::locks::lock;

/// Bytes that can be read at any offset, from any thread.
pub(super) trait ReadAt: Send + Sync {
    /// Fills `bytes` from `offset`. The caller ensures that the range lies within the file.
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for File {
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(bytes, offset)
    }
}

impl ReadAt for Vec<u8> {
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        (&self[offset as usize..]).read_exact(bytes)
    }
}

/// The latest failure of a disk or a server to deliver a file's bytes.
///
/// Decoders pass such a failure on as mere text, which could not be told from a complaint about the contents.
#[derive(Clone, Default)]
pub(super) struct ReadFailure(Arc<Mutex<Option<io::Error>>>);

impl ReadFailure {
    /// Has the failures of `bytes` recorded here.
    pub fn watching<R: ReadAt>(&self, bytes: R) -> impl ReadAt + use<R> {
        (bytes, self.clone())
    }

    pub fn get(&self) -> Option<io::Error> {
        lock(&self.0).as_ref().and_then(copy_of)
    }
}

/// Copies an error of the system's or of our own. Any other is about the contents.
fn copy_of(cause: &io::Error) -> Option<io::Error> {
    let ours = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>());
    let ours = ours.map(|error| io::Error::other(error.duplicate()));
    ours.or_else(|| cause.raw_os_error().map(io::Error::from_raw_os_error))
}

impl<R: ReadAt> ReadAt for (R, ReadFailure) {
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let (inner, ReadFailure(failure)) = self;
        inner.fill(bytes, offset).inspect_err(|cause| *lock(failure) = copy_of(cause))
    }
}

/// An open file. Its clones share the bytes, and each has its own position.
#[derive(Clone)]
pub(in crate::ingest) struct FileHandle {
    bytes: Arc<dyn ReadAt>,
    len: u64,
    position: u64,
}

impl FileHandle {
    pub(super) fn new(bytes: impl ReadAt + 'static, len: u64) -> Self {
        Self { bytes: Arc::new(bytes), len, position: 0 }
    }

    /// Fills `bytes` from `offset`, stopping early at the end of the file. Returns the number of bytes read.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        let count = self.len.saturating_sub(offset).min(bytes.len() as u64) as usize;
        if count > 0 {
            self.bytes.fill(&mut bytes[..count], offset)?;
        }
        Ok(count)
    }

    /// Reads exactly `len` bytes. The range is checked first, so that a damaged length cannot allocate much memory.
    pub fn bytes_at(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        if offset.saturating_add(len as u64) > self.len {
            return Err(io::Error::other("it ends too soon"));
        }
        let mut bytes = vec![0; len];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }
}

impl Read for FileHandle {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.read_at(bytes, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for FileHandle {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(by) => self.len.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.ok_or_else(|| io::Error::other("an offset lies before its start"))?;
        Ok(self.position)
    }
}

impl Length for FileHandle {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for FileHandle {
    type T = BufReader<Self>;

    fn get_read(&self, position: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Self { position, ..self.clone() }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<bytes::Bytes> {
        Ok(self.bytes_at(start, length)?.into())
    }
}
