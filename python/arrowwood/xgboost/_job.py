"""Turns matrices and parameters into one of arrowwood's jobs, which is stepped or else run in one call."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._custom import derivatives
from .._model import Model
from .._observer import Round, warn
from .._options import as_pairs
from .._stepper import Stepper
from .._training import BinnedTable, train
from . import _parameters
from ._calls import XGBoostError
from ._features import is_sparse
from ._matrix import DMatrix
from ._scoring import Scorer, has_labels, roles_of, with_header

_BINNING_PARAMETERS = _parameters.FIXED_BY_PAGES | {
    *("monotone_constraints", "eval_metric", "ndcg_exp_gain", "device", "device_memory", "verbosity")
}
"""The parameters that the pages depend on, or that decide which labels are allowed."""


class Request(NamedTuple):
    dtrain: DMatrix
    evals: Sequence[DMatrix]
    start: Scorer | None
    """The trees to continue."""
    is_watched: bool
    """Whether anyone may ask for metrics."""
    is_custom: bool
    """Whether the rounds grow on the caller's gradients."""


class Job:
    """Training on one matrix, with those of `evals` that the engine can measure as it goes."""

    def __init__(self, params: Mapping[str, Any], request: Request) -> None:
        dtrain, evals, self._start, self._is_watched, is_custom = request
        self.dtrain = dtrain
        self._warned: set[str] = set()
        self._resources = _parameters.resources(params)
        self._params = self._engine_params(params)
        roles = roles_of(dtrain, self._params["objective"], ())
        self._targets = int(params.get("num_target", 0))
        widths_agree = self._targets in (0, np.size(roles.get("label", ())) // max(dtrain.num_row(), 1))
        has_metrics = self._is_watched and _parameters.has_built_in_metrics(params)
        is_survival = self._params["objective"].startswith("survival:")
        # A custom objective may have any labels or none, and any number of outputs. The engine then gets stand-ins.
        self.has_labels = has_labels(roles) and (is_survival or not is_custom or (has_metrics and widths_agree))
        if not is_custom and not self.has_labels:
            raise XGBoostError("the training rows have no labels, which the objective needs; set them")
        if self.has_labels and not widths_agree and not is_survival:
            raise XGBoostError(f"`num_target` is {self._targets}, and the labels have other columns; make them agree")
        self._roles = self._roles_of(dtrain)
        others = {matrix._version: matrix for matrix in evals if matrix is not dtrain and self._can_measure(matrix)}
        self._evals = list(others.values())
        names = ["train", "eval", *(f"eval{number}" for number in range(2, len(others) + 1))]
        self._set_names = dict(zip([dtrain._version, *others], names, strict=False))
        self.last_round: Round | None = None

    def _engine_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        given = _parameters.for_engine(params, self.dtrain, self._start.model if self._start else None, self._warned)
        # The engine measures only sets that have a metric, so the booster hides the default one instead.
        given.pop("disable_default_eval_metric", None)
        if not self._is_watched:
            # XGBoost never checks a metric that it does not compute.
            given.pop("eval_metric", None)
        return given

    def _roles_of(self, matrix: DMatrix) -> dict[str, Any]:
        roles = roles_of(matrix, self._params["objective"], self._params.get("eval_metric", ()))
        if not self.has_labels:
            label = self.dtrain._info.get("label", np.empty(0))
            width = self._targets or (self._start.outputs if self._start and label.ndim < 2 else 1) * math.prod(
                label.shape[1:]
            )
            is_multiclass = self._params["objective"].startswith("multi:")
            roles["label"] = np.ones((matrix.num_row(), *[width] * (width > 1 and not is_multiclass)), np.float32)
        return roles

    def finished(self, model: Model) -> Scorer:
        """Complete a model that this job has trained."""
        # The curves of labels that only stand in would mislead.
        model = model if self.has_labels else model.slice(range(model.rounds))
        return Scorer(model, None if self._start else self.dtrain)

    def _can_measure(self, matrix: DMatrix) -> bool:
        """Whether `matrix` is like enough to the training rows to be binned with them."""
        same_roles = self._roles_of(matrix).keys() - {"weight"} == self._roles.keys() - {"weight"}
        ours, theirs = self.dtrain._features, matrix._features
        same_kinds = is_sparse(ours) == is_sparse(theirs) and ours.categories.keys() == theirs.categories.keys()
        return same_roles and same_kinds and ours.shape[1] == theirs.shape[1]

    def set_name(self, matrix: DMatrix) -> str | None:
        """The engine's name for the rows of `matrix`, if it has them as they are now."""
        return self._set_names.get(matrix._version)

    def has_metrics_of(self, params: Mapping[str, Any]) -> bool:
        return bool(params.get("eval_metric") == self._params.get("eval_metric"))

    def _arguments(self) -> dict[str, Any]:
        """The data and the keywords with which arrowwood reads the rows."""
        dtrain, start = self.dtrain, self._start
        names = dtrain._engine_names() if start is None or is_sparse(dtrain._features) else start.names
        sets = [self._roles, *map(self._roles_of, self._evals)]
        is_weighted = any("weight" in roles for roles in sets)
        for index, matrix in enumerate([dtrain, *self._evals]):
            ones = {"weight": np.ones(matrix.num_row(), np.float32)} if is_weighted else {}
            rows = start.rows(matrix._features) if start else matrix._features.for_engine(names)
            sets[index] = {"data": rows} | ones | sets[index]
        arguments = sets[0] | {"evals": sets[1:]} | dtrain._column_options(names) | self._resources
        if start:
            model = start.taking(self._roles.get("base_margin"))
            arguments["init"] = with_header(model, feature_names=None) if is_sparse(dtrain._features) else model
            # An empty name keeps the job from inheriting a column that these rows lack.
            arguments = {role: "" for role in ("weight", "group")} | arguments
        return arguments | {"verbose": False}

    def _binning(self, params: Mapping[str, Any]) -> dict[str, Any]:
        binning = {name: value for name, value in params.items() if name in _BINNING_PARAMETERS}
        return binning | ({"tree_method": "approx"} if params.get("tree_method") == "approx" else {})

    def _table(self) -> BinnedTable:
        """The pages of the last job on this matrix, or else new ones."""
        binning = self._binning(self._params)
        key: tuple[object, ...] = (sorted(as_pairs(binning)), self._resources, list(self._set_names), self._start)
        key += (self.has_labels, self._targets, os.getpid())
        binned = self.dtrain._binned
        if binned is None or binned[0] != key:
            # The old pages are freed first, since each table has a whole budget.
            binned = self.dtrain._binned = None
            binned = self.dtrain._binned = (key, BinnedTable(binning, **self._arguments()))
        return binned[1]

    def run(self, rounds: int, after_round: Callable[[Round], bool]) -> Scorer:
        """Train in one call, as the methods that cannot be stepped must."""
        options: dict[str, Any] = {"rounds": rounds, "callbacks": [after_round], "verbose": False}
        if self._params.get("process_type") == "update":
            return self.finished(train(self._params, **self._arguments() | options))
        return self.finished(train(self._params, self._table(), **options))


class SteppedJob(Job):
    """A job that grows by a round on each call."""

    def __init__(self, params: Mapping[str, Any], request: Request, rounds: int) -> None:
        if params.get("process_type") == "update":
            raise XGBoostError("`process_type=update` cannot be run a round at a time; give the model to `train`")
        super().__init__(params, request)
        self.rounds = 0
        self.stepper = Stepper(self._params, self._table(), rounds=rounds)
        self._scorer: Scorer | None = None
        self._unweighted: dict[object, tuple[NDArray[np.bool_], DMatrix] | None] = {}

    @property
    def scorer(self) -> Scorer:
        """The model so far."""
        if self._scorer is None:
            self._scorer = self.finished(self.stepper.model())
        return self._scorer

    def follow(self, params: Mapping[str, Any]) -> bool:
        """Take other parameters for the rounds to come. Return False if they need other pages."""
        given = self._engine_params(params)
        before = dict(as_pairs(self._params))
        changes = {name: text for name, text in as_pairs(given) if before.get(name) != text}
        is_same_table = as_pairs(self._binning(given)) == as_pairs(self._binning(self._params))
        if not is_same_table or before.keys() - given.keys() or _parameters.resources(params) != self._resources:
            return False
        if changes.keys() == {"learning_rate"}:
            self.stepper._native.set_learning_rate(float(changes["learning_rate"]))
        elif changes:
            self.stepper.set_params(changes)
        self._params = given
        return True

    def step(self) -> None:
        self._record(self.stepper.step())

    def _record(self, finished: Round) -> None:
        self.last_round, self.rounds, self._scorer = finished, finished.number, None

    def step_with(self, pair: Any, outputs: int) -> None:
        """Add a round on gradients and hessians, which every row of the matrix has."""
        gradients, hessians = derivatives(pair, (self.dtrain.num_row(), *[outputs] * (outputs > 1)))
        if (hessians < 0).any():
            if "hessians" not in self._warned:
                warn("some hessians are negative, and count as zero; give a convex loss, or their absolute values")
            self._warned.add("hessians")
            hessians = np.maximum(hessians, 0)
        if left_out := self._rows_without_weight(self.dtrain):
            gradients, hessians = gradients[~left_out[0]], hessians[~left_out[0]]
        self._record(self.stepper._step_with(gradients, hessians))

    def scores(self, matrix: DMatrix, is_margin: bool, is_for_gradients: bool, params: Mapping[str, Any]) -> Any:
        """The margins or predictions of one of the job's matrices, which the engine has without walking any tree."""
        native, name = self.stepper._native, self._set_names[matrix._version]
        if is_for_gradients:
            self._scorer = self._scorer if self.rounds else None
            values = native.rows(None)[0]
        values = native.predictions(name) if not is_margin else values if is_for_gradients else native.rows(name)[0]
        left_out = self._rows_without_weight(matrix)
        values = values.reshape(matrix.num_row() - (left_out[1].num_row() if left_out else 0), -1)
        if not is_margin and self._params["objective"] == "multi:softmax":
            values = values.argmax(1, keepdims=True).astype(np.float32)
        if left_out:
            is_left_out, rows = left_out
            kept, values = values, np.empty((matrix.num_row(), values.shape[1]), np.float32)
            values[~is_left_out] = kept
            base_margin = rows._info.get("base_margin")
            scores = self.scorer.predict(
                rows._features, base_margin, "margin" if is_margin else "value", (0, 0), params
            )
            values[is_left_out] = scores.reshape(len(scores), -1)
        return values[:, 0] if values.shape[1] == 1 else values

    def _rows_without_weight(self, matrix: DMatrix) -> tuple[NDArray[np.bool_], DMatrix] | None:
        """The rows of weight zero, as a mask and as a matrix, if there are any. The pages do not have them."""
        if matrix._version not in self._unweighted:
            is_zero = np.asarray(matrix._row_weights() == 0)
            rows = matrix.slice(np.flatnonzero(is_zero), allow_groups=True) if is_zero.any() else None
            self._unweighted[matrix._version] = (is_zero, rows) if rows else None
        return self._unweighted[matrix._version]
