//! Letting the Iceberg crate read through our own stores, with their credentials and their care for secrets.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig, StorageFactory,
};
use iceberg::{Error, ErrorKind, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use crate::ingest::files::remote::Bucket;
use crate::ingest::files::remote::request::explain;
use crate::ingest::files::tables::files::Stores;

/// The crate requires a storage to be serialisable, and nothing here ever serialises one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TableStorage {
    #[serde(skip)]
    pub stores: Arc<Stores>,
    /// The folder that the metadata records, and the one in which it was found. They differ for a copy of a table.
    pub moved: Option<(String, String)>,
}

/// One file of a table.
struct StoredFile {
    bucket: Bucket,
    key: Key,
}

impl TableStorage {
    /// Where the file with a `recorded` path now is.
    pub fn relocated(&self, recorded: &str) -> String {
        let within = |(old, new): &(String, String)| {
            Some(format!("{new}/{}", recorded.strip_prefix(old)?.strip_prefix('/')?))
        };
        self.moved.as_ref().and_then(within).unwrap_or_else(|| recorded.into())
    }

    fn file(&self, recorded: &str) -> Result<StoredFile> {
        // Connecting to a bucket waits for a request on this same runtime.
        let (bucket, key) =
            tokio::task::block_in_place(|| self.stores.locate(&self.relocated(recorded))).map_err(wrapped)?;
        Ok(StoredFile { bucket, key })
    }
}

impl StoredFile {
    fn failed(&self, cause: &object_store::Error) -> Error {
        let place = self.bucket.address(&self.key);
        let cause = match cause {
            object_store::Error::NotFound { .. } => explain(cause),
            _ if self.bucket.root.is_empty() => std::io::Error::other(cause.to_string()),
            _ => explain(cause),
        };
        wrapped(crate::Error::io("read", place.as_ref(), cause))
    }
}

fn wrapped(error: crate::Error) -> Error {
    Error::new(ErrorKind::Unexpected, "a read failed").with_source(error)
}

fn read_only<T>() -> Result<T> {
    Err(Error::new(ErrorKind::FeatureUnsupported, "writing"))
}

#[typetag::serde]
impl StorageFactory for TableStorage {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

#[async_trait]
impl FileRead for StoredFile {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.bucket.store.get_range(&self.key, range).await.map_err(|cause| self.failed(&cause))
    }
}

#[async_trait]
#[typetag::serde]
impl Storage for TableStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.metadata(path).await.is_ok())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let file = self.file(path)?;
        Ok(FileMetadata {
            size: file.bucket.store.head(&file.key).await.map_err(|cause| file.failed(&cause))?.size,
        })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        let file = self.file(path)?;
        async { file.bucket.store.get(&file.key).await?.bytes().await }
            .await
            .map_err(|cause| file.failed(&cause))
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(self.file(path)?))
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.into()))
    }

    fn new_output(&self, _: &str) -> Result<OutputFile> {
        read_only()
    }

    async fn write(&self, _: &str, _: Bytes) -> Result<()> {
        read_only()
    }

    async fn writer(&self, _: &str) -> Result<Box<dyn FileWrite>> {
        read_only()
    }

    async fn delete(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        read_only()
    }
}
