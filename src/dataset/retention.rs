//! Which segments a dataset keeps.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::base::option_names::{FORCE, KEEP_LAST};
use crate::base::span::TIME_UNITS;
use crate::ingest::archive::{Manifest, Segment};
use crate::ingest::columns::time::format_time;
use crate::{Error, Result};

/// A smaller count is more likely to be of days than of rows.
const MIN_PLAUSIBLE_ROWS: u64 = 1000;
/// A mistyped year moves a time by more than this many seconds.
const WRONG_YEAR_SECONDS: f64 = 300.0 * 86_400.0;

/// How much of a dataset to keep. Segments are dropped whole and oldest first, and the newest always stays.
///
/// A retention parses from a number of rows such as `1000000`, or an age such as `90s`, `45min`, `12h`, `30d` or `4w`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// Keeps the fewest recent segments that together have this many rows.
    Rows(u64),
    /// Keeps the segments that were appended within this time. If the dataset has a [time column](crate::Dataset::time),
    /// it keeps those with a row that is within this time of the latest.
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

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Rows(rows) => write!(f, "{rows}"),
            Self::Age(age) => {
                let seconds = age.as_secs();
                let mut units = TIME_UNITS.into_iter().rev().filter(|&(name, _)| name != "w");
                let (unit, length) =
                    units.find(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or(TIME_UNITS[0]);
                write!(f, "{}{unit}", seconds / length)
            }
        }
    }
}

impl Retention {
    /// The numbers of the segments to drop. Those from `first_new` on are being added. Unless it `is_forced`, a retention that
    /// looks like a slip is refused.
    pub(super) fn expired(
        self,
        manifest: &Manifest,
        first_new: u64,
        now: u64,
        is_forced: bool,
    ) -> Result<BTreeSet<u64>> {
        let ages = self.ages(manifest, now)?;
        let mut newer_rows = 0;
        let mut expired = BTreeSet::new();
        for &(age, segment) in &ages {
            let is_expired = match self {
                Self::Rows(rows) => newer_rows >= rows,
                Self::Age(limit) => newer_rows > 0 && age > limit.as_secs_f64(),
            };
            expired.extend(is_expired.then_some(segment.number));
            newer_rows += segment.rows;
        }
        if !is_forced {
            self.check_is_no_slip(manifest, first_new, &expired)?;
        }
        Ok(expired)
    }

    /// Each segment with its age in seconds, the youngest first. One whose times another process has yet to read is left out.
    fn ages(self, manifest: &Manifest, now: u64) -> Result<Vec<(f64, &Segment)>> {
        let newest_first = manifest.segments.iter().rev();
        let Some(column) = &manifest.time_column else {
            return Ok(newest_first
                .map(|segment| (now.saturating_sub(segment.added) as f64, segment))
                .collect());
        };
        let mut timed = Vec::from_iter(newest_first.filter_map(|segment| {
            Some((segment.times.as_ref().filter(|times| times.column == *column)?, segment))
        }));
        timed.sort_by(|(a, _), (b, _)| b.latest.total_cmp(&a.latest));
        let latest = match (timed.first().map(|(times, _)| (times.clock, times.latest)), self) {
            (Some((None, _)), Self::Age(_)) => bail!(
                Usage,
                "`{}` is an age, but {} holds plain numbers; keep a number of rows, or give dates",
                KEEP_LAST.with(self),
                quoted(column)
            ),
            // A row from the future must not age all the others.
            (Some((Some(Clock::Instant), latest)), Self::Age(_)) => latest.min(now as f64),
            (first, _) => first.map_or(0.0, |(_, latest)| latest),
        };
        Ok(timed.into_iter().map(|(times, segment)| (latest - times.latest, segment)).collect())
    }

    /// A window in steady use drops about as many rows as it gains, so one that drops far more is suspect. That is allowed
    /// only to the retention that was applied last time, and only by arrival, where no bad row can have caused it.
    fn check_is_no_slip(self, manifest: &Manifest, first_new: u64, expired: &BTreeSet<u64>) -> Result<()> {
        let given = KEEP_LAST.with(self);
        let is_new = manifest.proven_retention.as_ref() != Some(&self.to_string());
        if let Self::Rows(rows @ ..MIN_PLAUSIBLE_ROWS) = self
            && is_new
            && manifest.segments.iter().any(|segment| rows < segment.rows)
        {
            bail!(
                Usage,
                "`{given}` counts rows, and one segment alone has more, so nothing has changed; for days write `{}`, or confirm it with `{FORCE}`",
                KEEP_LAST.with(format!("{rows}d"))
            );
        }
        let earlier = || manifest.segments.iter().filter(|segment| segment.number < first_new);
        let earlier_rows: u64 = earlier().map(|segment| segment.rows).sum();
        let lost: u64 =
            earlier().filter(|segment| expired.contains(&segment.number)).map(|segment| segment.rows).sum();
        if 2 * lost <= earlier_rows || lost <= 2 * (manifest.rows() - earlier_rows) {
            return Ok(());
        }
        let effect = format!("`{given}` would drop {lost} of the dataset's {earlier_rows} rows");
        match &manifest.time_column {
            _ if is_new => {
                bail!(Usage, "{effect}, so nothing has changed; correct it, or confirm it with `{FORCE}`")
            }
            Some(column) if matches!(self, Self::Age(_)) => bail!(
                Usage,
                "{effect}, since the new rows are so much later in {}; correct their times, or confirm them with `{FORCE}`",
                quoted(column)
            ),
            _ => Ok(()),
        }
    }
}

/// Refuses a `new` segment whose latest row seems to have a mistyped year. Retention would keep it at the cost of all the others.
pub(super) fn check_year(manifest: &Manifest, new: &Segment, now: u64) -> Result<()> {
    let Some(times) = new.times.as_ref().filter(|times| times.clock == Some(Clock::Instant)) else {
        return Ok(());
    };
    let others = manifest.segments.iter().filter_map(|segment| segment.times.clone());
    let Some(old) = others
        .filter(|other| other.column == times.column)
        .reduce(|all, other| all.union(&other).unwrap_or(other))
    else {
        return Ok(());
    };
    let is_in_future = times.latest > now as f64 + WRONG_YEAR_SECONDS;
    let is_spread = times.latest - times.earliest > WRONG_YEAR_SECONDS.max(2.0 * (old.latest - old.earliest));
    if times.latest - old.latest > WRONG_YEAR_SECONDS && (is_in_future || is_spread) {
        let [late, before] = [times.latest, old.latest].map(|time| format_time(time, Clock::Instant));
        bail!(
            Data,
            "{}: column {} has the time {late}, where the dataset's latest is {before}; correct it, or confirm it with `{FORCE}`",
            new.source,
            quoted(&times.column)
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_segments_go_oldest_first_and_the_newest_stays() {
        let segment = |number| Segment { number, rows: 10, added: 60 * number, ..Segment::default() };
        let mut manifest = Manifest::default();
        manifest.segments.extend((1..=4).map(segment));
        for (text, dropped) in
            [("40", 0), ("31", 0), ("30", 1), ("1", 3), ("4min", 0), ("3min", 1), ("1s", 3)]
        {
            let retention = text.parse::<Retention>().unwrap();
            assert_eq!(
                retention.expired(&manifest, 5, 300, true).unwrap(),
                (1..=dropped).collect(),
                "{text}"
            );
            assert_eq!(retention.expired(&manifest, 5, 300, false).is_err(), dropped == 3, "{text}");
            assert_eq!(retention.to_string(), text);
        }
        assert!(["5m", "0", "-1", "1.5h", ""].iter().all(|text| text.parse::<Retention>().is_err()));
    }
}
