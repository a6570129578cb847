//! The names that docs/sql.md shows for the `datafusion` feature, pinned as in tests/engine/surface.rs.

use arrowwood::sql::Models;
use arrowwood::{Error, Model, PredictionKind, Result, Source, Trainer};
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{DataFrame, Expr, SessionContext};

fn _functions() {
    let _: fn(&SessionContext) -> Models = arrowwood::sql::register;
    let _: fn(Model, PredictionKind, &DFSchema) -> Result<Expr, DataFusionError> = arrowwood::sql::predict;
    let _: fn(&Models, std::path::PathBuf) -> Result<()> = Models::keep_in;
    let _: fn(Error) -> DataFusionError = From::from;
    let _: fn(DataFrame) -> Source = From::from;
    let _: fn(SendableRecordBatchStream) -> Source = From::from;
}

fn _futures(ctx: &SessionContext, trainer: Trainer<'static>, frame: DataFrame) {
    fn gives<T>(_: impl Future<Output = T> + Send) {}
    gives::<Result<DataFrame, DataFusionError>>(arrowwood::sql(ctx, ""));
    gives::<Result<Model>>(trainer.train_in(ctx, frame));
}
