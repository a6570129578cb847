"""Turns a scikit-learn splitter into the columns of folds that the engine reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._data import Data, Role, names_of
from ._errors import UsageError

_HELD_OUT, _TRAINING, _NEITHER = 1, 0, -1


def is_splitter(folds: object) -> bool:
    """Whether the keyword `folds` is a splitter or a list of splits, and not a number."""
    return not isinstance(folds, str) and (hasattr(folds, "split") or isinstance(folds, Iterable))


def fold_columns(splitter: Any, data: Data, label: Role, groups: Role) -> NDArray[Any]:
    """Return the value of `fold_column` for `splitter`, which may also be pairs of training and test indices."""
    rows = _row_count(data)
    if hasattr(splitter, "split"):
        splitter = splitter.split(np.empty((rows, 0)), _values(data, label), _values(data, groups))
    folds: list[NDArray[np.int8]] = []
    for split in splitter:
        parts = np.full(rows, _NEITHER, np.int8)
        try:
            training, test = (np.asarray(indices) for indices in split)
            parts[training] = _TRAINING
            overlaps = (parts[test] == _TRAINING).any()
        except (TypeError, ValueError, IndexError) as error:
            raise UsageError(
                f"a split of `folds` is not a pair of training and test indices into the {rows} rows; "
                "give a number, a scikit-learn splitter, or a list of such pairs"
            ) from error
        if overlaps:
            raise UsageError(f"split {len(folds) + 1} of `folds` trains on rows that it tests on; keep them apart")
        parts[test] = _HELD_OUT
        folds.append(parts)
    if not folds:
        raise UsageError("`folds` has no splits; give a number, a scikit-learn splitter, or a list of splits")

    matrix = np.column_stack(folds)
    is_held_out = matrix == _HELD_OUT
    if (matrix != _NEITHER).all() and is_held_out.sum(axis=1).max() == 1 and is_held_out.any(axis=0).all():
        # One column is enough if each row is tested at most once, and trained on by every other fold.
        return np.asarray(np.where(is_held_out.any(axis=1), is_held_out.argmax(axis=1), -1))
    # The engine reads a lone column as the names of folds, so a single split is given twice.
    return matrix if len(folds) > 1 else np.tile(matrix, 2)


def _row_count(data: Data) -> int:
    if isinstance(data, Mapping) and data:
        return len(next(iter(data.values())))
    if hasattr(data, "shape") and isinstance(data.shape[0], int):
        return int(data.shape[0])
    raise UsageError(
        "a splitter needs the rows in memory, as a frame, a table or a matrix; "
        "otherwise give `folds` a number, or use `fold_column`"
    )


def _values(data: Data, role: Role) -> NDArray[Any] | None:
    """The values of a role, which is an array or names columns of `data`."""
    if role is None:
        return None
    names = names_of(role)
    if names is None:
        return np.asarray(role)
    try:
        columns = [np.asarray(data[name]) for name in names]
    except (KeyError, IndexError, TypeError) as error:
        raise UsageError(f"the splitter needs the columns {names}, and the data lacks one; check the names") from error
    return columns[0] if len(columns) == 1 else np.column_stack(columns)
