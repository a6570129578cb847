//! Handing predictions to Python, as Arrow capsules or as NumPy arrays.

use std::collections::HashMap;

use arrow_array::cast::AsArray;
use arrow_array::ffi::to_ffi;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::types::{Float32Type, Int32Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, RecordBatch, RecordBatchIterator, StructArray};
use arrow_schema::{ArrowError, DataType};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::SharedObject;
use crate::errors::unreadable;

/// One batch of a prediction: the kept columns, followed by the predicted ones.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Batch(pub RecordBatch);

#[pymethods]
impl Batch {
    fn __len__(&self) -> usize {
        self.0.num_rows()
    }

    fn names(&self) -> Vec<&String> {
        self.0.schema_ref().fields().iter().map(|field| field.name()).collect()
    }

    /// A batch with the same columns and no rows.
    fn emptied(&self) -> Self {
        Self(RecordBatch::new_empty(self.0.schema()))
    }

    /// The schema and the array, as `__arrow_c_array__` returns them.
    fn capsules<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        let (array, schema) = to_ffi(&StructArray::from(self.0.clone()).into_data()).map_err(unreadable)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }

    /// A stream of this batch's schema, as `__arrow_c_stream__` returns it. Its batches are those of the iterator `batches`,
    /// which is advanced on whichever thread reads the stream.
    fn stream<'py>(&self, py: Python<'py>, batches: Py<PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = SharedObject::from(batches);
        let next = move |py: Python<'_>| {
            let Some(batch) = batches.bind(py).try_iter()?.next() else { return Ok(None) };
            Ok::<_, PyErr>(Some(batch?.cast_into::<Self>()?.get().0.clone()))
        };
        let read = move || {
            let outcome = Python::try_attach(|py| next(py).map_err(|error| error.to_string()));
            // The C interface cannot carry a zero byte.
            let failure = |message: String| ArrowError::ExternalError(message.replace('\0', " ").into());
            outcome.unwrap_or_else(|| Err("Python is exiting".into())).map_err(failure).transpose()
        };
        let reader = RecordBatchIterator::new(std::iter::from_fn(read), self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    /// The cells of a column of text.
    fn texts(&self, column: usize) -> Vec<Option<&str>> {
        self.0.column(column).as_string::<i32>().iter().collect()
    }

    /// The cells of a column of floats, with NaN for a null.
    fn floats<'py>(&self, py: Python<'py>, column: usize) -> Bound<'py, PyArray1<f32>> {
        let cells = self.0.column(column).as_primitive::<Float32Type>().iter();
        PyArray1::from_iter(py, cells.map(|cell| cell.unwrap_or(f32::NAN)))
    }

    /// The columns from `first` on, as one flat NumPy array in row-major order.
    ///
    /// A predicted class name is replaced by its index in `classes`. The null of a rejected row is NaN, or else -1.
    fn values<'py>(&self, py: Python<'py>, first: usize, classes: Vec<String>) -> Bound<'py, PyAny> {
        let columns = &self.0.columns()[first..];
        match columns[0].data_type() {
            DataType::Float32 => {
                PyArray1::from_vec(py, py.detach(|| row_major::<Float32Type>(columns, f32::NAN))).into_any()
            }
            DataType::Int32 => {
                PyArray1::from_vec(py, py.detach(|| row_major::<Int32Type>(columns, -1))).into_any()
            }
            // Packed interactions are one list for each row, and so are in row-major order already.
            DataType::FixedSizeList(..) => {
                let values = std::slice::from_ref(columns[0].as_fixed_size_list().values());
                PyArray1::from_vec(py, py.detach(|| row_major::<Float32Type>(values, f32::NAN))).into_any()
            }
            _ => {
                let indices: HashMap<&str, i32> = classes.iter().map(String::as_str).zip(0..).collect();
                let names = columns[0].as_string::<i32>().iter();
                PyArray1::from_iter(py, names.map(|name| name.map_or(-1, |name| indices[name]))).into_any()
            }
        }
    }
}

/// Transposes columns of one type into rows, with `null` in place of each null.
fn row_major<T: ArrowPrimitiveType>(columns: &[ArrayRef], null: T::Native) -> Vec<T::Native> {
    let mut rows = vec![T::Native::default(); columns.len() * columns[0].len()];
    for (index, column) in columns.iter().enumerate() {
        for (row, &value) in rows.chunks_exact_mut(columns.len()).zip(column.as_primitive::<T>().values()) {
            row[index] = value;
        }
        for row in
            column.nulls().into_iter().flat_map(|nulls| (0..nulls.len()).filter(|&row| nulls.is_null(row)))
        {
            rows[row * columns.len() + index] = null;
        }
    }
    rows
}
