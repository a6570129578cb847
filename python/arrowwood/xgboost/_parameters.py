"""A booster's parameters: XGBoost's lenient rules for setting them, and what the engine gets of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .. import _native
from .._errors import DeviceError
from .._model import Model
from .._observer import warn
from .._options import as_pairs, listed
from .._training import train
from ._calls import XGBoostError
from ._matrix import DMatrix
from .config import get_config

_TABLE = _native.parameters()
OWN_NAMES = {alias: name for name, aliases, _, _ in _TABLE for alias in (name, *aliases)}
"""The name of each parameter, by that name and by each alias."""
DEFAULTS = {name: default for name, _, default, _ in _TABLE}
FIXED_BY_PAGES = {name for name, _, _, is_fixed in _TABLE if is_fixed}

OPTIONS = ("memory", "spill_dir")
"""The job options that may be given among the parameters, since XGBoost's calls have no other place for them."""


def updated(params: Mapping[str, Any], changes: Mapping[str, Any] | Iterable[tuple[str, Any]] | None) -> dict[str, Any]:
    """Return `params` with `changes`, under their own names.

    As in XGBoost, metrics add up, a parameter's own name overrules an alias, and otherwise the last value counts.
    """
    pairs = [
        pair for pair in (changes.items() if isinstance(changes, Mapping) else changes or ()) if pair[1] is not None
    ]
    result, given = dict(params), dict(pairs)
    for name, value in pairs:
        own_name = OWN_NAMES.get(name, name)
        if name == "eval_metric":
            result[name] = list(dict.fromkeys([*result.get(name, ()), *listed(value)]))
        elif own_name == name or own_name not in given:
            result[own_name] = value
        elif given[own_name] != value:
            warn(f"`{name}` is not used, since `{own_name}` is given too; keep one")
    return result


def has_built_in_metrics(params: Mapping[str, Any]) -> bool:
    return bool(params.get("eval_metric")) or not is_on(params.get("disable_default_eval_metric"))


def objective_of(params: Mapping[str, Any], model: Model | None) -> Any:
    """The objective, which XGBoost does not choose by the labels."""
    by_classes = "multi:softmax" if float(params.get("num_class", 0)) > 1 else "reg:squarederror"
    return params.get("objective", model.objective if model else by_classes)


def is_on(value: Any) -> bool:
    return str(value).lower() in ("1", "true")


def resources(params: Mapping[str, Any]) -> dict[str, Any]:
    """The threads, the budget and the folders that the parameters or else the global settings give."""
    settings = get_config() | dict(params)
    threads = int(settings["nthread"])
    return {"threads": threads if threads > 0 else None} | {name: settings[name] for name in OPTIONS}


@functools.cache
def usable_device(device: str) -> str:
    """The `device`, or as in XGBoost the CPU if the machine has no such card. The model is the same on both."""
    try:
        if device != "cpu":
            train({"device": device}, {"x": [0, 1], "y": [0, 1]}, label="y", rounds=0, verbose=False)
    except DeviceError as error:
        warn(f"the CPU is used in place of `{device}`: {error}")
        return "cpu"
    return device


def for_engine(params: Mapping[str, Any], dtrain: DMatrix, model: Model | None, warned: set[str]) -> dict[str, Any]:
    """The parameters of a job on `dtrain` that continues `model`.

    The engine refuses a parameter that it would not use, and XGBoost only warns. So each such parameter is left out,
    with a warning unless it is among those `warned` of already.
    """
    given = {name: value for name, value in params.items() if name in OWN_NAMES and name != "nthread"}
    given["objective"] = objective_of(params, model)
    if dtrain._max_bin is not None and int(given.setdefault("max_bin", dtrain._max_bin)) != dtrain._max_bin:
        raise XGBoostError(f"`max_bin` is {given['max_bin']}, and the matrix has {dtrain._max_bin}; make them agree")
    for name, value in [
        ("feature_weights", dtrain._info.get("feature_weights")),
        ("cache_host_ratio", dtrain._cache_host_ratio),
    ]:
        if value is not None:
            given[name] = value
    if "device" in given:
        given["device"] = usable_device(given["device"])
    given |= _by_position(given, dtrain._feature_names or ())

    unused = params.keys() - {*OWN_NAMES, *OPTIONS, "validate_parameters", "num_target"}
    # A booster has no first round to count a list of rates from, so it takes a `LearningRateScheduler` instead.
    unused |= params.keys() & {"learning_rates"}
    if given.get("updater") == "refresh" and given.get("process_type") != "update":
        unused.add("updater")
    unused |= set(_native.ineffective_parameters(as_pairs(given)))
    is_quiet = int((get_config() | dict(params))["verbosity"]) == 0 or not is_on(params.get("validate_parameters", 1))
    if (new := sorted(unused - warned)) and not is_quiet:
        warn(f"these parameters are not used: {', '.join(f'`{name}`' for name in new)}; correct them or leave them out")
    warned |= unused
    return {name: value for name, value in given.items() if name not in unused}


def _by_position(params: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The constraints that name features, with positions in their place, since the engine may know other names."""
    positions = {name: index for index, name in enumerate(names)}

    def position(feature: Any) -> Any:
        if isinstance(feature, str) and feature not in positions:
            raise XGBoostError(f"a constraint names {feature!r}, which is not among the training data's feature names")
        return positions.get(feature, feature)

    converted: dict[str, Any] = {}
    if isinstance(directions := params.get("monotone_constraints"), Mapping):
        by_position = {position(name): direction for name, direction in directions.items()}
        converted["monotone_constraints"] = [by_position.get(index, 0) for index in range(len(names))]
    if not isinstance(groups := params.get("interaction_constraints", ""), str):
        converted["interaction_constraints"] = [list(map(position, group)) for group in groups]
    return converted
