//! `arrowwood._native`: the engine, for the Python package around it. `arrowwood/_native.pyi` lists its functions
//! and classes.

#![deny(unsafe_code)]

mod binned;
mod callbacks;
mod chunk;
mod collective;
mod columns;
mod dataset;
mod errors;
mod few_rows;
#[expect(unsafe_code, reason = "Arrow's C interface, NumPy's memory and fork handlers are foreign")]
mod ffi;
mod job;
mod model;
mod options;
mod source;
mod stepper;
mod train;
mod warm_up;

use pyo3::prelude::*;

/// Runs the command in a process that already holds an interpreter. Returns its exit code.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| arrowwood::__private::run_hosted(arguments))
}

/// Returns the bytes that the machine has free, within the limits of any container and of the address space.
#[pyfunction]
fn available_memory() -> u64 {
    arrowwood::__private::available_memory()
}

/// Returns the keyword `memory` of `options` in bytes, as the engine would read it.
#[pyfunction]
fn memory_of(options: Bound<'_, pyo3::types::PyDict>) -> PyResult<Option<u64>> {
    options::Options(options).size("memory")
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::binned::BinnedTable;
    #[pymodule_export]
    use super::chunk::Chunk;
    #[pymodule_export]
    use super::collective::abandon;
    #[pymodule_export]
    use super::dataset::Dataset;
    #[pymodule_export]
    use super::few_rows::FewRows;
    #[pymodule_export]
    use super::ffi::Batch;
    #[pymodule_export]
    use super::model::{Model, Report};
    #[pymodule_export]
    use super::options::{ineffective_parameters, parameters};
    #[pymodule_export]
    use super::source::{Source, columns_of_condition};
    #[pymodule_export]
    use super::stepper::Stepper;
    #[pymodule_export]
    use super::train::{cross_validate, describe, train, tune};
    #[pymodule_export]
    use super::warm_up::warm_up;
    #[pymodule_export]
    use super::{available_memory, main, memory_of};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        arrowwood::__private::hush_panics();
        super::ffi::guard_forks();
        Ok(())
    }
}
