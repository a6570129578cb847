//! The three commands, end to end.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

fn trained() -> Folder {
    let folder = Folder::new();
    folder.text("flights.parquet", read(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flights.parquet")));
    folder.text("params.json", r#"{"max_depth": 9, "eval_metric": ["logloss", "auc"], "gamma": null}"#);
    let (stdout, stderr) = folder.succeed(
        "train flights.parquet --label late --model m.ubj --rounds 5 --holdout 0.2 --params params.json -p max_depth=4 --stats s.json",
    );
    assert_mentions(
        &stderr,
        &["positive class is `true`", "round 1/5", "round 5/5", "holdout-auc 0.7", "saved m.ubj"],
    );
    assert!(stdout.is_empty() && !stderr.contains(['\r', '\x1b']));
    folder
}

#[test]
fn train_writes_stats_and_eval_and_predict_use_the_model() {
    let folder = trained();
    let stats: serde_json::Value = serde_json::from_slice(&read(folder.path("s.json"))).unwrap();
    assert_eq!([&stats["features"], &stats["sweeps"], &stats["spilled_bytes"]], [15, 4 * 5 + 1, 0]);
    assert_eq!(stats["metrics"][3]["values"].as_array().unwrap().len(), 5);
    for stage in ["ingest", "sketch", "pages", "partition", "histogram", "evaluate"] {
        assert!(stats["seconds"][stage].as_f64().unwrap() > 0.0);
    }

    let (classes, _) = folder.succeed("predict flights.parquet --model m.ubj --kind class --keep late");
    assert!(classes.starts_with("late,class\n"));
    let wrong = classes.lines().skip(1).filter(|line| !["true,true", "false,false"].contains(line)).count();
    let error = wrong as f64 / (classes.lines().count() - 1) as f64;
    assert_eq!(
        folder.succeed("eval flights.parquet --model m.ubj --metric error").0,
        format!("error\t{error}\n")
    );
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = trained();
    let mut child =
        folder.command("predict flights.parquet --model m.ubj").stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "prediction");
    assert!(child.wait().unwrap().success());
}

#[test]
fn formulas_stay_text_and_unseen_categories_warn_once() {
    let folder = Folder::new();
    folder.text("train.csv", "k,y\na,=yes\nb,no\n");
    folder.text("rows.csv", "k,@id\nnew,=1+1\nnewer,-5\na,-x\n");
    folder.succeed("train train.csv --label y --model m.json -p min_child_weight=0");
    let (stdout, stderr) = folder.succeed("predict rows.csv --model m.json --keep @id --kind class");
    let ids: Vec<_> = stdout.lines().map(|line| line.split(',').next().unwrap()).collect();
    assert!(ids == ["'@id", "'=1+1", "-5", "'-x"] && stdout.ends_with(",'=yes\n"), "{stdout}");
    assert_eq!(stderr.lines().count(), 1);
    assert_mentions(stderr, &["warning", "`new`", "`k`"]);
}

#[test]
fn a_failed_prediction_leaves_no_output() {
    let folder = Folder::new();
    folder.text("train.csv", "x,y\n1,1\n2,5\n");
    folder.succeed("train train.csv --label y --model m.json");
    folder.text("rows.csv", format!("x\n{}oops\n", "1\n".repeat(300_000)));
    folder.text("cut.json", &read(folder.path("m.json"))[..500]);
    assert_mentions(
        String::from_utf8_lossy(&folder.run("predict t*.csv --model m.json --output train.csv").stderr),
        &["overwritten"],
    );
    let before = folder.listing();
    for (arguments, words) in [
        ("m.json", &["rows.csv, line 300002", "`oops`"][..]),
        ("cut.json", &["cut.json", "column 500"]),
        ("m.json --rounds 0:101", &["0:100"]),
        ("m.json --kind class", &["no classes"]),
        ("m.json --keep z", &["`z`"]),
    ] {
        let output = folder.run(&format!("predict rows.csv --output out.parquet --model {arguments}"));
        assert_mentions(String::from_utf8_lossy(&output.stderr), words);
        assert!(!output.status.success() && folder.listing() == before);
    }
}

#[test]
fn stats_cannot_replace_the_model_to_continue() {
    let folder = Folder::new();
    folder.text("a.csv", "x,y\n1,1\n2,5\n");
    folder.succeed("train a.csv --label y --model base.json --rounds 1");
    let before = read(folder.path("base.json"));
    let output = folder.run("train a.csv --label y --model m.json --init base.json --stats base.json");
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["base.json is named twice"]);
    assert!(read(folder.path("base.json")) == before);
    folder.succeed("train a.csv --label y --model base.json --init base.json --rounds 1");
}

#[test]
fn eval_spills_where_it_is_told() {
    let folder = Folder::new();
    folder.text("a.csv", "x,y\n1,1\n2,5\n");
    folder.succeed("train a.csv --label y --model m.json --rounds 1");
    assert!(folder.succeed("eval a.csv --model m.json --spill-dir .").0.starts_with("rmse\t"));
    let output = folder.run("eval a.csv --model m.json --spill-dir a.csv/spill");
    assert_mentions(String::from_utf8_lossy(&output.stderr), &["a.csv/spill", "a writable folder"]);
}
