//! Reads XGBoost's parameters from `--params` and `-p`.

use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::args;
use crate::params::options::JobOptions;
use crate::{Error, Params, Result};

/// Reads the parameters of the file, and then overrides them with those of the command line.
pub(super) fn read(args: &args::Parameters, options: &JobOptions) -> Result<Params> {
    let mut params = Params::new();
    if let Some(path) = &args.params {
        params.set_all(read_file(path)?).map_err(|error| error.at(path.display()))?;
    }
    // `--device` overrides a device in the file, as `-p device=...` would.
    let device = options.device.map(|device| ("device".into(), device.to_string()));
    params.set_all(args.pairs.iter().cloned().chain(device))?;
    Ok(params)
}

/// Reads the names and values of a JSON object.
fn read_file(path: &Path) -> Result<Vec<(String, String)>> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, cause))?;
    let invalid = |cause| {
        error!(Usage, "{}: {cause}; write a JSON object such as {{\"max_depth\": 8}}", path.display())
    };
    // Editors on Windows may start the file with a byte-order mark.
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let pairs = json.deserialize_map(MembersAsText).map_err(invalid)?;
    json.end().map_err(invalid)?;
    Ok(pairs)
}

/// Collects an object's members as text. Unlike a map it keeps repeated names, so that a contradiction is refused.
struct MembersAsText;

impl<'de> Visitor<'de> for MembersAsText {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((key, value)) = members.next_entry()? {
            match value {
                // Null means the default, as `None` does in scikit-learn.
                Value::Null => {}
                Value::String(text) => pairs.push((key, text)),
                other => pairs.push((key, other.to_string())),
            }
        }
        Ok(pairs)
    }
}
