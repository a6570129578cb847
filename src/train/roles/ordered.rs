//! The categories of each [ordered feature](crate::model::ordered), as the caller lists them or the column declares them.

use foldhash::HashSet;

use super::Roles;
use crate::Result;
use crate::base::error::quoted;
use crate::base::option_names::{CATEGORICAL, ORDERED};
use crate::ingest::Input;
use crate::runtime::Context;

/// A split lists about half of its feature's categories, so more would make large models. Numbers suit them better.
const MAX_ORDERED_CATEGORIES: usize = 1024;

impl Roles {
    /// Takes each order that the caller has not listed from the type of its column, and checks all of them.
    pub fn complete_orders(&mut self, context: &Context, input: &mut Input) -> Result<()> {
        for (column, categories) in &mut self.ordered {
            let name = quoted(column);
            input.find_column("ordered", column)?;
            if self.categorical.contains(column) {
                bail!(Usage, "{name} is in both `{ORDERED}` and `{CATEGORICAL}`; take it out of one");
            }
            if categories.is_empty() {
                *categories = declared_order(context, input, column)?;
            }
            if !(2..=MAX_ORDERED_CATEGORIES).contains(&categories.len()) {
                bail!(
                    Usage,
                    "`{ORDERED}` takes from 2 to {MAX_ORDERED_CATEGORIES} categories, and {name} has {}; list them from lowest to highest, or give numbers in their place",
                    categories.len()
                );
            }
            let mut seen = HashSet::default();
            if let Some(category) = categories.iter().find(|&it| it.is_empty() || !seen.insert(it)) {
                let fault =
                    if category.is_empty() { "an empty one".into() } else { quoted(category) + " twice" };
                bail!(Usage, "the categories of {name} in `{ORDERED}` have {fault}; take it out");
            }
        }
        Ok(())
    }
}

/// The order that a column's type declares, on every worker that has rows.
fn declared_order(context: &Context, input: &mut Input, column: &str) -> Result<Vec<String>> {
    let mut orders = Vec::new();
    context.communicator().allgather_json(&input.declared_order(column)?, |_, order| {
        orders.extend(order.filter(|order| !orders.contains(order)));
        Ok(())
    })?;
    match &orders[..] {
        [order] if order.len() > 1 => Ok(order.clone()),
        _ => bail!(
            Data,
            "{}: the type of column {} does not give its categories one order; list them in `{ORDERED}`, from lowest to highest",
            input.name,
            quoted(column)
        ),
    }
}
