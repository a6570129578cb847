//! Exact TreeSHAP, a root-to-leaf path at a time.
//!
//! For each feature `j` on a path, let `z` be the share of the cover that takes the path's turns
//! on it, and `o` be 1 if the row takes them all and else 0. With `a_j(t) = z + (o − z)·t`, a leaf
//! of value `v` gives feature `i`
//!
//! ```text
//! v · ∫₀¹ (o_i − z_i) · Π a_j(t) / a_i(t) dt
//! ```
//!
//! and a pair of features half of the same with both factors taken out. The integrand is a
//! polynomial, so Gauss–Legendre quadrature with half as many points as features is exact.
//!
//! Each term is rounded to a multiple of a tiny power of two, so that 64-bit floats add them without
//! error, and a device may do so in any order.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::forest::FlatForest;
use crate::math::power_of_two;

/// Sums are kept for this many rows side by side.
pub const ROWS: usize = 32;
/// Points of quadrature are taken this many at a time.
const POINTS: usize = 4;

/// One turn of a path. A path's steps are sorted by feature.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    /// Counted from the tree's root.
    node: u32,
    right: u32,
    /// On a feature's last step, the share of the cover that takes all its steps; else negative.
    share: f32,
}

/// The way to one leaf.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    first_step: u64,
    steps: u32,
    tree: u32,
    leaf: u32,
    /// Its rule has this many groups of points, a power of two, and starts at one less.
    groups: u32,
}

/// A group of points of a quadrature rule.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Points {
    places: [f32; POINTS],
    weights: [f32; POINTS],
}

/// Every path of a forest.
#[derive(Clone, Debug)]
pub struct Paths {
    paths: Vec<Path>,
    steps: Vec<Step>,
    rules: Vec<Points>,
    /// Each tree's first path, and then the end.
    bounds: Vec<usize>,
    /// Adding this and taking it away again rounds a term.
    pub rounder: f64,
}

/// What is summed for each row and output, when the trees test this many features.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terms {
    /// A sum for each feature.
    Contributions(usize),
    /// A sum for each [`pair`]. That of a feature with itself is its whole contribution.
    Interactions(usize),
}

impl Terms {
    /// The number of sums.
    pub fn count(self) -> usize {
        match self {
            Self::Contributions(features) => features,
            Self::Interactions(features) => pair(0, features),
        }
    }
}

/// The place of features `low` and `high` among the sums of [`Terms::Interactions`].
#[inline(always)]
pub fn pair(low: usize, high: usize) -> usize {
    high * (high + 1) / 2 + low
}

/// Calls `each` with every leaf of a tree and the turns that lead to it, each a node and a side.
fn for_each_leaf(forest: &FlatForest, tree: usize, mut each: impl FnMut(u32, &[(u32, u32)])) {
    let (nodes, mut turns, mut node) = (forest.nodes_of(tree), Vec::new(), 0);
    loop {
        while nodes[node as usize].left != node {
            turns.push((node, 0));
            node = nodes[node as usize].left;
        }
        each(node, &turns);
        let Some(fork) = turns.iter().rposition(|&(_, right)| right == 0) else { return };
        turns.truncate(fork + 1);
        turns[fork].1 = 1;
        node = nodes[turns[fork].0 as usize].left + 1;
    }
}

impl Paths {
    /// The numbers of paths and of steps.
    fn count(forest: &FlatForest) -> (usize, usize) {
        let mut counts = (0, 0);
        for tree in 0..forest.trees.len() {
            for_each_leaf(forest, tree, |_, turns| counts = (counts.0 + 1, counts.1 + turns.len()));
        }
        counts
    }

    /// The memory that the paths of `forest` would take.
    pub fn size(forest: &FlatForest) -> usize {
        let (paths, steps) = Self::count(forest);
        paths * size_of::<Path>() + steps * size_of::<Step>() + 8 * forest.trees.len()
    }

    /// `cover` gives the cover of a tree's node.
    pub fn new(forest: &FlatForest, cover: impl Fn(usize, usize) -> f32) -> Self {
        let (paths, steps) = Self::count(forest);
        let (mut paths, mut steps, mut bounds) =
            (Vec::with_capacity(paths), Vec::with_capacity(steps), vec![0]);
        for tree in 0..forest.trees.len() {
            let nodes = forest.nodes_of(tree);
            let step = |&(node, right): &(u32, u32)| {
                let share =
                    cover(tree, (nodes[node as usize].left + right) as usize) / cover(tree, node as usize);
                Step { node, right, share: if share.is_nan() { 0.5 } else { share.clamp(0.0, 1.0) } }
            };
            let feature = |step: &Step| nodes[step.node as usize].feature();
            for_each_leaf(forest, tree, |leaf, turns| {
                let (first, mut features) = (steps.len(), 0u32);
                steps.extend(turns.iter().map(step));
                steps[first..].sort_by_key(feature);
                for run in steps[first..].chunk_by_mut(|a, b| feature(a) == feature(b)) {
                    let share = run.iter_mut().map(|step| std::mem::replace(&mut step.share, -1.0)).product();
                    run[run.len() - 1].share = share;
                    features += 1;
                }
                let groups = features.div_ceil(2 * POINTS as u32).next_power_of_two();
                paths.push(Path {
                    first_step: first as u64,
                    steps: turns.len() as u32,
                    tree: tree as u32,
                    leaf,
                    groups,
                });
            });
            bounds.push(paths.len());
        }
        let most = paths.iter().map(|path| path.groups).max().unwrap_or(1);
        let rules = (0..=most.ilog2()).flat_map(|power| gauss_legendre(1 << power)).collect();
        // The terms of one tree come to at most twice its largest leaf.
        let largest = |tree: &[Path]| {
            tree.iter().flat_map(|path| path.values(forest).1).fold(0f32, |top, value| top.max(value.abs()))
        };
        let bound: f64 =
            paths.chunk_by(|a, b| a.tree == b.tree).map(|tree| 4.0 * f64::from(largest(tree))).sum();
        let rounder = 1.5 * power_of_two((bound.to_bits() >> 52) as i32 - 1020);
        Self { paths, steps, rules, bounds, rounder }
    }

    /// The paths of some trees.
    pub fn of_trees(&self, trees: Range<usize>) -> Range<usize> {
        self.bounds[trees.start]..self.bounds[trees.end]
    }

    /// The bytes of the paths, the steps and the points.
    pub fn arrays(&self) -> [&[u8]; 3] {
        [
            bytemuck::cast_slice(&self.paths),
            bytemuck::cast_slice(&self.steps),
            bytemuck::cast_slice(&self.rules),
        ]
    }

    /// Adds to each output's margin the mean of some trees over their covers.
    pub fn add_means(&self, forest: &FlatForest, trees: Range<usize>, margins: &mut [f64]) {
        for path in &self.paths[self.of_trees(trees)] {
            let shares = self.steps_of(path).iter().map(|step| f64::from(step.share));
            let share: f64 = shares.filter(|&share| share >= 0.0).product();
            let (output, values) = path.values(forest);
            margins[output..]
                .iter_mut()
                .zip(values)
                .for_each(|(sum, &value)| *sum += share * f64::from(value));
        }
    }

    fn steps_of(&self, path: &Path) -> &[Step] {
        &self.steps[path.first_step as usize..][..path.steps as usize]
    }
}

impl Path {
    /// Its first output, and its leaf's values.
    #[inline(always)]
    fn values<'a>(&self, forest: &'a FlatForest) -> (usize, &'a [f32]) {
        forest.leaf(self.tree as usize, self.leaf)
    }
}

/// The rule on the interval from 0 to 1, by Newton's method on Legendre's polynomial.
fn gauss_legendre(groups: usize) -> Vec<Points> {
    let (mut rule, count) = (vec![Points::zeroed(); groups], groups * POINTS);
    for at in 0..count {
        let angle = std::f64::consts::PI * (at as f64 + 0.75) / (count as f64 + 0.5);
        // Its cosine, without the platform's library.
        let mut x =
            (1..20).rev().fold(1.0, |rest, n| 1.0 - rest * angle * angle / f64::from(2 * n * (2 * n - 1)));
        let mut slope = 1.0;
        for _ in 0..8 {
            let next =
                |(older, old): (f64, f64), n| (old, ((2.0 * n - 1.0) * x * old - (n - 1.0) * older) / n);
            let (before, value) = (1..=count).map(|n| n as f64).fold((0.0, 1.0), next);
            slope = count as f64 * (before - x * value) / (1.0 - x * x);
            x -= value / slope;
        }
        rule[at / POINTS].places[at % POINTS] = (((1.0 - x) / 2.0) as f32).min(1f32.next_down());
        rule[at / POINTS].weights[at % POINTS] = (1.0 / ((1.0 - x * x) * slope * slope)) as f32;
    }
    rule
}

multiversion! {
    /// Adds the terms of some trees for [`ROWS`] rows. `values` has each feature's, and `sums` is
    /// output after output.
    pub fn explain(
        forest: &FlatForest,
        paths: &Paths,
        trees: Range<usize>,
        terms: Terms,
        values: &[[f32; ROWS]],
        sums: &mut [[f64; ROWS]],
    ) {
        explain_rows(forest, paths, trees, terms, values, sums);
    }
}

/// The twin of [`explain`], for one row.
pub fn explain_scalar(
    forest: &FlatForest,
    paths: &Paths,
    trees: Range<usize>,
    terms: Terms,
    values: &[f32],
    sums: &mut [f64],
) {
    explain_rows::<1>(forest, paths, trees, terms, values.as_chunks().0, sums.as_chunks_mut().0);
}

/// A number for each point and row.
type Table<const N: usize> = [[f32; N]; POINTS];

#[inline(always)]
fn explain_rows<const N: usize>(
    forest: &FlatForest,
    paths: &Paths,
    trees: Range<usize>,
    terms: Terms,
    values: &[[f32; N]],
    sums: &mut [[f64; N]],
) {
    // For each feature of the path, (o − z) / a(t).
    let mut rates: Vec<(usize, Table<N>)> = Vec::new();
    for path in &paths.paths[paths.of_trees(trees)] {
        let (nodes, (output, leaf)) = (forest.nodes_of(path.tree as usize), path.values(forest));
        let (sums, leaf) = (&mut sums[output * terms.count()..], (leaf, paths.rounder));
        if rates.len() < path.steps as usize {
            rates.resize(path.steps as usize, (0, [[0.0; N]; POINTS]));
        }
        for Points { places, weights } in &paths.rules[path.groups as usize - 1..][..path.groups as usize] {
            let mut product: Table<N> = weights.map(|weight| [weight; N]);
            let (off_rates, mut follows, mut features) = (places.map(|t| -1.0 / (1.0 - t)), [u32::MAX; N], 0);
            for &Step { node, right, share } in paths.steps_of(path) {
                let node = nodes[node as usize];
                let rows = follows.iter_mut().zip(&values[node.feature()]);
                let agrees = |goes_right: bool| (u32::from(goes_right) ^ right).wrapping_sub(1);
                if node.has_set() {
                    for (follows, &value) in rows {
                        *follows &= agrees(node.goes_right::<true>(&forest.sets, value));
                    }
                } else {
                    for (follows, &value) in rows {
                        *follows &= agrees(node.goes_right::<false>(&[], value));
                    }
                }
                if share < 0.0 {
                    continue;
                }
                let (feature, rate) = &mut rates[features];
                for point in 0..POINTS {
                    let (on, off) = (share + (1.0 - share) * places[point], share * (1.0 - places[point]));
                    let on_rate = (1.0 - share) / on;
                    for row in 0..N {
                        product[point][row] *= choose(follows[row], on, off);
                        rate[point][row] = choose(follows[row], on_rate, off_rates[point]);
                    }
                }
                (*feature, follows, features) = (node.feature(), [u32::MAX; N], features + 1);
            }
            for (at, (low, rate)) in rates[..features].iter().enumerate() {
                let without_low = times(&product, rate);
                let Terms::Interactions(_) = terms else {
                    add_term(&without_low, leaf, 1.0, &mut sums[*low..], terms.count());
                    continue;
                };
                add_term(&without_low, leaf, 1.0, &mut sums[pair(*low, *low)..], terms.count());
                for (high, rate) in &rates[at + 1..features] {
                    add_term(
                        &times(&without_low, rate),
                        leaf,
                        0.5,
                        &mut sums[pair(*low, *high)..],
                        terms.count(),
                    );
                }
            }
        }
    }
}

#[inline(always)]
fn choose(mask: u32, set: f32, clear: f32) -> f32 {
    f32::from_bits(set.to_bits() & mask | clear.to_bits() & !mask)
}

#[inline(always)]
fn times<const N: usize>(a: &Table<N>, b: &Table<N>) -> Table<N> {
    let mut product = *a;
    for (product, b) in product.as_flattened_mut().iter_mut().zip(b.as_flattened()) {
        *product *= b;
    }
    product
}

/// Adds the integral, times each value of the leaf, to sums that are `stride` apart.
#[inline(always)]
fn add_term<const N: usize>(
    [a, b, c, d]: &Table<N>,
    (leaf, rounder): (&[f32], f64),
    factor: f32,
    sums: &mut [[f64; N]],
    stride: usize,
) {
    for (at, value) in leaf.iter().enumerate() {
        for (row, sum) in sums[at * stride].iter_mut().enumerate() {
            *sum +=
                (f64::from(((a[row] + b[row]) + (c[row] + d[row])) * (value * factor)) + rounder) - rounder;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rules_integrate_powers_up_to_twice_their_points() {
        for groups in [1, 2, 4, 16] {
            let rule = super::gauss_legendre(groups);
            for power in 0..8 * groups as i32 {
                let points = rule.iter().flat_map(|group| group.places.iter().zip(&group.weights));
                let sum: f64 = points.map(|(&t, &weight)| f64::from(t).powi(power) * f64::from(weight)).sum();
                assert!((sum * f64::from(power + 1) - 1.0).abs() < 4e-6, "{groups} {power}");
            }
        }
    }
}
