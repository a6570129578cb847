//! The CPU backend against the reference, and the guesses that it makes at the next round.

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::run::open_source;
use super::{BoostRequest, Job, PageSets};
use crate::Params;
use crate::model::Tree;
use crate::params::options::JobOptions;
use crate::runtime::{Context, Resources};
use crate::train::backend::Hardware;
use crate::train::boost::RoundParams;
use crate::train::prepare::{Prepared, prepare};
use crate::train::{Settings, Stats};

const ROUNDS: usize = 3;

/// Real rows, with missing values and with features of few and of many categories.
fn flights() -> RecordBatch {
    let file = std::fs::File::open("examples/flights.parquet").unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().with_batch_size(2500);
    reader.build().unwrap().next().unwrap().unwrap()
}

fn predicting(label: &str) -> JobOptions {
    JobOptions { label: vec![label.into()], holdout: Some(0.2), ..JobOptions::default() }
}

/// Bins the flights, and gives `test` the job, its rows and its intercepts.
fn with_job<T>(
    params: &str,
    options: JobOptions,
    test: impl FnOnce(&mut Job<'_>, &PageSets, &[f32]) -> T,
) -> T {
    let mut all = Params::new().with("max_depth", 4).unwrap();
    all.set_all(params.split_whitespace().filter_map(|pair| pair.split_once('='))).unwrap();
    let mut settings = Settings::new(all, options).unwrap();
    let arena = typed_arena::Arena::new();
    let context = Context::new(Resources { threads: Some(2), ..Resources::default() }).unwrap();
    let input = open_source(&context, &mut settings, flights().into()).unwrap();
    let prepared = prepare(&context, &settings, &arena, input, Vec::new(), &mut Stats::default()).unwrap();
    let Prepared { mut job, rows, .. } = prepared;
    let base_score = job.base_score(&rows.sets[0]).unwrap();
    test(&mut job, &rows, &base_score)
}

/// The trees and the metrics of a few rounds. `guess` makes the guess at each next round from the true one.
fn train(
    job: &Job<'_>,
    rows: &PageSets,
    base_score: &[f32],
    guess: fn(RoundParams<'_>) -> Option<RoundParams<'_>>,
) -> (Vec<Tree>, Vec<Vec<f64>>) {
    let mut session =
        job.hardware.open_session(job.session_parts(rows.share(), base_score, 0).unwrap()).unwrap();
    let mut state = job.initial_state(&["train", "holdout"]);
    for round in 0..ROUNDS {
        session.step(&mut state, job.round_params(round), guess(job.round_params(round + 1))).unwrap();
    }
    assert!(state.trees.iter().any(|tree| tree.nodes.len() > 7));
    (state.trees, state.curves.into_iter().map(|curve| curve.values).collect())
}

#[test]
fn the_cpu_grows_the_trees_of_the_reference() {
    for (label, params) in [
        ("late", "eval_metric=logloss,error"),
        ("late", "sparse_threshold=1"),
        ("late", "subsample=0.4 colsample_bytree=0.5"),
        ("late", "subsample=0.8 num_parallel_tree=2"),
        ("late", "rate_drop=0.5 one_drop=true"),
        ("late", "grow_policy=lossguide max_leaves=9 max_depth=0"),
        ("late", "max_depth=7 interaction_constraints=[[0,1,2,3,4],[4,5,6,7,8]] colsample_bynode=0.8"),
        ("origin", ""),
        ("origin", "multi_strategy=multi_output_tree"),
        ("distance", "monotone_constraints=month:1 max_bin=1000"),
        ("distance", "objective=reg:absoluteerror"),
    ] {
        with_job(params, predicting(label), |job, rows, base_score| {
            let on_cpu = train(job, rows, base_score, |next| Some(next));
            job.hardware = Hardware::Reference.into();
            assert!(on_cpu == train(job, rows, base_score, |next| Some(next)), "{label}: {params}");
        });
    }
}

#[test]
fn a_wrong_guess_at_the_next_round_changes_nothing() {
    let ranking = JobOptions { group: Some("dest".into()), ..predicting("late") };
    for (options, params) in [
        (predicting("late"), "subsample=0.4"),
        (predicting("late"), "tree_method=approx"),
        (ranking, "objective=rank:ndcg lambdarank_unbiased=true"),
    ] {
        with_job(params, options, |job, rows, base_score| {
            let expected = train(job, rows, base_score, |next| Some(next));
            let wrong =
                train(job, rows, base_score, |next| Some(RoundParams { earlier_rates: 99.0, ..next }));
            assert!(wrong == expected && train(job, rows, base_score, |_| None) == expected, "{params}");
        });
    }
}

#[test]
fn the_cpu_grows_the_trees_of_the_reference_on_samples() {
    for (label, params) in [("late", "colsample_bytree=0.4"), ("late", "sparse_threshold=1"), ("origin", "")]
    {
        let params = format!("tree_method=sampled sample_rows=300 eta=0.05 {params}");
        with_job(&params, predicting(label), |job, rows, base_score| {
            let mut outcomes = Vec::new();
            for hardware in [Hardware::Cpu, Hardware::Reference] {
                job.hardware = hardware.into();
                let mut state = job.initial_state(&["train", "holdout"]);
                let request =
                    BoostRequest { rows: rows.share(), rounds: 12, checkpoint: None, on_round: None };
                job.boost(request, base_score, &mut state, &mut Stats::default()).unwrap();
                assert!(state.samples[0].is_some());
                outcomes.push((state.trees, state.curves, state.samples));
            }
            assert!(outcomes[0] == outcomes[1], "{label}: {params}");
        });
    }
}
