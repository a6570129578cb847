//! Arrow's C interface and NumPy's arrays, in and out. Nothing that comes in is copied.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi, to_ffi};
use arrow_array::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, LargeStringArray, PrimitiveArray, RecordBatch,
    RecordBatchIterator, RecordBatchReader, StructArray,
};
use arrow_buffer::{ArrowNativeType, Buffer, ScalarBuffer};
use arrow_schema::{ArrowError, DataType};
use numpy::{Element, PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::exception;

pub type Reader = Box<dyn RecordBatchReader + Send>;

fn unreadable(cause: ArrowError) -> PyErr {
    exception(
        "DataError",
        format!("the Arrow data cannot be read: {cause}; give a table, with named columns"),
    )
}

/// The memory of a contiguous NumPy array of one dimension, which it keeps alive.
pub fn borrowed<T: Element + ArrowNativeType>(array: &Bound<'_, PyAny>) -> PyResult<ScalarBuffer<T>> {
    let readable = array.cast::<PyArray1<T>>()?.try_readonly()?;
    let values = readable.as_slice()?;
    let owner = Arc::new(AssertUnwindSafe(array.clone().unbind()));
    // SAFETY: the slice is aligned and initialised, and NumPy neither frees nor moves it while `owner` refers to the array.
    Ok(unsafe { Buffer::from_custom_allocation(NonNull::from(values).cast(), size_of_val(values), owner) }
        .into())
}

/// `dtype` is NumPy's name for the values. Times come as 64-bit integers, and text as a list.
fn column(dtype: &str, values: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
    fn plain<T: ArrowPrimitiveType<Native: Element>>(values: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
        Ok(Arc::new(PrimitiveArray::<T>::new(borrowed(values)?, None)))
    }
    fn times<T: ArrowPrimitiveType<Native = i64>>(values: &Bound<'_, PyAny>) -> PyResult<ArrayRef> {
        let counts = borrowed::<i64>(values)?;
        let is_time = counts.iter().map(|&count| count != i64::MIN).collect();
        Ok(Arc::new(PrimitiveArray::<T>::new(counts, Some(is_time))))
    }
    match dtype {
        "float32" => plain::<Float32Type>(values),
        "float64" => plain::<Float64Type>(values),
        "int64" => plain::<Int64Type>(values),
        "uint64" => plain::<UInt64Type>(values),
        "datetime64[us]" => times::<TimestampMicrosecondType>(values),
        "datetime64[ns]" => times::<TimestampNanosecondType>(values),
        "timedelta64[ns]" => times::<DurationNanosecondType>(values),
        "timedelta64[us]" => times::<DurationMicrosecondType>(values),
        // Below 0 is missing.
        "bool" => Ok(Arc::new(BooleanArray::from_iter(
            borrowed::<i8>(values)?.iter().map(|&flag| (flag >= 0).then_some(flag > 0)),
        ))),
        _ => Ok(Arc::new(LargeStringArray::from(values.extract::<Vec<Option<String>>>()?))),
    }
}

/// Some record batches, for one reader.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Chunk {
    reader: Mutex<Option<Reader>>,
    partition: AtomicU64,
    #[pyo3(get)]
    names: Vec<String>,
    /// Those of the columns that have no type, and of those that hold numbers.
    #[pyo3(get)]
    untyped: Vec<String>,
    #[pyo3(get)]
    numeric: Vec<String>,
}

impl Chunk {
    fn new(reader: Reader) -> Self {
        let schema = reader.schema();
        let names_of = |wanted: fn(&DataType) -> bool| {
            schema
                .fields()
                .iter()
                .filter(|field| wanted(field.data_type()))
                .map(|field| field.name().clone())
                .collect()
        };
        Self {
            reader: Mutex::new(Some(reader)),
            partition: AtomicU64::new(0),
            names: names_of(|_| true),
            untyped: names_of(DataType::is_null),
            numeric: names_of(|own| own.is_numeric() || *own == DataType::Boolean),
        }
    }

    fn of(batch: RecordBatch) -> Self {
        Self::new(Box::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema())))
    }

    pub fn partition(&self) -> u64 {
        self.partition.load(Relaxed)
    }

    pub fn take(&self) -> PyResult<Reader> {
        let reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner).take();
        reader.ok_or_else(|| exception("InternalError", "some rows were read twice; please report it"))
    }

    /// The one batch of a chunk that has one.
    pub fn batch(&self) -> PyResult<RecordBatch> {
        let mut reader = self.take()?;
        reader.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(reader.schema()))).map_err(unreadable)
    }
}

#[pymethods]
impl Chunk {
    /// Says where its rows stand among those of all the workers.
    fn set_partition(&self, number: u64) {
        self.partition.store(number, Relaxed);
    }

    /// Its columns without its rows. The producer is let go.
    fn emptied(&self) -> PyResult<Self> {
        Ok(Self::of(RecordBatch::new_empty(self.take()?.schema())))
    }

    /// No columns and no rows, for a worker that has none.
    #[staticmethod]
    fn nothing() -> Self {
        Self::new(Box::new(RecordBatchIterator::new([], arrow_schema::Schema::empty().into())))
    }

    #[staticmethod]
    fn from_stream(capsule: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: a capsule of this name holds such a stream. It is moved out, and a released one left in its place.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) };
        // A lazy producer may start its query here.
        let reader = capsule.py().detach(|| RecordBatchStreamReader::try_new(stream));
        Ok(Self::new(Box::new(reader.map_err(unreadable)?)))
    }

    #[staticmethod]
    fn from_array(schema: &Bound<'_, PyCapsule>, array: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let (schema, array) =
            (schema.pointer_checked(Some(c"arrow_schema"))?, array.pointer_checked(Some(c"arrow_array"))?);
        // SAFETY: capsules of these names hold a schema and an array of it. The array is moved out, and the schema only read.
        let (schema, data) = unsafe {
            let schema = schema.cast::<FFI_ArrowSchema>().as_ref();
            (schema, from_ffi(FFI_ArrowArray::from_raw(array.cast().as_ptr()), schema))
        };
        let (schema, data) =
            (arrow_schema::Schema::try_from(schema).map_err(unreadable)?, data.map_err(unreadable)?);
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(data.len()));
        let columns = StructArray::from(data).into_parts().1;
        RecordBatch::try_new_with_options(schema.into(), columns, &options).map(Self::of).map_err(unreadable)
    }

    /// Each is a name, a type and the values.
    #[staticmethod]
    fn from_columns(columns: Vec<(String, String, Bound<'_, PyAny>)>) -> PyResult<Self> {
        let columns = columns.iter().map(|(name, dtype, values)| Ok((name, column(dtype, values)?, true)));
        RecordBatch::try_from_iter_with_nullable(columns.collect::<PyResult<Vec<_>>>()?)
            .map(Self::of)
            .map_err(unreadable)
    }
}

/// Some rows of a prediction.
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

    fn capsules<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyCapsule>, Bound<'py, PyCapsule>)> {
        let (array, schema) = to_ffi(&StructArray::from(self.0.clone()).into_data()).map_err(unreadable)?;
        Ok((
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_array")?,
        ))
    }

    /// The columns from `first` on, row after row. A name among `classes` is its position there.
    fn values<'py>(&self, py: Python<'py>, first: usize, classes: Vec<String>) -> Bound<'py, PyAny> {
        fn by_row<T: ArrowPrimitiveType>(columns: &[ArrayRef]) -> Vec<T::Native> {
            let mut all = vec![T::Native::default(); columns.len() * columns[0].len()];
            for (at, column) in columns.iter().enumerate() {
                let values = column.as_primitive::<T>().values();
                all.chunks_exact_mut(columns.len()).zip(values).for_each(|(row, &value)| row[at] = value);
            }
            all
        }
        let columns = &self.0.columns()[first..];
        match columns[0].data_type() {
            DataType::Float32 => {
                PyArray1::from_vec(py, py.detach(|| by_row::<Float32Type>(columns))).into_any()
            }
            DataType::Int32 => PyArray1::from_vec(py, py.detach(|| by_row::<Int32Type>(columns))).into_any(),
            _ => {
                let numbers: std::collections::HashMap<&str, i32> =
                    classes.iter().map(String::as_str).zip(0..).collect();
                PyArray1::from_iter(
                    py,
                    columns[0].as_string::<i32>().iter().flatten().map(|name| numbers[name]),
                )
                .into_any()
            }
        }
    }
}
