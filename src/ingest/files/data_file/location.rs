//! Where a data file's bytes are.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use crate::ingest::archive::{Partition, Snapshot};
use crate::ingest::files::handle::FileHandle;
use crate::ingest::files::pipe::ByteStream;

pub(in crate::ingest) enum Location {
    /// On disk, at the path that messages show.
    Disk,
    /// In S3, or on a web server.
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
