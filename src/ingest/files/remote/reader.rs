//! Reading a remote object by ranges, and checking that every read sees the same version of it.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use twox_hash::XxHash3_64;

use super::request::{CHANGED, block_on};
use crate::Cancel;
use crate::base::locks::lock;
use crate::ingest::files::handle::ReadAt;

/// Each request fetches this much beyond what was asked for. In Parquet those bytes hold the next page's header, which
/// would otherwise take a request of its own.
const READ_AHEAD_BYTES: u64 = 16 << 10;
/// The number of requests whose last bytes a reader keeps.
const CACHED_READS: usize = 16;

/// One version of an object.
pub(in crate::ingest) struct RemoteObject {
    /// The whole address, including any login and query. No message may show it.
    pub address: String,
    pub(super) store: Arc<dyn ObjectStore>,
    /// The size and the version that the server gave when the object was listed.
    pub(super) meta: ObjectMeta,
    /// `None` in a bucket, where the ETag always changes with the contents.
    pub(super) hashes: Option<BlockHashes>,
    pub cancel: Cancel,
}

impl RemoteObject {
    pub fn size(&self) -> u64 {
        self.meta.size
    }

    /// The memory for the hashes that detect a change in the object's contents.
    pub fn hash_bytes(&self) -> usize {
        self.hashes.as_ref().map_or(0, |hashes| hashes.bytes(self.size()))
    }

    fn is_same_version(&self, reply: &ObjectMeta) -> bool {
        // Servers that compress mark the same tag as weak in some replies.
        let tag =
            |meta: &ObjectMeta| meta.e_tag.as_deref().map(|tag| tag.trim_start_matches("W/").to_owned());
        if reply.size != self.meta.size {
            return false;
        }
        match tag(&self.meta) {
            Some(first_tag) => tag(reply) == Some(first_tag),
            // Only a web server's time is compared, because S3 lists times more precisely than it sends them.
            None => self.hashes.is_none() || reply.last_modified == self.meta.last_modified,
        }
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<bytes::Bytes> {
        // A weak tag never passes `If-Match`.
        let if_match = self.meta.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        let options = GetOptions { range: Some(range.clone().into()), if_match, ..GetOptions::default() };
        let store = self.store.clone();
        let key = self.meta.location.clone();
        let (meta, bytes) = block_on(&self.cancel, async move {
            let reply = store.get_opts(&key, options).await?;
            Ok((reply.meta.clone(), reply.bytes().await?))
        })?;
        let is_unchanged = self.is_same_version(&meta)
            && bytes.len() as u64 == range.end - range.start
            && self.hashes.as_ref().is_none_or(|hashes| hashes.record_and_compare(range.start, &bytes));
        if is_unchanged { Ok(bytes) } else { Err(io::Error::other(CHANGED)) }
    }
}

/// A hash of each block that has been read. A web server's ETag may be absent, or made of the size and the time,
/// so only the bytes show that every pass has read the same rows.
pub(super) struct BlockHashes {
    block_bytes: u64,
    /// The hashes in groups of consecutive blocks. A group is allocated when one of its blocks is first read, and zero
    /// marks a block that has not been.
    groups: Mutex<HashMap<u64, Box<[u32; Self::BLOCKS_PER_GROUP]>>>,
}

impl BlockHashes {
    const BLOCKS_PER_GROUP: usize = 128;

    /// The memory for a group's entry in the map, and for its allocation's header.
    const GROUP_OVERHEAD_BYTES: usize = 64;

    /// Aims at 1,024 blocks of 4 to 64 KiB. Larger blocks need fewer hashes, but make each request longer.
    pub fn new(object_size: u64) -> Self {
        Self { block_bytes: (object_size >> 10).clamp(4 << 10, 64 << 10), groups: Mutex::default() }
    }

    fn bytes(&self, object_size: u64) -> usize {
        let groups = object_size.div_ceil(self.block_bytes * Self::BLOCKS_PER_GROUP as u64) as usize;
        groups * (size_of::<u32>() * Self::BLOCKS_PER_GROUP + Self::GROUP_OVERHEAD_BYTES)
    }

    /// Records the blocks of `bytes`, which start at `offset`. Returns `false` if a block differs from an earlier read.
    fn record_and_compare(&self, offset: u64, bytes: &[u8]) -> bool {
        let mut groups = lock(&self.groups);
        for (number, block) in (offset / self.block_bytes..).zip(bytes.chunks(self.block_bytes as usize)) {
            let group = groups
                .entry(number / Self::BLOCKS_PER_GROUP as u64)
                .or_insert_with(|| Box::new([0; Self::BLOCKS_PER_GROUP]));
            let hash = (XxHash3_64::oneshot(block) as u32).max(1);
            let earlier = &mut group[number as usize % Self::BLOCKS_PER_GROUP];
            if *earlier == 0 {
                *earlier = hash;
            } else if *earlier != hash {
                return false;
            }
        }
        true
    }
}

/// An open object.
pub(in crate::ingest::files) struct RangeReader {
    object: Arc<RemoteObject>,
    /// The last bytes of the latest requests, the newest first.
    cache: Mutex<VecDeque<CachedRange>>,
}

struct CachedRange {
    start: u64,
    bytes: Vec<u8>,
}

impl CachedRange {
    fn get(&self, offset: u64, len: usize) -> Option<&[u8]> {
        self.bytes.get(offset.checked_sub(self.start)? as usize..)?.get(..len)
    }
}

impl RangeReader {
    pub fn new(object: Arc<RemoteObject>) -> Self {
        Self { object, cache: Mutex::default() }
    }
}

impl ReadAt for RangeReader {
    fn fill(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        if let Some(cached) = lock(&self.cache).iter().find_map(|range| range.get(offset, bytes.len())) {
            bytes.copy_from_slice(cached);
            return Ok(());
        }
        // The request is widened to whole blocks, so that their hashes can be compared.
        let block = self.object.hashes.as_ref().map_or(1, |hashes| hashes.block_bytes);
        let start = offset - offset % block;
        let end =
            (offset + bytes.len() as u64 + READ_AHEAD_BYTES).next_multiple_of(block).min(self.object.size());
        let fetched = self.object.fetch(start..end)?;
        bytes.copy_from_slice(&fetched[(offset - start) as usize..][..bytes.len()]);

        let tail_start = end.saturating_sub(2 * READ_AHEAD_BYTES + block).max(start);
        let tail =
            CachedRange { start: tail_start, bytes: fetched[(tail_start - start) as usize..].to_vec() };
        let mut cache = lock(&self.cache);
        cache.truncate(CACHED_READS - 1);
        cache.push_front(tail);
        Ok(())
    }
}
