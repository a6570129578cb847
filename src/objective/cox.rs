//! Cox's proportional hazards, on rows in order of time.
//!
//! A label is a time; at or below zero, it is censored at its size. An event's risk set is the rows
//! whose time is at least its own. Sums run through the rows in order, so pages cannot change them.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::math::{exp, ln};

use crate::{Result, Rows};

/// Gives its second argument each page in order, or with `true` in reverse.
pub(crate) type Scan<'a> = &'a mut dyn FnMut(bool, &mut dyn FnMut(Rows<'_>)) -> Result<()>;

/// The sums as they stand before a page's first row.
#[derive(Clone, Copy, Debug, Default)]
struct Carry {
    /// The hazards of all the later pages.
    later: f64,
    /// The last row's time, and the hazard of its risk set.
    last: Option<(f32, f64)>,
    /// Over the events so far, of one over that hazard and of its square.
    inverses: [f64; 2],
}

/// What each page needs to find its gradients alone, by its first row.
#[derive(Debug)]
pub(crate) struct RiskSets(Vec<(u64, Carry)>);

impl RiskSets {
    pub fn new(scan: Scan<'_>) -> Result<Self> {
        let (mut pages, mut later) = (Vec::new(), 0.0);
        scan(true, &mut |rows| {
            pages.push((rows.first_row, Carry { later, ..Carry::default() }));
            later = rows.margins.iter().rfold(later, |sum, &margin| sum + exp(margin.into()));
        })?;
        pages.reverse();
        let (mut running, mut next) = (Carry::default(), pages.iter_mut());
        scan(false, &mut |rows| {
            let Some((_, carry)) = next.next() else { return };
            *carry = Carry { later: carry.later, ..running };
            running = carry.walk(rows, |_, _| {});
        })?;
        Ok(Self(pages))
    }

    pub fn gradients(&self, rows: Rows<'_>, out: &mut [Gradient]) {
        let (_, carry) = self.0[self.0.partition_point(|&(first_row, _)| first_row < rows.first_row)];
        carry.walk(rows, |row, [g, h]| {
            let weight = f64::from(rows.weight(row));
            out[row] = Gradient { g: (g * weight) as f32, h: (h * weight) as f32 };
        });
    }
}

impl Carry {
    /// Gives `each` every row's derivatives, and returns the sums after the last.
    fn walk(mut self, rows: Rows<'_>, mut each: impl FnMut(usize, [f64; 2])) -> Self {
        let mut hazards: Vec<[f64; 2]> =
            rows.margins.iter().map(|&margin| [exp(margin.into()), 0.0]).collect();
        hazards.iter_mut().rfold(self.later, |later, [own, from_here]| {
            *from_here = later + *own;
            *from_here
        });
        for (row, (&[own, from_here], &label)) in hazards.iter().zip(rows.labels(0)).enumerate() {
            let risk = self.last.filter(|&(time, _)| time == label.abs()).map_or(from_here, |(_, risk)| risk);
            self.last = Some((label.abs(), risk));
            if label > 0.0 {
                self.inverses = [self.inverses[0] + 1.0 / risk, self.inverses[1] + 1.0 / (risk * risk)];
            }
            let expected = own * self.inverses[0];
            each(
                row,
                [expected - f64::from(label > 0.0), (expected - own * own * self.inverses[1]).max(0.0)],
            );
        }
        self
    }
}

/// The mean over events of the negative logarithm of their share of their risk sets.
pub(crate) fn cox_loss(scan: Scan<'_>) -> Result<f64> {
    // An event's risk set is whole only once the rows of its time have all been seen.
    let (mut risk, mut time, mut waiting, mut events, mut loss) = (0.0, f32::NAN, 0.0, 0.0, 0.0);
    let settled = |waiting: f64, risk| if waiting > 0.0 { waiting * ln(risk) } else { 0.0 };
    scan(true, &mut |rows| {
        for (&margin, &label) in rows.margins.iter().zip(rows.labels(0)).rev() {
            if std::mem::replace(&mut time, label.abs()) != label.abs() {
                loss += settled(std::mem::take(&mut waiting), risk);
            }
            risk += exp(margin.into());
            if label > 0.0 {
                (waiting, events, loss) = (waiting + 1.0, events + 1.0, loss - f64::from(margin));
            }
        }
    })?;
    Ok((loss + settled(waiting, risk)) / events)
}
