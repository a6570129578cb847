//! CSV and TSV: one thread cuts the text between records, and many parse it.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use arrowwood_spill::ByteSize;
use foldhash::HashSet;

use super::Kind;
use super::files::DataFile;
use super::text::Cell;
use crate::error::{internal, quoted};
use crate::{Error, Result};

/// Text is read this much at a time.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// The longest record. It also bounds what an unclosed quote can swallow.
pub(super) const LONGEST_RECORD: usize = 8 * CHUNK_BYTES;

/// A text file, past its header.
#[derive(Debug)]
pub(super) struct TextFile {
    file: Arc<DataFile>,
    delimiter: u8,
    pub names: Vec<String>,
}

/// Whole records.
pub(super) struct TextChunk {
    text: Arc<TextFile>,
    bytes: Vec<u8>,
    first_line: u64,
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
    /// Reads the header.
    pub fn open(file: Arc<DataFile>, delimiter: u8) -> Result<Self> {
        let text = Arc::new(TextFile { file: file.clone(), delimiter, names: Vec::new() });
        let mut chunks = Self {
            text,
            handle: file.open()?,
            pending: Vec::new(),
            line: 1,
            finished: false,
            most_lines: usize::MAX,
        };
        let path = file.path.display();
        let Some(first) = chunks.next().transpose()? else {
            bail!(Data, "{path} is empty; write it again or leave it out")
        };
        let (mut reader, mut header) = (first.reader(), csv::ByteRecord::new());
        if !reader.read_byte_record(&mut header).map_err(|cause| file.unreadable(cause))? {
            bail!(Data, "{path} has no header; its first line must name the columns");
        }
        let names = header.iter().map(|name| first.utf8(name, 1).map(|name| name.trim().to_owned()));
        let names = names.collect::<Result<Vec<_>>>()?;
        if let ([only], Some(other)) = (&names[..], names[0].chars().find(|c| [',', ';', '\t'].contains(c))) {
            bail!(
                Data,
                "{path}: the header is one column, {}, so the file seems to be split by {other:?}; \
                         use commas in a .csv file and tabs in a .tsv file",
                quoted(only)
            );
        }
        let (header, rest) = first.bytes.split_at(reader.position().byte() as usize);
        chunks.line = 1 + line_ends(header, rest);
        chunks.pending.splice(0..0, rest.iter().copied());
        chunks.text = Arc::new(TextFile { file, delimiter, names });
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
                        "{}: the record is over {} long; look for an unclosed quote, or use Parquet",
                        place(),
                        ByteSize::from(LONGEST_RECORD)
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
fn cut(text: &[u8], delimiter: u8) -> (usize, bool) {
    let (mut end, mut plain_from, mut open, mut closed_at) = (0, 0, false, None);
    let mut look_for_end = |from: usize, to: usize| {
        end = memchr::memrchr2(b'\n', b'\r', &text[from..to]).map_or(end, |at| from + at + 1);
    };
    for at in memchr::memchr_iter(b'"', text) {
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
fn line_ends(text: &[u8], rest: &[u8]) -> u64 {
    let lone_return = |&at: &usize| text.get(at + 1).or(rest.first()) != Some(&b'\n');
    (memchr::memchr_iter(b'\n', text).count() + memchr::memchr_iter(b'\r', text).filter(lone_return).count())
        as u64
}

impl TextChunk {
    pub fn file(&self) -> &DataFile {
        &self.text.file
    }

    fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.file().path.display())
    }

    fn reader(&self) -> csv::Reader<&[u8]> {
        csv::ReaderBuilder::new()
            .delimiter(self.text.delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(&self.bytes[..])
    }

    fn utf8<'a>(&self, cell: &'a [u8], line: u64) -> Result<&'a str> {
        let text = std::str::from_utf8(cell).ok().filter(|text| line > 1 || !text.contains('\0'));
        text.ok_or_else(|| {
            error!(Data, "{}: the text is not UTF-8; save the file as UTF-8", self.place(line))
        })
    }

    /// Calls `each` with every record and its line.
    fn records(&self, mut each: impl FnMut(&csv::ByteRecord, u64) -> Result<()>) -> Result<()> {
        let (mut reader, mut record) = (self.reader(), csv::ByteRecord::new());
        let (mut line, mut counted) = (self.first_line, 0);
        while reader.read_byte_record(&mut record).map_err(|cause| self.file().unreadable(cause))? {
            let after = record.position().map_or(counted, |position| position.byte() as usize);
            let start =
                after + self.bytes[after..].iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            line += line_ends(&self.bytes[counted..start], &[]);
            counted = start;
            let (found, expected) = (record.len(), self.text.names.len());
            if found != expected {
                bail!(
                    Data,
                    "{}: the record has {found} fields, but the header has {expected}; \
                             correct it, or write the file again if it is cut short",
                    self.place(line)
                );
            }
            each(&record, line)?;
        }
        Ok(())
    }

    /// The columns in `names` as text, and each row's line.
    pub fn parse(&self, names: &[&str]) -> Result<(RecordBatch, Vec<u64>)> {
        let wanted: HashSet<&str> = names.iter().copied().collect();
        let columns = self.text.names.iter().enumerate().filter(|(_, name)| wanted.contains(name.as_str()));
        let mut builders: Vec<_> =
            columns.clone().map(|(at, _)| (at, StringBuilder::with_capacity(0, 0))).collect();
        let mut lines = Vec::new();
        self.records(|record, line| {
            lines.push(line);
            builders.iter_mut().try_for_each(|(at, builder)| {
                builder.append_option(Some(self.utf8(&record[*at], line)?).filter(|cell| !cell.is_empty()));
                Ok(())
            })
        })?;
        let schema =
            Schema::new(columns.map(|(_, name)| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>());
        let arrays =
            builders.into_iter().map(|(_, mut builder)| Arc::new(builder.finish()) as ArrayRef).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        let batch = RecordBatch::try_new_with_options(schema.into(), arrays, &options);
        Ok((batch.map_err(|cause| internal(&cause.to_string()))?, lines))
    }

    /// Counts the rows, and the sorts of cell in each column, by name.
    pub fn census(&self) -> Result<(u64, Arc<TextFile>, Vec<Census>)> {
        let (mut rows, mut columns) = (0, vec![Census::default(); self.text.names.len()]);
        self.records(|record, line| {
            rows += 1;
            for (cell, census) in record.iter().zip(&mut columns) {
                let sort = match Cell::parse(cell) {
                    Cell::Empty => continue,
                    Cell::Number(_) => {
                        census.numbers += 1;
                        let [b'0', b'0'..=b'9', ..] = cell else { continue };
                        &mut census.padded
                    }
                    Cell::Missing => &mut census.missing,
                    Cell::Boolean(_) => &mut census.booleans,
                    Cell::Word => &mut census.words,
                };
                sort.count += 1;
                sort.first.get_or_insert_with(|| {
                    format!("{} ({})", quoted(&String::from_utf8_lossy(cell)), self.place(line))
                });
            }
            Ok(())
        })?;
        Ok((rows, self.text.clone(), columns))
    }
}

/// The sorts of cell in a column, from which its kind follows.
#[derive(Clone, Debug, Default)]
pub(super) struct Census {
    numbers: u64,
    missing: Sort,
    booleans: Sort,
    words: Sort,
    /// Numbers such as `007`.
    padded: Sort,
}

#[derive(Clone, Debug, Default)]
struct Sort {
    count: u64,
    /// The first such cell and its place, in words.
    first: Option<String>,
}

impl Census {
    /// Adds the cells of later rows.
    pub fn merge(&mut self, later: Self) {
        self.numbers += later.numbers;
        for (sort, later) in [
            (&mut self.missing, later.missing),
            (&mut self.booleans, later.booleans),
            (&mut self.words, later.words),
            (&mut self.padded, later.padded),
        ] {
            sort.count += later.count;
            sort.first = sort.first.take().or(later.first);
        }
    }

    pub fn kind(&self) -> Kind {
        match (self.numbers, self.booleans.count, self.words.count) {
            (0, 0, 0) => Kind::Null,
            (0, _, 0) => Kind::Boolean,
            (numbers, _, words) if numbers > words => Kind::Number,
            _ => Kind::Text,
        }
    }

    /// The first word in a column that is mostly numbers.
    pub fn stray_word(&self) -> Option<&str> {
        self.words.first.as_deref().filter(|_| self.kind() == Kind::Number)
    }

    /// What may be wrong with reading the column `as_names`, perhaps of `any_word`, or else as numbers.
    pub fn doubt(&self, as_names: bool, any_word: bool, forced: bool) -> Option<String> {
        match (&self.missing.first, &self.words.first, &self.padded.first) {
            (_, Some(word), _) if any_word && !forced && self.numbers > 0 => Some(format!(
                "mixes numbers with words such as {word}, and is read as names; write numbers plainly, or confirm with `--categorical`"
            )),
            (Some(word), ..) if any_word => {
                Some(format!("has {word}, which is read as a name; leave a cell empty to mean missing"))
            }
            (.., Some(number)) if !as_names => {
                Some(format!("has {number}, which is read as a number; if it is a code, use `--categorical`"))
            }
            _ => None,
        }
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
            let (end, _) = super::cut(&text[..seen.min(text.len())], b',');
            prop_assert_eq!([records(&text[..end]), records(&text[end..])].concat(), records(text));
        }
    }
}
