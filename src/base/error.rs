//! The crate's error type, the macros that build it, and the conversion of panics into errors.

use std::any::Any;
use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use arrowwood_spill as spill;

use super::MIB;
use super::option_names::{self, MEMORY, SPILL_DIR, Spelling};
pub(crate) use super::quoting::{
    as_shell_argument, closest_match, printable, quoted, quoted_list, suggestion,
};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The error that a caller's code may return. Training then stops with
/// [`ErrorKind::Callback`](crate::ErrorKind::Callback).
pub type CallbackError = Box<dyn std::error::Error + Send + Sync>;

/// The start of the message of a cancelled job. Any advice follows after a semicolon.
pub const INTERRUPTED: &str = "interrupted";

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A parameter or option is unknown, out of range, or contradicts another.
    Usage,
    /// The rows are unreadable or unfit for the job.
    Data,
    /// A model file is damaged or of a kind that cannot be used.
    Model,
    /// A checkpoint belongs to another job, is in use, or is damaged.
    Checkpoint,
    /// Reading or writing a file failed.
    Io,
    /// The memory budget, of the host or of the device, is too small.
    Memory,
    /// The device or its driver is missing, or has failed.
    Device,
    /// A custom objective or metric failed.
    Callback,
    /// Another worker failed, or cannot be reached.
    Worker,
    /// The job was cancelled.
    Cancelled,
    /// A bug in arrowwood, or a panic in a caller's reader.
    Internal,
}

/// A failure. Its message names the place, the cause and the remedy.
///
/// The message includes that of any underlying error, so there is no [`source`](std::error::Error::source).
/// Its wording may change between releases; a program should look at [`Self::kind`], [`Self::column`] and [`Self::row`].
///
/// ```
/// let error = arrowwood::Params::new().with("max_dept", 4).unwrap_err();
/// assert_eq!(error.kind(), arrowwood::ErrorKind::Usage);
/// ```
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    /// The message, with a placeholder for each job option that it names.
    message: String,
    /// How `Display` writes the job options in the message.
    spelling: Spelling,
    /// The budget that the message advises, in bytes.
    advised_budget: Option<usize>,
    /// Whether a path is wrong, or is closed to this user. The job would fail on it every time.
    is_of_path: bool,
    /// Whether one row of a typed source is to blame, so that the others can be read without it.
    is_of_row: bool,
    column: Option<Box<str>>,
    position: Option<Position>,
}

/// Where a record is in its source.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Position {
    /// The index of a row, counted from 0.
    Row(u64),
    /// The number of a line of text, counted from 1.
    Line(u64),
}

impl Display for Position {
    /// A message counts both from 1.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(index) => write!(f, "row {}", index + 1),
            Self::Line(number) => write!(f, "line {number}"),
        }
    }
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same job may succeed if it is simply run again, as after a full disk or the loss of a worker.
    pub fn is_worth_retrying(&self) -> bool {
        matches!(self.kind, ErrorKind::Io | ErrorKind::Worker) && !self.is_of_path
    }

    /// The column that is absent, is of the wrong type, or has a value that cannot be used.
    pub fn column(&self) -> Option<&str> {
        self.column.as_deref()
    }

    /// The index of the row to blame in its batch, stream or file. It counts from 0, and the message counts from 1. A file
    /// of text has a [line](Self::line) instead.
    pub fn row(&self) -> Option<u64> {
        if let Some(Position::Row(index)) = self.position { Some(index) } else { None }
    }

    /// The line of a file of text that has a value which cannot be used. It counts from 1.
    pub fn line(&self) -> Option<u64> {
        if let Some(Position::Line(number)) = self.position { Some(number) } else { None }
    }

    /// Records the column that the message names.
    pub(crate) fn of_column(self, name: &str) -> Self {
        Self { column: Some(name.into()), ..self }
    }

    /// Records the record that is to blame, and prefixes the message with it and its `source`.
    pub(crate) fn at_record(self, source: impl Display, position: Position) -> Self {
        Self { position: Some(position), ..self.at(format_args!("{source}, {position}")) }
    }

    pub(crate) fn is_of_row(&self) -> bool {
        self.is_of_row
    }

    /// Says that one row is to blame.
    pub(crate) fn of_row(self) -> Self {
        Self { is_of_row: true, ..self }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            spelling: option_names::in_rust,
            advised_budget: None,
            is_of_path: false,
            is_of_row: false,
            column: None,
            position: None,
        }
    }

    /// The message with its option placeholders intact, for use inside another message.
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    /// Sets how the message spells job options. Each front end has a spelling of its own.
    pub(crate) fn spelt(self, spelling: Spelling) -> Self {
        Self { spelling, ..self }
    }

    /// Copies the error, so that several threads can return it. The public type does not promise `Clone`.
    pub(crate) fn duplicate(&self) -> Self {
        Self { message: self.message.clone(), column: self.column.clone(), ..*self }
    }

    /// Builds an error that advises a larger memory budget. `message` is given the memory option with the value
    /// `budget`, in backticks.
    pub(crate) fn over_budget(budget: usize, message: impl FnOnce(&str) -> String) -> Self {
        Self { advised_budget: Some(budget), ..Self::new(ErrorKind::Memory, message(&memory_advice(budget))) }
    }

    /// If the message advises a budget below `budget`, makes it advise `budget` instead.
    pub(crate) fn advising_at_least(self, budget: usize) -> Self {
        let Some(old) = self.advised_budget.filter(|&old| old < budget) else { return self };
        let message = self.message.replacen(&memory_advice(old), &memory_advice(budget), 1);
        Self { message, advised_budget: Some(budget), ..self }
    }

    pub(crate) fn interrupted() -> Self {
        Self::new(ErrorKind::Cancelled, INTERRUPTED)
    }

    /// Builds the error "cannot `action` `path`: `cause`".
    pub(crate) fn io(action: &str, path: &Path, cause: impl Display + 'static) -> Self {
        let message = format!("cannot {action} {}: {cause}", path.display());
        Self { is_of_path: is_of_path(&cause), ..Self::new(ErrorKind::Io, message) }
    }

    /// Prefixes the message with the place where the error happened.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    /// Appends a clause, usually the remedy, after a semicolon.
    pub(crate) fn and(self, more: impl Display) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }
}

/// Whether the `cause` of a failed file operation lies in the path. A cause that is plain text is one of our own checks.
fn is_of_path(cause: &dyn Any) -> bool {
    use io::ErrorKind::*;
    let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind).or(cause.downcast_ref().copied());
    let is_wrong =
        matches!(kind, Some(NotFound | NotADirectory | IsADirectory | InvalidFilename | InvalidInput));
    is_wrong || matches!(kind, Some(PermissionDenied | ReadOnlyFilesystem)) || cause.is::<&str>()
}

/// The memory option with a value, in backticks.
fn memory_advice(bytes: usize) -> String {
    format!("`{}`", MEMORY.with(spill::ByteSize::from(bytes)))
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&option_names::spell(&self.message, self.spelling))
    }
}

impl std::error::Error for Error {}

#[doc(hidden)]
impl From<spill::Error> for Error {
    fn from(error: spill::Error) -> Self {
        let (kind, remedy) = match &error {
            spill::Error::OverBudget { needed, free, limit, .. } => {
                // Whatever outgrew the plan is usually still growing, so advise twice what was needed. Doubling a tiny
                // budget would not even cover the program itself, hence the minimum.
                const MIN_ADVISED_BYTES: u64 = 64 << 20;
                let total_needed = limit.0 + needed.0.saturating_sub(free.0);
                let advised = total_needed.saturating_mul(2).max(MIN_ADVISED_BYTES);
                let advised = advised.next_multiple_of(MIB as u64) as usize;
                return Self::over_budget(advised, |advice| format!("{error}; try {advice}"));
            }
            spill::Error::OverDiskLimit { .. } => {
                (ErrorKind::Memory, format!("raise `{MEMORY}`, or allow more disk"))
            }
            spill::Error::OutOfMemory { .. } => (ErrorKind::Memory, format!("lower `{MEMORY}`")),
            spill::Error::Io { .. } => {
                (ErrorKind::Io, format!("give `{SPILL_DIR}` a writable folder on a sound disk with room"))
            }
            spill::Error::Damaged { .. } => {
                (ErrorKind::Io, format!("check that disk, or give `{SPILL_DIR}` another"))
            }
        };
        let is_of_path = matches!(&error, spill::Error::Io { source, .. } if is_of_path(source));
        Self { is_of_path, ..Self::new(kind, format!("{error}; {remedy}")) }
    }
}

/// Builds an [`Error`] from the name of an [`ErrorKind`] and a format string.
macro_rules! error {
    ($kind:ident, $($format:tt)*) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($format)*))
    };
}

/// Returns early with the error that `error!` builds from the same arguments.
macro_rules! bail {
    ($($all:tt)*) => {
        return Err(error!($($all)*))
    };
}

/// Runs `work`. If it panics, returns the error that `describe` builds from the panic's message.
pub(crate) fn catch_panic<T>(
    work: impl FnOnce() -> Result<T>,
    describe: impl FnOnce(&str) -> Error,
) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(describe(text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic")))
    })
}

/// Builds the error for a bug in arrowwood, such as a panic that bad input does not explain.
pub(crate) fn internal(message: &str) -> Error {
    error!(Internal, "internal error: {message}; please report it")
}
