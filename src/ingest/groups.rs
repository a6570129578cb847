//! Dividing a query's rows by the values of some columns, in one pass and within the budget.
//!
//! Rows wait in memory until they fill a share of the budget. Each group's then go to the spool as an Arrow stream of their own.

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_ipc::reader::StreamReader;
use arrow_schema::{DataType, SchemaRef};
use arrowwood_spill::Reservation;
use foldhash::HashMap;

use super::divide::not_stored;
use super::files::handle::FileHandle;
use super::files::pipe::Spool;
use super::input::{CoalescingWriter, STREAM_WRITER_BYTES, items_or_error};
use super::source::{NextBatch, Origin};
use crate::base::MIB;
use crate::base::error::{internal, quoted, suggestion};
use crate::runtime::Context;
use crate::{Result, Source};

const MAX_GROUPS: usize = 10_000;
const MAX_WAITING_BYTES: usize = 256 * MIB;
/// The memory for a group's entry, apart from its key.
const GROUP_BYTES: usize = 256;

/// A group's value in each column, as text.
pub(crate) type GroupKey = Vec<Option<String>>;

/// The positions of the rows that have each key.
pub(crate) fn rows_by_key(columns: &[ArrayRef]) -> Result<Vec<(GroupKey, Vec<u32>)>> {
    let texts = columns
        .iter()
        .map(|column| arrow_cast::cast(column, &DataType::Utf8View))
        .collect::<Result<Vec<_>, _>>();
    let texts = texts.map_err(|cause| {
        error!(Usage, "the rows cannot be partitioned: {cause}; name columns of plain values")
    })?;
    let texts = Vec::from_iter(texts.iter().map(|text| text.as_string_view()));
    let (mut groups, mut key) = (HashMap::<Vec<Option<&str>>, Vec<u32>>::default(), Vec::new());
    for row in 0..columns[0].len() {
        key.clear();
        key.extend(texts.iter().map(|text| arrow_array::Array::is_valid(text, row).then(|| text.value(row))));
        match groups.get_mut(&key) {
            Some(rows) => rows.push(row as u32),
            None => _ = groups.insert(key.clone(), vec![row as u32]),
        }
    }
    let owned = |key: Vec<Option<&str>>| {
        key.into_iter()
            .zip(columns)
            .map(|(text, column)| Some(shortest(text?, column.data_type()).into()))
            .collect()
    };
    Ok(groups.into_iter().map(|(key, rows)| (owned(key), rows)).collect())
}

/// The text of a value without what only its type adds, so that 1.0 has the key of 1, and midnight that of its date.
fn shortest<'a>(text: &'a str, data_type: &DataType) -> &'a str {
    match data_type {
        DataType::Dictionary(_, values) => shortest(text, values),
        DataType::Timestamp(..) | DataType::Date64 => {
            text.trim_end_matches('Z').trim_end_matches("T00:00:00")
        }
        _ if data_type.is_numeric() && text.contains('.') && !text.contains('e') => {
            text.trim_end_matches('0').trim_end_matches('.')
        }
        _ => text,
    }
}

#[derive(Default)]
struct Group {
    waiting: Vec<RecordBatch>,
    /// The offset in the spool of each of its streams.
    offsets: Vec<u64>,
}

impl Source {
    /// Runs a query, and returns a source for each group, in the order of their keys. The sources lack the `columns`.
    pub(crate) fn into_groups(
        self,
        context: &Context,
        columns: &[String],
    ) -> Result<(Vec<(GroupKey, Self)>, Reservation)> {
        let Origin::Query { schema, start, repeatable } = self.origin else {
            return Err(internal("files were partitioned"));
        };
        let position_of = |name: &String| {
            let advice = || suggestion(name, schema.fields().iter().map(|field| field.name().as_str()));
            schema.index_of(name).map_err(|_| {
                error!(Usage, "the query has no column {} to partition by; {}", quoted(name), advice())
            })
        };
        let keys = columns.iter().map(position_of).collect::<Result<Vec<_>>>()?;
        let others = Vec::from_iter((0..schema.fields().len()).filter(|index| !keys.contains(index)));
        let kept: SchemaRef = schema.project(&others).map_err(not_stored)?.into();

        let max_waiting_bytes = (context.allowance.available / 4).min(MAX_WAITING_BYTES);
        let _buffers =
            context.store.reserve("partitioning the rows", max_waiting_bytes + STREAM_WRITER_BYTES)?;
        let mut index_memory = context.store.budget().empty_reservation();
        let (mut groups, mut spool, mut waiting_bytes) =
            (BTreeMap::<GroupKey, Group>::new(), Spool::new(context)?, 0);
        let mut next_batch = start(context, repeatable)?;
        while let Some(batch) = next_batch(&context.stop_signal())? {
            let rows = batch.project(&others).map_err(not_stored)?;
            // The pieces of a batch of string views share its buffers.
            waiting_bytes += rows.get_array_memory_size();
            for (key, positions) in
                rows_by_key(&Vec::from_iter(keys.iter().map(|&index| batch.column(index).clone())))?
            {
                if !groups.contains_key(&key) {
                    let key_bytes: usize = key.iter().flatten().map(String::len).sum();
                    index_memory
                        .absorb(context.store.reserve("the list of partitions", GROUP_BYTES + key_bytes)?);
                }
                let piece = arrow_select::take::take_record_batch(&rows, &UInt32Array::from(positions))
                    .map_err(not_stored)?;
                waiting_bytes += GROUP_BYTES * piece.num_columns();
                groups.entry(key).or_default().waiting.push(piece);
            }
            if groups.len() > MAX_GROUPS {
                bail!(
                    Data,
                    "the rows have over {MAX_GROUPS} partitions; partition by fewer values, and make the others a feature"
                );
            } else if waiting_bytes >= max_waiting_bytes {
                waiting_bytes = 0;
                index_memory.absorb(flush(context, &mut groups, &kept, &mut spool)?);
            }
        }
        index_memory.absorb(flush(context, &mut groups, &kept, &mut spool)?);
        let bytes = spool.finish()?;
        let source_of = |offsets| {
            let next_batch = read_back(bytes.clone(), offsets);
            Self::query(kept.clone(), Box::new(|_, _| Ok(next_batch)))
        };
        Ok((groups.into_iter().map(|(key, group)| (key, source_of(group.offsets))).collect(), index_memory))
    }
}

/// Spools the waiting rows, and returns the memory for their offsets.
fn flush(
    context: &Context,
    groups: &mut BTreeMap<GroupKey, Group>,
    schema: &SchemaRef,
    spool: &mut Spool<'_>,
) -> Result<Reservation> {
    let mut count = 0;
    for group in groups.values_mut().filter(|group| !group.waiting.is_empty()) {
        group.offsets.push(spool.position());
        let mut writer = CoalescingWriter::new(&mut *spool, Arc::clone(schema)).map_err(not_stored)?;
        std::mem::take(&mut group.waiting)
            .into_iter()
            .try_for_each(|piece| writer.push(piece))
            .map_err(not_stored)?;
        writer.finish().map_err(not_stored)?;
        count += 1;
    }
    Ok(context.store.reserve("the list of partitions", 2 * count * size_of::<u64>())?)
}

fn read_back(bytes: FileHandle, offsets: Vec<u64>) -> NextBatch {
    let open = move |offset| {
        let mut bytes = bytes.clone();
        bytes.seek(SeekFrom::Start(offset))?;
        StreamReader::try_new_buffered(bytes, None)
            .map(|batches| batches.map(|batch| batch.map_err(not_stored)))
    };
    let mut batches =
        offsets.into_iter().flat_map(move |offset| items_or_error(open(offset).map_err(not_stored)));
    Box::new(move |_| batches.next().transpose())
}
