//! Writing a file so that readers see all of it or none of it, and helpers for paths.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result};

/// The start of the name of every unfinished file.
pub(crate) const TEMPORARY_PREFIX: &str = ".arrowwood-";

/// A temporary file in the folder of its destination. [`Self::commit`] renames it over the destination, and
/// dropping it without a commit deletes it.
#[derive(Debug)]
pub(crate) struct AtomicFile {
    temporary: NamedTempFile,
    /// The destination with symbolic links resolved, so that a link is written through and not replaced.
    target: PathBuf,
}

impl AtomicFile {
    pub fn create(path: &Path) -> Result<Self> {
        // Let the kernel follow the links first. It refuses a loop, and another user's link in a shared folder,
        // which `follow_links` would accept.
        let existing = match path.metadata() {
            Ok(metadata) if metadata.is_file() => Some(metadata),
            Ok(_) => return Err(Error::io("write", path, "it is not an ordinary file; name another")),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => None,
            Err(cause) => {
                return Err(Error::io("write", path, cause).and("check the path and any links in it"));
            }
        };
        let target = follow_links(path).map_err(|cause| Error::io("write", path, cause))?;
        let temporary = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .permissions(existing.as_ref().map_or(Permissions::from_mode(0o666), Metadata::permissions))
            .tempfile_in(folder_of(&target))
            .map_err(|cause| {
                Error::io("write", path, cause.kind()).and("check that its folder exists and is writable")
            })?;
        if let Some(existing) = &existing {
            copy_access(existing, temporary.as_file());
        }
        Ok(Self { temporary, target })
    }

    /// Syncs the file to disk and renames it over the destination.
    pub fn commit(self) -> Result<()> {
        let target = self.replace()?;
        // The file is already in place, and some file systems cannot sync a folder, so a failure is not an error.
        let _ = sync_folder_of(&target);
        Ok(())
    }

    /// Commits like [`Self::commit`], but fails if the folder cannot be synced, because a loss of power could
    /// then bring the old file back.
    pub fn commit_durably(self) -> Result<()> {
        let target = self.replace()?;
        sync_folder_of(&target).map_err(|cause| {
            Error::io("sync", &target, cause).and("the change is made, but may not outlive a loss of power")
        })
    }

    /// Syncs and renames the file, and returns the destination.
    fn replace(self) -> Result<PathBuf> {
        let target = self.target.clone();
        self.temporary.as_file().sync_all().map_err(|cause| Error::io("write", &target, cause))?;
        self.commit_without_sync()?;
        Ok(target)
    }

    /// Renames the file over the destination without waiting for the disk.
    pub fn commit_without_sync(self) -> Result<()> {
        rename(self.temporary.into_temp_path(), &self.target)
    }
}

/// Returns the absolute path at the end of a chain of symbolic links, whether or not a file exists there.
pub(crate) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    /// Linux's own limit on the length of a chain.
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..=MAX_LINKS {
        if !path.is_symlink() {
            return Ok(path);
        }
        path = folder_of(&path).join(path.read_link()?);
    }
    Err(io::Error::other("its symbolic links form a loop; remove one"))
}

/// Gives `file` the mode, group and owner of the file that it replaces, as far as the process may.
///
/// Any user may choose one of their own groups, but only root may give a file away. Some file systems have none of
/// the three, so a failure is no error.
fn copy_access(replaced: &Metadata, file: &File) {
    let _ = fchown(file, None, Some(replaced.gid()));
    // The umask removed bits from the mode at creation. Restore them while the process still owns the file.
    let _ = file.set_permissions(replaced.permissions());
    let _ = fchown(file, Some(replaced.uid()), None);
}

/// Renames a temporary file to `target`. Unlike `TempPath::persist`, this calls libc, where tests can inject a
/// failure.
pub(crate) fn rename(mut temporary: TempPath, target: &Path) -> Result<()> {
    std::fs::rename(&temporary, target).map_err(|cause| Error::io("write", target, cause))?;
    temporary.disable_cleanup(true);
    Ok(())
}

/// Syncs the folder that holds `path`, which makes a rename into it survive a loss of power.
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

/// Makes `path` absolute and resolves symbolic links. Unlike with `canonicalize`, the file need not exist.
pub(crate) fn resolved_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let in_canonical_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_canonical_folder).unwrap_or(path.clone())
}

/// The extension of `path`, in lower case.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
