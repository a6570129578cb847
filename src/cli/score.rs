//! `arrowwood predict` and `arrowwood eval`.

use std::io::{self, IsTerminal};
use std::path::Path;

use super::args::{self, Columns, flatten};
use super::stdout::{STDOUT, print, to_stdout};
use super::{Session, check_distinct};
use crate::context::{Context, MIB, Resources};
use crate::predict::output::Format;
use crate::{Evaluator, Model, Predictor, Result};

pub(super) fn predict(args: args::Predict) -> Result<()> {
    let on_screen = args.output.is_none() && io::stdout().is_terminal();
    let Session { console, resources } =
        Session::new(&args.common.limits, Some(&args.hardware), on_screen, args.output.is_some())?;
    let model = load(&args.model, args.features, &resources)?;
    let mut predictor = Predictor::new(&model).resources(resources).kind(args.kind).keep(flatten(args.keep));
    if let Some((start, end)) = args.rounds {
        predictor = predictor.rounds(start..end.unwrap_or(model.rounds()));
    }
    let source = args.common.source(&args.data)?;
    let outcome = match &args.output {
        Some(path) => check_distinct(path, args.data.iter().chain([&args.model]))
            .and_then(|()| predictor.write(source, path)),
        None => to_stdout(|out| predictor.write_to(source, Format::Text(b','), out, Path::new(STDOUT))),
    };
    console.clear();
    outcome
}

pub(super) fn eval(args: args::Eval) -> Result<()> {
    let Session { console, resources } =
        Session::new(&args.common.limits, Some(&args.hardware), false, false)?;
    let model = load(&args.model, args.features, &resources)?;
    let mut evaluator = Evaluator::new(&model).resources(resources);
    evaluator = flatten(args.label).fold(evaluator, Evaluator::label);
    evaluator = args.weight.into_iter().fold(evaluator, Evaluator::weight);
    evaluator = args.group.into_iter().fold(evaluator, Evaluator::group);
    evaluator = args.metric.into_iter().fold(evaluator, Evaluator::metric);
    evaluator = args.spill.spill_dir.into_iter().fold(evaluator, Evaluator::spill_dir);
    let values = evaluator.run(args.common.source(&args.data)?);
    console.clear();
    let lines: String = values?.iter().map(|one| format!("{}\t{}\n", one.metric, one.value)).collect();
    print(&lines)
}

/// Loads a model, unless that alone would break the budget, and gives it any `names`.
pub(super) fn load(path: &Path, names: Vec<Columns>, resources: &Resources) -> Result<Model> {
    let admit = |size| {
        // Small models pass, so that scoring can name the whole of its need.
        if size <= 6 * MIB {
            return Ok(());
        }
        Context::new(Resources { observer: None, ..resources.clone() })?
            .require("loading this model", |allowance| size + allowance.threads * MIB)
            .map_err(|error| error.and("scoring may need more"))
    };
    let model = Model::load_within(path, &admit)?;
    arrowwood_spill::system::trim_allocator();
    if names.is_empty() { Ok(model) } else { model.with_feature_names(flatten(names)) }
}
