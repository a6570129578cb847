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
use arrowwood_kernels::sum::ExactSum;
use arrowwood_kernels::{Simd, vectorize};

use crate::{Result, Rows};

/// Baselines and gradients are computed this many rows at a time.
const CHUNK: usize = 512;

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

/// Breslow's cumulative baseline hazard, over the events up to some time, or the part that one time adds to it.
#[derive(Clone, Copy, Debug, Default)]
struct Baseline {
    /// The weighted sum of `1 / risk`.
    hazard: f64,
    /// The weighted sum of `1 / risk²`, which the hessian needs.
    squares: f64,
}

impl Baseline {
    #[inline(always)]
    fn of_step(risk: f64, events: f64) -> Self {
        // A time without events adds zero, even if its rows have no weight.
        let risk = risk.max(f64::MIN_POSITIVE);
        Self { hazard: events / risk, squares: events / risk / risk }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self { hazard: self.hazard + other.hazard, squares: self.squares + other.squares }
    }
}

/// The rows of a page's first time, those between, and those of its last time. Only the first and the last time may
/// span other pages. If those are the same, all the rows count as the last time's.
fn ends_and_middle(labels: &[f32]) -> [Range<usize>; 3] {
    let last = labels.partition_point(|label| label.abs() < labels[labels.len() - 1].abs());
    let middle = labels[..last].partition_point(|label| label.abs() <= labels[0].abs());
    [0..middle, middle..last, last..labels.len()]
}

/// The risk and the events of each row of a page. Both start as the row's own terms, and are then summed by time.
struct RiskColumns {
    simd: Simd,
    /// The weighted hazards, and then the risks.
    risks: Vec<f64>,
    /// The weights of the events. A time's total ends up at its first row, and its other rows get 0.
    events: Vec<f64>,
}

impl RiskColumns {
    fn new(simd: Simd) -> Self {
        Self { simd, risks: Vec::new(), events: Vec::new() }
    }

    /// Starts afresh with the rows of a page.
    fn fill(&mut self, rows: Rows<'_>) {
        self.risks.resize(rows.count(), 0.0);
        self.events.resize(rows.count(), 0.0);
        let each_row = self.risks.iter_mut().zip(&mut self.events).zip(rows.margins).zip(rows.labels(0));
        vectorize(
            self.simd,
            #[inline(always)]
            || {
                for (((hazard, event), &margin), &label) in each_row {
                    (*hazard, *event) = (exp(margin.into()), f64::from(label > 0.0));
                }
            },
        );
        let weights = rows.targets.weights.unwrap_or_default();
        for ((hazard, event), &weight) in self.risks.iter_mut().zip(&mut self.events).zip(weights) {
            *hazard *= f64::from(weight);
            *event *= f64::from(weight);
        }
    }

    /// Moves the numbers of some `rows` of one time into `tie`, and leaves zeros.
    fn take(&mut self, rows: Range<usize>, tie: &mut Tie) {
        for (sum, column) in [(&mut tie.hazards, &mut self.risks), (&mut tie.events, &mut self.events)] {
            sum.add_all(self.simd, &mut column[rows.clone()]);
            column[rows.clone()].fill(0.0);
        }
    }

    /// Sums the times of some `rows`, which span no other page. Takes the risk after them, and returns that before them.
    fn accumulate(&mut self, labels: &[f32], rows: Range<usize>, later_risk: f64) -> f64 {
        let mut start = rows.start;
        while let Some(singles) = count_untied(&labels[start..rows.end]) {
            start += singles;
            let time = labels[start].abs();
            let count = labels[start..rows.end].iter().take_while(|label| label.abs() == time).count();
            let mut tie = Tie::new(time);
            self.take(start..start + count, &mut tie);
            (self.risks[start], self.events[start]) = (tie.hazards.value(), tie.events.value());
            start += count;
        }
        self.risks[rows].iter_mut().rfold(later_risk, |later_risk, risk| {
            *risk += later_risk;
            *risk
        })
    }

    /// Calls `each(rows, parts)` for one chunk of `rows` after another, with what each row adds to the baseline.
    #[inline(always)]
    fn for_each_baseline_chunk(
        &self,
        rows: Range<usize>,
        mut each: impl FnMut(Range<usize>, &mut [Baseline]),
    ) {
        let mut parts = [Baseline::default(); CHUNK];
        for start in rows.clone().step_by(CHUNK) {
            let chunk = start..rows.end.min(start + CHUNK);
            let each_row = parts.iter_mut().zip(&self.risks[chunk.clone()]).zip(&self.events[chunk.clone()]);
            vectorize(
                self.simd,
                #[inline(always)]
                || each_row.for_each(|((part, &risk), &events)| *part = Baseline::of_step(risk, events)),
            );
            each(chunk.clone(), &mut parts[..chunk.len()]);
        }
    }
}

/// The number of sorted `labels` before the first whose time the next one shares, if there is such a label.
fn count_untied(labels: &[f32]) -> Option<usize> {
    /// So many pairs are compared without a branch.
    const STEP: usize = 32;
    let is_tied = |(one, next): (&f32, &f32)| one.abs() == next.abs();
    let is_clear = |run: &&[f32]| !run.iter().zip(&run[1..]).fold(false, |any, pair| any | is_tied(pair));
    let skipped = STEP * labels.windows(STEP + 1).step_by(STEP).take_while(is_clear).count();
    let rest = &labels[skipped..];
    Some(skipped + rest.iter().zip(rest.get(1..)?).position(is_tied)?)
}

/// The sums over the rows of one time so far. They are exact, so that the order of those rows does not matter.
struct Tie {
    time: f32,
    hazards: ExactSum,
    events: ExactSum,
}

impl Tie {
    fn new(time: f32) -> Self {
        Self { time, hazards: ExactSum::default(), events: ExactSum::default() }
    }
}

/// The sums of some consecutive times.
enum Steps<'a> {
    /// A time at which a page begins or ends.
    Boundary(TimeStep),
    /// The risks and the events of the rows between two of those, in order of time. The caller may overwrite the risks.
    Middle(&'a mut [f64], &'a [f64]),
}

/// Scans the pages from the latest to the earliest, and gives `each` the steps in that order. `each_page` sees the rows.
fn scan_steps(
    simd: Simd,
    scan: PageScan<'_>,
    mut each_page: impl FnMut(Rows<'_>),
    mut each: impl FnMut(Steps<'_>),
) -> Result<()> {
    let mut columns = RiskColumns::new(simd);
    let mut later_risk = 0.0;
    let mut open: Option<Tie> = None;
    let close = |tie: Tie, later_risk: &mut f64| {
        *later_risk += tie.hazards.value();
        Steps::Boundary(TimeStep { time: tie.time, risk: *later_risk, events: tie.events.value() })
    };
    scan(true, &mut |rows| {
        each_page(rows);
        let labels = rows.labels(0);
        let [first, middle, last] = ends_and_middle(labels);
        columns.fill(rows);
        let last_time = labels[last.start].abs();
        if let Some(tie) = open.take_if(|tie| tie.time != last_time) {
            each(close(tie, &mut later_risk));
        }
        let tie = open.get_or_insert_with(|| Tie::new(last_time));
        columns.take(last, tie);
        if first.is_empty() {
            return;
        }
        each(close(std::mem::replace(tie, Tie::new(labels[0].abs())), &mut later_risk));
        later_risk = columns.accumulate(labels, middle.clone(), later_risk);
        each(Steps::Middle(&mut columns.risks[middle.clone()], &columns.events[middle]));
        columns.take(first, tie);
    })?;
    open.into_iter().for_each(|tie| each(close(tie, &mut later_risk)));
    Ok(())
}

/// A time at which a page begins or ends.
#[derive(Debug)]
struct Boundary {
    step: TimeStep,
    /// The baseline up to and including this time.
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
    pub fn new(simd: Simd, scan: PageScan<'_>) -> Result<Self> {
        let mut boundaries = Vec::new();
        let keep_boundary = |steps: Steps<'_>| {
            if let Steps::Boundary(step) = steps {
                boundaries.push(Boundary { step, baseline: Baseline::default() });
            }
        };
        scan_steps(simd, scan, |_| (), keep_boundary)?;
        boundaries.reverse();
        let mut sets = Self { boundaries };

        let mut columns = RiskColumns::new(simd);
        let mut baseline = Baseline::default();
        let mut done = 0;
        // A time that spans several pages counts once.
        let mut reach = |sets: &mut Self, label: f32, baseline: &mut Baseline| {
            let end = sets.boundary_index(label) + 1;
            for boundary in &mut sets.boundaries[done..end] {
                *baseline = baseline.plus(Baseline::of_step(boundary.step.risk, boundary.step.events));
                boundary.baseline = *baseline;
            }
            done = end;
        };
        scan(false, &mut |rows| {
            let labels = rows.labels(0);
            reach(&mut sets, labels[0], &mut baseline);
            let middle = sets.sum_middle(rows, &mut columns);
            columns.for_each_baseline_chunk(middle, |_, parts| {
                baseline = parts.iter().copied().fold(baseline, Baseline::plus);
            });
            reach(&mut sets, labels[labels.len() - 1], &mut baseline);
        })?;
        Ok(sets)
    }

    fn boundary_index(&self, label: f32) -> usize {
        self.boundaries.partition_point(|boundary| boundary.step.time < label.abs())
    }

    /// Fills `columns` with the sums of the rows between a page's first time and its last, and returns those rows.
    fn sum_middle(&self, rows: Rows<'_>, columns: &mut RiskColumns) -> Range<usize> {
        let labels = rows.labels(0);
        let [_, middle, last] = ends_and_middle(labels);
        columns.fill(rows);
        columns.accumulate(
            labels,
            middle.clone(),
            self.boundaries[self.boundary_index(labels[last.start])].step.risk,
        );
        middle
    }

    /// Computes the gradients of one page.
    pub fn gradients(&self, simd: Simd, rows: Rows<'_>, out: &mut [Gradient]) {
        let labels = rows.labels(0);
        let [first, _, last] = ends_and_middle(labels);
        let baseline_at = |row: usize| self.boundaries[self.boundary_index(labels[row])].baseline;
        for end in [first, last] {
            let baselines = [baseline_at(end.start); CHUNK];
            for (start, out) in end.clone().step_by(CHUNK).zip(out[end].chunks_mut(CHUNK)) {
                fill_gradients(simd, rows, start, &baselines, out);
            }
        }
        let mut columns = RiskColumns::new(simd);
        let middle = self.sum_middle(rows, &mut columns);
        let mut baseline = baseline_at(0);
        columns.for_each_baseline_chunk(middle, |chunk, parts| {
            baseline = parts.iter_mut().fold(baseline, |before, part| {
                *part = before.plus(*part);
                *part
            });
            fill_gradients(simd, rows, chunk.start, parts, &mut out[chunk]);
        });
    }
}

/// Computes the gradients of up to a [`CHUNK`] of rows from `start` on, given the baseline of each.
fn fill_gradients(simd: Simd, rows: Rows<'_>, start: usize, baselines: &[Baseline], out: &mut [Gradient]) {
    let weights = rows.targets.weights.map_or(&[1.0; CHUNK][..], |weights| &weights[start..]);
    let inputs = rows.margins[start..].iter().zip(&rows.labels(0)[start..]).zip(weights);
    vectorize(
        simd,
        #[inline(always)]
        || {
            for ((out, baseline), ((&margin, &label), &weight)) in out.iter_mut().zip(baselines).zip(inputs) {
                let (hazard, weight) = (exp(margin.into()), f64::from(weight));
                let expected_events = hazard * baseline.hazard;
                let g = expected_events - f64::from(label > 0.0);
                // A row whose weight is above 1 gets the hessian of that many copies of itself.
                let h = (expected_events - weight.min(1.0) * hazard * hazard * baseline.squares).max(0.0);
                *out = Gradient { g: (weight * g) as f32, h: (weight * h) as f32 };
            }
        },
    );
}

/// The negative partial log likelihood: the weighted mean, over events, of `-ln(hazard / risk)`.
pub(crate) fn cox_loss(simd: Simd, scan: PageScan<'_>) -> Result<f64> {
    let mut event_margins = ExactSum::default();
    let add_margins = |rows: Rows<'_>| {
        let (labels, weights) = (rows.labels(0), rows.targets.weights);
        event_margins.add_chunks(simd, rows.count(), |start, out| {
            for ((out, &margin), &label) in out.iter_mut().zip(&rows.margins[start..]).zip(&labels[start..]) {
                *out = std::hint::select_unpredictable(label > 0.0, margin, 0.0).into();
            }
            for (out, &weight) in out.iter_mut().zip(weights.map_or(&[][..], |weights| &weights[start..])) {
                *out *= f64::from(weight);
            }
        });
    };
    let (mut log_risks, mut total_events) = (0.0, 0.0);
    let mut add = |risks: &mut [f64], events: &[f64]| {
        let each_step = risks.iter_mut().zip(events);
        vectorize(
            simd,
            #[inline(always)]
            || each_step.for_each(|(risk, events)| *risk = events * ln(*risk)),
        );
        let add_step = |(logs, all): (f64, f64), (log, events)| (logs + log, all + events);
        (log_risks, total_events) = risks.iter().zip(events).rfold((log_risks, total_events), add_step);
    };
    scan_steps(simd, scan, add_margins, |steps| match steps {
        Steps::Boundary(TimeStep { risk, events, .. }) => add(&mut [risk], &[events]),
        Steps::Middle(risks, events) => add(risks, events),
    })?;
    Ok((log_risks - event_margins.value()) / total_events)
}

#[cfg(test)]
mod tests {
    use super::count_untied;

    #[test]
    fn a_tie_is_found_wherever_it_lies() {
        for len in 0..100 {
            let times = Vec::from_iter((1..=len).map(|time| time as f32));
            assert_eq!(count_untied(&times), None);
            for second in 1..len {
                let mut labels = times.clone();
                labels[second] = -labels[second - 1];
                assert_eq!(count_untied(&labels), Some(second - 1));
            }
        }
    }
}
