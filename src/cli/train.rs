//! `arrowwood train`.

use std::io::Write;
use std::ops::ControlFlow;
use std::path::Path;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::args::{self, flatten};
use super::console::metrics;
use super::{Session, check_distinct};
use crate::atomic::AtomicFile;
use crate::{Error, Model, ModelFormat, Params, Result, Stats, Trainer};

pub(super) fn run(args: args::Train) -> Result<()> {
    let params = params(&args)?;
    let Session { console, mut resources } =
        Session::new(&args.common, Some(&args.hardware), params.verbosity == 0, true)?;
    // A destination that cannot be written is better known now than after the last round.
    ModelFormat::of(&args.model)?;
    let inputs: Vec<_> = args.common.data.iter().chain(&args.eval).chain(&args.params).collect();
    check_distinct(&args.model, inputs.iter().copied())?;
    AtomicFile::create(&args.model)?;
    if let Some(stats) = &args.stats {
        check_distinct(stats, inputs.into_iter().chain([&args.model]))?;
        AtomicFile::create(stats)?;
    }

    let init = args.init.map(|path| super::score::load(&path, Vec::new(), &resources)).transpose()?;
    resources.spill_dirs = args.spill_dir;
    let mut trainer = Trainer::new(params)
        .resources(resources)
        .rounds(args.rounds as usize)
        .features(flatten(args.features))
        .drop(flatten(args.drop))
        .categorical(flatten(args.categorical))
        .checkpoint_on_failure(args.model.with_added_extension("checkpoint"))
        .on_round(|round| {
            console.round(round);
            ControlFlow::Continue(())
        });
    trainer = flatten(args.label).fold(trainer, Trainer::label);
    trainer = args
        .label_lower
        .into_iter()
        .zip(args.label_upper)
        .fold(trainer, |trainer, (lower, upper)| trainer.label_bounds(lower, upper));
    trainer = flatten(args.base_margin).fold(trainer, Trainer::base_margin);
    trainer = init.into_iter().fold(trainer, Trainer::init);
    trainer = args.group.into_iter().fold(trainer, Trainer::group);
    trainer = args.weight.into_iter().fold(trainer, Trainer::weight);
    trainer = args.positive.into_iter().fold(trainer, Trainer::positive);
    trainer = args
        .eval
        .iter()
        .try_fold(trainer, |trainer, path| args.common.source([path]).map(|set| trainer.eval(set)))?;
    trainer = args.holdout.into_iter().fold(trainer, Trainer::holdout);
    trainer =
        args.early_stopping.into_iter().map(|rounds| rounds as usize).fold(trainer, Trainer::early_stopping);
    trainer = args.checkpoint.into_iter().fold(trainer, Trainer::checkpoint);
    let trained = trainer.train_with_stats(args.common.source(&args.common.data)?);
    console.clear();
    let (model, stats) = trained?;

    model.save(&args.model).map_err(|error| save_elsewhere(&model, error))?;
    let rounds = model.best_rounds().unwrap_or(model.rounds());
    if let Some(last) = rounds.checked_sub(1) {
        let values = model.metrics().iter().map(|curve| (&*curve.set, &*curve.metric, curve.values[last]));
        let which = if model.best_rounds().is_some() { "best round" } else { "round" };
        console.note(&format!("{which} {rounds}/{}  {}", model.rounds(), metrics(values)));
    }
    console.note(&format!("saved {} after {:.1} s", args.model.display(), stats.seconds["total"]));
    args.stats.map_or(Ok(()), |path| write_stats(&path, &stats))
}

/// A finished model is worth a second try.
fn save_elsewhere(model: &Model, error: Error) -> Error {
    let Ok(file) = tempfile::Builder::new().prefix("arrowwood-").suffix(".ubj").tempfile() else {
        return error;
    };
    match model.save(file.path()).ok().and_then(|()| file.into_temp_path().keep().ok()) {
        Some(path) => error.and(format_args!("the model was saved as {} instead", path.display())),
        None => error,
    }
}

fn write_stats(path: &Path, stats: &Stats) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Report<'a> {
        peak_memory_bytes: Option<u64>,
        #[serde(flatten)]
        stats: &'a Stats,
    }
    let report = Report { peak_memory_bytes: arrowwood_spill::system::peak_resident_memory(), stats };
    let mut file = AtomicFile::create(path)?;
    let text = serde_json::to_string_pretty(&report).map_err(|cause| Error::io("write", path, cause))?;
    writeln!(file, "{text}").map_err(|cause| Error::io("write", path, cause))?;
    file.commit()
}

fn params(args: &args::Train) -> Result<Params> {
    let mut params = Params::new();
    if let Some(path) = &args.params {
        let text = std::fs::read_to_string(path).map_err(|cause| Error::io("read", path, cause))?;
        let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
        let pairs =
            json.deserialize_map(Pairs).and_then(|pairs| json.end().map(|()| pairs)).map_err(|cause| {
                error!(Usage, "{}: {cause}; write a JSON object such as {{\"max_depth\": 8}}", path.display())
            })?;
        params
            .set_all(pairs.iter().map(|(key, value)| (&**key, &**value)))
            .map_err(|error| error.at(path.display()))?;
    }
    // Like `-p`, the flag overrides the file.
    let device = args.hardware.device.map(|device| ("device".into(), device.to_string()));
    params.set_all(args.pairs.iter().chain(&device).map(|(key, value)| (&**key, &**value)))?;
    Ok(params)
}

/// An object's members as text, repeats included. Null means the default, as in scikit-learn.
struct Pairs;

impl<'de> Visitor<'de> for Pairs {
    type Value = Vec<(String, String)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        let mut pairs = Vec::new();
        while let Some((key, value)) = members.next_entry()? {
            match value {
                Value::Null => {}
                Value::String(text) => pairs.push((key, text)),
                other => pairs.push((key, other.to_string())),
            }
        }
        Ok(pairs)
    }
}
