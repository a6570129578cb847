//! Models that releases of XGBoost wrote, against what those releases said. tests/fixtures/make.py makes them.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow_schema::DataType;
use arrowwood::{Model, ModelFormat, PredictionKind, Predictor};
use serde_json::Value;

use crate::support::*;

pub struct Fixture {
    /// Without an extension.
    pub path: PathBuf,
    expected: Value,
}

pub fn fixtures() -> Vec<Fixture> {
    let paths = glob::glob("tests/fixtures/*/*.expected").unwrap().map(Result::unwrap);
    let fixture = |path: PathBuf| Fixture {
        expected: serde_json::from_slice(&read(&path)).unwrap(),
        path: path.with_extension(""),
    };
    let all: Vec<_> = paths.map(fixture).collect();
    assert_eq!(all.len(), 50);
    all
}

impl Fixture {
    pub fn model(&self, extension: &str) -> Model {
        Model::load(self.path.with_extension(extension)).unwrap()
    }

    /// Its columns are in order of name, which is not the model's.
    pub fn rows(&self) -> RecordBatch {
        let column = |cells: &Vec<Value>| -> ArrayRef {
            match cells.iter().any(Value::is_string) {
                true => Arc::new(StringArray::from_iter(cells.iter().map(Value::as_str))),
                false => Arc::new(Float64Array::from_iter(cells.iter().map(Value::as_f64))),
            }
        };
        let columns = self.expected["columns"].as_object().unwrap().iter();
        RecordBatch::try_from_iter(columns.map(|(name, cells)| (name, column(cells.as_array().unwrap()))))
            .unwrap()
    }

    pub fn document(&self) -> Value {
        document(&read(self.path.with_extension("json")))
    }
}

fn document(json: &[u8]) -> Value {
    let text = str::from_utf8(json).unwrap().replace("NaN", "null").replace("Infinity", "1E300");
    serde_json::from_str(&text).unwrap()
}

/// Row after row.
pub fn flat(batch: &RecordBatch) -> Vec<f32> {
    let floats =
        batch.columns().iter().map(|column| ("", arrow_cast::cast(column, &DataType::Float32).unwrap()));
    let floats = RecordBatch::try_from_iter(floats).unwrap();
    let columns: Vec<_> = (0..floats.num_columns()).map(|at| column(&floats, at)).collect();
    (0..batch.num_rows()).flat_map(|row| columns.iter().map(move |column| column[row])).collect()
}

#[test]
fn every_kind_of_prediction_agrees_with_the_release() {
    use PredictionKind::*;
    let mut faults = Vec::new();
    for fixture in fixtures() {
        let (model, rows, name) = (fixture.model("ubj"), fixture.rows(), fixture.path.display());
        assert!(bytes(&model) == bytes(&fixture.model("json")), "{name}");
        for (key, kind, tolerance) in [
            ("value", Value, 1e-5),
            ("margin", Margin, 1e-5),
            ("second round", Margin, 1e-5),
            ("leaf", Leaf, 0.0),
            ("contribs", Contribs, 1e-4),
            ("interactions", Interactions, 1e-4),
        ] {
            let rounds = if key == "second round" { 1..2 } else { 0..model.rounds() };
            let ours = Predictor::new(&model).kind(kind).rounds(rounds).predict(&rows);
            let Some(theirs) = fixture.expected[key].as_array() else {
                match kind {
                    Leaf => assert_eq!(ours.unwrap().num_columns(), 3),
                    _ => assert_mentions(ours.unwrap_err(), &["covers"]),
                }
                continue;
            };
            let (ours, theirs) = (flat(&ours.unwrap()), theirs.iter().map(|number| number.as_f64().unwrap()));
            let close = |(&ours, theirs): (&f32, f64)| {
                (f64::from(ours) - theirs).abs() <= tolerance * theirs.abs().max(1.0)
            };
            if ours.len() != theirs.len() || !ours.iter().zip(theirs).all(close) {
                faults.push(format!("{name}: {key}"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn importances_agree_with_the_release() {
    for fixture in fixtures() {
        for importance in fixture.model("json").importance() {
            let ours = [
                importance.weight as f64,
                importance.gain,
                importance.cover,
                importance.total_gain,
                importance.total_cover,
            ];
            for (ours, theirs) in
                ours.into_iter().zip(fixture.expected["importance"].as_array().into_iter().flatten())
            {
                let theirs = theirs[&importance.feature].as_f64().unwrap_or(0.0);
                assert!(
                    (ours - theirs).abs() <= 1e-5 * theirs,
                    "{}: {importance:?}, {theirs}",
                    fixture.path.display()
                );
            }
        }
    }
}

/// The places at which `saved` lacks something of `original`.
fn losses(original: &Value, saved: &Value, place: &str) -> Vec<String> {
    let numbers = |text: &str| {
        text.trim_matches(['[', ']']).split(',').map(str::parse::<f32>).collect::<Result<Vec<_>, _>>()
    };
    let kept = match (original, saved) {
        (Value::Object(members), _) => {
            return members
                .iter()
                .flat_map(|(key, value)| losses(value, &saved[key], &format!("{place}.{key}")))
                .collect();
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            return old.iter().zip(new).flat_map(|(old, new)| losses(old, new, place)).collect();
        }
        (Value::Number(old), Value::Number(new)) => {
            old.as_f64().map(|x| x as f32) == new.as_f64().map(|x| x as f32)
        }
        // One base score stands for all, and a scalar leaf's size was once 0.
        (Value::String(old), Value::String(new)) if place.ends_with("base_score") => {
            numbers(old).unwrap().into_iter().cycle().zip(numbers(new).unwrap()).all(|(old, new)| old == new)
        }
        // A remark after the count makes older releases refuse the file.
        (Value::String(old), Value::String(new)) if place.ends_with("num_deleted") => {
            new.split(' ').next() == Some(old)
        }
        _ => {
            original == saved
                || original.is_null()
                || (place.ends_with("size_leaf_vector") && original == "0")
        }
    };
    Vec::from_iter((!kept).then(|| place.to_owned()))
}

/// Leaves `booster` a plain `gbtree`, with any weights multiplied into its leaves.
fn fold_weights(booster: &mut Value) {
    let outer = booster.as_object_mut().unwrap().remove("weight_drop");
    if booster["name"] == "dart" {
        *booster = booster["gbtree"].take();
    }
    let weights = outer.or(booster["model"].as_object_mut().unwrap().remove("weight_drop"));
    let trees = booster["model"]["trees"].as_array_mut().unwrap();
    for (tree, weight) in trees.iter_mut().zip(weights.iter().flat_map(|all| all.as_array().unwrap())) {
        for node in 0..tree["left_children"].as_array().unwrap().len() {
            if tree["left_children"][node] == -1 {
                let leaf = tree["split_conditions"][node].as_f64().unwrap() as f32;
                tree["split_conditions"][node] = (leaf * weight.as_f64().unwrap() as f32).into();
            }
        }
        // Prediction never reads these, and the releases differ in what a leaf has there.
        tree["base_weights"] = Value::Null;
    }
}

#[test]
fn saving_loses_nothing() {
    let mut faults = std::collections::BTreeSet::new();
    for fixture in fixtures() {
        let (model, name) = (fixture.model("ubj"), fixture.path.display().to_string());
        let (mut original, mut saved) =
            (fixture.document()["learner"].take(), document(&model.to_bytes(ModelFormat::Json).unwrap()));
        // Only the layout changes: DART's weights are folded into the leaves, and old vector leaves get rows.
        fold_weights(&mut original["gradient_booster"]);
        fold_weights(&mut saved["learner"]["gradient_booster"]);
        let old_vectors = name.ends_with("vectors") && !name.contains("3.4");
        let moved = |place: &String| {
            old_vectors && ["right_children", "split_conditions"].iter().any(|key| place.ends_with(key))
        };
        faults.extend(losses(&original, &saved["learner"], &name).into_iter().filter(|place| !moved(place)));
        for format in [ModelFormat::Json, ModelFormat::Ubjson] {
            assert!(
                bytes(&Model::from_bytes(&model.to_bytes(format).unwrap()).unwrap()) == bytes(&model),
                "{name}"
            );
        }
        if name.ends_with("pruned") {
            let trees = original["gradient_booster"]["model"]["trees"].as_array().unwrap();
            assert!(trees.iter().any(|tree| tree["tree_param"]["num_deleted"] != "0"));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_model_without_names_can_be_given_some() {
    let folder = Folder::new();
    folder.text("m.ubj", read("tests/fixtures/2.1/unnamed.ubj"));
    folder.text("numbered.csv", "f0,f1,f2,f3\n0.5,-1,2,1\n");
    folder.text("named.csv", "d,c,b,a\n1,2,-1,0.5\n");
    let refusal = folder.run("predict named.csv --model m.ubj").stderr;
    assert_mentions(String::from_utf8(refusal).unwrap(), &["`f0`", "--features"]);
    let scores = |flags| folder.succeed(&format!("predict --model m.ubj {flags}")).0;
    assert_eq!(scores("named.csv --features a,b,c,d"), scores("numbered.csv"));
    assert_ne!(scores("named.csv --features b,a,c,d"), scores("numbered.csv"));
    let model = || Model::load(folder.path("m.ubj")).unwrap();
    assert_mentions(model().with_feature_names(["a"]).unwrap_err(), &["4 features"]);
    assert_mentions(model().with_feature_names(["a", "b", "c", "a"]).unwrap_err(), &["named `a`"]);
}

#[test]
fn categories_known_only_by_code_draw_a_warning() {
    let folder = Folder::new();
    folder.text("m.ubj", read("tests/fixtures/3.0/categorical.ubj"));
    folder.text("rows.csv", "age,km/h,town,size\n0.5,-1,2,1\n");
    assert_mentions(folder.succeed("predict rows.csv --model m.ubj").1, &["`town`", "codes"]);
}

#[test]
fn integer_categories_keep_all_their_bits() {
    let mut document = document(&read("tests/fixtures/3.4/names.json"));
    let sizes = serde_json::json!({"type": 16, "values": [-1, (1i64 << 60) + 1, 1i64 << 60]});
    document["learner"]["gradient_booster"]["model"]["cats"]["enc"][3] = sizes.clone();
    let model =
        Model::from_bytes(&bytes(&Model::from_bytes(document.to_string().as_bytes()).unwrap())).unwrap();
    let saved = self::document(&model.to_bytes(ModelFormat::Json).unwrap());
    assert_eq!(saved["learner"]["gradient_booster"]["model"]["cats"]["enc"][3], sizes);
    let trees: String = (0..3).map(|tree| model.tree_text(tree).unwrap()).collect();
    assert!(trees.contains("1152921504606846977") || trees.contains("18446744073709551615"), "{trees}");
}

#[test]
fn rounds_of_uneven_size_are_kept_and_can_be_chosen() {
    let fixture = fixtures().into_iter().find(|fixture| fixture.path.ends_with("3.4/continued")).unwrap();
    let mut file: Value = serde_json::from_slice(&read(fixture.path.with_extension("json"))).unwrap();
    file["learner"]["gradient_booster"]["model"]["iteration_indptr"] = serde_json::json!([0, 1, 4]);
    let uneven = Model::from_bytes(&bytes(&Model::from_bytes(file.to_string().as_bytes()).unwrap())).unwrap();
    let score =
        |model: &Model, rounds| Predictor::new(model).rounds(rounds).predict(&fixture.rows()).unwrap();
    assert_eq!((uneven.rounds(), score(&uneven, 1..2)), (2, score(&fixture.model("json"), 1..4)));
}
