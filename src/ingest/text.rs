//! What a cell of text means in a column of numbers.

/// A cell, as far as numbers are concerned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cell {
    Empty,
    /// A word such as `NA`.
    Missing,
    Number(f64),
    Boolean(bool),
    Word,
}

impl Cell {
    pub fn parse(text: &[u8]) -> Self {
        const MISSING: [&[u8]; 7] = [b"na", b"n/a", b"#n/a", b"<na>", b"null", b"none", b"\\n"];
        let text = text.trim_ascii();
        match fast_float2::parse::<f64, _>(text) {
            Ok(number) if number.is_nan() => Self::Missing,
            Ok(number) => Self::Number(number),
            Err(_) if text.is_empty() => Self::Empty,
            Err(_) if text.eq_ignore_ascii_case(b"true") => Self::Boolean(true),
            Err(_) if text.eq_ignore_ascii_case(b"false") => Self::Boolean(false),
            Err(_) if MISSING.iter().any(|word| text.eq_ignore_ascii_case(word)) => Self::Missing,
            Err(_) => Self::Word,
        }
    }

    /// The value, unless the cell is a word.
    pub fn number(self) -> Option<f32> {
        match self {
            Self::Empty | Self::Missing => Some(f32::NAN),
            Self::Number(number) => Some(number as f32),
            Self::Boolean(truth) => Some(f32::from(truth)),
            Self::Word => None,
        }
    }
}

/// `7` for `7.0`. A column of whole numbers turns into floats wherever it has a null.
pub(super) fn whole_number(number: &str) -> &str {
    let number = number.trim_ascii();
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'))
        .map_or(number, |(whole, _)| whole)
}
