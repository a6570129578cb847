//! Halving a chunk of text, which finds a bad record in a logarithmic number of attempts.

use super::chunks::TextChunk;
use super::lines::count_line_ends;
use crate::ingest::formats::csv::records::last_boundary;
use crate::{ErrorKind, Result};

impl TextChunk {
    /// Cuts the chunk between two records, near its middle. Returns `None` if it has only one.
    ///
    /// A malformed record of several lines comes from a stray quote that has swallowed rows, so its first line is cut off.
    pub fn halves(&self) -> Option<[Self; 2]> {
        let records = self.without_line_end();
        let boundary = |text: &[u8], dialect| Some(last_boundary(text, dialect).end).filter(|&end| end > 0);
        let first_line_end = || {
            let end = memchr::memchr2(b'\n', b'\r', records).filter(|_| self.parse(&[], None).is_err())?;
            Some(end + if records[end..].starts_with(b"\r\n") { 2 } else { 1 })
        };
        let end = boundary(&records[..records.len() / 2], self.text.dialect)
            .or_else(|| boundary(records, self.text.dialect))
            .or_else(first_line_end)?;
        let (first, second) = self.bytes.split_at(end);
        let second_line = self.first_line + count_line_ends(first, second);
        Some([self.with_text(first.into(), self.first_line), self.with_text(second.into(), second_line)])
    }

    /// The text without its last line end.
    pub fn without_line_end(&self) -> &[u8] {
        let text = self.bytes.strip_suffix(b"\n").unwrap_or(&self.bytes);
        text.strip_suffix(b"\r").unwrap_or(text)
    }

    /// Calls `scan` on the chunk. If the job sets bad records aside, those that `scan` refuses are left out here, and the
    /// job meets them when it reads the rows.
    pub fn scan_good_records<T>(&self, scan: impl Fn(&Self) -> Result<T>) -> Result<T> {
        match scan(self) {
            Err(error) if error.kind() == ErrorKind::Data && self.file().options.rejects_records => {
                let mut text = Vec::new();
                self.copy_good_records(&|chunk| scan(chunk).is_ok(), &mut text);
                scan(&self.with_text(text, self.first_line))
            }
            outcome => outcome,
        }
    }

    /// Appends the text to `out`, with blank lines in place of its bad records.
    fn copy_good_records(&self, is_good: &dyn Fn(&Self) -> bool, out: &mut Vec<u8>) {
        if is_good(self) {
            out.extend(&self.bytes);
        } else if let Some(halves) = self.halves() {
            halves.iter().for_each(|half| half.copy_good_records(is_good, out));
        } else {
            out.resize(out.len() + count_line_ends(&self.bytes, &[]) as usize, b'\n');
        }
    }
}
