//! Writes record batches to a file as text, Parquet or Arrow IPC.
//!
//! Worker threads [prepare](OutputFormat::prepare) each batch, which for text is most of the work. One thread then
//! writes the prepared batches in order.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use arrow_array::RecordBatch;
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

#[cfg(any(feature = "cli", feature = "datafusion"))]
pub(crate) use super::text::escape_formula;
pub(crate) use super::text::in_utc;
use super::text::{self, TextStyle};
use crate::Result;
use crate::base::MIB;
use crate::base::atomic::extension;
use crate::runtime::Allowance;

/// An error from any of the writers. The caller adds the name of the file.
pub(crate) type WriteError = Box<dyn std::error::Error + Send + Sync>;

/// The format of an output file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OutputFormat {
    /// CSV or TSV.
    Text(TextStyle),
    JsonLines,
    Parquet,
    IpcFile,
    IpcStream,
}

/// A batch that is ready to be written.
pub(crate) enum PreparedBatch {
    Text(Vec<u8>),
    Batch(RecordBatch),
}

impl OutputFormat {
    pub const CSV: Self = Self::Text(TextStyle { delimiter: b',', escapes_formulas: true });
    pub const TSV: Self = Self::Text(TextStyle { delimiter: b'\t', escapes_formulas: true });

    /// The format that a file's extension names.
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match extension(path).as_str() {
            "csv" => Self::CSV,
            "tsv" => Self::TSV,
            "jsonl" | "ndjson" => Self::JsonLines,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" | "ipc" => Self::IpcFile,
            "arrows" => Self::IpcStream,
            _ => bail!(
                Usage,
                "the output file {} must end in .csv, .tsv, .jsonl, .parquet, .arrow or .arrows",
                path.display()
            ),
        })
    }

    /// The memory that a writer of `columns` columns needs for its first rows.
    pub(super) fn writer_bytes(self, allowance: Allowance, columns: usize) -> usize {
        /// The encoder of one Parquet column.
        const COLUMN_WRITER_BYTES: usize = 8192;
        match self {
            // A row group is held twice while it is written.
            Self::Parquet => {
                2 * RowGroups::new(allowance.limit, columns).min_bytes + columns * COLUMN_WRITER_BYTES
            }
            _ => MIB / 4,
        }
    }

    /// The most that [`OutputWriter::growth_bytes`] can reach while `data_bytes` of values are written.
    pub(super) fn growth_bytes(self, budget: usize, columns: usize, data_bytes: usize) -> usize {
        let groups = RowGroups::new(budget, columns);
        if self == Self::Parquet { groups.growth_bytes(groups.count(data_bytes)) } else { 0 }
    }

    /// Does the part of writing a batch that needs no order, and so can run on any thread.
    pub fn prepare(self, batch: RecordBatch) -> Result<PreparedBatch, WriteError> {
        match self {
            Self::Text(style) => text::rows(&batch, style).map(PreparedBatch::Text),
            Self::JsonLines => text::json_lines(&batch).map(PreparedBatch::Text),
            _ => Ok(PreparedBatch::Batch(batch)),
        }
    }
}

/// The sizes of a Parquet file's row groups.
///
/// The writer holds the footer until the end, and each row group adds to it. So row groups grow with the footer, and
/// the two together grow only with the square root of the rows.
#[derive(Clone, Copy)]
pub(crate) struct RowGroups {
    min_bytes: usize,
    /// What each row group adds to the footer.
    footer_bytes: usize,
}

impl RowGroups {
    /// The memory of one column chunk's entry in the footer, with its statistics.
    const CHUNK_BYTES: usize = 1024;

    fn new(budget: usize, columns: usize) -> Self {
        Self {
            min_bytes: (budget / 16).clamp(MIB, 64 * MIB),
            footer_bytes: columns.max(1) * Self::CHUNK_BYTES,
        }
    }

    /// The size of the row group that follows `written` others.
    fn next_bytes(self, written: usize) -> usize {
        self.min_bytes.max(written.saturating_mul(self.footer_bytes) / 2)
    }

    /// The most row groups that values of `data_bytes` fill.
    fn count(self, data_bytes: usize) -> usize {
        data_bytes.div_ceil(self.min_bytes).min(2 * (data_bytes / self.footer_bytes).isqrt() + 2)
    }

    /// How much the footer and the current row group, which is held twice, have grown after `written` row groups.
    fn growth_bytes(self, written: usize) -> usize {
        written * self.footer_bytes + 2 * (self.next_bytes(written) - self.min_bytes)
    }
}

/// Writes prepared batches in one of the output formats.
pub(crate) enum OutputWriter<W: Write + Send> {
    Text(BufWriter<W>),
    Parquet(Box<ArrowWriter<W>>, RowGroups),
    IpcFile(FileWriter<BufWriter<W>>),
    IpcStream(StreamWriter<BufWriter<W>>),
}

impl<W: Write + Send> OutputWriter<W> {
    /// Starts a file. `budget` is the memory that the size of Parquet's row groups is chosen from.
    pub fn new(format: OutputFormat, out: W, schema: &SchemaRef, budget: usize) -> Result<Self, WriteError> {
        Ok(match format {
            OutputFormat::JsonLines => Self::Text(BufWriter::new(out)),
            OutputFormat::Text(style) => {
                let mut out = BufWriter::new(out);
                out.write_all(&text::header(schema, style)?)?;
                Self::Text(out)
            }
            OutputFormat::Parquet => {
                // Without a page index, the footer grows only by row group.
                let properties = WriterProperties::builder()
                    .set_compression(parquet::basic::Compression::SNAPPY)
                    .set_dictionary_enabled(false)
                    .set_statistics_enabled(EnabledStatistics::Chunk)
                    .set_offset_index_disabled(true);
                let writer = ArrowWriter::try_new(out, schema.clone(), Some(properties.build()))?;
                Self::Parquet(Box::new(writer), RowGroups::new(budget, schema.fields().len()))
            }
            OutputFormat::IpcFile => Self::IpcFile(FileWriter::try_new_buffered(out, schema)?),
            OutputFormat::IpcStream => Self::IpcStream(StreamWriter::try_new_buffered(out, schema)?),
        })
    }

    pub fn write(&mut self, prepared: &PreparedBatch) -> Result<(), WriteError> {
        match (self, prepared) {
            (Self::Text(out), PreparedBatch::Text(text)) => {
                out.write_all(text)?;
                // The reader at the other end of a pipe should get each batch at once.
                out.flush()?;
            }
            (Self::Parquet(writer, groups), PreparedBatch::Batch(batch)) => {
                writer.write(batch)?;
                if writer.in_progress_size() >= groups.next_bytes(writer.flushed_row_groups().len()) {
                    writer.flush()?;
                }
            }
            (Self::IpcFile(writer), PreparedBatch::Batch(batch)) => writer.write(batch)?,
            (Self::IpcStream(writer), PreparedBatch::Batch(batch)) => {
                writer.write(batch)?;
                writer.flush()?;
            }
            _ => return Err(io::Error::other("a batch was prepared for another format").into()),
        }
        Ok(())
    }

    /// How much more memory the writer needs than it did for its first rows.
    pub fn growth_bytes(&self) -> usize {
        match self {
            Self::Parquet(writer, groups) => groups.growth_bytes(writer.flushed_row_groups().len()),
            _ => 0,
        }
    }

    pub fn finish(self) -> Result<(), WriteError> {
        match self {
            Self::Text(mut out) => out.flush()?,
            Self::Parquet(writer, _) => writer.into_inner()?.flush()?,
            Self::IpcFile(writer) => writer.into_inner()?.flush()?,
            Self::IpcStream(writer) => writer.into_inner()?.flush()?,
        }
        Ok(())
    }
}
