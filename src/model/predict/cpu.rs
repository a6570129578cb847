//! Scores an encoded batch on the calling thread.
//!
//! Rows go through the trees a block at a time. Margins are always summed in the order of the trees, so a row gets the
//! same bits in any batch.

use arrow_array::RecordBatch;
use arrowwood_kernels::bitmask_forest::{self, BitmaskForest, TreeOutput};
use arrowwood_kernels::shap::{self, Terms};
use arrowwood_kernels::{Simd, forest};

use super::request::{ScoreKind, ScoreRequest, Scores};
use crate::Result;
use crate::ingest::float_column;

/// SHAP checks for cancellation after this many trees.
const SHAP_TREES_PER_STEP: usize = 16;

/// A block of rows, in the form that one of the two traversals takes.
enum RowBlock<'a> {
    /// Each split divides all the rows at once, by a bit mask.
    Masked(&'a BitmaskForest, bitmask_forest::BlockMasks),
    /// Each row walks from the root to its leaf.
    Walked(forest::RowBatch),
}

/// Computes the requested scores. `check_cancelled` is called between small steps.
pub(super) fn score(
    simd: Simd,
    request: &ScoreRequest<'_>,
    encoded: &RecordBatch,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Scores> {
    let count = request.model.forest().encoder.specs.len();
    let columns = Vec::from_iter((0..count).map(|column| float_column(encoded, column)));
    score_columns(simd, request, encoded.num_rows(), &columns, check_cancelled)
}

/// Does what [`score`] does, given the `columns` of an encoded batch.
pub(super) fn score_columns(
    simd: Simd,
    request: &ScoreRequest<'_>,
    rows: usize,
    columns: &[&[f32]],
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<Scores> {
    let forest = request.model.forest();
    let (columns, base_margins) = columns.split_at(forest.used_features.len());
    let mut scores = request.zeroed_scores(rows);
    for (output, margins) in scores.outputs.chunks_mut(rows.max(1)).enumerate() {
        match base_margins.get(output) {
            Some(base_margins) => margins.copy_from_slice(base_margins),
            None => margins.fill(forest.intercepts[output]),
        }
    }
    match request.kind {
        ScoreKind::Shap(terms) => explain(simd, request, terms, columns, &mut scores.terms, check_cancelled)?,
        _ => traverse(simd, request, rows, columns, &mut scores, check_cancelled)?,
    }
    if request.kind == ScoreKind::Values {
        request.model.task.transform(simd, &mut scores.outputs);
    }
    Ok(scores)
}

/// Finds each row's leaf in each tree. Stores the leaf's id, or adds its values to the margins.
fn traverse(
    simd: Simd,
    request: &ScoreRequest<'_>,
    rows: usize,
    columns: &[&[f32]],
    scores: &mut Scores,
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<()> {
    let flat = &request.model.forest().flat;
    let trees = &request.model.trees;
    let stores_leaves = request.kind == ScoreKind::Leaves;
    let (mut block, block_rows) = match request.bitmasks_for(rows) {
        Some(bitmasks) => (RowBlock::Masked(bitmasks, bitmasks.new_block()), bitmask_forest::ROWS),
        None => (RowBlock::Walked(forest::RowBatch::new(columns.len())), forest::ROWS),
    };
    let mut leaves = [0; bitmask_forest::ROWS];
    for start in (0..rows).step_by(block_rows) {
        check_cancelled()?;
        let count = block_rows.min(rows - start);
        match &mut block {
            RowBlock::Masked(bitmasks, block) => {
                bitmask_forest::fill_masks(simd, bitmasks, columns, start..start + count, block)
            }
            RowBlock::Walked(block) => block.fill(columns, start..start + count),
        }
        let leaves = &mut leaves[..count];
        for (position, tree) in request.trees.clone().enumerate() {
            match &mut block {
                // With masks, a scalar tree's values go straight to the margins, and no leaf ids are needed.
                RowBlock::Masked(bitmasks, block) if !stores_leaves && trees[tree].width == 1 => {
                    let margins = &mut scores.outputs[trees[tree].output * rows + start..][..count];
                    bitmask_forest::traverse(simd, bitmasks, tree, block, TreeOutput::Margins(margins));
                    continue;
                }
                RowBlock::Masked(bitmasks, block) => {
                    bitmask_forest::traverse(simd, bitmasks, tree, block, TreeOutput::Leaves(leaves))
                }
                RowBlock::Walked(block) => forest::walk(simd, flat, tree, block, leaves),
            }
            if stores_leaves {
                scores.leaves[position * rows + start..][..count].copy_from_slice(leaves);
            } else {
                flat.add_leaves(tree, leaves, &mut scores.outputs[start..], rows);
            }
        }
    }
    Ok(())
}

/// Adds the SHAP values of every row to `sums`.
fn explain(
    simd: Simd,
    request: &ScoreRequest<'_>,
    terms: Terms,
    columns: &[&[f32]],
    sums: &mut [[f64; shap::ROWS]],
    check_cancelled: impl Fn() -> Result<()>,
) -> Result<()> {
    let ScoreRequest { model, trees, .. } = request;
    let flat = &model.forest().flat;
    let paths = model.shap_paths();
    let mut block = vec![[0.0; shap::ROWS]; columns.len()];
    let sums_by_block = sums.chunks_exact_mut((model.task.outputs * terms.count()).max(1));
    for (start, sums) in (0..).step_by(shap::ROWS).zip(sums_by_block) {
        // A short last block keeps some rows of the block before. Their results are never read.
        for (values, column) in block.iter_mut().zip(columns) {
            let count = shap::ROWS.min(column.len() - start);
            values[..count].copy_from_slice(&column[start..][..count]);
        }
        for first in trees.clone().step_by(SHAP_TREES_PER_STEP) {
            check_cancelled()?;
            let step = first..trees.end.min(first + SHAP_TREES_PER_STEP);
            shap::explain(simd, flat, paths, step, terms, &block, sums);
        }
    }
    Ok(())
}
