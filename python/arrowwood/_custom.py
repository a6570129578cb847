"""Custom objectives and metrics, which see one page of rows at a time, or under a stepper all the rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._columns import masked_as_nan
from ._errors import CallbackError, UsageError

Floats: TypeAlias = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Rows:
    """The rows of one page, or from a `Stepper` of a whole set.

    The budget decides where pages end, but a group is never divided between pages.

    >>> import arrowwood
    >>> def squared_error(margins, rows):
    ...     return (margins - rows.labels) * rows.weights, rows.weights
    >>> model = arrowwood.train({"eta": 1, "lambda": 0}, {"x": [1, 2], "y": [0, 8]}, label="y", objective=squared_error)
    >>> model.predict({"x": [2]}).round().tolist()
    [8.0]
    """

    labels: Floats
    """Each row's label, or its class's number. Several labels are the columns of a matrix."""
    weights: Floats
    """Each row's weight, which is 1 if training has no weights."""
    groups: NDArray[np.int64]
    """The number of rows in each group, if there are groups."""

    def get_label(self) -> Floats:
        """Return `labels`, as XGBoost's `DMatrix` does."""
        return self.labels

    def get_weight(self) -> Floats:
        """Return `weights`, as XGBoost's `DMatrix` does."""
        return self.weights


Objective: TypeAlias = Callable[[Floats, Rows], tuple[ArrayLike, ArrayLike]]
"""A function from margins to the gradients and hessians of the weighted loss, each in the shape of the margins."""


@dataclass(frozen=True)
class Metric:
    """A custom metric, which is computed from the weighted mean of a value for each row.

    >>> worst = Metric("rmse4", lambda margins, rows: (margins - rows.labels) ** 4, finish=lambda mean: mean**0.25)
    """

    name: str
    values: Callable[[Floats, Rows], ArrayLike]
    """A function from margins to each row's value, before weighting."""
    _: KW_ONLY
    higher_is_better: bool = False
    finish: Callable[[float], float] = float
    """A function from the weighted mean to the metric, such as a square root."""


def _user_arguments(margins: Floats, labels: Floats, weights: Floats, groups: NDArray[np.int64]) -> tuple[Floats, Rows]:
    """Turn the engine's flat arrays, which hold one output after another, into the arguments of a user's function."""

    def by_row(values: Floats) -> Floats:
        return values if len(values) == len(weights) else values.reshape(-1, len(weights)).T

    return by_row(margins), Rows(labels=by_row(labels), weights=weights, groups=groups)


def _checked_array(result: Any, shape: tuple[int, ...], dtype: type, what: str) -> NDArray[Any]:
    """Check that what a user's function returned has `shape`, or is a flat array of that size."""
    try:
        values = np.asarray(masked_as_nan(result), dtype)
        if len(shape) > 1 and values.ndim > 1 and values.shape != shape:
            raise ValueError(f"they have the shape {values.shape}")
        return values.reshape(shape)
    except (TypeError, ValueError) as error:
        raise CallbackError(f"{what} must be numbers of the shape {shape}, for the rows that were given") from error


def derivatives(pair: Any, shape: tuple[int, ...]) -> list[Floats]:
    """Check what a custom objective returned, and give its gradients and hessians."""
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise CallbackError("the custom objective must return a pair: the gradients and the hessians")
    return [_checked_array(part, shape, np.float32, "derivatives") for part in pair]


def native_objective(objective: Objective) -> Callable[..., Floats]:
    """Wrap an objective for the engine, which wants a (gradient, hessian) pair for each row, output by output."""
    if not callable(objective):
        raise UsageError("`objective` takes a function; name a built-in objective in `params`")

    def interleaved(*arrays: Any) -> Floats:
        margins, rows = _user_arguments(*arrays)
        return np.stack([part.T for part in derivatives(objective(margins, rows), margins.shape)], -1).ravel()

    return interleaved


def native_metric(metric: Metric) -> tuple[str, bool, Callable[..., Any], Callable[[float], float]]:
    """Convert a metric to the tuple that python/src/callbacks.rs takes."""
    if not isinstance(metric, Metric):
        raise UsageError(
            "a custom metric must be an `arrowwood.Metric`, which gives a value for each row, since the rows "
            "are never in memory all at once; name a built-in metric in `eval_metric`"
        )

    def values(*arrays: Any) -> NDArray[np.float64]:
        margins, rows = _user_arguments(*arrays)
        return _checked_array(
            metric.values(margins, rows), (len(margins),), np.float64, f"{metric.name}'s values"
        ).copy()

    return metric.name, metric.higher_is_better, values, metric.finish
