//! Dictionaries, which give each category of a column an integer id.
//!
//! During training a dictionary is *open*, and a new category gets the next id. For evaluation and prediction it is
//! *closed*, and a new category is encoded as missing. [`Matcher::lookup`] is the one place where a cell is matched
//! with a category, and [`State::insert`] the one place where a category is added and its memory reserved.
//!
//! A feature may have any number of categories. Once its dictionary is full, further ones [`overflow`]. The sketch then
//! counts them, and has the dictionary [admit](Dictionary::admit_only) the frequent ones.

mod matcher;
mod overflow;

use std::borrow::Cow;
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use arrowwood_spill::{Reservation, Store};
use foldhash::HashSet;

pub(crate) use self::matcher::{CategoryLookup, FrozenDictionary};
use self::matcher::{Ids, Matcher, Mode, NumberIds, canonical_spelling, kind_of_categories, number_ids};
pub(crate) use self::overflow::{DictionaryLimit, number_in_mark};
use self::overflow::{OverflowLog, fingerprint, mark};
use super::columns::repeats::RecentViews;
use super::text::rows::normalise_text;
use super::{Kind, Notation};
use crate::base::MAX_CATEGORIES;
use crate::base::error::quoted;
use crate::base::fork::Lazy;
use crate::base::option_names::DROP;
use crate::runtime::Context;
use crate::{Error, Result};

/// Ids travel as `f32`, which holds integers exactly up to this one.
const MAX_IDS: usize = 1 << f32::MANTISSA_DIGITS;

/// A category's text exists in the dictionary, in the model, and once more while the model is saved.
const CATEGORY_COPIES: usize = 3;
/// The memory for the allocations and table entries of those copies.
const CATEGORY_OVERHEAD_BYTES: usize = 192;

/// The categories of one column, shared by all the threads that encode it.
///
/// Ids are given in order of arrival. That order depends on the threads, so ids must be replaced by ranks among the
/// sorted categories before they reach a page.
#[derive(Debug)]
pub(crate) struct Dictionary {
    state: RwLock<State>,
    /// The kind of the values from which the categories are made. Booleans and numbers have several spellings.
    kind: Kind,
    /// An example of a category that was met after the dictionary was closed.
    unseen: Lazy<String>,
    /// The number of ids that [`Self::seed`] has given.
    seeded: OnceLock<usize>,
    /// The cells that overflowed while the rows were spooled. It has its own lock, so that known categories need not wait.
    log: RwLock<Option<OverflowLog>>,
}

/// The new categories that an open dictionary takes.
#[derive(Debug)]
enum Admission {
    /// All of them. This is for a label, and there may be at most [`MAX_CATEGORIES`].
    All,
    /// All, until the dictionary is full.
    UpTo(DictionaryLimit),
    /// None. They are encoded as marks.
    Full,
    /// Those with these fingerprints. The others are encoded as missing.
    Frequent(HashSet<u32>),
}

#[derive(Debug)]
struct State {
    ids: Ids,
    /// The numbers among the categories that are settled: those of a model, or all once the dictionary is closed. Among
    /// new categories, the result would depend on which spelling came first.
    by_number: NumberIds,
    /// The memory that the inserted categories need.
    bytes: usize,
    /// The store from which that memory is reserved. The dictionary is open exactly while this is present.
    store: Option<Store>,
    memory: Option<Reservation>,
    admission: Admission,
    /// Whether the rows that are being encoded cannot be decoded again.
    is_spooling: bool,
    /// Whether the dictionary lacks categories that training saw.
    is_pooled: bool,
}

impl Dictionary {
    /// The NaN that encodes an unseen category. Only its bits tell it from a missing value.
    pub const UNSEEN: f32 = f32::from_bits(0x7fc5_ee17);

    /// The memory for so many `categories`, whose text has `bytes` bytes in all.
    pub(super) fn size(categories: usize, bytes: usize) -> usize {
        CATEGORY_COPIES * bytes + CATEGORY_OVERHEAD_BYTES * categories
    }

    /// An empty, open dictionary, which reserves memory from `store` as it grows. Only a label has no `limit`.
    pub fn open(store: &Store, kind: Kind, limit: Option<DictionaryLimit>) -> Self {
        let state = State {
            store: Some(store.clone()),
            memory: Some(store.budget().empty_reservation()),
            admission: limit.map_or(Admission::All, Admission::UpTo),
            ..State::closed(Ids::default(), NumberIds::default())
        };
        Self::new(state, kind)
    }

    /// A closed dictionary of a model's categories, in which each one's id is its position.
    pub fn closed(categories: &[String]) -> Self {
        let mut ids: Ids = categories.iter().map(|category| category.as_str().into()).zip(0..).collect();
        let by_number = number_ids(&ids);
        // The readers of text strip padding, and cells are looked up with composed accents, so each category is also known in that form.
        for (category, id) in categories.iter().zip(0..) {
            let tidy = normalise_text(category);
            if tidy != *category && !tidy.is_empty() {
                ids.entry(tidy.into()).or_insert(id);
            }
        }
        Self::new(State::closed(ids, by_number), kind_of_categories(categories))
    }

    fn new(state: State, kind: Kind) -> Self {
        Self {
            state: RwLock::new(state),
            kind,
            unseen: Lazy::new(),
            seeded: OnceLock::new(),
            log: RwLock::new(None),
        }
    }

    // A panic fails the whole job, so what a poisoned lock guards is never used for a result.
    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an empty dictionary with the categories of an existing model. They count as seen, whatever the rows hold.
    pub fn seed(&self, column: &str, categories: &[String]) -> Result<()> {
        let mut state = self.write();
        for category in categories {
            state.insert(column, category)?;
        }
        state.by_number = number_ids(&state.ids);
        self.seeded.get_or_init(|| state.ids.len());
        Ok(())
    }

    /// The number of categories that came from an existing model. They have the first ids.
    pub fn seeded(&self) -> usize {
        self.seeded.get().copied().unwrap_or(0)
    }

    /// The number of categories, which is also the next id.
    pub fn len(&self) -> usize {
        self.read().ids.len()
    }

    /// Whether the dictionary has turned a category away for want of room.
    pub fn has_overflowed(&self) -> bool {
        matches!(self.read().admission, Admission::Full)
    }

    /// The fingerprint of each category, by id.
    pub fn fingerprints(&self) -> Vec<u32> {
        let ids = &self.read().ids;
        let mut fingerprints = vec![0; ids.len()];
        for (category, &id) in ids {
            fingerprints[id as usize] = fingerprint(category);
        }
        fingerprints
    }

    /// From now on, takes the new categories that have these `fingerprints`, and encodes the others as missing.
    pub fn admit_only(&self, fingerprints: HashSet<u32>) {
        self.write().admission = Admission::Frequent(fingerprints);
    }

    /// Adds the categories of the other workers. `counts` has this worker's rows by id, and receives those of all.
    pub fn allgather(&self, context: &Context, column: &str, counts: &mut Vec<u64>) -> Result<()> {
        if context.communicator().is_alone() {
            return Ok(());
        }
        // The messages need no reservation, because the copies for the model are reserved but not yet made.
        let mut state = self.write();
        let mut own = Vec::new();
        for (category, &id) in &state.ids {
            let may_be_kept = (id as usize) < self.seeded() || !state.pools(category);
            if let Some(&count @ 1..) = counts.get(id as usize).filter(|_| may_be_kept) {
                own.push((category.to_string(), count));
            }
        }
        counts.clear();
        context.communicator().allgather_json(&own, |_, categories| {
            for (category, count) in categories {
                let id = state.insert(column, &category)? as usize;
                counts.resize(counts.len().max(id + 1), 0);
                counts[id] += count;
            }
            Ok(())
        })
    }

    /// Stops accepting categories. From now on, a new one is encoded as [`Self::UNSEEN`].
    pub fn close(&self) {
        *self.log.write().unwrap_or_else(PoisonError::into_inner) = None;
        let mut state = self.write();
        state.store = None;
        state.admission = Admission::All;
        state.by_number = number_ids(&state.ids);
    }

    /// Forgets the categories that are not `kept`, and frees their memory. The others keep their ids. A category that the
    /// dictionary lacks is then expected, and is not reported as [unseen](Self::unseen).
    pub fn pool(&self, is_kept: impl Fn(u32) -> bool) -> Result<()> {
        let mut state = self.write();
        state.is_pooled = true;
        state.ids.retain(|_, id| is_kept(*id));
        state.ids.shrink_to_fit();
        if let Some(store) = state.store.clone() {
            let text_bytes = state.ids.keys().map(|category| category.len()).sum();
            state.bytes = Self::size(state.ids.len(), text_bytes);
            state.memory = None;
            state.memory = Some(store.reserve("the list of categories", state.bytes)?);
        }
        Ok(())
    }

    /// Marks a model's dictionary as one that lacks categories which training saw.
    pub fn pooled_if(self, is_pooled: bool) -> Self {
        self.write().is_pooled = is_pooled;
        self
    }

    pub fn frozen(&self) -> FrozenDictionary {
        let State { ids, by_number, .. } = &*self.read();
        FrozenDictionary { ids: ids.clone(), by_number: by_number.clone(), kind: self.kind }
    }

    pub(super) fn kind(&self) -> Kind {
        self.kind
    }

    /// The categories whose ids are wanted, in order, each with its id.
    pub fn sorted(&self, is_wanted: impl Fn(u32) -> bool) -> Vec<(String, u32)> {
        let state = self.read();
        let wanted = state.ids.iter().filter(|(_, id)| is_wanted(**id));
        let mut categories = Vec::from_iter(wanted.map(|(category, &id)| (category.to_string(), id)));
        categories.sort_unstable();
        categories
    }

    /// One of the categories that were met after the dictionary was closed.
    pub fn unseen(&self) -> Option<&str> {
        self.unseen.get().map(String::as_str)
    }

    /// The spelling under which `cell` is kept, or `None` if it means missing.
    pub fn canonical_spelling<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        canonical_spelling(self.kind, cell, &Notation::PLAIN)
    }

    /// A category that delimited text cannot express, because without its padding it is another category.
    pub(super) fn padded_twin(&self) -> Option<String> {
        let ids = &self.read().ids;
        let is_twin = |category: &str, id| ids.get(category.trim_ascii()).is_some_and(|other| other != id);
        let twins = ids.iter().filter(|(category, id)| is_twin(category, *id));
        twins.map(|(category, _)| category.to_string()).min()
    }

    /// Whether the empty string is a category, as it can be in a model of XGBoost.
    pub(super) fn has_empty_category(&self) -> bool {
        self.read().ids.contains_key("")
    }

    /// Writes the id of `cell(row)` to `out[row]` for each row, or NaN if the cell is missing or unseen. `column` is
    /// the column's name, for an error. `recent` knows the same cells, and saves looking up those that repeat.
    pub(super) fn encode<'a>(
        &self,
        column: &str,
        cell: impl Fn(usize) -> Option<&'a str>,
        mut recent: RecentViews<'_>,
        notation: &Notation,
        out: &mut [f32],
    ) -> Result<()> {
        // Known categories need only the read lock. New ones are collected, and then inserted under one write lock.
        let mut new_categories = Vec::new();
        let state = self.read();
        let mode = if state.store.is_some() { Mode::Open { seeded: self.seeded() } } else { Mode::Closed };
        let matcher =
            Matcher { ids: &state.ids, by_number: &state.by_number, kind: self.kind, mode, notation };
        out.fill(f32::NAN);
        for row in 0..out.len() {
            let Some(cell) = cell(row) else { continue };
            // A twin that is NaN may be a new category that has no id yet.
            if let Some(id) = recent.earlier_twin(row).map(|twin| out[twin]).filter(|id| !id.is_nan()) {
                out[row] = id;
                continue;
            }
            let out = &mut out[row];
            match matcher.lookup(cell) {
                CategoryLookup::Id(id) => *out = id as f32,
                CategoryLookup::New(category) if mode != Mode::Closed => new_categories.push((row, category)),
                CategoryLookup::New(category) => {
                    if !state.is_pooled {
                        self.unseen.get_or_init(|| category.into());
                    }
                    *out = Self::UNSEEN;
                }
                CategoryLookup::Missing => {}
            }
        }
        drop(state);
        self.encode_new(column, new_categories, out)
    }

    /// Writes to `out[row]` the id or the mark of each category that the open dictionary lacked. It leaves the NaN of one
    /// that is pooled.
    fn encode_new(&self, column: &str, mut new: Vec<(usize, Cow<'_, str>)>, out: &mut [f32]) -> Result<()> {
        let state = self.read();
        new.retain(|(_, category)| !state.pools(category));
        let is_full = matches!(state.admission, Admission::Full);
        let spools_to = state.store.clone().filter(|_| state.is_spooling);
        drop(state);

        if !is_full && !new.is_empty() {
            let mut state = self.write();
            for (row, category) in std::mem::take(&mut new) {
                match state.admit(column, &category)? {
                    Some(id) => out[row] = id as f32,
                    None => new.push((row, category)),
                }
            }
        }
        let Some(store) = spools_to.filter(|_| !new.is_empty()) else {
            for (row, category) in new {
                out[row] = mark(fingerprint(&category));
            }
            return Ok(());
        };
        let log = &mut *self.log.write().unwrap_or_else(PoisonError::into_inner);
        let log = match log {
            Some(log) => log,
            None => log.insert(OverflowLog::new(&store)?),
        };
        for (row, category) in new {
            out[row] = log.push(&category)?;
        }
        Ok(())
    }

    /// The number of tickets that have been given, or `None` if there are none.
    pub(super) fn tickets(&self) -> Option<u64> {
        self.log.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(OverflowLog::len)
    }

    /// Says that the rows which are encoded from now on can be decoded again, and so need no tickets.
    pub(super) fn finish_spooling(&self) -> Result<()> {
        self.write().is_spooling = false;
        self.log.write().unwrap_or_else(PoisonError::into_inner).as_mut().map_or(Ok(()), OverflowLog::flush)
    }

    /// Returns spooled `values` as they would be encoded now. `tickets` had been given when they were stored.
    pub(super) fn redeem(&self, column: &str, values: &[f32], tickets: u64) -> Result<Vec<f32>> {
        let log = self.log.read().unwrap_or_else(PoisonError::into_inner);
        let Some(log) = &*log else { return Ok(values.into()) };
        log.redeem(values, tickets, |categories, out| {
            self.encode_new(column, categories.into_iter().map(Cow::from).enumerate().collect(), out)
        })
    }
}

impl State {
    fn closed(ids: Ids, by_number: NumberIds) -> Self {
        Self {
            ids,
            by_number,
            bytes: 0,
            store: None,
            memory: None,
            admission: Admission::All,
            is_spooling: true,
            is_pooled: false,
        }
    }

    /// Whether `category` is known to be too rare to keep.
    fn pools(&self, category: &str) -> bool {
        matches!(&self.admission, Admission::Frequent(frequent) if !frequent.contains(&fingerprint(category)))
    }

    /// Returns the id of `category`, or `None` if it is new and the dictionary is full.
    fn admit(&mut self, column: &str, category: &str) -> Result<Option<u32>> {
        if let Some(&id) = self.ids.get(category) {
            return Ok(Some(id));
        }
        match &self.admission {
            Admission::Full => return Ok(None),
            Admission::UpTo(limit) if !limit.try_add(self.ids.len(), Dictionary::size(1, category.len())) => {
                self.admission = Admission::Full;
                return Ok(None);
            }
            _ => {}
        }
        self.insert(column, category).map(Some)
    }

    /// Returns the id of `category`, which gets the next one if it is new.
    fn insert(&mut self, column: &str, category: &str) -> Result<u32> {
        if let Some(&id) = self.ids.get(category) {
            return Ok(id);
        }
        let max_ids = if matches!(self.admission, Admission::All) { MAX_CATEGORIES } else { MAX_IDS };
        if self.ids.len() == max_ids {
            bail!(
                Data,
                "column {} has over {max_ids} different values; check that it is the one meant",
                quoted(column)
            );
        }
        let advice = || {
            format!(
                "if {} is an id or free text, lower `max_categories`, or leave it out with `{DROP}`",
                quoted(column)
            )
        };
        self.bytes += Dictionary::size(1, category.len());
        if let (Some(store), Some(memory)) = (&self.store, &mut self.memory)
            && self.bytes > memory.bytes()
        {
            // Reserving an eighth ahead saves going to the budget for each category.
            let more = store.reserve("the list of categories", self.bytes - memory.bytes() + self.bytes / 8);
            memory.absorb(more.map_err(|error| Error::from(error).and(advice()))?);
        }
        let id = self.ids.len() as u32;
        self.ids.insert(category.into(), id);
        Ok(id)
    }
}
