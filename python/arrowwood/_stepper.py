"""Training a round at a time, on a table that is binned once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._custom import Floats, Objective, Rows, derivatives
from ._errors import DataError, UsageError
from ._model import Model
from ._observer import Round, round_of, warn
from ._options import as_pairs, checked
from ._training import BinnedTable


class Stepper:
    """A model in training, which grows by a round on each `step`. The same rounds give the same trees as `train`.

    `params`, `features` and `drop` are those of a job on `table`. `rounds` only says how many to plan memory for.

    >>> table = BinnedTable({}, "examples/flights.parquet", label="late", holdout=0.2)
    >>> stepper = Stepper({"max_depth": 4}, table)
    >>> for rate in (0.5, 0.3, 0.1):
    ...     loss = stepper.step(learning_rate=rate).metrics["holdout"]["logloss"]
    >>> stepper.model().rounds
    3
    """

    def __init__(
        self,
        params: Mapping[str, Any] | None,
        table: BinnedTable,
        *,
        rounds: int | None = None,
        features: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
    ) -> None:
        if not isinstance(table, BinnedTable):
            raise UsageError("a stepper trains on rows that are binned already; give an `arrowwood.BinnedTable`")
        options = {"rounds": rounds, "features": features, "drop": drop}
        self._native = _native.Stepper(table._native, checked(options, options) | {"params": as_pairs(params)})

    @property
    def rounds(self) -> int:
        """The number of steps so far."""
        return self._native.rounds()

    def step(self, objective: Objective | None = None, *, learning_rate: float | None = None) -> Round:
        """Add a round, and return its metrics. A `learning_rate` holds for later rounds too.

        A custom `objective` gets all the training rows at once, as `rows` gives them.
        """
        if learning_rate is not None:
            self._native.set_learning_rate(learning_rate)
        if objective is not None:
            margins, rows = self._rows(None)
            return self._step_with(*derivatives(objective(margins, rows), margins.shape))
        self._native.step()
        return self._finished_round()

    def set_params(self, params: Mapping[str, Any]) -> None:
        """Change parameters for the rounds to come."""
        self._native.set_params(as_pairs(params))

    def rows(self, name: str = "train") -> tuple[Floats, Rows]:
        """Return the margins and the rows of the set `train`, `holdout`, `eval`, `eval2` and so on.

        They are in the order of the source, without the rows of weight zero. The arrays are outside the budget.
        """
        return self._rows(name)

    def model(self) -> Model:
        """Return the model so far."""
        return Model(self._native.model())

    def __reduce__(self) -> NoReturn:
        raise UsageError("a stepper stays in the process that made it; pickle its `model()`")

    def _rows(self, name: str | None) -> tuple[Floats, Rows]:
        margins, labels, weights, groups = self._native.rows(name)

        def by_row(values: Floats) -> Floats:
            return values if len(values) == len(weights) else values.reshape(len(weights), -1)

        return by_row(margins), Rows(labels=by_row(labels), weights=weights, groups=_group_sizes(groups))

    def _step_with(self, gradients: ArrayLike, hessians: ArrayLike) -> Round:
        self._native.step_with(*(np.ascontiguousarray(part, np.float32).ravel() for part in (gradients, hessians)))
        return self._finished_round()

    def _finished_round(self) -> Round:
        for message in self._native.take_warnings():
            warn(message)
        return round_of(self.rounds, self._native.latest_metrics())


def _group_sizes(first_rows: NDArray[np.uint64]) -> NDArray[np.int64]:
    """The number of rows in each group, from the position of the first row of each row's group."""
    if (first_rows[1:] < first_rows[:-1]).any():
        raise DataError("the rows of a group are not next to each other, so a whole set has no sizes; sort by group")
    return np.unique(first_rows, return_counts=True)[1]
