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
use crate::ingest::archive::Snapshot;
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

/// Writes some `rows` of the segments with these `indices`, which have one layout, as an Arrow stream.
pub(crate) fn copy_segments(
    context: &Context,
    snapshot: &Arc<Snapshot>,
    indices: Range<usize>,
    rows: Range<u64>,
    out: impl Write,
    write_error: &dyn Fn(io::Error) -> Error,
) -> Result<()> {
    let open =
        |index: usize| Input::open(context, Source::segments(snapshot, index..index + 1), ReadOrder::Given);
    let inputs = indices.map(open).collect::<Result<Vec<_>>>()?;
    let _memory = context
        .store
        .reserve("merging segments", inputs.iter().map(Input::copying_bytes).fold(0, usize::max))?;
    let schema = common_schema(&inputs)?;
    let projection =
        Projection::new(&Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())));
    let failed = |cause| match cause {
        ArrowError::IoError(_, cause) => write_error(cause),
        other => internal(&other.to_string()),
    };
    let mut writer = CoalescingWriter::new(out, schema.clone()).map_err(failed)?;
    let mut position = 0;
    for input in &inputs {
        verify_checksums(context, &input.parts)?;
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

/// The columns of all the `inputs`, in the order in which they first appear, with the counts of their cells added up.
fn common_schema(inputs: &[Input]) -> Result<SchemaRef> {
    let mut columns: Vec<(Field, Option<CellCounts>)> = Vec::new();
    let mut positions = foldhash::HashMap::default();
    let mut metadata = None;
    for (input, file) in inputs.iter().flat_map(|input| input.parts.files().map(move |file| (input, file))) {
        let schema = input.stored_schema()?.ok_or_else(|| internal("a segment of text was merged"))?;
        let mut counts = stored_cell_counts(file, &schema)?.into_iter();
        for field in schema.fields() {
            let position = *positions.entry(field.name().clone()).or_insert(columns.len());
            match (columns.get_mut(position), counts.next()) {
                (Some((_, Some(all))), Some(counts)) => all.merge(counts),
                (Some(_), _) => {}
                (None, counts) => columns.push(((**field).clone().with_nullable(true), counts)),
            }
        }
        metadata.get_or_insert_with(|| schema.metadata().clone());
    }
    let mut fields = Vec::new();
    for (mut field, counts) in columns {
        if let Some(counts) = counts {
            let json = serde_json::to_string(&counts).map_err(|cause| internal(&cause.to_string()))?;
            field.metadata_mut().insert(CELL_COUNTS_KEY, json);
        }
        fields.push(field);
    }
    Ok(Schema::new_with_metadata(fields, metadata.unwrap_or_default()).into())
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
