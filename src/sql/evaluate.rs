//! The table function `model_evaluate`, which measures a model on a query as `arrowwood eval` does on files.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{Expr, SessionContext};
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, TableFactor, VisitMut, VisitorMut,
};

use super::parse::parse_query;
use super::query::{named_rows, query_rows};
use super::reports::measurements;
use super::share::run_in_pool;
use super::{Models, literal};
use crate::base::error::internal;
use crate::runtime::Resources;
use crate::{Evaluator, Model};

pub(super) const NAME: &str = "model_evaluate";

#[derive(Debug)]
pub(super) struct Evaluate(pub Models);

impl TableFunctionImpl for Evaluate {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let model = self.0.get(literal(args.exprs().first(), NAME, "a model's name")?)?;
        let texts = args.exprs()[1..].iter().map(|expr| Some(expr.as_literal()?.try_as_str()??.to_owned()));
        let mut texts = texts.collect::<Option<Vec<_>>>().filter(|texts| !texts.is_empty()).ok_or_else(|| {
            error!(Usage, "`{NAME}` takes a model, a table or a query, and any metrics, as in `{NAME}('m', 'rows', 'auc')`")
        })?;
        let schema = measurements(&[])?.schema();
        Ok(Arc::new(Evaluation {
            models: self.0.clone(),
            model,
            rows: texts.remove(0),
            metrics: texts,
            schema,
        }))
    }
}

/// One call, whose rows are read when its query's plan is made physical.
#[derive(Debug)]
struct Evaluation {
    models: Models,
    model: Arc<Model>,
    /// A table's name, a path or a query.
    rows: String,
    metrics: Vec<String>,
    schema: SchemaRef,
}

impl Evaluation {
    async fn run(&self, ctx: &SessionContext) -> Result<RecordBatch> {
        let first_word = self
            .rows
            .trim_start()
            .split(|it: char| it.is_whitespace() || it == '*')
            .next()
            .unwrap_or_default();
        let is_query = first_word.starts_with('(')
            || ["SELECT", "WITH", "FROM", "VALUES"].contains(&&*first_word.to_uppercase());
        let rows = match is_query {
            true => query_rows(ctx, &self.models, parse_query(ctx, &self.rows)?).await?,
            false => named_rows(ctx, &self.models, &self.rows).await?,
        };
        let (model, metrics) = (self.model.clone(), self.metrics.clone());
        let measure = move |resources| {
            metrics
                .into_iter()
                .fold(Evaluator::new(&model).resources(resources), Evaluator::metric)
                .run(rows.source)
        };
        let resources = Resources { memory: None, ..self.models.resources.clone() };
        measurements(&run_in_pool(ctx, "an evaluation", resources, measure).await?)
    }
}

#[async_trait]
impl TableProvider for Evaluation {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let state = session
            .as_any()
            .downcast_ref::<SessionState>()
            .ok_or_else(|| internal("a session has no state"))?;
        let rows = self.run(&SessionContext::new_with_state(state.clone())).await?;
        MemTable::try_new(self.schema.clone(), vec![vec![rows]])?
            .scan(session, projection, filters, limit)
            .await
    }
}

/// Turns each query that is an argument of the function into its text. DataFusion would take it for a single value.
pub(super) fn quote_queries(statement: &mut Statement) {
    let _ = match statement {
        Statement::Statement(inner) => inner.visit(&mut QueryQuoter::default()),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(&mut QueryQuoter::default())
        }
        Statement::Explain(explain) => return quote_queries(&mut explain.statement),
        _ => return,
    };
}

/// The text of a query also gets the `WITH` clauses that it can see.
#[derive(Default)]
struct QueryQuoter {
    /// The clause of each query around the present place, from the outermost on.
    clauses: Vec<Option<ast::With>>,
}

impl QueryQuoter {
    fn has_table(&self, name: &str) -> bool {
        let mut tables = self.clauses.iter().flatten().flat_map(|with| &with.cte_tables);
        tables.any(|table| table.alias.name.value.eq_ignore_ascii_case(name))
    }
}

impl VisitorMut for QueryQuoter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        // Each table of a clause sees only those before it.
        let mut earlier = query.with.clone().map(|with| ast::With { cte_tables: Vec::new(), ..with });
        for table in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            self.clauses.push(earlier.clone().filter(|with| !with.cte_tables.is_empty()));
            table.query.visit(self)?;
            self.clauses.pop();
            earlier.iter_mut().for_each(|with| with.cte_tables.push(table.clone()));
        }
        self.clauses.push(earlier);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<()> {
        self.clauses.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: Some(arguments), .. } = table
            && name.to_string() == NAME
            && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))) = arguments.args.get_mut(1)
        {
            let query = match argument {
                ast::Expr::Subquery(query) => query.to_string(),
                ast::Expr::Identifier(name) if self.has_table(&name.value) => format!("SELECT * FROM {name}"),
                ast::Expr::Value(ast::ValueWithSpan {
                    value: ast::Value::SingleQuotedString(name), ..
                }) if self.has_table(name) => {
                    format!("SELECT * FROM {name}")
                }
                _ => return ControlFlow::Continue(()),
            };
            let clauses = self.clauses.iter().flatten().rev();
            let text = clauses.fold(query, |inner, with| format!("{with} SELECT * FROM ({inner})"));
            *argument = ast::Expr::value(ast::Value::SingleQuotedString(text));
        }
        ControlFlow::Continue(())
    }
}
