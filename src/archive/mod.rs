//! A dataset's folder: its manifest, its files and its locks. docs/datasets.md has the format.
//!
//! Whoever uses segments holds a shared lock on their folder, and files are deleted only under an exclusive
//! one. A lock on the dataset's own folder puts changes of the manifest in order. The system frees
//! both however a process ends.

mod manifest;
mod records;

use std::fs::{File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use twox_hash::XxHash3_128;

pub(crate) use self::manifest::{Manifest, Partition, Segment};
#[cfg(feature = "cli")]
pub(crate) use self::manifest::{Published, Watched};
pub(crate) use self::records::{RecordFile, RecordWriter};
use crate::atomic::{AtomicFile, TEMPORARY, sync_folder_of};
use crate::context::Context;
use crate::{Error, Result};

const MANIFEST: &str = "arrowwood.manifest";
const SEGMENTS: &str = "segments";
const PAGES: &str = "pages";
pub(crate) const SUMMARY: &str = "summary";

#[derive(Clone, Debug)]
pub(crate) struct Archive {
    pub folder: PathBuf,
}

/// It is let go of by name, since a child process that is being started may have a copy of the file.
#[derive(Debug)]
struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Lock {
    /// None if another holds it.
    fn try_new(folder: &Path, is_shared: bool) -> Result<Option<Self>> {
        let file = File::open(folder).map_err(|cause| Error::io("open", folder, cause))?;
        match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => Ok(Some(Self(file))),
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            Err(cause) => {
                Err(Error::io("lock", folder, cause).and("keep the dataset on a file system that has locks"))
            }
        }
    }

    fn new(context: &Context, folder: &Path, is_shared: bool) -> Result<Self> {
        let mut attempts = 0u64;
        loop {
            if let Some(lock) = Self::try_new(folder, is_shared)? {
                return Ok(lock);
            } else if attempts == 1000 {
                context.warn(&format!("still waiting for another process to unlock {}", folder.display()));
            }
            context.check_cancelled()?;
            std::thread::sleep(std::time::Duration::from_millis(5));
            attempts += 1;
        }
    }
}

/// A dataset as it was at one moment. Its files stay for as long as this does.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub archive: Archive,
    pub manifest: Manifest,
    _lock: Lock,
}

impl Archive {
    pub fn is_at(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    pub fn open(folder: &Path) -> Result<Self> {
        if !Self::is_at(folder) {
            bail!(Data, "{} is not a dataset; make one with `arrowwood dataset append`", folder.display());
        }
        Ok(Self { folder: folder.into() })
    }

    /// Opens a dataset, or starts one in a folder that is new or empty.
    pub fn create(context: &Context, folder: &Path) -> Result<Self> {
        let (archive, failed) =
            (Self { folder: folder.into() }, |cause| Error::io("make the dataset", folder, cause));
        if Self::is_at(folder) {
            return Ok(archive);
        }
        std::fs::create_dir_all(folder).map_err(failed)?;
        let _lock = Lock::new(context, folder, false)?;
        if !Self::is_at(folder) {
            let is_ours =
                |name: &str| name.starts_with(TEMPORARY) || name == SEGMENTS || name == "lost+found";
            if !names_in(folder).iter().all(|name| is_ours(name))
                || !names_in(&folder.join(SEGMENTS)).is_empty()
            {
                bail!(
                    Data,
                    "{} has other files and no {MANIFEST}; name a new or empty folder for the dataset",
                    folder.display()
                );
            }
            std::fs::create_dir_all(folder.join(SEGMENTS))
                .and_then(|()| sync_folder_of(folder))
                .map_err(failed)?;
            archive.write(&Manifest::default())?;
        }
        Ok(archive)
    }

    pub fn snapshot(&self, context: &Context) -> Result<Snapshot> {
        let lock = Lock::new(context, &self.folder.join(SEGMENTS), true)?;
        Ok(Snapshot { archive: self.clone(), manifest: self.read()?, _lock: lock })
    }

    /// One of a segment's two files.
    pub fn file(&self, number: u64, extension: &str) -> PathBuf {
        self.folder.join(SEGMENTS).join(format!("{number:012}.{extension}"))
    }

    pub fn pages(&self) -> PathBuf {
        self.folder.join(PAGES)
    }

    fn read(&self) -> Result<Manifest> {
        let path = self.folder.join(MANIFEST);
        let bytes = std::fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        Manifest::parse(&bytes).map_err(|error| error.at(path.display()))
    }

    fn write(&self, manifest: &Manifest) -> Result<()> {
        let path = self.folder.join(MANIFEST);
        let mut file = AtomicFile::create(&path)?;
        manifest.write(&mut file).map_err(|cause| Error::io("write", &path, cause))?;
        file.commit_durably()
    }

    /// Deletes what the manifest no longer needs, unless anyone is using the dataset. Whatever is left, a later call finds.
    pub fn tidy(&self) {
        let segments = self.folder.join(SEGMENTS);
        let Ok(Some(_lock)) = Lock::try_new(&segments, false) else { return };
        let Ok(manifest) = self.read() else { return };
        let files = |segment: &Segment| {
            [&*segment.format, SUMMARY].map(|extension| self.file(segment.number, extension))
        };
        let (live, state): (foldhash::HashSet<PathBuf>, _) =
            (manifest.segments.iter().flat_map(files).collect(), manifest.state());
        for folder in [&segments, &self.pages(), &self.folder] {
            for name in names_in(folder) {
                let is_dead = match folder {
                    _ if name.starts_with(TEMPORARY) => true,
                    _ if *folder == segments => name.starts_with('0') && !live.contains(&folder.join(&name)),
                    _ => *folder != self.folder && name.ends_with(".pages") && !name.starts_with(&state),
                };
                let _ = is_dead.then(|| std::fs::remove_file(folder.join(name)));
            }
        }
    }
}

impl Snapshot {
    /// A file that can later be renamed into the dataset.
    pub fn temporary(&self, extension: &str) -> Result<NamedTempFile> {
        let (folder, suffix) = (self.archive.folder.join(SEGMENTS), format!(".{extension}"));
        let made = tempfile::Builder::new()
            .prefix(TEMPORARY)
            .suffix(&suffix)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(&folder);
        made.map_err(|cause| Error::io("write in", &folder, cause.kind()))
    }

    /// Changes the latest manifest, and returns once that and any new segments would outlive a loss of power.
    pub fn commit<T>(&self, context: &Context, change: impl FnOnce(&mut Manifest) -> Result<T>) -> Result<T> {
        let Self { archive, .. } = self;
        let _lock = Lock::new(context, &archive.folder, false)?;
        let mut manifest = archive.read()?;
        let outcome = change(&mut manifest)?;
        sync_folder_of(&archive.file(0, SUMMARY))
            .map_err(|cause| Error::io("write", &archive.folder, cause))?;
        archive.write(&manifest).map(|()| outcome)
    }
}

/// None where the folder cannot be listed.
pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}

/// A running 128-bit XXH3.
#[derive(Default)]
pub(crate) struct Checksum(XxHash3_128, Vec<u8>);

impl Checksum {
    /// Adds all of `bytes`, and returns the sum so far in hexadecimal.
    pub fn add(
        &mut self,
        context: &Context,
        mut bytes: impl Read,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<String> {
        let Self(hasher, buffer) = self;
        buffer.resize(256 << 10, 0);
        loop {
            context.check_cancelled()?;
            match bytes.read(buffer).map_err(&failed)? {
                0 => return Ok(format!("{:032x}", hasher.finish_128())),
                count => hasher.write(&buffer[..count]),
            }
        }
    }
}

/// That of a whole file.
pub(crate) fn checksum_of(context: &Context, path: &Path) -> Result<String> {
    let failed = |cause| Error::io("read", path, cause);
    Checksum::default().add(context, File::open(path).map_err(failed)?, failed)
}
