//! The role of each column in training: label, weight, base margin, group, feature, or none.
//!
//! The caller names some roles, and an earlier model may supply others. Once the source is open, [`complete`] fills in
//! what follows from it, [`columns`] lists the columns to read, [`objective`] chooses the objective that suits the
//! labels, and [`encoder`] says how each column is read.

mod columns;
mod complete;
mod encoder;
mod objective;
mod ordered;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

pub(super) use self::objective::classifies;
use super::split::SplitRule;
use crate::base::option_names::{BASE_MARGIN, OptionName};
use crate::base::targets::TargetLayout;
use crate::ingest::{ID_PARTS, Input, ReadOrder, TextRecord};
use crate::params::options::{JobOptions, NamedList};
use crate::runtime::Context;
use crate::{Result, Source};

/// The columns that have been given a role.
#[derive(Clone, Debug, Default)]
pub(super) struct Roles {
    pub labels: Vec<String>,
    /// Whether the labels are the lower and the upper bound of a time.
    pub labels_are_bounds: bool,
    pub weight: Option<String>,
    pub base_margin: Vec<String>,
    /// Whether the column of base margins holds [exposures](super::exposure).
    pub is_exposure: bool,
    pub group: Option<String>,
    /// The column of the rows' [times](super::time). It is a feature only if it is named as one.
    pub time: Option<String>,
    /// The age at which a row has half its weight, as the caller wrote it.
    pub half_life: Option<String>,
    /// How rows are held out, which may name further columns.
    pub split: SplitRule,
    /// The features that the caller has named. If there are none, every column without another role is a feature.
    pub features: Vec<String>,
    pub drop: Vec<String>,
    /// The columns that the caller wants read as categories, even if they hold numbers.
    pub categorical: BTreeSet<String>,
    /// The categories of each ordered feature. A list is empty until it has been taken from the column's type.
    pub ordered: BTreeMap<String, Vec<String>>,
    /// The positive one of two classes.
    pub positive: Option<String>,
    /// Whether the caller has asked for no weights, so that a file's own weights are not used either.
    pub unweighted: bool,
    /// Whether the caller has asked for no groups, so that a file's own groups are not used either.
    pub ungrouped: bool,
    /// The number that stands for a missing value of a feature.
    pub missing: Option<f32>,
    /// How an earlier model read its text.
    pub inherited_text: TextRecord,
    /// An earlier model's features. If this is set, other columns are left out.
    pub inherited_features: Option<HashSet<String>>,
    /// The position of each feature in an earlier model. The features keep their order, so that a matrix without column
    /// names means the same to both models.
    pub inherited_positions: HashMap<String, usize>,
    /// The columns that an earlier model read as categories, although they may hold numbers or times.
    pub inherited_categorical: HashSet<String>,
    /// The roles that only an earlier model has asked for, each with its column.
    pub inherited_roles: Vec<(OptionName, String)>,
}

impl Roles {
    /// Takes the roles that the caller has named.
    pub fn new(options: &JobOptions) -> Self {
        let bounds = options.label_lower.iter().chain(&options.label_upper);
        Self {
            labels: options.label.iter().chain(bounds).cloned().collect(),
            labels_are_bounds: options.label_lower.is_some(),
            weight: options.weight.clone(),
            base_margin: options.base_margin.iter().chain(&options.exposure).cloned().collect(),
            is_exposure: options.exposure.is_some(),
            time: options.time.clone().filter(|name| !name.is_empty()),
            half_life: options.half_life.clone(),
            ordered: options.ordered.iter().map(|list| (list.name.clone(), list.members.clone())).collect(),
            group: options.group.clone(),
            features: options.features.clone(),
            drop: options.drop.clone(),
            categorical: options.categorical.iter().cloned().collect(),
            positive: options.positive.clone(),
            missing: options.missing_number,
            ..Self::default()
        }
    }

    /// Overrides the `given` options with the roles as they are now, including those that were inherited or that a
    /// file has supplied. The bounds of a time also count as the labels, because checkpoints record them so.
    pub fn as_options(&self, given: JobOptions) -> JobOptions {
        let bound = |index: usize| self.labels.get(index).filter(|_| self.labels_are_bounds).cloned();
        JobOptions {
            label: self.labels.clone(),
            label_lower: bound(0),
            label_upper: bound(1),
            weight: self.weight.clone(),
            base_margin: if self.is_exposure { Vec::new() } else { self.base_margin.clone() },
            exposure: self.base_margin.first().filter(|_| self.is_exposure).cloned(),
            time: self.time.clone(),
            half_life: self.half_life.clone(),
            ordered: self
                .ordered
                .iter()
                .map(|(column, categories)| NamedList::new(column, categories))
                .collect(),
            group: self.group.clone(),
            features: self.features.clone(),
            drop: self.drop.clone(),
            categorical: self.categorical.iter().cloned().collect(),
            positive: self.positive.clone(),
            missing_number: self.missing,
            ..given
        }
    }

    /// Opens rows to train on.
    pub fn open(&self, context: &Context, source: Source) -> Result<Input> {
        self.open_following(context, source, &self.inherited_text)
    }

    /// Opens rows whose text is read as `record` says.
    pub fn open_following(&self, context: &Context, source: Source, record: &TextRecord) -> Result<Input> {
        let source =
            source.following(record).weighted_by(self.weight.clone()).in_whole_files(self.group.is_some());
        Input::open(context, source, ReadOrder::Sorted)
    }

    /// Whether `column` is a target, divides the rows, is dropped, or has been named as a feature.
    pub fn has_role(&self, column: &str) -> bool {
        self.targets()
            .chain(&self.drop)
            .chain(&self.features)
            .chain(self.dividing_columns())
            .any(|other| other == column)
    }

    /// The columns that only the training source needs: those that choose the held-out rows, and the times.
    pub fn dividing_columns(&self) -> impl Iterator<Item = &String> {
        self.split.columns().iter().chain(&self.time)
    }

    /// Whether a `column` that a file offers as its weights may take that role.
    pub fn may_adopt_weight(&self, column: &str) -> bool {
        self.weight.is_none() && !self.unweighted && !self.has_role(column)
    }

    /// The columns that are read but are not features, in the order in which they are encoded. The group's column comes
    /// once for each part of its hashed id.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        self.labels
            .iter()
            .chain(&self.weight)
            .chain(&self.base_margin)
            .chain(self.group.iter().flat_map(|name| [name; ID_PARTS]))
    }

    /// How many encoded columns each kind of target takes.
    pub fn target_layout(&self) -> TargetLayout {
        TargetLayout {
            labels: self.labels.len(),
            weighted: self.weight.is_some(),
            base_margins: self.base_margin.len(),
            groups: ID_PARTS * usize::from(self.group.is_some()),
            has_own_weights: false,
        }
    }

    /// Refuses base margins unless there is one column for each of the model's `outputs`.
    pub fn check_base_margin(&self, outputs: usize) -> Result<()> {
        let count = self.base_margin.len();
        if count != 0 && count != outputs {
            bail!(
                Usage,
                "`{BASE_MARGIN}` names {count} column(s); name one for each of the {outputs} outputs"
            );
        }
        Ok(())
    }

    /// Whether a feature or a label is read as categories, whatever it holds.
    pub fn is_categorical(&self, column: &str) -> bool {
        self.categorical.contains(column)
            || self.inherited_categorical.contains(column)
            || (self.positive.is_some() && self.is_label(column))
    }

    fn is_label(&self, column: &str) -> bool {
        self.labels.iter().any(|label| label == column)
    }
}
