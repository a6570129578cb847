//! Which segments a dataset keeps.

use std::time::Duration;

use crate::Error;
use crate::base::span::TIME_UNITS;
use crate::ingest::archive::Manifest;

/// How much of a dataset to keep. Segments are dropped whole and oldest first, and the newest always stays.
///
/// A retention parses from a number of rows such as `1000000`, or an age such as `90s`, `45min`, `12h`, `30d` or `4w`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// Keeps the fewest recent segments that together have this many rows.
    Rows(u64),
    /// Keeps the segments that were appended within this time.
    Age(Duration),
}

impl std::str::FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (digits, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let seconds = TIME_UNITS.into_iter().find(|(name, _)| *name == unit);
        match (digits.trim().replace('_', "").parse::<u64>(), unit, seconds) {
            (Ok(count @ 1..), "" | "rows", _) => Ok(Self::Rows(count)),
            (Ok(count @ 1..), _, Some((_, seconds))) => {
                Ok(Self::Age(Duration::from_secs(count.saturating_mul(seconds))))
            }
            _ => bail!(
                Usage,
                "give rows in full, such as 1000000, or an age such as 90s, 45min, 12h, 30d or 4w"
            ),
        }
    }
}

impl Retention {
    /// Drops the expired segments from the manifest, and returns the number of rows in them.
    pub(super) fn apply(self, manifest: &mut Manifest, now: u64) -> u64 {
        let rows_before = manifest.rows();
        let Some((_newest, older)) = manifest.segments.split_last() else { return 0 };
        let mut newer_rows = rows_before;
        let mut expired = 0;
        for segment in older {
            newer_rows -= segment.rows;
            let is_expired = match self {
                Self::Rows(rows) => newer_rows >= rows,
                Self::Age(age) => now.saturating_sub(segment.added) > age.as_secs(),
            };
            if !is_expired {
                break;
            }
            expired += 1;
        }
        manifest.dropped.extend(manifest.segments.drain(..expired).filter_map(|segment| segment.content));

        // A column that no live segment has may come back with another kind.
        let oldest = manifest.segments[0].number;
        manifest.last_seen.retain(|_, last| *last >= oldest);
        manifest.kinds.retain(|name, _| manifest.last_seen.contains_key(name));
        rows_before - manifest.rows()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::archive::Segment;

    #[test]
    fn whole_segments_go_oldest_first_and_the_newest_stays() {
        let segment = |number| Segment {
            number,
            format: String::new(),
            rows: 10,
            checksum: String::new(),
            added: 60 * number,
            source: String::new(),
            content: Some(number.to_string()),
            folders: Vec::new(),
        };
        for (text, dropped) in
            [("40", 0), ("31", 0), ("30", 10), ("1", 30), ("4min", 0), ("3min", 10), ("1s", 30)]
        {
            let mut manifest = Manifest { segments: (1..=4).map(segment).collect(), ..Manifest::default() };
            assert_eq!(text.parse::<Retention>().unwrap().apply(&mut manifest, 300), dropped, "{text}");
            assert!(manifest.has_content("1") && manifest.segments.last().unwrap().number == 4);
        }
        assert!(["5m", "0", "-1", "1.5h", ""].iter().all(|text| text.parse::<Retention>().is_err()));
    }
}
