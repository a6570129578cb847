//! Chunks: pieces of a caller's data, converted to record batches on the Python side and read on the engine's threads.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchIterator, RecordBatchOptions, RecordBatchReader, StructArray,
    UInt64Array, make_array,
};
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType, Schema, SchemaRef};
use pyo3::prelude::*;

use crate::columns::{ColumnTuple, import_columns, transposed};
use crate::errors::{exception, unreadable};
use crate::ffi::Imported;

/// The approximate number of values in a copied batch, which makes the batch a few MiB.
const COPIED_VALUES: usize = 1 << 19;
/// The minimum rows in a copied batch, so that the overhead of a batch stays small on a wide table.
const MIN_COPIED_ROWS: usize = 1024;

pub type Reader = Box<dyn RecordBatchReader + Send>;

/// A sequence of record batches that can be read once.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct Chunk {
    /// The batches, until [`Self::take`] hands them over.
    reader: Mutex<Option<Reader>>,
    /// The position of these rows among the partitions of all the workers.
    partition: AtomicU64,
    /// The names of all the columns.
    #[pyo3(get)]
    names: Vec<String>,
    /// The names of the columns that have Arrow's null type.
    #[pyo3(get)]
    untyped: Vec<String>,
    /// The names of the columns that hold numbers or booleans.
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
            numeric: names_of(|data_type| data_type.is_numeric() || *data_type == DataType::Boolean),
        }
    }

    fn from_batch(batch: RecordBatch) -> Self {
        Self::new(Box::new(RecordBatchIterator::new([Ok(batch.clone())], batch.schema())))
    }

    pub fn partition(&self) -> u64 {
        self.partition.load(Relaxed)
    }

    /// Hands over the batches. A second call fails.
    pub fn take(&self) -> PyResult<Reader> {
        let reader = self.reader.lock().unwrap_or_else(PoisonError::into_inner).take();
        reader.ok_or_else(|| exception("InternalError", "some rows were read twice; please report it"))
    }

    /// Takes the rows of a chunk that holds at most one batch.
    pub fn batch(&self) -> PyResult<RecordBatch> {
        let mut reader = self.take()?;
        reader.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(reader.schema()))).map_err(unreadable)
    }
}

#[pymethods]
impl Chunk {
    /// Sets the position of these rows among the partitions of all the workers.
    fn set_partition(&self, number: u64) {
        self.partition.store(number, Relaxed);
    }

    /// A chunk with the same columns and no rows. The original producer is released.
    fn emptied(&self) -> PyResult<Self> {
        Ok(Self::from_batch(RecordBatch::new_empty(self.take()?.schema())))
    }

    /// A chunk with no columns and no rows, for a worker that has no data.
    #[staticmethod]
    fn nothing() -> Self {
        Self::new(Box::new(RecordBatchIterator::new([], Schema::empty().into())))
    }

    /// Imports an object that has `__arrow_c_stream__` or `__arrow_c_array__`, without a copy.
    #[staticmethod]
    fn from_arrow(data: &Bound<'_, PyAny>) -> PyResult<Self> {
        let Imported { field, arrays } = Imported::new(data)?;
        let DataType::Struct(fields) = field.data_type() else {
            return Err(unreadable(format_args!("it is one column of {}", field.data_type())));
        };
        let fields = Vec::from_iter(fields.iter().map(|field| field.as_ref().clone().with_nullable(true)));
        let schema = Arc::new(Schema::new(fields).with_metadata(field.metadata().clone()));
        let batch_schema = schema.clone();
        let batches = arrays.map(move |rows| as_batch(&batch_schema, rows?.as_struct()));
        Ok(Self::new(Box::new(RecordBatchIterator::new(batches, schema))))
    }

    /// Makes one batch of columns that `arrowwood/_columns.py` has prepared.
    #[staticmethod]
    fn from_columns(columns: Vec<ColumnTuple<'_>>, metadata: HashMap<String, String>) -> PyResult<Self> {
        let (fields, arrays) = import_columns(columns)?;
        let schema = Schema::new(fields).with_metadata(metadata);
        RecordBatch::try_new(schema.into(), arrays).map(Self::from_batch).map_err(unreadable)
    }

    /// Makes one batch of a matrix of floats that is stored row after row. Returns `None` for any other array.
    #[staticmethod]
    fn from_matrix(matrix: &Bound<'_, PyAny>, names: Vec<String>) -> PyResult<Option<Self>> {
        let Some(arrays) = transposed::<Float32Type>(matrix).or_else(|| transposed::<Float64Type>(matrix))
        else {
            return Ok(None);
        };
        let columns = names.into_iter().zip(arrays).map(|(name, array)| (name, array, true));
        RecordBatch::try_from_iter_with_nullable(columns).map(Self::from_batch).map(Some).map_err(unreadable)
    }

    /// A chunk that copies these rows a few at a time as they are read, so that the producer may then reuse its buffers.
    fn copied(&self) -> PyResult<Self> {
        let reader = self.take()?;
        let schema = reader.schema();
        let copies = reader.flat_map(|batch| -> Box<dyn Iterator<Item = _> + Send> {
            match batch {
                Ok(batch) => Box::new(copy_in_slices(batch)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        Ok(Self::new(Box::new(RecordBatchIterator::new(copies, schema))))
    }
}

/// Turns a struct array's fields into columns. A null struct is null in every column, whatever its fields hold.
fn as_batch(schema: &SchemaRef, rows: &StructArray) -> Result<RecordBatch, ArrowError> {
    let columns = match rows.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => {
            let valid_rows = UInt64Array::new((0..rows.len() as u64).collect(), Some(nulls.clone()));
            arrow_select::take::take_arrays(rows.columns(), &valid_rows, None)?
        }
        None => rows.columns().to_vec(),
    };
    RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows.len())),
    )
}

/// Copies a batch lazily, as smaller batches that share no buffers of values with it.
fn copy_in_slices(batch: RecordBatch) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> {
    let rows = batch.num_rows();
    let slice_rows = (COPIED_VALUES / batch.num_columns().max(1)).max(MIN_COPIED_ROWS);
    (0..rows).step_by(slice_rows).map(move |start| {
        let end = rows.min(start + slice_rows);
        let copy = |column: &ArrayRef| {
            let data = column.to_data();
            let mut copy = MutableArrayData::try_new(vec![&data], false, end - start)?;
            copy.try_extend(0, start, end)?;
            Ok(make_array(copy.freeze()))
        };
        let columns = batch.columns().iter().map(copy).collect::<Result<_, ArrowError>>()?;
        RecordBatch::try_new_with_options(
            batch.schema(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(end - start)),
        )
    })
}
