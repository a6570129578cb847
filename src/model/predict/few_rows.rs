//! Scores some rows whose cells are at hand, such as a matrix or a mapping from Python. It starts no thread, plans no budget
//! and builds no record batch.

use arrowwood_kernels::Simd;

use super::cells::{Spelt, Value};
use super::missing::MissingCounter;
use super::request::ScoreKind;
use super::unseen::is_unseen;
use super::{Predictor, RowScorer, cpu};
use crate::Result;
use crate::ingest::unseen_warning;

/// Fewer rows than this are walked down the trees one by one.
const MIN_BLOCK_ROWS: usize = 6;
/// The rows that are read together, a column at a time. They stay in cache even if the caller keeps them row by row.
const TILE_ROWS: usize = 64;

/// Scores rows that have a cell for each of the model's features, and then for each of its base margins.
#[derive(Debug)]
pub struct FewRowsScorer {
    predictor: Predictor<'static>,
    row_scorer: RowScorer,
    /// The name of each cell.
    names: Vec<String>,
}

/// Rows that have been read, and need the caller's cells no longer.
#[derive(Debug)]
pub struct ReadRows {
    rows: usize,
    /// All the rows of one column of an encoded batch, and then of the next.
    values: Vec<f32>,
    /// What the caller should be warned of.
    pub warnings: Vec<String>,
}

impl ReadRows {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }
}

impl FewRowsScorer {
    /// Gives what a [`RowScorer`] of `predictor` would.
    pub fn new(predictor: Predictor<'static>) -> Result<Self> {
        let model = &predictor.model;
        let margins =
            model.base_margin_columns().iter().filter(|name| model.feature_names().all(|it| it != *name));
        let names = Vec::from_iter(model.feature_names().map(String::from).chain(margins.cloned()));
        Ok(Self { row_scorer: predictor.row_scorer(&names)?, predictor, names })
    }

    /// The name of each cell of a row.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The index of each cell that is read.
    pub fn used_cells(&self) -> &[usize] {
        &self.row_scorer.positions
    }

    /// The number of values in a row's result.
    pub fn outputs(&self) -> usize {
        self.row_scorer.outputs()
    }

    /// Reads so many `rows`. `cell` is given the index of a row, and an index into [`Self::used_cells`].
    pub fn read<'v>(&self, rows: usize, cell: impl Fn(usize, usize) -> Value<'v>) -> Result<ReadRows> {
        let model = &*self.predictor.model;
        let (forest, readers) = (model.forest(), &*self.row_scorer.readers);
        let mut values = vec![0.0; rows * readers.len()];
        for first in (0..rows).step_by(TILE_ROWS) {
            for (column, (reader, values)) in readers.iter().zip(values.chunks_exact_mut(rows)).enumerate() {
                for (row, value) in (first..).zip(&mut values[first..rows.min(first + TILE_ROWS)]) {
                    *value = reader.read(&forest.conversions, cell(row, column))?;
                }
            }
        }
        let values_of = |column: usize| &values[column * rows..][..rows];
        let mut warnings = Vec::new();
        forest.warned.unnamed_categories.call_once(|| warnings.extend(model.unnamed_categories_warning()));
        for (column, _) in
            forest.unseen.totals().filter(|&(column, _)| forest.unseen.count(column, values_of(column)))
        {
            forest.warned.unseen_categories.call_once(|| {
                let row = values_of(column).iter().position(|&value| is_unseen(value)).unwrap_or(0);
                warnings
                    .push(unseen_warning(&readers[column].spec.name, &Spelt(cell(row, column)).to_string()));
            });
        }
        let missing = MissingCounter::new(model);
        missing.add_columns(rows, values_of);
        warnings.extend(missing.warning());
        Ok(ReadRows { rows, values, warnings })
    }

    /// The results, row after row. They have the same bits as in a batch.
    pub fn score(&self, &ReadRows { rows, ref values, .. }: &ReadRows) -> Result<Vec<f32>> {
        let mut results = vec![0.0; rows * self.outputs()];
        if rows < MIN_BLOCK_ROWS {
            for (row, out) in results.chunks_exact_mut(self.outputs()).enumerate() {
                let value = |column| values[column * rows + row];
                self.row_scorer.score_values(|column| Ok(value(column)), value, out)?;
            }
            return Ok(results);
        }
        let columns = self.predictor.output_columns()?;
        let inputs = Vec::from_iter(values.chunks_exact(rows));
        let scores = cpu::score_columns(Simd::detect(), &columns.request, rows, &inputs, || Ok(()))?;
        let by_column = match columns.request.kind {
            ScoreKind::Leaves => scores.leaves.into_iter().map(|leaf| leaf as f32).collect(),
            _ if columns.picks_class() => columns.best_classes(&scores.outputs),
            _ => scores.outputs,
        };
        for (output, values) in by_column.chunks_exact(rows).enumerate() {
            for (result, &value) in results[output..].iter_mut().step_by(self.outputs()).zip(values) {
                *result = value;
            }
        }
        Ok(results)
    }
}
