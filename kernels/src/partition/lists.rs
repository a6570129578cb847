//! Listing the rows of chosen nodes.

use super::Position;
use crate::Simd;

/// In a table of groups, marks a node whose rows are not wanted.
pub const NO_GROUP: u16 = u16::MAX;

/// The rows of some nodes, each node's in ascending order.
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

/// Finds the rows of `groups` groups, given each node's group. `scratch` is reused memory, of up to 8 bytes a row.
pub fn group<'a, P: Position>(
    simd: Simd,
    positions: &[P],
    group_of_node: &[u16],
    groups: usize,
    scratch: &'a mut Vec<u32>,
) -> Wanted<'a> {
    assert!(positions.len() <= 1 << 16);
    scratch.resize(scratch.len().max(2 * (positions.len() + 16)), 0);
    let mut wanted = Wanted { entries: scratch, count: 0, groups };
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if let Some(found) = super::avx512::wanted(simd, positions, group_of_node, groups, wanted.entries)
        .or_else(|| super::avx2::wanted(simd, positions, group_of_node, groups, wanted.entries))
    {
        (done, wanted.count) = found;
    }
    for (row, position) in (done as u32..).zip(&positions[done..]) {
        let group = group_of_node[position.index()];
        wanted.entries[wanted.count] = u32::from(group) << 16 | row;
        wanted.count += usize::from(group != NO_GROUP);
    }
    let _ = simd;
    wanted
}

/// The rows that are in some group, in ascending order, each under its group's number.
pub struct Wanted<'a> {
    /// With room to sort them.
    entries: &'a mut [u32],
    count: usize,
    groups: usize,
}

impl Wanted<'_> {
    /// How many there are.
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
        // With four tallies, rows of one group seldom wait for each other.
        let mut tallies = vec![[0u32; 4]; self.groups];
        let (fours, rest) = self.entries().as_chunks::<4>();
        let mut tally = |entries: &[u32]| {
            (0..).zip(entries).for_each(|(at, entry): (usize, _)| tallies[(entry >> 16) as usize][at] += 1);
        };
        fours.iter().for_each(|four| tally(four));
        tally(rest);
        let ends = tallies.iter().scan(0, |end, tallies| {
            *end += tallies.iter().sum::<u32>();
            Some(*end)
        });
        [0].into_iter().chain(ends).collect()
    }

    /// Sorts them by group.
    pub fn lists(self, simd: Simd) -> RowLists {
        let is_sorted = self.groups == 1;
        #[cfg(target_arch = "x86_64")]
        let is_sorted = is_sorted
            || super::avx512::sort(simd, self.entries, self.count, self.groups)
            || super::avx2::sort(simd, self.entries, self.count, self.groups);
        let (wanted, _) = (self.entries(), simd);
        if is_sorted {
            let start =
                |group: usize| wanted.partition_point(|entry| ((entry >> 16) as usize) < group) as u32;
            let rows = wanted.iter().map(|&entry| entry as u16).collect();
            return RowLists { rows, bounds: (0..=self.groups).map(start).collect() };
        }
        let (bounds, mut rows) = (self.bounds(), vec![0; self.count]);
        let mut next = bounds.clone();
        for &entry in wanted {
            let next = &mut next[(entry >> 16) as usize];
            rows[*next as usize] = entry as u16;
            *next += 1;
        }
        RowLists { rows, bounds }
    }
}

/// The twin of [`group`] and [`Wanted::lists`].
pub fn group_scalar<P: Position>(positions: &[P], group_of_node: &[u16], groups: usize) -> RowLists {
    let mut lists = vec![Vec::new(); groups];
    for (row, position) in positions.iter().enumerate() {
        if let Some(list) = lists.get_mut(usize::from(group_of_node[position.index()])) {
            list.push(row as u16);
        }
    }
    let mut bounds = vec![0];
    lists.iter().for_each(|list| bounds.push(bounds[bounds.len() - 1] + list.len() as u32));
    RowLists { rows: lists.concat(), bounds }
}
