//! The rows that `CREATE MODEL` trains or evaluates on, with the files that they come from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser;
use datafusion::sql::sqlparser::ast;

use super::inputs::files_of_plan;
use super::paths::PathTables;
use super::statements::plan;
use super::{Models, source};
use crate::Source;
use crate::ingest::FileId;

/// The rows of a query, a table or a path.
pub(super) struct QueryRows {
    pub source: Source,
    /// The files and addresses that the rows come from.
    pub files: Vec<PathBuf>,
    /// Whether the query is certain to give every row of those files.
    has_all_rows: bool,
}

impl QueryRows {
    async fn new(
        ctx: &SessionContext,
        frame: DataFrame,
        source: impl FnOnce(DataFrame) -> Source,
    ) -> Result<Self> {
        let plan = frame.logical_plan();
        let files = files_of_plan(&ctx.state(), plan).await?;
        let may_omit_rows = plan.exists(|node| {
            use LogicalPlan::*;
            Ok(!matches!(node, TableScan(_) | Projection(_) | SubqueryAlias(_) | Sort(_) | Union(_)))
        })?;
        Ok(Self { source: source(frame), files, has_all_rows: !may_omit_rows })
    }

    /// Refuses to train on these rows if they include every row of a file of the evaluation set. Evaluating on exactly
    /// the training files is allowed, since that is plainly deliberate.
    pub fn check_held_out(&self, evaluated: &[PathBuf]) -> crate::Result<()> {
        let ids =
            |files: &[PathBuf]| BTreeSet::from_iter(files.iter().filter_map(|file| FileId::of_path(file)));
        let trained = ids(&self.files);
        match evaluated.iter().find(|file| FileId::of_path(file).is_some_and(|id| trained.contains(&id))) {
            Some(file) if self.has_all_rows && ids(evaluated) != trained => {
                Err(crate::train::not_held_out(file.display()))
            }
            _ => Ok(()),
        }
    }
}

/// Plans a query, whose rows are read when training starts.
pub(super) async fn query_rows(
    ctx: &SessionContext,
    models: &Models,
    query: parser::Statement,
) -> Result<QueryRows> {
    let selects_all_columns = selects_all_columns(&query);
    let frame = plan(ctx, models, query).await?;
    QueryRows::new(ctx, frame, |frame| source::from_frame(frame, selects_all_columns)).await
}

/// The rows of a table or a path.
pub(super) async fn named_rows(ctx: &SessionContext, models: &Models, name: &str) -> Result<QueryRows> {
    // The dots in a path must not be read as those between a catalog, a schema and a table.
    let is_path = name.contains(['/', '*']) || Path::new(name).exists();
    let name = if is_path { TableReference::bare(name) } else { name.into() };
    let _paths = PathTables::register(ctx, models, vec![name.clone()]).await?;
    let rows = QueryRows::new(ctx, ctx.table(name).await?, Source::from).await?;
    models.inputs.add(rows.files.clone());
    Ok(rows)
}

/// Whether a query is `SELECT *` from tables, and so has not chosen its columns by name.
fn selects_all_columns(query: &parser::Statement) -> bool {
    let parser::Statement::Statement(statement) = query else { return false };
    let ast::Statement::Query(query) = &**statement else { return false };
    let Some(select) = query.body.as_select().filter(|_| query.with.is_none()) else { return false };
    let is_wildcard =
        |item| matches!(item, &ast::SelectItem::Wildcard(_) | &ast::SelectItem::QualifiedWildcard(..));
    select.projection.iter().any(is_wildcard)
        && select.from.iter().all(|from| matches!(from.relation, ast::TableFactor::Table { .. }))
}
