//! Where a data file's bytes are.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::base::locks::lock;
use crate::ingest::archive::{Partition, Snapshot};
use crate::ingest::files::handle::FileHandle;
use crate::ingest::files::pipe::ByteStream;

pub(in crate::ingest) enum Location {
    /// On disk, at the path that messages show.
    Disk,
    /// In a bucket, or on a web server.
    #[cfg(feature = "remote")]
    Remote(Arc<crate::ingest::files::remote::RemoteObject>),
    /// On disk, as the segment with this index in a dataset's snapshot.
    Segment(Arc<Snapshot>, usize),
    /// On disk at this path, as a segment with these partition values that is about to be added to a dataset.
    Staged(PathBuf, Vec<Partition>),
    /// In the store, as a copy of everything that came through a pipe.
    Spooled(FileHandle),
    /// Still arriving through a pipe. The first reader takes the bytes, and there can be no second.
    Streaming { bytes: Mutex<Option<ByteStream>>, decompressor_bytes: usize },
}

impl Location {
    /// Another handle to the same bytes. Those that are still arriving move to it.
    pub fn duplicate(&self) -> Self {
        match self {
            Self::Disk => Self::Disk,
            #[cfg(feature = "remote")]
            Self::Remote(object) => Self::Remote(object.clone()),
            Self::Segment(snapshot, index) => Self::Segment(snapshot.clone(), *index),
            Self::Staged(path, partitions) => Self::Staged(path.clone(), partitions.clone()),
            Self::Spooled(handle) => Self::Spooled(handle.clone()),
            &Self::Streaming { ref bytes, decompressor_bytes } => {
                Self::Streaming { bytes: lock(bytes).take().into(), decompressor_bytes }
            }
        }
    }

    pub fn is_remote(&self) -> bool {
        #[cfg(feature = "remote")]
        if let Self::Remote(_) = self {
            return true;
        }
        false
    }

    /// The path on disk of the file that messages call `shown_path`. The two differ for a dataset's segment, which is
    /// shown with the name of its original source.
    pub(in crate::ingest::files) fn disk_path(&self, shown_path: &Path) -> PathBuf {
        match self {
            Self::Staged(path, _) => path.clone(),
            Self::Segment(snapshot, index) => {
                let segment = &snapshot.manifest.segments[*index];
                snapshot.archive.segment_file(segment, &segment.format)
            }
            _ => shown_path.into(),
        }
    }
}
