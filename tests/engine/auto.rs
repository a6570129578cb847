//! `auto`: what it chooses, and that the choice is an ordinary job.

use std::ops::ControlFlow;

use arrow_array::RecordBatch;
use arrowwood::{AutoChoice, Dataset, Model, Trainer};

use crate::support::*;
use crate::workers::{assert_all, share_of, train_workers};

/// A job that leaves the rounds open too.
fn plain<'a>(label: &str, text: &str) -> Trainer<'a> {
    Trainer::new(params(text)).label(label).features(FEATURES)
}

fn train(job: Trainer<'_>, rows: &RecordBatch) -> (Model, AutoChoice) {
    let (model, stats) = job.auto().train_with_stats(rows.clone()).unwrap();
    (model, stats.auto.unwrap())
}

/// Gives `choice` to the job that `make` builds from the text of its parameters.
fn with_choice<'a>(make: impl Fn(&str) -> Trainer<'a>, choice: &AutoChoice) -> Trainer<'a> {
    let pairs = Vec::from_iter(choice.params.iter().map(|(name, value)| format!("{name}={value}")));
    let mut job = make(&pairs.join(" ")).drop(&choice.drop);
    if let Some(rounds) = choice.rounds {
        job = job.rounds(rounds);
    }
    if let Some(count) = choice.folds {
        job = job.cv(count);
    }
    if let Some(rounds) = choice.early_stopping {
        job = job.early_stopping(rounds);
    }
    if let Some(share) = choice.holdout {
        job = job.holdout(share);
    }
    if choice.stratify { job.stratify() } else { job }
}

/// A column of all different ids, a weak id, a number, and a label of 0 and 1.
fn visits(rows: usize) -> RecordBatch {
    let site = |row| (40.0 * noise(row, 1)) as usize;
    batch([
        ("visit", strings((0..rows).map(|row| format!("v{row}")))),
        ("site", strings((0..rows).map(|row| format!("s{}", site(row))))),
        ("x", numbers((0..rows).map(|row| noise(row, 2)))),
        (
            "y",
            numbers(
                (0..rows).map(|row| f64::from(noise(site(row), 3) + noise(row, 2) + noise(row, 4) > 1.7)),
            ),
        ),
    ])
}

#[test]
fn the_choice_gives_the_same_model_in_place_of_auto() {
    let rows = table(900);
    let jobs: [fn(&str) -> Trainer<'static>; 9] = [
        |text| plain("y", text),
        |text| plain("late", text).weight("w"),
        |text| plain("grade", &format!("max_leaves=6 {text}")),
        |text| plain("y", text).eval(table(1200).slice(900, 300)),
        |text| plain("late", text).holdout(0.25).stratify(),
        |text| plain("stars", text).group("query"),
        |text| plain("y", &format!("objective=reg:absoluteerror {text}")).cv(3),
        |text| plain("y", text).init(trainer("y", "").train(table(200)).unwrap()),
        |text| Trainer::new(params(text)).label_bounds("from", "to").features(FEATURES),
    ];
    for (number, job) in jobs.into_iter().enumerate() {
        let (model, choice) = train(job(""), &rows);
        let again = with_choice(job, &choice).train(rows.clone()).unwrap();
        assert!(bytes(&again) == bytes(&model), "job {number}: {choice:?}");
    }
}

#[test]
fn the_command_prints_flags_that_give_the_same_model() {
    let folder = Folder::new();
    let visits = visits(800);
    let column = |name| (name, visits[name].clone());
    let side = ("side", strings((0..800).map(|row| ["a", "b", "c"][row % 3])));
    folder.write("rows.csv", &batch([column("visit"), column("site"), column("x"), column("y"), side]), 800);
    let by_position = " -p interaction_constraints=[[1],[2]]";
    for more in [
        by_position,
        " --drop x",
        " --drop site -p feature_weights=x:2",
        " --split-by side",
        "",
        " --split-by site",
        " --stratify",
        " --holdout 0.2 --rounds 9",
        " --early-stopping 3",
    ] {
        let (_, log) = folder.succeed(&format!("train rows.csv --label y --auto --model auto.ubj{more}"));
        assert_eq!(log.contains("`visit` is left out"), more != by_position, "{log}");
        let flags = log.lines().find_map(|line| line.split_once("in its place: ")).unwrap().1;
        folder.succeed(&format!("train rows.csv --label y --model given.ubj {flags}{more}"));
        assert!(read(folder.path("given.ubj")) == read(folder.path("auto.ubj")), "{flags}");
    }
}

#[test]
fn whatever_is_given_stays() {
    let rows = table(600);
    let given = "eta=0.25 max_depth=2 subsample=1 colsample_bynode=0.9 cat_smooth=3 cat_penalty=0.5 max_categories=99";
    let (model, choice) = train(plain("y", given).rounds(7), &rows);
    assert!(choice.params.is_empty(), "{choice:?}");
    assert!(bytes(&model) == bytes(&plain("y", given).rounds(7).train(rows.clone()).unwrap()));

    // The learning rate and the rounds make up for each other.
    let rate = |rounds| {
        train(plain("y", "").rounds(rounds), &rows).1.params["learning_rate"].parse::<f64>().unwrap()
    };
    assert!(rate(400) < 0.5 * rate(40));
    let rounds = |text| train(plain("y", text), &rows).0.rounds();
    assert!(rounds("eta=0.02") > 3 * rounds("eta=0.3"));
}

#[test]
fn the_objective_follows_the_labels() {
    let rows = table(300);
    let objective = |job: Trainer<'_>, rows| train(job.rounds(2), rows).0.objective().to_owned();
    assert_eq!(objective(plain("y", ""), &rows), "reg:squarederror");
    assert_eq!(objective(plain("stars", ""), &rows), "reg:squarederror");
    assert_eq!(objective(plain("grade", ""), &rows), "multi:softprob");
    assert_eq!(objective(plain("stars", "").group("query"), &rows), "rank:ndcg");
    let visits = visits(300);
    assert_eq!(objective(Trainer::new(params("")).label("y"), &visits), "binary:logistic");
    assert_eq!(
        objective(Trainer::new(params("objective=count:poisson")).label("y"), &visits),
        "count:poisson"
    );
}

#[test]
fn unique_ids_are_left_out_unless_they_are_named() {
    let (rows, job) = (visits(500), || Trainer::new(params("")).label("y").rounds(5));
    let (model, choice) = train(job(), &rows);
    assert_eq!(
        (Vec::from_iter(model.feature_names()), choice.drop),
        (vec!["site", "x"], vec!["visit".into()])
    );
    for job in [job().features(["visit", "x"]), job().categorical(["visit"])] {
        assert_eq!(train(job, &rows).0.feature_names().next(), Some("visit"));
    }
}

#[test]
fn auto_beats_the_defaults_on_rows_that_neither_saw() {
    let all = visits(6000);
    let (rows, unseen) = (all.slice(0, 2000), all.slice(2000, 4000));
    let job = || Trainer::new(params("objective=binary:logistic")).label("y");
    let loss = |model: Model| {
        let scores = column(&arrowwood::Predictor::new(&model).predict(&unseen).unwrap(), 0);
        let labels = arrow_array::cast::as_primitive_array::<arrow_array::types::Float64Type>(&unseen["y"]);
        scores.iter().zip(labels.values()).map(|(&p, y)| -(1.0 - y - f64::from(p)).abs().ln()).sum::<f64>()
    };
    assert!(loss(train(job(), &rows).0) < 0.85 * loss(job().drop(["visit"]).train(rows.clone()).unwrap()));
}

#[test]
fn tables_of_any_small_size_train() {
    for rows in [1, 2, 5, 39, 40, 41] {
        let (model, _) = train(plain("y", ""), &table(rows));
        assert_eq!(model.training_rows(), Some(rows as u64));
    }
}

#[test]
fn trials_cope_with_a_class_that_some_folds_lack_and_refuse_a_single_group() {
    let all = || 0..500;
    let rows = batch([
        ("x", numbers(all().map(|row| noise(row, 1)))),
        ("one", numbers(all().map(|_| 1.0))),
        ("y", numbers(all().map(|row| f64::from(row < 3)))),
    ]);
    let job = |text| Trainer::new(params(text)).label("y");
    assert_eq!(train(job("eval_metric=auc"), &rows).0.metrics()[0].metric, "auc");
    assert_mentions(
        job("").auto().split_by("one").train(rows).unwrap_err(),
        &["too few rows or groups", "`eval`"],
    );
}

#[test]
fn a_watcher_chooses_afresh_as_its_dataset_grows() {
    let (folder, rows) = (Folder::new(), visits(3030));
    let watch = |more: &str| {
        folder.succeed(&format!("dataset watch d in --once --settle 0 --model m.ubj --label y --auto{more}"));
        Model::load(folder.path("m.ubj")).unwrap()
    };
    // So few rows get no row sampling, and the smallest depth.
    folder.write("in/0.csv", &rows.slice(0, 30), 30);
    assert!(!watch("").parameters().contains_key("subsample"));
    folder.write("in/1.csv", &rows.slice(30, 2000), 2000);
    let retrained = watch("");
    let afresh =
        train(Trainer::new(params("")).label("y").features(["visit", "site", "x"]), &rows.slice(0, 2030)).0;
    assert!(trees(&retrained) == trees(&afresh));
    folder.write("in/2.csv", &rows.slice(2030, 1000), 1000);
    assert_eq!(watch(" --update refresh").rounds(), retrained.rounds());
}

#[test]
fn resources_sources_and_interruptions_leave_the_model_unchanged() {
    let (rows, folder) = (visits(3000), Folder::new());
    let job = || Trainer::new(params("")).label("y").auto();
    let expected = bytes(&job().threads(1).train(rows.clone()).unwrap());
    let csv = folder.write("rows.csv", &rows, 3000);
    Dataset::new(folder.path("dataset")).append(&csv).unwrap();
    let least = enough(job().memory(1).train(&csv).unwrap_err());
    assert!(bytes(&job().threads(3).memory(least).train(&csv).unwrap()) == expected);
    assert!(bytes(&job().train(stream(slices(&rows, 77))).unwrap()) == expected);
    assert!(bytes(&job().train(folder.path("dataset")).unwrap()) == expected);

    let resumable = || job().checkpoint(folder.path("kept"));
    resumable().on_round(|_| ControlFlow::Break(())).train(rows.clone()).unwrap();
    let (resumed, stats) = resumable().train_with_stats(rows.clone()).unwrap();
    assert!(stats.resumed_rounds == 1 && bytes(&resumed) == expected);
}

#[test]
fn workers_hold_out_rows_in_place_of_folds() {
    let rows = visits(2400);
    let job = |text: &str| Trainer::new(params(text)).label("y");
    let workers =
        |size| train_workers((0..size).map(|rank| (job("").auto(), share_of(&rows, rank, size))).collect());
    let (model, stats) = workers(2).remove(0).unwrap();
    let choice = stats.auto.unwrap();
    assert_eq!((choice.holdout, choice.stratify), (Some(0.2), true));
    assert_all(workers(3), &model, "three workers");
    assert!(bytes(&with_choice(job, &choice).train(rows.clone()).unwrap()) == bytes(&model));
}
