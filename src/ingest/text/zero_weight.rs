//! Hiding the cells of rows whose weight is zero.
//!
//! Such a row must have no influence on the model, so its cells may neither change a column's type nor cause an error.

use super::chunks::TextChunk;
use super::notation::{Amount, Cell, ParsedCell};
use super::rows::{RowSink, Skipped};
use crate::Result;

impl TextChunk {
    /// Sends every chosen row to `sink`. Of a row whose weight is zero, only the weight is sent.
    pub(super) fn read_rows(&self, sink: &mut impl RowSink) -> Result<()> {
        self.text.decode(&self.bytes, self.first_line)?;
        let chosen = self.chosen_rows()?;
        let chosen = chosen.as_ref();
        let Some(weight_column) = self.file().options.weight_column.as_deref() else {
            return self.read_chosen(chosen, sink);
        };
        // The weight may be the last cell of its row, so finding the zeros takes a pass of its own.
        let mut finder = ZeroWeightFinder { weight_column, zero_rows: Vec::new() };
        self.read_chosen(chosen, &mut finder)?;
        if !finder.zero_rows.contains(&true) {
            return self.read_chosen(chosen, sink);
        }
        self.read_chosen(
            chosen,
            &mut ZeroWeightFilter {
                sink,
                weight_column,
                weight_index: None,
                zero_rows: finder.zero_rows.into_iter(),
                is_zero_row: false,
            },
        )
    }
}

/// Whether a cell is zero in any notation, since the column's own may not be known yet.
fn is_zero(cell: &[u8]) -> bool {
    // The first byte rules out most weights without parsing them.
    !matches!(cell, [b'1'..=b'9', ..])
        && matches!(
            ParsedCell::parse(cell),
            ParsedCell::Plain(Cell::Number(0.0) | Cell::Boolean(false))
                | ParsedCell::Amount(Amount { by_mark: [Some(0.0), _] | [_, Some(0.0)], .. })
        )
}

/// A sink that reads only the weights.
struct ZeroWeightFinder<'a> {
    weight_column: &'a str,
    /// For each row, whether its weight is zero.
    zero_rows: Vec<bool>,
}

impl RowSink for ZeroWeightFinder<'_> {
    fn column_index(&mut self, name: &str, _is_from_header: bool) -> Result<Option<usize>> {
        Ok((name == self.weight_column).then_some(0))
    }

    fn start_row(&mut self, _line: u64) {
        self.zero_rows.push(false);
    }

    fn add_cell(&mut self, _column: usize, cell: &[u8], _is_string: bool) {
        if let Some(row) = self.zero_rows.last_mut() {
            *row |= is_zero(cell);
        }
    }
}

/// A sink that forwards everything to another, except the other cells of the rows whose weight is zero.
struct ZeroWeightFilter<'a, S> {
    sink: &'a mut S,
    weight_column: &'a str,
    /// The inner sink's index for the weight column.
    weight_index: Option<usize>,
    /// For each row still to come, whether its weight is zero.
    zero_rows: std::vec::IntoIter<bool>,
    is_zero_row: bool,
}

impl<S: RowSink> RowSink for ZeroWeightFilter<'_, S> {
    fn column_index(&mut self, name: &str, is_from_header: bool) -> Result<Option<usize>> {
        let is_weight = name == self.weight_column;
        if self.is_zero_row && !is_weight {
            return Ok(None);
        }
        let index = self.sink.column_index(name, is_from_header)?;
        if is_weight {
            self.weight_index = index;
        }
        Ok(index)
    }

    fn start_row(&mut self, line: u64) {
        self.is_zero_row = self.zero_rows.next() == Some(true);
        self.sink.start_row(line);
    }

    fn add_cell(&mut self, column: usize, cell: &[u8], is_string: bool) {
        if !self.is_zero_row || Some(column) == self.weight_index {
            self.sink.add_cell(column, cell, is_string);
        }
    }

    fn add_container(&mut self, column: usize, length: Option<usize>) -> Result<()> {
        self.sink.add_container(column, length)
    }

    fn mark_nested(&mut self, column: usize) {
        self.sink.mark_nested(column);
    }

    fn note_skipped(&mut self, line: u64, what: Skipped) {
        self.sink.note_skipped(line, what);
    }
}
