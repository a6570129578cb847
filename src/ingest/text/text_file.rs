//! What is known about one text file once its header has been read.

use std::sync::Arc;

use super::lines::count_line_ends;
use crate::Result;
use crate::base::option_names::ENCODING;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::formats::csv::records::Dialect;

/// A text file and its header, which all the file's chunks share.
#[derive(Clone, Debug)]
pub(in crate::ingest) struct TextFile {
    pub file: Arc<DataFile>,
    /// `None` for JSON and LibSVM, which have no header, and no line end inside a record.
    pub dialect: Option<Dialect>,
    pub column_names: Vec<String>,
    /// The line of the header, if the lines above it were taken for a title.
    pub header_line_below_title: Option<u64>,
    /// The position of the first name in a record that repeats the header, or `None` if a row could look like that.
    pub repeated_names_start: Option<usize>,
    /// Whether the file is JSON whose objects have been put on a line each, so that a line's number is an object's.
    pub counts_objects: bool,
}

impl TextFile {
    pub(super) fn without_header(file: Arc<DataFile>) -> Self {
        Self {
            file,
            dialect: None,
            column_names: Vec::new(),
            header_line_below_title: None,
            repeated_names_start: None,
            counts_objects: false,
        }
    }

    /// Names a line for a message, as in `rows.csv, line 7`.
    pub fn describe_line(&self, line: u64) -> String {
        format!(
            "{}, {} {line}",
            self.file.path.display(),
            if self.counts_objects { "object" } else { "line" }
        )
    }

    /// Checks that some bytes, which start on `line`, are text. The file's reader has already converted UTF-16, and any
    /// encoding that the user named, to UTF-8.
    pub fn decode<'a>(&self, bytes: &'a [u8], line: u64) -> Result<&'a str> {
        let named = self.file.options.encoding.filter(|&named| named != encoding_rs::UTF_8);
        let offset = match str::from_utf8(bytes) {
            // The converter writes U+FFFD in place of bytes that it cannot read.
            Ok(text) => match named.and_then(|_| text.find('\u{fffd}')) {
                Some(offset) => offset,
                None => return Ok(text),
            },
            Err(cause) => cause.valid_up_to(),
        };
        bail!(
            Data,
            "{}: the text is not {}; name its encoding, such as with `{}`",
            self.describe_line(line + count_line_ends(&bytes[..offset], &[])),
            named.unwrap_or(encoding_rs::UTF_8).name(),
            ENCODING.with("windows-1252")
        )
    }
}
