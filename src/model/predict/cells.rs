//! Single cells, and how each becomes the number that the trees see. The rules are those of a batch, without Arrow.

use std::fmt;
use std::io::Write;

use crate::Result;
use crate::base::error::quoted;
use crate::ingest::{
    CategoryLookup, ColumnSpec, Conversions, Dictionary, FrozenDictionary, Notation, Transform,
};

/// A buffer of this size holds any `f64` in decimal notation.
const MAX_NUMBER_TEXT: usize = 352;

/// One cell of a row. Every number type, `bool`, `&str` and an `Option` of any of them converts to it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A missing value.
    Missing,
    /// A number, a time in seconds, or a category that is named by a number. NaN is missing.
    Number(f64),
    /// An integer that is too long for [`Self::Number`], such as an id. As a category it keeps all its digits.
    Integer {
        /// Whether the integer is below zero.
        is_negative: bool,
        /// Its absolute value.
        magnitude: u128,
    },
    /// A category, or a number or a time that is written as text.
    Text(&'a str),
}

impl Value<'_> {
    fn integer(is_negative: bool, magnitude: u128) -> Self {
        if magnitude > 1 << f64::MANTISSA_DIGITS {
            return Self::Integer { is_negative, magnitude };
        }
        Self::Number(signed(is_negative, magnitude as u64 as f64))
    }
}

fn signed(is_negative: bool, magnitude: f64) -> f64 {
    if is_negative { -magnitude } else { magnitude }
}

macro_rules! from_numbers {
    ($($type:ty),* => |$number:ident| $value:expr) => {$(
        impl From<$type> for Value<'_> {
            fn from($number: $type) -> Self {
                $value
            }
        }
    )*};
}
from_numbers!(f64 => |number| Self::Number(number));
from_numbers!(f32, i8, i16, i32, u8, u16, u32 => |number| Self::Number(number.into()));
from_numbers!(i128 => |number| Self::integer(number < 0, number.unsigned_abs()));
from_numbers!(u128 => |number| Self::integer(false, number));
from_numbers!(i64, u64, isize, usize => |number| Self::from(number as i128));

impl From<bool> for Value<'_> {
    fn from(truth: bool) -> Self {
        Self::Text(if truth { "true" } else { "false" })
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Value<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

/// A value as it is shown in a message, and as a category spells it.
pub(super) struct Spelt<'a>(pub Value<'a>);

impl fmt::Display for Spelt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Value::Missing => Ok(()),
            Value::Number(number) => number.fmt(f),
            Value::Integer { is_negative, magnitude } => {
                write!(f, "{}{magnitude}", if is_negative { "-" } else { "" })
            }
            Value::Text(text) => f.write_str(text),
        }
    }
}

/// Reads the cells of one of a model's columns. It takes no lock, and allocates only to respell a category or to refuse a cell.
#[derive(Debug)]
pub(crate) struct CellReader {
    pub spec: ColumnSpec,
    notation: Notation,
    categories: Option<FrozenDictionary>,
    /// Whether a number needs nothing but rounding.
    takes_plain_numbers: bool,
}

impl CellReader {
    pub fn new(spec: ColumnSpec, conversions: &Conversions) -> Self {
        let categories = spec.dictionary.as_deref().map(Dictionary::frozen);
        let has_markers = spec.missing.is_some() || !conversions.missing_numbers().is_empty();
        let takes_plain_numbers = categories.is_none() && !has_markers && spec.check.is_none();
        Self { notation: conversions.notation_in_memory(&spec.name), spec, categories, takes_plain_numbers }
    }

    /// The number that the trees see. It is NaN for a missing value, and [`Dictionary::UNSEEN`] for an unseen category.
    #[inline(always)]
    pub fn read(&self, conversions: &Conversions, cell: Value<'_>) -> Result<f32> {
        match cell {
            Value::Number(number) if self.takes_plain_numbers => Ok(number as f32),
            _ => self.read_any(conversions, cell),
        }
    }

    fn read_any(&self, conversions: &Conversions, cell: Value<'_>) -> Result<f32> {
        let ColumnSpec { name, missing, transform, check, .. } = &self.spec;
        let refusal = |cause| error!(Data, "column {} {cause}", quoted(name)).of_column(name);
        // A marker such as 0.1 also matches the 32-bit float that is nearest to it.
        let is_marker = |number: f64| {
            let matches = |&marker: &f64| marker == number || f64::from(marker as f32) == number;
            conversions.missing_numbers().iter().any(matches)
        };
        let number = match (cell, &self.categories) {
            (Value::Missing, _) => f64::NAN,
            (Value::Number(number), _) if is_marker(number) => f64::NAN,
            (Value::Text(text), _) if conversions.is_missing_text(text) => f64::NAN,
            (_, Some(categories)) => return Ok(self.category_code(categories, cell)),
            (Value::Number(number), None) => number,
            (Value::Integer { is_negative, magnitude }, None) => signed(is_negative, magnitude as f64),
            (Value::Text(text), None) => self.spec.value(text, &self.notation).map_err(refusal)?,
        } as f32;
        let value = transform.apply(if Some(number) == *missing { f32::NAN } else { number });
        // Of a model's columns, only base margins and exposures have a check.
        if check.is_some() && !value.is_finite() {
            let needs = if *transform == Transform::None { "a finite number" } else { "a number above 0" };
            return Err(refusal(format!(
                "needs {needs}, but has {}; correct the row",
                quoted(&Spelt(cell).to_string())
            )));
        }
        Ok(value)
    }

    fn category_code(&self, categories: &FrozenDictionary, cell: Value<'_>) -> f32 {
        let code_of = |text: &str, notation| match categories.lookup(text, notation) {
            _ if self.spec.missing.is_some() && text.trim().parse().ok() == self.spec.missing => f32::NAN,
            CategoryLookup::Id(id) => id as f32,
            CategoryLookup::Missing => f32::NAN,
            CategoryLookup::New(_) => Dictionary::UNSEEN,
        };
        match cell {
            Value::Text(text) => code_of(text, &self.notation),
            Value::Number(number) if number.is_nan() => f32::NAN,
            _ => format_into(Spelt(cell), &mut [0; MAX_NUMBER_TEXT])
                .map_or(Dictionary::UNSEEN, |text| code_of(text, &Notation::PLAIN)),
        }
    }
}

/// Formats `number` into `buffer`, and returns the text.
fn format_into(number: impl fmt::Display, buffer: &mut [u8]) -> Option<&str> {
    let mut cursor = std::io::Cursor::new(&mut *buffer);
    write!(cursor, "{number}").ok()?;
    let len = cursor.position() as usize;
    str::from_utf8(&buffer[..len]).ok()
}
