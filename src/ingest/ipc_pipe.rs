//! An Arrow stream from a pipe. Each message is taken whole, and gets its memory from the budget.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::reader::StreamReader;
use arrow_schema::{ArrowError, SchemaRef};
use arrowwood_spill::{Reservation, Store};

use super::files::DataFile;
use super::ipc::{CONTINUATION, Sizer};
use super::pipe::Bytes;
use crate::context::{Context, MIB, Resources};
use crate::error::catch_panic;
use crate::{Error, Result};

/// Streams that follow each other and have one schema are read as one.
struct Messages {
    file: Arc<DataFile>,
    bytes: Bytes,
    current: Cursor<bytes::Bytes>,
    schema: Option<Vec<u8>>,
    has_ended: bool,
    sizer: Sizer,
    /// How many pieces may be in flight.
    pieces: usize,
    memory: (Store, Reservation),
    resources: Resources,
}

impl Messages {
    fn reserve(&mut self, batch_bytes: usize) -> Result<()> {
        // As it came and as it is decoded, and the one before it.
        let needed = batch_bytes.saturating_mul(3).saturating_add(self.pieces * batch_bytes.min(2 * MIB));
        let more = self.memory.0.reserve("a record batch", needed.saturating_sub(self.memory.1.bytes()));
        self.memory.1.absorb(more.map_err(|error| {
            Error::from(error).at(self.file.path.display()).and("or send smaller batches")
        })?);
        Ok(())
    }

    /// Adds so many bytes to `message`. Returns false if the stream ends before a message starts.
    fn take(&mut self, message: &mut Vec<u8>, count: usize) -> Result<bool> {
        self.reserve(message.len().saturating_add(count))?;
        message.reserve_exact(count);
        match (&mut self.bytes)
            .take(count as u64)
            .read_to_end(message)
            .map_err(|cause| self.file.failed(cause))?
        {
            _ if message.is_empty() => Ok(false),
            read if read < count => bail!(
                Data,
                "{} was cut off in the middle of a batch; send it again",
                self.file.path.display()
            ),
            _ => Ok(true),
        }
    }

    /// Empty at the end.
    fn next(&mut self) -> Result<bytes::Bytes> {
        loop {
            let mut message = Vec::new();
            if !self.take(&mut message, 8)? {
                if !std::mem::replace(&mut self.has_ended, true) {
                    self.resources.warn(&format!(
                        "{} lacks Arrow's end marker, so it may have been cut off between batches",
                        self.file.path.display()
                    ));
                }
                return Ok(bytes::Bytes::new());
            } else if message[..4] != CONTINUATION {
                return Err(self.file.unreadable("what follows a batch is not an Arrow message"));
            }
            let len = u32::from_le(bytemuck::pod_read_unaligned(&message[4..])) as usize;
            self.has_ended = len == 0;
            if self.has_ended {
                continue;
            }
            self.take(&mut message, len)?;
            let header = self.file.decode(|| {
                arrow_ipc::root_as_message(&message[8..]).map_err(|_| "a message's header is damaged")
            })?;
            let (body, is_schema) =
                (header.bodyLength().max(0) as usize, header.header_as_schema().is_some());
            match &self.schema {
                Some(first) if is_schema && *first == message => continue,
                Some(_) if is_schema => bail!(
                    Data,
                    "{} changes its columns part of the way; send one schema",
                    self.file.path.display()
                ),
                _ => self.schema.get_or_insert_with(|| message.clone()),
            };
            self.take(&mut message, body)?;
            let message = bytes::Bytes::from(message);
            let bytes = self.file.decode(|| self.sizer.add(message.clone()))?;
            return self.reserve(bytes).map(|()| message);
        }
    }
}

impl Read for Messages {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if !bytes.is_empty() && self.current.position() == self.current.get_ref().len() as u64 {
            self.current = Cursor::default();
            self.current = Cursor::new(self.next().map_err(io::Error::other)?);
        }
        self.current.read(bytes)
    }
}

/// Waits for the schema.
pub(super) fn open(
    context: &Context,
    file: Arc<DataFile>,
) -> Result<(SchemaRef, impl Iterator<Item = Result<RecordBatch>> + Send + use<>)> {
    let messages = Messages {
        bytes: file.bytes()?,
        file: file.clone(),
        current: Cursor::default(),
        schema: None,
        has_ended: false,
        sizer: Sizer::default(),
        pieces: 2 * context.threads(),
        memory: (context.store.clone(), context.store.budget().nothing()),
        resources: context.resources.clone(),
    };
    let mut reader = decode(&file, || StreamReader::try_new(messages, None))?;
    Ok((reader.schema(), std::iter::from_fn(move || decode(&file, || reader.next().transpose()).transpose())))
}

fn decode<T>(file: &DataFile, step: impl FnOnce() -> Result<T, ArrowError>) -> Result<T> {
    let explained = |cause| match cause {
        ArrowError::IoError(_, cause) => file.failed(cause),
        other => file.unreadable(other),
    };
    catch_panic(|| step().map_err(explained), |cause| file.unreadable(cause))
}
