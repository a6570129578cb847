//! Same rows, columns and parameters, same model.

use std::ops::ControlFlow;

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use arrowwood::{Source, Trainer};

use crate::support::*;
use crate::workers::{assert_all, train_workers};

/// Between them, these use every feature of the learner.
pub fn jobs<'a>() -> Vec<Trainer<'a>> {
    jobs_with(|job| job.eval(table(700)))
}

/// `measured` gives some of them rows to evaluate on.
pub fn jobs_with<'a>(measured: fn(Trainer<'a>) -> Trainer<'a>) -> Vec<Trainer<'a>> {
    vec![
        trainer("y", "max_depth=7 alpha=0.5 max_bin=500 learning_rates=0.9,0.1"),
        trainer("late", "eval_metric=logloss,error,brier,calibration-error,auc,aucpr scale_pos_weight=2").weight("w"),
        measured(trainer("grade", "max_depth=4 eval_metric=mlogloss,merror,auc max_delta_step=1")),
        trainer("y", "objective=reg:quantileerror quantile_alpha=0.1,0.5,0.9 max_depth=3 eval_metric=coverage,quantile"),
        trainer("y", "objective=reg:expectileerror expectile_alpha=0.2,0.7 max_depth=3").weight("w"),
        trainer("y", "objective=reg:absoluteerror max_depth=3 eval_metric=mae,mape,rmsle,mphe,wape,r2").label("w"),
        trainer(
            "w",
            "objective=reg:tweedie max_depth=3 eval_metric=tweedie-nloglik@1.3,poisson-nloglik,gamma-nloglik,poisson-deviance,tweedie-deviance@1.3",
        ),
        measured(trainer("grade", "multi_strategy=multi_output_tree max_depth=4 num_parallel_tree=2 colsample_bytree=0.9 monotone_constraints=real:1")),
        survival("max_depth=3 aft_loss_distribution_scale=0.6 eval_metric=aft-nloglik,interval-regression-accuracy").weight("w"),
        measured(trainer("late", "max_depth=3 rate_drop=0.4 one_drop=1 sample_type=weighted eval_metric=ams@0.2,logloss").base_margin("w")),
        measured(trainer("grade", "max_depth=3").init(trainer("grade", "max_depth=3 max_bin=20").train(table(150)).unwrap())),
        trainer("y", "grow_policy=lossguide max_leaves=20 max_depth=0 monotone_constraints=real:1,count:-1"),
        trainer(
            "late",
            r#"interaction_constraints=[[0,1,2],["town","count"]] colsample_bytree=0.9 colsample_bylevel=0.9 colsample_bynode=0.7 feature_weights=flag:5 num_parallel_tree=2"#,
        ),
        measured(trainer("late", "max_depth=4 tree_method=approx max_bin=40 monotone_constraints=count:1").weight("w")),
        measured(trainer("grade", "max_depth=3 tree_method=approx max_bin=20 sparse_threshold=1 colsample_bytree=0.7")),
        measured(trainer("grade", "max_depth=4 sparse_threshold=1 multi_strategy=multi_output_tree")),
        trainer("y", "max_depth=4 colsample_bytree=0.4 sparse_threshold=1"),
        measured(trainer("late", "max_depth=4 max_categories=100 min_cat_rows=9 cat_smooth=20 cat_penalty=1").weight("w")),
        measured(trainer("stars", "max_depth=3 monotone_constraints=size:1").exposure("y").ordered("size", ["S", "M", "L"])),
        trainer("late", "max_depth=3").weight("w").time("time").holdout(0.2).gap(2).half_life(20),
        // By the third round the loss has begun to narrow.
        trainer("y", "objective=reg:pseudohubererror huber_slope=0.01 eta=1.6 max_depth=2").weight("w"),
        // The labels span so much that most steps are bounded, and most children have next to no hessian.
        Trainer::new(params("objective=reg:gamma max_depth=2")).label("narrow").features(["y", "size", "count"]).rounds(3),
        measured(trainer("grade", "process_type=update").init(trainer("grade", "max_depth=4").train(table(400)).unwrap())),
    ]
}

/// Trains every job as `vary` says, for each of `ways`.
fn assert_same<T: std::fmt::Debug>(
    rows: &RecordBatch,
    ways: &[T],
    vary: impl Fn(Trainer<'static>, &T) -> (Trainer<'static>, Source),
) {
    let expected: Vec<_> =
        jobs().into_iter().map(|job| bytes(&job.threads(1).train(rows.clone()).unwrap())).collect();
    for way in ways {
        for (number, job) in jobs().into_iter().enumerate() {
            let (job, source) = vary(job, way);
            assert!(
                bytes(&job.train(source).unwrap()) == expected[number],
                "job {number} differs with {way:?}"
            );
        }
    }
}

#[test]
fn threads_leave_the_model_unchanged() {
    let rows = table(40_000);
    assert_same(&rows, &[2, 3, 8], |job, &threads| (job.threads(threads), rows.clone().into()));
}

#[test]
fn batch_sizes_leave_the_model_unchanged() {
    let rows = table(1500);
    assert_same(&rows, &[1, 7, 1000], |job, &size| (job, stream(slices(&rows, size))));
}

#[test]
fn row_order_leaves_the_model_unchanged() {
    let rows = table(40_000);
    assert_same(&rows, &["shuffled"], |job, _| (job, shuffled(&rows).into()));
}

#[test]
fn file_formats_and_splits_leave_the_model_unchanged() {
    let (rows, folder) = (table(9000), Folder::new());
    let mut paths: Vec<_> = ["parquet", "arrow", "arrows", "csv", "tsv"]
        .map(|format| folder.write(&format!("all.{format}"), &rows, 2500))
        .into();
    // Later files have another format and another order of columns, and one has no rows.
    let reversed = rows.project(&(0..rows.num_columns()).rev().collect::<Vec<_>>()).unwrap();
    folder.write("parts/a.parquet", &rows.slice(0, 1), 1);
    folder.write("parts/b.csv", &reversed.slice(1, 4000), 4000);
    folder.write("parts/c/d.parquet", &reversed.slice(4001, 4000), 37);
    folder.write("parts/c/e.parquet", &rows.slice(0, 0), 1);
    folder.write("parts/f.arrow", &rows.slice(8001, 999), 10);
    folder.text("parts/_SUCCESS", "");
    paths.extend([folder.path("parts"), folder.path("parts/*"), folder.path("parts/**/*")]);
    assert_same(&rows, &paths, |job, path| (job, path.into()));
}

#[test]
fn rows_that_a_filter_leaves_out_leave_the_model_unchanged() {
    let (all, folder) = (table(4000), Folder::new());
    let counts = arrow_array::cast::as_primitive_array::<arrow_array::types::Int64Type>(&all["count"]);
    let is_chosen = arrow_array::BooleanArray::from_unary(counts, |count| count < 12);
    let rows = arrow_select::filter::filter_record_batch(&all, &is_chosen).unwrap();
    assert!((1000..3500).contains(&rows.num_rows()));
    let paths = ["all.parquet", "all.csv"].map(|name| folder.write(name, &all, 900));
    assert_same(&rows, &[0, 1, 2], |job, &way| {
        let source = paths.get(way).map_or_else(|| stream(slices(&all, 300)), Source::from);
        (job, source.filter("count < 12".parse().unwrap()))
    });
}

#[test]
fn pipes_and_datasets_leave_the_model_unchanged() {
    let (rows, folder) = (table(2000), Folder::new());
    let piped = [("a.arrows", 1), ("a.csv", 2000), ("a.parquet", 500)]
        .map(|(name, size)| read(folder.write(name, &rows, size)));
    let dataset = arrowwood::Dataset::new(folder.path("dataset"));
    for (name, start, len) in
        [("1.csv", 0, 1), ("2.parquet", 1, 700), ("3.arrow", 701, 299), ("4.tsv", 1000, 600)]
    {
        dataset.append(folder.write(name, &rows.slice(start, len), 100)).unwrap();
    }
    dataset.append(stream(slices(&rows.slice(1600, 400), 3))).unwrap();
    assert_same(&rows, &[0, 1, 2, 3], |job, &way| match piped.get(way) {
        Some(bytes) => (job, Source::pipe(std::io::Cursor::new(bytes.clone()))),
        None => (job, folder.path("dataset").into()),
    });
}

#[test]
fn arrow_types_leave_the_model_unchanged() {
    let rows = table(3000);
    let dictionary = DataType::Dictionary(DataType::Int16.into(), DataType::Utf8.into());
    let ways = [
        (dictionary, DataType::UInt8),
        (DataType::Utf8View, DataType::Float32),
        (DataType::LargeUtf8, DataType::Decimal128(9, 2)),
    ];
    assert_same(&rows, &ways, |job, (text, whole)| {
        // Cast batch by batch, so that each has a dictionary of its own.
        let recast = |part: &RecordBatch| {
            let columns = part.schema_ref().fields().iter().zip(part.columns()).map(|(field, column)| {
                let to = match column.data_type() {
                    DataType::Utf8 => text,
                    DataType::Int64 => whole,
                    same => same,
                };
                (field.name(), arrow_cast::cast(column, to).unwrap(), true)
            });
            RecordBatch::try_from_iter_with_nullable(columns).unwrap()
        };
        (job, stream(slices(&rows, 700).iter().map(recast).collect()))
    });
}

/// Enough rows to spill, made quickly.
pub fn repeated_table(rows: usize) -> RecordBatch {
    arrow_select::concat::concat_batches(&table(1).schema(), &vec![table(rows / 20); 20]).unwrap()
}

#[test]
fn packed_gradients_and_spilled_pages_leave_the_model_unchanged() {
    const ROWS: usize = 600_000;
    let (folder, rows) = (Folder::new(), repeated_table(ROWS));
    // Only the last pages have labels between 0 and 1, which cannot be packed.
    let soft = numbers(
        (0..ROWS).map(|row| if row < ROWS - 50_000 { noise(row % 30_000, 9).round() } else { noise(row, 9) }),
    );
    let columns = rows
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .zip(rows.columns().iter().cloned());
    let path = folder.write(
        "rows.parquet",
        &RecordBatch::try_from_iter(columns.chain([("soft", soft)])).unwrap(),
        100_000,
    );
    for (label, text) in [
        ("y", ""),
        ("soft", "objective=reg:logistic"),
        ("grade", "multi_strategy=multi_output_tree"),
        ("late", "tree_method=approx max_bin=64"),
        ("y", "sparse_threshold=1 colsample_bytree=0.4"),
    ] {
        let job = || trainer(label, &format!("max_depth=2 {text}")).rounds(2).threads(2);
        let least = enough(job().memory(1).train(&path).unwrap_err());
        let (spilled, stats) = job().memory(least).train_with_stats(&path).unwrap();
        assert!(stats.spilled_bytes > 0 && bytes(&spilled) == bytes(&job().train(&path).unwrap()), "{label}");
    }
}

#[test]
fn spilling_leaves_the_model_unchanged() {
    const ROWS: usize = 600_000;
    let (folder, rows) = (Folder::new(), repeated_table(ROWS));
    // Parquet is never spooled, so whatever is spilled is pages and row state.
    let path = folder.write("rows.parquet", &rows, 100_000);
    let job =
        || trainer("grade", "max_depth=3 eval_metric=mlogloss").weight("w").holdout(0.1).rounds(2).threads(2);
    let (resident, stats) = job().train_with_stats(&path).unwrap();
    assert_eq!((stats.spilled_bytes, stats.sweeps), (0, 3 * 2 + 1));
    let least = enough(job().memory(1).train(&path).unwrap_err());
    let striped = job().memory(least).spill_dir(folder.path("")).spill_dir(std::env::temp_dir());
    let (spilled, stats) = striped.train_with_stats(&path).unwrap();
    assert!(stats.spilled_bytes > 50 * ROWS as u64, "{stats:?}");
    assert!(bytes(&spilled) == bytes(&resident));
    let (streamed, stats) = job().memory(least).train_with_stats(stream(slices(&rows, 5000))).unwrap();
    assert!(stats.spilled_bytes > 50 * ROWS as u64, "{stats:?}");
    assert!(bytes(&streamed) == bytes(&resident));
}

/// One dense block, and more of it than stays in cache.
fn long_table() -> RecordBatch {
    let all = || 0..800_000;
    let column = |at| numbers(all().map(|row| Some(noise(row, at)).filter(|&x| x > 0.1).unwrap_or(f64::NAN)));
    let y = |row| (3.0 * noise(row, 1) * noise(row, 2) + noise(row, 3)).floor();
    batch([
        ("a", column(1)),
        ("b", column(2)),
        ("c", column(3)),
        ("d", column(4)),
        ("y", numbers(all().map(y))),
    ])
}

#[test]
fn page_groups_that_overlap_give_the_model_of_one_thread() {
    let rows = long_table();
    // So small a sample leaves most pages with no row to sum.
    for text in ["max_depth=5", "subsample=0.00002 min_child_weight=0"] {
        let train = |threads| {
            let job = Trainer::new(params(text)).label("y").rounds(2).threads(threads);
            bytes(&job.train(rows.clone()).unwrap())
        };
        let alone = train(1);
        assert!([2, 5, 9].into_iter().all(|threads| train(threads) == alone), "{text}");
    }
}

#[test]
fn rows_that_are_copied_by_node_give_the_model_of_rows_that_are_listed() {
    let rows = long_table();
    // The rows of sparse pages are always listed. The four classes have more rows than the copy buffers hold.
    for text in ["max_depth=7", "max_depth=3 objective=multi:softprob num_class=4"] {
        let job = |more| Trainer::new(params(&format!("{text} {more}"))).label("y").rounds(1).threads(2);
        let [copied, listed] = ["", "sparse_threshold=1"].map(|more| job(more).train(rows.clone()).unwrap());
        assert!(bytes(&copied) == bytes(&listed), "{text}");
    }
}

#[test]
fn outputs_that_are_summed_together_give_the_model_of_outputs_that_are_summed_alone() {
    // The boolean features are bundled. No worker has enough rows to sum outputs together.
    let (all, names) = (|| 0..14_000, ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "y"]);
    let value = |row, at| if at < 6 { (2.0 * noise(row, at)).floor() } else { noise(row, at) };
    for classes in [2, 3, 6] {
        let y = |row| ((value(row, 0) + value(row, 6) + value(row, 11)) / 3.0 * f64::from(classes)).floor();
        let column = |at| numbers(all().map(|row| if at == 11 { y(row) } else { value(row, at) }));
        let rows = batch::<12>(std::array::from_fn(|at| (names[at], column(at as _))));
        for more in
            ["", "multi_strategy=multi_output_tree", "multi_strategy=multi_output_tree sparse_threshold=1"]
        {
            let text = format!("objective=multi:softprob num_class={classes} max_depth=3 max_bin=32 {more}");
            let job = || Trainer::new(params(&text)).label("y").rounds(2);
            let workers = (0..7).map(|rank| (job(), rows.slice(2000 * rank, 2000).into())).collect();
            assert_all(train_workers(workers), &job().train(rows.clone()).unwrap(), &text);
        }
    }
}

#[test]
fn histograms_that_do_not_fit_take_more_sweeps_and_give_the_same_model() {
    let rows = table(20_000);
    let job = || trainer("grade", "max_depth=9 max_bin=4000 min_child_weight=0").rounds(2).threads(2);
    let (ample, ample_stats) = job().train_with_stats(rows.clone()).unwrap();
    let least = enough(job().memory(1).train(rows.clone()).unwrap_err());
    let (tight, tight_stats) = job().memory(least).train_with_stats(rows).unwrap();
    assert!(ample_stats.sweeps == 9 * 2 + 1 && tight_stats.sweeps > 2 * ample_stats.sweeps);
    assert!(bytes(&tight) == bytes(&ample));
}

#[test]
fn resuming_leaves_the_model_unchanged() {
    let rows = table(5000);
    for ((whole, first), second) in jobs().into_iter().zip(jobs()).zip(jobs()) {
        let folder = Folder::new();
        let stopped = first.checkpoint(folder.path("")).on_round(|_| ControlFlow::Break(()));
        stopped.train(shuffled(&rows)).unwrap();
        let (resumed, stats) =
            second.checkpoint(folder.path("")).threads(3).train_with_stats(rows.clone()).unwrap();
        assert_eq!(stats.resumed_rounds, 1);
        assert!(bytes(&resumed) == bytes(&whole.train(rows.clone()).unwrap()));
    }
}

#[test]
fn sampled_rows_depend_on_their_numbers_alone() {
    const ROWS: usize = 400_000;
    let (folder, rows) = (Folder::new(), repeated_table(ROWS));
    let path = folder.write("rows.parquet", &rows, 70_000);
    // In a large budget, the first two jobs grow on a copy of the sample, and sweep the pages once or twice a round.
    for (text, sweeps) in [
        ("subsample=0.4", 3),
        ("subsample=0.02 sampling_method=gradient_based", 5),
        ("subsample=0.6 num_parallel_tree=2", 7),
    ] {
        let job = || trainer("grade", &format!("max_depth=3 {text}")).weight("w").rounds(2);
        let (ample, stats) = job().threads(3).train_with_stats(stream(slices(&rows, 999))).unwrap();
        assert_eq!(stats.sweeps, sweeps, "{text}");
        let kept = Folder::new();
        let tight = || job().threads(2).checkpoint(kept.path(""));
        let least = enough(tight().memory(1).train(&path).unwrap_err()) + (8 << 20);
        tight().memory(least).rounds(1).train(&path).unwrap();
        let (resumed, stats) = tight().memory(least).train_with_stats(&path).unwrap();
        assert!(stats.spilled_bytes > 0 && stats.resumed_rounds == 1, "{text}: {stats:?}");
        assert!(bytes(&resumed) == bytes(&ample), "{text}");
    }
    let job = || trainer("y", "subsample=0.5").checkpoint(folder.path("kept"));
    job().train(table(500)).unwrap();
    assert_mentions(job().train(shuffled(&table(500))).unwrap_err(), &["their order"]);
}

#[test]
fn sparse_pages_leave_the_model_unchanged() {
    let rows = table(20_000);
    for (label, text) in [
        ("y", "max_depth=7 max_bin=500"),
        ("grade", "max_depth=4 subsample=0.3 rate_drop=0.5"),
        ("late", "max_depth=4 tree_method=approx colsample_bytree=0.5"),
        ("time", "max_depth=4 objective=survival:cox"),
    ] {
        let train = |threshold| {
            let job = trainer(label, &format!("{text} sparse_threshold={threshold}"));
            job.holdout(0.2).train(rows.clone()).unwrap()
        };
        assert!(bytes(&train(0)) == bytes(&train(1)), "{text}");
    }
}

#[test]
fn rows_of_weight_zero_leave_the_model_unchanged() {
    let rows = table(6000);
    let weights = arrow_array::cast::as_primitive_array::<arrow_array::types::Float64Type>(&rows["w"]);
    let weighty = arrow_array::BooleanArray::from_unary(weights, |weight| weight > 0.0);
    let fewer = arrow_select::filter::filter_record_batch(&rows, &weighty).unwrap();
    assert!(fewer.num_rows() < 5700);
    let train = |rows| bytes(&trainer("late", "").weight("w").holdout(0.3).train(rows).unwrap());
    assert!(train(rows) == train(fewer));
}

/// `tests/aarch64` runs this on two architectures, and compares the folders.
#[test]
#[ignore = "it only writes files"]
fn write_each_model_and_its_scores() {
    let folder =
        std::path::PathBuf::from(std::env::var_os("MODELS_FOLDER").expect("MODELS_FOLDER is not set"));
    let all = jobs().into_iter().chain(crate::grouped::ordered_jobs()).chain(crate::sampled::jobs());
    let rows = table(12_000);
    for (number, job) in all.enumerate() {
        let model = job.train(rows.clone()).unwrap();
        model.save(folder.join(format!("{number}.ubj"))).unwrap();
        for kind in [arrowwood::PredictionKind::Value, arrowwood::PredictionKind::Contribs] {
            let path = folder.join(format!("{number}-{kind}.csv"));
            arrowwood::Predictor::new(&model).kind(kind).write(rows.slice(0, 600), path).unwrap();
        }
    }
}
