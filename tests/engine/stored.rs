//! Stored models and checkpoints of each format, which every later release must open. They are never made again.
//!
//! The tests check that the stored trees score as they did, and that training can go on from them. No test compares
//! a newly grown tree with a stored one, so the arithmetic of training is free to improve.
//!
//! Most files in tests/fixtures come from one job on model-1/rows.csv:
//! `arrowwood train rows.csv --label grade --weight w --holdout 0.25 -p max_depth=3`.
//!
//! | Files | What they hold | Their predictions |
//! |---|---|---|
//! | model-1/model.*, checkpoint-1 | The job's first 4 rounds | model-1/expected.csv |
//! | checkpoint-1/continued | 2 more rounds, under `--init model.ubj` | model-1/resumed.csv |
//! | checkpoint-1/bare | 1 more round, with only `--label grade --init model.ubj` | |
//! | checkpoint-2 | The job's first 4 rounds | checkpoint-2/expected.csv |
//! | model-2 | 3 rounds of `arrowwood.train` on the same rows | model-2/expected.csv |
//! | model-3 | 3 rounds with `-p min_cat_rows=14`, which pools towns | model-3/expected.csv |
//! | model-3/claims.ubj | 3 rounds of [`CLAIMS`] on the claims.csv there | model-3/claims-expected.csv |
//! | checkpoint-2/trials | 3 trials of `arrowwood tune` with the job's flags and `--rounds 4` | |
//! | checkpoint-1/jobs/*.log | 3 rounds of each of [`OLD_JOBS`], on the rows.csv there | Margins, in *.csv |
//!
//! No test reads model-1/continued.csv, whose seventh round is in no stored file.

use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use arrowwood::{Model, Predictor, Trainer, Tuner};

use crate::support::*;

fn stored(name: &str) -> PathBuf {
    Path::new("tests/fixtures/model-1").join(name)
}

/// The greatest distance between the predictions of the model's first `rounds` and those in a stored file.
fn distance(model: &Model, rounds: usize, expected: &str) -> f32 {
    let mut ours = Vec::new();
    let sink = |batch: RecordBatch| {
        let classes = Vec::from_iter((0..batch.num_columns()).map(|at| column(&batch, at)));
        ours.extend((0..batch.num_rows()).flat_map(|row| classes.iter().map(move |class| class[row])));
        Ok::<_, arrowwood::Error>(())
    };
    Predictor::new(model).rounds(0..rounds).stream(stored("rows.csv"), sink).unwrap();
    let text = String::from_utf8(read(stored(expected))).unwrap();
    let theirs = Vec::from_iter(text.lines().skip(1).flat_map(|line| line.split(',')).map(str::parse::<f32>));
    assert_eq!([ours.len(), theirs.len()], [3 * 120; 2]);
    let gaps = ours.iter().zip(theirs).map(|(ours, theirs)| (ours - theirs.unwrap()).abs());
    gaps.max_by(f32::total_cmp).unwrap()
}

/// A round that started from wrongly restored margins would not go on learning.
#[track_caller]
fn assert_every_round_lowers_the_loss(model: &Model) {
    let losses = &model.metrics()[0].values;
    assert!(losses.len() > 1 && losses.is_sorted_by(|earlier, later| earlier > later), "{losses:?}");
}

fn job<'a>() -> Trainer<'a> {
    Trainer::new(params("max_depth=3")).label("grade").weight("w").holdout(0.25)
}

#[test]
fn a_model_of_format_1_opens_predicts_and_continues() {
    for name in ["model.ubj", "model.json"] {
        let model = Model::load(stored(name)).unwrap();
        assert_eq!(distance(&model, 4, "expected.csv"), 0.0);
        assert_eq!(Vec::from_iter(model.feature_names()), ["x", "town", "day", "wait", "flag"]);
        assert_eq!([model.label_columns().join(" "), model.classes().join(" ")], ["grade", "high low mid"]);
        assert_eq!((&*model.metrics()[1].set, model.metrics()[1].values.len()), ("holdout", 4));
        assert_eq!(job().init(model).rounds(1).train(stored("rows.csv")).unwrap().rounds(), 5);
    }
}

#[test]
fn a_model_of_format_2_opens_with_its_recipe() {
    let model = Model::load(stored("../model-2/model.ubj")).unwrap();
    assert_eq!(distance(&model, 3, "../model-2/expected.csv"), 0.0);
    assert_eq!((model.training_rows(), model.missing()), (Some(120), Some(-999.0)));
    assert_eq!(model.categories().last().unwrap()[..3], ["0", "1", "3"]);
    let continued = Trainer::new(params("")).init(model).rounds(1).train(stored("rows.csv")).unwrap();
    assert_eq!(continued.parameters()["monotone_constraints"], r#"{"x":1}"#);
}

#[test]
fn a_model_of_format_3_scores_its_pooled_categories_as_missing() {
    let model = Model::load(stored("../model-3/model.ubj")).unwrap();
    assert_eq!(distance(&model, 3, "../model-3/expected.csv"), 0.0);
    let path = |name| stored(name).canonicalize().unwrap().display().to_string();
    let line = format!("predict {} --model {}", path("rows.csv"), path("../model-3/model.ubj"));
    assert_eq!(Folder::new().succeed(&line).1, "", "a pooled category is no cause for a warning");
    let continued = Trainer::new(params("")).init(model).rounds(1).train(stored("rows.csv")).unwrap();
    assert_eq!(distance(&continued, 3, "../model-3/expected.csv"), 0.0);
}

#[test]
fn a_checkpoint_of_format_1_that_continues_a_model_resumes() {
    let folder = Folder::new();
    folder.text("kept/rounds.log", read("tests/fixtures/checkpoint-1/continued/rounds.log"));
    let job = job().init(Model::load(stored("model.ubj")).unwrap()).rounds(3).checkpoint(folder.path("kept"));
    let (model, stats) = job.train_with_stats(stored("rows.csv")).unwrap();
    assert_eq!((stats.resumed_rounds, model.rounds()), (2, 7));
    assert_eq!(distance(&model, 6, "resumed.csv"), 0.0);
    assert_every_round_lowers_the_loss(&model);

    // This job named neither the model's weight nor its features, which format 1 did not inherit from the model.
    folder.text("bare/rounds.log", read("tests/fixtures/checkpoint-1/bare/rounds.log"));
    let bare =
        Trainer::new(params("")).label("grade").init(Model::load(stored("model.ubj")).unwrap()).rounds(1);
    assert_eq!(
        bare.checkpoint(folder.path("bare")).train_with_stats(stored("rows.csv")).unwrap().1.resumed_rounds,
        1
    );
}

#[test]
fn a_checkpoint_of_each_format_resumes() {
    for (log, expected) in [
        ("tests/fixtures/checkpoint-1/rounds.log", "expected.csv"),
        ("tests/fixtures/checkpoint-2/rounds.log", "../checkpoint-2/expected.csv"),
    ] {
        let folder = Folder::new();
        folder.text("kept/rounds.log", read(log));
        for rounds in [4, 6] {
            let job = job().rounds(rounds).checkpoint(folder.path("kept"));
            let (model, stats) = job.train_with_stats(stored("rows.csv")).unwrap();
            assert_eq!((stats.resumed_rounds, model.rounds()), (4, rounds), "{log}");
            assert_eq!(distance(&model, 4, expected), 0.0, "{log}");
            assert_every_round_lowers_the_loss(&model);
        }
    }
}

const CLAIMS: &str = "--label claims --exposure years --ordered band=low,mid,high --time week --half-life 9";

#[test]
fn a_model_of_format_3_keeps_its_exposure_its_order_and_its_half_life() {
    let folder = Folder::new();
    for name in ["claims.ubj", "claims.csv"] {
        folder.text(name, read(stored("../model-3").join(name)));
    }
    let predicted = folder.succeed("predict claims.csv --model claims.ubj").0;
    assert!(predicted.into_bytes() == read(stored("../model-3/claims-expected.csv")));
    folder.succeed("train claims.csv --init claims.ubj --rounds 1 --model inherited.ubj");
    folder.succeed(&format!("train claims.csv --init claims.ubj --rounds 1 --model given.ubj {CLAIMS}"));
    assert!(read(folder.path("inherited.ubj")) == read(folder.path("given.ubj")));
}

#[test]
fn a_log_of_trials_resumes() {
    let folder = Folder::new();
    folder.text("kept/trials/rounds.log", read("tests/fixtures/checkpoint-2/trials/rounds.log"));
    let tuner = Tuner::new(job().rounds(4).checkpoint(folder.path("kept"))).trials(5);
    let tuning = tuner.run(stored("rows.csv")).unwrap();
    let log = String::from_utf8_lossy(&read("tests/fixtures/checkpoint-2/trials/rounds.log")).into_owned();
    let is_stored = |trial| log.contains(&serde_json::to_string(trial).unwrap());
    assert_eq!(Vec::from_iter(tuning.trials().iter().map(is_stored)), [true, true, true, false, false]);
}

/// Jobs whose cuts and intercepts are no longer those of format 1.
const OLD_JOBS: [(&str, &str); 10] = [
    ("huber", "--label y -p objective=reg:pseudohubererror -p huber_slope=9"),
    ("squared-log", "--label y -p objective=reg:squaredlogerror"),
    ("absolute", "--label y -p objective=reg:absoluteerror"),
    ("quantile", "--label y -p objective=reg:quantileerror -p quantile_alpha=0.333"),
    ("expectile", "--label y -p objective=reg:expectileerror -p expectile_alpha=0.9"),
    ("aft", "--label-lower y --label-upper y2"),
    ("hinge", "--label late -p objective=binary:hinge"),
    ("positives", "--label late -p objective=binary:logistic -p scale_pos_weight=3"),
    ("raw", "--label late -p objective=binary:logitraw --holdout 0.3 --early-stopping 9"),
    ("approx", "--label late -p objective=binary:logistic -p tree_method=approx"),
];

#[test]
fn a_checkpoint_of_format_1_keeps_its_cuts_and_its_intercept() {
    let (folder, jobs) = (Folder::new(), Path::new("tests/fixtures/checkpoint-1/jobs"));
    folder.text("rows.csv", read(jobs.join("rows.csv")));
    let numbers = |text: Vec<u8>| -> Vec<f32> {
        String::from_utf8(text).unwrap().lines().skip(1).map(|line| line.parse().unwrap()).collect()
    };
    for (name, flags) in OLD_JOBS {
        folder.text(&format!("{name}/rounds.log"), read(jobs.join(format!("{name}.log"))));
        let job = format!("--features x -p max_bin=4 -p max_depth=1 --checkpoint {name} --model m.ubj");
        for rounds in [3, 5, 5] {
            folder.succeed(&format!("train rows.csv {flags} {job} --rounds {rounds}"));
            folder.succeed("predict rows.csv --model m.ubj --kind margin --rounds 0:3 --output margins.csv");
            let (ours, old) =
                (numbers(read(folder.path("margins.csv"))), numbers(read(jobs.join(format!("{name}.csv")))));
            assert_eq!([ours.len(), old.len()], [100; 2]);
            assert!(ours.iter().zip(old).all(|(ours, old)| (ours - old).abs() < 1e-5), "{name}");
            let model = Model::load(folder.path("m.ubj")).unwrap();
            // The log has a loss that takes each margin for a probability, and is far higher.
            assert!(name != "raw" || model.metrics()[1].values.iter().all(|&loss| loss < 0.8));
        }
    }
}
