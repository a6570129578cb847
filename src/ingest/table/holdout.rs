//! The rules that divide a raw table's rows into training rows and held-out rows.

use std::collections::{BTreeMap, BTreeSet};

use super::block::Block;
use super::{RawTable, TableView};
use crate::Result;
use crate::base::random::RandomStream;
use crate::ingest::encode::ID_PART_BITS;
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::runtime::select::{Keys, sort_key};

/// Up to this many groups are divided by their sizes. With more, chance alone comes close enough to the wanted share.
pub(crate) const MAX_BALANCED_GROUPS: usize = 4096;
/// The memory for one class's number in one block.
const CLASS_ENTRY_BYTES: usize = 48;

/// What decides the side of a row. Each column is a position among the encoder's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HoldoutKey {
    /// A draw by the row's number.
    Row,
    /// A draw by the row's number within its class, which holds out the same share of each class.
    Class(usize),
    /// A draw by the id of the row's group, whose first two parts start at this column.
    Group(usize),
    /// The same, but few groups are divided so that the rows come nearest to the wanted share.
    BalancedGroup(usize),
    /// A column that is 1 for the held-out rows.
    Given(usize),
    /// The row's time, whose two parts start at this column.
    Time(usize, TimeCut),
}

/// A division of rows by the [keys](time_key) of their times. Rows in neither range are not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TimeCut {
    pub trained_before: u64,
    /// The held-out rows are those from `start` on, and before any `end`.
    pub start: u64,
    pub end: Option<u64>,
}

impl TimeCut {
    pub fn trains_on(self, key: u64) -> bool {
        key < self.trained_before
    }

    pub fn holds_out(self, key: u64) -> bool {
        self.start <= key && self.end.is_none_or(|end| key < end)
    }
}

/// Joins the two parts of a time into a key that sorts as times do. It is exact to 48 bits.
pub(crate) fn time_key(rounded: f32, remainder: f32) -> u64 {
    sort_key(f64::from(rounded) + f64::from(remainder))
}

/// One side of a division of the rows into training rows and held-out rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdout {
    pub key: HoldoutKey,
    pub draws: RandomStream,
    /// A row is held out if its draw is below this, so it is the expected share of the rows.
    pub fraction: f64,
    /// Whether this side is the held-out one.
    pub held_out: bool,
}

/// The first 48 bits of the hash of a group's id, from its first two parts.
pub(crate) fn group_id(first: f32, second: f32) -> u64 {
    (first as u64) << ID_PART_BITS | second as u64
}

impl Holdout {
    /// Those of a block's `rows` that are on this side. They must be all its rows of positive weight.
    pub(super) fn select(&self, table: &RawTable, block: &Block, mut rows: Vec<u32>) -> Result<Vec<u32>> {
        let keys = table.read_keys(block, self.key)?;
        let mut next_number = block.first_draw;
        let mut next_in_class = block.first_in_class.clone();
        let take = |next: &mut u64| std::mem::replace(next, *next + 1);
        rows.retain(|&row| {
            let is_held_out = match (self.key, keys.get(row as usize).copied().unwrap_or(0)) {
                (HoldoutKey::Row, _) => self.draws.uniform(take(&mut next_number)) < self.fraction,
                (HoldoutKey::Class(_), class) => {
                    self.picks(class, take(next_in_class.entry(class).or_default()))
                }
                (HoldoutKey::BalancedGroup(_), id) if !table.held_out_groups.is_empty() => {
                    table.held_out_groups.contains(&id)
                }
                (HoldoutKey::Group(_) | HoldoutKey::BalancedGroup(_), id) => {
                    self.draws.uniform(id) < self.fraction
                }
                (HoldoutKey::Given(_), flag) => flag == 1,
                (HoldoutKey::Time(_, cut), key) if !cut.trains_on(key) && !cut.holds_out(key) => {
                    return false;
                }
                (HoldoutKey::Time(_, cut), key) => cut.holds_out(key),
            };
            is_held_out == self.held_out
        });
        Ok(rows)
    }

    /// Whether the row with this `number` in its class is held out. The class's rows form runs of about one over the
    /// fraction, and one row is drawn from each run.
    fn picks(&self, class: u64, number: u64) -> bool {
        let draws = self.draws.child(class);
        let (number, offset) = (number as f64, draws.uniform(u64::MAX));
        let start_of = |run: f64| ((run - offset) / self.fraction).ceil();
        let guess = (number * self.fraction + offset).floor();
        // Rounding can put the guess one run off.
        let run = guess - f64::from(number < start_of(guess)) + f64::from(number >= start_of(guess + 1.0));
        let (start, end) = (start_of(run), start_of(run + 1.0));
        number == start + (draws.uniform(run as u64) * (end - start)).floor()
    }
}

impl RawTable {
    /// Prepares the table for a holdout, and returns its two sides, the training rows first. All the workers must call this.
    pub fn divide(&mut self, context: &Context, holdout: Holdout) -> Result<[Holdout; 2]> {
        match holdout.key {
            HoldoutKey::Row | HoldoutKey::Class(_) => self.number_rows(context, holdout.key)?,
            HoldoutKey::BalancedGroup(_) => self.held_out_groups = self.choose_groups(context, holdout)?,
            HoldoutKey::Group(_) | HoldoutKey::Given(_) | HoldoutKey::Time(..) => {}
        }
        Ok([false, true].map(|held_out| Holdout { held_out, ..holdout }))
    }

    /// The key of the time from which on about this `share` of the rows of positive weight lie.
    /// All the workers must call this.
    pub fn start_of_latest(&self, context: &Context, column: usize, share: f64) -> Result<u64> {
        let view = self.view(None);
        let read = &|block: &Block| {
            let keys = self.read_keys(block, HoldoutKey::Time(column, TimeCut::default()))?;
            let rows = view.select_rows(block, view.read_weights(block)?.as_deref())?;
            Ok(rows.into_iter().map(|row| keys[row as usize]).collect())
        };
        let keys = Keys { context, items: &self.blocks, read, item_bytes: self.sizes.scan_bytes };
        Ok(keys.cuts(|rows| vec![rows - (share * rows as f64).ceil() as u64])?[0])
    }

    /// Numbers the rows of each class across all the workers. Without classes, all the rows are of one. Rows of weight
    /// zero get no number, so that adding such a row does not change which others are held out.
    fn number_rows(&mut self, context: &Context, key: HoldoutKey) -> Result<()> {
        let mut by_block = Vec::new();
        let mut memory = context.store.budget().empty_reservation();
        self.count_keys(context, key, |counts| {
            if key != HoldoutKey::Row {
                memory.absorb(context.store.reserve("counting classes", counts.len() * CLASS_ENTRY_BYTES)?);
            }
            by_block.push(counts);
            Ok(())
        })?;
        let mut own_totals = BTreeMap::new();
        by_block.iter().for_each(|counts| add_counts(&mut own_totals, counts));
        for class in all_counts(context, &own_totals)?.into_keys() {
            let counts = by_block.iter().map(|counts| counts.get(&class).copied().unwrap_or(0));
            let partitions = self.blocks.iter().map(|block| block.partition);
            let (first_numbers, _total) = context.communicator().number_rows(partitions.zip(counts))?;
            for ((block, counts), number) in self.blocks.iter_mut().zip(&by_block).zip(first_numbers) {
                if key == HoldoutKey::Row {
                    block.first_draw = number;
                } else if counts.contains_key(&class) {
                    block.first_in_class.insert(class, number);
                }
            }
        }
        self.memory.absorb(memory);
        Ok(())
    }

    /// Goes through the groups in random order, and holds out each one that brings the rows nearer to the wanted share. Each
    /// side gets a group. Returns no groups if there are too many to choose from.
    fn choose_groups(&self, context: &Context, holdout: Holdout) -> Result<BTreeSet<u64>> {
        let mut own = BTreeMap::new();
        self.count_keys(context, holdout.key, |counts| {
            add_counts(&mut own, &counts);
            // One group more than the limit is enough to show that there are too many.
            while own.len() > MAX_BALANCED_GROUPS + 1 {
                own.pop_last();
            }
            Ok(())
        })?;
        let groups = all_counts(context, &own)?;
        if groups.len() > MAX_BALANCED_GROUPS {
            return Ok(BTreeSet::new());
        }
        let mut shuffled = Vec::from_iter(&groups);
        shuffled.sort_by(|a, b| holdout.draws.uniform(*a.0).total_cmp(&holdout.draws.uniform(*b.0)));
        let mut lacking = holdout.fraction * groups.values().sum::<u64>() as f64;
        let mut chosen = BTreeSet::new();
        for &(&id, &rows) in &shuffled {
            if (rows as f64) < 2.0 * lacking && chosen.len() + 1 < groups.len() {
                chosen.insert(id);
                lacking -= rows as f64;
            }
        }
        if chosen.is_empty() {
            chosen.extend(shuffled.iter().min_by_key(|(_, rows)| **rows).map(|(id, _)| **id));
        }
        Ok(chosen)
    }

    /// Calls `each` for each block in turn, with the number of its rows of positive weight that have each key.
    fn count_keys(
        &self,
        context: &Context,
        key: HoldoutKey,
        each: impl FnMut(BTreeMap<u64, u64>) -> Result<()>,
    ) -> Result<()> {
        let view = TableView { table: self, holdout: None };
        let count = |block: &Block| {
            let rows = view.select_rows(block, view.read_weights(block)?.as_deref())?;
            if key == HoldoutKey::Row {
                return Ok([(0, rows.len() as u64)].into());
            }
            let keys = self.read_keys(block, key)?;
            let mut counts = BTreeMap::new();
            for row in rows {
                *counts.entry(keys[row as usize]).or_default() += 1;
                if matches!(key, HoldoutKey::BalancedGroup(_)) && counts.len() > MAX_BALANCED_GROUPS {
                    break;
                }
            }
            Ok(counts)
        };
        let footprint = Footprint { fixed: 0, per_item: self.sizes.scan_bytes };
        Pipeline::new(context, "counting", footprint)?.run(self.blocks.iter().map(Ok), count, each)
    }

    /// The key of each of a block's rows, or nothing if a row's number is its key.
    fn read_keys(&self, block: &Block, key: HoldoutKey) -> Result<Vec<u64>> {
        let read = |column: usize| {
            let mut all = Vec::new();
            block.visit(&self.encoder, &[column], |_, values| {
                all = values.to_vec();
                Ok(())
            })?;
            Ok::<_, crate::Error>(all.into_iter())
        };
        Ok(match key {
            HoldoutKey::Row => Vec::new(),
            HoldoutKey::Group(first) | HoldoutKey::BalancedGroup(first) => {
                read(first)?.zip(read(first + 1)?).map(|(first, second)| group_id(first, second)).collect()
            }
            HoldoutKey::Time(first, _) => {
                read(first)?.zip(read(first + 1)?).map(|(rounded, rest)| time_key(rounded, rest)).collect()
            }
            HoldoutKey::Class(column) | HoldoutKey::Given(column) => {
                let values = read(column)?.map(|value| value.round() as u64);
                // A class's id depends on the order in which the threads met it, and its fingerprint does not.
                match self.encoder.specs[column].dictionary.as_ref().map(|it| it.fingerprints()) {
                    Some(of_ids) => {
                        values.map(|id| of_ids.get(id as usize).map_or(0, |&key| key.into())).collect()
                    }
                    None => values.collect(),
                }
            }
        })
    }
}

fn add_counts(all: &mut BTreeMap<u64, u64>, counts: &BTreeMap<u64, u64>) {
    for (&key, count) in counts {
        *all.entry(key).or_default() += count;
    }
}

/// Adds up the workers' counts.
fn all_counts(context: &Context, own: &BTreeMap<u64, u64>) -> Result<BTreeMap<u64, u64>> {
    let mut all = BTreeMap::new();
    context.communicator().allgather_json(own, |_, theirs| {
        add_counts(&mut all, &theirs);
        Ok(())
    })?;
    Ok(all)
}
