//! Link functions, gradients and losses of the most common objectives.
//!
//! Each kernel applies one branch-free expression to every row. That expression, named `*_of`, is also its
//! scalar twin. With several outputs, a slice holds all rows of the first output, then all rows of the second,
//! and so on.

use crate::histogram::Gradient;
use crate::math::{exp, greater, ln, sigmoid};

/// The lower limit of probabilities and hessians, which keeps logarithms and divisions finite.
const TINY: f32 = 1e-16;

multiversion! {
    /// Turns margins into probabilities, in place.
    pub fn logistic(values: &mut [f32]) {
        for value in values {
            *value = sigmoid(*value);
        }
    }
}

multiversion! {
    /// Turns logarithms into the values themselves, in place.
    pub fn exponential(values: &mut [f32]) {
        for value in values {
            *value = exp((*value).into()) as f32;
        }
    }
}

multiversion! {
    /// Turns the margins of `classes` classes into probabilities, in place.
    pub fn softmax(values: &mut [f32], classes: usize) {
        const CHUNK: usize = 256;
        let rows = values.len() / classes;
        for start in (0..rows).step_by(CHUNK) {
            let range = start..rows.min(start + CHUNK);
            let mut max = [f32::NEG_INFINITY; CHUNK];
            let mut sum = [0f64; CHUNK];
            for class in values.chunks_exact(rows) {
                for (max, &value) in max.iter_mut().zip(&class[range.clone()]) {
                    *max = greater(value, *max);
                }
            }
            for class in values.chunks_exact_mut(rows) {
                for ((value, max), sum) in class[range.clone()].iter_mut().zip(&max).zip(&mut sum) {
                    *value = exp(f64::from(*value - max)) as f32;
                    *sum += f64::from(*value);
                }
            }
            for class in values.chunks_exact_mut(rows) {
                for (value, &sum) in class[range.clone()].iter_mut().zip(&sum) {
                    *value /= sum as f32;
                }
            }
        }
    }
}

/// The scalar twin of [`softmax`], for the classes of one row.
pub fn softmax_of(row: &mut [f32]) {
    let max = row.iter().fold(f32::NEG_INFINITY, |max, &value| greater(value, max));
    for value in row.iter_mut() {
        *value = exp(f64::from(*value - max)) as f32;
    }
    let sum = row.iter().fold(0.0, |sum, &value| sum + f64::from(value));
    for value in row {
        *value /= sum as f32;
    }
}

/// A loss whose gradient these kernels can compute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Derivative {
    /// Squared error.
    Squared,
    /// Log loss. The value is `scale_pos_weight`, which multiplies the weight of rows labelled 1.
    Logistic(f32),
    /// Cross entropy. The value is the index of the class whose gradient is computed.
    Softmax(f32),
}

/// The scalar twin of [`gradients`]. Returns the derivatives with respect to the margin, for a row whose
/// prediction is `p`.
#[inline(always)]
pub fn gradient_of(loss: Derivative, p: f32, label: f32, weight: f32) -> Gradient {
    let scaled_weight = |factor: f32| weight * if label == 1.0 { factor } else { 1.0 };
    match loss {
        Derivative::Squared => Gradient { g: (p - label) * weight, h: weight },
        Derivative::Logistic(factor) => Gradient {
            g: trimmed(p - label) * scaled_weight(factor),
            h: trimmed(greater(p * (1.0 - p), TINY)) * scaled_weight(factor),
        },
        Derivative::Softmax(class) => Gradient {
            g: trimmed(p - if label == class { 1.0 } else { 0.0 }) * weight,
            h: greater(trimmed(2.0 * p * (1.0 - p)) * weight, TINY),
        },
    }
}

/// Clears the last three bits of a derivative, so that multiplying it by a whole weight of up to 8 is exact.
/// Such a weight then gives the same sums as that many copies of the row, which scikit-learn's checks expect.
///
/// In a probability those bits are mostly rounding error. In a residual they are not, so squared error keeps
/// them.
#[inline(always)]
fn trimmed(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & !7)
}

/// Applies `f` to each row's prediction, label and weight. Without `weights`, every weight is 1.
#[inline(always)]
fn map_rows<T>(
    p: &[f32],
    labels: &[f32],
    weights: Option<&[f32]>,
    out: &mut [T],
    f: impl Fn(f32, f32, f32) -> T,
) {
    assert!(p.len() == out.len() && labels.len() == out.len());
    let rows = out.iter_mut().zip(p).zip(labels);
    match weights {
        Some(weights) => {
            for (((out, &p), &label), &weight) in rows.zip(&weights[..p.len()]) {
                *out = f(p, label, weight);
            }
        }
        None => {
            for ((out, &p), &label) in rows {
                *out = f(p, label, 1.0);
            }
        }
    }
}

/// Calls `map_rows` separately for each variant of a loss, so that the `match` is outside the loop.
macro_rules! map_rows_by_variant {
    ($of:ident($loss:ident), $p:ident, $labels:ident, $weights:ident, $out:ident; $($enum:ident::$variant:ident $(($field:ident))?),*) => {
        match $loss {
            $($enum::$variant $(($field))? => map_rows($p, $labels, $weights, $out,
                #[inline(always)] |p, label, weight| $of($enum::$variant $(($field))?, p, label, weight)),)*
        }
    };
}

multiversion! {
    /// Computes the gradient of each row from its prediction.
    pub fn gradients(loss: Derivative, p: &[f32], labels: &[f32], weights: Option<&[f32]>, out: &mut [Gradient]) {
        map_rows_by_variant!(gradient_of(loss), p, labels, weights, out;
            Derivative::Squared, Derivative::Logistic(x), Derivative::Softmax(x));
    }
}

/// Packs the gradient of a row of weight 1 into one float, from which [`unpacked`] recovers it.
///
/// For squared error the float is the residual. Otherwise it is the probability, with the label in its sign, so
/// under [`Derivative::Logistic`] labels must be 0 or 1.
#[inline(always)]
pub fn packed(loss: Derivative, p: f32, label: f32) -> f32 {
    match loss {
        Derivative::Squared => p - label,
        Derivative::Logistic(_) if label == 1.0 => -p,
        Derivative::Softmax(class) if label == class => -p,
        _ => p,
    }
}

/// The scalar twin of [`unpack`].
#[inline(always)]
pub fn unpacked(loss: Derivative, packed: f32) -> Gradient {
    let label = f32::from(packed.is_sign_negative());
    match loss {
        Derivative::Squared => Gradient { g: packed, h: 1.0 },
        Derivative::Logistic(_) => gradient_of(loss, packed.abs(), label, 1.0),
        Derivative::Softmax(_) => gradient_of(Derivative::Softmax(1.0), packed.abs(), label, 1.0),
    }
}

multiversion! {
    /// Recovers the gradients of rows that were [`packed`].
    pub fn unpack(loss: Derivative, packed: &[f32], out: &mut [Gradient]) {
        // The labels are ignored, so any slice of the right length will do.
        let labels = packed;
        let weights = None;
        #[inline(always)]
        fn of(loss: Derivative, packed: f32, _: f32, _: f32) -> Gradient {
            unpacked(loss, packed)
        }
        map_rows_by_variant!(of(loss), packed, labels, weights, out;
            Derivative::Squared, Derivative::Logistic(x), Derivative::Softmax(x));
    }
}

/// A loss that a metric averages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The squared difference.
    Squared,
    /// The log loss of a probability.
    Log,
    /// The negative logarithm of the prediction, whatever the label.
    NegativeLog,
    /// The error of binary classification, where a prediction above this threshold means class 1.
    Error(f32),
    /// 1 if the prediction differs from the label, and otherwise 0.
    Mismatch,
}

#[inline(always)]
fn negative_log(probability: f64) -> f64 {
    -ln(greater(probability, TINY.into()))
}

/// The scalar twin of [`losses`].
#[inline(always)]
pub fn loss_of(loss: Loss, p: f32, label: f32, weight: f32) -> f64 {
    let y = f64::from(label);
    let loss = match loss {
        Loss::Squared => (f64::from(p) - y) * (f64::from(p) - y),
        Loss::Log => y * negative_log(p.into()) + (1.0 - y) * negative_log(1.0 - f64::from(p)),
        Loss::NegativeLog => negative_log(p.into()),
        Loss::Error(threshold) if p > threshold => 1.0 - y,
        Loss::Error(_) => y,
        Loss::Mismatch => f64::from(p != label),
    };
    loss * f64::from(weight)
}

multiversion! {
    /// Computes the weighted loss of each row.
    pub fn losses(loss: Loss, p: &[f32], labels: &[f32], weights: Option<&[f32]>, out: &mut [f64]) {
        // With labels of 0 and 1, one of log loss's two logarithms is multiplied by zero, so only the other is
        // computed.
        if loss == Loss::Log && labels.iter().fold(true, |all, &y| all & ((y == 0.0) | (y == 1.0))) {
            return map_rows(p, labels, weights, out, #[inline(always)] |p, label, weight| {
                negative_log(if label == 1.0 { p.into() } else { 1.0 - f64::from(p) }) * f64::from(weight)
            });
        }
        map_rows_by_variant!(loss_of(loss), p, labels, weights, out;
            Loss::Squared, Loss::Log, Loss::NegativeLog, Loss::Error(x), Loss::Mismatch);
    }
}
