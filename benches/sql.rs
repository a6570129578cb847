//! `predict` in SQL beside the library: `sql MODEL ROWS.parquet THREADS`. The rows are in memory for both.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use arrow_array::RecordBatchIterator;
use arrowwood::{Model, Predictor, Source};
use datafusion::catalog::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures_util::TryStreamExt;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, path, threads] = &words[..] else {
        println!("skipped: give a model, a Parquet file and the threads");
        return Ok(());
    };
    let (model, threads) = (Arc::new(Model::load(model)?), threads.parse()?);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(threads));
    arrowwood::sql::register(&ctx).insert("m", model.clone());
    let batches =
        runtime.block_on(async { ctx.read_parquet(path, Default::default()).await?.collect().await })?;
    let (schema, rows) = (batches[0].schema(), batches.iter().map(|batch| batch.num_rows()).sum::<usize>());
    let partitions = batches.chunks(batches.len().div_ceil(threads)).map(Vec::from).collect();
    ctx.register_table("t", Arc::new(MemTable::try_new(schema.clone(), partitions)?))?;

    let mut best = [0f64; 2];
    for turn in 0..14 {
        let (started, mut scored) = (Instant::now(), 0);
        if turn % 2 == 0 {
            let source =
                Source::stream(RecordBatchIterator::new(batches.clone().into_iter().map(Ok), schema.clone()));
            Predictor::new(&model).threads(threads).stream(source, |batch| {
                scored += batch.num_rows();
                Ok::<_, arrowwood::Error>(())
            })?;
        } else {
            scored = runtime.block_on(async {
                let stream = ctx.sql("SELECT predict('m', t.*) FROM t").await?.execute_stream().await?;
                stream.try_fold(0, |count, batch| async move { Ok(count + batch.num_rows()) }).await
            })?;
        }
        assert_eq!(scored, rows);
        best[turn % 2] = best[turn % 2].max(rows as f64 / started.elapsed().as_secs_f64());
    }
    println!(
        "rows a second, the best of seven: library {:.0}, SQL {:.0}, ratio {:.2}",
        best[0],
        best[1],
        best[1] / best[0]
    );
    Ok(())
}
