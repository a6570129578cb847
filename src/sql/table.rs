//! Files or a dataset as a table, read as training reads them. Each query sees the files that exist when it starts.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::DFSchema;
use datafusion::datasource::listing_table_factory::ListingTableFactory;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{CreateExternalTable, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::Expr;

use super::pruning::filter_of;
use super::share::{CancelOnDrop, PoolShare, free_memory, run_on_thread};
use crate::base::MIB;
use crate::base::atomic::extension;
use crate::ingest::archive::Archive;
use crate::ingest::{FileFilter, Input, Nesting, ReadOrder, TypedSchema};
use crate::runtime::{Context, Resources};
use crate::{ErrorKind, Filter, Source, TextOptions};

// The limits on the memory that one scan reserves from the pool.
const MIN_SCAN_BYTES: usize = 4 * MIB;
const MAX_FIRST_SCAN_BYTES_PER_THREAD: usize = 256 * MIB;
const MAX_SCAN_BYTES: usize = 1 << 40;
/// A scan gets one thread for each this many bytes of its budget.
const SCAN_BYTES_PER_THREAD: usize = 8 * MIB;

/// A table that arrowwood's own readers scan.
#[derive(Clone)]
pub(super) struct FileTable {
    paths: Vec<PathBuf>,
    text_options: TextOptions,
    /// The version that is read, if the path is a Delta or Iceberg table.
    version: Option<TableVersion>,
    /// The folder that `INSERT` adds files to, if there is one.
    pub insert_folder: Option<PathBuf>,
    schema: SchemaRef,
    /// The columns whose values come only from the names of `key=value` folders.
    folder_columns: SchemaRef,
    resources: Resources,
}

#[derive(Clone, Copy)]
enum TableVersion {
    Given(u64),
    /// The latest when the table was opened. Every scan reads that, so the sides of a join agree.
    Pinned(u64),
}

/// A path may be a URL with credentials, so the paths are shown through [`Source`], which hides secrets.
impl std::fmt::Debug for FileTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Table").field(&Source::files(&self.paths)).finish()
    }
}

impl FileTable {
    /// Finds the table's schema. Text files are read in full for that, so the call may block for a long time.
    pub fn open(
        resources: &Resources,
        paths: Vec<PathBuf>,
        text_options: TextOptions,
    ) -> crate::Result<Self> {
        Self::open_at(resources, paths, text_options, None)
    }

    /// Like [`Self::open`], for any `version` of a Delta or Iceberg table.
    pub fn open_at(
        resources: &Resources,
        paths: Vec<PathBuf>,
        text_options: TextOptions,
        version: Option<u64>,
    ) -> crate::Result<Self> {
        if let Some(pipe) = paths.iter().find(|path| Source::is_pipe(path)) {
            bail!(
                Usage,
                "the pipe {} cannot be a table, which is read more than once; save it to a file",
                pipe.display()
            );
        }
        let context = &Context::new(resources.clone())?;
        let source = Source::files(&paths).text_options(text_options.clone()).for_schema();
        let input =
            Input::open(context, version.into_iter().fold(source, Source::table_version), ReadOrder::Sorted)?;
        let versions = input.table_versions();
        let latest = versions.values().next().filter(|_| paths.len() == 1).copied();
        // The files of a dataset or of a table may have different fields in one struct, and only their own log may add files.
        let has_log = !versions.is_empty() || paths.iter().any(|path| Archive::is_at(path));
        let nesting = if has_log { Nesting::Flattened } else { Nesting::Kept };
        let TypedSchema { schema, folders } = input.typed_schema(context, nesting)?;
        let insert_folder = paths.first().filter(|path| path.is_dir() && !has_log).cloned();
        Ok(Self {
            paths,
            text_options,
            version: version.map(TableVersion::Given).or(latest.map(TableVersion::Pinned)),
            insert_folder,
            schema,
            folder_columns: folders,
            resources: resources.clone(),
        })
    }

    /// Runs [`Self::open`] on a thread of its own, which stops if the future is dropped.
    pub async fn open_async(
        resources: &Resources,
        paths: Vec<PathBuf>,
        text_options: TextOptions,
    ) -> crate::Result<Self> {
        let mut cancellable = resources.clone();
        let _cancel_on_drop = CancelOnDrop::new(&mut cancellable);
        let table = run_on_thread(move || Self::open(&cancellable, paths, text_options)).await?;
        // The table outlives the guard, so it must not keep the token that the guard cancels.
        Ok(Self { resources: resources.clone(), ..table })
    }

    /// Refuses `INSERT`, because DataFusion would not write new files in the notation of these.
    pub fn read_only(self) -> Self {
        Self { insert_folder: None, ..self }
    }

    pub fn has_snapshot(&self) -> bool {
        self.version.is_some()
    }

    fn source(&self) -> Source {
        let source = Source::files(&self.paths).text_options(self.text_options.clone());
        match self.version {
            Some(TableVersion::Given(version)) => source.table_version(version),
            Some(TableVersion::Pinned(version)) => source.pinned_at(version),
            None => source,
        }
    }

    /// The files on disk and the addresses that a query would read now. No output can have the name of a file that a log has chosen.
    pub async fn input_paths(&self) -> crate::Result<Vec<PathBuf>> {
        if self.has_snapshot() {
            return Ok(Vec::new());
        }
        let (resources, source) = (Resources { threads: Some(1), ..self.resources.clone() }, self.source());
        run_on_thread(move || source.input_paths(&Context::new(resources)?)).await
    }

    fn is_on_folders(&self, filter: &Expr) -> bool {
        let columns = filter.column_refs();
        !columns.is_empty()
            && !filter.is_volatile()
            && columns.iter().all(|column| self.folder_columns.index_of(&column.name).is_ok())
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Accepts the filters that may let a scan skip files or row groups.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.is_on_folders(filter) || filter_of(filter).is_some() {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema.project(columns)?),
            None => self.schema.clone(),
        };
        let folder_schema = DFSchema::try_from(self.folder_columns.clone())?;
        // DataFusion applies the filters again to the rows, so a filter that cannot be planned here is safe to ignore.
        let filter = conjunction(
            filters.iter().filter(|filter| self.is_on_folders(filter)).cloned().map(unnormalize_col),
        )
        .and_then(|filter| state.create_physical_expr(filter, &folder_schema).ok());
        let scan = Arc::new(Scan {
            table: self.clone(),
            schema: schema.clone(),
            filter,
            pruning: filters.iter().filter_map(filter_of).collect(),
        });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![scan], None, [], false, limit)?))
    }

    /// Lets DataFusion write the new files, in the format of the existing ones.
    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = self.input_paths().await?;
        let Some((folder, file)) = self.insert_folder.as_ref().zip(files.first()) else {
            return Err(error!(
                Usage,
                "`INSERT` needs a folder of files; use `COPY` or `arrowwood dataset append`"
            )
            .into());
        };
        let schema = DFSchema::try_from(self.schema.clone())?;
        let keys = self.folder_columns.fields().iter().map(|field| field.name().clone()).collect();
        let definition =
            CreateExternalTable::builder("files", folder.to_string_lossy(), extension(file), schema.into());
        let writer =
            ListingTableFactory::new().create(state, &definition.with_partition_cols(keys).build()).await?;
        writer.insert_into(state, input, operation).await
    }
}

/// One query's scan of a [`FileTable`]. A scan is a single partition, which gives the rows in the order of the files.
#[derive(Clone, Debug)]
struct Scan {
    table: FileTable,
    schema: SchemaRef,
    /// A predicate on the table's folder columns. Files that fail it are skipped.
    filter: Option<Arc<dyn PhysicalExpr>>,
    /// Conditions that all the rows of the result meet.
    pruning: Vec<Filter>,
}

impl Scan {
    /// Reads the table within a share of the memory pool, and passes each batch to `send`.
    ///
    /// One query may have many scans, so each starts with a sixteenth of the free memory. If that budget is refused
    /// before the first batch, the scan starts again with twice as much.
    fn read_within_pool(
        &self,
        task: &TaskContext,
        resources: &Resources,
        mut send: impl FnMut(RecordBatch) -> crate::Result<()>,
    ) -> crate::Result<()> {
        // A query that must run in one partition may still decode in parallel, since the scan keeps the order.
        let max_threads = resources.threads.unwrap_or(1).max(task.session_config().target_partitions());
        let runtime = task.runtime_env();
        let mut bytes =
            (free_memory(&runtime) / 16).clamp(MIN_SCAN_BYTES, max_threads * MAX_FIRST_SCAN_BYTES_PER_THREAD);
        let mut has_sent = false;
        loop {
            let threads = Some((bytes / SCAN_BYTES_PER_THREAD).clamp(1, max_threads));
            let mut attempt = Resources { memory: Some(bytes as u64), threads, ..resources.clone() };
            let _share = PoolShare::take(&runtime, "a scan of files", &mut attempt)?;
            let outcome = self.read(attempt, |batch| {
                has_sent = true;
                send(batch)
            });
            match outcome {
                Err(error) if error.kind() == ErrorKind::Memory && !has_sent && bytes < MAX_SCAN_BYTES => {
                    bytes *= 2
                }
                outcome => return outcome,
            }
        }
    }

    fn read(
        &self,
        resources: Resources,
        send: impl FnMut(RecordBatch) -> crate::Result<()>,
    ) -> crate::Result<()> {
        let context = &Context::new(resources)?;
        let may_match = |folder_values: &RecordBatch| self.may_match(folder_values);
        let filter = self
            .filter
            .is_some()
            .then_some(FileFilter { folders: &self.table.folder_columns, may_match: &may_match });
        let source = self.pruning.iter().cloned().fold(self.table.source(), Source::pruned_by);
        let input = Input::open(context, source, ReadOrder::Sorted)?;
        input.typed_batches(context, &self.schema, filter, send)
    }

    /// Whether a file could pass the filter, given one row of its folders' values. In doubt, the file is read.
    fn may_match(&self, folder_values: &RecordBatch) -> bool {
        let Some(filter) = &self.filter else { return true };
        let Ok(outcome) = filter.evaluate(folder_values).and_then(|outcome| outcome.into_array(1)) else {
            return true;
        };
        outcome.as_boolean_opt().is_none_or(|matches| matches.true_count() > 0)
    }
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 1);
        let batches = stream.tx();
        let scan = self.clone();
        stream.spawn(async move {
            let mut resources = scan.table.resources.clone();
            let _cancel_on_drop = CancelOnDrop::new(&mut resources);
            let send = move |batch| {
                batches.blocking_send(Ok(batch)).map_err(|_| error!(Cancelled, "the query has ended"))
            };
            Ok(run_on_thread(move || scan.read_within_pool(&task, &resources, send)).await?)
        });
        stream.build()
    }
}
