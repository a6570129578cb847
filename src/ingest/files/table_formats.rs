//! Recognising the folders of table formats, and refusing files that were not found through their table's log.
//!
//! Such a format keeps removed and uncommitted files beside the current ones, and only its log tells them apart. So
//! reading the folder's files would give the wrong rows.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::base::option_names::WHERE;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct TableFormat {
    /// What a message calls a table of this format.
    pub description: &'static str,
    /// The name of the folder that holds the log, directly inside the table's folder.
    pub log_folder: &'static str,
    /// A test that some file name in the log folder must pass, for a format whose folder has a common name.
    log_file_test: Option<fn(&str) -> bool>,
}

pub(super) const DELTA: TableFormat =
    TableFormat { description: "a Delta Lake table", log_folder: "_delta_log", log_file_test: None };
pub(super) const ICEBERG: TableFormat = TableFormat {
    description: "an Iceberg table",
    log_folder: "metadata",
    log_file_test: Some(is_iceberg_metadata),
};

pub(super) const TABLE_FORMATS: [TableFormat; 4] = [
    DELTA,
    ICEBERG,
    TableFormat { description: "a Hudi table", log_folder: ".hoodie", log_file_test: None },
    TableFormat {
        description: "the output of a Spark streaming query (it has `_spark_metadata`)",
        log_folder: "_spark_metadata",
        log_file_test: None,
    },
];

/// Iceberg names its metadata `v3.metadata.json` or `00003-UUID.metadata.json`, perhaps with `.gz` on either side.
fn is_iceberg_metadata(name: &str) -> bool {
    name.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
        && name.trim_end_matches(".gz").ends_with(".metadata.json")
}

impl TableFormat {
    /// Whether a file of this name, inside the log folder, shows that the table has this format.
    pub fn is_log_file(&self, file_name: &str) -> bool {
        self.log_file_test.is_none_or(|test| test(file_name))
    }

    pub fn is_at(&self, folder: &Path) -> bool {
        let log = folder.join(self.log_folder);
        if self.log_file_test.is_none() {
            return log.is_dir();
        }
        let mut entries = log.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| self.is_log_file(&entry.file_name().to_string_lossy()))
    }

    /// The error that refuses a table of this format.
    pub fn refusal(&self, table: impl Display) -> Error {
        let remedy = if [DELTA, ICEBERG].iter().any(|format| format.log_folder == self.log_folder) {
            format!("name the table's own folder, and choose its rows with `{WHERE}`")
        } else {
            "export the table to plain Parquet, or read it with its own library and pass the rows as an Arrow stream".into()
        };
        error!(
            Data,
            "{table} is {}, whose files can hold rows that it has removed or not committed; {remedy}",
            self.description
        )
    }
}

/// Checks that local files do not lie inside a table. Each folder is examined only once.
#[derive(Default)]
pub(crate) struct TableFormatCheck {
    checked_folders: HashSet<PathBuf>,
}

impl TableFormatCheck {
    /// Refuses a file that lies at any depth in a table.
    pub fn check(&mut self, file: &Path) -> Result<()> {
        let Some(parent) = file.parent().filter(|parent| !self.checked_folders.contains(*parent)) else {
            return Ok(());
        };
        // The folders are examined first as the user wrote them, up to any `..`, so that the message names the table in
        // the user's way. The real path then finds a table above the working folder, or beyond a symbolic link.
        let written = parent.ancestors().take_while(|folder| folder.file_name().is_some());
        let real = Path::new(".").join(parent).canonicalize().unwrap_or_default();
        for folder in written.chain(real.ancestors()) {
            if !self.checked_folders.insert(folder.into()) {
                continue;
            }
            if let Some(format) = TABLE_FORMATS.iter().find(|format| format.is_at(folder)) {
                return Err(format.refusal(folder.display()));
            }
        }
        self.checked_folders.insert(parent.into());
        Ok(())
    }
}
