//! Listing the files on a local disk that a path, a folder or a pattern stands for.

use std::path::{Path, PathBuf};

use super::{ListedFile, is_pattern, is_skipped};
use crate::ingest::archive::Archive;
use crate::ingest::files::data_file::Location;
use crate::runtime::Context;
use crate::{Error, Result};

/// Folders that are nested deeper than this are taken for a loop of symbolic links.
const MAX_FOLDER_DEPTH: usize = 32;

/// Lists the files that `path` stands for. A path that exists is taken literally, even if it looks like a pattern.
pub(super) fn list(context: &Context, path: &Path) -> Result<Vec<ListedFile>> {
    let mut files = Vec::new();
    let literal_components;
    if path.exists() {
        walk(context, path.into(), 0, &mut files)?;
        literal_components = path.iter().count();
    } else if let Some(pattern) = path.to_str().filter(|text| is_pattern(text)) {
        walk_matches(context, pattern, &mut files)?;
        // The matches lack any leading `./`.
        let components = path.iter().filter(|&component| component != ".");
        literal_components =
            components.take_while(|component| !is_pattern(&component.to_string_lossy())).count();
    } else {
        bail!(Data, "{} does not exist; check the path", path.display());
    }
    Ok(files.into_iter().map(|path| ListedFile::new(path, literal_components, Location::Disk)).collect())
}

/// Adds the files that match `pattern`, and those at any depth in the folders that match it.
fn walk_matches(context: &Context, pattern: &str, files: &mut Vec<PathBuf>) -> Result<()> {
    let path = Path::new(pattern);
    // A last `**` matches only folders, and so would miss the files beside them.
    let full_pattern =
        if path.ends_with("**") { format!("{}/*", pattern.trim_end_matches('/')) } else { pattern.into() };
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let matches = glob::glob_with(&full_pattern, options)
        .map_err(|cause| error!(Usage, "{pattern} is not a valid pattern: {}", cause.msg))?;
    for matched in matches {
        let matched = matched
            .map_err(|cause| Error::io("list", &PathBuf::from(cause.path()), std::io::Error::from(cause)))?;
        // A folder such as `_temporary` counts only if the pattern spells it out.
        let is_spelt_out = |name| path.iter().any(|component| component == name);
        if matched.iter().all(|name| !is_skipped(name.as_ref()) || is_spelt_out(name)) {
            walk(context, matched, 0, files)?;
        }
    }
    Ok(())
}

/// Adds `path` if it is a file, or else the data files at any depth inside it.
pub(super) fn walk(context: &Context, path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    if Archive::is_at(&path) {
        bail!(Data, "{} is a dataset among other files; name it by itself", path.display());
    }
    if depth > MAX_FOLDER_DEPTH {
        bail!(
            Data,
            "{} is over {MAX_FOLDER_DEPTH} folders deep; look for a symbolic link that loops",
            path.display()
        );
    }
    context.check_cancelled()?;
    let failed = |cause| Error::io("list", &path, cause);
    for entry in path.read_dir().map_err(failed)? {
        let child = entry.map_err(failed)?.path();
        if !is_skipped(&child) {
            walk(context, child, depth + 1, files)?;
        }
    }
    Ok(())
}
