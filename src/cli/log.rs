//! `--log json`: each event as an object on a line of standard error.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Map, Value, json};

use crate::RoundMetric;

/// The command owns its process, and errors are printed when no job is left, so the format is global.
static IS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) fn use_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

pub(super) fn is_json() -> bool {
    IS_JSON.load(Relaxed)
}

/// Writes an event. Unless `facts` name it, it is named after its `level`.
pub(super) fn write(level: &str, message: Option<&str>, facts: Option<&Value>) {
    let seconds = std::time::UNIX_EPOCH.elapsed().map_or(0.0, |time| time.as_millis() as f64 / 1e3);
    let memory = arrowwood_spill::system::resident_memory();
    let mut event = json!({"time": seconds, "level": level, "event": level, "memory_bytes": memory});
    for (name, value) in facts.and_then(Value::as_object).into_iter().flatten() {
        event[name] = value.clone();
    }
    if let Some(message) = message {
        event["message"] = message.into();
    }
    // One write keeps the line whole among those of other processes. If nobody is listening, the job goes on.
    let _ = std::io::stderr().write_all(format!("{event}\n").as_bytes());
}

/// An object with a key such as `holdout-logloss` for each metric.
pub(super) fn metrics<'a>(values: impl Iterator<Item = RoundMetric<'a>>) -> Map<String, Value> {
    values.map(|RoundMetric { set, metric, value, .. }| (format!("{set}-{metric}"), value.into())).collect()
}
