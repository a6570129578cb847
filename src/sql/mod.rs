//! Training and scoring inside DataFusion, in SQL and with data frames.
//!
//! ```
//! use datafusion::prelude::*;
//!
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let ctx = SessionContext::new();
//! arrowwood::sql::register(&ctx);
//! ctx.register_parquet("flights", "examples/flights.parquet", Default::default()).await?;
//! arrowwood::sql(&ctx, "CREATE MODEL delay OPTIONS (label 'late', rounds 3) AS SELECT * FROM flights").await?;
//! ctx.sql("SELECT dest, predict('delay', f.*) FROM flights f LIMIT 3").await?.show().await
//! # })?;
//! # Ok::<(), datafusion::error::DataFusionError>(())
//! ```

// A statement goes from `parse` to `statements`, which runs it. `CREATE MODEL` turns its `options` into a trainer and its
// `query` into a `source`, and then `train` runs the job on a `share` of DataFusion's memory. `functions` and `binding`
// score rows, and `aggregates` and `evaluate` measure them. `partitioned` has a model for each partition, and `models` keeps
// them all. `table`, `paths`, `dataset` and `lakehouse` read files as tables, of which `pruning` skips some.
mod aggregates;
mod binding;
mod dataset;
mod evaluate;
mod functions;
mod inputs;
mod lakehouse;
mod models;
mod options;
mod parse;
mod partitioned;
mod paths;
mod pruning;
mod query;
mod repeatable;
mod reports;
mod share;
mod source;
mod spreadsheet;
mod statements;
mod table;
mod text;
mod train;

use std::sync::Arc;

use datafusion::common::parquet_config::DFTimeUnit;
use datafusion::error::DataFusionError;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::{DataFrame, Expr, SessionContext};
use futures_util::TryStreamExt;

pub use self::functions::predict;
pub use self::models::Models;
#[cfg(feature = "cli")]
pub(crate) use self::parse::is_complete;
pub(crate) use self::parse::parse;
use crate::base::option_names::PARAMETER;
use crate::ingest::files::secrets::without_secrets;
use crate::runtime::Resources;
use crate::{Error, ErrorKind, Result};

/// Adds arrowwood's functions to `ctx`, unless it has them already, and returns its [`Models`].
pub fn register(ctx: &SessionContext) -> Models {
    register_with(ctx, Resources::default(), false)
}

/// Does the work of [`register`]. With `reads_paths`, a path can stand for a table, and external tables are read by the
/// code that training uses.
pub(crate) fn register_with(ctx: &SessionContext, resources: Resources, reads_paths: bool) -> Models {
    let state = ctx.state_ref();
    let mut state = state.write();
    if let Some(models) = state.config().get_extension::<Models>() {
        return (*models).clone();
    }
    let resources = Resources { spelling: Some(in_sql), ..resources };
    let scan_resources = Resources { threads: Some(state.config().target_partitions()), ..resources.clone() };
    let path_resources = reads_paths.then(|| scan_resources.clone());
    let models = Models::new(resources, path_resources);
    // Spark's 96-bit timestamps reach past 2262, where DataFusion's default of nanoseconds wraps around.
    state.config_mut().options_mut().execution.parquet.coerce_int96.get_or_insert(DFTimeUnit::Microsecond);
    if reads_paths {
        for format in ["PARQUET", "CSV", "JSON", "ARROW"] {
            if let Some(factory) = state.table_factories_mut().get_mut(format) {
                *factory = Arc::new(paths::ExternalTables {
                    resources: scan_resources.clone(),
                    fallback: factory.clone(),
                });
            }
        }
    }
    state.config_mut().set_extension(Arc::new(models.clone()));
    // Registering with a `SessionState` cannot fail.
    for function in functions::all() {
        let _ = state.register_udf(function);
    }
    for function in aggregates::all() {
        let _ = state.register_udaf(function);
    }
    state.register_udtf(evaluate::NAME, Arc::new(evaluate::Evaluate(models.clone())));
    for format in ["delta", "iceberg"] {
        let tables = Arc::new(lakehouse::LakehouseTables { format, resources: scan_resources.clone() });
        state.register_udtf(format, tables.clone());
        // A program may have registered that library's own factory.
        state.table_factories_mut().entry(format.to_uppercase()).or_insert(tables);
    }
    let _ = state.register_expr_planner(Arc::new(functions::Planner(models.clone())));
    for (name, function) in reports::all(&models) {
        state.register_udtf(name, function);
    }
    state.table_factories_mut().insert("TEXT".into(), Arc::new(text::TextTables(scan_resources.clone())));
    let datasets = Arc::new(dataset::Datasets(scan_resources));
    state.register_udtf("dataset", datasets.clone());
    state.table_factories_mut().insert("DATASET".into(), datasets);
    models
}

/// Runs SQL as [`SessionContext::sql`] does, and also accepts the statements about models.
///
/// If `text` has several statements, each one finishes before the next starts, and the last one's result is returned.
/// The [module](mod@crate::sql) has an example.
pub async fn sql(ctx: &SessionContext, text: &str) -> Result<DataFrame, DataFusionError> {
    let models = register(ctx);
    let mut last: Option<DataFrame> = None;
    for statement in parse(ctx, text)? {
        if let Some(earlier) = last.take() {
            let mut batches = earlier.execute_stream().await?;
            while batches.try_next().await?.is_some() {}
        }
        last = Some(statement.run(ctx, &models).await?);
    }
    Ok(last.ok_or_else(|| error!(Usage, "there is no statement to run; give one, such as `SHOW MODELS`"))?)
}

/// Spells an option as SQL does.
pub(crate) fn in_sql(name: &str, value: Option<&str>) -> String {
    if let Some((name, value)) = value.filter(|_| name == PARAMETER.0).and_then(|pair| pair.split_once('=')) {
        return in_sql(name, Some(value));
    }
    match value {
        Some(value) => format!("{name} '{}'", value.trim_matches('\'')),
        None => name.into(),
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        let error = Error::new(error.kind(), error.spelt(in_sql).to_string());
        match error.kind() {
            ErrorKind::Memory => Self::ResourcesExhausted(error.to_string()),
            _ => Self::External(error.into()),
        }
    }
}

/// Converts DataFusion's error to arrowwood's. An error that started in arrowwood keeps its kind.
///
/// A table's name may be a URL with credentials, so secrets are removed from the message.
pub(crate) fn from_datafusion(error: &DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) if let Some(ours) = cause.downcast_ref::<Error>() => {
            Error::new(ours.kind(), without_secrets(&ours.to_string()))
        }
        DataFusionError::ResourcesExhausted(cause) => error!(Memory, "{}", without_secrets(cause)),
        DataFusionError::SQL(..) | DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => {
            error!(Usage, "{}", without_secrets(&error.strip_backtrace()))
        }
        _ => error!(Data, "{}", without_secrets(&error.strip_backtrace())),
    }
}

/// The text of a function's first argument, which must be a string literal. `what` describes it in the error message.
fn literal<'e>(expr: Option<&'e Expr>, function: &str, what: &str) -> Result<&'e str> {
    let text = expr.and_then(|expr| expr.as_literal()?.try_as_str()?);
    text.ok_or_else(|| error!(Usage, "the first argument of `{function}` must be {what}, in single quotes"))
}

/// The text of a function's only argument, which must be a string literal.
fn only_literal<'e>(arguments: &'e [Expr], function: &str, what: &str) -> Result<&'e str> {
    literal(arguments.first().filter(|_| arguments.len() == 1), function, what)
}
