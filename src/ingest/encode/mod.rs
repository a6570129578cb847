//! Encoding: Arrow arrays of any supported type in, columns of `f32` out.
//!
//! Training and prediction both encode here, so a value means the same to both. A [`ColumnSpec`] says how to read one
//! column, an [`ArrayEncoder`] applies it to one array, and an [`Encoder`] makes a record batch of a whole morsel.

mod array;
mod present;
mod spec;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{ArrayRef, Float32Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

pub(super) use self::array::ArrayEncoder;
pub(crate) use self::present::PresentEncoder;
pub(super) use self::spec::ID_PART_BITS;
pub(crate) use self::spec::{ColumnSpec, ID_PARTS, Quantity, Transform, ValueObserver};
use super::LoadedMorsel;
use super::morsel::record_batch;
use crate::Result;
use crate::base::check::ValueCheck;
use crate::base::error::{quoted, quoted_list};

/// The observers' warnings are given in full for this many columns, and the other columns are only named.
const MAX_FULL_WARNINGS: usize = 3;

/// Turns morsels into record batches that have one `Float32` column, without nulls, for each spec.
#[derive(Clone, Debug)]
pub(crate) struct Encoder {
    pub specs: Vec<ColumnSpec>,
    schema: SchemaRef,
}

impl Encoder {
    /// If one of `specs` is the weight, the checks of the others are told of it, so that they skip rows of weight zero.
    pub fn new(mut specs: Vec<ColumnSpec>) -> Self {
        let is_weight =
            |spec: &ColumnSpec| spec.check.as_ref().is_some_and(|check| check.role == ValueCheck::WEIGHT);
        let weight = specs.iter().find(|spec| is_weight(spec)).cloned().map(Arc::new);
        for spec in &mut specs {
            if (spec.check.is_some() || spec.is_ordered) && !is_weight(spec) {
                spec.weight = weight.clone();
            }
        }
        let fields: Vec<_> =
            specs.iter().map(|spec| Field::new(&spec.name, DataType::Float32, false)).collect();
        Self { specs, schema: Arc::new(Schema::new(fields)) }
    }

    /// The name of each spec's column.
    pub fn names(&self) -> Vec<&str> {
        self.specs.iter().map(|spec| spec.name.as_str()).collect()
    }

    pub fn encode(&self, morsel: &LoadedMorsel<'_>) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = Vec::with_capacity(self.specs.len());
        morsel.encode(&self.specs.iter().collect::<Vec<_>>(), |_, values| {
            columns.push(Arc::new(Float32Array::from(values)));
            Ok(())
        })?;
        record_batch(self.schema.clone(), columns, morsel.rows())
    }

    /// The warnings of the columns' observers about the values that have been encoded so far.
    pub fn observer_warnings(&self) -> Vec<String> {
        let mut found =
            self.specs.iter().filter_map(|spec| Some((&*spec.name, spec.observer.as_ref()?.warning(spec)?)));
        let mut warnings: Vec<String> =
            found.by_ref().take(MAX_FULL_WARNINGS).map(|(_, warning)| warning).collect();
        let other_columns = quoted_list(found.map(|(name, _)| name));
        if !other_columns.is_empty() {
            warnings.push(format!("the same goes for {other_columns}"));
        }
        warnings
    }

    /// A warning if any closed dictionary has met a category that it does not know.
    pub fn unseen_warning(&self) -> Option<String> {
        let mut unseen = self
            .specs
            .iter()
            .filter_map(|spec| Some((spec.name.as_str(), spec.unordered_categories()?.unseen()?)));
        let (column, category) = unseen.next()?;
        let mut others = quoted_list(unseen.map(|(column, _)| column));
        if !others.is_empty() {
            others = format!(", and others in {others}");
        }
        Some(unseen_warning(column, category) + &others)
    }
}

/// The warning for a `category` that a model does not know in a `column`.
pub(crate) fn unseen_warning(column: &str, category: &str) -> String {
    let [category, column] = [category, column].map(quoted);
    format!("categories that training never saw are scored as missing, such as {category} in column {column}")
}

/// The values of one column of an encoded batch.
pub(crate) fn float_column(batch: &RecordBatch, column: usize) -> &[f32] {
    batch.column(column).as_primitive::<Float32Type>().values()
}
