//! Running the statements.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser;

use super::parse::{IfTaken, Origin, Setting, Statement};
use super::share::apart;
use super::{Models, options, reports};
use crate::context::lock;
use crate::error::quoted;
use crate::{Model, Stats};

pub(super) async fn plan(ctx: &SessionContext, statement: parser::Statement) -> Result<DataFrame> {
    ctx.execute_logical_plan(ctx.state().statement_to_plan(statement).await?).await
}

impl Statement {
    /// A statement about models has taken effect when this returns.
    pub async fn run(self, ctx: &SessionContext, models: &Models) -> Result<DataFrame> {
        match self {
            Self::Other(statement) => return plan(ctx, *statement).await,
            Self::Show => return ctx.read_batch(reports::models(models)?),
            Self::Drop { name, if_exists } => {
                if models.remove(&name).is_none() && !if_exists {
                    models.get(&name)?;
                }
            }
            Self::Copy { name, path } => {
                let model = models.get(&name)?;
                apart(move || model.save(path)).await?;
            }
            Self::Create { name, if_taken: IfTaken::Keep, .. } if models.get(&name).is_ok() => {}
            Self::Create { name, if_taken, options, origin } => {
                let taken = || {
                    error!(Usage, "there is a model {} already; use `CREATE OR REPLACE MODEL`", quoted(&name))
                };
                if if_taken == IfTaken::Fail && models.get(&name).is_ok() {
                    return Err(taken().into());
                }
                let (model, stats) = create(ctx, models, options, origin).await?;
                let report = stats.map(|stats| reports::outcome(&model, &stats)).transpose()?;
                // Another statement may have taken the name meanwhile.
                let mut all = lock(&models.by_name);
                match if_taken {
                    IfTaken::Fail if all.contains_key(&name) => return Err(taken().into()),
                    IfTaken::Replace => _ = all.insert(name, Arc::new(model)),
                    _ => _ = all.entry(name).or_insert(Arc::new(model)),
                }
                if let Some(report) = report {
                    return ctx.read_batch(report);
                }
            }
        }
        Ok(DataFrame::new(ctx.state(), LogicalPlanBuilder::empty(false).build()?))
    }
}

async fn create(
    ctx: &SessionContext,
    models: &Models,
    options: Vec<(String, Setting)>,
    origin: Origin,
) -> Result<(Model, Option<Stats>)> {
    match origin {
        Origin::File(path) => Ok((apart(move || options::named(Model::load(path)?, options)).await?, None)),
        Origin::Query(query) => {
            let (trainer, frame) = (options::trainer(ctx, models, options).await?, plan(ctx, *query).await?);
            if let Some(cause) = trainer.needs_order().filter(|_| !is_ordered(frame.logical_plan())) {
                trainer.resources.warn(&format!(
                    "{cause} depends on the order of rows, which the query leaves open; for the same model on each run, add `ORDER BY`"
                ));
            }
            let (model, stats) = trainer.train_with_stats_in(ctx, frame).await?;
            Ok((model, Some(stats)))
        }
    }
}

fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => plan.inputs().into_iter().all(is_ordered),
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
