//! Listing the rows of chosen nodes.
//!
//! The caller gives each chosen node a group number. While rows are being sorted, each is an entry: a `u32`
//! with the group in its high half and the row in its low half.

use super::Position;
use crate::Simd;

/// In a table of each node's group, this marks a node whose rows are not listed.
pub const NO_GROUP: u16 = u16::MAX;

/// The rows of each group, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowLists {
    rows: Vec<u16>,
    /// Where each group's rows start, and then where the last group's end.
    bounds: Vec<u32>,
}

impl RowLists {
    /// The rows of `group`.
    pub fn rows(&self, group: usize) -> &[u16] {
        &self.rows[self.bounds[group] as usize..self.bounds[group + 1] as usize]
    }
}

/// How far a SIMD selection got. The scalar loop finishes the last few rows.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(super) struct Progress {
    pub rows_read: usize,
    pub entries_written: usize,
}

/// Selects the rows whose node is in one of `groups` groups. `scratch` is reusable memory, which grows to 8
/// bytes a row.
pub fn group<'a, P: Position>(
    simd: Simd,
    positions: &[P],
    group_of_node: &[u16],
    groups: usize,
    scratch: &'a mut Vec<u32>,
) -> SelectedRows<'a> {
    assert!(positions.len() <= 1 << 16);
    scratch.resize(scratch.len().max(2 * (positions.len() + 16)), 0);
    let mut selected = SelectedRows { entries: scratch, count: 0, groups };
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if let Some(progress) = super::avx512::select(simd, positions, group_of_node, groups, selected.entries)
        .or_else(|| super::avx2::select(simd, positions, group_of_node, groups, selected.entries))
    {
        done = progress.rows_read;
        selected.count = progress.entries_written;
    }
    #[cfg(target_arch = "aarch64")]
    if let Some(progress) = super::neon::select(positions, group_of_node, groups, selected.entries) {
        done = progress.rows_read;
        selected.count = progress.entries_written;
    }
    for (row, position) in (done as u32..).zip(&positions[done..]) {
        let group = group_of_node[position.index()];
        // The entry is always written, and is kept only if the count advances. This avoids an unpredictable
        // branch.
        selected.entries[selected.count] = u32::from(group) << 16 | row;
        selected.count += usize::from(group != NO_GROUP);
    }
    let _ = simd;
    selected
}

/// The entries of the rows that are in some group, in row order.
pub struct SelectedRows<'a> {
    /// The entries, followed by at least as much spare space for sorting them.
    entries: &'a mut [u32],
    count: usize,
    groups: usize,
}

impl SelectedRows<'_> {
    /// The number of selected rows.
    pub fn count(&self) -> usize {
        self.count
    }

    pub(super) fn entries(&self) -> &[u32] {
        &self.entries[..self.count]
    }

    /// Where each group's rows would start if they were sorted, and then where the last group's would end.
    pub(super) fn bounds(&self) -> Vec<u32> {
        if self.groups == 1 {
            return vec![0, self.count as u32];
        }
        // With four counters for each group, neighbouring rows of one group seldom wait for each other's
        // increment.
        let mut counters = vec![[0u32; 4]; self.groups];
        let (fours, rest) = self.entries().as_chunks::<4>();
        let mut count_entries = |entries: &[u32]| {
            for (at, entry) in entries.iter().enumerate() {
                counters[(entry >> 16) as usize][at] += 1;
            }
        };
        for four in fours {
            count_entries(four);
        }
        count_entries(rest);
        let ends = counters.iter().scan(0, |end, counters| {
            *end += counters.iter().sum::<u32>();
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }

    /// Sorts the rows by group. Uses a SIMD radix sort for a few groups, and otherwise a counting sort.
    pub fn lists(self, simd: Simd) -> RowLists {
        let is_sorted = self.groups == 1;
        #[cfg(target_arch = "x86_64")]
        let is_sorted = is_sorted
            || super::avx512::sort(simd, self.entries, self.count, self.groups)
            || super::avx2::sort(simd, self.entries, self.count, self.groups);
        let _ = simd;
        let selected = self.entries();
        if is_sorted {
            let start =
                |group: usize| selected.partition_point(|entry| ((entry >> 16) as usize) < group) as u32;
            let rows = selected.iter().map(|&entry| entry as u16).collect();
            return RowLists { rows, bounds: (0..=self.groups).map(start).collect() };
        }
        let bounds = self.bounds();
        let mut rows = vec![0; self.count];
        let mut next = bounds.clone();
        for &entry in selected {
            let next = &mut next[(entry >> 16) as usize];
            rows[*next as usize] = entry as u16;
            *next += 1;
        }
        RowLists { rows, bounds }
    }
}

/// The scalar twin of [`group`] followed by [`SelectedRows::lists`].
pub fn group_scalar<P: Position>(positions: &[P], group_of_node: &[u16], groups: usize) -> RowLists {
    let mut lists = vec![Vec::new(); groups];
    for (row, position) in positions.iter().enumerate() {
        if let Some(list) = lists.get_mut(usize::from(group_of_node[position.index()])) {
            list.push(row as u16);
        }
    }
    let mut bounds = vec![0];
    for list in &lists {
        bounds.push(bounds[bounds.len() - 1] + list.len() as u32);
    }
    RowLists { rows: lists.concat(), bounds }
}
