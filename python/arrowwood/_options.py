"""Checks keyword arguments and parameters, and converts them to the forms that the engine reads."""

from __future__ import annotations

import datetime
import difflib
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ._data import Data, Share, paths_of
from ._errors import UsageError
from ._keywords import LIST_KEYWORDS, NAMED_LIST_KEYWORDS, SPAN_KEYWORDS, Limits, Predicting, Reading, Scoring, Training

__all__ = [
    "Limits",
    "Predicting",
    "Reading",
    "Scoring",
    "Training",
    "as_pairs",
    "as_seconds",
    "as_text",
    "checked",
    "listed",
    "take_missing_number",
]

_XGBOOST_KEYWORDS = {
    "num_boost_round": "rounds",
    "early_stopping_rounds": "early_stopping",
    "xgb_model": "init",
    "obj": "objective",
    "custom_metric": "metrics",
    "verbose_eval": "verbose",
    "nfold": "folds",
    "iteration_range": "rounds",
    "output_margin": "kind",
    "pred_leaf": "kind",
    "pred_contribs": "kind",
}
"""XGBoost's keyword arguments, each with the one that does the same here."""

_MAX_TIMEOUT = 1e9
"""A timeout must be below this many seconds, so that infinity is refused."""


def checked(options: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """Refuse any keyword that is not `known`, and return those that are not None.

    A single value becomes a list of one where its keyword takes a list.
    """
    for name in options:
        if name not in known:
            raise UsageError(f"there is no argument `{name}`; {_advice(name, known)}")
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & LIST_KEYWORDS:
        given[name] = listed(given[name])
    for name in given.keys() & NAMED_LIST_KEYWORDS:
        given[name] = _as_named_lists(name, given[name])
    for name in given.keys() & SPAN_KEYWORDS:
        given[name] = _as_span(given[name])
    if given.get("features") == []:
        raise UsageError("`features` is empty; name some, or leave it out to use all the columns")
    return given


def _as_named_lists(keyword: str, given: Any) -> dict[str, list[str]]:
    """Convert a mapping to lists of text, or some names to empty lists. In `space`, a tuple is a range."""
    if not isinstance(given, Mapping):
        given = {name: [] for name in listed(given)}
    lists = {}
    for name, values in given.items():
        if isinstance(values, set | frozenset):
            raise UsageError(f"`{keyword}` has a set for {name!r}, which has no order; give a list")
        try:
            texts = [as_text(value) for value in listed(values)]
        except (TypeError, AttributeError) as error:
            raise UsageError(f"`{keyword}` cannot have {values!r} for {name!r}; give numbers or text") from error
        is_range = keyword == "space" and name != "drop" and isinstance(values, tuple)
        lists[name] = [":".join(texts)] if is_range else texts
    return lists


def _as_span(length: Any) -> Any:
    """Write a `timedelta` of any library in seconds. Text and numbers are returned as they are."""
    if isinstance(length, datetime.timedelta):
        return f"{length.total_seconds()}s"
    return f"{length / np.timedelta64(1, 's')}s" if isinstance(length, np.timedelta64) else length


def _advice(name: str, known: Collection[str]) -> str:
    """Say what the caller may have meant by the unknown keyword `name`."""
    if name in _XGBOOST_KEYWORDS:
        return f"did you mean `{_XGBOOST_KEYWORDS[name]}`?"
    if close := difflib.get_close_matches(name, known, n=1, cutoff=0.75):
        return f"did you mean `{close[0]}`?"
    return "XGBoost's parameters go in `params`; see docs/python.md"


def take_missing_number(options: dict[str, Any], sets: Sequence[Data]) -> float | None:
    """Remove any number from the keyword `missing`, and return it.

    What is left is the text that marks missing cells. That text is refused unless one of `sets` is in files.
    """
    markers = options.get("missing")
    if not markers:
        return None
    numbers = [marker for marker in markers if isinstance(marker, Real)]
    options["missing"] = [marker for marker in markers if not isinstance(marker, Real)] or None
    if len(numbers) > 1:
        raise UsageError(f"`missing` has the numbers {numbers}; give one, and make the others NaN")
    # A worker without rows has None for its data, but the same options as the workers that read files.
    may_read_files = any(data is None or isinstance(data, Share) or paths_of(data) for data in sets)
    if options["missing"] and not may_read_files:
        raise UsageError(
            f"`missing` has the text {options['missing'][0]!r}, which applies only to files; "
            "give a number, such as `missing=-999`, or make those values null"
        )
    return float(numbers[0]) if numbers else None


def listed(values: Any) -> list[Any]:
    """Make a list of an iterable. A string, or any other single value, becomes a list of one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def as_pairs(params: Mapping[str, Any] | Iterable[tuple[str, Any]] | None) -> list[tuple[str, str]]:
    """Convert XGBoost's parameters to names and text. A value of None means the default, and is left out."""
    try:
        pairs = params.items() if isinstance(params, Mapping) else params or ()
        return [(name, as_text(value)) for name, value in pairs if value is not None]
    except (TypeError, ValueError, AttributeError) as error:
        raise UsageError("`params` must be a dict of numbers, text and lists, such as {'max_depth': 8}") from error


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON. NumPy's arrays and scalars count as lists and numbers."""
    return value if isinstance(value, str) else json.dumps(value, default=lambda array: array.tolist())


def as_seconds(timeout: Any) -> float:
    """Check the keyword `timeout` of a distributed job."""
    if not isinstance(timeout, int | float) or not 0 < timeout < _MAX_TIMEOUT:
        raise UsageError(f"`timeout` cannot be {timeout!r}; give a number of seconds above 0")
    return float(timeout)
