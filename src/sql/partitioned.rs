//! A model for each partition of a query's rows: training them, and scoring each row with its own.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::{Array, UInt32Array, new_null_array};
use arrow_schema::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::prelude::{Expr, SessionContext};
use foldhash::HashMap;

use super::binding::{Candidate, column_named};
use super::models::{MAX_KEYS, PartitionKey, name_of};
use super::share::run_in_pool;
use crate::base::error::{internal, quoted};
use crate::ingest::{GroupKey, rows_by_key};
use crate::{Model, Source, Stats, Trainer};

/// Runs the query once, and trains on each partition in turn. The spooled rows and the jobs share one budget.
pub(super) async fn train(
    ctx: &SessionContext,
    mut trainer: Trainer<'static>,
    rows: Source,
    columns: Vec<String>,
) -> crate::Result<Vec<(PartitionKey, Model, Stats)>> {
    if columns.len() > MAX_KEYS {
        bail!(Usage, "`PARTITION BY` takes at most {MAX_KEYS} columns; join some into one");
    }
    let resources = std::mem::take(&mut trainer.resources);
    run_in_pool(ctx, "training", resources, move |resources| {
        let key_of =
            |values: &GroupKey| PartitionKey::from_iter(columns.iter().cloned().zip(values.iter().cloned()));
        let place = |values: &GroupKey| {
            format!("in the partition {}", quoted(name_of("", &key_of(values)).trim_start_matches('/')))
        };
        let trained = trainer.resources(resources).train_each(rows, &columns, place)?;
        Ok(trained.into_iter().map(|(values, model, stats)| (key_of(&values), model, stats)).collect())
    })
    .await
}

/// Makes an expression that gives each row the result of its partition's call, or null if there is none.
pub(super) fn route(
    title: String,
    calls: Vec<(PartitionKey, Expr)>,
    candidates: &[Candidate],
) -> crate::Result<Expr> {
    let columns = Vec::from_iter(calls[0].0.iter().map(|(column, _)| column.clone()));
    let mut arguments =
        columns.iter().map(|name| column_named(name, candidates)).collect::<crate::Result<Vec<_>>>()?;
    let mut positions = HashMap::default();
    let (mut members, mut result_type) = (HashMap::default(), None);
    for (key, call) in calls {
        let Expr::ScalarFunction(call) = call else { return Err(internal("a bound call is no function")) };
        let own_type = call.func.return_type(&[]).map_err(|cause| super::from_datafusion(&cause))?;
        if !key.iter().map(|(column, _)| column).eq(&columns)
            || *result_type.get_or_insert(own_type.clone()) != own_type
        {
            bail!(
                Usage,
                "the models of the partitions have different outputs or keys; score with one of them, by its full name"
            );
        }
        let position_of = |argument: Expr| {
            *positions.entry(argument.clone()).or_insert_with(|| {
                arguments.push(argument);
                arguments.len() - 1
            })
        };
        let member =
            Member { arguments: call.args.into_iter().map(position_of).collect(), function: call.func };
        members.insert(key.into_iter().map(|(_, value)| value).collect(), member);
    }
    let (signature, result_type) =
        (Signature::variadic_any(Volatility::Immutable), result_type.unwrap_or(DataType::Null));
    Ok(ScalarUDF::from(Router { title, signature, key_count: columns.len(), members, result_type })
        .call(arguments))
}

/// A call whose first arguments are the keys of a partition.
#[derive(Debug, PartialEq, Eq)]
struct Router {
    title: String,
    signature: Signature,
    key_count: usize,
    members: HashMap<GroupKey, Member>,
    result_type: DataType,
}

/// The function of one partition, and the positions of its arguments among the router's.
#[derive(Debug, PartialEq, Eq)]
struct Member {
    function: Arc<ScalarUDF>,
    arguments: Vec<usize>,
}

impl Hash for Router {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.title.hash(state);
    }
}

impl ScalarUDFImpl for Router {
    fn name(&self) -> &str {
        "predict_by_partition"
    }

    fn schema_name(&self, _arguments: &[Expr]) -> Result<String> {
        Ok(self.title.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.result_type.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values =
            call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let mut results = vec![new_null_array(&self.result_type, 1)];
        let mut origins = vec![(0, 0); call.number_rows];
        for (key, rows) in rows_by_key(&values[..self.key_count])? {
            let Some(Member { function, arguments }) = self.members.get(&key) else { continue };
            rows.iter()
                .enumerate()
                .for_each(|(position, &row)| origins[row as usize] = (results.len(), position));
            let rows = UInt32Array::from(rows);
            let taken = arguments
                .iter()
                .map(|&index| Ok(arrow_select::take::take(&values[index], &rows, None)?.into()));
            let result = function.invoke_with_args(ScalarFunctionArgs {
                args: taken.collect::<Result<_>>()?,
                arg_fields: arguments.iter().map(|&index| call.arg_fields[index].clone()).collect(),
                number_rows: rows.len(),
                return_field: call.return_field.clone(),
                config_options: call.config_options.clone(),
            });
            results.push(result?.into_array(rows.len())?);
        }
        Ok(arrow_select::interleave::interleave(
            &Vec::from_iter(results.iter().map(|it| &**it as &dyn Array)),
            &origins,
        )?
        .into())
    }
}
