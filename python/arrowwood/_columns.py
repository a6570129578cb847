"""Converts a one-dimensional array of any library into a form that the engine can import without pyarrow."""

from __future__ import annotations

import datetime
import decimal
import json
import numbers
import sys
from typing import Any, NamedTuple

import numpy as np
import numpy.ma  # NumPy would import it on first use, when another thread may be forking.
from numpy.typing import NDArray

from ._errors import DataError

_DECIMAL_DIGITS = 38
"""The number of digits that Arrow's 128-bit decimal holds."""
_OBJECT_KINDS = "OUST"
"""NumPy's codes for the kinds of array that are read cell by cell: objects, and its three kinds of string."""


class Column(NamedTuple):
    """One column, in the form that python/src/columns.rs turns into an Arrow array."""

    name: str
    dtype: str
    """NumPy's name for the type, or one of `str`, `decimal`, `dictionary`, `struct` and `arrow`."""
    values: Any
    missing: NDArray[np.uint8] | None = None
    """A byte for each row, which is nonzero where the value is missing."""
    metadata: dict[str, str] | None = None


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is an instance of a library's class. The library is not imported to find out."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_sparse(data: object) -> bool:
    """Whether `data` is one of SciPy's sparse matrices."""
    return is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix")


def as_array(values: Any, dtype: Any = None) -> NDArray[Any]:
    """Convert `values` to a plain array, or to a masked array if `values` or any of its rows has a mask."""
    has_masked_rows = isinstance(values, list | tuple) and np.ma.MaskedArray in map(type, values)
    array = np.ma.array(values, dtype) if has_masked_rows else np.asanyarray(values, dtype)
    if not isinstance(array, np.ma.MaskedArray):
        return np.asarray(array)
    # The data under the mask may be an `np.matrix`, whose rows never lose a dimension.
    return np.ma.array(np.asarray(array), mask=array.mask)


def masked_as_nan(values: Any) -> Any:
    """Convert masked `values` to floats that are NaN under the mask. Anything without a mask is returned unchanged."""
    array = as_array(values) if isinstance(values, list | tuple | np.ma.MaskedArray) else None
    if not isinstance(array, np.ma.MaskedArray):
        return values
    return np.ma.filled(array if array.dtype.kind == "f" else array.astype(float), np.nan)


def to_column(name: str, values: Any) -> Column:
    """Convert an array, a series or a list. Contiguous floats and 64-bit integers are not copied."""
    if isinstance(values, np.ndarray):
        return _from_array(name, values)
    if is_instance(values, "pandas", "Series"):
        return _from_series(name, values)
    if is_instance(values, "pandas.api.extensions", "ExtensionArray") or is_instance(values, "pandas", "Index"):
        return _from_series(name, sys.modules["pandas"].Series(values))
    # Polars exports a column of the null type against Arrow's rules, and exports objects as their addresses.
    is_exportable = str(getattr(values, "dtype", None)) not in ("Null", "Object")
    if is_exportable and (hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__")):
        return Column(name, "arrow", values)
    if isinstance(values, list | tuple) and any(cell is np.ma.masked for cell in values):
        return _from_objects(name, [None if cell is np.ma.masked else cell for cell in values])
    array = as_array(values)
    if array.ndim == 1 and array.dtype.kind in _OBJECT_KINDS and isinstance(values, list | tuple):
        # NumPy would convert the numbers to text in a list that has both.
        return _from_objects(name, list(values))
    return _from_array(name, array)


def _from_array(name: str, array: NDArray[Any]) -> Column:
    if array.ndim != 1:
        raise DataError(f"column {name!r} has the shape {array.shape}; give one value for each row")
    kind = array.dtype.kind
    if kind in _OBJECT_KINDS:
        return _from_objects(name, array.tolist())
    if kind not in "bfiuMm":
        raise DataError(f"column {name!r} is of type {array.dtype}, which cannot be read; give real numbers or text")
    mask = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
    if kind == "b":
        return Column(name, "bool", _as_bytes(array), _as_bytes(mask))
    if kind in "Mm":
        step = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
        unit = f"datetime64[{step}]" if kind == "M" else f"timedelta64[{step}]"
        times = _contiguous(array, unit)
        missing = np.isnat(times) if mask is None else np.isnat(times) | mask
        return Column(name, unit, times.view(np.int64), _as_bytes(missing))
    dtype = {"f": "float32" if array.itemsize <= 4 else "float64", "i": "int64", "u": "uint64"}[kind]
    return Column(name, dtype, _contiguous(array, dtype), _as_bytes(mask))


def _contiguous(array: Any, dtype: str) -> NDArray[Any]:
    """The array as one aligned block of `dtype` without a mask, copied only if it is not one already."""
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _as_bytes(booleans: Any) -> NDArray[np.uint8] | None:
    """Booleans as the bytes that the engine reads."""
    return None if booleans is None else _contiguous(booleans, "bool").view(np.uint8)


def _from_series(name: str, series: Any) -> Column:
    """Convert a pandas series. Each pandas type takes the Arrow form that pyarrow gives it, so both read alike."""
    dtype, values = series.dtype, series.array
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return _from_array(name, series.to_numpy())
    if hasattr(dtype, "pyarrow_dtype"):
        return Column(name, "arrow", values.__arrow_array__())
    if getattr(dtype, "tz", None) is not None:
        return _from_series(name, series.dt.tz_convert(None))
    missing = series.isna().to_numpy(bool)
    if is_instance(dtype, "pandas", "CategoricalDtype"):
        codes = _contiguous(values.codes.clip(0), "int32")
        parts = (codes, to_column(name, values.categories), bool(values.ordered))
        return Column(name, "dictionary", parts, _as_bytes(missing))
    if is_instance(dtype, "pandas", "PeriodDtype"):
        extension = _extension("pandas.period", freq=values.freqstr)
        return Column(name, "int64", _contiguous(values.asi8, "int64"), _as_bytes(missing), extension)
    if is_instance(dtype, "pandas", "IntervalDtype"):
        ends = [to_column("left", values.left), to_column("right", values.right)]
        extension = _extension("pandas.interval", subtype=str(dtype.subtype), closed=values.closed)
        return Column(name, "struct", ends, _as_bytes(missing), extension)
    if hasattr(dtype, "numpy_dtype"):
        filled = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _from_array(name, np.ma.array(filled, mask=missing))
    return _from_objects(name, series.astype(object).where(~missing, None).tolist())


def _extension(name: str, **settings: str) -> dict[str, str]:
    """The field metadata that marks an Arrow extension type."""
    return {"ARROW:extension:name": name, "ARROW:extension:metadata": json.dumps(settings)}


def _from_objects(name: str, cells: list[Any]) -> Column:
    """Convert Python objects to the narrowest type that holds them all. None and NaN are missing."""
    cells = [None if isinstance(cell, float | decimal.Decimal) and cell != cell else cell for cell in cells]
    types = {type(cell) for cell in cells} - {type(None)}

    def all_are(*wanted: type) -> bool:
        return bool(types) and all(issubclass(found, wanted) for found in types)

    def masked(dtype: type) -> Column:
        filled: NDArray[Any] = np.array([0 if cell is None else cell for cell in cells], dtype)
        return _from_array(name, np.ma.array(filled, mask=[cell is None for cell in cells]))

    if all_are(str):
        return Column(name, "str", cells)
    if all_are(bool, np.bool_):
        return masked(np.bool_)
    if all_are(numbers.Integral) and all(cell is None or -(2**63) <= cell < 2**63 for cell in cells):
        return masked(np.int64)
    if all_are(int, decimal.Decimal) and (exact := _from_decimals(name, cells)):
        return exact
    if not types or all_are(numbers.Real, decimal.Decimal, np.bool_):
        return _from_array(name, np.array(cells, np.float64))
    if all_are(datetime.date) or all_are(datetime.timedelta):
        return _from_array(name, np.array(cells, "M8[us]" if all_are(datetime.date) else "m8[us]"))
    found = " and ".join(sorted(cell_type.__name__ for cell_type in types))
    raise DataError(f"column {name!r} holds {found}; give it only numbers, or only str")


def _from_decimals(name: str, cells: list[Any]) -> Column | None:
    """Convert numbers to exact decimals, since ids and categories need all their digits. None if they do not fit."""
    exact = [decimal.Decimal(cell or 0) for cell in cells]
    if not all(number.is_finite() for number in exact):
        return None
    scale = max(0, *(-int(number.as_tuple().exponent) for number in exact))
    if scale + max(0, *(number.adjusted() for number in exact)) >= _DECIMAL_DIGITS:
        return None
    digits = [f"{number:.{scale}f}".replace(".", "") for number in exact]
    return Column(name, "decimal", (digits, scale), _as_bytes([cell is None for cell in cells]))
