"""Converts what XGBoost takes as data: arrays, sparse matrices, and the tables of pandas, Polars and pyarrow."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._columns import is_instance, is_sparse, masked_as_nan
from .._observer import warn
from ._calls import XGBoostError
from ._features import Dense, Sparse

_TYPES = {"b": "i", "i": "int", "u": "int", "f": "float"}
"""XGBoost's name for the type of a feature, by NumPy's code for its kind."""
_BLOCK_VALUES = 1 << 16
"""A matrix is transposed in blocks of this many values, which fit a cache."""
_PARALLEL_VALUES = 1 << 21
"""Fewer values than this are copied before threads would have started."""


@dataclass
class Borrowed:
    """Data that nobody changes while it is in use, so that an array need not be copied."""

    data: Any


class Input(NamedTuple):
    features: Dense | Sparse
    names: list[str] | None = None
    types: list[str] | None = None


class _Feature(NamedTuple):
    values: NDArray[Any]
    type: str
    categories: Any = None


def convert(data: Any, missing: float | None, enable_categorical: bool, threads: int = 1) -> Input:
    """Copy `data`, with NaN in place of `missing`. With 0 or less for `threads`, every processor is used."""
    number = np.float32(np.nan if missing is None else missing)
    is_borrowed = isinstance(data, Borrowed)
    data = data.data if is_borrowed else data
    if is_sparse(data):
        return Input(_from_sparse(data, number))
    if (table := _columns_of(data)) is not None:
        return _from_table(*table, number, enable_categorical, threads)
    if not isinstance(data, list | tuple) and not hasattr(data, "__array__"):
        raise TypeError(f"cannot make a matrix of a {type(data).__name__}; give an array, a table or a sparse matrix")
    array = _real(np.asarray(masked_as_nan(data)), "the data")
    if array.ndim != 2:
        raise XGBoostError(f"the data has the shape {array.shape}; reshape it to 2 dimensions, rows and columns")
    if is_borrowed and np.isnan(number):
        return Input(Dense(array))
    values = np.empty(array.shape, np.float32, "F")
    step = max(16, _BLOCK_VALUES // max(array.shape[1], 1))

    def store(start: int) -> None:
        _store(values[start : start + step], array[start : start + step], number)

    _for_each(store, range(0, len(array), step), threads if array.size >= _PARALLEL_VALUES else 1)
    return Input(Dense(values))


def as_numbers(values: Any, name: str, dtype: type = np.float32) -> NDArray[Any]:
    """Copy labels, weights or the like. One column becomes a vector."""
    if (table := _columns_of(values)) is not None:
        columns = [_feature(label, column) for label, column in zip(*table, strict=True)]
        # A categorical label stands for its values, and not for their positions.
        values = np.column_stack([it.values if it.categories is None else _decoded(it) for it in columns])
    array = _real(np.asarray(values.toarray() if is_sparse(values) else masked_as_nan(values)), f"`{name}`")
    if array.ndim > 2:
        raise XGBoostError(f"`{name}` has the shape {array.shape}; give a vector or a matrix")
    with np.errstate(over="ignore"):
        return np.array(array[:, 0] if array.shape[1:] == (1,) else array, dtype, ndmin=1)


def _decoded(feature: _Feature) -> NDArray[Any]:
    categories = np.append(np.asarray(feature.categories, object), np.nan)
    return np.asarray(categories[np.nan_to_num(feature.values, nan=-1).astype(int)])


def _real(array: NDArray[Any], what: str) -> NDArray[Any]:
    if array.dtype.kind == "O":
        return array.astype(np.float64)
    if array.dtype.kind not in _TYPES:
        raise XGBoostError(f"{what} is of the type {array.dtype}; give real numbers")
    return array


def _for_each(work: Callable[[int], None], indices: range, threads: int) -> None:
    """Share `indices` among threads, which NumPy lets copy side by side."""
    threads = threads if threads > 0 else len(os.sched_getaffinity(0))

    def run(thread: int) -> None:
        for index in indices[len(indices) * thread // threads : len(indices) * (thread + 1) // threads]:
            work(index)

    if threads == 1:
        run(0)
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, range(threads)))


def _store(out: NDArray[np.float32], values: NDArray[Any], missing: np.float32) -> None:
    with np.errstate(over="ignore"):
        out[...] = values
    if not np.isnan(missing):
        out[out == missing] = np.nan


def _from_sparse(data: Any, missing: np.float32) -> Sparse:
    from scipy.sparse import csr_matrix

    _real(np.empty(0, data.dtype), "the data")
    matrix = csr_matrix(data, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    is_kept = ~np.isnan(matrix.data) & (matrix.data != missing)
    if not is_kept.all():
        starts = np.append(0, is_kept.cumsum())[matrix.indptr]
        matrix = csr_matrix((matrix.data[is_kept], matrix.indices[is_kept], starts), matrix.shape)
    return Sparse(matrix)


def _columns_of(data: Any) -> tuple[list[str], list[Any]] | None:
    """The names and the columns of a table or a series, or None for any other data."""
    if is_instance(data, "polars", "LazyFrame"):
        data = data.collect()
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        data = data.to_frame()
    if is_instance(data, "polars", "DataFrame"):
        data = data.to_arrow()
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        return data.column_names, data.columns
    if not is_instance(data, "pandas", "DataFrame"):
        return None
    names = [" ".join(map(str, label)) if data.columns.nlevels > 1 else str(label) for label in data.columns]
    return names, [column for _, column in data.items()]


def _from_table(
    names: list[str], columns: Sequence[Any], missing: np.float32, enable_categorical: bool, threads: int
) -> Input:
    values = np.empty((len(columns[0]) if columns else 0, len(columns)), np.float32, "F")
    types, categories = [""] * len(columns), {}

    def store(index: int) -> None:
        feature = _feature(names[index], columns[index])
        if feature.categories is not None:
            if not enable_categorical:
                raise XGBoostError(
                    f"column {names[index]!r} is categorical; set `enable_categorical=True`, or encode it"
                )
            categories[index] = feature.categories
        _store(values[:, index], feature.values, missing if feature.categories is None else np.float32("nan"))
        types[index] = feature.type

    _for_each(store, range(len(columns)), threads if values.size >= _PARALLEL_VALUES else 1)
    if any(is_instance(getattr(column, "dtype", None), "pandas", "SparseDtype") for column in columns):
        warn("Sparse arrays from pandas become dense, so their zeros are values; give SciPy's to make them missing")
    return Input(Dense(values, categories), names, types)


def _feature(name: str, column: Any) -> _Feature:
    """Convert a pandas series or a pyarrow array."""
    if is_instance(column, "pandas", "Series"):
        if is_instance(column.dtype, "pandas", "CategoricalDtype"):
            codes = column.array.codes
            return _Feature(np.where(codes < 0, np.float32("nan"), codes), "c", column.array.categories)
        if kind := _TYPES.get(column.dtype.kind):
            is_plain = isinstance(column.dtype, np.dtype)
            return _Feature(column.to_numpy() if is_plain else column.to_numpy(np.float64, na_value=np.nan), kind)
        if not hasattr(column.dtype, "pyarrow_dtype"):
            raise _no_numbers(name, column.dtype)
        column = column.array.__arrow_array__()

    import pyarrow as pa

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if pa.types.is_dictionary(column.type):
        return _Feature(column.indices.to_numpy(zero_copy_only=False), "c", column.dictionary.to_pylist())
    tests = {"i": pa.types.is_boolean, "int": pa.types.is_integer, "float": pa.types.is_floating}
    for kind, is_of_kind in tests.items():
        if is_of_kind(column.type):
            return _Feature(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), kind)
    raise _no_numbers(name, column.type)


def _no_numbers(name: str, dtype: object) -> XGBoostError:
    return XGBoostError(
        f"column {name!r} is of the type {dtype}, and must be numbers, booleans or categories; convert it, "
        "as `astype('category')` does, or train with `arrowwood.train`, which takes text and dates"
    )
