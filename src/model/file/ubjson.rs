//! Reads and writes UBJSON, a binary form of JSON.
//!
//! Each value starts with a marker byte for its type, and numbers are big-endian. An array may give the type of all its
//! elements after `$`, and their count after `#`. In XGBoost's files every length has 64 bits, objects have no count,
//! and arrays of numbers are typed.

use std::io::{self, BufRead, BufReader, Read, Write};

use smol_str::SmolStr;

use super::BUFFER_BYTES;
use super::document::{Encoder, MAX_DEPTH, Storage, Value};
use super::load::unreadable;
use super::parsing::{ParseState, TREES};
use crate::{Error, Result};

/// Parses a whole document. Its trees go to `state`.
pub(crate) fn parse(input: &mut dyn Read, state: &mut ParseState) -> Result<Value> {
    let mut parser = Parser { input: BufReader::with_capacity(BUFFER_BYTES, input), offset: 0 };
    let marker = parser.byte()?;
    let value = parser.value(state, marker, 0, false)?;
    if parser.peek()?.is_none() { Ok(value) } else { Err(parser.broken("more follows its end")) }
}

struct Parser<'a> {
    input: BufReader<&'a mut dyn Read>,
    /// The number of bytes that have been read, for error messages.
    offset: usize,
}

impl Parser<'_> {
    fn broken(&self, cause: &str) -> Error {
        error!(Model, "its UBJSON is broken at byte {}: {cause}", self.offset)
    }

    #[inline]
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.broken("it is cut short"),
            _ => unreadable(cause),
        })?;
        self.offset += N;
        Ok(bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        self.bytes().map(|[byte]| byte)
    }

    fn peek(&mut self) -> Result<Option<u8>> {
        Ok(self.input.fill_buf().map_err(unreadable)?.first().copied())
    }

    /// Consumes the next byte if it is `marker`, and returns whether it was.
    fn skip(&mut self, marker: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(marker);
        if is_next {
            self.byte()?;
        }
        Ok(is_next)
    }

    fn number(&mut self, marker: u8) -> Result<f64> {
        Ok(match marker {
            b'i' => i8::from_be_bytes(self.bytes()?).into(),
            b'U' => self.byte()?.into(),
            b'I' => i16::from_be_bytes(self.bytes()?).into(),
            b'l' => i32::from_be_bytes(self.bytes()?).into(),
            b'L' => i64::from_be_bytes(self.bytes()?) as f64,
            b'd' => f32::from_be_bytes(self.bytes()?).into(),
            b'D' => f64::from_be_bytes(self.bytes()?),
            _ => return Err(self.broken("a value has an unknown type")),
        })
    }

    /// Reads a length. A damaged file may give any length, so callers must not allocate by it.
    fn length(&mut self) -> Result<usize> {
        let marker = self.byte()?;
        let length = self.number(marker)?;
        if length >= 0.0 { Ok(length as usize) } else { Err(self.broken("a length is wrong")) }
    }

    fn text(&mut self) -> Result<SmolStr> {
        let length = self.length()?;
        let text = if let Some(bytes) = self.input.buffer().get(..length) {
            let text = str::from_utf8(bytes).map(SmolStr::new);
            self.input.consume(length);
            text
        } else {
            let mut bytes = Vec::new();
            (&mut self.input).take(length as u64).read_to_end(&mut bytes).map_err(unreadable)?;
            if bytes.len() < length {
                return Err(self.broken("it is cut short, or a length is wrong"));
            }
            str::from_utf8(&bytes).map(SmolStr::new)
        };
        self.offset += length;
        text.map_err(|_| self.broken("a string is not UTF-8"))
    }

    /// Parses the value that follows `marker`. `holds_trees` says whether its key is [`TREES`].
    fn value(
        &mut self,
        state: &mut ParseState,
        marker: u8,
        depth: usize,
        holds_trees: bool,
    ) -> Result<Value> {
        let value = match marker {
            b'[' | b'{' if depth == MAX_DEPTH => return Err(self.broken("it is nested too deeply")),
            b'[' => self.array(state, depth + 1, holds_trees)?,
            b'{' => {
                let mut members = Vec::new();
                while !self.skip(b'}')? {
                    let key = self.text()?;
                    let marker = self.byte()?;
                    let value = self.value(state, marker, depth + 1, key == TREES)?;
                    members.push((key, value));
                }
                Value::Object(members)
            }
            b'S' => Value::Text(self.text()?),
            b'Z' => Value::Null,
            b'T' | b'F' => Value::Number((marker == b'T').into()),
            b'L' => Value::integer(i64::from_be_bytes(self.bytes()?)),
            _ => Value::Number(self.number(marker)?),
        };
        state.account_for(&value)?;
        Ok(value)
    }

    fn array(&mut self, state: &mut ParseState, depth: usize, holds_trees: bool) -> Result<Value> {
        let element_marker = if self.skip(b'$')? { Some(self.byte()?) } else { None };
        let mut remaining = if self.skip(b'#')? { Some(self.length()?) } else { None };
        match (element_marker, remaining) {
            (Some(_), None) => return Err(self.broken("a typed array has no length")),
            // Only numbers are allowed. A type that takes no bytes would let a tiny file claim a huge array.
            (Some(marker), _) if !b"iUIlLdD".contains(&marker) => {
                return Err(self.broken("an array has an unknown type"));
            }
            (Some(marker), Some(count)) if !holds_trees => {
                return self.typed_array(state, marker, count);
            }
            _ => {}
        }
        state.collect_array(holds_trees, |state| {
            match &mut remaining {
                Some(0) => return Ok(None),
                Some(count) => *count -= 1,
                None if self.skip(b']')? => return Ok(None),
                None => {}
            }
            let marker = match element_marker {
                Some(marker) => marker,
                None => self.byte()?,
            };
            self.value(state, marker, depth, false).map(Some)
        })
    }

    /// Reads `count` numbers of one type, a buffer at a time. Nearly all of a model file is such arrays.
    fn typed_array(&mut self, state: &mut ParseState, marker: u8, count: usize) -> Result<Value> {
        if count == 0 {
            return Ok(Value::EMPTY_ARRAY);
        }
        Ok(match marker {
            b'i' => Value::Bytes(self.elements(state, count, i8::from_be_bytes)?),
            b'U' => {
                let bytes = self.elements(state, count, i8::from_be_bytes)?;
                if bytes.iter().all(|&byte| byte >= 0) {
                    return Ok(Value::Bytes(bytes));
                }
                state.account_for_bytes(count * size_of::<f64>())?;
                Value::Numbers(bytes.into_iter().map(|byte| byte.cast_unsigned().into()).collect())
            }
            b'I' => Value::Integers(self.elements(state, count, |bytes| i16::from_be_bytes(bytes).into())?),
            b'l' => Value::Integers(self.elements(state, count, i32::from_be_bytes)?),
            b'L' => {
                let integers = self.elements(state, count, i64::from_be_bytes)?;
                if integers.iter().all(|&integer| i32::try_from(integer).is_ok()) {
                    return Ok(Value::Integers(integers.iter().map(|&integer| integer as i32).collect()));
                }
                state.account_for_bytes(count * size_of::<Value>())?;
                Value::Array(integers.into_iter().map(Value::integer).collect())
            }
            b'd' => Value::Floats(self.elements(state, count, f32::from_be_bytes)?),
            _ => Value::Numbers(self.elements(state, count, f64::from_be_bytes)?),
        })
    }

    /// Decodes `count` elements of `N` bytes each. The result grows only as the bytes arrive.
    fn elements<const N: usize, T>(
        &mut self,
        state: &mut ParseState,
        count: usize,
        decode: impl Fn([u8; N]) -> T,
    ) -> Result<Vec<T>> {
        let mut elements = Vec::new();
        while elements.len() < count {
            let whole = self.input.fill_buf().map_err(unreadable)?.as_chunks::<N>().0;
            let taken = whole.len().min(count - elements.len());
            state.account_for_bytes(2 * size_of::<T>() * taken.max(1))?;
            elements.extend(whole[..taken].iter().map(|&bytes| decode(bytes)));
            self.input.consume(N * taken);
            self.offset += N * taken;
            // This element straddles the end of the buffer, or of the file.
            if taken == 0 {
                elements.push(decode(self.bytes()?));
            }
        }
        elements.shrink_to_fit();
        Ok(elements)
    }
}

/// Encodes a document as UBJSON.
pub(crate) struct Writer<W>(pub W);

impl<W: Write> Writer<W> {
    /// Writes `prefix`, and then a length.
    fn counted(&mut self, prefix: &[u8], count: usize) -> io::Result<()> {
        self.0.write_all(prefix)?;
        self.integer(count as i64)
    }
}

impl<W: Write> Encoder for Writer<W> {
    fn open_object(&mut self) -> io::Result<()> {
        self.0.write_all(b"{")
    }

    fn key(&mut self, key: &str) -> io::Result<()> {
        self.counted(b"", key.len())?;
        self.0.write_all(key.as_bytes())
    }

    fn close_object(&mut self) -> io::Result<()> {
        self.0.write_all(b"}")
    }

    fn open_array(&mut self, len: usize) -> io::Result<()> {
        self.counted(b"[#", len)
    }

    fn close_array(&mut self) -> io::Result<()> {
        // An array that has a count has no closing bracket.
        Ok(())
    }

    fn text(&mut self, text: &str) -> io::Result<()> {
        self.0.write_all(b"S")?;
        self.key(text)
    }

    fn integer(&mut self, integer: i64) -> io::Result<()> {
        self.0.write_all(b"L")?;
        self.0.write_all(&integer.to_be_bytes())
    }

    fn integers(&mut self, storage: Storage, integers: &[i64]) -> io::Result<()> {
        let (marker, width) = match storage {
            Storage::U8 => (b'U', 1),
            Storage::I8 => (b'i', 1),
            Storage::I16 => (b'I', 2),
            Storage::I32 => (b'l', 4),
            Storage::I64 => (b'L', 8),
            Storage::Untyped => {
                self.open_array(integers.len())?;
                return integers.iter().try_for_each(|&integer| self.integer(integer));
            }
        };
        self.counted(&[b'[', b'$', marker, b'#'], integers.len())?;
        integers.iter().try_for_each(|integer| self.0.write_all(&integer.to_be_bytes()[8 - width..]))
    }

    fn signed_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.counted(b"[$i#", bytes.len())?;
        self.0.write_all(bytes)
    }

    fn float(&mut self, float: f32) -> io::Result<()> {
        self.0.write_all(b"d")?;
        self.0.write_all(&float.to_be_bytes())
    }

    fn floats(&mut self, floats: &[f32]) -> io::Result<()> {
        self.counted(b"[$d#", floats.len())?;
        floats.iter().try_for_each(|float| self.0.write_all(&float.to_be_bytes()))
    }
}
