//! A run of rows that one thread can decode by itself.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::Schema;
use foldhash::HashMap;

use super::ColumnSpec;
use super::chunks::TextChunk;
use super::files::DataFile;
use super::libsvm::{Extras, SparseRows};
use super::parquet::{ParquetFile, ParquetReader};
use crate::Result;
use crate::error::{quoted, suggestion};

pub(crate) struct Piece(pub(super) Rows);

pub(super) enum Rows {
    /// Can be read again at any time.
    Parquet(Arc<ParquetFile>, Range<u64>),
    Text(TextChunk),
    LibSvm(TextChunk, Extras),
    /// With its file, if any, and the number of rows before it.
    Batch(RecordBatch, Option<Arc<DataFile>>, u64),
}

/// A piece whose columns are ready to be asked for.
pub(crate) struct Loaded<'a> {
    columns: Columns<'a>,
    file: Option<&'a DataFile>,
    numbering: Numbering,
}

enum Columns<'a> {
    Parquet(ParquetReader<'a>),
    Batch(RecordBatch),
}

enum Numbering {
    RowsAfter(u64),
    Lines(Vec<u64>),
}

impl Piece {
    /// Does the work that is common to the columns in `names`.
    pub fn load(&self, names: &[&str]) -> Result<Loaded<'_>> {
        let (columns, file, numbering) = match &self.0 {
            Rows::Parquet(file, rows) => (
                Columns::Parquet(file.reader(rows.clone())?),
                Some(&*file.file),
                Numbering::RowsAfter(rows.start),
            ),
            Rows::Text(chunk) => {
                let (batch, lines) = chunk.parse(names)?;
                return Ok(Loaded::of_text(batch, chunk, lines));
            }
            Rows::LibSvm(chunk, extras) => {
                let rows = SparseRows::parse(chunk, Some(*extras))?;
                return Ok(Loaded::of_text(rows.columns(names)?, chunk, rows.lines));
            }
            Rows::Batch(batch, file, before) => {
                (Columns::Batch(batch.clone()), file.as_deref(), Numbering::RowsAfter(*before))
            }
        };
        Ok(Loaded { columns, file, numbering })
    }
}

impl<'a> Loaded<'a> {
    /// The rows on these `lines` of a chunk.
    pub(super) fn of_text(batch: RecordBatch, chunk: &'a TextChunk, lines: Vec<u64>) -> Self {
        Self { columns: Columns::Batch(batch), file: Some(chunk.file()), numbering: Numbering::Lines(lines) }
    }

    /// A batch that a caller holds.
    pub fn of(batch: &RecordBatch) -> Self {
        Self { columns: Columns::Batch(batch.clone()), file: None, numbering: Numbering::RowsAfter(0) }
    }

    pub fn rows(&self) -> usize {
        match &self.columns {
            Columns::Parquet(reader) => reader.rows(),
            Columns::Batch(batch) => batch.num_rows(),
        }
    }

    pub fn origin(&self) -> String {
        self.file.map_or("the record batches".into(), |file| file.path.display().to_string())
    }

    /// Where a row is, counting from 1.
    pub(super) fn place(&self, row: usize) -> String {
        match &self.numbering {
            Numbering::RowsAfter(before) => format!("{}, row {}", self.origin(), before + row as u64 + 1),
            Numbering::Lines(lines) => format!("{}, line {}", self.origin(), lines[row]),
        }
    }

    /// Encodes each column in turn and gives it to `each`, holding only a few at a time.
    pub(super) fn encode(
        &self,
        specs: &[&ColumnSpec],
        mut each: impl FnMut(usize, Vec<f32>) -> Result<()>,
    ) -> Result<()> {
        let indices = self.indices(specs.iter().map(|spec| spec.name.as_str()))?;
        let at_once = match &self.columns {
            Columns::Parquet(reader) => reader.columns_at_once(&indices),
            Columns::Batch(_) => 1,
        };
        for (group, indices) in indices.chunks(at_once).enumerate() {
            let first = group * at_once;
            let mut columns: Vec<_> = indices.iter().map(|_| vec![0.0; self.rows()]).collect();
            self.visit(indices, |at, offset, array| {
                specs[first + at].encode(self, offset, array, &mut columns[at][offset..][..array.len()])
            })?;
            (first..).zip(columns).try_for_each(|(at, values)| each(at, values))?;
        }
        Ok(())
    }

    /// A column as it is stored, in runs of rows. `admit` hears of each run's size, with any
    /// dictionary expanded, and may refuse it.
    pub fn raw(&self, name: &str, mut admit: impl FnMut(usize) -> Result<()>) -> Result<Vec<ArrayRef>> {
        let size = |array: &dyn Array| {
            array.to_data().get_slice_memory_size().unwrap_or(array.get_buffer_memory_size())
        };
        let mut arrays = Vec::new();
        self.visit(&self.indices([name].into_iter())?, |_, _, array| {
            let bytes =
                match array.as_any_dictionary_opt().filter(|dictionary| !dictionary.values().is_empty()) {
                    Some(dictionary) => {
                        let mut sizes = HashMap::default();
                        let value = |key| {
                            *sizes.entry(key).or_insert_with(|| size(&dictionary.values().slice(key, 1)))
                        };
                        dictionary.normalized_keys().into_iter().map(value).sum()
                    }
                    None => size(array),
                };
            admit(bytes)
                .map_err(|error| error.at(format_args!("{}, column {}", self.origin(), quoted(name))))?;
            arrays.push(array.clone());
            Ok(())
        })?;
        Ok(arrays)
    }

    /// Calls `each` with a position in `indices`, a row offset, and that column's rows from there.
    fn visit(
        &self,
        indices: &[usize],
        mut each: impl FnMut(usize, usize, &ArrayRef) -> Result<()>,
    ) -> Result<()> {
        match &self.columns {
            Columns::Parquet(reader) => reader.visit(indices, each),
            Columns::Batch(batch) => {
                indices.iter().enumerate().try_for_each(|(at, &index)| each(at, 0, batch.column(index)))
            }
        }
    }

    /// The positions of the columns with these names.
    pub fn indices<'n>(&self, names: impl Iterator<Item = &'n str>) -> Result<Vec<usize>> {
        let schema: &Schema = match &self.columns {
            Columns::Parquet(reader) => reader.schema(),
            Columns::Batch(batch) => batch.schema_ref(),
        };
        let known = schema.fields().iter().map(|field| field.name().as_str());
        let mut positions = HashMap::default();
        for (index, name) in known.clone().enumerate() {
            positions.entry(name).and_modify(|twice| *twice = None).or_insert(Some(index));
        }
        let find = |name| match positions.get(name) {
            Some(Some(index)) => Ok(*index),
            Some(None) => {
                bail!(Data, "{}: two columns are named {}; rename one", self.origin(), quoted(name))
            }
            None => bail!(
                Data,
                "{}: there is no column {}; {}",
                self.origin(),
                quoted(name),
                suggestion(name, known.clone())
            ),
        };
        names.map(find).collect()
    }
}

/// Cuts `0..total` into the fewest runs of at most `most`, as even as can be.
pub(crate) fn even_runs(total: u64, most: u64) -> impl Iterator<Item = Range<u64>> {
    let size = total.div_ceil(total.div_ceil(most).max(1)).max(1);
    (0..total.div_ceil(size)).map(move |run| run * size..total.min((run + 1) * size))
}
