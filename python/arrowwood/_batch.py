"""The batches of a prediction, as an Arrow stream or as NumPy arrays in XGBoost's shapes."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import UsageError

if TYPE_CHECKING:
    from ._model import Model

Kind: TypeAlias = Literal["value", "margin", "class", "leaf", "contribs", "interactions", "reasons"]

_REASON = np.dtype([("feature", object), ("value", object), ("contribution", np.float32)])


class Batch:
    """Some rows of a prediction. `pyarrow.record_batch(batch)` and `polars.DataFrame(batch)` take it without a copy.

    Batches come from `Model.predict_batches`. The constructor is private.

    >>> import arrowwood
    >>> rows = {"town": ["a", "a", "b", "b"], "price": [1, 2, 7, 8]}
    >>> for batch in arrowwood.train({}, rows, label="price", rounds=2).predict_batches(rows, keep=["town"]):
    ...     batch.names, batch.to_numpy().shape
    (['town', 'prediction'], (4,))
    """

    def __init__(self, native: _native.Batch, model: Model, kind: Kind, kept_columns: int, /) -> None:
        self._native = native
        self._model = model
        self._kind = kind
        self._kept_columns = kept_columns

    def __len__(self) -> int:
        return len(self._native)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.capsules()

    @property
    def names(self) -> list[str]:
        """The names of the kept columns, followed by the names of the predicted ones."""
        return self._native.names()

    def to_numpy(self) -> NDArray[Any]:
        """Return the prediction without the kept columns, in the shape that `Model.predict` gives."""
        facts, classes = self._model._facts, self._model.classes
        if self._kind == "reasons":
            return self._reasons()
        values = self._native.values(self._kept_columns, classes)
        rows = len(self)
        if self._kind == "leaf":
            # NumPy cannot infer the number of trees from an array without rows.
            return values.reshape(rows, -1 if rows else facts["trees"])
        if self._kind == "class":
            # A rejected row has the class -1, which is the empty name.
            return np.array([*classes, ""])[values] if classes else values
        if self._kind == "value" and self._model.objective == "multi:softmax":
            return values
        shape = [rows, facts["outputs"]] if facts["outputs"] > 1 else [rows]
        # SHAP has a term for each feature, and one for the bias.
        terms = len(facts["feature_names"]) + 1
        shape += {"contribs": [terms], "interactions": [terms, terms]}.get(self._kind, [])
        return values.reshape(shape)

    def _reasons(self) -> NDArray[Any]:
        """Each row's reasons as records. Where several outputs are explained, those are the middle axis."""
        predicted = list(enumerate(self.names))[self._kept_columns :]
        firsts = [index for index, name in predicted if name.startswith("reason") and name.endswith("_feature")]
        reasons = np.empty((len(self), len(firsts)), _REASON)
        for reason, first in zip(reasons.T, firsts, strict=True):
            reason["feature"] = self._native.texts(first)
            reason["value"] = self._native.texts(first + 1)
            reason["contribution"] = self._native.floats(first + 2)
        outputs = sum(name.startswith("reason") and name.endswith("_1_feature") for _, name in predicted)
        return reasons.reshape(len(self), outputs, len(firsts) // outputs) if outputs > 1 else reasons


class BatchStream:
    """The batches of a prediction, which are computed as they are read. They can be read once.

    It is an iterator, and also an Arrow stream for DuckDB, Polars, pyarrow and the like. The constructor is private.

    >>> import arrowwood, pyarrow
    >>> rows = {"town": ["a", "a", "b", "b"], "price": [1, 2, 7, 8]}
    >>> pyarrow.table(arrowwood.train({}, rows, label="price").predict_batches(rows, keep=["town"])).shape
    (4, 2)
    """

    def __init__(self, batches: Generator[Batch, None, None], /) -> None:
        """There is at least one of `batches`, and any may be empty."""
        self._batches = batches
        self._columns: _native.Batch | None = None
        self._waiting: Batch | None = None
        # Whether some rows are gone, so that a new Arrow stream would lack them.
        self._is_used = False
        self._is_closed = False

    def __iter__(self) -> BatchStream:
        return self

    def __next__(self) -> Batch:
        self._is_used = True
        batch, self._waiting = self._waiting, None
        while not batch:
            batch = next(self._batches)
            self._columns = batch._native.emptied()
        return batch

    def close(self) -> None:
        """Stop the job, and free its memory."""
        self._waiting, self._is_used, self._is_closed = None, True, True
        self._batches.close()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # DuckDB exports a stream once for its schema and again for its rows, so only reading uses it up.
        self._check_is_whole()
        if self._columns is None:
            self._waiting = next(self, None)
            self._is_used = False
        assert self._columns is not None
        return self._columns.stream(self._exported())

    def _check_is_whole(self) -> None:
        if self._is_used:
            raise UsageError("the scores have been read already or closed; call `predict_batches` again")

    def _exported(self) -> Iterator[_native.Batch]:
        self._check_is_whole()
        for batch in self:
            yield batch._native
        if self._is_closed:
            raise UsageError("the scores were closed before their end; close them after reading")
