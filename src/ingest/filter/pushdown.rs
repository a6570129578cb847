//! The part of a filter with which a table's library can skip files, by the statistics in the table's log.

use std::cmp::Ordering;

use arrow_schema::{DataType, Schema, TimeUnit};

use super::Filter;
use super::condition::{Check, Condition, Operand};
use super::values::{Data, NANOSECONDS_PER_DAY, Values};

/// A longer list is left to the statistics of the files themselves.
const MAX_LIST_ITEMS: usize = 64;

/// A value of a column's own type.
#[derive(Clone, Copy)]
pub(in crate::ingest) enum Scalar<'a> {
    /// A whole number, or a count of the days or the microseconds that the type counts.
    Integer(i64),
    Float(f64),
    Text(&'a str),
}

/// Builds the predicates of one library.
pub(in crate::ingest) trait PredicateBuilder {
    type Predicate;

    /// The predicate that `column` has this `order` against `value`, or if it `is_negated` any other.
    fn compare(
        &self,
        column: &str,
        order: Ordering,
        is_negated: bool,
        value: Scalar<'_>,
    ) -> Option<Self::Predicate>;

    /// Joins with `AND` if `needs_both`, and otherwise with `OR`.
    fn join(left: Self::Predicate, right: Self::Predicate, needs_both: bool) -> Self::Predicate;
}

impl Filter {
    /// A predicate that every chosen row of a table with this `schema` passes, unless no useful one is known.
    pub(in crate::ingest) fn pushed_down<B: PredicateBuilder>(
        &self,
        schema: &Schema,
        builder: &B,
    ) -> Option<B::Predicate> {
        join::<B>(self.terms.iter().map(|term| push(&term.condition, schema, builder)), true)
    }
}

/// A part that is `None` may pass any row.
fn join<B: PredicateBuilder>(
    parts: impl Iterator<Item = Option<B::Predicate>>,
    needs_all: bool,
) -> Option<B::Predicate> {
    let parts: Vec<_> = if needs_all { parts.flatten().collect() } else { parts.collect::<Option<_>>()? };
    parts.into_iter().reduce(|left, right| B::join(left, right, needs_all))
}

fn push<B: PredicateBuilder>(condition: &Condition, schema: &Schema, builder: &B) -> Option<B::Predicate> {
    let (name, check, is_negated) = match condition {
        Condition::All(parts) | Condition::Any(parts) => {
            return join::<B>(
                parts.iter().map(|part| push(part, schema, builder)),
                matches!(condition, Condition::All(_)),
            );
        }
        // A log does not count NaN or the user's markers among the nulls.
        Condition::Test(test)
            if let Operand::Column(name) = &test.operand
                && !test.if_null =>
        {
            (name, &test.check, test.is_negated)
        }
        Condition::Test(_) => return None,
    };
    let (order, list) = match check {
        Check::Compare(order, Operand::Literal(value)) => (*order, value),
        Check::In(list) if list.len() <= MAX_LIST_ITEMS => (Ordering::Equal, list),
        _ => return None,
    };
    let data_type = schema.field_with_name(name).ok()?.data_type();
    let list = if data_type.is_string() {
        std::borrow::Cow::Borrowed(list)
    } else {
        list.parsed(data_type.is_temporal()).ok()?
    };
    let compare = |item| builder.compare(name, order, is_negated, scalar(&list, item, data_type)?);
    join::<B>((0..list.len()).map(compare), is_negated)
}

/// An item of `list`, if a column of `data_type` can hold exactly that.
fn scalar<'a>(list: &'a Values, item: usize, data_type: &DataType) -> Option<Scalar<'a>> {
    let count = |value: i128, unit: i128| {
        i64::try_from(value / unit).ok().filter(|_| value % unit == 0).map(Scalar::Integer)
    };
    match (&list.data, data_type) {
        _ if !list.is_present(item) => None,
        (Data::Text { cells, .. }, _) => Some(Scalar::Text(cells.value(item))),
        (Data::Integers(values), _) if data_type.is_integer() => count(values[item], 1),
        (Data::Times(values), DataType::Date32) => count(values[item], NANOSECONDS_PER_DAY),
        (Data::Times(values), DataType::Timestamp(TimeUnit::Microsecond, _)) => count(values[item], 1000),
        // Libraries differ on the order of the two zeros.
        (Data::Integers(_) | Data::Floats { .. }, DataType::Float32 | DataType::Float64) => {
            Some(list.float(item)).filter(|&value| (value as f32).is_normal()).map(Scalar::Float)
        }
        _ => None,
    }
}
