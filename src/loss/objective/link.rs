//! Links: the transforms between margins and predictions.

use arrowwood_kernels::{Simd, loss, math};

/// The smallest difference between two neighbouring expectiles of a row.
pub(crate) const MIN_EXPECTILE_GAP: f32 = 1e-6;

/// A `base_score` that is a probability is kept this far from 0 and 1, so that its log odds are finite.
const MIN_BASE_PROBABILITY: f32 = 1e-6;

/// How margins become predictions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Link {
    Identity,
    Logistic,
    Exponential,
    /// A margin above zero becomes 1, and any other becomes 0.
    Step,
    Softmax,
    /// A row's outputs are sorted, so that quantiles never cross.
    Sorted,
    /// Each output after the first is a positive step above the one before, so that expectiles never cross.
    Cumulative,
}

impl Link {
    /// Turns margins into predictions in place. `values` holds all the rows of one output, and then of the next.
    pub(super) fn apply(self, simd: Simd, values: &mut [f32], outputs: usize) {
        match self {
            Self::Identity => {}
            Self::Logistic => loss::logistic(simd, values),
            Self::Softmax => loss::softmax(simd, values, outputs),
            Self::Exponential => loss::exponential(simd, values),
            Self::Step => {
                for value in values {
                    *value = f32::from(*value > 0.0);
                }
            }
            Self::Sorted => sort_each_row(values, outputs),
            Self::Cumulative => {
                let rows = values.len() / outputs;
                for at in rows..values.len() {
                    values[at] = values[at - rows] + MIN_EXPECTILE_GAP + softplus(values[at]);
                }
            }
        }
    }

    /// The margin of one output, given the `base_score` of every output.
    pub(super) fn base_margin(self, scores: &[f32], output: usize) -> f32 {
        let score = scores[output];
        match self {
            Self::Logistic => {
                let probability = score.clamp(MIN_BASE_PROBABILITY, 1.0 - MIN_BASE_PROBABILITY);
                -math::ln((1.0 / probability - 1.0).into()) as f32
            }
            Self::Exponential => math::ln(score.max(f32::MIN_POSITIVE).into()) as f32,
            Self::Cumulative if output > 0 => {
                let step = (score - scores[output - 1] - MIN_EXPECTILE_GAP).max(MIN_EXPECTILE_GAP);
                inverse_softplus(step.into()) as f32
            }
            // A model file holds the other links' intercepts as margins already.
            _ => score,
        }
    }
}

fn sort_each_row(values: &mut [f32], outputs: usize) {
    let rows = values.len() / outputs;
    if outputs == 1 {
        return;
    }
    // The scorer of single rows promises not to allocate.
    if rows == 1 {
        return values.sort_unstable_by(f32::total_cmp);
    }
    let mut sorted = Vec::with_capacity(outputs);
    for row in 0..rows {
        // Quantiles seldom cross.
        if (1..outputs).all(|output| values[(output - 1) * rows + row] < values[output * rows + row]) {
            continue;
        }
        sorted.extend(values[row..].iter().step_by(rows));
        sorted.sort_unstable_by(f32::total_cmp);
        for (value, next) in values[row..].iter_mut().step_by(rows).zip(sorted.drain(..)) {
            *value = next;
        }
    }
}

fn softplus(x: f32) -> f32 {
    (f64::from(x.max(0.0)) + math::ln(1.0 + math::exp(-f64::from(x.abs())))) as f32
}

fn inverse_softplus(y: f64) -> f64 {
    y + math::ln(1.0 - math::exp(-y))
}

#[cfg(feature = "cuda")]
impl From<Link> for arrowwood_kernels::cuda::arguments::Link {
    fn from(link: Link) -> Self {
        match link {
            Link::Identity => Self::Identity,
            Link::Logistic => Self::Logistic,
            Link::Exponential => Self::Exponential,
            Link::Step => Self::Step,
            Link::Softmax => Self::Softmax,
            Link::Sorted => Self::Sorted,
            Link::Cumulative => Self::Cumulative,
        }
    }
}
