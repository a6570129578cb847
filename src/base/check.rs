//! Rules for the values of labels, weights and base margins.

use std::sync::Arc;

/// A rule that every value of a label, weight or base margin must satisfy, besides not being missing.
#[derive(Clone)]
pub(crate) struct ValueCheck {
    /// What messages call the column, such as "label".
    pub role: &'static str,
    /// Whether the column is the upper end of an interval. Such a value may be infinite, but may not be below
    /// the value in the previous column.
    pub is_upper_bound: bool,
    /// Returns whether a value is valid.
    pub allows: Arc<dyn Fn(f32) -> bool + Send + Sync>,
    /// The end of the error message, which says what is allowed and what to do.
    pub rule: String,
}

impl ValueCheck {
    /// The role of the weight column.
    pub const WEIGHT: &str = "weight";

    /// A rule that allows any finite value.
    pub fn present(role: &'static str, rule: &str) -> Self {
        Self { role, is_upper_bound: false, allows: Arc::new(|_| true), rule: rule.into() }
    }

    /// The rule for a label of class names. A class that the dictionary lacks is encoded as NaN, and so fails.
    pub fn class() -> Self {
        Self::present("label", "training had no such class; correct or remove the row")
    }

    pub fn weight() -> Self {
        let rule = "weights must be finite and not negative; correct the row".into();
        Self { role: Self::WEIGHT, is_upper_bound: false, allows: Arc::new(|weight| weight >= 0.0), rule }
    }

    pub fn base_margin() -> Self {
        Self::present("base margin", "base margins must be finite; correct the row")
    }

    pub fn exposure() -> Self {
        let rule = "exposures must be finite and above 0; correct or remove the row";
        Self { allows: Arc::new(|exposure| exposure > 0.0), ..Self::present("exposure", rule) }
    }
}

impl std::fmt::Debug for ValueCheck {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.rule)
    }
}
