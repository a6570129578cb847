//! Writing to standard output, whose reader may go away.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use crate::base::error::internal;
use crate::{Error, Result};

/// What stands for a path in the message "cannot write ...".
pub(super) const STDOUT: &str = "to standard output";

/// A writer to standard output, which records whether its reader has gone.
pub(super) struct Stdout {
    is_closed: bool,
}

impl Stdout {
    fn record_closing<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &outcome {
            self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe;
        }
        outcome
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.record_closing(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.record_closing(io::stdout().flush())
    }
}

/// Runs `write` on standard output. It succeeds if the reader stops early, as `head` does.
pub(super) fn to_stdout(write: impl FnOnce(&mut Stdout) -> Result<()>) -> Result<()> {
    let mut out = Stdout { is_closed: false };
    let outcome = write(&mut out);
    if out.is_closed { Ok(()) } else { outcome }
}

pub(super) fn print(text: &str) -> Result<()> {
    to_stdout(|out| {
        out.write_all(text.as_bytes()).map_err(|cause| Error::io("write", Path::new(STDOUT), cause))
    })
}

/// Prints a report as a table or as JSON.
pub(super) fn print_report(report: &(impl Display + serde::Serialize), as_json: bool) -> Result<()> {
    if as_json { print_json(report) } else { print(&report.to_string()) }
}

pub(super) fn print_json(report: &impl serde::Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(report).map_err(|cause| internal(&cause.to_string()))?;
    print(&(json + "\n"))
}
