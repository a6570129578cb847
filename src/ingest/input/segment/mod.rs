//! Writing an input as a segment of a dataset, in a form that reads back as the input does.
//!
//! Parquet is copied. LibSVM and JSON with rare keys are compressed. Anything else becomes a compressed Arrow stream. Cells of text stay
//! strings in that stream, because only all the rows of the dataset can tell the code `007` from the number 7, or the
//! name `NA` from a missing value. They are rewritten in plain notation, and each field's metadata holds the counts from which its kind is inferred.

mod pending;
mod pieces;
mod rewrite;
mod stream;
mod writer;

use std::path::Path;
use std::sync::Arc;

use arrow_schema::Schema;

pub(crate) use self::pending::PendingAppend;
pub(crate) use self::pieces::{LiveRows, Piece};
pub(crate) use self::rewrite::SegmentRun;
pub(in crate::ingest) use self::stream::CoalescingWriter;
pub(in crate::ingest) use self::writer::STREAM_WRITER_BYTES;
pub(super) use self::writer::SegmentWriter;
use super::parts::{Part, PartList};
use super::{Column, Input, Kind};
use crate::Result;
use crate::base::MIB;
use crate::base::error::internal;
use crate::ingest::TextOptions;
use crate::ingest::archive::{self, Partition};
use crate::ingest::files::data_file::{DataFile, Location};
use crate::ingest::files::listing::ListedFile;
use crate::ingest::source::{Origin, Source};
use crate::ingest::text::inference::{CellCounts, Units};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};

/// The key in a field's metadata under which a segment stores the counts of its cells, as JSON.
pub(in crate::ingest) const CELL_COUNTS_KEY: &str = "arrowwood:census";
/// The size of the buffer through which a file is copied or checksummed.
const BUFFER_BYTES: usize = MIB / 4;

/// The stored counts of each column's cells. The list is empty unless `file` is a segment that was made from text.
pub(super) fn stored_cell_counts(file: &DataFile, schema: &Schema) -> Result<Vec<CellCounts>> {
    if !file.is_segment() {
        return Ok(Vec::new());
    }
    let stored = schema.fields().iter().map_while(|field| field.metadata().get(CELL_COUNTS_KEY));
    stored.map(|text| file.decode(|| serde_json::from_str(text))).collect()
}

/// The file extension of the segment that is made from `input`, and its `key=value` folders.
pub(super) fn format_of(input: &Input) -> (&'static str, Vec<Partition>) {
    let part = input.parts.first();
    let extension = match part {
        Part::Parquet(_) if is_copied_whole(input) => "parquet",
        Part::LibSvm(..) => "svm.zst",
        _ if stays_json(input) => "jsonl.zst",
        _ => "arrows",
    };
    (extension, part.file().map_or(Vec::new(), |file| file.partitions.clone()))
}

/// Whether every row and column of the input is in its file as it is to be read.
fn is_copied_whole(input: &Input) -> bool {
    input.tables.is_empty() && !input.is_filtered()
}

/// Whether `input` is stored as the JSON that it is, because an Arrow stream would hold every key in every row. Only text
/// that needs no option or record can be read back that way.
fn stays_json(input: &Input) -> bool {
    let plain = TextOptions {
        encoding: input.options.encoding,
        earlier: input.options.earlier.clone(),
        ..TextOptions::new()
    };
    let is_plain = |column: &Column| {
        let evidence = column.cell_counts().map(|counts| &counts.evidence);
        evidence.is_none_or(|it| it.units == Units::None && !it.has_comma && !it.has_ordered_date)
    };
    input.has_rare_keys
        // The pieces of a pipe are small, and must be stored in a form that can be merged.
        && input.parts.files().all(|file| file.continues.is_none())
        && *input.options == plain
        && plain.earlier.is_empty()
        && input.schema.columns().iter().filter(|column| column.kind != Kind::Text).all(is_plain)
}

/// The options for reading back a new segment. The user's missing markers are applied to text before it is stored.
/// Other formats are stored as they are, so finding one of those markers in them is an error.
pub(super) fn read_options(parts: &PartList, options: &TextOptions) -> TextOptions {
    let missing = if parts.first().is_text() { None } else { options.missing.clone() };
    TextOptions { missing, refuses_markers: true, ..TextOptions::new() }
}

/// A source for the segment at `path`, which is not yet part of its dataset. Messages call it `name`.
pub(super) fn staged_source(
    path: &Path,
    name: &str,
    folders: Vec<Partition>,
    options: TextOptions,
) -> Result<Source> {
    let found = ListedFile::new(name, 0, Location::Staged(path.into(), folders));
    let file = DataFile::new(found, &Arc::default())?.ok_or_else(|| internal("a segment is empty"))?;
    Ok(Source { origin: Origin::File(file.into()), options })
}

/// Checks each segment that will be read against the checksum in its dataset's manifest.
pub(super) fn verify_checksums(context: &Context, parts: &PartList) -> Result<()> {
    let mut segments = Vec::new();
    for file in parts.selected().filter_map(Part::file) {
        if let Location::Segment(snapshot, index) = &file.location {
            segments.push((file, &snapshot.manifest.segments[*index].checksum));
        }
    }
    if segments.is_empty() {
        return Ok(());
    }
    let verify = |(file, expected): (&Arc<DataFile>, &String)| {
        if archive::checksum_of(context, &file.disk_path())? != *expected {
            bail!(
                Data,
                "{} is damaged: its checksum is wrong; restore it from a copy, or append the rows to a new dataset",
                file.path.display()
            );
        }
        Ok(())
    };
    let footprint = Footprint { fixed: 0, per_item: BUFFER_BYTES };
    Pipeline::new(context, "verifying", footprint)?.run(segments.into_iter().map(Ok), verify, Ok)
}
