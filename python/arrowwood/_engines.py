"""Scores inside other query engines. Each engine brings its own threads, and calls the model with a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from ._batch import Batch, Kind
from ._chunks import import_pyarrow
from ._columns import is_instance
from ._errors import DataError, UsageError
from ._forks import no_fork
from ._layout import owners

if TYPE_CHECKING:
    from ._model import Model


def register(connection: Any, name: str, model: Model, kind: Kind = "value") -> str:
    """Add the function `name` to a DuckDB connection or a DataFusion context. It replaces one that was registered.

    It takes the model's features in order. In DuckDB it also takes one struct, such as a table's row, and matches its
    fields by name. Returns the SQL that calls the function on the columns that have the features' names.

    >>> import arrowwood, duckdb
    >>> model = arrowwood.train({}, "examples/flights.parquet", label="late", features=["carrier", "distance"])
    >>> connection = duckdb.connect()
    >>> arrowwood.register(connection, "late", model)
    '"late"("carrier", "distance")'
    >>> connection.sql("SELECT count(late(t)) FROM 'examples/flights.parquet' t").fetchall()
    [(40919,)]
    """
    if not hasattr(model, "predict_batches"):
        raise UsageError(f"a {type(model).__name__} is no `arrowwood.Model`; use `load` or `from_xgboost` to make one")
    pa = import_pyarrow()
    names = _columns_of(model)
    needed = set(names)
    empty = _as_array(_scores_of_no_rows(model, kind))

    def score(*arguments: Any) -> Any:
        arrays = [it.combine_chunks() if isinstance(it, pa.ChunkedArray) else it for it in arguments]
        fields = names
        if len(arrays) == 1 and pa.types.is_struct(arrays[0].type):
            fields, arrays = [field.name for field in arrays[0].type], arrays[0].flatten()
        elif len(arrays) != len(names):
            raise DataError(f"{name} has {len(arrays)} arguments; give it one struct, or else {', '.join(names)}")
        arrays = [_as_duration(field, it) if field in needed else it for field, it in zip(fields, arrays, strict=True)]
        return _as_array(model._score_here(pa.record_batch(arrays, fields), kind))

    if is_instance(connection, "datafusion", "SessionContext"):
        with no_fork:
            import datafusion
        types, arguments = zip(*_datafusion_arguments(model), strict=True)
        connection.register_udf(datafusion.udf(score, list(types), empty.type, "immutable", name))
    elif hasattr(connection, "create_function") and hasattr(connection, "from_arrow"):
        _add_to_duckdb(connection, name, score, empty)
        arguments = tuple(map(_quoted, names))
    else:
        raise UsageError(f"a {type(connection).__name__} is no DuckDB connection or DataFusion context; give one")
    return f"{_quoted(name)}({', '.join(arguments)})"


class _DuckDBFunction:
    """A function in DuckDB. Once it is replaced it lets go of its model, and a call raises an error."""

    def __init__(self, name: str, score: Callable[..., Any]) -> None:
        self.name = name
        self.score: Callable[..., Any] | None = score

    def call(self, *arguments: Any) -> Any:
        if (score := self.score) is None:
            raise UsageError(f"{self.name} has been registered again; prepare the statement again")
        return score(*arguments)


_DUCKDB_CALLS: list[Callable[..., Any]] = []
"""Every callable that DuckDB has been given. DuckDB may call one after it has dropped its own reference."""
_DUCKDB_FUNCTIONS: WeakKeyDictionary[Any, dict[str, _DuckDBFunction]] = WeakKeyDictionary()
"""The current function of each name, by connection."""


def _add_to_duckdb(connection: Any, name: str, score: Callable[..., Any], empty: Any) -> None:
    (result,) = connection.from_arrow(import_pyarrow().table({"score": empty})).types
    functions = _DUCKDB_FUNCTIONS.setdefault(connection, {})
    if replaced := functions.pop(name, None):
        replaced.score = None
        connection.remove_function(name)
    function = _DuckDBFunction(name, score)
    call = function.call
    _DUCKDB_CALLS.append(call)
    # By default DuckDB would give null, without a call, for a row that has a missing value.
    connection.create_function(name, call, None, result, type="arrow", null_handling="special")
    functions[name] = function


def _as_duration(name: str, array: Any) -> Any:
    """Convert DuckDB's intervals, which count months, days and nanoseconds. Any other array is returned as it is."""
    pa = import_pyarrow()
    if array.type != pa.month_day_nano_interval():
        return array
    parts = np.frombuffer(array.buffers()[1], "i4,i4,i8", len(array), 16 * array.offset)
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    if parts["f0"][~is_null].any():
        raise DataError(f"column {name!r} has an interval of months, which vary in length; give it in days")
    microseconds = parts["f1"] * np.int64(86_400_000_000) + parts["f2"] // 1000
    return pa.array(microseconds, pa.duration("us"), mask=is_null)


def polars_expression(model: Model, kind: Kind) -> Any:
    with no_fork:
        import polars as pl

    def as_series(batch: Batch) -> Any:
        frame = pl.DataFrame(batch)
        return frame.to_series() if frame.width == 1 else frame.to_struct("prediction" if kind == "value" else kind)

    def score(rows: Any) -> Any:
        return as_series(model._score_here(rows.struct.unnest().rechunk(), kind))

    empty = as_series(_scores_of_no_rows(model, kind))
    # Only the columns that may hold features are selected, so that the query need not read the others.
    wanted = dict.fromkeys(owner for name in _columns_of(model) for owner in owners(name))
    # A struct needs a field, even if the frame has none of the features.
    rows = pl.struct(pl.selectors.by_name(list(wanted), require_all=False), pl.lit(False).alias("(other columns)"))
    return rows.map_batches(score, empty.dtype, is_elementwise=True).alias(empty.name)


def _columns_of(model: Model) -> list[str]:
    """The features, and then any columns of base margins."""
    return list(dict.fromkeys([*model.feature_names, *model._facts["base_margin"]]))


def _scores_of_no_rows(model: Model, kind: Kind) -> Batch:
    return model._score_here({name: np.empty(0) for name in _columns_of(model)}, kind)


def _as_array(batch: Batch) -> Any:
    """The only column of a prediction, or else a struct of them all."""
    columns = import_pyarrow().record_batch(batch)
    return columns.column(0) if columns.num_columns == 1 else columns.to_struct_array()


def _datafusion_arguments(model: Model) -> Iterator[tuple[Any, str]]:
    """The type and the SQL of each argument. DataFusion converts an argument of a Python function to one fixed type."""
    pa, categories = import_pyarrow(), model.categories
    durations = dict(zip(model.feature_names, model._native.durations(), strict=True))
    for name in _columns_of(model):
        if name in categories:
            yield pa.string(), _quoted(name)
        elif durations.get(name):
            yield pa.duration("ns"), f"arrow_cast({_quoted(name)}, 'Duration(Nanosecond)')"
        elif durations.get(name) is not None:
            yield pa.timestamp("us", "UTC"), _quoted(name)
        elif name in model._facts["columns_with_notations"]:
            # Without a cast, DataFusion refuses text, which it would not read in the model's notation.
            yield pa.float64(), _quoted(name)
        else:
            # DataFusion does not convert a boolean to a number by itself.
            yield pa.float64(), f"CAST({_quoted(name)} AS DOUBLE)"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
