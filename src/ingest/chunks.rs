//! Text files: one thread cuts the text between records, so that many can parse it.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use arrowwood_spill::ByteSize;

use super::files::{DataFile, Format};
use crate::{Error, Result};

/// Text is read this much at a time.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// The longest record. It also bounds what an unclosed quote can swallow.
pub(super) const LONGEST_RECORD: usize = 8 * CHUNK_BYTES;

/// A text file, past its header.
#[derive(Debug)]
pub(super) struct TextFile {
    file: Arc<DataFile>,
    /// None in LibSVM, which has neither a header nor quotes.
    pub delimiter: Option<u8>,
    pub names: Vec<String>,
}

/// Whole records.
pub(super) struct TextChunk {
    pub text: Arc<TextFile>,
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// The chunks of one file.
pub(super) struct Chunks {
    pub text: Arc<TextFile>,
    handle: File,
    pending: Vec<u8>,
    line: u64,
    finished: bool,
    most_lines: usize,
}

impl Chunks {
    /// Reads the header, if the format has one.
    pub fn open(file: Arc<DataFile>) -> Result<Self> {
        let delimiter = if let Format::Text(delimiter) = file.format { Some(delimiter) } else { None };
        let mut chunks = Self {
            handle: file.open()?,
            text: Arc::new(TextFile { file: file.clone(), delimiter, names: Vec::new() }),
            pending: Vec::new(),
            line: 1,
            finished: false,
            most_lines: usize::MAX,
        };
        if delimiter.is_some() {
            let Some(first) = chunks.next().transpose()? else {
                bail!(Data, "{} is empty; write it again or leave it out", file.path.display())
            };
            let (names, bytes) = first.header()?;
            let (header, rest) = first.bytes.split_at(bytes);
            chunks.line = 1 + line_ends(header, rest);
            chunks.pending.splice(0..0, rest.iter().copied());
            chunks.text = Arc::new(TextFile { file, delimiter, names });
        }
        Ok(chunks)
    }

    /// Keeps chunks to about this many records, however short those are.
    pub fn of_at_most(self, lines: usize) -> Self {
        Self { most_lines: lines.max(2), ..self }
    }

    /// The end of the first few records, if more than those are waiting.
    fn early_end(&self) -> Option<usize> {
        let ends =
            memchr::memchr2_iter(b'\n', b'\r', &self.pending).skip(self.most_lines).step_by(self.most_lines);
        ends.take(64).map(|at| cut(&self.pending[..=at], self.text.delimiter).0).find(|&end| end > 0)
    }

    fn next_bytes(&mut self) -> Result<Vec<u8>> {
        let TextFile { file, delimiter, .. } = &*self.text;
        loop {
            if let Some(end) = self.early_end() {
                return Ok(self.pending.drain(..end).collect());
            }
            if !self.finished
                && (self.pending.len() < CHUNK_BYTES / 2 || cut(&self.pending, *delimiter).0 == 0)
            {
                self.pending.reserve_exact(CHUNK_BYTES);
                let read = (&self.handle).take(CHUNK_BYTES as u64).read_to_end(&mut self.pending);
                self.finished = read.map_err(|cause| Error::io("read", &file.path, cause))? < CHUNK_BYTES;
                if self.finished {
                    file.check_unchanged()?;
                }
                if self.early_end().is_some() {
                    continue;
                }
            }
            let (end, open_quote) = cut(&self.pending, *delimiter);
            let place = || format!("{}, line {}", file.path.display(), self.line);
            match (end, self.finished) {
                (_, true) if !open_quote => return Ok(std::mem::take(&mut self.pending)),
                (0, true) => bail!(
                    Data,
                    "{}: a quote is never closed; close it, or write the file again if it is cut short",
                    place()
                ),
                (0, false) if self.pending.len() > LONGEST_RECORD => {
                    bail!(
                        Data,
                        "{}: the record is over {} long; look for {}, or use Parquet",
                        place(),
                        ByteSize::from(LONGEST_RECORD),
                        if delimiter.is_some() { "an unclosed quote" } else { "missing line ends" }
                    )
                }
                (0, false) => {}
                _ => {
                    let rest = self.pending.split_off(end);
                    return Ok(std::mem::replace(&mut self.pending, rest));
                }
            }
        }
    }
}

impl Iterator for Chunks {
    type Item = Result<TextChunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = match self.next_bytes() {
            Ok(bytes) if bytes.is_empty() => return None,
            Ok(bytes) => bytes,
            Err(error) => return Some(Err(error)),
        };
        let first_line = self.line;
        self.line += line_ends(&bytes, &self.pending);
        Some(Ok(TextChunk { text: self.text.clone(), bytes, first_line }))
    }
}

/// The end of the last whole record, and whether the text ends inside quotes.
///
/// As for the parser, a quote opens only at the start of a field, so `5" disk` is plain text.
fn cut(text: &[u8], delimiter: Option<u8>) -> (usize, bool) {
    let (mut end, mut plain_from, mut open, mut closed_at) = (0, 0, false, None);
    let mut look_for_end = |from: usize, to: usize| {
        end = memchr::memrchr2(b'\n', b'\r', &text[from..to]).map_or(end, |at| from + at + 1);
    };
    for (at, delimiter) in memchr::memchr_iter(b'"', text).map_while(|at| Some((at, delimiter?))) {
        if open {
            (open, closed_at, plain_from) = (false, Some(at), at + 1);
        } else if at == 0
            || text[..at] == *"\u{feff}".as_bytes()
            || closed_at == Some(at - 1)
            || [delimiter, b'\n', b'\r'].contains(&text[at - 1])
        {
            look_for_end(plain_from, at);
            open = true;
        }
    }
    if !open {
        // A last CR may be half of a CR LF.
        look_for_end(plain_from, text.len() - usize::from(text.ends_with(b"\r")));
    }
    (end, open)
}

/// The number of lines that end in `text`, which `rest` follows.
pub(super) fn line_ends(text: &[u8], rest: &[u8]) -> u64 {
    let lone_return = |&at: &usize| text.get(at + 1).or(rest.first()) != Some(&b'\n');
    (memchr::memchr_iter(b'\n', text).count() + memchr::memchr_iter(b'\r', text).filter(lone_return).count())
        as u64
}

impl TextChunk {
    pub fn file(&self) -> &DataFile {
        &self.text.file
    }

    pub fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.file().path.display())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    fn records(text: &[u8]) -> Vec<csv::ByteRecord> {
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(text);
        reader.byte_records().map(Result::unwrap).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn a_cut_falls_where_the_parser_ends_a_record(text in "[a,\"\n\r]{0,24}", seen in 0..=24usize) {
            let text = text.as_bytes();
            let (end, _) = super::cut(&text[..seen.min(text.len())], Some(b','));
            prop_assert_eq!([records(&text[..end]), records(&text[end..])].concat(), records(text));
        }
    }
}
