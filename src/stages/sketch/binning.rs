//! The settings that decide a table's bins, and so whether stored pages can serve a round as they are.

use crate::Params;
use crate::loss::objective::Objective;
use crate::params::TreeMethod;

/// Under `approx`, the stored pages have this many bins for each bin of a round.
const STORED_BINS_PER_BIN: usize = 16;
/// Stored bin indices, with one for missing values, must fit two bytes.
const MAX_STORED_BINS: usize = 65_535;

/// What the sketch weighs each row by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Weights {
    /// The row's own weight, which never changes.
    Rows,
    /// The row's hessian, which changes in every round.
    Hessians,
}

/// The settings that a table's bins depend on.
///
/// The `Debug` text is part of the key under which a dataset keeps pages. Renaming a field makes those pages useless.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Binning {
    pub max_bin: usize,
    /// A feature is stored sparsely if the share of rows that have it is below this.
    pub sparse_threshold: f64,
    /// Whether a value that outweighs a bin takes only one bin. It is false only to resume a checkpoint of format 1.
    pub isolates_heavy_values: bool,
    pub weights: Weights,
    /// The parameters of these names, which decide the categories that are pooled.
    pub min_cat_rows: u64,
    pub max_categories: usize,
}

impl Binning {
    /// The binning that trees are grown on. `objective` is `None` for a custom objective.
    pub fn wanted(params: &Params, objective: Option<Objective>) -> Self {
        // The hessian of squared error is the row's weight, so `approx` has nothing to sketch again.
        let follows_hessians =
            params.tree_method == TreeMethod::Approx && objective != Some(Objective::SquaredError);
        Self {
            max_bin: params.max_bin,
            sparse_threshold: params.sparse_threshold.into(),
            isolates_heavy_values: true,
            weights: if follows_hessians { Weights::Hessians } else { Weights::Rows },
            min_cat_rows: params.min_cat_rows as u64,
            max_categories: params.max_categories,
        }
    }

    /// The binning of the stored pages. They are binned once, before there are any hessians.
    pub fn stored(self) -> Self {
        match self.weights {
            Weights::Rows => self,
            Weights::Hessians => {
                let max_bin = (STORED_BINS_PER_BIN * self.max_bin).min(MAX_STORED_BINS);
                Self { max_bin, weights: Weights::Rows, ..self }
            }
        }
    }

    /// Whether each round grows its trees on a copy of the pages in bins of its own, because this binning differs from
    /// the stored one. Margins always come from the stored pages.
    pub fn needs_rebinning(self) -> bool {
        self != self.stored()
    }
}
