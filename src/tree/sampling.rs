//! Row sampling. A row that is left out gets a gradient of zero, and so adds to no sum.
//!
//! Each draw is keyed by the round, the parallel tree and the row's number. A grouped row uses its mark instead of its
//! number (see [`draw_key`]). All the outputs of a round share the same draws.

use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::math::{from_ordered_bits, ordered_bits};
use arrowwood_kernels::{Simd, vectorize};

use crate::Params;
use crate::base::buckets::Buckets;
use crate::base::random::{Purpose, RandomStream};
use crate::base::targets::draw_key;
use crate::params::SamplingMethod;

/// The weight of the squared hessian in a row's gradient size, as in XGBoost's gradient-based sampling.
const HESSIAN_WEIGHT: f64 = 0.1;

/// Draws each tree's sample of rows, uniformly or by the size of their gradients.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowSampler {
    /// The expected share of the rows in each sample, which is `subsample`.
    pub share: f32,
    by_gradient: bool,
    /// The number of trees for each output, which is `num_parallel_tree`.
    pub parallel: usize,
    draws: RandomStream,
}

/// A count of rows by the size of their gradients.
pub(crate) type GradientSizes = Buckets<u64>;

impl RowSampler {
    /// The number of buckets in a [`GradientSizes`].
    pub const SIZES_CAPACITY: usize = 4096;

    pub fn new(params: &Params) -> Self {
        let by_gradient = params.sampling_method == SamplingMethod::GradientBased && params.subsample < 1.0;
        Self {
            share: params.subsample,
            by_gradient,
            parallel: params.num_parallel_tree,
            draws: RandomStream::new(params.seed, Purpose::Rows),
        }
    }

    /// A count that has no rows yet.
    pub fn no_sizes() -> GradientSizes {
        GradientSizes::new(Self::SIZES_CAPACITY)
    }

    /// Adds up the threads' counts, and empties them.
    pub fn take_sizes<'a>(counts: impl Iterator<Item = &'a mut GradientSizes>) -> GradientSizes {
        let mut all = Self::no_sizes();
        for count in counts {
            all.merge(&std::mem::replace(count, Self::no_sizes()));
        }
        all
    }

    /// The random stream of a round. Each parallel tree uses a child of this stream.
    pub fn draws(&self, round: usize) -> RandomStream {
        self.draws.child(round as u64)
    }

    /// The share of rows that at least one tree of a round is expected to use.
    pub fn share_used(&self) -> f64 {
        1.0 - (1.0 - f64::from(self.share)).powi(self.parallel as i32)
    }

    /// Whether sampling must wait for a [`threshold`](Self::threshold) from all the rows.
    pub fn needs_threshold(&self) -> bool {
        self.by_gradient
    }

    /// The size of each row's gradient over all outputs. `gradients` has one lane after another, and only the lane of each
    /// output's first tree is read.
    fn sizes(&self, gradients: &[Gradient], rows: usize) -> Vec<f32> {
        let mut squares = vec![0.0; rows];
        for output in gradients.chunks_exact(rows).step_by(self.parallel) {
            for (square, &Gradient { g, h }) in squares.iter_mut().zip(output) {
                *square += f64::from(g) * f64::from(g) + HESSIAN_WEIGHT * f64::from(h) * f64::from(h);
            }
        }
        squares.into_iter().map(|square: f64| (square.sqrt() as f32).min(f32::MAX)).collect()
    }

    /// Adds the rows of a page to `sizes`.
    pub fn count_sizes(&self, gradients: &[Gradient], rows: usize, sizes: &mut GradientSizes) {
        sizes.extend(self.sizes(gradients, rows).into_iter().map(|size| (ordered_bits(size), 1)));
    }

    /// The size from which a row is always kept, such that the expected sample is the share asked for.
    pub fn threshold(&self, sizes: &GradientSizes) -> f32 {
        let buckets = sizes.sorted();
        // As the threshold rises, `certain` counts the rows above it, and `below` sums the sizes of the others.
        let mut certain = buckets.iter().map(|bucket| bucket.weight).sum::<u64>() as f64;
        let wanted = (certain * f64::from(self.share)).floor();
        let mut below = 0.0;
        for bucket in &buckets {
            let size =
                (f64::from(from_ordered_bits(bucket.min)) + f64::from(from_ordered_bits(bucket.max))) / 2.0;
            // With the threshold at this size, the sample would be `certain + below / size`.
            if certain < wanted && below <= size * (wanted - certain) {
                break;
            }
            certain -= bucket.weight as f64;
            below += size * bucket.weight as f64;
        }
        if wanted > certain {
            ((below / (wanted - certain)) as f32).max(f32::MIN_POSITIVE)
        } else {
            f32::INFINITY
        }
    }

    /// Fills every tree's gradients from those of its output's first tree, and samples them.
    pub fn apply(
        &self,
        simd: Simd,
        round: usize,
        threshold: f32,
        (first_row, marks): (u64, Option<&[f32]>),
        gradients: &mut [Gradient],
        rows: usize,
    ) {
        let sizes = self.by_gradient.then(|| self.sizes(gradients, rows));
        for output in gradients.chunks_exact_mut(rows * self.parallel) {
            for tree in 1..self.parallel {
                output.copy_within(..rows, tree * rows);
            }
        }
        for tree in (0..self.parallel).filter(|_| self.share < 1.0) {
            let draws = self.draws(round).child(tree as u64);
            let mut factors = vec![0.0; rows];
            vectorize(
                simd,
                #[inline(always)]
                || {
                    let uniform = |row: usize| {
                        draws.uniform(marks.map_or(first_row + row as u64, |marks| draw_key(marks[row])))
                    };
                    let Some(sizes) = &sizes else {
                        for (row, factor) in factors.iter_mut().enumerate() {
                            *factor = f32::from(uniform(row) < f64::from(self.share));
                        }
                        return;
                    };
                    // Gradient-based sampling divides by the chance of being kept, so that sums stay unbiased.
                    for (row, (factor, size)) in factors.iter_mut().zip(sizes).enumerate() {
                        let chance = (size / threshold).min(1.0);
                        *factor = std::hint::select_unpredictable(
                            uniform(row) < f64::from(chance),
                            1.0 / chance,
                            0.0,
                        );
                    }
                },
            );
            for lane in gradients.chunks_exact_mut(rows).skip(tree).step_by(self.parallel) {
                for (gradient, factor) in lane.iter_mut().zip(&factors) {
                    *gradient = Gradient { g: gradient.g * factor, h: gradient.h * factor };
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_by_gradient_has_the_size_asked_for_and_no_bias() {
        const ROWS: usize = 200_000;
        let params = Params::new()
            .with("subsample", 0.2)
            .and_then(|params| params.with("sampling_method", "gradient_based"));
        let (sampler, mut sizes) = (RowSampler::new(&params.unwrap()), RowSampler::no_sizes());
        let all: Vec<_> = (0..ROWS)
            .map(|row| Gradient { g: ((row % 9973) as f32 / 9973.0).powi(9) * 50.0, h: 1.0 })
            .collect();
        sampler.count_sizes(&all, ROWS, &mut sizes);
        let mut sample = all.clone();
        sampler.apply(Simd::detect(), 0, sampler.threshold(&sizes), (0, None), &mut sample, ROWS);
        let kept = sample.iter().filter(|row| row.h > 0.0).count();
        assert!(kept.abs_diff(ROWS / 5) < 500, "{kept}");
        let total = |rows: &[Gradient]| rows.iter().map(|row| f64::from(row.g)).sum::<f64>();
        assert!((total(&sample) / total(&all) - 1.0).abs() < 0.01);
        assert!(all.iter().zip(&sample).all(|(before, after)| before.g < 25.0 || before == after));
    }
}
