"""Training and cross-validation."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._custom import native_metric, native_objective
from ._data import Data, Role, open_data
from ._errors import UsageError
from ._model import Model, load
from ._options import Training, as_pairs, as_text, checked
from ._report import Reporter

if TYPE_CHECKING:
    from typing_extensions import Unpack

_ROLES = ("label", "weight", "group", "base_margin", "label_lower", "label_upper")


def train(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    **options: Unpack[Training],
) -> Model:
    """Train a model, by default for 100 rounds. `params` are XGBoost's, and `options` the command's flags.

    A role such as `label` or `weight` is a column's name, or an array with a value for each row. Each of `evals` is
    more data, a pair of data and labels, or a dict with `data` and any roles that are arrays.

    >>> model = train({"eta": 0.1}, "examples/flights.parquet", label="late", rounds=5, holdout=0.2, memory="1GiB")
    >>> len(model.metrics["holdout"]["logloss"])
    5
    """
    model, stats = _run(params, data, {**options, "label": label, "rounds": rounds}, only_folds=False)
    assert model is not None
    return Model(model, stats)


def cv(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    **options: Unpack[Training],
) -> dict[str, NDArray[np.float64]]:
    """Each round's metrics over `folds` folds, by default 5. With `early_stopping` they end at the best round.

    >>> sorted(cv({}, "examples/flights.parquet", label="late", rounds=2, folds=3))
    ['test-logloss-mean', 'test-logloss-std', 'train-logloss-mean', 'train-logloss-std']
    """
    for name in ("evals", "checkpoint", "callbacks"):
        if options.get(name):
            raise UsageError(f"`cv` trains no model of its own, and so takes no `{name}`; use `train` with `folds`")
    folds = 5 if options.get("folds") is None else options["folds"]
    _, curves = _run(params, data, {**options, "label": label, "rounds": rounds, "folds": folds}, only_folds=True)
    return {
        f"{curve['set'].replace('holdout', 'test')}-{curve['metric']}-{name}": np.array(curve[key], float)
        for curve in curves
        for name, key in [("mean", "mean"), ("std", "deviation")]
    }


def _run(
    params: Mapping[str, Any] | None, data: Data, arguments: Mapping[str, Any], only_folds: bool
) -> tuple[_native.Model | None, Any]:
    options = checked(arguments, [*Training.__annotations__, "label", "rounds"])
    options["params"] = as_pairs(params)
    options["metrics"] = [native_metric(metric) for metric in options.get("metrics", ())]
    if "objective" in options:
        options["objective"] = native_objective(options["objective"])
    if "positive" in options:
        options["positive"] = as_text(options["positive"])
    features = None
    if "init" in options:
        init = options["init"] if isinstance(options["init"], Model) else load(options["init"])
        options["init"], features = init._native, init.feature_names if init.has_feature_names else None
    source, names = open_data(data, {role: options.pop(role, None) for role in _ROLES}, features=features)
    evals = options.get("evals", [])
    options["evals"] = [_evaluation_set(own, names, features) for own in (evals if type(evals) is list else [evals])]
    options |= _roles(names)

    callbacks = options.get("callbacks", ())
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("`callbacks` must be a list of functions that take an `arrowwood.Round`, not of XGBoost's")
    is_silent = ("verbosity", "0") in options["params"]
    with Reporter(options.get("verbose", False if is_silent else None), callbacks) as reporter:
        model, report = _native.train(source, options | {"reporter": reporter}, only_folds)
    return model, json.loads(report)


def _roles(names: Mapping[str, list[str]]) -> dict[str, Any]:
    roles: dict[str, Any] = {}
    for role, own in names.items():
        if role not in ("label", "base_margin") and len(own) != 1:
            raise UsageError(f"`{role}` has {len(own)} columns; give one name, or one NumPy array")
        roles[role] = own if role in ("label", "base_margin") else own[0]
    if ("label_lower" in roles) != ("label_upper" in roles):
        raise UsageError("only one of `label_lower` and `label_upper` is given; give both")
    return roles | ({"bounds": (roles["label_lower"], roles["label_upper"])} if "label_lower" in roles else {})


def _evaluation_set(given: Any, names: Mapping[str, list[str]], features: Sequence[str] | None) -> _native.Source:
    if isinstance(given, tuple) and len(given) == 2:
        given = {"data": given[0], "label": given[1]}
    roles = dict(given) if isinstance(given, dict) and "data" in given and given.keys() <= {"data", *_ROLES} else {}
    source, own = open_data(roles.pop("data", given), roles, called=names, features=features)
    for role in own:
        if own[role] != names.get(role):
            raise UsageError(f"one of `evals` has the `{role}` {own[role]}, and training does not; make them agree")
    return source
