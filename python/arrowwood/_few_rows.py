"""Recognises the calls that are too small for threads, and single rows. python/src/few_rows.rs scores most of them."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Mapping
from numbers import Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from ._chunks import FEW_ROWS, import_pyarrow
from ._columns import is_instance
from ._layout import Layout
from ._observer import warn

_EPOCH = datetime.datetime(1970, 1, 1)
_SECOND = np.timedelta64(1, "s")
_FEW_OBJECTS = 4096
"""Up to so many cells of a frame are read faster as objects than a column at a time."""
_FEW_FLOATS = 1 << 22
"""Up to so many floats of a frame may be copied outside the budget."""


def _is_pandas_missing(cell: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and (cell is pandas.NA or cell is pandas.NaT)


def _plain_cell(cell: Any, is_duration: bool | None) -> float | bool | None:
    """The number or the boolean that an unusual object stands for, or None if only a table can hold it.

    `is_duration` is None unless the cell's feature is a time.
    """
    if _is_pandas_missing(cell):
        return np.nan
    if is_duration is None:
        return bool(cell) if isinstance(cell, np.bool_) else None
    if is_duration:
        # Unlike `total_seconds`, this keeps the nanoseconds of NumPy and pandas.
        cell = cell.to_timedelta64() if is_instance(cell, "pandas", "Timedelta") else cell
        if isinstance(cell, np.timedelta64):
            return float(cell / _SECOND)
        return cell.total_seconds() if isinstance(cell, datetime.timedelta) else None
    if isinstance(cell, np.datetime64):
        return float((cell - np.datetime64(0, "s")) / _SECOND)
    if isinstance(cell, datetime.datetime):
        return cell.timestamp() if cell.tzinfo else (cell - _EPOCH).total_seconds()
    return (cell - _EPOCH.date()).total_seconds() if isinstance(cell, datetime.date) else None


HELPERS = SimpleNamespace(floating=np.floating, integer=np.integer, plain_cell=_plain_cell, warn=warn)


def needs_job(options: Mapping[str, Any]) -> bool:
    """Whether `options` ask for something that only a job can do. Scoring on one thread keeps any limit on threads."""
    for name, value in options.items():
        allows_one_thread = name == "threads" and type(value) is int and value > 0
        if value is not None and name != "rounds" and not allows_one_thread:
            return True
    return False


def as_matrix(frame: Any, layout: Layout) -> Any:
    """The features of a pandas frame as one array, if that is quick to make and loses nothing. Otherwise None."""
    labels, features = frame.columns.tolist(), layout.known
    if labels != features:
        positions = {name: at for at, name in enumerate(layout.names_of(labels))}
        if len(frame) > FEW_ROWS or len(positions) < len(labels) or not all(name in positions for name in features):
            return None
        frame = frame.take([positions[name] for name in features], axis=1)
    if frame.size <= _FEW_OBJECTS:
        return frame.to_numpy(object)
    first, *others = set(frame.dtypes)
    is_one_type = not others and isinstance(first, np.dtype) and first.kind == "f"
    return frame.to_numpy() if is_one_type and frame.size <= _FEW_FLOATS else None


def row_count(data: Any) -> int | None:
    """The number of rows of a table that is in memory in one piece, or None for any other data."""
    if isinstance(data, np.ndarray):
        return len(data) if data.ndim else None
    if isinstance(data, Mapping):
        is_listed = all(isinstance(column, list) or getattr(column, "ndim", 0) == 1 for column in data.values())
        return max(map(len, data.values()), default=None) if is_listed else None
    is_whole = (
        is_instance(data, "pandas", "DataFrame")
        or is_instance(data, "pyarrow", "RecordBatch")
        or (is_instance(data, "pyarrow", "Table") and all(column.num_chunks == 1 for column in data.columns))
        or (is_instance(data, "polars", "DataFrame") and set(data.n_chunks("all")) == {1})
    )
    return len(data) if is_whole else None


def as_table(data: Any, layout: Layout) -> Any:
    """Make a table of a single row: a vector, or a mapping or series of single values. Other data stays as it is."""
    if isinstance(data, np.ndarray) and data.shape == (len(layout.known),) and not data.dtype.names:
        return data.reshape(1, -1)
    if isinstance(data, list) and len(data) == len(layout.known) and any(isinstance(it, Real) for it in data):
        return [data]
    if is_instance(data, "pandas", "Series") and all(name in data.index for name in layout.known):
        data = data.to_dict()
    if not isinstance(data, Mapping):
        return data
    used = {name: cell for name, cell in data.items() if not layout.is_unused(str(name))}
    if not any(map(_is_single, (used or data).values())):
        return data
    # An unused key may hold anything. It keeps its name, which a message may suggest.
    return {name: _one_cell(used.get(name), str(name) in layout.known) for name in data}


def _is_single(value: Any) -> bool:
    return isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0 or not _is_column(value)


def _is_column(value: Any) -> bool:
    return any(hasattr(value, name) for name in ("__len__", "__arrow_c_array__", "__arrow_c_stream__"))


def _one_cell(value: Any, is_feature: bool) -> Any:
    """A column of one row. A mapping is a struct there, and a list is an embedding."""
    if isinstance(value, Mapping) or not (_is_single(value) or is_feature):
        return import_pyarrow().array([value])
    if isinstance(value, np.datetime64 | np.timedelta64):
        return np.array([value])
    return [None if _is_pandas_missing(value) else value]
