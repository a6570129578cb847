//! Counting the cells of every column in one chunk of text.

use std::sync::Arc;

use arrowwood_spill::{Reservation, Store};
use foldhash::HashMap;

use super::{CellCounts, Occurrences, Totals};
use crate::Result;
use crate::base::error::quoted;
use crate::ingest::text::chunks::TextChunk;
use crate::ingest::text::notation::DateFormat;
use crate::ingest::text::rows::{MAX_COLUMNS, RowSink, Skipped};
use crate::ingest::text::text_file::TextFile;

/// The caller's footprint covers this many JSON keys, of up to this length. Memory for others is reserved as they
/// appear.
const PLANNED_KEYS: usize = 512;
const PLANNED_KEY_BYTES: usize = 256;

/// The counts from one chunk.
pub(in crate::ingest) struct ChunkCounts {
    pub text: Arc<TextFile>,
    pub rows: u64,
    /// Each column's name and counts, in order of first appearance.
    pub columns: Vec<(String, CellCounts)>,
    pub empty_rows: Occurrences,
    pub repeated_headers: Occurrences,
    pub totals: Totals,
    /// The format of dates that each column is tried in first, if any.
    date_formats: Vec<Option<DateFormat>>,
    /// The index in `columns` of each JSON key.
    key_indices: HashMap<String, usize>,
    /// The line of the current row.
    line: u64,
    /// Whether the current row has had a cell that is not blank.
    row_has_value: bool,
    store: Store,
    /// The memory for the JSON keys that were not planned for.
    key_memory: Reservation,
}

impl ChunkCounts {
    /// The memory for one column's counts.
    pub const COLUMN_BYTES: usize = 1024;

    pub fn of(chunk: &TextChunk, store: &Store) -> Result<Self> {
        chunk.scan_good_records(|chunk| Self::of_all(chunk, store))
    }

    fn of_all(chunk: &TextChunk, store: &Store) -> Result<Self> {
        let mut counts = Self {
            text: chunk.text.clone(),
            rows: 0,
            columns: Vec::new(),
            empty_rows: Occurrences::default(),
            repeated_headers: Occurrences::default(),
            totals: Totals::new(chunk.text.column_names.len()),
            date_formats: Vec::new(),
            key_indices: HashMap::default(),
            line: 0,
            row_has_value: false,
            store: store.clone(),
            key_memory: store.budget().empty_reservation(),
        };
        chunk.read_rows(&mut counts)?;
        Ok(counts)
    }

    fn register_key(&mut self, key: &str) -> Result<()> {
        if self.columns.len() == MAX_COLUMNS {
            bail!(Data, "{} makes over {MAX_COLUMNS} columns; take it out of the file", quoted(key));
        }
        if self.columns.len() >= PLANNED_KEYS || key.len() > PLANNED_KEY_BYTES {
            let memory = self.store.reserve("the list of keys", Self::COLUMN_BYTES + 2 * key.len())?;
            self.key_memory.absorb(memory);
        }
        self.key_indices.insert(key.into(), self.columns.len());
        Ok(())
    }
}

impl RowSink for ChunkCounts {
    fn column_index(&mut self, name: &str, is_from_header: bool) -> Result<Option<usize>> {
        if !is_from_header {
            if let Some(&index) = self.key_indices.get(name) {
                return Ok(Some(index));
            }
            self.register_key(name)?;
        }
        let options = &self.text.file.options;
        self.date_formats
            .push(options.date_format.clone().or_else(|| options.earlier.notation(name).date_format.clone()));
        self.columns.push((name.into(), CellCounts::default()));
        Ok(Some(self.columns.len() - 1))
    }

    fn start_row(&mut self, line: u64) {
        self.rows += 1;
        self.line = line;
        self.row_has_value = false;
        self.totals.start_row(line);
    }

    #[inline(always)]
    fn add_cell(&mut self, column: usize, cell: &[u8], is_string: bool) {
        let options = &self.text.file.options;
        let (_, counts) = &mut self.columns[column];
        if options.is_blank(cell) {
            return counts.missing_spellings.add_other();
        }
        if !std::mem::replace(&mut self.row_has_value, true) {
            self.totals.add_first_cell(cell);
        }
        let date_format = self.date_formats[column].as_ref();
        let location = || self.text.describe_line(self.line);
        counts.add(cell, is_string, date_format, location, |number| self.totals.add_number(column, number));
    }

    fn add_container(&mut self, column: usize, length: Option<usize>) -> Result<()> {
        let (_, counts) = &mut self.columns[column];
        counts.add_container(length);
        Ok(())
    }

    fn mark_nested(&mut self, column: usize) {
        let (_, counts) = &mut self.columns[column];
        counts.is_part = true;
    }

    fn note_skipped(&mut self, line: u64, what: Skipped) {
        let occurrences = match what {
            Skipped::EmptyRow => &mut self.empty_rows,
            Skipped::RepeatedHeader => &mut self.repeated_headers,
        };
        occurrences.add(|| self.text.describe_line(line));
    }
}
