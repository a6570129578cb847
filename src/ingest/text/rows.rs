//! The rows of named cells that the parsers of CSV and JSON Lines both produce.

use std::borrow::Cow;

use unicode_normalization::{UnicodeNormalization, is_nfc};

use super::chunks::TextChunk;
use crate::Result;
use crate::ingest::formats::{csv, jsonl};

/// The maximum number of columns in a source, with structs and lists flattened.
pub(in crate::ingest) const MAX_COLUMNS: usize = 1 << 20;

/// A record that is not a row.
#[derive(Clone, Copy)]
pub(in crate::ingest) enum Skipped {
    /// A record of empty cells. It has no label, so only prediction takes it for a row.
    EmptyRow,
    /// A copy of the header, as files that were joined end to end have.
    RepeatedHeader,
}

/// Receives the rows of a chunk from a parser, one cell at a time.
pub(in crate::ingest) trait RowSink {
    /// Returns the index by which the other methods will refer to a column, or `None` to skip the column.
    ///
    /// A CSV parser asks once for each field of the header, and each is a new column even if its name repeats. A JSON
    /// parser asks at every value.
    fn column_index(&mut self, name: &str, is_from_header: bool) -> Result<Option<usize>>;

    fn start_row(&mut self, line: u64);

    /// Adds a cell to the current row. `is_string` says that the format marks the cell as text, as JSON's quotes do.
    fn add_cell(&mut self, column: usize, cell: &[u8], is_string: bool);

    /// Reports a JSON array of `length` items, or an object if there is no length. Its parts have been added already.
    fn add_container(&mut self, _column: usize, _length: Option<usize>) -> Result<()> {
        Ok(())
    }

    /// Reports that a column lies inside a JSON object or array.
    fn mark_nested(&mut self, _column: usize) {}

    /// Reports a record that is not sent as a row.
    fn note_skipped(&mut self, _line: u64, _what: Skipped) {}
}

impl TextChunk {
    /// Sends every cell of every row to `sink`, whatever the row's weight.
    pub(super) fn read_all_cells(&self, sink: &mut impl RowSink) -> Result<()> {
        match self.text.dialect {
            Some(dialect) => csv::read(self, dialect, sink),
            None => jsonl::read(self, sink),
        }
    }
}

/// Converts text to Unicode's composed form, so that an accented letter has one spelling however it was stored.
pub(in crate::ingest) fn to_nfc(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(&text) { text } else { text.nfc().collect::<String>().into() }
}

/// A column name as the CSV parser would return it: without padding, and in composed form.
pub(in crate::ingest) fn normalise_text(text: &str) -> Cow<'_, str> {
    to_nfc(text.trim_ascii().into())
}

/// The composed and the decomposed form of a column's name, where they differ from the name itself.
pub(crate) fn other_forms(name: &str) -> impl Iterator<Item = String> {
    let forms = (!name.is_ascii()).then(|| [name.nfc().collect::<String>(), name.nfd().collect()]);
    forms.into_iter().flatten().filter(move |form| form != name)
}
