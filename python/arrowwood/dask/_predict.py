"""Prediction on a cluster, where each partition is scored by itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import dask
import distributed

from .._batch import Kind
from .._data import Data, Share
from .._errors import UsageError
from .._model import Model
from .._options import Predicting, checked, listed
from ._cluster import check_roles_are_columns, files_or_frame, workers_of
from ._watch import DEFAULT_TIMEOUT, compute
from ._worker import budget

if TYPE_CHECKING:
    from typing_extensions import Unpack

_TOO_MANY_SHARES = 2**40
"""When files are divided into this many shares, the first has no rows, and scoring it gives only the columns."""


def predict(
    client: Any,
    model: Model,
    data: Data,
    kind: Kind = "value",
    *,
    keep: Sequence[str] = (),
    partitions: int | None = None,
    **options: Unpack[Predicting],
) -> Any:
    """Return a lazy Dask frame of the `keep` columns followed by the predicted ones, in the order of the rows.

    For a Dask frame, the result has the same partitions and index. Files are divided into `partitions` parts, by
    default one for each of the cluster's threads.
    """
    import dask.dataframe as dd

    addresses = workers_of(client)
    rows = files_or_frame(data)
    given = checked(options, Predicting.__annotations__)
    if not isinstance(model, Model):
        raise UsageError(f"a {type(model).__name__} is no model; give one from `train`, `load` or `from_xgboost`")
    check_roles_are_columns(given)
    if partitions is not None and not (isinstance(rows, list) and isinstance(partitions, int) and partitions > 0):
        raise UsageError("`partitions` must be a count above 0, and is only for files; a frame has `repartition`")
    scorer = _Scorer(model, kind, listed(keep), given, len(addresses))
    # As a task of its own, the model is sent once and not with every partition.
    shared = dask.delayed(scorer, traverse=False)
    if not isinstance(rows, list):
        return rows.map_partitions(_score, shared, meta=_score(rows._meta, scorer))
    count = partitions or sum(client.nthreads().values())
    # The result's columns are found on a worker, because the client may be unable to open the files.
    no_rows = client.submit(_score, Share(rows, 0, _TOO_MANY_SHARES), scorer, pure=False)
    compute(client, [no_rows], DEFAULT_TIMEOUT)
    meta = no_rows.result()
    return dd.from_delayed([dask.delayed(_score)(Share(rows, index, count), shared) for index in range(count)], meta)


@dataclass
class _Scorer:
    """Everything that a task needs to score a partition."""

    model: Model
    kind: Kind
    keep: list[str]
    options: dict[str, Any]
    workers: int


def _score(rows: Any, scorer: _Scorer) -> Any:
    """Score a share of some files, or one pandas partition, into a pandas frame."""
    import pandas as pd
    import pyarrow as pa

    options = {"threads": 1, "verbose": False} | _limits(scorer.workers) | scorer.options
    is_share = isinstance(rows, Share)
    batches = scorer.model._batches(rows, scorer.kind, scorer.keep if is_share else (), options)
    table = pa.Table.from_batches(map(pa.record_batch, batches))
    scores = table.to_pandas()
    if is_share:
        # pandas would convert integers and booleans only in the shares that have a null, and would lose digits.
        exact = [
            name for name in scorer.keep if table[name].type == pa.bool_() or pa.types.is_integer(table[name].type)
        ]
        return scores.assign(**{name: table[name].to_pandas(types_mapper=pd.ArrowDtype) for name in exact})
    for name in scorer.keep:
        if name not in rows.columns or name in scores.columns:
            raise UsageError(f"`keep` has {name!r}, which is no column or is also a prediction's; take it out")
    return rows[scorer.keep].assign(**{name: scores[name].array for name in scores.columns})


def _limits(workers: int) -> dict[str, Any]:
    """The default memory for one partition. Each of a worker's threads may be scoring one, so they share its budget."""
    try:
        worker = distributed.get_worker()
    except ValueError:
        # The client scores an empty frame itself, to find the result's columns.
        return {}
    return {"memory": budget(worker, workers) // worker.state.nthreads}
