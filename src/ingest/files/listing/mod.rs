//! Expanding the paths that a user gives into the data files that they stand for.
//!
//! A path may be a file, a folder or a pattern on [`disk`], a dataset, or a remote address.

mod disk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::data_file::Location;
use super::identity::FileId;
use super::secrets::public_address;
use super::table_formats::TableFormatCheck;
use crate::Result;
use crate::base::error::quoted;
use crate::ingest::archive::{Archive, Partition, Snapshot};
use crate::runtime::Context;

/// The value that Hive writes in a folder's name for a null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A file that has been listed, and not yet opened.
pub(in crate::ingest) struct ListedFile {
    /// The path that messages show.
    pub path: PathBuf,
    /// How many leading components of the path the user spelt out. The rest came from a wildcard or a folder's listing.
    pub literal_components: usize,
    pub location: Location,
}

impl ListedFile {
    /// The segment with this `index` in a snapshot.
    pub fn of_segment(snapshot: &Arc<Snapshot>, index: usize) -> Self {
        let segment = &snapshot.manifest.segments[index];
        let disk_path = snapshot.archive.segment_file(segment, &segment.format);
        let path = format!("{} (from {})", disk_path.display(), segment.source).into();
        Self { path, literal_components: 0, location: Location::Segment(snapshot.clone(), index) }
    }

    pub fn id(&self) -> Option<FileId> {
        match &self.location {
            #[cfg(feature = "remote")]
            Location::Remote(object) => Some(FileId::Remote(object.address.clone())),
            location => FileId::of_path(&location.disk_path(&self.path)),
        }
    }

    /// The file's `key=value` folders. A dataset's segment has those of the file that it came from.
    pub(super) fn partitions(&self) -> Vec<Partition> {
        match &self.location {
            Location::Segment(snapshot, index) => snapshot.manifest.segments[*index].folders.clone(),
            Location::Staged(_, partitions) => partitions.clone(),
            _ => self.partitions_in_path(),
        }
    }

    fn partitions_in_path(&self) -> Vec<Partition> {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut partitions: Vec<Partition> = Vec::new();
        for (index, folder) in self.path.parent().into_iter().flatten().enumerate() {
            if let Some((key, value)) = folder.to_str().and_then(|name| name.split_once('='))
                && !key.is_empty()
            {
                let key = decode(key);
                let value = Some(decode(value)).filter(|value| value != HIVE_NULL);
                // If two folders have one key, the inner one counts.
                partitions.retain(|outer| outer.key != key);
                partitions.push(Partition { key, value, is_given: index < self.literal_components });
            }
        }
        partitions
    }
}

/// Whether a path has a wildcard.
pub(crate) fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// Whether a file or a folder is skipped in listings: a hidden one, an unfinished copy, or a marker such as `_SUCCESS`.
pub(crate) fn is_skipped(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    // The key of a `key=value` folder may start with an underscore.
    name.starts_with(b".") || (name.starts_with(b"_") && !name.contains(&b'=')) || is_being_copied(path)
}

/// Hadoop gives a file this extension until it has been copied.
fn is_being_copied(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "_COPYING_")
}

/// Lists the files that `paths` stand for. The paths keep their order, and the files of each are sorted by name.
///
/// `literal_components`, if it is given, replaces [`ListedFile::literal_components`] in every file.
pub(in crate::ingest) fn expand(
    context: &Context,
    paths: &[PathBuf],
    literal_components: Option<usize>,
) -> Result<Vec<ListedFile>> {
    let is_only_path = paths.len() == 1;
    let mut lister = Lister::new(context, is_only_path);
    let mut all_files = Vec::new();
    // Several paths may have come from a shell's wildcard, which also matches the files that are still being copied.
    for path in paths.iter().filter(|path| is_only_path || !is_being_copied(path)) {
        let mut files = lister.list(path)?;
        if files.is_empty() {
            let shown = public_address(&path.to_string_lossy());
            bail!(Data, "no data files were found at {shown}; check the path");
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        // `**` matches a folder, and also the files in it.
        files.dedup_by(|a, b| a.path == b.path);
        all_files.extend(files);
    }
    if all_files.is_empty() {
        bail!(Usage, "no data was given; name at least one file");
    }
    if let Some(count) = literal_components {
        for file in &mut all_files {
            file.literal_components = count;
        }
    }
    Ok(all_files)
}

/// Lists the paths of one source, and remembers which folders have been checked for table formats.
struct Lister<'a> {
    context: &'a Context,
    is_only_path: bool,
    table_check: TableFormatCheck,
    #[cfg(feature = "remote")]
    remote: super::remote::RemoteLister<'a>,
}

impl<'a> Lister<'a> {
    fn new(context: &'a Context, is_only_path: bool) -> Self {
        Self {
            context,
            is_only_path,
            table_check: TableFormatCheck::default(),
            #[cfg(feature = "remote")]
            remote: super::remote::RemoteLister::new(&context.resources.cancel, is_only_path),
        }
    }

    fn list(&mut self, path: &Path) -> Result<Vec<ListedFile>> {
        if let Some(address) = path.to_str()
            && let Some((scheme, _)) = address.split_once("://")
        {
            if matches!(scheme, "s3" | "https" | "http") {
                #[cfg(feature = "remote")]
                return self.remote.list(address);
                #[cfg(not(feature = "remote"))]
                bail!(
                    Usage,
                    "this build cannot read `{scheme}://` addresses; build it with the cargo feature `remote`, or fetch the files"
                );
            }
            if !path.exists() {
                bail!(
                    Usage,
                    "{} addresses cannot be read; use `s3://` or `https://`, or fetch the files",
                    quoted(scheme)
                );
            }
        }
        if Archive::is_at(path) {
            return list_segments(self.context, path);
        }
        let files = disk::list(self.context, path)?;
        // A user who names just one file means its own rows, even if it lies inside a table.
        if !(self.is_only_path && path.is_file()) {
            for file in &files {
                self.table_check.check(&file.path)?;
            }
        }
        Ok(files)
    }
}

/// Lists the segments in the current snapshot of the dataset at `folder`.
fn list_segments(context: &Context, folder: &Path) -> Result<Vec<ListedFile>> {
    let snapshot = Arc::new(Archive::open(folder)?.snapshot(context)?);
    if snapshot.manifest.segments.is_empty() {
        bail!(Data, "the dataset {} has no rows; add some with `arrowwood dataset append`", folder.display());
    }
    Ok((0..snapshot.manifest.segments.len()).map(|index| ListedFile::of_segment(&snapshot, index)).collect())
}

/// The paths on disk of the files that `paths` stand for. Remote addresses are left out.
#[cfg(feature = "datafusion")]
pub(crate) fn local_files(context: &Context, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let local: Vec<PathBuf> =
        paths.iter().filter(|path| !path.to_string_lossy().contains("://")).cloned().collect();
    if local.is_empty() {
        return Ok(local);
    }
    Ok(expand(context, &local, None)?.iter().map(|file| file.location.disk_path(&file.path)).collect())
}

/// Adds the data files at any depth inside a folder that is being watched. If listing fails part of the way, `files`
/// still has those that were found before.
#[cfg(feature = "cli")]
pub(crate) fn list_watched_folder(
    context: &Context,
    folder: PathBuf,
    files: &mut Vec<PathBuf>,
) -> Result<()> {
    let walked = disk::walk(context, folder, 0, files);
    let mut table_check = TableFormatCheck::default();
    for file in files {
        table_check.check(file)?;
    }
    walked
}

/// Refuses a file that is listed twice, whose rows would count double.
pub(in crate::ingest) fn check_distinct(files: &[ListedFile]) -> Result<()> {
    let mut seen = foldhash::HashSet::default();
    for file in files {
        // The real path is part of the key, so that hard links count as different files. Tools that save space link
        // the equal files of different partitions.
        let real_path = file.path.canonicalize().unwrap_or_else(|_| file.path.clone());
        if !seen.insert((real_path, file.id())) {
            bail!(
                Usage,
                "{} is given twice, so its rows would count double; give it once",
                file.path.display()
            );
        }
    }
    Ok(())
}
