//! Connecting to a bucket of Amazon S3, Google Cloud Storage or Azure, with the settings of the environment.

use std::io;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectMeta, ObjectStore};

use super::request::{block_on, safe_message};
use super::{RETRY, RemoteObject, aws, request_error};
use crate::ingest::files::address::Cloud;
use crate::ingest::files::data_file::Location;
use crate::ingest::files::secrets::public_address;
use crate::ingest::files::table_formats::TableFormat;
use crate::{Cancel, Result};

/// A service lists this many objects in one reply.
const KEYS_PER_PAGE: usize = 1000;

#[derive(Clone, Debug)]
pub(in crate::ingest::files) struct Bucket {
    /// The scheme and the name, as in `s3://rows`.
    pub root: String,
    pub store: Arc<dyn ObjectStore>,
}

impl Bucket {
    /// Connects to the bucket of `address`, and returns the rest of that as a key. Every character of a key stands for itself.
    pub fn open(cancel: &Cancel, address: &str) -> Result<(Self, Key)> {
        let public = public_address(address);
        if public != address {
            bail!(
                Usage,
                "{public} was given with a login or a query, which the addresses of buckets do not take; \
                 put credentials in the environment, or use a signed `https://` address"
            );
        }
        let (scheme, rest) = address.split_once("://").unwrap_or_default();
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        let root = format!("{scheme}://{name}");
        let store = match Cloud::of_scheme(scheme) {
            Some(Cloud::Amazon) => {
                aws::builder(cancel, name)?.with_retry(RETRY).build().map(|store| Arc::new(store) as _)
            }
            Some(Cloud::Google) => GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(name)
                .with_retry(RETRY)
                .build()
                .map(|store| Arc::new(store) as _),
            Some(Cloud::Azure) => MicrosoftAzureBuilder::from_env()
                .with_url(&root)
                .with_retry(RETRY)
                .build()
                .map(|store| Arc::new(store) as _),
            None => {
                bail!(Data, "{address} is in no bucket that can be read; use `s3://`, `gs://` or `az://`")
            }
        };
        let failed = |cause: String| {
            request_error(cancel, "open", address, io::Error::new(io::ErrorKind::InvalidInput, cause))
        };
        let store = store.map_err(|cause| failed(safe_message(cause)))?;
        Ok((Self { root, store }, Key::parse(key).map_err(|cause| failed(safe_message(cause)))?))
    }

    pub fn address(&self, key: &Key) -> String {
        format!("{}/{key}", self.root)
    }

    pub fn object(&self, cancel: &Cancel, meta: ObjectMeta) -> Location {
        let (address, store) = (self.address(&meta.location), self.store.clone());
        Location::Remote(RemoteObject { address, store, meta, hashes: None, cancel: cancel.clone() }.into())
    }

    pub fn head(&self, cancel: &Cancel, key: &Key) -> io::Result<ObjectMeta> {
        let (store, key) = (self.store.clone(), key.clone());
        block_on(cancel, async move {
            Ok(store.get_opts(&key, GetOptions { head: true, ..GetOptions::default() }).await?.meta)
        })
    }

    /// The first objects under `prefix`, up to `limit`.
    pub fn list(&self, cancel: &Cancel, prefix: &Key, limit: usize) -> io::Result<Vec<ObjectMeta>> {
        block_on(cancel, self.store.list(Some(prefix)).take(limit).try_collect())
    }

    /// Whether `folder` is a table of this `format`. A policy may forbid looking, and the answer is then no.
    pub fn has_table(&self, cancel: &Cancel, folder: &Key, format: TableFormat) -> Result<bool> {
        match self.list(cancel, &folder.clone().join(format.log_folder), KEYS_PER_PAGE) {
            Ok(files) => {
                Ok(files.iter().any(|file| format.is_log_file(file.location.filename().unwrap_or_default())))
            }
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            Err(cause) => Err(request_error(cancel, "read", &self.address(folder), cause)),
        }
    }
}
