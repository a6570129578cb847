//! Files in buckets and on the web.
//!
//! [`bucket`] connects to a bucket, for which [`aws`] finds Amazon's settings. This module and [`objects`] list the objects
//! at an address. [`reader`] reads one version of an object by ranges, and [`upload`] writes one. [`request`] runs each
//! request and explains its failure without showing any secret.

mod aws;
mod bucket;
mod objects;
mod reader;
pub(super) mod request;
mod upload;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientOptions, GetOptions, ObjectStore, RetryConfig};

pub(super) use self::bucket::Bucket;
use self::reader::BlockHashes;
pub(super) use self::reader::{RangeReader, RemoteObject};
use self::request::{block_on, safe_message};
pub(super) use self::upload::Upload;
use super::address::{Cloud, is_in_bucket};
use super::data_file::{Location, REMOTE_BUFFER_BYTES};
use super::handle::FileHandle;
use super::listing::ListedFile;
use super::secrets::public_address;
use crate::{Cancel, Error, Result};

const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(5),
        base: 2.0,
    },
    max_retries: 8,
    retry_timeout: Duration::from_secs(90),
};

/// Lists the objects at each of a source's addresses.
pub(super) struct RemoteLister<'a> {
    cancel: &'a Cancel,
    /// Whether the source has only one address. A single object that is named by itself may lie inside a table.
    is_only_path: bool,
    /// The folders in buckets that have already been checked for table formats.
    checked_folders: HashSet<String>,
}

impl<'a> RemoteLister<'a> {
    pub fn new(cancel: &'a Cancel, is_only_path: bool) -> Self {
        Self { cancel, is_only_path, checked_folders: HashSet::default() }
    }

    /// Lists the objects at an address. A web address is one object, and one in a bucket may be a prefix or a pattern.
    pub fn list(&mut self, address: &str) -> Result<Vec<ListedFile>> {
        if is_in_bucket(address.as_ref()) {
            self.list_in_bucket(address)
        } else {
            Ok(vec![self.find_on_web(address)?])
        }
    }

    fn find_on_web(&self, address: &str) -> Result<ListedFile> {
        let mut url = url::Url::parse(address)
            .map_err(|cause| error!(Usage, "an address is not valid: {cause}; correct it"))?;
        url.set_fragment(None);
        let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
        let store =
            HttpBuilder::new().with_url(address).with_client_options(options).with_retry(RETRY).build();
        let store = Arc::new(store.map_err(|cause| self.request_error(url.as_str(), safe_message(cause)))?);

        // A signed address allows GET and not HEAD, so the size and the version come from reading the first byte.
        let first_byte = GetOptions { range: Some((0..1).into()), ..GetOptions::default() };
        let client = store.clone();
        let request = async move { Ok(client.get_opts(&Key::default(), first_byte).await?.meta) };
        let meta = block_on(self.cancel, request).map_err(|cause| self.request_error(url.as_str(), cause))?;

        let path = public_address(url.as_str());
        let hashes = Some(BlockHashes::new(meta.size));
        let object = RemoteObject { address: url.into(), store, meta, hashes, cancel: self.cancel.clone() };
        Ok(ListedFile::new(path, usize::MAX, Location::Remote(object.into())))
    }

    fn request_error(&self, address: &str, cause: impl Display + 'static) -> Error {
        request_error(self.cancel, "read", address, cause)
    }
}

/// The error for a request to `action` an address, with advice that suits its service.
pub(super) fn request_error(
    cancel: &Cancel,
    action: &str,
    address: &str,
    cause: impl Display + 'static,
) -> Error {
    if cancel.is_cancelled() {
        return Error::interrupted();
    }
    let advice = match address.split_once("://").and_then(|(scheme, _)| Cloud::of_scheme(scheme)) {
        Some(Cloud::Amazon) => {
            "check the address, and `AWS_PROFILE`, `AWS_REGION`, `AWS_ENDPOINT_URL` and the credentials"
        }
        Some(Cloud::Google) => "check the address, and `GOOGLE_APPLICATION_CREDENTIALS`",
        Some(Cloud::Azure) => "check the address, and `AZURE_STORAGE_ACCOUNT_NAME` and the credentials",
        None => "check the address, and that the server answers requests for ranges",
    };
    Error::io(action, Path::new(&public_address(address)), cause).and(advice)
}

/// Opens one object, or one file on the web, to be read from start to end. Also returns its size.
pub(super) fn open(address: &str) -> Result<(impl std::io::Read + use<>, u64)> {
    let cancel = &Cancel::new();
    let object = match is_in_bucket(address.as_ref()) {
        true => {
            let (bucket, key) = Bucket::open(cancel, address)?;
            let meta =
                bucket.head(cancel, &key).map_err(|cause| request_error(cancel, "read", address, cause))?;
            bucket.object(cancel, meta)
        }
        false => RemoteLister::new(cancel, true).find_on_web(address)?.location,
    };
    let Location::Remote(object) = object else {
        return Err(crate::base::error::internal("an address led to a local file"));
    };
    let size = object.size();
    let handle = FileHandle::new(RangeReader::new(object), size);
    Ok((std::io::BufReader::with_capacity(REMOTE_BUFFER_BYTES, handle), size))
}
