//! Listing a snapshot of a Delta table, through the delta_kernel crate.

use std::cmp::Ordering;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use arrow_schema::Schema;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::expressions::{Expression, Predicate, Scalar as DeltaScalar};
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{DataType, PrimitiveType, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{KernelError, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use percent_encoding::percent_decode_str;
use url::Url;

use super::files::{FileCollector, Stores, place_of};
use super::{Table, TableField};
use crate::base::MIB;
use crate::base::error::{catch_panic, internal};
use crate::base::option_names::TABLE_VERSION;
use crate::ingest::files::listing::Listing;
use crate::ingest::files::remote::request::{explain, runtime, safe_message};
use crate::ingest::files::remote::request_error;
use crate::ingest::filter::pushdown::{PredicateBuilder, Scalar};
use crate::runtime::Context;
use crate::{Error, Result, TextOptions};

/// The files of the log that are read ahead, and the actions in a batch of one.
const FILES_AT_ONCE: NonZero<usize> = NonZero::new(4).unwrap();
const ACTIONS_PER_BATCH: NonZero<usize> = NonZero::new(256).unwrap();
/// The memory for the kernel's buffers, and for its record of each file that it has met, apart from the path.
const REPLAY_BYTES: usize = 8 * MIB;
const SEEN_FILE_BYTES: usize = 128;

pub(super) fn list(
    context: &Context,
    path: &Path,
    options: &TextOptions,
    listing: &mut Listing,
) -> Result<()> {
    let damaged = |cause: &str| {
        error!(Data, "cannot read the log of {}: {cause}; restore it from a copy", path.display())
    };
    catch_panic(|| list_snapshot(context, path, options, listing), damaged)
}

fn list_snapshot(context: &Context, path: &Path, options: &TextOptions, listing: &mut Listing) -> Result<()> {
    let failed = |cause| explained(context, path, options, cause);
    let mut memory = context.store.reserve("reading a table's log", REPLAY_BYTES)?;
    let stores = &Stores::new(context, path);
    let (bucket, folder) = stores.locate(&place_of(path)?)?;
    let mut root = Url::parse(if bucket.root.is_empty() { "file:///" } else { &bucket.root })
        .map_err(|cause| failed(cause.into()))?;
    root.path_segments_mut()
        .map_err(|()| internal("an address has no path"))?
        .extend(folder.as_ref().split('/'))
        .pop_if_empty()
        .push("");
    let executor = TokioMultiThreadExecutor::new(
        runtime().map_err(|cause| internal(&cause.to_string()))?.handle().clone(),
    );
    let builder = DefaultEngineBuilder::new(bucket.store).with_task_executor(Arc::new(executor));
    let engine = &builder.with_buffer_size(FILES_AT_ONCE).with_batch_size(ACTIONS_PER_BATCH).build();

    let builder = options
        .table_version
        .into_iter()
        .fold(Snapshot::builder_for(&root), |it, version| it.at_version(version));
    let snapshot = builder.build(engine).map_err(failed)?;
    let (logical, configuration) = (snapshot.schema(), snapshot.table_configuration());
    let mode = configuration.column_mapping_mode();
    let schema: Schema =
        logical.as_ref().try_into_arrow().map_err(|cause| failed(KernelError::Arrow(cause)))?;
    let predicate = options.filter.as_ref().and_then(|filter| filter.pushed_down(&schema, &*logical));
    let partition_columns = configuration.metadata().partition_columns().to_vec();
    let partition_fields = Vec::from_iter(partition_columns.iter().filter_map(|name| logical.field(name)));
    let table = Table {
        name: path.to_string_lossy().into(),
        id: configuration.metadata().id().into(),
        version: snapshot.version(),
        schema: schema.into(),
        fields: fields_of(&logical, mode),
        partition_columns,
    };
    let version = format!("version {}", table.version);
    let scan = snapshot
        .scan_builder()
        .with_predicate(predicate.map(Arc::new))
        .without_row_transforms()
        .build()
        .map_err(failed)?;

    let mut collector = FileCollector::new(context, stores, table, listing);
    collector.report(&version, options);
    if options.skips_table_files {
        return Ok(());
    }
    for batch in scan.scan_metadata(engine).map_err(failed)? {
        let files = batch.and_then(|batch| batch.visit_scan_files(Vec::new(), Vec::push)).map_err(failed)?;
        for ScanFile { path, size, modification_time, dv_info, partition_values, .. } in files {
            memory.absorb(context.store.reserve("reading a table's log", SEEN_FILE_BYTES + path.len())?);
            let deleted_count = dv_info.cardinality().map_err(failed)?.unwrap_or(0) as usize;
            let _positions = context
                .store
                .reserve("a deletion vector", deleted_count.saturating_mul(2 * size_of::<u64>()))?;
            let deleted =
                dv_info.get_row_indexes(engine, &root).map_err(failed)?.into_iter().flatten().collect();
            // The protocol writes a null as the empty string.
            let value = |field: &&StructField| {
                (
                    field.name.clone(),
                    partition_values.get(field.physical_name(mode)).filter(|text| !text.is_empty()).cloned(),
                )
            };
            let url = root.join(&path).map_err(|cause| failed(cause.into()))?;
            let place = percent_decode_str(url.as_str()).decode_utf8_lossy();
            collector.add(
                (&place, size as u64),
                modification_time,
                partition_fields.iter().map(value).collect(),
                deleted,
            )?;
        }
    }
    collector.finish();
    Ok(())
}

fn fields_of(fields: &StructType, mode: ColumnMappingMode) -> Vec<TableField> {
    let field_of = |field: &StructField| {
        let mut data_type = field.data_type();
        while let DataType::Array(list) = data_type {
            data_type = list.element_type();
        }
        TableField {
            name: field.name.clone(),
            id: field.column_mapping_id().filter(|_| mode == ColumnMappingMode::Id).map(|id| id as i32),
            stored_names: vec![field.physical_name(mode).into()],
            inner: if let DataType::Struct(inner) = data_type { fields_of(inner, mode) } else { Vec::new() },
        }
    };
    fields.fields().map(field_of).collect()
}

fn explained(context: &Context, path: &Path, options: &TextOptions, cause: KernelError) -> Error {
    let table = path.display();
    match cause {
        KernelError::Backtraced { source, .. } => explained(context, path, options, *source),
        KernelError::IOError(cause) => Error::io("read the log of", path, cause),
        KernelError::ObjectStore(cause) if !path.exists() => request_error(
            &context.resources.cancel,
            "read the log of",
            &path.to_string_lossy(),
            explain(&cause),
        ),
        KernelError::ObjectStore(cause) => Error::io("read the log of", path, cause),
        KernelError::Unsupported(cause) | KernelError::MaxCatalogVersion(cause) => error!(
            Data,
            "{table} is a Delta Lake table with a feature that cannot be honoured: {}; read it with its own library, and pass the rows as an Arrow stream",
            safe_message(cause)
        ),
        _ if let Some(version) = options.table_version => error!(
            Data,
            "cannot read version {version} of the Delta Lake table {table}: {}; check `{TABLE_VERSION}` against the table's history",
            safe_message(cause)
        ),
        _ => error!(
            Data,
            "{table} is a Delta Lake table whose log cannot be read: {}; restore it from a copy",
            safe_message(cause)
        ),
    }
}

impl PredicateBuilder for StructType {
    type Predicate = Predicate;

    fn compare(
        &self,
        column: &str,
        order: Ordering,
        is_negated: bool,
        value: Scalar<'_>,
    ) -> Option<Predicate> {
        let value = match (self.field(column)?.data_type().as_primitive_opt()?, value) {
            (PrimitiveType::Byte, Scalar::Integer(value)) => DeltaScalar::Byte(value.try_into().ok()?),
            (PrimitiveType::Short, Scalar::Integer(value)) => DeltaScalar::Short(value.try_into().ok()?),
            (PrimitiveType::Integer, Scalar::Integer(value)) => DeltaScalar::Integer(value.try_into().ok()?),
            (PrimitiveType::Long, Scalar::Integer(value)) => DeltaScalar::Long(value),
            (PrimitiveType::Date, Scalar::Integer(days)) => DeltaScalar::Date(days.try_into().ok()?),
            (PrimitiveType::Timestamp, Scalar::Integer(time)) => DeltaScalar::Timestamp(time),
            (PrimitiveType::TimestampNtz, Scalar::Integer(time)) => DeltaScalar::TimestampNtz(time),
            (PrimitiveType::Float, Scalar::Float(value)) => DeltaScalar::Float(value as f32),
            (PrimitiveType::Double, Scalar::Float(value)) => DeltaScalar::Double(value),
            (PrimitiveType::String, Scalar::Text(text)) => DeltaScalar::String(text.into()),
            _ => return None,
        };
        let (column, value) = (Expression::column([column]), Expression::literal(value));
        let predicate = match order {
            Ordering::Less => column.lt(value),
            Ordering::Equal => column.eq(value),
            Ordering::Greater => column.gt(value),
        };
        Some(if is_negated { Predicate::not(predicate) } else { predicate })
    }

    fn join(left: Predicate, right: Predicate, needs_both: bool) -> Predicate {
        if needs_both { Predicate::and(left, right) } else { Predicate::or(left, right) }
    }
}
