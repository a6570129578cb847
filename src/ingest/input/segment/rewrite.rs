//! Copying the stored rows of some segments into a new one, which merges or splits them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::{ArrowError, Field, Schema, SchemaRef};
use twox_hash::XxHash3_64;

use super::stream::CoalescingWriter;
use super::writer::STREAM_WRITER_BYTES;
use super::{CELL_COUNTS_KEY, stored_cell_counts, verify_checksums};
use crate::base::error::internal;
use crate::ingest::archive::{PARTS, RecordFile, Segment, Snapshot};
use crate::ingest::columns::nested::Projection;
use crate::ingest::formats::{ipc, parquet};
use crate::ingest::input::parts::Part;
use crate::ingest::morsel::record_batch;
use crate::ingest::text::inference::CellCounts;
use crate::ingest::{Input, ReadOrder, Source};
use crate::runtime::Context;
use crate::{Error, Result};

impl Input {
    /// The schema in which the input's one segment is stored, unless that is compressed text.
    fn stored_schema(&self) -> Result<Option<SchemaRef>> {
        Ok(match self.parts.first() {
            Part::Parquet(file) => Some(file.reader(0..0)?.schema().clone()),
            Part::Ipc(file) => Some(ipc::summarise(file)?.schema),
            _ => None,
        })
    }

    fn mergeable_schema(&self) -> Result<SchemaRef> {
        self.stored_schema()?.ok_or_else(|| internal("a segment of text was merged"))
    }

    /// A hash that is equal for the segments whose rows mean the same in one file, or `None` if this one must stay alone.
    ///
    /// Segments from text may have any columns, since a cell that is absent is missing. Others must have the same ones.
    pub fn segment_layout(&self) -> Result<Option<String>> {
        let Some(schema) = self.stored_schema()? else { return Ok(None) };
        // Joining ordered dictionaries could change their order.
        if schema.fields().iter().any(|field| field.dict_is_ordered() == Some(true)) {
            return Ok(None);
        }
        let mut layout = Vec::from_iter(self.parts.files().map(|file| format!("{:?}", file.partitions)));
        if !schema.fields().iter().all(|field| field.metadata().contains_key(CELL_COUNTS_KEY)) {
            layout.extend(schema.fields().iter().map(|field| {
                format!(
                    "{:?}",
                    (field.name(), field.data_type(), BTreeMap::from_iter(field.metadata().iter()))
                )
            }));
            // The schema's own metadata differs from file to file, so only its effects are compared.
            layout.extend(
                self.schema.columns().iter().map(|column| format!("{:?}", (column.status, column.kind))),
            );
        }
        Ok(Some(format!("{:016x}", XxHash3_64::oneshot(layout.join("\n").as_bytes()))))
    }

    /// The memory for reading all the columns of the input's one segment together.
    fn copying_bytes(&self) -> usize {
        let columns = self.schema.columns().iter().filter(|_| self.parts.first().is_parquet());
        let decoding =
            columns.map(|column| column.cost.reader + parquet::BATCH_ROWS * column.cost.decoded_row);
        decoding.sum::<usize>() + 2 * self.parts.max_batch_bytes + STREAM_WRITER_BYTES
    }
}

/// Some adjacent segments of one layout, opened for copying. Their *parts* are the segments that were appended.
pub(crate) struct SegmentRun<'a> {
    context: &'a Context,
    snapshot: &'a Snapshot,
    members: &'a [Segment],
    inputs: Vec<Input>,
}

impl<'a> SegmentRun<'a> {
    pub fn open(context: &'a Context, snapshot: &'a Arc<Snapshot>, indices: Range<usize>) -> Result<Self> {
        let open = |index: usize| {
            let input = Input::open(context, Source::segments(snapshot, index..index + 1), ReadOrder::Given)?;
            verify_checksums(context, &input.parts).map(|()| input)
        };
        let members = &snapshot.manifest.segments[indices.clone()];
        Ok(Self { context, snapshot, members, inputs: indices.map(open).collect::<Result<_>>()? })
    }

    /// Visits a record for each of the `parts`, which are counted from the run's first.
    ///
    /// The record of a part that was text has its columns and the counts of their cells. A merged segment keeps those, so
    /// that a part that is removed leaves no trace in the columns of the others.
    pub fn column_records(
        &self,
        parts: Range<usize>,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut positions = 0..;
        let mut visit_next = |record: &[u8]| {
            if positions.next().is_some_and(|at| parts.contains(&at)) { visit(record) } else { Ok(()) }
        };
        for (member, input) in self.members.iter().zip(&self.inputs) {
            let Some(merged) = &member.merged else {
                visit_next(&column_record(input)?)?;
                continue;
            };
            let file = RecordFile::open(&self.snapshot.archive.segment_file(member, PARTS))?;
            let mut offset = 0;
            for _ in 0..merged.count {
                let record = file.record(offset)?;
                offset = RecordFile::next_offset(offset, &record);
                visit_next(&record)?;
            }
        }
        Ok(())
    }

    /// The columns of some `parts`, in the order in which they first appear, with the counts of their cells added up.
    fn schema_of(&self, parts: Range<usize>) -> Result<SchemaRef> {
        let mut columns: Vec<(String, CellCounts)> = Vec::new();
        let mut positions = foldhash::HashMap::default();
        self.column_records(parts, |record| {
            let json = zstd::decode_all(record).map_err(unexpected)?;
            for (name, counts) in
                serde_json::from_slice::<Vec<(String, CellCounts)>>(&json).map_err(unexpected)?
            {
                let position = *positions.entry(name.clone()).or_insert(columns.len());
                match columns.get_mut(position) {
                    Some((_, all)) => all.merge(counts),
                    None => columns.push((name, counts)),
                }
            }
            Ok(())
        })?;
        let schemas = self.inputs.iter().map(Input::mergeable_schema).collect::<Result<Vec<_>>>()?;
        let nullable = |field: &Arc<Field>| (**field).clone().with_nullable(true);
        let mut fields = Vec::from_iter(schemas[0].fields().iter().map(nullable));
        if !columns.is_empty() {
            let stored = schemas.iter().flat_map(|schema| schema.fields()).map(|field| (field.name(), field));
            let stored = foldhash::HashMap::from_iter(stored);
            fields.clear();
            for (name, counts) in columns {
                let mut field =
                    nullable(stored.get(&name).ok_or_else(|| internal("a part's column is lost"))?);
                field
                    .metadata_mut()
                    .insert(CELL_COUNTS_KEY, serde_json::to_string(&counts).map_err(unexpected)?);
                fields.push(field);
            }
        }
        Ok(Schema::new_with_metadata(fields, schemas[0].metadata().clone()).into())
    }

    /// Writes some `parts`, which have these `rows`, as an Arrow stream.
    pub fn copy(
        &self,
        parts: Range<usize>,
        rows: Range<u64>,
        out: impl Write,
        write_error: &dyn Fn(io::Error) -> Error,
    ) -> Result<()> {
        let Self { context, inputs, .. } = self;
        let _memory = context
            .store
            .reserve("merging segments", inputs.iter().map(Input::copying_bytes).fold(0, usize::max))?;
        let schema = self.schema_of(parts)?;
        let projection =
            Projection::new(&Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())));
        let failed = |cause| match cause {
            ArrowError::IoError(_, cause) => write_error(cause),
            other => unexpected(other),
        };
        let mut writer = CoalescingWriter::new(out, schema.clone()).map_err(failed)?;
        let mut position = 0;
        for input in inputs {
            let batches: Box<dyn Iterator<Item = Result<RecordBatch>>> = match input.parts.first() {
                Part::Parquet(file) => Box::new(file.batches(&projection, parquet::BATCH_ROWS)?),
                Part::Ipc(file) => Box::new(ipc::read_file(file.clone(), &projection)?),
                _ => return Err(internal("a segment of text was merged")),
            };
            for batch in batches {
                context.check_cancelled()?;
                let batch = batch?;
                let end = position + batch.num_rows() as u64;
                let [first, last] =
                    [rows.start, rows.end].map(|row| (row.clamp(position, end) - position) as usize);
                if first < last {
                    writer.push(with_schema(&batch.slice(first, last - first), &schema)?).map_err(failed)?;
                }
                position = end;
            }
        }
        writer.finish().map_err(failed)
    }
}

/// The [record](SegmentRun::column_records) of a segment that has not been merged, as JSON compressed with zstd.
fn column_record(input: &Input) -> Result<Vec<u8>> {
    let schema = input.mergeable_schema()?;
    let mut columns = Vec::new();
    for file in input.parts.files() {
        columns
            .extend(schema.fields().iter().map(|field| field.name()).zip(stored_cell_counts(file, &schema)?));
    }
    zstd::bulk::compress(&serde_json::to_vec(&columns).map_err(unexpected)?, 1).map_err(unexpected)
}

fn unexpected(cause: impl ToString) -> Error {
    internal(&cause.to_string())
}

/// Gives a batch the columns of `schema`. Those that it lacks are null.
fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &Arc<Field>| {
        batch
            .column_by_name(field.name())
            .cloned()
            .unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
    };
    record_batch(schema.clone(), schema.fields().iter().map(column).collect(), batch.num_rows())
}
