//! The output columns of each kind of prediction: their names, and how scores become Arrow arrays.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, FixedSizeListArray, Float32Array, Int32Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Field};
use arrowwood_kernels::Simd;
use arrowwood_kernels::shap::{self, Terms};

use super::reasons::{DEFAULT_TOP, ReasonColumns};
use super::request::{ScoreKind, ScoreRequest, Scores};
use super::{PredictionKind, ScoredMorsel, cpu};
use crate::base::option_names::{KIND, ROUNDS, TOP};
use crate::loss::objective::{Objective, best_classes};
use crate::model::Tree;
use crate::{Model, Result};

/// The columns of one kind of prediction from a range of trees, and the scores that they need.
pub(super) struct OutputColumns<'a> {
    pub request: ScoreRequest<'a>,
    kind: PredictionKind,
    /// Whether all the interactions of a row come in one column of lists.
    pub is_packed: bool,
    /// For reasons, the columns of the prediction that they explain, and then their own.
    pub reasons: Option<(Box<Self>, ReasonColumns<'a>)>,
}

impl<'a> OutputColumns<'a> {
    /// Refuses a kind of prediction that the model cannot give. `top` is the number of reasons, if one was given.
    pub fn new(
        model: &'a Model,
        trees: Range<usize>,
        kind: PredictionKind,
        top: Option<usize>,
    ) -> Result<Self> {
        let task = &model.task;
        let used_features = model.forest().used_features.len();
        let has_classes = task.objective.is_multiclass() || (task.objective.is_binary() && task.outputs == 1);
        let lacks_covers = |tree: &Tree| tree.nodes[0].split.is_some() && tree.nodes[0].cover == 0.0;
        let score_kind = match kind {
            PredictionKind::Class if !has_classes => bail!(
                Usage,
                "this `{}` model has no classes to choose one from; predict a value or a margin",
                model.objective()
            ),
            PredictionKind::Leaf if trees.is_empty() => {
                bail!(
                    Usage,
                    "there are no trees to find leaves in; choose some `{ROUNDS}`, or train for some"
                )
            }
            _ if top.is_some() && kind != PredictionKind::Reasons => {
                bail!(
                    Usage,
                    "`{TOP}` is a number of reasons; give `{}`, or leave it out",
                    KIND.with("reasons")
                )
            }
            _ if top == Some(0) => bail!(Usage, "`{TOP}` is 0; give 1 or more reasons"),
            PredictionKind::Contribs | PredictionKind::Interactions | PredictionKind::Reasons
                if model.trees[trees.clone()].iter().any(lacks_covers) =>
            {
                bail!(
                    Model,
                    "SHAP needs the covers of the nodes, and the model has none, as with vector leaves before XGBoost 3.2; train it again"
                )
            }
            // The value of `multi:softmax` is the likeliest class, which the margins are enough to find.
            PredictionKind::Value if task.objective == Objective::Softmax => ScoreKind::Margins,
            PredictionKind::Value => ScoreKind::Values,
            PredictionKind::Margin | PredictionKind::Class => ScoreKind::Margins,
            PredictionKind::Leaf => ScoreKind::Leaves,
            PredictionKind::Contribs | PredictionKind::Reasons => {
                ScoreKind::Shap(Terms::Contributions(used_features))
            }
            PredictionKind::Interactions => ScoreKind::Shap(Terms::Interactions(used_features)),
        };
        let mut reasons = None;
        if kind == PredictionKind::Reasons {
            let explained =
                if task.objective.is_multiclass() { PredictionKind::Class } else { PredictionKind::Value };
            let mut explained = Self::new(model, trees.clone(), explained, None)?;
            explained.request.allows_bitmasks = false;
            // No row has more reasons than the model has features.
            let top = top.unwrap_or(DEFAULT_TOP).min(model.features.len());
            reasons = Some((explained.into(), ReasonColumns { model, top }));
        }
        Ok(Self { request: ScoreRequest::new(model, trees, score_kind), kind, is_packed: false, reasons })
    }

    /// Packs interactions into one column, unless there are too many for an Arrow list. Other kinds do not change.
    pub fn packed(self) -> Self {
        let is_packed = self.kind == PredictionKind::Interactions && i32::try_from(self.count()).is_ok();
        Self { is_packed, ..self }
    }

    /// Whether the only column is the likeliest class.
    pub fn picks_class(&self) -> bool {
        self.request.kind == ScoreKind::Margins && self.kind != PredictionKind::Margin
    }

    /// The number of values for each row, which is the number of columns unless they are packed.
    pub fn count(&self) -> usize {
        let model = self.request.model;
        let outputs = model.task.outputs;
        // SHAP has a term for each feature, and one for the bias.
        let terms = model.features.len() + 1;
        match self.kind {
            _ if let Some((explained, reasons)) = &self.reasons => explained.count() + reasons.count(),
            _ if self.picks_class() => 1,
            PredictionKind::Leaf => self.request.trees.len(),
            PredictionKind::Contribs => outputs * terms,
            PredictionKind::Interactions => outputs.saturating_mul(terms * terms),
            _ => outputs,
        }
    }

    pub fn fields(&self) -> Vec<Field> {
        let model = self.request.model;
        let field = |name: String, data_type| Field::new(name, data_type, false);
        let float = |name| field(name, DataType::Float32);
        let per_output = |prefix: &str| {
            output_suffixes(model).iter().map(|suffix| float(format!("{prefix}{suffix}"))).collect()
        };
        match self.kind {
            PredictionKind::Class if model.classes().is_empty() => {
                vec![field("class".into(), DataType::Int32)]
            }
            PredictionKind::Class => vec![field("class".into(), DataType::Utf8)],
            PredictionKind::Value if self.picks_class() => vec![float("prediction".into())],
            PredictionKind::Value => per_output("prediction"),
            PredictionKind::Margin => per_output("margin"),
            PredictionKind::Leaf => self
                .request
                .trees
                .clone()
                .map(|tree| field(format!("leaf_{tree}"), DataType::Int32))
                .collect(),
            PredictionKind::Contribs => {
                let mut fields = Vec::new();
                for suffix in output_suffixes(model) {
                    fields
                        .extend(model.feature_names().map(|name| float(format!("contrib{suffix}[{name}]"))));
                    fields.push(float(format!("bias{suffix}")));
                }
                fields
            }
            PredictionKind::Interactions if self.is_packed => {
                let list = DataType::new_fixed_size_list(DataType::Float32, self.count() as i32, false);
                vec![field(self.kind.to_string(), list)]
            }
            PredictionKind::Interactions => self.interaction_names().map(float).collect(),
            PredictionKind::Reasons => self
                .reasons
                .iter()
                .flat_map(|(explained, reasons)| [explained.fields(), reasons.fields()].concat())
                .collect(),
        }
    }

    /// The name of each interaction. The brackets keep the names distinct, whatever the features are called.
    pub fn interaction_names(&self) -> impl Iterator<Item = String> + use<'a> {
        let model = self.request.model;
        // `None` stands for the bias.
        let terms = move || model.feature_names().map(Some).chain([None]);
        output_suffixes(model).into_iter().flat_map(move |suffix| {
            let pairs = terms().flat_map(move |first| terms().map(move |second| (first, second)));
            pairs.map(move |pair| match pair {
                (Some(first), Some(second)) => format!("interaction{suffix}[{first}][{second}]"),
                (Some(first), None) => format!("interaction{suffix}[{first}]bias"),
                (None, Some(second)) => format!("bias{suffix}[{second}]"),
                (None, None) => format!("bias{suffix}"),
            })
        })
    }

    /// Turns the scores of a morsel into an array for each of [`Self::fields`].
    pub fn arrays(
        &self,
        ScoredMorsel { morsel, encoded, scores, .. }: ScoredMorsel<'_>,
    ) -> Result<Vec<ArrayRef>> {
        let Some((explained, reasons)) = &self.reasons else {
            return Ok(self.score_arrays(scores, &encoded));
        };
        // The contributions add up to a margin only within rounding, and the prediction must have its usual bits.
        let predictions = cpu::score(Simd::detect(), &explained.request, &encoded, || Ok(()))?;
        let classes = match explained.picks_class() {
            true => best_classes(&predictions.outputs, self.request.model.task.outputs),
            false => Vec::new(),
        };
        Ok([
            explained.score_arrays(predictions, &encoded),
            reasons.arrays(morsel, &encoded, &scores.terms, &classes)?,
        ]
        .concat())
    }

    fn score_arrays(&self, scores: Scores, encoded: &RecordBatch) -> Vec<ArrayRef> {
        let rows = encoded.num_rows();
        let all_columns: ArrayRef = match self.request.kind {
            ScoreKind::Shap(terms) => return self.shap_arrays(terms, &scores.terms, encoded),
            ScoreKind::Leaves => Arc::new(Int32Array::from(bytemuck::cast_vec::<_, i32>(scores.leaves))),
            _ if self.picks_class() => self.class_array(&scores.outputs),
            _ => Arc::new(Float32Array::from(scores.outputs)),
        };
        (0..self.count()).map(|column| all_columns.slice(column * rows, rows)).collect()
    }

    /// The number of the likeliest class of each row.
    pub fn best_classes(&self, margins: &[f32]) -> Vec<f32> {
        match self.request.model.task.outputs {
            1 => margins.iter().map(|&margin| f32::from(margin > 0.0)).collect(),
            outputs => best_classes(margins, outputs),
        }
    }

    /// The likeliest class of each row: as a float for a value, and otherwise by its number or its name.
    fn class_array(&self, margins: &[f32]) -> ArrayRef {
        let model = self.request.model;
        let best = self.best_classes(margins);
        match (self.kind, model.classes()) {
            (PredictionKind::Value, _) => Arc::new(Float32Array::from(best)),
            (_, []) => Arc::new(Int32Array::from_iter_values(best.iter().map(|&class| class as i32))),
            (_, names) => {
                Arc::new(StringArray::from_iter_values(best.iter().map(|&class| &names[class as usize])))
            }
        }
    }

    fn shap_arrays(&self, terms: Terms, sums: &[[f64; shap::ROWS]], encoded: &RecordBatch) -> Vec<ArrayRef> {
        let rows = encoded.num_rows();
        let count = self.count();
        if self.is_packed {
            let mut row_major = vec![0.0; rows * count];
            self.for_each_shap_column(terms, sums, encoded, |column, values| {
                for (row, value) in row_major.chunks_exact_mut(count).zip(values) {
                    row[column] = value;
                }
            });
            let field = Arc::new(Field::new_list_field(DataType::Float32, false));
            let values = Arc::new(Float32Array::from(row_major));
            return vec![Arc::new(FixedSizeListArray::new(field, count as i32, values, None))];
        }
        // All the columns that are zero share one array.
        let mut columns = vec![Arc::new(Float32Array::from_value(0.0, rows)) as ArrayRef; count];
        self.for_each_shap_column(terms, sums, encoded, |column, values| {
            columns[column] = Arc::new(Float32Array::from(values))
        });
        columns
    }

    /// Calls `visit` with the index and the values of each SHAP column that can differ from zero. The columns of a
    /// feature that no split uses are zero, and so are the interactions of the bias with any feature.
    fn for_each_shap_column(
        &self,
        terms: Terms,
        sums: &[[f64; shap::ROWS]],
        encoded: &RecordBatch,
        mut visit: impl FnMut(usize, Vec<f32>),
    ) {
        let model = self.request.model;
        let forest = model.forest();
        let rows = encoded.num_rows();
        let outputs = model.task.outputs;
        let mut mean_margins = vec![0.0; outputs];
        model.shap_paths().add_means(&forest.flat, self.request.trees.clone(), &mut mean_margins);
        let columns_per_output = self.count() / outputs;
        let pair = |a: usize, b: usize| shap::pair(a.min(b), a.max(b));

        for (output, &mean_margin) in mean_margins.iter().enumerate() {
            // The values of one term for all the rows, minus those of the terms in `subtracted`.
            let gather = |term: usize, subtracted: &[usize]| {
                let mut values = Vec::with_capacity(rows.next_multiple_of(shap::ROWS));
                for block in sums.chunks_exact(terms.count()).skip(output).step_by(outputs) {
                    let mut difference = block[term];
                    for &other in subtracted {
                        for (difference, other) in difference.iter_mut().zip(&block[other]) {
                            *difference -= other;
                        }
                    }
                    values.extend(difference.map(|value| value as f32));
                }
                values.truncate(rows);
                values
            };
            let first_column = output * columns_per_output;
            for (a, &feature) in forest.used_features.iter().enumerate() {
                if let Terms::Contributions(_) = terms {
                    visit(first_column + feature, gather(a, &[]));
                    continue;
                }
                // The kernel puts a feature's whole contribution on the diagonal. Its main effect is what is left of
                // that after its interactions.
                let interactions: Vec<usize> =
                    (0..forest.used_features.len()).filter(|&b| b != a).map(|b| pair(a, b)).collect();
                for (b, &other_feature) in forest.used_features.iter().enumerate() {
                    let subtracted = if a == b { &interactions[..] } else { &[] };
                    let column = first_column + feature * (model.features.len() + 1) + other_feature;
                    visit(column, gather(pair(a, b), subtracted));
                }
            }
            let bias = |base_margin: f32| (f64::from(base_margin) + mean_margin) as f32;
            let biases = match self.request.base_margins(encoded, output) {
                Some(base_margins) => base_margins.iter().copied().map(bias).collect(),
                None => vec![bias(forest.intercepts[output]); rows],
            };
            visit(first_column + columns_per_output - 1, biases);
        }
    }
}

/// For each output, the end of its columns' names: `_` and then its level, label, class or number. A model with one
/// output has the empty suffix.
pub(crate) fn output_suffixes(model: &Model) -> Vec<String> {
    let task = &model.task;
    if task.outputs == 1 {
        return vec![String::new()];
    }
    // A level that is given twice would name two columns alike.
    let names: Vec<String> = if task.objective.has_levels() && task.options.levels.is_sorted_by(|a, b| a < b)
    {
        task.options.levels.iter().map(f32::to_string).collect()
    } else if model.label_columns().len() > 1 {
        model.label_columns().into()
    } else if !model.classes().is_empty() {
        model.classes().into()
    } else {
        (0..task.outputs).map(|output| output.to_string()).collect()
    };
    names.iter().map(|name| format!("_{name}")).collect()
}
