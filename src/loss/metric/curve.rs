//! `auc`, `aucpr` and `ams`, in fixed memory.
//!
//! Scores are counted in [`Buckets`], so an area is exact while the distinct scores fit. Beyond that, neighbouring
//! scores count as tied, and the error is bounded by what those ties can hide.

use arrowwood_kernels::math::{self, ordered_bits};

use super::MetricValue;
use crate::Result;
use crate::base::buckets::{Bucket, Buckets};
use crate::base::tally::{Entry, Tally};
use crate::loss::objective::ScoredRows;
use crate::runtime::Communicator;

/// Weights are counted as integers, in units of 2^-48. A 128-bit sum then holds 2^40 rows of weight 2^40.
const UNITS_PER_WEIGHT: f64 = (1u64 << Curves::WEIGHT_FRACTION_BITS) as f64;
const MAX_WEIGHT: f32 = (1u64 << 40) as f32;
/// The outputs share this many buckets, except that each gets at least [`MIN_BUCKETS`].
const TOTAL_BUCKETS: usize = 16_384;
const MIN_BUCKETS: usize = 1024;
/// The workers merge the curves of this many outputs at a time, which bounds the size of a message.
const OUTPUTS_PER_MESSAGE: usize = 16;
/// The definition of the approximate median significance adds this weight to the background.
const AMS_REGULARIZATION: f64 = 10.0;

/// The rows in a range of scores. The weights are in the fixed-point units of [`UNITS_PER_WEIGHT`].
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct ClassWeights {
    pub positive: u128,
    pub negative: u128,
    pub rows: u128,
}

impl ClassWeights {
    pub fn of_row(positive_share: f32, weight: f32) -> Self {
        Self {
            positive: to_units(weight * positive_share),
            negative: to_units(weight * (1.0 - positive_share)),
            rows: 1,
        }
    }
}

impl std::ops::AddAssign for ClassWeights {
    fn add_assign(&mut self, other: Self) {
        self.positive += other.positive;
        self.negative += other.negative;
        self.rows += other.rows;
    }
}

/// Converts a weight to fixed point. A weight above zero never becomes zero.
fn to_units(weight: f32) -> u128 {
    match weight {
        0.0 => 0,
        1.0 => UNITS_PER_WEIGHT as u128,
        _ => ((f64::from(weight) * UNITS_PER_WEIGHT) as u128).max(1),
    }
}

#[derive(Clone, Copy, Debug)]
struct ScoredRow {
    /// The [ordered bits](ordered_bits) of the score.
    key: u32,
    positive_share: f32,
    weight: f32,
}

impl Entry for ScoredRow {
    type Weight = ClassWeights;

    fn key(&self) -> u32 {
        self.key
    }

    fn weight(&self) -> ClassWeights {
        ClassWeights::of_row(self.positive_share, self.weight)
    }
}

/// The distribution of each output's scores among positive and negative rows. With several classes, each class is
/// positive in its own curve and negative in the others.
#[derive(Clone, Debug)]
pub(crate) struct Curves(Vec<Tally<ScoredRow>>);

impl Curves {
    pub const WEIGHT_FRACTION_BITS: usize = 48;

    pub fn buckets_per_output(outputs: usize) -> usize {
        (TOTAL_BUCKETS / outputs.next_power_of_two()).max(MIN_BUCKETS)
    }

    pub fn new(outputs: usize) -> Self {
        Self(vec![Tally::new(Self::buckets_per_output(outputs)); outputs])
    }

    /// The most memory that the curves take, including a sorted copy of one.
    pub fn max_bytes(outputs: usize) -> usize {
        (outputs + 1) * Buckets::<ClassWeights>::max_bytes(Self::buckets_per_output(outputs))
    }

    /// The buckets of each output, for a CUDA device to add its counts to.
    #[cfg(feature = "cuda")]
    pub fn by_output(&mut self) -> impl Iterator<Item = &mut Buckets<ClassWeights>> {
        self.0.iter_mut().map(Tally::counted)
    }

    /// The area under the ROC curve of one output's scores.
    #[cfg(feature = "datafusion")]
    pub fn roc_area(buckets: Buckets<ClassWeights>) -> f64 {
        Self(vec![Tally::Counted(buckets)]).area(roc, false).value
    }

    pub fn of_output(&self, output: usize) -> Self {
        Self(vec![self.0[output].clone()])
    }

    /// Refuses a weight that is too large to count.
    pub fn check_weight(weight: f32) -> Result<()> {
        if weight > MAX_WEIGHT {
            bail!(
                Data,
                "a row has weight {weight:e}, but `auc` and `aucpr` take at most {MAX_WEIGHT:e}; scale the weights down"
            );
        }
        Ok(())
    }

    pub fn add(&mut self, rows: ScoredRows<'_>, is_multiclass: bool) -> Result<()> {
        Self::check_weight(rows.weights.into_iter().flatten().copied().fold(0.0, f32::max))?;
        // A binary margin ranks rows as its probability does, and is as precise near a probability of 1 as near 0.
        let scores = if is_multiclass { rows.predictions } else { rows.margins };
        let scores_by_output = scores.chunks_exact(rows.count.max(1));
        for (output, (buckets, scores)) in self.0.iter_mut().zip(scores_by_output).enumerate() {
            for (row, (&score, &label)) in scores.iter().zip(rows.labels_of(output)).enumerate() {
                let weight = rows.weight(row);
                let positive_share = if is_multiclass { f32::from(label == output as f32) } else { label };
                if weight > 0.0 && !score.is_nan() {
                    buckets.add(ScoredRow { key: ordered_bits(score), positive_share, weight });
                }
            }
        }
        Ok(())
    }

    /// Adds the other workers' rows.
    pub fn allreduce(&mut self, communicator: &Communicator) -> Result<()> {
        if communicator.is_alone() {
            return Ok(());
        }
        for outputs in self.0.chunks_mut(OUTPUTS_PER_MESSAGE) {
            Buckets::allreduce(communicator, outputs.iter_mut().map(Tally::counted).collect())?;
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self) {
        for (buckets, other) in self.0.iter_mut().zip(other.0) {
            buckets.merge(&other);
        }
    }

    /// The approximate median significance of the top `share` of the rows, averaged over the outputs.
    pub fn significance(&self, share: f32) -> MetricValue {
        let sum: f64 = self.0.iter().map(|buckets| significance(buckets, share)).sum();
        MetricValue::exact(sum / self.0.len() as f64)
    }

    /// The mean area under the outputs' curves, or NaN if an output lacks positive or negative rows.
    ///
    /// Each bucket adds a strip, whose width is its share of the positive weight and whose mean height is given by
    /// `height`. With `weigh_classes`, each output counts by its positive weight.
    pub(super) fn area(&self, height: fn(Strip) -> MetricValue, weigh_classes: bool) -> MetricValue {
        let mut value = 0.0;
        let mut error_bound = 0.0;
        let mut total_class_weight = 0.0;
        for buckets in &self.0 {
            let buckets = buckets.sorted();
            let mut total = ClassWeights::default();
            for bucket in &buckets {
                total += bucket.weight;
            }
            if total.positive == 0 || total.negative == 0 {
                return MetricValue::exact(f64::NAN);
            }
            let class_weight = if weigh_classes { total.positive as f64 } else { 1.0 };
            let mut above = ClassWeights::default();
            for &Bucket { min, max, weight: within } in buckets.iter().rev() {
                if within.positive > 0 {
                    let height = height(Strip {
                        positive_above: above.positive as f64,
                        negative_above: above.negative as f64,
                        positive: within.positive as f64,
                        negative: within.negative as f64,
                        total_negative: total.negative as f64,
                    });
                    let width = class_weight * (within.positive as f64 / total.positive as f64);
                    value += height.value * width;
                    // The rows of a bucket with one distinct score really are tied, so its strip is exact.
                    error_bound += if min == max { 0.0 } else { height.error_bound * width };
                }
                above += within;
            }
            total_class_weight += class_weight;
        }
        MetricValue {
            value: (value / total_class_weight).min(1.0),
            error_bound: error_bound / total_class_weight,
        }
    }
}

/// The approximate median significance of the top `share` of one output's rows. If the share selects no rows or all of
/// them, the result is the best over all cutoffs. A bucket that is only partly selected counts in proportion.
fn significance(buckets: &Tally<ScoredRow>, share: f32) -> f64 {
    let buckets = buckets.sorted();
    let total_rows: u128 = buckets.iter().map(|bucket| bucket.weight.rows).sum();
    let selected_rows = (f64::from(share) * total_rows as f64) as u128;
    let has_cutoff = selected_rows > 0 && selected_rows < total_rows;
    let mut remaining_rows = if has_cutoff { selected_rows } else { total_rows };
    let mut signal = 0.0;
    let mut background = AMS_REGULARIZATION;
    let mut current = 0.0;
    let mut best = 0f64;
    for Bucket { weight: ClassWeights { positive, negative, rows }, .. } in buckets.into_iter().rev() {
        let scale = remaining_rows.min(rows) as f64 / rows as f64 / UNITS_PER_WEIGHT;
        signal += scale * positive as f64;
        background += scale * negative as f64;
        remaining_rows = remaining_rows.saturating_sub(rows);
        // `best` lags by one bucket, because selecting every row is not a cutoff.
        best = best.max(current);
        current =
            (2.0 * ((signal + background) * math::ln(1.0 + signal / background) - signal)).max(0.0).sqrt();
    }
    if has_cutoff { current } else { best }
}

/// The weights in and above one bucket that has positive rows.
pub(super) struct Strip {
    positive_above: f64,
    negative_above: f64,
    positive: f64,
    negative: f64,
    total_negative: f64,
}

/// The share of the negative rows that a positive row of the bucket outscores. A tie counts half.
pub(super) fn roc(strip: Strip) -> MetricValue {
    let tied = 0.5 * strip.negative / strip.total_negative;
    MetricValue { value: 1.0 - strip.negative_above / strip.total_negative - tied, error_bound: tied }
}

/// The mean precision over the bucket, if false positives grow linearly with true positives within it.
pub(super) fn precision_recall(strip: Strip) -> MetricValue {
    let Strip { positive_above, negative_above, positive, negative, .. } = strip;
    let above = positive_above + negative_above;
    let within = positive + negative;
    let precision_within = positive / within;
    let mut value = precision_within;
    if above > 0.0 {
        let growth = within / above;
        // For a small growth, 1 + growth would round away what the logarithm needs.
        let mean_inverse = if growth < 1e-5 { 1.0 - growth / 2.0 } else { math::ln(1.0 + growth) / growth };
        value += (positive_above / above - precision_within) * mean_inverse;
    }
    // The precision is highest if the bucket's positive rows all come first, and lowest if they all come last.
    let best = (positive_above + positive) / (above + positive);
    let worst = if above + negative > 0.0 { positive_above / (above + negative) } else { 1.0 };
    MetricValue { value, error_bound: if negative > 0.0 { (best - value).max(value - worst) } else { 0.0 } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::random::{Purpose, RandomStream};

    #[test]
    fn areas_are_within_their_bounds_of_the_exact_ones() {
        let draws = RandomStream::new(0, Purpose::Holdout);
        let scores: Vec<f32> = (0..200_000).map(|row| (draws.uniform(row) * 8.0 - 5.0) as f32).collect();
        let label = |(row, &score)| f32::from(draws.child(1).uniform(row) < math::sigmoid(score).into());
        let labels: Vec<f32> = (0..).zip(&scores).map(label).collect();
        let mut sketched = Curves::new(1);
        let mut exact = Curves(vec![Tally::new(1 << 18)]);
        let rows = ScoredRows {
            count: scores.len(),
            margins: &scores,
            predictions: &scores,
            labels: &labels,
            weights: None,
        };
        sketched.add(rows, false).unwrap();
        exact.add(rows, false).unwrap();
        for height in [roc, precision_recall] {
            let (sketched, exact) = (sketched.area(height, true), exact.area(height, true));
            assert_eq!(exact.error_bound, 0.0);
            assert!(sketched.error_bound > 0.0 && sketched.error_bound < 1e-3, "{sketched:?}");
            assert!((sketched.value - exact.value).abs() <= sketched.error_bound);
        }
    }
}
