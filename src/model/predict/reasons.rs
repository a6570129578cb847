//! Reasons: the few features that contribute most to a row's margin, each with the row's own value.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Float32Array, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field};
use arrowwood_kernels::shap;

use super::output_suffixes;
use super::text::in_utc;
use crate::base::error::quoted;
use crate::ingest::{Dictionary, LoadedMorsel, float_column};
use crate::{Model, Result};

/// The number of reasons that a row gets, unless the caller chooses another.
pub(super) const DEFAULT_TOP: usize = 3;

/// A feature's share of a margin.
#[derive(Clone, Copy)]
pub(super) struct Contribution {
    /// The feature's position among those that the trees use.
    pub column: usize,
    pub value: f32,
}

/// Puts into `out` the `top` contributions of largest size, of the row in this `lane` of a block's `terms`. Of equal ones the
/// earlier feature comes first. A feature that contributes nothing is no reason.
pub(super) fn largest(terms: &[[f64; shap::ROWS]], lane: usize, top: usize, out: &mut Vec<Contribution>) {
    out.clear();
    for (column, term) in terms.iter().enumerate() {
        let value = term[lane] as f32;
        let to_beat = if out.len() == top { out[top - 1].value.abs() } else { 0.0 };
        if value.abs() > to_beat {
            out.truncate(top - 1);
            out.insert(
                out.partition_point(|other| other.value.abs() >= value.abs()),
                Contribution { column, value },
            );
        }
    }
}

/// The columns of the reasons of a model's predictions.
#[derive(Clone, Copy)]
pub(super) struct ReasonColumns<'a> {
    pub model: &'a Model,
    pub top: usize,
}

impl ReasonColumns<'_> {
    /// The number of outputs that are explained. Of several classes, only the likeliest is.
    fn outputs(&self) -> usize {
        if self.model.task.objective.is_multiclass() { 1 } else { self.model.task.outputs }
    }

    pub fn count(&self) -> usize {
        3 * self.outputs() * self.top
    }

    /// The memory for the text of one row's reasons, as it is collected, in arrays, and in a buffer that doubles.
    pub fn row_bytes(&self) -> usize {
        /// The longest text of a number or a time.
        const NUMBER_BYTES: usize = 32;
        const COPIES: usize = 5;
        let categories = self.model.categories().flatten().map(String::len).fold(NUMBER_BYTES, usize::max);
        let names = self.model.feature_names().map(str::len).fold(0, usize::max);
        self.outputs() * self.top * COPIES * (categories + names)
    }

    pub fn fields(&self) -> Vec<Field> {
        let suffixes = if self.outputs() == 1 { vec![String::new()] } else { output_suffixes(self.model) };
        let parts =
            [("feature", DataType::Utf8), ("value", DataType::Utf8), ("contribution", DataType::Float32)];
        let mut fields = Vec::new();
        for suffix in suffixes {
            for number in 1..=self.top {
                let field = |(part, data_type)| {
                    Field::new(format!("reason{suffix}_{number}_{part}"), data_type, true)
                };
                fields.extend(parts.clone().map(field));
            }
        }
        fields
    }

    /// Makes an array for each of [`Self::fields`], from the SHAP `terms` of a morsel. `classes` has each row's likeliest
    /// class if the model has several, and is otherwise empty.
    pub fn arrays(
        &self,
        morsel: &LoadedMorsel<'_>,
        encoded: &RecordBatch,
        terms: &[[f64; shap::ROWS]],
        classes: &[f32],
    ) -> Result<Vec<ArrayRef>> {
        let Self { model, top } = *self;
        let rows = encoded.num_rows();
        let names = Vec::from_iter(model.used_feature_names());
        // This has all the rows of the first reason, and then those of the next.
        let mut reasons = vec![None; self.outputs() * top * rows];
        // For each feature, the rows whose value is wanted, in order, and their places in `reasons`.
        let mut wanted = vec![Vec::new(); names.len()];
        let mut found = Vec::new();
        for row in 0..rows {
            for explained in 0..self.outputs() {
                let output = classes.get(row).map_or(explained, |&class| class as usize);
                let first_term = (row / shap::ROWS * model.task.outputs + output) * names.len();
                largest(&terms[first_term..][..names.len()], row % shap::ROWS, top, &mut found);
                for (position, &contribution) in found.iter().enumerate() {
                    let place = (explained * top + position) * rows + row;
                    reasons[place] = Some(contribution);
                    let value = float_column(encoded, contribution.column)[row];
                    if !value.is_nan() || value.to_bits() == Dictionary::UNSEEN.to_bits() {
                        wanted[contribution.column].push((row, place));
                    }
                }
            }
        }

        let mut values = CellTexts { text: String::new(), ranges: vec![None; reasons.len()] };
        for (name, wanted) in names.iter().zip(wanted).filter(|(_, wanted)| !wanted.is_empty()) {
            values.add(&morsel.raw_column(name, |_| Ok(()))?, &wanted).map_err(|cause| {
                error!(Data, "{}: column {} cannot be shown as text: {cause}", morsel.origin(), quoted(name))
            })?;
        }

        let mut arrays: Vec<ArrayRef> = Vec::new();
        for places in (0..self.outputs() * top).map(|reason| reason * rows..(reason + 1) * rows) {
            let reasons = reasons[places.clone()].iter().copied();
            let texts = values.ranges[places].iter().map(|range| Some(&values.text[range.clone()?]));
            arrays.push(Arc::new(StringArray::from_iter(reasons.clone().map(|it| Some(names[it?.column])))));
            arrays.push(Arc::new(StringArray::from_iter(texts)));
            arrays.push(Arc::new(Float32Array::from_iter(reasons.map(|it| Some(it?.value)))));
        }
        Ok(arrays)
    }
}

/// The values of the reasons, as the source has them. An encoded value is rounded, and has lost an unseen category's name.
struct CellTexts {
    text: String,
    /// Where each reason's value is in `text`, unless it is missing.
    ranges: Vec<Option<Range<usize>>>,
}

impl CellTexts {
    /// Adds the values of some ascending rows of a column, each for one place among the reasons.
    fn add(
        &mut self,
        chunks: &[ArrayRef],
        mut wanted: &[(usize, usize)],
    ) -> Result<(), Box<dyn std::error::Error>> {
        let mut first_row = 0;
        for chunk in chunks {
            let (here, later) =
                wanted.split_at(wanted.partition_point(|&(row, _)| row < first_row + chunk.len()));
            let chunk = in_utc(chunk)?;
            let formatter = ArrayFormatter::try_new(&chunk, &FormatOptions::new())?;
            for &(row, place) in here {
                let start = self.text.len();
                write!(self.text, "{}", formatter.value(row - first_row))?;
                self.ranges[place] = Some(start..self.text.len());
            }
            first_row += chunk.len();
            wanted = later;
        }
        Ok(())
    }
}
