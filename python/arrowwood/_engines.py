"""Scores inside other query engines. Each engine brings its own threads, and calls the model with a batch at a time."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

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
    """Add the function `name` to a DuckDB connection or a DataFusion context, in place of any that it had from here.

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

    def score(*arguments: Any) -> Any:
        arrays = [it.combine_chunks() if isinstance(it, pa.ChunkedArray) else it for it in arguments]
        if len(arrays) == 1 and pa.types.is_struct(arrays[0].type):
            return _as_array(model._score_here(arrays[0], kind))
        if len(arrays) != len(names):
            raise DataError(f"{name} has {len(arrays)} arguments; give it one struct, or else {', '.join(names)}")
        return _as_array(model._score_here(pa.record_batch(arrays, names), kind))

    empty = _as_array(_scores_of_no_rows(model, kind))
    arguments = list(map(_quoted, names))
    if is_instance(connection, "datafusion", "SessionContext"):
        with no_fork:
            import datafusion
        types = _argument_types(model)
        connection.register_udf(datafusion.udf(score, types, empty.type, "immutable", name))
        # DataFusion does not convert a boolean to a number by itself.
        arguments = [
            f"CAST({it} AS DOUBLE)" if of == pa.float64() else it for it, of in zip(arguments, types, strict=True)
        ]
    elif hasattr(connection, "create_function") and hasattr(connection, "from_arrow"):
        with no_fork:
            import duckdb
        with contextlib.suppress(duckdb.InvalidInputException):
            connection.remove_function(name)
        (result,) = connection.from_arrow(pa.table({"score": empty})).types
        # By default DuckDB would give null, without a call, for a row that has a missing value.
        connection.create_function(name, score, None, result, type="arrow", null_handling="special")
    else:
        raise UsageError(f"a {type(connection).__name__} is no DuckDB connection or DataFusion context; give one")
    return f"{_quoted(name)}({', '.join(arguments)})"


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
    rows = pl.struct(pl.selectors.by_name(list(wanted), require_all=False))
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


def _argument_types(model: Model) -> list[Any]:
    """DataFusion converts each argument of a Python function to one fixed type."""
    pa = import_pyarrow()
    times = {False: pa.timestamp("us", "UTC"), True: pa.duration("us")}
    features = zip(model.feature_names, model._native.durations(), strict=True)
    types = {name: times[is_duration] for name, is_duration in features if is_duration is not None}
    types |= dict.fromkeys(model.categories, pa.string())
    return [types.get(name, pa.float64()) for name in _columns_of(model)]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
