//! The scoring functions, such as `predict`.
//!
//! A call is bound to its model while the query is planned. The bound call takes only the columns that the trees split on,
//! so DataFusion reads no others.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, FixedSizeListArray, Int32Array, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawScalarExpr};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::prelude::{Expr, lit};

use super::binding::{self, BoundArgument, Candidate};
use super::{Models, literal, partitioned};
use crate::base::error::quoted;
use crate::ingest::columns::nested;
use crate::model::predict::output_suffixes;
use crate::runtime::Resources;
use crate::{Model, PredictionKind, Predictor};

/// The name of each function, and what it predicts.
const FUNCTIONS: [(&str, PredictionKind); 6] = [
    ("predict", PredictionKind::Value),
    ("predict_margin", PredictionKind::Margin),
    ("predict_class", PredictionKind::Class),
    ("predict_leaf", PredictionKind::Leaf),
    ("predict_contribs", PredictionKind::Contribs),
    ("predict_reasons", PredictionKind::Reasons),
];

/// The placeholders to register, which make the functions' names known to DataFusion.
pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    FUNCTIONS.into_iter().map(|(name, _)| Arc::new(ScoringFunction::new(name, None).into()))
}

/// An expression that scores the rows of a data frame that has this schema, as the SQL functions do.
/// [`Trainer::train_in`](crate::Trainer::train_in) has an example.
pub fn predict(model: impl Into<Arc<Model>>, kind: PredictionKind, schema: &DFSchema) -> Result<Expr> {
    let (name, _) = FUNCTIONS.into_iter().find(|(_, predicts)| *predicts == kind).ok_or_else(|| {
        error!(Usage, "interactions are too many for a column; use `Predictor`, or predict contributions")
    })?;
    let scorer = Scorer { model: model.into(), kind, top: None, resources: Resources::default() };
    Ok(scorer.bind(name, "model", name.into(), &Candidate::from_wildcard(schema, None))?)
}

/// Replaces each call of a placeholder with a call that is bound to one of these models.
#[derive(Debug)]
pub(super) struct Planner(pub Models);

impl ExprPlanner for Planner {
    fn plan_scalar(&self, call: RawScalarExpr, schema: &DFSchema) -> Result<PlannerResult<RawScalarExpr>> {
        let is_ours = call.func.inner().downcast_ref::<ScoringFunction>().is_some();
        let Some((function, kind)) =
            FUNCTIONS.into_iter().find(|(name, _)| is_ours && *name == call.func.name())
        else {
            return Ok(PlannerResult::Original(call));
        };
        let name = literal(call.args.first(), function, "a model's name")?;
        let (top, arguments) = match &call.args[1..] {
            [Expr::Literal(ScalarValue::Int64(Some(top)), _), rest @ ..]
                if kind == PredictionKind::Reasons =>
            {
                (Some(usize::try_from(*top).unwrap_or(0)), rest)
            }
            all => (None, all),
        };
        if arguments.is_empty() {
            Err(error!(
                Usage,
                "`{function}` has no columns to score; give them after the name, as in `t.*`"
            ))?;
        }
        let candidates = Candidate::from_arguments(arguments, schema)?;
        let written: Vec<String> =
            call.args[1..].iter().map(|argument| argument.human_display().to_string()).collect();
        let title = format!("{function}({name}, {})", written.join(", "));
        let partitions = self.0.partitions(name)?;
        let is_key = |candidate: &&Candidate| {
            partitions.iter().take(1).flat_map(|(key, _)| key).any(|(it, _)| it == candidate.name())
        };
        let features = Vec::from_iter(candidates.iter().filter(|candidate| !is_key(candidate)).cloned());
        let bind = |model, name: &str| {
            let scorer = Scorer { model, kind, top, resources: self.0.resources.clone() };
            scorer.bind(function, name, title.clone(), &features)
        };
        let bound = if partitions.is_empty() {
            bind(self.0.get(name)?, name)
        } else if partitions.windows(2).any(|pair| {
            let [first, second] = [0, 1].map(|index| (pair[index].1.objective(), pair[index].1.classes()));
            first != second && kind != PredictionKind::Class
        }) {
            Err(error!(
                Usage,
                "the models of the partitions have different classes or objectives, so their numbers would mean different things; use `predict_class`, or one model by its full name"
            ))
        } else {
            let calls = partitions.into_iter().map(|(key, model)| Ok((key, bind(model, name)?)));
            calls
                .collect::<crate::Result<_>>()
                .and_then(|calls| partitioned::route(title.clone(), calls, &candidates))
        };
        let bound =
            bound.map_err(|error| error.at(format_args!("`{function}` with the model {}", quoted(name))))?;
        Ok(PlannerResult::Planned(bound))
    }
}

/// A model, and what to predict with it.
struct Scorer {
    model: Arc<Model>,
    kind: PredictionKind,
    /// The number of reasons, if the call gives one.
    top: Option<usize>,
    resources: Resources,
}

impl Scorer {
    /// Makes the expression that calls `function` on the chosen candidates. Its result is named `title`.
    fn bind(
        self,
        function: &'static str,
        model_name: &str,
        title: String,
        candidates: &[Candidate],
    ) -> crate::Result<Expr> {
        let (arguments, exprs): (Vec<_>, Vec<Expr>) =
            binding::bind(&self.model, candidates)?.into_iter().unzip();
        let result_type = self.result_type()?;
        let function =
            ScoringFunction::new(function, Some(BoundCall { scorer: self, title, arguments, result_type }));
        Ok(ScalarUDF::from(function).call([lit(model_name)].into_iter().chain(exprs).collect()))
    }

    fn predictor(&self) -> Predictor<'_> {
        let mut predictor = Predictor::new(&self.model).kind(self.kind);
        predictor.resources = self.resources.clone();
        self.top.into_iter().fold(predictor, Predictor::top)
    }

    /// The type of the one column that holds a whole prediction.
    ///
    /// Leaves are a list with an item for each tree. Contributions are a struct with a field for each feature. A model
    /// with several outputs gives a struct with a field for each output.
    fn result_type(&self) -> crate::Result<DataType> {
        let fields = self.predictor().fields()?;
        let value_type = fields[0].data_type().clone();
        let output_type = match self.kind {
            PredictionKind::Leaf => {
                return Ok(DataType::new_fixed_size_list(value_type, fields.len() as i32, false));
            }
            PredictionKind::Reasons => return Ok(DataType::Struct(fields.into())),
            PredictionKind::Contribs => struct_of(contribution_names(&self.model), &value_type),
            _ if fields.len() == 1 => return Ok(value_type),
            _ => value_type,
        };
        Ok(match &output_suffixes(&self.model)[..] {
            [_] => output_type,
            // A suffix is a separator followed by the output's name.
            outputs => struct_of(outputs.iter().map(|suffix| suffix[1..].into()).collect(), &output_type),
        })
    }
}

fn struct_of(names: Vec<String>, field_type: &DataType) -> DataType {
    DataType::Struct(names.into_iter().map(|name| Field::new(name, field_type.clone(), false)).collect())
}

/// The features' names and then `bias`, which gains underscores until no feature has its name.
fn contribution_names(model: &Model) -> Vec<String> {
    let mut names: Vec<String> = model.feature_names().map(Into::into).collect();
    let mut bias = String::from("bias");
    while names.contains(&bias) {
        bias.push('_');
    }
    names.push(bias);
    names
}

/// Nests the flat columns of a prediction into one column of the call's result type.
fn nest(columns: &[ArrayRef], data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::Struct(fields) => {
            let groups = columns.chunks(columns.len() / fields.len()).zip(fields);
            let children =
                groups.map(|(group, field)| nest(group, field.data_type())).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, None)?)
        }
        DataType::FixedSizeList(item, length) => {
            let trees: Vec<_> =
                columns.iter().map(|column| column.as_primitive::<Int32Type>().values()).collect();
            let leaves = (0..columns[0].len()).flat_map(|row| trees.iter().map(move |tree| tree[row]));
            Arc::new(FixedSizeListArray::try_new(
                item.clone(),
                *length,
                Arc::new(Int32Array::from_iter_values(leaves)),
                None,
            )?)
        }
        _ => columns[0].clone(),
    })
}

/// A call whose model and arguments are known.
struct BoundCall {
    scorer: Scorer,
    /// The name of the result's column.
    title: String,
    /// The arguments after the model's name.
    arguments: Vec<BoundArgument>,
    result_type: DataType,
}

impl BoundCall {
    /// Flattens the arguments' values into one batch with a column for each feature that the trees use.
    fn feature_batch(&self, values: ScalarFunctionArgs) -> Result<RecordBatch> {
        let ScalarFunctionArgs { args, arg_fields, number_rows, .. } = values;
        let model = &self.scorer.model;
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        // The first value is the model's name.
        let values = args.into_iter().zip(arg_fields).skip(1);
        for (BoundArgument { name, features }, (value, field)) in self.arguments.iter().zip(values) {
            let array = value.into_array(number_rows)?;
            let field =
                Field::new(name, array.data_type().clone(), true).with_metadata(field.metadata().clone());
            let whole = RecordBatch::try_new(Schema::new(vec![field]).into(), vec![array])?;
            model.check_lists(nested::LongerList::in_batch(&whole, model.feature_names())?)?;
            let flat = nested::flatten_and_require(
                &whole,
                features.iter().map(String::as_str),
                model.feature_names(),
            )?;
            let wanted: foldhash::HashSet<&String> = features.iter().collect();
            for (field, array) in flat.schema_ref().fields().iter().zip(flat.columns()) {
                if wanted.contains(field.name()) {
                    fields.push(field.clone());
                    arrays.push(array.clone());
                }
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(number_rows));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?)
    }
}

/// A scoring function as DataFusion sees it. The registered functions are unbound placeholders, which [`Planner`] replaces.
struct ScoringFunction {
    name: &'static str,
    signature: Signature,
    bound: Option<BoundCall>,
}

impl ScoringFunction {
    fn new(name: &'static str, bound: Option<BoundCall>) -> Self {
        Self { name, signature: Signature::variadic_any(Volatility::Immutable), bound }
    }

    fn bound(&self) -> Result<&BoundCall> {
        let advice = "outside SQL, make the expression with `arrowwood::sql::predict`";
        Ok(self.bound.as_ref().ok_or_else(|| error!(Usage, "`{}` has no model; {advice}", self.name))?)
    }

    fn identity(&self) -> (&str, Option<CallIdentity<'_>>) {
        let call = self.bound.as_ref().map(|call| CallIdentity {
            model: Arc::as_ptr(&call.scorer.model),
            title: &call.title,
            arguments: &call.arguments,
        });
        (self.name, call)
    }
}

/// What tells two calls of one function apart. DataFusion evaluates equal calls only once.
#[derive(PartialEq, Hash)]
struct CallIdentity<'a> {
    model: *const Model,
    title: &'a str,
    arguments: &'a [BoundArgument],
}

impl std::fmt::Debug for ScoringFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for ScoringFunction {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for ScoringFunction {}

impl Hash for ScoringFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for ScoringFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn schema_name(&self, _arguments: &[Expr]) -> Result<String> {
        Ok(self.bound()?.title.clone())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.bound()?.result_type.clone())
    }

    fn invoke_with_args(&self, values: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let call = self.bound()?;
        let features = call.feature_batch(values)?;
        let prediction = call.scorer.predictor().predict_part(&features)?;
        Ok(nest(prediction.columns(), &call.result_type)?.into())
    }
}
