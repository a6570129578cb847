//! Which rows each fold trains on, and which it holds out.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use crate::Result;
use crate::base::error::quoted;
use crate::base::option_names::{CV, FOLD_COLUMN, GAP, TIME};
use crate::base::random::{Purpose, RandomStream, mix};
use crate::base::rows::GroupStats;
use crate::ingest::{ColumnSpec, MAX_BALANCED_GROUPS, TimeCut, group_id};
use crate::runtime::Context;
use crate::stages::pages::{Page, PageSet, Repager};
use crate::train::Settings;
use crate::train::job::PageSets;
use crate::train::prepare::sort_rows;
use crate::train::settings::MAX_FOLDS;
use crate::train::split::SplitRule;
use crate::train::time::{Period, Times};

/// In a column of folds, the value of the rows that no fold holds out. scikit-learn's `PredefinedSplit` has the same.
const NO_FOLD: &str = "-1";

/// The rows that folds are made from.
pub(in crate::train) struct FoldRows {
    /// The training pages, before any sorting or weighing by age.
    pub all: PageSet,
    /// For each of those pages, one whose targets are the columns of the [`SplitRule`]. Empty if the rule has none.
    pub keys: Vec<Page>,
    pub times: Option<Arc<Times>>,
    pub page_rows: usize,
    /// Whether each set must be sorted by group or by time.
    pub sorted: bool,
}

/// The training rows, divided into folds.
pub(in crate::train) struct Assignment {
    rows: FoldRows,
    rule: FoldRule,
    pub count: usize,
    draws: RandomStream,
}

#[derive(Clone)]
enum FoldRule {
    /// Rows are taken in runs that give one row to every fold, starting at a random one. If they are `stratified`, each
    /// class has runs of its own. In ranking, a whole group goes to the fold that is drawn for its id.
    Drawn { stratified: bool },
    /// The fold of each group, or nothing if there are so many that a draw by the id will do.
    ByGroup(HashMap<u64, usize>),
    /// The fold for each id of the column's dictionary.
    ByValue(Vec<Option<usize>>),
    /// Each fold has a column of [`Part`]s.
    ByColumns,
    /// Each fold is a backtest, and they go from the earliest to the latest.
    ByTime(Vec<TimeCut>),
}

/// What one fold does with a row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Training,
    HeldOut,
    Unused,
}

impl Assignment {
    /// Divides `rows`, whose keys `specs` have encoded.
    pub fn new(
        context: &Context,
        settings: &Settings,
        count: usize,
        rows: FoldRows,
        specs: &[ColumnSpec],
    ) -> Result<Self> {
        let draws = RandomStream::new(settings.params.seed, Purpose::Folds);
        let rule = FoldRule::Drawn { stratified: settings.roles.split == SplitRule::Stratified };
        let mut assignment = Self { rows, rule, count, draws };
        match (&settings.roles.split, specs) {
            (SplitRule::ByGroup(_), _) => assignment.rule = FoldRule::ByGroup(assignment.balance_groups()?),
            (SplitRule::FoldColumns(_), [spec]) => assignment.number_folds(spec)?,
            (SplitRule::FoldColumns(_), _) => {
                (assignment.rule, assignment.count) = (FoldRule::ByColumns, specs.len())
            }
            (SplitRule::ByTime, _) if let Some(times) = &assignment.rows.times => {
                assignment.rule = FoldRule::ByTime(times.backtests(context, count)?)
            }
            _ => {}
        }
        Ok(assignment)
    }

    /// Another handle on the same folds.
    pub fn share(&self) -> Self {
        let FoldRows { all, keys, times, .. } = &self.rows;
        let keys = keys.iter().map(Page::share).collect();
        let rows = FoldRows { all: all.share(), keys, times: times.clone(), ..self.rows };
        Self { rows, rule: self.rule.clone(), ..*self }
    }

    /// The period of each fold, if they are backtests.
    pub fn periods(&self) -> Vec<Period> {
        let (FoldRule::ByTime(cuts), Some(times)) = (&self.rule, &self.rows.times) else { return Vec::new() };
        cuts.iter().map(|&cut| times.rule.period(cut)).collect()
    }

    /// The folds, starting with those that say most about a model of all the rows. Of backtests, that is the latest.
    pub fn by_relevance(&self) -> Vec<usize> {
        let folds = 0..self.count;
        if matches!(self.rule, FoldRule::ByTime(_)) { folds.rev().collect() } else { folds.collect() }
    }

    /// Gives each of few groups, the largest first, to the fold that has the fewest rows.
    fn balance_groups(&self) -> Result<HashMap<u64, usize>> {
        let mut rows_of = BTreeMap::<u64, u64>::new();
        for page in &self.rows.keys {
            for id in group_ids(page.targets.read()?.typed_data(), page.rows) {
                *rows_of.entry(id).or_default() += 1;
                if rows_of.len() > MAX_BALANCED_GROUPS {
                    return Ok(HashMap::default());
                }
            }
        }
        let mut groups = Vec::from_iter(rows_of);
        groups
            .sort_by(|a, b| b.1.cmp(&a.1).then(self.draws.uniform(a.0).total_cmp(&self.draws.uniform(b.0))));
        let mut sizes = vec![0; self.count];
        let assign = |(id, rows): (u64, u64)| {
            let smallest = (0..self.count).min_by_key(|&fold| sizes[fold]).unwrap_or(0);
            sizes[smallest] += rows;
            (id, smallest)
        };
        Ok(groups.into_iter().map(assign).collect())
    }

    /// Makes a fold of each value that the rows have in the column of `spec`, in sorted order.
    fn number_folds(&mut self, spec: &ColumnSpec) -> Result<()> {
        let Some(dictionary) = &spec.dictionary else { return Ok(()) };
        let mut is_used = vec![false; dictionary.len()];
        for page in &self.rows.keys {
            for &id in page.targets.read()?.typed_data::<f32>() {
                is_used[id as usize] = true;
            }
        }
        let mut fold_of_id = vec![None; is_used.len()];
        self.count = 0;
        for (_, id) in
            dictionary.sorted(|id| is_used[id as usize]).into_iter().filter(|(name, _)| name != NO_FOLD)
        {
            fold_of_id[id as usize] = Some(self.count);
            self.count += 1;
        }
        if !(1..=MAX_FOLDS).contains(&self.count) {
            let name = quoted(&spec.name);
            bail!(
                Data,
                "column {name} names {} folds; `{FOLD_COLUMN}` takes from 1 to {MAX_FOLDS}",
                self.count
            );
        }
        self.rule = FoldRule::ByValue(fold_of_id);
        Ok(())
    }

    /// A hash of all that decides the folds, besides the job's settings.
    pub fn digest(&self) -> Result<u64> {
        let mut digest = self.rows.all.ordered_digest
            ^ self.rows.times.as_ref().map_or(0, |times| times.set.ordered_digest);
        for fold in (0..self.count).filter(|_| !self.rows.keys.is_empty()) {
            self.for_each_page(fold, |_, parts| {
                digest = parts.iter().fold(digest, |digest, &part| mix(digest) ^ part as u64);
                Ok(())
            })?;
        }
        Ok(digest)
    }

    /// Whether a fold has both rows to train on and rows to hold out.
    pub fn has_rows(&self, fold: usize) -> Result<bool> {
        let (mut trains, mut holds_out) = (false, false);
        self.for_each_page(fold, |_, parts| {
            trains |= parts.contains(&Part::Training);
            holds_out |= parts.contains(&Part::HeldOut);
            Ok(())
        })?;
        Ok(trains && holds_out)
    }

    /// Refuses a division that leaves a fold without rows on one side.
    pub fn check(&self) -> Result<()> {
        for fold in 0..self.count {
            match self.rule {
                _ if self.has_rows(fold)? => {}
                FoldRule::ByValue(_) | FoldRule::ByColumns => bail!(
                    Data,
                    "`{FOLD_COLUMN}` leaves fold {} with no rows to train on, or none to hold out; check the column",
                    fold + 1
                ),
                FoldRule::ByTime(_) => bail!(
                    Data,
                    "backtest {} of {} has too few rows, since it {}; lower `{CV}` or `{GAP}`, or check `{TIME}`",
                    fold + 1,
                    self.count,
                    self.periods()[fold]
                ),
                _ => bail!(
                    Data,
                    "`{}` leaves a fold without rows; use fewer folds, or more rows or groups",
                    CV.with(self.count)
                ),
            }
        }
        Ok(())
    }

    /// The keys of the times of a page's rows, or nothing if the job has no times.
    fn times_of(&self, page: usize) -> Result<Vec<u64>> {
        self.rows.times.as_ref().map_or(Ok(Vec::new()), |times| times.keys(page))
    }

    /// Calls `each` with the index of every page in turn, and with what `fold` does with each of its rows.
    fn for_each_page(&self, fold: usize, mut each: impl FnMut(usize, &[Part]) -> Result<()>) -> Result<()> {
        let count = self.count as u64;
        let draw = |draws: RandomStream, key: u64| (draws.uniform(key) * count as f64) as u64;
        let by_runs = |draws, number: u64| (number + draw(draws, number / count)) % count;
        let part = |held_out_by: u64| if held_out_by == fold as u64 { Part::HeldOut } else { Part::Training };
        let mut rows_of_class = HashMap::<u64, u64>::default();
        for (index, page) in self.rows.all.pages.iter().enumerate() {
            let stored = self.rows.keys.get(index).unwrap_or(page).targets.read()?;
            let keys = stored.typed_data::<f32>();
            let parts: Vec<Part> = match &self.rule {
                FoldRule::Drawn { stratified } => match page.split_targets(&stored).groups {
                    Some(ids) => group_ids(ids, page.rows).map(|id| part(draw(self.draws, id))).collect(),
                    None if *stratified => Vec::from_iter(keys[..page.rows].iter().map(|label| {
                        let class = label.round() as u64;
                        let rows = rows_of_class.entry(class).or_default();
                        *rows += 1;
                        part(by_runs(self.draws.child(class), *rows - 1))
                    })),
                    None => (page.first_row..)
                        .take(page.rows)
                        .map(|number| part(by_runs(self.draws, number)))
                        .collect(),
                },
                FoldRule::ByGroup(folds) => {
                    let fold_of =
                        |id| folds.get(&id).map_or_else(|| draw(self.draws, id), |&fold| fold as u64);
                    group_ids(keys, page.rows).map(|id| part(fold_of(id))).collect()
                }
                FoldRule::ByValue(folds) => keys
                    .iter()
                    .map(|&id| folds[id as usize].map_or(Part::Training, |fold| part(fold as u64)))
                    .collect(),
                FoldRule::ByColumns => {
                    Vec::from_iter(keys[fold * page.rows..][..page.rows].iter().map(|&key| match key {
                        1.0 => Part::HeldOut,
                        0.0 => Part::Training,
                        _ => Part::Unused,
                    }))
                }
                FoldRule::ByTime(cuts) => {
                    Vec::from_iter(self.times_of(index)?.into_iter().map(|key| match cuts[fold] {
                        cut if cut.trains_on(key) => Part::Training,
                        cut if cut.holds_out(key) => Part::HeldOut,
                        _ => Part::Unused,
                    }))
                }
            };
            each(index, &parts)?;
        }
        Ok(())
    }

    /// Copies out the rows that a fold trains on, and those that it holds out.
    pub fn rows_of(&self, context: &Context, fold: usize) -> Result<PageSets> {
        let _memory = context.store.reserve("the folds", 32 * self.rows.page_rows)?;
        let sides = [Part::Training, Part::HeldOut];
        let mut repagers = sides.map(|_| Repager::new(context, &self.rows.all.layout, self.rows.page_rows));
        let decay = self.rows.times.as_deref().filter(|times| times.rule.half_life.is_some());
        let latest = if decay.is_some() { self.latest_training_time(fold)? } else { 0 };
        self.for_each_page(fold, |index, parts| {
            for (repager, side) in repagers.iter_mut().zip(sides) {
                let page = &self.rows.all.pages[index];
                let page = match decay {
                    Some(times) if side == Part::Training => &times.decayed(context, index, page, latest)?,
                    _ => page,
                };
                let rows = (0..page.rows).filter(|&row| parts[row] == side);
                repager.push(page, &Vec::from_iter(rows.map(|row| row as u16)))?;
            }
            Ok(())
        })?;
        let set = |repager: Repager<'_>| {
            Ok(PageSet {
                layout: self.rows.all.layout.clone(),
                pages: repager.finish()?,
                digest: 0,
                ordered_digest: 0,
            })
        };
        let mut sets = repagers.into_iter().map(set).collect::<Result<Vec<_>>>()?;
        let mut groups = GroupStats::default();
        if self.rows.sorted {
            sort_rows(context, &mut sets[1], self.rows.page_rows)?;
            groups = sort_rows(context, &mut sets[0], self.rows.page_rows)?;
        }
        Ok(PageSets { sets, groups })
    }

    /// The key of the time of the last row that a fold trains on.
    fn latest_training_time(&self, fold: usize) -> Result<u64> {
        let mut latest = 0;
        self.for_each_page(fold, |index, parts| {
            let trained =
                self.times_of(index)?.into_iter().zip(parts).filter(|(_, part)| **part == Part::Training);
            latest = trained.fold(latest, |latest, (key, _)| latest.max(key));
            Ok(())
        })?;
        Ok(latest)
    }

    /// Frees the pages. No fold's rows can be had afterwards.
    pub fn release(&mut self) {
        self.rows.all.pages.clear();
        self.rows.keys.clear();
        self.rows.times = None;
    }
}

/// The ids of the groups of so many `rows`, given the columns of their parts.
fn group_ids(parts: &[f32], rows: usize) -> impl Iterator<Item = u64> {
    (0..rows).map(move |row| group_id(parts[row], parts[rows + row]))
}
