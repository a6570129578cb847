//! The values that a condition compares, in a few wide types.
//!
//! Text stays text until it meets another value. Only that shows whether `007` is the number 7 or a code.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type};
use arrow_array::{Array, StringViewArray};
use arrow_buffer::NullBuffer;
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, TimeUnit};

use crate::base::error::quoted;
use crate::ingest::columns::values::to_f64;
use crate::ingest::{Kind, Notation, Quantity};
use crate::{Error, Result};

pub(super) const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

/// A column's values, or a list of literals. A single value stands for itself in every row.
#[derive(Clone)]
pub(in crate::ingest) struct Values {
    pub(super) data: Data,
    nulls: Option<NullBuffer>,
    is_literal: bool,
}

#[derive(Clone)]
pub(super) enum Data {
    Null,
    /// Booleans are 0 and 1.
    Integers(Vec<i128>),
    /// NaN is null, as it is missing everywhere else. `are_single` says that the column has 32 bits.
    Floats {
        values: Vec<f64>,
        are_single: bool,
    },
    /// Instants or spans, in nanoseconds.
    Times(Vec<i128>),
    /// `kind` is what the whole column was inferred to hold, if it could be scanned. `may_be_codes` says that a column
    /// of numbers has cells such as `007` or `K1A`, so that a literal in quotes is matched by its spelling.
    Text {
        cells: StringViewArray,
        notation: Box<Notation>,
        kind: Option<Kind>,
        may_be_codes: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Values in a form that orders them against those with which they were [made](Values::keys_with).
pub(super) struct Keys<'a> {
    numbers: Cow<'a, [i128]>,
    /// Takes the place of `numbers`.
    text: Option<&'a StringViewArray>,
    nulls: Option<NullBuffer>,
    last: usize,
}

impl Keys<'_> {
    #[inline]
    pub fn is_present(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row.min(self.last)))
    }

    /// Returns `None` if either value is null.
    #[inline]
    pub fn order(&self, row: usize, other: &Self, other_row: usize) -> Option<Ordering> {
        let (row, other_row) = (row.min(self.last), other_row.min(other.last));
        (self.is_present(row) && other.is_present(other_row)).then(|| match self.text.zip(other.text) {
            Some((ours, theirs)) => ours.value(row).cmp(theirs.value(other_row)),
            None => self.numbers[row].cmp(&other.numbers[other_row]),
        })
    }
}

fn failed(cause: ArrowError) -> Error {
    error!(Data, "{cause}")
}

impl Values {
    /// Converts a column. Any strings in it are written in `notation`, and were inferred to be of `kind`.
    pub fn of(array: &dyn Array, notation: Notation, kind: Option<Kind>) -> Result<Self> {
        let cast_to = |wanted: &DataType| cast(array, wanted).map_err(failed);
        let times = |nanoseconds: i128| {
            let counts = match array.data_type().primitive_width() {
                Some(4) => cast(&cast_to(&DataType::Int32)?, &DataType::Int64).map_err(failed)?,
                _ => cast_to(&DataType::Int64)?,
            };
            let counts = counts.as_primitive::<Int64Type>().values().iter();
            Ok::<_, Error>(Data::Times(counts.map(|&count| i128::from(count) * nanoseconds).collect()))
        };
        let data = match array.data_type() {
            DataType::Null => return Ok(Self::literal(Data::Null)),
            DataType::Dictionary(_, values) if !values.is_string() => {
                return Self::of(&cast_to(values)?, notation, kind);
            }
            DataType::RunEndEncoded(_, values) => {
                return Self::of(&cast_to(values.data_type())?, notation, kind);
            }
            DataType::UInt64 => Data::Integers(
                cast_to(&DataType::Decimal128(38, 0))?.as_primitive::<Decimal128Type>().values().to_vec(),
            ),
            stored if stored.is_integer() || *stored == DataType::Boolean => {
                let integers = cast_to(&DataType::Int64)?;
                Data::Integers(
                    integers.as_primitive::<Int64Type>().values().iter().map(|&it| it.into()).collect(),
                )
            }
            DataType::Decimal128(_, 0) => {
                Data::Integers(array.as_primitive::<Decimal128Type>().values().to_vec())
            }
            stored if stored.is_numeric() => {
                return Ok(Self::floats(to_f64(array).map_err(failed)?, *stored == DataType::Float32));
            }
            DataType::Date32 => times(NANOSECONDS_PER_DAY)?,
            DataType::Date64 => times(nanoseconds_in(TimeUnit::Millisecond))?,
            DataType::Timestamp(unit, _)
            | DataType::Time32(unit)
            | DataType::Time64(unit)
            | DataType::Duration(unit) => times(nanoseconds_in(*unit))?,
            stored if Kind::of(stored) == Kind::Text => {
                let cells = cast_to(&DataType::Utf8View)?.as_string_view().clone();
                let has_missing_words = notation.na_words_are_missing == Some(true);
                let words = has_missing_words
                    .then(|| cells.iter().map(|cell| cell.is_some_and(|it| !notation.is_missing(it))));
                let nulls = words.map(NullBuffer::from_iter).or_else(|| cells.logical_nulls());
                return Ok(Self {
                    data: Data::Text { cells, notation: notation.into(), kind, may_be_codes: false },
                    nulls,
                    is_literal: false,
                });
            }
            other => bail!(
                Data,
                "values of type {other} cannot be compared; name one that is inside, or another column"
            ),
        };
        Ok(Self { data, nulls: array.logical_nulls(), is_literal: false })
    }

    /// Converts a column whose strings are plain text.
    pub fn typed(array: &dyn Array) -> Result<Self> {
        Self::of(array, Notation::PLAIN, Some(Kind::Text))
    }

    /// Makes floats of 32 bits compare as those of 64, for a column whose type a table has widened.
    pub fn widened_to(mut self, logical: Option<&DataType>) -> Self {
        if let Data::Floats { are_single, .. } = &mut self.data {
            *are_single &= logical != Some(&DataType::Float64);
        }
        self
    }

    /// Makes literals in quotes match the cells by their spelling, if those `are_codes`.
    pub fn matched_as_codes(mut self, are_codes: bool) -> Self {
        if let Data::Text { may_be_codes, .. } = &mut self.data {
            *may_be_codes = are_codes;
        }
        self
    }

    pub(super) fn literal(data: Data) -> Self {
        let nulls = matches!(data, Data::Null).then(|| NullBuffer::new_null(1));
        Self { data, nulls, is_literal: true }
    }

    pub(super) fn strings<'a>(strings: impl IntoIterator<Item = &'a str>) -> Self {
        let cells = StringViewArray::from_iter_values(strings);
        Self::literal(Data::Text {
            cells,
            notation: Notation::PLAIN.into(),
            kind: Some(Kind::Text),
            may_be_codes: false,
        })
    }

    /// Joins single literals, none of which is null, into a list.
    pub(super) fn list(items: &[Self]) -> Result<Self> {
        let texts = items
            .iter()
            .map(|item| if let Data::Text { cells, .. } = &item.data { Some(cells.value(0)) } else { None });
        if let Some(texts) = texts.collect::<Option<Vec<_>>>() {
            return Ok(Self::strings(texts));
        }
        let is_time = items.iter().any(|item| matches!(item.data, Data::Times(_)));
        let items = items.iter().map(|item| item.parsed(is_time)).collect::<Result<Vec<_>>>()?;
        let exact = items.iter().map(|item| item.integers().map(|values| values[0])).collect::<Option<_>>();
        Ok(Self::literal(match exact {
            Some(times) if is_time => Data::Times(times),
            Some(integers) => Data::Integers(integers),
            None => {
                Data::Floats { values: items.iter().map(|item| item.float(0)).collect(), are_single: false }
            }
        }))
    }

    fn floats(values: Vec<f64>, are_single: bool) -> Self {
        let has_nan = values.iter().any(|value| value.is_nan());
        let nulls = has_nan.then(|| values.iter().map(|value| !value.is_nan()).collect());
        Self { data: Data::Floats { values, are_single }, nulls, is_literal: false }
    }

    pub(super) fn len(&self) -> usize {
        match &self.data {
            Data::Null => 1,
            Data::Integers(values) | Data::Times(values) => values.len(),
            Data::Floats { values, .. } => values.len(),
            Data::Text { cells, .. } => cells.len(),
        }
    }

    pub(super) fn is_text(&self) -> bool {
        matches!(self.data, Data::Text { .. })
    }

    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row.min(nulls.len() - 1)))
    }

    /// Whether a value is not null. In a column of numbers or times, more words mean missing than among categories.
    pub(super) fn is_present(&self, row: usize) -> bool {
        self.is_valid(row)
            && match &self.data {
                Data::Text { cells, notation, kind, .. } if *kind != Some(Kind::Text) => !notation
                    .resolve(cells.value(row.min(cells.len() - 1)), Quantity::Any)
                    .is_ok_and(f64::is_nan),
                _ => true,
            }
    }

    fn integers(&self) -> Option<&[i128]> {
        if let Data::Integers(values) | Data::Times(values) = &self.data { Some(values) } else { None }
    }

    /// A number as a float, or NaN for a null.
    #[inline]
    pub(super) fn float(&self, row: usize) -> f64 {
        match &self.data {
            Data::Floats { values, .. } => values[row.min(values.len() - 1)],
            Data::Integers(values) if self.is_valid(row) => values[row.min(values.len() - 1)] as f64,
            _ => f64::NAN,
        }
    }

    /// The values as times or as numbers. Text is parsed.
    pub(super) fn parsed(&self, as_times: bool) -> Result<Cow<'_, Self>> {
        let (cells, notation) = match &self.data {
            Data::Text { cells, notation, .. } => (cells, notation),
            Data::Null => return Ok(Cow::Borrowed(self)),
            data if matches!(data, Data::Times(_)) == as_times => return Ok(Cow::Borrowed(self)),
            _ => bail!(
                Data,
                "a time cannot be compared or combined with a number; write it in quotes, as in '2024-01-31'"
            ),
        };
        let cells = || (0..cells.len()).map(|row| self.is_valid(row).then(|| cells.value(row)));
        let quantity = if as_times { Quantity::Time } else { Quantity::Number };
        // Going through floats would round large ids.
        if notation.takes_plain_numbers(quantity)
            && let Some(integers) =
                cells().map(|cell| cell.map_or(Some(0), |cell| cell.parse().ok())).collect()
        {
            return Ok(Cow::Owned(Self {
                data: Data::Integers(integers),
                nulls: self.nulls.clone(),
                ..*self
            }));
        }
        let parse = |cell: &str| {
            notation.value(cell, quantity).map_err(|cause| match self.is_literal {
                true if as_times => {
                    error!(Data, "{} is not a time; write it as in '2024-01-31 12:00'", quoted(cell))
                }
                true => error!(Data, "{} is compared with numbers, and is not one; correct it", quoted(cell)),
                false => error!(Data, "a column {cause}"),
            })
        };
        let numbers = cells().map(|cell| cell.map_or(Ok(f64::NAN), parse)).collect::<Result<Vec<_>>>()?;
        // Seconds since 1970 are exact to the microsecond.
        let times = as_times
            .then(|| Data::Times(numbers.iter().map(|&it| (it * 1e6).round() as i128 * 1000).collect()));
        let Self { data, nulls, .. } = Self::floats(numbers, false);
        Ok(Cow::Owned(Self { data: times.unwrap_or(data), nulls, ..*self }))
    }

    /// Whether these are times, numbers, or else `None` for text. `other` is what they are compared with.
    fn are_times(&self, other: &Self) -> Option<bool> {
        let Data::Text { kind, may_be_codes, .. } = &self.data else {
            return Some(matches!(self.data, Data::Times(_)));
        };
        let are_times = match kind {
            Some(Kind::Number | Kind::Boolean) => false,
            // Of a stream nothing is known, so only a literal that is a time makes its cells times.
            Some(Kind::Time) | None => true,
            _ => return None,
        };
        // A word may be there to leave out the stray cells of a column of numbers.
        let fits = if other.is_literal {
            let is_time = |parsed: &Self| kind.is_some() || parsed.nulls.is_none();
            !may_be_codes && other.parsed(are_times).is_ok_and(|parsed| is_time(&parsed))
        } else {
            kind.is_some() && other.has_kind_of(self)
        };
        fits.then_some(are_times)
    }

    /// Refuses to put cells of a stream in order where that order depends on whether they are numbers.
    pub(super) fn check_order_with(&self, other: &Self) -> Result<()> {
        for (cells, other) in [(self, other), (other, self)] {
            let is_number = || other.parsed(false).is_ok_and(|parsed| parsed.nulls.is_none());
            if matches!(cells.data, Data::Text { kind: None, .. })
                && other.is_text()
                && (!other.is_literal || is_number())
            {
                bail!(
                    Usage,
                    "nothing shows whether the cells of a pipe are numbers or text here; for numbers, leave out the quotes or write `a + 0`, or else give a file"
                );
            }
        }
        Ok(())
    }

    fn has_kind_of(&self, other: &Self) -> bool {
        matches!((&self.data, &other.data), (Data::Text { kind: ours, .. }, Data::Text { kind: theirs, .. }) if ours == theirs)
    }

    /// Makes both sides comparable.
    pub(super) fn keys_with<'a>(&'a self, other: &'a Self) -> Result<[Keys<'a>; 2]> {
        let sides = [self, other];
        let keys = |side: &Self, numbers| Keys {
            numbers,
            text: None,
            nulls: side.nulls.clone(),
            last: side.len().saturating_sub(1),
        };
        if sides.iter().any(|side| matches!(side.data, Data::Null)) {
            let null = Self::literal(Data::Null);
            return Ok(sides.map(|_| keys(&null, Cow::Borrowed(&[]))));
        }
        let (typed, untyped) = if self.is_text() && (!other.is_text() || self.is_literal) {
            (other, self)
        } else {
            (self, other)
        };
        let Some(as_times) = typed.are_times(untyped) else {
            let text_of =
                |side: &'a Self| if let Data::Text { cells, .. } = &side.data { Some(cells) } else { None };
            return Ok(sides.map(|side| Keys { text: text_of(side), ..keys(side, Cow::Borrowed(&[])) }));
        };
        let parsed = [self.parsed(as_times)?, other.parsed(as_times)?];
        let are_exact = parsed.iter().all(|side| side.integers().is_some());
        // As in SQL, `0.1` is then the float of 32 bits that is nearest to it.
        let has_single = parsed.iter().any(|side| matches!(side.data, Data::Floats { are_single: true, .. }));
        Ok(parsed.map(|side| match &side {
            Cow::Borrowed(side) if are_exact => keys(side, side.integers().unwrap_or_default().into()),
            side if are_exact => keys(side, side.integers().unwrap_or_default().to_vec().into()),
            side => {
                let rounded =
                    |value: f64| if has_single && side.is_literal { (value as f32).into() } else { value };
                keys(side, (0..side.len()).map(|row| float_key(rounded(side.float(row)))).collect())
            }
        }))
    }

    /// Integers stay exact, except under division. As in DuckDB, a remainder by zero is null.
    pub(super) fn combine(&self, operator: Operator, other: &Self) -> Result<Self> {
        let (left, right) = (self.parsed(false)?, other.parsed(false)?);
        let rows = 0..if left.len() == 1 { right.len() } else { left.len() };
        let is_literal = left.is_literal && right.is_literal;
        let on_integers = match operator {
            Operator::Add => Some(i128::checked_add as fn(i128, i128) -> Option<i128>),
            Operator::Subtract => Some(i128::checked_sub as _),
            Operator::Multiply => Some(i128::checked_mul as _),
            Operator::Remainder => Some(i128::checked_rem as _),
            Operator::Divide => None,
        };
        if let (Some(combine), Some(a), Some(b)) = (on_integers, left.integers(), right.integers()) {
            let result = |row: usize| {
                combine(a[row.min(a.len() - 1)], b[row.min(b.len() - 1)])
                    .filter(|_| left.is_valid(row) && right.is_valid(row))
            };
            let (values, are_valid): (_, Vec<_>) =
                rows.map(result).map(|it| (it.unwrap_or(0), it.is_some())).unzip();
            return Ok(Self { data: Data::Integers(values), nulls: Some(are_valid.into()), is_literal });
        }
        let result = |(a, b): (f64, f64)| match operator {
            Operator::Add => a + b,
            Operator::Subtract => a - b,
            Operator::Multiply => a * b,
            Operator::Divide => a / b,
            Operator::Remainder => a % b,
        };
        Ok(Self {
            is_literal,
            ..Self::floats(rows.map(|row| result((left.float(row), right.float(row)))).collect(), false)
        })
    }

    /// Returns whether each row matches a pattern of `LIKE`, or `None` for a null.
    pub(super) fn like(&self, pattern: &str, ignores_case: bool) -> Result<impl Fn(usize) -> Option<bool>> {
        let like = if ignores_case { arrow_string::like::ilike } else { arrow_string::like::like };
        // Arrow takes a backslash for an escape, which standard SQL does not.
        let pattern = StringViewArray::new_scalar(pattern.replace('\\', r"\\"));
        let matches = match &self.data {
            Data::Text { cells, .. } => Some(like(cells, &pattern).map_err(failed)?),
            Data::Null => None,
            _ => bail!(Data, "LIKE needs text; compare numbers and times with = or BETWEEN"),
        };
        Ok(move |row: usize| {
            matches.as_ref().filter(|_| self.is_valid(row)).map(|it| it.value(row.min(it.len() - 1)))
        })
    }
}

fn nanoseconds_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    }
}

/// An integer that has the order of the float. Both zeros have the same one.
#[inline]
fn float_key(value: f64) -> i128 {
    let magnitude = i128::from(value.abs().to_bits());
    if value < 0.0 { -magnitude } else { magnitude }
}
