//! Cutting a text file into chunks of whole records. One thread cuts, so that many can parse.

use std::io::Read;
use std::sync::Arc;

use arrowwood_spill::{ByteSize, Reservation, Store};

use super::footer::{has_content, start_of_last_lines};
use super::lines::{count_line_ends, split_lines};
use super::text_file::TextFile;
use crate::Result;
use crate::base::MIB;
use crate::ingest::files::data_file::{DataFile, Format};
use crate::ingest::files::pipe::{ByteStream, peek};
use crate::ingest::formats::csv::records::{QuoteFault, last_boundary};
use crate::ingest::formats::csv::{sniff, starts_with_rows};
use crate::ingest::formats::jsonl::array::{ObjectLines, is_spread};
use crate::ingest::input::advise_budget_for_columns;

/// The number of bytes that are read at a time, which is the usual size of a chunk.
pub(in crate::ingest) const CHUNK_BYTES: usize = 256 << 10;
/// The memory that parsing takes for each byte of text. A cell has at least two bytes of text, and becomes an offset,
/// a copy of its bytes and a float.
pub(in crate::ingest) const MEMORY_PER_TEXT_BYTE: usize = 12;
/// The longest record. This also bounds how much text an unclosed quote can swallow.
const MAX_RECORD_BYTES: usize = 64 * MIB;
/// A record from a pipe is searched for its end after every read, until it is this long. After that the reads grow, so
/// that the searches do not take quadratic time.
const MAX_EAGER_BYTES: usize = 16 * CHUNK_BYTES;
/// The lines that must be buffered before a file's header is looked for.
const MIN_HEADER_SAMPLE_LINES: usize = 3;
/// The most empty lines at the start of a pipe that are kept while its first record is awaited.
const MAX_LEADING_EMPTY_LINES: usize = 1000;

/// A run of whole records, which any thread can parse.
pub(in crate::ingest) struct TextChunk {
    pub text: Arc<TextFile>,
    pub bytes: Vec<u8>,
    pub first_line: u64,
    /// The extra memory for a record that is longer than was planned for.
    _memory: Option<Reservation>,
}

impl TextChunk {
    pub fn file(&self) -> &DataFile {
        &self.text.file
    }

    /// A chunk of other text from the same file, which is no longer than this one's.
    pub fn with_text(&self, bytes: Vec<u8>, first_line: u64) -> Self {
        Self { text: self.text.clone(), bytes, first_line, _memory: None }
    }

    /// Each line with its number. A byte-order mark is dropped from any line, because each of several files that were
    /// joined may have begun with one.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let lines =
            split_lines(&self.bytes).map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
        (self.first_line..).zip(lines)
    }
}

/// An iterator over the chunks of one file.
pub(in crate::ingest) struct TextChunks {
    pub text: Arc<TextFile>,
    reader: ByteStream,
    /// The text that has been read and is not yet in a chunk.
    pending: Vec<u8>,
    /// The text after `pending`, which is held back because it may turn out to be the footer.
    held: Vec<u8>,
    /// The number of the line on which `pending` starts.
    line: u64,
    /// The buffer that a pipe is read into.
    pipe_buffer: Vec<u8>,
    is_at_eof: bool,
    max_lines: usize,
    store: Store,
    /// The extra memory for a long record, which passes to the next chunk.
    memory: Reservation,
}

impl TextChunks {
    /// Opens a file, skips the lines that the user asked to skip, and reads the header if the format has one.
    pub fn open(file: Arc<DataFile>, store: &Store) -> Result<Self> {
        let mut reader: ByteStream = Box::new(file.text()?);
        let mut counts_objects = false;
        if file.format == Format::JsonLines
            && file.continues.is_none()
            && file.options.skip_lines.is_none_or(|lines| lines == 0)
        {
            let shows_start = |head: &[u8]| head.trim_ascii().len() > 1;
            let (head, rest) = peek(reader, shows_start).map_err(|cause| file.read_error(cause))?;
            counts_objects = is_spread(&head);
            reader = if counts_objects { Box::new(ObjectLines::new(rest)) } else { rest };
        }
        let mut chunks = Self {
            reader,
            text: Arc::new(TextFile { counts_objects, ..TextFile::without_header(file.clone()) }),
            pending: Vec::new(),
            held: Vec::new(),
            line: 1,
            pipe_buffer: Vec::new(),
            is_at_eof: false,
            max_lines: usize::MAX,
            store: store.clone(),
            memory: store.budget().empty_reservation(),
        };
        if let Some((pipe, line)) = &file.continues {
            chunks.text =
                Arc::new(TextFile { file: file.clone(), header_line_below_title: None, ..(**pipe).clone() });
            chunks.line = *line;
            return Ok(chunks);
        }
        chunks.skip_lines(file.options.skip_lines.unwrap_or(0))?;
        if file.format == Format::Delimited {
            chunks.read_header(&file)?;
        }
        Ok(chunks)
    }

    fn skip_lines(&mut self, count: u64) -> Result<()> {
        while self.line <= count && !self.is_exhausted()? {
            let len = self.first_line()?.len();
            let end_len = if self.pending[len..].starts_with(b"\r\n") { 2 } else { 1 };
            self.discard(len + end_len);
        }
        Ok(())
    }

    /// Consumes the header, and any title or empty rows above it. A blank file is left without columns.
    fn read_header(&mut self, file: &Arc<DataFile>) -> Result<()> {
        while !self.is_exhausted()? {
            let sample_len = if file.is_streaming() {
                self.streamed_sample_len()?
            } else {
                self.buffer_lines(MIN_HEADER_SAMPLE_LINES)?
            };
            let sample = &self.pending[..sample_len];
            let Some(start) = sniff::find(sample, &file.options) else {
                self.discard(sample_len);
                continue;
            };
            // Without a header, the empty rows above the first record are rows like any others.
            let has_only_rows = file.options.column_names.is_some() && !sample.starts_with(b"sep=");
            let line = self.line + count_line_ends(&sample[..start.offset], &[]);
            let mut text = TextFile::without_header(file.clone());
            text.header_line_below_title = start.has_title.then_some(line);
            let header_len = text.read_header(self.header_sample(start.offset, sample_len), start, line)?;
            self.discard(if has_only_rows { 0 } else { start.offset + header_len });
            self.text = text.into();
            break;
        }
        Ok(())
    }

    /// A pipe is judged by its first line that has content, or by two if it must be, so that its header does not depend on how much has
    /// arrived. Returns the length of those lines.
    fn streamed_sample_len(&mut self) -> Result<usize> {
        let mut count = 0;
        while count < MAX_LEADING_EMPTY_LINES {
            count += 1;
            self.buffer_lines(count)?;
            match split_lines(&self.pending).nth(count - 1) {
                Some(line) if !has_content(line) => {}
                line => {
                    count += usize::from(line.is_some_and(sniff::needs_second_line));
                    break;
                }
            }
        }
        self.buffer_lines(count)?;
        let is_line_end = |&offset: &usize| !self.pending[offset..].starts_with(b"\r\n");
        let mut line_ends = memchr::memchr2_iter(b'\n', b'\r', &self.pending).filter(is_line_end);
        Ok(line_ends.nth(count - 1).map_or(self.pending.len(), |offset| offset + 1))
    }

    /// The pending bytes from `start` up to `len`, or more if the header has a quoted name that goes on beyond them.
    fn header_sample(&self, start: usize, len: usize) -> &[u8] {
        let sample = &self.pending[..len];
        if memchr::memchr_iter(b'"', &sample[start..]).count() % 2 == 1 {
            &self.pending[start..]
        } else {
            &sample[start..]
        }
    }

    /// Limits each chunk to about `lines` lines, however short they are.
    pub fn with_max_lines(self, lines: usize) -> Self {
        Self { max_lines: lines.max(2), ..self }
    }

    /// Whether only white space is left.
    pub fn is_exhausted(&mut self) -> Result<bool> {
        if self.needs_refill() {
            self.read_more()?;
        }
        Ok(self.is_at_eof && self.pending.trim_ascii().is_empty())
    }

    /// Returns the next line that is not empty, without consuming it.
    pub fn peek(&mut self) -> Result<TextChunk> {
        while !self.is_exhausted()? && self.first_line()?.trim_ascii().is_empty() {
            let len = self.first_line()?.len();
            self.discard(len + 1);
        }
        let bytes = self.first_line()?.into();
        Ok(TextChunk { text: self.text.clone(), bytes, first_line: self.line, _memory: None })
    }

    /// A pipe is read only when nothing is pending, so that rows which have arrived never wait for later ones.
    fn needs_refill(&self) -> bool {
        if self.text.file.is_streaming() {
            self.pending.is_empty()
        } else {
            self.pending.len() < CHUNK_BYTES / 2
        }
    }

    fn first_line(&mut self) -> Result<&[u8]> {
        self.buffer_lines(1)?;
        Ok(split_lines(&self.pending).next().unwrap_or_default())
    }

    /// Reads until `count` whole lines are pending, or the file ends. Returns the length of all the whole lines.
    fn buffer_lines(&mut self, count: usize) -> Result<usize> {
        // A last CR is not counted, since its LF may be still to come.
        while !self.is_at_eof && count_line_ends(&self.pending, b"\n") < count as u64 {
            self.read_more()?;
        }
        Ok(if self.is_at_eof { self.pending.len() } else { last_boundary(&self.pending, None).end })
    }

    fn discard(&mut self, len: usize) {
        let len = len.min(self.pending.len());
        let (discarded, rest) = self.pending.split_at(len);
        self.line += count_line_ends(discarded, rest);
        self.pending.drain(..len);
    }

    /// Appends more of the file to `pending`. The reads grow with a long record, so that it is searched few times.
    fn read_more(&mut self) -> Result<()> {
        if self.is_at_eof {
            return Ok(());
        }
        let released = self.pending.len();
        self.pending.append(&mut self.held);
        self.read_into_pending()?;
        if let Some(count) = self.text.file.options.skip_footer.filter(|&count| count > 0) {
            self.held =
                self.pending.split_off(released + start_of_last_lines(&self.pending[released..], count));
        }
        Ok(())
    }

    fn read_into_pending(&mut self) -> Result<()> {
        let wanted = CHUNK_BYTES.max(self.pending.len() / 2);
        self.reserve_for_read(wanted)?;
        let file = &self.text.file;
        if file.is_streaming() && self.pending.len() < MAX_EAGER_BYTES {
            self.pipe_buffer.resize(CHUNK_BYTES, 0);
            let count = self.reader.read(&mut self.pipe_buffer).map_err(|cause| file.read_error(cause))?;
            self.pending.extend_from_slice(&self.pipe_buffer[..count]);
            self.is_at_eof = count == 0;
            return Ok(());
        }
        self.pending.reserve_exact(wanted);
        let mut limited = (&mut self.reader).take(wanted as u64);
        let count = limited.read_to_end(&mut self.pending).map_err(|cause| file.read_error(cause))?;
        self.is_at_eof = count < wanted;
        if self.is_at_eof { file.check_unchanged() } else { Ok(()) }
    }

    /// Reserves the memory for reading `wanted` more bytes. The job's plan covers two chunks of pending text.
    fn reserve_for_read(&mut self, wanted: usize) -> Result<()> {
        let pending_len = self.pending.len();
        if pending_len > MAX_RECORD_BYTES {
            bail!(Data, "{}, or use Parquet", self.describe_long_record(MAX_RECORD_BYTES));
        }
        let unplanned_text = (pending_len + wanted).saturating_sub(2 * CHUNK_BYTES);
        let needed = (MEMORY_PER_TEXT_BYTE * unplanned_text).saturating_sub(self.memory.bytes());
        let memory = self.store.reserve("a long record", needed).map_err(|error| {
            // If the record is long because it has many cells, the job needs a far larger budget than this read does.
            let line = self.pending.split(|&byte| byte == b'\n').next().unwrap_or_default();
            let cells = line.iter().filter(|byte| b",;\t|".contains(byte)).count();
            advise_budget_for_columns(error.into(), cells).at(self.describe_long_record(pending_len))
        })?;
        self.memory.absorb(memory);
        Ok(())
    }

    fn describe_long_record(&self, len: usize) -> String {
        let cause = if self.text.dialect.is_some() { "an unclosed quote" } else { "missing line ends" };
        format!(
            "{}: the record is over {} long, so look for {cause}",
            self.text.describe_line(self.line),
            ByteSize::from(len)
        )
    }

    /// Where to end the next chunk, if more than `max_lines` lines are pending.
    fn end_at_line_limit(&self) -> Option<usize> {
        // A quoted cell may span every line so far, and then later multiples of the limit are tried.
        const MAX_ATTEMPTS: usize = 64;
        let line_ends = memchr::memchr2_iter(b'\n', b'\r', &self.pending);
        let candidates = line_ends.skip(self.max_lines).step_by(self.max_lines).take(MAX_ATTEMPTS);
        candidates
            .map(|offset| last_boundary(&self.pending[..=offset], self.text.dialect).end)
            .find(|&end| end > 0)
    }

    /// If the job sets bad records aside, the end of a first line whose quote seems never to be closed. Waiting for
    /// another quote would hold up all the later rows.
    fn end_of_stray_quote(&self) -> Option<usize> {
        let dialect = self.text.dialect.filter(|_| self.text.file.options.rejects_records)?;
        let end = memchr::memchr2(b'\n', b'\r', &self.pending).map_or(self.pending.len(), |end| end + 1);
        let end = end + usize::from(self.pending[end.saturating_sub(1)..].starts_with(b"\r\n"));
        let may_be_stray = self.text.file.options.has_quotes.is_none();
        let has_rows_after =
            may_be_stray && starts_with_rows(&self.pending[end..], dialect, self.text.column_names.len());
        (self.is_at_eof || has_rows_after).then_some(end)
    }

    /// Removes the next chunk's text from `pending`. The text is empty at the end of the file.
    fn take_records(&mut self) -> Result<Vec<u8>> {
        if self.needs_refill() && self.end_at_line_limit().is_none() {
            self.read_more()?;
        }
        loop {
            if let Some(end) = self.end_at_line_limit() {
                return Ok(self.pending.drain(..end).collect());
            }
            let boundary = last_boundary(&self.pending, self.text.dialect);
            if self.is_at_eof && !boundary.is_in_quotes {
                return Ok(std::mem::take(&mut self.pending));
            }
            if boundary.end > 0 {
                let rest = self.pending.split_off(boundary.end);
                return Ok(std::mem::replace(&mut self.pending, rest));
            }
            if let Some(end) = self.end_of_stray_quote() {
                return Ok(self.pending.drain(..end).collect());
            }
            if self.is_at_eof {
                bail!(Data, "{}: {}", self.text.describe_line(self.line), QuoteFault::Unclosed);
            }
            self.read_more()?;
        }
    }
}

impl Iterator for TextChunks {
    type Item = Result<TextChunk>;

    fn next(&mut self) -> Option<Self::Item> {
        let bytes = match self.take_records() {
            Ok(bytes) if bytes.is_empty() => return None,
            Ok(bytes) => bytes,
            Err(error) => return Some(Err(error)),
        };
        let first_line = self.line;
        self.line += count_line_ends(&bytes, &self.pending);
        let memory = std::mem::replace(&mut self.memory, self.store.budget().empty_reservation());
        Some(Ok(TextChunk { text: self.text.clone(), bytes, first_line, _memory: Some(memory) }))
    }
}
