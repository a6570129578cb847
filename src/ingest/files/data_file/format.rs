//! Recognising a format from the first decompressed bytes. A file's name only settles what those leave open.

use std::path::Path;

use crate::Result;
use crate::base::atomic::extension;
use crate::ingest::TextOptions;
use crate::ingest::formats::csv::sniff;
use crate::ingest::text::lines::split_lines;
use crate::ingest::text::notation::Cell;

/// The number of first bytes in which a binary format shows, and the number in which a format of text is looked for.
pub(super) const MAGIC_BYTES: usize = 8;
pub(super) const TEXT_HEAD_BYTES: u64 = 16 << 10;
const COMPRESSION_EXTENSIONS: [&str; 6] = ["gz", "gzip", "zst", "zstd", "bz2", "xz"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ingest) enum Format {
    Parquet,
    /// Arrow IPC with a footer.
    IpcFile,
    /// Arrow IPC without a footer.
    IpcStream,
    /// CSV, TSV and the like.
    Delimited,
    /// JSON Lines, or other JSON that is a series of objects.
    JsonLines,
    LibSvm,
}

impl Format {
    /// Recognises a binary format by its magic number.
    pub(in crate::ingest::files) fn of_magic(head: &[u8]) -> Option<Self> {
        match head {
            [0xff, 0xff, 0xff, 0xff, ..] => Some(Self::IpcStream),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => Some(Self::IpcFile),
            // A CSV header could start with `PAR1`, but not go on with 0x15, the first byte of a page.
            [b'P', b'A', b'R', b'1', 0x15, ..] => Some(Self::Parquet),
            // An encrypted file goes on with a length of four bytes, whose zeros text never has.
            [b'P', b'A', b'R', b'1' | b'E', _, _, 0, 0, ..] => Some(Self::Parquet),
            _ => None,
        }
    }

    /// The format that a file's name suggests.
    pub(super) fn of_name(path: &Path) -> Option<Self> {
        let mut suffix = extension(path);
        if COMPRESSION_EXTENSIONS.contains(&suffix.as_str()) {
            suffix = extension(Path::new(path.file_stem().unwrap_or_default()));
        }
        match suffix.as_str() {
            "csv" | "tsv" | "tab" | "txt" => Some(Self::Delimited),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            "svm" | "libsvm" => Some(Self::LibSvm),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "feather" | "ipc" => Some(Self::IpcFile),
            "arrows" => Some(Self::IpcStream),
            _ => None,
        }
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Delimited | Self::JsonLines | Self::LibSvm)
    }

    /// The format of a file that has no magic number, from the start of its text and the format that its name suggests.
    /// `is_named` says that the user gave this very file. An error does not yet name the file.
    pub(super) fn of_file(
        head: &[u8],
        suggested: Option<Self>,
        is_named: bool,
        options: &TextOptions,
    ) -> Result<Self> {
        let is_binary = head.iter().any(|&byte| byte < b' ' && !byte.is_ascii_whitespace());
        if !is_binary && let Some(format) = Self::of_text(head, options) {
            return Ok(format);
        }
        // The last line may be cut off.
        let whole_lines =
            head.iter().rposition(|byte| b"\r\n".contains(byte)).map_or(head, |end| &head[..end]);
        let start = sniff::find(whole_lines, options).filter(|start| start.is_regular && !is_binary);
        let has_delimiter = start.is_some_and(|start| start.dialect.delimiter != b' ');
        let starts_like_json = head.trim_ascii_start().starts_with(b"{");
        match suggested {
            // A damaged file is best explained by the reader of the format that it claims to have.
            Some(format) if !has_delimiter || starts_like_json => Ok(format),
            // A folder may hold notes and scripts beside its data, so only a regular table counts there.
            _ if start.is_some() || (is_named && !is_binary) => Ok(Self::Delimited),
            _ => bail!(
                Data,
                "the file is not Parquet, Arrow IPC, CSV, JSON or LibSVM; if it is a table of text, name it .csv, \
                 and if it is not data, pick the data files with a pattern such as '*.parquet'"
            ),
        }
    }

    /// Recognises the format of a pipe, which has no name.
    pub(in crate::ingest::files) fn of_pipe(head: &[u8], options: &TextOptions) -> Self {
        // A consumer that restarts may begin in the middle of a line.
        let first_line = split_lines(head).next().unwrap_or_default().trim_ascii();
        let is_broken_json =
            options.rejects_records && (first_line.starts_with(b"{") || first_line.ends_with(b"}"));
        let otherwise =
            if is_broken_json && options.column_names.is_none() { Self::JsonLines } else { Self::Delimited };
        Self::of_magic(head).or_else(|| Self::of_text(head, options)).unwrap_or(otherwise)
    }

    /// Recognises JSON and LibSVM.
    fn of_text(head: &[u8], options: &TextOptions) -> Option<Self> {
        // Dropping zero bytes and a byte-order mark makes the ASCII in a pipe's UTF-16 readable.
        let text = Vec::from_iter(
            head.iter().copied().filter(|&byte| byte != 0).skip_while(|byte| !byte.is_ascii()),
        );
        let mut lines = split_lines(&text).skip(options.skip_lines.unwrap_or(0) as usize);
        let mut marks = lines.by_ref().flatten().filter(|byte| !byte.is_ascii_whitespace());
        let first_marks = [marks.next(), marks.next()].map(Option::<&u8>::copied);
        if let [Some(b'{'), None | Some(b'"' | b'}')] | [Some(b'['), None | Some(b'{' | b']')] = first_marks {
            return Some(Self::JsonLines);
        }
        // A row of LibSVM may have no features, so the first line that has several fields decides.
        let lines = split_lines(&text).skip(options.skip_lines.unwrap_or(0) as usize);
        let mut rows =
            lines.filter_map(|line| line.split(|&byte| byte == b'#').next()).map(<[u8]>::trim_ascii);
        let row = rows.find(|row| !matches!(Cell::parse(row), Cell::Empty | Cell::Number(_)))?;
        (options.column_names.is_none() && is_libsvm_line(row)).then_some(Self::LibSvm)
    }
}

/// Whether a line starts with a label and then a pair such as `3:0.5` or `qid:7`.
fn is_libsvm_line(line: &[u8]) -> bool {
    let is_number = |text: &[u8]| matches!(Cell::parse(text), Cell::Number(_) | Cell::Missing);
    let is_pair = |field: &[u8]| {
        let parts = || field.split(|&byte| byte == b':');
        field.starts_with(b"qid:") || (parts().count() == 2 && parts().all(is_number))
    };
    let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
    let (Some(label), Some(second)) = (fields.next(), fields.next()) else { return false };
    (is_number(label) || is_pair(label)) && is_pair(second)
}
