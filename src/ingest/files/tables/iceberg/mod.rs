//! Listing a snapshot of an Iceberg table, through the Apache crate and without a catalog.

mod schema;
mod storage;

use std::path::Path;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt};
use iceberg::io::FileIOBuilder;
use iceberg::metadata_columns::RESERVED_COL_NAME_POS;
use iceberg::scan::FileScanTask;
use iceberg::spec::{DataFileFormat, SnapshotRef, TableMetadata};
use iceberg::table::Table as IcebergTable;
use iceberg::{Runtime, TableIdent};
use iceberg_arrow::cast::AsArray;
use iceberg_arrow::types::Int64Type;
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;

use self::storage::TableStorage;
use super::files::{FileCollector, Stores, place_of};
use super::{Table, is_iceberg_metadata};
use crate::base::error::{internal, quoted_list};
use crate::base::option_names::TABLE_VERSION;
use crate::ingest::files::listing::Listing;
use crate::ingest::files::remote::request::{block_on, runtime, safe_message};
use crate::ingest::files::table_formats::ICEBERG;
use crate::runtime::Context;
use crate::{Error, Result, TextOptions};

/// The entries of a manifest that are examined, and then collected, at a time.
const ENTRIES_AT_ONCE: usize = 256;
/// The crate parses a manifest whole. An entry takes so much memory, and more for the statistics of each column.
const ENTRY_BYTES: usize = 2048;
const STATISTICS_BYTES: usize = 512;
/// The memory for applying deletes, for each byte of their files.
const DELETE_EXPANSION: usize = 16;

/// Runs the crate's futures for one table.
struct Reader<'a> {
    context: &'a Context,
    path: &'a Path,
}

pub(super) fn list(
    context: &Context,
    path: &Path,
    options: &TextOptions,
    listing: &mut Listing,
) -> Result<()> {
    let reader = Reader { context, path };
    let stores = Arc::new(Stores::new(context, path));
    let place = place_of(path)?;
    let metadata_file =
        if is_iceberg_metadata(path) { place } else { reader.current_metadata(&stores, &place)? };
    let (source, storage) = reader.open(&stores, &metadata_file)?;
    let metadata = source.metadata();
    let snapshot = reader.snapshot(metadata, options.table_version)?;
    let of_snapshot = snapshot.schema(metadata).map_err(|cause| reader.explained(&cause))?;
    // A change of the schema makes no snapshot, so the latest rows have the table's schema, and earlier ones their own.
    let columns = if options.table_version.is_some() && !options.is_version_pinned {
        &of_snapshot
    } else {
        metadata.current_schema()
    };
    let name_mapping =
        metadata.table_properties().default_name_mapping().map_err(|cause| reader.explained(&cause))?;
    let table = Table {
        name: path.to_string_lossy().into(),
        id: metadata.uuid().to_string(),
        version: snapshot.snapshot_id() as u64,
        schema: schema::arrow_schema(columns).into(),
        fields: schema::fields_of(
            columns.as_struct(),
            &Vec::from_iter(name_mapping.iter().flat_map(|it| it.fields())),
        ),
        partition_columns: schema::partition_columns(metadata, columns),
    };

    let schema = table.schema.clone();
    let shown =
        format!("snapshot {} in {}", table.version, metadata_file.rsplit('/').next().unwrap_or_default());
    let mut collector = FileCollector::new(context, &stores, table, listing);
    collector.report(&shown, options);
    if options.skips_table_files {
        return Ok(());
    }

    let manifests = source.manifest_list_reader(&snapshot);
    let manifests = reader.run(async move { manifests.load().await })?;
    let counts = manifests
        .entries()
        .iter()
        .map(|it| [it.added_files_count, it.existing_files_count, it.deleted_files_count]);
    let max_entries = counts
        .map(|counts| counts.into_iter().flatten().map(|count| count as usize).sum())
        .max()
        .unwrap_or(0);
    let entry_bytes = ENTRY_BYTES + STATISTICS_BYTES * schema.flattened_fields().len();
    let _memory = context.store.reserve("a manifest of the table", entry_bytes * max_entries)?;

    // Only the files with deletes are read through the crate, and only for the positions of the rows that remain.
    let mut scan = source.scan().snapshot_id(snapshot.snapshot_id()).select([RESERVED_COL_NAME_POS]);
    let predicates = schema::Predicates { columns, of_snapshot: &of_snapshot };
    if let Some(predicate) =
        options.filter.as_ref().and_then(|filter| filter.pushed_down(&schema, &predicates))
    {
        scan = scan.with_filter(predicate);
    }
    let scan = scan.with_concurrency_limit(1).with_manifest_entry_concurrency_limit(ENTRIES_AT_ONCE).build();
    let mut tasks = reader.run(async move { scan?.plan_files().await })?;
    loop {
        let some: Vec<FileScanTask>;
        (some, tasks) = reader
            .run(async move { Ok(((&mut tasks).take(ENTRIES_AT_ONCE).try_collect().await?, tasks)) })?;
        if some.is_empty() {
            collector.finish();
            return Ok(());
        }
        for task in some {
            reader.check_readable(&task)?;
            let (place, size) = (storage.relocated(task.data_file_path()), task.file_size_in_bytes());
            let (arrival, constants) =
                (task.data_sequence_number().unwrap_or(0), schema::constants(columns, &task));
            collector.add((&place, size), arrival, constants, reader.deleted_rows(&source, task)?)?;
        }
    }
}

impl Reader<'_> {
    fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = iceberg::Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.request(async { Ok(work.await) })?.map_err(|cause| self.explained(&cause))
    }

    fn request<T: Send + 'static>(
        &self,
        work: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = block_on(&self.context.resources.cancel, work);
        self.context.check_cancelled()?;
        outcome.map_err(|cause| Error::io("read", self.path, cause))
    }

    fn explained(&self, cause: &iceberg::Error) -> Error {
        let mut causes = std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source());
        let table = self.path.display();
        match causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            Some(ours) => ours.duplicate(),
            None if cause.kind() == iceberg::ErrorKind::FeatureUnsupported => {
                self.unsupported(&safe_message(cause.message()))
            }
            None => error!(
                Data,
                "{table} is an Iceberg table whose metadata is damaged or has a feature that cannot be honoured: {}",
                safe_message(cause)
            ),
        }
    }

    fn unsupported(&self, feature: &str) -> Error {
        error!(
            Data,
            "{} is an Iceberg table with a feature that cannot be honoured: {feature}; read it with its own library, and pass the rows as an Arrow stream",
            self.path.display()
        )
    }

    /// The file that `version-hint.text` names, or else the one with the highest number.
    fn current_metadata(&self, stores: &Stores, folder: &str) -> Result<String> {
        let folder = format!("{folder}/{}", ICEBERG.log_folder);
        let (bucket, key) = stores.locate(&folder)?;
        let (names, hint) = self.request(async move {
            let names = bucket
                .store
                .list(Some(&key))
                .map_ok(|file| file.location.filename().unwrap_or_default().to_owned());
            let names: Vec<String> =
                names.try_filter(|name| std::future::ready(ICEBERG.is_log_file(name))).try_collect().await?;
            match bucket.store.get(&key.join("version-hint.text")).await {
                Err(object_store::Error::NotFound { .. }) => Ok((names, None)),
                hint => Ok((names, Some(String::from_utf8_lossy(&hint?.bytes().await?).trim().to_owned()))),
            }
        })?;
        let number =
            |name: &String| name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u64>().ok();
        let hinted = hint
            .as_ref()
            .and_then(number)
            .filter(|&hinted| names.iter().any(|name| number(name) == Some(hinted)));
        let current = hinted.or(names.iter().filter_map(number).max());
        match &Vec::from_iter(names.iter().filter(|name| number(name) == current).map(String::as_str))[..] {
            [name] => Ok(format!("{folder}/{name}")),
            several => bail!(
                Data,
                "{} is an Iceberg table whose latest metadata could be any of {}; name the file that its catalog has",
                self.path.display(),
                quoted_list(several.iter().copied())
            ),
        }
    }

    fn open(&self, stores: &Arc<Stores>, metadata_file: &str) -> Result<(IcebergTable, TableStorage)> {
        let file_io = |storage: &TableStorage| FileIOBuilder::new(Arc::new(storage.clone())).build();
        let mut storage = TableStorage { stores: stores.clone(), moved: None };
        let (first_io, place) = (file_io(&storage), metadata_file.to_owned());
        let metadata = self.run(async move { TableMetadata::read_from(&first_io, place).await })?;
        let folder = metadata_file.rsplit_once('/').and_then(|(folder, _)| folder.strip_suffix("/metadata"));
        storage.moved =
            folder.map(|folder| (metadata.location().trim_end_matches('/').into(), folder.into()));

        let runtime = Runtime::new(runtime().map_err(|cause| internal(&cause.to_string()))?);
        let builder = IcebergTable::builder()
            .metadata(metadata)
            .file_io(file_io(&storage))
            .runtime(runtime)
            .readonly(true);
        let table = TableIdent::from_strs(["arrowwood", "source"])
            .and_then(|name| builder.identifier(name).disable_cache().build());
        Ok((table.map_err(|cause| self.explained(&cause))?, storage))
    }

    fn snapshot(&self, metadata: &TableMetadata, version: Option<u64>) -> Result<SnapshotRef> {
        let table = self.path.display();
        let Some(version) = version else {
            let none = || error!(Data, "{table} is an Iceberg table that has no rows yet; write some");
            return metadata.current_snapshot().cloned().ok_or_else(none);
        };
        // The first format has no sequence numbers, and shows 0 for each.
        let by_number =
            || metadata.snapshots().find(|it| version > 0 && it.sequence_number() as u64 == version);
        metadata.snapshot_by_id(version as i64).or_else(by_number).cloned().ok_or_else(|| {
            error!(Data, "the Iceberg table {table} has no snapshot {version}; check `{TABLE_VERSION}` against the table's history")
        })
    }

    fn check_readable(&self, task: &FileScanTask) -> Result<()> {
        match task.data_file_format() {
            _ if task.key_metadata().is_some() => Err(self.unsupported("encrypted files")),
            DataFileFormat::Parquet => Ok(()),
            other => Err(self.unsupported(&format!("data files in {other}"))),
        }
    }

    /// Applies deletes by position, by equality and by vector.
    fn deleted_rows(&self, table: &IcebergTable, task: FileScanTask) -> Result<RoaringTreemap> {
        let mut deleted = RoaringTreemap::new();
        if task.deletes().is_empty() {
            return Ok(deleted);
        }
        let rows =
            task.record_count().ok_or_else(|| self.unsupported("a file without a count of its rows"))?;
        let bytes: u64 = task.deletes().iter().map(|file| file.file_size_in_bytes).sum();
        let _memory = self
            .context
            .store
            .reserve("the deletes of a file", (bytes as usize).saturating_mul(DELETE_EXPANSION))?;
        deleted.insert_range(0..rows);
        let reader = table.reader_builder().with_data_file_concurrency_limit(1).build();
        self.run(async move {
            let mut batches = reader.read(futures_util::stream::iter([Ok(task)]).boxed())?.stream();
            while let Some(batch) = batches.try_next().await? {
                batch
                    .column(0)
                    .as_primitive::<Int64Type>()
                    .values()
                    .iter()
                    .for_each(|&row| _ = deleted.remove(row as u64));
            }
            Ok(deleted)
        })
    }
}
