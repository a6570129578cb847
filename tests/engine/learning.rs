//! What the trees learn, on cases whose answers are known.

use std::sync::Arc;

use arrow_array::{Float64Array, StringArray};
use arrowwood::{Evaluator, PredictionKind, Predictor, Trainer};

use crate::support::*;

fn exact<'a>(text: &str) -> Trainer<'a> {
    Trainer::new(params(&format!("eta=1 lambda=0 {text}"))).label("y").rounds(1)
}

#[test]
fn leaves_follow_the_regularised_formula() {
    let rows = batch([("x", numbers([0.0, 0.0, 1.0, 1.0])), ("y", numbers([1.0, 3.0, 9.0, 11.0]))]);
    // The intercept is 6, so each leaf has G = ±8 and H = 2, and the gain is 2 × 64 / (2 + λ).
    for (text, low) in [
        ("eta=1 lambda=0", 2.0),
        ("eta=0.5 lambda=2", 5.0),
        ("eta=1 lambda=0 alpha=2", 3.0),
        ("eta=1 max_delta_step=0.5", 5.5),
        ("eta=1 lambda=2 gamma=32", 4.0),
        ("eta=1 lambda=2 gamma=32.1", 6.0),
        ("eta=1 min_child_weight=2.1", 6.0),
    ] {
        let model = Trainer::new(params(text)).label("y").rounds(1).train(rows.clone()).unwrap();
        assert_eq!(column(&model.predict(&rows).unwrap(), 0), [low, low, 12.0 - low, 12.0 - low], "{text}");
    }
}

#[test]
fn missing_values_learn_a_direction() {
    let x = Arc::new(Float64Array::from(vec![Some(0.0), Some(1.0), None, Some(f64::NAN)]));
    for labels in [[0.0, 8.0, 0.0, 0.0], [0.0, 8.0, 8.0, 8.0], [0.0, 0.0, 8.0, 8.0]] {
        let rows = batch([("x", x.clone()), ("y", numbers(labels))]);
        let model = exact("max_depth=1").train(rows.clone()).unwrap();
        assert_eq!(column(&model.predict(&rows).unwrap(), 0), labels.map(|label| label as f32));
    }
}

#[test]
fn one_split_separates_any_set_of_categories_and_an_unseen_one_is_missing() {
    let towns = Arc::new(StringArray::from(vec![
        Some("a"),
        Some("b"),
        Some("c"),
        Some("d"),
        Some("e"),
        Some("f"),
        Some("g"),
        None,
    ]));
    let labels = [4.0, 0.0, 4.0, 0.0, 0.0, 4.0, 0.0, 4.0];
    let rows = batch([("town", towns), ("y", numbers(labels))]);
    let model = exact("max_depth=1").train(rows.clone()).unwrap();
    assert_eq!(column(&model.predict(&rows).unwrap(), 0), labels.map(|label| label as f32));
    assert_eq!(column(&model.predict(&batch([("town", strings(["new", "b"]))])).unwrap(), 0), [4.0, 0.0]);
}

#[test]
fn many_categories_and_many_leaves_fit_wide_bin_indices() {
    let rows = 0..70_000;
    let label = |row: usize| f64::from(row.is_multiple_of(9000));
    let ids = batch([
        ("id", strings(rows.clone().map(|row| row.to_string()))),
        ("y", numbers(rows.clone().map(label))),
    ]);
    let model = exact("max_depth=1").train(ids.clone()).unwrap();
    assert!(model.metrics()[0].values[0] < 1e-6);

    let grid = batch([
        ("a", numbers(rows.clone().map(|row| (row / 256 % 256) as f64))),
        ("b", numbers(rows.clone().map(|row| (row % 256) as f64))),
        ("y", numbers(rows.map(|row| (row % 65_536) as f64))),
    ]);
    let model = exact("max_depth=0").train(grid.clone()).unwrap();
    assert!(
        column(&model.predict(&grid).unwrap(), 0)
            .iter()
            .enumerate()
            .all(|(row, &value)| value == (row % 65_536) as f32)
    );
}

#[test]
fn a_far_outlier_leaves_bits_for_the_other_rows() {
    let rows = 0..50_000;
    let x = numbers(rows.clone().map(|row| if row == 0 { 2.0 } else { (row % 2) as f64 }));
    let rows = batch([
        ("x", x),
        ("y", numbers(rows.map(|row| if row == 0 { 1e10 } else { (row % 2) as f64 / 100.0 }))),
    ]);
    let model = exact("base_score=0").rounds(2).train(rows.clone()).unwrap();
    let predicted = column(&model.predict(&rows.slice(0, 3)).unwrap(), 0);
    assert!(
        predicted[0] == 1e10 && (predicted[1] - 0.01).abs() < 1e-6 && predicted[2].abs() < 1e-6,
        "{predicted:?}"
    );
}

#[test]
fn a_class_of_one_in_100_000_is_learnt() {
    let rows = 0..200_000;
    let rare = || numbers(rows.clone().map(|row| f64::from(row < 2)));
    let rows = batch([("x", rare()), ("y", rare())]);
    let model = Trainer::new(params("objective=binary:logistic min_child_weight=0 eta=1 lambda=0.0001"))
        .label("y")
        .rounds(1)
        .train(rows.clone())
        .unwrap();
    let margin =
        column(&Predictor::new(&model).kind(PredictionKind::Margin).predict(&rows.slice(0, 1)).unwrap(), 0)
            [0];
    // The two rows have G = −2(1 − p) and H = 2p(1 − p), at p = 1e-5.
    let expected = (1e-5f64 / (1.0 - 1e-5)).ln() + 2.0 * (1.0 - 1e-5) / (2e-5 * (1.0 - 1e-5) + 1e-4);
    assert!((f64::from(margin) / expected - 1.0).abs() < 1e-5, "{margin} for {expected}");
}

#[test]
fn gradients_that_outgrow_the_scale_have_their_roots_summed_again() {
    // A learning rate of 1,025 multiplies every residual by −1,024 each round.
    let rows = batch([("x", numbers([0.0, 1.0])), ("y", numbers([-1.0, 1.0]))]);
    let (model, stats) = Trainer::new(params("eta=1025 lambda=0 max_depth=1"))
        .label("y")
        .rounds(2)
        .train_with_stats(rows.clone())
        .unwrap();
    assert_eq!(column(&model.predict(&rows).unwrap(), 0), [1_048_575.0, -1_048_575.0]);
    assert_eq!(stats.sweeps, 2 + 1 + 1);
    let error = Trainer::new(params("eta=1025 lambda=0")).label("y").train(rows).unwrap_err();
    assert_mentions(error, &["scale the labels"]);
}

#[test]
fn cached_margins_give_the_metrics_of_a_fresh_prediction() {
    let (all, folder) = (table(9000), Folder::new());
    // The evaluation rows have towns and extremes that the few training rows lack.
    let (train, test) = (all.slice(0, 1000), folder.write("test.parquet", &all.slice(1000, 8000), 3000));
    for (label, text) in [
        ("y", ""),
        ("y", "objective=reg:quantileerror quantile_alpha=0.3,0.4"),
        ("y", "objective=reg:gamma"),
        ("late", "objective=binary:hinge"),
        (
            "y",
            "objective=reg:expectileerror expectile_alpha=0.1,0.9 subsample=0.4 sampling_method=gradient_based",
        ),
        ("y", "grow_policy=lossguide max_leaves=9 max_depth=0 monotone_constraints=-1,1,1"),
        ("late", "subsample=0.3 num_parallel_tree=2 colsample_bytree=0.7"),
        ("grade", "subsample=0.7 sampling_method=gradient_based max_leaves=5"),
        ("late", "eval_metric=logloss,error@0.4,auc"),
        ("grade", "eval_metric=merror,mlogloss,aucpr"),
    ] {
        let model = trainer(label, text).weight("w").rounds(12).eval(&test).train(train.clone()).unwrap();
        let fresh =
            [Evaluator::new(&model).run(train.clone()).unwrap(), Evaluator::new(&model).run(&test).unwrap()]
                .concat();
        let cached: Vec<_> =
            model.metrics().iter().map(|curve| (curve.metric.clone(), curve.values[11])).collect();
        // Only an evaluator adds the coverage of several quantiles by itself.
        let recorded = fresh.into_iter().filter(|one| one.metric != "coverage");
        assert_eq!(cached, Vec::from_iter(recorded.map(|one| (one.metric, one.value))));
    }
}

#[test]
fn early_stopping_keeps_the_best_round_for_prediction() {
    let rows = table(800);
    for metric in ["logloss", "auc"] {
        let job = || trainer("late", &format!("eta=1 eval_metric={metric}")).holdout(0.3);
        let (model, stats) = job().rounds(500).early_stopping(4).train_with_stats(rows.clone()).unwrap();
        let (best, watched) = (model.best_rounds().unwrap(), &model.metrics()[1]);
        assert!((500..620).contains(&stats.rows) && watched.set == "holdout");
        assert_eq!((model.rounds(), watched.values.len()), (best, best + 4));
        let pick = if metric == "auc" { f64::max } else { f64::min };
        assert_eq!(Some(watched.values[best - 1]), watched.values.iter().copied().reduce(pick));
        assert_eq!(
            model.predict(&rows).unwrap(),
            job().rounds(best).train(rows.clone()).unwrap().predict(&rows).unwrap()
        );
    }
}

#[test]
fn classes_are_sorted_names_and_the_positive_one_can_be_chosen() {
    let rows = batch([("x", numbers([0.0, 1.0])), ("y", strings(["yes", "no"]))]);
    let job = || exact("min_child_weight=0");
    let (usual, other) =
        (job().train(rows.clone()).unwrap(), job().positive("no").train(rows.clone()).unwrap());
    assert_eq!(
        (usual.classes(), other.classes()),
        (&["no", "yes"].map(String::from)[..], &["yes", "no"].map(String::from)[..])
    );
    assert!(
        column(&usual.predict(&rows).unwrap(), 0)[0] > 0.8
            && column(&other.predict(&rows).unwrap(), 0)[0] < 0.2
    );
    for model in [usual, other] {
        assert_eq!(
            &Predictor::new(&model).kind(PredictionKind::Class).predict(&rows).unwrap()["class"],
            &rows["y"]
        );
    }
}

#[test]
fn a_narrow_cluster_gets_its_share_of_the_bins() {
    // Without refinement the cluster would be one bucket, and no split could fall inside it.
    let value = |row: usize| {
        if row.is_multiple_of(2) { (160.0 * noise(row, 1) - 80.0).exp() } else { 1000.0 + noise(row, 1) }
    };
    let rows = batch([
        ("x", numbers((0..60_000).map(value))),
        ("y", numbers((0..60_000).map(|row| f64::from(value(row) > 1000.5)))),
    ]);
    let model = exact("max_depth=1").train(rows).unwrap();
    assert!(model.metrics()[0].values[0] < 0.05);
}
