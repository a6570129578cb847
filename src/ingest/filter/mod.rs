//! Filters, which choose the rows of a source by a condition in SQL.
//!
//! [`parse`] turns the text into a [`condition`], which is evaluated on [`values`]. The same evaluation chooses rows, and
//! decides from partition values and statistics which files and row groups need not be read. [`pushdown`] gives a table's
//! library the part of a condition that it can use for that.

mod condition;
mod parse;
#[cfg(any(feature = "delta", feature = "iceberg"))]
pub(super) mod pushdown;
mod values;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use arrow_buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};

use self::condition::Condition;
pub(super) use self::condition::{Bounds, Knowledge};
pub(super) use self::values::Values;
use super::{Conversions, Kind};
use crate::base::error::quoted;
use crate::base::locks::lock;
use crate::{Error, Result};

/// A condition on rows, in the syntax of SQL's `WHERE`. A row is chosen if the condition is true, and not if it is null.
///
/// ```
/// use arrowwood::{Describer, Source};
///
/// let summer = Source::from("examples/flights.parquet").filter("month BETWEEN 6 AND 8 AND origin <> 'JFK'".parse()?);
/// assert!(Describer::new().run(summer)?.rows < Describer::new().run("examples/flights.parquet")?.rows);
/// # Ok::<(), arrowwood::Error>(())
/// ```
#[derive(Clone)]
pub struct Filter {
    /// The conditions that `AND` joins at the top.
    terms: Arc<[Term]>,
    /// The columns that the terms read, sorted.
    columns: Arc<[String]>,
    /// How cells of text are read. Until an input has found that out, every row of text is chosen.
    cells: Option<Arc<CellReading>>,
    /// Whether the filter only leaves files and row groups unread, because the caller tests the rows itself.
    pub(super) only_prunes: bool,
}

#[derive(Clone)]
struct Term {
    sql: String,
    condition: Arc<Condition>,
}

/// What all the rows of an input show about the text in a filter's columns.
#[derive(Default)]
pub(super) struct CellReading {
    /// A column is absent if its rows cannot be scanned in advance.
    pub kinds: HashMap<String, Kind>,
    /// The columns of numbers that may be codes.
    pub codes: HashSet<String>,
    pub conversions: Conversions,
    /// The keys that no line of a JSON pipe has had so far.
    pub unseen: Mutex<BTreeSet<String>>,
}

impl Filter {
    fn new(terms: Vec<Term>) -> Self {
        let mut columns = Vec::from_iter(terms.iter().flat_map(Term::columns).map(String::from));
        columns.sort_unstable();
        columns.dedup();
        Self { terms: terms.into(), columns: columns.into(), cells: None, only_prunes: false }
    }

    /// The columns that the condition reads.
    pub fn columns(&self) -> impl Iterator<Item = &str> + Clone {
        self.columns.iter().map(String::as_str)
    }

    /// The filter that chooses the rows that both choose.
    pub(super) fn and(&self, other: &Self) -> Self {
        Self::new([&self.terms[..], &other.terms].concat())
    }

    /// The filter that chooses exactly the other rows.
    pub(super) fn complement(&self) -> Self {
        let others = self.terms.iter().map(|term| term.condition.complement());
        Self::new(vec![Term {
            sql: format!("({self}) IS NOT TRUE"),
            condition: Condition::Any(others.collect()).into(),
        }])
    }

    /// The terms that read none of the columns of `other`, if there are any.
    pub(super) fn apart_from(&self, other: &Self) -> Option<Self> {
        let is_apart =
            |term: &&Term| !term.columns().iter().any(|name| other.columns().any(|it| it == *name));
        let terms = Vec::from_iter(self.terms.iter().filter(is_apart).cloned());
        (!terms.is_empty()).then(|| Self::new(terms))
    }

    pub(super) fn reading_cells(&self, cells: CellReading) -> Self {
        Self { cells: Some(cells.into()), ..self.clone() }
    }

    pub(super) fn cells(&self) -> Option<&CellReading> {
        self.cells.as_deref()
    }

    /// Refuses a pipe that has ended without one of the condition's keys, as a file of the same lines would be.
    pub(crate) fn check_keys_seen(&self) -> Result<()> {
        let Some(name) = self.cells().and_then(|cells| lock(&cells.unseen).first().cloned()) else {
            return Ok(());
        };
        bail!(
            Data,
            "no line had the condition's key {}; correct its name, or put text in single quotes",
            quoted(&name)
        )
    }

    /// Tests `len` rows, files or row groups, of whose columns `known` tells. If all values are exact, the result has the
    /// chosen rows. Otherwise it has whatever may hold one.
    pub(super) fn test(
        &self,
        len: usize,
        mut known: impl FnMut(&str) -> Result<Knowledge>,
    ) -> Result<BooleanBuffer> {
        let columns = self.columns().map(|name| Ok((name, known(name)?))).collect::<Result<_>>()?;
        let mut chosen = BooleanBuffer::new_set(len);
        for Term { sql, condition } in self.terms.iter() {
            let tested = condition.test(len, &columns);
            chosen = &chosen
                & &tested.map_err(|error| error.at(format_args!("in the condition {}", quoted(sql))))?;
        }
        Ok(chosen)
    }

    /// Like [`Self::test`], for a caller that will test the rows later. Any error is left for that test to report.
    pub(super) fn may_choose(
        &self,
        len: usize,
        known: impl FnMut(&str) -> Result<Knowledge>,
    ) -> BooleanBuffer {
        self.test(len, known).unwrap_or_else(|_| BooleanBuffer::new_set(len))
    }
}

impl Term {
    fn columns(&self) -> Vec<&str> {
        let mut columns = Vec::new();
        self.condition.add_columns(&mut columns);
        columns
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse::terms(text).map(Self::new)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_joined = |term: &Term| self.terms.len() > 1 && term.sql.contains(" OR ");
        let shown = |term: &Term| if is_joined(term) { format!("({})", term.sql) } else { term.sql.clone() };
        f.write_str(&Vec::from_iter(self.terms.iter().map(shown)).join(" AND "))
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filter").field(&self.to_string()).finish()
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Filter {}
