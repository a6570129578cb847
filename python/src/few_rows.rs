//! Scoring a small array, list or dict on the caller's thread, straight from Python's objects.

use arrowwood::__private::{FewRowsScorer, ReadRows, durations};
use arrowwood::{PredictionKind, Value};
use numpy::ndarray::{ArrayView2, Axis, Ix2};
use numpy::{
    Element, PyArray1, PyArrayDescrMethods, PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};

use crate::errors::{detached, raised};
use crate::model::Model;
use crate::options::Options;

/// More walks down a tree than this, which take a few milliseconds, are worth threads. More cells than this are worth a budget.
const MAX_STEPS: usize = 1 << 22;
/// Fewer walks than this take a few microseconds and keep the GIL, since getting it back from another thread takes far longer.
const MIN_DETACHED_STEPS: usize = 1 << 11;

/// Scores few rows. It declines whatever it cannot read or would refuse, and the caller then takes the way of any table.
#[pyclass(frozen, module = "arrowwood._native")]
pub struct FewRows {
    scorer: FewRowsScorer,
    kind: PredictionKind,
    /// The name of each cell of a row.
    keys: Vec<Py<PyString>>,
    /// For each cell that is read, `None` unless it is a time, and then whether it is a duration.
    durations: Vec<Option<bool>>,
    /// Whether cells can be given by position, which they cannot if the model needs base margins too.
    takes_positions: bool,
    /// The trees, or else the cells that a row reads and writes if those are more.
    steps_per_row: usize,
    helpers: Helpers,
}

/// The objects that `arrowwood/_few_rows.py` lends.
#[derive(FromPyObject)]
struct Helpers {
    floating: Py<PyAny>,
    integer: Py<PyAny>,
    plain_cell: Py<PyAny>,
    warn: Py<PyAny>,
}

#[pymethods]
impl FewRows {
    #[new]
    fn new(py: Python<'_>, model: &Model, options: Bound<'_, PyDict>, helpers: Helpers) -> PyResult<Self> {
        let options = Options(options);
        let predictor = model.predictor(&options)?;
        let scorer = detached(py, || FewRowsScorer::new(predictor))?;
        let of_features = durations(&model.0);
        Ok(Self {
            kind: options.parsed("kind")?.unwrap_or_default(),
            keys: scorer.names().iter().map(|name| PyString::intern(py, name).unbind()).collect(),
            durations: scorer.used_cells().iter().map(|&cell| *of_features.get(cell)?).collect(),
            takes_positions: scorer.names().len() == of_features.len(),
            steps_per_row: model.0.tree_count().max(scorer.used_cells().len() + scorer.outputs()),
            scorer,
            helpers,
        })
    }

    /// The scores in XGBoost's shape, with a class as its number, or `None` if the rows are declined.
    fn score<'py>(&self, data: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = data.py();
        let Some(read) = self.read(data) else { return Ok(None) };
        for warning in &read.warnings {
            self.helpers.warn.call1(py, (warning,))?;
        }
        let scores = if read.rows() * self.steps_per_row < MIN_DETACHED_STEPS {
            self.scorer.score(&read).map_err(raised)?
        } else {
            detached(py, || self.scorer.score(&read))?
        };
        let shape = [read.rows(), self.scorer.outputs()];
        let integers = || PyArray1::from_iter(py, scores.iter().map(|&score| score as i32));
        Ok(Some(match self.kind {
            PredictionKind::Class => integers().into_any(),
            PredictionKind::Leaf => integers().reshape(shape)?.into_any(),
            _ if shape[1] == 1 => PyArray1::from_slice(py, &scores).into_any(),
            _ => PyArray1::from_slice(py, &scores).reshape(shape)?.into_any(),
        }))
    }
}

impl FewRows {
    fn read(&self, data: &Bound<'_, PyAny>) -> Option<ReadRows> {
        if let Ok(columns) = data.cast::<PyDict>() {
            return self.read_dict(columns);
        }
        if let Ok(rows) = data.cast::<PyList>() {
            return self.read_lists(rows);
        }
        // A subclass may have a mask.
        let array = data.cast_exact::<PyUntypedArray>().ok().filter(|array| array.is_aligned())?;
        let (&[width] | &[_, width]) = array.shape() else { return None };
        if !self.fits_width(width) || !self.is_few(array.len() / width) {
            return None;
        }
        if let Ok(floats) = data.cast::<PyArrayDyn<f32>>() {
            self.read_matrix(floats)
        } else if let Ok(doubles) = data.cast::<PyArrayDyn<f64>>() {
            self.read_matrix(doubles)
        } else if let Ok(integers) = data.cast::<PyArrayDyn<i64>>() {
            self.read_matrix(integers)
        } else {
            // Times of fine units would become integers in a list.
            b"biufOU".contains(&array.dtype().kind()).then_some(())?;
            let rows = data.call_method1("reshape", (-1, width)).ok()?.call_method0("tolist").ok()?;
            self.read_lists(rows.cast().ok()?)
        }
    }

    fn is_few(&self, rows: usize) -> bool {
        rows == 1 || (1..=MAX_STEPS / self.steps_per_row).contains(&rows)
    }

    fn fits_width(&self, cells: usize) -> bool {
        self.takes_positions && cells == self.keys.len()
    }

    fn read_matrix<T: Element + Copy + Into<Value<'static>>>(
        &self,
        array: &Bound<'_, PyArrayDyn<T>>,
    ) -> Option<ReadRows> {
        // A plain number has no unit, so it cannot stand for a time.
        if self.durations.iter().any(Option::is_some) {
            return None;
        }
        let array = array.try_readonly().ok()?;
        let view = array.as_array();
        let view = if view.ndim() == 1 { view.insert_axis(Axis(0)) } else { view };
        let matrix: ArrayView2<'_, T> = view.into_dimensionality::<Ix2>().ok()?;
        let used = self.scorer.used_cells();
        self.scorer.read(matrix.nrows(), |row, column| matrix[[row, used[column]]].into()).ok()
    }

    fn read_lists(&self, rows: &Bound<'_, PyList>) -> Option<ReadRows> {
        let (count, used) = (rows.len(), self.scorer.used_cells());
        let mut cells = Vec::with_capacity(self.is_few(count).then(|| count * used.len())?);
        for row in rows.iter() {
            let row = row.cast_into::<PyList>().ok().filter(|row| self.fits_width(row.len()))?;
            for &position in used {
                cells.push(row.get_item(position).ok()?);
            }
        }
        self.read_objects(count, cells.iter())
    }

    /// Reads a dict of single values, or of lists.
    fn read_dict(&self, dict: &Bound<'_, PyDict>) -> Option<ReadRows> {
        // Every feature must be there, even one that no tree uses.
        let mut values = Vec::with_capacity(self.keys.len());
        for key in &self.keys {
            values.push(dict.get_item(key.bind(dict.py())).ok()??);
        }
        let used = self.scorer.used_cells();
        let length = |value: &Bound<'_, PyAny>| Some(value.cast::<PyList>().ok()?.len());
        let Some(rows) = length(&values[0]) else {
            // With no cell to read, nothing would tell an array from a single value.
            return self.read_objects((!used.is_empty()).then_some(1)?, used.iter().map(|&at| &values[at]));
        };
        if !self.is_few(rows) || values.iter().any(|value| length(value) != Some(rows)) {
            return None;
        }
        let cells = (0..rows).flat_map(|row| used.iter().map(move |&position| (row, position)));
        let cells: Vec<_> =
            cells.map(|(row, position)| values[position].get_item(row).ok()).collect::<Option<_>>()?;
        self.read_objects(rows, cells.iter())
    }

    /// Reads the used `cells` of so many `rows`, which come row after row.
    fn read_objects<'a, 'py: 'a>(
        &self,
        rows: usize,
        cells: impl ExactSizeIterator<Item = &'a Bound<'py, PyAny>>,
    ) -> Option<ReadRows> {
        let mut values = vec![Value::Missing; cells.len()];
        for ((cell, &is_duration), value) in cells.zip(self.durations.iter().cycle()).zip(&mut values) {
            if let (Ok(float), None) = (cell.cast_exact::<PyFloat>(), is_duration) {
                *value = Value::Number(float.value());
                continue;
            }
            *value = match self.plain_value(cell) {
                Some(Value::Number(number)) if is_duration.is_some() && !number.is_nan() => return None,
                Some(Value::Integer { .. }) if is_duration.is_some() => return None,
                Some(value) => value,
                None => {
                    let plain = self.helpers.plain_cell.bind(cell.py()).call1((cell, is_duration)).ok()?;
                    plain
                        .extract::<bool>()
                        .map(Value::from)
                        .or_else(|_| plain.extract::<f64>().map(Value::from))
                        .ok()?
                }
            };
        }
        self.scorer.read(rows, |row, column| values[row * self.durations.len() + column]).ok()
    }

    /// The value of `None`, a string, or a number of Python or NumPy.
    fn plain_value<'a>(&self, cell: &'a Bound<'_, PyAny>) -> Option<Value<'a>> {
        let is_of = |class: &Py<PyAny>| cell.get_type().is_subclass(class.bind(cell.py())).unwrap_or(false);
        if cell.is_instance_of::<PyFloat>() {
            Some(cell.cast::<PyFloat>().ok()?.value().into())
        } else if cell.is_instance_of::<PyString>() {
            cell.cast::<PyString>().ok()?.to_str().ok().map(Value::from)
        } else if cell.is_instance_of::<PyBool>() {
            cell.is_truthy().ok().map(Value::from)
        } else if cell.is_none() {
            Some(Value::Missing)
        } else if !cell.is_instance_of::<PyInt>() && is_of(&self.helpers.floating) {
            cell.extract::<f64>().ok().map(Value::from)
        } else if cell.is_instance_of::<PyInt>() || is_of(&self.helpers.integer) {
            cell.extract::<i64>().map(Value::from).or_else(|_| cell.extract::<u64>().map(Value::from)).ok()
        } else {
            None
        }
    }
}
