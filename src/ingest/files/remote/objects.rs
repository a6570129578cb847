//! Listing the objects under a prefix or a pattern in a bucket, and refusing those that belong to a table.

use std::io;
use std::path::Path;

use foldhash::HashSet;
use object_store::ObjectMeta;
use object_store::path::Path as Key;

use super::{Bucket, RemoteLister};
use crate::Result;
use crate::ingest::files::listing::{ListedFile, is_pattern, is_skipped};
use crate::ingest::files::table_formats::TABLE_FORMATS;

/// The components of an address that come before its key: the scheme and the bucket.
const BUCKET_COMPONENTS: usize = 2;

impl RemoteLister<'_> {
    /// Lists the objects at `address`. As on a disk, a key that exists is taken literally even if it looks like a pattern.
    pub(super) fn list_in_bucket(&mut self, address: &str) -> Result<Vec<ListedFile>> {
        let (bucket, mut prefix) = Bucket::open(self.cancel, address)?;
        let may_be_object = !prefix.as_ref().is_empty() && !address.ends_with('/');
        let literal = match may_be_object.then(|| bucket.head(self.cancel, &prefix)) {
            Some(Ok(object)) if object.size > 0 => Ok(vec![object]),
            Some(Err(cause)) if cause.kind() != io::ErrorKind::NotFound && !is_pattern(prefix.as_ref()) => {
                Err(cause)
            }
            // Azure shows a folder as an object without bytes.
            _ => bucket.list(self.cancel, &prefix, usize::MAX),
        };
        let mut listed = literal.map_err(|cause| self.request_error(address, cause))?;

        // A bucket can be listed only by prefix, so a pattern is matched here, against everything under its literal start.
        let mut pattern = None;
        if listed.is_empty() && is_pattern(prefix.as_ref()) {
            let parsed = glob::Pattern::new(prefix.as_ref());
            pattern = Some(
                parsed.map_err(|cause| error!(Usage, "{address} is not a valid pattern: {}", cause.msg))?,
            );
            prefix = prefix.parts().take_while(|part| !is_pattern(part.as_ref())).collect();
            listed = bucket
                .list(self.cancel, &prefix, usize::MAX)
                .map_err(|cause| self.request_error(address, cause))?;
        }
        let data = Vec::from_iter(listed.iter().filter(|object| is_data(object, &prefix, pattern.as_ref())));
        let is_one_named_object = self.is_only_path && matches!(data[..], [only] if only.location == prefix);
        if !is_one_named_object {
            check_listed_tables(&bucket.root, &listed, &data)?;
            self.check_tables_above(&bucket, &prefix)?;
        }

        let literal_components = BUCKET_COMPONENTS + prefix.parts().count();
        let to_file = |meta: &ObjectMeta| {
            ListedFile::new(
                bucket.address(&meta.location),
                literal_components,
                bucket.object(self.cancel, meta.clone()),
            )
        };
        Ok(data.into_iter().map(to_file).collect())
    }

    /// Refuses a prefix that lies inside a table. The prefix's own listing does not show such a table's log.
    fn check_tables_above(&mut self, bucket: &Bucket, prefix: &Key) -> Result<()> {
        let folders = (0..prefix.parts().count()).map(|depth| Key::from_iter(prefix.parts().take(depth)));
        for folder in folders.filter(|folder| self.checked_folders.insert(bucket.address(folder))) {
            for format in TABLE_FORMATS {
                if bucket.has_table(self.cancel, &folder, format)? {
                    return Err(format.refusal(bucket.address(&folder)));
                }
            }
        }
        Ok(())
    }
}

/// Whether an object, or a folder above it, matches `pattern`, and no name below `prefix` is one that listings skip.
fn is_data(object: &ObjectMeta, prefix: &Key, pattern: Option<&glob::Pattern>) -> bool {
    let key = Path::new(object.location.as_ref());
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    pattern.is_none_or(|pattern| key.ancestors().any(|part| pattern.matches_path_with(part, options)))
        && !key.iter().skip(prefix.parts().count()).any(|part| is_skipped(part.as_ref()))
}

fn folders_above(object: &ObjectMeta) -> impl Iterator<Item = &Path> {
    Path::new(object.location.as_ref()).ancestors().skip(1)
}

/// Refuses any of `data` that lies in a table whose log is among the `listed` objects.
fn check_listed_tables(root: &str, listed: &[ObjectMeta], data: &[&ObjectMeta]) -> Result<()> {
    let data_folders: HashSet<&Path> = data.iter().flat_map(|object| folders_above(object)).collect();
    for object in listed {
        let file_name = object.location.filename().unwrap_or_default();
        for folder in folders_above(object) {
            let format = TABLE_FORMATS
                .iter()
                .find(|format| folder.ends_with(format.log_folder) && format.is_log_file(file_name));
            if let Some(format) = format
                && let Some(table) = folder.parent()
                && data_folders.contains(table)
            {
                return Err(format.refusal(format_args!("{root}/{}", table.display())));
            }
        }
    }
    Ok(())
}
