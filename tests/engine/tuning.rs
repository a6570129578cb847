//! Searching parameters and features.

use std::time::Duration;

use arrowwood::{Model, Trainer, Trial, Tuner, Tuning};

use crate::support::*;

fn base<'a>() -> Trainer<'a> {
    trainer("late", "").rounds(40)
}

/// What a search has found, without its times.
fn findings(tuning: &Tuning) -> (Vec<u8>, Vec<Trial>) {
    let mut trials = tuning.trials().to_vec();
    for trial in &mut trials {
        trial.seconds = 0.0;
    }
    (bytes(tuning.model()), trials)
}

#[test]
fn the_best_model_is_that_of_plain_training_with_its_parameters() {
    let rows = table(3000);
    let tuning = Tuner::new(base()).trials(12).run(rows.clone()).unwrap();
    let (best, trials) = (tuning.best(), tuning.trials());
    assert!(trials.iter().all(|trial| trial.is_stopped || best.score <= trial.score));
    assert!(trials.iter().any(|trial| trial.is_stopped && trial.trained_rounds < 40));
    assert!(trials.iter().any(|trial| !trial.drop.is_empty()));

    let mut chosen = params("");
    chosen.set_all(&best.params).unwrap();
    let kept = FEATURES.into_iter().filter(|name| !best.drop.iter().any(|dropped| dropped == name));
    let plain = Trainer::new(chosen).label("late").features(kept).holdout(0.2).rounds(40).early_stopping(24);
    assert!(bytes(&plain.train(rows).unwrap()) == bytes(tuning.model()));
    assert_eq!(tuning.model().metrics()[1].values[best.rounds - 1], best.score.unwrap());
}

#[test]
fn threads_sources_and_interruptions_leave_the_search_unchanged() {
    let (folder, rows) = (Folder::new(), table(3000));
    for vary in [|job: Trainer<'static>| job, |job: Trainer<'static>| job.weight("w").time("time").cv(3)] {
        let expected = findings(&Tuner::new(vary(base()).threads(1)).trials(8).run(rows.clone()).unwrap());
        let kept = Folder::new();
        let resumable = || Tuner::new(vary(base()).threads(3).checkpoint(kept.path("")));
        let first = resumable().trials(3).run(folder.write("rows.csv", &rows, 500)).unwrap();
        let resumed = resumable().trials(8).run(stream(slices(&rows, 77))).unwrap();
        let has_folds = resumed.model().metrics().len() == 1;
        assert!(
            resumed.trials().iter().all(|trial| trial.score.is_none() == (trial.is_stopped && has_folds))
        );
        // A trial that ran again would have another time.
        assert_eq!(first.trials(), &resumed.trials()[..3]);
        assert!(findings(&resumed) == expected);
        assert_mentions(resumable().range("gamma", 0.0, 1.0).run(rows.clone()).unwrap_err(), &["space"]);
    }
}

#[test]
fn a_feature_that_only_fits_noise_is_left_out() {
    let all = || 0..2000;
    let id = strings(all().map(|row| format!("id{}", (noise(row, 2) * 400.0) as u32)));
    let y = numbers(all().map(|row| noise(row, 1) + noise(row, 3)));
    let rows = batch([("x", numbers(all().map(|row| noise(row, 1)))), ("id", id), ("y", y)]);
    let tuning = Tuner::new(Trainer::new(params("")).label("y")).may_drop([""; 0]).run(rows).unwrap();
    assert_eq!(Vec::from_iter(tuning.model().feature_names()), ["x"]);
    // No other subset is one step from the best.
    assert_eq!(tuning.trials().len(), 2);
}

#[test]
fn a_higher_score_wins_if_the_metric_says_so_and_values_stay_in_the_space() {
    let trainer = trainer("late", "eval_metric=auc");
    let tuner = Tuner::new(trainer)
        .range("max_depth", 1.0, 4.0)
        .log_range("eta", 0.01, 0.5)
        .choices("lambda", [0, 9]);
    let tuning = tuner.trials(15).run(table(2000)).unwrap();
    for Trial { params, score, is_stopped, .. } in tuning.trials() {
        assert!(*is_stopped || *score <= tuning.best().score);
        assert!(
            ["1", "2", "3", "4"].contains(&&*params["max_depth"])
                && ["0", "9"].contains(&&*params["reg_lambda"])
        );
        assert!((0.01..=0.5).contains(&params["learning_rate"].parse::<f64>().unwrap()));
    }
}

#[test]
fn the_first_trial_is_finished_however_short_the_time() {
    let tuning = Tuner::new(base()).time_limit(Duration::ZERO).run(table(500)).unwrap();
    assert!(tuning.trials().len() == 1 && tuning.model().rounds() > 0);
}

#[test]
fn a_search_continues_a_model() {
    let (first, rows) = (trainer("late", "max_depth=2").train(table(300)).unwrap(), table(2000));
    let tuning =
        Tuner::new(Trainer::new(params("")).init(first.clone()).rounds(5)).trials(9).run(rows).unwrap();
    assert!(tuning.trials().iter().all(|trial| trial.drop.is_empty()));
    assert_eq!(tuning.model().rounds(), 3 + tuning.best().rounds);
    assert_eq!(tuning.model().tree_text(2).unwrap(), first.tree_text(2).unwrap());
}

#[test]
fn a_space_that_cannot_be_searched_is_refused_before_any_row_is_read() {
    let folder = Folder::new();
    for (flags, words) in [
        ("--space max_dept=3:5", "max_depth"),
        ("--space max_depth=5:3", "LOW:HIGH"),
        ("--space lambda=0:1:log", "above 0"),
        ("--space max_bin=16,64", "share their pages"),
        ("--space eta=0.1,0.2 -p eta=0.3", "keep one"),
        ("--space eta=0.1 --space learning_rate=0.2", "twice"),
        ("--trials 0", "1 or more"),
        ("--time-limit soon", "90s"),
    ] {
        let output = folder.run(&format!("tune absent.csv --label y --model m.ubj {flags}"));
        assert_eq!(output.status.code(), Some(2), "{flags}");
        assert_mentions(String::from_utf8_lossy(&output.stderr), &[words]);
    }
}

#[test]
fn the_command_writes_the_model_and_the_trials() {
    let folder = Folder::new();
    folder.write("rows.parquet", &table(1000), 1000);
    let line = "tune rows.parquet --label late --features real,town --rounds 9 --trials 4 --model m.ubj";
    let (printed, notes) = folder.succeed(&format!("{line} --space max_depth=1:8 --format csv"));
    assert!(
        printed.starts_with("trial,status,logloss,rounds,seconds,max_depth\n")
            && printed.lines().count() == 5
    );
    let flags = notes.split("is the best: ").nth(1).unwrap().lines().next().unwrap();
    folder
        .succeed(&format!("train rows.parquet --label late --features real,town --model again.ubj {flags}"));
    assert!(read(folder.path("m.ubj")) == read(folder.path("again.ubj")));
    let refusal =
        folder.run(&format!("{line} --space tree_method=hist,sampled --space subsample=0.5:1")).stderr;
    assert_mentions(
        String::from_utf8(refusal).unwrap(),
        &["`--space` allows `subsample=0.5 with tree_method=sampled`"],
    );
    folder.succeed(&format!("{line} --output trials.csv"));
    assert_mentions(String::from_utf8(read(folder.path("trials.csv"))).unwrap(), &[",best,", "cat_smooth"]);
    assert!(Model::load(folder.path("m.ubj")).unwrap().parameters().contains_key("learning_rate"));
}
