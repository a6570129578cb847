//! The compressed Arrow stream in which a segment stores its rows.

use std::io::{BufWriter, Write};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::concat::concat_batches;

use crate::base::MIB;
use crate::ingest::columns::repeats;

/// Batches are joined until they have this size, because small ones compress badly.
const MIN_BATCH_BYTES: usize = MIB;
const WRITE_BUFFER_BYTES: usize = 1 << 16;

/// Writes an Arrow IPC stream that is compressed with zstd, and joins small batches on the way.
pub(in crate::ingest) struct CoalescingWriter<W: Write> {
    writer: StreamWriter<BufWriter<W>>,
    schema: SchemaRef,
    pending: Vec<RecordBatch>,
    pending_bytes: usize,
}

impl<W: Write> CoalescingWriter<W> {
    pub fn new(out: W, schema: SchemaRef) -> Result<Self, ArrowError> {
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD))?;
        let out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, out);
        let writer = StreamWriter::try_new_with_options(out, &schema, options)?;
        Ok(Self { writer, schema, pending: Vec::new(), pending_bytes: 0 })
    }

    /// Adds the rows of `batch`, whose columns are matched to the schema by name.
    pub fn push(&mut self, batch: RecordBatch) -> Result<(), ArrowError> {
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            let array = batch
                .column_by_name(field.name())
                .ok_or_else(|| ArrowError::SchemaError(format!("a batch lacks {}", field.name())))?;
            columns.push(match array.as_string_view_opt() {
                // A slice of string views would otherwise be written with all the buffers of the whole array.
                Some(views) => repeats::compacted(views)?,
                None => array.clone(),
            });
        }
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.pending_bytes += batch.get_array_memory_size();
        self.pending.push(batch);
        if self.pending_bytes >= MIN_BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<(), ArrowError> {
        let mut batches = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        // Joining fails if the batches' dictionaries together overflow their key type. They are then written singly.
        if batches.len() > 1
            && let Ok(joined) = concat_batches(&self.schema, &batches)
        {
            batches = vec![joined];
        }
        batches.iter().try_for_each(|batch| self.writer.write(batch))
    }

    pub fn finish(mut self) -> Result<(), ArrowError> {
        self.flush()?;
        self.writer.finish()?;
        Ok(self.writer.into_inner()?.flush()?)
    }
}
