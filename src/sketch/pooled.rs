//! Merging the workers' summaries. They merge exactly, so every worker then has one machine's.

use super::{Buckets, Pending, Sketcher, Summary};
use crate::Result;
use crate::context::{Context, MIB, lock};
use crate::error::internal;
use crate::ingest::View;

impl Sketcher<'_> {
    pub(super) fn pool(&self, context: &Context, view: View<'_>, mut batch: &[Pending]) -> Result<()> {
        let team = context.team();
        while !batch.is_empty() && !team.is_alone() {
            let sizes = batch.iter().scan(0, |bytes, pending| {
                *bytes += self.bytes_of(view, pending.column);
                Some(*bytes)
            });
            let some;
            (some, batch) = batch.split_at(sizes.take_while(|&bytes| bytes <= 4 * MIB).count().max(1));
            let mut own: Vec<Summary> = some
                .iter()
                .map(|pending| lock(&pending.summary).take().unwrap_or_else(|| self.empty()))
                .collect();
            let mut present: Vec<i64> = own.iter().map(|summary| summary.present as i64).collect();
            team.sum(&mut present)?;
            Buckets::pool(team, own.iter_mut().map(|summary| &mut summary.numbers).collect())?;
            for ((pending, mut summary), present) in some.iter().zip(own).zip(present) {
                if let Some(dictionary) = &view.table.encoder.specs[pending.column].dictionary {
                    dictionary.pool(
                        context,
                        &view.table.encoder.specs[pending.column].name,
                        &mut summary.ids,
                    )?;
                }
                *lock(&pending.summary) = Some(Summary { present: present as u64, ..summary });
            }
        }
        Ok(())
    }
}

impl<W: Copy + Default + std::ops::AddAssign + bytemuck::Pod> Buckets<W> {
    /// Adds to each of `all` its twins on the other workers.
    pub fn pool(team: &crate::collective::Team, mut all: Vec<&mut Self>) -> Result<()> {
        if team.is_alone() {
            return Ok(());
        }
        // Each is its shift and its count, and then each bucket's bounds and weight.
        let mut own = Vec::new();
        for buckets in &all {
            let sorted = buckets.sorted();
            own.extend_from_slice(bytemuck::bytes_of(&[buckets.shift(), sorted.len() as u32]));
            for super::Bucket { min, max, weight } in sorted {
                own.extend_from_slice(bytemuck::bytes_of(&[min, max]));
                own.extend_from_slice(bytemuck::bytes_of(&weight));
            }
        }
        team.share(&own, |rank, mut bytes| {
            for buckets in all.iter_mut().filter(|_| rank != team.rank()) {
                let mut take = |len: usize| {
                    bytes.split_off(..len).ok_or_else(|| internal("a worker's sketch is cut short"))
                };
                let [shift, count]: [u32; 2] = bytemuck::pod_read_unaligned(take(8)?);
                let theirs =
                    take(count as usize * (8 + size_of::<W>()))?.chunks(8 + size_of::<W>()).map(|bytes| {
                        let [min, max] = bytemuck::pod_read_unaligned::<[u32; 2]>(&bytes[..8]);
                        super::Bucket { min, max, weight: bytemuck::pod_read_unaligned(&bytes[8..]) }
                    });
                buckets.absorb(shift, theirs);
            }
            Ok(())
        })
    }
}
