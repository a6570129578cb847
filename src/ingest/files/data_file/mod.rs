//! One data file: its format, and its bytes as they were when the job began.
//!
//! A job reads a file several times, and every pass must see the same rows. So a [`DataFile`] records the file's
//! version when it is created, and its readers check that version again.

mod format;
mod location;

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::DataType;
use parquet::file::reader::Length;

pub(in crate::ingest) use self::format::Format;
use self::format::{MAGIC_BYTES, TEXT_HEAD_BYTES};
pub(in crate::ingest) use self::location::Location;
use super::compression::{Compression, MAX_HEAD_BYTES};
use super::handle::{FileHandle, ReadFailure};
use super::identity::{FileId, FileVersion};
use super::listing::ListedFile;
use super::pipe::ByteStream;
use super::tables::TableFile;
use super::zip::{self, ZipEntry};
use crate::base::MIB;
use crate::base::error::{catch_panic, internal};
use crate::base::locks::lock;
use crate::ingest::TextOptions;
use crate::ingest::archive::Partition;
use crate::ingest::text::text_file::TextFile;
use crate::{Error, Result};

/// The reason for refusing a file whose footer describes only a part of it.
pub(in crate::ingest) const JOINED_FILES: &str =
    "it holds several files joined end to end, which must be kept apart";

/// The buffers for reading from start to end. A remote one is larger, because each read is a request.
const LOCAL_BUFFER_BYTES: usize = 32 << 10;
pub(super) const REMOTE_BUFFER_BYTES: usize = 2 * MIB;
/// The memory for an open remote file: its buffer, and the reply that fills it, which the client may hold twice.
const REMOTE_READER_BYTES: usize = 3 * REMOTE_BUFFER_BYTES;
/// Parquet up to this size is read at once, since its decoder would ask for each page by itself.
const MAX_PRELOADED_BYTES: u64 = 64 << 10;
/// The memory for the buffers of a pipe that is read as it arrives.
const STREAMING_READER_BYTES: usize = MIB;

/// A file or a pipe whose format is known.
pub(in crate::ingest) struct DataFile {
    /// The path that messages show. [`Self::disk_path`] is the one to open.
    pub path: PathBuf,
    pub format: Format,
    /// The size in bytes as stored. It is 0 for a pipe that is still arriving.
    pub len: u64,
    /// The `key=value` folders in the file's path.
    pub partitions: Vec<Partition>,
    pub options: Arc<TextOptions>,
    compression: Compression,
    /// The version when the job began, if the file is on disk.
    version: Option<FileVersion>,
    pub location: Location,
    /// `None` for a pipe, unless the pipe is redirected from a file.
    pub id: Option<FileId>,
    /// If the bytes are a piece of a pipe of text, that pipe's header and the number of their first line.
    pub continues: Option<(Arc<TextFile>, u64)>,
    /// The table that the file belongs to, if it was found through one.
    pub table: Option<TableFile>,
    read_failure: ReadFailure,
}

impl fmt::Debug for DataFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.path)
    }
}

impl DataFile {
    /// Records a listed file's version, and recognises its format. Returns `None` if the file has no bytes.
    pub fn new(listed: ListedFile, options: &Arc<TextOptions>) -> Result<Option<Self>> {
        let mut partitions = listed.partitions();
        for partition in &mut partitions {
            partition.value.take_if(|value| options.is_blank(value.as_bytes()));
        }
        let is_named = listed.literal_components >= listed.path.iter().count();
        // The format is a placeholder until the first bytes have been read.
        let mut file = Self {
            id: listed.id(),
            path: listed.path,
            format: Format::Parquet,
            len: 0,
            partitions,
            options: options.clone(),
            compression: Compression::None,
            version: None,
            location: listed.location,
            table: listed.table,
            continues: None,
            read_failure: ReadFailure::default(),
        };
        file.version = file.current_version()?;
        file.len = match &file.location {
            #[cfg(feature = "remote")]
            Location::Remote(object) => object.size(),
            Location::Spooled(handle) => handle.len(),
            _ => file.version.as_ref().map_or(0, |version| version.len),
        };
        // Every file of a table is Parquet. One without bytes has lost its rows, and reading it says so.
        if file.table.is_some() {
            return Ok(Some(file));
        } else if file.len == 0 {
            return Ok(None);
        }
        file.detect_format(is_named)?;
        Ok(Some(file))
    }

    /// `is_named` says that the user gave this very file, and not a folder or a pattern that has it.
    pub(super) fn detect_format(&mut self, is_named: bool) -> Result<()> {
        let handle = self.open_in_place()?;
        let read_head = |len: usize| {
            handle.bytes_at(0, len.min(self.len as usize)).map_err(|cause| self.read_error(cause))
        };
        let magic = read_head(MAGIC_BYTES)?;
        if let Some(format) = Format::of_magic(&magic) {
            self.format = format;
            return Ok(());
        }
        let mut name = self.disk_path();
        self.compression = if magic.starts_with(zip::MAGIC) {
            let entry;
            (entry, name) = ZipEntry::find(handle).map_err(|error| error.at(self.path.display()))?;
            Compression::Zip(entry)
        } else if let Some(compression) = Compression::detect(&magic) {
            compression
        } else {
            Compression::detect(&read_head(MAX_HEAD_BYTES)?).unwrap_or(Compression::DEFAULT_ZSTD)
        };

        let mut head = Vec::new();
        self.text()?.take(TEXT_HEAD_BYTES).read_to_end(&mut head).map_err(|cause| self.read_error(cause))?;
        let format = match Format::of_magic(&head) {
            Some(format) => Ok(format),
            None if self.is_segment() => {
                Format::of_name(&name).ok_or_else(|| internal("a segment has no format"))
            }
            None => Format::of_file(&head, Format::of_name(&name), is_named, &self.options),
        };
        self.format = format.map_err(|error| error.at(self.path.display()))?;
        if self.is_compressed() && !self.format.is_text() {
            bail!(Data, "{} is compressed, which only text may be; unpack it", self.path.display());
        }
        Ok(())
    }

    /// A file for the bytes of a pipe.
    pub fn from_pipe(name: &str, location: Location, format: Format, options: &Arc<TextOptions>) -> Self {
        Self {
            path: name.into(),
            format,
            len: if let Location::Spooled(handle) = &location { handle.len() } else { 0 },
            partitions: Vec::new(),
            options: options.clone(),
            compression: Compression::None,
            version: None,
            location,
            id: None,
            table: None,
            continues: None,
            read_failure: ReadFailure::default(),
        }
    }

    /// A file for a piece of a `pipe`, which starts on `line`. The `text` has been decoded, and has no header or footer.
    pub fn continuing(pipe: Arc<TextFile>, line: u64, text: Vec<u8>) -> Self {
        let whole = &pipe.file;
        let options = TextOptions {
            encoding: None,
            skip_lines: None,
            // No line of a piece is the last of a table, so none is taken for totals.
            skip_footer: Some(0),
            is_for_prediction: false,
            rejects_records: false,
            ..(*whole.options).clone()
        };
        let len = text.len() as u64;
        let location = Location::Spooled(FileHandle::new(text, len));
        let file = Self::from_pipe(&whole.path.to_string_lossy(), location, whole.format, &options.into());
        Self { continues: Some((pipe, line)), ..file }
    }

    /// The same version of the file, to be read with other `options`.
    pub fn with_options(&self, options: &Arc<TextOptions>) -> Self {
        Self {
            path: self.path.clone(),
            partitions: self.partitions.clone(),
            options: options.clone(),
            version: self.version.clone(),
            location: self.location.duplicate(),
            id: self.id.clone(),
            continues: self.continues.clone(),
            table: self.table.clone(),
            read_failure: self.read_failure.clone(),
            ..*self
        }
    }

    /// The type that the file's table gives a column.
    pub fn table_type(&self, name: &str) -> Option<&DataType> {
        Some(self.table.as_ref()?.table.schema.field_with_name(name).ok()?.data_type())
    }

    /// Records the file that this pipe is redirected from, so that the job does not overwrite it.
    pub fn redirected_from(self, id: Option<FileId>) -> Self {
        Self { id, ..self }
    }

    pub fn is_compressed(&self) -> bool {
        self.compression != Compression::None
    }

    /// Whether this is a segment of a dataset, or is about to become one.
    pub fn is_segment(&self) -> bool {
        matches!(self.location, Location::Segment(..) | Location::Staged(..))
    }

    pub fn is_piped(&self) -> bool {
        matches!(self.location, Location::Spooled(_) | Location::Streaming { .. })
    }

    /// Whether this is a pipe that is read as it arrives, and so only once.
    pub fn is_streaming(&self) -> bool {
        matches!(self.location, Location::Streaming { .. })
    }

    /// The file's real path, which for a dataset's segment is not the one that messages show.
    pub fn disk_path(&self) -> PathBuf {
        self.location.disk_path(&self.path)
    }

    /// Opens the stored bytes for reading at any offset.
    pub fn open(&self) -> Result<FileHandle> {
        let handle = self.open_in_place()?;
        if self.format != Format::Parquet || self.len > MAX_PRELOADED_BYTES {
            return Ok(handle);
        }
        let bytes = handle.bytes_at(0, self.len as usize).map_err(|cause| self.read_error(cause))?;
        Ok(FileHandle::new(bytes, self.len))
    }

    fn open_in_place(&self) -> Result<FileHandle> {
        match &self.location {
            #[cfg(feature = "remote")]
            Location::Remote(object) => {
                let reader = super::remote::RangeReader::new(object.clone());
                Ok(FileHandle::new(self.read_failure.watching(reader), self.len))
            }
            Location::Spooled(handle) => Ok(handle.clone()),
            Location::Streaming { .. } => Err(internal("a pipe was read twice")),
            Location::Disk | Location::Segment(..) | Location::Staged(..) => {
                let path = self.disk_path();
                let file = File::open(&path).map_err(|cause| Error::io("read", &path, cause))?;
                self.check_unchanged()?;
                Ok(FileHandle::new(self.read_failure.watching(file), self.len))
            }
        }
    }

    /// Opens the stored bytes for reading from start to end.
    pub fn buffered(&self) -> Result<BufReader<FileHandle>> {
        Ok(BufReader::with_capacity(self.buffer_bytes(), self.open()?))
    }

    /// Opens the decompressed bytes.
    pub fn decompressed(&self) -> Result<ByteStream> {
        if let Location::Streaming { bytes, .. } = &self.location
            && let Some(bytes) = lock(bytes).take()
        {
            return Ok(bytes);
        }
        self.compression.decompress(self.buffered()?).map_err(|cause| self.read_error(cause))
    }

    /// Opens the decompressed text. UTF-16 with a byte-order mark, and any encoding that the user named, is converted
    /// to UTF-8. Other bytes pass through unchecked.
    pub fn text(&self) -> Result<impl Read + Send + use<>> {
        let bytes = self.decompressed()?;
        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let named = self.options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        Ok(builder.encoding(named).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes))
    }

    /// The size of the buffer for reading from start to end.
    pub fn buffer_bytes(&self) -> usize {
        if self.location.is_remote() { REMOTE_BUFFER_BYTES } else { LOCAL_BUFFER_BYTES }
    }

    /// The memory that the file's buffers and decompressor take while it is open.
    pub fn reader_bytes(&self) -> usize {
        if let Location::Streaming { decompressor_bytes, .. } = self.location {
            return decompressor_bytes + STREAMING_READER_BYTES;
        }
        self.compression.decoder_bytes() + if self.location.is_remote() { REMOTE_READER_BYTES } else { 0 }
    }

    /// The memory for the hashes that detect a change in a file on a web server.
    pub fn hash_bytes(&self) -> usize {
        match &self.location {
            #[cfg(feature = "remote")]
            Location::Remote(object) => object.hash_bytes(),
            _ => 0,
        }
    }

    /// Fails if the file has been written to or replaced since the job began.
    pub fn check_unchanged(&self) -> Result<()> {
        if self.current_version()? != self.version {
            bail!(
                Data,
                "{} changed while it was being read; run again once it is complete",
                self.path.display()
            );
        }
        Ok(())
    }

    /// Returns `None` for a pipe, which cannot change, and for a remote object, whose every read checks its version.
    fn current_version(&self) -> Result<Option<FileVersion>> {
        match &self.location {
            // A cancelled request fails as a read does, and this keeps it from being reported as damage.
            #[cfg(feature = "remote")]
            Location::Remote(object) if object.cancel.is_cancelled() => Err(Error::interrupted()),
            #[cfg(feature = "remote")]
            Location::Remote(_) => Ok(None),
            Location::Spooled(_) | Location::Streaming { .. } => Ok(None),
            Location::Disk | Location::Segment(..) | Location::Staged(..) => {
                let path = self.disk_path();
                let metadata = path.metadata().map_err(|cause| Error::io("read", &path, cause))?;
                if !metadata.is_file() {
                    bail!(
                        Data,
                        "{} is not an ordinary file; save the rows to one first",
                        self.path.display()
                    );
                }
                Ok(Some(FileVersion::of(&metadata)))
            }
        }
    }

    /// Turns a reader's failure into an error that names this file. The cause may be one of our own errors, the
    /// system's, or a decompressor's.
    pub fn read_error(&self, cause: io::Error) -> Error {
        match cause.downcast::<Error>() {
            Ok(error) => error,
            Err(cause) if cause.raw_os_error().is_some() => Error::io("read", &self.path, cause),
            Err(cause) => self.decode_error(cause),
        }
    }

    /// The error for contents that cannot be decoded. If the file has changed, or a read has failed, that is reported in its place.
    pub fn decode_error(&self, cause: impl Display) -> Error {
        if let Err(changed) = self.check_unchanged() {
            return changed;
        }
        if let Some(failure) = self.read_failure.get() {
            return self.read_error(failure);
        }
        let remedy = if cause.to_string().contains("bit width of 128") {
            "have Polars write its 128-bit integers as Parquet, or cast them to Int64"
        } else {
            "if it is cut short or damaged, write or fetch it again"
        };
        error!(Data, "cannot read {}: {cause}; {remedy}", self.path.display())
    }

    /// Runs another crate's decoder on this file's contents. A panic is an error too, since some decoders panic on
    /// damaged input.
    pub fn decode<T, E: Display>(&self, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_panic(|| decoder().map_err(|cause| self.decode_error(cause)), |cause| self.decode_error(cause))
    }
}
