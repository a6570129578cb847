//! A scoring service: threads share one predictor, refuse bad requests with their cause, and count unseen categories.
//!
//! `cargo run --release --example service` reads a JSON object from each line of standard input, such as
//! `{"carrier": "UA", "dest": "SFO", "sched_dep_time": 1730}`, and answers on standard output.

use std::error::Error;
use std::io::BufRead;
use std::sync::Arc;

use arrowwood::{Model, Params, Predictor, RowScorer, Trainer, Value};
use serde_json::{Map, json};

/// It borrows nothing, so it can be the shared state of any web framework.
struct Service {
    features: Vec<String>,
    scorer: RowScorer,
}

impl Service {
    fn new(model: Model) -> arrowwood::Result<Self> {
        let features = Vec::from_iter(model.feature_names().map(String::from));
        Ok(Self { scorer: Predictor::owning(model).row_scorer(&features)?, features })
    }

    fn answer(&self, request: &str) -> serde_json::Value {
        let request: Map<String, serde_json::Value> = match serde_json::from_str(request) {
            Ok(request) => request,
            Err(error) => return json!({"error": error.to_string()}),
        };
        let mut row = Vec::new();
        for name in &self.features {
            row.push(match request.get(name) {
                Some(serde_json::Value::Null) => Value::Missing,
                Some(serde_json::Value::String(text)) => text.into(),
                Some(serde_json::Value::Number(number)) => {
                    number.as_i128().map_or(number.as_f64().into(), Value::from)
                }
                _ => return json!({"error": "give a number, text or null", "column": name}),
            });
        }
        let mut chance = [0.0];
        match self.scorer.predict(&row, &mut chance) {
            Ok(()) => json!({"late": chance[0]}),
            Err(error) => json!({"error": error.to_string(), "column": error.column()}),
        }
    }
}

/// Under `cargo test`, these take the place of standard input.
const REQUESTS: &str = r#"{"carrier": "UA", "dest": "SFO", "sched_dep_time": 1730}
{"carrier": "UA", "dest": "Atlantis", "sched_dep_time": 600}
{"carrier": "UA", "dest": "SFO", "sched_dep_time": "teatime"}"#;

fn main() -> Result<(), Box<dyn Error>> {
    // A real service would call `Model::load`.
    let trainer = Trainer::new(Params::new()).label("late").features(["carrier", "dest", "sched_dep_time"]);
    let service = Arc::new(Service::new(trainer.rounds(10).train("examples/flights.parquet")?)?);

    let (requests, queue) = crossbeam_channel::bounded::<(usize, String)>(64);
    let workers = Vec::from_iter((0..4).map(|_| {
        let (service, queue) = (service.clone(), queue.clone());
        std::thread::spawn(move || {
            queue.iter().for_each(|(id, request)| println!("{id} {}", service.answer(&request)))
        })
    }));
    let input: Box<dyn BufRead> =
        if cfg!(test) { Box::new(REQUESTS.as_bytes()) } else { Box::new(std::io::stdin().lock()) };
    for (id, line) in input.lines().enumerate() {
        requests.send((id, line?))?;
    }
    drop(requests);
    workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a worker has panicked"))?;

    let unseen = service.scorer.unseen_categories();
    eprintln!("unseen categories: {unseen:?}");
    assert!(!cfg!(test) || unseen == [("carrier", 0), ("dest", 1)]);
    Ok(())
}
