//! An external merge sort of pages' rows: by group, or else by the size of the label.
//!
//! It is stable, so its result does not depend on the budget. A page of it ends where a group does.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use arrow_buffer::Buffer;
use arrowwood_kernels::sum::ExactSum;
use arrowwood_spill::{Blob, Tier};
use rayon::slice::ParallelSliceMut;

use super::{MOST_ROWS, Page, TargetLayout};
use crate::Result;
use crate::context::{Context, MIB};

/// A record is a key, each block's codes, and each target but the group's id.
const KEY: usize = 12;
/// Runs are merged this many at a time.
const FAN_IN: usize = 14;

/// What the sort found out about the groups.
#[derive(Clone, Debug, Default)]
pub(crate) struct Groups {
    pub count: u64,
    /// The rows of the largest.
    pub largest: usize,
    /// The sum of their weights.
    pub weight: ExactSum,
}

/// Sorted records, in blobs that are dropped as they are read.
type Run = VecDeque<Blob>;

pub(crate) struct Sorter<'a> {
    context: &'a Context,
    strides: Vec<usize>,
    targets: TargetLayout,
    record: usize,
    /// The records that are sorted in memory at once.
    run_rows: usize,
    page_rows: usize,
}

impl<'a> Sorter<'a> {
    /// Sorts `pages`, of which there is at least one, into pages of `page_rows` rows or of one larger group.
    pub fn sort(context: &'a Context, pages: Vec<Page>, page_rows: usize) -> Result<(Vec<Page>, Groups)> {
        let (first, longest) = (&pages[0], pages.iter().map(|page| page.rows).fold(page_rows, usize::max));
        let (strides, targets): (Vec<_>, _) =
            (first.blocks.iter().map(|blob| blob.size() / first.rows).collect(), first.target_layout);
        let record = KEY + strides.iter().sum::<usize>() + 4 * (targets.columns() - targets.groups);
        let rows: usize = pages.iter().map(|page| page.rows).sum();
        let run_rows =
            ((context.store.reservable() / 4).min(256 * MIB) / (record + 16)).min(rows).max(FAN_IN + 2);
        let _memory = context.store.reserve("sorting", (run_rows * 9 / 8 + 3 * longest) * (record + 16))?;
        let sorter = Self { context, strides, targets, record, run_rows, page_rows };
        let mut runs = sorter.first_runs(pages)?;
        context.store.tidy(Tier::Page);
        while runs.len() > FAN_IN {
            let mut rest = runs.into_iter();
            let longer = std::iter::from_fn(|| {
                let some: Vec<Run> = rest.by_ref().take(FAN_IN).collect();
                (!some.is_empty()).then(|| sorter.write_run(|each| sorter.merge(some, each)))
            });
            runs = longer.collect::<Result<_>>()?;
        }
        let sorted = sorter.write_pages(runs);
        context.store.tidy(Tier::Raw);
        sorted
    }

    fn first_runs(&self, pages: Vec<Page>) -> Result<Vec<Run>> {
        let (mut runs, mut records, count) =
            (Vec::new(), Vec::with_capacity(self.run_rows * self.record), pages.len());
        for (done, page) in (1..).zip(pages) {
            self.context.check_cancelled()?;
            let (blocks, stored) =
                (page.blocks.iter().map(Blob::read).collect::<Result<Vec<_>, _>>()?, page.targets.read()?);
            let (kept, ids) = stored
                .typed_data::<f32>()
                .split_at((self.targets.columns() - self.targets.groups) * page.rows);
            for row in 0..page.rows {
                let key = match ids {
                    [] => kept[row].abs().to_bits().into(),
                    _ => ids[row..].iter().step_by(page.rows).fold(0, |key, &bits| key << 24 | bits as u128),
                };
                records.extend_from_slice(&key.to_be_bytes()[16 - KEY..]);
                blocks
                    .iter()
                    .zip(&self.strides)
                    .for_each(|(block, stride)| records.extend_from_slice(&block[row * stride..][..*stride]));
                kept[row..]
                    .iter()
                    .step_by(page.rows)
                    .for_each(|value| records.extend_from_slice(&value.to_ne_bytes()));
                if records.len() == self.run_rows * self.record || (done, row + 1) == (count, page.rows) {
                    runs.push(self.sorted_run(&records)?);
                    records.clear();
                }
            }
            self.context.progress("sorting", done as u64, Some(count as u64));
        }
        Ok(runs)
    }

    fn sorted_run(&self, records: &[u8]) -> Result<Run> {
        let mut order: Vec<u128> =
            (0..).zip(records.chunks_exact(self.record)).map(|(at, record)| key(record) << 32 | at).collect();
        self.context.pool().install(|| order.par_sort_unstable());
        self.write_run(|each| {
            order
                .iter()
                .try_for_each(|&entry| each(&records[entry as u32 as usize * self.record..][..self.record]))
        })
    }

    /// Stores the records that `fill` gives.
    fn write_run(&self, fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>) -> Result<Run> {
        let size = self.run_rows / (FAN_IN + 2) * self.record;
        let (mut run, mut chunk) = (Run::new(), Vec::with_capacity(size));
        let mut store = |chunk: &mut Vec<u8>| {
            run.push_back(self.context.store.put(Tier::Raw, chunk, 1)?);
            chunk.clear();
            self.context.check_cancelled()
        };
        fill(&mut |record| {
            if chunk.len() == size {
                store(&mut chunk)?;
            }
            chunk.extend_from_slice(record);
            Ok(())
        })?;
        store(&mut chunk).map(|()| run)
    }

    /// Gives `each` the records of all the runs in order; of equal ones, an earlier run's first.
    fn merge(&self, mut runs: Vec<Run>, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let next_chunk = |run: &mut Run| run.pop_front().map_or(Ok(Buffer::default()), |blob| blob.read());
        let mut chunks = runs.iter_mut().map(next_chunk).collect::<Result<Vec<_>, _>>()?;
        let mut heads: BinaryHeap<_> =
            chunks.iter().enumerate().map(|(run, chunk)| Reverse((key(chunk), run, 0))).collect();
        while let Some(Reverse((_, run, mut at))) = heads.pop() {
            each(&chunks[run][at..][..self.record])?;
            at += self.record;
            if at == chunks[run].len() {
                (chunks[run], at) = (next_chunk(&mut runs[run])?, 0);
            }
            heads.extend((at < chunks[run].len()).then(|| Reverse((key(&chunks[run][at..]), run, at))));
        }
        Ok(())
    }

    fn write_pages(&self, runs: Vec<Run>) -> Result<(Vec<Page>, Groups)> {
        let (mut pages, mut groups, grouped) = (Vec::new(), Groups::default(), self.targets.groups > 0);
        // The records that are not yet in a page, and where the last group starts among them.
        let (mut records, mut start, mut memory) =
            (Vec::<u8>::new(), 0, self.context.store.budget().nothing());
        let weight_at = KEY + self.strides.iter().sum::<usize>() + 4 * self.targets.labels;
        let weight = |record: &[u8]| {
            if self.targets.weighted { bytemuck::pod_read_unaligned(&record[weight_at..][..4]) } else { 1f32 }
        };
        self.merge(runs, &mut |record| {
            if !grouped || records.is_empty() || key(&records[start..]) != key(record) {
                (start, groups.count) = (records.len(), groups.count + 1);
                groups.weight.add(weight(record).into());
            } else if weight(&records[start..]) != weight(record) {
                let (first, second) = (weight(&records[start..]), weight(record));
                bail!(Data, "one group has rows of weight {first} and {second}; give all the rows of a group the same weight");
            }
            if records.len() >= self.page_rows * self.record && start > 0 {
                pages.push(self.page(&records[..start], pages.last())?);
                records.drain(..std::mem::take(&mut start));
            }
            records.extend_from_slice(record);
            groups.largest = groups.largest.max((records.len() - start) / self.record);
            if groups.largest > MOST_ROWS {
                bail!(Data, "a group has over {MOST_ROWS} rows, which is the most; check `--group`, or divide it");
            }
            let beyond_a_page = 3 * records.len().saturating_sub(self.page_rows * self.record);
            if beyond_a_page > memory.bytes() {
                memory.absorb(self.context.store.reserve("the largest group", beyond_a_page)?);
            }
            Ok(())
        })?;
        pages.push(self.page(&records, pages.last())?);
        Ok((pages, groups))
    }

    fn page(&self, records: &[u8], previous: Option<&Page>) -> Result<Page> {
        self.context.check_cancelled()?;
        let (rows, mut at) = (records.chunks_exact(self.record), KEY);
        let mut field = |size: usize| {
            at += size;
            rows.clone().flat_map(|record| &record[at - size..at]).copied().collect::<Vec<u8>>()
        };
        let put = |bytes: &[u8]| self.context.store.put(Tier::Page, bytes, 1);
        let blocks = self.strides.iter().map(|&stride| put(&field(stride))).collect::<Result<_, _>>()?;
        let mut targets: Vec<u8> =
            (self.targets.groups..self.targets.columns()).flat_map(|_| field(4)).collect();
        let target_layout = TargetLayout { groups: self.targets.groups.min(1), ..self.targets };
        let mut last = None;
        let begins = rows.clone().map(|record| f32::from(last.replace(key(record)) != Some(key(record))));
        targets.extend(begins.filter(|_| target_layout.groups > 0).flat_map(f32::to_ne_bytes));
        let first_row = previous.map_or(0, |page| page.first_row + page.rows as u64);
        Ok(Page { rows: rows.len(), first_row, blocks, targets: put(&targets)?, target_layout })
    }
}

fn key(record: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes[16 - KEY..].copy_from_slice(&record[..KEY]);
    u128::from_be_bytes(bytes)
}
