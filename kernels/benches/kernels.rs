//! Times each kernel at each SIMD level, and its scalar twin, on one page of 28 features.

use std::hint::black_box;
use std::time::Duration;

use arrowwood_kernels::accumulate::{self, NextBins};
use arrowwood_kernels::block::{BinIndices, BlockWriter, DenseBlock, SparseBlock, Width};
use arrowwood_kernels::forest::{self, FlatForest, SplitCondition};
use arrowwood_kernels::histogram::{self, Gradient, GradientSum, Scale};
use arrowwood_kernels::lanes::WideSum;
use arrowwood_kernels::loss::{self, Derivative, Loss};
use arrowwood_kernels::partition::{self, NO_GROUP, RoutingScratch, Rule, TopLevelsPlan};
use arrowwood_kernels::shap::{self, Paths, Terms};
use arrowwood_kernels::split::{self, Lane, Scorer, Tie};
use arrowwood_kernels::sum::ExactSum;
use arrowwood_kernels::{Simd, binning, math};
use criterion::{Criterion, Throughput};

const ROWS: usize = 1 << 16;
const COLUMNS: usize = 28;
/// The rows that the histogram stage sums at a time.
const BATCH_ROWS: usize = 2048;
const SCALE: Scale = Scale { g: (1u64 << 40) as f32, h: (1u64 << 40) as f32 };

/// Repeatable pseudo-random numbers between 0 and 1.
fn uniform(count: usize) -> Vec<f32> {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f32 / (1 << 24) as f32
    };
    (0..count).map(|_| next()).collect()
}

/// Times `run` with `None`, which selects the scalar twin, and then with each level.
fn compare(criterion: &mut Criterion, name: &str, elements: usize, mut run: impl FnMut(Option<Simd>)) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(elements as u64));
    for simd in std::iter::once(None).chain(Simd::available().into_iter().map(Some)) {
        group.bench_function(simd.map_or("scalar", Simd::name), |bencher| {
            bencher.iter(|| run(black_box(simd)))
        });
    }
}

fn histograms(criterion: &mut Criterion, block: DenseBlock<'_>) {
    let gradients: Vec<_> = uniform(ROWS).iter().map(|&x| Gradient { g: x - 0.5, h: x }).collect();
    let mut fixed = vec![GradientSum::default(); BATCH_ROWS];
    compare(criterion, "quantize", BATCH_ROWS, |simd| match simd {
        Some(simd) => histogram::quantize(simd, &gradients[..BATCH_ROWS], SCALE, &mut fixed),
        None => histogram::quantize_scalar(&gradients[..BATCH_ROWS], SCALE, &mut fixed),
    });
    histogram::quantize_scalar(&gradients[..BATCH_ROWS], SCALE, &mut fixed);

    let mut sums = Default::default();
    compare(criterion, "magnitudes", BATCH_ROWS, |simd| match simd {
        Some(simd) => histogram::add_magnitudes(simd, &gradients[..BATCH_ROWS], &mut sums),
        None => histogram::add_magnitudes_scalar(&gradients[..BATCH_ROWS], &mut sums),
    });

    let rows: Vec<u16> = (0..=u16::MAX).step_by(ROWS / BATCH_ROWS).collect();
    let (mut out_rows, mut out) = (vec![[0; 32]; BATCH_ROWS], vec![Gradient::default(); BATCH_ROWS]);
    compare(criterion, "gather", BATCH_ROWS, |simd| match simd {
        Some(simd) => histogram::gather(simd, block, &gradients, &rows, &mut out_rows, &mut out),
        None => histogram::gather_scalar(block, &gradients, &rows, &mut out_rows, &mut out),
    });

    let starts: Vec<u32> = (0..COLUMNS as u32).map(|column| column * 256).collect();
    let mut bins = vec![GradientSum::default(); COLUMNS * 256];
    let next = NextBins::at(&bins);
    compare(criterion, "accumulate", BATCH_ROWS * COLUMNS, |simd| match simd {
        Some(simd) => {
            accumulate::accumulate(simd, block.slice(0..BATCH_ROWS), 0, &starts, &fixed, &mut bins, next)
        }
        None => accumulate::accumulate_scalar(block.slice(0..BATCH_ROWS), &starts, &fixed, &mut bins),
    });

    let pairs = Vec::from_iter(fixed.iter().map(|&bin| WideSum([bin; 2])));
    let mut sums = vec![WideSum::default(); bins.len()];
    compare(criterion, "accumulate_pairs", 2 * BATCH_ROWS * COLUMNS, |simd| match simd {
        Some(simd) => {
            accumulate::accumulate(simd, block.slice(0..BATCH_ROWS), 0, &starts, &pairs, &mut sums, next)
        }
        None => accumulate::accumulate_scalar(block.slice(0..BATCH_ROWS), &starts, &pairs, &mut sums),
    });

    let columns: Vec<(u32, u32)> = (0..).zip(starts.iter().copied()).collect();
    compare(criterion, "accumulate_columns", BATCH_ROWS * COLUMNS, |simd| match simd {
        Some(simd) => accumulate::accumulate_columns(
            simd,
            block.slice(0..BATCH_ROWS),
            &columns,
            &fixed,
            &mut bins,
            next,
        ),
        None => accumulate::accumulate_scalar(block.slice(0..BATCH_ROWS), &starts, &fixed, &mut bins),
    });

    let mut writer = BlockWriter::new(true, BATCH_ROWS, 0);
    for row in 0..BATCH_ROWS {
        let entries: [u32; 7] = std::array::from_fn(|at| starts[4 * at] + block.bin_index(row, at));
        writer.push(bytemuck::cast_slice(&entries));
    }
    let words: Vec<u32> = bytemuck::pod_collect_to_vec(&writer.finish());
    let (sparse, rows): (_, Vec<u16>) =
        (SparseBlock::new(&words, BATCH_ROWS), (0..BATCH_ROWS as u16).collect());
    compare(criterion, "accumulate_sparse", BATCH_ROWS * 7, |simd| match simd {
        Some(simd) => accumulate::accumulate_sparse(simd, sparse, &rows, &fixed, &mut bins),
        None => accumulate::accumulate_sparse_scalar(sparse, &rows, &fixed, &mut bins),
    });

    let other = bins.clone();
    compare(criterion, "add", other.len(), |simd| match simd {
        Some(simd) => histogram::add(simd, &mut bins, &other),
        None => histogram::add_scalar(&mut bins, &other),
    });
    compare(criterion, "subtract", other.len(), |simd| match simd {
        Some(simd) => histogram::subtract(simd, &mut bins, &other),
        None => histogram::subtract_scalar(&mut bins, &other),
    });

    let scorer = Scorer {
        scale: SCALE,
        lambda: 1.0,
        alpha: 0.0,
        min_child_weight: 1.0,
        credits: [0.0; 2],
        category_prior: 0.0,
        category_cost: 0.0,
        lower: f64::NEG_INFINITY,
        upper: f64::INFINITY,
        direction: 0,
    };
    let bins = &fixed[..256];
    let lanes = [Lane { scorer, bins, start: GradientSum::default(), total: histogram::total(bins) }];
    compare(criterion, "ceiling", bins.len(), |simd| match simd {
        Some(simd) => {
            _ = black_box(split::ThresholdSearch::new(scorer, lanes[0].total).best_cuts(
                simd,
                black_box(bins),
                256,
                0,
                f32::MAX,
            ))
        }
        None => _ = black_box(split::scan_scalar(black_box(&lanes), Tie::First)),
    });
    compare(criterion, "scan", bins.len(), |simd| {
        black_box(match simd {
            Some(simd) => split::scan(simd, black_box(&lanes), Tie::First),
            None => split::scan_scalar(black_box(&lanes), Tie::First),
        });
    });
}

/// Routes the rows through a block of ten trees of depth 8. With `sets`, every split is on a set of categories.
fn top_levels(criterion: &mut Criterion, block: DenseBlock<'_>, sets: bool) {
    const TREES: u32 = 10;
    let rule = |tree: u32, node: u32| {
        let column = (tree + 11 * node) % if sets { 6 } else { COLUMNS as u32 };
        let split = Rule { column, missing: 255, left: 2 * node + 1, ..Rule::default() };
        match node {
            255.. => Rule::stay(node),
            _ if sets => {
                Rule { set: vec![u64::from(node + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15); 4], ..split }
            }
            _ => Rule { range: 128..256, ..split },
        }
    };
    let trees = Vec::from_iter((0..TREES).map(|tree| Vec::from_iter((0..511).map(|node| rule(tree, node)))));
    let (blocks, mut positions) = ([BinIndices::Dense(block)], vec![0u16; ROWS]);
    let mut scratch = RoutingScratch::default();
    let name = if sets { "top_levels_of_sets" } else { "top_levels" };
    compare(criterion, name, ROWS * TREES as usize, |simd| {
        let rules = trees.iter().map(|rules| &rules[..]);
        if let Some(plan) = simd.and_then(|simd| TopLevelsPlan::new(simd, &[Some(Width::One)], rules)) {
            black_box(plan.build().route(&blocks, &mut scratch).count());
            return;
        }
        for rules in &trees {
            positions.fill(0);
            match simd {
                Some(simd) => partition::advance(simd, &blocks, rules, 8, &mut positions),
                None => partition::advance_scalar(&blocks, rules, 8, &mut positions),
            }
        }
    });
}

fn trees(criterion: &mut Criterion, block: DenseBlock<'_>) {
    let rule = |node: u32| match node {
        0..127 => {
            Rule { column: node % COLUMNS as u32, left: 2 * node + 1, range: 128..256, ..Rule::default() }
        }
        _ => Rule::stay(node),
    };
    let rules: Vec<Rule> = (0..255).map(rule).collect();
    let mut positions = vec![0u16; ROWS];
    compare(criterion, "advance", ROWS * 7, |simd| {
        positions.fill(0);
        match simd {
            Some(simd) => partition::advance(simd, &[BinIndices::Dense(block)], &rules, 7, &mut positions),
            None => partition::advance_scalar(&[BinIndices::Dense(block)], &rules, 7, &mut positions),
        }
    });

    partition::advance_scalar(&[BinIndices::Dense(block)], &rules, 7, &mut positions);
    // With AVX2, few groups are sorted by bits and many by counting.
    for groups in [16, 128] {
        let group_of =
            |node: usize| if node.is_multiple_of(2) { (node / 2 % groups) as u16 } else { NO_GROUP };
        let (table, mut scratch) = (Vec::from_iter((0..255).map(group_of)), Vec::new());
        compare(criterion, &format!("group_{groups}"), ROWS, |simd| {
            black_box(match simd {
                Some(simd) => partition::group(simd, &positions, &table, groups, &mut scratch).lists(simd),
                None => partition::group_scalar(&positions, &table, groups),
            });
        });
    }

    let mut tree = FlatForest::with_capacity(255, 255);
    tree.push_tree(0, 1, 7, &uniform(255));
    (0..127).for_each(|node| {
        tree.push_split(node % COLUMNS as u32, SplitCondition::AtLeast(0.5), true, 2 * node + 1)
    });
    (127..255).for_each(|_| tree.push_leaf());
    let (rows, mut leaves) = (uniform(forest::ROWS * COLUMNS), [0; forest::ROWS]);
    let mut block = forest::RowBatch::new(COLUMNS);
    block.fill(&rows.chunks(forest::ROWS).collect::<Vec<_>>(), 0..forest::ROWS);
    compare(criterion, "walk", forest::ROWS, |simd| match simd {
        Some(simd) => forest::walk(simd, &tree, 0, &block, &mut leaves),
        None => rows.chunks(COLUMNS).for_each(|row| _ = black_box(forest::walk_scalar(&tree, 0, row))),
    });

    let paths = Paths::new(&tree, |_, node| 1.0 / (node + 1).next_power_of_two() as f32);
    let (rows, terms) = (&rows[..COLUMNS * shap::ROWS], Terms::Contributions(COLUMNS));
    let mut sums = vec![0.0; rows.len()];
    compare(criterion, "explain", shap::ROWS, |simd| match simd {
        Some(simd) => {
            shap::explain(simd, &tree, &paths, 0..1, terms, rows.as_chunks().0, sums.as_chunks_mut().0)
        }
        None => rows
            .chunks(COLUMNS)
            .for_each(|row| shap::explain_scalar(&tree, &paths, 0..1, terms, row, &mut sums)),
    });
}

/// Times the kernels that map each value. `black_box` keeps the compiler from vectorising their twins.
fn values(criterion: &mut Criterion) {
    let p = uniform(BATCH_ROWS);
    let labels: Vec<f32> = p.iter().rev().map(|x| x.round()).collect();
    let cuts: Vec<f32> = (1..256).map(|n| n as f32 / 256.0).collect();
    let mut bin_indices = vec![0; BATCH_ROWS];
    compare(criterion, "search", BATCH_ROWS, |simd| match simd {
        Some(simd) => binning::search(simd, &cuts, 0, &p, &mut bin_indices),
        None => binning::search_scalar(&cuts, 0, &p, &mut bin_indices),
    });

    let mut values = p.clone();
    compare(criterion, "logistic", BATCH_ROWS, |simd| match simd {
        Some(simd) => loss::logistic(simd, &mut values),
        None => values.iter_mut().for_each(|value| *value = math::sigmoid(black_box(*value))),
    });
    compare(criterion, "softmax", BATCH_ROWS, |simd| match simd {
        Some(simd) => loss::softmax(simd, &mut values, 8),
        None => values.chunks_mut(8).for_each(loss::softmax_of),
    });

    let (kind, mut out) = (Derivative::Logistic(1.0), vec![Gradient::default(); BATCH_ROWS]);
    compare(criterion, "gradients", BATCH_ROWS, |simd| match simd {
        Some(simd) => loss::gradients(simd, kind, &p, &labels, None, &mut out),
        None => {
            (0..BATCH_ROWS).for_each(|i| out[i] = loss::gradient_of(kind, black_box(p[i]), labels[i], 1.0))
        }
    });
    let mut losses = vec![0.0; BATCH_ROWS];
    compare(criterion, "losses", BATCH_ROWS, |simd| match simd {
        Some(simd) => loss::losses(simd, Loss::Log, &p, &labels, None, &mut losses),
        None => (0..BATCH_ROWS)
            .for_each(|i| losses[i] = loss::loss_of(Loss::Log, black_box(p[i]), labels[i], 1.0)),
    });

    let (terms, mut sum): (Vec<f64>, _) =
        (p.iter().map(|&x| math::exp(x.into())).collect(), ExactSum::default());
    compare(criterion, "exact_sum", BATCH_ROWS, |simd| match simd {
        Some(simd) => {
            sum.add_chunks(simd, BATCH_ROWS, |at, out| out.copy_from_slice(&terms[at..][..out.len()]))
        }
        None => terms.iter().for_each(|&term| sum.add(term)),
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(400))
        .sample_size(20)
        .nresamples(2000)
        .configure_from_args();
    let bytes: Vec<u8> = uniform(ROWS * COLUMNS).iter().map(|x| (x * 256.0) as u8).collect();
    let block = DenseBlock::new(&bytes, COLUMNS, Width::One);
    histograms(&mut criterion, block);
    trees(&mut criterion, block);
    top_levels(&mut criterion, block, false);
    top_levels(&mut criterion, block, true);
    values(&mut criterion);
    criterion.final_summary();
}
