//! How a job wants one column to be read.

use std::sync::Arc;

use arrowwood_kernels::math::ln;

use crate::Result;
use crate::base::check::ValueCheck;
use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::ingest::{Dictionary, Kind, LoadedMorsel, Notation};

/// A group id is hashed, and its hash is encoded as this many columns. With 96 bits in all, no two of a billion ids are
/// likely to collide.
pub(crate) const ID_PARTS: usize = 4;
/// The bits of the hash in each of those columns. An `f32` holds integers of up to 24 bits exactly.
pub(in crate::ingest) const ID_PART_BITS: u32 = 24;

/// How to encode one column: as categories if it has a `dictionary`, as hashed ids if it has an `id_part`, and
/// otherwise as numbers.
#[derive(Clone, Debug)]
pub(crate) struct ColumnSpec {
    pub name: String,
    /// The ids of a categorical column's categories.
    pub dictionary: Option<Arc<Dictionary>>,
    /// Whether the dictionary's ids are ranks, which are binned as numbers. A category that it lacks is then refused.
    pub is_ordered: bool,
    pub transform: Transform,
    /// For a column of ids, which of the [`ID_PARTS`] parts of each id's hash to give. The number of ids is not
    /// limited.
    pub id_part: Option<usize>,
    pub quantity: Quantity,
    /// Whether times must be instants or durations, if only one of the two is allowed.
    pub clock: Option<Clock>,
    /// A number that stands for a missing value. In a categorical column, the category that spells this number is
    /// missing.
    pub missing: Option<f32>,
    /// The rule for the values of a label, a weight or another role in which not every value is allowed.
    pub check: Option<ValueCheck>,
    /// The spec of the rows' weight. A row of weight zero need not pass `check`.
    pub weight: Option<Arc<Self>>,
    pub observer: Option<Arc<dyn ValueObserver>>,
}

/// What is encoded in place of a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Transform {
    None,
    /// The number's logarithm, plus this.
    LogPlus(f32),
    /// What rounding the number to 32 bits loses. Alone, those bits cannot tell apart two minutes of a day.
    Remainder,
}

impl Transform {
    /// Transforms a number that is already rounded. [`Self::Remainder`] needs the exact one, and is applied before that.
    pub fn apply(self, value: f32) -> f32 {
        match self {
            Self::LogPlus(offset) if value > 0.0 && value.is_finite() => ln(value.into()) as f32 + offset,
            Self::LogPlus(_) => f32::NAN,
            Self::None | Self::Remainder => value,
        }
    }
}

/// What the numbers of a column measure. A plain number has no unit, so it cannot stand in for a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quantity {
    Number,
    /// An instant or a duration, in seconds.
    Time,
    /// The integer code of a category, for a model that does not store the categories themselves.
    Code,
    /// Numbers and times are both accepted.
    Any,
}

impl Quantity {
    /// The quantity that a column of this kind holds.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Time => Self::Time,
            Kind::Null => Self::Any,
            _ => Self::Number,
        }
    }

    /// Whether a value that is a time, or else a plain number, is acceptable.
    pub(in crate::ingest) fn allows(self, is_time: bool) -> bool {
        self == Self::Any || is_time == (self == Self::Time)
    }
}

/// Sees a column's numbers before they are rounded to 32 bits. It is called from any thread, and sees the same rows
/// again on each pass over Parquet.
pub(crate) trait ValueObserver: std::fmt::Debug + Send + Sync {
    /// Observes some values. `digits(i)` spells `values[i]` as it is stored, which tells apart integers that are equal
    /// even as 64-bit floats.
    fn observe(&self, values: &[f64], digits: &dyn Fn(usize) -> Option<String>);

    /// A warning about the values that have been observed.
    fn warning(&self, _spec: &ColumnSpec) -> Option<String> {
        None
    }
}

impl ColumnSpec {
    /// A spec that accepts any plain numbers.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            dictionary: None,
            is_ordered: false,
            transform: Transform::None,
            id_part: None,
            quantity: Quantity::Number,
            clock: None,
            missing: None,
            check: None,
            weight: None,
            observer: None,
        }
    }

    /// A spec that accepts the plain numbers that pass `check`.
    pub fn checked(name: &str, check: ValueCheck) -> Self {
        Self { check: Some(check), ..Self::new(name) }
    }

    /// A spec that turns exposures into base margins, for a model with this intercept.
    pub fn for_exposures(name: &str, intercept: f32) -> Self {
        Self { transform: Transform::LogPlus(intercept), ..Self::checked(name, ValueCheck::exposure()) }
    }

    /// The specs for the two parts of a column of times, which [`time_key`](crate::ingest::time_key) joins.
    pub fn for_times(name: &str, kind: Kind, clock: Option<Clock>) -> [Self; 2] {
        let check = ValueCheck::present("time", "times must be finite; correct the row");
        let rounded = Self { quantity: Quantity::of(kind), clock, ..Self::checked(name, check) };
        [rounded.clone(), Self { transform: Transform::Remainder, ..rounded }]
    }

    /// The dictionary, if the column is binned as categories.
    pub fn unordered_categories(&self) -> Option<&Dictionary> {
        self.dictionary.as_deref().filter(|_| !self.is_ordered)
    }

    /// The [`ID_PARTS`] specs for a column of group ids, in which no id may be missing.
    pub fn for_group_ids(name: &str) -> impl Iterator<Item = Self> {
        let check = ValueCheck::present("group", "");
        (0..ID_PARTS).map(move |part| Self { id_part: Some(part), ..Self::checked(name, check.clone()) })
    }

    /// Parses a cell of text. An error is the rest of a sentence that starts with the column's name.
    #[inline]
    pub fn value(&self, cell: &str, notation: &Notation) -> Result<f64, String> {
        let value = notation.value(cell, self.quantity)?;
        if let Some(clock) = self.clock
            && !value.is_nan()
            && notation.is_span(cell) != (clock == Clock::Span)
        {
            return Err(format!(
                "has {}, where {} are expected; correct the cell",
                quoted(cell),
                clock.in_words()
            ));
        }
        Ok(value)
    }

    /// Whether the column is the upper bound of an interval label. Its lower bound is then the column before it.
    pub(in crate::ingest) fn is_upper_bound(&self) -> bool {
        self.check.as_ref().is_some_and(|check| check.is_upper_bound)
    }

    /// Refuses a row of positive weight whose lower bound exceeds its upper bound. This spec is the upper bound's.
    pub(in crate::ingest) fn check_bounds(
        &self,
        morsel: &LoadedMorsel<'_>,
        lower_name: &str,
        lower: &[f32],
        upper: &[f32],
    ) -> Result<()> {
        let Some(row) = self.first_violation(morsel, 0, upper.len(), |row| lower[row] > upper[row])? else {
            return Ok(());
        };
        let [lower_name, name] = [lower_name, &self.name].map(quoted);
        let cause = format!(
            "the row has {lower_name} of {}, which is above its {name} of {}; correct the row",
            lower[row], upper[row]
        );
        Err(morsel.bad_value(row, &self.name, cause))
    }

    /// The first of `count` rows that violates a rule and has a positive weight. Rows are counted from the morsel's row
    /// `first_row`. The weights are decoded only if some row violates the rule.
    pub(super) fn first_violation(
        &self,
        morsel: &LoadedMorsel<'_>,
        first_row: usize,
        count: usize,
        violates: impl Fn(usize) -> bool,
    ) -> Result<Option<usize>> {
        let Some(first) = (0..count).find(|&row| violates(row)) else { return Ok(None) };
        let Some(weight) = &self.weight else { return Ok(Some(first)) };
        let weights = morsel.encode_column(weight)?;
        Ok((first..count).find(|&row| weights[first_row + row] > 0.0 && violates(row)))
    }
}
