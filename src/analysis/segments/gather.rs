//! Brings the rows of each segment together, by a distribution sort within the budget.
//!
//! A row is a *record* of 32-bit words: the rank of its segment, and then its targets. The segments are divided into
//! *ranges*, each of which is either one segment or small enough to sort in memory. So a row is stored twice, however
//! many segments there are.

use arrowwood_spill::{Blob, Tier};

use super::keys::Segments;
use crate::Result;
use crate::base::MIB;
use crate::runtime::Context;

/// The limits on the records that are sorted at once. More would not stay in the cache.
const MIN_SORTED_BYTES: usize = MIB / 16;
const MAX_SORTED_BYTES: usize = 8 * MIB;
/// Records that are being sorted are also held as they were read, by column, and as predictions, beside their order.
const SORTED_COPIES: usize = 6;
/// The limits on the records that a range collects before it stores them.
const MIN_BUFFER_BYTES: usize = 4096;
const MAX_BUFFER_BYTES: usize = MIB / 4;

/// Calls `each` with the rank of each segment in turn, and with the `columns` targets of its rows, one column after another.
/// A large segment takes several calls. `stored` has the ids of some rows' segments, with those rows' targets.
pub(super) fn for_each_segment(
    context: &Context,
    segments: &Segments,
    stored: Vec<(Blob, Blob)>,
    columns: usize,
    mut each: impl FnMut(usize, &[f32]) -> Result<()>,
) -> Result<()> {
    let width = 1 + columns;
    let record_bytes = width * size_of::<u32>();
    let sorted_bytes =
        (context.store.reservable() / 4 / SORTED_COPIES).clamp(MIN_SORTED_BYTES, MAX_SORTED_BYTES);
    let range_of_rank = divide(&segments.rows, (sorted_bytes / record_bytes) as u64);
    let ranges = distribute(context, segments, &range_of_rank, stored, width)?;

    let _memory = context
        .store
        .reserve("sorting by segment", SORTED_COPIES * (sorted_bytes + MAX_BUFFER_BYTES + record_bytes))?;
    let mut loaded = Vec::<u32>::new();
    for blobs in ranges {
        let last = blobs.len().saturating_sub(1);
        for (index, blob) in blobs.into_iter().enumerate() {
            context.check_cancelled()?;
            loaded.extend_from_slice(blob.read()?.typed_data());
            // Only a range of one segment can be larger than this.
            if index < last && size_of_val(&loaded[..]) <= sorted_bytes {
                continue;
            }
            let mut order =
                Vec::from_iter((0..).zip(loaded.chunks_exact(width)).map(|(row, record)| (record[0], row)));
            order.sort_unstable();
            for rows in order.chunk_by(|a, b| a.0 == b.0) {
                let loaded = &loaded;
                let column = |column| {
                    rows.iter().map(move |&(_, row): &(u32, u32)| {
                        f32::from_bits(loaded[row as usize * width + column])
                    })
                };
                each(rows[0].0 as usize, &Vec::from_iter((1..width).flat_map(column)))?;
            }
            loaded.clear();
        }
    }
    Ok(())
}

/// Gives consecutive segments, with so many `rows` each, to ranges of at most `max_rows`. A larger segment is a range by itself.
fn divide(rows: &[u64], max_rows: u64) -> Vec<u32> {
    let mut range = 0;
    let mut rows_in_range = 0;
    let mut range_of_rank = Vec::with_capacity(rows.len());
    for &rows in rows {
        if rows_in_range > 0 && rows_in_range + rows > max_rows {
            range += 1;
            rows_in_range = 0;
        }
        rows_in_range += rows;
        range_of_rank.push(range);
    }
    range_of_rank
}

/// Returns the records of each range.
fn distribute(
    context: &Context,
    segments: &Segments,
    range_of_rank: &[u32],
    stored: Vec<(Blob, Blob)>,
    width: usize,
) -> Result<Vec<Vec<Blob>>> {
    let blob_bytes = stored.iter().map(|(ids, targets)| ids.size() + targets.size()).fold(0, usize::max);
    let count = range_of_rank.last().map_or(0, |&last| last as usize + 1);
    let buffer_bytes =
        (context.store.reservable() / 4 / count.max(1)).clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
    let capacity = (buffer_bytes / size_of::<u32>()).next_multiple_of(width);
    let _memory =
        context.store.reserve("sorting by segment", count * capacity * size_of::<u32>() + blob_bytes)?;
    let mut buffers = Vec::from_iter((0..count).map(|_| Vec::<u32>::with_capacity(capacity)));
    let mut ranges = Vec::from_iter((0..count).map(|_| Vec::new()));
    let store = |buffer: &[u32]| context.store.put(Tier::Page, bytemuck::cast_slice(buffer), 1);
    for (ids, targets) in stored {
        context.check_cancelled()?;
        let (ids, targets) = (ids.read()?, targets.read()?);
        let (ids, targets) = (ids.typed_data::<u32>(), targets.typed_data::<u32>());
        for (row, &id) in ids.iter().enumerate() {
            let rank = segments.ranks[id as usize];
            let range = range_of_rank[rank as usize] as usize;
            let buffer = &mut buffers[range];
            buffer.push(rank);
            buffer.extend(targets[row..].iter().step_by(ids.len()));
            if buffer.len() == capacity {
                ranges[range].push(store(buffer)?);
                buffer.clear();
            }
        }
    }
    for (blobs, buffer) in ranges.iter_mut().zip(buffers).filter(|(_, buffer)| !buffer.is_empty()) {
        blobs.push(store(&buffer)?);
    }
    Ok(ranges)
}
