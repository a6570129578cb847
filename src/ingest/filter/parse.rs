//! Turning the text of a filter into conditions.

use std::cmp::Ordering;

use sqlparser::ast::{BinaryOperator, DataType, Expr, FunctionArguments, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use super::Term;
use super::condition::{Check, Condition, Operand, Test};
use super::values::{Data, Operator, Values};
use crate::base::error::{printable, quoted};
use crate::{Error, Result};

/// A chain of operators is a tree as deep as it is long, and trees are walked by recursion.
const MAX_WORDS: usize = 1000;

/// The conditions that `AND` joins at the top of `text`.
pub(super) fn terms(text: &str) -> Result<Vec<Term>> {
    let invalid = |cause: ParserError| {
        let cause = printable(cause.to_string().trim_start_matches("sql parser error: "));
        error!(
            Usage,
            "{} is not a condition: {cause}; write it as in \"day <= 20 AND origin = 'JFK'\"",
            quoted(text)
        )
    };
    let tokens = Tokenizer::new(&GenericDialect, text)
        .tokenize_with_location()
        .map_err(|cause| invalid(cause.into()))?;
    let is_word = |token: &Token| {
        !matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if tokens.iter().filter(|token| is_word(&token.token)).count() > MAX_WORDS {
        bail!(
            Usage,
            "the condition has over {MAX_WORDS} names and operators; put many values in a list, as in `id IN (1, 2)`"
        );
    }
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let whole = parser.parse_expr().map_err(invalid)?;
    parser.expect_token(&Token::EOF).map_err(invalid)?;

    let (mut terms, mut pending) = (Vec::new(), vec![&whole]);
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Nested(inner) => pending.push(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => pending.extend([&**right, left]),
            _ => terms.push(Term { sql: expr.to_string(), condition: condition(expr, false)?.into() }),
        }
    }
    Ok(terms)
}

fn unsupported(expr: &Expr) -> Error {
    error!(
        Usage,
        "a condition cannot have {}; use comparisons, arithmetic, AND, OR, NOT, IN, BETWEEN, LIKE and IS NULL, or select the rows in SQL",
        quoted(&expr.to_string())
    )
}

/// The condition that is true where `expr` is, or if it `is_negated` where `expr` is false.
fn condition(expr: &Expr, is_negated: bool) -> Result<Condition> {
    let join = |are_all: bool, parts| if are_all { Condition::All(parts) } else { Condition::Any(parts) };
    // These expressions are never null, so they are false wherever they are not true.
    let two_valued = |condition: Condition, is_opposite: bool| {
        Ok(if is_opposite != is_negated { condition.complement() } else { condition })
    };
    let test = |expr: &Expr, check, negates: bool| {
        Ok(Condition::from(Test {
            operand: operand(expr)?,
            check,
            is_negated: negates != is_negated,
            if_null: false,
        }))
    };
    let present = |expr: &Expr| {
        operand(expr).map(|operand| {
            Condition::from(Test { operand, check: Check::Present, is_negated: false, if_null: false })
        })
    };
    match expr {
        Expr::Nested(inner) => condition(inner, is_negated),
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => condition(expr, !is_negated),
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            let parts = vec![condition(left, is_negated)?, condition(right, is_negated)?];
            Ok(join((*op == BinaryOperator::And) != is_negated, parts))
        }
        Expr::BinaryOp { left, op, right } if let Some((order, negates)) = comparison(op) => {
            compare(left, order, right, negates != is_negated)
        }
        Expr::Between { expr, negated, low, high } => {
            let is_inside = *negated == is_negated;
            let ends = [(Ordering::Less, low), (Ordering::Greater, high)].into_iter();
            Ok(join(
                is_inside,
                ends.map(|(order, end)| compare(expr, order, end, is_inside)).collect::<Result<_>>()?,
            ))
        }
        Expr::InList { expr, list, negated } => {
            let is_outside = *negated != is_negated;
            let (mut literals, mut parts) = (Vec::new(), Vec::new());
            for item in list {
                match operand(item)? {
                    Operand::Literal(value) if value.is_present(0) => literals.push(value),
                    _ => parts.push(compare(expr, Ordering::Equal, item, is_outside)?),
                }
            }
            if !literals.is_empty() {
                parts.push(test(expr, Check::In(Values::list(&literals).map_err(as_usage)?), *negated)?);
            }
            Ok(join(is_outside, parts))
        }
        Expr::Like { negated, any: false, expr: inner, pattern, escape_char: None }
        | Expr::ILike { negated, any: false, expr: inner, pattern, escape_char: None }
            if let Expr::Value(pattern) = &**pattern
                && let Value::SingleQuotedString(pattern) = &pattern.value =>
        {
            test(
                inner,
                Check::Like { pattern: pattern.clone(), ignores_case: matches!(expr, Expr::ILike { .. }) },
                *negated,
            )
        }
        Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
            two_valued(present(inner)?, matches!(expr, Expr::IsNull(_)))
        }
        Expr::IsTrue(inner) | Expr::IsNotTrue(inner) => {
            two_valued(condition(inner, false)?, matches!(expr, Expr::IsNotTrue(_)))
        }
        Expr::IsFalse(inner) | Expr::IsNotFalse(inner) => {
            two_valued(condition(inner, true)?, matches!(expr, Expr::IsNotFalse(_)))
        }
        Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
            let both_null = Condition::Any(vec![present(left)?, present(right)?]).complement();
            let same = Condition::Any(vec![compare(left, Ordering::Equal, right, false)?, both_null]);
            two_valued(same, matches!(expr, Expr::IsDistinctFrom(..)))
        }
        Expr::Value(value) if !matches!(value.value, Value::Boolean(_) | Value::Null) => {
            Err(unsupported(expr))
        }
        _ => test(expr, Check::Compare(Ordering::Equal, integer(0)), true),
    }
}

/// The order that an operator asks for, and whether it asks for any other instead.
fn comparison(operator: &BinaryOperator) -> Option<(Ordering, bool)> {
    Some(match operator {
        BinaryOperator::Eq => (Ordering::Equal, false),
        BinaryOperator::NotEq => (Ordering::Equal, true),
        BinaryOperator::Lt => (Ordering::Less, false),
        BinaryOperator::GtEq => (Ordering::Less, true),
        BinaryOperator::Gt => (Ordering::Greater, false),
        BinaryOperator::LtEq => (Ordering::Greater, true),
        _ => return None,
    })
}

/// Puts any literal on the right, where statistics can be compared with it.
fn compare(left: &Expr, order: Ordering, right: &Expr, is_negated: bool) -> Result<Condition> {
    let (operand, check) = match (operand(left)?, operand(right)?) {
        (literal @ Operand::Literal(_), other) => (other, Check::Compare(order.reverse(), literal)),
        (left, right) => (left, Check::Compare(order, right)),
    };
    Ok(Condition::from(Test { operand, check, is_negated, if_null: false }))
}

fn integer(value: i128) -> Operand {
    Operand::Literal(Values::literal(Data::Integers(vec![value])))
}

fn as_usage(error: Error) -> Error {
    error!(Usage, "{}", error.message())
}

fn operand(expr: &Expr) -> Result<Operand> {
    let column = |parts: Vec<String>| Ok(Operand::Column(parts.join(".")));
    let time = |text: &str| {
        Ok(Operand::Literal(Values::strings([text]).parsed(true).map_err(as_usage)?.into_owned()))
    };
    let is_time = |it: &DataType| {
        matches!(it, DataType::Date | DataType::Timestamp(..) | DataType::Time(..) | DataType::Datetime(_))
    };
    match expr {
        Expr::Nested(inner) | Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => operand(inner),
        Expr::Identifier(name) => column(vec![name.value.clone()]),
        Expr::CompoundIdentifier(names) => column(names.iter().map(|name| name.value.clone()).collect()),
        // The parser takes this word for a function.
        Expr::Function(call)
            if call.args == FunctionArguments::None && expr.to_string().eq_ignore_ascii_case("user") =>
        {
            column(vec![expr.to_string()])
        }
        Expr::Value(value) => match &value.value {
            Value::Null => Ok(Operand::Literal(Values::literal(Data::Null))),
            Value::Boolean(truth) => Ok(integer((*truth).into())),
            Value::SingleQuotedString(text) => Ok(Operand::Literal(Values::strings([&**text]))),
            Value::Number(digits, _) => Ok(Operand::Literal(
                Values::strings([&**digits]).parsed(false).map_err(as_usage)?.into_owned(),
            )),
            _ => Err(unsupported(expr)),
        },
        Expr::TypedString(typed)
            if is_time(&typed.data_type)
                && let Value::SingleQuotedString(text) = &typed.value.value =>
        {
            time(text)
        }
        Expr::Cast { expr: inner, data_type, .. }
            if is_time(data_type)
                && let Expr::Value(value) = &**inner
                && let Value::SingleQuotedString(text) = &value.value =>
        {
            time(text)
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            arithmetic(integer(0), Operator::Subtract, operand(expr)?)
        }
        Expr::BinaryOp { left, op, right } => {
            let operator = match op {
                BinaryOperator::Plus => Operator::Add,
                BinaryOperator::Minus => Operator::Subtract,
                BinaryOperator::Multiply => Operator::Multiply,
                BinaryOperator::Divide => Operator::Divide,
                BinaryOperator::Modulo => Operator::Remainder,
                _ => return Err(unsupported(expr)),
            };
            arithmetic(operand(left)?, operator, operand(right)?)
        }
        _ => Err(unsupported(expr)),
    }
}

fn arithmetic(left: Operand, operator: Operator, right: Operand) -> Result<Operand> {
    Ok(match (left, right) {
        (Operand::Literal(left), Operand::Literal(right)) => {
            Operand::Literal(left.combine(operator, &right).map_err(as_usage)?)
        }
        (left, right) => Operand::Arithmetic(left.into(), operator, right.into()),
    })
}
