//! Formats record batches as CSV, TSV or JSON Lines.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::ArrayFormatter;
use arrow_json::writer::LineDelimited;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};

use super::output::WriteError;
use crate::ingest::Kind;

/// How delimited text is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TextStyle {
    pub delimiter: u8,
    /// Whether the text is made safe to open in a spreadsheet.
    pub escapes_formulas: bool,
}

impl TextStyle {
    fn escaped(self, text: &str) -> Cow<'_, str> {
        if self.escapes_formulas { escape_formula(text) } else { text.into() }
    }
}

/// An object for each row, on a line of its own. A number that is not finite is null.
pub(super) fn json_lines(batch: &RecordBatch) -> Result<Vec<u8>, WriteError> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let columns = batch.columns().iter().map(in_utc).collect::<Result<Vec<_>, _>>()?;
    let mut writer =
        arrow_json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
    writer.write(&RecordBatch::try_from_iter(names.zip(columns))?)?;
    Ok(writer.into_inner())
}

/// The line of column names.
pub(super) fn header(schema: &SchemaRef, style: TextStyle) -> Result<Vec<u8>, WriteError> {
    format(&RecordBatch::new_empty(schema.clone()), style, true)
}

/// A line for each row.
pub(super) fn rows(batch: &RecordBatch, style: TextStyle) -> Result<Vec<u8>, WriteError> {
    format(batch, style, false)
}

fn format(batch: &RecordBatch, style: TextStyle, has_header: bool) -> Result<Vec<u8>, WriteError> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column = printable_column(column, style)?;
        fields.push(Field::new(style.escaped(field.name()), column.data_type().clone(), true));
        columns.push(column);
    }
    let mut writer = arrow_csv::WriterBuilder::new()
        .with_delimiter(style.delimiter)
        .with_header(has_header)
        .build(Vec::new());
    writer.write(&RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)?;
    Ok(writer.into_inner())
}

/// Converts a column to a type that Arrow's CSV writer takes, and escapes any formulas in it.
fn printable_column(column: &ArrayRef, style: TextStyle) -> Result<ArrayRef, ArrowError> {
    let data_type = column.data_type();
    if Kind::of(data_type) == Kind::Text {
        let text = arrow_cast::cast(column, &DataType::Utf8)?;
        let escaped: StringArray =
            text.as_string::<i32>().iter().map(|cell| cell.map(|cell| style.escaped(cell))).collect();
        return Ok(Arc::new(escaped));
    }
    if data_type.is_nested() {
        let cells = ArrayFormatter::try_new(column, &Default::default())?;
        let nulls = column.logical_nulls();
        let cell = |row| -> Result<Option<String>, ArrowError> {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return Ok(None);
            }
            Ok(Some(style.escaped(&cells.value(row).try_to_string()?).into_owned()))
        };
        return Ok(Arc::new((0..column.len()).map(cell).collect::<Result<StringArray, _>>()?));
    }
    in_utc(column)
}

/// Moves any times to UTC, since writing them in a named zone would need a database of time zones.
pub(crate) fn in_utc(column: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let DataType::Timestamp(unit, Some(_)) = column.data_type() {
        return arrow_cast::cast(column, &DataType::Timestamp(*unit, Some("+00:00".into())));
    }
    Ok(column.clone())
}

/// Writes the header for [`packed_rows`]: the names of the kept columns, and then `names` in place of the list's own.
pub(super) fn write_packed_header(
    out: &mut impl Write,
    schema: &Schema,
    style: TextStyle,
    names: impl Iterator<Item = String>,
) -> Result<(), WriteError> {
    let mut writer = csv::WriterBuilder::new().delimiter(style.delimiter).from_writer(out);
    for field in &schema.fields()[..schema.fields().len() - 1] {
        writer.write_field(&*style.escaped(field.name()))?;
    }
    writer.write_record(names.map(|name| style.escaped(&name).into_owned()))?;
    Ok(writer.flush()?)
}

/// Formats a batch whose last column is a list of numbers, and gives each of those numbers a cell of its own.
///
/// Interactions are written this way. They have a cell for each pair of features, and an Arrow column for each would
/// take hundreds of bytes even when it is empty.
pub(super) fn packed_rows(batch: &RecordBatch, style: TextStyle) -> Result<Vec<u8>, WriteError> {
    let kept_columns = batch.num_columns() - 1;
    let kept = batch.project(&Vec::from_iter(0..kept_columns))?;
    let lists = batch.column(kept_columns).as_fixed_size_list();
    let list_len = lists.value_length() as usize;
    let numbers = ArrayFormatter::try_new(lists.values(), &Default::default())?;
    let mut text = Vec::new();
    for row in 0..batch.num_rows() {
        if kept_columns > 0 {
            text.extend(rows(&kept.slice(row, 1), style)?);
            // The numbers continue the line, so a delimiter replaces its line break.
            text.pop();
            text.push(style.delimiter);
        }
        for at in 0..list_len {
            write!(text, "{}", numbers.value(row * list_len + at))?;
            text.push(if at + 1 < list_len { style.delimiter } else { b'\n' });
        }
    }
    Ok(text)
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
///
/// A spreadsheet that splits the file by different rules starts a new cell after a line break, so the later
/// lines of a cell are escaped too.
pub(crate) fn escape_formula(text: &str) -> Cow<'_, str> {
    let mut escaped = String::new();
    let mut copied = 0;
    let mut start = 0;
    while start < text.len() {
        // Any blank lines before a line count as part of it.
        let rest = &text[start..];
        let content = rest.trim_start_matches(is_blank);
        let line = content.split(LINE_BREAKS).next().unwrap_or_default();
        let has_control_first = start == 0 && rest.trim_start_matches(' ').starts_with(['\t', '\r', '\n']);
        if (has_control_first || line.starts_with(FORMULA_SIGNS))
            && !is_number(if start == 0 { content } else { line })
        {
            escaped.push_str(&text[copied..start]);
            escaped.push('\'');
            copied = start;
        }
        start = text.len() - content[line.len()..].trim_start_matches(LINE_BREAKS).len();
    }
    if escaped.is_empty() { text.into() } else { (escaped + &text[copied..]).into() }
}

/// The characters that start a formula. East Asian editions of Excel also take the full-width forms.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
const LINE_BREAKS: [char; 2] = ['\n', '\r'];

/// Whether a spreadsheet may skip the character: white space, a control, a zero-width space or a byte-order mark.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character.is_control() || matches!(character, '\u{200b}' | '\u{feff}')
}

fn is_number(text: &str) -> bool {
    text.trim_end().parse::<f64>().is_ok_and(f64::is_finite)
}

#[cfg(test)]
mod tests {
    use super::escape_formula;

    #[test]
    fn a_formula_is_escaped_after_any_white_space_and_on_any_line() {
        for before in ["", " ", "\t", "\r", "\n", " \r\n ", "\u{b}", "\0", "\u{a0}", "\u{3000}", "\u{feff}"] {
            for formula in ["=1+1", "+A1", "-2+3", "@SUM(A1)", "＝1"] {
                let cell = format!("{before}{formula}");
                assert_eq!(escape_formula(&cell), format!("'{cell}"));
            }
        }
        assert_eq!(escape_formula("a\r\n =1\nb\n\n@c\n-5"), "a\r\n' =1\nb\n\n'@c\n-5");
        assert_eq!(escape_formula("-1\n+A1"), "'-1\n'+A1");
        for harmless in ["", " ", "-5", " +1.5e3 ", "\n-5", "a=b", "a - b", "é\nb\n"] {
            assert_eq!(escape_formula(harmless), harmless);
        }
    }
}
