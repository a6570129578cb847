//! A parsed condition, and testing it on values or on their bounds.
//!
//! Every `NOT` has been moved into the tests at the leaves. So a test need only say where it is true, and SQL's third
//! truth value never has to be passed upwards.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_buffer::BooleanBuffer;
use foldhash::HashMap;

use super::values::{Operator, Values};
use crate::Result;

#[derive(Clone)]
pub(super) enum Condition {
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(Box<Test>),
}

#[derive(Clone)]
pub(super) struct Test {
    pub operand: Operand,
    pub check: Check,
    pub is_negated: bool,
    /// The outcome where a value is null.
    pub if_null: bool,
}

#[derive(Clone)]
pub(super) enum Check {
    /// Passes every value that is not null.
    Present,
    /// The operand has this order against another.
    Compare(Ordering, Operand),
    /// The operand is in a list, which has no nulls.
    In(Values),
    Like {
        pattern: String,
        ignores_case: bool,
    },
}

#[derive(Clone)]
pub(super) enum Operand {
    Column(String),
    Literal(Values),
    Arithmetic(Box<Self>, Operator, Box<Self>),
}

/// What is known of one column.
pub(in crate::ingest) enum Knowledge {
    Exact(Values),
    Bounded(Box<Bounds>),
    Nothing,
}

/// The statistics of one column in some row groups. A null bound is unknown.
pub(in crate::ingest) struct Bounds {
    pub min: Values,
    pub max: Values,
    pub may_have_null: BooleanBuffer,
    pub may_have_value: BooleanBuffer,
}

type Columns<'a> = HashMap<&'a str, Knowledge>;

impl Condition {
    /// The condition that is true wherever this one is false or null.
    pub fn complement(&self) -> Self {
        match self {
            Self::All(parts) => Self::Any(parts.iter().map(Self::complement).collect()),
            Self::Any(parts) => Self::All(parts.iter().map(Self::complement).collect()),
            Self::Test(test) => {
                Test { is_negated: !test.is_negated, if_null: !test.if_null, ..(**test).clone() }.into()
            }
        }
    }

    pub fn add_columns<'a>(&'a self, columns: &mut Vec<&'a str>) {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.add_columns(columns)),
            Self::Test(test) => {
                test.operand.add_columns(columns);
                if let Check::Compare(_, other) = &test.check {
                    other.add_columns(columns);
                }
            }
        }
    }

    /// Where the condition is true, or may be.
    pub fn test(&self, len: usize, columns: &Columns<'_>) -> Result<BooleanBuffer> {
        match self {
            Self::All(parts) => parts
                .iter()
                .try_fold(BooleanBuffer::new_set(len), |all, part| Ok(&all & &part.test(len, columns)?)),
            Self::Any(parts) => parts
                .iter()
                .try_fold(BooleanBuffer::new_unset(len), |any, part| Ok(&any | &part.test(len, columns)?)),
            Self::Test(test) => {
                let outcome = match &test.operand {
                    Operand::Column(name) if let Knowledge::Bounded(bounds) = &columns[&**name] => {
                        test.on_bounds(len, bounds)?
                    }
                    _ => test.on_values(len, columns)?,
                };
                Ok(outcome.unwrap_or_else(|| BooleanBuffer::new_set(len)))
            }
        }
    }
}

impl From<Test> for Condition {
    fn from(test: Test) -> Self {
        Self::Test(test.into())
    }
}

impl Operand {
    fn add_columns<'a>(&'a self, columns: &mut Vec<&'a str>) {
        match self {
            Self::Column(name) => columns.push(name),
            Self::Literal(_) => {}
            Self::Arithmetic(left, _, right) => {
                [left, right].iter().for_each(|side| side.add_columns(columns))
            }
        }
    }

    /// Returns `None` unless all its columns are known exactly.
    fn values<'a>(&'a self, columns: &'a Columns<'_>) -> Result<Option<Cow<'a, Values>>> {
        Ok(match self {
            Self::Column(name) if let Knowledge::Exact(values) = &columns[&**name] => {
                Some(Cow::Borrowed(values))
            }
            Self::Column(_) => None,
            Self::Literal(value) => Some(Cow::Borrowed(value)),
            Self::Arithmetic(left, operator, right) => {
                match (left.values(columns)?, right.values(columns)?) {
                    (Some(left), Some(right)) => Some(Cow::Owned(left.combine(*operator, &right)?)),
                    _ => None,
                }
            }
        })
    }
}

impl Test {
    /// The outcome for a value that `passes` the check, or for a null.
    fn outcome(&self, passes: Option<bool>) -> bool {
        passes.map_or(self.if_null, |passes| passes != self.is_negated)
    }

    fn on_values(&self, len: usize, columns: &Columns<'_>) -> Result<Option<BooleanBuffer>> {
        let Some(values) = self.operand.values(columns)? else { return Ok(None) };
        Ok(Some(match &self.check {
            Check::Present => {
                BooleanBuffer::collect_bool(len, |row| self.outcome(values.is_present(row).then_some(true)))
            }
            Check::Compare(wanted, other) => {
                let Some(other) = other.values(columns)? else { return Ok(None) };
                if *wanted != Ordering::Equal {
                    values.check_order_with(&other)?;
                }
                let [left, right] = values.keys_with(&other)?;
                BooleanBuffer::collect_bool(len, |row| {
                    self.outcome(left.order(row, &right, row).map(|order| order == *wanted))
                })
            }
            Check::In(list) => {
                let [keys, items] = values.keys_with(list)?;
                let mut sorted = Vec::from_iter((0..list.len()).filter(|&item| items.is_present(item)));
                sorted.sort_by(|&a, &b| items.order(a, &items, b).unwrap_or(Ordering::Equal));
                let find = |row| {
                    sorted.binary_search_by(|&item| items.order(item, &keys, row).unwrap_or(Ordering::Less))
                };
                BooleanBuffer::collect_bool(len, |row| {
                    self.outcome(keys.is_present(row).then(|| find(row).is_ok()))
                })
            }
            Check::Like { pattern, ignores_case } => {
                let matches = values.like(pattern, *ignores_case)?;
                BooleanBuffer::collect_bool(len, |row| self.outcome(matches(row)))
            }
        }))
    }

    fn on_bounds(&self, len: usize, bounds: &Bounds) -> Result<Option<BooleanBuffer>> {
        let (wanted, list) = match &self.check {
            Check::Compare(wanted, Operand::Literal(value)) => (*wanted, value),
            Check::In(list) => (Ordering::Equal, list),
            Check::Present => return Ok(Some(self.with_nulls(len, bounds, |_| !self.is_negated))),
            _ => return Ok(None),
        };
        // The order of strings says nothing about the numbers or times that they spell.
        if bounds.min.is_text() && !list.is_text() {
            return Ok(None);
        }
        let ([min, items], [max, _]) = (bounds.min.keys_with(list)?, bounds.max.keys_with(list)?);
        let may_have = |order, group, item| {
            let (low, high) = (min.order(group, &items, item), max.order(group, &items, item));
            low.unwrap_or(Ordering::Less) <= order && order <= high.unwrap_or(Ordering::Greater)
        };
        let others =
            [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter().filter(|&order| order != wanted);
        let may_pass = |group| {
            let mut all_items = 0..list.len();
            match self.is_negated {
                false => all_items.any(|item| may_have(wanted, group, item)),
                true => all_items.all(|item| others.clone().any(|order| may_have(order, group, item))),
            }
        };
        // A literal such as 'NA' becomes null beside numbers, and then so does every outcome.
        let has_null = (0..list.len()).any(|item| !items.is_present(item));
        Ok((!has_null).then(|| self.with_nulls(len, bounds, may_pass)))
    }

    fn with_nulls(&self, len: usize, bounds: &Bounds, may_pass: impl Fn(usize) -> bool) -> BooleanBuffer {
        BooleanBuffer::collect_bool(len, |group| {
            (self.if_null && bounds.may_have_null.value(group))
                || (bounds.may_have_value.value(group) && may_pass(group))
        })
    }
}
