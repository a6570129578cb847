//! Reading a dataset's folder: its manifest, its segments' files and its locks.
//!
//! `docs/datasets.md` describes the format, and `dataset::writer` is the code that changes the folder.
//!
//! Two locks let many processes share a dataset. Anyone who uses segments holds the *segments lock* in shared mode, and
//! files are deleted only while that lock is held exclusively. The *manifest lock* makes writers change the manifest one
//! at a time. The operating system releases both locks however a process ends.

mod checksum;
mod lock;
mod manifest;
mod records;

use std::path::{Path, PathBuf};

pub(crate) use self::checksum::{Checksum, checksum_of};
pub(crate) use self::lock::{Access, FolderLock, LockGuard};
#[cfg(feature = "cli")]
pub(crate) use self::manifest::WatchedFile;
pub(crate) use self::manifest::{
    Manifest, Merged, ModelSeries, Partition, Replacement, Segment, StoredModel, TimeRange,
};
pub(crate) use self::records::{RecordFile, RecordWriter};
use crate::runtime::Context;
use crate::{Error, Result};

// The entries of a dataset's folder.
pub(crate) const MANIFEST: &str = "arrowwood.manifest";
pub(crate) const SEGMENTS: &str = "segments";
pub(crate) const MANIFEST_LOCK: &str = "manifest-lock";
pub(crate) const SEGMENTS_LOCK: &str = "segments-lock";
const PAGES: &str = "pages";
const MODELS: &str = "models";

/// The extension of the file that holds a segment's sketches.
pub(crate) const SUMMARY: &str = "summary";
/// The extension of the file that lists the parts of a merged segment.
pub(crate) const PARTS: &str = "parts";

/// The folder that holds a dataset.
#[derive(Clone, Debug)]
pub(crate) struct Archive {
    pub folder: PathBuf,
}

/// A dataset as it was at one moment. No process deletes its files while the snapshot is alive.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub archive: Archive,
    pub manifest: Manifest,
    _segments_lock: LockGuard,
}

impl Archive {
    /// Whether `folder` holds a dataset.
    pub fn is_at(folder: &Path) -> bool {
        folder.join(MANIFEST).exists()
    }

    /// Whether `path` leads to the manifest, a segment or a stored model of any dataset.
    pub fn owns(path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else { return false };
        let in_segments = |folder: &Path| {
            (folder.ends_with(SEGMENTS) || folder.ends_with(MODELS))
                && folder.parent().is_some_and(Self::is_at)
        };
        path.ends_with(MANIFEST) || path.parent().is_some_and(in_segments)
    }

    /// Opens an existing dataset.
    pub fn open(folder: &Path) -> Result<Self> {
        if !Self::is_at(folder) {
            bail!(Data, "{} is not a dataset; make one with `arrowwood dataset append`", folder.display());
        }
        Ok(Self { folder: folder.into() })
    }

    /// Reads the manifest, and protects the segments that it lists from deletion.
    pub fn snapshot(&self, context: &Context) -> Result<Snapshot> {
        let guard = self.segments_lock().lock(context, Access::Shared)?;
        Ok(Snapshot { archive: self.clone(), manifest: self.read_manifest()?, _segments_lock: guard })
    }

    /// The path of one of a segment's files, which `extension` chooses.
    pub fn segment_file(&self, segment: &Segment, extension: &str) -> PathBuf {
        let generation =
            if segment.generation > 0 { format!("-{}", segment.generation) } else { String::new() };
        self.segments_folder().join(format!("{:012}{generation}.{extension}", segment.number))
    }

    /// The paths of all a segment's files.
    pub fn files_of(&self, segment: &Segment) -> Vec<PathBuf> {
        let extensions =
            [&*segment.format, SUMMARY].into_iter().chain(segment.merged.as_ref().map(|_| PARTS));
        extensions.map(|extension| self.segment_file(segment, extension)).collect()
    }

    /// The segments that were appended and that `segment` now holds, in order.
    pub fn parts_of(&self, segment: &Segment) -> Result<Vec<Segment>> {
        match segment.merged {
            Some(_) => RecordFile::open(&self.segment_file(segment, PARTS))?.index(),
            None => Ok(vec![segment.clone()]),
        }
    }

    pub fn models_folder(&self) -> PathBuf {
        self.folder.join(MODELS)
    }

    pub fn model_file(&self, model: &StoredModel) -> PathBuf {
        self.models_folder().join(format!(
            "{:012}.{}",
            model.number,
            if model.is_json { "json" } else { "ubj" }
        ))
    }

    pub fn segments_folder(&self) -> PathBuf {
        self.folder.join(SEGMENTS)
    }

    /// The folder where training caches gradient-index pages.
    pub fn pages_folder(&self) -> PathBuf {
        self.folder.join(PAGES)
    }

    pub fn manifest_lock(&self) -> FolderLock {
        FolderLock { folder: self.folder.clone(), file: self.folder.join(MANIFEST_LOCK) }
    }

    pub fn segments_lock(&self) -> FolderLock {
        FolderLock { folder: self.segments_folder(), file: self.folder.join(SEGMENTS_LOCK) }
    }

    /// Reads the latest manifest. Writers replace the file atomically, so reading needs no lock.
    pub fn read_manifest(&self) -> Result<Manifest> {
        let path = self.folder.join(MANIFEST);
        let bytes = std::fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?;
        Manifest::parse(&bytes).map_err(|error| error.at(path.display()))
    }
}

/// The names of a folder's entries. The list is empty if the folder cannot be read.
pub(crate) fn file_names_in(folder: &Path) -> Vec<String> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}
