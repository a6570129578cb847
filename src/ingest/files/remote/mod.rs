//! Files at `s3://`, `https://` and `http://` addresses.
//!
//! This module and [`s3`] list the objects at an address. [`reader`] reads one version of an object by ranges, and
//! [`request`] runs each request and explains its failure without showing any secret.

mod reader;
mod request;
mod s3;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use object_store::http::HttpBuilder;
use object_store::path::Path as Key;
use object_store::{BackoffConfig, ClientOptions, GetOptions, ObjectStore, RetryConfig};

use self::reader::BlockHashes;
pub(super) use self::reader::{RangeReader, RemoteObject};
use self::request::{block_on, safe_message};
use super::data_file::Location;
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
    /// The folders in S3 that have already been checked for table formats.
    checked_folders: HashSet<String>,
}

impl<'a> RemoteLister<'a> {
    pub fn new(cancel: &'a Cancel, is_only_path: bool) -> Self {
        Self { cancel, is_only_path, checked_folders: HashSet::default() }
    }

    /// Lists the objects at an address. A web address is one object, and an S3 address may be a prefix or a pattern.
    pub fn list(&mut self, address: &str) -> Result<Vec<ListedFile>> {
        let Some(rest) = address.strip_prefix("s3://") else {
            return Ok(vec![self.find_on_web(address)?]);
        };
        let public = public_address(address);
        if public != address {
            bail!(
                Usage,
                "{public} was given with a login or a query, which S3 addresses do not take; \
                 put credentials in the environment, or use a signed `https://` address"
            );
        }
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        self.list_in_s3(address, bucket, key)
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

        let path = public_address(url.as_str()).into();
        let hashes = Some(BlockHashes::new(meta.size));
        let object = RemoteObject { address: url.into(), store, meta, hashes, cancel: self.cancel.clone() };
        Ok(ListedFile { path, literal_components: usize::MAX, location: Location::Remote(object.into()) })
    }

    fn request_error(&self, address: &str, cause: impl Display + 'static) -> Error {
        if self.cancel.is_cancelled() {
            return Error::interrupted();
        }
        let advice = if address.starts_with("s3:") {
            "check the address, and `AWS_REGION`, `AWS_ENDPOINT_URL` and the credentials"
        } else {
            "check the address, and that the server answers requests for ranges"
        };
        Error::io("read", Path::new(&public_address(address)), cause).and(advice)
    }
}
