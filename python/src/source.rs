//! Turning a caller's data into a source for the engine.

use std::path::PathBuf;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use arrowwood::{Filter, SparseMatrix};
use pyo3::prelude::*;
use serde_json::{Map, Value};

use crate::chunk::{Chunk, Reader};
use crate::errors::raised;
use crate::ffi::{SharedObject, borrowed};
use crate::job::Caller;
use crate::options::Options;

/// A caller's data, as `arrowwood/_data.py` describes it.
///
/// `role_columns` holds the columns that were passed as separate arrays, such as a label. They are joined to the data's
/// rows by position.
#[pyclass(frozen, module = "arrowwood._native")]
pub enum Source {
    Files {
        paths: Vec<PathBuf>,
        /// This worker's index and the number of workers, if they divide the files between them.
        share: Option<(usize, usize)>,
    },
    /// The `first` chunk gives the schema, and `rest` is a Python iterator over the others.
    Chunks { first: Py<Chunk>, rest: Py<PyAny>, role_columns: Option<Py<Chunk>> },
    /// A CSR matrix, as NumPy arrays: 64-bit row `starts`, 32-bit column `indices` and 32-bit `values`.
    Sparse {
        columns: usize,
        starts: Py<PyAny>,
        indices: Py<PyAny>,
        values: Py<PyAny>,
        role_columns: Option<Py<Chunk>>,
    },
}

impl Source {
    /// Makes the engine's source of the rows that `options` choose. Chunks can be opened only once.
    pub fn open(&self, caller: &Caller, options: &Options<'_>) -> PyResult<arrowwood::Source> {
        self.open_whole(caller, options)?.chosen_by(&options.rows()?).map_err(raised)
    }

    /// Makes a source of all the rows, as an evaluation set is.
    pub fn open_whole(&self, caller: &Caller, options: &Options<'_>) -> PyResult<arrowwood::Source> {
        let py = options.0.py();
        let take_batch =
            |chunk: &Option<Py<Chunk>>| chunk.as_ref().map(|chunk| chunk.get().batch()).transpose();
        let source = match self {
            Self::Files { paths, share: None } => arrowwood::Source::files(paths),
            Self::Files { paths, share: Some((index, count)) } => {
                arrowwood::Source::files(paths).share(*index, *count)
            }
            Self::Chunks { first, rest, role_columns } => {
                let batches = ChunkReader {
                    reader: first.get().take()?,
                    partition: first.get().partition(),
                    rest: rest.clone_ref(py).into(),
                    role_columns: take_batch(role_columns)?,
                    rows_read: 0,
                    caller: caller.clone(),
                };
                let schema = joined_schema(&batches.reader.schema(), batches.role_columns.as_ref());
                arrowwood::Source::partitions(schema, batches)
            }
            Self::Sparse { columns, starts, indices, values, role_columns } => {
                let starts = borrowed(starts.bind(py))?;
                let indices = borrowed(indices.bind(py))?;
                let values = borrowed(values.bind(py))?;
                let mut matrix = SparseMatrix::new(*columns, starts, indices, values).map_err(raised)?;
                if let Some(batch) = take_batch(role_columns)? {
                    matrix = matrix.with_columns(batch).map_err(raised)?;
                }
                matrix.into()
            }
        };
        Ok(source.text_options(options.text()?))
    }
}

/// The columns that a condition reads.
#[pyfunction]
pub fn columns_of_condition(condition: &str) -> PyResult<Vec<String>> {
    Ok(condition.parse::<Filter>().map_err(raised)?.columns().map(String::from).collect())
}

/// The data's schema, followed by the role columns.
fn joined_schema(data: &Schema, role_columns: Option<&RecordBatch>) -> SchemaRef {
    let fields =
        data.fields().iter().chain(role_columns.iter().flat_map(|batch| batch.schema_ref().fields()));
    let mut metadata = data.metadata().clone();
    // pandas's metadata says which columns are categoricals, so its two lists of columns are joined too.
    if let Some(of_roles) = role_columns.and_then(|batch| pandas_metadata(batch.schema_ref())) {
        let mut joined = pandas_metadata(data).unwrap_or_default();
        let lists = [&joined, &of_roles].map(|described| described.get("columns").and_then(Value::as_array));
        let columns = lists.into_iter().flatten().flatten().cloned().collect();
        joined.insert("columns".into(), columns);
        metadata.insert("pandas".to_owned(), Value::Object(joined).to_string());
    }
    Schema::new_with_metadata(Vec::from_iter(fields.cloned()), metadata).into()
}

fn pandas_metadata(schema: &Schema) -> Option<Map<String, Value>> {
    serde_json::from_str(schema.metadata().get("pandas")?).ok()
}

/// Iterates over the batches of all the chunks, each with its partition number.
///
/// A chunk is read on the engine's thread, and only the step to the next chunk needs the Python thread.
struct ChunkReader {
    /// The batches of the current chunk.
    reader: Reader,
    /// The partition of the current chunk.
    partition: u64,
    rest: SharedObject,
    role_columns: Option<RecordBatch>,
    rows_read: usize,
    caller: Caller,
}

impl ChunkReader {
    /// The next batch, joined to its slice of the role columns.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let batch = self.next_data_batch()?;
        let Some(role_columns) = &self.role_columns else { return Ok(batch) };
        let role_rows = role_columns.num_rows();
        let Some(batch) = batch else {
            if self.rows_read != role_rows {
                return Err(length_mismatch(role_rows, self.rows_read));
            }
            return Ok(None);
        };
        let start = self.rows_read;
        self.rows_read += batch.num_rows();
        if self.rows_read > role_rows {
            return Err(length_mismatch(role_rows, "more"));
        }
        let schema = joined_schema(batch.schema_ref(), Some(role_columns));
        let columns = [batch.columns(), role_columns.slice(start, batch.num_rows()).columns()].concat();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(schema, columns, &options).map(Some)
    }

    /// The next batch of the data alone, from the next chunk if the current one has ended.
    fn next_data_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        loop {
            if let Some(batch) = self.reader.next() {
                return batch.map(Some);
            }
            let rest = self.rest.clone();
            let next_chunk = self.caller.call(move |py| {
                let Some(chunk) = rest.bind(py).try_iter()?.next() else { return Ok(None) };
                let chunk = chunk?.cast_into::<Chunk>()?;
                Ok(Some((chunk.get().take()?, chunk.get().partition())))
            });
            match next_chunk.map_err(|stopped| ArrowError::ExternalError(stopped.into()))? {
                Some(next) => (self.reader, self.partition) = next,
                None => return Ok(None),
            }
        }
    }
}

fn length_mismatch(role_rows: usize, data_rows: impl std::fmt::Display) -> ArrowError {
    let cause = format!(
        "the arrays given beside the data have {role_rows} values, but it has {data_rows} rows; make them agree"
    );
    ArrowError::ExternalError(cause.into())
}

impl Iterator for ChunkReader {
    type Item = Result<(u64, RecordBatch), ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose().map(|batch| Ok((self.partition, batch?)))
    }
}
