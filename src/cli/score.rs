//! `arrowwood predict` and `arrowwood eval`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use super::args::{self, flatten};
use super::{Session, check_distinct};
use crate::context::{Context, Resources};
use crate::predict::output::Format;
use crate::{Error, Evaluator, Model, Predictor, Result, Source};

pub(super) fn predict(args: args::Predict) -> Result<()> {
    let on_screen = args.output.is_none() && io::stdout().is_terminal();
    let Session { console, resources } = Session::new(&args.common, on_screen, args.output.is_some())?;
    let model = load(&args.model, &resources)?;
    let mut predictor = Predictor::new(&model).resources(resources).kind(args.kind).keep(flatten(args.keep));
    if let Some((start, end)) = args.rounds {
        predictor = predictor.rounds(start..end.unwrap_or(model.rounds()));
    }
    let source = Source::files(&args.common.data);
    let outcome = match &args.output {
        Some(path) => check_distinct(path, args.common.data.iter().chain([&args.model]))
            .and_then(|()| predictor.write(source, path)),
        None => to_stdout(|out| predictor.write_to(source, Format::Text(b','), out, Path::new(STDOUT))),
    };
    console.clear();
    outcome
}

pub(super) fn eval(args: args::Eval) -> Result<()> {
    let Session { console, resources } = Session::new(&args.common, false, false)?;
    let model = load(&args.model, &resources)?;
    let mut evaluator = Evaluator::new(&model).resources(resources);
    evaluator = flatten(args.label).fold(evaluator, Evaluator::label);
    evaluator = args.weight.into_iter().fold(evaluator, Evaluator::weight);
    evaluator = args.group.into_iter().fold(evaluator, Evaluator::group);
    evaluator = args.metric.into_iter().fold(evaluator, Evaluator::metric);
    let values = evaluator.run(Source::files(args.common.data));
    console.clear();
    let lines: String = values?.iter().map(|(metric, value)| format!("{metric}\t{value}\n")).collect();
    to_stdout(|out| {
        out.write_all(lines.as_bytes()).map_err(|cause| Error::io("write", Path::new(STDOUT), cause))
    })
}

/// Loads a model, unless that alone would break the budget.
pub(super) fn load(path: &Path, resources: &Resources) -> Result<Model> {
    /// The file, the trees, and eight bytes for each parsed number exist at once.
    const BYTES_PER_BYTE: usize = 12;
    let size = path.metadata().map_or(0, |facts| facts.len() as usize).saturating_mul(BYTES_PER_BYTE);
    // Small models pass, so that scoring can name the whole of its need.
    if size > 6 * crate::context::MIB {
        let context = Context::new(Resources { observer: None, ..resources.clone() })?;
        context
            .require("loading this model", |allowance| size + allowance.threads * crate::context::MIB)
            .map_err(|error| error.and("scoring may need more"))?;
    }
    let model = Model::load(path);
    arrowwood_spill::system::trim_allocator();
    model
}

const STDOUT: &str = "to standard output";

/// Standard output, noting whether its reader has gone.
struct Stdout {
    closed: bool,
}

impl Stdout {
    fn watch<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|error| self.closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.watch(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.watch(io::stdout().flush())
    }
}

/// A reader that stops early, as `head` does, is no failure.
fn to_stdout(write: impl FnOnce(&mut Stdout) -> Result<()>) -> Result<()> {
    let mut out = Stdout { closed: false };
    let outcome = write(&mut out);
    if out.closed { Ok(()) } else { outcome }
}
