//! Training inside a DataFusion session, for a caller that awaits it.

use datafusion::prelude::SessionContext;

use super::share::run_in_pool;
use crate::{Model, Result, Source, Stats, Trainer};

impl Trainer<'static> {
    /// Trains on threads of its own, under the memory pool and the disk manager of `ctx`. The source, like those of
    /// [`Self::eval`], may be a `DataFrame` or a `SendableRecordBatchStream`.
    ///
    /// The job reserves [`Self::memory`] from the pool, or by default half of what the pool has free. Dropping the future
    /// stops the job, which then frees its memory and its spill files.
    ///
    /// ```
    /// use arrowwood::{Params, PredictionKind, Trainer};
    /// use datafusion::prelude::*;
    ///
    /// # tokio::runtime::Runtime::new()?.block_on(async {
    /// let ctx = SessionContext::new();
    /// let flights = ctx.read_parquet("examples/flights.parquet", Default::default()).await?;
    /// let model = Trainer::new(Params::new()).label("late").rounds(3).train_in(&ctx, flights.clone()).await?;
    /// let chance = arrowwood::sql::predict(model, PredictionKind::Value, flights.schema())?;
    /// flights.with_column("chance", chance)?.show_limit(3).await
    /// # })?;
    /// # Ok::<(), datafusion::error::DataFusionError>(())
    /// ```
    pub async fn train_in(self, ctx: &SessionContext, source: impl Into<Source>) -> Result<Model> {
        self.train_with_stats_in(ctx, source).await.map(|(model, _)| model)
    }

    /// Trains as [`Self::train_in`] does, and also returns facts about the run.
    pub async fn train_with_stats_in(
        mut self,
        ctx: &SessionContext,
        source: impl Into<Source>,
    ) -> Result<(Model, Stats)> {
        let (source, resources) = (source.into(), std::mem::take(&mut self.resources));
        run_in_pool(ctx, "training", resources, |resources| {
            self.resources(resources).train_with_stats(source)
        })
        .await
    }
}
