//! Hiding the rows of text that the job's filter does not choose, so that their cells can change no column's kind.

use arrow_buffer::BooleanBuffer;

use super::chunks::TextChunk;
use super::rows::{RowSink, Skipped};
use crate::Result;
use crate::base::locks::lock;
use crate::ingest::LoadedMorsel;

impl TextChunk {
    /// The rows that the filter chooses, or `None` for all.
    pub(super) fn chosen_rows(&self) -> Result<Option<BooleanBuffer>> {
        let Some((filter, cells)) = self.file().options.row_filter().and_then(|it| Some((it, it.cells()?)))
        else {
            return Ok(None);
        };
        let (batch, lines) = self.parse_every_row(&Vec::from_iter(filter.columns()))?;
        lock(&cells.unseen).retain(|name| batch.column_by_name(name).is_none());
        let chosen =
            LoadedMorsel::of_text(batch, self, lines).converted_by(&cells.conversions).test(filter)?;
        Ok(Some(chosen).filter(|chosen| chosen.count_set_bits() < chosen.len()))
    }

    /// Sends `sink` every cell of the `chosen` rows, or of all.
    pub(super) fn read_chosen(&self, chosen: Option<&BooleanBuffer>, sink: &mut impl RowSink) -> Result<()> {
        match chosen {
            Some(chosen) => {
                self.read_all_cells(&mut ChosenRows { sink, chosen: chosen.iter(), is_chosen: false })
            }
            None => self.read_all_cells(sink),
        }
    }
}

/// A sink that forwards some rows to another.
struct ChosenRows<'a, S> {
    sink: &'a mut S,
    /// For each row still to come, whether it is chosen.
    chosen: arrow_buffer::bit_iterator::BitIterator<'a>,
    is_chosen: bool,
}

impl<S: RowSink> RowSink for ChosenRows<'_, S> {
    fn column_index(&mut self, name: &str, is_from_header: bool) -> Result<Option<usize>> {
        if is_from_header || self.is_chosen { self.sink.column_index(name, is_from_header) } else { Ok(None) }
    }

    fn start_row(&mut self, line: u64) {
        self.is_chosen = self.chosen.next() == Some(true);
        if self.is_chosen {
            self.sink.start_row(line);
        }
    }

    #[inline]
    fn add_cell(&mut self, column: usize, cell: &[u8], is_string: bool) {
        if self.is_chosen {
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
