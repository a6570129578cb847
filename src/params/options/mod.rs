//! Job options: what a caller tells a job, apart from its data and XGBoost's parameters.
//!
//! Each option is one row of [`table`]. A row gives the option's help text, its kind of value, the jobs and front ends
//! that take it, and who must agree on it. It also becomes a field of [`JobOptions`]. The command, Python and SQL each
//! walk the table, read a value of the row's kind in their own syntax, and store it in that field. The job then reads
//! the field.
//!
//! # Adding an option
//!
//! 1. Add a row to the table. Every front end takes it, for training, unless the row says otherwise:
//!
//!    ```text
//!    /// Stop training once the watched metric reaches this value.
//!    target: Option<f64> { kind: Number, agreement: Workers }
//!    ```
//! 2. Use it. Training reads `settings.options.target`.
//!
//! The command now has the flag, SQL has the option, and workers check that they agree on it. Running
//! `UPDATE_DOCS=1 cargo test --lib reference` writes the row into `docs/options.md` and into the keywords of Python,
//! Dask and MPI, and a test fails until that is done. A message names the option with
//! [`OptionName`](crate::base::option_names::OptionName). Rust's builders have typed methods with documentation of their
//! own, so an option that Rust callers need also gets a method that sets its field.

mod declaration;
#[cfg(test)]
mod python_reference;
mod table;
mod value;

pub(crate) use declaration::Agreement;
pub use declaration::{FrontEnd, JobKind, JobOption, Section};
pub use table::{JOB_OPTIONS, JobOptions};
#[cfg(feature = "cli")]
pub(crate) use value::csv_line;
pub use value::{NamedList, ParsedValue, RoundRange, ValueKind};

use crate::Result;
use crate::base::option_names::OptionName;
use crate::runtime::Resources;

impl JobOptions {
    /// Overrides `resources` with those that are given as options.
    pub(crate) fn apply_to(&self, resources: &mut Resources) {
        resources.memory = self.memory.or(resources.memory);
        resources.threads = self.threads.or(resources.threads);
        resources.device = self.device.or(resources.device);
        resources.device_memory = self.device_memory.or(resources.device_memory);
        if !self.spill_dir.is_empty() {
            resources.spill_dirs = self.spill_dir.clone();
        }
    }

    /// Refuses an option that is given without the one that it [requires](JobOption::requires).
    pub(crate) fn check_required(&self) -> Result<()> {
        let is_given = |option: &JobOption| !option.items(self).is_empty();
        for option in JOB_OPTIONS {
            if let Some(partner) = option.requires.and_then(JobOption::named)
                && is_given(option) != is_given(partner)
            {
                let (first, second) = (OptionName(option.name), OptionName(partner.name));
                bail!(Usage, "only one of `{first}` and `{second}` is given; give both");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use strum::VariantArray;

    use super::*;
    use crate::base::option_names;

    #[test]
    fn every_option_that_a_message_names_is_in_the_table() {
        for OptionName(name) in option_names::ALL {
            assert!(JobOption::named(name).is_some(), "`{name}` has no row");
        }
    }

    #[test]
    fn rows_refer_only_to_other_rows() {
        for name in JOB_OPTIONS.iter().flat_map(|option| [option.requires, option.conflicts_with]).flatten() {
            assert!(JobOption::named(name).is_some(), "`{name}` has no row");
        }
    }

    #[test]
    fn a_name_has_one_meaning_in_each_job() {
        for &job in JobKind::VARIANTS {
            for &front_end in FrontEnd::VARIANTS {
                let mut names = BTreeSet::new();
                for option in JobOption::all_of(job, front_end).filter(|option| !option.is_native()) {
                    assert!(names.insert(option.name), "{job:?} has `{}` twice", option.name);
                }
            }
        }
    }

    #[test]
    fn sql_has_no_option_that_hides_a_parameter() {
        for option in JobOption::all_of(JobKind::Train, FrontEnd::Sql) {
            assert!(!crate::Params::is_known(option.name), "`{}` is also a parameter", option.name);
        }
    }

    #[test]
    fn every_field_holds_the_kind_of_value_that_its_row_declares() {
        for option in JOB_OPTIONS.iter().filter(|option| !option.is_native()) {
            let mut options = JobOptions::default();
            let value = option.kind.parse(option.example().trim_matches('\'')).unwrap();
            option.store(&mut options, value).unwrap();
            assert_eq!(option.items(&options).len(), 1, "`{}` was not stored", option.name);
        }
    }
}
