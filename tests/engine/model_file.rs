//! Saving and loading.

use arrowwood::{ErrorKind, Model, ModelFormat};

use crate::support::*;

fn small() -> Model {
    trainer("grade", "max_depth=2").rounds(1).train(table(200)).unwrap()
}

#[test]
fn a_saved_model_loads_with_nothing_lost() {
    let (rows, folder) = (table(2000), Folder::new());
    for label in ["y", "late", "grade"] {
        let model = trainer(label, "").holdout(0.2).early_stopping(2).train(rows.clone()).unwrap();
        for name in ["model.json", "model.ubj"] {
            model.save(folder.path(name)).unwrap();
            let loaded = Model::load(folder.path(name)).unwrap();
            assert!(bytes(&loaded) == bytes(&model));
            assert_eq!(loaded.predict(&rows).unwrap(), model.predict(&rows).unwrap());
        }
    }
    assert_eq!(folder.listing().len(), 2);
}

fn learner(model: &Model) -> serde_json::Value {
    serde_json::from_slice::<serde_json::Value>(&model.to_bytes(ModelFormat::Json).unwrap()).unwrap()["learner"].take()
}

#[test]
fn one_intercept_is_a_plain_number_and_dart_has_no_weights() {
    let model = trainer("y", "base_score=100 rate_drop=0.5").train(table(200)).unwrap();
    assert_eq!(learner(&model)["learner_model_param"]["base_score"], "1E2");
    assert!(!learner(&model).to_string().contains("weight_drop"));
}

#[test]
fn a_categorical_split_stores_its_smaller_side() {
    for text in ["", "max_cat_to_onehot=1000", "max_cat_threshold=1000"] {
        let model = trainer("y", text).train(table(3000)).unwrap();
        let counts = Vec::from_iter(model.categories().map(|names| names.len() as u64));
        let mut sets = 0;
        for tree in learner(&model)["gradient_booster"]["model"]["trees"].as_array().unwrap() {
            let list =
                |key: &str| Vec::from_iter(tree[key].as_array().unwrap().iter().map(|n| n.as_u64().unwrap()));
            for (node, size) in list("categories_nodes").into_iter().zip(list("categories_sizes")) {
                assert!(2 * size <= counts[list("split_indices")[node as usize] as usize], "{text}");
                sets += 1;
            }
        }
        assert!(sets > 5);
    }
}

#[test]
fn whole_numbers_keep_their_codes_in_the_file_and_take_no_extra_memory() {
    let codes = (0..300).map(|row| [2.0, 10.0, 5000.0][row % 3]);
    let rows = batch([("c", numbers(codes)), ("y", numbers((0..300).map(|row| f64::from(row % 3 == 1))))]);
    let job = arrowwood::Trainer::new(params("max_depth=1")).label("y").categorical(["c"]).rounds(1);
    let model = job.train(rows.clone()).unwrap();
    assert_eq!(
        learner(&model)["gradient_booster"]["model"]["trees"][0]["categories"],
        serde_json::json!([10])
    );
    let loaded = Model::from_bytes(&bytes(&model)).unwrap();
    assert_eq!(loaded.categories().next().unwrap(), ["2", "10", "5000"]);
    assert!(
        bytes(&loaded) == bytes(&model) && loaded.predict(&rows).unwrap() == model.predict(&rows).unwrap()
    );
}

#[test]
fn a_model_can_be_shared_between_threads() {
    let (model, rows) = (small(), table(50));
    let theirs = std::thread::scope(|scope| scope.spawn(|| model.predict(&rows).unwrap()).join().unwrap());
    assert_eq!(theirs, model.predict(&rows).unwrap());
}

#[test]
fn damage_is_named() {
    let text = String::from_utf8(small().to_bytes(ModelFormat::Json).unwrap()).unwrap();
    for (old, new, words) in [
        ("\"left_children\":[1,", "\"left_children\":[0,", &["trees[0]", "node 0", "children"][..]),
        ("\"left_children\":[1,3,5", "\"left_children\":[1,3", &["trees[0].left_children", "7 entries"]),
        ("\"right_children\":[2,4,6,-1", "\"right_children\":[2,4,99,-1", &["node 2", "out of range"]),
        ("\"split_indices\":[", "\"split_indices\":[9", &["feature that the model does not have"]),
        ("\"tree_info\":[0", "\"tree_info\":[7", &["tree_info", "out of range"]),
        (
            "\"num_feature\":\"6\",\"num_target",
            "\"num_feature\":\"99999999999\",\"num_target",
            &["num_feature"],
        ),
        ("\\\"format\\\":3", "\\\"format\\\":4", &["newer arrowwood"]),
        ("\"learner\"", "\"leaner\"", &["no `learner`"]),
    ] {
        assert!(text.contains(old), "{old}");
        assert_mentions(Model::from_bytes(text.replacen(old, new, 1).as_bytes()).unwrap_err(), words);
    }
    let cycle = text.replacen("\"left_children\":[1,3", "\"left_children\":[1,1", 1).replacen(
        "\"right_children\":[2,4",
        "\"right_children\":[2,2",
        1,
    );
    assert_mentions(Model::from_bytes(cycle.as_bytes()).unwrap_err(), &["reached twice"]);
    for opening in [&b"{\"a\":"[..], b"{U\x01a"] {
        assert_eq!(
            Model::from_bytes(&[opening, &[b'['; 100_000]].concat()).unwrap_err().kind(),
            ErrorKind::Model
        );
    }
}

#[test]
fn no_truncation_loads_and_no_flipped_bit_panics() {
    let (model, rows) = (small(), table(20));
    for whole in [ModelFormat::Json, ModelFormat::Ubjson].map(|format| model.to_bytes(format).unwrap()) {
        for at in (0..whole.len()).step_by(7) {
            assert_eq!(Model::from_bytes(&whole[..at]).unwrap_err().kind(), ErrorKind::Model);
            let mut damaged = whole.clone();
            damaged[at] ^= 1 << (at % 8);
            if let Err(error) = Model::from_bytes(&damaged).and_then(|model| model.predict(&rows)) {
                assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
            }
        }
    }
}

#[test]
fn a_name_that_xgboost_cannot_read_from_json_is_refused_there() {
    let (model, folder) =
        (small().with_feature_names(["a\x01", "b", "c", "d", "e", "f"]).unwrap(), Folder::new());
    assert_mentions(model.to_bytes(ModelFormat::Json).unwrap_err(), &["control character", ".ubj"]);
    assert_mentions(model.save(folder.path("m.json")).unwrap_err(), &["m.json", "control character"]);
    assert_eq!(Model::from_bytes(&bytes(&model)).unwrap().feature_names().next(), Some("a\x01"));
}

#[test]
fn a_replaced_file_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;
    let folder = Folder::new();
    let path = folder.text("m.ubj", "");
    for mode in [0o666, 0o600] {
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
        small().save(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn scoring_a_batch_can_be_cancelled() {
    let (model, cancel) = (small(), arrowwood::Cancel::new());
    let predictor = arrowwood::Predictor::new(&model).kind(arrowwood::PredictionKind::Contribs);
    let predictor = predictor.cancel_with(cancel.clone());
    assert_eq!(predictor.predict(&table(50)).unwrap().num_rows(), 50);
    cancel.cancel();
    assert_eq!(predictor.predict(&table(50)).unwrap_err().kind(), ErrorKind::Cancelled);
}
