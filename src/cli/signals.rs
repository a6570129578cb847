//! The signals that stop a command in good order.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use arrowwood_spill::system::ignores_signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use signal_hook::flag;

use super::EXIT_INTERRUPTED;

/// Registers the handlers, and returns a flag that Ctrl-C, `kill`, a closed terminal and a scheduler's warnings set. A
/// second Ctrl-C ends the process at once.
pub(super) fn register() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    flag::register_conditional_shutdown(SIGINT, EXIT_INTERRUPTED.into(), stop.clone())?;
    // `nohup` makes the process ignore SIGHUP so that it outlives its terminal, and a handler would undo that.
    let others = [SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU].into_iter().filter(|&signal| !ignores_signal(signal));
    for signal in [SIGINT, SIGTERM].into_iter().chain(others) {
        flag::register(signal, stop.clone())?;
    }
    // Passing a limit on file size ends a process that has no handler for it. With one, `write` returns an error.
    flag::register(SIGXFSZ, Arc::default())?;
    Ok(stop)
}
