//! Merging the workers' bucket summaries.

use super::Communicator;
use crate::Result;
use crate::base::buckets::{Bucket, Buckets};
use crate::base::error::internal;

impl<W: Copy + Default + std::ops::AddAssign + bytemuck::Pod> Buckets<W> {
    /// Merges into each of `summaries` the summary at the same position on every other worker.
    pub fn allreduce(communicator: &Communicator, mut summaries: Vec<&mut Self>) -> Result<()> {
        if communicator.is_alone() {
            return Ok(());
        }
        let mut message = Vec::new();
        summaries.iter().for_each(|buckets| buckets.encode(&mut message));
        communicator.allgather(&message, |rank, mut bytes| {
            if rank == communicator.rank() {
                return Ok(());
            }
            summaries.iter_mut().try_for_each(|buckets| buckets.merge_encoded(&mut bytes))
        })
    }

    /// Appends the shift and the number of buckets, followed by each bucket's bounds and weight.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let sorted = self.sorted();
        out.extend_from_slice(bytemuck::bytes_of(&[self.shift(), sorted.len() as u32]));
        for Bucket { min, max, weight } in sorted {
            out.extend_from_slice(bytemuck::bytes_of(&[min, max]));
            out.extend_from_slice(bytemuck::bytes_of(&weight));
        }
    }

    /// Merges in the summary that is [encoded](Self::encode) at the start of `bytes`, and moves past it.
    pub fn merge_encoded(&mut self, bytes: &mut &[u8]) -> Result<()> {
        let bucket_bytes = size_of::<[u32; 2]>() + size_of::<W>();
        let mut take = |len: usize| bytes.split_off(..len).ok_or_else(|| internal("a sketch is cut short"));
        let [shift, count]: [u32; 2] = bytemuck::pod_read_unaligned(take(8)?);
        let theirs = take(count as usize * bucket_bytes)?.chunks(bucket_bytes).map(|bytes| {
            let [min, max] = bytemuck::pod_read_unaligned::<[u32; 2]>(&bytes[..8]);
            Bucket { min, max, weight: bytemuck::pod_read_unaligned(&bytes[8..]) }
        });
        self.merge_buckets(shift, theirs);
        Ok(())
    }
}
