//! What is known of one column, across all the files of an input.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use serde::{Deserialize, Serialize};

use super::Kind;
use super::folders::FolderValues;
use super::widen::{common_list_type, common_type};
use crate::base::clock::Clock;
use crate::base::error::{printable, quoted};
use crate::base::option_names::{CATEGORICAL, DROP, MISSING};
use crate::ingest::Notation;
use crate::ingest::columns::lists::variable_list_item;
use crate::ingest::formats::parquet::ColumnCost;
use crate::ingest::text::inference::CellCounts;
use crate::{Error, Result};

/// A column's place in the table. Only a plain column becomes a feature without the user naming it.
///
/// The serialised names appear in the field metadata of queries, which can be written to files, so they stay fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ColumnStatus {
    Plain,
    /// A data frame's row index.
    #[serde(rename = "Index")]
    RowIndex,
    /// A `key=value` folder that the user's own path spells out, and that all the files share.
    #[serde(rename = "Outer")]
    SharedFolder,
    /// A struct or list whose name stands for the columns inside it.
    #[serde(rename = "Whole")]
    Container,
    /// A column inside a struct or list that cannot be read.
    Hidden,
}

/// The evidence about a column that comes from cells of text and from the names of folders.
#[derive(Debug)]
pub(super) struct TextEvidence {
    pub counts: CellCounts,
    /// The first file that gave any.
    pub place: Arc<str>,
}

/// One column of a [`MergedSchema`](super::MergedSchema).
///
/// A problem with a column is recorded here, and becomes an error only if the job uses the column.
#[derive(Debug)]
pub(crate) struct Column {
    /// The column's name, with a type that holds every file's values. The type is a string for a text file.
    pub field: Field,
    pub status: ColumnStatus,
    pub(super) kind: Kind,
    /// The file or worker from which the kind was learnt.
    pub(super) kind_place: Arc<str>,
    /// The sort of time that a query's hint gives, or that the first worker with values in the column has.
    pub(super) agreed_clock: Option<Clock>,
    /// The most memory that reading the column takes in any file.
    pub(super) cost: ColumnCost,
    pub(super) text: Option<Box<TextEvidence>>,
    /// The values that `key=value` folders give the column.
    pub(super) folders: Option<Box<FolderValues>>,
    /// Whether the job follows an earlier one that read this column.
    pub(super) follows_record: bool,
    /// The notation that the cells had before a dataset or a SQL table converted them, unless it was plain.
    pub(super) applied_notation: Option<Box<Notation>>,

    /// Whether the column lies inside a struct or list.
    pub(super) is_nested: bool,
    /// False if only the names of folders give the column.
    #[cfg_attr(not(feature = "datafusion"), allow(dead_code))]
    pub(super) is_in_files: bool,
    /// Whether some file stores the column as numbers that a 64-bit integer may not hold.
    pub(super) has_fractions: bool,
    /// Whether some file stores the column with a type that is not nested.
    pub(super) has_scalars: bool,
    #[cfg_attr(not(feature = "datafusion"), allow(dead_code))]
    pub(super) has_several_types: bool,
    /// The field, if some file stores it as a list of no fixed length whose elements are not yet columns.
    pub(super) unmeasured_list: Option<Box<Field>>,

    /// The error that prevented measuring the list.
    pub(super) measuring_error: Option<Box<Error>>,
    /// How the files disagree on the kind, as the rest of a sentence that starts with the column's name.
    pub(super) conflict: Option<String>,
    /// Another column that takes this one's place in some file, and whose name differs only in case or padding.
    pub(super) misspelt_as: Option<String>,
    /// A file that has two columns of this name.
    pub(super) twice_in: Option<Arc<str>>,
    /// A file that lacks the column.
    pub(super) absent_from: Option<Arc<str>>,
}

impl Column {
    /// A column of no kind yet, which was first met in `place`.
    pub(super) fn new(field: Field, place: &Arc<str>) -> Self {
        Self {
            field,
            status: ColumnStatus::Plain,
            kind: Kind::Null,
            kind_place: place.clone(),
            agreed_clock: None,
            cost: ColumnCost::default(),
            text: None,
            folders: None,
            follows_record: false,
            applied_notation: None,
            is_nested: false,
            is_in_files: false,
            has_fractions: false,
            has_scalars: false,
            has_several_types: false,
            unmeasured_list: None,
            measuring_error: None,
            conflict: None,
            misspelt_as: None,
            twice_in: None,
            absent_from: None,
        }
    }

    pub fn name(&self) -> &str {
        self.field.name()
    }

    /// Widens the column's type to hold the values of one more file. Call this before [`Self::merge_kind`].
    pub(super) fn merge_type(&mut self, field: Field, kind: Kind) {
        let old_type = self.field.data_type();
        let new_type = field.data_type();
        self.has_several_types |= !old_type.is_null() && kind != Kind::Null && old_type != new_type;
        self.has_fractions |=
            kind == Kind::Number && (!new_type.is_integer() || *new_type == DataType::UInt64);
        self.has_scalars |= kind != Kind::Null && !new_type.is_nested();
        if variable_list_item(new_type).is_some() {
            let widened =
                self.unmeasured_list.as_ref().and_then(|list| common_list_type(list.data_type(), new_type));
            let list_type = widened.unwrap_or_else(|| new_type.clone());
            self.field = field.with_data_type(list_type);
            self.unmeasured_list = Some(self.field.clone().into());
        } else if old_type.is_null() || (kind == Kind::Unsupported && self.kind != kind) {
            self.field = field;
        } else if kind != Kind::Null && self.kind != Kind::Unsupported {
            self.field.set_data_type(common_type(old_type, new_type));
        }
    }

    /// Takes in the kind that the column has in `place`. Booleans give way to numbers, and any kind to an unsupported
    /// one. Other differences are recorded as a conflict.
    pub(super) fn merge_kind(&mut self, kind: Kind, place: &Arc<str>) {
        match (self.kind, kind) {
            (_, Kind::Null) | (Kind::Unsupported, _) | (Kind::Number, Kind::Boolean) => {}
            (old, new) if old == new => {}
            (Kind::Null, _) | (_, Kind::Unsupported) | (Kind::Boolean, Kind::Number) => {
                self.kind = kind;
                self.kind_place = place.clone();
            }
            (old, new) => {
                let first_place = &self.kind_place;
                self.conflict.get_or_insert_with(|| {
                    format!("holds {} in {first_place}, but {} in {place}", old.in_words(), new.in_words())
                });
            }
        }
    }

    /// Adds the counts of later cells of text, which are in `place`.
    pub(super) fn merge_cell_counts(&mut self, counts: CellCounts, place: &Arc<str>) {
        self.is_nested |= counts.is_part;
        let no_evidence = || Box::new(TextEvidence { counts: CellCounts::default(), place: place.clone() });
        self.text.get_or_insert_with(no_evidence).counts.merge(counts);
    }

    /// The counts of the column's cells in text files and folder names, if it has any such cells.
    pub(super) fn cell_counts(&self) -> Option<&CellCounts> {
        self.text.as_ref().map(|text| &text.counts)
    }

    pub(super) fn add_folder_value(&mut self, value: &str) {
        self.folders.get_or_insert_default().add(value);
    }

    /// The values of the column's folders that can be read as numbers, times or booleans.
    pub(super) fn folder_values(&self) -> impl Iterator<Item = &str> {
        self.folders.iter().flat_map(|folders| folders.values())
    }

    /// Whether some `key=value` folder gives the column a value.
    pub(in crate::ingest) fn is_in_folders(&self) -> bool {
        self.folders.is_some()
    }

    pub(super) fn folders_collide(&self) -> bool {
        self.folders.as_ref().is_some_and(|folders| folders.collide())
    }

    /// Makes the column categorical if different folders would otherwise become the same number.
    pub(super) fn keep_folders_apart(&mut self) {
        if self.folders_collide() && self.kind != Kind::Unsupported {
            self.kind = Kind::Text;
        }
    }

    /// The first cell of text that does not belong in a column that is mostly numbers or times.
    pub(super) fn stray_cell(&self) -> Option<String> {
        self.cell_counts().and_then(CellCounts::stray_cell).filter(|_| !self.folders_collide())
    }

    /// If the column is read as amounts that may as well be names, such as `4G` and `5G`, describes the first.
    pub fn amount_like_name(&self) -> Option<&str> {
        self.cell_counts()?.amount_like_name().filter(|_| self.kind == Kind::Number)
    }

    /// Whether the column's kind is inferred from cells of text.
    pub fn is_from_text(&self) -> bool {
        self.text.is_some()
    }

    /// The number of rows in which the column is a JSON object or array. No reader gives those as cells.
    pub fn container_rows(&self) -> u64 {
        self.cell_counts().map_or(0, |counts| counts.containers)
    }

    /// If the column cannot be read, a description of what it is, to follow the word "is" in a message.
    pub fn unsupported_reason(&self) -> Option<String> {
        if self.kind != Kind::Unsupported {
            return None;
        }
        Some(if self.status == ColumnStatus::Container {
            "made of several columns".into()
        } else if self.container_rows() > 0 {
            "a list of varying length, or of varying type".into()
        } else {
            let is_uneven_list = self.unmeasured_list.is_some() && !self.has_scalars;
            let detail = if is_uneven_list { " with no one length" } else { "" };
            format!("of type {}{detail}", printable(&self.field.data_type().to_string()))
        })
    }

    /// The column's kind, or an error unless the files agree on one that can be read. A column that is to be read
    /// `as_categories` may hold any mixture of kinds.
    pub fn kind(&self, as_categories: bool) -> Result<Kind> {
        let name = fmt::from_fn(|f| f.write_str(&quoted(self.name())));
        if let Some(what) = self.unsupported_reason() {
            bail!(
                Data,
                "{}: column {name} is {what}, which cannot be read; use a column of numbers, times or text",
                self.kind_place
            );
        }
        if as_categories {
            return Ok(self.kind);
        }
        if let Some(conflict) = &self.conflict {
            bail!(Data, "column {name} {conflict}; correct that, or name it in `{CATEGORICAL}` or `{DROP}`");
        }
        if let Some(stray) = self.stray_cell() {
            bail!(
                Data,
                "column {name} is mostly {}, but has {stray}; correct that cell or name it in `{MISSING}`, or name the column in `{CATEGORICAL}` or `{DROP}`",
                self.kind.in_words()
            );
        }
        Ok(self.kind)
    }

    /// Whether the column holds instants or durations, or `None` if it does not hold times.
    pub fn clock(&self) -> Option<Clock> {
        if self.kind != Kind::Time {
            return None;
        }
        let known = self.agreed_clock.or(self.cell_counts().and_then(CellCounts::clock));
        Some(known.unwrap_or_else(|| Clock::of(self.field.data_type())))
    }

    /// The kind of the values from which the column's categories are made. It decides which spellings are one category.
    pub fn category_kind(&self) -> Kind {
        let is_mixed = self.conflict.is_some() || self.stray_cell().is_some();
        if is_mixed { Kind::Text } else { self.kind }
    }

    /// Refuses a column that the files do not have in a way that suits `role`. No file may have it twice or misspell
    /// it, and only a feature or a kept column may be absent from some files. `name` is the name that the job used.
    pub(super) fn check_usable(&self, role: &str, name: &str) -> Result<()> {
        let name = fmt::from_fn(|f| f.write_str(&quoted(name)));
        if role == "kept" && self.container_rows() > 0 {
            bail!(
                Data,
                "the kept column {name} holds JSON objects or arrays; keep the columns inside it, which `describe` lists"
            );
        }
        if let Some(place) = &self.twice_in {
            bail!(Data, "the {role} column {name} appears twice in {place}; rename one");
        }
        let Some(place) = &self.absent_from else { return Ok(()) };
        if let Some(other) = &self.misspelt_as {
            bail!(
                Data,
                "the {role} column {name} is absent from {place}, and some files spell it {}; give it one name in every file",
                quoted(other)
            );
        }
        if !matches!(role, "feature" | "kept") {
            bail!(Data, "the {role} column {name} is absent from {place}; add it, or leave that file out");
        }
        Ok(())
    }

    /// A remark if reading the column's text `as_categories`, or else as numbers, may surprise the user.
    pub fn remark(&self, as_categories: bool) -> Option<String> {
        let collision = self.folders.as_ref().and_then(|folders| folders.explanation());
        let remark = collision.or_else(|| self.cell_counts()?.remark(as_categories))?;
        Some(format!("column {} {remark}", quoted(self.name())))
    }
}
