//! Turns sorted records into pages that end where groups end, and checks each group on the way.

use arrowwood_spill::{Reservation, Tier};

use super::record::{self, FieldReader};
use super::spanning::GroupKeys;
use super::{OUTPUT_COPIES, Sorter};
use crate::Result;
use crate::base::MAX_ROWS;
use crate::base::option_names::GROUP;
use crate::base::option_names::HALF_LIFE;
use crate::base::rows::GroupStats;
use crate::base::targets::{TargetLayout, group_mark};
use crate::stages::pages::Page;

/// Tells the reader of a message how its row numbers are counted.
const COUNTING: &str = "not counting rows that are held out or of weight zero";

/// The pages written so far. If the rows have no group ids, each row counts as a group.
pub(super) struct SortedPages<'a> {
    sorter: &'a Sorter<'a>,
    pages: Vec<Page>,
    groups: GroupStats,
    /// The records that are not yet in a page, and their number.
    pending: Vec<u8>,
    pending_rows: usize,
    /// Where the current group starts in `pending`, and its rows so far.
    group_start: usize,
    group_rows: usize,
    /// The memory for a group that is larger than a page.
    memory: Reservation,
}

impl<'a> SortedPages<'a> {
    pub fn new(sorter: &'a Sorter<'a>) -> Self {
        Self {
            sorter,
            pages: Vec::new(),
            groups: GroupStats::default(),
            pending: Vec::new(),
            pending_rows: 0,
            group_start: 0,
            group_rows: 0,
            memory: sorter.context.store.budget().empty_reservation(),
        }
    }

    /// Adds the next record in sorted order. If it starts a group, `keys` gets the group's key.
    pub fn push(&mut self, record: &[u8], keys: &mut GroupKeys<'_>) -> Result<()> {
        let Sorter { context, targets, page_rows, page_bytes, .. } = *self.sorter;
        let group = &self.pending[self.group_start..];
        if targets.groups == 0 || group.is_empty() || record::key(group) != record::key(record) {
            self.group_start = self.pending.len();
            self.group_rows = 0;
            self.groups.count += 1;
            self.groups.weight.add(record::weight(record, targets).into());
            keys.push(record::key(record), record::row_number(record))?;
        } else {
            check_same_weight(group, record, targets)?;
        }

        // A full page ends before the current group, which goes to the next page whole.
        if self.pending_rows >= page_rows && self.group_start > 0 {
            self.write_page(self.group_start)?;
            self.group_start = 0;
            self.pending_rows = self.group_rows;
        }
        self.pending.extend_from_slice(record);
        self.pending_rows += 1;
        self.group_rows += 1;

        self.groups.max_rows = self.groups.max_rows.max(self.group_rows);
        if self.groups.max_rows > MAX_ROWS {
            let row = record::row_number(&self.pending[self.group_start..]);
            bail!(
                Data,
                "the group of row {row} ({COUNTING}) has over {MAX_ROWS} rows, which is the most; check `{GROUP}`, or divide it"
            );
        }
        let beyond_a_page = OUTPUT_COPIES * self.pending.len().saturating_sub(page_bytes);
        if beyond_a_page > self.memory.bytes() {
            self.memory.absorb(context.store.reserve("the largest group", beyond_a_page)?);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(Vec<Page>, GroupStats)> {
        self.write_page(self.pending.len())?;
        Ok((Page::numbered(self.pages), self.groups))
    }

    /// Moves the first `len` bytes of pending records into a new page.
    fn write_page(&mut self, len: usize) -> Result<()> {
        let Sorter { context, layout, targets: old_layout, .. } = *self.sorter;
        context.check_cancelled()?;
        context.trim_if_near_budget();
        let mut records = Vec::new();
        let mut unread = &self.pending[..len];
        while !unread.is_empty() {
            let record = record::first(unread);
            records.push(record);
            unread = &unread[record.len()..];
        }

        let mut fields = FieldReader::new(&records);
        let mut targets = Vec::new();
        for _ in 0..old_layout.columns() - old_layout.groups {
            targets.extend(fields.next_column(Some(size_of::<f32>())));
        }
        let mut blocks = Vec::with_capacity(layout.blocks.len());
        for block in &layout.blocks {
            let size = if block.is_sparse() { None } else { Some(block.row_bytes) };
            blocks.push(context.store.put(Tier::Page, &fields.next_column(size), 1)?);
        }
        // In sorted pages, one column of group marks replaces the columns of the group id.
        if old_layout.groups > 0 {
            for group in records.chunk_by(|a, b| record::key(a) == record::key(b)) {
                let key = record::key(group[0]);
                targets.extend((0..group.len()).flat_map(|place| group_mark(key, place).to_ne_bytes()));
            }
        }
        self.pages.push(Page {
            rows: records.len(),
            first_row: 0,
            blocks,
            targets: context.store.put(Tier::Page, &targets, 1)?,
            target_layout: TargetLayout { groups: old_layout.groups.min(1), ..old_layout },
        });
        self.pending.drain(..len);
        Ok(())
    }
}

/// Refuses a row whose weight differs from that of the first row of its group.
fn check_same_weight(first_row: &[u8], row: &[u8], targets: TargetLayout) -> Result<()> {
    let first = record::weight(first_row, targets);
    let second = record::weight(row, targets);
    if first != second {
        let rows = format!("rows {} and {}", record::row_number(first_row), record::row_number(row));
        bail!(
            Data,
            "one group has rows of weight {first} and {second} ({rows}, {COUNTING}); give all the rows of a group the same weight, and under `{HALF_LIFE}` the same time"
        );
    }
    Ok(())
}
