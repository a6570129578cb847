//! JSON as XGBoost has it: floats always look like floats, and may be `NaN` or `Infinity`.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use super::document::{Encoder, NAN, Storage, Value};
use crate::Result;

pub(super) fn parse(bytes: &[u8]) -> Result<Value> {
    serde_json::from_slice(&standard(bytes)).map_err(|cause| error!(Model, "its JSON is broken: {cause}"))
}

/// Replaces the words that JSON lacks, keeping their lengths so that errors point to the right place.
fn standard(bytes: &[u8]) -> Cow<'_, [u8]> {
    let (mut text, mut at, mut in_string) = (Cow::Borrowed(bytes), 0, false);
    while at < bytes.len() {
        match bytes[at] {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            // Too large for an `f32`, so it becomes infinite again.
            b'I' if !in_string && bytes[at..].starts_with(b"Infinity") => {
                text.to_mut()[at..at + 8].copy_from_slice(b"1.00e100")
            }
            b'N' if !in_string && bytes[at..].starts_with(b"NaN") => {
                text.to_mut()[at..at + 3].copy_from_slice(&[b'"', NAN.as_bytes()[0], b'"'])
            }
            _ => {}
        }
        at += 1;
    }
    text
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Value, E> {
        Ok(Value::Number(truth.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::integer(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(Value::integer(number.cast_signed()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Number(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Value, A::Error> {
        let mut array = Value::Numbers(Vec::new());
        while let Some(element) = elements.next_element()? {
            array.push(element);
        }
        if let Value::Numbers(numbers) = &mut array {
            numbers.shrink_to_fit();
        }
        Ok(array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Value::Object)
    }
}

pub(super) struct Writer<W> {
    out: W,
    /// Whether a comma must come before the next key or element.
    after_value: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, after_value: false }
    }

    fn begin(&mut self, complete: bool) -> io::Result<&mut W> {
        if std::mem::replace(&mut self.after_value, complete) {
            self.out.write_all(b",")?;
        }
        Ok(&mut self.out)
    }

    fn end(&mut self, bracket: &[u8]) -> io::Result<()> {
        self.after_value = true;
        self.out.write_all(bracket)
    }
}

impl<W: Write> Encoder for Writer<W> {
    fn open_object(&mut self) -> io::Result<()> {
        self.begin(false)?.write_all(b"{")
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        serde_json::to_writer(self.begin(false)?, key)?;
        self.out.write_all(b":")
    }

    fn close_object(&mut self) -> io::Result<()> {
        self.end(b"}")
    }

    fn open_array(&mut self, _len: usize) -> io::Result<()> {
        self.begin(false)?.write_all(b"[")
    }

    fn close_array(&mut self) -> io::Result<()> {
        self.end(b"]")
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        Ok(serde_json::to_writer(self.begin(true)?, text)?)
    }

    fn integer(&mut self, integer: i64) -> io::Result<()> {
        write!(self.begin(true)?, "{integer}")
    }

    fn integers(&mut self, _storage: Storage, integers: &[i64]) -> io::Result<()> {
        self.open_array(integers.len())?;
        integers.iter().try_for_each(|&integer| self.integer(integer))?;
        self.close_array()
    }

    fn signed_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.open_array(bytes.len())?;
        bytes.iter().try_for_each(|byte| self.integer(byte.cast_signed().into()))?;
        self.close_array()
    }

    fn float(&mut self, float: f32) -> io::Result<()> {
        match float {
            f32::INFINITY => self.begin(true)?.write_all(b"Infinity"),
            f32::NEG_INFINITY => self.begin(true)?.write_all(b"-Infinity"),
            _ => write!(self.begin(true)?, "{float:E}"),
        }
    }

    fn floats(&mut self, floats: &[f32]) -> io::Result<()> {
        self.open_array(floats.len())?;
        floats.iter().try_for_each(|&float| self.float(float))?;
        self.close_array()
    }
}
