//! Prints a record batch as an aligned table, as CSV or as JSON.

use std::io::{BufWriter, Write};
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};
use serde_json::Value;

use super::args::TableFormat;
use super::stdout::{STDOUT, to_stdout};
use crate::base::error::printable;
use crate::model::predict::output::{OutputFormat, OutputWriter, WriteError, in_utc};
use crate::{Error, Result};

/// CSV is formatted this many cells at a time, so that its text takes little memory.
const CELLS_PER_CHUNK: usize = 16_384;
/// The significant digits of a figure in an aligned table.
const DIGITS: usize = 6;

/// Prints `batch`, whose first `key_columns` have users' values and whose other columns have figures.
pub(super) fn print_table(batch: &RecordBatch, key_columns: usize, format: TableFormat) -> Result<()> {
    to_stdout(|out| {
        let written = match format {
            TableFormat::Table => write_aligned(BufWriter::new(out), batch, key_columns),
            TableFormat::Csv => write_csv(out, batch),
            TableFormat::Json => write_json(BufWriter::new(out), batch),
        };
        written.map_err(|cause| Error::io("write", Path::new(STDOUT), cause))
    })
}

fn write_csv(out: impl Write + Send, batch: &RecordBatch) -> Result<(), WriteError> {
    let format = OutputFormat::CSV;
    let mut writer = OutputWriter::new(format, out, batch.schema_ref(), 0)?;
    let chunk_rows = CELLS_PER_CHUNK.div_ceil(batch.num_columns());
    for start in (0..batch.num_rows()).step_by(chunk_rows) {
        writer.write(&format.prepare(batch.slice(start, chunk_rows.min(batch.num_rows() - start)))?)?;
    }
    writer.finish()
}

fn formatters(columns: &[ArrayRef]) -> Result<Vec<ArrayFormatter<'_>>, ArrowError> {
    const OPTIONS: FormatOptions<'_> = FormatOptions::new().with_null("(missing)");
    columns.iter().map(|column| ArrayFormatter::try_new(column, &OPTIONS)).collect()
}

fn write_aligned(mut out: impl Write, batch: &RecordBatch, key_columns: usize) -> Result<(), WriteError> {
    let columns = batch.columns().iter().map(in_utc).collect::<Result<Vec<_>, _>>()?;
    let formatters = formatters(&columns)?;
    // Line 0 is the header.
    let cell = |line: usize, column: usize| match (
        line.checked_sub(1),
        columns[column].as_primitive_opt::<Float64Type>(),
    ) {
        (None, _) => printable(batch.schema_ref().field(column).name()),
        (Some(row), Some(figures)) if column >= key_columns => rounded(figures.value(row)),
        (Some(row), _) => printable(&formatters[column].value(row).to_string()),
    };
    let lines = || 0..=batch.num_rows();
    let width_of = |column| lines().map(|line| cell(line, column).chars().count()).max().unwrap_or(0);
    // The formatting macros take no wider field than this.
    let widths = Vec::from_iter((0..columns.len()).map(|column| width_of(column).min(u16::MAX.into())));
    for line in lines() {
        for (column, &width) in widths.iter().enumerate() {
            let gap = if column == 0 { "" } else { "  " };
            if column + 1 == key_columns && key_columns == widths.len() {
                write!(out, "{gap}{}", cell(line, column))?;
            } else if column < key_columns {
                write!(out, "{gap}{:width$}", cell(line, column))?;
            } else {
                write!(out, "{gap}{:>width$}", cell(line, column))?;
            }
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

fn is_null(nulls: &Option<NullBuffer>, row: usize) -> bool {
    nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
}

fn rounded(figure: f64) -> String {
    format!("{figure:.*e}", DIGITS - 1).parse().unwrap_or(figure).to_string()
}

/// Writes a list with an object for each row. NaN is null, and an infinity is a string.
fn write_json(mut out: impl Write, batch: &RecordBatch) -> Result<(), WriteError> {
    let columns = batch.columns().iter().map(in_utc).collect::<Result<Vec<_>, _>>()?;
    let formatters = formatters(&columns)?;
    let nulls = Vec::from_iter(columns.iter().map(|column| column.logical_nulls()));
    for row in 0..batch.num_rows() {
        out.write_all(if row == 0 { b"[\n  {" } else { b",\n  {" })?;
        for (column, field) in batch.schema_ref().fields().iter().enumerate() {
            let text = formatters[column].value(row).try_to_string()?;
            let is_plain = field.data_type().is_numeric() || *field.data_type() == DataType::Boolean;
            let value = if text == "NaN" && is_plain || is_null(&nulls[column], row) {
                Value::Null.to_string()
            } else if is_plain && text.parse::<Value>().is_ok() {
                // A decimal may have more digits than a `Value` holds.
                text
            } else {
                Value::String(text).to_string()
            };
            let gap = if column == 0 { "" } else { ", " };
            write!(out, "{gap}{}: {value}", Value::from(field.name().as_str()))?;
        }
        out.write_all(b"}")?;
    }
    out.write_all(b"\n]\n")?;
    Ok(out.flush()?)
}
