"""A booster's parameters in the layout of XGBoost's `save_config`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from .._model import Model, parse_parameter
from .._options import as_text
from ._parameters import DEFAULTS, OWN_NAMES, is_on, objective_of

_SECTIONS = {
    "generic_param": "device n_jobs nthread random_state seed",
    "learner_train_param": "booster disable_default_eval_metric multi_strategy objective",
    "gradient_booster.gbtree_model_param": "num_parallel_tree",
    "gradient_booster.gbtree_train_param": "process_type tree_method",
    "gradient_booster.dart_train_param": "normalize_type one_drop rate_drop sample_type skip_drop",
    "gradient_booster.tree_train_param": """alpha colsample_bylevel colsample_bynode colsample_bytree eta gamma
        grow_policy interaction_constraints lambda learning_rate max_bin max_cat_threshold max_cat_to_onehot
        max_delta_step max_depth max_leaves min_child_weight min_split_loss monotone_constraints refresh_leaf reg_alpha
        reg_lambda sampling_method sparse_threshold subsample""",
}
"""The parameters in each section of the learner."""
_OWN_SECTION = "arrowwood_param"
"""The section for the given parameters that XGBoost's layout has no place for."""
_PLACED = {OWN_NAMES[name] for names in _SECTIONS.values() for name in names.split()}
_UNSET = {"tree_method": "auto", "max_delta_step": "0", "monotone_constraints": "()", "interaction_constraints": ""}
"""The defaults that XGBoost spells otherwise."""


def write(params: Mapping[str, Any], model: Model | None) -> dict[str, Any]:
    """The configuration of a booster that has these parameters and this model."""
    values = DEFAULTS | _UNSET | (model.parameters if model else {}) | dict(params)
    values["objective"] = objective_of(params, model)
    learner: dict[str, Any] = {"gradient_booster": {"name": "gbtree"}}
    for path, names in _SECTIONS.items():
        parent, _, section = path.rpartition(".")
        learner.get(parent, learner)[section] = {name: _text(values[OWN_NAMES[name]]) for name in names.split()}
    learner["metrics"] = [{"name": name} for name in params.get("eval_metric", ())]
    learner[_OWN_SECTION] = {name: as_text(params[name]) for name in params.keys() & DEFAULTS.keys() - _PLACED}
    learner["objective"] = {"name": values["objective"]}
    if model:
        # A model without trees is a small file that has these two sections.
        stored = json.loads(model.slice(()).to_bytes("json"))["learner"]
        learner["objective"] = stored["objective"]
        base_score = json.dumps(model._facts["base_score"])
        learner["learner_model_param"] = stored["learner_model_param"] | {"base_score": base_score}
        learner["gradient_booster"]["gbtree_model_param"]["num_trees"] = str(model._facts["trees"])
    return {"learner": learner, "version": [3, 4, 1]}


def _text(value: Any) -> str:
    text = as_text(value)
    return {"true": "1", "false": "0"}.get(text, text)


def read(configuration: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the parameters of a configuration that are not at their defaults."""
    learner = dict(configuration["learner"])
    yield "eval_metric", [metric["name"] for metric in learner.get("metrics", ())] or None
    # The intercept there may have been fitted, and so is not a parameter.
    classes = int(learner.pop("learner_model_param", {}).get("num_class", 0))
    yield "num_class", classes or None
    yield from learner.pop(_OWN_SECTION, {}).items()
    for name, text in _entries(learner):
        # XGBoost lists the updater that its tree method stands for.
        is_implied = name == "updater" and text.startswith("grow_")
        if name in OWN_NAMES and not is_implied and not _is_default(OWN_NAMES[name], text):
            yield name, parse_parameter(text) if text.startswith("{") or name == "interaction_constraints" else text


def _entries(section: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _entries(value)
        elif isinstance(value, str):
            yield name, value


def _is_default(name: str, text: str) -> bool:
    default = _UNSET.get(name, DEFAULTS[name])
    if default in ("true", "false"):
        return is_on(text) == is_on(default)
    # XGBoost writes the largest count for a number of pairs that is not set.
    return text in (default, "4294967295") or parse_parameter(text) == parse_parameter(default)
