"""Scoring and measuring a matrix with a finished model. Features are matched by position, as in XGBoost."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._batch import Kind
from .._chunks import FEW_ROWS
from .._forks import cached
from .._model import Model
from . import _codes, _parameters
from ._calls import XGBoostError
from ._features import Dense, Features, Recoding, is_sparse
from ._matrix import DMatrix


def header_of(model: Model) -> dict[str, Any]:
    """The model's `feature_names`, `feature_types`, `attributes`, and columns of `base_margin`."""
    return dict(json.loads(model._native.header()))


def with_header(model: Model, **changes: Any) -> Model:
    header = header_of(model)
    return model if header | changes == header else Model(model._native.with_header(json.dumps(header | changes)))


def roles_of(matrix: DMatrix, objective: str, metrics: Sequence[str]) -> dict[str, Any]:
    """The matrix's labels, weights, groups and base margins, as the keywords of training."""
    info = matrix._info
    roles = {"weight": matrix._row_weights(), "base_margin": info.get("base_margin")}
    if objective == "survival:aft":
        roles |= {"label_lower": info.get("label_lower_bound"), "label_upper": info.get("label_upper_bound")}
    else:
        roles["label"] = info.get("label")
    if "group" in info:
        roles["group"] = np.arange(len(info["group"])).repeat(info["group"])
    elif objective.startswith("rank:") or any(
        str(name).split("@")[0].rstrip("-") in ("ndcg", "map", "pre") for name in metrics
    ):
        # XGBoost ranks rows without groups as one group.
        roles["group"] = np.zeros(matrix.num_row(), int)
    return {role: values for role, values in roles.items() if values is not None}


def has_labels(roles: Mapping[str, Any]) -> bool:
    return "label" in roles or {"label_lower", "label_upper"} <= roles.keys()


class Scorer:
    """A model whose every round counts, and which takes base margins or leaves them, as each call chooses."""

    def __init__(self, model: Model, first_rows: DMatrix | None = None) -> None:
        """`first_rows` are those that the model's first rounds have just been trained on."""
        kept = {key: text for key, text in model._facts["attributes"].items() if key == _codes.ATTRIBUTE}
        self.attributes = _codes.attribute_for(model, first_rows) if first_rows else kept
        self.model = with_header(model, attributes=self.attributes)
        self.names = model.feature_names
        self.outputs = int(model._facts["outputs"])
        self._variants: dict[bool, Model] = {}

    def taking(self, base_margin: NDArray[Any] | None) -> Model:
        """The model for rows that have these base margins, or none."""
        if base_margin is not None and base_margin.size != len(base_margin) * self.outputs:
            raise XGBoostError(f"`base_margin` has the shape {base_margin.shape}; give {self.outputs} for each row")
        is_given = base_margin is not None
        if is_given not in self._variants:
            # The columns need names that no feature has.
            prefix = "base_margin"
            while any(name.startswith(prefix) for name in self.names):
                prefix = f"_{prefix}"
            columns = self.model._facts["base_margin"] or [f"{prefix}_{output}" for output in range(self.outputs)]
            self._variants[is_given] = with_header(self.model, base_margin=columns if is_given else [])
        return self._variants[is_given]

    @cached
    def _recoding(self) -> Recoding:
        return _codes.recoding_of(self.model)

    def rows(self, features: Features) -> Any:
        """The rows as the model takes them."""
        count = features.shape[1]
        if count != len(self.names) and not (is_sparse(features) and count < len(self.names)):
            raise XGBoostError(
                f"Feature shape mismatch: the model has {len(self.names)} features, and the data {count}"
            )
        return features.for_engine(self.names, self._recoding)

    def predict(
        self, features: Features, base_margin: Any, kind: Kind, rounds: tuple[int, int], params: Mapping[str, Any]
    ) -> NDArray[np.float32]:
        rows, options = self.rows(features), self._resources(params)
        if (
            isinstance(features, Dense)
            and not any(self._recoding.values())
            and len(features.values) <= FEW_ROWS
            and not (features.categories and self._recoding)
        ):
            # A small array is scored on this thread, and needs neither threads nor a budget.
            rows, options = features.values, {"device": options["device"]}
        scores = self.taking(base_margin).predict(rows, kind, rounds=rounds, base_margin=base_margin, **options)
        return scores.astype(np.float32, copy=False)

    def evaluate(self, matrix: DMatrix, params: Mapping[str, Any]) -> dict[str, float]:
        """The metrics that `params` ask for, or else the default one."""
        metrics = params.get("eval_metric", ())
        roles = roles_of(matrix, self.model.objective, metrics)
        if not has_labels(roles):
            raise XGBoostError("a matrix to evaluate on has no rows or no labels; give it some, or leave it out")
        if "label" not in roles:
            roles["label"] = np.column_stack([roles.pop("label_lower"), roles.pop("label_upper")])
        roles.setdefault("weight", np.ones(matrix.num_row(), np.float32))
        model, spill_dir = self.taking(roles.get("base_margin")), _parameters.resources(params)["spill_dir"]
        rows = self.rows(matrix._features)
        values = model.evaluate(rows, metrics, **roles, **self._resources(params), spill_dir=spill_dir)
        # XGBoost has no figure for each label or quantile, whose name has a suffix, and adds no coverage.
        unasked = {"coverage"} - set(metrics)
        return {name: value for name, value in values.items() if "_" not in name and name not in unasked}

    @staticmethod
    def _resources(params: Mapping[str, Any]) -> dict[str, Any]:
        resources = _parameters.resources(params)
        device = _parameters.usable_device(params.get("device", "cpu"))
        return {
            "threads": resources["threads"],
            "memory": resources["memory"],
            "device": None if device == "cpu" else device,
        }
