//! A job on a binned table gives the model that it would give on the source.

use std::ops::ControlFlow;

use arrowwood::{Cancel, ErrorKind, Trainer};

use crate::same_bytes::{jobs, repeated_table};
use crate::support::*;

fn job<'a>(text: &str) -> Trainer<'a> {
    Trainer::new(params(text))
}

#[test]
fn every_job_gives_the_bytes_of_plain_training_each_time() {
    let rows = table(3000);
    for (number, (plain, binning)) in jobs().into_iter().zip(jobs()).enumerate() {
        let binned = match binning.bin(rows.clone()) {
            Ok(binned) => binned,
            Err(error) => {
                assert_mentions(error, &["process_type=update"]);
                continue;
            }
        };
        let expected = bytes(&plain.train(rows.clone()).unwrap());
        for _ in 0..2 {
            assert!(bytes(&job("").train_binned(&binned).unwrap().0) == expected, "job {number}");
        }
    }
}

#[test]
fn other_features_constraints_and_seeds_reuse_the_pages() {
    let rows = table(4000);
    let binned = trainer("late", "").eval(table(500)).bin(stream(slices(&rows, 700))).unwrap();
    for (text, dropped) in [
        ("max_depth=2 eta=0.1", &[][..]),
        ("seed=7 subsample=0.5 colsample_bytree=0.6 colsample_bynode=0.7", &["narrow", "town"]),
        (r#"monotone_constraints=narrow:1 interaction_constraints=[["count","town"]]"#, &["real"]),
        ("tree_method=sampled sample_rows=900 eval_metric=auc", &["size"]),
    ] {
        let kept = FEATURES.into_iter().filter(|name| !dropped.contains(name));
        let plain = job(text).label("late").features(kept).eval(table(500)).rounds(4).train(rows.clone());
        let (model, stats) = job(text).drop(dropped.iter().copied()).rounds(4).train_binned(&binned).unwrap();
        assert!(bytes(&model) == bytes(&plain.unwrap()), "{text}");
        assert!(stats.reused_pages && !stats.seconds.contains_key("sketch"));
    }
}

#[test]
fn a_spilled_table_outlives_a_cancelled_job_and_resumes_a_checkpoint() {
    let (folder, rows) = (Folder::new(), repeated_table(600_000));
    let path = folder.write("rows.parquet", &rows, 100_000);
    let plain = || trainer("grade", "max_depth=3").holdout(0.1).threads(2);
    let least = enough(plain().memory(1).train(&path).unwrap_err());
    let binned = plain().memory(least).bin(&path).unwrap();

    let cancel = Cancel::new();
    let cancelled = job("").checkpoint(folder.path("kept")).cancel_with(cancel.clone()).on_round(|_| {
        cancel.cancel();
        ControlFlow::Continue(())
    });
    assert_eq!(cancelled.train_binned(&binned).unwrap_err().kind(), ErrorKind::Cancelled);
    let (model, stats) = job("").checkpoint(folder.path("kept")).train_binned(&binned).unwrap();
    assert!(stats.spilled_bytes > 0 && stats.resumed_rounds > 0, "{stats:?}");
    assert!(bytes(&model) == bytes(&plain().train(&path).unwrap()));
}

#[test]
fn what_binning_has_fixed_is_refused() {
    let binned = trainer("y", "").holdout(0.2).bin(table(500)).unwrap();
    for (other, name) in [
        (job("max_bin=16"), "max_bin"),
        (job("objective=reg:gamma"), "objective"),
        (job("").label("w"), "label"),
        (job("").holdout(0.3), "holdout"),
        (job("").eval(table(9)), "eval"),
        (job("").memory(1 << 30), "memory"),
    ] {
        assert_mentions(other.train_binned(&binned).unwrap_err(), &[name, "fixed when the table was binned"]);
    }
    assert_mentions(job("").drop(["twon"]).train_binned(&binned).unwrap_err(), &["`twon`", "`town`"]);
    assert_mentions(job("").cross_validate_binned(&binned).unwrap_err(), &["no folds"]);
    job("max_bin=256").label("y").holdout(0.2).train_binned(&binned).unwrap();
}
