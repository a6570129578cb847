//! Applying a filter while an input is opened: leaving out the files of other partitions, and deciding how the filter
//! reads cells of text.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::StringArray;
use arrow_schema::Schema;
use foldhash::{HashMap, HashSet};

use super::parts::Part;
use super::{Input, Kind};
use crate::base::error::quoted_list;
use crate::base::error::{printable, quoted};
use crate::ingest::files::listing::ListedFile;
use crate::ingest::filter::{CellReading, Knowledge, Values};
use crate::ingest::text::inference::CellCounts;
use crate::ingest::text::text_file::TextFile;
use crate::ingest::{ColumnSpec, Conversions, Notation, TextOptions};
use crate::runtime::Context;
use crate::{Error, Filter, Result};

/// What the files show about the filter's columns, including the files that are then left out.
#[derive(Default)]
pub(super) struct FilterEvidence {
    /// The kind of each of those columns that `key=value` folders give.
    pub folder_kinds: HashMap<String, Kind>,
    stored_columns: HashSet<String>,
}

impl FilterEvidence {
    /// Divides `files` into those whose partition may have a chosen row, and the others.
    pub fn prune(
        &mut self,
        files: Vec<ListedFile>,
        options: &TextOptions,
    ) -> (Vec<ListedFile>, Vec<ListedFile>) {
        let Some(filter) = &options.filter else { return (files, Vec::new()) };
        // A query prunes folders itself, once it has chosen their types.
        if !filter.only_prunes {
            self.infer_folder_kinds(&files, filter);
        }
        // Neighbours are mostly in one partition, so they share its verdict.
        let mut last: Option<(ListedFile, bool)> = None;
        files.into_iter().partition(|file| match &last {
            Some((earlier, may_match)) if earlier.has_partition_of(file) => *may_match,
            _ => last.insert((file.duplicate(), self.may_match(file, filter, options))).1,
        })
    }

    fn infer_folder_kinds(&mut self, files: &[ListedFile], filter: &Filter) {
        let mut counts = HashMap::<String, CellCounts>::default();
        let (mut spellings, mut as_text) = (HashMap::default(), HashSet::default());
        for folder in files.chunk_by(ListedFile::has_partition_of).flat_map(|files| files[0].partitions()) {
            if filter.columns().any(|name| name == folder.key) {
                let text = folder.value.unwrap_or_default();
                counts
                    .entry(folder.key.clone())
                    .or_default()
                    .merge(CellCounts::of_partition_value(&text, ""));
                // Folders such as `v=1.1` and `v=1.10` differ only as text.
                if let Ok(number) = text.parse::<f64>()
                    && text
                        .parse::<i64>()
                        .ok()
                        .is_none_or(|whole| whole.unsigned_abs() < 1 << f64::MANTISSA_DIGITS)
                    && *spellings
                        .entry((folder.key.clone(), number.to_bits()))
                        .or_insert_with(|| text.clone())
                        != text
                {
                    as_text.insert(folder.key);
                }
            }
        }
        let with_kind = |(name, counts): (String, CellCounts)| {
            let kind = if as_text.contains(&name) { Kind::Text } else { counts.kind() };
            (name, kind)
        };
        self.folder_kinds = counts.into_iter().map(with_kind).collect();
    }

    fn may_match(&self, file: &ListedFile, filter: &Filter, options: &TextOptions) -> bool {
        let folders = file.partitions();
        let known = |name: &str| {
            let folder = folders.iter().find(|folder| folder.key == name);
            Ok(match (&file.table, folder.zip(self.folder_kinds.get(name))) {
                // A marker may turn a partition's value into a null.
                (Some(member), _)
                    if options.missing.is_none()
                        && let Some(value) = member.partition_value(name) =>
                {
                    Knowledge::Exact(Values::typed(value)?)
                }
                (None, Some((folder, &kind))) => {
                    let value = folder.value.as_deref().filter(|value| !options.is_blank(value.as_bytes()));
                    Knowledge::Exact(Values::of(
                        &StringArray::from(vec![value]),
                        Notation::PLAIN,
                        Some(kind),
                    )?)
                }
                _ => Knowledge::Nothing,
            })
        };
        filter.may_choose(1, known).value(0)
    }

    pub fn note_columns(&mut self, schema: &Schema, options: &TextOptions) {
        let names = options.filter.iter().flat_map(Filter::columns);
        let is_new =
            |name: &&str| !self.stored_columns.contains(*name) && schema.column_with_name(name).is_some();
        let new = Vec::from_iter(names.filter(is_new).map(String::from));
        self.stored_columns.extend(new);
    }
}

impl Input {
    /// Checks the filter's columns, and decides from all the rows how their text is read. If files of text must now be
    /// opened again, returns the options for that.
    pub(super) fn settle_filter(
        &mut self,
        context: &Context,
        evidence: FilterEvidence,
    ) -> Result<Option<Arc<TextOptions>>> {
        let Some(filter) = self.options.row_filter().filter(|filter| filter.cells().is_none()).cloned()
        else {
            return Ok(None);
        };
        self.check_filter_columns(context, &filter, &evidence)?;
        self.infer_schema(context)?;
        let columns = filter.columns().filter_map(|name| self.schema.get(name));
        if let Some(column) = columns.clone().find(|column| column.container_rows() > 0) {
            bail!(
                Data,
                "the condition's column {} holds JSON objects or arrays; name one that is inside, which `describe` lists",
                quoted(column.name())
            );
        }
        let codes =
            columns.filter(|it| it.is_in_files && it.cell_counts().is_some_and(CellCounts::may_be_codes));
        let codes = codes.map(|column| column.name().to_owned()).collect();
        let is_streamed = self.parts.streamed_text_mut().is_some();
        let kind_of = |name: &str| {
            let column = self.schema.get(name);
            let of_folders =
                evidence.folder_kinds.get(name).filter(|_| column.is_none_or(|it| !it.is_in_files));
            Some((name.to_owned(), *of_folders.or(column.map(|column| &column.kind))?))
        };
        let kinds = filter.columns().filter_map(kind_of).filter(|_| !is_streamed).collect();

        let is_unseen = |name: &&str| self.parts.is_streamed_json() && self.schema.get(name).is_none();
        let unseen: BTreeSet<String> = filter.columns().filter(is_unseen).map(String::from).collect();
        if !unseen.is_empty() {
            let keys = quoted_list(unseen.iter().map(String::as_str));
            context.warn(&format!(
                "the first line lacks the condition's {keys}; a line without a key has it null"
            ));
        }

        let spec_of = |name| ColumnSpec::new(name);
        let all =
            Vec::from_iter(self.schema.leaves().filter(|it| it.is_from_text()).map(|it| spec_of(it.name())));
        // The other columns are evidence of the notation. Their own faults matter only if the job reads them.
        if self.choose_notations(&all).is_err() {
            self.choose_notations(&Vec::from_iter(filter.columns().map(ColumnSpec::new)))?;
        }
        let conversions = Conversions {
            notations: std::mem::take(&mut self.notations),
            filter: None,
            ..self.conversions()
        };
        Arc::make_mut(&mut self.options).filter =
            Some(filter.reading_cells(CellReading { kinds, codes, conversions, unseen: unseen.into() }));
        if let Some(chunks) = self.parts.streamed_text_mut() {
            let file = chunks.text.file.with_options(&self.options).into();
            chunks.text = TextFile { file, ..(*chunks.text).clone() }.into();
        }
        Ok(self.parts.iter().any(|part| matches!(part, Part::Text(_))).then(|| self.options.clone()))
    }

    fn check_filter_columns(
        &mut self,
        context: &Context,
        filter: &Filter,
        evidence: &FilterEvidence,
    ) -> Result<()> {
        // A later line may bring any key, and another worker may have all the rows.
        if self.parts.is_streamed_json() || self.parts.is_empty() || self.schema.columns().is_empty() {
            return Ok(());
        }
        if !self.is_sparse() {
            self.expect_columns(context, filter.columns())?;
        }
        let is_known =
            |name: &str| evidence.stored_columns.contains(name) || evidence.folder_kinds.contains_key(name);
        for name in filter
            .columns()
            .filter(|name| self.is_sparse() || !is_known(name))
            .filter(|name| !self.sparse.has_index(name))
        {
            self.find_column("condition's", name).map_err(|error| error.and("text goes in single quotes"))?;
        }
        Ok(())
    }

    /// The condition that the input's rows must meet.
    pub fn row_filter(&self) -> Option<&Filter> {
        self.options.row_filter()
    }

    /// The error for a job that needs rows and finds none, if the input has a filter.
    pub fn no_rows_chosen(&self) -> Option<Error> {
        let filter = printable(&self.options.row_filter()?.to_string());
        Some(error!(Data, "no row meets the condition `{filter}`; correct it, or give other data"))
    }
}
