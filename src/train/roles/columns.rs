//! Choosing the columns to read, and checking that the source has them.

use foldhash::HashMap;

use super::Roles;
use crate::Result;
use crate::base::error::{quoted, quoted_list};
use crate::base::option_names::{CATEGORICAL, DROP, FEATURES, ORDERED};
use crate::ingest::{ColumnStatus, Input};
use crate::runtime::Context;

// The roles, as messages name them.
const LABEL: &str = "label";
const WEIGHT: &str = "weight";
const BASE_MARGIN: &str = "base margin";
const EXPOSURE: &str = "exposure";
const GROUP: &str = "group";
const SPLITTING: &str = "validation";
const DROPPED: &str = "dropped";
const FEATURE: &str = "feature";

fn with_article(role: &str) -> String {
    format!("{} {role}", if role == EXPOSURE { "an" } else { "a" })
}

impl Roles {
    /// Lists the columns to read: the features, and then the [targets](Self::targets). The features are in the order of
    /// any earlier model, and otherwise in that of the first file.
    pub fn columns(&self, context: &Context, input: &Input) -> Result<Vec<String>> {
        let named = self.named_roles(input)?;
        let mut columns = self.feature_columns(context, input, &named);
        input.schema.check_types(&columns)?;
        if columns.is_empty() {
            bail!(Data, "{}: no column is left to be a feature; check the data and `{DROP}`", input.name);
        }
        if let Some(name) = self.ordered.keys().find(|name| !columns.contains(&name.as_str())) {
            bail!(Usage, "{} is in `{ORDERED}`, but is not a feature; take it out", quoted(name));
        }
        columns.extend(self.targets().map(String::as_str));
        self.check_categorical(input, &columns)?;
        self.check_present(input, &columns)?;
        for name in self.dividing_columns() {
            input.usable_column(SPLITTING, name)?;
        }
        Ok(columns.into_iter().map(str::to_owned).collect())
    }

    /// Checks that every file of `input` has each of `columns`.
    pub fn check_present(&self, input: &Input, columns: &[&str]) -> Result<()> {
        for &name in columns {
            input.usable_column(self.role_of(name), name)?;
        }
        Ok(())
    }

    /// The role of a column that is read.
    fn role_of(&self, column: &str) -> &'static str {
        if self.is_label(column) {
            LABEL
        } else if self.weight.as_deref() == Some(column) {
            WEIGHT
        } else if self.base_margin.iter().any(|name| name == column) {
            self.margin_role()
        } else if self.group.as_deref() == Some(column) {
            GROUP
        } else {
            FEATURE
        }
    }

    fn margin_role(&self) -> &'static str {
        if self.is_exposure { EXPOSURE } else { BASE_MARGIN }
    }

    /// Maps each column that has been named to its role. Refuses a column that `input` lacks, or that has two roles.
    fn named_roles(&self, input: &Input) -> Result<HashMap<&str, &'static str>> {
        let lists = [
            (LABEL, &self.labels[..]),
            (WEIGHT, self.weight.as_slice()),
            (self.margin_role(), &self.base_margin),
            (GROUP, self.group.as_slice()),
            (SPLITTING, self.split.columns()),
            (DROPPED, &self.drop),
            (FEATURE, &self.features),
        ];
        let mut roles = HashMap::default();
        for (role, names) in lists {
            for name in names {
                input.find_column(role, name)?;
                // A name may be repeated within one role, except among the labels.
                if let Some(other) = roles.insert(name.as_str(), role)
                    && (other != role || role == LABEL)
                {
                    bail!(
                        Usage,
                        "{} cannot be both {} column and {} column; give it one role",
                        quoted(name),
                        with_article(other),
                        with_article(role)
                    );
                }
            }
        }
        Ok(roles)
    }

    /// Chooses the features, and notes each column that is left out although the caller did not ask for that.
    fn feature_columns<'a>(
        &self,
        context: &Context,
        input: &'a Input,
        named: &HashMap<&str, &'static str>,
    ) -> Vec<&'a str> {
        let note_left_out = |name: &str, taken_for: &str| {
            context.note(&format!(
                "{} is taken for {taken_for}, and left out; `{FEATURES}` can name it",
                quoted(name)
            ))
        };
        let mut features = Vec::new();
        let mut not_inherited = Vec::new();
        for column in input.schema.leaves() {
            let name = column.name();
            if let Some(&role) = named.get(name) {
                if role == FEATURE {
                    features.push(name);
                }
                continue;
            }
            if !self.features.is_empty() {
                continue;
            }
            match (&self.inherited_features, column.status) {
                (Some(inherited), _) if inherited.contains(name) => features.push(name),
                _ if self.time.as_deref() == Some(name) => note_left_out(name, "the rows' time"),
                (Some(_), _) => not_inherited.push(name),
                (None, ColumnStatus::RowIndex) => note_left_out(name, "a row index"),
                (None, ColumnStatus::SharedFolder) => note_left_out(name, "a part of the path"),
                (None, _) => features.push(name),
            }
        }
        if !input.is_sparse() {
            // The sort is stable, so new features follow the inherited ones in the order of the file.
            features.sort_by_cached_key(|&name| {
                self.inherited_positions.get(name).copied().unwrap_or(usize::MAX)
            });
        }
        if !not_inherited.is_empty() {
            context.note(&format!(
                "left out, as the earlier model has no such feature: {}; `{FEATURES}` can name them",
                quoted_list(not_inherited)
            ));
        }
        features
    }

    /// Refuses a categorical column that is not a feature or a label among the `columns` to read.
    fn check_categorical(&self, input: &Input, columns: &[&str]) -> Result<()> {
        for name in &self.categorical {
            input.find_column("categorical", name)?;
            let is_other_target = self.targets().skip(self.labels.len()).any(|other| other == name);
            if !columns.contains(&name.as_str()) || is_other_target {
                bail!(
                    Usage,
                    "{} is in `{CATEGORICAL}`, but is not a feature or the label; take it out",
                    quoted(name)
                );
            }
        }
        Ok(())
    }
}
