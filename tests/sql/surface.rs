//! What the `datafusion` feature adds to the public surface. It is pinned as in tests/engine/surface.rs.

use std::sync::Arc;

use arrowwood::sql::Models;
use arrowwood::{Error, Model, PredictionKind, Result, Source, Stats, Trainer};
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{DataFrame, Expr, SessionContext};

fn _functions<'a>(_: &'a str) {
    let _: fn(&SessionContext) -> Models = arrowwood::sql::register;
    let _: fn(Model, PredictionKind, &DFSchema) -> Result<Expr, DataFusionError> = arrowwood::sql::predict;
    let _: fn(Arc<Model>, PredictionKind, &DFSchema) -> Result<Expr, DataFusionError> =
        arrowwood::sql::predict;
    let _: fn(&Models, &'a str, Model) -> Option<Arc<Model>> = Models::insert;
    let _: fn(&Models, String, Arc<Model>) -> Option<Arc<Model>> = Models::insert;
    let _: fn(&Models, &str) -> Result<Arc<Model>> = Models::get;
    let _: fn(&Models, &str) -> Option<Arc<Model>> = Models::remove;
    let _: fn(&Models) -> Vec<String> = Models::names;
    let _: fn(Error) -> DataFusionError = From::from;
    let _: fn(DataFrame) -> Source = From::from;
    let _: fn(SendableRecordBatchStream) -> Source = From::from;

    fn is_shared<T: Clone + Default + std::fmt::Debug + Send + Sync>() {}
    is_shared::<Models>();
}

fn _futures(ctx: &SessionContext, [one, other]: [Trainer<'static>; 2], frame: DataFrame) {
    fn gives<T>(_: impl Future<Output = T> + Send) {}
    gives::<Result<DataFrame, DataFusionError>>(arrowwood::sql(ctx, ""));
    gives::<Result<Model>>(one.train_in(ctx, frame));
    gives::<Result<(Model, Stats)>>(other.train_with_stats_in(ctx, "rows.parquet"));
}
