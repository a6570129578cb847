//! The native side of `arrowwood.BinnedTable`, and the choice between such a table and a source.

use std::sync::Arc;

use arrowwood::__private::JobKind;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::exception;
use crate::job::{self, Caller};
use crate::options::Options;
use crate::source::Source;
use crate::train::trainer;

/// Rows that are binned once.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct BinnedTable {
    table: Arc<arrowwood::BinnedTable>,
    /// The process that has the table's threads and owns its spill files. A forked child has only a copy of this struct.
    process_id: u32,
}

#[pymethods]
impl BinnedTable {
    #[new]
    fn new(py: Python<'_>, source: &Source, options: Bound<'_, PyDict>) -> PyResult<Self> {
        let options = Options(options);
        job::run(py, |caller| {
            let trainer = trainer(JobKind::Train, &options, caller)?;
            let source = source.open(caller, &options)?;
            Ok(move || Ok(Self { table: trainer.bin(source)?.into(), process_id: std::process::id() }))
        })
    }

    fn rows(&self) -> u64 {
        self.table.rows()
    }

    fn feature_names(&self) -> Vec<String> {
        self.table.feature_names()
    }

    fn cuts(&self) -> Vec<Vec<f32>> {
        arrowwood::__private::cuts(&self.table)
    }
}

impl BinnedTable {
    /// The table, unless this is a forked child.
    pub fn shared(&self) -> PyResult<Arc<arrowwood::BinnedTable>> {
        if self.process_id != std::process::id() {
            return Err(exception(
                "UsageError",
                "this binned table stayed in the parent process; bin the rows again after the fork",
            ));
        }
        Ok(self.table.clone())
    }
}

impl Drop for BinnedTable {
    fn drop(&mut self) {
        if self.process_id != std::process::id() {
            // Dropping the table would free the parent's spill files.
            std::mem::forget(self.table.clone());
        }
    }
}

/// The rows that Python gives a job to train on.
#[derive(FromPyObject)]
pub enum TrainingRows {
    Source(Py<Source>),
    Binned(Py<BinnedTable>),
}

/// The same rows, as the engine takes them.
#[expect(clippy::large_enum_variant, reason = "a job has only one")]
pub enum OpenRows {
    Source(arrowwood::Source),
    Binned(Arc<arrowwood::BinnedTable>),
}

impl TrainingRows {
    pub fn open(&self, options: &Options<'_>, caller: &Caller) -> PyResult<OpenRows> {
        match self {
            Self::Source(source) => source.get().open(caller, options).map(OpenRows::Source),
            Self::Binned(binned) => binned.get().shared().map(OpenRows::Binned),
        }
    }
}
