//! One data file: its format, and its bytes as they were when the job began.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::TextOptions;
use super::handle::Handle;
use super::listing::{Found, Partition};
use crate::atomic::extension;
use crate::context::MIB;
use crate::error::catch_panic;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Parquet,
    IpcFile,
    IpcStream,
    Delimited,
    JsonLines,
    LibSvm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    Plain,
    Gzip,
    /// With a window of up to two to this power.
    Zstd(u32),
}

#[derive(Debug)]
pub(super) struct DataFile {
    pub path: PathBuf,
    pub format: Format,
    pub len: u64,
    pub partitions: Vec<Partition>,
    pub options: Arc<TextOptions>,
    packing: Packing,
    modified: Option<SystemTime>,
    #[cfg(feature = "remote")]
    object: Option<super::remote::Object>,
}

impl DataFile {
    /// None if it has no bytes.
    pub fn new(found: Found, options: &Arc<TextOptions>) -> Result<Option<Self>> {
        let mut file = Self {
            partitions: found.partitions(),
            path: found.path,
            format: Format::Parquet,
            len: 0,
            options: options.clone(),
            packing: Packing::Plain,
            modified: None,
            #[cfg(feature = "remote")]
            object: found.object,
        };
        file.partitions
            .iter_mut()
            .for_each(|folder| _ = folder.value.take_if(|value| options.is_blank(value.as_bytes())));
        (file.len, file.modified) = file.version()?;
        if file.len == 0 {
            return Ok(None);
        }
        let (handle, mut magic) = (file.open()?, [0; 6]);
        handle.read_at(&mut magic, 0).map_err(|cause| file.failed(cause))?;
        let opens = |log: &u32| {
            unpacked(handle.clone(), Packing::Zstd(*log)).and_then(|mut text| text.read(&mut [0])).is_ok()
        };
        file.packing = match magic {
            [0x1f, 0x8b, ..] => Packing::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Packing::Zstd((23..=31).find(opens).unwrap_or(23))
            }
            _ => Packing::Plain,
        };
        let is_packed = ["gz", "gzip", "zst", "zstd"].contains(&&*extension(&file.path));
        let name = if is_packed { Path::new(file.path.file_stem().unwrap_or_default()) } else { &file.path };
        let path = file.path.display();
        file.format = match (extension(name).as_str(), &magic[..]) {
            (_, b"ARROW1") => Format::IpcFile,
            (_, [0xff, 0xff, 0xff, 0xff, ..]) => Format::IpcStream,
            (_, [b'P', b'A', b'R', b'1', 0x15, ..]) => Format::Parquet,
            (_, [b'P', b'K', 3, 4, ..]) => {
                bail!(Data, "{path} is a ZIP file or a spreadsheet; unpack it, or save it as CSV")
            }
            ("csv" | "tsv" | "tab" | "txt", _) => Format::Delimited,
            ("jsonl" | "ndjson" | "json", _) => Format::JsonLines,
            ("svm" | "libsvm", _) => Format::LibSvm,
            _ if file.packing != Packing::Plain => {
                bail!(Data, "{path} is compressed; name it as text, such as .csv.gz, or unpack it")
            }
            ("parquet" | "pq", _) | (_, [b'P', b'A', b'R', b'1', ..]) => Format::Parquet,
            ("arrow" | "feather" | "ipc", _) => Format::IpcFile,
            ("arrows", _) => Format::IpcStream,
            _ => bail!(
                Data,
                "{path} is not Parquet, Arrow IPC, CSV, TSV, JSON Lines or LibSVM; if it is text, name it .csv, .tsv, .jsonl or .svm, \
                 and if it is not data, pick the data files with a pattern such as '*.parquet'"
            ),
        };
        Ok(Some(file))
    }

    pub fn is_remote(&self) -> bool {
        #[cfg(feature = "remote")]
        return self.object.is_some();
        #[cfg(not(feature = "remote"))]
        false
    }

    /// Its length and time now. An object's reads check its version themselves.
    fn version(&self) -> Result<(u64, Option<SystemTime>)> {
        #[cfg(feature = "remote")]
        if let Some(object) = &self.object {
            return if object.cancel.is_cancelled() {
                Err(error!(Cancelled, "interrupted"))
            } else {
                Ok((object.len, None))
            };
        }
        let facts = self.path.metadata().map_err(|cause| Error::io("read", &self.path, cause))?;
        if !facts.is_file() {
            bail!(Data, "{} is not an ordinary file; save the rows to one first", self.path.display());
        }
        Ok((facts.len(), facts.modified().ok()))
    }

    pub fn open(&self) -> Result<Handle> {
        #[cfg(feature = "remote")]
        if let Some(object) = &self.object {
            return Ok(Handle::new(super::remote::Reader::new(object.clone()), self.len));
        }
        let file = File::open(&self.path).map_err(|cause| Error::io("read", &self.path, cause))?;
        self.check_unchanged().map(|()| Handle::new(file, self.len))
    }

    /// For reading from start to end.
    pub fn buffered(&self) -> Result<BufReader<Handle>> {
        Ok(BufReader::with_capacity(if self.is_remote() { 2 * MIB } else { 32 << 10 }, self.open()?))
    }

    /// Its text, unpacked. UTF-16, or an encoding that the user named, is turned into UTF-8.
    pub fn text(&self) -> Result<impl Read + Send + use<>> {
        let bytes = self.decode(|| unpacked(self.buffered().map_err(io::Error::other)?, self.packing))?;
        let mut builder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        let named = self.options.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        Ok(builder.encoding(named).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes))
    }

    /// The memory that its buffers take while it is open.
    pub fn reader_bytes(&self) -> usize {
        let window = if let Packing::Zstd(log) = self.packing { (1 << log) + MIB } else { 0 };
        window + if self.is_remote() { 6 * MIB } else { 0 }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        if self.version()? != (self.len, self.modified) {
            bail!(
                Data,
                "{} changed while it was being read; run again once it is complete",
                self.path.display()
            );
        }
        Ok(())
    }

    /// The error for a failed read, which may be a decompressor's.
    pub fn failed(&self, cause: io::Error) -> Error {
        match cause.raw_os_error() {
            Some(_) => Error::io("read", &self.path, cause),
            None => self.unreadable(cause),
        }
    }

    /// The error for a file that cannot be decoded.
    pub fn unreadable(&self, cause: impl Display) -> Error {
        self.check_unchanged().err().unwrap_or_else(|| {
            error!(
                Data,
                "cannot read {}: {cause}; if it is cut short or damaged, write or fetch it again",
                self.path.display()
            )
        })
    }

    /// Runs a decoder, some of which panic on damaged input.
    pub fn decode<T, E: Display>(&self, decoder: impl FnOnce() -> Result<T, E>) -> Result<T> {
        catch_panic(|| decoder().map_err(|cause| self.unreadable(cause)), |cause| self.unreadable(cause))
    }
}

fn unpacked(bytes: impl Read + Send + 'static, packing: Packing) -> io::Result<Box<dyn Read + Send>> {
    Ok(match packing {
        Packing::Plain => Box::new(bytes),
        Packing::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        Packing::Zstd(log) => {
            let mut decoder = zstd::Decoder::new(bytes)?;
            decoder.window_log_max(log)?;
            Box::new(decoder)
        }
    })
}
