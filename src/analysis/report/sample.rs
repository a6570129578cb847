//! Draws a sample of the encoded rows as they go by.
//!
//! Each row gets a random key from its number, or from its group if it has one, and the sample is the rows with the lowest
//! keys. So it has whole groups, and depends on neither the budget nor the threads.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};
use arrow_schema::SchemaRef;
use arrowwood_spill::Reservation;

use crate::base::MAX_ROWS;
use crate::base::error::internal;
use crate::base::random::{Purpose, RandomStream};
use crate::base::targets::TargetLayout;
use crate::ingest::{float_column, group_id};
use crate::runtime::Context;
use crate::{Model, Result};

const DEFAULT_ROWS: usize = 100_000;
/// By default, a wide table gets only as many rows as have this many values and margins, but at least [`MIN_DEFAULT_ROWS`].
const DEFAULT_VALUES: usize = 4 << 20;
const MIN_DEFAULT_ROWS: usize = 500;

/// Collects a [`Sample`].
pub(super) struct Sampler {
    wanted: usize,
    layout: TargetLayout,
    /// The number of encoded columns.
    width: usize,
    draws: RandomStream,
    rows_seen: u64,
    /// The key of each row that is kept so far.
    keys: Vec<f64>,
    /// The values of those rows, row after row.
    values: Vec<f32>,
    /// No row with this key or a higher one can be in the sample.
    limit: f64,
    schema: Option<SchemaRef>,
}

/// Some of the encoded rows, in random order.
pub(super) struct Sample {
    pub encoded: RecordBatch,
    _memory: Reservation,
}

impl Sample {
    pub fn rows(&self) -> usize {
        self.encoded.num_rows()
    }
}

impl Sampler {
    pub fn new(model: &Model, layout: TargetLayout, wanted: Option<usize>) -> Self {
        let targets = layout.columns() - layout.base_margins;
        let width = model.forest().used_features.len() + model.base_margin_columns().len() + targets;
        let default = (DEFAULT_VALUES / (width + model.outputs())).clamp(MIN_DEFAULT_ROWS, DEFAULT_ROWS);
        Self {
            wanted: wanted.unwrap_or(default),
            layout,
            width,
            draws: RandomStream::new(0, Purpose::Reports),
            rows_seen: 0,
            keys: Vec::new(),
            values: Vec::new(),
            limit: f64::INFINITY,
            schema: None,
        }
    }

    /// The most rows that are kept before the surplus is dropped.
    fn capacity(&self) -> usize {
        self.wanted + self.wanted.div_ceil(4)
    }

    /// The most memory that the rows take, while a vector doubles or while they become columns.
    pub fn max_bytes(&self) -> usize {
        2 * self.capacity() * (self.width * size_of::<f32>() + 2 * size_of::<f64>())
    }

    /// Offers some `rows` of the source's next batch.
    pub fn add(&mut self, encoded: &RecordBatch, rows: &[usize]) {
        self.schema.get_or_insert_with(|| encoded.schema());
        let columns = Vec::from_iter((0..self.width).map(|column| float_column(encoded, column)));
        let ids = &columns[self.width - self.layout.groups..];
        for &row in rows {
            let number = if let [first, second, ..] = ids {
                group_id(first[row], second[row])
            } else {
                self.rows_seen
            };
            let key = self.draws.uniform(number);
            self.rows_seen += 1;
            if key < self.limit {
                self.keys.push(key);
                self.values.extend(columns.iter().map(|column| column[row]));
                // Only a sample of one group is over its capacity after a cut, and a larger group is refused later.
                if self.keys.len() == self.capacity() || self.keys.len() > self.capacity().max(MAX_ROWS) {
                    self.drop_surplus();
                }
            }
        }
    }

    /// Lowers the limit until at most the wanted rows are below it, or else only those of one group.
    fn drop_surplus(&mut self) {
        if self.keys.len() <= self.wanted {
            return;
        }
        let mut keys = self.keys.clone();
        let lowest = keys.iter().copied().fold(f64::INFINITY, f64::min);
        self.limit = keys.select_nth_unstable_by(self.wanted, f64::total_cmp).1.max(lowest.next_up());
        let mut kept = 0;
        for row in 0..self.keys.len() {
            if self.keys[row] < self.limit && kept < MAX_ROWS.max(self.wanted) {
                self.keys[kept] = self.keys[row];
                self.values.copy_within(row * self.width..(row + 1) * self.width, kept * self.width);
                kept += 1;
            }
        }
        self.keys.truncate(kept);
        self.values.truncate(kept * self.width);
    }

    pub fn finish(mut self, context: &Context) -> Result<Sample> {
        self.drop_surplus();
        let _memory = context.store.reserve("the sample", size_of_val(&self.values[..]))?;
        let _rows_memory = context.store.reserve("the sample", size_of::<f32>() * self.values.capacity())?;
        let mut order = Vec::from_iter(0..self.keys.len());
        order.sort_by(|&a, &b| self.keys[a].total_cmp(&self.keys[b]));
        let column = |column: usize| -> ArrayRef {
            Arc::new(Float32Array::from_iter_values(
                order.iter().map(|row| self.values[row * self.width + column]),
            ))
        };
        let schema = self.schema.clone().ok_or_else(|| internal("a sample has no rows"))?;
        let encoded = RecordBatch::try_new(schema, (0..self.width).map(column).collect());
        Ok(Sample { encoded: encoded.map_err(|cause| internal(&cause.to_string()))?, _memory })
    }
}
