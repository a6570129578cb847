//! What every subcommand sets up before its job starts.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::console::Console;
use super::flags::as_flag;
use super::signals;
use crate::base::error::internal;
use crate::params::options::JobOptions;
use crate::runtime::Resources;
use crate::{Cancel, Result, Source, TextOptions};

/// The resident memory of the program that hosts the command, such as Python, from before the command began.
static HOST_BYTES: OnceLock<usize> = OnceLock::new();

/// Records how much memory the hosting program holds, so that the budget covers that too.
pub(super) fn record_host_memory() {
    HOST_BYTES.get_or_init(|| arrowwood_spill::system::resident_memory().unwrap_or(0) as usize);
}

/// The resources that `options` ask for. The command owns its process, so its budget covers the whole process.
pub(super) fn resources(options: &JobOptions) -> Resources {
    let mut resources = Resources {
        whole_process: Some(HOST_BYTES.get().copied().unwrap_or(0)),
        spelling: Some(as_flag),
        ..Resources::default()
    };
    options.apply_to(&mut resources);
    resources
}

/// Makes a source of the rows of `paths` that `options` choose.
pub(super) fn source(paths: &[PathBuf], options: &JobOptions) -> Result<Source> {
    whole_source(paths, options)?.chosen_by(options)
}

/// Makes a source of all the rows of `paths`, whose text files are read as `options` say.
pub(super) fn whole_source(paths: &[PathBuf], options: &JobOptions) -> Result<Source> {
    Ok(Source::files(paths).text_options(TextOptions::from_options(options)?))
}

/// A job's resources, and the console that shows its events.
pub(super) struct Session {
    pub console: Arc<Console>,
    pub resources: Resources,
}

impl Session {
    /// Makes the session of a command that has nothing to tidy up, so that a signal may simply end the process.
    pub fn new(options: &JobOptions, quiet: bool) -> Self {
        let console = Arc::new(Console::new(quiet));
        let observer = console.clone();
        let resources =
            Resources { observer: Some(Arc::new(move |event| observer.event(event))), ..resources(options) };
        Self { console, resources }
    }

    /// Makes a signal cancel the job, so that a command that writes files can remove its partial ones.
    pub fn cancel_on_signals(mut self) -> Result<Self> {
        let stop = signals::register().map_err(|cause| internal(&cause.to_string()))?;
        self.resources.cancel = Cancel::from_flag(stop);
        Ok(self)
    }
}
