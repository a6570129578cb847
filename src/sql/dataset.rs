//! A dataset's folder as a table. Each query sees the rows that are there when it starts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{
    Session, TableFunctionArgs, TableFunctionImpl, TableProvider, TableProviderFactory, UrlTableFactory,
};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{CreateExternalTable, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::Expr;

use super::literal;
use super::share::{Share, Tether, apart, free_in};
use crate::archive::Archive;
use crate::atomic::extension;
use crate::context::{Context, MIB, Resources};
use crate::ingest::{Input, Order};

/// Opens datasets: for `dataset('DIR')`, for `STORED AS DATASET`, and for a path in place of a table's name.
/// There it also opens the files that DataFusion cannot, and explains a path that leads nowhere.
#[derive(Clone)]
pub(crate) struct Datasets(pub Resources);

#[derive(Clone, Debug)]
struct Table {
    folder: PathBuf,
    schema: SchemaRef,
    opener: Datasets,
}

impl std::fmt::Debug for Datasets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Datasets")
    }
}

impl Datasets {
    fn open(&self, folder: &str) -> crate::Result<Arc<dyn TableProvider>> {
        Archive::open(folder.as_ref()).and_then(|_| self.open_any(folder))
    }

    fn open_any(&self, folder: &str) -> crate::Result<Arc<dyn TableProvider>> {
        let context = &Context::new(self.0.clone())?;
        let schema = Input::open(context, folder.into(), Order::Sorted)?.typed_schema(context)?;
        Ok(Arc::new(Table { folder: folder.into(), schema, opener: self.clone() }))
    }

    async fn open_apart(&self, folder: &str) -> Result<Arc<dyn TableProvider>> {
        let (opener, folder) = (self.clone(), folder.to_owned());
        Ok(apart(move || opener.open(&folder)).await?)
    }
}

impl TableFunctionImpl for Datasets {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let only = args.exprs().first().filter(|_| args.exprs().len() == 1);
        Ok(self.open(literal(only, "dataset", "a folder and no other")?)?)
    }
}

#[async_trait]
impl TableProviderFactory for Datasets {
    async fn create(
        &self,
        _state: &dyn Session,
        table: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let has_more =
            !table.schema.fields().is_empty() || !table.options.is_empty() || !table.order_exprs.is_empty();
        match &table.locations[..] {
            [folder] if !has_more && table.table_partition_cols.is_empty() => self.open_apart(folder).await,
            _ => Err(error!(
                Usage,
                "a dataset knows its own columns and files; give only `LOCATION`, with one folder"
            )
            .into()),
        }
    }
}

#[async_trait]
impl UrlTableFactory for Datasets {
    async fn try_new(&self, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        const ONLY_OURS: [&str; 10] =
            ["tsv", "tab", "jsonl", "ndjson", "arrows", "feather", "svm", "libsvm", "gz", "zst"];
        let (place, kind) = (Path::new(path), extension(path.as_ref()));
        let is_absent = (path.contains('/') || !kind.is_empty())
            && glob::glob(path).is_ok_and(|mut all| all.next().is_none());
        if path.contains("://")
            || !(Archive::is_at(place) || ONLY_OURS.contains(&&*kind) || (is_absent && !place.exists()))
        {
            return Ok(None);
        }
        let (opener, path) = (self.clone(), path.to_owned());
        Ok(Some(apart(move || opener.open_any(&path)).await?))
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&[usize]>,
        _filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = projection
            .map_or(Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        let rows = Arc::new(Self { schema: schema.clone(), ..self.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, limit)?))
    }
}

impl PartitionStream for Table {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, task: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(self.schema.clone(), 1);
        let (Self { folder, schema, opener: Datasets(mut resources) }, batches) = (self.clone(), stream.tx());
        stream.spawn(async move {
            let _tether = Tether::new(&mut resources);
            let read = move || {
                // One query may have many scans, so each starts small, and grows only if it is refused before its first batch.
                let (runtime, mut has_sent) = (task.runtime_env(), false);
                let mut bytes = (free_in(&runtime) / 32).clamp(4 * MIB, 64 * MIB);
                loop {
                    let mut own = Resources { memory: Some(bytes as u64), ..resources.clone() };
                    let _share = Share::take(&runtime, "a scan of a dataset", &mut own)?;
                    let send = |batch| {
                        has_sent = true;
                        batches.blocking_send(Ok(batch)).map_err(|_| error!(Cancelled, "the query has ended"))
                    };
                    let context = &Context::new(Resources {
                        threads: Some(
                            (bytes / (8 * MIB)).clamp(1, task.session_config().target_partitions()),
                        ),
                        ..own
                    })?;
                    match Input::open(context, (&folder).into(), Order::Sorted)
                        .and_then(|input| input.typed_batches(context, &schema, send))
                    {
                        Err(error)
                            if error.kind() == crate::ErrorKind::Memory && !has_sent && bytes < 1 << 40 =>
                        {
                            bytes *= 2
                        }
                        outcome => return outcome,
                    }
                }
            };
            Ok(apart(read).await?)
        });
        stream.build()
    }
}
