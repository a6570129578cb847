//! A streaming job: producers push rows into a dataset, and a model is retrained on the latest window.
//!
//! `cargo run --release --example stream -- [DIR]`

use std::error::Error;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch};
use arrowwood::{Dataset, Params, Retention, Source, Trainer};

/// Readings of a made-up sensor, which runs warmer every hour.
fn readings(hour: u32, sensor: u32, minute: u32) -> RecordBatch {
    let load: Vec<f32> =
        (0..60).map(|second| ((7 * second + 13 * minute + 29 * sensor) % 100) as f32).collect();
    let heat: Vec<f32> = load.iter().map(|load| 20.0 + (load / 10.0).powi(2) + 5.0 * hour as f32).collect();
    let columns = [("load", load), ("heat", heat)]
        .map(|(name, values)| (name, Arc::new(Float32Array::from(values)) as ArrayRef));
    RecordBatch::try_from_iter(columns).expect("the columns are of one length")
}

fn main() -> Result<(), Box<dyn Error>> {
    let temporary = tempfile::tempdir()?;
    // Under `cargo test`, an argument is a filter.
    let folder = std::env::args()
        .nth(1)
        .filter(|_| !cfg!(test))
        .map_or(temporary.path().into(), std::path::PathBuf::from);
    let dataset = Dataset::new(folder.join("rows")).keep_last(Retention::Rows(25_000));
    for hour in 0..4 {
        let (writer, source) = Source::channel(readings(0, 0, 0).schema());
        for (sensor, writer) in (0..).zip(vec![writer; 4]) {
            std::thread::spawn(move || {
                (0..60)
                    .try_for_each(|minute| writer.write(readings(hour, sensor, minute)))
                    .map(|()| writer.finish())
            });
        }
        let appended = dataset.append(source)?;
        let model = Trainer::new(Params::new())
            .label("heat")
            .rounds(20)
            .memory(128 << 20)
            .train(folder.join("rows"))?;
        model.save(folder.join("heat.ubj"))?;
        let drift = dataset.info()?.drift.remove(0);
        println!(
            "hour {hour}: {} rows in the window; `{}` has drifted most, by {:.2}",
            appended.total_rows,
            drift.name,
            drift.distance.unwrap_or(0.0)
        );
    }
    Ok(())
}
