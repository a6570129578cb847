//! CSV and TSV: a chunk of text in, its cells out.
//!
//! [`records`] splits text into records and cells. From a file's first records, [`sniff`] finds its dialect and the line of
//! its header, and [`header`] reads the column names.

mod header;
mod look;
pub(in crate::ingest) mod records;
mod search;
pub(in crate::ingest) mod sniff;

use self::look::Look;
use self::records::{Dialect, RecordReader};
use crate::Result;
use crate::base::option_names::{DELIMITER, HEADER, QUOTES, SKIP_FOOTER, SKIP_LINES};
use crate::ingest::text::chunks::TextChunk;
use crate::ingest::text::rows::{RowSink, Skipped};

/// Prose has commas, so without any other sign, only this many lines that are as wide as rows are no accident.
const MIN_SWALLOWED_LINES_OF_PROSE: u64 = 6;

/// Sends the rows of a chunk to `sink`.
pub(in crate::ingest) fn read(chunk: &TextChunk, dialect: Dialect, sink: &mut impl RowSink) -> Result<()> {
    let file = &chunk.text;
    let options = &file.file.options;
    let width = file.column_names.len();
    let columns =
        file.column_names.iter().map(|name| sink.column_index(name, true)).collect::<Result<Vec<_>>>()?;
    let mut reader = RecordReader::new(&chunk.bytes, dialect, chunk.first_line);
    loop {
        let text = reader.rest();
        let has_record = reader.advance(width);
        let place = || file.describe_line(reader.line);
        if !has_record.map_err(|fault| error!(Data, "{}: {fault}", place()))? {
            return Ok(());
        }
        let cells = &reader.cells;
        if reader.is_empty {
            // A blank line is a row only if that is how a row of this width looks.
            match (cells.len() > 1 || width == 1, options.is_for_prediction) {
                (true, true) => sink.start_row(reader.line),
                (true, false) => sink.note_skipped(reader.line, Skipped::EmptyRow),
                (false, _) => {}
            }
            continue;
        }
        if file.is_repeated_header(cells) {
            sink.note_skipped(reader.line, Skipped::RepeatedHeader);
            continue;
        }
        if reader.line_count() > 1
            && options.has_quotes.is_none()
            && swallows_rows(&text[..text.len() - reader.rest().len()], &reader, dialect, width)
        {
            bail!(
                Data,
                "{}: a quote opens a cell that spans {} lines, each of which looks like a row; say whether quotes enclose cells with `{}` or `{}`",
                place(),
                reader.line_count(),
                QUOTES.with("no"),
                QUOTES.with("yes")
            );
        }
        if cells.len() != width {
            let found = if cells.len() > width { "more".into() } else { cells.len().to_string() };
            bail!(
                Data,
                "{}: the record has {found} fields, but the header has {width}; correct it, write the file again if it is cut short, or see `{HEADER}`, `{SKIP_LINES}`, `{SKIP_FOOTER}` and `{DELIMITER}`",
                place()
            );
        }
        sink.start_row(reader.line);
        for (cell, &column) in cells.iter().zip(&columns) {
            if let Some(column) = column {
                sink.add_cell(column, cell.trim_ascii(), false);
            }
        }
    }
}

/// Whether each line of a `record`, whose text is given, would be a row like it if quotes were ordinary characters.
#[cold]
fn swallows_rows(text: &[u8], record: &RecordReader<'_>, dialect: Dialect, width: usize) -> bool {
    let is_whole = record.cells.len() == width;
    // These columns have had no word so far.
    let mut value_columns = Vec::from_iter(
        (0..width).filter(|&column| is_whole && Look::of(&record.cells[column]) == Look::Value),
    );
    let mut lines = RecordReader::new(text, Dialect { has_quotes: false, ..dialect }, record.line);
    let mut has_ditto_mark = false;
    while lines.advance(width) == Ok(true) {
        if lines.is_empty {
            continue;
        }
        if lines.cells.len() != width {
            return false;
        }
        value_columns.retain(|&column| Look::of(&lines.cells[column]) != Look::Word);
        has_ditto_mark |= lines.line == record.line && lines.cells.iter().any(|cell| **cell == *b"\"");
    }
    let could_be_prose =
        b", ".contains(&dialect.delimiter) && is_whole && value_columns.is_empty() && !has_ditto_mark;
    width > 1 && (!could_be_prose || record.line_count() >= MIN_SWALLOWED_LINES_OF_PROSE)
}

/// Whether the text inside a quoted cell starts with more lines that look like rows than prose would have.
pub(in crate::ingest) fn starts_with_rows(text: &[u8], dialect: Dialect, width: usize) -> bool {
    let mut lines = RecordReader::new(text, Dialect { has_quotes: false, ..dialect }, 1);
    (1..MIN_SWALLOWED_LINES_OF_PROSE).all(|_| lines.advance(width) == Ok(true) && lines.cells.len() == width)
}

/// The number of cells in some comma-separated records.
pub(crate) fn count_cells(text: &[u8]) -> usize {
    let mut reader =
        RecordReader::new(text, Dialect { delimiter: b',', is_aligned: false, has_quotes: true }, 1);
    std::iter::from_fn(|| reader.advance(usize::MAX).ok()?.then(|| std::hint::black_box(&reader.cells).len()))
        .sum()
}
