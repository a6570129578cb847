//! Expanding the paths that a user gives into the data files that they stand for.
//!
//! A path may be a file, a folder or a pattern on [`disk`], a dataset, or a remote address.

mod disk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrowwood_spill::Reservation;
use percent_encoding::percent_decode_str;

use super::address::is_remote;
use super::data_file::Location;
use super::identity::FileId;
use super::secrets::public_address;
use super::table_formats::TableFormatCheck;
use super::tables::{self, Table, TableFile};
use crate::base::error::quoted;
use crate::ingest::archive::{Archive, Partition, Snapshot};
use crate::runtime::Context;
use crate::{Result, TextOptions};

/// The value that Hive writes in a folder's name for a null.
pub(crate) const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const UNCOUNTED_FILES: usize = 1000;

/// A file that has been listed, and not yet opened.
pub(in crate::ingest) struct ListedFile {
    /// The path that messages show.
    pub path: PathBuf,
    /// How many leading components of the path the user spelt out. The rest came from a wildcard or a folder's listing.
    pub literal_components: usize,
    pub location: Location,
    pub table: Option<TableFile>,
}

/// Listed files, and the memory that their list takes.
pub(in crate::ingest) struct Listing {
    pub files: Vec<ListedFile>,
    /// The tables among them, including any of which no file was listed.
    pub tables: Vec<Arc<Table>>,
    /// A file that was read through a pipe, and so is not among `files`.
    pub redirected_from: Option<FileId>,
    pub memory: Reservation,
    /// The memory for the partition values of tables, which outlive the list.
    pub constants: Reservation,
}

impl Listing {
    pub fn new(context: &Context, files: Vec<ListedFile>) -> Self {
        let nothing = || context.store.budget().empty_reservation();
        Self { files, tables: Vec::new(), redirected_from: None, memory: nothing(), constants: nothing() }
    }

    pub fn push(&mut self, context: &Context, file: ListedFile) -> Result<()> {
        // A few files are not counted, so that a tiny budget is refused by the job's plan, which knows all that it needs.
        if self.files.len() >= UNCOUNTED_FILES {
            self.memory.absorb(context.store.reserve("the list of files", file.bytes())?);
        }
        self.files.push(file);
        Ok(())
    }

    pub fn duplicate(&self, context: &Context) -> Result<Self> {
        let mut copy = Self {
            tables: self.tables.clone(),
            redirected_from: self.redirected_from.clone(),
            ..Self::new(context, Vec::new())
        };
        self.files.iter().try_for_each(|file| copy.push(context, file.duplicate()))?;
        Ok(copy)
    }
}

impl ListedFile {
    pub fn new(path: impl Into<PathBuf>, literal_components: usize, location: Location) -> Self {
        Self { path: path.into(), literal_components, location, table: None }
    }

    pub fn duplicate(&self) -> Self {
        Self {
            path: self.path.clone(),
            location: self.location.duplicate(),
            table: self.table.clone(),
            ..*self
        }
    }

    /// A growing list may have twice the capacity that it uses. An address is also kept with its object.
    fn bytes(&self) -> usize {
        let copies = if self.location.is_remote() { 4 } else { 1 };
        2 * size_of::<Self>() + copies * (self.path.capacity() + 32)
    }

    /// The segment with this `index` in a snapshot.
    pub fn of_segment(snapshot: &Arc<Snapshot>, index: usize) -> Self {
        let segment = &snapshot.manifest.segments[index];
        let disk_path = snapshot.archive.segment_file(segment, &segment.format);
        let path = format!("{} (from {})", disk_path.display(), segment.source);
        Self::new(path, 0, Location::Segment(snapshot.clone(), index))
    }

    /// The path of the file's table, or else its own.
    fn given_path(&self) -> &Path {
        self.table.as_ref().map_or(&self.path, |file| Path::new(&*file.table.name))
    }

    pub fn id(&self) -> Option<FileId> {
        match &self.location {
            #[cfg(feature = "remote")]
            Location::Remote(object) => Some(FileId::of_address(&object.address)),
            location => FileId::of_path(&location.disk_path(&self.path)),
        }
    }

    /// The file's `key=value` folders. A dataset's segment has those of the file that it came from.
    pub fn partitions(&self) -> Vec<Partition> {
        match &self.location {
            _ if self.table.is_some() => Vec::new(),
            Location::Segment(snapshot, index) => snapshot.manifest.segments[*index].folders.clone(),
            Location::Staged(_, partitions) => partitions.clone(),
            _ => self.partitions_in_path(),
        }
    }

    /// Whether the two files are known to have the same partition values.
    pub fn has_partition_of(&self, other: &Self) -> bool {
        match (&self.table, &other.table, &self.location) {
            (Some(ours), Some(theirs), _) => Arc::ptr_eq(&ours.constants, &theirs.constants),
            (None, None, Location::Segment(..) | Location::Staged(..)) => false,
            (None, None, _) => self.path.parent() == other.path.parent(),
            _ => false,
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

/// Lists the files that `paths` stand for. The paths keep their order. The files of a table are in the order of their
/// arrival, and those of any other path are sorted by name. `options` say which version of a table is read, and which of
/// its files can be left out.
///
/// `literal_components`, if it is given, replaces [`ListedFile::literal_components`] in every file.
pub(in crate::ingest) fn expand(
    context: &Context,
    paths: &[PathBuf],
    literal_components: Option<usize>,
    options: &TextOptions,
) -> Result<Listing> {
    let is_only_path = paths.len() == 1;
    let mut lister = Lister::new(context, is_only_path);
    let mut listing = Listing::new(context, Vec::new());
    // Several paths may have come from a shell's wildcard, which also matches the files that are still being copied.
    for path in paths.iter().filter(|path| is_only_path || !is_being_copied(path)) {
        if tables::list(context, path, options, &mut listing)? {
            continue;
        }
        let mut files = lister.list(path)?;
        if files.is_empty() {
            let shown = public_address(&path.to_string_lossy());
            bail!(Data, "no data files were found at {shown}; check the path");
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
        // `**` matches a folder, and also the files in it.
        files.dedup_by(|a, b| a.path == b.path);
        files.into_iter().try_for_each(|file| listing.push(context, file))?;
    }
    if listing.files.is_empty() && listing.tables.is_empty() {
        bail!(Usage, "no data was given; name at least one file");
    }
    if let Some(count) = literal_components {
        for file in &mut listing.files {
            file.literal_components = count;
        }
    }
    Ok(listing)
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
            if is_remote(path) {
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
                    "{} addresses cannot be read; use `s3://`, `gs://`, `az://` or `https://`, or fetch the files",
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

/// The paths on disk of the files that `paths` stand for, and then any addresses, which are not listed.
#[cfg(feature = "datafusion")]
pub(in crate::ingest) fn input_paths(
    context: &Context,
    paths: &[PathBuf],
    options: &TextOptions,
) -> Result<Vec<PathBuf>> {
    let (addresses, local): (Vec<_>, Vec<_>) =
        paths.iter().cloned().partition(|path| path.to_string_lossy().contains("://"));
    if local.is_empty() {
        return Ok(addresses);
    }
    let listing = expand(context, &local, None, options)?;
    Ok(listing.files.iter().map(|file| file.location.disk_path(&file.path)).chain(addresses).collect())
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

impl Listing {
    /// Sorts the files by name, and keeps those of each table together and in their order. Refuses a file or a table that is
    /// listed twice, whose rows would count double.
    pub fn sort(&mut self) -> Result<()> {
        // Addresses that differ only in their query string have the same path, so their identity breaks the tie.
        self.files.sort_by(|a, b| {
            let by_id = || if a.table.is_none() { a.id().cmp(&b.id()) } else { std::cmp::Ordering::Equal };
            a.given_path().cmp(b.given_path()).then_with(by_id)
        });
        let files =
            self.files.iter().filter(|file| file.table.is_none()).map(|file| (&*file.path, file.id()));
        let mut seen = foldhash::HashSet::default();
        for (path, id) in files.chain(self.tables.iter().map(|table| (Path::new(&*table.name), None))) {
            // The real path is part of the key, so that hard links count as different files. Tools that save space link
            // the equal files of different partitions.
            if !seen.insert((path.canonicalize().unwrap_or_else(|_| path.into()), id)) {
                bail!(
                    Usage,
                    "{} is given twice, so its rows would count double; give it once",
                    path.display()
                );
            }
        }
        Ok(())
    }
}
