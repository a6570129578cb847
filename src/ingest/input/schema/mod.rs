//! The one list of columns that all the files of an input make up, and finding columns in it.

mod merge;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use arrow_schema::{DataType, Field, Metadata};
use foldhash::{HashMap, HashSet};

use super::memory::{COLUMN_BYTES, Reserver};
use super::{Column, ColumnStatus, Kind};
use crate::base::error::{as_shell_argument, quoted, quoted_list, suggestion};
use crate::base::option_names::DROP;
use crate::ingest::columns::lists::ListLengths;
use crate::ingest::columns::nested;
use crate::ingest::formats::libsvm::{feature_index, feature_name};
use crate::ingest::text::rows::{MAX_COLUMNS, normalise_text, other_forms};
use crate::ingest::{PrecisionCheck, StreamedKeys, TextRecord};
use crate::{Error, Result};

/// The number of copies of a column's name that are allowed for.
const NAME_COPIES: usize = 4;
/// The most columns that a message spells out as the value of an option.
const MAX_ADVISED_COLUMNS: usize = 100;

/// The union of the columns of an input's files, matched by name, in the order in which they first appear.
///
/// A struct or list is followed by the columns inside it, under flattened names. No two columns have the same name.
pub(crate) struct MergedSchema {
    columns: Vec<Column>,
    /// The position in `columns` of each name, and of each alias from [`Self::add_untidy_aliases`].
    positions: HashMap<String, usize>,
    /// The position after the last one that was looked up. Columns are mostly looked up in order, and with very many of
    /// them, trying this one first saves a cache miss in `positions`.
    likely_position: AtomicUsize,
    /// The measured lengths of lists whose type does not fix one.
    pub(super) list_lengths: ListLengths,
    /// What messages call the input. It is the first file's path once there is a first file.
    source_name: Arc<str>,
    first_file: Option<FirstFile>,
    /// The first value of each column that comes from folders, by the column's position while files are merged.
    first_folder_values: HashMap<usize, Option<String>>,
    /// Whether some column's stored type must be converted, such as an extension type or Parquet's INT96.
    has_conversions: bool,
    /// The cells that a dataset or a SQL table has already turned into nulls, if the user named any.
    pub(super) applied_markers: Option<Vec<String>>,
}

/// What a dataset's segment copies from the file that it is made from.
struct FirstFile {
    /// The number of columns in the file itself. They come before the columns of its folders.
    columns: usize,
    metadata: Metadata,
}

/// Adding and changing columns.
impl MergedSchema {
    pub(super) fn new(source_name: Arc<str>) -> Self {
        Self {
            columns: Vec::new(),
            positions: HashMap::default(),
            likely_position: AtomicUsize::new(0),
            list_lengths: ListLengths::default(),
            source_name,
            first_file: None,
            first_folder_values: HashMap::default(),
            has_conversions: false,
            applied_markers: None,
        }
    }

    /// The position of the column with `field`'s name, which is added if it is new. `place` is where it was met.
    pub(super) fn find_or_add(
        &mut self,
        reserver: &mut Reserver<'_>,
        field: &Field,
        place: &Arc<str>,
    ) -> Result<usize> {
        if let Some(&position) = self.positions.get(field.name()) {
            return Ok(position);
        }
        if self.columns.len() == MAX_COLUMNS {
            bail!(
                Data,
                "{place}: {} makes over {MAX_COLUMNS} columns; use fewer, or LibSVM",
                quoted(field.name())
            );
        }
        let check_bytes =
            if PrecisionCheck::is_needed(field.data_type()) { PrecisionCheck::BYTES } else { 0 };
        reserver
            .keep("the list of columns", COLUMN_BYTES + check_bytes + NAME_COPIES * field.name().len())?;
        let mut column = Column::new(field.clone(), place);
        if self.first_file.is_some() {
            column.absent_from = Some(self.source_name.clone());
        }
        let position = self.columns.len();
        self.positions.insert(field.name().clone(), position);
        self.columns.push(column);
        Ok(position)
    }

    /// Lets a name with padding or decomposed accents find its column. The readers of text tidy the names in a header,
    /// but a model that was trained on Parquet may know the untidy name.
    /// A typed file may have a name's accents composed or decomposed.
    pub(super) fn add_untidy_aliases(&mut self, names: &[&str], is_text: bool) {
        for &name in names {
            let mut spellings =
                is_text.then(|| normalise_text(name).into_owned()).into_iter().chain(other_forms(name));
            if let Some(position) = spellings.find_map(|spelling| self.position(&spelling))
                && !self.positions.contains_key(name)
            {
                self.positions.insert(name.into(), position);
            }
        }
    }

    /// Adds those of `names` that the first line of streamed JSON lacks, since later lines may have them, and returns what
    /// to check in those lines. A name is not added if the line lacks them all, or has it in another case.
    pub(super) fn expect_keys(
        &mut self,
        reserver: &mut Reserver<'_>,
        names: &[&str],
    ) -> Result<StreamedKeys> {
        let fold = |name: &str| normalise_text(name).to_lowercase();
        let folded: HashSet<String> = self.columns.iter().map(|column| fold(column.name())).collect();
        let mut unseen = Vec::from_iter(names.iter().copied().filter(|name| !folded.contains(&fold(name))));
        if unseen.len() == names.len() && !self.columns.is_empty() {
            unseen.clear();
        }
        let mut list_lengths = HashMap::<String, usize>::default();
        for (list, item) in names.iter().filter_map(|name| name.rsplit_once('_')) {
            let Ok(item) = item.parse::<u32>() else { continue };
            let first_length = self.get(list).and_then(|column| column.cell_counts()?.list_length());
            let length = list_lengths.entry(list.into()).or_default();
            *length = first_length.unwrap_or(*length).max(item as usize + 1);
        }
        let place = self.source_name.clone();
        for &name in &unseen {
            let position = self.find_or_add(reserver, &Field::new(name, DataType::Utf8, true), &place)?;
            self.columns[position].absent_from = None;
        }
        let unseen = Mutex::new(unseen.into_iter().map(String::from).collect());
        Ok(StreamedKeys { place, unseen, list_lengths })
    }

    /// Records how a dataset's text was read when it was appended.
    pub(super) fn note_applied(&mut self, record: &TextRecord) {
        self.applied_markers = self.applied_markers.take().or_else(|| record.missing.clone());
        for (name, notation) in &record.columns {
            if let Some(column) = self.get_mut(name) {
                column.applied_notation = Some(notation.clone().into());
            }
        }
    }

    /// Adds a column for each of these sparse indices that has none. Features follow the other columns, by index.
    pub(super) fn add_sparse_features(
        &mut self,
        reserver: &mut Reserver<'_>,
        mut indices: Vec<usize>,
    ) -> Result<()> {
        indices.sort_unstable();
        indices.dedup();
        indices.retain(|&index| !self.positions.contains_key(&feature_name(index)));
        if indices.is_empty() {
            return Ok(());
        }
        reserver.keep("the list of columns", indices.len() * COLUMN_BYTES)?;
        for name in indices.into_iter().map(feature_name) {
            let mut column = Column::new(Field::new(name, DataType::Float32, true), &self.source_name);
            column.kind = Kind::Number;
            self.columns.push(column);
        }
        self.sort_by_key(|column| feature_index(column.name()));
        Ok(())
    }

    /// Sorts the columns stably by `key`.
    pub(super) fn sort_by_key<K: Ord>(&mut self, key: impl FnMut(&Column) -> K) {
        self.columns.sort_by_cached_key(key);
        self.rebuild_positions();
    }

    /// Sorts the columns stably by `keys`, which has one key for each column in their present order.
    pub(super) fn sort_by_keys(&mut self, keys: Vec<usize>) {
        let mut keyed: Vec<(usize, Column)> = keys.into_iter().zip(self.columns.drain(..)).collect();
        keyed.sort_by_key(|(key, _)| *key);
        self.columns = keyed.into_iter().map(|(_, column)| column).collect();
        self.rebuild_positions();
    }

    /// Finds each column again after their order has changed. Aliases are forgotten.
    fn rebuild_positions(&mut self) {
        self.positions = self.columns.iter().map(|column| column.name().to_owned()).zip(0..).collect();
    }

    /// The columns, for changing anything but their names.
    pub(super) fn columns_mut(&mut self) -> &mut [Column] {
        &mut self.columns
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut Column> {
        self.position(name).map(|position| &mut self.columns[position])
    }
}

/// Looking columns up.
impl MergedSchema {
    #[cfg(feature = "datafusion")]
    pub(super) fn source_name(&self) -> &str {
        &self.source_name
    }

    pub(super) fn has_conversions(&self) -> bool {
        self.has_conversions
    }

    /// Every column, including containers and hidden columns.
    pub(super) fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The columns of the first file itself, without those of its folders.
    pub(super) fn first_file_columns(&self) -> &[Column] {
        &self.columns[..self.first_file.as_ref().map_or(0, |file| file.columns)]
    }

    /// The metadata of the first file's Arrow schema.
    pub(super) fn first_file_metadata(&self) -> Metadata {
        self.first_file.as_ref().map(|file| file.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        let likely = self.likely_position.load(Relaxed);
        let is_right = self.columns.get(likely).is_some_and(|column| column.name() == name);
        let position = if is_right { likely } else { *self.positions.get(name)? };
        self.likely_position.store(position + 1, Relaxed);
        Some(position)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Column> {
        self.position(name).map(|position| &self.columns[position])
    }

    /// The columns with these names. A name that no column has is skipped.
    pub(super) fn select<'s>(&'s self, names: &'s [impl AsRef<str>]) -> impl Iterator<Item = &'s Column> {
        names.iter().filter_map(|name| self.get(name.as_ref()))
    }

    /// Whether a column of this name exists outside any struct or list.
    pub(super) fn is_top_level(&self, name: &str) -> bool {
        self.get(name).is_some_and(|column| !column.is_nested)
    }

    /// Whether any of these columns lies inside a struct or list.
    pub(super) fn any_nested(&self, names: &[&str]) -> bool {
        self.select(names).any(|column| column.is_nested)
    }

    /// The columns that hold values, or would if they could be read. Containers and hidden columns are left out.
    pub fn leaves(&self) -> impl Iterator<Item = &Column> {
        self.columns
            .iter()
            .filter(|column| !matches!(column.status, ColumnStatus::Container | ColumnStatus::Hidden))
    }

    /// The names of the leaves inside `name` if that is a container, and otherwise `name` itself.
    pub fn expand(&self, name: &str) -> Vec<String> {
        if self.get(name).is_none_or(|column| column.status != ColumnStatus::Container) {
            return vec![name.into()];
        }
        // The column `emb_2_0` is not inside `emb` if it belongs to a separate top-level list called `emb_2`.
        let is_other_container = |outer: &str| {
            outer.len() > name.len()
                && self
                    .get(outer)
                    .is_some_and(|column| column.status == ColumnStatus::Container && !column.is_nested)
        };
        let is_inside = |leaf: &str| {
            nested::outer_names(leaf).any(|outer| outer == name)
                && !nested::outer_names(leaf).any(is_other_container)
        };
        let inside = self.leaves().filter(|column| column.is_nested && is_inside(column.name()));
        inside.map(|column| column.name().to_owned()).collect()
    }

    /// What to tell a user who asked for `name`, which is not a column.
    pub(super) fn advice_for(&self, name: &str) -> String {
        suggestion(name, self.leaves().map(Column::name).collect::<Vec<_>>())
    }

    /// The lists that have more elements here than `features` has of them.
    pub fn longer_lists(&self, features: &[&str]) -> Vec<nested::LongerList> {
        nested::LongerList::among(self.nested_columns(), features.iter().copied())
    }

    /// The names of the columns that are inside a struct or a list.
    pub fn nested_columns(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter(|column| column.is_nested).map(|column| column.name().to_owned())
    }

    /// Refuses all the `features` whose type cannot be read, in one message, so that the user can drop them together.
    pub fn check_types(&self, features: &[&str]) -> Result<()> {
        let refused: Vec<_> =
            self.select(features).filter_map(|column| Some((column, column.unsupported_reason()?))).collect();
        let [(first, what), others @ ..] = &refused[..] else { return Ok(()) };
        if let Some(error) = refused.iter().find_map(|(column, _)| column.measuring_error.as_ref()) {
            return Err(Error::new(error.kind(), error.to_string()));
        }
        let others = match others {
            [] => String::new(),
            _ => format!(", and nor can {}", quoted_list(others.iter().map(|(column, _)| column.name()))),
        };
        bail!(
            Data,
            "{}: column {} is {what}, which cannot be read{others}; give `{}`, or cast to numbers, text or lists of one length",
            first.kind_place,
            quoted(first.name()),
            DROP.with(as_shell_argument(
                refused.iter().take(MAX_ADVISED_COLUMNS).map(|(column, _)| column.name())
            ))
        )
    }
}
