//! How the caller wants rows to be held out, for a holdout or for folds, and the columns that this reads.

use std::sync::Arc;

use super::Settings;
use crate::Result;
use crate::base::check::ValueCheck;
use crate::base::option_names::{
    AUTO, CV, FOLD_COLUMN, GROUP, HOLDOUT, HOLDOUT_COLUMN, OptionName, SPLIT_BY, STRATIFY, TIME,
};
use crate::ingest::{ColumnSpec, Dictionary, Input};
use crate::params::options::JobOptions;
use crate::runtime::Context;

/// The rule that chooses the held-out rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum SplitRule {
    /// Rows are drawn at random, or in ranking whole groups are.
    #[default]
    Random,
    /// Each class is drawn by itself, so that it has its share of every part.
    Stratified,
    /// The rows that have the same value of this column stay together.
    ByGroup(String),
    /// This column says which rows are held out.
    HoldoutColumn(String),
    /// One column names each row's fold, or each of several gives the rows' parts in one fold.
    FoldColumns(Vec<String>),
    /// The latest rows are held out, by the job's column of [times](super::time).
    ByTime,
}

impl SplitRule {
    /// The rule that `options` ask for. Refuses two at once.
    pub fn of(options: &JobOptions) -> Result<Self> {
        let folds = &options.fold_column;
        let rules = [
            (options.stratify == Some(true)).then_some(Self::Stratified),
            options.split_by.clone().map(Self::ByGroup),
            options.holdout_column.clone().map(Self::HoldoutColumn),
            (!folds.is_empty()).then(|| Self::FoldColumns(folds.clone())),
        ];
        let mut given = rules.into_iter().flatten();
        let rule = given.next().unwrap_or(Self::Random);
        if let Some((first, second)) = rule.option().zip(given.next().and_then(|other| other.option())) {
            bail!(Usage, "`{first}` and `{second}` each choose the rows to hold out; keep one");
        }
        Ok(rule)
    }

    pub fn option(&self) -> Option<OptionName> {
        match self {
            Self::Random => None,
            Self::Stratified => Some(STRATIFY),
            Self::ByGroup(_) => Some(SPLIT_BY),
            Self::HoldoutColumn(_) => Some(HOLDOUT_COLUMN),
            Self::FoldColumns(_) => Some(FOLD_COLUMN),
            Self::ByTime => Some(TIME),
        }
    }

    /// The columns that the rule reads. They are not features, and only the training source needs them.
    pub fn columns(&self) -> &[String] {
        match self {
            Self::Random | Self::Stratified | Self::ByTime => &[],
            Self::ByGroup(column) | Self::HoldoutColumn(column) => std::slice::from_ref(column),
            Self::FoldColumns(columns) => columns,
        }
    }

    /// How to encode the rule's columns.
    pub fn specs(&self, context: &Context, input: &Input) -> Result<Vec<ColumnSpec>> {
        let check = |role, allows: fn(f32) -> bool, rule: &str| ValueCheck {
            allows: Arc::new(allows),
            ..ValueCheck::present(role, rule)
        };
        Ok(match self {
            Self::Random | Self::Stratified | Self::ByTime => Vec::new(),
            Self::ByGroup(column) => ColumnSpec::for_group_ids(column).take(2).collect(),
            Self::HoldoutColumn(column) => {
                let rule =
                    "it must be true or 1 for a held-out row, and false or 0 for any other; correct the row";
                vec![ColumnSpec::checked(
                    column,
                    check("holdout column", |flag| flag == 0.0 || flag == 1.0, rule),
                )]
            }
            Self::FoldColumns(columns) => match &columns[..] {
                [column] => {
                    let kind = input.usable_column("fold", column)?.category_kind();
                    let dictionary = Some(Arc::new(Dictionary::open(&context.store, kind, None)));
                    vec![ColumnSpec {
                        dictionary,
                        ..ColumnSpec::checked(column, check("fold column", |_| true, ""))
                    }]
                }
                _ => {
                    let rule = "each of several must be 1 to hold the row out, 0 to train on it, or -1 for neither; correct the row";
                    let check = check("fold column", |part| [1.0, 0.0, -1.0].contains(&part), rule);
                    columns.iter().map(|column| ColumnSpec::checked(column, check.clone())).collect()
                }
            },
        })
    }
}

impl Settings {
    /// Whether some rows of the training source are an evaluation set.
    pub fn has_holdout(&self) -> bool {
        self.holdout.is_some() || matches!(self.roles.split, SplitRule::HoldoutColumn(_))
    }

    /// Whether the training rows are divided into folds.
    pub fn has_folds(&self) -> bool {
        self.folds.is_some() || matches!(self.roles.split, SplitRule::FoldColumns(_))
    }

    /// Refuses a rule that has no rows to choose, or that contradicts another option.
    pub(super) fn check_split(&self, eval_sets: usize) -> Result<()> {
        let rule = &self.roles.split;
        let Some(option) = rule.option() else { return Ok(()) };
        let drawn = [(HOLDOUT, self.holdout.is_some()), (CV, self.folds.is_some())]
            .into_iter()
            .find(|(_, is_given)| *is_given);
        match (rule, drawn) {
            (SplitRule::HoldoutColumn(_) | SplitRule::FoldColumns(_), Some((other, _))) => {
                bail!(Usage, "`{option}` already says which rows to hold out; leave out `{other}`")
            }
            (SplitRule::HoldoutColumn(_) | SplitRule::FoldColumns(_), None) | (SplitRule::ByTime, _) => {
                Ok(())
            }
            // With an evaluation set to watch, `auto` holds out no rows of its own.
            (_, None) if !self.is_auto || eval_sets > 0 => {
                bail!(
                    Usage,
                    "`{option}` says how to draw the rows to hold out; add `{HOLDOUT}` or `{CV}`, or `{AUTO}` without other rows to measure on"
                )
            }
            _ if self.roles.group.is_some() => {
                bail!(Usage, "`{GROUP}` already holds out whole groups; leave out `{option}`")
            }
            _ => Ok(()),
        }
    }
}
