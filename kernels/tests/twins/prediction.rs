//! Finding leaves from raw values, and SHAP.

use arrowwood_kernels::forest::{self, FlatForest, SplitCondition};
use arrowwood_kernels::shap::{self, Paths, Terms};
use arrowwood_kernels::{Simd, bitmask_forest};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{any_value, config};

/// A split's feature, threshold, set of categories, and whether missing values go right. A set of more than two
/// categories is used in place of the threshold.
type Split = (u32, f32, Vec<u32>, bool);

/// Generates a set of categories. Some have a category so high that the forest stores them as lists.
fn set() -> impl Strategy<Value = Vec<u32>> {
    proptest::collection::btree_set(prop_oneof![9 => 0..12u32, 3 => 0..70u32, 1 => Just(9000)], 0..5)
        .prop_map(Vec::from_iter)
}

fn splits(features: u32) -> impl Strategy<Value = Vec<Split>> {
    vec(
        (0..features, any_value().prop_filter("a threshold", |value| !value.is_nan()), set(), any::<bool>()),
        0..24,
    )
}

fn leaf_value(at: usize) -> f32 {
    (at * 7 % 11) as f32 / 5.0 - 1.0
}

/// Builds a tree in which node `n` has the children `2n + 1` and `2n + 2`.
fn tree_of(splits: &[Split], width: usize) -> FlatForest {
    let mut tree = FlatForest::with_capacity(0, 0);
    tree.push_tree(0, width, 5, &(0..width * (2 * splits.len() + 1)).map(leaf_value).collect::<Vec<_>>());
    for (node, (feature, threshold, set, missing_right)) in splits.iter().enumerate() {
        let test = if set.len() > 2 { SplitCondition::In(set) } else { SplitCondition::AtLeast(*threshold) };
        tree.push_split(*feature, test, *missing_right, 2 * node as u32 + 1);
    }
    (0..=splits.len()).for_each(|_| tree.push_leaf());
    tree
}

fn cover(splits: usize, node: usize) -> f32 {
    if node < splits {
        cover(splits, 2 * node + 1) + cover(splits, 2 * node + 2)
    } else {
        (1 + node * node % 13) as f32
    }
}

/// The tree's expected value below `node`, when only the features that have a bit in `known` are known.
fn mean_given(splits: &[Split], row: &[f32], known: u32, node: usize) -> f64 {
    let Some(split) = splits.get(node) else { return leaf_value(node).into() };
    if known >> split.0 & 1 == 1 {
        let side = forest::walk_scalar(&tree_of(std::slice::from_ref(split), 1), 0, row);
        return mean_given(splits, row, known, 2 * node + side as usize);
    }
    let part = |child| f64::from(cover(splits.len(), child)) * mean_given(splits, row, known, child);
    (part(2 * node + 1) + part(2 * node + 2)) / f64::from(cover(splits.len(), node))
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn walk(values in vec(any_value(), 0..3 * forest::ROWS), splits in splits(3)) {
        // The second tree has the same splits in a chain.
        let mut trees = tree_of(&splits, 1);
        trees.push_tree(0, 1, splits.len(), &[0.0; 50]);
        for (left, (feature, threshold, _, missing_right)) in (1..).step_by(2).zip(&splits) {
            trees.push_split(*feature, SplitCondition::AtLeast(threshold - 9.0), *missing_right, left);
            trees.push_leaf();
        }
        trees.push_leaf();
        let (rows, mut block) = (values.as_chunks::<3>().0, forest::RowBatch::new(3));
        let columns = [0, 1, 2].map(|at| rows.iter().map(|row| row[at]).collect::<Vec<_>>());
        block.fill(&columns.each_ref().map(Vec::as_slice), 0..rows.len());
        let expected = [0, 1].map(|tree| rows.iter().map(|row| forest::walk_scalar(&trees, tree, row)).collect::<Vec<_>>());
        for simd in Simd::available() {
            let mut leaves = [vec![99; rows.len()], vec![99; rows.len()]];
            (0..2).for_each(|tree| forest::walk(simd, &trees, tree, &block, &mut leaves[tree]));
            prop_assert_eq!(&leaves, &expected);
        }
        let mut leaves = [Vec::new(), Vec::new()];
        rows.iter().for_each(|row| forest::walk_row(&trees, 0..2, |at| forest::two_columns(row[at / 2])[at % 2], |tree, leaf| leaves[tree].push(leaf)));
        prop_assert_eq!(&leaves, &expected);
    }

    #[test]
    fn bitmask_traversal(values in vec(any_value(), 0..3 * bitmask_forest::ROWS), splits in splits(3), depth in 0..12usize) {
        // The second tree repeats the splits to fill `depth` levels. With eleven levels it is too large to
        // compile.
        let many: Vec<_> = splits.iter().cycle().take((1 << depth) - 1).cloned().collect();
        let rows = values.as_chunks::<3>().0;
        let columns = [0, 1, 2].map(|at| rows.iter().map(|row| row[at]).collect::<Vec<_>>());
        for tree in [tree_of(&splits, 1), tree_of(&many, 1)] {
            let Some(compiled) = bitmask_forest::BitmaskForest::new(&tree) else {
                prop_assert!(depth == 11);
                continue;
            };
            let (expected, mut block) = (Vec::from_iter(rows.iter().map(|row| forest::walk_scalar(&tree, 0, row))), compiled.new_block());
            for simd in Simd::available() {
                let mut leaves = vec![9999; rows.len()];
                bitmask_forest::fill_masks(simd, &compiled, &columns.each_ref().map(Vec::as_slice), 0..rows.len(), &mut block);
                bitmask_forest::traverse(simd, &compiled, 0, &mut block, bitmask_forest::TreeOutput::Leaves(&mut leaves));
                prop_assert_eq!(&leaves, &expected);
                let mut margins = vec![1.0; rows.len()];
                bitmask_forest::traverse(simd, &compiled, 0, &mut block, bitmask_forest::TreeOutput::Margins(&mut margins));
                prop_assert_eq!(margins, Vec::from_iter(leaves.iter().map(|&leaf| 1.0 + tree.leaf(0, leaf).1[0])));
            }
        }
    }

    #[test]
    fn a_set_holds_only_its_categories(categories in set(), value in prop_oneof![any_value(), Just(9000.0)]) {
        prop_assume!(categories.len() > 2);
        let side = forest::walk_scalar(&tree_of(&[(0, 0.0, categories.clone(), false)], 1), 0, &[value]);
        prop_assert_eq!(side == 2, value >= 0.0 && categories.contains(&(value as u32)));
    }

    #[test]
    fn explain(values in vec(any_value(), 4 * shap::ROWS), splits in splits(4), width in 1..3usize, pairs: bool) {
        let tree = tree_of(&splits, width);
        let paths = Paths::new(&tree, |_, node| cover(splits.len(), node));
        let terms = if pairs { Terms::Interactions(4) } else { Terms::Contributions(4) };
        for simd in Simd::available() {
            let mut sums = vec![[0.0; shap::ROWS]; width * terms.count()];
            shap::explain(simd, &tree, &paths, 0..1, terms, values.as_chunks().0, &mut sums);
            for row in 0..shap::ROWS {
                let own: Vec<f32> = values[row..].iter().step_by(shap::ROWS).copied().collect();
                let mut expected = vec![0.0; sums.len()];
                shap::explain_scalar(&tree, &paths, 0..1, terms, &own, &mut expected);
                prop_assert_eq!(sums.iter().map(|sum| sum[row]).collect::<Vec<_>>(), expected);
            }
        }
    }

    #[test]
    fn explanations_are_shapley_values(row in vec(any_value(), 4), splits in splits(4)) {
        let (tree, terms) = (tree_of(&splits, 1), Terms::Interactions(4));
        let mut sums = vec![0.0; terms.count()];
        shap::explain_scalar(&tree, &Paths::new(&tree, |_, node| cover(splits.len(), node)), 0..1, terms, &row, &mut sums);
        let mean = |known: u32| mean_given(&splits, &row, known, 0);
        let factorial = |n: u32| f64::from((1..=n).product::<u32>());
        for (a, b) in (0..4).flat_map(|b| (0..=b).map(move |a| (a, b))) {
            let (first, second) = (1 << a, 1 << b);
            let term = |known: u32| match known.count_ones() {
                size if a == b => factorial(size) * factorial(3 - size) / 24.0 * (mean(known | first) - mean(known)),
                size => {
                    let change = mean(known | first | second) - mean(known | first) - mean(known | second) + mean(known);
                    factorial(size) * factorial(2 - size) / 12.0 * change
                }
            };
            let expected: f64 = (0..16).filter(|known| known & (first | second) == 0).map(term).sum();
            prop_assert!((sums[shap::pair(a, b)] - expected).abs() < 1e-5, "{a} {b}: {sums:?} {expected}");
        }
    }
}
