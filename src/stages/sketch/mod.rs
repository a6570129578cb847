//! Sketch stage: finds the cuts that divide each feature's values into bins of about equal weight.
//!
//! - **In:** a view of the raw table's training rows, with their weights.
//! - **Out:** each feature's [`FeatureCuts`], and its description for the model.
//! - **Ordering:** weights are counted as integers and summaries merge exactly. So neither the order of the rows nor
//!   their division among threads and workers can change a cut.
//! - **Failure and cancellation:** reading the table, reserving memory and reaching other workers can fail. The first
//!   error or a cancellation stops every thread, and no cuts are returned.
//! - **Memory:** each column's summary has a fixed largest size. The budget decides only how many columns are sketched
//!   at one time. [`memory`] has the sizes.
//!
//! A [summary](summary::Summary) counts each value in a *bucket* of the values that share its leading bits, and drops
//! low bits until its buckets are few enough. If one bucket then hides more than a bin's weight behind several values,
//! the column gets another pass, which looks only inside such buckets. A categorical column counts its categories, and
//! [`pooling`] chooses those that get bins.

mod allreduce;
mod binning;
mod cuts;
pub(crate) mod memory;
mod pass;
mod pooling;
mod quantiles;
pub(crate) mod stored;
mod summary;

use std::sync::Mutex;

pub(crate) use self::binning::Binning;
pub(crate) use self::cuts::{BinKind, FeatureCuts};
use self::pooling::Threshold;
use self::summary::Summary;
use crate::Result;
use crate::base::buckets::Bucket;
use crate::base::feature::{Feature, FeatureKind};
use crate::base::locks::into_inner;
use crate::ingest::archive::Snapshot;
use crate::ingest::{ColumnSpec, TableView};
use crate::runtime::Context;
use crate::runtime::parallel::for_each;

/// The job of sketching one table view.
#[derive(Clone, Copy)]
pub(crate) struct Sketcher<'a> {
    pub context: &'a Context,
    pub view: TableView<'a>,
    /// Each feature's monotone constraint: 1, -1, or 0 for none.
    pub directions: &'a [i8],
    pub binning: Binning,
    /// The number of rows in view, on all the workers.
    pub rows: u64,
    /// The largest weight among those rows.
    pub max_weight: f32,
    /// A dataset whose stored summaries can replace the first pass. All its rows must be in view, without weights.
    pub dataset: Option<&'a Snapshot>,
}

/// A column that needs a pass over its rows.
struct PendingColumn {
    column: usize,
    /// The buckets from earlier passes that were fine enough.
    fine: Vec<Bucket<u64>>,
    /// The buckets that were too coarse. If there are any, the next pass counts only the values inside them.
    coarse: Vec<Bucket<u64>>,
    /// What the current pass has seen so far. A thread takes the summary out while it adds to it.
    summary: Mutex<Option<Summary>>,
    /// What is known of a categorical column whose dictionary has overflowed.
    threshold: Option<Threshold>,
}

impl PendingColumn {
    /// A column that has had no pass yet.
    fn new(column: usize) -> Self {
        Self { column, fine: Vec::new(), coarse: Vec::new(), summary: Mutex::new(None), threshold: None }
    }
}

/// The state of a column after a pass.
enum Outcome {
    Done { column: usize, feature: Feature, cuts: FeatureCuts },
    NeedsAnotherPass(PendingColumn),
}

impl Sketcher<'_> {
    /// Sketches the first `feature_count` columns of the view. Returns their descriptions and their cuts.
    pub fn run(&self, feature_count: usize) -> Result<(Vec<Feature>, Vec<FeatureCuts>)> {
        // The workers merge their summaries batch by batch, so they must form the same batches.
        let max_bytes = self.context.communicator().allreduce_min(memory::batch_limit(self.context))?;
        let mut finished = vec![None; feature_count];
        let mut unstarted = (0..feature_count).peekable();
        let mut batch: Vec<PendingColumn> = Vec::new();
        loop {
            let mut bytes: usize = batch.iter().map(|pending| self.column_bytes(pending.column)).sum();
            while let Some(column) =
                unstarted.next_if(|&next| bytes == 0 || bytes + self.column_bytes(next) <= max_bytes)
            {
                bytes += self.column_bytes(column);
                batch.push(PendingColumn::new(column));
            }
            if batch.is_empty() {
                return Ok(finished.into_iter().flatten().unzip());
            }
            self.load_stored_summaries(&batch, bytes)?;
            self.summarize_rows(&batch, bytes)?;
            self.find_frequent_categories(&mut batch, bytes)?;
            self.summarize_rows(&batch, bytes)?;
            self.allreduce(&batch)?;
            for outcome in self.conclude_all(std::mem::take(&mut batch), bytes)? {
                match outcome {
                    Outcome::Done { column, feature, cuts } => finished[column] = Some((feature, cuts)),
                    Outcome::NeedsAnotherPass(pending) => batch.push(pending),
                }
            }
        }
    }

    /// Concludes a pass for a batch of columns that takes so many `bytes`, on as many threads as the budget allows.
    fn conclude_all(&self, batch: Vec<PendingColumn>, bytes: usize) -> Result<Vec<Outcome>> {
        let context = self.context;
        let per_thread = memory::max_column_bytes(self.binning);
        let spare = context.store.reservable().saturating_sub(bytes + per_thread) / 2;
        let threads = (1 + spare / per_thread).min(context.threads());
        let _memory = context.store.reserve("sketching", bytes + threads * per_thread)?;
        let mut outcomes: Vec<Option<Outcome>> = batch.iter().map(|_| None).collect();
        let tasks = batch.into_iter().zip(&mut outcomes);
        for_each(context, &mut vec![(); threads], tasks, |(), (pending, outcome)| {
            *outcome = Some(self.conclude(pending));
            Ok(())
        })?;
        Ok(outcomes.into_iter().flatten().collect())
    }

    /// Makes a column's cuts, unless some of its buckets are still too coarse.
    fn conclude(&self, pending: PendingColumn) -> Outcome {
        let PendingColumn { column, fine, summary, threshold, .. } = pending;
        let summary = into_inner(summary).unwrap_or_else(|| self.empty_summary());
        let mut buckets = [fine, summary.numbers.sorted()].concat();
        buckets.sort_by_key(|bucket| bucket.min);
        let coarse = cuts::too_coarse(&buckets, self.binning.stored());
        if !coarse.is_empty() {
            buckets.retain(|bucket| coarse.binary_search_by_key(&bucket.min, |coarse| coarse.min).is_err());
            return Outcome::NeedsAnotherPass(PendingColumn {
                fine: buckets,
                coarse,
                ..PendingColumn::new(column)
            });
        }

        let spec = self.spec(column);
        let density = summary.present as f64 / self.rows as f64;
        let (categories, cuts) = match spec.unordered_categories() {
            None => {
                let is_monotone = self.directions[column] != 0;
                (Vec::new(), FeatureCuts::numeric(&buckets, density, is_monotone, self.binning.stored()))
            }
            Some(dictionary) => self.keep_categories(dictionary, &summary.category_rows, threshold),
        };
        Outcome::Done { column, feature: describe_feature(spec, categories, density), cuts }
    }

    fn spec(&self, column: usize) -> &ColumnSpec {
        &self.view.table.encoder.specs[column]
    }

    fn empty_summary(&self) -> Summary {
        Summary::new(memory::bucket_capacity(self.binning))
    }

    /// The memory for sketching one column.
    fn column_bytes(&self, column: usize) -> usize {
        memory::column_bytes(self.binning, self.view.table.max_value_count(column))
    }
}

/// Describes a column for the model, given its sorted categories and the share of rows that have a value.
///
/// An empty column has no type in a text file. It counts as numeric in every format, so that all give the same model.
pub(crate) fn describe_feature(spec: &ColumnSpec, categories: Vec<String>, density: f64) -> Feature {
    let kind = match spec.clock {
        _ if !categories.is_empty() => FeatureKind::Categorical(categories),
        Some(clock) if density > 0.0 => FeatureKind::Temporal(clock),
        _ => FeatureKind::Numeric,
    };
    Feature { name: spec.name.clone(), kind }
}
