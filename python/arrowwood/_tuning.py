"""The search for parameters and features."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import Data, Role
from ._keywords import Searching
from ._model import Model, parse_parameter
from ._result_table import ResultTable
from ._training import observer_of, prepare

if TYPE_CHECKING:
    from typing_extensions import Unpack

_KEYWORDS = (*Searching.__annotations__, "label", "rounds")


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What `tune` has found."""

    model: Model
    """The best model."""
    params: dict[str, Any]
    """The best trial's value of each parameter in the space."""
    drop: list[str]
    """The features that the best trial left out."""
    metric: str
    """The metric that judged the trials."""
    score: float
    """The best trial's value of that metric."""
    trials: ResultTable
    """A row for each trial."""


def tune(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    **options: Unpack[Searching],
) -> Tuning:
    """Search for the parameters and the features that do best on held-out rows. Every trial keeps `params`.

    In `space`, a tuple is a range, with `"log"` as a third item for a log scale, and a list has the values to try.

    >>> space = {"max_depth": (2, 8), "eta": (0.05, 0.5, "log")}
    >>> tuning = tune({}, "examples/flights.parquet", label="late", rounds=10, trials=3, space=space)
    >>> sorted(tuning.params), len(tuning.trials)
    (['learning_rate', 'max_depth'], 3)
    """
    rows, prepared = prepare(params, data, {**options, "label": label, "rounds": rounds}, keywords=_KEYWORDS)
    with observer_of(prepared) as observer:
        model, metric, best_json, trials = _native.tune(rows, prepared | {"observer": observer})
    best = json.loads(best_json)
    return Tuning(
        model=Model(model),
        params={name: parse_parameter(text) for name, text in best["params"].items()},
        drop=best["drop"],
        metric=metric,
        score=best["score"],
        trials=ResultTable(trials),
    )
