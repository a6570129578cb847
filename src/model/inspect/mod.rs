//! Shows people what a model has learnt: a summary, importances, single trees, and an HTML page with all of them.

mod html;
mod importance;
mod summary;
mod tree;

pub use self::importance::Importance;
pub use self::tree::Outline;

/// Formats a number to six significant digits, with an exponent only if it is very large or very small.
pub(crate) fn format_significant(number: f64) -> String {
    let rounded: f64 = format!("{number:.5e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e12).contains(&rounded.abs()) {
        format!("{rounded}")
    } else {
        format!("{rounded:e}")
    }
}

/// The colours and the type that the page of a model and a report share.
pub(crate) const BASE_STYLE: &str = include_str!("base.css");
