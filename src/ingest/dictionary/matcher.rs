//! Matching a cell with a category, whichever way the cell spells it.

use std::borrow::Cow;

use foldhash::HashMap;

use crate::ingest::columns::{time, values};
use crate::ingest::text::notation::{Cell, without_zero_fraction};
use crate::ingest::text::rows::to_nfc;
use crate::ingest::{Kind, Notation, Quantity};

pub(super) type Ids = HashMap<Box<str>, u32>;
/// The ids of the categories that are numbers, by [`number_key`]. A number that several categories spell has none.
pub(super) type NumberIds = HashMap<u64, Option<u32>>;

/// The result of looking up a cell in a dictionary.
pub(crate) enum CategoryLookup<'a> {
    Id(u32),
    Missing,
    /// A category that the dictionary lacks, in its canonical spelling.
    New(Cow<'a, str>),
}

/// A copy of a closed [`Dictionary`], which can be read without taking a lock.
#[derive(Debug)]
pub(crate) struct FrozenDictionary {
    pub(super) ids: Ids,
    pub(super) by_number: NumberIds,
    pub(super) kind: Kind,
}

impl FrozenDictionary {
    pub fn lookup<'a>(&self, cell: &'a str, notation: &Notation) -> CategoryLookup<'a> {
        if let Some(&id) = self.ids.get(cell) {
            return CategoryLookup::Id(id);
        }
        let matcher = Matcher {
            ids: &self.ids,
            by_number: &self.by_number,
            kind: self.kind,
            mode: Mode::Closed,
            notation,
        };
        let Some(category) = values::respelt(cell, self.kind, notation) else {
            return CategoryLookup::Missing;
        };
        match matcher.lookup(&category) {
            CategoryLookup::Id(id) => CategoryLookup::Id(id),
            CategoryLookup::Missing => CategoryLookup::Missing,
            CategoryLookup::New(_) => CategoryLookup::New(cell.into()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// New categories are accepted. The first `seeded` ids come from an existing model.
    Open { seeded: usize },
    /// Every id comes from the model.
    Closed,
}

/// Matches cells with categories.
pub(super) struct Matcher<'a> {
    pub ids: &'a Ids,
    pub by_number: &'a NumberIds,
    pub kind: Kind,
    pub mode: Mode,
    pub notation: &'a Notation,
}

impl Matcher<'_> {
    #[inline]
    pub fn lookup<'a>(&self, cell: &'a str) -> CategoryLookup<'a> {
        // A word such as `NA`, or the empty string, means missing unless the model has it as a category.
        if let Some(&id) = self.ids.get(cell)
            && (self.is_in_model(id) || !self.notation.is_missing(cell))
        {
            return CategoryLookup::Id(id);
        }
        let category = canonical_spelling(self.kind, cell, self.notation)
            .filter(|category| !self.notation.is_missing(category));
        let Some(category) = category else { return CategoryLookup::Missing };
        // A closed dictionary forgives padding. In training, the result would depend on which spelling came first.
        let unpadded = || self.ids.get(category.trim_ascii()).filter(|_| self.mode == Mode::Closed);
        let by_number = || {
            let key = number_key(&category, self.notation)?;
            let in_other_width =
                || self.by_number.get(&key_in_other_width(key).filter(|_| self.mode == Mode::Closed)?);
            self.by_number.get(&key).or_else(in_other_width)?.as_ref()
        };
        match self.ids.get(&*category).or_else(unpadded).or_else(by_number) {
            Some(&id) => CategoryLookup::Id(id),
            None => CategoryLookup::New(category),
        }
    }

    fn is_in_model(&self, id: u32) -> bool {
        match self.mode {
            Mode::Open { seeded } => (id as usize) < seeded,
            Mode::Closed => true,
        }
    }
}

/// The one spelling under which a column of `kind` keeps a cell, or `None` if the cell means missing.
pub(super) fn canonical_spelling<'a>(kind: Kind, cell: &'a str, notation: &Notation) -> Option<Cow<'a, str>> {
    let parsed = if kind == Kind::Text { Cell::Word } else { Cell::parse(cell.as_bytes()) };
    let category = match (kind, parsed) {
        (Kind::Boolean, Cell::Boolean(true)) => "true",
        (Kind::Boolean, Cell::Boolean(false)) => "false",
        (Kind::Number, Cell::Number(_)) => notation.category_spelling(cell.trim_ascii()),
        (_, Cell::Empty | Cell::Missing) => return None,
        _ => notation.category_spelling(cell),
    };
    Some(to_nfc(category.into()))
}

/// The bits of the number that `category` spells. An id that is too long for a float to hold exactly has none.
fn number_key(category: &str, notation: &Notation) -> Option<u64> {
    const MAX_EXACT: f64 = 1e15;
    if !category.trim_ascii().starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let number =
        notation.resolve(category, Quantity::Number).ok().filter(|number| number.abs() < MAX_EXACT)?;
    // Adding zero turns -0 into 0.
    Some((number + 0.0).to_bits())
}

/// A 32-bit fraction is spelt `0.1` by its own type, and `0.10000000149011612` once it has been widened. Given the
/// [`number_key`] of either, returns that of the other.
fn key_in_other_width(key: u64) -> Option<u64> {
    let number = Some(f64::from_bits(key)).filter(|number| number.fract() != 0.0)?;
    let (short, long): (f64, f64) = ((number as f32).to_string().parse().ok()?, (number as f32).into());
    (number == short || number == long).then(|| if number == short { long } else { short }.to_bits())
}

pub(super) fn number_ids(ids: &Ids) -> NumberIds {
    let mut by_number = NumberIds::default();
    for (category, &id) in ids {
        if let Some(key) = number_key(category, &Notation::PLAIN) {
            by_number.entry(key).and_modify(|shared| *shared = None).or_insert(Some(id));
        }
    }
    by_number
}

/// Infers the kind of the values from which a model's categories were made. A model does not record it. The categories
/// are of a kind other than text only if each has the canonical spelling of that kind.
pub(super) fn kind_of_categories(categories: &[String]) -> Kind {
    let is_boolean = |category: &String| category == "false" || category == "true";
    let is_number = |category: &String| {
        without_zero_fraction(category) == category
            && matches!(Cell::parse(category.as_bytes()), Cell::Number(_))
            && values::canonical_number(category, &Notation::PLAIN) == *category
    };
    let is_time = |category: &String| {
        Notation::PLAIN
            .resolve(category, Quantity::Time)
            .is_ok_and(|seconds| time::canonical_text(seconds) == *category)
    };
    if categories.iter().all(is_boolean) {
        Kind::Boolean
    } else if categories.iter().all(is_number) {
        Kind::Number
    } else if categories.iter().all(is_time) {
        Kind::Time
    } else {
        Kind::Text
    }
}
