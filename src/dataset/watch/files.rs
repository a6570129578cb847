//! What a watcher asks about a file: whether it has changed, has grown, or is still being written.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::ingest::archive::{Checksum, WatchedFile};
use crate::runtime::Context;
use crate::{Error, Result};

/// A file's size and modification time. The file counts as unchanged while both stay the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileVersion {
    pub bytes: u64,
    /// Seconds since 1970, and nanoseconds.
    pub modified: (i64, i64),
}

impl FileVersion {
    /// The current version of a regular file, or `None` if `path` leads to no such file.
    pub fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        Some(Self { bytes: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) })
    }

    /// Whether this is the version that the manifest recorded as `file`.
    pub fn matches(self, file: &WatchedFile) -> bool {
        self.bytes == file.bytes && self.modified == file.modified
    }
}

/// The length and the checksum of each file that has been appended.
pub(super) struct EarlierFiles(BTreeMap<u64, HashSet<String>>);

impl EarlierFiles {
    pub fn new<'a>(files: impl Iterator<Item = &'a WatchedFile>) -> Self {
        let mut all = Self(BTreeMap::new());
        files.for_each(|file| all.add(file));
        all
    }

    pub fn add(&mut self, file: &WatchedFile) {
        self.0.entry(file.bytes).or_default().insert(file.checksum.clone());
    }

    /// The checksum of a file's first `bytes`.
    ///
    /// Refuses a file that starts with the whole of an earlier file of any name, as a growing log does, because appending
    /// it would repeat the earlier rows.
    pub fn checksum_unless_grown(&self, context: &Context, path: &Path, bytes: u64) -> Result<String> {
        let read_error = |cause| Error::io("read", path, cause);
        let mut file = BufReader::new(File::open(path).map_err(read_error)?);
        let mut checksum = Checksum::default();
        let mut position = 0;
        // The possible prefixes are sorted by length, so one pass over the file checks them all.
        for (&len, checksums) in self.0.range(..bytes) {
            if checksums.contains(&checksum.add(context, (&mut file).take(len - position), read_error)?) {
                bail!(
                    Data,
                    "{} grew after its first {len} bytes were added; put only the later rows in a new file",
                    path.display()
                );
            }
            position = len;
        }
        checksum.add(context, file.take(bytes - position), read_error)
    }
}

/// The files that some process has open for writing, as far as `/proc` shows them to this user. macOS shows none.
pub(super) fn files_open_for_writing() -> BTreeSet<PathBuf> {
    /// A link in `/proc/PID/fd` has this mode bit if its descriptor is open for writing.
    const OWNER_MAY_WRITE: u32 = 0o200;
    let list = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let descriptors = list("/proc".into()).flat_map(|process| list(process.join("fd")));
    descriptors
        .filter(|link| link.symlink_metadata().is_ok_and(|metadata| metadata.mode() & OWNER_MAY_WRITE != 0))
        .filter_map(|link| link.read_link().ok())
        .collect()
}
