//! Files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result};

/// How the name of an unfinished file starts.
pub(crate) const TEMPORARY: &str = ".arrowwood-";

/// Written beside its destination, and renamed over it by [`Self::commit`]. Dropping it removes it.
#[derive(Debug)]
pub(crate) struct AtomicFile {
    temporary: NamedTempFile,
    /// Past any symbolic link, so that the link stays.
    target: PathBuf,
}

impl AtomicFile {
    pub fn create(path: &Path) -> Result<Self> {
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let existing = target.metadata().ok();
        if existing.as_ref().is_some_and(|facts| !facts.is_file()) {
            return Err(Error::io("write", path, "it is not an ordinary file; name another"));
        }
        let kept = existing.map(|facts| facts.permissions());
        let temporary = tempfile::Builder::new()
            .prefix(TEMPORARY)
            .permissions(kept.clone().unwrap_or(Permissions::from_mode(0o666)))
            .tempfile_in(folder_of(&target))
            .map_err(|cause| {
                Error::io("write", path, cause.kind()).and("check that its folder exists and is writable")
            })?;
        // The umask has taken bits away. Some file systems have no modes to set.
        let _ = kept.map(|mode| temporary.as_file().set_permissions(mode));
        Ok(Self { temporary, target })
    }

    pub fn commit(self) -> Result<()> {
        // The file is in place by then, and some file systems cannot sync a folder.
        self.replace().map(|target| _ = sync_folder_of(&target))
    }

    /// The same, but it is an error if a loss of power could bring the old file back.
    pub fn commit_durably(self) -> Result<()> {
        let target = self.replace()?;
        sync_folder_of(&target).map_err(|cause| {
            Error::io("sync", &target, cause).and("the change is made, but may not outlive a loss of power")
        })
    }

    fn replace(self) -> Result<PathBuf> {
        let target = self.target.clone();
        self.temporary.as_file().sync_all().map_err(|cause| Error::io("write", &target, cause))?;
        self.rename().map(|()| target)
    }

    /// Puts it in place without waiting for the disk.
    pub fn rename(self) -> Result<()> {
        rename(self.temporary.into_temp_path(), &self.target)
    }
}

/// Gives a temporary file its name. This goes through libc, unlike `persist`, so that tests can make it fail.
pub(crate) fn rename(mut temporary: TempPath, target: &Path) -> Result<()> {
    std::fs::rename(&temporary, target).map_err(|cause| Error::io("write", target, cause))?;
    temporary.disable_cleanup(true);
    Ok(())
}

pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.temporary.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The extension of `path`, in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
