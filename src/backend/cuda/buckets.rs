//! Launches the kernel that counts a page's rows in [`Buckets`]: by score for the curve metrics, and by the size of
//! the gradient for sampling.

use std::ops::AddAssign;

use arrowwood_kernels::cuda::Ptr;
use arrowwood_kernels::cuda::arguments::{
    BucketTotals, CountBuckets, Counted, CountedBucket, Page, Task, WEIGHT_FRACTION_BITS,
};

use super::ComputeQueue;
use crate::Result;
use crate::backend::Learner;
use crate::base::buckets::{Bucket, Buckets};
use crate::loss::metric::{ClassWeights, Curves};
use crate::tree::sampling::{GradientSizes, RowSampler};

const _: () = assert!(WEIGHT_FRACTION_BITS == Curves::WEIGHT_FRACTION_BITS);

/// The launcher of the kernel, with its table on the device.
pub(super) struct BucketCounter {
    pub queue: ComputeQueue,
    /// The totals come first, and take the place of one bucket.
    pub table: Ptr<CountedBucket>,
    pub task: Task,
    /// `num_parallel_tree`.
    pub parallel: u32,
}

/// The values to count.
#[derive(Clone, Copy)]
struct Values {
    page: Page,
    counted: Counted,
    scores: Ptr<f32>,
    output: u32,
}

impl BucketCounter {
    /// The size of the table, which is 0 for a job that counts nothing.
    pub fn table_bytes(Learner { task, metrics, sampler, .. }: &Learner<'_>) -> usize {
        let has_curves = metrics.iter().any(|metric| metric.is_curve());
        let for_curves = has_curves.then(|| Curves::buckets_per_output(task.outputs));
        let for_sizes = sampler.needs_threshold().then_some(RowSampler::SIZES_CAPACITY);
        for_curves.max(for_sizes).map_or(0, Self::bytes_for)
    }

    /// The table is at most half full, like that of [`Buckets`].
    fn bytes_for(capacity: usize) -> usize {
        (1 + 2 * capacity) * size_of::<CountedBucket>()
    }

    /// Adds the rows of a page to `curves`. `probabilities` are those of the classes, if there are more than two.
    pub fn add_scores(&self, page: Page, probabilities: Option<Ptr<f32>>, curves: &mut Curves) -> Result<()> {
        let counted = if probabilities.is_some() { Counted::ClassScores } else { Counted::Scores };
        let scores = probabilities.unwrap_or(page.margins);
        let join = |low: u64, middle: u64, high: u64| {
            u128::from(low) + (u128::from(middle) << 32) + (u128::from(high) << 64)
        };
        for (output, buckets) in (0..).zip(curves.by_output()) {
            self.count(Values { page, counted, scores, output }, buckets, |bucket| ClassWeights {
                positive: join(bucket.positive_low, bucket.positive_middle, bucket.positive_high),
                negative: join(bucket.negative_low, bucket.negative_middle, bucket.negative_high),
                rows: bucket.rows.into(),
            })?;
        }
        Ok(())
    }

    /// Adds the sizes of a page's gradients to `sizes`.
    pub fn add_gradient_sizes(&self, page: Page, sizes: &mut GradientSizes) -> Result<()> {
        let values = Values { page, counted: Counted::GradientSizes, scores: Ptr::NULL, output: 0 };
        self.count(values, sizes, |bucket| bucket.rows.into())
    }

    /// Counts `values` at the least shift at which they fit, and merges them into `buckets`. A launch whose shift is too
    /// small ends as soon as the table is half full, so trying each shift in turn costs little.
    fn count<W: Copy + Default + AddAssign>(
        &self,
        Values { page, counted, scores, output }: Values,
        buckets: &mut Buckets<W>,
        weight_of: impl Fn(&CountedBucket) -> W,
    ) -> Result<()> {
        let Self { ref queue, table, task, parallel } = *self;
        let capacity = buckets.capacity();
        let mut arguments = CountBuckets {
            page,
            task,
            scores,
            totals: table.cast(),
            buckets: table.offset(1),
            counted,
            output,
            parallel,
            capacity: capacity as u32,
            shift: buckets.shift(),
        };
        loop {
            queue.gpu.device.clear(queue.stream, table.cast(), Self::bytes_for(capacity))?;
            queue.launch(page.rows as usize, 1, arguments)?;
            let mut totals: [BucketTotals; 1] = bytemuck::Zeroable::zeroed();
            queue.gpu.read(queue.stream, arguments.totals, &mut totals)?;
            Curves::check_weight(totals[0].excess_weight)?;
            if totals[0].buckets as usize <= capacity {
                break;
            }
            arguments.shift += 1;
        }

        let mut slots = bytemuck::zeroed_vec(2 * capacity);
        queue.gpu.read(queue.stream, arguments.buckets, &mut slots)?;
        let bucket =
            |slot: &CountedBucket| Bucket { min: !slot.inverted_min, max: slot.max, weight: weight_of(slot) };
        buckets.merge_buckets(arguments.shift, slots.iter().filter(|slot| slot.rows > 0).map(bucket));
        Ok(())
    }
}
