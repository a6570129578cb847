//! The unweighted summaries that a dataset keeps of each segment's columns.
//!
//! Summaries merge exactly, so those of all the segments can replace a pass over the rows. A segment's file has one
//! record for each column, and an [`Index`]. A record is a zstd frame of buckets, each of three little-endian numbers:
//! its distance from the previous bucket (`u32`), its width (`u32`) and its weight (`u64`).

mod drift;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

pub(crate) use self::drift::{Comparison, column_names, compare};
use super::memory::{self, DEFAULT_BUCKET_CAPACITY};
use super::summary::Summary;
use super::{Binning, PendingColumn, Sketcher};
use crate::base::buckets::{Bucket, Buckets};
use crate::base::locks::into_inner;
use crate::base::tally::Tally;
use crate::ingest::TableView;
use crate::ingest::archive::{RecordFile, RecordWriter, SUMMARY, Segment, Snapshot};
use crate::ingest::columns::nested::outer_names;
use crate::runtime::Context;
use crate::{Error, Params, Result};

const BUCKET_BYTES: usize = 2 * size_of::<u32>() + size_of::<u64>();
const ZSTD_LEVEL: i32 = 1;
/// A larger shift can come only from a damaged file. With this one, all 32-bit keys fit 1,024 buckets.
const MAX_SHIFT: u32 = 22;

/// The entry of each of a segment's columns by name, or `None` for a column that could not be read.
type Index = BTreeMap<String, Option<Entry>>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Entry {
    /// Where the column's record is in the file.
    offset: u64,
    /// The number of rows that have a value.
    present: u64,
    /// Whether the values are hashes of categories.
    #[serde(rename = "of_names")]
    is_categorical: bool,
    /// The number of low bits that the buckets drop.
    shift: u32,
}

/// A column whose stored summary is wanted.
pub(super) struct Column<'a> {
    pub name: &'a str,
    pub is_categorical: bool,
}

/// Summarizes every column of `view`, and writes a segment's file of summaries to `out`.
///
/// The file also lists the `unread` columns. `failed` turns an error of writing into the error to report.
pub(crate) fn write(
    context: &Context,
    view: Option<TableView<'_>>,
    unread: Vec<String>,
    out: impl Write,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    let mut records = RecordWriter::new(out);
    let mut index: Index = unread.into_iter().map(|name| (name, None)).collect();
    if let Some(view) = view {
        let binning = Binning::wanted(&Params::new(), None);
        let rows = view.table.rows();
        let sketcher =
            Sketcher { context, view, directions: &[], binning, rows, max_weight: 1.0, dataset: None };
        let column_bytes = memory::max_column_bytes(binning);
        let columns: Vec<usize> = (0..view.table.encoder.specs.len()).collect();
        for columns in columns.chunks((memory::batch_limit(context) / column_bytes).max(1)) {
            let batch: Vec<_> = columns.iter().copied().map(PendingColumn::new).collect();
            sketcher.summarize_rows(&batch, batch.len() * column_bytes)?;
            for PendingColumn { column, summary, .. } in batch {
                let spec = sketcher.spec(column);
                let Summary { numbers, present, .. } =
                    into_inner(summary).unwrap_or_else(|| sketcher.empty_summary());
                let (shift, buckets) = numbers.shift_and_buckets();
                let record = encode(&buckets).map_err(&failed)?;
                let offset = records.push(&record).map_err(&failed)?;
                let entry = Entry { offset, present, is_categorical: spec.id_part.is_some(), shift };
                index.insert(spec.name.clone(), Some(entry));
            }
        }
    }
    records.finish(&index).map_err(failed)
}

/// Merges the stored summaries of each column over `segments`.
///
/// A column gets `None` if some segment could not read it, or has it as the other of numeric and categorical.
pub(super) fn merged(
    context: &Context,
    snapshot: &Snapshot,
    segments: &[Segment],
    columns: &[Column<'_>],
) -> Result<Vec<Option<Summary>>> {
    let mut totals = vec![Some(Summary::new(DEFAULT_BUCKET_CAPACITY)); columns.len()];
    for segment in segments {
        context.check_cancelled()?;
        let (file, index) = open(snapshot, segment)?;
        for (column, total) in columns.iter().zip(&mut totals) {
            let Some(summary) = total else { continue };
            match index.get(column.name) {
                Some(Some(entry)) if entry.is_categorical == column.is_categorical || entry.present == 0 => {
                    summary.merge(&read(&file, *entry)?)
                }
                Some(_) => *total = None,
                // The column may be part of a list that could not be read when the summaries were written.
                None if outer_names(column.name).any(|list| matches!(index.get(list), Some(None))) => {
                    *total = None
                }
                // The segment lacks the column, so all its rows are missing.
                None => {}
            }
        }
    }
    Ok(totals)
}

fn open(snapshot: &Snapshot, segment: &Segment) -> Result<(RecordFile, Index)> {
    let file = RecordFile::open(&snapshot.archive.segment_file(segment, SUMMARY))?;
    let index = file.index()?;
    Ok((file, index))
}

fn encode(buckets: &[Bucket<u64>]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(buckets.len() * BUCKET_BYTES);
    let mut previous_max = 0;
    for &Bucket { min, max, weight } in buckets {
        bytes.extend((min - previous_max).to_le_bytes());
        bytes.extend((max - min).to_le_bytes());
        bytes.extend(weight.to_le_bytes());
        previous_max = max;
    }
    zstd::bulk::compress(&bytes, ZSTD_LEVEL)
}

fn read(file: &RecordFile, entry: Entry) -> Result<Summary> {
    let bytes = zstd::bulk::decompress(&file.record(entry.offset)?, DEFAULT_BUCKET_CAPACITY * BUCKET_BYTES)
        .map_err(|cause| file.damaged(cause))?;
    let buckets = bytes.as_chunks::<BUCKET_BYTES>().0.iter().scan(0u32, |previous_max, bytes| {
        let bits = u128::from_le_bytes(*bytes);
        let min = previous_max.wrapping_add(bits as u32);
        let max = min.wrapping_add((bits >> 32) as u32);
        *previous_max = max;
        Some(Bucket { min, max, weight: (bits >> 64) as u64 })
    });
    let numbers = Buckets::from_buckets(DEFAULT_BUCKET_CAPACITY, entry.shift.min(MAX_SHIFT), buckets);
    Ok(Summary { numbers: Tally::Counted(numbers), category_rows: Vec::new(), present: entry.present })
}
