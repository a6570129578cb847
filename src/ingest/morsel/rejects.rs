//! The file in which a job sets bad records aside.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use arrow_cast::display::array_value_to_string;
use serde_json::{Value, json};

use super::{Morsel, MorselData, origin_name};
use crate::base::option_names::REJECTS;
use crate::runtime::Resources;
use crate::{Error, Result};

/// One line of a [`RejectLog`], as JSON.
pub(crate) struct BadRecord(String);

impl BadRecord {
    /// Describes the one record of `morsel`, which a job that reads the columns in `names` has refused with `error`.
    pub fn new(resources: &Resources, morsel: &Morsel, names: &[&str], error: &Error) -> Result<Self> {
        let (file, unit, number, record) = match &morsel.data {
            MorselData::Parquet { .. } => return Self::new(resources, &morsel.decoded(names)?, names, error),
            MorselData::Text(chunk) | MorselData::LibSvm { chunk, .. } => (
                Some(chunk.file()),
                "line",
                chunk.first_line,
                String::from_utf8_lossy(chunk.without_line_end()).into(),
            ),
            MorselData::Batch { batch, file, rows_before } => {
                let cells = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, column)| {
                    (
                        field.name().clone(),
                        array_value_to_string(column, 0).ok().filter(|_| column.logical_null_count() == 0),
                    )
                });
                (file.as_deref(), "row", rows_before + 1, Value::from_iter(cells))
            }
            MorselData::Matrix { rows, .. } => (None, "row", rows.start as u64 + 1, Value::Null),
        };
        let cause = resources.spell(error.message());
        Ok(Self(
            json!({"source": origin_name(file), unit: number, "cause": cause, "record": record}).to_string()
                + "\n",
        ))
    }

    pub fn bytes(&self) -> usize {
        self.0.capacity()
    }
}

/// A file of JSON Lines. Records are added at its end as they are found, so a job that restarts loses none.
pub(crate) struct RejectLog {
    file: File,
    path: PathBuf,
    pub count: u64,
}

impl RejectLog {
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") || path.to_string_lossy().contains("://") {
            bail!(Usage, "`{REJECTS}` must be a file on this machine; for standard error, give /dev/stderr");
        }
        let file = File::options().append(true).create(true).open(path);
        Ok(Self { file: file.map_err(|cause| Error::io("write", path, cause))?, path: path.into(), count: 0 })
    }

    /// Adds a record. The first one draws a warning.
    pub fn add(&mut self, resources: &Resources, record: &BadRecord) -> Result<()> {
        self.file.write_all(record.0.as_bytes()).map_err(|cause| Error::io("write", &self.path, cause))?;
        self.count += 1;
        if self.count == 1 {
            resources.warn(&format!(
                "a bad record is set aside in {}, as any later ones will be",
                self.path.display()
            ));
        }
        Ok(())
    }

    /// Says how many records were set aside.
    pub fn finish(self, resources: &Resources) {
        if self.count > 1 {
            resources.warn(&format!("{} bad records were set aside in {}", self.count, self.path.display()));
        }
    }
}
