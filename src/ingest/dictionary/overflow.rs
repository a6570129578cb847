//! What becomes of the categories that a full dictionary does not take.
//!
//! Their cells are encoded as *marks*, which are negative, so that no id is one. A row that can be decoded again has its
//! category's *fingerprint* as its mark, which is enough to count the category. A row that is spooled would lose its text,
//! so that goes to an [`OverflowLog`], and the mark is its *ticket* there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrowwood_spill::{Blob, Reservation, Store, Tier};

use crate::Result;
use crate::base::error::internal;
use crate::runtime::Context;

/// A mark holds this many bits, and is then still a normal float.
const MARK_BITS: u32 = 30;
const MARK_MASK: u32 = (1 << MARK_BITS) - 1;
/// The bits of the mark that holds 0.
const FIRST_MARK: u32 = (-f32::MIN_POSITIVE).to_bits();

/// The dictionaries of a job's features grow freely until together they take this part of its budget.
const BUDGET_DIVISOR: usize = 4;
/// A dictionary of fewer categories goes on growing, because it is not what has used up that memory.
const MIN_FULL_CATEGORIES: usize = 1024;

/// The log stores its text in blobs of about this size.
const CHUNK_BYTES: usize = 256 << 10;

/// A hash of a category that fits a mark. Different categories may share one.
pub(super) fn fingerprint(category: &str) -> u32 {
    twox_hash::XxHash3_64::oneshot(category.as_bytes()) as u32 & MARK_MASK
}

/// The mark that holds the low bits of `number`.
pub(super) fn mark(number: u32) -> f32 {
    f32::from_bits(FIRST_MARK + (number & MARK_MASK))
}

/// The number that `value` holds, or `None` if it is an id or missing.
pub(crate) fn number_in_mark(value: f32) -> Option<u32> {
    (value < 0.0).then(|| value.to_bits() - FIRST_MARK)
}

/// Says when a feature's dictionary is full. That decides how its categories are counted, and never which are kept, so it
/// may follow the budget.
#[derive(Clone, Debug)]
pub(crate) struct DictionaryLimit {
    max_categories: usize,
    max_shared_bytes: usize,
    /// The memory of all the dictionaries that have this limit.
    shared_bytes: Arc<AtomicUsize>,
}

impl DictionaryLimit {
    pub fn new(context: &Context, max_categories: usize) -> Self {
        let max_shared_bytes = context.allowance.available / BUDGET_DIVISOR;
        Self { max_categories, max_shared_bytes, shared_bytes: Arc::default() }
    }

    /// Whether a dictionary of so many `categories` may take another, which needs `bytes`. If so, those are counted.
    pub(super) fn try_add(&self, categories: usize, bytes: usize) -> bool {
        let has_memory =
            categories < MIN_FULL_CATEGORIES || self.shared_bytes.load(Relaxed) < self.max_shared_bytes;
        let has_room = has_memory && categories < self.max_categories;
        if has_room {
            self.shared_bytes.fetch_add(bytes, Relaxed);
        }
        has_room
    }
}

/// The text of the spooled cells that have tickets, in the order of those.
#[derive(Debug)]
pub(super) struct OverflowLog {
    store: Store,
    chunks: Vec<Chunk>,
    /// The entries that are not in a chunk yet. Each is its length as a `u32`, and then its text.
    pending: Vec<u8>,
    /// The number of entries, including the pending ones.
    len: u64,
    memory: Reservation,
}

#[derive(Debug)]
struct Chunk {
    blob: Blob,
    /// The number of entries in this chunk and the earlier ones.
    end: u64,
}

impl OverflowLog {
    pub fn new(store: &Store) -> Result<Self> {
        // The pending entries are in a vector, which may have twice the capacity that it uses.
        let memory = store.reserve("the list of categories", 2 * CHUNK_BYTES)?;
        Ok(Self { store: store.clone(), chunks: Vec::new(), pending: Vec::new(), len: 0, memory })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Adds a category, and returns its ticket.
    pub fn push(&mut self, category: &str) -> Result<f32> {
        let ticket = mark(self.len as u32);
        self.pending.extend((category.len() as u32).to_le_bytes());
        self.pending.extend(category.as_bytes());
        self.len += 1;
        if self.pending.len() >= CHUNK_BYTES {
            self.flush()?;
        }
        Ok(ticket)
    }

    /// Stores the pending entries, which cannot be read until then.
    pub fn flush(&mut self) -> Result<()> {
        let pending = std::mem::take(&mut self.pending);
        if !pending.is_empty() {
            self.memory.absorb(self.store.reserve("the list of categories", 2 * size_of::<Chunk>())?);
            self.chunks.push(Chunk { blob: self.store.put(Tier::Raw, &pending, 1)?, end: self.len });
        }
        Ok(())
    }

    /// Returns `values` with each ticket replaced by what `encode` makes of its category. `encode` gets many categories
    /// at a time. The log had `len` entries soon after the values were encoded, which supplies a ticket's high bits.
    pub fn redeem(
        &self,
        values: &[f32],
        len: u64,
        mut encode: impl FnMut(Vec<&str>, &mut [f32]) -> Result<()>,
    ) -> Result<Vec<f32>> {
        let entry_of = |value: f32| {
            let later_entries = (len as u32).wrapping_sub(number_in_mark(value)? + 1) & MARK_MASK;
            Some(len - 1 - u64::from(later_entries))
        };
        let chunk_of = |entry: u64| self.chunks.partition_point(|chunk| chunk.end <= entry);
        let entries = values.iter().filter_map(|&value| entry_of(value));
        let Some((first, last)) = entries.clone().min().zip(entries.max()) else { return Ok(values.into()) };
        let chunks = chunk_of(first)..=chunk_of(last);
        let start = chunks.start().checked_sub(1).map_or(0, |before| self.chunks[before].end);
        let count = (self.chunks[*chunks.end()].end - start) as usize;

        // A chunk's shortest entries take five bytes, and each becomes some sixty while it is encoded.
        let bytes = size_of::<f32>() * (count + values.len()) + 13 * CHUNK_BYTES;
        let _memory = self.store.reserve("the list of categories", bytes)?;
        let mut encoded = Vec::with_capacity(count);
        for chunk in &self.chunks[chunks] {
            let bytes = chunk.blob.read()?;
            let categories = entries_in(&bytes).ok_or_else(|| internal("a logged category is damaged"))?;
            let done = encoded.len();
            encoded.resize(done + categories.len(), f32::NAN);
            encode(categories, &mut encoded[done..])?;
        }
        let redeemed =
            |&value: &f32| entry_of(value).map_or(value, |entry| encoded[(entry - start) as usize]);
        Ok(values.iter().map(redeemed).collect())
    }
}

fn entries_in(mut bytes: &[u8]) -> Option<Vec<&str>> {
    let mut entries = Vec::new();
    while let Some((len, rest)) = bytes.split_first_chunk() {
        let text;
        (text, bytes) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        entries.push(str::from_utf8(text).ok()?);
    }
    Some(entries)
}

#[cfg(test)]
mod tests {
    use arrowwood_spill::Budget;

    use super::*;

    #[test]
    fn tickets_find_their_text_after_their_numbers_have_wrapped() {
        let store = Store::new(Budget::new(64 << 20), vec![std::env::temp_dir()]);
        let mut log = OverflowLog::new(&store).unwrap();
        log.len = (3 << MARK_BITS) - 50_000;
        log.chunks.push(Chunk { blob: store.put(Tier::Raw, &[0], 1).unwrap(), end: log.len });
        let mut values = Vec::from_iter((0..100_000).map(|number| log.push(&number.to_string()).unwrap()));
        values.push(7.0);
        log.flush().unwrap();
        let parse = |categories: Vec<&str>, out: &mut [f32]| {
            out.iter_mut().zip(categories).for_each(|(out, category)| *out = category.parse().unwrap());
            Ok(())
        };
        let expected = Vec::from_iter((40_000..100_000).chain([7]).map(|number| number as f32));
        assert_eq!(log.redeem(&values[40_000..], log.len(), parse).unwrap(), expected);
    }
}
