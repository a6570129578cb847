//! A length of time, as a user writes one.

use std::str::FromStr;

/// The units of a length of time, with their lengths in seconds.
pub(crate) const TIME_UNITS: [(&str, u64); 5] =
    [("s", 1), ("min", 60), ("h", 3600), ("d", 86_400), ("w", 604_800)];

/// A length of time such as `36h` or `1.5d`, or a bare number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    /// The length in seconds, or else the bare number.
    pub length: f64,
    pub has_unit: bool,
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = text.trim_end().trim_end_matches(char::is_alphabetic);
        let unit = text[number.len()..].trim_end();
        let seconds =
            TIME_UNITS.into_iter().find(|(name, _)| *name == unit).map(|(_, seconds)| seconds as f64);
        match number.trim().parse::<f64>() {
            Ok(count @ 0.0..=f64::MAX) if unit.is_empty() || seconds.is_some() => {
                Ok(Self { length: count * seconds.unwrap_or(1.0), has_unit: seconds.is_some() })
            }
            _ => Err("give a length of time such as 90s, 45min, 12h, 30d or 4w, or a number"),
        }
    }
}
