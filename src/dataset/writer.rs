//! Changing a dataset's folder: creating it, committing a new manifest, and deleting unused files.
//!
//! A crash at any point leaves a valid dataset, because new files are made durable before the manifest lists them, and
//! the manifest is replaced atomically. `ingest::archive` explains the two locks.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use tempfile::NamedTempFile;

use crate::base::atomic::{AtomicFile, TEMPORARY_PREFIX, sync_folder_of};
use crate::ingest::archive::{
    Access, Archive, LockGuard, MANIFEST, MANIFEST_LOCK, Manifest, SEGMENTS, SEGMENTS_LOCK, SUMMARY,
    Snapshot, file_names_in,
};
use crate::ingest::files::output::check_is_local;
use crate::runtime::Context;
use crate::{Error, Result};

/// The mode bits that let everyone read and write a file.
const READ_WRITE: u32 = 0o666;

/// Opens a dataset for writing, or starts one in a folder that is new or empty.
pub(super) fn open_or_create(context: &Context, folder: &Path) -> Result<Archive> {
    check_is_local("a dataset", folder)?;
    let archive = Archive { folder: folder.into() };
    let create_error = |cause| Error::io("make the dataset", folder, cause);
    std::fs::create_dir_all(folder).map_err(create_error)?;
    // The manifest is looked for twice, because the files may belong to a dataset that another process has just started.
    if !Archive::is_at(folder) && has_other_files(&archive) && !Archive::is_at(folder) {
        bail!(
            Data,
            "{} has other files and no {MANIFEST}; name a new or empty folder for the dataset",
            folder.display()
        );
    }
    for lock in [archive.manifest_lock(), archive.segments_lock()] {
        create_lock_file(&lock.file).map_err(|cause| Error::io("write in", folder, cause))?;
    }
    if Archive::is_at(folder) {
        return Ok(archive);
    }
    let _guard = archive.manifest_lock().lock(context, Access::Exclusive)?;
    if !Archive::is_at(folder) {
        std::fs::create_dir_all(archive.segments_folder()).map_err(create_error)?;
        sync_folder_of(folder).map_err(create_error)?;
        write_manifest(&archive, &Manifest::default())?;
    }
    Ok(archive)
}

/// Whether the folder holds more than a fresh file system, or an unfinished [`open_or_create`], would leave in it.
fn has_other_files(archive: &Archive) -> bool {
    let is_expected = |name: &String| {
        name.starts_with(TEMPORARY_PREFIX)
            || [SEGMENTS, MANIFEST_LOCK, SEGMENTS_LOCK, "lost+found"].contains(&&**name)
    };
    !file_names_in(&archive.folder).iter().all(is_expected)
        || !file_names_in(&archive.segments_folder()).is_empty()
}

/// Creates a lock file unless it exists. The file takes the folder's permissions, so that whoever may write to the
/// dataset may also open the file for writing.
fn create_lock_file(path: &Path) -> io::Result<()> {
    let file = match File::create_new(path) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => return Ok(()),
        created => created?,
    };
    let folder_mode = path.with_file_name(".").metadata()?.permissions().mode();
    // Some file systems have no modes to set.
    let _ = file.set_permissions(Permissions::from_mode(folder_mode & READ_WRITE));
    Ok(())
}

/// Creates a file that can later be renamed into the dataset. No other process deletes it while `snapshot` is alive.
pub(super) fn temporary_file(snapshot: &Snapshot, extension: &str) -> Result<NamedTempFile> {
    let folder = snapshot.archive.segments_folder();
    tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .suffix(&format!(".{extension}"))
        .permissions(Permissions::from_mode(READ_WRITE))
        .tempfile_in(&folder)
        .map_err(|cause| Error::io("write in", &folder, cause.kind()))
}

/// The latest manifest, which may be newer than a snapshot's. No other process changes it while this is alive.
pub(super) struct Transaction<'a> {
    archive: &'a Archive,
    pub manifest: Manifest,
    _guard: LockGuard,
}

impl<'a> Transaction<'a> {
    /// Waits for other writers. The snapshot keeps any new files from being deleted before the manifest lists them.
    pub fn begin(context: &Context, snapshot: &'a Snapshot) -> Result<Self> {
        let archive = &snapshot.archive;
        let _guard = archive.manifest_lock().lock(context, Access::Exclusive)?;
        Ok(Self { archive, manifest: archive.read_manifest()?, _guard })
    }

    /// Returns once the manifest and any new segments would survive a loss of power.
    pub fn commit(&self) -> Result<()> {
        // The names of new segments must reach the disk before the manifest does.
        sync_folder_of(&self.archive.segments_folder().join(SUMMARY))
            .map_err(|cause| Error::io("write", &self.archive.folder, cause))?;
        write_manifest(self.archive, &self.manifest)
    }
}

/// Runs `change` on a snapshot, and then deletes the files that are no longer needed, or that a failure has left.
pub(super) fn with_snapshot<T>(
    context: &Context,
    archive: &Archive,
    change: impl FnOnce(&Arc<Snapshot>) -> Result<T>,
) -> Result<T> {
    // Nothing can be deleted while a snapshot is alive, so this one ends with the statement.
    let outcome = change(&Arc::new(archive.snapshot(context)?));
    remove_unused_files(archive);
    outcome
}

fn write_manifest(archive: &Archive, manifest: &Manifest) -> Result<()> {
    let path = archive.folder.join(MANIFEST);
    let mut file = AtomicFile::create(&path)?;
    manifest.write(&mut file).map_err(|cause| Error::io("write", &path, cause))?;
    file.commit_durably()
}

/// Deletes temporary files, the segments and models that the manifest no longer lists, and pages that were binned from other rows.
///
/// Nothing is deleted while anyone is using the dataset. Failures are ignored, because a later call finds what is left.
fn remove_unused_files(archive: &Archive) {
    let Ok(Some(_guard)) = archive.segments_lock().try_lock(Access::Exclusive) else { return };
    let Ok(manifest) = archive.read_manifest() else { return };
    let models =
        manifest.models.values().flat_map(|series| &series.kept).map(|model| archive.model_file(model));
    let live: HashSet<PathBuf> =
        manifest.segments.iter().flat_map(|segment| archive.files_of(segment)).chain(models).collect();
    let fingerprint = manifest.fingerprint();

    for folder in [archive.segments_folder(), archive.models_folder()] {
        // Our names are numbers padded with zeros. Any other file was put there by someone else, and stays.
        remove_files(&folder, |name| name.starts_with('0') && !live.contains(&folder.join(name)));
    }
    remove_files(&archive.pages_folder(), |name| name.ends_with(".pages") && !name.starts_with(&fingerprint));
    remove_files(&archive.folder, |_| false);
}

/// Deletes a folder's temporary files, and the files whose names `is_unused` selects.
fn remove_files(folder: &Path, is_unused: impl Fn(&str) -> bool) {
    for name in file_names_in(folder) {
        if name.starts_with(TEMPORARY_PREFIX) || is_unused(&name) {
            let _ = std::fs::remove_file(folder.join(name));
        }
    }
}
