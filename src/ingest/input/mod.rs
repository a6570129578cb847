//! An opened source, which knows its files and columns and can cut its rows into morsels.
//!
//! [`Input`] owns the parts below, and calls them in the right order. A job takes these steps, and leaves out those
//! that it does not need.
//!
//! | Step | Method of `Input` | Done by |
//! |---|---|---|
//! | List the files and merge their schemas | `open` | [`InputBuilder`], [`PartList`], [`MergedSchema`] |
//! | Decide how a filter reads text | `open` | [`filtering`] |
//! | Find the columns that no header lists | `discover_features`, `expect_columns` | [`ListMeasurer`], [`SparseIndices`] |
//! | Infer the kinds of text columns | `infer_schema` | [`TextInference`] |
//! | Give all workers one schema | `agree_on_schema` | [`SchemaAgreement`] |
//! | Estimate the memory for reading | `costs`, `sampler` | [`CostModel`], [`InputSampler`] |
//! | Decide how text is read | `follow`, `choose_notations`, `prepare_to_read` | [`notations`] |
//! | Read the rows | `into_morsels` | [`MorselCutter`] |
//!
//! Two more consumers are built on morsels: `segment` writes the rows into a dataset, and `typed` gives them to SQL.

mod column;
mod cost;
mod declared_order;
mod filtering;
mod first_index;
mod folders;
mod header;
mod hint;
mod inference;
mod kind;
mod lists;
mod memory;
mod morsels;
mod notations;
mod open;
mod parts;
mod rare_keys;
mod remarks;
mod sample;
mod schema;
mod segment;
mod share;
mod sparse;
mod times;
#[cfg(feature = "datafusion")]
mod typed;
mod widen;
mod workers;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use arrowwood_spill::{Reservation, Store};
use foldhash::HashMap;

pub(crate) use self::column::{Column, ColumnStatus};
use self::cost::CostModel;
pub(crate) use self::cost::ReadCost;
use self::inference::TextInference;
pub(crate) use self::kind::Kind;
use self::lists::ListMeasurer;
pub(crate) use self::lists::ScanDepth;
pub(crate) use self::memory::InputFootprint;
use self::memory::Reserver;
pub(super) use self::memory::advise_budget_for_columns;
use self::morsels::MorselCutter;
use self::open::InputBuilder;
use self::parts::PartList;
#[cfg(feature = "datafusion")]
pub(super) use self::parts::items_or_error;
pub(crate) use self::sample::InputSampler;
use self::schema::MergedSchema;
use self::segment::SegmentWriter;
pub(super) use self::segment::{CELL_COUNTS_KEY, CoalescingWriter, STREAM_WRITER_BYTES};
pub(crate) use self::segment::{LiveRows, PendingAppend, Piece, SegmentRun};
use self::share::Share;
use self::sparse::SparseIndices;
use self::workers::SchemaAgreement;
#[cfg(feature = "datafusion")]
pub(crate) use self::{
    hint::ColumnHint,
    typed::{FileFilter, Nesting, TypedSchema},
};
use super::archive::{Partition, Snapshot};
use super::columns::markers::MissingMarkers;
use super::files::tables::Table;
use super::formats::libsvm::feature_index;
use super::morsel::Conversions;
use super::partitions::Partitions;
use super::{ColumnSpec, Morsel, Notation, Source, StreamedKeys, TextOptions, TextRecord};
use crate::base::error::quoted;
use crate::base::option_names::DELIMITER;
use crate::runtime::Context;
use crate::{Error, Result};

/// The order in which a job reads its files, and whether it may read them twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadOrder {
    /// Files are sorted by name, and giving one twice is an error.
    Sorted,
    /// Files are read in the order in which the user gave them.
    Given,
    /// For prediction. Like `Given`, but a pipe is read as its rows arrive, so their kinds cannot be inferred.
    Streamed,
}

/// An opened [`Source`]. The module's page lists the steps that a job takes with it.
pub(crate) struct Input {
    /// What messages call the input: the path of its first file, or a description of its stream.
    pub name: Arc<str>,
    /// The number of rows that are known so far. A stream's are never counted, and text's only once it is scanned.
    pub rows: u64,
    pub parts: PartList,
    pub schema: MergedSchema,
    pub sparse: SparseIndices,
    text: TextInference,
    /// The chosen notation of each column whose notation is not plain.
    notations: HashMap<String, Notation>,
    /// What must be checked while streamed JSON is read, and after that.
    pub streamed_keys: Option<Arc<StreamedKeys>>,
    has_rare_keys: bool,
    /// The snapshots of tables that are read.
    tables: Vec<Arc<Table>>,
    pub(super) partitions: Partitions,
    options: Arc<TextOptions>,
    order: ReadOrder,
    /// The size of the metadata above, for the job's memory plan.
    pub footprint: InputFootprint,
    /// The memory reserved for that metadata.
    reservation: Reservation,
}

impl Input {
    /// Lists the files of `source` and reads their schemas.
    pub fn open(context: &Context, source: Source, order: ReadOrder) -> Result<Self> {
        InputBuilder::open(context, source, order)
    }

    /// Whether the rows come from LibSVM files or a sparse matrix.
    pub fn is_sparse(&self) -> bool {
        self.sparse.is_sparse()
    }

    /// The version of each table that is read, by its path.
    pub fn table_versions(&self) -> BTreeMap<String, u64> {
        self.tables.iter().map(|table| (table.name.to_string(), table.version)).collect()
    }

    /// Whether a filter leaves out some of the files' rows.
    pub fn is_filtered(&self) -> bool {
        self.options.row_filter().is_some()
    }

    /// Whether the rows are read as they arrive, from a pipe or from a caller.
    pub fn is_live(&self) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part, parts::Part::Stream { .. } | parts::Part::StreamedText(_)))
    }

    /// The columns of live rows that can be read, or `None` if a later row may have any.
    pub fn live_columns(&self) -> Option<foldhash::HashSet<String>> {
        let usable = self.schema.leaves().filter(|column| column.unsupported_reason().is_none());
        (!self.parts.is_streamed_json()).then(|| usable.map(|column| column.name().into()).collect())
    }

    /// Whether the user has said how numbers or dates are written, which overrides a model's record.
    pub fn has_given_notation(&self) -> bool {
        let options = &self.options;
        options.decimal.is_some()
            || options.dates.is_some()
            || options.date_format.is_some()
            || options.first_year.is_some()
    }

    /// Finds the columns that no header lists: the elements of lists, and the features of sparse rows.
    pub fn discover_features(&mut self, context: &Context) -> Result<()> {
        self.measure_lists(context, ScanDepth::Sample)?;
        self.count_sparse_values(context)
    }

    /// Gives each list whose rows all have one length a column for each element.
    pub fn measure_lists(&mut self, context: &Context, depth: ScanDepth) -> Result<()> {
        self.list_measurer(context).measure_all(depth)
    }

    fn list_measurer<'a>(&'a mut self, context: &'a Context) -> ListMeasurer<'a> {
        let reserver = Reserver::new(context, &mut self.footprint, &mut self.reservation);
        ListMeasurer { reserver, parts: &mut self.parts, schema: &mut self.schema }
    }

    /// Reads sparse rows once, to learn their largest index and how many values each index has.
    pub fn count_sparse_values(&mut self, context: &Context) -> Result<()> {
        if !self.is_sparse() {
            return Ok(());
        }
        let footprint = self.costs().text_footprint();
        let conversions = self.conversions().into();
        let mut reserver = Reserver::new(context, &mut self.footprint, &mut self.reservation);
        self.rows += self.sparse.count_values(&mut reserver, footprint, &self.parts, &conversions)?;
        self.schema.add_sparse_features(&mut reserver, self.sparse.used_indices())
    }

    /// Makes sparse rows count as having at least `index_count` indices.
    pub fn extend_indices(&mut self, context: &Context, index_count: usize) -> Result<()> {
        self.sparse
            .extend(&mut Reserver::new(context, &mut self.footprint, &mut self.reservation), index_count)
    }

    /// Adds the columns in `names` that the format allows although no header lists them: sparse features that no row
    /// has, elements of lists, keys that the first line of piped JSON lacks, and padded spellings of a text column.
    pub fn expect_columns<'n>(
        &mut self,
        context: &Context,
        names: impl Iterator<Item = &'n str>,
    ) -> Result<()> {
        if self.is_sparse() {
            let mut reserver = Reserver::new(context, &mut self.footprint, &mut self.reservation);
            return self.schema.add_sparse_features(&mut reserver, names.filter_map(feature_index).collect());
        }
        let names: Vec<&str> = names.collect();
        self.schema.add_untidy_aliases(&names, self.parts.is_all_text());
        // Training does not read ahead in a stream here, since its producer may be waiting until another has been read.
        let may_read_ahead = self.order != ReadOrder::Sorted;
        self.list_measurer(context).measure_for(&names, may_read_ahead)?;
        if self.parts.is_streamed_json() {
            let mut reserver = Reserver::new(context, &mut self.footprint, &mut self.reservation);
            self.streamed_keys = Some(self.schema.expect_keys(&mut reserver, &names)?.into());
        }
        Ok(())
    }

    /// Scans the delimited files, unless that has been done. Until then, only columns with an Arrow type have a kind.
    pub fn infer_schema(&mut self, context: &Context) -> Result<()> {
        let footprint = self.costs().text_footprint();
        self.rows += self.text.infer_kinds(context, footprint, &self.parts, &mut self.schema)?;
        Ok(())
    }

    /// Gives every worker the same columns, in one order and with the same kinds. A worker without any rows takes the
    /// columns of the others.
    pub fn agree_on_schema(&mut self, context: &Context) -> Result<()> {
        if context.communicator().is_alone() {
            return Ok(());
        }
        self.take_share()?;
        let share = Share::of(&self.options);
        let reserver = Reserver::new(context, &mut self.footprint, &mut self.reservation);
        SchemaAgreement::new(reserver, &mut self.schema, &mut self.sparse, &mut self.text.delimiters)
            .run(share, &self.parts)
    }

    /// Restricts the input to this worker's share of the files, if it was given one and has not yet taken it.
    fn take_share(&mut self) -> Result<()> {
        let Some(share) = Share::of(&self.options).filter(|_| !self.parts.is_restricted()) else {
            return Ok(());
        };
        self.parts.restrict(share.row_ranges(&self.parts, &self.name)?);
        // From here on the counts only guide the memory plan, so an even division is close enough.
        let shares = share.count as u64;
        self.rows = self.rows.div_ceil(shares);
        self.parts.parquet_rows = self.parts.parquet_rows.div_ceil(shares);
        self.sparse.divide_counts(shares);
        Ok(())
    }

    /// The column called `name`, which need not be readable. `role` says in an error what the job wanted it for.
    pub fn find_column(&self, role: &str, name: &str) -> Result<&Column> {
        if let Some(column) = self.schema.get(name).filter(|column| column.status != ColumnStatus::Hidden) {
            return Ok(column);
        }
        let advice = if self.is_sparse() {
            self.sparse.advice_for(name)
        } else if name.contains(' ') && self.text.delimiters.contains(&b' ') {
            format!("the file is split at spaces, so if it has one column give `{}`", DELIMITER.with(","))
        } else {
            self.schema.advice_for(name)
        };
        Err(error!(Data, "{}: the {role} column {} is not there; {advice}", self.name, quoted(name))
            .of_column(name))
    }

    /// The column called `name`, after checking that the files have it in a way that suits `role`.
    pub fn usable_column(&self, role: &str, name: &str) -> Result<&Column> {
        let column = self.find_column(role, name)?;
        column.check_usable(role, name)?;
        Ok(column)
    }

    /// Refuses a feature that some file lacks, when rows are scored. A dataset is one table, to which columns are added.
    pub fn check_in_every_file(&self, name: &str) -> Result<()> {
        match self.schema.get(name).and_then(|column| column.absent_from.as_ref()) {
            Some(place) if self.parts.dataset().is_none() => Err(error!(
                Data,
                "the feature column {} is absent from {place}; add it, with empty cells if it is missing there",
                quoted(name)
            ).of_column(name)),
            _ => Ok(()),
        }
    }

    /// Returns `name` if the rows are sparse and have that column. LibSVM itself says which field is the label, the
    /// weight or the group.
    pub fn libsvm_column(&self, name: &'static str) -> Option<&'static str> {
        (self.is_sparse() && self.schema.get(name).is_some()).then_some(name)
    }

    /// Estimates of the memory that reading takes.
    pub fn costs(&self) -> CostModel<'_> {
        CostModel {
            parts: &self.parts,
            schema: &self.schema,
            sparse: &self.sparse,
            largest_footer: self.footprint.largest_footer,
            rows: self.rows,
            has_rare_keys: self.has_rare_keys,
            filter: self.options.row_filter(),
        }
    }

    /// A handle for reading a few rows later, which outlives the input.
    pub fn sampler(&self) -> InputSampler {
        InputSampler::new(&self.parts, self.rows, self.text.has_scanned())
    }

    /// Reserves memory for a caller's own metadata, for as long as the rows are being read.
    pub fn reserve_metadata(&mut self, context: &Context, what: &'static str, bytes: usize) -> Result<()> {
        Reserver::new(context, &mut self.footprint, &mut self.reservation).keep(what, bytes)
    }

    /// Takes every step that must precede [`Self::into_morsels`]. It decides how the text of the columns in `specs` is
    /// read, verifies a dataset's checksums, and tells the user what may surprise them.
    pub fn prepare_to_read(&mut self, context: &Context, specs: &[ColumnSpec]) -> Result<()> {
        self.infer_schema(context)?;
        self.take_share()?;
        segment::verify_checksums(context, &self.parts)?;
        self.choose_notations(specs)?;
        self.emit_remarks(context, specs);
        Ok(())
    }

    /// Tells a user who reads the columns in `specs` what may surprise them.
    pub fn emit_remarks(&self, context: &Context, specs: &[ColumnSpec]) {
        remarks::absent_columns(context, &self.schema, specs);
        self.text.skipped.emit(context);
        remarks::ineffective_options(context, self);
    }

    /// Cuts the rows into morsels, in order. A morsel has at most `parquet_rows` rows if it is a range of a Parquet
    /// file, and otherwise at most `batch_rows`. The caller holds the reservation until the last morsel has been read.
    pub fn into_morsels(
        mut self,
        store: &Store,
        names: &[&str],
        parquet_rows: usize,
        batch_rows: usize,
    ) -> (impl Iterator<Item = Result<Morsel>> + Send + use<>, Reservation) {
        let conversions =
            Conversions { notations: std::mem::take(&mut self.notations), ..self.conversions() };
        let names = &self.costs().with_filter_columns(names);
        let cutter = MorselCutter {
            store: store.clone(),
            wanted: super::columns::nested::Projection::new(names).into(),
            streams_parquet: self.schema.any_nested(names),
            parquet_rows,
            batch_rows,
            conversions: conversions.into(),
        };
        (cutter.cut(self.parts), self.reservation)
    }

    /// The conversions that do not depend on the notations.
    fn conversions(&self) -> Conversions {
        Conversions {
            lengths: self.schema.list_lengths.clone(),
            markers: MissingMarkers::of(&self.options),
            notations: HashMap::default(),
            streamed_keys: self.streamed_keys.clone(),
            filter: self.options.row_filter().cloned(),
        }
    }

    /// The dataset that these rows are, if they are all of one dataset's rows and no others.
    fn dataset(&self) -> Option<Arc<Snapshot>> {
        self.parts.dataset().filter(|_| self.options.share.is_none() && self.options.filter.is_none())
    }

    /// The dataset whose stored sketches and pages describe these rows. Those do not record how values were
    /// converted, so they are not used when the values that are read differ from the values that are stored.
    pub fn snapshot(&self) -> Option<Arc<Snapshot>> {
        self.dataset().filter(|_| !self.schema.has_conversions() && self.options.missing.is_none())
    }

    /// Writes the input's one file or stream as a dataset's segment. Cells of the columns in `categorical` are stored
    /// as they are spelt. `write_error` explains a failure of `out`. Returns the record of how its text was read.
    pub fn write_segment(
        self,
        context: &Context,
        categorical: &[String],
        out: impl Write + Send,
        write_error: &(dyn Fn(io::Error) -> Error + Sync),
    ) -> Result<TextRecord> {
        SegmentWriter { context, write_error }.write(self, categorical, out)
    }

    /// The file extension of the segment that [`Self::write_segment`] writes, and its `key=value` folders.
    pub fn segment_format(&self) -> (&'static str, Vec<Partition>) {
        segment::format_of(self)
    }

    /// The options with which to read back what [`Self::write_segment`] writes.
    pub fn segment_options(&self) -> TextOptions {
        segment::read_options(&self.parts, &self.options)
    }

    /// Opens the file at `path`, which [`Self::write_segment`] has written. Messages call it `name`, after its source.
    pub fn open_staged_segment(
        context: &Context,
        path: &Path,
        name: &str,
        folders: Vec<Partition>,
        options: TextOptions,
    ) -> Result<Self> {
        Self::open(context, segment::staged_source(path, name, folders, options)?, ReadOrder::Given)
    }

    /// Infers the schema, and gives each column one Arrow type.
    #[cfg(feature = "datafusion")]
    pub fn typed_schema(mut self, context: &Context, nesting: Nesting) -> Result<TypedSchema> {
        self.count_sparse_values(context)?;
        self.infer_schema(context)?;
        let record = self.choose_notations(&typed::all_specs(&self.schema))?;
        TypedSchema::new(context, &self, &record, nesting)
    }

    /// Gives `sink` the rows in order, with the columns and types of `schema`.
    #[cfg(feature = "datafusion")]
    pub fn typed_batches(
        self,
        context: &Context,
        schema: &arrow_schema::SchemaRef,
        filter: Option<FileFilter<'_>>,
        sink: impl FnMut(arrow_array::RecordBatch) -> Result<()>,
    ) -> Result<()> {
        typed::read(context, self, schema, filter, sink)
    }
}
