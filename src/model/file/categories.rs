//! The lists of categories in a model file, by which XGBoost recodes the columns of a data frame.
//!
//! A list of strings is stored as Arrow stores one: the UTF-8 bytes in `values`, and their `offsets`. A list of
//! integers has `values` and a `type`.

use std::io;

use super::document::{Cursor, Encoder, Storage, Value};
use crate::Result;
use crate::model::Model;
use crate::model::category_codes::CodeMaps;

/// The type of categories that are integers.
#[derive(Clone, Copy, Debug)]
pub(super) struct IntegerType {
    /// XGBoost's number for the type.
    code: u8,
    bits: u32,
    is_signed: bool,
}

impl IntegerType {
    /// XGBoost numbers the types `i8`, `u8`, `i16`, `u16` and so on up to `u64` from 9 to 16.
    fn read(stored: &Cursor<'_>) -> Result<Self> {
        let Value::Number(code @ 9.0..=16.0) = *stored.value() else {
            return Err(stored.invalid("is not a type of integers"));
        };
        let code = code as u8;
        Ok(Self { code, bits: 8 << ((code - 9) / 2), is_signed: code % 2 == 1 })
    }

    /// The category that a stored integer stands for. UBJSON stores a wide unsigned integer as a signed one.
    fn category(self, stored: i64) -> String {
        if self.is_signed {
            stored.to_string()
        } else {
            (stored.cast_unsigned() & (u64::MAX >> (64 - self.bits))).to_string()
        }
    }

    fn storage(self) -> Storage {
        match self.bits {
            8 if self.is_signed => Storage::I8,
            8 => Storage::U8,
            16 => Storage::I16,
            32 => Storage::I32,
            _ => Storage::I64,
        }
    }
}

/// Reads one feature's categories, and their type if they are integers. A numeric feature has no categories.
pub(super) fn read(encoding: &Cursor<'_>) -> Result<(Vec<String>, Option<IntegerType>)> {
    let values = encoding.get("values")?;
    let Some(offsets) = encoding.optional("offsets") else {
        let integer_type = IntegerType::read(&encoding.get("type")?)?;
        let categories = values.integers()?.into_iter().map(|value| integer_type.category(value));
        return Ok((categories.collect(), Some(integer_type)));
    };
    let broken = || encoding.invalid("does not hold UTF-8 names");
    let text = String::from_utf8(values.bytes()?).map_err(|_| broken())?;
    let mut offsets = Vec::from_iter(offsets.indices(text.len() + 1)?.iter().map(|&offset| offset as usize));
    // In the files of XGBoost 3.1 to 3.3, the offsets count characters and not bytes.
    if offsets.last().is_some_and(|&end| end < text.len() && end == text.chars().count()) {
        let byte_offsets: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
        for offset in &mut offsets {
            *offset = byte_offsets.get(*offset).copied().unwrap_or(usize::MAX);
        }
    }
    // Offsets that go back and forth could claim far more text than the file has, so none is copied until all are valid.
    let slices = offsets.windows(2).map(|pair| text.get(pair[0]..pair[1]).ok_or_else(broken));
    let slices: Vec<&str> = slices.collect::<Result<_>>()?;
    Ok((slices.into_iter().map(str::to_owned).collect(), None))
}

/// Reads a [padded](crate::model::category_codes) list, and returns the codes whose entries are not empty.
pub(super) fn read_padded(encoding: &Cursor<'_>) -> Result<Vec<u32>> {
    let offsets = encoding.get("offsets")?.numbers()?;
    Ok((0..).zip(offsets.windows(2)).filter(|(_, pair)| pair[0] < pair[1]).map(|(code, _)| code).collect())
}

/// One feature's categories as the file lists them.
struct CategoryList<'a> {
    categories: &'a [String],
    /// The ascending code of each category, if the list is padded.
    file_codes: Option<&'a Vec<u32>>,
    integer_type: Option<IntegerType>,
}

impl CategoryList<'_> {
    /// The number of entries, including any padding.
    fn len(&self) -> usize {
        match self.file_codes.and_then(|codes| codes.last()) {
            Some(&max_code) => max_code as usize + 1,
            None => self.categories.len(),
        }
    }

    fn entry(&self, code: usize) -> &str {
        match self.file_codes {
            Some(codes) => codes.binary_search(&(code as u32)).map_or("", |at| &self.categories[at]),
            None => &self.categories[code],
        }
    }

    fn integer_entry(&self, code: usize) -> i128 {
        self.entry(code).parse().unwrap_or_default()
    }

    /// The codes in the order that XGBoost's binary search expects. It compares the bytes of strings as signed.
    fn search_order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.len());
        let signed_bytes = |code: usize| self.entry(code).bytes().map(u8::cast_signed);
        match self.integer_type {
            Some(_) => order.sort_by_cached_key(|&code| self.integer_entry(code)),
            None => order.sort_by(|&a, &b| signed_bytes(a).cmp(signed_bytes(b))),
        }
        order
    }

    fn write(&self, out: &mut dyn Encoder) -> io::Result<()> {
        if let Some(integer_type) = self.integer_type {
            let values: Vec<i64> = (0..self.len()).map(|code| self.integer_entry(code) as i64).collect();
            out.member("type")?.integer(integer_type.code.into())?;
            return out.member("values")?.integers(integer_type.storage(), &values);
        }
        let lengths = (0..self.len()).map(|code| self.entry(code).len());
        out.member("offsets")?.counts(Storage::I32, offsets(lengths))?;
        out.member("values")?.signed_bytes(self.categories.concat().as_bytes())
    }
}

/// Zero and then the running total of `sizes`. An empty list has no offsets at all.
fn offsets(sizes: impl ExactSizeIterator<Item = usize>) -> impl Iterator<Item = usize> {
    let zero = (sizes.len() > 0).then_some(0);
    zero.into_iter().chain(sizes.scan(0, |total, size| {
        *total += size;
        Some(*total)
    }))
}

/// Writes the members of the `cats` object. If no feature has categories, its arrays are empty.
pub(super) fn write(out: &mut dyn Encoder, model: &Model, file_codes: &CodeMaps) -> io::Result<()> {
    let list = |feature: usize| CategoryList {
        categories: model.features[feature].categories(),
        file_codes: file_codes.get(&feature),
        integer_type: model
            .file_details
            .as_ref()
            .and_then(|details| details.integer_types.get(&feature).copied()),
    };
    let has_categories = model.categories().any(|categories| !categories.is_empty());
    let count = if has_categories { model.features.len() } else { 0 };
    let lists = || (0..count).map(list);
    out.member("enc")?.array(lists(), |out, list| out.object(|out| list.write(out)))?;
    out.member("feature_segments")?.counts(Storage::I32, offsets(lists().map(|list| list.len())))?;
    out.member("sorted_idx")?.counts(Storage::I32, lists().flat_map(|list| list.search_order()))
}
