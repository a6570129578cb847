//! The prediction cache: each row's margins, beside its page.
//!
//! Leaves are added in tree order, so the margins are exactly what predicting afresh would give.

use arrowwood_kernels::Simd;
use arrowwood_kernels::block::Block;
use arrowwood_kernels::histogram::Gradient;
use arrowwood_kernels::partition::{self, Position};

use crate::Result;
use crate::metric::{Metric, Tally};
use crate::objective::{Scored, Task};
use crate::pages::Page;
use crate::partition::Routes;

/// Margins become predictions and gradients about this many at a time, to stay in cache.
const CHUNK_VALUES: usize = 4096;

/// One thread's part in updating margins.
pub(super) struct Updater<P> {
    simd: Simd,
    positions: Vec<P>,
    margins: Vec<f32>,
    predictions: Vec<f32>,
    pub tally: Tally,
}

impl<P: Position> Updater<P> {
    pub fn new(simd: Simd, metrics: &[Metric], outputs: usize) -> Self {
        let tally = Tally::new(metrics, outputs);
        Self { simd, positions: Vec::new(), margins: Vec::new(), predictions: Vec::new(), tally }
    }

    /// Adds a tree's leaves. Rows start at `from`, one level above their leaves, or else at the root.
    pub fn add_tree(
        &mut self,
        blocks: &[Block<'_>],
        routes: &Routes,
        from: Option<&[P]>,
        margins: &mut [f32],
    ) {
        let rows = blocks[0].rows();
        self.positions.clear();
        match from {
            Some(positions) => self.positions.extend_from_slice(positions),
            None => self.positions.resize(rows, P::of(0)),
        }
        let levels = if from.is_some() { 1 } else { routes.depth };
        partition::advance(self.simd, blocks, &routes.rules, levels, &mut self.positions);
        for (margin, leaf) in margins[routes.output * rows..].iter_mut().zip(&self.positions) {
            *margin += routes.values[leaf.index()];
        }
    }

    /// With `measure`, adds a page to the tally. Given `gradients`, which are tree after tree, fills
    /// those of each output's first tree.
    pub fn score(
        &mut self,
        task: &Task,
        page: &Page,
        margins: &[f32],
        measure: bool,
        mut gradients: Option<&mut [Gradient]>,
    ) -> Result<()> {
        let targets = page.targets.read()?;
        let (labels, weights) = page.split_targets(&targets);
        let chunk = chunk_rows(task.outputs);
        for start in (0..page.rows).step_by(chunk) {
            let range = start..page.rows.min(start + chunk);
            self.margins.clear();
            margins
                .chunks_exact(page.rows)
                .for_each(|output| self.margins.extend_from_slice(&output[range.clone()]));
            self.predictions.clone_from(&self.margins);
            task.transform(self.simd, &mut self.predictions);
            let rows = Scored {
                margins: &self.margins,
                predictions: &self.predictions,
                labels: &labels[range.clone()],
                weights: weights.map(|weights| &weights[range.clone()]),
            };
            if measure {
                self.tally.add(self.simd, rows)?;
            }
            let outputs = gradients.iter_mut().flat_map(|all| all.chunks_exact_mut(all.len() / task.outputs));
            for (output, gradients) in outputs.enumerate() {
                task.gradients(self.simd, rows, output, &mut gradients[range.clone()]);
            }
        }
        Ok(())
    }
}

fn chunk_rows(outputs: usize) -> usize {
    (CHUNK_VALUES / outputs).clamp(64, 1024)
}

/// The memory of one [`Updater`].
pub(super) fn updater_bytes(metrics: &[Metric], outputs: usize, page_rows: usize) -> usize {
    4 * page_rows + outputs * 8 * chunk_rows(outputs) + Tally::size(metrics, outputs)
}
