//! Events that report on a running job, and the handle that cancels it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// Something that a job reports while it runs.
///
/// ```
/// # use arrowwood::{Event, Params, Trainer};
/// let trainer = Trainer::new(Params::new()).on_event(|event| {
///     if let Event::Warning { message, .. } = event {
///         eprintln!("{message}");
///     }
/// });
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A stage has made progress.
    #[non_exhaustive]
    Progress {
        /// The stage's name, for display. Names may change between releases.
        stage: &'static str,
        /// The number of steps that are done.
        done: u64,
        /// The total number of steps, if it is known.
        total: Option<u64>,
    },
    /// A batch of predictions has been written or handed over.
    #[non_exhaustive]
    Scored {
        /// The number of rows so far, including any that were rejected.
        rows: u64,
        /// The number of bad records that have been set aside so far.
        rejected: u64,
        /// The time since the batch was read.
        lag: Duration,
    },
    /// A fact that the user should see, such as which class is positive.
    #[non_exhaustive]
    Note {
        /// The text to show.
        message: &'a str,
        /// For the command's log, an object with the `event` and its figures.
        #[doc(hidden)]
        facts: Option<&'a serde_json::Value>,
    },
    /// Something that may be a mistake.
    #[non_exhaustive]
    Warning {
        /// The text to show.
        message: &'a str,
        /// For the command's log, an object with the `event` and its figures.
        #[doc(hidden)]
        facts: Option<&'a serde_json::Value>,
    },
}

/// Stops a job from another thread. Clones share one flag.
///
/// The job then fails with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
///
/// ```
/// # use arrowwood::{Cancel, ErrorKind, Params, Trainer};
/// let handle = Cancel::new();
/// let trainer = Trainer::new(Params::new()).label("late").cancel_with(handle.clone());
/// handle.cancel();
/// assert_eq!(trainer.train("examples/flights.parquet").unwrap_err().kind(), ErrorKind::Cancelled);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    flag: Arc<AtomicBool>,
    /// A handle whose cancellation also cancels this one.
    parent: Option<Arc<Self>>,
    /// The error in a host language, such as a Python exception, that cancelled the job. The other workers are
    /// told this in place of "interrupted".
    pub(crate) cause: Arc<OnceLock<String>>,
}

impl Cancel {
    /// Creates a handle that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the job to stop.
    pub fn cancel(&self) {
        self.flag.store(true, Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.flag.load(Relaxed) || self.parent.as_ref().is_some_and(|parent| parent.is_cancelled())
    }

    /// Creates a handle that is cancelled when `flag` is set, for example by a signal handler.
    pub(crate) fn from_flag(flag: Arc<AtomicBool>) -> Self {
        Self { flag, ..Self::default() }
    }

    /// Returns an error if the handle has been cancelled.
    pub(crate) fn check(&self) -> crate::Result<()> {
        if self.is_cancelled() {
            return Err(crate::Error::interrupted());
        }
        Ok(())
    }

    /// Creates a handle that is cancelled along with this one. Cancelling the child does not affect this
    /// handle.
    pub(crate) fn child(&self) -> Self {
        Self { parent: Some(self.clone().into()), ..Self::default() }
    }

    /// Undoes a cancellation, so that the SQL shell can run its next statement.
    #[cfg(all(feature = "cli", feature = "datafusion"))]
    pub(crate) fn reset(&self) {
        self.flag.store(false, Relaxed);
    }
}
