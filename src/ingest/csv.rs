//! CSV and TSV: a chunk of text in, its columns or their census out.

use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};
use foldhash::HashSet;

use super::Kind;
use super::chunks::{TextChunk, TextFile, line_ends};
use super::text::Cell;
use crate::Result;
use crate::error::{internal, quoted};

impl TextChunk {
    /// The names in a file's first chunk, and the bytes that they take.
    pub fn header(&self) -> Result<(Vec<String>, usize)> {
        let (mut reader, mut header, path) =
            (self.reader(), csv::ByteRecord::new(), self.file().path.display());
        if !reader.read_byte_record(&mut header).map_err(|cause| self.file().unreadable(cause))? {
            bail!(Data, "{path} has no header; its first line must name the columns");
        }
        let names = header.iter().map(|name| self.utf8(name, 1).map(|name| name.trim().to_owned()));
        let names = names.collect::<Result<Vec<_>>>()?;
        if let ([only], Some(other)) = (&names[..], names[0].chars().find(|c| [',', ';', '\t'].contains(c))) {
            bail!(
                Data,
                "{path}: the header is one column, {}, so the file seems to be split by {other:?}; \
                         use commas in a .csv file and tabs in a .tsv file",
                quoted(only)
            );
        }
        Ok((names, reader.position().byte() as usize))
    }

    fn reader(&self) -> csv::Reader<&[u8]> {
        csv::ReaderBuilder::new()
            .delimiter(self.text.delimiter.unwrap_or(b','))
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
