"""The codes of categories. XGBoost takes a plain number for a position among the training frame's categories.

The engine matches categories by name, and a model lists only those that training saw, sorted. So where the frame's own
lists differ, the model keeps them in an attribute.
"""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from .._model import Model
from ._features import Recoding
from ._matrix import DMatrix

ATTRIBUTE = "arrowwood_codes"
_MAX_OWN_CODE = (1 << 20) - 1
"""A model of arrowwood's takes a whole number up to this as its own code."""


def recoding_of(model: Model) -> Recoding:
    """For each categorical feature, the category of each code.

    The list is empty if each category is its own code, and None if training had only codes.
    """
    is_ours = bool(model._facts["labels"])
    recoding: dict[int, Any] = {}
    for index, names in enumerate(model._native.categories()):
        if names:
            are_codes = is_ours and all(re.fullmatch(r"0|[1-9]\d*", it) and int(it) <= _MAX_OWN_CODE for it in names)
            recoding[index] = [] if are_codes else names
    recorded = json.loads(model._facts["attributes"].get(ATTRIBUTE, "{}"))
    return recoding | {int(index): names for index, names in recorded.items()}


def attribute_for(model: Model, dtrain: DMatrix) -> dict[str, str]:
    """The attribute that a model which `dtrain` has begun needs, if it needs one."""
    recorded = {}
    for index, implied in recoding_of(model).items():
        categories = dtrain._features.categories.get(index)
        names = None if categories is None else np.asarray(categories, object).tolist()
        if names != (implied or list(range(len(names or ())))):
            recorded[index] = names
    return {ATTRIBUTE: json.dumps(recorded, default=str)} if recorded else {}
