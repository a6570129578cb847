//! Turning DataFusion's filters into ours, so that a scan can skip files and row groups by their statistics.
//!
//! Only what both read in the same way is passed on. Floats are not, since NaN is a number to DataFusion and null to us.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{BinaryExpr, Operator};
use datafusion::prelude::Expr;

use crate::Filter;

/// Our filters read a time through a float, which is exact to the microsecond up to this many seconds from 1970.
const MAX_EXACT_SECONDS: i64 = 1 << 32;

/// A filter that chooses the same rows as `expr`, if there is one.
pub(super) fn filter_of(expr: &Expr) -> Option<Filter> {
    condition(expr)?.parse().ok()
}

fn condition(expr: &Expr) -> Option<String> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (And | Or), right }) => {
            Some(format!("({}) {op} ({})", condition(left)?, condition(right)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }) => {
            Some(format!("{} {op} {}", column(left)?, literal(right)?))
        }
        Expr::InList(list) if !list.negated => {
            let items = list.list.iter().map(literal).collect::<Option<Vec<_>>>()?;
            Some(format!("{} IN ({})", column(&list.expr)?, items.join(", ")))
        }
        _ => None,
    }
}

fn column(expr: &Expr) -> Option<String> {
    Some(format!("\"{}\"", expr.try_as_col()?.name.replace('"', "\"\"")))
}

fn literal(expr: &Expr) -> Option<String> {
    let value = expr.as_literal().filter(|value| !value.is_null())?;
    let microseconds = match *value {
        _ if value.data_type().is_integer() => return Some(value.to_string()),
        _ if let Some(text) = value.try_as_str() => return Some(format!("'{}'", text?.replace('\'', "''"))),
        ScalarValue::Date32(days) => i64::from(days?).checked_mul(86_400_000_000)?,
        ScalarValue::TimestampSecond(count, _) => count?.checked_mul(1_000_000)?,
        ScalarValue::TimestampMillisecond(count, _) => count?.checked_mul(1000)?,
        ScalarValue::TimestampMicrosecond(count, _) => count?,
        ScalarValue::TimestampNanosecond(count, _) => count.filter(|count| count % 1000 == 0)? / 1000,
        _ => return None,
    };
    let time = chrono::DateTime::from_timestamp_micros(microseconds)
        .filter(|time| time.timestamp().abs() < MAX_EXACT_SECONDS)?;
    Some(format!("TIMESTAMP '{}'", time.naive_utc()))
}
