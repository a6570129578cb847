// Written from src/cuda/arguments.rs by `UPDATE_DOCS=1 cargo test -p arrowwood-kernels --features cuda`.

constexpr u32 MAX_TARGETS = 2048;
constexpr u32 STAGED_BYTES = 640;
constexpr u32 RANKING_ROW_BYTES = 56;
constexpr u32 WEIGHT_FRACTION_BITS = 48;
enum class Objective : u32 { SquaredError, SquaredLogError, SmoothAbsolute, Quantile, Expectile, Logistic, Hinge, Poisson, Gamma, Tweedie, Softmax, Aft, OnHost };
enum class Link : u32 { Identity, Logistic, Exponential, Step, Softmax, Sorted, Cumulative };
enum class Metric : u32 { Weight, OnHost, Squared, SquaredLog, Absolute, Relative, PseudoHuber, Poisson, Gamma, GammaDeviance, Tweedie, TweedieDeviance, Quantile, Expectile, LogLoss, Error, LabelSize, Calibration, MultiLogLoss, MultiError, MultiBrier, MultiCalibration, Aft, IntervalAccuracy, Coverage, OutputSquared, OutputLabel, OutputLabelSquared };
enum class Distribution : u32 { Normal, Logistic, Extreme };
enum class Method : u32 { Thresholds, SingleCategories, SortedCategories };
enum class Missing : u32 { Nothing, Summed, Rest };
enum class Counted : u32 { Scores, ClassScores, GradientSizes };
enum class PairMetric : u32 { None, Ndcg, Map };

struct __align__(16) Rule {
    u32 left;
    u32 place;
    u32 test;
    u32 end;
};
static_assert(sizeof(Rule) == 16, "");

struct __align__(4) Route {
    u32 first_rule;
    u32 output;
};
static_assert(sizeof(Route) == 8, "");

struct __align__(4) Measured {
    Metric kind;
    f32 parameter;
    u32 index;
};
static_assert(sizeof(Measured) == 12, "");

struct __align__(16) Strip {
    u32 before;
    u32 byte;
    u32 stride;
    u32 width;
    u32 first_column;
    u32 columns;
    u32 max_bins;
    u32 slots;
};
static_assert(sizeof(Strip) == 32, "");

struct __align__(4) Column {
    u32 feature;
    u32 first_bin;
};
static_assert(sizeof(Column) == 8, "");

struct __align__(8) Target {
    Ptr<GradientSum> histogram;
    Ptr<u8> features;
    u32 tree;
    u32 is_root;
};
static_assert(sizeof(Target) == 24, "");

struct __align__(8) Difference {
    Ptr<GradientSum> parent;
    Ptr<GradientSum> child;
};
static_assert(sizeof(Difference) == 16, "");

struct __align__(4) Feature {
    Method method;
    u32 first_bin;
    u32 count;
    Missing missing;
    u32 reach;
    i32 direction;
};
static_assert(sizeof(Feature) == 24, "");

struct __align__(8) ExpandEntry {
    Ptr<GradientSum> histogram;
    Ptr<u8> features;
    f64 category_cost;
};
static_assert(sizeof(ExpandEntry) == 24, "");

struct __align__(16) Output {
    GradientSum total;
    f64 g_unit;
    f64 h_unit;
    f64 lower;
    f64 upper;
    f64 lambda;
    f64 alpha;
    f64 min_child_weight;
    f64 credit_below;
    f64 credit_above;
    f64 prior_share;
};
static_assert(sizeof(Output) == 96, "");

struct __align__(8) Found {
    u64 cut;
    f32 gain;
    u32 default_left;
};
static_assert(sizeof(Found) == 16, "");

struct __align__(8) CountedBucket {
    u32 tag;
    u32 inverted_min;
    u32 max;
    u32 rows;
    u64 positive_low;
    u64 positive_middle;
    u64 positive_high;
    u64 negative_low;
    u64 negative_middle;
    u64 negative_high;
};
static_assert(sizeof(CountedBucket) == 64, "");

struct __align__(4) BucketTotals {
    u32 buckets;
    f32 excess_weight;
};
static_assert(sizeof(BucketTotals) == 8, "");

struct __align__(4) Chosen {
    u32 feature;
    u32 bins;
    f32 gain;
    u16 default_left;
    u16 saw_missing;
};
static_assert(sizeof(Chosen) == 16, "");

struct __align__(8) Page {
    Ptr<Gradient> gradients;
    Ptr<u8> bin_indices;
    Ptr<f32> labels;
    Ptr<f32> weights;
    Ptr<f32> starts;
    Ptr<f32> margins;
    u64 first_row;
    u32 rows;
    u32 pitch;
};
static_assert(sizeof(Page) == 64, "");

struct __align__(4) Sparse {
    u32 before;
    u32 entries_per_row;
};
static_assert(sizeof(Sparse) == 8, "");

struct __align__(8) Trees {
    Ptr<Route> routes;
    Ptr<Rule> rules;
    Ptr<u32> sets;
    Sparse sparse;
    u32 count;
};
static_assert(sizeof(Trees) == 40, "");

struct __align__(8) Task {
    Ptr<f32> levels;
    Objective objective;
    u32 outputs;
    u32 labels;
    f32 scale_pos_weight;
    f32 huber_slope;
    f32 tweedie_power;
    f32 max_delta_step;
    Distribution distribution;
    f32 scale;
};
static_assert(sizeof(Task) == 48, "");

struct __align__(8) Ranking {
    f64 weight_factor;
    PairMetric metric;
    u32 top;
    u32 normalize;
    u32 normalize_scores;
    u32 exponential_gain;
};
static_assert(sizeof(Ranking) == 32, "");

struct __align__(8) Lists {
    Ptr<u16> targets;
    Ptr<u32> totals;
    Ptr<u32> offsets;
    Ptr<u32> starts;
    Ptr<u32> rows;
    u32 first;
    u32 count;
};
static_assert(sizeof(Lists) == 48, "");

struct __align__(8) Splitting {
    Ptr<ExpandEntry> nodes;
    Ptr<Output> outputs;
    Ptr<Feature> features;
    Ptr<u8> allowed;
    Ptr<Found> found;
    f64 largest_weight;
    u32 node_count;
    u32 feature_count;
    u32 width;
    u32 bins;
};
static_assert(sizeof(Splitting) == 64, "");

struct __align__(8) Scoring {
    Ptr<TreeView> trees;
    Ptr<Node> nodes;
    Ptr<u32> sets;
    Ptr<f32> values;
    Ptr<f32> columns;
    u32 rows;
};
static_assert(sizeof(Scoring) == 48, "");

struct __align__(8) FillMargins {
    Ptr<f32> margins;
    Ptr<f32> starts;
    Ptr<f32> base;
    u32 outputs;
    u32 rows;
    u32 pitch;
};
static_assert(sizeof(FillMargins) == 40, "");

struct __align__(8) AddLeaves {
    Page page;
    Trees trees;
    Ptr<f32> values;
    Ptr<u64> leaf_weights;
    f32 weight_scale;
    u32 width;
};
static_assert(sizeof(AddLeaves) == 128, "");

struct __align__(8) Transform {
    Ptr<f32> margins;
    Ptr<f32> predictions;
    Link link;
    u32 outputs;
    u32 rows;
    u32 pitch;
};
static_assert(sizeof(Transform) == 32, "");

struct __align__(8) Measure {
    Page page;
    Task task;
    Ptr<f32> predictions;
    Ptr<Measured> metrics;
    Ptr<Digits> sums;
    u32 count;
};
static_assert(sizeof(Measure) == 144, "");

struct __align__(8) SumSpreads {
    Page page;
    Task task;
    Ptr<Digits> sums;
};
static_assert(sizeof(SumSpreads) == 120, "");

struct __align__(8) Differentiate {
    Page page;
    Task task;
    Ptr<f32> predictions;
    Ptr<f64> spreads;
    u32 parallel;
};
static_assert(sizeof(Differentiate) == 136, "");

struct __align__(8) DifferentiateGroups {
    Page page;
    Ranking ranking;
    Ptr<f32> marks;
    Ptr<u8> scratch;
};
static_assert(sizeof(DifferentiateGroups) == 112, "");

struct __align__(8) CountBuckets {
    Page page;
    Task task;
    Ptr<f32> scores;
    Ptr<BucketTotals> totals;
    Ptr<CountedBucket> buckets;
    Counted counted;
    u32 output;
    u32 parallel;
    u32 capacity;
    u32 shift;
};
static_assert(sizeof(CountBuckets) == 160, "");

struct __align__(8) Sample {
    Page page;
    Ptr<f32> marks;
    u64 draws;
    u32 outputs;
    u32 parallel;
    f32 share;
    u32 by_gradient;
    f32 threshold;
};
static_assert(sizeof(Sample) == 104, "");

struct __align__(8) SumMagnitudes {
    Page page;
    Ptr<Digits> sums;
    u32 lanes;
};
static_assert(sizeof(SumMagnitudes) == 80, "");

struct __align__(8) ClearHistograms {
    Ptr<Target> targets;
    u32 count;
    u32 bins;
};
static_assert(sizeof(ClearHistograms) == 16, "");

struct __align__(8) CountRows {
    Page page;
    Trees trees;
    Lists lists;
};
static_assert(sizeof(CountRows) == 152, "");

struct __align__(8) ListRows {
    Page page;
    Lists lists;
    u32 trees;
};
static_assert(sizeof(ListRows) == 120, "");

struct __align__(8) Accumulate {
    Page page;
    Trees trees;
    Ptr<Strip> strips;
    Ptr<Column> columns;
    Ptr<Target> targets;
    Ptr<Scale> scales;
    Ptr<u32> rows;
    Ptr<u32> starts;
    u32 first;
    u32 count;
    u32 strip_count;
    u32 width;
    u32 bins;
    u32 parallel;
    u32 words;
};
static_assert(sizeof(Accumulate) == 184, "");

struct __align__(8) AccumulateSparse {
    Page page;
    Trees trees;
    Ptr<Target> targets;
    Ptr<Scale> scales;
    u32 layers;
    u32 with_total;
    u32 width;
    u32 bins;
    u32 parallel;
};
static_assert(sizeof(AccumulateSparse) == 144, "");

struct __align__(8) Subtract {
    Ptr<Difference> pairs;
    u32 count;
    u32 bins;
};
static_assert(sizeof(Subtract) == 16, "");

struct __align__(8) Search {
    Splitting all;
    Ptr<GradientSum> carries;
    Ptr<u64> keys;
    u32 max_keys;
    u32 shared_keys;
};
static_assert(sizeof(Search) == 88, "");

struct __align__(8) Choose {
    Splitting all;
    Ptr<Chosen> chosen;
    Ptr<GradientSum> lefts;
    Ptr<u32> sets;
    u32 set_words;
};
static_assert(sizeof(Choose) == 96, "");

struct __align__(8) Walk {
    Scoring all;
    Ptr<f32> margins;
    Ptr<u32> leaves;
    u32 first;
    u32 count;
};
static_assert(sizeof(Walk) == 72, "");

struct __align__(8) Explain {
    Scoring all;
    Ptr<Path> paths;
    Ptr<Step> steps;
    Ptr<Points> rules;
    Ptr<f64> sums;
    f64 rounder;
    u64 terms;
    u32 count;
    u32 outputs;
    u32 pairs;
};
static_assert(sizeof(Explain) == 112, "");

#define FOR_EACH_KERNEL(X) \
    X(fill_margins, FillMargins) \
    X(add_leaves, AddLeaves) \
    X(transform, Transform) \
    X(measure, Measure) \
    X(sum_spreads, SumSpreads) \
    X(differentiate, Differentiate) \
    X(differentiate_groups, DifferentiateGroups) \
    X(count_buckets, CountBuckets) \
    X(sample, Sample) \
    X(sum_magnitudes, SumMagnitudes) \
    X(clear_histograms, ClearHistograms) \
    X(count_rows, CountRows) \
    X(list_rows, ListRows) \
    X(accumulate, Accumulate) \
    X(accumulate_sparse, AccumulateSparse) \
    X(subtract, Subtract) \
    X(search, Search) \
    X(choose, Choose) \
    X(walk, Walk) \
    X(explain, Explain)
