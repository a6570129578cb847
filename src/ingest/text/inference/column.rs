//! Counting the cells of one column, and inferring the column's type from the counts.

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::evidence::Variety;
use super::{Evidence, MissingSpellings, Occurrences, Units};
use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::base::option_names::{CATEGORICAL, MISSING};
use crate::ingest::Kind;
use crate::ingest::text::notation::{Amount, Cell, Conventions, DateFormat, ParsedCell, Time, is_currency};

/// The digits of `i64::MAX`.
const MAX_INTEGER: &[u8] = b"9223372036854775807";
/// The length that is recorded for a JSON object, which no array can have.
const OBJECT_LENGTH: usize = usize::MAX;

/// How many cells of each sort a column of text has.
///
/// A dataset stores this type, so the serialised names of its fields are part of that format. The skipped fields
/// describe a file's notation, which no longer matters once the cells are stored in plain notation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::ingest) struct CellCounts {
    /// The numbers that have no unit.
    numbers: u64,
    /// The numbers that are plain integers of 64 bits.
    #[serde(rename = "wholes")]
    integers: u64,
    /// Whether some number is neither 0 nor 1.
    #[serde(rename = "is_varied")]
    has_non_binary_number: bool,
    times: Occurrences,
    booleans: Occurrences,
    words: Occurrences,
    /// The variety of the numbers, amounts and times, and that of the words.
    value_variety: Variety,
    word_variety: Variety,
    pub missing_spellings: MissingSpellings,
    /// Numbers such as `007`.
    #[serde(rename = "padded")]
    zero_padded: Occurrences,
    /// Numbers inside JSON strings.
    #[serde(rename = "in_strings")]
    quoted_numbers: Occurrences,
    /// The times that have no date: times of day and durations.
    spans: Occurrences,
    /// The number of rows in which the column is a JSON object or array.
    pub containers: u64,
    /// The minimum and maximum length of those containers. An object counts as [`OBJECT_LENGTH`].
    pub lengths: Option<(usize, usize)>,
    /// Whether the column lies inside a JSON object or array.
    pub is_part: bool,
    #[serde(skip)]
    amounts: Amounts,
    /// The times that have the user's format and are also numbers, such as `20240131`. Among numbers, they are numbers.
    #[serde(skip)]
    numbers_like_dates: u64,
    #[serde(skip)]
    pub evidence: Evidence,
}

/// The cells that are numbers with a unit.
#[derive(Clone, Debug, Default)]
struct Amounts {
    cells: Occurrences,
    /// The number of them that may be codes, such as `12B`.
    codes: u64,
    /// Whether the column also has a number other than zero that has no unit.
    has_bare_number: bool,
}

impl CellCounts {
    /// The counts for the value of a `key=value` folder. It has no unit, and says nothing about the notation inside the
    /// files.
    pub fn of_partition_value(value: &str, location: &str) -> Self {
        let mut counts = Self::default();
        counts.add(value.as_bytes(), false, None, || location.into(), |_| {});
        Self { missing_spellings: MissingSpellings::default(), ..counts.as_stored(false) }
    }

    /// Whether the column is one of numbers that also has words, or numbers such as `007`.
    pub fn may_be_codes(&self) -> bool {
        self.kind() == Kind::Number && self.zero_padded.count + self.words.count > 0
    }

    /// The counts of the same cells once they are stored: in plain notation if they `are_rewritten`, and otherwise as
    /// they are spelt.
    pub fn as_stored(&self, are_rewritten: bool) -> Self {
        let mut stored = Self { amounts: Amounts::default(), evidence: Evidence::default(), ..self.clone() };
        if are_rewritten && self.kind() == Kind::Number {
            stored.numbers += self.amounts.cells.count + std::mem::take(&mut stored.times).count;
        } else if self.amounts.cells.count > 0 {
            stored.words.merge(self.amounts.cells.clone());
            stored.word_variety.join(self.value_variety);
        }
        stored
    }

    /// Counts a cell, and gives `on_number` its value under each decimal mark if it is a number. `is_string` says that
    /// the format marks the cell as text, and `location` says where it is.
    #[inline(always)]
    pub(super) fn add(
        &mut self,
        cell: &[u8],
        is_string: bool,
        date_format: Option<&DateFormat>,
        location: impl Fn() -> String,
        on_number: impl FnOnce([f64; 2]),
    ) {
        let describe = || format!("{} ({})", quoted(&String::from_utf8_lossy(cell)), location());
        // A column that has begun with plain numbers most likely goes on with them.
        if self.numbers > 0
            && date_format.is_none()
            && let Some(number) = ParsedCell::plain_number(cell)
        {
            self.add_plain_number(number, cell, is_string, describe);
            on_number([number; 2]);
        } else if let Some(by_mark) = self.add_any(cell, is_string, date_format, describe) {
            on_number(by_mark);
        }
    }

    #[inline(never)]
    fn add_any(
        &mut self,
        cell: &[u8],
        is_string: bool,
        date_format: Option<&DateFormat>,
        describe: impl Fn() -> String,
    ) -> Option<[f64; 2]> {
        if let Some(time) = date_format.and_then(|format| format.parse(cell, None)) {
            self.evidence.has_formatted_date = true;
            self.numbers_like_dates += u64::from(matches!(Cell::parse(cell), Cell::Number(_)));
            self.add_time(time, describe);
            return None;
        }
        match ParsedCell::parse(cell) {
            ParsedCell::Plain(Cell::Number(number)) => {
                self.add_plain_number(number, cell, is_string, describe);
                return Some([number; 2]);
            }
            ParsedCell::Amount(amount) => return Some(self.add_amount(amount, cell, is_string, describe)),
            ParsedCell::Time(time) => self.add_time(time, describe),
            ParsedCell::Plain(Cell::Empty) => {}
            ParsedCell::Plain(Cell::Missing) => self.missing_spellings.add_word(cell),
            ParsedCell::Plain(Cell::Boolean(_)) => self.booleans.add(describe),
            ParsedCell::Plain(Cell::Word) => {
                if !self.word_variety.is_many() {
                    self.word_variety.add(XxHash3_64::oneshot(cell));
                }
                self.words.add(describe);
            }
        }
        None
    }

    #[inline(always)]
    fn add_plain_number(
        &mut self,
        value: f64,
        cell: &[u8],
        is_string: bool,
        describe: impl FnOnce() -> String,
    ) {
        let is_integer = self.add_number(value, cell, is_string, describe);
        self.evidence.add_plain_number(value, is_integer, cell);
    }

    /// Counts a number that has no unit, and returns whether it is a plain integer.
    #[inline(always)]
    fn add_number(
        &mut self,
        value: f64,
        cell: &[u8],
        is_string: bool,
        describe: impl FnOnce() -> String,
    ) -> bool {
        self.numbers += 1;
        self.value_variety.add(value.to_bits());
        if !(self.has_non_binary_number && self.amounts.has_bare_number) {
            self.has_non_binary_number |= value != 0.0 && value != 1.0;
            self.amounts.has_bare_number |= value != 0.0;
        }
        // The value rules out a fraction faster than the digits do.
        let is_integer = value == value as i64 as f64 && is_plain_integer(cell);
        self.integers += u64::from(is_integer);
        if is_string {
            self.quoted_numbers.add(describe);
        } else if let [first, second, ..] = *cell
            // Either test alone is unpredictable, so `&` makes one branch of the two.
            && (first == b'0') & second.is_ascii_digit()
        {
            self.zero_padded.add(describe);
        }
        is_integer
    }

    fn add_amount(
        &mut self,
        amount: Amount<'_>,
        cell: &[u8],
        is_string: bool,
        describe: impl FnOnce() -> String,
    ) -> [f64; 2] {
        let first_value = amount.by_mark.into_iter().flatten().next().unwrap_or_default();
        self.evidence.add_amount(amount, cell);
        if let Some(unit) = amount.unit {
            self.value_variety.add(first_value.to_bits());
            self.has_non_binary_number = true;
            self.amounts.cells.add(describe);
            self.amounts.codes += u64::from(unit.may_be_code);
        } else {
            self.add_number(first_value, cell, is_string, describe);
        }
        amount.by_mark.map(|value| value.unwrap_or(first_value))
    }

    fn add_time(&mut self, time: Time, describe: impl Fn() -> String) {
        let [first, others @ ..] = time.by_order;
        self.evidence.orders = self.evidence.orders & Conventions::of_readings(&time.by_order);
        self.evidence.has_ordered_date |= others != [first; 2];
        self.value_variety
            .add(time.by_order.into_iter().flatten().next().map_or(0, |it| it.seconds.to_bits()));
        if time.is_span {
            self.spans.add(&describe);
        }
        self.times.add(describe);
    }

    /// Counts a JSON array of `length` items, or an object if there is no length.
    pub(super) fn add_container(&mut self, length: Option<usize>) {
        let length = length.unwrap_or(OBJECT_LENGTH);
        self.containers += 1;
        self.include_lengths(length, length);
    }

    fn include_lengths(&mut self, min: usize, max: usize) {
        let (known_min, known_max) = self.lengths.unwrap_or((min, max));
        self.lengths = Some((known_min.min(min), known_max.max(max)));
    }

    /// The length of the column's arrays, if it has arrays of one length.
    pub fn list_length(&self) -> Option<usize> {
        self.lengths.filter(|&(min, max)| min == max && max != OBJECT_LENGTH).map(|(length, _)| length)
    }

    /// Adds the counts of later rows.
    pub fn merge(&mut self, later: Self) {
        self.numbers += later.numbers;
        self.integers += later.integers;
        self.has_non_binary_number |= later.has_non_binary_number;
        self.times.merge(later.times);
        self.booleans.merge(later.booleans);
        self.words.merge(later.words);
        self.value_variety.join(later.value_variety);
        self.word_variety.join(later.word_variety);
        self.missing_spellings.join(later.missing_spellings);
        self.zero_padded.merge(later.zero_padded);
        self.quoted_numbers.merge(later.quoted_numbers);
        self.spans.merge(later.spans);
        self.containers += later.containers;
        if let Some((min, max)) = later.lengths {
            self.include_lengths(min, max);
        }
        self.is_part |= later.is_part;
        self.amounts.cells.merge(later.amounts.cells);
        self.numbers_like_dates += later.numbers_like_dates;
        self.amounts.codes += later.amounts.codes;
        self.amounts.has_bare_number |= later.amounts.has_bare_number;
        self.evidence.join(later.evidence);
    }

    /// The number of cells that are neither missing nor containers.
    pub fn value_count(&self) -> u64 {
        self.numbers + self.amounts.cells.count + self.times.count + self.booleans.count + self.words.count
    }

    /// Whether no number stands outside a JSON string.
    pub fn has_only_quoted_numbers(&self) -> bool {
        self.numbers == self.quoted_numbers.count
    }

    /// Makes the numbers inside JSON strings count as any others.
    pub fn ignore_quotes(&mut self) {
        self.quoted_numbers = Occurrences::default();
    }

    /// The first cell, if the cells are a few amounts such as `4G` that may as well be names.
    pub fn amount_like_name(&self) -> Option<&str> {
        let are_codes = self.amounts.codes == self.value_count() && !self.value_variety.is_many();
        self.amounts.cells.first.as_deref().filter(|_| are_codes)
    }

    /// Whether all the numbers are in one unit. Only a sum of money can be trusted to be the same without its sign,
    /// since `0.5` beside `12%` or `900` beside `1.2k` is on another scale.
    fn has_one_unit(&self) -> bool {
        match &self.evidence.units {
            Units::None => true,
            Units::One(unit) => !self.amounts.has_bare_number || is_currency(unit),
            Units::Several => false,
        }
    }

    /// The column's kind. A column that is evidently numeric or temporal gets that kind in spite of some bad cells, so
    /// that [`Self::stray_cell`] reports those, and they do not silently make it categorical.
    pub fn kind(&self) -> Kind {
        let values = self.value_count();
        let amounts = self.amounts.cells.count;
        let zeros_and_ones = if self.has_non_binary_number { 0 } else { self.numbers };
        let has_many_values = self.value_variety.is_many();
        // Beside many different values, one or two words stand for a missing value, however common they are.
        let others =
            if has_many_values && self.word_variety.is_few() { values - self.words.count } else { values };
        // JSON's strings are names, unless they are evidently measurements.
        let are_quoted =
            self.has_only_quoted_numbers() && (self.integers == self.numbers || !has_many_values);
        let numbers = if are_quoted { 0 } else { self.numbers };
        // A few amounts in different units, or among words, are names such as `4 GB` and `10+ years`.
        let measurements = match self.has_one_unit() {
            true if self.numbers + amounts == values || has_many_values => amounts,
            false if has_many_values => amounts - self.amounts.codes,
            _ => 0,
        };
        if self.containers > 0 {
            Kind::Unsupported
        } else if values == 0 {
            Kind::Null
        } else if self.booleans.count > 0 && self.booleans.count + zeros_and_ones == values {
            Kind::Boolean
        } else if 2 * (numbers + measurements) > others {
            Kind::Number
        } else if 2 * self.times.count > others {
            Kind::Time
        } else {
            Kind::Text
        }
    }

    /// The Arrow type that keeps the column's numbers as they were written. Leading zeros need text.
    #[cfg(feature = "datafusion")]
    pub fn number_type(&self) -> arrow_schema::DataType {
        match self.zero_padded.count {
            0 if self.integers == self.numbers + self.amounts.cells.count => arrow_schema::DataType::Int64,
            0 => arrow_schema::DataType::Float64,
            _ => arrow_schema::DataType::Utf8,
        }
    }

    /// Whether the column's times are instants or spans. Returns `None` if it has no times.
    pub fn clock(&self) -> Option<Clock> {
        match self.times.count {
            0 => None,
            times if times == self.spans.count => Some(Clock::Span),
            _ => Some(Clock::Instant),
        }
    }

    /// If the column is mostly numbers or times, describes a cell that does not belong there, to follow "has" in a message.
    pub fn stray_cell(&self) -> Option<String> {
        let amount = self.amounts.cells.first.as_ref();
        let of_other_kind = match self.kind() {
            Kind::Number => {
                self.times.first.clone().filter(|_| self.times.count > self.numbers_like_dates).or_else(
                    || {
                        amount
                            .filter(|_| !self.has_one_unit())
                            .map(|amount| format!("{amount}, whose unit others lack"))
                    },
                )
            }
            Kind::Time => amount.cloned(),
            _ => return None,
        };
        let span_among_instants = self.spans.first.as_ref().filter(|_| self.spans.count < self.times.count);
        let word = self.words.first.as_ref().or(self.booleans.first.as_ref());
        word.cloned().or(of_other_kind).or(span_among_instants.cloned())
    }

    /// A remark on a choice that loses nothing but may surprise, as the end of a sentence that starts with the column's
    /// name.
    pub fn remark(&self, is_categorical: bool) -> Option<String> {
        if !is_categorical {
            let number = self.zero_padded.first.as_ref()?;
            return Some(format!(
                "has {number}, which is read as a number; if it is a code, use `{CATEGORICAL}`"
            ));
        }
        if self.words.count == 0
            && let Some(number) = &self.quoted_numbers.first
        {
            return Some(format!("has numbers in quotes, such as {number}, which are read as categories"));
        }
        let word = self.words.first.as_ref().or(self.amounts.cells.first.as_ref())?;
        let others = if self.times.count > 0 { "dates or times" } else { "numbers" };
        (self.times.count > 0 || self.numbers > self.quoted_numbers.count).then(|| {
            format!(
                "mixes {others} with words such as {word}, and is read as categories; if such words mean missing, name them in `{MISSING}`"
            )
        })
    }
}

/// Whether a number is written as an integer that fits 64 bits.
fn is_plain_integer(cell: &[u8]) -> bool {
    let digits = &cell[usize::from(cell[0] == b'-')..];
    digits.iter().all(u8::is_ascii_digit) && (digits.len(), digits) <= (MAX_INTEGER.len(), MAX_INTEGER)
}
