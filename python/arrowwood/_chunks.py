"""Converts the tables and streams of any library into chunks, which the engine reads one after another."""

from __future__ import annotations

import decimal
import functools
import importlib.util
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._columns import Column, as_array, is_instance, to_column
from ._errors import DataError
from ._forks import no_fork
from ._layout import Layout
from ._native import Chunk, warm_up

with no_fork:
    warm_up()

FEW_ROWS = 1024
"""A NumPy matrix or a pandas frame with at most this many rows becomes a single chunk that holds a single batch."""
_CHUNK_VALUES = 1 << 19
"""The approximate number of values that are converted at a time, which makes a chunk a few MiB."""


@dataclass
class Converted:
    """Data that a part of this package converts by itself, as the chunks are asked for."""

    chunks: Iterator[Chunk]


def chunks(data: Any, layout: Layout) -> Iterator[Chunk]:
    """Yield the rows of `data` as one chunk or more. The first chunk gives the schema, and may have no rows.

    Columns without names take their names from `layout`.
    """
    if isinstance(data, Converted):
        yield from data.chunks
    elif is_instance(data, "pandas", "DataFrame"):
        yield from _from_pandas(data, layout)
    elif is_instance(data, "dask.dataframe", "DataFrame"):
        raise DataError("a Dask frame's rows are on its workers; give it to `arrowwood.dask`")
    elif is_instance(data, "polars", "DataFrame"):
        yield _from_polars(data)
    elif is_instance(data, "polars", "LazyFrame"):
        yield _from_polars(data.clear().collect())
        yield from map(_from_polars, data.collect_batches())
    elif is_instance(data, "duckdb", "DuckDBPyRelation"):
        # A DuckDB connection has only one open result, so the query must not start until its rows are read.
        yield Chunk.from_arrow(data.limit(0)).emptied()
        yield Chunk.from_arrow(data)
    elif is_instance(data, "pyarrow.dataset", "Dataset"):
        yield from chunks(data.scanner(batch_readahead=2, fragment_readahead=1), layout)
    elif is_instance(data, "pyarrow.dataset", "Scanner"):
        yield from chunks(data.to_reader(), layout)
    elif is_instance(data, "pyarrow", "RecordBatchReader"):
        # The reader is iterated in Python, so that an exception from a generator behind it is raised unchanged.
        yield Chunk.from_arrow(data.schema.empty_table())
        yield from (Chunk.from_arrow(batch).copied() for batch in data)
    elif _is_arrow(data):
        yield Chunk.from_arrow(data)
    elif isinstance(data, Mapping):
        yield chunk_from_columns([to_column(str(name), values) for name, values in data.items()])
    elif hasattr(data, "__array__"):
        yield from _from_matrix(as_array(data), layout)
    elif _is_list_of_rows(data):
        yield from _from_matrix(as_array(data, object), layout)
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes) and not hasattr(data, "tocsr"):
        yield from _from_iterable(data, layout)
    else:
        raise DataError(
            f"cannot read rows from a {type(data).__name__} here; give a path, an Arrow stream, a data frame, "
            "a matrix, or a generator of Arrow batches, data frames or dense matrices"
        )


def chunk_from_columns(columns: list[Column]) -> Chunk:
    categoricals = [column.name for column in columns if column.dtype == "dictionary"]
    return Chunk.from_columns(columns, _pandas_metadata(categoricals))


def _pandas_metadata(categoricals: list[str]) -> dict[str, str]:
    """Schema metadata that marks columns as categorical, as pandas does in its files.

    Without the mark, the engine takes a dictionary of floats or times to be only a way of encoding numbers.
    """
    described = [{"field_name": name, "pandas_type": "categorical"} for name in categoricals]
    return {"pandas": json.dumps({"columns": described})} if described else {}


def _is_arrow(data: Any) -> bool:
    return hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__")


def _is_list_of_rows(data: Any) -> bool:
    """Whether `data` is a matrix written as a list, as opposed to a list of tables. Refuses a list of records."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    is_record = isinstance(first, Mapping) and all(np.ndim(value) == 0 for value in first.values())
    if is_record or hasattr(first, "_fields") or is_instance(first, "pandas", "Series") or isinstance(first, np.void):
        raise DataError("the data is a list of single rows with named fields; make one table of them, or a dict")
    return isinstance(first, list | tuple | int | float) or getattr(first, "ndim", None) == 1


def _from_polars(frame: Any) -> Chunk:
    import polars as pl

    # Polars exports a column of the null type in a layout that breaks Arrow's rules.
    return Chunk.from_arrow(frame.cast({pl.Null: pl.Float32}) if pl.Null in frame.dtypes else frame)


def row_slices(rows: int, columns: int) -> Iterator[slice]:
    """The rows of each chunk of a table. A table without rows still has one chunk."""
    step = max(FEW_ROWS, _CHUNK_VALUES // max(columns, 1))
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def _from_matrix(matrix: NDArray[Any], layout: Layout) -> Iterator[Chunk]:
    if matrix.ndim == 1 and matrix.dtype.names:
        yield from chunks({name: matrix[name] for name in matrix.dtype.names}, Layout())
        return
    if matrix.ndim != 2 or matrix.shape[1] == 0:
        raise DataError(f"the array has the shape {matrix.shape}; give it rows and columns, as `reshape(1, -1)` does")
    names = layout.names_by_position(matrix.shape[1])
    # The type of a column of objects is inferred from all its values, so such a matrix is converted whole.
    slices = [slice(None)] if matrix.dtype.kind == "O" else row_slices(*matrix.shape)
    for rows in slices:
        part = matrix[rows]
        if (chunk := Chunk.from_matrix(part, names)) is not None:
            yield chunk
            continue
        is_column_major = part.strides[0] == part.itemsize
        columns = part.T if is_column_major else part.T.copy()
        yield chunk_from_columns([to_column(name, values) for name, values in zip(names, columns, strict=True)])


@functools.cache
def import_pyarrow() -> Any:
    """Import pyarrow, and trigger the imports that it and pandas would otherwise make in a first conversion."""
    with no_fork:
        import pandas as pd
        import pyarrow as pa

        pa.array(pd.Series([pd.Period("2000")]))
        pa.array(pd.Series([decimal.Decimal(0)]))
    return pa


def _from_pandas(frame: Any, layout: Layout) -> Iterator[Chunk]:
    names = layout.names_of(list(frame.columns))
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f"two columns are named {repeated!r}; rename one")
    columns = {}
    for name, (_, series) in zip(names, frame.items(), strict=True):
        # An unused column may hold anything, so NaN stands in for its values, at no cost in memory.
        if layout.is_unused(name):
            series = type(series)(np.broadcast_to(np.float32("nan"), len(series)), copy=False)
        columns[name] = series
    if importlib.util.find_spec("pyarrow") is None:
        yield chunk_from_columns([to_column(name, series) for name, series in columns.items()])
        return

    pa = import_pyarrow()
    slicers = [_slicer(name, series) for name, series in columns.items()]
    metadata = _pandas_metadata([name for name, series in columns.items() if hasattr(series.dtype, "categories")])
    for rows in row_slices(*frame.shape):
        yield Chunk.from_arrow(pa.record_batch([it(rows) for it in slicers], names, metadata=metadata or None))


def _slicer(name: str, series: Any) -> Callable[[slice], Any]:
    """A function that converts some rows of a pandas series to an Arrow array."""
    # Slicing a series takes many times as long as slicing its numbers.
    is_plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf"
    values = series.to_numpy() if is_plain else series.iloc
    arrow_type = _type_of_objects(name, series)
    return lambda rows: _arrow_array(name, values[rows], arrow_type)


def _arrow_array(name: str, series: Any, arrow_type: Any = None) -> Any:
    """Convert a pandas series with pyarrow, which infers the type if `arrow_type` is None."""
    pa = import_pyarrow()
    try:
        values = pa.array(np.asarray(series) if hasattr(series, "sparse") else series, arrow_type, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"column {name!r} cannot be read: {error}; give it one type, or drop it") from error
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _type_of_objects(name: str, series: Any) -> Any:
    """The Arrow type of a whole series of objects, which all its chunks must share, or None for any other series.

    Lists that all have one length become fixed-size lists, which the engine reads as an embedding.
    """
    if series.dtype != object:
        return None
    pa = import_pyarrow()
    found = _arrow_array(name, series).type
    lengths = series.dropna().map(len).unique() if pa.types.is_list(found) else []
    return pa.list_(found.value_type, int(lengths[0])) if len(lengths) == 1 and lengths[0] else found


def _copied_chunks(part: Any, layout: Layout) -> Iterator[Chunk]:
    """Copy a table that a generator yielded, since the generator may refill its buffer while the engine holds it."""
    if isinstance(part, np.ndarray) or is_instance(part, "pandas", "DataFrame"):
        return chunks(part.copy(), layout)
    if isinstance(part, Mapping):
        part = {name: values.copy() if hasattr(values, "copy") else values for name, values in part.items()}
    # An Arrow array or a Polars column may be a view of NumPy's buffer too.
    return (chunk.copied() for chunk in chunks(part, layout))


def _from_iterable(parts: Iterable[Any], layout: Layout) -> Iterator[Chunk]:
    """Yield the chunks of each table in a list or a generator."""
    convert = chunks if isinstance(parts, list | tuple) else _copied_chunks
    first: Chunk | None = None
    for number, part in enumerate(parts, 1):
        if isinstance(part, tuple) and not hasattr(part, "_fields") and any(hasattr(item, "shape") for item in part):
            raise DataError(f"batch {number} is a tuple; yield one table that has the label as a column")
        for chunk in convert(part, layout):
            first = first or chunk
            _check_same_columns(first, chunk, number, layout)
            yield chunk
    if first is None:
        raise DataError("the stream has no batches; if it is a generator, it may have been read already")


def _check_same_columns(first: Chunk, chunk: Chunk, number: int, layout: Layout) -> None:
    """Refuse a chunk of batch `number` whose columns do not fit the schema that the `first` chunk set."""
    if unshared := set(first.names) ^ set(chunk.names):
        raise DataError(f"only one of batches 1 and {number} has the column {min(unshared)!r}; give all the same")
    typed_late = set(first.untyped) - set(chunk.untyped) - set(chunk.numeric)
    if typed_late and not layout.has_kinds:
        raise DataError(
            f"column {min(typed_late)!r} has no type in batch 1, which makes it numbers, but has others in batch "
            f"{number}; give it its type from the start, as `astype('string')` does"
        )
