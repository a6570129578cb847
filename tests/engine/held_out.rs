//! The rules that choose held-out rows: by class, by group, and by a column.

use std::sync::Arc;

use arrow_array::{BooleanArray, Int64Array, RecordBatch};
use arrowwood::Trainer;

use crate::support::*;
use crate::workers::{assert_all, share_of, train_workers};

const ROWS: usize = 1000;

fn user(row: usize) -> usize {
    (50.0 * noise(row, 1)) as usize
}

/// `y` depends on the user alone, whom `x` gives away. Every twentieth row is `rare`.
fn rows() -> RecordBatch {
    let all = || 0..ROWS;
    batch([
        ("x", numbers(all().map(|row| user(row) as f64))),
        ("user", strings(all().map(|row| format!("u{}", user(row))))),
        ("y", numbers(all().map(|row| noise(user(row), 2)))),
        ("rare", Arc::new(BooleanArray::from_iter(all().map(|row| Some(row % 20 == 7))))),
        ("is_test", Arc::new(BooleanArray::from_iter(all().map(|row| Some(row >= 700))))),
        ("fold", Arc::new(Int64Array::from_iter_values(all().map(|row| row as i64 / 300 - 1)))),
        ("first", numbers(all().map(|row| [0.0, 1.0, -1.0, -1.0][row / 250]))),
        ("second", numbers(all().map(|row| [0.0, 0.0, 1.0, -1.0][row / 250]))),
    ])
}

fn job<'a>(label: &str, text: &str) -> Trainer<'a> {
    Trainer::new(params(text)).label(label).features(["x"]).rounds(3)
}

/// The last loss on the rows from `test.0` to `test.1`, of a job that trains on `training`.
fn loss_by_hand(training: RecordBatch, test: (usize, usize)) -> f64 {
    let test = rows().slice(test.0, test.1 - test.0);
    job("y", "").eval(test).train(training).unwrap().metrics()[1].values[2]
}

#[test]
fn stratifying_gives_each_part_its_share_of_a_rare_class() {
    for seed in 0..10 {
        // The model always says no, so its error is the share of the rare class.
        let job = || job("rare", &format!("eta=0.001 eval_metric=error seed={seed}")).stratify();
        let model = job().holdout(0.2).train(rows()).unwrap();
        assert!((model.metrics()[1].values[0] - 0.05).abs() < 0.0051, "{seed}: {:?}", model.metrics());
        let folds = job().cv(5).cross_validate(rows()).unwrap();
        assert!((folds[1].mean[0] - 0.05).abs() < 1e-6 && folds[1].deviation[0] < 1e-6, "{seed}: {folds:?}");
    }
}

#[test]
fn no_group_is_on_both_sides() {
    // These trees learn the label of every user whom they see.
    let job = || job("y", "eta=1 lambda=0 max_depth=20");
    let held_out = |job: Trainer<'_>| job.holdout(0.3).train_with_stats(rows()).unwrap().1;
    let (mixed, whole) = (held_out(job()), held_out(job().split_by("user")));
    assert!(mixed.metrics[1].values[2] < 0.001 && whole.metrics[1].values[2] > 0.2);
    assert!(whole.rows.abs_diff(700) < 20, "{}", whole.rows);

    // With as many folds as users, each fold is one user. These models have no splits, so their cuts do not matter.
    let job = || self::job("y", "gamma=1e9");
    let folds = job().cv(50).split_by("user").cross_validate(rows()).unwrap();
    let alone = (0..50).map(|left_out| {
        let is_held_out = BooleanArray::from_iter((0..ROWS).map(|row| Some(user(row) == left_out)));
        let rows =
            batch([("x", rows()["x"].clone()), ("y", rows()["y"].clone()), ("test", Arc::new(is_held_out))]);
        job().holdout_column("test").train(rows).unwrap().metrics()[1].values[2]
    });
    assert!((folds[1].mean[2] - alone.sum::<f64>() / 50.0).abs() < 1e-6);
}

#[test]
fn a_holdout_passes_over_a_group_that_is_too_large() {
    let group = |row: usize| (row / 200).saturating_sub(11) as f64;
    let rows = batch([
        ("x", numbers((0..3000).map(group))),
        ("g", numbers((0..3000).map(group))),
        ("y", numbers([1.0; 3000])),
    ]);
    for seed in 0..12 {
        let job = job("y", &format!("seed={seed}")).holdout(0.2).split_by("g");
        assert_eq!(job.train(rows.clone()).unwrap().training_rows(), Some(2400), "{seed}");
    }
}

#[test]
fn a_column_gives_the_held_out_rows() {
    let model = job("y", "").holdout_column("is_test").train(rows()).unwrap();
    assert_eq!(model.training_rows(), Some(700));
    assert_eq!(model.metrics()[1].values[2], loss_by_hand(rows().slice(0, 700), (700, ROWS)));
}

#[test]
fn columns_give_the_folds() {
    let without = |start: usize, end: usize| {
        let parts = [rows().slice(0, start), rows().slice(end, ROWS - end)];
        loss_by_hand(arrow_select::concat::concat_batches(&rows().schema(), &parts).unwrap(), (start, end))
    };
    // The first 300 rows are in fold -1, and so are never held out.
    let named = job("y", "").fold_column("fold").cross_validate(rows()).unwrap();
    assert!(
        (named[1].mean[2] - (without(300, 600) + without(600, 900) + without(900, ROWS)) / 3.0).abs() < 1e-6
    );

    let growing = job("y", "").fold_column("first").fold_column("second").cross_validate(rows()).unwrap();
    let by_hand =
        loss_by_hand(rows().slice(0, 250), (250, 500)) + loss_by_hand(rows().slice(0, 500), (500, 750));
    assert!((growing[1].mean[2] - by_hand / 2.0).abs() < 1e-6);
}

#[test]
fn the_column_of_a_rule_is_no_feature_and_scoring_does_not_need_it() {
    let rows = rows().project(&[0, 1, 2]).unwrap();
    let model =
        Trainer::new(params("")).label("y").rounds(1).holdout(0.2).split_by("user").train(rows).unwrap();
    assert_eq!(Vec::from_iter(model.feature_names()), ["x"]);
}

#[test]
fn sources_and_workers_hold_out_the_same_rows() {
    let (rows, folder) = (rows(), Folder::new());
    let csv = folder.write("rows.csv", &rows, ROWS);
    arrowwood::Dataset::new(folder.path("dataset")).append(rows.clone()).unwrap();
    let jobs: [fn() -> Trainer<'static>; 4] = [
        || job("rare", "").holdout(0.3).stratify(),
        || job("user", "").holdout(0.3).stratify().weight("y"),
        || job("y", "").holdout(0.3).split_by("user"),
        || job("y", "").holdout_column("is_test"),
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        let expected = job().threads(1).train(rows.clone()).unwrap();
        let dataset = || folder.path("dataset").into();
        for source in [stream(slices(&rows, 13)), (&csv).into(), dataset(), dataset()] {
            assert!(bytes(&job().threads(3).train(source).unwrap()) == bytes(&expected), "job {number}");
        }
        assert_all(
            train_workers((0..3).map(|rank| (job(), share_of(&rows, rank, 3))).collect()),
            &expected,
            number,
        );
    }
}

#[test]
fn rules_that_cannot_be_followed_are_refused() {
    let job = || job("y", "");
    for (job, words) in [
        (job().stratify(), ["`stratify`", "add `holdout` or `cv`"]),
        (job().holdout(0.2).stratify(), ["`stratify`", "class"]),
        (job().holdout(0.2).stratify().split_by("user"), ["`stratify` and `split_by`", "keep one"]),
        (job().holdout(0.2).holdout_column("is_test"), ["`holdout_column`", "leave out `holdout`"]),
        (job().holdout(0.2).split_by("usr"), ["`usr`", "`user`"]),
        (job().holdout_column("fold"), ["`fold`", "true or 1"]),
        (job().fold_column("first").fold_column("fold"), ["`fold`", "-1 for neither"]),
        (job().cv(51).split_by("user"), ["`cv = 51`", "without rows"]),
    ] {
        assert_mentions(job.train(rows()).unwrap_err(), &words);
    }
}
