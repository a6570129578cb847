//! Watching a folder: appending each file to a dataset once it is complete, and setting bad files aside.
//!
//! The manifest records which files have been appended and which models published, so a watcher can be killed and
//! restarted at any time without repeating or losing either.

mod files;
mod gate;
mod publish;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::json;

use self::files::{EarlierFiles, FileVersion, files_open_for_writing};
pub(crate) use self::gate::Gate;
pub(crate) use self::publish::ModelPublisher;
use super::append::Append;
use super::{Dataset, unix_time, writer};
use crate::base::atomic::{extension, resolved_path};
use crate::base::error::quoted;
use crate::ingest::archive::{Archive, Manifest, WatchedFile};
use crate::ingest::files::listing;
use crate::runtime::{Context, Resources};
use crate::{Error, ErrorKind, Result, Source, TextOptions};

/// The subfolder that bad files are moved to. Listings skip it, because its name starts with an underscore.
const REJECTED: &str = "_rejected";
/// The extensions that programs give to a file while they write it.
const UNFINISHED_EXTENSIONS: [&str; 6] = ["tmp", "temp", "part", "partial", "crdownload", "inprogress"];
/// The number of vanished files that the manifest remembers, in case one comes back with more rows at its end.
const MAX_GONE_FILES: usize = 1000;

/// A backlog is appended in commits of at most this many files, since each commit writes the whole manifest.
const MAX_FILES_PER_COMMIT: usize = 256;

/// A file that the dataset has refused, and the cause.
type Refusal = (PathBuf, FileVersion, Error);

/// A file that has arrived and has not been appended yet.
#[derive(Clone, Copy)]
struct PendingFile {
    version: FileVersion,
    unchanged_since: Instant,
}

/// Appends the files of one folder to a dataset. The caller polls it in a loop.
pub(crate) struct FolderWatcher {
    dataset: Dataset,
    /// The context for listing the folder and reading the manifest. It has one thread and stores nothing, so it can stay
    /// alive while appends and training run in contexts of their own.
    idle_context: Context,
    archive: Archive,
    folder: PathBuf,
    options: TextOptions,
    /// How long a file must stay unchanged before it counts as complete.
    quiet_period: Duration,
    /// The files whose quiet period has not ended.
    waiting: BTreeMap<PathBuf, PendingFile>,
    /// The files whose quiet period has ended, but which some process still has open for writing.
    still_open: BTreeMap<PathBuf, PendingFile>,
    /// The bad files that were left in place. Each is skipped until it changes.
    skipped: BTreeSet<(PathBuf, FileVersion)>,
}

impl FolderWatcher {
    /// Starts watching `folder`, and creates the dataset if it does not exist.
    pub fn new(
        dataset: Dataset,
        folder: &Path,
        options: TextOptions,
        quiet_period: Duration,
    ) -> Result<Self> {
        if !folder.is_dir() {
            bail!(Usage, "{} is not a folder; make it, or check the path", folder.display());
        }
        let folder = folder.canonicalize().map_err(|cause| Error::io("open", folder, cause))?;
        let idle_context = Context::new(Resources { threads: Some(1), ..dataset.resources.clone() })?;
        let archive = writer::open_or_create(&idle_context, &dataset.folder)?;
        let watcher = Self {
            dataset,
            idle_context,
            archive,
            folder,
            options,
            quiet_period,
            waiting: BTreeMap::new(),
            still_open: BTreeMap::new(),
            skipped: BTreeSet::new(),
        };
        watcher.check_outside(&watcher.archive.folder)?;
        Ok(watcher)
    }

    /// Refuses an output inside the watched folder, where it would be mistaken for a new file of rows.
    pub fn check_outside(&self, path: &Path) -> Result<()> {
        if resolved_path(path).starts_with(&self.folder) {
            bail!(Usage, "{} lies in the watched folder; put it somewhere else", path.display());
        }
        Ok(())
    }

    /// Appends each file that is complete and that `check` accepts. Returns whether any files are in their quiet period.
    ///
    /// `targets` are the columns that `check` reads, such as the label. Until the dataset has them all, a refusal may
    /// come from a mistyped option, so a refused file is left where it is.
    pub fn poll(&mut self, targets: &[String], check: &dyn Fn(Source) -> Result<()>) -> Result<bool> {
        self.find_new_files()?;
        let complete = self.take_complete_files();
        if complete.is_empty() {
            return Ok(!self.waiting.is_empty());
        }
        let context = &Context::new(self.dataset.resources.clone())?;
        let mut refused = Vec::new();
        for files in complete.chunks(MAX_FILES_PER_COMMIT) {
            refused.extend(self.append_files(context, files, check)?);
        }
        let kinds = self.archive.read_manifest()?.kinds;
        for (path, version, error) in refused {
            if let Some(name) = targets.iter().find(|&name| !kinds.contains_key(name)) {
                context.warn(&format!(
                    "{}; no file has yet been taken with {}, so check that flag; this one is passed over",
                    error.message(),
                    quoted(name)
                ));
                self.skipped.insert((path, version));
            } else {
                self.set_aside(context, path, version, &error);
            }
        }
        Ok(!self.waiting.is_empty())
    }

    /// Ends a single pass over the folder. Fails if any file was neither appended nor set aside.
    pub fn finish(&self) -> Result<()> {
        for path in self.still_open.keys() {
            self.idle_context.warn(&format!(
                "{} is still open for writing, and is passed over; run again once it is closed",
                path.display()
            ));
        }
        if !self.skipped.is_empty() || !self.still_open.is_empty() {
            bail!(Data, "some files were passed over; see the warnings above");
        }
        Ok(())
    }

    /// Lists the folder, and puts each file that is still to be appended in `waiting`.
    fn find_new_files(&mut self) -> Result<()> {
        let appended = self.archive.snapshot(&self.idle_context)?.manifest.watched;
        let paths = self.list_folder()?;
        let mut known = std::mem::take(&mut self.waiting);
        known.append(&mut self.still_open);
        for path in paths.into_iter().filter(|path| !UNFINISHED_EXTENSIONS.contains(&&*extension(path))) {
            let Some(version) = FileVersion::of(&path).filter(|version| version.bytes > 0) else { continue };
            let is_appended =
                appended.get(&*path.to_string_lossy()).is_some_and(|file| version.matches(file));
            if is_appended || self.skipped.contains(&(path.clone(), version)) {
                continue;
            }
            let pending = match known.get(&path) {
                Some(pending) if pending.version == version => *pending,
                _ => PendingFile { version, unchanged_since: Instant::now() },
            };
            self.waiting.insert(path, pending);
        }
        Ok(())
    }

    /// The files in the folder, at any depth. A subfolder may be renamed during the listing, so an I/O error only cuts
    /// the list short, as long as the watched folder itself is there.
    fn list_folder(&self) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        if let Err(error) = listing::list_watched_folder(&self.idle_context, self.folder.clone(), &mut paths)
        {
            if error.kind() != ErrorKind::Io || !self.folder.is_dir() {
                return Err(error);
            }
            if self.folder.read_dir().is_ok() && self.waiting.is_empty() {
                self.idle_context.warn(error.message());
            }
        }
        Ok(paths)
    }

    /// Removes the complete files from `waiting`, and returns them oldest first.
    fn take_complete_files(&mut self) -> Vec<(PathBuf, PendingFile)> {
        let mut quiet: Vec<_> = self
            .waiting
            .extract_if(.., |_, file| file.unchanged_since.elapsed() >= self.quiet_period)
            .collect();
        // The sort is stable, so files of the same age stay in the order of their paths.
        quiet.sort_by_key(|(_, file)| file.version.modified);
        if !quiet.is_empty() {
            let open = files_open_for_writing();
            self.still_open.extend(quiet.extract_if(.., |(path, _)| open.contains(path)));
        }
        quiet
    }

    /// Appends the good ones of some `files` in one commit, and returns the others.
    fn append_files(
        &self,
        context: &Context,
        files: &[(PathBuf, PendingFile)],
        check: &dyn Fn(Source) -> Result<()>,
    ) -> Result<Vec<Refusal>> {
        // Only bad data counts against a file. A fault of the dataset, the disk or the budget ends the poll.
        let is_bad_data =
            |error: &Error| error.kind() == ErrorKind::Data && self.archive.read_manifest().is_ok();
        let mut refused = Vec::new();
        let mut taken = Vec::new();
        let outcome = writer::with_snapshot(context, &self.archive, |snapshot| {
            let mut append = Append::new(&self.dataset, context, snapshot);
            let manifest = &snapshot.manifest;
            let mut earlier = EarlierFiles::new(manifest.watched.values().chain(&manifest.gone));
            for (path, PendingFile { version, .. }) in files {
                match self.stage_file(context, &mut append, (path, *version), &earlier, check) {
                    // The file changed while it was being read, so a later poll tries it again.
                    Err(_) if FileVersion::of(path) != Some(*version) => {}
                    Err(error) if is_bad_data(&error) => refused.push((path.clone(), *version, error)),
                    outcome => {
                        let (file, rows) = outcome?;
                        earlier.add(&file);
                        taken.push((path, file, rows));
                    }
                }
            }
            let record = |manifest: &mut Manifest| {
                record_files(manifest, taken.iter().map(|(path, file, _)| (*path, file.clone())))
            };
            (!taken.is_empty()).then(|| append.commit(record)).transpose()
        });
        match (outcome, files) {
            (Ok(None), _) => {}
            (Ok(Some(appended)), _) => {
                let total_rows = self.dataset.tidy(context, &self.archive, appended).total_rows;
                taken.iter().for_each(|(path, file, rows)| note_file(context, path, file, *rows, total_rows));
            }
            (Err(error), _) if !is_bad_data(&error) => return Err(error),
            (Err(error), [(path, file)]) => refused.push((path.clone(), file.version, error)),
            // The commit does not say which file is to blame, so each half gets a commit of its own.
            (Err(_), _) => {
                refused.clear();
                for half in files.chunks(files.len().div_ceil(2)) {
                    refused.extend(self.append_files(context, half, check)?);
                }
            }
        }
        Ok(refused)
    }

    /// Checks and stages one file. Returns its record, and the number of its rows unless it is a repeat.
    fn stage_file(
        &self,
        context: &Context,
        append: &mut Append<'_>,
        (path, version): (&Path, FileVersion),
        earlier: &EarlierFiles,
        check: &dyn Fn(Source) -> Result<()>,
    ) -> Result<(WatchedFile, Option<u64>)> {
        if let Err(cause) = std::fs::File::open(path) {
            // A file that this user may not read counts as a bad file, so that it does not stop the watcher.
            let kind =
                if cause.kind() == io::ErrorKind::PermissionDenied { ErrorKind::Data } else { ErrorKind::Io };
            return Err(Error::new(kind, format!("cannot read {}: {cause}", path.display())));
        }
        let checksum = earlier.checksum_unless_grown(context, path, version.bytes)?;
        let source = || Source::within(&self.folder, path).text_options(self.options.clone());
        check(source())?;
        let text = append.expected.text.clone();
        let arrival = source().pending_appends(context)?.following(context, &text).next().transpose()?;
        // From here on, reading the file notices any change to it.
        let Some(arrival) = arrival.filter(|_| FileVersion::of(path) == Some(version)) else {
            bail!(Data, "{} changed while it was being read", path.display());
        };
        let rows = append.stage(arrival)?;
        // A file without rows, such as a bare header, must not make every later file look like its continuation.
        let checksum = if rows == Some(0) { String::new() } else { checksum };
        Ok((WatchedFile { bytes: version.bytes, modified: version.modified, checksum }, rows))
    }

    /// Moves a bad file to [`REJECTED`], beside an `.error` file that says what is wrong with it.
    fn set_aside(&mut self, context: &Context, path: PathBuf, version: FileVersion, error: &Error) {
        let preferred = self.folder.join(REJECTED).join(path.strip_prefix(&self.folder).unwrap_or(&path));
        let mut target = preferred.clone();
        let mut copies = 1;
        while target.exists() {
            copies += 1;
            target = preferred.with_added_extension(copies.to_string());
        }
        let moved = std::fs::create_dir_all(target.parent().unwrap_or(&target))
            .and_then(|()| std::fs::rename(&path, &target));
        match moved {
            Ok(()) => {
                let _ = std::fs::write(
                    target.with_added_extension("error"),
                    format!("{}\n", context.resources.spell(error.message())),
                );
                let message = format!("{}; the file is set aside as {}", error.message(), target.display());
                context.resources.warn_facts(
                    &message,
                    &json!({"event": "rejected", "file": target.display().to_string()}),
                );
            }
            Err(cause) => {
                context.warn(&format!(
                    "{}; the file cannot be moved ({cause}), and is passed over until it changes",
                    error.message()
                ));
                self.skipped.insert((path, version));
            }
        }
    }
}

/// Records appended files in the manifest. Their earlier versions, and the files that have vanished, move to `gone`.
fn record_files<'a>(manifest: &mut Manifest, files: impl Iterator<Item = (&'a PathBuf, WatchedFile)>) {
    let vanished = manifest.watched.extract_if(.., |path, _| !Path::new(path).exists());
    manifest.gone.extend(vanished.map(|(_, file)| file));
    for (path, file) in files {
        manifest.gone.extend(manifest.watched.insert(path.to_string_lossy().into(), file));
    }
    manifest.gone.drain(..manifest.gone.len().saturating_sub(MAX_GONE_FILES));
}

/// Says what became of a file. `rows` is `None` if it was a repeat.
fn note_file(context: &Context, path: &Path, file: &WatchedFile, rows: Option<u64>, total_rows: u64) {
    let path = path.display().to_string();
    let (event, message) = match rows {
        Some(rows) => ("appended", format!("added {rows} rows from {path}; the dataset has {total_rows}")),
        None => ("repeated", format!("left out {path}, whose contents were added before")),
    };
    let lag = unix_time().saturating_add_signed(file.modified.0.saturating_neg());
    let facts =
        json!({"event": event, "file": path, "rows": rows, "total_rows": total_rows, "lag_seconds": lag});
    context.resources.note_facts(&message, &facts);
}
