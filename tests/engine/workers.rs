//! Several workers, as threads of this process, give one machine's model.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};

use arrow_array::{Array, RecordBatch};
use arrowwood::{
    CallbackError, Cancel, Collective, ErrorKind, Model, ModelFormat, Result, Source, Stats, Trainer,
};
use proptest::prelude::*;

use crate::support::*;

struct Threads {
    rank: usize,
    shared: Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>,
    on_sum: Arc<dyn Fn() + Send + Sync>,
}

impl Collective for Threads {
    fn rank(&self) -> usize {
        self.rank
    }

    fn world_size(&self) -> usize {
        self.shared.1.lock().unwrap().len()
    }

    fn allreduce(&self, values: &mut [i64]) -> Result<(), CallbackError> {
        let all = self.allgather(bytemuck::cast_slice(values))?;
        if self.rank == 1 {
            (self.on_sum)();
        }
        values.fill(0);
        for theirs in all.iter().map(|bytes| bytemuck::pod_collect_to_vec::<u8, i64>(bytes)) {
            assert_eq!(theirs.len(), values.len());
            values.iter_mut().zip(theirs).for_each(|(sum, value)| *sum = sum.wrapping_add(value));
        }
        Ok(())
    }

    fn allgather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, CallbackError> {
        let (barrier, slots) = &*self.shared;
        slots.lock().unwrap()[self.rank] = bytes.into();
        barrier.wait();
        let all = slots.lock().unwrap().clone();
        barrier.wait();
        Ok(all)
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) -> Result<(), CallbackError> {
        self.allgather(bytes).map(|all| bytes.copy_from_slice(&all[root]))
    }
}

/// Each worker's outcome.
pub fn train_workers(workers: Vec<(Trainer<'static>, Source)>) -> Vec<Result<(Model, Stats)>> {
    watched(workers, Arc::new(|| ()))
}

/// Worker 1 calls `on_sum` after each of its sums.
fn watched(
    workers: Vec<(Trainer<'static>, Source)>,
    on_sum: Arc<dyn Fn() + Send + Sync>,
) -> Vec<Result<(Model, Stats)>> {
    let shared = Arc::new((Barrier::new(workers.len()), Mutex::new(vec![Vec::new(); workers.len()])));
    let start = |(rank, (job, rows)): (usize, (Trainer<'static>, Source))| {
        let job = job.collective(Threads { rank, shared: shared.clone(), on_sum: on_sum.clone() });
        std::thread::spawn(move || job.threads(1 + rank % 2).train_with_stats(rows))
    };
    let running: Vec<_> = workers.into_iter().enumerate().map(start).collect();
    running.into_iter().map(|worker| worker.join().unwrap()).collect()
}

#[track_caller]
pub fn assert_all(outcomes: Vec<Result<(Model, Stats)>>, expected: &Model, what: impl std::fmt::Display) {
    for outcome in outcomes {
        assert!(
            bytes(&outcome.unwrap_or_else(|error| panic!("{what}: {error}")).0) == bytes(expected),
            "{what}"
        );
    }
}

/// Worker `rank`'s share of `rows` in partitions that take turns. Of three or more workers, the second has none.
pub fn share_of(rows: &RecordBatch, rank: usize, size: usize) -> Source {
    let owner =
        move |number: u64| Some(number as usize % size).filter(|&owner| size < 3 || owner != 1).unwrap_or(0);
    let partitions: Vec<_> =
        (0..).zip(slices(rows, 300)).filter(|(number, _)| owner(*number) == rank).map(Ok).collect();
    Source::partitions(
        if partitions.is_empty() { arrow_schema::Schema::empty().into() } else { rows.schema() },
        partitions.into_iter(),
    )
}

/// Those of [`crate::same_bytes`] without their evaluation rows, and some that depend on the order of rows.
pub fn jobs() -> Vec<Trainer<'static>> {
    let ordered = [
        trainer("grade", "max_depth=3").auto().holdout(0.2).stratify(),
        trainer("grade", "max_depth=3 subsample=0.5 num_parallel_tree=2 eval_metric=auc,merror")
            .holdout(0.2)
            .weight("w"),
        trainer("y", "max_depth=3 subsample=0.3 sampling_method=gradient_based objective=count:poisson")
            .holdout(0.2),
        trainer("stars", "max_depth=3 objective=multi:softmax rate_drop=0.5")
            .holdout(0.3)
            .rounds(9)
            .early_stopping(1),
        trainer("y", "objective=reg:quantileerror quantile_alpha=0.3 max_depth=3").weight("w"),
        trainer("late", "objective=binary:hinge max_depth=3 tree_method=approx max_bin=12 subsample=0.7"),
    ];
    crate::same_bytes::jobs_with(|job| job)
        .into_iter()
        .chain(ordered)
        .chain(crate::grouped::ordered_jobs().into_iter().take(3))
        .collect()
}

#[test]
fn every_job_gives_one_machines_bytes() {
    let rows = table(3000);
    let expected: Vec<_> =
        jobs().into_iter().map(|job| job.eval(table(900)).train(rows.clone()).unwrap()).collect();
    for size in [1, 2, 3, 8] {
        let mut each: Vec<_> = (0..size).map(|_| jobs().into_iter()).collect();
        for (number, expected) in expected.iter().enumerate() {
            let worker = |(rank, jobs): (usize, &mut std::vec::IntoIter<Trainer<'static>>)| {
                (jobs.next().unwrap().eval(share_of(&table(900), rank, size)), share_of(&rows, rank, size))
            };
            assert_all(
                train_workers(each.iter_mut().enumerate().map(worker).collect()),
                expected,
                format_args!("job {number} of {size}"),
            );
        }
    }
}

#[test]
fn shares_of_files_give_the_model_of_all_of_them() {
    let (folder, parts) = (Folder::new(), slices(&table(6000), 1500));
    for (name, part) in ["0.parquet", "1.csv", "2.arrows", "3.parquet"].into_iter().zip(&parts) {
        folder.write(&format!("mixed/{name}"), part, 400);
    }
    folder.write("one.parquet", &table(6000), 5000);
    (0..2).for_each(|at| {
        _ = folder
            .text(&format!("sparse/{at}.svm"), crate::libsvm::text(900, 30 + 40 * at, |_| String::new()))
    });
    for (path, label) in [("mixed", "late"), ("one.parquet", "grade"), ("sparse", "label")] {
        let job = || {
            Trainer::new(params("subsample=0.6 colsample_bytree=0.8 max_depth=3"))
                .label(label)
                .holdout(0.1)
                .rounds(2)
        };
        let expected = job().train(folder.path(path)).unwrap();
        for size in [2, 5] {
            let workers = (0..size).map(|rank| (job(), Source::from(folder.path(path)).share(rank, size)));
            assert_all(train_workers(workers.collect()), &expected, path);
        }
    }
    let shares = ["sparse/0.svm", "empty.svm", "sparse/1.svm"]
        .map(|name| (Trainer::new(params("")).rounds(2), folder.path(name).into()));
    folder.text("empty.svm", "");
    assert_all(
        train_workers(shares.into()),
        &Trainer::new(params("")).rounds(2).train(folder.path("sparse")).unwrap(),
        "their own",
    );
}

#[test]
fn a_worker_may_lack_classes_categories_and_values_and_have_a_tight_budget() {
    let rows = table(40_000);
    let job = |text| Trainer::new(params(text)).label("grade").features(FEATURES).rounds(2);
    // The second has one row, with a column that is all null and its columns in another order.
    let at = (0..).find(|&row| rows.column(0).is_null(row)).unwrap();
    let others = rows.slice(at, 1).project(&Vec::from_iter(1..rows.num_columns())).unwrap();
    let columns =
        others.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(others.columns().to_vec());
    let lone =
        RecordBatch::try_from_iter(columns.chain([("real", Arc::new(arrow_array::NullArray::new(1)) as _)]))
            .unwrap();
    for text in ["max_depth=7", "max_depth=4 subsample=0.7"] {
        let least = enough(job(text).threads(2).memory(1).train(rows.clone()).unwrap_err());
        let tail = rows.slice(at + 1, rows.num_rows() - at - 1);
        let workers = vec![
            (job(text), rows.slice(0, at).into()),
            (job(text), lone.clone().into()),
            (job(text).memory(least + (36 << 20)), tail.into()),
        ];
        assert_all(train_workers(workers), &job(text).train(rows.clone()).unwrap(), text);
    }
}

#[test]
fn workers_that_disagree_or_fail_all_say_why() {
    let rows = table(600);
    let with_text = batch([("real", strings(["a"])), ("y", numbers([1.0]))]);
    let (job, two) = (|| trainer("y", ""), || Trainer::new(params("")).label("y"));
    let pair = |one: Trainer<'static>, other, theirs: RecordBatch| {
        vec![(one, rows.clone().into()), (other, theirs.into())]
    };
    let ranker = || trainer("stars", "objective=rank:ndcg").group("query");
    let (few, unlabelled) =
        (rows.project(&[0, 7]).unwrap(), batch([("real", numbers([1.0])), ("y", numbers([f64::NAN]))]));
    let narrow = |theirs: RecordBatch| vec![(two(), few.clone().into()), (two(), theirs.into())];
    for (workers, words) in [
        (
            pair(job(), trainer("y", "eta=0.1"), rows.clone()),
            "`learning_rate` is 0.3 on worker 0, but 0.1 on worker 1",
        ),
        (pair(job(), job().rounds(4), rows.clone()), "`rounds` is 3 on worker 0, but 4"),
        (pair(job(), job(), few.clone()), "worker 0 has the column `count`, and worker 1 does not"),
        (narrow(with_text), "holds numbers in worker 0, but text in worker 1"),
        (narrow(unlabelled), "the label `y` is missing"),
        (pair(job(), job().memory(1), rows.clone()), "too small"),
        (pair(job(), job().on_round(|_| panic!("boom")), rows.clone()), "boom"),
        (pair(ranker(), ranker(), rows.slice(599, 1)), "a query group spans workers"),
        (
            pair(
                trainer("time", "objective=survival:cox"),
                trainer("time", "objective=survival:cox"),
                rows.clone(),
            ),
            "`survival:cox` cannot be distributed",
        ),
        (pair(job().cv(2), job().cv(2), rows.clone()), "`cv` cannot be distributed"),
    ] {
        train_workers(workers)
            .into_iter()
            .for_each(|outcome| assert_mentions(outcome.unwrap_err(), &[words]));
    }
}

#[test]
fn a_group_that_spans_workers_is_found_among_many() {
    let rows = |ids: Vec<usize>| {
        batch([
            ("x", numbers(ids.iter().map(|&id| id as f64))),
            ("q", strings(ids.iter().map(usize::to_string))),
            ("y", numbers(ids.iter().map(|_| 1.0))),
        ])
    };
    let job = || Trainer::new(params("objective=rank:ndcg")).label("y").group("q").rounds(0);
    for repeated in [None, Some(0), Some(17_017), Some(39_999)] {
        let parts = [(0..40_000).collect(), (40_000..60_000).chain(repeated).collect()];
        for outcome in train_workers(parts.map(|ids| (job(), rows(ids).into())).into()) {
            assert_eq!(
                outcome.is_err_and(|error| error.to_string().contains("row 20001 of worker 1")),
                repeated.is_some()
            );
        }
    }
}

#[test]
fn a_checkpoint_resumes_on_another_number_of_workers() {
    let (folder, rows) = (Folder::new(), table(3000));
    let job = || trainer("late", "subsample=0.7 rate_drop=0.3").holdout(0.2).rounds(6);
    let workers = |size, rank| (job().checkpoint(folder.path("kept")), share_of(&rows, rank, size));
    let (failing, source) = workers(2, 1);
    let failing = failing
        .on_round(|round| if round.number() == 2 { panic!("boom") } else { ControlFlow::Continue(()) });
    let error = train_workers(vec![workers(2, 0), (failing, source)]).remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Worker);
    assert_mentions(error, &["worker 1 failed", "2 finished rounds are kept"]);
    let outcomes = train_workers((0..3).map(|rank| workers(3, rank)).collect());
    assert!(outcomes.iter().all(|outcome| outcome.as_ref().unwrap().1.resumed_rounds == 2));
    assert_all(outcomes, &job().train(rows.clone()).unwrap(), "resumed");
}

/// Two workers grow trees of four full levels. Worker 1 is cancelled after its sum of number `last`. Also counts the sums.
fn cancelled_after(last: usize, rounds: usize) -> (Vec<Result<(Model, Stats)>>, usize) {
    let (cancel, sums, rows) = (Cancel::new(), Arc::new(AtomicUsize::new(0)), table(2000));
    let job = || trainer("y", "max_depth=4 eta=0.01").rounds(rounds);
    let workers =
        vec![(job(), share_of(&rows, 0, 2)), (job().cancel_with(cancel.clone()), share_of(&rows, 1, 2))];
    let counted = sums.clone();
    let on_sum = move || {
        if counted.fetch_add(1, Relaxed) == last {
            cancel.cancel();
        }
    };
    (watched(workers, Arc::new(on_sum)), sums.load(Relaxed))
}

#[test]
fn a_level_takes_one_sum_and_a_worker_may_fail_after_any() {
    let [three, five] = [3, 5].map(|rounds| cancelled_after(usize::MAX, rounds).1);
    // Besides the levels, a round sums the gradients' sizes with the leaves' weights, the metrics, and the wish to stop.
    assert_eq!(five - three, 2 * (4 + 3));
    for last in three - 7..three {
        let mut outcomes = cancelled_after(last, 5).0;
        assert_mentions(outcomes.remove(0).unwrap_err(), &["worker 1 failed"]);
        assert_eq!(outcomes.remove(0).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

#[test]
fn traffic_does_not_grow_with_the_rows() {
    let summed = |rows: usize| {
        let features = |rank| {
            (
                Trainer::new(params("max_depth=3")).label("y").features(["w", "from"]).rounds(2),
                share_of(&table(rows), rank, 2),
            )
        };
        train_workers((0..2).map(features).collect()).remove(0).unwrap().1.summed_bytes.unwrap()
    };
    assert!(summed(30_000) <= summed(3000) * 11 / 10);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A tree that learns a row's rank splits at every cut.
    #[test]
    fn the_cuts_are_near_the_weighted_quantiles_of_the_pooled_rows(seed: u32, skew in 1..40i32, ends in proptest::collection::vec(0..20_000usize, 1..5)) {
        const BINS: usize = 16;
        let mut values: Vec<f32> = (0..20_000).map(|row| (1000.0 + 9.0 * noise(row, seed.into())).powi(skew / 4 + 1) as f32).collect();
        // Each worker gets one stretch of the range, which is the hardest split.
        values.sort_by(f32::total_cmp);
        let weights: Vec<f64> = (0..values.len()).map(|row| 0.01 + noise(row, 7) * (row as f64 / 5000.0).powi(skew % 4)).collect();
        let rows = batch([("x", numbers(values.iter().map(|&x| x.into()))), ("w", numbers(weights.clone())), ("y", numbers((0..20_000).map(f64::from)))]);
        let mut ends = [vec![0, values.len()], ends].concat();
        ends.sort_unstable();
        let job = || Trainer::new(params(&format!("max_bin={BINS} max_depth=15 lambda=0"))).label("y").weight("w").rounds(1);
        let (model, _) = train_workers(ends.windows(2).map(|run| (job(), rows.slice(run[0], run[1] - run[0]).into())).collect()).remove(0).unwrap();
        let file: serde_json::Value = serde_json::from_slice(&model.to_bytes(ModelFormat::Json).unwrap()).unwrap();
        let tree = &file["learner"]["gradient_booster"]["model"]["trees"][0];
        let nodes = tree["split_conditions"].as_array().unwrap().iter().zip(tree["left_children"].as_array().unwrap());
        let mut cuts: Vec<f32> = nodes.filter(|(_, left)| *left != -1).map(|(cut, _)| cut.as_f64().unwrap() as f32).collect();
        cuts.sort_by(f32::total_cmp);
        prop_assert_eq!(cuts.len(), BINS - 1);
        for (number, cut) in (1..).zip(cuts) {
            let rank = weights[..values.partition_point(|&value| value < cut)].iter().sum::<f64>() / weights.iter().sum::<f64>();
            prop_assert!((rank - f64::from(number) / BINS as f64).abs() < 0.002, "cut {} is at {}", number, rank);
        }
    }
}
