//! Binning values, and moving the rows of dense and sparse blocks down a tree.

use arrowwood_kernels::block::{self, BinIndices, BlockWriter, ColumnRemap, DenseBlock, SparseBlock, Width};
use arrowwood_kernels::histogram::{self, Gradient, GradientSum};
use arrowwood_kernels::partition::{self, EXITS, NO_GROUP, RoutingScratch, Rule, TOP_LEVELS, TopLevelsPlan};
use arrowwood_kernels::{Simd, accumulate, binning};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{any_value, bin, block, config, sized_block};

/// In a sparse block, the bins of feature `n` start at `n` times this. A bin index of this or more means
/// missing.
const PRESENT: u32 = 200;

/// Builds the sparse block that has the same values as `dense`.
fn sparse_of(dense: DenseBlock<'_>) -> Vec<u32> {
    let mut writer = BlockWriter::new(true, dense.rows(), 0);
    for row in 0..dense.rows() {
        let bin_indices = (0..dense.columns()).map(|column| (column as u32, dense.bin_index(row, column)));
        let present = bin_indices.filter(|&(_, bin_index)| bin_index < PRESENT);
        writer.push(
            &present
                .flat_map(|(column, bin_index)| (column * PRESENT + bin_index).to_ne_bytes())
                .collect::<Vec<_>>(),
        );
    }
    bytemuck::pod_collect_to_vec(&writer.finish())
}

fn routes_as_its_twin<P: partition::Position + PartialEq + std::fmt::Debug>(
    simd: Simd,
    (blocks, rules): (&[BinIndices<'_>], &[Rule]),
    levels: usize,
    table: &[u16],
    groups: usize,
) {
    let [mut expected, mut at_once, mut by_levels] = [(); 3].map(|()| vec![P::of(0); blocks[0].rows()]);
    partition::advance_scalar(blocks, rules, levels, &mut expected);
    let (lists, scratch) = (partition::group_scalar(&expected, table, groups), &mut Vec::new());
    partition::advance(simd, blocks, rules, levels, &mut at_once);
    assert_eq!(at_once, expected);
    assert_eq!(partition::group(simd, &at_once, table, groups, scratch).lists(simd), lists);
    (0..levels).for_each(|_| partition::advance(simd, blocks, rules, 1, &mut by_levels));
    assert_eq!(by_levels, expected);

    // The last step down starts from the parent of each row's leaf.
    let mut leaves = expected.clone();
    partition::advance_scalar(blocks, rules, rules.len().ilog2() as usize + 1, &mut leaves);
    let is_leaf = |node: u32| rules[node as usize].left == node;
    let parent_of_leaves = |&leaf: &P| {
        let has_leaf = |rule: &Rule| (rule.left..rule.left + 2).contains(&(leaf.index() as u32));
        let is_last_split =
            |(node, rule): (u32, &Rule)| !is_leaf(node) && is_leaf(rule.left) && is_leaf(rule.left + 1);
        (0..)
            .zip(rules)
            .find(|&(node, rule)| has_leaf(rule) && is_last_split((node, rule)))
            .map_or(leaf, |(node, _)| P::of(node))
    };
    let mut positions = Vec::from_iter(leaves.iter().map(parent_of_leaves));
    partition::advance_to_leaves(simd, blocks, rules, &mut positions);
    assert_eq!(positions, leaves);

    let BinIndices::Dense(block) = blocks[0] else { return };
    let gradients = Vec::from_iter((0..block.rows()).map(|row| Gradient { g: row as f32, h: 1.0 }));
    let selected = partition::group(simd, &at_once, table, groups, scratch);
    let (bytes, mut used) = (partition::RowCopies::bytes(selected.count()), 64);
    let mut buffer = vec![0u64; (used + bytes) / 8];
    let buffer: &mut [u8] = bytemuck::cast_slice_mut(&mut buffer);
    let copies = partition::RowCopies::new(simd, &selected, (block, &gradients), buffer, &mut used).unwrap();
    let again = partition::RowCopies::new(simd, &selected, (block, &gradients), buffer, &mut used);
    assert_eq!((used, again.is_some()), (64 + bytes, bytes == 0));
    for group in 0..groups {
        let ((bin_indices, copied), rows) =
            (copies.rows(buffer, group), lists.rows(group).iter().map(|&row| usize::from(row)));
        assert_eq!(copied, Vec::from_iter(rows.clone().map(|row| gradients[row])));
        assert!(bin_indices.iter().zip(rows).all(|(copy, row)| copy.starts_with(blocks[0].row_bytes(row))));
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn search(
        mut cuts in vec(any_value(), 420),
        count in prop_oneof![0..420usize, 254..258usize],
        values in vec(any_value(), 0..200),
    ) {
        cuts.retain(|cut| !cut.is_nan());
        cuts.truncate(count);
        cuts.sort_by(f32::total_cmp);
        let values = [values, cuts.clone()].concat();
        let mut expected = vec![0; values.len()];
        binning::search_scalar(&cuts, 999, &values, &mut expected);
        for simd in Simd::available() {
            let mut bin_indices = vec![0; values.len()];
            binning::search(simd, &cuts, 999, &values, &mut bin_indices);
            prop_assert_eq!(&bin_indices, &expected);
        }
    }

    #[test]
    fn advance_then_group(
        blocks in prop_oneof![0..8usize, 0..1200usize].prop_flat_map(|rows| vec(block(rows), 1..4)),
        splits in prop_oneof![1..8usize, 1..300usize]
            .prop_flat_map(|count| vec((0..99u32, 0..99u32, 0..200u32, 0..400u32, vec(any::<u64>(), 0..6)), count)),
        use_sets: bool,
        levels in 0..10usize,
        groups in prop_oneof![1..6u16, 1..300u16],
    ) {
        let blocks: Vec<_> = blocks.iter().map(|(bytes, stride, width)| DenseBlock::new(bytes, *stride, *width)).collect();
        let mut rules: Vec<_> = (0..=2 * splits.len() as u32).map(Rule::stay).collect();
        for (node, (block, column, low, high, set)) in splits.into_iter().enumerate() {
            let block = block % blocks.len() as u32;
            let column = column % blocks[block as usize].columns() as u32;
            let set = if use_sets { set } else { Vec::new() };
            rules[node] = Rule { block, column, missing: 0, left: 2 * node as u32 + 1, range: low..high, set };
        }
        let blocks: Vec<_> = blocks.into_iter().map(BinIndices::Dense).collect();
        let group_of = |node: u16| if node % 3 == 1 { NO_GROUP } else { node * 7 % groups };
        let (table, groups) = (Vec::from_iter((0..rules.len() as u16).map(group_of)), groups.into());
        for simd in Simd::available() {
            routes_as_its_twin::<u32>(simd, (&blocks, &rules), levels, &table, groups);
            routes_as_its_twin::<u16>(simd, (&blocks, &rules), levels, &table, groups);
            if rules.len() <= 256 {
                routes_as_its_twin::<u8>(simd, (&blocks, &rules), levels, &table, groups);
            }
        }
    }

    #[test]
    fn top_levels(
        blocks in prop_oneof![1..8usize, 1..700usize].prop_flat_map(|rows| vec(block(rows), 1..4)),
        trees in vec(prop_oneof![0..8usize, 1..400usize].prop_flat_map(|count| {
            vec((0..99u32, 0..99u32, 0..200u32, 0..400u32, vec(any::<u64>(), 0..6), 0..12u32), count)
        }), 1..4),
        use_sets: bool,
    ) {
        let dense: Vec<_> = blocks.iter().map(|(bytes, stride, width)| DenseBlock::new(bytes, *stride, *width)).collect();
        let widths = Vec::from_iter(blocks.iter().map(|&(.., width)| Some(width)));
        let tree_of = |splits: Vec<(u32, u32, u32, u32, Vec<u64>, u32)>| {
            let mut rules: Vec<_> = (0..=2 * splits.len() as u32).map(Rule::stay).collect();
            // Some nodes stay leaves, so that the trees are uneven.
            for (node, (block, column, low, high, set, _)) in splits.into_iter().enumerate().filter(|(_, split)| split.5 > 0) {
                let block = block % dense.len() as u32;
                let column = column % dense[block as usize].columns() as u32;
                let set = if use_sets { set } else { Vec::new() };
                rules[node] = Rule { block, column, missing: 511, left: 2 * node as u32 + 1, range: low..high, set };
            }
            rules
        };
        let trees = Vec::from_iter(trees.into_iter().map(tree_of));
        let blocks = Vec::from_iter(dense.iter().copied().map(BinIndices::Dense));
        let mut scratch = RoutingScratch::default();
        for simd in Simd::available().into_iter().filter(|simd| simd.has_byte_shuffles()) {
            let top = TopLevelsPlan::new(simd, &widths, trees.iter().map(|rules| &rules[..])).unwrap().build();
            let routed = Vec::from_iter(top.route(&blocks, &mut scratch));
            prop_assert_eq!(routed.len(), trees.len());
            for ((exits, nodes), rules) in routed.into_iter().zip(&trees) {
                let mut expected = vec![0u32; blocks[0].rows()];
                partition::advance_scalar(&blocks, rules, TOP_LEVELS, &mut expected);
                prop_assert_eq!(Vec::from_iter(exits.iter().map(|&exit| nodes[usize::from(exit)])), expected);
            }
        }
    }

    #[test]
    fn exit_values(exits in vec(any::<u8>(), 0..300), values in vec(-9f32..9.0, EXITS)) {
        let before = Vec::from_iter((0..exits.len()).map(|row| row as f32));
        let expected = Vec::from_iter(before.iter().zip(&exits).map(|(margin, &exit)| margin + values[usize::from(exit)]));
        for simd in Simd::available() {
            let mut margins = before.clone();
            partition::add_exit_values(simd, &exits, values.first_chunk().unwrap(), &mut margins);
            prop_assert_eq!(&margins, &expected);
        }
    }

    #[test]
    fn group_a_span_of_nodes(
        (before, span) in (prop_oneof![0..130usize, 0..65_000usize], prop_oneof![1..126usize, 250..260usize]),
        draws in vec(any::<u16>(), 0..1200),
        groups in prop_oneof![1..40u16, 250..260u16],
    ) {
        let group_of = |at: usize| if at % 3 == 1 { NO_GROUP } else { groups - 1 - (at * 7) as u16 % groups };
        let table = [vec![NO_GROUP; before], (0..span).map(group_of).collect()].concat();
        // Half of the rows are in or near the span, and the others are anywhere.
        let back = |draw: u16| usize::from(draw / 2) % if draw.is_multiple_of(2) { table.len() } else { table.len().min(600) };
        let positions = Vec::from_iter(draws.into_iter().map(|draw| (table.len() - 1 - back(draw)) as u16));
        let (expected, scratch) = (partition::group_scalar(&positions, &table, groups.into()), &mut Vec::new());
        // One-byte positions are also tried with a table that has more than 256 nodes.
        let bytes = Vec::from_iter(positions.iter().map(|&position| position as u8));
        let of_bytes = partition::group_scalar(&bytes, &table, groups.into());
        for simd in Simd::available() {
            prop_assert_eq!(&partition::group(simd, &positions, &table, groups.into(), scratch).lists(simd), &expected);
            prop_assert_eq!(&partition::group(simd, &bytes, &table, groups.into(), scratch).lists(simd), &of_bytes);
        }
    }

    #[test]
    fn a_sparse_block_routes_and_sums_as_its_dense_twin(
        (bytes, stride, width) in sized_block(),
        gradients in vec(bin(), 700),
        splits in vec((0..99u32, 0..PRESENT, any::<bool>(), proptest::option::weighted(0.2, any::<u64>())), 7),
        sparse_nodes: u8,
        step in 1..4usize,
    ) {
        let dense = DenseBlock::new(&bytes, stride, width);
        let words = sparse_of(dense);
        let sparse = SparseBlock::new(&words, dense.rows());
        // The nodes whose bits are set read the sparse block, which comes second.
        let rules = |sparse_nodes: u8| {
            let mut rules: Vec<_> = (0..15).map(Rule::stay).collect();
            for (node, &(column, low, missing_right, set)) in (0..).zip(&splits) {
                let block = u32::from(sparse_nodes >> node & 1);
                let column = column % dense.columns() as u32 * [1, PRESENT][block as usize];
                let range = low..if missing_right { 512 } else { PRESENT };
                let set = Vec::from_iter(set);
                rules[node as usize] = Rule { block, column, missing: PRESENT, left: 2 * node + 1, range, set };
            }
            rules
        };
        let blocks = [BinIndices::Dense(dense), BinIndices::Sparse(sparse)];
        let mut expected = vec![0u8; dense.rows()];
        partition::advance_scalar(&blocks, &rules(0), 3, &mut expected);
        let rows: Vec<u16> = (0..dense.rows() as u16).step_by(step).collect();
        let (gradients, empty) = (&gradients[..rows.len()], vec![GradientSum::default(); dense.columns() * PRESENT as usize]);
        let mut sums = empty.clone();
        accumulate::accumulate_sparse_scalar(sparse, &rows, gradients, &mut sums);
        for (column, bins) in sums.chunks(PRESENT as usize).enumerate() {
            let present = rows.iter().zip(gradients).filter(|(row, _)| dense.bin_index(usize::from(**row), column) < PRESENT);
            prop_assert_eq!(histogram::total(bins), present.fold(GradientSum::default(), |sum, (_, &gradient)| sum + gradient));
        }
        for simd in Simd::available() {
            for sparse_nodes in [sparse_nodes, u8::MAX] {
                let mut positions = vec![0u8; dense.rows()];
                partition::advance(simd, &blocks, &rules(sparse_nodes), 3, &mut positions);
                prop_assert_eq!(&positions, &expected);
            }
            let mut bins = empty.clone();
            accumulate::accumulate_sparse(simd, sparse, &rows, gradients, &mut bins);
            prop_assert_eq!(&bins, &sums);
        }
    }

    #[test]
    fn recode((bytes, stride, width) in sized_block(), wide: bool, step in 1..4usize) {
        let from = DenseBlock::new(&bytes, stride, width);
        let bin_indices: Vec<u32> = (0..512).map(|bin_index| bin_index * 7 % 251).collect();
        let columns: Vec<_> = (0..from.columns()).rev().step_by(2).map(|column| ColumnRemap { block: from, column, new_bins: &bin_indices }).collect();
        let (rows, width): (Vec<u16>, _) = ((0..from.rows() as u16).step_by(step).collect(), if wide { Width::Two } else { Width::One });
        let bytes = block::remap_bins(&columns, &rows, width);
        let to = DenseBlock::new(&bytes, columns.len() * width.bytes(), width);
        prop_assert_eq!(to.rows(), rows.len());
        for (at, &row) in rows.iter().enumerate() {
            prop_assert!(columns.iter().enumerate().all(|(place, old)| to.bin_index(at, place) == bin_indices[from.bin_index(row.into(), old.column) as usize]));
        }
    }
}
