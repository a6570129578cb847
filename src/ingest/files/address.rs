//! Telling the addresses of buckets and web servers from local paths.

use std::path::Path;

/// The services that have buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Text that is the same for every spelling of an address in a bucket. Any other address is returned as it is.
#[cfg(any(feature = "remote", feature = "datafusion"))]
pub(super) fn canonical(address: &str) -> String {
    let (scheme, rest) = address.split_once("://").unwrap_or_default();
    let Some(cloud) = Cloud::of_scheme(scheme) else { return address.into() };
    let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
    // Azure's longer addresses have the account after the container.
    let bucket = host.split('@').next().unwrap_or(host);
    format!("{cloud:?}/{bucket}/{}", key.trim_matches('/'))
}

/// Whether a source that is given as the object, prefix or pattern `input` would have an object at `output`.
#[cfg(feature = "datafusion")]
pub(crate) fn covers(input: &Path, output: &Path) -> bool {
    let [input, output] = [input, output].map(|address| canonical(&address.to_string_lossy()));
    let pattern = glob::Pattern::new(&input).ok();
    let is_input =
        |folder: &Path| folder == Path::new(&input) || pattern.iter().any(|it| it.matches_path(folder));
    Path::new(&output).ancestors().any(is_input)
}
