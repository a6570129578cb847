//! Cox's proportional hazards, on rows that are sorted by time.
//!
//! A positive label is the time of an event. Any other label is censored at its absolute value. An event's risk set is
//! the rows whose time is at least its own, so tied events share one (Breslow's rule). Rows count by their weights.
//!
//! The rows of one time are summed exactly, and the times are summed in order. So neither the order of tied rows nor
//! the places where pages end can change a result.

use std::ops::Range;

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::math::{exp, ln};
use arrowwood_kernels::sum::{CHUNK, ExactSum};
use arrowwood_kernels::{Simd, vectorize};

use crate::{Result, Rows};

/// A pass over the sorted pages. `scan(backwards, visit)` calls `visit` with the rows of each page in turn.
pub(crate) type PageScan<'a> = &'a mut dyn FnMut(bool, &mut dyn FnMut(Rows<'_>)) -> Result<()>;

/// The sums for one distinct time.
#[derive(Clone, Copy, Debug)]
struct TimeStep {
    time: f32,
    /// The weighted hazard of the risk set: the rows of this time and of all later ones.
    risk: f64,
    /// The weight of the events at this time.
    events: f64,
}

/// Breslow's cumulative baseline hazard, over the events up to some time.
#[derive(Clone, Copy, Debug, Default)]
struct Baseline {
    /// The weighted sum of `1 / risk`.
    hazard: f64,
    /// The weighted sum of `1 / risk²`, which the hessian needs.
    squares: f64,
}

impl Baseline {
    #[inline]
    fn after(self, TimeStep { risk, events, .. }: TimeStep) -> Self {
        // A time without events adds zero. That is quicker than a branch, which could not be predicted.
        let risk = risk.max(f64::MIN_POSITIVE);
        Self { hazard: self.hazard + events / risk, squares: self.squares + events / risk / risk }
    }
}

/// Calls `each(first_row, terms)` for the chunks of some of a page's rows, from the first or `backwards`. A row's terms
/// are its hazard, and 1 for an event or else 0.
#[inline(always)]
fn for_each_chunk(
    rows: Rows<'_>,
    range: Range<usize>,
    backwards: bool,
    mut each: impl FnMut(usize, &[[f64; 2]]),
) {
    let mut terms = [[0.0; 2]; CHUNK];
    let chunks = range.len().div_ceil(CHUNK);
    for chunk in 0..chunks {
        let start = range.start + CHUNK * if backwards { chunks - 1 - chunk } else { chunk };
        let margins = &rows.margins[start..range.end.min(start + CHUNK)];
        let each_row = terms.iter_mut().zip(margins).zip(&rows.labels(0)[start..]);
        vectorize(
            Simd::detect(),
            #[inline(always)]
            || {
                for ((terms, &margin), &label) in each_row {
                    *terms = [exp(margin.into()), f64::from(label > 0.0)];
                }
            },
        );
        each(start, &terms[..margins.len()]);
    }
}

/// The sums over the rows of one time so far. They are exact, so that the order of those rows does not matter.
struct Tie {
    time: f32,
    hazards: ExactSum,
    events: ExactSum,
}

/// Takes rows from the latest to the earliest, and yields each [`TimeStep`] once all its rows have been added.
#[derive(Default)]
struct RiskAccumulator {
    /// The weighted hazard of the rows whose steps are complete.
    later_risk: f64,
    /// The time whose rows are being added, unless its step is complete.
    tie: Option<Tie>,
}

impl RiskAccumulator {
    /// Adds a `range` of a page's rows, and gives `each` the steps that those complete. The last step stays open.
    fn add(&mut self, rows: Rows<'_>, range: Range<usize>, mut each: impl FnMut(&[TimeStep])) {
        let labels = rows.labels(0);
        let first_row = range.start;
        let ends_time = |row: usize| row > first_row && labels[row - 1].abs() != labels[row].abs();
        let mut steps = Vec::with_capacity(CHUNK + 1);
        for_each_chunk(rows, range, true, |start, terms| {
            let own_step = |row: usize| {
                let ([hazard, is_event], weight) = (terms[row - start], f64::from(rows.weight(row)));
                TimeStep { time: labels[row].abs(), risk: weight * hazard, events: weight * is_event }
            };
            let mut end = start + terms.len();
            while end > start {
                // Most times have one row, and need no exact sums.
                let is_open = self.tie.is_some();
                let singles = (start..end).rev().take_while(|&row| !is_open && ends_time(row)).count();
                let first = steps.len();
                steps.extend((end - singles..end).rev().map(own_step));
                self.later_risk = steps[first..].iter_mut().fold(self.later_risk, |later_risk, step| {
                    step.risk += later_risk;
                    step.risk
                });
                end -= singles;
                if end > start {
                    end -= 1;
                    steps.extend(self.add_tied(own_step(end), ends_time(end)).into_iter().flatten());
                }
            }
            each(&steps);
            steps.clear();
        });
    }

    /// Adds the sums of one row, whose time other rows may have. Returns the open step if the row starts a new time,
    /// and its own step if it `ends_time`.
    fn add_tied(
        &mut self,
        TimeStep { time, risk: hazard, events }: TimeStep,
        ends_time: bool,
    ) -> [Option<TimeStep>; 2] {
        let before = if self.tie.as_ref().is_some_and(|tie| tie.time != time) { self.finish() } else { None };
        let tie = self.tie.get_or_insert_with(|| Tie {
            time,
            hazards: ExactSum::default(),
            events: ExactSum::default(),
        });
        tie.hazards.add(hazard);
        tie.events.add(events);
        [before, if ends_time { self.finish() } else { None }]
    }

    /// Completes the open step, if there is one.
    fn finish(&mut self) -> Option<TimeStep> {
        let Tie { time, hazards, events } = self.tie.take()?;
        self.later_risk += hazards.value();
        Some(TimeStep { time, risk: self.later_risk, events: events.value() })
    }
}

/// A time at which a page begins or ends.
#[derive(Debug)]
struct Boundary {
    step: TimeStep,
    /// The baseline up to and including this time. It is set only where a page begins.
    baseline: Baseline,
}

/// The sums at the pages' boundaries, from which each page can compute its gradients alone.
#[derive(Debug)]
pub(crate) struct RiskSets {
    /// The boundaries in order of time.
    boundaries: Vec<Boundary>,
}

impl RiskSets {
    /// Takes two passes: one backwards for the risks, and one forwards for the baselines.
    pub fn new(scan: PageScan<'_>) -> Result<Self> {
        let mut accumulator = RiskAccumulator::default();
        let mut steps = Vec::new();
        // The first time of the page that came before this one in the scan, whose step is still open.
        let mut open_time = None;
        scan(true, &mut |rows| {
            let labels = rows.labels(0);
            let times = [open_time.replace(labels[0].abs()), Some(labels[labels.len() - 1].abs())];
            // Those two times come first in the page, so their steps lead the chunks that complete them.
            let is_boundary = |step: &&TimeStep| times.contains(&Some(step.time));
            accumulator
                .add(rows, 0..rows.count(), |done| steps.extend(done.iter().take(2).filter(is_boundary)));
        })?;
        steps.extend(accumulator.finish());
        let boundaries = steps.into_iter().rev().map(|step| Boundary { step, baseline: Baseline::default() });
        let mut sets = Self { boundaries: boundaries.collect() };

        let mut baseline = Baseline::default();
        let mut previous_time = None;
        scan(false, &mut |rows| {
            let steps = sets.steps_of_page(rows);
            // A time that spans several pages counts once.
            if previous_time.replace(steps[steps.len() - 1].time) != Some(steps[0].time) {
                baseline = baseline.after(steps[0]);
            }
            let boundary = sets.boundary_index(steps[0].time);
            sets.boundaries[boundary].baseline = baseline;
            baseline = steps[1..].iter().copied().fold(baseline, Baseline::after);
        })?;
        Ok(sets)
    }

    fn boundary_index(&self, label: f32) -> usize {
        self.boundaries.partition_point(|boundary| boundary.step.time < label.abs())
    }

    /// The steps of a page in order of time. The first and the last may span other pages, so they are looked up.
    fn steps_of_page(&self, rows: Rows<'_>) -> Vec<TimeStep> {
        let labels = rows.labels(0);
        let first = self.boundaries[self.boundary_index(labels[0])].step;
        let last = self.boundaries[self.boundary_index(labels[labels.len() - 1])].step;
        let mut accumulator = RiskAccumulator { later_risk: last.risk, ..RiskAccumulator::default() };
        let mut steps = Vec::with_capacity(labels.len());
        steps.push(last);
        let start = labels.partition_point(|label| label.abs() <= first.time);
        let end = labels.partition_point(|label| label.abs() < last.time);
        accumulator.add(rows, start..end.max(start), |done| steps.extend_from_slice(done));
        steps.extend(accumulator.finish());
        if first.time < last.time {
            steps.push(first);
        }
        steps.reverse();
        steps
    }

    /// Computes the gradients of one page.
    pub fn gradients(&self, rows: Rows<'_>, out: &mut [Gradient]) {
        let labels = rows.labels(0);
        let steps = self.steps_of_page(rows);
        let mut step = 0;
        let mut baseline = self.boundaries[self.boundary_index(labels[0])].baseline;
        for_each_chunk(rows, 0..labels.len(), false, |start, terms| {
            for (row, &[hazard, is_event]) in (start..).zip(terms) {
                let (label, weight) = (labels[row], f64::from(rows.weight(row)));
                if label.abs() != steps[step].time {
                    step += 1;
                    baseline = baseline.after(steps[step]);
                }
                let expected_events = hazard * baseline.hazard;
                let g = expected_events - is_event;
                // A row whose weight is above 1 gets the hessian of that many copies of itself.
                let h = (expected_events - weight.min(1.0) * hazard * hazard * baseline.squares).max(0.0);
                out[row] = Gradient { g: (weight * g) as f32, h: (weight * h) as f32 };
            }
        });
    }
}

/// The negative partial log likelihood: the weighted mean, over events, of `-ln(hazard / risk)`.
pub(crate) fn cox_loss(scan: PageScan<'_>) -> Result<f64> {
    let mut accumulator = RiskAccumulator::default();
    let mut event_margins = ExactSum::default();
    let mut log_risks = 0.0;
    let mut total_events = 0.0;
    let mut add = |steps: &[TimeStep]| {
        let sums = (log_risks, total_events);
        (log_risks, total_events) = steps
            .iter()
            .fold(sums, |(logs, events), step| (logs + step.events * ln(step.risk), events + step.events));
    };
    scan(true, &mut |rows| {
        accumulator.add(rows, 0..rows.count(), &mut add);
        let labels = rows.labels(0);
        event_margins.add_chunks(Simd::detect(), rows.count(), |start, out| {
            for ((out, &margin), &label) in out.iter_mut().zip(&rows.margins[start..]).zip(&labels[start..]) {
                *out = if label > 0.0 { margin.into() } else { 0.0 };
            }
            for (row, out) in (start..).zip(out) {
                *out *= f64::from(rows.weight(row));
            }
        });
    })?;
    add(accumulator.finish().as_slice());
    Ok((log_risks - event_margins.value()) / total_events)
}
