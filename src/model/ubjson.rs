//! UBJSON as XGBoost has it: every length is 64 bits, objects are uncounted, and arrays are typed.

use std::io::{self, Write};

use super::document::{DEEPEST, Encoder, Storage, Value};
use crate::{Error, Result};

pub(crate) fn parse(bytes: &[u8]) -> Result<Value> {
    let mut parser = Parser { rest: bytes, len: bytes.len() };
    let marker = parser.byte()?;
    let value = parser.value(marker, 0)?;
    if parser.rest.is_empty() { Ok(value) } else { Err(parser.broken("more follows its end")) }
}

struct Parser<'a> {
    rest: &'a [u8],
    len: usize,
}

impl Parser<'_> {
    fn broken(&self, cause: &str) -> Error {
        error!(Model, "its UBJSON is broken at byte {}: {cause}", self.len - self.rest.len())
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or_else(|| self.broken("it is cut short"))?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn byte(&mut self) -> Result<u8> {
        self.bytes().map(|[byte]| byte)
    }

    fn skip(&mut self, marker: u8) -> bool {
        self.rest.first() == Some(&marker) && self.byte().is_ok()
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

    /// A count of things of at least a byte each, which therefore cannot exceed the bytes left.
    fn length(&mut self) -> Result<usize> {
        let marker = self.byte()?;
        let length = self.number(marker)?;
        let fits = (0.0..=self.rest.len() as f64).contains(&length);
        fits.then_some(length as usize).ok_or_else(|| self.broken("it is cut short, or a length is wrong"))
    }

    fn text(&mut self) -> Result<String> {
        let length = self.length()?;
        let (bytes, rest) = self.rest.split_at(length);
        self.rest = rest;
        String::from_utf8(bytes.into()).map_err(|_| self.broken("a string is not UTF-8"))
    }

    fn value(&mut self, marker: u8, depth: usize) -> Result<Value> {
        Ok(match marker {
            b'[' | b'{' if depth == DEEPEST => return Err(self.broken("it is nested too deeply")),
            b'[' => self.array(depth + 1)?,
            b'{' => {
                let mut members = Vec::new();
                while !self.skip(b'}') {
                    let (key, marker) = (self.text()?, self.byte()?);
                    members.push((key, self.value(marker, depth + 1)?));
                }
                Value::Object(members)
            }
            b'S' => Value::Text(self.text()?),
            b'Z' => Value::Null,
            b'T' | b'F' => Value::Number((marker == b'T').into()),
            b'L' => Value::integer(i64::from_be_bytes(self.bytes()?)),
            _ => Value::Number(self.number(marker)?),
        })
    }

    fn array(&mut self, depth: usize) -> Result<Value> {
        let typed = self.skip(b'$').then(|| self.byte()).transpose()?;
        let count = self.skip(b'#').then(|| self.length()).transpose()?;
        match (typed, count) {
            (Some(_), None) => return Err(self.broken("a typed array has no length")),
            (Some(marker), _) if !b"iUIlLdD".contains(&marker) => {
                return Err(self.broken("an array has an unknown type"));
            }
            _ => {}
        }
        let (mut array, mut len) =
            (Value::Numbers(Vec::with_capacity(typed.and(count).unwrap_or(0).min(1 << 20))), 0);
        while count.map_or_else(|| !self.skip(b']'), |count| len < count) {
            let marker = typed.map_or_else(|| self.byte(), Ok)?;
            array.push(self.value(marker, depth)?);
            len += 1;
        }
        Ok(array)
    }
}

pub(crate) struct Writer<W>(pub W);

impl<W: Write> Writer<W> {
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
        self.0.write_all(b"d").and_then(|()| self.0.write_all(&float.to_be_bytes()))
    }

    fn floats(&mut self, floats: &[f32]) -> io::Result<()> {
        self.counted(b"[$d#", floats.len())?;
        floats.iter().try_for_each(|float| self.0.write_all(&float.to_be_bytes()))
    }
}
