//! arrowwood's side of `benches/scoring.py`: `scoring MODEL ROWS.arrow THREADS` prints its speeds as JSON.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrowwood::{Model, PredictionKind, Predictor, Source, Value};

const EXPLAINED_ROWS: usize = 4096;
const SINGLE_ROWS: usize = 20_000;

/// The best of five, in rows a second.
fn speed(rows: usize, mut work: impl FnMut() -> arrowwood::Result<()>) -> arrowwood::Result<f64> {
    (0..5).try_fold(0f64, |best, _| {
        let started = Instant::now();
        work().map(|()| best.max(rows as f64 / started.elapsed().as_secs_f64()))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let [model, rows, threads] = &words[..] else {
        println!("skipped: benches/scoring.py runs this");
        return Ok(());
    };
    let (model, threads) = (Model::load(model)?, threads.parse()?);
    let mut reader = arrow_ipc::reader::FileReader::try_new(std::fs::File::open(rows)?, None)?;
    let batch = reader.next().ok_or("the file has no rows")??;
    let streamed = |kind, batch: &RecordBatch| {
        speed(batch.num_rows(), || {
            let source = Source::stream(RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
            Predictor::new(&model).kind(kind).threads(threads).stream(source, |_| Ok(()))
        })
    };
    let values = streamed(PredictionKind::Value, &batch)?;
    let contribs = streamed(PredictionKind::Contribs, &batch.slice(0, EXPLAINED_ROWS))?;

    let scorer =
        Predictor::new(&model).row_scorer(batch.schema_ref().fields().iter().map(|field| field.name()))?;
    let cells = |row| {
        batch.columns().iter().map(|column| column.as_primitive::<Float32Type>().value(row).into()).collect()
    };
    let rows: Vec<Vec<Value<'_>>> = (0..SINGLE_ROWS).map(cells).collect();
    let single =
        speed(SINGLE_ROWS, || rows.iter().try_for_each(|row| scorer.predict(row, black_box(&mut [0.0]))))?;
    println!("{}", serde_json::json!([values, contribs, single]));
    Ok(())
}
