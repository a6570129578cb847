//! LibSVM text, which has a row on each line: `label[:weight] [qid:ID] index:value ... [# comment]`.
//!
//! As a table it has the columns `label`, perhaps `weight` and `qid`, and then `f0`, `f1` and so on. [`parser`] turns a
//! chunk of text into [`SparseRows`], which is also the form in which a sparse matrix is read.

mod parser;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Float32Array, RecordBatch, RecordBatchOptions};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::filter::filter_record_batch;

use crate::Result;
use crate::base::error::internal;

pub(crate) const LABEL: &str = "label";
pub(crate) const WEIGHT: &str = "weight";
pub(crate) const GROUP: &str = "qid";
/// The bound on indices. Every index up to the largest is a feature, and each feature takes memory.
pub(in crate::ingest) const MAX_FEATURES: u32 = 1 << 22;

/// The name of the column for a feature index.
pub(crate) fn feature_name(index: usize) -> String {
    format!("f{index}")
}

/// The inverse of [`feature_name`]. Returns `None` for any other name, such as `f01`.
pub(crate) fn feature_index(name: &str) -> Option<usize> {
    let digits = name.strip_prefix('f')?;
    let index = parse_index(digits.as_bytes())?;
    let has_leading_zero = digits.len() > 1 && digits.starts_with('0');
    (index < MAX_FEATURES && !has_leading_zero).then_some(index as usize)
}

/// Parses decimal digits. The result saturates at [`MAX_FEATURES`], so that a huge index cannot overflow.
fn parse_index(digits: &[u8]) -> Option<u32> {
    if digits.is_empty() {
        return None;
    }
    digits.iter().try_fold(0, |index: u32, &byte| {
        byte.is_ascii_digit().then(|| (10 * index + u32::from(byte - b'0')).min(MAX_FEATURES))
    })
}

/// Which optional fields a line has. Every line of a file must have the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ingest) struct OptionalFields {
    pub weight: bool,
    pub group: bool,
}

impl OptionalFields {
    /// The columns that are not features.
    pub fn schema(self) -> Schema {
        let mut fields = vec![Field::new(LABEL, DataType::Float64, true)];
        if self.weight {
            fields.push(Field::new(WEIGHT, DataType::Float64, true));
        }
        if self.group {
            fields.push(Field::new(GROUP, DataType::Utf8, true));
        }
        Schema::new(fields)
    }
}

/// One value of a sparse matrix.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::ingest) struct Entry {
    pub column: u32,
    pub row: u32,
    pub value: f32,
}

/// The rows of one morsel of sparse data.
pub(in crate::ingest) struct SparseRows {
    /// The optional fields of the lines. `None` until a line of text has been seen.
    pub optional_fields: Option<OptionalFields>,
    /// The line number of each row.
    pub lines: Vec<u64>,
    /// The columns that are not features, such as the label.
    pub non_features: RecordBatch,
    /// The features' values, in row order. A NaN has no entry.
    pub entries: Vec<Entry>,
    /// One more than the largest index.
    pub feature_count: usize,
    pub has_index_zero: bool,
    /// Whether some line starts with a field that cannot be a feature.
    pub proves_labels: bool,
}

impl SparseRows {
    /// Whether the labels are 0 and 1, and both occur.
    pub fn has_binary_labels(&self) -> bool {
        let Some(labels) = self.non_features.column_by_name(LABEL) else { return false };
        let labels = labels.as_primitive::<Float64Type>().values();
        labels.iter().all(|&label| label == 0.0 || label == 1.0)
            && labels.contains(&0.0)
            && labels.contains(&1.0)
    }

    /// Keeps only the `chosen` rows. The indices that only the others have are forgotten.
    pub fn retain(&mut self, chosen: &BooleanBuffer) -> Result<()> {
        if chosen.count_set_bits() == chosen.len() {
            return Ok(());
        }
        let mut positions = vec![0; chosen.len()];
        chosen.set_indices().zip(0..).for_each(|(row, position)| positions[row] = position);
        self.entries.retain(|entry| chosen.value(entry.row as usize));
        self.entries.iter_mut().for_each(|entry| entry.row = positions[entry.row as usize]);
        self.lines = chosen.set_indices().map(|row| self.lines[row]).collect();
        let non_features = filter_record_batch(&self.non_features, &chosen.clone().into());
        self.non_features = non_features.map_err(|cause| internal(&cause.to_string()))?;
        // A matrix has its width whatever its entries.
        if self.optional_fields.is_some() {
            self.feature_count =
                self.entries.iter().map(|entry| entry.column as usize + 1).max().unwrap_or(0);
        }
        Ok(())
    }

    /// The named columns as a dense batch, with NaN where a row has no value.
    pub fn to_dense(&self, column_names: &[&str]) -> Result<RecordBatch> {
        let mut names = column_names.to_vec();
        names.sort_unstable();
        names.dedup();
        let rows = self.lines.len();
        let values = Float32Array::from(self.dense_values(&names));
        let mut fields = Vec::new();
        let mut arrays: Vec<ArrayRef> = Vec::new();
        for (position, &name) in names.iter().enumerate() {
            let array = match self.non_features.column_by_name(name) {
                Some(array) => array.clone(),
                None => Arc::new(values.slice(position * rows, rows)),
            };
            fields.push(Field::new(name, array.data_type().clone(), true));
            arrays.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
            .map_err(|cause| internal(&cause.to_string()))
    }

    /// Scatters the entries into a column-major matrix with a column for each of `column_names`.
    fn dense_values(&self, column_names: &[&str]) -> Vec<f32> {
        const UNWANTED: u32 = u32::MAX;
        let indices: Vec<_> = column_names.iter().map(|name| feature_index(name)).collect();
        let mut positions = vec![UNWANTED; indices.iter().flatten().max().map_or(0, |index| index + 1)];
        for (position, &index) in (0..).zip(&indices) {
            if let Some(index) = index {
                positions[index] = position;
            }
        }
        let rows = self.lines.len();
        let mut values = vec![f32::NAN; rows * column_names.len()];
        for &Entry { column, row, value } in &self.entries {
            if let Some(&position) = positions.get(column as usize)
                && position != UNWANTED
            {
                values[position as usize * rows + row as usize] = value;
            }
        }
        values
    }
}
