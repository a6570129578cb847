//! Matching the arguments of a call such as `predict` to a model's features by name, while the query is planned.
//!
//! Each argument is expanded into named candidates: a wildcard into its columns, and a struct into its fields. [`bind`]
//! then picks the candidate that supplies each feature.

use std::collections::BTreeMap;

use arrow_schema::{DataType, Field};
use datafusion::common::{DFSchema, TableReference};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::ExprSchemable;
use datafusion::prelude::Expr;
use foldhash::HashMap;

use crate::Model;
use crate::base::clock::Clock;
use crate::base::error::{quoted, suggestion};
use crate::base::feature::FeatureKind;
use crate::ingest::columns::nested;
use crate::ingest::{ColumnHint, Kind, ListLengths};

/// A named expression that could supply a feature.
#[derive(Clone)]
pub(super) struct Candidate {
    field: Field,
    expr: Expr,
    /// Whether the query writes the value out. Such a candidate overrides one that comes from a wildcard.
    is_explicit: bool,
}

impl Candidate {
    pub fn name(&self) -> &str {
        self.field.name()
    }

    fn explicit(name: &str, expr: &Expr, schema: &DFSchema) -> Result<Self> {
        let (_, field) = expr.to_field(schema)?;
        Ok(Self {
            // The whole field is kept, because its metadata identifies an extension type.
            field: (*field).clone().with_name(name),
            expr: expr.clone(),
            is_explicit: true,
        })
    }

    /// The candidates of a wildcard: the columns of `table`, or of every table if that is `None`.
    pub fn from_wildcard(schema: &DFSchema, table: Option<&TableReference>) -> Vec<Self> {
        schema
            .iter()
            .filter(|(owner, _)| {
                table.is_none_or(|table| owner.is_some_and(|owner| table.resolved_eq(owner)))
            })
            .map(|(owner, field)| Self {
                field: (**field).clone(),
                expr: (owner, field).into(),
                is_explicit: false,
            })
            .collect()
    }

    /// The candidates of a call's arguments.
    pub fn from_arguments(arguments: &[Expr], schema: &DFSchema) -> Result<Vec<Self>> {
        let mut candidates = Vec::new();
        for argument in arguments {
            candidates.extend(Self::from_argument(argument, arguments.len() == 1, schema)?);
        }
        Ok(candidates)
    }

    /// The candidates of one argument. A struct column also stands for its fields if it is the only argument.
    fn from_argument(argument: &Expr, is_only_argument: bool, schema: &DFSchema) -> Result<Vec<Self>> {
        match argument {
            #[expect(deprecated, reason = "DataFusion still plans `f.*` in a call as this")]
            Expr::Wildcard { qualifier, .. } => return Ok(Self::from_wildcard(schema, qualifier.as_ref())),
            Expr::ScalarFunction(call) if call.name() == "struct" => {
                let mut candidates = Vec::new();
                for part in &call.args {
                    candidates.extend(Self::from_argument(part, false, schema)?);
                }
                return Ok(candidates);
            }
            Expr::ScalarFunction(call) if call.name() == "named_struct" && call.args.len() % 2 == 0 => {
                let candidate = |pair: &[Expr]| {
                    Self::explicit(super::literal(pair.first(), "named_struct", "a name")?, &pair[1], schema)
                };
                return call.args.chunks(2).map(candidate).collect();
            }
            _ => {}
        }
        match (argument, argument.get_type(schema)?) {
            (Expr::Column(column), DataType::Struct(_)) if !is_only_argument => {
                Ok(vec![Self::explicit(&column.name, argument, schema)?])
            }
            (_, DataType::Struct(fields)) => {
                let part = |field: &Field| {
                    Self::explicit(field.name(), &get_field(argument.clone(), &**field.name()), schema)
                };
                let whole =
                    argument.try_as_col().map(|column| Self::explicit(&column.name, argument, schema));
                fields.iter().map(|field| part(field)).chain(whole).collect()
            }
            (Expr::Column(column), _) => Ok(vec![Self::explicit(&column.name, argument, schema)?]),
            (other, _) => Err(error!(
                Usage,
                "the argument {} has no name to match a feature by; write it as {{'name': value}}",
                quoted(&other.schema_name().to_string())
            )
            .into()),
        }
    }
}

/// An argument of a bound call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct BoundArgument {
    pub name: String,
    /// The features that the argument supplies: itself, or some parts of a struct or list.
    pub features: Vec<String>,
}

/// Chooses the arguments that scoring needs, with their expressions.
///
/// Every feature of the model must have a candidate. Only those that some tree splits on are chosen, so that the query
/// reads no other columns.
pub(super) fn bind(model: &Model, candidates: &[Candidate]) -> crate::Result<Vec<(BoundArgument, Expr)>> {
    // A query's schema does not give the lengths of its lists, so each batch is checked when it is scored.
    let mut lengths = ListLengths::default();
    lengths.require_parts(candidates.iter().map(|candidate| &candidate.field), model.feature_names());
    check_overrides(model, candidates, &lengths)?;
    let columns = FlatColumns::new(candidates, &lengths);

    let mut features_by_candidate = BTreeMap::<usize, Vec<String>>::new();
    for name in model.base_margin_columns() {
        features_by_candidate.entry(columns.find(name)?.candidate).or_default().push(name.clone());
    }
    for (index, feature) in model.features.iter().enumerate() {
        if model.forest().used_features.binary_search(&index).is_ok() {
            let column = columns.find(&feature.name)?;
            check_type(&feature.kind, &column.field)?;
            ColumnHint::check_notation(&column.field, feature, model.text_record())?;
            features_by_candidate.entry(column.candidate).or_default().push(feature.name.clone());
        } else {
            // An unused feature must be present, but may be ambiguous.
            columns.all_named(&feature.name)?;
        }
    }

    let mut arguments = Vec::new();
    for (index, features) in features_by_candidate {
        let Candidate { field, expr, .. } = &candidates[index];
        arguments.push((BoundArgument { name: field.name().clone(), features }, expr.clone()));
    }
    // `ORDER BY` expands a wildcard in another order than `SELECT` does, and the two calls must be equal.
    arguments.sort_by(|(one, _), (other, _)| one.features.cmp(&other.features));
    Ok(arguments)
}

/// The expression of the column `name`, which is not a feature.
pub(super) fn column_named(name: &str, candidates: &[Candidate]) -> crate::Result<Expr> {
    let index = FlatColumns::new(candidates, &ListLengths::default()).find(name)?.candidate;
    Ok(candidates[index].expr.clone())
}

/// The columns that the candidates have once their structs and lists are flattened, as training flattens them.
struct FlatColumns<'a> {
    candidates: &'a [Candidate],
    by_name: HashMap<String, Vec<FlatColumn>>,
}

struct FlatColumn {
    /// The index of the candidate that the column comes from.
    candidate: usize,
    field: Field,
}

impl<'a> FlatColumns<'a> {
    fn new(candidates: &'a [Candidate], lengths: &ListLengths) -> Self {
        let mut by_name: HashMap<String, Vec<FlatColumn>> = HashMap::default();
        for (index, candidate) in candidates.iter().enumerate() {
            for field in nested::plain_fields(&candidate.field, lengths) {
                by_name.entry(field.name().clone()).or_default().push(FlatColumn { candidate: index, field });
            }
        }
        Self { candidates, by_name }
    }

    /// The columns that have this name. Fails if there is none.
    fn all_named(&self, name: &str) -> crate::Result<&[FlatColumn]> {
        let Some(columns) = self.by_name.get(name) else {
            let advice = suggestion(name, self.candidates.iter().map(|candidate| &**candidate.field.name()));
            bail!(
                Usage,
                "the model needs the column {}, which is not among the arguments; {advice}",
                quoted(name)
            );
        };
        Ok(columns)
    }

    /// The one column that a name means. Explicit candidates win over those of a wildcard.
    fn find(&self, name: &str) -> crate::Result<&FlatColumn> {
        let candidate = |column: &FlatColumn| &self.candidates[column.candidate];
        let mut columns = Vec::from_iter(self.all_named(name)?);
        if columns.iter().any(|column| candidate(column).is_explicit) {
            columns.retain(|column| candidate(column).is_explicit);
        }
        if let [one, other, ..] = columns[..]
            && candidate(one).expr != candidate(other).expr
        {
            let [one, other] = [one, other].map(|column| candidate(column).expr.schema_name().to_string());
            bail!(
                Usage,
                "the feature {} could be {} or {}; after any wildcards, write out only the one that is meant",
                quoted(name),
                quoted(&one),
                quoted(&other)
            );
        }
        Ok(columns[0])
    }
}

/// Refuses an explicit argument that overrides no feature. Beside a wildcard, a misspelt name would otherwise change
/// nothing and go unnoticed.
fn check_overrides(model: &Model, candidates: &[Candidate], lengths: &ListLengths) -> crate::Result<()> {
    if candidates.iter().all(|candidate| candidate.is_explicit) {
        return Ok(());
    }
    let known =
        Vec::from_iter(model.feature_names().chain(model.base_margin_columns().iter().map(String::as_str)));
    for candidate in candidates.iter().filter(|candidate| candidate.is_explicit) {
        if !nested::plain_fields(&candidate.field, lengths)
            .iter()
            .any(|field| known.contains(&&**field.name()))
        {
            let name = candidate.field.name();
            bail!(Usage, "{} is not a feature; {}", quoted(name), suggestion(name, known));
        }
    }
    Ok(())
}

/// Refuses a column whose type the feature can never take. Text always passes, because it is parsed when it is scored.
fn check_type(feature: &FeatureKind, field: &Field) -> crate::Result<()> {
    let fits = match Kind::of(field.data_type()) {
        Kind::Unsupported => false,
        Kind::Null | Kind::Text => true,
        _ if matches!(feature, FeatureKind::Categorical(_)) => true,
        kind => feature.clock() == (kind == Kind::Time).then(|| Clock::of(field.data_type())),
    };
    if !fits {
        let name = quoted(field.name());
        let wanted = feature.clock().map_or("numbers or text", Clock::in_words);
        bail!(
            Usage,
            "the feature {name} is of type {}, but the model takes {wanted} there; cast it",
            field.data_type()
        );
    }
    Ok(())
}
