//! Reading a cell of text as a number or a time.
//!
//! [`ParsedCell::parse`] finds every value that a cell could mean, with no knowledge of its file. A column's [`Notation`]
//! then chooses among those values, and refuses a cell that is still ambiguous or that contradicts it.

mod cell;
mod conventions;
mod date_format;
mod fault;
mod numbers;
#[cfg(test)]
mod tests;
mod times;
mod units;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(in crate::ingest) use self::cell::{Cell, ParsedCell};
pub(crate) use self::cell::{could_be_value, first_time, is_number, parse_float};
pub(in crate::ingest) use self::conventions::Conventions;
pub(in crate::ingest) use self::date_format::DateFormat;
use self::fault::CellFault;
pub(in crate::ingest) use self::numbers::Amount;
pub(crate) use self::numbers::without_zero_fraction;
pub(in crate::ingest) use self::times::Time;
pub(in crate::ingest) use self::units::{is_currency, is_scale};
use super::options::{DateOrder, DecimalMark};
use crate::base::error::quoted;
use crate::ingest::Quantity;

/// The words that can mean missing even in a categorical column. The list is shorter than that for numbers, because
/// `None`, `na` and `?` are often real categories.
pub(super) const NA_WORDS: [&str; 10] =
    ["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"];

/// How one column writes its numbers and times. Models and datasets store this type, so the names of its fields are part
/// of their formats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notation {
    /// The marks that a number may be written with. Without any, the mark is the point, but `1,234` is still ambiguous.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::ingest) decimal: Option<Conventions<DecimalMark>>,
    /// The unit that numbers may have. Without one, they may have only a currency, which never changes their scale.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::ingest) unit: Option<String>,
    /// The orders that a date may be written in. Without any, all are allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::ingest) dates: Option<Conventions<DateOrder>>,
    /// A format that is tried before the usual ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::ingest) date_format: Option<DateFormat>,
    /// The earliest year that two digits stand for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(in crate::ingest) first_year: Option<u16>,
    /// Whether words such as `NA` mean missing among categories, or `None` to leave that to the file's format. It needs
    /// no record, since a model that has such a category lists it.
    #[serde(skip)]
    pub(in crate::ingest) na_words_are_missing: Option<bool>,
    /// Whether `7` and `7.0` are different categories, as they are if each names a folder.
    #[serde(skip)]
    pub(in crate::ingest) keeps_zero_fractions: bool,
    #[serde(skip)]
    pub(in crate::ingest) bare_numbers: BareNumbers,
}

/// Which numbers may lack their column's unit. Beside a unit that is a scale, as `%` is, they may be on another scale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::ingest) enum BareNumbers {
    #[default]
    All,
    /// Those that cannot be a share written as a fraction.
    ZeroOrAboveOne,
    Zero,
}

impl Notation {
    /// The notation in which programs write numbers and dates.
    pub const PLAIN: Self = Self {
        decimal: None,
        unit: None,
        dates: None,
        date_format: None,
        first_year: None,
        na_words_are_missing: None,
        keeps_zero_fractions: false,
        bare_numbers: BareNumbers::All,
    };

    /// The notation of the cells that a dataset stores. A date such as `31/01/45` stays as it is there if this notation
    /// gives it the right value.
    pub(in crate::ingest) fn of_segments() -> Self {
        let dates = Some(Conventions::all_but(DateOrder::YearFirst));
        Self { dates, first_year: Some(times::USUAL_FIRST_YEAR), ..Self::PLAIN }
    }

    /// This recorded notation, for cells that cannot be scanned in advance. Nothing then shows whether `0.9` is 90%.
    pub(in crate::ingest) fn without_evidence(&self) -> Self {
        let is_share = matches!(self.unit.as_deref(), Some("%" | "‰"));
        Self {
            bare_numbers: if is_share { BareNumbers::ZeroOrAboveOne } else { BareNumbers::All },
            ..self.clone()
        }
    }

    /// This notation for JSON and the names of folders, which have decimal points whatever the user's other files have.
    pub(in crate::ingest) fn with_decimal_point(self) -> Self {
        let decimal = self.decimal.filter(|&marks| marks == Conventions::only(DecimalMark::Point));
        Self { decimal, na_words_are_missing: None, ..self }
    }

    /// Drops a fraction of zero from a category, so that `2.0` matches `2`. Under a decimal comma, `2.000` stays as it is.
    pub(in crate::ingest) fn category_spelling<'a>(&self, cell: &'a str) -> &'a str {
        let is_thousands =
            self.decimal == Some(Conventions::only(DecimalMark::Comma)) && cell.ends_with(".000");
        if self.keeps_zero_fractions || is_thousands { cell } else { without_zero_fraction(cell) }
    }

    /// Whether a cell of a categorical column is missing.
    #[inline]
    pub(in crate::ingest) fn is_missing(&self, cell: &str) -> bool {
        cell.is_empty() || (self.na_words_are_missing == Some(true) && NA_WORDS.contains(&cell))
    }

    /// The value of a cell in a column of `quantity`, or NaN if it is missing.
    ///
    /// An error is the end of a sentence, which the caller starts with the column's name.
    #[inline]
    pub fn value(&self, text: &str, quantity: Quantity) -> Result<f64, String> {
        self.resolve(text, quantity).map_err(|fault| fault.describe(text, quantity, self))
    }

    /// Like [`Self::value`], but allocates no message.
    #[inline]
    pub(in crate::ingest) fn resolve(&self, text: &str, quantity: Quantity) -> Result<f64, CellFault> {
        match self.takes_plain_numbers(quantity).then(|| parse_float(text.as_bytes())).flatten() {
            Some(number) => Ok(number),
            None => self.resolve_any(text.as_bytes().trim_ascii(), quantity),
        }
    }

    /// Whether a cell that [`parse_float`] accepts has the value that it gives.
    pub(in crate::ingest) fn takes_plain_numbers(&self, quantity: Quantity) -> bool {
        quantity == Quantity::Number
            && self.bare_numbers == BareNumbers::All
            && self.decimal.is_none_or(|marks| !marks.contains(DecimalMark::Comma))
    }

    /// Whether a cell is a time of day or a duration.
    pub(in crate::ingest) fn is_span(&self, text: &str) -> bool {
        self.as_time(text.as_bytes().trim_ascii()).is_some_and(|time| time.is_span)
    }

    fn as_time(&self, text: &[u8]) -> Option<Time> {
        let formatted = self.date_format.as_ref().and_then(|format| format.parse(text, self.first_year));
        formatted.or_else(|| times::parse_from(text, self.first_year))
    }

    fn resolve_any(&self, text: &[u8], quantity: Quantity) -> Result<f64, CellFault> {
        if quantity.allows(true)
            && let Some(time) = self.as_time(text)
        {
            return self.choose_time(time);
        }
        let number = match ParsedCell::parse(text) {
            ParsedCell::Plain(Cell::Empty | Cell::Missing) => return Ok(f64::NAN),
            ParsedCell::Plain(Cell::Word) | ParsedCell::Time(_) => return Err(CellFault::WrongKind),
            ParsedCell::Plain(Cell::Boolean(truth)) => Ok(truth.into()),
            ParsedCell::Plain(Cell::Number(value)) => {
                let by_mark = [Some(value), Some(value).filter(|_| !text.contains(&b'.'))];
                self.choose_number(Amount { by_mark, unit: None }, text)
            }
            ParsedCell::Amount(amount) => self.choose_number(amount, text),
        };
        if quantity.allows(false) { number } else { Err(CellFault::WrongKind) }
    }

    fn choose_number(&self, Amount { by_mark, unit }: Amount<'_>, text: &[u8]) -> Result<f64, CellFault> {
        if let Some(unit) = unit
            && !self.unit.as_ref().map_or(unit.is_currency(), |name| unit.has_name(name))
        {
            return Err(if unit.may_be_code && self.unit.is_none() {
                CellFault::WrongKind
            } else {
                CellFault::WrongUnit
            });
        }
        let is_doubtful = by_mark[0].is_some() && text.contains(&b',');
        let unstated = if is_doubtful { Conventions::ALL } else { Conventions::only(DecimalMark::Point) };
        let mut values = self.decimal.unwrap_or(unstated).select(&by_mark).map(|(_, value)| value);
        let value = values.next().ok_or(CellFault::WrongDecimalMark)?;
        if values.any(|other| other != value) {
            return Err(CellFault::AmbiguousNumber);
        }
        let may_be_bare = match self.bare_numbers {
            BareNumbers::All => true,
            BareNumbers::ZeroOrAboveOne => value == 0.0 || value.abs() > 1.0,
            BareNumbers::Zero => value == 0.0,
        };
        if unit.is_some() || may_be_bare { Ok(value) } else { Err(CellFault::DoubtfulScale) }
    }

    fn choose_time(&self, time: Time) -> Result<f64, CellFault> {
        let mut readings = self.dates.unwrap_or_default().select(&time.by_order);
        let (order, reading) = readings.next().ok_or(CellFault::WrongDateOrder)?;
        match readings.find(|(_, other)| other.seconds != reading.seconds) {
            Some((other_order, _)) => Err(CellFault::AmbiguousDate([order, other_order])),
            None if reading.has_doubtful_century => Err(CellFault::DoubtfulCentury),
            None => Ok(reading.seconds),
        }
    }
}

/// What sets the notation apart from the plain one, such as `decimal comma, day-first`.
impl fmt::Display for Notation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.decimal.map(|marks| format!("decimal {}", Vec::from(marks).join(" or "))),
            self.unit.as_ref().map(|unit| format!("in {}", quoted(unit))),
            self.dates.map(|orders| Vec::from(orders).join(" or ")),
            self.date_format.as_ref().map(|format| format!("format {}", quoted(&format.pattern))),
            self.first_year.map(|year| format!("years from {year}")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}
