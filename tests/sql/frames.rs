//! Data frames and streams give the bytes that files do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrowwood::{Dataset, PredictionKind, Predictor};
use datafusion::catalog::MemTable;
use datafusion::logical_expr::{Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::run;
use crate::support::*;

#[test]
fn a_join_in_eight_partitions_gives_the_model_of_its_parquet_file() {
    const JOIN: &str =
        "SELECT t.*, counted(s.rate) AS rate FROM t LEFT JOIN s ON t.size = s.size AND t.count = s.count";
    run(async {
        let (folder, rows) = (Folder::new(), table(20_000));
        let ctx = SessionContext::new_with_config(
            SessionConfig::new().with_target_partitions(8).with_batch_size(500),
        );
        let parts = slices(&rows, 2500).into_iter().map(|part| vec![part]).collect();
        ctx.register_table("t", Arc::new(MemTable::try_new(rows.schema(), parts).unwrap())).unwrap();
        let (seen, float) = (Arc::new(AtomicUsize::new(0)), arrow_schema::DataType::Float64);
        let counter = seen.clone();
        let count = Arc::new(move |values: &[datafusion::logical_expr::ColumnarValue]| {
            counter.fetch_add(values[0].to_array(1)?.len(), Relaxed);
            Ok(values[0].clone())
        });
        ctx.register_udf(create_udf("counted", vec![float.clone()], float, Volatility::Volatile, count));
        ctx.sql("CREATE TABLE s AS SELECT size, count, max(y) AS rate FROM t GROUP BY size, count")
            .await
            .unwrap();

        let (frame, path) = (ctx.sql(JOIN).await.unwrap(), folder.path("joined.parquet"));
        assert_eq!(
            frame.clone().create_physical_plan().await.unwrap().output_partitioning().partition_count(),
            8
        );
        frame.clone().write_parquet(path.to_str().unwrap(), Default::default(), None).await.unwrap();
        let job = || trainer("grade", "max_depth=4").features(["rate"]).weight("w");
        let expected = bytes(&job().eval(&path).train(&path).unwrap());

        assert!(bytes(&job().eval(frame.clone()).train_in(&ctx, frame.clone()).await.unwrap()) == expected);
        let stream = frame.clone().execute_stream().await.unwrap();
        assert!(bytes(&job().eval(&path).train_in(&ctx, stream).await.unwrap()) == expected);
        seen.store(0, Relaxed);
        let options = format!(
            "label grade, weight w, max_depth 4, rounds 3, features '{},rate', eval ({JOIN})",
            FEATURES.join(",")
        );
        arrowwood::sql(&ctx, &format!("CREATE MODEL m OPTIONS ({options}) AS {JOIN}")).await.unwrap();
        assert!(bytes(&arrowwood::sql::register(&ctx).get("m").unwrap()) == expected);
        assert_eq!(seen.load(Relaxed), 2 * rows.num_rows(), "each query runs once");
    });
}

#[test]
fn a_dataset_as_a_table_gives_its_own_model_and_sees_later_rows() {
    run(async {
        let (folder, ctx, rows) = (Folder::new(), SessionContext::new(), table(3000));
        let (path, parts) = (folder.path("d"), slices(&rows, 1000));
        Dataset::new(&path).append(folder.write("0.csv", &parts[0], 500)).unwrap();
        let create = format!("CREATE EXTERNAL TABLE d STORED AS DATASET LOCATION '{}'", path.display());
        arrowwood::sql(&ctx, &create).await.unwrap();
        for (name, part) in ["1.parquet", "2.arrows"].into_iter().zip(&parts[1..]) {
            Dataset::new(&path).append(folder.write(name, part, 300)).unwrap();
        }
        let model = trainer("late", "").train_in(&ctx, ctx.table("d").await.unwrap()).await.unwrap();
        assert!(bytes(&model) == bytes(&trainer("late", "").train(&path).unwrap()));
    });
}

#[test]
fn auto_gives_the_librarys_model() {
    let (ctx, rows) = (SessionContext::new(), table(500).project(&[0, 3, 7]).unwrap());
    let sorted = run(async {
        ctx.register_batch("t", rows).unwrap();
        const QUERY: &str = "SELECT * FROM t ORDER BY y";
        arrowwood::sql(&ctx, &format!("CREATE MODEL m OPTIONS (label y, auto true) AS {QUERY}"))
            .await
            .unwrap();
        ctx.sql(QUERY).await.unwrap().collect().await.unwrap()
    });
    let expected = arrowwood::Trainer::new(params("")).label("y").auto().train(stream(sorted)).unwrap();
    assert!(bytes(&arrowwood::sql::register(&ctx).get("m").unwrap()) == bytes(&expected));
}

#[test]
fn the_helper_scores_a_frame_as_the_library_does() {
    run(async {
        let (ctx, rows) = (SessionContext::new(), table(500));
        let (model, frame) = (
            Arc::new(trainer("late", "").train(rows.clone()).unwrap()),
            ctx.read_batch(rows.clone()).unwrap(),
        );
        for kind in [PredictionKind::Value, PredictionKind::Margin, PredictionKind::Class] {
            let scores = arrowwood::sql::predict(model.clone(), kind, frame.schema()).unwrap();
            let scored = frame.clone().select([scores]).unwrap().collect().await.unwrap();
            assert_eq!(
                scored[0].columns(),
                Predictor::new(&model).kind(kind).predict(&rows).unwrap().columns()
            );
        }
        let lacking = frame.drop_columns(&["town"]).unwrap();
        assert_mentions(
            arrowwood::sql::predict(model, PredictionKind::Value, lacking.schema()).unwrap_err(),
            &["`town`"],
        );
    });
}

#[test]
fn ties_do_not_let_the_order_of_arrival_change_the_model() {
    let rows = table(600);
    let model = |rows: &arrow_array::RecordBatch, options: &str, query: &str| {
        let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3));
        let parts = slices(rows, 200).into_iter().map(|part| vec![part]).collect();
        ctx.register_table("t", Arc::new(MemTable::try_new(rows.schema(), parts).unwrap())).unwrap();
        let create = format!("CREATE MODEL m OPTIONS (label y, rounds 1 {options}) AS {query}");
        run(arrowwood::sql(&ctx, &create)).map(|_| bytes(&arrowwood::sql::register(&ctx).get("m").unwrap()))
    };
    for (options, query) in [
        (", subsample 0.5", "SELECT real, y FROM t ORDER BY size"),
        (", holdout 0.3", "SELECT real, y FROM t"),
        (", auto true", "SELECT real, town, y FROM t"),
        (", holdout 0.3, split_by size", "SELECT real, size, y FROM t"),
        ("", "SELECT real, y FROM t ORDER BY size LIMIT 100"),
        ("", "SELECT real, y FROM (SELECT * FROM t ORDER BY size LIMIT 100) WHERE y > 1"),
        ("", "SELECT lag(y) OVER w AS before, rank() OVER w AS place, y FROM t WINDOW w AS (ORDER BY size)"),
        ("", "SELECT real, y FROM t QUALIFY row_number() OVER (PARTITION BY town ORDER BY size) = 1"),
        ("", "SELECT DISTINCT ON (town) real, y FROM t ORDER BY town, size"),
        ("", "SELECT count, first_value(y ORDER BY size) AS y FROM t GROUP BY count"),
    ] {
        assert!(
            model(&rows, options, query).unwrap() == model(&shuffled(&rows), options, query).unwrap(),
            "{query}"
        );
    }
    assert_mentions(
        model(&rows, "", "SELECT real, y FROM t LIMIT 100").unwrap_err(),
        &["`LIMIT`", "`ORDER BY`"],
    );
}

#[test]
fn training_on_a_table_that_datafusion_reads_sees_new_files_and_refuses_a_log() {
    run(async {
        let (folder, ctx) = (Folder::new(), SessionContext::new());
        folder.write("t/a.parquet", &table(10), 10);
        ctx.register_parquet("t", folder.path("t").to_str().unwrap(), Default::default()).await.unwrap();
        let rows = async || {
            let trained = trainer("y", "").train_with_stats_in(&ctx, ctx.table("t").await.unwrap()).await;
            trained.map(|(_, stats)| stats.rows)
        };
        assert_eq!(rows().await.unwrap(), 10);
        folder.write("t/b.parquet", &table(5), 10);
        assert_eq!(rows().await.unwrap(), 15);
        folder.text("t/_delta_log/0.json", "{}");
        assert_mentions(rows().await.unwrap_err(), &["Delta"]);
    });
}
