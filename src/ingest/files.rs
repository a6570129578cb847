//! From the paths that a user gives to the data files that they mean.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::atomic::extension;
use crate::error::catch_panic;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    IpcFile,
    IpcStream,
    /// With this delimiter.
    Text(u8),
    LibSvm,
}

/// A file as it was when the job began.
#[derive(Debug)]
pub(super) struct DataFile {
    pub path: PathBuf,
    pub format: Format,
    pub len: u64,
    modified: Option<SystemTime>,
}

impl DataFile {
    pub fn new(path: PathBuf) -> Result<Self> {
        let failed = |cause| Error::io("read", &path, cause);
        let facts = path.metadata().map_err(failed)?;
        if !facts.is_file() {
            bail!(Data, "{} is not an ordinary file; save the rows to one first", path.display());
        }
        if facts.len() == 0 {
            bail!(Data, "{} is empty; write it again or leave it out", path.display());
        }
        let mut magic = Vec::new();
        File::open(&path).and_then(|file| file.take(6).read_to_end(&mut magic)).map_err(failed)?;
        let format = match (extension(&path).as_str(), &magic[..]) {
            (_, b"ARROW1") => Format::IpcFile,
            (_, [0xff, 0xff, 0xff, 0xff, ..]) => Format::IpcStream,
            (_, [b'P', b'A', b'R', b'1', 0x15, ..]) => Format::Parquet,
            ("csv", _) => Format::Text(b','),
            ("tsv" | "tab", _) => Format::Text(b'\t'),
            ("svm" | "libsvm", _) => Format::LibSvm,
            ("parquet" | "pq", _) | (_, [b'P', b'A', b'R', b'1', ..]) => Format::Parquet,
            ("arrow" | "feather" | "ipc", _) => Format::IpcFile,
            ("arrows", _) => Format::IpcStream,
            _ => bail!(
                Data,
                "{} is not Parquet, Arrow IPC, CSV, TSV or LibSVM; if it is text, name it .csv, .tsv or .svm, \
                 and if it is not data, pick the data files with a pattern such as '*.parquet'",
                path.display()
            ),
        };
        Ok(Self { format, len: facts.len(), modified: facts.modified().ok(), path })
    }

    pub fn open(&self) -> Result<File> {
        let file = File::open(&self.path).map_err(|cause| Error::io("read", &self.path, cause))?;
        self.check_unchanged().map(|()| file)
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let facts = self.path.metadata().map_err(|cause| Error::io("read", &self.path, cause))?;
        if (facts.len(), facts.modified().ok()) != (self.len, self.modified) {
            bail!(
                Data,
                "{} changed while it was being read; run again once it is complete",
                self.path.display()
            );
        }
        Ok(())
    }

    /// The error for a file that cannot be decoded.
    pub fn unreadable(&self, cause: impl Display) -> Error {
        self.check_unchanged().err().unwrap_or_else(|| {
            error!(
                Data,
                "cannot read {}: {cause}; if it is cut short or damaged, write or fetch it again",
                self.path.display()
            )
        })
    }

    /// Runs a decoder, some of which panic on damaged input.
    pub fn decode<T, E: Display>(&self, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_panic(|| decoder().map_err(|cause| self.unreadable(cause)), |cause| self.unreadable(cause))
    }
}

/// The files that each of `paths` stands for, in the order given; a folder's or pattern's by name.
pub(super) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let start = files.len();
        match path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists()) {
            Some(pattern) => {
                let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
                let matches = glob::glob_with(pattern, options)
                    .map_err(|cause| error!(Usage, "{pattern} is not a valid pattern: {}", cause.msg))?;
                for found in matches {
                    let found = found.map_err(|cause| Error::io("list", cause.path(), cause.error()))?;
                    // A folder such as `_temporary` counts only if the pattern spells it out.
                    let spelt = |name| path.iter().any(|part| part == name);
                    if found.iter().all(|name| !is_bookkeeping(name.as_ref()) || spelt(name)) {
                        collect(found, 0, &mut files)?;
                    }
                }
                // `**` matches a folder and also what is in it.
                let mut matched = files.split_off(start);
                matched.sort();
                matched.dedup();
                files.append(&mut matched);
            }
            None if path == Path::new("-") => {
                bail!(Usage, "standard input cannot be read yet; save the rows to a file first")
            }
            None if !path.exists() => bail!(Data, "{} does not exist; check the path", path.display()),
            None => collect(path.clone(), 0, &mut files)?,
        }
        if files.len() == start {
            bail!(Data, "no data files were found at {}; check the path", path.display());
        }
        files[start..].sort();
    }
    if files.is_empty() {
        bail!(Usage, "no data was given; name at least one file");
    }
    Ok(files)
}

/// Refuses a file that is reached twice, whose rows would count double.
pub(super) fn check_distinct(paths: &[PathBuf]) -> Result<()> {
    let mut seen = foldhash::HashSet::default();
    match paths.iter().find(|path| path.canonicalize().is_ok_and(|real| !seen.insert(real))) {
        Some(path) => {
            bail!(Usage, "{} is given twice, so its rows would count double; give it once", path.display())
        }
        None => Ok(()),
    }
}

/// Hidden files, and markers such as `_SUCCESS`.
fn is_bookkeeping(path: &Path) -> bool {
    path.file_name().is_some_and(|name| matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]))
}

fn collect(path: PathBuf, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path);
        return Ok(());
    }
    if depth > 32 {
        bail!(Data, "{} is over 32 folders deep; look for a symbolic link that loops", path.display());
    }
    let failed = |cause| Error::io("list", &path, cause);
    for entry in path.read_dir().map_err(failed)? {
        let inner = entry.map_err(failed)?.path();
        if !is_bookkeeping(&inner) {
            collect(inner, depth + 1, files)?;
        }
    }
    Ok(())
}
