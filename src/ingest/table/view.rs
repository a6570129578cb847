//! The rows of a raw table that count for one purpose, and scans over them.
//!
//! A view leaves out the rows of weight zero, and those on the other side of a holdout. It stores no list of them: each
//! scan works them out again from the weights and the random draws.

use super::block::{Block, densify};
use super::{Holdout, RawTable};
use crate::Result;
use crate::runtime::Context;

/// The position in a view of a row that is not in it.
const LEFT_OUT: u32 = u32::MAX;

/// The rows of a table that have a positive weight and, if there is a holdout, are on one side of it.
#[derive(Clone, Copy)]
pub(crate) struct TableView<'a> {
    pub table: &'a RawTable,
    pub(super) holdout: Option<Holdout>,
}

/// Whether a row of the table is in a view, or else why it is not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(test), allow(dead_code))]
pub(crate) enum RowStatus {
    InView,
    /// The row's weight is zero, so it is in no view.
    ZeroWeight,
    /// The row is on the other side of the holdout. For the training view, this means that it is held out.
    OtherSide,
}

/// The values of one column, for consecutive rows of a view.
pub(crate) struct ColumnSlice<'a> {
    /// The column's position in the list that the scan was given.
    pub column: usize,
    /// The number of the view's rows that come before these in the segment.
    pub offset: usize,
    pub values: &'a [f32],
    /// The weight of every row, including the rows that have no value.
    pub weights: Option<&'a [f32]>,
    /// The row of each value, or `None` if every row has one.
    rows: Option<&'a [u32]>,
    row_count: usize,
}

impl ColumnSlice<'_> {
    /// The row of `values[index]`, counted from `offset`.
    #[inline]
    pub fn row(&self, index: usize) -> usize {
        self.rows.map_or(index, |rows| rows[index] as usize)
    }
}

/// The rows of one block that are in a view.
struct Selection {
    /// The rows' positions in the block, in order, or `None` if all its rows are in the view.
    rows: Option<Vec<u32>>,
    /// The weights of those rows, if the table has weights.
    weights: Option<Vec<f32>>,
}

impl TableView<'_> {
    /// The number of segments.
    pub fn segment_count(&self) -> usize {
        self.table.segments.len()
    }

    /// Gives `each` the values of `columns` for all the view's rows in one segment, block by block.
    pub fn scan(
        &self,
        context: &Context,
        segment: usize,
        columns: &[usize],
        mut each: impl FnMut(ColumnSlice<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        self.scan_present(context, segment, columns, |slice| {
            let values = densify(slice.rows, slice.values, slice.row_count, &mut buffer);
            each(ColumnSlice { values, rows: None, ..slice })
        })
    }

    /// Like [`Self::scan`], but sparse rows give only the values that are present. [`ColumnSlice::row`] finds their
    /// rows.
    pub fn scan_present(
        &self,
        context: &Context,
        segment: usize,
        columns: &[usize],
        mut each: impl FnMut(ColumnSlice<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut offset = 0;
        let mut kept_rows = Vec::new();
        let mut kept_values = Vec::new();
        for block in self.table.blocks_of(segment) {
            let Selection { rows: selected, weights } = self.select(block)?;
            let row_count = selected.as_ref().map_or(block.rows, Vec::len);
            // The position in the view of each of the block's rows. Only a sparse block needs it.
            let mut positions = Vec::new();
            block.visit_present(&self.table.encoder, columns, |column, rows, values| {
                context.check_cancelled()?;
                let slice =
                    ColumnSlice { column, offset, values, weights: weights.as_deref(), rows, row_count };
                let Some(selected) = &selected else { return each(slice) };
                kept_values.clear();
                let Some(rows) = rows else {
                    kept_values.extend(selected.iter().map(|&row| values[row as usize]));
                    return each(ColumnSlice { values: &kept_values, ..slice });
                };
                if positions.is_empty() {
                    positions.resize(block.rows, LEFT_OUT);
                    for (position, &row) in (0..).zip(selected) {
                        positions[row as usize] = position;
                    }
                }
                kept_rows.clear();
                for (&row, &value) in rows.iter().zip(values) {
                    if positions[row as usize] != LEFT_OUT {
                        kept_rows.push(positions[row as usize]);
                        kept_values.push(value);
                    }
                }
                each(ColumnSlice { values: &kept_values, rows: Some(&kept_rows), ..slice })
            })?;
            offset += row_count;
        }
        Ok(())
    }

    /// The status of each row of a segment, in the order of [`RawTable::source_rows`]. This reads the segment's weights
    /// and group ids, so it must be called before the segment is released.
    #[cfg_attr(not(test), allow(dead_code))]
    pub fn row_statuses(&self, segment: usize) -> Result<Vec<RowStatus>> {
        let mut statuses = Vec::new();
        for block in self.table.blocks_of(segment) {
            let weights = self.read_weights(block)?;
            let selected = self.select_rows(block, weights.as_deref())?;
            let mut selected = selected.into_iter().peekable();
            statuses.extend((0..block.rows as u32).map(|row| match selected.next_if_eq(&row) {
                Some(_) => RowStatus::InView,
                None if has_weight(weights.as_deref(), row) => RowStatus::OtherSide,
                None => RowStatus::ZeroWeight,
            }));
        }
        Ok(statuses)
    }

    /// The source row number of each row that a scan of `segment` gives, in the same order.
    #[cfg_attr(not(test), allow(dead_code))]
    pub fn source_row_numbers(&self, segment: usize) -> Result<Vec<u64>> {
        let rows = self.table.source_rows(segment).zip(self.row_statuses(segment)?);
        Ok(rows.filter(|(_, status)| *status == RowStatus::InView).map(|(number, _)| number).collect())
    }

    fn select(&self, block: &Block) -> Result<Selection> {
        let weights = self.read_weights(block)?;
        let has_zero_weight = weights.as_ref().is_some_and(|weights| weights.contains(&0.0));
        if self.holdout.is_none() && !has_zero_weight {
            return Ok(Selection { rows: None, weights });
        }
        let rows = self.select_rows(block, weights.as_deref())?;
        let weights = weights.map(|weights| rows.iter().map(|&row| weights[row as usize]).collect());
        Ok(Selection { rows: Some(rows), weights })
    }

    /// The positions of the rows of `block` that are in the view. `weights` are those of all its rows.
    pub(super) fn select_rows(&self, block: &Block, weights: Option<&[f32]>) -> Result<Vec<u32>> {
        let weighted_rows = (0..block.rows as u32).filter(|&row| has_weight(weights, row));
        match self.holdout {
            Some(holdout) => holdout.select(self.table, block, weighted_rows.collect()),
            None => Ok(weighted_rows.collect()),
        }
    }

    pub(super) fn read_weights(&self, block: &Block) -> Result<Option<Vec<f32>>> {
        let Some(weight_column) = self.table.weight_column else { return Ok(None) };
        let mut weights = Vec::new();
        block.visit(&self.table.encoder, &[weight_column], |_, values| {
            weights = values.to_vec();
            Ok(())
        })?;
        Ok(Some(weights))
    }
}

/// Whether a row's weight is positive. Without weights, every row has a weight of 1.
fn has_weight(weights: Option<&[f32]>, row: u32) -> bool {
    weights.is_none_or(|weights| weights[row as usize] > 0.0)
}
