//! The names of the categories in a model file, by which XGBoost recodes a data frame.

use std::io;

use super::Model;
use super::document::{Cursor, Encoder, Storage};
use crate::Result;

/// The type of categories that are integers, as the file numbers it: from 9, `i8`, `u8`, `i16` and so on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IntegerType(u8);

impl IntegerType {
    fn bits(self) -> u32 {
        8 << ((self.0 - 9) / 2)
    }

    /// UBJSON has wide unsigned integers as signed ones of the same width.
    fn name(self, stored: i64) -> String {
        match self.0 % 2 {
            0 => (stored.cast_unsigned() & u64::MAX >> (64 - self.bits())).to_string(),
            _ => stored.to_string(),
        }
    }

    fn storage(self) -> Storage {
        match self.bits() {
            8 if self.0 == 10 => Storage::U8,
            8 => Storage::I8,
            16 => Storage::I16,
            32 => Storage::I32,
            _ => Storage::I64,
        }
    }
}

/// One feature's names, which are none if it is numeric.
pub(super) fn read(encoding: &Cursor<'_>) -> Result<(Vec<String>, Option<IntegerType>)> {
    let values = encoding.get("values")?;
    let Some(offsets) = encoding.optional("offsets") else {
        let code = encoding.get("type")?;
        let kind = match *code.value() {
            super::document::Value::Number(code @ 9.0..=16.0) => IntegerType(code as u8),
            _ => return Err(code.invalid("is not a type of integers")),
        };
        return Ok((values.integers()?.into_iter().map(|value| kind.name(value)).collect(), Some(kind)));
    };
    let broken = || encoding.invalid("does not hold UTF-8 names");
    let bytes = values.numbers()?.iter().map(|&byte| byte as i64 as u8).collect();
    let text = String::from_utf8(bytes).map_err(|_| broken())?;
    let mut offsets = offsets.indices(text.len() + 1)?;
    // XGBoost 3.1 to 3.3 counted characters.
    if offsets.last().is_some_and(|&end| end < text.len() && end == text.chars().count()) {
        let starts: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
        offsets.iter_mut().for_each(|offset| *offset = starts.get(*offset).copied().unwrap_or(usize::MAX));
    }
    let names = offsets.windows(2).map(|pair| text.get(pair[0]..pair[1]).ok_or_else(broken));
    Ok((names.collect::<Result<Vec<_>>>()?.into_iter().map(str::to_owned).collect(), None))
}

pub(super) fn write(out: &mut dyn Encoder, model: &Model) -> io::Result<()> {
    let kind = |feature| model.as_read.as_ref().and_then(|file| file.integer_types.get(&feature).copied());
    let mut lists: Vec<(&[String], Option<IntegerType>)> =
        model.features.iter().enumerate().map(|(at, feature)| (feature.categories(), kind(at))).collect();
    if lists.iter().all(|(names, _)| names.is_empty()) {
        lists.clear();
    }
    let integer = |name: &String| name.parse::<i128>().unwrap_or_default();
    let running_totals = |sizes: &mut dyn Iterator<Item = usize>| {
        let mut totals = vec![0];
        sizes.for_each(|size| totals.push(totals[totals.len() - 1] + size));
        totals.truncate(if totals.len() == 1 { 0 } else { totals.len() });
        totals
    };

    out.member("enc")?.array(lists.iter(), |out, (names, kind)| {
        out.object(|out| {
            if let Some(kind) = kind {
                let values: Vec<i64> = names.iter().map(|name| integer(name) as i64).collect();
                out.member("type")?.integer(kind.0.into())?;
                return out.member("values")?.integers(kind.storage(), &values);
            }
            out.member("offsets")?
                .counts(Storage::I32, running_totals(&mut names.iter().map(String::len)))?;
            out.member("values")?.signed_bytes(names.concat().as_bytes())
        })
    })?;
    out.member("feature_segments")?
        .counts(Storage::I32, running_totals(&mut lists.iter().map(|(names, _)| names.len())))?;
    let order = |(names, kind): &(&[String], Option<IntegerType>)| {
        let (mut order, signed) =
            (Vec::from_iter(0..names.len()), |at: usize| names[at].bytes().map(u8::cast_signed));
        match kind {
            Some(_) => order.sort_by_cached_key(|&at| integer(&names[at])),
            None => order.sort_by(|&a, &b| signed(a).cmp(signed(b))),
        }
        order
    };
    out.member("sorted_idx")?.counts(Storage::I32, lists.iter().flat_map(order))
}
