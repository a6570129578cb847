//! The first pass over labels and weights, which checks them and finds the classes.

use crate::Result;
use crate::ingest::{ColumnSpec, TableView};
use crate::runtime::Context;
use crate::runtime::pipeline::{Footprint, Pipeline};
use crate::stages::pages::{PageSet, SegmentRows};

/// What the labels and weights of one set of rows hold.
#[derive(Debug, Default)]
pub(in crate::train) struct LabelSummary {
    /// The numbers of this worker's rows among those of all the workers.
    pub numbering: SegmentRows,
    /// The number of rows on all the workers.
    pub rows: u64,
    /// The largest weight on any worker.
    pub max_weight: f32,
    /// The rows of each class number or dictionary id on all the workers, up to the largest that occurs.
    pub class_rows: Vec<u64>,
}

impl LabelSummary {
    /// Reads the `labels` columns of a view, which also checks them. With `finds_classes`, notes which values occur.
    pub fn scan(
        context: &Context,
        view: TableView<'_>,
        labels: &[usize],
        finds_classes: bool,
    ) -> Result<Self> {
        let scan_segment = |segment| {
            let mut summary = Self::default();
            view.scan(context, segment, labels, |run| {
                summary.rows = (run.offset + run.values.len()) as u64;
                let weights = run.weights.unwrap_or(&[1.0]);
                summary.max_weight = weights.iter().copied().fold(summary.max_weight, f32::max);
                if finds_classes {
                    summary.add_classes(run.values);
                }
                Ok(())
            })?;
            Ok(summary)
        };
        let mut total = Self::default();
        let footprint = Footprint { fixed: 0, per_item: view.table.sizes.scan_bytes };
        let segments = (0..view.segment_count()).map(Ok);
        Pipeline::new(context, "checking", footprint)?.run(segments, scan_segment, |summary| {
            total.numbering.rows.push(summary.rows as usize);
            total.max_weight = total.max_weight.max(summary.max_weight);
            total.merge_classes(&summary.class_rows);
            Ok(())
        })?;
        total.add_other_workers(context, view, labels[0])?;
        Ok(total)
    }

    fn add_other_workers(&mut self, context: &Context, view: TableView<'_>, label: usize) -> Result<()> {
        let communicator = context.communicator();
        let label = &view.table.encoder.specs[label];
        let rows = self.numbering.rows.iter().map(|&rows| rows as u64);
        (self.numbering.starts, self.rows) = communicator.number_rows(view.table.partitions().zip(rows))?;
        // Weights are not negative, so their bits sort as they do.
        self.max_weight =
            f32::from_bits(communicator.allreduce_max(self.max_weight.to_bits() as usize)? as u32);
        match &label.dictionary {
            Some(dictionary) => dictionary.allgather(context, &label.name, &mut self.class_rows),
            None => communicator.allgather_json(&std::mem::take(&mut self.class_rows), |_, theirs| {
                self.merge_classes(&theirs);
                Ok(())
            }),
        }
    }

    /// Finds the number of rows and the classes of pages that are already binned. Returns `None` if a label fails its
    /// check.
    pub fn of_pages(set: &PageSet, labels: &[ColumnSpec], finds_classes: bool) -> Result<Option<Self>> {
        let mut summary = Self { rows: set.rows(), ..Self::default() };
        // The classes of a text label are in its dictionary.
        if labels[0].dictionary.is_some() {
            return Ok(Some(summary));
        }
        for page in set.pages.iter() {
            let targets = page.targets.read()?;
            for (spec, values) in labels.iter().zip(page.split_targets(&targets).labels.chunks(page.rows)) {
                if let Some(check) = &spec.check
                    && !values.iter().all(|&value| (check.allows)(value))
                {
                    return Ok(None);
                }
                if finds_classes {
                    summary.add_classes(values);
                }
            }
        }
        Ok(Some(summary))
    }

    fn add_classes(&mut self, labels: &[f32]) {
        for &class in labels {
            self.add_class(class as usize, 1);
        }
    }

    fn merge_classes(&mut self, class_rows: &[u64]) {
        for (class, &rows) in class_rows.iter().enumerate().filter(|(_, rows)| **rows > 0) {
            self.add_class(class, rows);
        }
    }

    fn add_class(&mut self, class: usize, rows: u64) {
        if class >= self.class_rows.len() {
            self.class_rows.resize(class + 1, 0);
        }
        self.class_rows[class] += rows;
    }

    pub(super) fn has_class(&self, class: usize) -> bool {
        self.class_rows.get(class).is_some_and(|&rows| rows > 0)
    }

    /// One more than the largest class number that occurs, or 0 if none was noted.
    pub(super) fn class_limit(&self) -> usize {
        self.class_rows.len()
    }
}
