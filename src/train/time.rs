//! The rows' times: holding out the latest, backtests, and weights that decay with age.

use arrowwood_kernels::math::exp;
use arrowwood_spill::Tier;

use super::Settings;
use super::split::SplitRule;
use crate::Result;
use crate::base::clock::Clock;
use crate::base::error::quoted;
use crate::base::option_names::{CV, GAP, HALF_LIFE, HOLDOUT, OptionName, TIME};
use crate::base::span::Span;
use crate::base::targets::{TargetLayout, Targets};
use crate::ingest::columns::time::format_time;
use crate::ingest::{ColumnSpec, Input, TimeCut, time_key};
use crate::runtime::Context;
use crate::runtime::select::{Keys, sort_key, value_of_key};
use crate::stages::pages::{Page, PageSet};

/// The rows that one backtest, or a holdout by [time](crate::Trainer::time), trains on and measures on. Each time is
/// written as the column has it: as a date, a timestamp in UTC, or a number.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Period {
    /// The training rows are all earlier than this.
    pub trained_before: String,
    /// The time of the first held-out row.
    pub start: String,
    /// The held-out rows are all earlier than this. The last period has no end.
    pub end: Option<String>,
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let end = self.end.as_ref().map_or("on".into(), |end| format!("until {end}"));
        write!(f, "trains on rows before {}, and measures from {} {end}", self.trained_before, self.start)
    }
}

/// How a job uses its column of times. Lengths are in the column's unit, which for dates is the second.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimeRule {
    /// `None` if the times are plain numbers.
    clock: Option<Clock>,
    gap: f64,
    pub half_life: Option<f64>,
}

impl Settings {
    /// Refuses options about time that would have no effect.
    pub(super) fn check_time(&self) -> Result<()> {
        let Self { roles, options, .. } = self;
        for (option, text) in [(GAP, &options.gap), (HALF_LIFE, &roles.half_life)] {
            if let Some(text) = text {
                parse_span(option, text)?;
                if roles.time.is_none() {
                    bail!(Usage, "`{option}` needs each row's time; name that column with `{TIME}`");
                }
            }
        }
        match (&roles.time, roles.split.option()) {
            (None, _) | (_, Some(TIME)) => Ok(()),
            (Some(_), _)
                if (roles.half_life.is_some() || options.keep_last.is_some()) && options.gap.is_none() =>
            {
                Ok(())
            }
            (Some(_), Some(other)) => {
                bail!(Usage, "`{TIME}` and `{other}` each choose the rows to hold out; keep one")
            }
            (Some(_), None) if options.gap.is_some() => {
                bail!(Usage, "`{GAP}` lies before the held-out rows; add `{HOLDOUT}` or `{CV}`")
            }
            (Some(_), None) => {
                bail!(Usage, "`{TIME}` has nothing to decide; add `{HOLDOUT}`, `{CV}` or `{HALF_LIFE}`")
            }
        }
    }

    /// Makes the rows' times decide which are held out, if the job has times and no other rule. `draws_rows` says that
    /// the job will hold out some rows even if the caller has not asked for that.
    pub(super) fn split_by_time(&mut self, draws_rows: bool) {
        let holds_out = self.holdout.is_some() || self.folds.is_some() || draws_rows;
        if self.roles.time.is_some() && self.roles.split == SplitRule::Random && holds_out {
            self.roles.split = SplitRule::ByTime;
        }
    }
}

fn parse_span(option: OptionName, text: &str) -> Result<Span> {
    let span: Span =
        text.parse().map_err(|cause| error!(Usage, "`{option}` is {}; {cause}", quoted(text)))?;
    if option == HALF_LIFE && span.length == 0.0 {
        bail!(Usage, "`{HALF_LIFE}` is 0; give the age at which a row counts half");
    }
    Ok(span)
}

impl TimeRule {
    /// Returns the job's rule and how to encode its times, or `None` if it has no column of times.
    pub fn of(settings: &Settings, input: &Input) -> Result<Option<(Self, [ColumnSpec; 2])>> {
        let Some(name) = &settings.roles.time else { return Ok(None) };
        let specs = input.time_specs(name)?;
        let clock = specs[0].clock;
        let length = |option, text: &String| match parse_span(option, text)? {
            span if span.has_unit == clock.is_some() || span.length == 0.0 => Ok(span.length),
            _ if clock.is_some() => bail!(
                Usage,
                "`{option}` is {text}, and {} holds times; give it a unit, as in 12h, 30d or 4w",
                quoted(name)
            ),
            _ => bail!(
                Usage,
                "`{option}` is {text}, but {} holds plain numbers; give a number in that column's own unit",
                quoted(name)
            ),
        };
        let gap = settings.options.gap.as_ref().map_or(Ok(0.0), |text| length(GAP, text))?;
        let half_life = settings.roles.half_life.as_ref().map(|text| length(HALF_LIFE, text)).transpose()?;
        Ok(Some((Self { clock, gap, half_life }, specs)))
    }

    /// The division that holds out the rows from the time with the key `start` until that with the key `end`.
    pub fn cut(&self, start: u64, end: Option<u64>) -> TimeCut {
        TimeCut { trained_before: sort_key(value_of_key(start) - self.gap), start, end }
    }

    pub fn period(&self, cut: TimeCut) -> Period {
        let text = |key| match self.clock {
            Some(clock) => format_time(value_of_key(key), clock),
            None => value_of_key(key).to_string(),
        };
        Period { trained_before: text(cut.trained_before), start: text(cut.start), end: cut.end.map(text) }
    }
}

/// The time of each training row.
pub(super) struct Times {
    pub rule: TimeRule,
    /// For each training page, one whose targets are the two parts of its rows' times.
    pub set: PageSet,
}

impl Times {
    /// The [keys](sort_key) of the times of one page's rows.
    pub fn keys(&self, page: usize) -> Result<Vec<u64>> {
        keys_of(&self.set.pages[page])
    }

    /// Divides the rows into `count + 1` runs of about equal size, and holds out each but the first in turn.
    pub fn backtests(&self, context: &Context, count: usize) -> Result<Vec<TimeCut>> {
        let item_bytes = 3 * self.set.pages.iter().map(|page| page.targets.size()).fold(0, usize::max);
        let keys = Keys { context, items: &self.set.pages, read: &keys_of, item_bytes };
        let count = count as u64;
        let starts =
            keys.cuts(|rows| (0..count).map(|fold| rows - (count - fold) * (rows / (count + 1))).collect())?;
        Ok((0..starts.len()).map(|fold| self.rule.cut(starts[fold], starts.get(fold + 1).copied())).collect())
    }

    /// Weighs every row of `set`, whose pages are those that the times belong to, by its age.
    pub fn decay_all(&self, context: &Context, set: &mut PageSet) -> Result<()> {
        let mut latest = 0;
        for page in 0..set.pages.len() {
            latest = self.keys(page)?.into_iter().fold(latest, u64::max);
        }
        context.communicator().allgather_json(&latest.clone(), |_, theirs| {
            latest = latest.max(theirs);
            Ok(())
        })?;
        for (index, page) in set.pages.iter_mut().enumerate() {
            *page = self.decayed(context, index, page, latest)?;
        }
        // A checkpoint must notice other times too.
        set.digest ^= self.set.digest;
        set.ordered_digest ^= self.set.ordered_digest;
        Ok(())
    }

    /// Returns the page with this `index`, with its weights halved for each half-life before the time `latest`.
    pub fn decayed(&self, context: &Context, index: usize, page: &Page, latest: u64) -> Result<Page> {
        let Some(half_life) = self.rule.half_life else { return Ok(page.share()) };
        context.check_cancelled()?;
        let _memory = context.store.reserve("weighing by age", 2 * page.targets.size() + 24 * page.rows)?;
        let stored = page.targets.read()?;
        let old = page.split_targets(&stored);
        let weight = |(row, key): (usize, u64)| {
            let half_lives = (value_of_key(latest) - value_of_key(key)).max(0.0) / half_life;
            let own = old.weights.map_or(1.0, |weights| f64::from(weights[row]));
            // A page has no row of weight zero.
            ((own * exp(-std::f64::consts::LN_2 * half_lives)) as f32).max(f32::MIN_POSITIVE)
        };
        let weights = Vec::from_iter(self.keys(index)?.into_iter().enumerate().map(weight));
        let targets = Targets { weights: Some(&weights), ..old }.concat();
        Ok(Page {
            targets: context.store.put(Tier::Page, bytemuck::cast_slice(&targets), 1)?,
            target_layout: TargetLayout { weighted: true, ..page.target_layout },
            ..page.share()
        })
    }
}

fn keys_of(page: &Page) -> Result<Vec<u64>> {
    let stored = page.targets.read()?;
    let (rounded, remainders) = stored.typed_data::<f32>().split_at(page.rows);
    Ok(rounded.iter().zip(remainders).map(|(&rounded, &remainder)| time_key(rounded, remainder)).collect())
}
