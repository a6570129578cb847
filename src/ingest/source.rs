//! Where rows come from.

use std::path::{Path, PathBuf};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};

use super::TextOptions;

/// Rows to train on or to score: files, or a stream of record batches.
///
/// Files may be read several times, and it is an error if they change meanwhile. A stream is read
/// once. Paths and record batches convert to a `Source` by themselves.
pub struct Source(pub(super) Origin, pub(super) TextOptions);

pub(super) enum Origin {
    Paths(Vec<PathBuf>),
    Stream(Box<dyn RecordBatchReader + Send>),
}

impl Source {
    /// Files, folders and glob patterns, in Parquet, Arrow IPC, CSV, TSV, JSON Lines or LibSVM. With the
    /// `remote` feature, also `s3://` and `https://` addresses.
    pub fn files(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        Self(Origin::Paths(paths.into_iter().map(Into::into).collect()), TextOptions::new())
    }

    /// A stream, in batches of any size.
    pub fn stream(reader: impl RecordBatchReader + Send + 'static) -> Self {
        Self(Origin::Stream(Box::new(reader)), TextOptions::new())
    }

    /// Says how its text is written.
    pub fn text_options(self, options: TextOptions) -> Self {
        Self(self.0, options)
    }
}

impl From<RecordBatch> for Source {
    fn from(batch: RecordBatch) -> Self {
        let schema = batch.schema();
        Self::stream(RecordBatchIterator::new([Ok(batch)], schema))
    }
}

macro_rules! from_path {
    ($($type:ty),*) => {$(
        impl From<$type> for Source {
            fn from(path: $type) -> Self {
                Self::files([path])
            }
        }
    )*};
}
from_path!(&str, String, &Path, PathBuf, &PathBuf);

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.0 {
            Origin::Paths(paths) => f.debug_tuple("Source").field(paths).finish(),
            Origin::Stream(_) => f.write_str("Source(stream)"),
        }
    }
}
