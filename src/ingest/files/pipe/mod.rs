//! Opening a pipe, or any other bytes that can be read only once, as a data file.
//!
//! [`reader`] takes the bytes from the writer. Their compression and format are recognised from their start, and then
//! they are either read as they arrive, or first copied to the store by [`spool`].

mod reader;
mod spool;

use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

use arrowwood_spill::Reservation;

use self::reader::PipeReader;
pub(in crate::ingest) use self::spool::Spool;
use super::compression::{Compression, MAX_HEAD_BYTES};
use super::data_file::{DataFile, Format, Location};
use super::zip;
use crate::base::MIB;
use crate::base::option_names::COMMIT_EVERY;
use crate::ingest::TextOptions;
use crate::runtime::{Context, Resources};
use crate::{Error, Result};

/// Bytes that are read from start to end.
pub(in crate::ingest) type ByteStream = Box<dyn Read + Send>;
/// Opens a pipe. It is called on the pipe's own thread, because opening a named pipe waits for its writer.
pub(in crate::ingest) type PipeOpener = Box<dyn FnOnce() -> io::Result<ByteStream> + Send>;

/// No job can run in less memory than this.
const MIN_JOB_BYTES: usize = 4 * MIB;

/// Opens the pipe that messages call `name`.
///
/// An Arrow stream is always read as it arrives, and CSV and JSON Lines are if `streams_text` is set. Anything else is
/// spooled first, because it must be read twice or from its end.
pub(in crate::ingest) fn open(
    context: &Context,
    name: &str,
    opener: PipeOpener,
    options: &Arc<TextOptions>,
    streams_text: bool,
) -> Result<DataFile> {
    let failed = |cause| pipe_error(name, cause);
    let memory = reserve_or_defer(context, PipeReader::BYTES)?;
    let pipe = PipeReader::spawn(opener, context.stop_signal(), memory).map_err(failed)?;

    let (head, bytes) = peek(Box::new(pipe), shows_compression).map_err(failed)?;
    let check_may_spool = || {
        if options.must_stream {
            bail!(
                Usage,
                "`{COMMIT_EVERY}` cannot cut the format of {name}; send CSV, JSON Lines or an Arrow stream"
            );
        }
        Ok(())
    };
    if head.starts_with(zip::MAGIC) {
        check_may_spool()?;
        let location = Location::Spooled(spool::spool(context, name, bytes)?);
        let mut file = DataFile::from_pipe(name, location, Format::Delimited, options);
        return file.detect_format(true).map(|()| file);
    }
    let compression = Compression::detect(&head).unwrap_or(Compression::DEFAULT_ZSTD);
    let _decompressor_memory = reserve_or_defer(context, compression.decoder_bytes())?;
    let bytes = compression.decompress(bytes).map_err(failed)?;

    let (head, mut bytes) = peek(bytes, shows_format).map_err(failed)?;
    if head.trim_ascii().is_empty() {
        bail!(Data, "{name} is empty; check the command that writes to it");
    }
    let format = Format::of_pipe(&head, options);
    if matches!(format, Format::Delimited | Format::LibSvm) {
        let resources = context.resources.clone();
        bytes = Box::new(TruncationWarner { bytes, is_mid_line: false, name: name.into(), resources });
    }

    let is_streaming = match format {
        Format::IpcStream => true,
        Format::Delimited | Format::JsonLines => streams_text,
        Format::Parquet | Format::IpcFile | Format::LibSvm => false,
    };
    let location = if is_streaming {
        Location::Streaming {
            bytes: Mutex::new(Some(bytes)),
            decompressor_bytes: compression.decoder_bytes(),
        }
    } else {
        check_may_spool()?;
        Location::Spooled(spool::spool(context, name, bytes)?)
    };
    Ok(DataFile::from_pipe(name, location, format, options))
}

/// Copies all of a pipe to the store, whatever its format, so that it can be opened like a file.
pub(in crate::ingest) fn spool_whole(context: &Context, name: &str, opener: PipeOpener) -> Result<Location> {
    let memory = reserve_or_defer(context, PipeReader::BYTES)?;
    let pipe =
        PipeReader::spawn(opener, context.stop_signal(), memory).map_err(|cause| pipe_error(name, cause))?;
    spool::spool(context, name, Box::new(pipe)).map(Location::Spooled)
}

fn pipe_error(name: &str, cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(_) => Error::io("read", Path::new(name), cause),
        None => error!(Data, "cannot read {name}: {cause}; if it was cut off, send it again"),
    }
}

/// Reserves memory for the pipe, unless the budget is too small for any job. The job's plan will refuse such a budget
/// later, and can then say how much the whole job needs.
fn reserve_or_defer(context: &Context, bytes: usize) -> Result<Reservation> {
    if context.allowance.available < MIN_JOB_BYTES {
        return Ok(context.store.budget().empty_reservation());
    }
    Ok(context.store.reserve("the pipe", bytes)?)
}

/// Reads the start of `bytes` until `is_enough` accepts it. Returns that start, and a reader that still begins with it.
pub(in crate::ingest) fn peek(
    mut bytes: ByteStream,
    is_enough: fn(&[u8]) -> bool,
) -> io::Result<(Vec<u8>, ByteStream)> {
    let mut head = Vec::new();
    let mut buffer = [0; 4096];
    while !is_enough(&head) && head.len() < MAX_HEAD_BYTES {
        match bytes.read(&mut buffer)? {
            0 => break,
            count => head.extend(&buffer[..count]),
        }
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// A magic number takes four bytes, but a shorter line of text must not wait for more.
fn shows_compression(head: &[u8]) -> bool {
    (head.len() >= 4 || head.ends_with(b"\n")) && Compression::detect(head).is_some()
}

/// The format shows once there is an Arrow stream's marker, or a whole line that is not a comment.
fn shows_format(head: &[u8]) -> bool {
    let mut whole_lines = head.split(|byte| b"\r\n".contains(byte)).rev().skip(1);
    head.starts_with(&[0xff; 4])
        || whole_lines.any(|line| !matches!(line.trim_ascii(), [] | [b'#', b' ', ..]))
}

/// A reader that warns if its text ends in the middle of a line. Nothing else shows that the last cell was cut off.
struct TruncationWarner {
    bytes: ByteStream,
    is_mid_line: bool,
    name: String,
    resources: Resources,
}

impl Read for TruncationWarner {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(bytes)?;
        let is_at_end = count == 0 && !bytes.is_empty();
        if is_at_end && self.is_mid_line {
            self.resources.warn(&format!(
                "{} ends without a line end; if it was cut off, its last row is incomplete",
                self.name
            ));
        }
        // In little-endian UTF-16, a line end's last byte is zero.
        self.is_mid_line = bytes[..count].last().is_some_and(|last| !b"\r\n\0".contains(last));
        Ok(count)
    }
}
