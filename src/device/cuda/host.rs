//! The two counts that stay on the host: of scores for `auc` and `aucpr`, and of gradients' sizes
//! for sampling by them. Every thread fetches some of a page's rows.

use std::ops::Range;

use arrowwood_kernels::cuda::Ptr;
use arrowwood_kernels::cuda::arguments::Page;

use super::Queue;
use crate::Result;
use crate::device::Learner;
use crate::metric::Tally;
use crate::objective::Scored;
use crate::pipeline::for_each;
use crate::sampling::{RowSampler, Sizes};

pub(super) struct Helpers<'a> {
    queue: Queue,
    learner: Learner<'a>,
    /// The rows that a thread fetches at once.
    rows: usize,
    tallies: Vec<Tally>,
    sizes: Vec<Sizes>,
}

impl<'a> Helpers<'a> {
    pub fn new(queue: &Queue, learner: Learner<'a>, rows: usize) -> Self {
        let threads = learner.context.threads();
        let tallies = vec![Tally::new(learner.metrics, learner.task); threads];
        Self { queue: queue.clone(), learner, rows, tallies, sizes: vec![RowSampler::no_sizes(); threads] }
    }

    pub fn add_to_curves(&mut self, page: Page, predictions: Ptr<f32>) -> Result<()> {
        let Learner { context, task, metrics, .. } = self.learner;
        if !metrics.iter().any(|metric| metric.is_curve()) {
            return Ok(());
        }
        let scores = if task.objective.is_multiclass() { predictions } else { page.margins };
        for_each(context, &mut self.tallies, runs(page, self.rows), |tally, rows| {
            let fetch = |first, columns| fetch(&self.queue, page, first, columns, &rows);
            let (scores, labels) = (fetch(scores, task.outputs)?, fetch(page.labels, task.labels())?);
            let weights = (page.weights.0 != 0).then(|| fetch(page.weights, 1)).transpose()?;
            let (margins, predictions, weights) = (&scores[..], &scores[..], weights.as_deref());
            tally.add_to_curves(Scored { rows: rows.len(), margins, predictions, labels: &labels, weights })
        })
    }

    pub fn take_curves(&mut self) -> Tally {
        let mut all = Tally::new(self.learner.metrics, self.learner.task);
        self.tallies.iter_mut().for_each(|tally| all.absorb(tally));
        all
    }

    pub fn count_sizes(&mut self, page: Page) -> Result<()> {
        let Learner { context, sampler, shape, .. } = self.learner;
        for_each(context, &mut self.sizes, runs(page, self.rows), |sizes, rows| {
            let gradients = fetch(&self.queue, page, page.gradients, shape.lanes(), &rows)?;
            sampler.count_sizes(&gradients, rows.len(), sizes);
            Ok(())
        })
    }

    pub fn take_sizes(&mut self) -> Sizes {
        RowSampler::take_sizes(self.sizes.iter_mut())
    }
}

fn runs(page: Page, rows: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    (0..page.rows as usize).step_by(rows).map(move |start| start..(page.rows as usize).min(start + rows))
}

/// Some rows of adjacent fields, one field after another.
fn fetch<T: bytemuck::Pod>(
    queue: &Queue,
    page: Page,
    first: Ptr<T>,
    fields: usize,
    rows: &Range<usize>,
) -> Result<Vec<T>> {
    let mut values = bytemuck::zeroed_vec(fields * rows.len());
    for (field, values) in values.chunks_exact_mut(rows.len()).enumerate() {
        queue.gpu.read(queue.stream, first.after(field * page.pitch as usize + rows.start), values)?;
    }
    Ok(values)
}
