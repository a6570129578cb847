//! The table of XGBoost's parameters. The fields of [`Params`], the parser and `docs/parameters.md` all come from it.
//!
//! A row reads `name | alias: type = "default" in domain`, and its doc comment is its entry in the reference page.

use std::collections::BTreeMap;

use super::choices::{
    Booster, DropSampling, DropWeighting, GrowPolicy, MultiStrategy, ProcessType, SamplingMethod, TreeMethod,
    Updater,
};
use super::domain::{
    AnyDevice, AnyMetric, Boolean, Bytes, Domain, List, NOT_NEGATIVE, Optional, Real, SHARE, UNBOUNDED,
    Whole, one_of,
};
use super::features::{EachFeature, FeatureGroups, FeatureRef, PerFeature};
use crate::Device;
use crate::loss::metric::Metric;
use crate::loss::objective::{Distribution, Objective, PairMethod};

/// One row of the table.
pub(super) struct Parameter {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The default, as a user would write it.
    pub default: &'static str,
    /// Whether the parameter can change the model. The others only change how the job runs.
    pub changes_model: bool,
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the reference page"))]
    pub doc: &'static str,
    /// Describes the values that are allowed.
    #[cfg_attr(not(test), expect(dead_code, reason = "a test writes the reference page"))]
    pub values: fn() -> String,
    /// Parses and stores a value.
    pub assign: fn(&mut Params, &str) -> Result<(), String>,
    /// Writes the stored value as text that is the same for equal values.
    pub show: fn(&Params) -> String,
}

impl Parameter {
    /// The parameter that has `name` as its name or as an alias.
    pub fn find(name: &str) -> Option<&'static Self> {
        PARAMETERS.iter().find(|parameter| parameter.name == name || parameter.aliases.contains(&name))
    }
}

/// Makes a field of [`Params`], its default and an entry of [`PARAMETERS`] from each row.
macro_rules! parameters {
    ($(changes_model = $changes_model:literal {
        $($(#[doc = $doc:literal])+ $name:ident $(| $alias:ident)*: $type:ty = $default:literal in $domain:expr;)*
    })*) => {
        /// Training parameters, with XGBoost's names, defaults and meanings.
        ///
        /// ```
        /// let params = arrowwood::Params::new().with("objective", "binary:logistic")?.with("eta", 0.1)?;
        /// assert!(params.with("max_dept", 8).unwrap_err().to_string().contains("max_depth"));
        /// # Ok::<(), arrowwood::Error>(())
        /// ```
        #[derive(Clone, Debug)]
        pub struct Params {
            $($(pub(crate) $name: $type,)*)*
            /// The text of each parameter that has been given, under its name and never under an alias.
            pub(super) given: BTreeMap<&'static str, String>,
        }

        impl Default for Params {
            fn default() -> Self {
                Self {
                    $($($name: $domain.parse($default).expect("every default is in its domain"),)*)*
                    given: BTreeMap::new(),
                }
            }
        }

        pub(super) const PARAMETERS: &[Parameter] = &[$($(Parameter {
            name: stringify!($name),
            aliases: &[$(stringify!($alias)),*],
            default: $default,
            changes_model: $changes_model,
            doc: concat!($($doc),+),
            values: || $domain.describe(),
            assign: |params, text| {
                params.$name = $domain.parse(text)?;
                Ok(())
            },
            show: |params| $domain.show(&params.$name),
        }),*),*];
    };
}

parameters! {
    changes_model = true {
        /// The loss to minimise. A text or boolean label selects `binary:logistic` or `multi:softprob`,
        /// and any other label `reg:squarederror`.
        objective: Option<Objective> = "auto" in Optional(one_of::<Objective>());
        /// The number of classes of a `multi:` objective. By default it follows from the labels.
        num_class: Option<usize> = "auto" in Optional(Whole(0, crate::base::MAX_CLASSES));
        /// The metrics to report after each round. Early stopping watches the last. The default follows the objective.
        eval_metric: Vec<Metric> = "auto" in List(AnyMetric);
        /// Whether to report nothing unless `eval_metric` is given.
        disable_default_eval_metric: bool = "false" in Boolean;
        /// The prediction before any tree, for all outputs or for each. By default it is the constant of least loss.
        base_score: Vec<f32> = "auto" in List(Real(f32::MIN, f32::MAX));
        /// The factor on the weight of the positive class, under a logistic objective with labels of 0 and 1.
        scale_pos_weight: f32 = "1" in NOT_NEGATIVE;
        /// The residual at which `reg:pseudohubererror` turns from squared to absolute.
        huber_slope: f32 = "1" in NOT_NEGATIVE;
        /// The power of the mean by which the variance of `reg:tweedie` grows. It must be below 2.
        tweedie_variance_power: f32 = "1.5" in Real(1.0, 2.0);
        /// The levels of `reg:quantileerror`, in ascending order. Each level is an output.
        quantile_alpha: Vec<f32> = "none" in List(SHARE);
        /// The levels of `reg:expectileerror`, in ascending order. Each level is an output.
        expectile_alpha: Vec<f32> = "none" in List(SHARE);
        /// The distribution of the noise in the logarithm of a time, under `survival:aft`.
        aft_loss_distribution: Distribution = "normal" in one_of::<Distribution>();
        /// The scale of the noise in the logarithm of a time, under `survival:aft`.
        aft_loss_distribution_scale: f32 = "1" in NOT_NEGATIVE;
        /// How a ranking objective pairs rows. `topk` pairs each of the first few rows with all later ones, and
        /// `mean` pairs each row with a few at random.
        lambdarank_pair_method: PairMethod = "topk" in one_of::<PairMethod>();
        /// The number of first rows under `topk`, by default 32, or of pairs for each row under `mean`, by default 1.
        lambdarank_num_pair_per_sample: Option<u32> = "auto" in Optional(Whole(1, 65_536));
        /// Whether a group's gradients are scaled down as its pairs add up.
        lambdarank_normalization: bool = "true" in Boolean;
        /// Whether a pair counts less the further apart its scores are.
        lambdarank_score_normalization: bool = "true" in Boolean;
        /// Whether to estimate, and divide out, the bias of each position in a group.
        lambdarank_unbiased: bool = "false" in Boolean;
        /// How strongly the biases of positions are drawn towards 1, under `lambdarank_unbiased`.
        lambdarank_bias_norm: f32 = "1" in NOT_NEGATIVE;
        /// Whether the gain in NDCG is two to the power of the label, less one. If not, the gain is the label.
        ndcg_exp_gain: bool = "true" in Boolean;
        /// The factor on every leaf value.
        learning_rate | eta: f32 = "0.3" in NOT_NEGATIVE;
        /// The learning rates of the job's first rounds, one for each. Any later rounds have `learning_rate`.
        learning_rates: Vec<f32> = "none" in List(NOT_NEGATIVE);
        /// The maximum depth of a tree, or 0 for no limit.
        max_depth: usize = "6" in Whole(0, UNBOUNDED);
        /// The maximum number of leaves of a tree, or 0 for no limit.
        max_leaves: usize = "0" in Whole(0, UNBOUNDED);
        /// Which splits `max_leaves` keeps: the shallowest, or those of greatest gain.
        grow_policy: GrowPolicy = "depthwise" in one_of::<GrowPolicy>();
        /// The number of trees for each output in a round. They sample separately, and share the learning rate.
        num_parallel_tree: usize = "1" in Whole(1, 65_536);
        /// Whether each output has trees of its own, or one tree has a value for each in its leaves.
        multi_strategy: MultiStrategy = "one_output_per_tree" in one_of::<MultiStrategy>();
        /// The share of rows that each tree is grown on.
        subsample: f32 = "1" in SHARE;
        /// Whether `subsample` favours rows with large gradients, and reweights them.
        sampling_method: SamplingMethod = "uniform" in one_of::<SamplingMethod>();
        /// The share of features that each tree may use.
        colsample_bytree: f32 = "1" in SHARE;
        /// The share of its tree's features that each level may use.
        colsample_bylevel: f32 = "1" in SHARE;
        /// The share of its level's features that each node may use.
        colsample_bynode: f32 = "1" in SHARE;
        /// How likely column sampling is to take each feature. A feature that is not named has a weight of 1.
        feature_weights: PerFeature<f32> = "none" in EachFeature(NOT_NEGATIVE);
        /// The direction of each feature: 1 where the prediction must not fall as the feature rises, and -1 where it
        /// must not rise.
        monotone_constraints: PerFeature<i8> = "none" in EachFeature(Whole(-1, 1));
        /// Groups of features that may interact. The features on a path from the root must all be in one group.
        interaction_constraints: Vec<Vec<FeatureRef>> = "none" in FeatureGroups;
        /// The chance that DART drops each earlier tree while a round is grown.
        rate_drop: f32 = "0" in SHARE;
        /// The chance that DART drops no trees in a round.
        skip_drop: f32 = "0" in SHARE;
        /// Whether DART drops one tree when none was drawn.
        one_drop: bool = "false" in Boolean;
        /// Whether DART is likelier to drop heavier trees.
        sample_type: DropSampling = "uniform" in one_of::<DropSampling>();
        /// Whether a new tree weighs as much as each tree that DART dropped, or as all of them together.
        normalize_type: DropWeighting = "tree" in one_of::<DropWeighting>();
        /// The minimum gain for which a node is split.
        min_split_loss | gamma: f32 = "0" in NOT_NEGATIVE;
        /// The minimum sum of hessians in a child.
        min_child_weight: f32 = "1" in NOT_NEGATIVE;
        /// The L2 penalty on leaf weights.
        reg_lambda | lambda: f32 = "1" in NOT_NEGATIVE;
        /// The L1 penalty on leaf weights.
        reg_alpha | alpha: f32 = "0" in NOT_NEGATIVE;
        /// The maximum size of a leaf weight, before the learning rate. At 0, only the objective's
        /// [own limit](objectives.md#steps) applies. The default is 0.7 for `count:poisson`, and otherwise 0.
        max_delta_step: Option<f32> = "auto" in Optional(NOT_NEGATIVE);
        /// The maximum number of bins of a numeric feature.
        max_bin: usize = "256" in Whole(2, 65_535);
        /// A feature with fewer categories than this is split one category against the rest.
        max_cat_to_onehot: usize = "4" in Whole(1, UNBOUNDED);
        /// A split on a feature with more categories takes fewer than this many from one end of their order.
        max_cat_threshold: usize = "64" in Whole(1, UNBOUNDED);
        /// When [categories](ids.md) are put in order, each counts as if it also had this many average rows of its node.
        /// The default is 100 under `tree_method=sampled`, and otherwise 0.
        cat_smooth: Option<f32> = "auto" in Optional(NOT_NEGATIVE);
        /// What a split pays for each category in its set, as a multiple of the gain that rows show by chance. The
        /// default is 0, except for a small penalty under `tree_method=sampled`.
        cat_penalty: Option<f32> = "auto" in Optional(NOT_NEGATIVE);
        /// A category of fewer training rows is [pooled](ids.md), which makes it a missing value.
        min_cat_rows: usize = "1" in Whole(1, UNBOUNDED);
        /// If a feature has more categories than this, it keeps only those that have more than one in so many of its values.
        max_categories: usize = "1048576" in Whole(1, crate::base::MAX_CATEGORIES);
        /// The seed of every random choice, such as the rows that are held out.
        seed | random_state: i64 = "0" in Whole(i64::MIN, i64::MAX);
        /// `hist` cuts each feature once. `approx` cuts it again in each round, weighing rows by their hessians.
        /// [`sampled`](sampled.md) has the cuts of `hist`, and grows each tree on a sample, which is much faster on large tables.
        tree_method: TreeMethod = "hist" in one_of::<TreeMethod>();
        /// The rows that each tree sees under `tree_method=sampled`. By default the number follows the data, and rises as needed.
        sample_rows: Option<usize> = "auto" in Optional(Whole(100, UNBOUNDED));
        /// The kind of model. `dart` is the same as `gbtree`: dropping follows from `rate_drop` and `one_drop`.
        booster: Booster = "gbtree" in one_of::<Booster>();
        /// `update` keeps the splits of the model that the option `init` gives, and fits its leaves to the rows anew.
        process_type: ProcessType = "default" in one_of::<ProcessType>();
        /// What `process_type=update` does. Refreshing the leaves is the only choice.
        updater: Option<Updater> = "auto" in Optional(one_of::<Updater>());
    }
    changes_model = false {
        /// The same as the [option](options.md#resources) `device`.
        device: Device = "cpu" in AnyDevice;
        /// The same as the [option](options.md#resources) `device_memory`. The default is nine tenths of what the
        /// device has free.
        device_memory: Option<u64> = "auto" in Bytes;
        /// The size of a device page, as a share of `device_memory`.
        cache_page_ratio: f32 = "0.125" in SHARE;
        /// The size up to which pages are joined into device pages. At -1 the size follows from
        /// `cache_page_ratio`, and at 0 no pages are joined.
        min_cache_page_bytes: Option<u64> = "-1" in Bytes;
        /// Whether pages in pinned memory are copied to the device. If not, the device reads them in place.
        prefetch_copy: bool = "true" in Boolean;
        /// The maximum number of pages of evaluation rows that stay on the device.
        max_device_pages: usize = "1" in Whole(0, UNBOUNDED);
        /// The share of training pages that are left on the host. The default leaves those that do not fit the device.
        cache_host_ratio: Option<f32> = "auto" in Optional(SHARE);
        /// Features that are present in a smaller share of the rows are stored sparsely, if there are four or more.
        sparse_threshold: f32 = "0.2" in SHARE;
        /// The same as the [option](options.md#resources) `threads`. At 0 or -1, every processor is used.
        nthread | n_jobs: i64 = "0" in Whole(-1, UNBOUNDED as i64);
        /// How many groups of spilled pages are read ahead of the one in use. On a CUDA device, it is also how many
        /// pages are on their way through the device.
        prefetch_batches: usize = "2" in Whole(0, 64);
        /// At 0, the command prints only errors and warnings.
        verbosity: usize = "1" in Whole(0, 3);
    }
}
