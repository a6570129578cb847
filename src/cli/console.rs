//! Progress and messages on standard error: a bar on a terminal, and plain lines elsewhere.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Value, json};

use super::flags::as_flag;
use super::log;
use crate::base::locks::lock;
use crate::{Error, Event, Round, RoundMetric};

/// Off a terminal, the shortest time between two lines about a stage.
const STAGE_LINE_INTERVAL: Duration = Duration::from_secs(8);
/// Off a terminal, the shortest time between two lines about rounds.
const ROUND_LINE_INTERVAL: Duration = Duration::from_secs(2);
const SCORED_LINE_INTERVAL: Duration = Duration::from_secs(1);
/// The stage whose steps are rounds. [`Console::round`] reports those, with their metrics.
const BOOSTING: &str = "boosting";

/// Shows the events of a job.
pub(super) struct Console {
    /// Whether to show only warnings.
    quiet: bool,
    is_terminal: bool,
    stage: Mutex<Option<Stage>>,
    scored: Mutex<Scored>,
}

/// What the log of JSON has still to say about scored rows.
#[derive(Default)]
struct Scored {
    last_line: Option<Instant>,
    /// The longest lag since that line.
    max_lag: Duration,
    /// The latest event, if it came too soon after that line.
    unwritten: Option<Value>,
}

/// The stage that is in progress.
struct Stage {
    name: &'static str,
    /// Off a terminal the bar is hidden, but it still estimates the time left.
    bar: ProgressBar,
    started: Instant,
    /// When the last line about the stage was printed.
    last_line: Option<Instant>,
}

/// Writes a line to standard error. If nobody is listening any more, the job goes on regardless.
fn say(line: impl Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes `error` after `prefix`, with its options spelt as flags. The command prints every error through here. The
/// error of an SQL statement arrives as finished text, and so keeps SQL's spelling.
pub(super) fn say_error(prefix: &str, error: &Error) {
    let message = error.duplicate().spelt(as_flag).to_string();
    if log::is_json() {
        let kind = format!("{:?}", error.kind()).to_lowercase();
        log::write("error", Some(&message), Some(&json!({"kind": kind, "retry": error.is_worth_retrying()})));
    } else {
        say(format_args!("{prefix}{message}"));
    }
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        let is_terminal = std::io::stderr().is_terminal() && !log::is_json();
        Self { quiet, is_terminal, stage: Mutex::default(), scored: Mutex::default() }
    }

    pub fn event(&self, event: Event<'_>) {
        match event {
            Event::Warning { message, facts } if log::is_json() => {
                log::write("warning", Some(message), facts)
            }
            Event::Warning { message, .. } => self.line(format_args!("warning: {message}")),
            _ if self.quiet => {}
            Event::Note { message, facts } if log::is_json() => log::write("note", Some(message), facts),
            Event::Note { message, .. } => self.line(message),
            Event::Progress { stage, done, total } => self.progress(stage, done, total),
            Event::Scored { rows, rejected, lag } if log::is_json() => self.scored(rows, rejected, lag),
            Event::Scored { .. } => {}
        }
    }

    pub fn note(&self, message: &str) {
        self.event(Event::Note { message, facts: None });
    }

    /// Logs the rows that have been scored, unless that was done a moment ago. The lag is the longest since then.
    fn scored(&self, rows: u64, rejected: u64, lag: Duration) {
        let mut scored = lock(&self.scored);
        scored.max_lag = scored.max_lag.max(lag);
        let facts = json!({"event": "scored", "rows": rows, "rejected": rejected, "lag_seconds": scored.max_lag.as_secs_f64()});
        if scored.last_line.is_some_and(|time| time.elapsed() < SCORED_LINE_INTERVAL) {
            scored.unwritten = Some(facts);
        } else {
            log::write("note", None, Some(&facts));
            *scored = Scored { last_line: Some(Instant::now()), ..Scored::default() };
        }
    }

    /// Shows the metrics of a round that has just finished.
    pub fn round(&self, round: &Round<'_>) {
        let mut stage = lock(&self.stage);
        let Some(Stage { bar, last_line, .. }) = &mut *stage else { return };
        if self.is_terminal {
            // Early stopping watches the last metric, so that one goes first, where a narrow screen cannot cut it off.
            let metrics: Vec<_> = round.metrics().collect();
            bar.set_message(format_metrics(metrics.into_iter().rev()));
            return;
        }
        // The command's final report covers the last round.
        let is_last = Some(round.number() as u64) == bar.length();
        if is_last || last_line.is_some_and(|time| time.elapsed() < ROUND_LINE_INTERVAL) {
            return;
        }
        if log::is_json() {
            let facts =
                json!({"event": "round", "round": round.number(), "metrics": log::metrics(round.metrics())});
            *last_line = Some(Instant::now());
            return log::write("note", None, Some(&facts));
        }
        let time_left = match last_line {
            Some(_) => format!("  ({} left)", HumanDuration(bar.eta())),
            None => String::new(),
        };
        let rounds = bar.length().unwrap_or(0);
        say(format_args!(
            "round {}/{rounds}  {}{time_left}",
            round.number(),
            format_metrics(round.metrics())
        ));
        *last_line = Some(Instant::now());
    }

    /// Takes the bar off the screen, and logs the last count of scored rows.
    pub fn clear(&self) {
        if let Some(facts) = lock(&self.scored).unwritten.take() {
            log::write("note", None, Some(&facts));
        }
        self.end_stage();
    }

    fn end_stage(&self) {
        if let Some(stage) = lock(&self.stage).take() {
            stage.bar.finish_and_clear();
        }
    }

    /// Prints a line above any bar.
    fn line(&self, line: impl Display) {
        match &*lock(&self.stage) {
            Some(stage) => stage.bar.suspend(|| say(line)),
            None => say(line),
        }
    }

    fn progress(&self, name: &'static str, done: u64, total: Option<u64>) {
        // A count that goes down means that the stage has started again, as it does for each fold.
        if lock(&self.stage).as_ref().is_some_and(|stage| stage.name != name || done < stage.bar.position()) {
            self.end_stage();
        }
        let mut stage = lock(&self.stage);
        let stage = stage.get_or_insert_with(|| Stage {
            name,
            bar: self.new_bar(name, done, total),
            started: Instant::now(),
            last_line: None,
        });
        stage.bar.set_position(done);
        let is_due = stage.last_line.unwrap_or(stage.started).elapsed() >= STAGE_LINE_INTERVAL;
        if !self.is_terminal && name != BOOSTING && is_due {
            stage.last_line = Some(Instant::now());
            match total {
                _ if log::is_json() => log::write(
                    "note",
                    None,
                    Some(&json!({"event": "progress", "stage": name, "done": done, "total": total})),
                ),
                Some(total) => {
                    let percent = 100 * done / total.max(1);
                    say(format_args!("{name}: {percent}% ({} left)", HumanDuration(stage.bar.eta())));
                }
                None => say(format_args!("{name}: {done} parts so far")),
            }
        }
    }

    fn new_bar(&self, name: &'static str, done: u64, total: Option<u64>) -> ProgressBar {
        let template = match (total, name) {
            (Some(_), BOOSTING) => "{prefix:9} {bar:16} {pos}/{len}, {eta} left  {wide_msg}",
            (Some(_), _) => "{prefix:9} {bar:16} {percent}%, {eta} left",
            (None, _) => "{prefix:9} {spinner} {elapsed}",
        };
        let target =
            if self.is_terminal { ProgressDrawTarget::stderr() } else { ProgressDrawTarget::hidden() };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::with_draw_target(total, target)
            .with_style(style)
            .with_prefix(name)
            .with_position(done);
        // Steps that were done before the bar appeared, such as resumed rounds, must not count towards its speed.
        bar.reset_eta();
        bar
    }
}

/// Puts metrics on one line, such as `train-logloss 0.41233  holdout-logloss 0.44871`.
pub(super) fn format_metrics<'a>(values: impl Iterator<Item = RoundMetric<'a>>) -> String {
    let shown = values.map(|RoundMetric { set, metric, value, is_estimate }| {
        let mark = if is_estimate { " (estimated)" } else { "" };
        match value.abs() {
            0.0 | 1e-3..1e7 => format!("{set}-{metric} {value:.5}{mark}"),
            _ => format!("{set}-{metric} {value:.4e}{mark}"),
        }
    });
    shown.collect::<Vec<_>>().join("  ")
}
