//! The files or the stream that an input reads, and which of their rows it reads.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use foldhash::HashSet;

use crate::Result;
use crate::ingest::SparseMatrix;
use crate::ingest::archive::Snapshot;
use crate::ingest::files::data_file::{DataFile, Format, Location};
use crate::ingest::files::identity::{FileId, check_replaceable};
use crate::ingest::formats::libsvm::OptionalFields;
use crate::ingest::formats::parquet::ParquetFile;
use crate::ingest::text::chunks::TextChunks;

/// The row range that selects a whole part.
pub(super) const ALL_ROWS: Range<u64> = 0..u64::MAX;

/// One file, stream or matrix of an input.
pub(super) enum Part {
    Parquet(Arc<ParquetFile>),
    Ipc(Arc<DataFile>),
    /// Delimited text or JSON Lines that can be read more than once.
    Text(Arc<DataFile>),
    /// Delimited text or JSON Lines that is read once, as it arrives through a pipe.
    StreamedText(Box<TextChunks>),
    LibSvm(Arc<DataFile>, OptionalFields),
    Matrix(Arc<SparseMatrix>),
    /// Record batches that are read once, from a caller, a query or a pipe.
    Stream {
        batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
        pipe: Option<Arc<DataFile>>,
    },
}

impl Part {
    /// The file or pipe that the rows come from, if there is one.
    pub fn file(&self) -> Option<&Arc<DataFile>> {
        match self {
            Self::Parquet(parquet) => Some(&parquet.file),
            Self::Ipc(file) | Self::Text(file) | Self::LibSvm(file, _) => Some(file),
            Self::StreamedText(chunks) => Some(&chunks.text.file),
            Self::Stream { pipe, .. } => pipe.as_ref(),
            Self::Matrix(_) => None,
        }
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self, Self::Parquet(_))
    }

    /// Whether the part is delimited text or JSON Lines.
    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::StreamedText(_))
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self, Self::LibSvm(..) | Self::Matrix(_))
    }

    /// The dataset of which the part is a segment.
    pub fn dataset(&self) -> Option<&Arc<Snapshot>> {
        match &self.file()?.location {
            Location::Segment(snapshot, _) => Some(snapshot),
            _ => None,
        }
    }
}

/// The parts of an input, in the order in which they are read. A stream or a matrix is always the only part.
///
/// Whatever leaves rows unread, such as a worker's share or a filter on folders, does so through [`Self::restrict`].
#[derive(Default)]
pub(crate) struct PartList {
    parts: Vec<Part>,
    /// The rows to read of each part, or `None` to read all. Only Parquet can be read in part: any other file is read
    /// whole unless its range is empty.
    row_ranges: Option<Vec<Range<u64>>>,
    /// Every file that was given or found, including those without rows, which are not parts.
    pub(super) listed: HashSet<FileId>,
    /// The number of rows in Parquet files.
    pub(super) parquet_rows: u64,
    /// The decoded size of the largest record batch in an Arrow IPC file.
    pub(super) max_batch_bytes: usize,
    /// The most memory that an open file takes for its buffers and decompression.
    pub(super) max_reader_bytes: usize,
}

impl PartList {
    pub(super) fn push(&mut self, part: Part) {
        assert!(self.row_ranges.is_none(), "parts are added before they are restricted");
        self.parts.push(part);
    }

    /// Records files as belonging to the input, whether or not they turn out to have rows.
    pub(super) fn note_listed(&mut self, files: impl IntoIterator<Item = FileId>) {
        self.listed.extend(files);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(super) fn iter(&self) -> std::slice::Iter<'_, Part> {
        self.parts.iter()
    }

    /// The first part. Only a worker whose files are all empty has none, and this panics for it.
    pub(super) fn first(&self) -> &Part {
        &self.parts[0]
    }

    pub(super) fn files(&self) -> impl DoubleEndedIterator<Item = &Arc<DataFile>> {
        self.iter().filter_map(Part::file)
    }

    /// The batches that are still to come, if the input is a stream.
    pub(super) fn stream_mut(&mut self) -> Option<&mut Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        match &mut self.parts[..] {
            [Part::Stream { batches, .. }] => Some(batches),
            _ => None,
        }
    }

    /// The chunks that are still to come, if the input is text that is read as it arrives.
    pub(super) fn streamed_text_mut(&mut self) -> Option<&mut TextChunks> {
        if let [Part::StreamedText(chunks)] = &mut self.parts[..] { Some(chunks) } else { None }
    }

    pub(super) fn has_format(&self, formats: &[Format]) -> bool {
        self.files().any(|file| formats.contains(&file.format))
    }

    pub(crate) fn is_all_text(&self) -> bool {
        self.iter().all(Part::is_text)
    }

    /// Whether the input is JSON Lines that is read as it arrives, so that only the keys of its first line are known.
    pub(super) fn is_streamed_json(&self) -> bool {
        matches!(&self.parts[..], [Part::StreamedText(chunks)] if chunks.text.dialect.is_none())
    }

    /// The dataset of which every part is a segment.
    pub(super) fn dataset(&self) -> Option<Arc<Snapshot>> {
        let first = self.parts.first()?.dataset()?;
        let is_same = |part: &Part| part.dataset().is_some_and(|dataset| Arc::ptr_eq(dataset, first));
        self.iter().all(is_same).then(|| first.clone())
    }

    /// Sets the rows to read, with one range for each part. This replaces any earlier restriction.
    pub(super) fn restrict(&mut self, row_ranges: Vec<Range<u64>>) {
        assert_eq!(row_ranges.len(), self.parts.len());
        self.row_ranges = Some(row_ranges);
    }

    pub(super) fn is_restricted(&self) -> bool {
        self.row_ranges.is_some()
    }

    /// The parts that have rows to read.
    pub(super) fn selected(&self) -> impl Iterator<Item = &Part> {
        let is_selected =
            |index: usize| self.row_ranges.as_ref().is_none_or(|ranges| !ranges[index].is_empty());
        self.iter().enumerate().filter(move |(index, _)| is_selected(*index)).map(|(_, part)| part)
    }

    /// The parts that have rows to read, each with the range of those rows.
    pub(super) fn into_selected(self) -> impl Iterator<Item = (Part, Range<u64>)> + Send {
        let row_ranges = self.row_ranges.into_iter().flatten().chain(std::iter::repeat(ALL_ROWS));
        self.parts.into_iter().zip(row_ranges).filter(|(_, rows)| !rows.is_empty())
    }

    /// Refuses to write over one of the files, or over the file that standard input is redirected from.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let is_being_read = FileId::of_output(path).is_some_and(|id| self.listed.contains(&id));
        check_replaceable(path, is_being_read)
    }

    pub fn has_same_files(&self, other: &Self) -> bool {
        self.listed == other.listed
    }

    /// The path of a file whose rows are in both lists.
    pub fn common_file(&self, other: &Self) -> Option<String> {
        let common =
            self.files().find(|file| file.id.as_ref().is_some_and(|id| other.listed.contains(id)))?;
        Some(common.path.display().to_string())
    }
}

/// Yields the items of an iterator, or else the one error with which opening it failed.
pub(in crate::ingest) fn items_or_error<T: Send>(
    opened: Result<impl Iterator<Item = Result<T>> + Send>,
) -> impl Iterator<Item = Result<T>> + Send {
    let (items, error) = match opened {
        Ok(items) => (Some(items), None),
        Err(error) => (None, Some(Err(error))),
    };
    items.into_iter().flatten().chain(error)
}
