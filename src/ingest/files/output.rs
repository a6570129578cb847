//! The files that a job writes or loads whole, such as models and predictions. They may be on a disk or in a bucket.

use std::io::{self, Read, Write};
use std::path::Path;

use super::address::{is_in_bucket, is_remote};
use super::secrets::public_address;
use crate::base::atomic::AtomicFile;
use crate::{Cancel, Error, Result};

/// A file that replaces any of its name when it is committed, and leaves no trace otherwise.
#[derive(Debug)]
pub(crate) struct OutputFile(Destination);

#[derive(Debug)]
enum Destination {
    Disk(AtomicFile),
    #[cfg(feature = "remote")]
    Bucket(super::remote::Upload),
}

impl OutputFile {
    pub fn create(path: &Path) -> Result<Self> {
        Self::cancellable(path, &Cancel::new())
    }

    #[cfg_attr(not(feature = "remote"), allow(unused_variables))]
    pub fn cancellable(path: &Path, cancel: &Cancel) -> Result<Self> {
        #[cfg(feature = "remote")]
        if is_in_bucket(path) {
            return super::remote::Upload::create(cancel, &path.to_string_lossy())
                .map(Destination::Bucket)
                .map(Self);
        }
        if is_remote(path) {
            let remedy = if is_in_bucket(path) {
                "build with the cargo feature `remote`"
            } else {
                "name a file, or one in a bucket"
            };
            bail!(Usage, "{} cannot be written; {remedy}", public_address(&path.to_string_lossy()));
        }
        AtomicFile::create(path).map(Destination::Disk).map(Self)
    }

    pub fn commit(self) -> Result<()> {
        match self.0 {
            Destination::Disk(file) => file.commit(),
            #[cfg(feature = "remote")]
            Destination::Bucket(upload) => upload.commit(),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Destination::Disk(file) => file.write(bytes),
            #[cfg(feature = "remote")]
            Destination::Bucket(upload) => upload.file.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Opens a file or an address to be read from start to end, and also returns its size. `action` is for a message.
pub(crate) fn open_whole(action: &str, path: &Path) -> Result<(Box<dyn Read>, u64)> {
    #[cfg(feature = "remote")]
    if is_remote(path) {
        let (bytes, size) = super::remote::open(&path.to_string_lossy())?;
        return Ok((Box::new(bytes), size));
    }
    let failed = |cause| Error::io(action, path, cause);
    let file = std::fs::File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    Ok((Box::new(file), size))
}

/// Refuses an address for `what`, which must be locked, watched or changed in place.
pub(crate) fn check_is_local(what: impl std::fmt::Display, path: &Path) -> Result<()> {
    if is_remote(path) {
        bail!(
            Usage,
            "{what} must be on this machine, and cannot be {}; give a local path",
            public_address(&path.to_string_lossy())
        );
    }
    Ok(())
}
