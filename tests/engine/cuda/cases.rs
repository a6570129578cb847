//! What holds on any CUDA device. `times` multiplies the rows.

use std::ops::ControlFlow;

use arrow_array::{ArrayRef, RecordBatch};
use arrowwood::{Device, DeviceStats, ErrorKind, Evaluator, Model, PredictionKind, Predictor, Trainer};
use arrowwood_kernels::cuda::{Device as _, Driver};

use crate::grouped::ordered_jobs;
use crate::same_bytes::jobs;
use crate::support::*;

fn assert_same<'a>(device: Device, rows: &RecordBatch, job: impl Fn() -> Trainer<'a>, what: &str) {
    let (expected, on_cpu) = job().train_with_stats(rows.clone()).unwrap();
    let (model, stats) = job().device(device).train_with_stats(rows.clone()).unwrap();
    assert!(
        bytes(&model) == bytes(&expected),
        "{what}: {:?} against {:?}",
        model.metrics(),
        expected.metrics()
    );
    assert!(on_cpu.device.is_none() && stats.device.unwrap().hits >= stats.sweeps);
}

pub fn every_job_gives_the_same_bytes(device: Device, times: usize) {
    let rows = table(5000 * times);
    for number in 0..jobs().len() {
        assert_same(device, &rows, || jobs().remove(number), &format!("job {number}"));
    }
    for text in [
        "subsample=0.4 multi_strategy=multi_output_tree max_cat_to_onehot=400",
        "subsample=0.3 sampling_method=gradient_based num_parallel_tree=2 max_cat_threshold=500",
    ] {
        assert_same(
            device,
            &rows,
            || trainer("grade", &format!("max_depth=3 {text}")).weight("w").holdout(0.2),
            text,
        );
    }
}

pub fn samples_give_the_same_bytes(device: Device, times: usize) {
    let rows = table(5000 * times);
    for number in 0..crate::sampled::jobs().len() {
        assert_same(device, &rows, || crate::sampled::jobs().remove(number), &format!("job {number}"));
    }
    let outgrowing_job = crate::sampled::outgrowing_job;
    assert_same(device, &outgrowing_job().1, || outgrowing_job().0, "a job that outgrows its samples");
    // Each sample crosses the bus once, and the training pages never do.
    let job = |text: &str| trainer("late", &format!("max_depth=4 {text}")).rounds(10).device(device);
    let traffic = |text| job(text).train_with_stats(rows.clone()).unwrap().1.device.unwrap();
    let (sampled, whole) = (traffic("tree_method=sampled sample_rows=100 eta=0.01"), traffic(""));
    assert!(sampled.misses == 0 && (1..whole.bytes_to_device / 2).contains(&sampled.bytes_to_device));
}

pub fn steps_on_given_gradients_give_the_same_bytes(device: Device, times: usize) {
    let rows = table(3000 * times);
    let [on_cpu, on_device] = [Device::Cpu, device].map(|device| {
        let binned = trainer("y", "max_depth=3").label("w").group("query").device(device).bin(rows.clone());
        let mut stepper = Trainer::new(params("")).stepper(binned.unwrap().into()).unwrap();
        stepper.step().unwrap();
        (0..2).for_each(|_| crate::stepping::step_on_squared_error(&mut stepper));
        (bytes(&stepper.model().unwrap()), stepper.rows("train").unwrap())
    });
    assert!(on_cpu == on_device);
}

pub fn ranking_gives_the_same_bytes(device: Device, times: usize) {
    let rows = table(3000 * times);
    for (label, text) in [
        ("stars", "objective=rank:ndcg subsample=0.8 num_parallel_tree=2"),
        (
            "y",
            "objective=rank:ndcg ndcg_exp_gain=0 lambdarank_num_pair_per_sample=3 lambdarank_normalization=0",
        ),
        ("late", "objective=rank:map lambdarank_num_pair_per_sample=5"),
        ("y", "objective=rank:pairwise lambdarank_score_normalization=0 eval_metric=rmse"),
        ("stars", "objective=rank:ndcg tree_method=sampled sample_rows=600"),
    ] {
        let job = || trainer(label, &format!("max_depth=3 {text}")).group("query").rounds(3);
        assert_same(device, &rows, job, text);
    }
    // Three long groups, each with a weight of its own.
    let count = 1000 * times;
    let column = |value: &dyn Fn(usize) -> f64| numbers((0..count).map(value));
    let rows = RecordBatch::try_from_iter([
        ("x", column(&|row| noise(row, 1))),
        ("y", column(&|row| (3.0 * noise(row, 1) + noise(row, 2)).floor())),
        ("query", column(&|row| (row % 3) as f64)),
        ("w", column(&|row| (row % 3) as f64 + 0.3)),
    ]);
    let job = || Trainer::new(params("objective=rank:ndcg")).label("y").group("query").weight("w").rounds(2);
    assert_same(device, &rows.unwrap(), job, "long groups");
}

/// The scores soon outnumber the buckets, so the count must find the CPU's shift, also from page to page.
pub fn counts_in_buckets_give_the_same_bytes(device: Device, times: usize) {
    let count = 40_000 * times.min(10);
    let column = |value: &dyn Fn(usize) -> f64| numbers((0..count).map(value));
    let rows = RecordBatch::try_from_iter([
        ("x", column(&|row| noise(row, 1))),
        ("y", column(&|row| (noise(row, 1) + noise(row, 2)) / 2.0)),
        ("start", column(&|row| 9.0 * noise(row, 3) - 4.0)),
        ("w", column(&|row| (90.0 * noise(row, 4) - 63.0).exp())),
        ("heavy", column(&|row| if row == 77 { 2e12 } else { 1.0 })),
    ])
    .unwrap();
    let job = |text: &str, weight| {
        let text = format!("objective=reg:logistic max_depth=2 eval_metric=auc,aucpr {text}");
        Trainer::new(params(&text)).label("y").features(["x"]).base_margin("start").weight(weight).rounds(2)
    };
    let by_gradient = "subsample=0.3 sampling_method=gradient_based";
    assert_same(device, &rows, || job(by_gradient, ""), by_gradient);
    let paged = job("min_cache_page_bytes=0 cache_host_ratio=1", "w").device(device).train(rows.clone());
    assert!(bytes(&paged.unwrap()) == bytes(&job("", "w").train(rows.clone()).unwrap()));
    assert_mentions(job("", "heavy").device(device).train(rows).unwrap_err(), &["2e12", "`auc`"]);
}

pub fn what_stays_on_the_host_gives_the_same_bytes(device: Device, times: usize) {
    let rows = table(13_000 * times.min(5));
    for number in 0..ordered_jobs().len() {
        let job = || ordered_jobs().remove(number).rounds(2);
        assert_same(device, &rows, job, &format!("job {number}"));
    }
    // Through slots, and in place.
    for (label, text) in
        [("time", "objective=survival:cox"), ("stars", "objective=rank:ndcg prefetch_copy=false")]
    {
        let job = |text: &str| {
            (label == "stars")
                .then_some("query")
                .into_iter()
                .fold(trainer(label, text).rounds(2), Trainer::group)
        };
        let streamed = job(&format!("{text} min_cache_page_bytes=0 cache_host_ratio=1"))
            .device(device)
            .train(rows.clone())
            .unwrap();
        assert!(
            bytes(&streamed) == bytes(&job(text.split(' ').next().unwrap()).train(rows.clone()).unwrap()),
            "{text}"
        );
    }
}

pub fn every_objective_gives_the_same_bytes(device: Device, times: usize) {
    let rows = table(2000 * times);
    for (label, text) in [
        ("y", "objective=reg:squaredlogerror eval_metric=rmsle"),
        ("y", "objective=reg:pseudohubererror huber_slope=2"),
        (
            "y",
            "objective=count:poisson eval_metric=tweedie-nloglik@1,mphe,poisson-deviance,tweedie-deviance@1.4,wape,r2",
        ),
        // Most rows are far from their predictions.
        ("narrow", "objective=reg:squaredlogerror eta=3 base_score=1e9"),
        (
            "narrow",
            "objective=reg:quantileerror quantile_alpha=0.2,0.9 multi_strategy=multi_output_tree max_delta_step=9",
        ),
        ("y", "objective=reg:gamma"),
        ("late", "objective=binary:hinge"),
        ("late", "objective=binary:logitraw eval_metric=logloss,error@0.3,auc,brier,calibration-error"),
        ("late", "objective=reg:logistic disable_default_eval_metric=1"),
        ("grade", "objective=multi:softmax eval_metric=aucpr,brier,calibration-error@7"),
        // Some losses are infinite or NaN, and some span hundreds of powers of two.
        ("w", "eval_metric=mape,rmsle,gamma-deviance,poisson-deviance base_score=-3"),
        ("narrow", "objective=reg:absoluteerror eval_metric=rmse,mae min_child_weight=1e30"),
    ] {
        let features = FEATURES.into_iter().filter(|&name| name != label);
        let job = || {
            Trainer::new(params(&format!("max_depth=2 {text}")))
                .label(label)
                .features(features.clone())
                .rounds(3)
        };
        assert_same(device, &rows, job, text);
    }
    for distribution in ["normal", "logistic", "extreme"] {
        // At this scale, some rows are far into the tails.
        let text =
            format!("max_depth=2 aft_loss_distribution={distribution} aft_loss_distribution_scale=0.05");
        assert_same(device, &rows, || survival(&text), &text);
    }
}

/// A table with `columns` of noise, a column of so many `categories`, and a label that depends on all of them.
fn broad(rows: usize, columns: usize, categories: usize) -> RecordBatch {
    let name = |row| (noise(row, 0) * categories as f64) as usize;
    let label = |row| {
        (1..=columns as u64).map(|column| noise(row, column) / column as f64).sum::<f64>()
            + noise(name(row), 77)
    };
    let column = |column| (format!("f{column}"), numbers((0..rows).map(|row| noise(row, column))));
    let others: [(String, ArrayRef); 2] = [
        ("name".into(), strings((0..rows).map(|row| name(row).to_string()))),
        ("y".into(), numbers((0..rows).map(label))),
    ];
    RecordBatch::try_from_iter((1..=columns as u64).map(column).chain(others)).unwrap()
}

/// With little shared memory, these take narrow strips, global bins, and a sort in global memory.
pub fn wide_bin_indices_and_many_categories_give_the_same_bytes(device: Device, times: usize) {
    let job = |text: &str| Trainer::new(params(text)).label("y").rounds(1).holdout(0.05);
    for (categories, text) in [(1500, "max_bin=256"), (5, "max_bin=300"), (20, "max_bin=20000")] {
        assert_same(device, &broad(6000 * times, 5, categories * times), || job(text), text);
    }
    assert_same(device, &broad(80_000, 5, 1 << 20), || job("max_depth=2"), "bin indices of four bytes");
}

pub fn many_columns_and_nodes_give_the_same_bytes(device: Device, times: usize) {
    let job = |text: &str| Trainer::new(params(text)).label("y").rounds(2);
    assert_same(device, &broad(3000 * times, 70, 3), || job("max_depth=3 colsample_bytree=0.1"), "columns");
    // A level has more nodes than one launch can list.
    let text = "max_depth=8 max_bin=16 min_child_weight=0 lambda=0 num_parallel_tree=45";
    assert_same(device, &broad(1000 * times, 2, 1), || job(text).rounds(1), "nodes");
}

pub fn sparse_pages_give_the_same_bytes(device: Device, times: usize) {
    let folder = Folder::new();
    let path = folder.text("rows.svm", crate::libsvm::text(12_000 * times.min(10), 60, |_| String::new()));
    for (text, cache) in [
        ("", ""),
        ("sparse_threshold=1 tree_method=approx max_bin=8", "cache_host_ratio=1 min_cache_page_bytes=0"),
        ("objective=reg:quantileerror quantile_alpha=0.2,0.8 colsample_bytree=0.5", "cache_host_ratio=1"),
    ] {
        let job = |cache| Trainer::new(params(&format!("max_depth=4 {text} {cache}"))).rounds(2).holdout(0.2);
        let model = job(cache).device(device).train(&path).unwrap();
        assert!(bytes(&model) == bytes(&job("").train(&path).unwrap()), "{text}");
    }
}

/// The least device memory that a refusal names.
fn enough_on_device(error: arrowwood::Error) -> u64 {
    assert_eq!(error.kind(), ErrorKind::Memory);
    size_after("`device_memory = ", error)
}

pub fn every_cache_setting_gives_the_same_bytes(device: Device, times: usize) {
    let (rows, memory) = (table(60_000 * times), (1 << 20) * times as u64);
    let job = |text: &str| {
        trainer("late", &format!("max_depth=3 eval_metric=logloss,error {text}"))
            .weight("w")
            .holdout(0.3)
            .rounds(2)
            .threads(2)
    };
    let expected = bytes(&job("").train(rows.clone()).unwrap());
    let run = |text: &str, memory| {
        let (model, stats) =
            job(text).device(device).device_memory(memory).train_with_stats(rows.clone()).unwrap();
        let on_device = stats.device.unwrap();
        assert!(bytes(&model) == expected && stats.sweeps == 3 * 2 + 1, "{text}");
        assert!(on_device.peak_memory_bytes <= memory, "{text}: {on_device:?}");
        on_device
    };
    let tiers = |stats: &DeviceStats| (stats.device_pages, stats.pinned_pages, stats.stored_pages);
    let ample = run("", 200 * memory);
    assert_eq!((tiers(&ample), ample.misses, ample.bytes_from_device), ((2, 0, 0), 0, 0));
    assert_eq!(tiers(&run("max_device_pages=0", 200 * memory)), (1, 1, 0));

    let tight = run("", memory);
    assert!(
        tight.device_pages > 0 && tight.pinned_pages > 2 && tight.hits > 0 && tight.misses > 0,
        "{tight:?}"
    );
    assert!(tight.bytes_to_device > 2 * ample.bytes_to_device && tight.bytes_from_device > 0);
    let in_place = run("prefetch_copy=false", memory);
    assert!(
        in_place.reads_in_place > 0 && in_place.misses == 0 && in_place.device_pages > tight.device_pages
    );
    assert!(run("prefetch_batches=0", memory).device_pages > tight.device_pages);

    let unjoined =
        run("min_cache_page_bytes=0 cache_host_ratio=1 max_device_pages=0 prefetch_batches=3", 200 * memory);
    assert!(unjoined.device_pages == 0 && unjoined.pinned_pages > 10, "{unjoined:?}");
    let halved = run(
        &format!("min_cache_page_bytes={} cache_host_ratio=0.5 max_device_pages=99", memory / 2),
        200 * memory,
    );
    assert!(
        halved.pinned_pages > 0 && halved.device_pages + halved.pinned_pages < unjoined.pinned_pages,
        "{halved:?}"
    );
    assert!(run("cache_page_ratio=0.002", 200 * memory).device_pages > 2);
}

pub fn pages_pass_from_spill_files_to_the_device(device: Device, _times: usize) {
    let (folder, part) = (Folder::new(), broad(20_000, 3, 9));
    let rows = arrow_select::concat::concat_batches(&part.schema(), &vec![part; 20]).unwrap();
    let path = folder.write("rows.parquet", &rows, 50_000);
    // Twelve lanes make the row state too large for the host.
    let job = |text| {
        Trainer::new(params(&format!("max_depth=2 num_parallel_tree=12 subsample=0.05 {text}")))
            .label("y")
            .rounds(2)
            .threads(2)
    };
    let expected = bytes(&job("").train(&path).unwrap());
    let tight = |text| job(text).device(device).device_memory(12 << 20);
    let least = enough(tight("").memory(1).train(&path).unwrap_err());
    for text in ["", "prefetch_copy=false"] {
        let (model, stats) = tight(text).memory(least).train_with_stats(&path).unwrap();
        assert!(stats.spilled_bytes > 0 && stats.device.as_ref().unwrap().stored_pages > 2, "{stats:?}");
        assert!(bytes(&model) == expected, "{text}");
    }
}

pub fn a_checkpoint_passes_between_devices(device: Device, times: usize) {
    let rows = table(2000 * times);
    for text in ["max_depth=3", "max_depth=3 multi_strategy=multi_output_tree subsample=0.7"] {
        let (folder, job) = (Folder::new(), || trainer("grade", text).rounds(4).holdout(0.2));
        let kept = || job().checkpoint(folder.path(""));
        kept().device(device).on_round(|_| ControlFlow::Break(())).train(rows.clone()).unwrap();
        kept().rounds(2).train(rows.clone()).unwrap();
        let (resumed, stats) = kept().device(device).train_with_stats(rows.clone()).unwrap();
        assert!(stats.resumed_rounds == 2 && bytes(&resumed) == bytes(&job().train(rows.clone()).unwrap()));
    }
}

fn streamed(predictor: Predictor<'_>, rows: &RecordBatch) -> RecordBatch {
    let mut batches = Vec::new();
    let keep = |batch| {
        batches.push(batch);
        Ok::<_, arrowwood::Error>(())
    };
    predictor.stream(rows.clone(), keep).unwrap();
    arrow_select::concat::concat_batches(&batches[0].schema(), &batches).unwrap()
}

pub fn every_kind_of_prediction_has_the_same_bits(device: Device, times: usize) {
    use PredictionKind::*;
    let rows = table(333 * times);
    let mut models: Vec<Model> = jobs().into_iter().map(|job| job.train(table(900)).unwrap()).collect();
    models.push(trainer("late", "gamma=1e9").train(table(100)).unwrap());
    for (number, model) in models.iter().enumerate() {
        for kind in [Value, Margin, Class, Leaf, Contribs, Interactions, Reasons] {
            let predictor = || Predictor::new(model).kind(kind).rounds(number % 2..3);
            let Ok(expected) = predictor().predict(&rows) else {
                assert!(kind == Class && model.classes().is_empty());
                continue;
            };
            // So little memory that a batch goes through in parts.
            let on_device = predictor().device(device).device_memory(256 << 10);
            assert!(on_device.predict(&rows).unwrap() == expected, "{kind:?} of job {number}");
            assert_eq!(on_device.predict(&rows.slice(0, 0)).unwrap().num_rows(), 0);
            assert!(streamed(predictor().device(device), &rows) == expected, "{kind:?} of job {number}");
        }
    }
    let evaluator = || Evaluator::new(&models[1]);
    assert_eq!(evaluator().device(device).run(rows.clone()).unwrap(), evaluator().run(rows).unwrap());

    // Some paths have more than eight features, and so more than one group of points.
    let rows = broad(3000, 20, 4);
    let deep = Trainer::new(params("max_depth=14")).label("y").rounds(1).train(rows.clone()).unwrap();
    let (predictor, rows) = (|| Predictor::new(&deep).kind(Contribs), rows.slice(0, 70));
    assert!(predictor().device(device).predict(&rows).unwrap() == predictor().predict(&rows).unwrap());
}

pub fn too_little_device_memory_is_refused_with_enough(device: Device, times: usize) {
    let rows = table(30_000 * times);
    let job = |text: &str, memory| {
        trainer("y", &format!("max_depth=2 {text}"))
            .rounds(1)
            .device(device)
            .device_memory(memory)
            .train(rows.clone())
    };
    for text in ["", "cache_host_ratio=0"] {
        job(text, enough_on_device(job(text, 1000).unwrap_err())).unwrap();
    }
    // These trees' tables outgrow what such a budget can set aside.
    let rows = broad(10_000 * times, 1, 6000);
    let deep = || {
        Trainer::new(params("max_depth=8 max_cat_threshold=9999 min_child_weight=0 num_parallel_tree=3"))
            .label("y")
            .rounds(1)
    };
    let on_device = |memory| deep().device(device).device_memory(memory).train(rows.clone());
    let model = on_device(enough_on_device(on_device(1000).unwrap_err())).unwrap();
    assert!(bytes(&model) == bytes(&deep().train(rows).unwrap()));

    let rows = table(500);
    assert_mentions(job("", 1 << 50).unwrap_err(), &["cuda:", "`device_memory`", "is free"]);
    let model = job("", 1 << 26).unwrap();
    let predict = |memory| Predictor::new(&model).device(device).device_memory(memory).predict(&rows);
    predict(enough_on_device(predict(100).unwrap_err())).unwrap();
}

pub fn device_memory_is_released(device: Device, times: usize) {
    let Device::Cuda(number) = device else { unreachable!() };
    let (driver, rows) = (Driver::open(number).unwrap(), table(5000 * times));
    let job = || trainer("y", "max_depth=2").device(device);
    // One run ends, and the other is cancelled.
    for rounds in [1, 2] {
        let cancel = arrowwood::Cancel::new();
        let watch = |_: &arrowwood::Round<'_>| {
            assert!(driver.allocated_bytes() > 0);
            cancel.cancel();
            ControlFlow::Continue(())
        };
        let outcome = job().rounds(rounds).cancel_with(cancel.clone()).on_round(watch).train(rows.clone());
        assert_eq!((outcome.is_ok(), driver.allocated_bytes()), (rounds == 1, 0));
    }
    let train_and_predict = || {
        let (model, stats) = job().rounds(1).train_with_stats(rows.slice(0, 500 * times)).unwrap();
        Predictor::new(&model).device(device).predict(&rows.slice(0, 100)).unwrap();
        assert_eq!(driver.allocated_bytes(), 0);
        stats.device.unwrap().peak_memory_bytes as usize
    };
    // The driver keeps some memory of its own, mostly at first, and counts in large steps.
    let slack = train_and_predict().max(8 << 20);
    let before = driver.free_bytes().unwrap();
    (0..20).for_each(|_| _ = train_and_predict());
    assert!(driver.free_bytes().unwrap() + slack >= before);
}

pub fn workers_give_the_same_bytes(device: Device, scale: usize) {
    use crate::workers::{assert_all, jobs, share_of, train_workers};
    let (rows, count) = (table(1500 * scale), jobs().len());
    for number in [1, 3, count - 9, count - 8, count - 7, count - 4, count - 2] {
        let job = || jobs().remove(number);
        let workers =
            (0..3).map(|rank| (job().device(device).device_memory(64 << 20), share_of(&rows, rank, 3)));
        assert_all(train_workers(workers.collect()), &job().train(rows.clone()).unwrap(), number);
    }
}
