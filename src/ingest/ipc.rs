//! Arrow IPC files and streams. A batch is read whole, so the largest sets the memory needed.

use std::io;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::SchemaRef;

use super::files::{DataFile, Format};
use super::handle::Handle;
use super::nested::Wanted;
use crate::Result;

pub(super) const CONTINUATION: [u8; 4] = [0xff; 4];

/// The file's batches, with only the `wanted` columns.
pub(super) fn batches(
    file: Arc<DataFile>,
    wanted: &Wanted,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let open = |projection| -> Result<Box<dyn RecordBatchReader + Send>> {
        let handle = file.buffered()?;
        Ok(match file.format {
            Format::IpcFile => Box::new(file.decode(|| FileReader::try_new(handle, projection))?),
            _ => Box::new(file.decode(|| StreamReader::try_new(handle, projection))?),
        })
    };
    let schema = open(None)?.schema();
    let mut reader = open(Some(wanted.roots(&schema)))?;
    Ok(std::iter::from_fn(move || {
        let batch = file.decode(|| reader.next().transpose());
        file.check_unchanged().and(batch).transpose()
    }))
}

/// What a file's metadata says about it.
pub(super) struct Survey {
    pub schema: SchemaRef,
    pub rows: u64,
    /// The memory for the largest batch and the dictionaries.
    pub batch_bytes: usize,
    /// The mean size of a row, with dictionaries expanded, in the batch where that is largest.
    pub row_bytes: usize,
}

/// Reads every message's header, which also finds a file that is cut short.
pub(super) fn survey(file: &DataFile) -> Result<Survey> {
    let mut walk = Walk::new(file.open()?, file.len);
    file.decode(|| if file.format == Format::IpcFile { walk.blocks() } else { walk.messages() })?;
    let schema = walk.schema.take().ok_or_else(|| file.unreadable("it has no Arrow schema"))?;
    Ok(Survey {
        schema,
        rows: walk.rows,
        row_bytes: walk.widest.iter().sum(),
        batch_bytes: walk.batch_bytes(),
    })
}

struct Walk {
    handle: Handle,
    len: u64,
    schema: Option<SchemaRef>,
    rows: u64,
    largest: usize,
    /// The mean row of a batch, and the mean value of a dictionary.
    widest: [usize; 2],
    dictionaries: std::collections::BTreeMap<i64, usize>,
}

fn invalid(cause: impl ToString) -> io::Error {
    io::Error::other(cause.to_string().lines().next().unwrap_or_default())
}

/// Finds the memory that a stream needs, message by message.
#[derive(Default)]
pub(super) struct Sizer(Option<Walk>);

impl Sizer {
    pub fn add(&mut self, message: bytes::Bytes) -> io::Result<usize> {
        let len = message.len() as u64;
        let handle = Handle::new(message, len);
        let walk = self.0.get_or_insert_with(|| Walk::new(handle.clone(), len));
        (walk.handle, walk.len) = (handle, len);
        walk.message(0)?;
        walk.handle = Handle::new(bytes::Bytes::new(), 0);
        Ok(walk.batch_bytes())
    }
}

impl Walk {
    fn new(handle: Handle, len: u64) -> Self {
        Self {
            handle,
            len,
            schema: None,
            rows: 0,
            largest: 0,
            widest: [0; 2],
            dictionaries: Default::default(),
        }
    }

    fn batch_bytes(&self) -> usize {
        self.largest + self.dictionaries.values().sum::<usize>()
    }

    fn check_range(&self, offset: u64, len: u64) -> io::Result<u64> {
        offset
            .checked_add(len)
            .filter(|&end| end <= self.len)
            .ok_or_else(|| invalid("it ends in the middle of a message"))
    }

    fn bytes(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        self.check_range(offset, len)?;
        if len > 1 << 28 {
            return Err(invalid("a header is impossibly long"));
        }
        self.handle.bytes_at(offset, len as usize)
    }

    fn array<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        self.bytes(offset, N as u64).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    /// The file format lists its messages in a footer.
    fn blocks(&mut self) -> io::Result<()> {
        let end = self.len.saturating_sub(10);
        let len = arrow_ipc::reader::read_footer_length(self.array(end)?).map_err(invalid)? as u64;
        let bytes = self.bytes(end.saturating_sub(len), len)?;
        let footer = arrow_ipc::root_as_footer(&bytes).map_err(invalid)?;
        self.set_schema(footer.schema())?;
        for block in footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten() {
            let end = self.message(block.offset() as u64)?;
            let claimed = block
                .offset()
                .checked_add(block.metaDataLength().into())
                .and_then(|body| body.checked_add(block.bodyLength()));
            if end.is_none() || end != claimed.map(|end| end as u64) {
                return Err(invalid("its footer and a message disagree on a length"));
            }
        }
        Ok(())
    }

    fn messages(&mut self) -> io::Result<()> {
        let mut next = Some(0);
        while let Some(offset) = next.filter(|&offset| offset < self.len) {
            next = self.message(offset)?;
        }
        Ok(())
    }

    fn set_schema(&mut self, schema: Option<arrow_ipc::Schema<'_>>) -> io::Result<()> {
        if let Some(schema) = schema {
            self.schema = Some(arrow_ipc::convert::try_fb_to_schema(schema).map_err(invalid)?.into());
        }
        Ok(())
    }

    /// Takes note of the message at `offset`, and says where it ends; nothing at the end marker.
    fn message(&mut self, offset: u64) -> io::Result<Option<u64>> {
        let start = offset + if self.array(offset)? == CONTINUATION { 8 } else { 4 };
        let len = u64::from(u32::from_le_bytes(self.array(start - 4)?));
        if len == 0 {
            return Ok(None);
        }
        let bytes = self.bytes(start, len)?;
        let message = arrow_ipc::root_as_message(&bytes).map_err(invalid)?;
        let (body, mut size) = (start + len, message.bodyLength() as u64);
        let end = self.check_range(body, size)?;
        self.set_schema(message.header_as_schema())?;
        let dictionary = message.header_as_dictionary_batch();
        if let Some(batch) =
            message.header_as_record_batch().or(dictionary.and_then(|message| message.data()))
        {
            // A compressed buffer starts with its full length.
            for buffer in
                batch.compression().and(batch.buffers()).into_iter().flatten().filter(|b| b.length() >= 8)
            {
                let full = i64::from_le_bytes(self.array(body.saturating_add(buffer.offset() as u64))?);
                size += full.clamp(0, 1 << 40) as u64;
            }
            let widest = &mut self.widest[usize::from(dictionary.is_some())];
            *widest = (size as usize / batch.length().max(1) as usize).max(*widest);
            match dictionary {
                Some(dictionary) => {
                    let held = self.dictionaries.entry(dictionary.id()).or_default();
                    *held = if dictionary.isDelta() {
                        *held + 2 * size as usize
                    } else {
                        (*held).max(size as usize)
                    };
                }
                None => {
                    self.rows += batch.length().clamp(0, 1 << 44) as u64;
                    self.largest = self.largest.max(size as usize);
                }
            }
        }
        Ok(Some(end))
    }
}
