//! A model's trees, laid out for scoring.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrowwood_kernels::Simd;
use arrowwood_kernels::walk::{self, FlatTree};

use crate::Model;
use crate::ingest::{ColumnSpec, Dictionary, Encoder, floats};
use crate::model::{FeatureKind, Test, Tree};

/// Rows go through all the trees in blocks of about this many values, which stay in cache.
const BLOCK_VALUES: usize = 32_768;

#[derive(Debug)]
pub(crate) struct Forest {
    /// The features that some split tests. Trees number them by position in this list.
    used: Vec<usize>,
    trees: Vec<Compiled>,
    base_margins: Vec<f32>,
    /// For [`Model::predict`], which would otherwise index the categories on each call.
    pub encoder: Encoder,
    pub warned: std::sync::Once,
}

#[derive(Debug)]
struct Compiled {
    tree: FlatTree,
    values: Vec<f32>,
    output: usize,
}

impl Forest {
    pub fn new(model: &Model) -> Self {
        let mut is_used = vec![false; model.features.len()];
        model
            .trees
            .iter()
            .flat_map(Tree::splits)
            .for_each(|(_, split)| is_used[split.feature as usize] = true);
        let used: Vec<usize> = (0..is_used.len()).filter(|&feature| is_used[feature]).collect();
        let compile = |tree: &Tree| {
            let mut flat = FlatTree::with_capacity(tree.nodes.len());
            for node in &tree.nodes {
                let Some(split) = &node.split else {
                    flat.push_leaf();
                    continue;
                };
                let test = match &split.test {
                    Test::Below(threshold) => walk::Test::AtLeast(*threshold),
                    Test::Outside(codes) => walk::Test::In(codes),
                };
                let feature = used.partition_point(|&feature| feature < split.feature as usize);
                flat.push_split(feature as u32, test, !split.default_left, split.left);
            }
            Compiled {
                tree: flat,
                values: tree.nodes.iter().map(|node| node.value).collect(),
                output: tree.output,
            }
        };
        Self {
            trees: model.trees.iter().map(compile).collect(),
            base_margins: model.task.base_margins(&model.base_score),
            encoder: Encoder::new(specs(model, &used)),
            warned: std::sync::Once::new(),
            used,
        }
    }

    /// How to read the columns that [`Self::margins`] takes.
    pub fn specs(&self, model: &Model) -> Vec<ColumnSpec> {
        specs(model, &self.used)
    }

    /// The memory that one call of [`Self::margins`] takes besides its result.
    pub fn scratch_bytes(&self) -> usize {
        4 * BLOCK_VALUES.max(8 * self.used.len())
    }

    /// The margins of some trees, output after output, summed in tree order.
    pub fn margins(
        &self,
        simd: Simd,
        trees: Range<usize>,
        encoded: &RecordBatch,
        mut stop: impl FnMut() -> bool,
    ) -> Vec<f32> {
        let (rows, stride) = (encoded.num_rows(), self.used.len().max(1));
        let mut margins: Vec<f32> =
            self.base_margins.iter().flat_map(|&base| std::iter::repeat_n(base, rows)).collect();
        let columns: Vec<&[f32]> = (0..self.used.len()).map(|column| floats(encoded, column)).collect();
        let block = (BLOCK_VALUES / stride / 8 * 8).clamp(8, 256).min(rows.max(1));
        let (mut values, mut leaves) = (vec![0.0; block * stride], vec![0; block]);
        for start in (0..rows).step_by(block).take_while(|_| !stop()) {
            let count = block.min(rows - start);
            let (values, leaves) = (&mut values[..count * stride], &mut leaves[..count]);
            for (at, column) in columns.iter().enumerate() {
                values
                    .chunks_exact_mut(stride)
                    .zip(&column[start..])
                    .for_each(|(row, &value)| row[at] = value);
            }
            for Compiled { tree, values: leaf_values, output } in &self.trees[trees.clone()] {
                walk::walk(simd, tree, values, stride, leaves);
                for (margin, &leaf) in margins[output * rows + start..].iter_mut().zip(&*leaves) {
                    *margin += leaf_values[leaf as usize];
                }
            }
        }
        margins
    }
}

fn specs(model: &Model, used: &[usize]) -> Vec<ColumnSpec> {
    let spec = |&feature: &usize| {
        let feature = &model.features[feature];
        let dictionary = match &feature.kind {
            FeatureKind::Categorical(names) => Some(Arc::new(Dictionary::of(names))),
            _ => None,
        };
        ColumnSpec { name: feature.name.clone(), dictionary, check: None }
    };
    used.iter().map(spec).collect()
}
