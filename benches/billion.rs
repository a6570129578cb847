//! Streams generated rows into the trainer, at a tenth of the size and then in full.
//!
//! `cargo bench --bench billion [-- ROWS]`. A billion rows need up to 40 GB free in the temporary folder.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float32Array, RecordBatch, RecordBatchIterator};
use arrowwood::{Params, Source, Trainer};

const BUDGET: u64 = 512 << 20;
const BATCH_ROWS: u64 = 1 << 16;

/// Four uniform features and a label that depends on three of them.
fn batch(first: u64, rows: u64) -> RecordBatch {
    let column = |stream: u64| -> Vec<f32> {
        let draw = |row: u64| twox_hash::XxHash3_64::oneshot_with_seed(stream, &row.to_le_bytes());
        (first..first + rows).map(|row| (draw(row) >> 40) as f32 / (1 << 24) as f32).collect()
    };
    let [a, b, c, d, noise] = [1, 2, 3, 4, 5].map(column);
    let y = (0..a.len()).map(|row| f32::from(a[row] * b[row] + c[row] / 2.0 > noise[row])).collect();
    let columns = [("a", a), ("b", b), ("c", c), ("d", d), ("y", y)];
    let arrays = columns.map(|(name, values)| (name, Arc::new(Float32Array::from(values)) as ArrayRef));
    RecordBatch::try_from_iter(arrays).expect("the columns are of one length")
}

fn main() -> arrowwood::Result<()> {
    let full: u64 = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(1_000_000_000);
    println!(
        "| rows | seconds | ns a row | of which boosting | spilled GiB | peak MiB so far |\n|---|---|---|---|---|---|"
    );
    for rows in [full / 10, full] {
        let batches = (0..rows)
            .step_by(BATCH_ROWS as usize)
            .map(move |first| Ok(batch(first, BATCH_ROWS.min(rows - first))));
        let source = Source::stream(RecordBatchIterator::new(batches, batch(0, 0).schema()));
        let params = Params::new().with("objective", "binary:logistic")?;
        let (_, stats) = Trainer::new(params).label("y").rounds(3).memory(BUDGET).train_with_stats(source)?;
        assert_eq!(stats.rows, rows);
        let per_row = |stage| stats.seconds[stage] * 1e9 / rows as f64;
        println!(
            "| {rows} | {:.1} | {:.0} | {:.0} | {:.1} | {} |",
            stats.seconds["total"],
            per_row("total"),
            per_row("boosting"),
            stats.spilled_bytes as f64 / f64::from(1 << 30),
            arrowwood_spill::system::peak_resident_memory().unwrap_or(0) >> 20,
        );
    }
    Ok(())
}
