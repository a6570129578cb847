//! Reads keyword arguments, which the package passes on in a dictionary. The table of job options says which keywords
//! there are, and what kind of value each takes.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use arrowwood::__private::{
    ByteSize, FrontEnd, JOB_OPTIONS, JobKind, JobOption, JobOptions, NamedList, ParsedValue, RoundRange,
    Section, ValueKind,
};
use arrowwood::{Params, TextOptions};
use pyo3::conversion::FromPyObjectOwned;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{exception, raised};
use crate::ffi::SharedObject;

/// A refusal shows at most this many characters of the value that it refuses.
const MAX_SHOWN_CHARACTERS: usize = 80;

/// The keyword arguments of one call. The package has already refused any that the call does not take.
pub struct Options<'py>(pub Bound<'py, PyDict>);

/// Connects one of the engine's builders to the Python caller, and gives it the budget and the threads. With `device`
/// as the last argument, the builder also gets the device. This is a macro because the builders share no trait.
macro_rules! with_resources {
    ($builder:expr, $options:expr, $caller:expr) => {{
        let mut builder = $builder
            .spelling($crate::errors::in_python)
            .cancel_with($caller.cancel.clone())
            .on_event($caller.observer($options.observer()?));
        let resources = $options.resources()?;
        if let Some(threads) = resources.threads {
            builder = builder.threads(threads);
        }
        if let Some(bytes) = resources.memory {
            builder = builder.memory(bytes);
        }
        builder
    }};
    ($builder:expr, $options:expr, $caller:expr, device) => {{
        let mut builder = with_resources!($builder, $options, $caller);
        let resources = $options.resources()?;
        if let Some(device) = resources.device {
            builder = builder.device(device);
        }
        if let Some(bytes) = resources.device_memory {
            builder = builder.device_memory(bytes);
        }
        builder
    }};
}
pub(crate) use with_resources;

/// Parses the names and texts of parameters.
pub fn params_of(pairs: Vec<(String, String)>) -> PyResult<Params> {
    let mut params = Params::new();
    params.set_all(pairs).map_err(raised)?;
    Ok(params)
}

/// Returns each parameter's name, aliases and default, and whether a binned table fixes it.
#[pyfunction]
pub fn parameters() -> Vec<(&'static str, &'static [&'static str], &'static str, bool)> {
    arrowwood::__private::parameters()
}

/// Checks parameters, and returns the names of those that change nothing beside the others.
#[pyfunction]
pub fn ineffective_parameters(pairs: Vec<(String, String)>) -> PyResult<Vec<&'static str>> {
    Ok(arrowwood::__private::ineffective_parameters(&params_of(pairs)?))
}

impl<'py> Options<'py> {
    /// Reads all the options of `job`, apart from the Python objects that the caller must apply itself.
    pub fn of_job(&self, job: JobKind) -> PyResult<JobOptions> {
        self.read(JobOption::all_of(job, FrontEnd::Python))
    }

    /// Reads the options that name resources, which mean the same in every job.
    pub fn resources(&self) -> PyResult<JobOptions> {
        self.of_section(Section::Resources)
    }

    /// Reads the options that say how text files are read.
    pub fn text(&self) -> PyResult<TextOptions> {
        TextOptions::from_options(&self.of_section(Section::TextFiles)?).map_err(raised)
    }

    /// Reads the options that choose the rows of the data.
    pub fn rows(&self) -> PyResult<JobOptions> {
        self.of_section(Section::Rows)
    }

    /// The `Observer` that the package adds to every call.
    pub fn observer(&self) -> PyResult<SharedObject> {
        Ok(self.0.as_any().get_item("observer")?.unbind().into())
    }

    /// Extracts the keyword `name`. Returns `None` if the keyword is absent or is Python's `None`.
    pub fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(value) = self.0.get_item(name)?.filter(|value| !value.is_none()) else { return Ok(None) };
        value.extract::<T>().map(Some).map_err(|cause| {
            let shown: String = format!("{value:?}").chars().take(MAX_SHOWN_CHARACTERS).collect();
            let cause: PyErr = cause.into();
            exception(
                "UsageError",
                format!("`{name}` cannot be {shown}: {}; correct it", cause.value(value.py())),
            )
        })
    }

    /// Extracts the keyword `name` as a list, which is empty if the keyword is not given.
    pub fn list<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Vec<T>> {
        Ok(self.get(name)?.unwrap_or_default())
    }

    /// Calls `set` on `builder` with the value of the keyword `name`, if that is given.
    pub fn apply<B, T: FromPyObjectOwned<'py>>(
        &self,
        builder: B,
        name: &str,
        set: impl Fn(B, T) -> B,
    ) -> PyResult<B> {
        Ok(match self.get(name)? {
            Some(value) => set(builder, value),
            None => builder,
        })
    }

    /// Parses the keyword `name` from the text that Python's `str` gives for it.
    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> PyResult<Option<T>> {
        let Some(value) = self.get::<Bound<'py, PyAny>>(name)? else { return Ok(None) };
        value
            .to_string()
            .parse()
            .map(Some)
            .map_err(|cause| exception("UsageError", format!("`{name}`: {cause}")))
    }

    /// Reads the keyword `name` as a number of bytes, or as text such as `2GiB`.
    pub fn size(&self, name: &str) -> PyResult<Option<u64>> {
        self.get(name).or_else(|_| Ok(self.parsed::<ByteSize>(name)?.map(|size| size.0)))
    }

    fn of_section(&self, section: Section) -> PyResult<JobOptions> {
        self.read(
            JOB_OPTIONS.iter().filter(|option| option.section == section && option.is_in(FrontEnd::Python)),
        )
    }

    fn read(&self, wanted: impl Iterator<Item = &'static JobOption>) -> PyResult<JobOptions> {
        let mut options = JobOptions::default();
        for option in wanted {
            for value in self.values(option)? {
                option.store(&mut options, value).map_err(raised)?;
            }
        }
        Ok(options)
    }

    /// Converts the keyword of `option` by its kind. The result is empty if the keyword is not given, and has several
    /// values only for a list of paths or of named lists.
    fn values(&self, option: &JobOption) -> PyResult<Vec<ParsedValue>> {
        let name = option.python_name();
        let value = match option.kind {
            ValueKind::Role | ValueKind::Class | ValueKind::Text | ValueKind::Condition => {
                self.get(name)?.map(ParsedValue::Text)
            }
            ValueKind::Choice(_) | ValueKind::Retention | ValueKind::Span => {
                self.parsed(name)?.map(ParsedValue::Text)
            }
            ValueKind::Roles | ValueKind::Columns | ValueKind::Metrics | ValueKind::Cells => {
                self.get(name)?.map(ParsedValue::List)
            }
            ValueKind::Switch => self.get(name)?.map(ParsedValue::Switch),
            ValueKind::Character => self.get(name)?.map(ParsedValue::Character),
            ValueKind::Count => self.get::<u32>(name)?.map(|count| ParsedValue::Integer(count.into())),
            ValueKind::Version => self.get(name)?.map(ParsedValue::Integer),
            ValueKind::Threads => {
                self.get::<NonZeroUsize>(name)?.map(|count| ParsedValue::Integer(count.get() as u64))
            }
            ValueKind::Number => self.get(name)?.map(ParsedValue::Number),
            ValueKind::Size => self.size(name)?.map(ParsedValue::Integer),
            ValueKind::Device => self.parsed(name)?.map(ParsedValue::Device),
            ValueKind::RoundRange => {
                self.get(name)?.map(|(start, end)| ParsedValue::RoundRange(RoundRange::new(start, end)))
            }
            ValueKind::Path => self.get(name)?.map(ParsedValue::Path),
            ValueKind::Paths => {
                return Ok(self.list::<PathBuf>(name)?.into_iter().map(ParsedValue::Path).collect());
            }
            ValueKind::NamedLists => {
                let named = |item: Bound<'_, PyAny>| {
                    let (name, members) = item.extract().map_err(|_: PyErr| {
                        exception("UsageError", format!("`{name}` must have text as its names"))
                    })?;
                    Ok(ParsedValue::NamedList(NamedList { name, members }))
                };
                return self
                    .get::<Bound<'_, PyDict>>(name)?
                    .iter()
                    .flat_map(|lists| lists.items())
                    .map(named)
                    .collect();
            }
            ValueKind::Sources | ValueKind::Model | ValueKind::Native(_) => None,
        };
        Ok(Vec::from_iter(value))
    }
}
