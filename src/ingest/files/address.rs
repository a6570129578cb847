//! Telling the addresses of buckets and web servers from local paths.

use std::path::Path;

/// The services that have buckets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl Cloud {
    pub fn of_scheme(scheme: &str) -> Option<Self> {
        match scheme {
            "s3" | "s3a" => Some(Self::Amazon),
            "gs" | "gcs" => Some(Self::Google),
            "az" | "abfs" | "abfss" => Some(Self::Azure),
            _ => None,
        }
    }
}

fn scheme_of(path: &Path) -> Option<&str> {
    Some(path.to_str()?.split_once("://")?.0)
}

pub(crate) fn is_in_bucket(path: &Path) -> bool {
    scheme_of(path).and_then(Cloud::of_scheme).is_some()
}

/// Whether `path` is an address in a bucket or on the web.
pub(crate) fn is_remote(path: &Path) -> bool {
    is_in_bucket(path) || matches!(scheme_of(path), Some("https" | "http"))
}
