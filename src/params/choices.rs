//! Parameters whose value is one of a few words.

use crate::named::Named;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TreeMethod {
    Hist,
    Approx,
}

impl Named for TreeMethod {
    const NAMES: &'static [(&'static str, Self)] =
        &[("hist", Self::Hist), ("approx", Self::Approx), ("auto", Self::Hist)];

    fn refusal(name: &str) -> Option<&'static str> {
        match name {
            "exact" => {
                Some("needs every value in memory; use `hist`, with a larger `max_bin` for finer splits")
            }
            "gpu_hist" => Some("is an old name; use `hist`, with `--device cuda`"),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Booster {
    Trees,
}

impl Named for Booster {
    const NAMES: &'static [(&'static str, Self)] = &[("gbtree", Self::Trees), ("dart", Self::Trees)];

    fn refusal(name: &str) -> Option<&'static str> {
        (name == "gblinear").then_some("is not a tree model; use `gbtree`, or a library for linear models")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GrowPolicy {
    Depthwise,
    Lossguide,
}

impl Named for GrowPolicy {
    const NAMES: &'static [(&'static str, Self)] =
        &[("depthwise", Self::Depthwise), ("lossguide", Self::Lossguide)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SamplingMethod {
    Uniform,
    GradientBased,
}

impl Named for SamplingMethod {
    const NAMES: &'static [(&'static str, Self)] =
        &[("uniform", Self::Uniform), ("gradient_based", Self::GradientBased)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MultiStrategy {
    TreeEach,
    VectorLeaves,
}

impl Named for MultiStrategy {
    const NAMES: &'static [(&'static str, Self)] =
        &[("one_output_per_tree", Self::TreeEach), ("multi_output_tree", Self::VectorLeaves)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DropSampling {
    Uniform,
    Weighted,
}

impl Named for DropSampling {
    const NAMES: &'static [(&'static str, Self)] =
        &[("uniform", Self::Uniform), ("weighted", Self::Weighted)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DropWeighting {
    Tree,
    Forest,
}

impl Named for DropWeighting {
    const NAMES: &'static [(&'static str, Self)] = &[("tree", Self::Tree), ("forest", Self::Forest)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessType {
    Grow,
    Update,
}

impl Named for ProcessType {
    const NAMES: &'static [(&'static str, Self)] = &[("default", Self::Grow), ("update", Self::Update)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Updater {
    Refresh,
}

impl Named for Updater {
    const NAMES: &'static [(&'static str, Self)] = &[("refresh", Self::Refresh)];

    fn refusal(name: &str) -> Option<&'static str> {
        name.starts_with("grow_").then_some("is chosen by `tree_method` here; leave it out")
    }
}
