//! The ONNX graph of a model: its inputs, the codes of its categories, its trees, and its link.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::ensemble::Ensemble;
use super::proto::{Attribute, Declaration, Element, Entry, File, Graph, Operator, OperatorSet, Tensor};
use crate::base::error::quoted;
use crate::ingest::other_forms;
use crate::loss::objective::{Link, MIN_EXPECTILE_GAP, Objective};
use crate::model::predict::{CellReader, output_suffixes};
use crate::{Model, Result, Value};

const OUTPUT: &str = "prediction";
/// The domain of the operators for trees and categories.
const MACHINE_LEARNING: &str = "ai.onnx.ml";
/// These versions are old enough for nearly any runtime, and have every operator that we need.
const OPERATOR_SETS: [(&str, i64); 2] = [("", 15), (MACHINE_LEARNING, 3)];
const IR_VERSION: i64 = 8;

pub(super) fn file(model: &Model) -> Result<File> {
    let mut builder = Builder::new(model)?;
    let margins = builder.margins()?;
    builder.link(margins);
    let Builder { mut graph, .. } = builder;
    // The last operator's result is the graph's.
    if let Some(last) = graph.operators.last_mut() {
        last.outputs[0] = OUTPUT.into();
    }
    let picks_class = model.task.objective == Objective::Softmax;
    let suffixes = if picks_class { vec![String::new()] } else { output_suffixes(model) };
    graph.outputs.push(Declaration::matrix(OUTPUT, Element::Float, suffixes.len()));

    let columns = Vec::from_iter(suffixes.iter().map(|suffix| format!("{OUTPUT}{suffix}")));
    let metadata = [
        ("objective", model.objective().into()),
        ("columns", serde_json::json!(columns).to_string()),
        ("classes", serde_json::json!(model.classes()).to_string()),
    ];
    Ok(File {
        ir_version: IR_VERSION,
        producer_name: "arrowwood".into(),
        graph,
        operator_sets: OPERATOR_SETS
            .map(|(domain, version)| OperatorSet { domain: domain.into(), version })
            .into(),
        metadata: metadata.map(|(key, value)| Entry { key: key.into(), value }).into(),
    })
}

/// Adds operators to a graph. A tensor is known by its name.
struct Builder<'a> {
    model: &'a Model,
    graph: Graph,
    /// The start of the names of the inner tensors. No input's name starts with it.
    prefix: String,
}

impl<'a> Builder<'a> {
    /// Declares the inputs.
    fn new(model: &'a Model) -> Result<Self> {
        let mut inputs = Vec::new();
        for feature in &model.features {
            let element = if feature.categories().is_empty() { Element::Float } else { Element::Text };
            inputs.push(Declaration::matrix(&feature.name, element, 1));
        }
        for name in model.base_margin_columns() {
            if inputs.iter().all(|input| input.name != *name) {
                inputs.push(Declaration::matrix(name, Element::Float, 1));
            }
        }
        if let Some(input) = inputs.iter().find(|input| ["", OUTPUT].contains(&&*input.name)) {
            let cause = if input.name.is_empty() {
                "needs a name for each input"
            } else {
                "has an output of that name"
            };
            let remedy = crate::base::option_names::FEATURES.with("A,B");
            let name = quoted(&input.name);
            let error = error!(
                Model,
                "the column {name} cannot be exported, since the graph {cause}; rename the features with `{remedy}`"
            );
            return Err(error.of_column(&input.name));
        }
        let underscores =
            inputs.iter().map(|input| input.name.bytes().take_while(|&byte| byte == b'_').count());
        let prefix = "_".repeat(underscores.max().unwrap_or(0) + 1);
        Ok(Self { model, graph: Graph { name: "arrowwood".into(), inputs, ..Graph::default() }, prefix })
    }

    /// Adds an operator of the default domain, and returns the name of its result.
    fn apply(&mut self, kind: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        self.apply_in("", kind, inputs, attributes)
    }

    fn apply_in(&mut self, domain: &str, kind: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let output = format!("{}t{}", self.prefix, self.graph.operators.len());
        let inputs = inputs.iter().map(|&name| name.into()).collect();
        let outputs =
            [output.clone()].into_iter().chain((kind == "TopK").then(|| format!("{output}_order"))).collect();
        self.graph.operators.push(Operator {
            inputs,
            outputs,
            kind: kind.into(),
            attributes,
            domain: domain.into(),
        });
        output
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        let name = format!("{}c{}", self.prefix, self.graph.constants.len());
        self.graph.constants.push(Tensor { name: name.clone(), ..tensor });
        name
    }

    fn float(&mut self, value: f32) -> String {
        self.constant(Tensor { element: Element::Float as i32, floats: vec![value], ..Tensor::default() })
    }

    /// A constant that is a list of one integer.
    fn integer(&mut self, value: usize) -> String {
        let integers = vec![value as i64];
        self.constant(Tensor {
            shape: vec![1],
            element: Element::Int64 as i32,
            integers,
            ..Tensor::default()
        })
    }

    /// Applies an operator to a tensor and a number.
    fn with_float(&mut self, kind: &str, tensor: &str, value: f32) -> String {
        let value = self.float(value);
        self.apply(kind, &[tensor, &value], Vec::new())
    }

    fn side_by_side(&mut self, tensors: &[impl AsRef<str>]) -> String {
        self.apply("Concat", &Vec::from_iter(tensors.iter().map(AsRef::as_ref)), vec![along_rows()])
    }

    fn cast_to_float(&mut self, tensor: &str) -> String {
        self.apply("Cast", &[tensor], vec![Attribute::of_integer("to", Element::Float as i64)])
    }

    /// Adds the trees, with the encoding of their features before them and any base margins after.
    fn margins(&mut self) -> Result<String> {
        let model = self.model;
        let forest = model.forest();
        let (texts, numbers): (Vec<_>, Vec<_>) =
            (forest.used_features.iter().copied().zip(model.cell_readers().iter()))
                .partition(|(_, reader)| reader.spec.dictionary.is_some());
        let mut blocks = Vec::new();
        if !numbers.is_empty() {
            blocks.push(self.numbers(&Vec::from_iter(numbers.iter().map(|(_, reader)| &reader.spec.name))));
        }
        blocks.extend(texts.iter().map(|&(feature, reader)| self.codes(feature, reader)));
        // Trees without a split still need an input, for its number of rows.
        if blocks.is_empty() {
            let first = &model.features[0];
            let codes = BTreeMap::from([(String::new(), f32::NAN)]);
            blocks.push(if first.categories().is_empty() {
                first.name.clone()
            } else {
                self.look_up(&first.name, codes)
            });
        }
        let matrix = self.side_by_side(&blocks);

        let columns: HashMap<usize, usize> =
            numbers.iter().chain(&texts).map(|&(feature, _)| feature).zip(0..).collect();
        let ensemble = Ensemble::new(&model.trees[model.tree_range(None)?], |feature| columns[&feature])?;
        // Base margins take the place of the intercepts, and the logarithm of an exposure is added to them.
        let has_base_margins = !model.base_margin_columns().is_empty() && model.exposure_column().is_none();
        let intercepts =
            if has_base_margins { vec![0.0; model.outputs()] } else { forest.intercepts.clone() };
        let sums = self.apply_in(
            MACHINE_LEARNING,
            "TreeEnsembleRegressor",
            &[&matrix],
            ensemble.attributes(&intercepts),
        );
        let start = match model.exposure_column() {
            Some(name) => self.apply("Log", &[name], Vec::new()),
            None if has_base_margins => self.side_by_side(model.base_margin_columns()),
            None => return Ok(sums),
        };
        Ok(self.apply("Add", &[&sums, &start], Vec::new()))
    }

    /// Joins the numeric inputs, and puts NaN in place of each number that means missing.
    fn numbers(&mut self, names: &[&String]) -> String {
        let mut matrix = self.side_by_side(names);
        let markers = self.model.forest().conversions.missing_numbers().iter().map(|&marker| marker as f32);
        for marker in markers.chain(self.model.missing()).filter(|marker| !marker.is_nan()) {
            let (is_marker, nan) = (self.with_float("Equal", &matrix, marker), self.float(f32::NAN));
            matrix = self.apply("Where", &[&is_marker, &nan, &matrix], Vec::new());
        }
        matrix
    }

    /// Turns the strings of a feature into codes. ONNX can only look a string up, so the table has each usual spelling of a
    /// category, with the code that `reader` gives it.
    fn codes(&mut self, feature: usize, reader: &CellReader) -> String {
        let conversions = &self.model.forest().conversions;
        let mut codes = BTreeMap::from([(String::new(), f32::NAN)]);
        for category in self.model.features[feature].categories() {
            let mut spellings = vec![category.clone(), category.trim_ascii().into()];
            spellings.extend(other_forms(category));
            match category.as_str() {
                "true" => spellings.extend(["True".into(), "TRUE".into()]),
                "false" => spellings.extend(["False".into(), "FALSE".into()]),
                digits if digits.parse::<i64>().is_ok() => spellings.push(format!("{digits}.0")),
                _ => {}
            }
            for spelling in spellings {
                let code =
                    reader.read(conversions, Value::Text(&spelling)).ok().filter(|code| !code.is_nan());
                codes.extend(code.map(|code| (spelling, code)));
            }
        }
        self.look_up(&reader.spec.name, codes)
    }

    /// A string that `codes` lacks becomes NaN.
    fn look_up(&mut self, input: &str, codes: BTreeMap<String, f32>) -> String {
        let attributes = vec![
            Attribute::of_floats("values_floats", codes.values().copied()),
            Attribute::of_texts("keys_strings", codes.into_keys()),
            Attribute::of_float("default_float", f32::NAN),
        ];
        self.apply_in(MACHINE_LEARNING, "LabelEncoder", &[input], attributes)
    }

    /// Adds the operators that turn `margins` into predictions.
    fn link(&mut self, margins: String) -> String {
        let (objective, outputs) = (self.model.task.objective, self.model.outputs());
        match objective.link() {
            _ if objective == Objective::Softmax => {
                let best = self.apply("ArgMax", &[&margins], vec![along_rows()]);
                self.cast_to_float(&best)
            }
            Link::Identity => margins,
            Link::Sorted | Link::Cumulative if outputs == 1 => margins,
            // onnxruntime's own `Sigmoid` rounds a probability below about 1e-7 to zero.
            Link::Logistic => {
                let negated = self.apply("Neg", &[&margins], Vec::new());
                let odds_against = self.apply("Exp", &[&negated], Vec::new());
                let total = self.with_float("Add", &odds_against, 1.0);
                self.apply("Reciprocal", &[&total], Vec::new())
            }
            Link::Exponential => self.apply("Exp", &[&margins], Vec::new()),
            Link::Step => {
                let is_positive = self.with_float("Greater", &margins, 0.0);
                self.cast_to_float(&is_positive)
            }
            Link::Softmax => self.apply("Softmax", &[&margins], vec![along_rows()]),
            Link::Sorted => {
                let count = self.integer(outputs);
                self.apply(
                    "TopK",
                    &[&margins, &count],
                    vec![along_rows(), Attribute::of_integer("largest", 0)],
                )
            }
            Link::Cumulative => {
                let [zero, one, end] = [0, 1, outputs].map(|value| self.integer(value));
                let first = self.apply("Slice", &[&margins, &zero, &one, &one], Vec::new());
                let rest = self.apply("Slice", &[&margins, &one, &end, &one], Vec::new());
                let steps = self.apply("Softplus", &[&rest], Vec::new());
                let steps = self.with_float("Add", &steps, MIN_EXPECTILE_GAP);
                let terms = self.side_by_side(&[first, steps]);
                let axis = self.constant(Tensor {
                    element: Element::Int64 as i32,
                    integers: vec![1],
                    ..Tensor::default()
                });
                self.apply("CumSum", &[&terms, &axis], Vec::new())
            }
        }
    }
}

/// The attribute that makes an operator work on the values of each row.
fn along_rows() -> Attribute {
    Attribute::of_integer("axis", 1)
}
