//! Collecting the cells of a chunk as Arrow strings, which is the second pass over CSV and JSON.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use foldhash::HashMap;

use super::chunks::TextChunk;
use super::rows::{RowSink, normalise_text};
use super::streamed_keys::StreamedKeys;
use crate::Result;
use crate::base::error::{internal, quoted};
use crate::ingest::TextOptions;
use crate::ingest::morsel::record_batch;

/// The position of each column that a job wants, under each spelling that a file may use.
pub(in crate::ingest) struct WantedColumns<'a>(HashMap<Cow<'a, str>, usize>);

impl<'a> WantedColumns<'a> {
    /// Of several `names` that are the same, the first one's position counts.
    pub fn new(names: impl Iterator<Item = (usize, &'a str)> + Clone) -> Self {
        let mut positions = HashMap::default();
        // The exact spellings come first, so that no normalised one that collides with them replaces them.
        let exact = names.clone().map(|(position, name)| (position, name.into()));
        for (position, name) in exact.chain(names.map(|(position, name)| (position, normalise_text(name)))) {
            positions.entry(name).or_insert(position);
        }
        Self(positions)
    }
}

/// The cells that one column has in a chunk, without the missing ones.
pub(in crate::ingest) struct PresentCells {
    /// The column's position among those that were wanted.
    pub position: usize,
    /// The row of each cell.
    pub rows: Vec<u32>,
    pub cells: ArrayRef,
}

impl TextChunk {
    /// Returns a batch of strings with those of the named columns that this chunk has, and each row's line number.
    pub fn parse(&self, names: &[&str], keys: Option<&StreamedKeys>) -> Result<(RecordBatch, Vec<u64>)> {
        let wanted = WantedColumns::new(names.iter().copied().enumerate());
        let mut builder = CellCollector::<false>::new(self, &wanted, keys);
        self.read_rows(&mut builder)?;
        let (batch, lines) = builder.into_batch(names)?;
        if let Some(keys) = keys {
            keys.note_columns(&batch);
        }
        Ok((batch, lines))
    }

    /// Like [`Self::parse`], whatever the job's filter and the rows' weights.
    pub(super) fn parse_every_row(&self, names: &[&str]) -> Result<(RecordBatch, Vec<u64>)> {
        let wanted = WantedColumns::new(names.iter().copied().enumerate());
        let mut builder = CellCollector::<false>::new(self, &wanted, None);
        self.read_all_cells(&mut builder)?;
        builder.into_batch(names)
    }

    /// Like [`Self::parse`], but takes time and memory only for the cells that are present.
    pub fn parse_present(&self, wanted: &WantedColumns<'_>) -> Result<(Vec<PresentCells>, Vec<u64>)> {
        let mut builder = CellCollector::<true>::new(self, wanted, None);
        self.read_rows(&mut builder)?;
        let mut present = Vec::new();
        for mut column in builder.columns {
            let Some(position) = column.position else { continue };
            present.push(PresentCells { position, cells: column.strings()?, rows: column.rows });
        }
        Ok((present, builder.lines))
    }
}

/// Collects each column's cells. If it `IS_SPARSE`, it lists their rows, and otherwise it fills the gaps with nulls.
struct CellCollector<'a, const IS_SPARSE: bool> {
    options: &'a TextOptions,
    wanted: &'a WantedColumns<'a>,
    keys: Option<&'a StreamedKeys>,
    /// The index in `columns` of each JSON key that has appeared.
    indices: HashMap<&'a str, usize>,
    columns: Vec<CollectedColumn<'a>>,
    /// The line number of each row so far.
    lines: Vec<u64>,
}

struct CollectedColumn<'a> {
    name: &'a str,
    /// The position among the wanted columns, or `None` for a list of which only the length is checked.
    position: Option<usize>,
    /// The cells, end to end, and the offsets at which they start and end. An empty cell is missing.
    text: Vec<u8>,
    offsets: Vec<i32>,
    rows: Vec<u32>,
}

impl CollectedColumn<'_> {
    /// Appends missing cells until there are `rows` cells.
    #[inline]
    fn fill_up_to(&mut self, rows: usize) {
        while self.offsets.len() <= rows {
            self.offsets.push(self.text.len() as i32);
        }
    }

    fn strings(&mut self) -> Result<ArrayRef> {
        let offsets = OffsetBuffer::new(std::mem::take(&mut self.offsets).into());
        let has_nulls = offsets.lengths().any(|len| len == 0);
        let nulls = has_nulls.then(|| NullBuffer::from_iter(offsets.lengths().map(|len| len > 0)));
        let strings = StringArray::try_new(offsets, std::mem::take(&mut self.text).into(), nulls);
        Ok(Arc::new(strings.map_err(|cause| internal(&cause.to_string()))?))
    }
}

impl<'a, const IS_SPARSE: bool> CellCollector<'a, IS_SPARSE> {
    fn new(chunk: &'a TextChunk, wanted: &'a WantedColumns<'a>, keys: Option<&'a StreamedKeys>) -> Self {
        let options = &chunk.file().options;
        Self { options, wanted, keys, indices: HashMap::default(), columns: Vec::new(), lines: Vec::new() }
    }
}

impl CellCollector<'_, false> {
    fn into_batch(self, names: &[&str]) -> Result<(RecordBatch, Vec<u64>)> {
        let rows = self.lines.len();
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for mut column in self.columns {
            let Some(position) = column.position else { continue };
            column.fill_up_to(rows);
            fields.push(Field::new(names[position], DataType::Utf8, true));
            arrays.push(column.strings()?);
        }
        Ok((record_batch(Schema::new(fields).into(), arrays, rows)?, self.lines))
    }
}

impl<const IS_SPARSE: bool> RowSink for CellCollector<'_, IS_SPARSE> {
    fn column_index(&mut self, name: &str, is_from_header: bool) -> Result<Option<usize>> {
        if let Some(&index) = self.indices.get(name) {
            return Ok(Some(index));
        }
        let wanted = self.wanted.0.get_key_value(name).map(|(name, &position)| (&**name, Some(position)));
        let list = || Some((&**self.keys?.list_lengths.get_key_value(name)?.0, None));
        let Some((name, position)) = wanted.or_else(list) else { return Ok(None) };
        let index = self.columns.len();
        if !is_from_header {
            self.indices.insert(name, index);
        }
        self.columns.push(CollectedColumn {
            name,
            position,
            text: Vec::new(),
            offsets: vec![0],
            rows: Vec::new(),
        });
        Ok(Some(index))
    }

    fn start_row(&mut self, line: u64) {
        self.lines.push(line);
    }

    #[inline(always)]
    fn add_cell(&mut self, column: usize, cell: &[u8], _is_string: bool) {
        if self.options.is_blank(cell) {
            return;
        }
        let column = &mut self.columns[column];
        let row = self.lines.len() - 1;
        if IS_SPARSE {
            column.rows.push(row as u32);
        } else {
            // The gap is filled only now, because a JSON row says nothing of the keys that it lacks.
            column.fill_up_to(row);
        }
        column.text.extend_from_slice(cell);
        column.offsets.push(column.text.len() as i32);
    }

    fn add_container(&mut self, column: usize, length: Option<usize>) -> Result<()> {
        let name = self.columns[column].name;
        if self.keys.is_some() && self.columns[column].position.is_some() {
            bail!(Data, "the key {} has a list or an object; give one value", quoted(name));
        }
        match (length, self.keys.and_then(|keys| keys.list_lengths.get(name))) {
            (Some(length), Some(&expected)) if length != expected => bail!(
                Data,
                "the list {} has {length} values, and not {expected}; give the list that training saw",
                quoted(name)
            ),
            _ => Ok(()),
        }
    }
}
