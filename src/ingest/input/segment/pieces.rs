//! Cutting a pipe or a stream into pieces as it arrives, so that some pieces at a time can be appended like a file.

use std::sync::Arc;

use arrow_array::RecordBatchIterator;
use arrowwood_spill::Reservation;

use super::PendingAppend;
use crate::base::error::internal;
use crate::base::option_names::COMMIT_EVERY;
use crate::ingest::files::data_file::DataFile;
use crate::ingest::morsel::MorselData;
use crate::ingest::source::Origin;
use crate::ingest::text::lines::split_lines;
use crate::ingest::{BadRecord, Input, Morsel, ReadOrder, Source};
use crate::runtime::{Context, Resources};
use crate::{Error, Result};

const MAX_PIECE_ROWS: usize = 65_536;

/// The pieces of a source that is read as it arrives.
pub(crate) struct LiveRows {
    morsels: Box<dyn Iterator<Item = Result<Morsel>> + Send>,
    /// Whether the source is bytes, and not a caller's batches.
    pub is_pipe: bool,
    _memory: Reservation,
}

impl LiveRows {
    /// Waits for the start of `source`. Refuses one that cannot be read as it arrives, and an `output` that is the source.
    pub fn open(context: &Context, source: Source, output: Option<&std::path::Path>) -> Result<Self> {
        let mut source = source.resolve_pipes()?;
        if !matches!(source.origin, Origin::Pipe { .. } | Origin::Stream { .. }) {
            bail!(
                Usage,
                "`{COMMIT_EVERY}` is for a pipe or a stream, and files are committed whole; leave it out"
            );
        }
        source.options.must_stream = true;
        let input = Input::open(context, source, ReadOrder::Streamed)?;
        output.map_or(Ok(()), |path| input.parts.check_output(path))?;
        let is_pipe = input.parts.files().next().is_some();
        let (morsels, _memory) = input.into_morsels(&context.store, &[], MAX_PIECE_ROWS, MAX_PIECE_ROWS);
        Ok(Self { morsels: Box::new(morsels), is_pipe, _memory })
    }
}

impl Iterator for LiveRows {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.morsels.next()?.map(Piece::new))
    }
}

/// Some consecutive records.
pub(crate) struct Piece {
    morsel: Morsel,
    /// The number of the first line of text, or else of the first row, counted from 1.
    first: u64,
    /// The number of lines or rows.
    pub rows: u64,
    pub bytes: usize,
}

impl Piece {
    fn new(morsel: Morsel) -> Self {
        let (first, rows, bytes) = match &morsel.data {
            MorselData::Text(chunk) => {
                (chunk.first_line, split_lines(&chunk.bytes).count(), chunk.bytes.len())
            }
            MorselData::Batch { batch, rows_before, .. } => {
                let sizes = batch
                    .columns()
                    .iter()
                    .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0));
                (rows_before + 1, batch.num_rows(), sizes.sum())
            }
            _ => (0, 0, 0),
        };
        Self { morsel, first, rows: rows as u64, bytes }
    }

    /// Divides the records in two, or returns `None` if there is only one.
    pub fn halves(&self) -> Result<Option<[Self; 2]>> {
        Ok(self.morsel.halves(&[])?.map(|halves| halves.map(Self::new)))
    }

    pub fn as_bad_record(&self, resources: &Resources, error: &Error) -> Result<BadRecord> {
        BadRecord::new(resources, &self.morsel, &[], error)
    }

    /// Says where the piece ends, as in `line 70`.
    pub fn end(&self) -> String {
        format!("{} {}", self.unit(), self.first + self.rows - 1)
    }

    fn unit(&self) -> &'static str {
        if matches!(self.morsel.data, MorselData::Text(_)) { "line" } else { "row" }
    }

    /// Joins some consecutive `pieces`, of which there is at least one.
    pub fn join(pieces: &[Self]) -> Result<PendingAppend> {
        let (first, last) =
            pieces.first().zip(pieces.last()).ok_or_else(|| internal("a commit has no pieces"))?;
        let data = || pieces.iter().map(|piece| &piece.morsel.data);
        let source = match &first.morsel.data {
            MorselData::Text(start) => {
                let texts = data().filter_map(|data| {
                    if let MorselData::Text(chunk) = data { Some(&chunk.bytes[..]) } else { None }
                });
                let file = DataFile::continuing(
                    start.text.clone(),
                    start.first_line,
                    Vec::from_iter(texts).concat(),
                );
                Source { options: (*file.options).clone(), origin: Origin::File(Arc::new(file)) }
            }
            MorselData::Batch { batch, .. } => {
                let batches = data().filter_map(|data| {
                    if let MorselData::Batch { batch, .. } = data { Some(Ok(batch.clone())) } else { None }
                });
                let source =
                    Source::stream(RecordBatchIterator::new(Vec::from_iter(batches), batch.schema()));
                first.morsel.conversions.filter.iter().cloned().fold(source, Source::filter)
            }
            _ => return Err(internal("a pipe has a piece of a file")),
        };
        let range = match last.first + last.rows - 1 {
            end if end == first.first => last.end(),
            end => format!("{}s {} to {end}", first.unit(), first.first),
        };
        Ok(PendingAppend { source, content_hash: None, range: Some(range) })
    }
}
