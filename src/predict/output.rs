//! Writing predictions. Workers prepare each batch, and the sink writes them in order.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::ArrayFormatter;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::Result;
use crate::atomic::extension;
use crate::context::{Allowance, MIB};
use crate::ingest::Kind;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    /// With this delimiter.
    Text(u8),
    Parquet,
    IpcFile,
    IpcStream,
}

/// A batch, ready to be written.
pub(crate) enum Prepared {
    Text(Vec<u8>),
    Batch(RecordBatch),
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match extension(path).as_str() {
            "csv" => Self::Text(b','),
            "tsv" => Self::Text(b'\t'),
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::IpcFile,
            "arrows" => Self::IpcStream,
            _ => bail!(
                Usage,
                "the output file {} must end in .csv, .tsv, .parquet, .arrow or .arrows",
                path.display()
            ),
        })
    }

    /// Parquet's rows are held until they take this much memory.
    fn row_group_bytes(budget: usize) -> usize {
        (budget / 16).clamp(MIB, 64 * MIB)
    }

    /// The memory that a writer of `columns` columns needs.
    pub(super) fn writer_bytes(self, allowance: Allowance, columns: usize) -> usize {
        if self == Self::Parquet {
            2 * Self::row_group_bytes(allowance.limit) + columns * 8192
        } else {
            MIB / 4
        }
    }

    pub fn prepare(self, batch: RecordBatch) -> Result<Prepared, Failure> {
        match self {
            Self::Text(delimiter) => as_text(&batch, delimiter, false).map(Prepared::Text),
            _ => Ok(Prepared::Batch(batch)),
        }
    }
}

fn as_text(batch: &RecordBatch, delimiter: u8, header: bool) -> Result<Vec<u8>, Failure> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column: ArrayRef = if Kind::of(column.data_type()) == Kind::Text {
            let text = arrow_cast::cast(column, &DataType::Utf8)?;
            Arc::new(text.as_string::<i32>().iter().map(|cell| cell.map(inert)).collect::<StringArray>())
        } else if column.data_type().is_nested() {
            let (cells, nulls) =
                (ArrayFormatter::try_new(column, &Default::default())?, column.logical_nulls());
            let cell = |row| {
                let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                is_valid
                    .then(|| cells.value(row).try_to_string().map(|text| inert(&text).into_owned()))
                    .transpose()
            };
            Arc::new((0..column.len()).map(cell).collect::<Result<StringArray, _>>()?)
        } else if let DataType::Timestamp(unit, Some(_)) = column.data_type() {
            // A named zone would need a table of the world's zones.
            arrow_cast::cast(column, &DataType::Timestamp(*unit, Some("+00:00".into())))?
        } else {
            column.clone()
        };
        fields.push(Field::new(inert(field.name()), column.data_type().clone(), true));
        columns.push(column);
    }
    let mut writer =
        arrow_csv::WriterBuilder::new().with_delimiter(delimiter).with_header(header).build(Vec::new());
    writer.write(&RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)?;
    Ok(writer.into_inner())
}

/// Text that a spreadsheet would run as a formula gets an apostrophe in front.
pub(crate) fn inert(text: &str) -> std::borrow::Cow<'_, str> {
    let formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']);
    if formula && !text.trim().parse::<f64>().is_ok_and(f64::is_finite) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

pub(crate) enum Writer<W: Write + Send> {
    Text(BufWriter<W>),
    Parquet(Box<ArrowWriter<W>>, usize),
    IpcFile(FileWriter<BufWriter<W>>),
    IpcStream(StreamWriter<BufWriter<W>>),
}

impl<W: Write + Send> Writer<W> {
    pub fn new(format: Format, out: W, schema: &SchemaRef, budget: usize) -> Result<Self, Failure> {
        Ok(match format {
            Format::Text(delimiter) => {
                let mut out = BufWriter::new(out);
                out.write_all(&as_text(&RecordBatch::new_empty(schema.clone()), delimiter, true)?)?;
                Self::Text(out)
            }
            Format::Parquet => {
                // Without a page index, the footer grows only by row group.
                let properties = WriterProperties::builder()
                    .set_compression(parquet::basic::Compression::SNAPPY)
                    .set_dictionary_enabled(false)
                    .set_statistics_enabled(EnabledStatistics::Chunk)
                    .set_offset_index_disabled(true);
                let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?;
                Self::Parquet(Box::new(writer), Format::row_group_bytes(budget))
            }
            Format::IpcFile => Self::IpcFile(FileWriter::try_new_buffered(out, schema)?),
            Format::IpcStream => Self::IpcStream(StreamWriter::try_new_buffered(out, schema)?),
        })
    }

    pub fn write(&mut self, prepared: &Prepared) -> Result<(), Failure> {
        match (self, prepared) {
            (Self::Text(out), Prepared::Text(text)) => out.write_all(text).and_then(|()| out.flush())?,
            (Self::Parquet(writer, most), Prepared::Batch(batch)) => {
                writer.write(batch)?;
                if writer.memory_size() >= *most {
                    writer.flush()?;
                }
            }
            (Self::IpcFile(writer), Prepared::Batch(batch)) => writer.write(batch)?,
            (Self::IpcStream(writer), Prepared::Batch(batch)) => writer.write(batch)?,
            _ => return Err(io::Error::other("a batch was prepared for another format").into()),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), Failure> {
        match self {
            Self::Text(mut out) => out.flush()?,
            Self::Parquet(writer, _) => writer.into_inner()?.flush()?,
            Self::IpcFile(writer) => writer.into_inner()?.flush()?,
            Self::IpcStream(writer) => writer.into_inner()?.flush()?,
        }
        Ok(())
    }
}
