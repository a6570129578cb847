//! Turns the engine's errors into the package's exceptions, with options spelt as keyword arguments.

use std::sync::{Arc, Mutex, PoisonError};

use arrowwood::__private::{FrontEnd, JOB_OPTIONS, catch, spelt};
use arrowwood::{Error, ErrorKind, Event};
use pyo3::prelude::*;

/// Makes an exception of the class `name` in `arrowwood._errors`.
pub fn exception(name: &str, message: impl Into<String>) -> PyErr {
    let make = |py: Python<'_>| {
        Ok(PyErr::from_value(py.import("arrowwood._errors")?.getattr(name)?.call1((message.into(),))?))
    };
    Python::attach(make).unwrap_or_else(|error| error)
}

/// The exception for an object whose Arrow data cannot be imported.
pub fn unreadable(cause: impl std::fmt::Display) -> PyErr {
    exception(
        "DataError",
        format!("the Arrow data cannot be read: {cause}; give a table, with named columns"),
    )
}

/// Spells an option as a keyword argument.
pub fn in_python(name: &str, value: Option<&str>) -> String {
    if let Some(pair) = value.filter(|_| name == "param") {
        return pair.into();
    }
    let option = JOB_OPTIONS
        .iter()
        .find(|option| option.name == name && option.is_in(FrontEnd::Python) && !option.is_native());
    let keyword = option.map_or(name, |option| option.python_name());
    // A list of columns arrives quoted for a shell.
    let Some(value) = value.map(|value| value.trim_matches('\'')) else { return keyword.into() };
    if name == "features" && value == "A,B" {
        // This advice is to name a model's features, for which Python has a method and no keyword.
        "model.with_feature_names([...])".into()
    } else if value.parse::<f64>().is_ok() {
        format!("{keyword}={value}")
    } else if option.is_some_and(|option| option.kind.is_list()) {
        let members: Vec<_> = value.split(',').filter(|member| !member.is_empty()).collect();
        format!("{keyword}={members:?}")
    } else {
        format!("{keyword}={value:?}")
    }
}

/// Converts an error of the engine to the exception for its kind.
pub fn raised(error: Error) -> PyErr {
    let name = match error.kind() {
        ErrorKind::Usage => "UsageError",
        ErrorKind::Data => "DataError",
        ErrorKind::Model => "ModelError",
        ErrorKind::Checkpoint => "CheckpointError",
        ErrorKind::Io => "FileError",
        ErrorKind::Memory => "BudgetError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Callback => "CallbackError",
        ErrorKind::Worker => "WorkerError",
        ErrorKind::Internal => "InternalError",
        _ => "Error",
    };
    let exception = exception(name, spelt(&error, in_python));
    let add_place = |py: Python<'_>| {
        let value = exception.value(py);
        value.setattr("column", error.column())?;
        value.setattr("row", error.row())?;
        value.setattr("line", error.line())
    };
    Python::attach(add_place).err().unwrap_or(exception)
}

/// Runs a short step on this thread without the GIL, and turns a panic into an exception.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> arrowwood::Result<T> + Send) -> PyResult<T> {
    py.detach(|| catch(work)).map_err(raised)
}

/// Keeps the warnings of work that runs without the GIL, until Python can issue them.
#[derive(Default)]
pub struct Warnings(Arc<Mutex<Vec<String>>>);

impl Warnings {
    /// Makes the event handler of that work.
    pub fn collector(&self) -> impl Fn(Event<'_>) + Send + Sync + use<> {
        let messages = self.0.clone();
        move |event| {
            if let Event::Warning { message, .. } = event {
                messages.lock().unwrap_or_else(PoisonError::into_inner).push(message.to_owned());
            }
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
