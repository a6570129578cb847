//! Opening a source: listing its files, and reading as much of each as is needed to learn its columns.

use std::path::Path;
use std::sync::Arc;

use arrow_schema::{DataType, Field};

use super::filtering::FilterEvidence;
use super::header::Header;
use super::inference::TextInference;
use super::memory::{Reserver, advise_budget_for_columns};
use super::parts::{Part, PartList};
use super::schema::MergedSchema;
use super::sparse::SparseIndices;
use super::{Input, InputFootprint, ReadOrder, segment};
use crate::Result;
use crate::base::option_names::{LABELS, TABLE_VERSION};
use crate::ingest::TextOptions;
use crate::ingest::files::data_file::{DataFile, Format};
use crate::ingest::files::listing::{self, ListedFile, Listing};
use crate::ingest::files::pipe;
use crate::ingest::files::tables::TableFile;
use crate::ingest::formats::ipc;
use crate::ingest::formats::libsvm::SparseRows;
use crate::ingest::formats::parquet::{ColumnCost, ParquetFile};
use crate::ingest::partitions::Partitions;
use crate::ingest::source::{BATCHES, NextBatch, Origin, Source};
use crate::ingest::text::chunks::TextChunks;
use crate::ingest::text::inference::ChunkCounts;
use crate::runtime::Context;

/// The memory for one entry in the list of files, apart from its path, and for each of its `key=value` folders.
const FILE_BYTES: usize = 640;
const FOLDER_BYTES: usize = 192;
/// The number of copies of a file's path that are allowed for.
const PATH_COPIES: usize = 3;
/// The least that one column adds to the estimated memory for parsing a Parquet footer.
const MIN_FOOTER_BYTES_PER_COLUMN: usize = 1500;
/// The longest value that is assumed in a run-end encoded column. The size of a batch gives no better bound, because it
/// does not show how often a value is repeated.
const MAX_RUN_VALUE_BYTES: usize = 8192;
/// The start of a LibSVM file is examined in chunks of this many lines.
const LIBSVM_PROBE_ROWS: usize = 256;

/// A file or stream whose columns are known.
struct OpenedPart {
    header: Header,
    part: Part,
    /// False only if the part is known to be empty.
    may_have_rows: bool,
}

impl OpenedPart {
    fn new(header: Header, part: Part) -> Self {
        Self { header, part, may_have_rows: true }
    }
}

/// Builds an [`Input`], one file at a time.
pub(super) struct InputBuilder<'a> {
    context: &'a Context,
    input: Input,
    evidence: FilterEvidence,
    /// The first part that has columns and no rows.
    without_rows: Option<OpenedPart>,
}

impl<'a> InputBuilder<'a> {
    pub fn open(context: &'a Context, source: Source, order: ReadOrder) -> Result<Input> {
        let Source { origin, mut options } = source.resolve_pipes()?;
        options.is_for_prediction = order == ReadOrder::Streamed;
        let wants_version = options.table_version.is_some();
        let mut builder = Self::new(context, options.into(), order);
        builder.add_origin(origin)?;
        if wants_version && builder.input.tables.len() != 1 {
            bail!(
                Usage,
                "`{TABLE_VERSION}` needs exactly one Delta or Iceberg table as the data; leave it out, or name one"
            );
        }
        let evidence = std::mem::take(&mut builder.evidence);
        let mut input = builder.finish();
        let Some(options) = input.settle_filter(context, evidence)? else { return Ok(input) };

        // The text is read again, so that its columns follow from the chosen rows alone.
        let mut builder = Self::new(context, options.clone(), order);
        let files =
            Vec::from_iter(input.parts.files().map(|file| Ok(Some(file.with_options(&options).into()))));
        builder.input.parts.listed = std::mem::take(&mut input.parts.listed);
        builder.input.tables = std::mem::take(&mut input.tables);
        let name = input.name.clone();
        // JSON takes its columns from its rows, so without any chosen ones it needs those of the others.
        let names =
            Vec::from_iter(input.schema.first_file_columns().iter().map(|column| column.name().to_owned()));
        let json = input.parts.files().next().filter(|file| file.format == Format::JsonLines);
        builder.without_rows = json.map(|file| {
            OpenedPart::new(
                Header::of_text(name.clone(), &names),
                Part::Text(file.with_options(&options).into()),
            )
        });
        drop(input);
        builder.add_files(Path::new(&*name), files)?;
        Ok(builder.finish())
    }

    fn finish(self) -> Input {
        let mut input = self.input;
        input.schema.finish_merging();
        input.has_rare_keys =
            input.keys_are_rare(input.schema.columns().len()) && !input.parts.is_streamed_json();
        let mut datasets = Vec::from_iter(input.parts.iter().filter_map(Part::dataset));
        datasets.dedup_by(|one, other| Arc::ptr_eq(one, other));
        for dataset in datasets {
            input.schema.note_applied(&dataset.manifest.text);
        }
        input
    }

    fn new(context: &'a Context, options: Arc<TextOptions>, order: ReadOrder) -> Self {
        let input = Input {
            name: BATCHES.into(),
            rows: 0,
            parts: PartList::default(),
            schema: MergedSchema::new(BATCHES.into()),
            sparse: SparseIndices::default(),
            text: TextInference::default(),
            notations: Default::default(),
            streamed_keys: None,
            has_rare_keys: false,
            tables: Vec::new(),
            partitions: Partitions::default(),
            options,
            order,
            footprint: InputFootprint::new(context.allowance),
            reservation: context.store.budget().empty_reservation(),
        };
        Self { context, input, evidence: FilterEvidence::default(), without_rows: None }
    }

    fn add_origin(&mut self, origin: Origin) -> Result<()> {
        let context = self.context;
        match origin {
            Origin::Paths { paths, given_components } => {
                self.add_listing(listing::expand(context, &paths, given_components, &self.input.options)?)
            }
            Origin::Listed(listing) => self.add_listing(listing),
            Origin::Segments(snapshot, indices) => {
                let files = indices.map(|index| ListedFile::of_segment(&snapshot, index));
                self.add_listed(files.collect())
            }
            Origin::File(file) => self.add_files(&file.path.clone(), [Ok(Some(file))]),
            Origin::Pipe { name, opener, redirected_from } => {
                self.input.parts.note_listed(redirected_from.clone());
                let is_streamed = self.input.order == ReadOrder::Streamed;
                let file = pipe::open(context, &name, opener, &self.input.options, is_streamed);
                // Cancellation makes opening a pipe fail, and is the better explanation.
                context.check_cancelled()?;
                let file = Arc::new(file?.redirected_from(redirected_from));
                self.add_files(Path::new(&name), [Ok(Some(file))])
            }
            Origin::Stream { name, schema, next_batch, partitions } => {
                self.input.partitions = partitions;
                self.add_stream(Header::typed(name.into(), schema), next_batch)
            }
            #[cfg(feature = "datafusion")]
            Origin::Query { schema, start, repeatable } => {
                let header = Header { has_hints: true, ..Header::typed("the query".into(), schema) };
                self.add_stream(header, start(context, repeatable)?)
            }
            Origin::Matrix(matrix) => {
                let header = Header::typed("the sparse matrix".into(), matrix.other_columns.schema());
                self.add_part(header, Part::Matrix(matrix))
            }
        }
    }

    fn add_listing(&mut self, mut listing: Listing) -> Result<()> {
        if self.input.order == ReadOrder::Sorted {
            listing.sort()?;
        }
        self.input.parts.note_listed(listing.redirected_from);
        self.input.tables = listing.tables;
        // The entries of the parts take over from those of the list, which are freed as they go.
        drop(listing.memory);
        let Input { footprint, reservation, .. } = &mut self.input;
        let constant_bytes = listing.constants.bytes();
        drop(listing.constants);
        Reserver::new(self.context, footprint, reservation).keep("the list of partitions", constant_bytes)?;
        self.add_listed(listing.files)
    }

    fn add_listed(&mut self, files: Vec<ListedFile>) -> Result<()> {
        let options = self.input.options.clone();
        let first_path = files.first().map(|file| file.path.clone()).unwrap_or_default();
        self.input
            .parts
            .note_listed(files.iter().filter(|file| file.table.is_none()).filter_map(ListedFile::id));
        let (mut wanted, pruned) = self.evidence.prune(files, &options);
        if self.folders_may_be_overruled(wanted.first().into_iter().chain(&pruned).next(), &pruned)? {
            wanted.extend(pruned);
            wanted.sort_by(|a, b| a.path.cmp(&b.path));
        } else if wanted.is_empty() {
            // The rows of this file will not be chosen, but its columns are needed. A table knows its own.
            wanted.extend(pruned.into_iter().find(|file| file.table.is_none()));
        }
        if let (None, Some(table)) = (wanted.first(), self.input.tables.first()) {
            let header = Header::typed(table.name.clone(), table.schema.clone());
            return self.add_stream(header, Box::new(|_| Ok(None)));
        }
        let files = wanted.into_iter().map(|found| Ok(DataFile::new(found, &options)?.map(Arc::new)));
        self.add_files(&first_path, files)
    }

    /// Whether a `sample` of the files stores a column by whose folders some were `pruned`. The stored values then count.
    fn folders_may_be_overruled(&self, sample: Option<&ListedFile>, pruned: &[ListedFile]) -> Result<bool> {
        let Some(sample) = sample.filter(|_| pruned.iter().any(|file| file.table.is_none())) else {
            return Ok(false);
        };
        let options = Arc::new(TextOptions { filter: None, ..(*self.input.options).clone() });
        let Some(file) = DataFile::new(sample.duplicate(), &options)? else { return Ok(true) };
        let opened = Self::new(self.context, options, self.input.order).open_file(file.into())?;
        let is_folder = |field: &Arc<Field>| self.evidence.folder_kinds.contains_key(field.name());
        Ok(opened.is_none_or(|opened| opened.header.schema.fields().iter().any(is_folder)))
    }

    fn add_stream(&mut self, header: Header, mut next_batch: NextBatch) -> Result<()> {
        let halt = self.context.stop_signal();
        let batches = Box::new(std::iter::from_fn(move || next_batch(&halt).transpose()));
        self.add_part(header, Part::Stream { batches, pipe: None })
    }

    /// Adds `files`, in which `None` stands for a file of no bytes. The columns of a file without rows are ignored,
    /// unless no file has any rows.
    fn add_files(
        &mut self,
        first_path: &Path,
        files: impl IntoIterator<Item = Result<Option<Arc<DataFile>>>>,
    ) -> Result<()> {
        for file in files {
            self.context.check_cancelled()?;
            let Some(file) = file? else { continue };
            let Some(opened) = self.open_file(file)? else { continue };
            self.evidence.note_columns(&opened.header.schema, &self.input.options);
            if opened.may_have_rows {
                self.add_part(opened.header, opened.part)?;
            } else if self.without_rows.is_none() && !opened.header.schema.fields().is_empty() {
                self.without_rows = Some(opened);
            }
        }
        if !self.input.parts.is_empty() {
            return Ok(());
        }
        match self.without_rows.take() {
            Some(opened) => self.add_part(opened.header, opened.part),
            // Another worker may have rows.
            None if !self.context.communicator().is_alone() => Ok(()),
            None => bail!(
                Data,
                "{} is empty, and no file has any rows; write the data again",
                first_path.display()
            ),
        }
    }

    /// Merges the columns of a part into the schema, and appends the part to the list.
    fn add_part(&mut self, header: Header, part: Part) -> Result<()> {
        let input = &mut self.input;
        let place = header.place.clone();
        if input.parts.is_empty() {
            input.name = place.clone();
            input.sparse.set_sparse(part.is_sparse());
        } else if input.is_sparse() != part.is_sparse() {
            bail!(Data, "only one of {} and {place} is LibSVM; give files of one kind", input.name);
        }
        let folders = match part.file() {
            // The features of LibSVM are its indices alone, so its folders add no columns.
            Some(file) if file.format != Format::LibSvm => &file.partitions[..],
            _ => &[],
        };
        let mut reserver = Reserver::new(self.context, &mut input.footprint, &mut input.reservation);
        let columns = header.schema.fields().len();
        input
            .schema
            .merge(&mut reserver, header, folders)
            .map_err(|error| advise_budget_for_columns(error, columns))?;

        let parquet_bytes = if let Part::Parquet(parquet) = &part { parquet.memory_bytes() } else { 0 };
        let hash_bytes = part.file().map_or(0, |file| file.hash_bytes());
        let entry_bytes = FILE_BYTES + PATH_COPIES * place.len() + FOLDER_BYTES * folders.len();
        reserver.keep("the list of files", entry_bytes + parquet_bytes + hash_bytes)?;
        input.parts.push(part);
        Ok(())
    }

    /// Learns the columns of a file. Returns `None` if it has neither columns nor rows.
    fn open_file(&mut self, file: Arc<DataFile>) -> Result<Option<OpenedPart>> {
        let place: Arc<str> = file.path.display().to_string().into();
        let reader_bytes = file.reader_bytes();
        self.input.parts.max_reader_bytes = self.input.parts.max_reader_bytes.max(reader_bytes);
        // The reservation only shows that the reader fits. Each pass over the rows reserves for its own readers.
        drop(
            self.input
                .footprint
                .reserve(self.context, "unpacking a file", reader_bytes)
                .map_err(|error| error.at(&place))?,
        );
        let opened = match file.format {
            Format::LibSvm => return self.open_libsvm(file, place),
            Format::Parquet => self.open_parquet(file, place)?,
            Format::IpcStream if file.is_streaming() => self.open_streamed_ipc(file, place)?,
            Format::IpcFile | Format::IpcStream => self.open_ipc(file, place)?,
            Format::Delimited | Format::JsonLines if file.is_streaming() => {
                self.open_streamed_text(file, place)?
            }
            Format::Delimited => self.open_delimited(file, place)?,
            Format::JsonLines => self.open_json_lines(file, place)?,
        };
        Ok(Some(opened))
    }

    fn open_parquet(&mut self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let Self { context, input, .. } = self;
        let footer_bytes = ParquetFile::footer_estimate(&file)?;
        let _parsing = input
            .footprint
            .reserve(context, "a Parquet footer", footer_bytes)
            .map_err(|error| advise_budget_for_columns(error, footer_bytes / MIN_FOOTER_BYTES_PER_COLUMN))?;
        let keeps_footer = |bytes| input.footprint.add_footer(bytes, context.store.reservable());
        let (parquet, summary) = ParquetFile::open(file, &context.store, keeps_footer)?;
        if summary.has_int96 {
            input.schema.note_conversion();
        }
        let rows: u64 = parquet.wanted_rows().iter().map(|rows| rows.end - rows.start).sum();
        input.rows += rows;
        input.parts.parquet_rows += rows;
        let mut header = Header { costs: summary.costs, ..Header::typed(place, summary.schema) };
        if let Some(TableFile { table, .. }) = &parquet.file.table {
            input.parts.note_listed(parquet.file.id.clone());
            header = header.of_table(&table.schema);
        }
        Ok(OpenedPart { header, part: Part::Parquet(Arc::new(parquet)), may_have_rows: rows > 0 })
    }

    fn open_ipc(&mut self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let summary = ipc::summarise(&file)?;
        let cost_of = |data_type: &DataType| {
            let row = match data_type {
                _ if data_type.is_primitive() => 0,
                DataType::RunEndEncoded(..) => summary.batch_bytes.min(MAX_RUN_VALUE_BYTES),
                _ => summary.row_bytes,
            };
            ColumnCost { row, ..ColumnCost::default() }
        };
        let costs = summary.schema.fields().iter().map(|field| cost_of(field.data_type())).collect();
        self.input.parts.max_batch_bytes = self.input.parts.max_batch_bytes.max(summary.batch_bytes);
        self.input.rows += summary.rows;
        // A dataset's segment that was made from text stores its cells as strings, together with their counts.
        let cell_counts = segment::stored_cell_counts(&file, &summary.schema)?;
        let is_typed = cell_counts.is_empty();
        let header = Header { is_typed, costs, cell_counts, ..Header::typed(place, summary.schema) };
        Ok(OpenedPart { header, part: Part::Ipc(file), may_have_rows: summary.rows > 0 })
    }

    fn open_streamed_ipc(&self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let batches = ipc::read_pipe(self.context, file.clone())?;
        let header = Header::typed(place, batches.schema());
        Ok(OpenedPart::new(header, Part::Stream { batches: Box::new(batches), pipe: Some(file) }))
    }

    fn open_delimited(&mut self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let mut chunks = TextChunks::open(file.clone(), &self.context.store)?;
        let may_have_rows = !chunks.is_exhausted()?;
        if may_have_rows {
            self.input.text.note_delimiter(&chunks.text);
        }
        self.input.text.skipped.note_header(&chunks.text);
        Ok(OpenedPart {
            header: Header::of_text(place, &chunks.text.column_names),
            part: Part::Text(file),
            may_have_rows,
        })
    }

    /// JSON Lines has no header, so the whole file is scanned for its keys.
    fn open_json_lines(&mut self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let input = &mut self.input;
        let footprint = input.costs().text_footprint();
        let reserver = Reserver::new(self.context, &mut input.footprint, &mut input.reservation);
        let keys = input.text.scan_json_keys(&reserver, footprint, &file)?;
        input.rows += keys.rows;
        let header = Header { cell_counts: keys.cell_counts, ..Header::of_text(place, &keys.names) };
        Ok(OpenedPart { header, part: Part::Text(file), may_have_rows: keys.rows > 0 })
    }

    /// Text that is read as it arrives takes its columns from its header, or from its first line if it is JSON.
    fn open_streamed_text(&mut self, file: Arc<DataFile>, place: Arc<str>) -> Result<OpenedPart> {
        let store = &self.context.store;
        let mut chunks = TextChunks::open(file.clone(), store)?;
        let header = if file.format == Format::JsonLines {
            let first_line = ChunkCounts::of(&chunks.peek()?, store)?;
            let (names, mut cell_counts): (Vec<_>, Vec<_>) = first_line.columns.into_iter().unzip();
            // One line is too little evidence of how the others are written.
            for counts in &mut cell_counts {
                counts.evidence = Default::default();
                counts.missing_spellings = Default::default();
            }
            Header { cell_counts, ..Header::of_text(place, &names) }
        } else {
            Header::of_text(place, &chunks.text.column_names)
        };
        self.input.text.note_delimiter(&chunks.text);
        Ok(OpenedPart::new(header, Part::StreamedText(chunks.into())))
    }

    /// The first row of a LibSVM file shows whether it has weights and groups. Returns `None` if there are no rows.
    fn open_libsvm(&self, file: Arc<DataFile>, place: Arc<str>) -> Result<Option<OpenedPart>> {
        for chunk in TextChunks::open(file.clone(), &self.context.store)?.with_max_lines(LIBSVM_PROBE_ROWS) {
            let rows = chunk?.scan_good_records(|chunk| SparseRows::parse(chunk, None))?;
            let Some(extras) = rows.optional_fields else { continue };
            let has_labels =
                rows.proves_labels || (!file.options.is_for_prediction && rows.has_binary_labels());
            if file.options.has_labels.is_none() && !has_labels && !file.is_segment() {
                bail!(
                    Data,
                    "{place}, line {}: the first field could be a feature or `label:weight`; say whether the lines have labels with `{}` or `{}`",
                    rows.lines[0],
                    LABELS.with("no"),
                    LABELS.with("yes")
                );
            }
            if extras.weight && self.input.parts.is_empty() {
                self.context
                    .note(&format!("{place}: the first field of each line is read as `label:weight`"));
            }
            let header = Header::typed(place, extras.schema().into());
            return Ok(Some(OpenedPart::new(header, Part::LibSvm(file, extras))));
        }
        Ok(None)
    }
}
