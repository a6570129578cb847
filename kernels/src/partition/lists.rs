//! Listing the rows of chosen nodes.

use super::{Arrivals, Position, Rule, advance_by_vectors, advance_with};
use crate::Simd;
use crate::block::Codes;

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

/// Lists the rows of `groups` groups, given each node's group. `scratch` is reused memory, of up to 8 bytes a row.
pub fn group<P: Position>(
    simd: Simd,
    positions: &[P],
    group_of_node: &[u16],
    groups: usize,
    scratch: &mut Vec<u32>,
) -> RowLists {
    let mut wanted = Wanted::new(positions.len(), group_of_node, scratch);
    let mut done = 0;
    #[cfg(target_arch = "x86_64")]
    if let Some(found) = super::avx512::wanted(simd, positions, group_of_node, groups, wanted.entries) {
        (done, wanted.count) = found;
    }
    (done..).zip(&positions[done..]).for_each(|(row, position)| wanted.offer(row, position.index() as u32));
    wanted.sorted(simd, groups)
}

/// [`advance`](super::advance) by one level and then [`group`]. Without vectors it is one pass, so that rows
/// are listed while later ones' codes are on their way.
pub fn advance_and_group<P: Position>(
    simd: Simd,
    (blocks, rules): (&[Codes<'_>], &[Rule]),
    positions: &mut [P],
    group_of_node: &[u16],
    groups: usize,
    scratch: &mut Vec<u32>,
) -> RowLists {
    if advance_by_vectors(simd, blocks, rules, 1, positions) {
        return group(simd, positions, group_of_node, groups, scratch);
    }
    let wanted = Wanted::new(positions.len(), group_of_node, scratch);
    advance_with(blocks, rules, 1, positions, wanted).sorted(simd, groups)
}

/// The rows that are in some group, each under its group's number.
struct Wanted<'a> {
    /// Each node's group, in the high half.
    marks: &'a [u32],
    /// With room to sort them.
    entries: &'a mut [u32],
    count: usize,
}

impl Arrivals for Wanted<'_> {
    #[inline(always)]
    fn offer(&mut self, row: usize, node: u32) {
        let mark = self.marks[node as usize];
        self.entries[self.count] = mark | row as u32;
        self.count += usize::from(mark < u32::from(NO_GROUP) << 16);
    }
}

impl<'a> Wanted<'a> {
    fn new(rows: usize, group_of_node: &[u16], scratch: &'a mut Vec<u32>) -> Self {
        assert!(rows <= 1 << 16);
        scratch.resize(scratch.len().max(group_of_node.len() + 2 * (rows + 16)), 0);
        let (marks, entries) = scratch.split_at_mut(group_of_node.len());
        marks.iter_mut().zip(group_of_node).for_each(|(mark, &group)| *mark = u32::from(group) << 16);
        Self { marks, entries, count: 0 }
    }

    fn sorted(self, simd: Simd, groups: usize) -> RowLists {
        let count = self.count;
        let is_sorted = groups == 1;
        #[cfg(target_arch = "x86_64")]
        let is_sorted = is_sorted || super::avx512::sort(simd, self.entries, count, groups);
        let (wanted, _) = (&self.entries[..count], simd);
        if is_sorted {
            let start =
                |group: usize| wanted.partition_point(|entry| ((entry >> 16) as usize) < group) as u32;
            let rows = wanted.iter().map(|&entry| entry as u16).collect();
            return RowLists { rows, bounds: (0..=groups).map(start).collect() };
        }
        // A counting sort. `bounds[group + 1]` runs from the group's start to its end.
        let mut bounds = vec![0u32; groups + 2];
        wanted.iter().for_each(|entry| bounds[(entry >> 16) as usize + 2] += 1);
        (1..bounds.len()).for_each(|at| bounds[at] += bounds[at - 1]);
        let mut rows = vec![0; count];
        for &entry in wanted {
            let next = &mut bounds[(entry >> 16) as usize + 1];
            rows[*next as usize] = entry as u16;
            *next += 1;
        }
        bounds.pop();
        RowLists { rows, bounds }
    }
}

/// The twin of [`group`].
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
