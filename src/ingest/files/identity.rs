//! Telling whether two names lead to one file, and whether a file has changed.

use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::Result;
use crate::ingest::archive::Archive;

/// A file's identity, which is equal for all the paths that lead to it. This type does not implement `Debug`, because
/// an address may hold a secret.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum FileId {
    Local {
        device: u64,
        inode: u64,
    },
    /// The whole address, because a query can choose what the server sends.
    #[cfg(feature = "remote")]
    Remote(String),
}

impl FileId {
    /// The identity of the file at `path`, following symbolic links. Returns `None` unless it is an ordinary file.
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::of_metadata(&path.metadata().ok()?)
    }

    /// The identity of a file that is about to be written.
    pub fn of_output(path: &Path) -> Option<Self> {
        #[cfg(feature = "remote")]
        if super::address::is_remote(path) {
            return Some(Self::of_address(&path.to_string_lossy()));
        }
        Self::of_path(path)
    }

    #[cfg(feature = "remote")]
    pub fn of_address(address: &str) -> Self {
        Self::Remote(super::address::canonical(address))
    }

    /// The file that standard input is redirected from, if any.
    pub fn of_stdin() -> Option<Self> {
        let descriptor = std::io::stdin().as_fd().try_clone_to_owned().ok()?;
        Self::of_metadata(&File::from(descriptor).metadata().ok()?)
    }

    fn of_metadata(metadata: &Metadata) -> Option<Self> {
        metadata.is_file().then(|| Self::Local { device: metadata.dev(), inode: metadata.ino() })
    }
}

/// Refuses an output that is an input of the job, or one of a dataset's own files.
pub(crate) fn check_replaceable(output: &Path, is_input: bool) -> Result<()> {
    if is_input || Archive::owns(output) {
        bail!(
            Usage,
            "{} is one of the inputs, and would be overwritten; choose another name for the output",
            output.display()
        );
    }
    Ok(())
}

/// What the file system says about a file's version.
///
/// Any write changes this, even one that keeps the size and restores the time of modification, because no program can
/// set the time of the last status change.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FileVersion {
    id: Option<FileId>,
    pub len: u64,
    /// Both times are in seconds and nanoseconds.
    modified: (i64, i64),
    status_changed: (i64, i64),
}

impl FileVersion {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            id: FileId::of_metadata(metadata),
            len: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            status_changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}
