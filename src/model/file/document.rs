//! The data model that JSON and UBJSON share: a tree of [`Value`]s for reading, and an [`Encoder`] for writing.
//!
//! `serde_json::Value` would not do, since it takes 32 bytes for each number, and a model is nearly all numbers.

use std::borrow::Cow;
use std::io;
use std::ops::RangeInclusive;

use smol_str::SmolStr;

use crate::Result;
use crate::base::error::{printable, quoted};

/// Deeper nesting than this is refused, so that a file cannot overflow the stack. A model file has eight levels.
pub(super) const MAX_DEPTH: usize = 32;

/// A parsed value. An array has the most compact form that can hold its elements, or else the form of its type in UBJSON.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Number(f64),
    /// An integer that an `f64` would round.
    LargeInteger(i64),
    /// A short string needs no allocation, and each tree has twenty.
    Text(SmolStr),
    /// An array of whole numbers from -128 to 127, such as the UTF-8 bytes of categories.
    Bytes(Vec<i8>),
    Floats(Vec<f32>),
    Integers(Vec<i32>),
    Numbers(Vec<f64>),
    Array(Vec<Value>),
    Object(Vec<(SmolStr, Value)>),
}

/// The string that stands in for `NaN` while JSON is parsed, since standard JSON has no such word.
pub(super) const NAN: &str = "?";

impl Value {
    pub(super) fn integer(integer: i64) -> Self {
        if integer.unsigned_abs() > 1 << f64::MANTISSA_DIGITS {
            Self::LargeInteger(integer)
        } else {
            Self::Number(integer as f64)
        }
    }

    pub(super) const EMPTY_ARRAY: Self = Self::Bytes(Vec::new());

    /// The value as an element of [`Self::Bytes`], if that holds it exactly. It does not hold -0.0.
    fn as_byte(&self) -> Option<i8> {
        let Self::Number(number) = *self else { return None };
        Some(number as i8).filter(|&byte| f64::from(byte).to_bits() == number.to_bits())
    }

    /// The memory that the value takes in an array that doubles as it grows, without its own elements.
    pub(super) fn parsed_bytes(&self) -> usize {
        match self {
            Self::Number(_) if self.as_byte().is_some() => 2,
            Self::Number(_) => 2 * size_of::<f64>(),
            Self::Text(text) => 2 * size_of::<Self>() + text.len(),
            _ => 2 * size_of::<Self>(),
        }
    }

    /// The path from this value down to `inner`, if that is part of it.
    fn path_to(&self, inner: &Self) -> Option<String> {
        match self {
            _ if std::ptr::eq(self, inner) => Some(String::new()),
            Self::Object(members) => members
                .iter()
                .find_map(|(key, value)| value.path_to(inner).map(|rest| format!(".{key}{rest}"))),
            Self::Array(values) => (0..)
                .zip(values)
                .find_map(|(at, value): (usize, _)| value.path_to(inner).map(|rest| format!("[{at}]{rest}"))),
            _ => None,
        }
    }

    /// Frees the spare capacity of a finished array of numbers.
    pub(super) fn shrink(&mut self) {
        match self {
            Self::Bytes(bytes) => bytes.shrink_to_fit(),
            Self::Numbers(numbers) => numbers.shrink_to_fit(),
            _ => {}
        }
    }

    /// Adds an element to an array, and widens the array if the element does not fit its type.
    pub(super) fn push(&mut self, element: Self) {
        if let Self::Bytes(bytes) = self {
            match element.as_byte() {
                Some(byte) => return bytes.push(byte),
                None => *self = Self::Numbers(widened(bytes)),
            }
        }
        match (&mut *self, element) {
            (Self::Numbers(numbers), Self::Number(number)) => numbers.push(number),
            (Self::Numbers(numbers), other) => {
                *self =
                    Self::Array(numbers.iter().map(|&number| Self::Number(number)).chain([other]).collect());
            }
            (Self::Array(values), element) => values.push(element),
            _ => {}
        }
    }
}

fn widened<T: Copy + Into<U>, U>(numbers: &[T]) -> Vec<U> {
    numbers.iter().map(|&number| number.into()).collect()
}

/// A value within a document. An error shows the value's path, such as `learner.objective.name`.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    value: &'a Value,
    /// The value that paths start from, and its own path. A path is searched for only when an error needs it.
    start: &'a Value,
    start_path: &'a str,
}

impl<'a> Cursor<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self::at(value, "")
    }

    pub fn at(value: &'a Value, path: &'a str) -> Self {
        Self { value, start: value, start_path: path }
    }

    pub fn value(&self) -> &'a Value {
        self.value
    }

    fn moved_to(&self, value: &'a Value) -> Self {
        Self { value, ..*self }
    }

    /// An error whose message is the value's path, followed by `cause`.
    pub fn invalid(&self, cause: impl std::fmt::Display) -> crate::Error {
        let path = self.start_path.to_owned() + &self.start.path_to(self.value).unwrap_or_default();
        match path.trim_start_matches('.') {
            "" => error!(Model, "the file {cause}"),
            path => error!(Model, "`{}` {cause}", printable(path)),
        }
    }

    /// The keys and values of an object.
    pub fn members(&self) -> Result<impl Iterator<Item = (&'a str, Self)> + use<'a, '_>> {
        let Value::Object(members) = self.value else { return Err(self.invalid("should be an object")) };
        Ok(members.iter().map(|(key, value)| (key.as_str(), self.moved_to(value))))
    }

    /// The member of an object that has this key, if there is one.
    pub fn optional(&self, key: &str) -> Option<Self> {
        let Value::Object(members) = self.value else { return None };
        members.iter().find(|(name, _)| name == key).map(|(_, value)| self.moved_to(value))
    }

    pub fn get(&self, key: &str) -> Result<Self> {
        self.optional(key).ok_or_else(|| self.invalid(format_args!("has no `{key}`")))
    }

    /// The elements of an array of strings or objects. [`Self::numbers`] reads an array of numbers.
    pub fn elements(&self) -> Result<impl ExactSizeIterator<Item = Self> + use<'a, '_>> {
        let values = match self.value {
            Value::Array(values) => &values[..],
            Value::Bytes(bytes) if bytes.is_empty() => &[],
            _ => return Err(self.invalid("should be an array")),
        };
        Ok(values.iter().map(|value| self.moved_to(value)))
    }

    pub fn text(&self) -> Result<&'a str> {
        let Value::Text(text) = self.value else { return Err(self.invalid("should be a string")) };
        Ok(text)
    }

    /// Parses a string. XGBoost writes the value of every parameter as one.
    pub fn parse<T: std::str::FromStr>(&self) -> Result<T> {
        let text = self.text()?;
        text.parse().map_err(|_| self.invalid(format_args!("cannot be {}", quoted(text))))
    }

    /// Parses a string that holds a count, and refuses one outside `range`.
    pub fn count_within(&self, range: RangeInclusive<usize>) -> Result<usize> {
        let count = self.parse()?;
        if !range.contains(&count) {
            return Err(self.invalid(format_args!("cannot be {count}")));
        }
        Ok(count)
    }

    /// Reads an array of numbers, in which null stands for NaN.
    pub fn numbers(&self) -> Result<Cow<'a, [f64]>> {
        let number = |value: &Value| match value {
            Value::Number(number) => Some(*number),
            Value::LargeInteger(integer) => Some(*integer as f64),
            Value::Null => Some(f64::NAN),
            Value::Text(text) if text == NAN => Some(f64::NAN),
            _ => None,
        };
        let numbers = match self.value {
            Value::Bytes(bytes) => Some(Cow::Owned(widened(bytes))),
            Value::Floats(floats) => Some(Cow::Owned(widened(floats))),
            Value::Integers(integers) => Some(Cow::Owned(widened(integers))),
            Value::Numbers(numbers) => Some(Cow::Borrowed(&numbers[..])),
            Value::Array(values) => values.iter().map(number).collect(),
            _ => None,
        };
        numbers.ok_or_else(|| self.invalid("should be an array of numbers"))
    }

    /// Reads an array of numbers, rounded to 32 bits.
    pub fn floats(&self) -> Result<Cow<'a, [f32]>> {
        match self.value {
            Value::Floats(floats) => Ok(floats.into()),
            _ => Ok(self.numbers()?.iter().map(|&number| number as f32).collect()),
        }
    }

    /// Reads an array of numbers as 32-bit integers. One that is not such an integer becomes `i32::MIN`.
    pub fn short_integers(&self) -> Result<Cow<'a, [i32]>> {
        let exact = |&number: &f64| if f64::from(number as i32) == number { number as i32 } else { i32::MIN };
        match self.value {
            Value::Integers(integers) => Ok(integers.into()),
            Value::Bytes(bytes) => Ok(widened(bytes).into()),
            _ => Ok(self.numbers()?.iter().map(exact).collect()),
        }
    }

    /// Reads an array of bytes, whether they are written with a sign or not.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        match self.value {
            Value::Bytes(bytes) => Ok(bytemuck::cast_slice(bytes).into()),
            _ => Ok(self.numbers()?.iter().map(|&byte| byte as i64 as u8).collect()),
        }
    }

    /// Reads an array of integers without rounding the large ones.
    pub fn integers(&self) -> Result<Vec<i64>> {
        let exact = |(at, &number): (usize, &f64)| match self.value {
            Value::Array(values) if let Value::LargeInteger(integer) = values[at] => Ok(integer),
            _ if number.fract() == 0.0 => Ok(number as i64),
            _ => Err(self.invalid(format_args!("holds {number}, which is not an integer"))),
        };
        self.numbers()?.iter().enumerate().map(exact).collect()
    }

    /// Reads an array of whole numbers from 0 to below `limit`.
    pub fn indices(&self, limit: usize) -> Result<Cow<'a, [i32]>> {
        let indices = self.short_integers()?;
        match indices.iter().position(|&index| index < 0 || index as usize >= limit) {
            Some(at) => {
                Err(self.invalid(format_args!("holds {}, which is out of range", self.numbers()?[at])))
            }
            None => Ok(indices),
        }
    }
}

/// How UBJSON stores an array of integers. XGBoost requires a particular type for each array.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    U8,
    I8,
    I16,
    I32,
    I64,
    /// Each element has its own type marker.
    Untyped,
}

impl Storage {
    /// Whether `number` is unchanged when it is stored in this way.
    pub(super) fn holds(self, number: f64) -> bool {
        number
            == match self {
                Self::U8 => f64::from(number as u8),
                Self::I8 => f64::from(number as i8),
                Self::I16 => f64::from(number as i16),
                Self::I32 => f64::from(number as i32),
                Self::I64 | Self::Untyped => number as i64 as f64,
            }
    }
}

/// Writes a document piece by piece, without holding it in memory.
pub(crate) trait Encoder {
    fn open_object(&mut self) -> io::Result<()>;
    fn key(&mut self, key: &str) -> io::Result<()>;
    fn close_object(&mut self) -> io::Result<()>;
    fn open_array(&mut self, len: usize) -> io::Result<()>;
    fn close_array(&mut self) -> io::Result<()>;
    fn text(&mut self, text: &str) -> io::Result<()>;
    fn integer(&mut self, integer: i64) -> io::Result<()>;
    fn integers(&mut self, storage: Storage, integers: &[i64]) -> io::Result<()>;
    /// Writes bytes as an array of integers from -128 to 127, which is how XGBoost stores the text of categories.
    fn signed_bytes(&mut self, bytes: &[u8]) -> io::Result<()>;
    fn float(&mut self, float: f32) -> io::Result<()>;
    fn floats(&mut self, floats: &[f32]) -> io::Result<()>;
}

impl dyn Encoder + '_ {
    /// Writes an object, whose contents `members` writes.
    pub fn object(&mut self, members: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.open_object()?;
        members(self)?;
        self.close_object()
    }

    /// Writes the key of an object's member. The caller writes its value next.
    pub fn member(&mut self, key: &str) -> io::Result<&mut Self> {
        self.key(key)?;
        Ok(self)
    }

    /// Writes an array, and calls `element` to write each item.
    pub fn array<T>(
        &mut self,
        items: impl ExactSizeIterator<Item = T>,
        mut element: impl FnMut(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.open_array(items.len())?;
        for item in items {
            element(self, item)?;
        }
        self.close_array()
    }

    /// Writes an object whose values are all strings.
    pub fn strings<'a, V: AsRef<str>>(
        &mut self,
        members: impl IntoIterator<Item = (&'a str, V)>,
    ) -> io::Result<()> {
        self.object(|out| {
            members.into_iter().try_for_each(|(key, value)| out.member(key)?.text(value.as_ref()))
        })
    }

    /// Writes a parsed value again, with its numbers as floats.
    pub fn parsed(&mut self, value: &Value) -> io::Result<()> {
        match value {
            Value::Null => self.float(f32::NAN),
            Value::Number(number) => self.float(*number as f32),
            Value::LargeInteger(integer) => self.integer(*integer),
            Value::Text(text) => self.text(text),
            Value::Bytes(all) => self.parsed(&Value::Numbers(widened(all))),
            Value::Floats(all) => self.floats(all),
            Value::Integers(all) => self.parsed(&Value::Numbers(widened(all))),
            Value::Numbers(all) => self.floats(&all.iter().map(|&number| number as f32).collect::<Vec<_>>()),
            Value::Array(values) => self.array(values.iter(), Self::parsed),
            Value::Object(members) => {
                self.object(|out| members.iter().try_for_each(|(key, value)| out.member(key)?.parsed(value)))
            }
        }
    }

    /// Writes an array of integers from an iterator of sizes or indices.
    pub fn counts(&mut self, storage: Storage, counts: impl IntoIterator<Item = usize>) -> io::Result<()> {
        self.integers(storage, &counts.into_iter().map(|count| count as i64).collect::<Vec<_>>())
    }
}
