"""One-dimensional arrays of any library, in the few forms that the engine takes without Arrow."""

from __future__ import annotations

import datetime
import decimal
import numbers
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import DataError

Column: TypeAlias = tuple[str, str, Any]
"""A name, NumPy's name for the type, and the values."""


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is of a library's class, without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def column(name: str, values: Any) -> Column:
    """Contiguous floats and 64-bit integers are not copied."""
    if is_instance(values, "pandas", "Series"):
        return _of_series(name, values)
    if is_instance(values, "pandas.api.extensions", "ExtensionArray") or is_instance(values, "pandas", "Index"):
        return _of_series(name, sys.modules["pandas"].Series(values))
    if hasattr(values, "to_pylist") and hasattr(values.type, "index_type"):
        return name, "str", [None if value is None else _category(value) for value in values.to_pylist()]
    array = np.asarray(values)
    if array.ndim != 1:
        raise DataError(f"column {name!r} has the shape {array.shape}; give one value for each row")
    if np.ma.is_masked(values):
        return _of_objects(name, np.ma.asarray(values).tolist())
    kind = array.dtype.kind
    if kind in "OUST":
        # NumPy would make text of a number in a list that has any text.
        return _of_objects(name, list(values) if isinstance(values, list | tuple) else array.tolist())
    if kind == "b":
        return name, "bool", _laid_out(array, "int8")
    if kind in "Mm":
        step = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
        unit = f"datetime64[{step}]" if kind == "M" else f"timedelta64[{step}]"
        return name, unit, _laid_out(array, unit).view(np.int64)
    if kind not in "fiu":
        raise DataError(f"column {name!r} is of type {array.dtype}, which cannot be read; give real numbers or text")
    dtype = {"f": "float32" if array.itemsize <= 4 else "float64", "i": "int64", "u": "uint64"}[kind]
    return name, dtype, _laid_out(array, dtype)


def _laid_out(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


def _of_series(name: str, series: Any) -> Column:
    if series.dtype.name == "category":
        names = [*map(_category, series.cat.categories), None]
        return name, "str", [names[code] for code in series.cat.codes.tolist()]
    if getattr(series.dtype, "tz", None) is not None:
        series = series.dt.tz_convert(None)
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return column(name, series.to_numpy())
    return _of_objects(name, series.astype(object).where(series.notna(), None).tolist())


def _category(value: object) -> str:
    """The name that the engine would give it."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _of_objects(name: str, cells: list[Any]) -> Column:
    cells = [None if isinstance(cell, float) and cell != cell else cell for cell in cells]
    types = {type(cell) for cell in cells} - {type(None)}

    def all_are(*wanted: type) -> bool:
        return all(issubclass(own, wanted) for own in types)

    if types and all_are(str):
        return name, "str", cells
    if types and all_are(bool, np.bool_):
        return name, "bool", np.array([-1 if cell is None else cell for cell in cells], np.int8)
    if types and all_are(numbers.Integral) and all(cell is not None and -(2**63) <= cell < 2**63 for cell in cells):
        return column(name, np.array(cells, np.int64))
    if all_are(numbers.Real, decimal.Decimal, np.bool_):
        return column(name, np.array(cells, np.float64))
    if all_are(datetime.date) or all_are(datetime.timedelta):
        return column(name, np.array(cells, "M8[us]" if all_are(datetime.date) else "m8[us]"))
    found = " and ".join(sorted(own.__name__ for own in types))
    raise DataError(f"column {name!r} holds {found}; give it only numbers, or only str")
