//! The statistics of the training labels that are needed before the first round.
//!
//! Each is an exact sum over the rows of all the workers. A sum costs one pass over the pages' labels and weights, and
//! reads no bin indices.

use arrowwood_kernels::histogram::{Gradient, add_magnitudes};
use arrowwood_kernels::math::{from_ordered_bits, ordered_bits};
use arrowwood_kernels::sum::ExactSum;

use crate::Result;
use crate::base::MIB;
use crate::base::targets::Targets;
use crate::loss::objective::{LearningTask, Safeguard, ScoredRows};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::stages::pages::Page;

/// Computes sums, means and order statistics of the labels in some pages.
pub(super) struct LabelSums<'a> {
    pub context: &'a Context,
    pub task: &'a LearningTask,
    pub pages: &'a [Page],
}

impl LabelSums<'_> {
    pub fn total_weight(&self) -> Result<f64> {
        Ok(self.sums(&[], 1, |rows, sums| rows.add_weights_to(self.context.simd, &mut sums[0]))?[0])
    }

    /// For each output, the sums of the absolute gradients and of the hessians in the first round, in which every row
    /// has these `margins`.
    pub fn magnitudes(&self, margins: &[f32], safeguards: &[Safeguard]) -> Result<Vec<[f64; 2]>> {
        let task = self.task;
        let simd = self.context.simd;
        let spreads = if task.needs_spread() {
            let sums =
                self.sums(margins, task.spread_sums(), |rows, sums| task.add_spread(simd, rows, sums))?;
            task.spreads(&sums, 0.0, safeguards)
        } else {
            vec![1.0; task.outputs]
        };
        let sums = self.sums(margins, 2 * task.outputs, |rows, sums| {
            let mut gradients = vec![Gradient::default(); rows.count];
            for (output, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                task.gradients(simd, rows, output, spreads[output], &mut gradients);
                add_magnitudes(simd, &gradients, sums);
            }
        })?;
        Ok(sums.as_chunks().0.to_vec())
    }

    /// The safeguards of each output, given the intercepts as margins.
    pub fn safeguards(&self, margins: &[f32]) -> Result<Vec<Safeguard>> {
        let outputs = self.task.outputs;
        let powers = match self.task.label_powers() {
            Some(powers) => self.means_of(|rows, output, row| powers(rows.label(output, row)))?,
            None => vec![[0.0; 2]; outputs],
        };
        let spreads =
            if self.task.needs_spread() { self.label_spreads(margins)? } else { vec![0.0; outputs] };
        Ok((0..outputs).map(|output| self.task.safeguard(output, powers[output], spreads[output])).collect())
    }

    /// The [label spread](Safeguard::label_spread) of each output, given the intercepts as margins.
    fn label_spreads(&self, margins: &[f32]) -> Result<Vec<f64>> {
        let total = self.total_weight()?;
        let differing_shares = self.means(|output, label| (label != f64::from(margins[output])).into())?;
        // Three quarters of the labels that differ from the intercept lie above the lower quartile.
        let ranks = differing_shares.into_iter().map(|share| total * (1.0 - 0.75 * share));
        self.select_by(ranks.enumerate().collect(), |output, label| (label - margins[output]).abs())
    }

    /// The weighted mean of each output's label.
    pub fn label_means(&self) -> Result<Vec<f64>> {
        self.means(|_, label| label)
    }

    /// For each output, the weighted mean of `term(output, label)`.
    pub fn means(&self, term: impl Fn(usize, f64) -> f64 + Sync) -> Result<Vec<f64>> {
        Ok(self.means_of(|rows, output, row| [term(output, rows.label(output, row))])?.into_flattened())
    }

    /// For each output, the weighted means of the `N` values of `terms(rows, output, row)`.
    pub fn means_of<const N: usize>(
        &self,
        terms: impl Fn(&ScoredRows<'_>, usize, usize) -> [f64; N] + Sync,
    ) -> Result<Vec<[f64; N]>> {
        // An exact sum takes a slice of terms much faster than it takes them one at a time.
        const CHUNK_ROWS: usize = 512;
        let sums = self.sums(&[], 1 + N * self.task.outputs, |rows, sums| {
            rows.add_weights_to(self.context.simd, &mut sums[0]);
            let mut chunks = [[0.0; CHUNK_ROWS]; N];
            for (output, sums) in sums[1..].chunks_exact_mut(N).enumerate() {
                for start in (0..rows.count).step_by(CHUNK_ROWS) {
                    let count = CHUNK_ROWS.min(rows.count - start);
                    for at in 0..count {
                        for (chunk, term) in chunks.iter_mut().zip(terms(&rows, output, start + at)) {
                            chunk[at] = f64::from(rows.weight(start + at)) * term;
                        }
                    }
                    for (sum, chunk) in sums.iter_mut().zip(&mut chunks) {
                        sum.add_all(self.context.simd, &mut chunk[..count]);
                    }
                }
            }
        })?;
        let total_weight = sums[0];
        Ok(sums[1..].as_chunks::<N>().0.iter().map(|sums| sums.map(|sum| sum / total_weight)).collect())
    }

    /// For each `(output, rank)`, the smallest label of that output at which the cumulative weight reaches `rank`.
    pub fn select(&self, ranks: Vec<(usize, f64)>) -> Result<Vec<f64>> {
        self.select_by(ranks, |_, label| label)
    }

    /// Does what [`Self::select`] does, among the values `value(output, label)`.
    ///
    /// This is a radix selection. Each pass weighs the next digit of the values that start with the digits found so far.
    fn select_by(
        &self,
        mut ranks: Vec<(usize, f64)>,
        value: impl Fn(usize, f32) -> f32 + Sync,
    ) -> Result<Vec<f64>> {
        const DIGIT_BITS: u32 = 4;
        const RADIX: usize = 1 << DIGIT_BITS;
        let mut prefixes = vec![0u64; ranks.len()];
        for shift in (0..u32::BITS).step_by(DIGIT_BITS as usize).rev() {
            let weights = self.sums(&[], prefixes.len() * RADIX, |rows, sums| {
                for ((&(output, _), &prefix), sums) in ranks.iter().zip(&prefixes).zip(sums.chunks_mut(RADIX))
                {
                    for (row, &label) in rows.labels_of(output).iter().enumerate() {
                        let leading = u64::from(ordered_bits(value(output, label)) >> shift);
                        if leading >> DIGIT_BITS == prefix {
                            sums[leading as usize % RADIX].add(rows.weight(row).into());
                        }
                    }
                }
            })?;
            for ((prefix, (_, rank)), weights) in
                prefixes.iter_mut().zip(&mut ranks).zip(weights.chunks(RADIX))
            {
                // A rank beyond the total weight selects the largest value.
                let last = weights.iter().rposition(|&weight| weight > 0.0).unwrap_or(0);
                let mut digit = 0;
                while digit < last && (weights[digit] == 0.0 || weights[digit] < *rank) {
                    *rank -= weights[digit];
                    digit += 1;
                }
                *prefix = *prefix << DIGIT_BITS | digit as u64;
            }
        }
        Ok(prefixes.into_iter().map(|bits| from_ordered_bits(bits as u32).into()).collect())
    }

    /// Computes `count` sums in one pass. `add` gets the rows of each page, and every row has the same `margins`.
    /// If there are none, the rows have their base margins in their place.
    fn sums(
        &self,
        margins: &[f32],
        count: usize,
        add: impl Fn(ScoredRows<'_>, &mut [ExactSum]) + Sync,
    ) -> Result<Vec<f64>> {
        let mut predictions = margins.to_vec();
        self.task.transform_for_loss(self.context.simd, &mut predictions);
        let sum_page = |page: &Page| {
            let targets = page.targets.read()?;
            let Targets { labels, weights, base_margins, .. } = page.split_targets(&targets);
            let for_each_row = |values: &[f32]| -> Vec<f32> {
                values.iter().flat_map(|&value| std::iter::repeat_n(value, page.rows)).collect()
            };
            let margins =
                if margins.is_empty() { base_margins.unwrap_or_default() } else { &for_each_row(margins) };
            let predictions = &for_each_row(&predictions);
            let mut sums = vec![ExactSum::default(); count];
            add(ScoredRows { count: page.rows, margins, predictions, labels, weights }, &mut sums);
            Ok(sums)
        };

        let max_page_rows = self.pages.iter().map(|page| page.rows).max().unwrap_or(0);
        // A row has a margin, a prediction and a label for each output. The rest covers its weight and one gradient.
        let row_bytes = 3 * size_of::<f32>() * self.task.outputs + 16;
        let sum_bytes = count * size_of::<ExactSum>();
        let footprint =
            Footprint { fixed: sum_bytes, per_item: sum_bytes + max_page_rows * row_bytes + MIB / 8 };
        let mut totals = vec![ExactSum::default(); count];
        Pipeline::new(self.context, "starting", footprint)?.run(
            self.pages.iter().map(Ok),
            sum_page,
            |sums| {
                for (total, sum) in totals.iter_mut().zip(&sums) {
                    total.merge(sum);
                }
                Ok(())
            },
        )?;
        self.context.communicator().allreduce_values(totals)
    }
}
