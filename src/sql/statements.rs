//! Running parsed statements.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;

use super::inputs::{check_not_among, files_of_plan, files_of_table};
use super::models::{PartitionKey, name_of};
use super::parse::{OnConflict, Origin, Setting, Statement};
use super::paths::{PathTables, path_of, used_tables};
use super::query::query_rows;
use super::repeatable::break_ties;
use super::share::run_on_thread;
use super::{Models, evaluate, options, partitioned, reports};
use crate::base::error::quoted;
use crate::ingest::files::address::is_remote;
use crate::{Model, Stats};

/// Plans one of DataFusion's statements, and records the files that it reads. A definition, such as `CREATE TABLE`, takes
/// effect at once.
pub(super) async fn plan(
    ctx: &SessionContext,
    models: &Models,
    mut statement: parser::Statement,
) -> Result<DataFrame> {
    evaluate::quote_queries(&mut statement);
    let paths = PathTables::register(ctx, models, used_tables(ctx, &statement)?).await?;
    let state = ctx.state();
    let describes_table = matches!(&statement, parser::Statement::Statement(inner)
        if matches!(**inner, ast::Statement::ExplainTable { .. } | ast::Statement::ShowColumns { .. }));
    let mut plan = state.statement_to_plan(statement).await?;
    if describes_table {
        // Such a plan looks its table up again when it runs, so it must run while the path is registered.
        return DataFrame::new(state, plan).cache().await;
    }
    drop(paths);
    let files = files_of_plan(&state, &plan).await?;
    let mut external_table = None;
    match &mut plan {
        LogicalPlan::Copy(copy) => {
            let output = path_of(&copy.output_url);
            let has_store = |url| state.runtime_env().object_store(url).is_ok();
            if is_remote(&output) && !ListingTableUrl::parse(&copy.output_url).is_ok_and(has_store) {
                Err(error!(
                    Usage,
                    "`COPY` cannot write rows to this address; select them, with the address as the output of `arrowwood sql`"
                ))?;
            }
            check_not_among(&output, &files)?;
            super::spreadsheet::escape_formulas(copy)?;
        }
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => {
            external_table = Some(table.name.clone())
        }
        // A model may later be trained on the table, so its rows must be the same on each run.
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
            table.input = break_ties((*table.input).clone())?.into();
        }
        _ => {}
    }
    models.inputs.add(files);
    let frame = ctx.execute_logical_plan(plan).await?;
    if let Some(name) = external_table {
        models.inputs.add(files_of_table(&state, &*ctx.table_provider(name).await?).await?);
    }
    Ok(frame)
}

impl Statement {
    /// Runs the statement. One about models has taken effect on return, whereas a query runs when its frame is read.
    pub async fn run(self, ctx: &SessionContext, models: &Models) -> Result<DataFrame> {
        match self {
            Self::Other(statement) => return plan(ctx, models, *statement).await,
            Self::Show => return ctx.read_batch(reports::models(models)?),
            Self::Drop { name, if_exists } => {
                if !models.has(&name) && !if_exists {
                    // The lookup fails with a message that suggests a similar name.
                    models.get(&name)?;
                }
                models.store(&name, Vec::new(), true)?;
            }
            Self::Copy { name, path } => {
                let model = models.get(&name)?;
                models.inputs.check_output(path.as_ref())?;
                run_on_thread(move || model.save(path)).await?;
            }
            Self::Create { name, on_conflict, options, origin } => {
                return create_model(ctx, models, name, on_conflict, options, origin).await;
            }
        }
        no_rows(ctx)
    }
}

/// The result of a statement that has nothing to show.
fn no_rows(ctx: &SessionContext) -> Result<DataFrame> {
    Ok(DataFrame::new(ctx.state(), LogicalPlanBuilder::empty(false).build()?))
}

/// Runs `CREATE MODEL`. The result holds the final metrics if a model was trained.
async fn create_model(
    ctx: &SessionContext,
    models: &Models,
    name: String,
    on_conflict: OnConflict,
    options: Vec<(String, Setting)>,
    origin: Origin,
) -> Result<DataFrame> {
    let conflict =
        || error!(Usage, "there is a model {} already; use `CREATE OR REPLACE MODEL`", quoted(&name));
    match on_conflict {
        OnConflict::Keep if models.has(&name) => return no_rows(ctx),
        OnConflict::Fail if models.has(&name) => return Err(conflict().into()),
        _ => {}
    }
    let made = load_or_train(ctx, models, options, origin).await?;
    let trained =
        made.iter().filter_map(|(key, model, stats)| Some((name_of(&name, key), model, stats.as_ref()?)));
    let is_partitioned = made.iter().any(|(key, ..)| !key.is_empty());
    let report = reports::final_metrics(trained, is_partitioned)?;

    // Another statement may have taken the name while this one trained.
    let (shelf, family) = (models.clone(), name.clone());
    let made = made.into_iter().map(|(key, model, _)| (key, model)).collect();
    let is_stored =
        run_on_thread(move || shelf.store(&family, made, on_conflict == OnConflict::Replace)).await?;
    if !is_stored && on_conflict == OnConflict::Fail {
        return Err(conflict().into());
    }
    match report {
        Some(report) => ctx.read_batch(report),
        None => no_rows(ctx),
    }
}

async fn load_or_train(
    ctx: &SessionContext,
    models: &Models,
    options: Vec<(String, Setting)>,
    origin: Origin,
) -> Result<Vec<(PartitionKey, Model, Option<Stats>)>> {
    match origin {
        Origin::File(path) => {
            let model =
                run_on_thread(move || options::apply_to_loaded_model(Model::load(path)?, options)).await?;
            Ok(vec![(Vec::new(), model, None)])
        }
        Origin::Partitions(columns, query) => {
            let (trainer, _) = options::trainer(ctx, models, options).await?;
            let trained =
                partitioned::train(ctx, trainer, query_rows(ctx, models, *query).await?.source, columns)
                    .await?;
            Ok(trained.into_iter().map(|(key, model, stats)| (key, model, Some(stats))).collect())
        }
        Origin::Query(query) => {
            let (trainer, evaluated) = options::trainer(ctx, models, options).await?;
            let rows = query_rows(ctx, models, *query).await?;
            for files in &evaluated {
                rows.check_held_out(files)?;
            }
            let (model, stats) = trainer.train_with_stats_in(ctx, rows.source).await?;
            Ok(vec![(Vec::new(), model, Some(stats))])
        }
    }
}
