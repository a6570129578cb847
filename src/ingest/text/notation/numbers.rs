//! Parsing numbers as people write them: with separators of thousands, a decimal comma, a unit, or brackets for a debt.

use super::cell::parse_float;
use super::units::Unit;
use crate::ingest::DecimalMark;

/// A longer cell is not tried as an amount, so that the digits fit in a buffer on the stack.
const MAX_AMOUNT_BYTES: usize = 64;
/// The second is U+2212, the typographic minus.
const MINUS_SIGNS: [char; 2] = ['-', '−'];

/// A number whose value may depend on the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::ingest) struct Amount<'a> {
    /// The value under each [`DecimalMark`], where there is one.
    pub by_mark: [Option<f64>; 2],
    pub unit: Option<Unit<'a>>,
}

/// Returns `None` if `text` is a number under neither decimal mark.
pub(super) fn parse(text: &[u8]) -> Option<Amount<'_>> {
    if text.len() > MAX_AMOUNT_BYTES {
        return None;
    }
    let Some(first_digit) = text.iter().position(u8::is_ascii_digit) else { return parse_dash(text) };
    let start = first_digit - usize::from(matches!(text[..first_digit], [.., b'.' | b',']));
    let end = text.iter().rposition(u8::is_ascii_digit)? + 1;
    let (prefix, digits, suffix) = (&text[..start], &text[start..end], &text[end..]);

    let mut by_mark = [DecimalMark::Point, DecimalMark::Comma].map(|mark| parse_unsigned(digits, mark));
    if by_mark == [None; 2] {
        return None;
    }
    let (is_negative, prefix, suffix) = take_sign(str::from_utf8(prefix).ok()?, str::from_utf8(suffix).ok()?);
    // A minus after a whole number more likely leaves a range open, as in the age group `50-`.
    if text[end..] == *b"-" && digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let has_unit = !prefix.trim().is_empty() || !suffix.trim().is_empty();
    let unit = if has_unit { Some(Unit::new(prefix, suffix)?) } else { None };
    if by_mark[0].is_some() && digits.contains(&b',') && unit.is_some_and(Unit::groups_by_commas) {
        by_mark[1] = None;
    }
    let sign = if is_negative { -1.0 } else { 1.0 };
    Some(Amount { by_mark: by_mark.map(|value| Some(sign * value?)), unit })
}

/// Parses `$ -`, which is how a spreadsheet's accounting format shows zero.
fn parse_dash(text: &[u8]) -> Option<Amount<'_>> {
    let currency = str::from_utf8(text.strip_suffix(b"-").or(text.strip_prefix(b"-"))?).ok()?;
    let unit = Unit::new(currency, "").filter(|unit| unit.is_currency())?;
    Some(Amount { by_mark: [Some(0.0); 2], unit: Some(unit) })
}

/// Takes the sign out of the text before and after some digits, and returns whether it is a minus. A sign or a pair of
/// brackets may stand outside the unit or inside it, and ledgers also put a minus last.
fn take_sign<'a>(prefix: &'a str, suffix: &'a str) -> (bool, &'a str, &'a str) {
    let without =
        |text: &'a str, marks: &[char]| text.strip_prefix(marks).or(text.trim_end().strip_suffix(marks));
    if let Some((prefix, suffix)) = without(prefix, &['(']).zip(without(suffix, &[')'])) {
        (true, prefix, suffix)
    } else if let Some(prefix) = without(prefix, &MINUS_SIGNS) {
        (true, prefix, suffix)
    } else if let Some(suffix) =
        suffix.strip_prefix(MINUS_SIGNS).filter(|rest| !rest.starts_with(char::is_alphabetic))
    {
        (true, prefix, suffix)
    } else {
        (false, without(prefix, &['+']).unwrap_or(prefix), suffix)
    }
}

/// Rewrites `text` in plain notation, on the assumption that `mark` is its decimal mark, and parses that.
fn parse_unsigned(text: &[u8], mark: DecimalMark) -> Option<f64> {
    let (decimal, thousands) = match mark {
        DecimalMark::Point => (b'.', ","),
        DecimalMark::Comma => (b',', "."),
    };
    let mut plain = [0; MAX_AMOUNT_BYTES];
    let mut len = 0;
    let mut append = |bytes: &[u8]| {
        plain[len..len + bytes.len()].copy_from_slice(bytes);
        len += bytes.len();
    };

    let (first_group, mut rest) = split_digits(text);
    append(first_group);
    let may_have_groups = matches!(first_group, [b'1'..=b'9', ..]) && first_group.len() <= 3;
    // Spaces and apostrophes separate thousands under either decimal mark.
    let separators = [thousands, " ", "\u{a0}", "\u{202f}", "'", "’"];
    let mut previous_len = first_group.len();
    while let Some(after) = separators.iter().find_map(|separator| rest.strip_prefix(separator.as_bytes())) {
        let is_after_comma = rest[0] == b',';
        let group;
        (group, rest) = split_digits(after);
        // In India, the groups before the last have two digits, as in `12,34,567`.
        let is_indian = group.len() == 2 && previous_len <= 2 && is_after_comma && rest.starts_with(b",");
        if !may_have_groups || !(group.len() == 3 || is_indian) {
            return None;
        }
        previous_len = group.len();
        append(group);
    }
    match rest {
        [] => {}
        [b'e' | b'E', ..] => append(rest),
        [first, fraction @ ..] if *first == decimal => {
            append(b".");
            append(fraction);
        }
        _ => return None,
    }
    parse_float(&plain[..len])
}

/// Splits `text` after its leading digits.
#[inline]
pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// Turns `7.0` into `7`, and leaves any other text as it is. A data frame writes a column of integers as floats whenever
/// the column has a null, and both spellings must name one category.
pub(crate) fn without_zero_fraction(text: &str) -> &str {
    let is_integer = |text: &str| {
        let (digits, rest) = split_digits(text.strip_prefix(['-', '+']).unwrap_or(text).as_bytes());
        !digits.is_empty() && rest.is_empty()
    };
    text.trim_end_matches('0').strip_suffix('.').filter(|integer| is_integer(integer)).unwrap_or(text)
}
