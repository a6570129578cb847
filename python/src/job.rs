//! Running the engine's jobs from Python.
//!
//! A job runs on threads of its own, while the Python thread that started it waits without the GIL. Whenever the job
//! needs Python, it sends a call to that thread. A user's generator or callback therefore runs on the thread that the
//! user expects, its exception is raised unchanged, and Ctrl-C is noticed between calls.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use arrowwood::__private::{INTERRUPTED, cancel_because, catch, fit_arenas_to_address_limit, spelt};
use arrowwood::{Cancel, Error, Event};
use crossbeam_channel::{Receiver, Sender, bounded, select};
use pyo3::prelude::*;

use crate::errors::{exception, in_python, raised};
use crate::ffi::SharedObject;

/// The time between two checks for a signal such as Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// The minimum time between two reports of progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long Python waits for a cancelled job to end. The job may be stuck inside another library's reader.
const GRACE_PERIOD: Duration = Duration::from_millis(750);

/// Work that a job sends to the Python thread.
type Call = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

/// A call got no answer, because Python has raised an exception or has stopped listening. The user then sees Python's
/// exception, and not the error that this causes in the job.
#[derive(Debug)]
pub struct Stopped;

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(INTERRUPTED)
    }
}

impl std::error::Error for Stopped {}

/// A job's handle on the Python thread that started it.
#[derive(Clone)]
pub struct Caller {
    calls: Sender<Call>,
    pub cancel: Cancel,
    /// Whether Python waits for a failed job beyond [`GRACE_PERIOD`].
    waits_until_job_ends: Arc<AtomicBool>,
}

impl Caller {
    /// Runs `work` on the Python thread, and waits for its result. An exception cancels the job, and a job that is
    /// already cancelled runs nothing.
    pub fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
    ) -> Result<T, Stopped> {
        let cancel = self.cancel.clone();
        let result =
            self.call_even_if_cancelled(
                move |py| if cancel.is_cancelled() { Ok(None) } else { work(py).map(Some) },
            )?;
        result.ok_or(Stopped)
    }

    /// Runs `work` on the Python thread, whether or not the job has been cancelled.
    pub fn call_even_if_cancelled<T: Send + 'static>(
        &self,
        work: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = bounded(1);
        let cancel = self.cancel.clone();
        let call = move |py: Python<'_>| match work(py) {
            Ok(value) => {
                _ = reply.send(value);
                Ok(())
            }
            Err(exception) => {
                // The job must be cancelled before `reply` is dropped, which tells the job that there is no answer.
                cancel_because(&cancel, exception.to_string());
                Err(exception)
            }
        };
        self.calls.send(Box::new(call)).map_err(|_| Stopped)?;
        answer.recv().map_err(|_| Stopped)
    }

    /// Makes the Python thread serve a failed job until it ends, with no time limit.
    pub fn wait_until_job_ends(&self) {
        self.waits_until_job_ends.store(true, Relaxed);
    }

    /// Makes an event handler that forwards to the methods of an `Observer` from `arrowwood/_observer.py`.
    pub fn observer(&self, observer: SharedObject) -> impl Fn(Event<'_>) + Send + Sync + use<> {
        let caller = self.clone();
        let last_progress = Mutex::new(Instant::now());
        move |event| {
            let observer = observer.clone();
            let mut last_progress = last_progress.lock().unwrap_or_else(PoisonError::into_inner);
            let (method, text) = match event {
                Event::Warning { message: text, .. } => ("warn", text.to_owned()),
                Event::Note { message: text, .. } => ("note", text.to_owned()),
                Event::Progress { stage, done, total, .. }
                    if last_progress.elapsed() >= PROGRESS_INTERVAL =>
                {
                    *last_progress = Instant::now();
                    _ = caller.call(move |py| {
                        observer.call_method1(py, "progress", (stage, done, total)).map(drop)
                    });
                    return;
                }
                _ => return,
            };
            _ = caller.call(move |py| observer.call_method1(py, method, (text,)).map(drop));
        }
    }
}

/// A running job, which yields results of type `T` until it ends. Dropping it cancels the work.
pub struct Job<T> {
    /// `None` only during `drop`.
    channels: Option<Channels<T>>,
    /// The process that the job's threads run in. A forked child has a copy of this struct, but none of the threads.
    process_id: u32,
}

/// The Python thread's ends of the channels to a job.
struct Channels<T> {
    calls: Receiver<Call>,
    results: Receiver<arrowwood::Result<T>>,
    /// Besides cancelling the job, this handle keeps `calls` connected, so that only `results` signals the job's end.
    caller: Caller,
}

/// What the Python thread can receive while it waits.
enum Message<T> {
    Output(T),
    Failed(Error),
    Ended,
    /// Work to do, or `None` if it is only time to check for signals.
    Call(Option<Call>),
}

impl<T: Send + 'static> Job<T> {
    /// Starts a job. `prepare` runs on this thread, with the GIL, and returns the work for the job's thread. The work
    /// passes each result to the function that it is given, which blocks until Python asks for that result.
    pub fn start<W>(prepare: impl FnOnce(&Caller) -> PyResult<W>) -> PyResult<Self>
    where
        W: FnOnce(&dyn Fn(T)) -> arrowwood::Result<()> + Send + 'static,
    {
        let (call_sender, calls) = bounded(0);
        let (result_sender, results) = bounded(0);
        let caller =
            Caller { calls: call_sender, cancel: Cancel::new(), waits_until_job_ends: Arc::default() };
        let work = prepare(&caller)?;
        let run = move || {
            if let Err(error) = catch(|| work(&|result| _ = result_sender.send(Ok(result)))) {
                _ = result_sender.send(Err(error));
            }
        };
        fit_arenas_to_address_limit();
        std::thread::Builder::new().name("arrowwood-job".into()).spawn(run).map_err(|cause| {
            exception(
                "BudgetError",
                format!("cannot start a thread: {cause}; raise `ulimit -v` or `ulimit -u`"),
            )
        })?;
        Ok(Self { channels: Some(Channels { calls, results, caller }), process_id: std::process::id() })
    }

    /// Runs the job's calls until it has another result, or returns `None` when it has ended.
    pub fn next(&self, py: Python<'_>) -> PyResult<Option<T>> {
        match &self.channels {
            Some(channels) if self.process_id == std::process::id() => channels.next(py),
            _ => Err(exception(
                "UsageError",
                "this job's threads stayed in the parent process; start it again after the fork",
            )),
        }
    }
}

impl<T: Send + 'static> Channels<T> {
    fn next(&self, py: Python<'_>) -> PyResult<Option<T>> {
        loop {
            match self.receive(py) {
                Message::Output(output) => return Ok(Some(output)),
                Message::Failed(error) => return Err(raised(error)),
                Message::Ended => return Ok(None),
                Message::Call(call) => {
                    if let Err(exception) = serve(py, call) {
                        return Err(self.stop(py, exception));
                    }
                }
            }
        }
    }

    /// Cancels the job because of `exception`, and gives it time to save its checkpoint and free its memory.
    /// Returns the exception to raise.
    fn stop(&self, py: Python<'_>, exception: PyErr) -> PyErr {
        let deadline = Instant::now() + GRACE_PERIOD;
        self.caller.cancel.cancel();
        loop {
            match self.receive(py) {
                Message::Failed(error) => return with_advice(py, exception, &error),
                Message::Ended => return exception,
                _ if Instant::now() > deadline && !self.caller.waits_until_job_ends.load(Relaxed) => {
                    return exception;
                }
                Message::Output(_) => {}
                // Only the first exception is raised.
                Message::Call(call) => _ = serve(py, call),
            }
        }
    }

    /// Waits without the GIL, for at most [`SIGNAL_INTERVAL`].
    fn receive(&self, py: Python<'_>) -> Message<T> {
        py.detach(|| {
            select! {
                recv(self.results) -> result => match result {
                    Ok(Ok(output)) => Message::Output(output),
                    Ok(Err(error)) => Message::Failed(error),
                    Err(_) => Message::Ended,
                },
                recv(self.calls) -> call => Message::Call(call.ok()),
                default(SIGNAL_INTERVAL) => Message::Call(None),
            }
        })
    }
}

/// Runs a job's call if there is one, and then Python's signal handlers.
fn serve(py: Python<'_>, call: Option<Call>) -> PyResult<()> {
    if let Some(call) = call {
        call(py)?;
    }
    py.check_signals()
}

impl<T> Drop for Job<T> {
    fn drop(&mut self) {
        let Some(channels) = self.channels.take() else { return };
        if self.process_id == std::process::id() {
            channels.caller.cancel.cancel();
        } else {
            // Closing a channel takes its lock, which the job's thread may have held at the fork.
            std::mem::forget(channels);
        }
    }
}

/// Adds the advice from an interrupted job's error, such as where its finished rounds are, as a note on `exception`.
fn with_advice(py: Python<'_>, exception: PyErr, error: &Error) -> PyErr {
    if let Some((_, advice)) = spelt(error, in_python).split_once(&format!("{INTERRUPTED}; ")) {
        // Before Python 3.11 exceptions have no notes, and the call fails harmlessly.
        _ = exception.value(py).call_method1("add_note", (advice,));
    }
    exception
}

/// Runs a job that has one result, and waits for it. `prepare` is as in [`Job::start`].
pub fn run<T: Send + 'static, W>(py: Python<'_>, prepare: impl FnOnce(&Caller) -> PyResult<W>) -> PyResult<T>
where
    W: FnOnce() -> arrowwood::Result<T> + Send + 'static,
{
    let job = Job::start(|caller| prepare(caller).map(|work| move |send: &dyn Fn(T)| work().map(send)))?;
    job.next(py)?.ok_or_else(|| exception("InternalError", "a job ended without a result; please report it"))
}
