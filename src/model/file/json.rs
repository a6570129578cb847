//! Reads and writes XGBoost's dialect of JSON, in which a float always has an exponent and may be `NaN` or `Infinity`.

use std::io::{self, BufReader, Read, Write};

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::BUFFER_BYTES;
use super::document::{Encoder, NAN, Storage, Value};
use super::load::unreadable;
use super::parsing::{ParseState, TREES};
use crate::Result;

/// Parses a whole document. Its trees go to `state`.
pub(super) fn parse(input: &mut dyn Read, state: &mut ParseState) -> Result<Value> {
    let failed = |cause: serde_json::Error| {
        if cause.is_io() { unreadable(cause.into()) } else { error!(Model, "its JSON is broken: {cause}") }
    };
    let standard = StandardJson { input, in_string: false, escaped: false, word: &[], replacement: &[] };
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(BUFFER_BYTES, standard));
    let document = AnyValue { state, holds_trees: false }.deserialize(&mut json).map_err(failed)?;
    json.end().map_err(failed)?;
    Ok(document)
}

/// A reader that replaces `NaN` and `Infinity`, which standard JSON lacks. Each replacement has the length of its word,
/// so that errors point to the right place.
struct StandardJson<'a> {
    input: &'a mut dyn Read,
    in_string: bool,
    /// Whether the previous byte was a backslash.
    escaped: bool,
    /// The rest of the word that is being replaced, which may continue in the next read.
    word: &'static [u8],
    /// The rest of that word's replacement.
    replacement: &'static [u8],
}

impl Read for StandardJson<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        const QUOTED_NAN: &[u8] = &[b'"', NAN.as_bytes()[0], b'"'];
        let count = self.input.read(buffer)?;
        for byte in &mut buffer[..count] {
            match *byte {
                _ if !self.word.is_empty() => {}
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                b'I' if !self.in_string => {
                    self.word = b"Infinity";
                    // This number is too large for an `f32`, so it becomes infinite again.
                    self.replacement = b"1.00e100";
                }
                b'N' if !self.in_string => {
                    self.word = b"NaN";
                    self.replacement = QUOTED_NAN;
                }
                _ => {}
            }
            if let ([expected, word @ ..], [new, replacement @ ..]) = (self.word, self.replacement) {
                // JSON allows a zero byte nowhere, so a misspelt word is an error.
                *byte = if byte == expected { *new } else { 0 };
                self.word = word;
                self.replacement = replacement;
            }
        }
        Ok(count)
    }
}

/// Deserializes any JSON value into a [`Value`], and counts its memory.
struct AnyValue<'a> {
    state: &'a mut ParseState,
    /// Whether the value's key is [`TREES`].
    holds_trees: bool,
}

impl<'de> DeserializeSeed<'de> for AnyValue<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        let value = deserializer.deserialize_any(AnyValue { state: self.state, ..self })?;
        self.state.account_for(&value).map_err(serde::de::Error::custom)?;
        Ok(value)
    }
}

impl<'de> Visitor<'de> for AnyValue<'_> {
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
        self.state.collect_array(self.holds_trees, |state| {
            elements.next_element_seed(AnyValue { state, holds_trees: false })
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut members = Vec::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(AnyValue { state: self.state, holds_trees: key == TREES })?;
            members.push((key.into(), value));
        }
        Ok(Value::Object(members))
    }
}

/// Encodes a document as JSON.
pub(super) struct Writer<W> {
    out: W,
    /// Whether a comma must come before the next key or element.
    after_value: bool,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out, after_value: false }
    }

    /// Writes a comma if one is due. `is_value` says whether a whole value follows, and not a key or an opening bracket.
    fn begin(&mut self, is_value: bool) -> io::Result<&mut W> {
        if self.after_value {
            self.out.write_all(b",")?;
        }
        self.after_value = is_value;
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
