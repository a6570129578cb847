"""The folds of `cv`, which are XGBoost's for the same seed, and their boosters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from . import _parameters
from ._booster import Booster, Metric, Objective
from ._calls import XGBoostError
from ._features import Spool
from ._matrix import DMatrix


def make_folds(
    matrix: DMatrix, count: int, folds: Any, stratified: bool, shuffle: bool, seed: int
) -> Iterator[tuple[DMatrix, DMatrix]]:
    """Yield the training rows and the test rows of each fold. Groups are kept whole."""
    sizes = matrix.get_group().astype(np.intp)
    labels = matrix.get_label()
    group_of_row = np.arange(len(sizes)).repeat(sizes)
    if folds is None and stratified:
        from sklearn.model_selection import StratifiedKFold

        folds = StratifiedKFold(count, shuffle=True, random_state=seed)
    if hasattr(folds, "split"):
        folds = folds.split(labels, labels, *[group_of_row] * (len(sizes) > 0))
    elif folds is None:
        units = len(sizes) or matrix.num_row()
        order = np.random.RandomState(seed).permutation(units) if shuffle else np.arange(units)
        parts = np.array_split(order, count)
        if len(sizes):
            parts = [np.flatnonzero(np.isin(group_of_row, part)) for part in parts]
        folds = ((np.concatenate(parts[:fold] + parts[fold + 1 :]), parts[fold]) for fold in range(count))

    def take(rows: Any) -> DMatrix:
        part = matrix.slice(np.sort(rows) if len(sizes) or isinstance(matrix._features, Spool) else rows, True)
        if len(sizes):
            groups, counts = np.unique(group_of_row[rows], return_counts=True)
            part.set_group(counts)
            if len(matrix.get_weight()) == len(sizes):
                part.set_weight(matrix.get_weight()[groups])
        return part

    for fold in folds:
        if len(fold) != 2:
            raise XGBoostError("each of `folds` must be a pair: the numbers of the training rows and of the test rows")
        yield take(fold[0]), take(fold[1])


@dataclass
class Fold:
    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster


class FoldBoosters:
    """What the callbacks of `cv` get as the model. A change reaches the booster of every one of `cvfolds`."""

    def __init__(self, jobs: Sequence[tuple[DMatrix, DMatrix, Mapping[str, Any]]], rounds: int) -> None:
        if not jobs:
            raise XGBoostError("`folds` is empty; give some, or leave it out")
        self.cvfolds = [Fold(dtrain, dtest, Booster(params, [dtrain, dtest])) for dtrain, dtest, params in jobs]
        for fold in self.cvfolds:
            fold.bst._planned_rounds = rounds
            # The folds train side by side, and so share a budget that is given.
            if memory := _native.memory_of(_parameters.resources(fold.bst._params)):
                fold.bst.set_param("memory", memory // len(jobs))

    def update(self, _dtrain: DMatrix, iteration: int, obj: Objective | None) -> None:
        for fold in self.cvfolds:
            fold.bst.update(fold.dtrain, iteration, obj)

    def _measure(self, _evals: object, feval: Metric | None, output_margin: bool) -> list[tuple[str, str, Any]]:
        """Return the name of the set, the name of the metric, and its mean and deviation over the folds."""
        sets = [(fold.bst, [(fold.dtrain, "train"), (fold.dtest, "test")]) for fold in self.cvfolds]
        results = [booster._measure(evals, feval, output_margin) for booster, evals in sets]
        values = np.array([[value for _, _, value in result] for result in results])
        pairs = zip(values.mean(0).tolist(), values.std(0).tolist(), strict=True)
        return [(name, metric, pair) for (name, metric, _), pair in zip(results[0], pairs, strict=True)]

    def set_param(self, params: Any, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def set_attr(self, **kwargs: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**kwargs)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def num_boosted_rounds(self) -> int:
        return self.cvfolds[0].bst.num_boosted_rounds()

    @property
    def best_iteration(self) -> int:
        return self.cvfolds[0].bst.best_iteration

    @property
    def best_score(self) -> float:
        return self.cvfolds[0].bst.best_score
