//! The arguments of the CUDA kernels. `kernels/cuda/arguments.cuh` is generated from this file.
//!
//! In these types, a target is a node whose histogram is being built, and a lane is one output of one tree.
//! Wherever they appear, `width` is the number of outputs of a tree, `bins` is the number of bins in one
//! output's histogram, and `parallel` is `num_parallel_tree`.
#![allow(missing_docs, reason = "a field is described unless its name and type say it all")]

use super::Ptr;
use crate::forest::{Node, TreeView};
use crate::histogram::{Gradient, GradientSum, Scale};
use crate::partition;
use crate::shap::{Path, Points, Step};
use crate::sum::Digits;

shared! {
    constants {
        /// The maximum number of targets whose rows one launch can list.
        MAX_TARGETS = 2048;
        /// The bytes of shared memory that each warp of `accumulate` needs besides the bins.
        STAGED_BYTES = 640;
        /// The bytes of scratch that `differentiate_groups` needs for each row.
        RANKING_ROW_BYTES = 56;
        /// The binary places of the weights in a [`CountedBucket`].
        WEIGHT_FRACTION_BITS = 48;
    }

    enums {
        Objective {
            SquaredError, SquaredLogError, SmoothAbsolute, Quantile, Expectile, Logistic,
            Hinge, Poisson, Gamma, Tweedie, Softmax, Aft, OnHost,
        }
        Link { Identity, Logistic, Exponential, Step, Softmax, Sorted, Cumulative }
        /// `Weight` sums the weights, and `OnHost` sums nothing. The metrics from `MultiLogLoss` on count each
        /// row once, and the others count it once for each output.
        Metric {
            Weight, OnHost, Squared, SquaredLog, Absolute, Relative, PseudoHuber, Poisson, Gamma, GammaDeviance,
            Tweedie, TweedieDeviance, Quantile, Expectile, LogLoss, Error, LabelSize, Calibration, MultiLogLoss,
            MultiError, MultiBrier, MultiCalibration, Aft, IntervalAccuracy, Coverage, OutputSquared, OutputLabel,
            OutputLabelSquared,
        }
        Distribution { Normal, Logistic, Extreme }
        Method { Thresholds, SingleCategories, SortedCategories }
        /// What a feature has in the bin after its last: nothing, the sum of its missing values, or a place
        /// that `search` fills with the rest of the node's total.
        Missing { Nothing, Summed, Rest }
        /// What `count_buckets` counts: the scores of a binary label, those of one class against the others, or the
        /// sizes of the gradients.
        Counted { Scores, ClassScores, GradientSizes }
        /// The metric whose change weighs a pair of rows in ranking.
        PairMetric { None, Ndcg, Map }
    }

    tables {
        /// A node of a tree that tests bin indices, packed so that one load fetches it. [`Rule::split`] gives
        /// the layout.
        Rule align 16 { left: u32, place: u32, test: u32, end: u32 }
        /// Where a tree's rules start, and the first output that the tree adds to.
        Route { first_rule: u32, output: u32 }
        /// A sum of a metric, with any threshold, power or number of bins, and the bin or the output that it covers.
        Measured { kind: Metric, parameter: f32, index: u32 }
        /// Adjacent columns of one block, whose bins fit shared memory together.
        Strip align 16 {
            /// The bytes that the earlier blocks take in each row.
            before: u32,
            /// Where the strip starts in a row of its block.
            byte: u32,
            stride: u32,
            /// The bytes of one bin index.
            width: u32,
            first_column: u32,
            columns: u32,
            /// The largest number of bins of any of the columns.
            max_bins: u32,
            /// The number of columns whose bins fit in shared memory, up to one for each thread of a warp. It
            /// is 0 if not even one column's bins fit.
            slots: u32,
        }
        Column { feature: u32, first_bin: u32 }
        /// A node whose histogram is being built.
        Target {
            /// The histograms of the node's outputs, one after another. A root's first bin receives its total.
            histogram: Ptr<GradientSum>,
            /// A flag for each feature that says whether to sum it, or null to sum all.
            features: Ptr<u8>,
            tree: u32,
            is_root: u32,
        }
        /// A parent's histogram, and that of the child which is subtracted from it.
        Difference { parent: Ptr<GradientSum>, child: Ptr<GradientSum> }
        Feature {
            method: Method,
            first_bin: u32,
            /// The number of the feature's bins, without that of the missing values.
            count: u32,
            missing: Missing,
            /// The maximum number of bins that a scan puts on the left.
            reach: u32,
            direction: i32,
        }
        /// A node to split. `features` has a flag for each feature that the node may use, or is null if it may
        /// use all.
        ExpandEntry {
            histogram: Ptr<GradientSum>,
            features: Ptr<u8>,
            /// The [cost](crate::split::Scorer::category_cost) of a category in a split, summed over the outputs.
            category_cost: f64,
        }
        /// The sum and the regularisation of one output of a node to split.
        Output {
            total: GradientSum,
            g_unit: f64,
            h_unit: f64,
            lower: f64,
            upper: f64,
            lambda: f64,
            alpha: f64,
            min_child_weight: f64,
            /// The two [credits](crate::split::Scorer::credits), for a negative gradient sum and for a positive
            /// one.
            credit_below: f64,
            credit_above: f64,
            /// The [share](crate::split::Scorer::prior_share) of `total` that each category gets when they are sorted.
            prior_share: f64,
        }
        /// A node's best split on one feature. A gain of 0 means that there is none.
        Found {
            /// Depending on the [`Method`]: the number of bins that go left, the category that goes right, or
            /// the lowest sort key that goes left.
            cut: u64,
            gain: f32,
            default_left: u32,
        }
        /// The rows whose keys share their leading bits. An empty bucket is all zeros.
        CountedBucket {
            /// The leading bits, plus one.
            tag: u32,
            inverted_min: u32,
            max: u32,
            rows: u32,
            /// The weights of the positive and of the negative rows. Each is three sums of 32-bit digits.
            positive_low: u64, positive_middle: u64, positive_high: u64,
            negative_low: u64, negative_middle: u64, negative_high: u64,
        }
        /// What `count_buckets` has found besides the buckets themselves.
        BucketTotals {
            /// The number of buckets in use. If it is over the capacity, the count is unfinished.
            buckets: u32,
            /// A weight that is too large to count, or else 0.
            excess_weight: f32,
        }
        /// A node's best split over all features.
        Chosen { feature: u32, bins: u32, gain: f32, default_left: u16, saw_missing: u16 }
    }

    parts {
        /// A page on the device. Each lane, block, label and output has space for `pitch` rows, of which `rows`
        /// are used.
        Page {
            gradients: Ptr<Gradient>,
            bin_indices: Ptr<u8>,
            labels: Ptr<f32>,
            /// Null if every weight is 1.
            weights: Ptr<f32>,
            /// The rows' base margins, or null if they start from the intercepts.
            starts: Ptr<f32>,
            margins: Ptr<f32>,
            first_row: u64,
            rows: u32,
            pitch: u32,
        }
        /// The layout of a page's sparse features, which follow the dense blocks' `before` bytes for each row.
        /// First come eight bytes for each row that say where its entries are, and then space for `entries_per_row`
        /// entries a row.
        Sparse { before: u32, entries_per_row: u32 }
        Trees { routes: Ptr<Route>, rules: Ptr<Rule>, sets: Ptr<u32>, sparse: Sparse, count: u32 }
        Task {
            levels: Ptr<f32>,
            objective: Objective,
            outputs: u32,
            labels: u32,
            scale_pos_weight: f32,
            huber_slope: f32,
            tweedie_power: f32,
            max_delta_step: f32,
            distribution: Distribution,
            scale: f32,
        }
        /// A ranking objective that pairs each of the `top` rows with all that score lower.
        Ranking {
            /// The factor that makes the groups' weights average 1.
            weight_factor: f64,
            metric: PairMetric,
            top: u32,
            normalize: u32,
            normalize_scores: u32,
            exponential_gain: u32,
        }
        /// Buffers for sorting a page's rows by target, for the `count` targets from `first` on.
        Lists {
            /// The target of each row in each tree.
            targets: Ptr<u16>,
            /// The number of rows of each target. These must start at zero.
            totals: Ptr<u32>,
            /// For each thread block and target, where the block's rows start among the target's.
            offsets: Ptr<u32>,
            /// Where each target's rows start in `rows`, followed by where the last one's end.
            starts: Ptr<u32>,
            rows: Ptr<u32>,
            first: u32,
            count: u32,
        }
        Splitting {
            nodes: Ptr<ExpandEntry>,
            outputs: Ptr<Output>,
            features: Ptr<Feature>,
            /// A flag for each bin that says whether a threshold may follow it, or null to allow all.
            allowed: Ptr<u8>,
            /// The best split of each node on each feature.
            found: Ptr<Found>,
            largest_weight: f64,
            node_count: u32,
            feature_count: u32,
            width: u32,
            bins: u32,
        }
        /// A forest, and the raw feature values of some rows, one column after another.
        Scoring {
            trees: Ptr<TreeView>,
            nodes: Ptr<Node>,
            sets: Ptr<u32>,
            values: Ptr<f32>,
            columns: Ptr<f32>,
            rows: u32,
        }
    }

    kernels {
        fill_margins(FillMargins) { margins: Ptr<f32>, starts: Ptr<f32>, base: Ptr<f32>, outputs: u32, rows: u32, pitch: u32 }
        add_leaves(AddLeaves) {
            page: Page,
            trees: Trees,
            /// The leaf values, `width` of them for each rule.
            values: Ptr<f32>,
            /// Receives, for each rule, the weight of the rows that end there. Null if the weights are not
            /// needed.
            leaf_weights: Ptr<u64>,
            weight_scale: f32,
            width: u32,
        }
        transform(Transform) { margins: Ptr<f32>, predictions: Ptr<f32>, link: Link, outputs: u32, rows: u32, pitch: u32 }
        measure(Measure) { page: Page, task: Task, predictions: Ptr<f32>, metrics: Ptr<Measured>, sums: Ptr<Digits>, count: u32 }
        sum_spreads(SumSpreads) { page: Page, task: Task, sums: Ptr<Digits> }
        differentiate(Differentiate) { page: Page, task: Task, predictions: Ptr<f32>, spreads: Ptr<f64>, parallel: u32 }
        differentiate_groups(DifferentiateGroups) { page: Page, ranking: Ranking, marks: Ptr<f32>, scratch: Ptr<u8> }
        count_buckets(CountBuckets) {
            page: Page,
            task: Task,
            scores: Ptr<f32>,
            totals: Ptr<BucketTotals>,
            /// A hash table of twice the `capacity`. It and the totals must start at zero.
            buckets: Ptr<CountedBucket>,
            counted: Counted,
            output: u32,
            parallel: u32,
            capacity: u32,
            /// The number of low bits of a key that are ignored.
            shift: u32,
        }
        sample(Sample) {
            page: Page,
            /// For grouped rows, the marks that key their draws in place of their row numbers. Otherwise null.
            marks: Ptr<f32>,
            /// The key of the round's random stream.
            draws: u64,
            outputs: u32,
            parallel: u32,
            share: f32,
            by_gradient: u32,
            threshold: f32,
        }
        sum_magnitudes(SumMagnitudes) { page: Page, sums: Ptr<Digits>, lanes: u32 }
        clear_histograms(ClearHistograms) { targets: Ptr<Target>, count: u32, bins: u32 }
        count_rows(CountRows) { page: Page, trees: Trees, lists: Lists }
        list_rows(ListRows) { page: Page, lists: Lists, trees: u32 }
        accumulate(Accumulate) {
            page: Page,
            trees: Trees,
            strips: Ptr<Strip>,
            columns: Ptr<Column>,
            targets: Ptr<Target>,
            /// The fixed-point scale of each lane.
            scales: Ptr<Scale>,
            /// `rows` and `starts` come from [`Lists`]. If they are null, the kernel finds each target's rows
            /// itself.
            rows: Ptr<u32>,
            starts: Ptr<u32>,
            /// The `count` targets from `first` on are summed.
            first: u32,
            count: u32,
            strip_count: u32,
            width: u32,
            bins: u32,
            parallel: u32,
            /// The shared memory for bins, in 32-bit words.
            words: u32,
        }
        accumulate_sparse(AccumulateSparse) {
            page: Page,
            trees: Trees,
            targets: Ptr<Target>,
            scales: Ptr<Scale>,
            /// The number of targets if they are roots, and otherwise the number of trees.
            layers: u32,
            /// Whether to sum the total of each root too.
            with_total: u32,
            width: u32,
            bins: u32,
            parallel: u32,
        }
        subtract(Subtract) { pairs: Ptr<Difference>, count: u32, bins: u32 }
        search(Search) {
            all: Splitting,
            /// A running sum for each thread block and output.
            carries: Ptr<GradientSum>,
            /// Space for each thread block to sort the categories of a feature that has more than
            /// `shared_keys`, which is how many fit in shared memory.
            keys: Ptr<u64>,
            max_keys: u32,
            shared_keys: u32,
        }
        choose(Choose) { all: Splitting, chosen: Ptr<Chosen>, lefts: Ptr<GradientSum>, sets: Ptr<u32>, set_words: u32 }
        walk(Walk) { all: Scoring, margins: Ptr<f32>, leaves: Ptr<u32>, first: u32, count: u32 }
        explain(Explain) {
            all: Scoring,
            paths: Ptr<Path>,
            steps: Ptr<Step>,
            rules: Ptr<Points>,
            sums: Ptr<f64>,
            rounder: f64,
            terms: u64,
            count: u32,
            outputs: u32,
            /// Whether the terms are interactions.
            pairs: u32,
        }
    }
}

/// Lets the host read these results of the kernels from bytes.
macro_rules! results {
    ($($table:ident),*) => {$(
        // SAFETY: the table has only integers and floats, for which zero is valid.
        unsafe impl bytemuck::Zeroable for $table {}
        // SAFETY: the table has only integers and floats, for which any bits are valid.
        unsafe impl bytemuck::AnyBitPattern for $table {}
    )*};
}
results!(Chosen, CountedBucket, BucketTotals);

impl Rule {
    /// A row's bin indices must take fewer bytes than this, so that an offset fits its 22 bits of `place`.
    pub const ROW_BYTES: usize = 1 << 22;

    /// Packs a leaf, whose rows are summed into `target` if there is one. `left` is 0, and `test` holds the
    /// target.
    pub fn leaf(target: Option<usize>) -> Self {
        Self { left: 0, place: 0, test: target.map_or(u32::MAX, |target| target as u32), end: 0 }
    }

    /// Packs a split on a dense block, which has this `stride` and index `width`, and follows `before` bytes of
    /// each row. If the rule has a set, that is appended to `sets`, and its range may then hold one bin at
    /// most.
    ///
    /// `place` is `before << 10 | (stride - 1) << 5 | offset in the row`. `end` is `end of the range << 3 |
    /// width`. `test` is the start of the range, or the set's offset in `sets` with the top bit set.
    pub fn split(
        rule: &partition::Rule,
        before: usize,
        stride: usize,
        width: usize,
        sets: &mut Vec<u32>,
    ) -> Self {
        let end = if !rule.set.is_empty() && rule.range.is_empty() { 0 } else { rule.range.end };
        let place = before << 10 | (stride - 1) << 5 | (rule.column as usize * width);
        Self {
            left: rule.left,
            place: place as u32,
            test: Self::test(rule, sets),
            end: end << 3 | width as u32,
        }
    }

    /// Packs a split on a sparse feature, whose bins start at `first_bin`. `end` holds the missing value's bin
    /// index, and in place of a width it has 3 if missing values go right and 0 if they go left.
    pub fn sparse_split(rule: &partition::Rule, first_bin: usize, sets: &mut Vec<u32>) -> Self {
        let end = rule.missing << 3 | if rule.range.contains(&rule.missing) { 3 } else { 0 };
        Self { left: rule.left, place: first_bin as u32, test: Self::test(rule, sets), end }
    }

    fn test(rule: &partition::Rule, sets: &mut Vec<u32>) -> u32 {
        if rule.set.is_empty() {
            return rule.range.start;
        }
        let place = sets.len() as u32;
        sets.push(2 * rule.set.len() as u32);
        sets.extend(rule.set.iter().flat_map(|&bits| [bits as u32, (bits >> 32) as u32]));
        1 << 31 | place
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_header_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/cuda/arguments.cuh");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, super::header()).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == super::header(), "run with UPDATE_DOCS=1");
    }
}
