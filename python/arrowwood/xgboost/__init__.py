"""XGBoost's Python interface on arrowwood's engine. docs/drop-in.md lists every difference.

>>> import arrowwood.xgboost as xgb
>>> rows = xgb.DMatrix([[1.0], [2.0]], label=[0, 8])
>>> xgb.train({"eta": 1, "lambda": 0}, rows, 1).predict(rows).tolist()
[0.0, 8.0]
"""

import importlib.util
import sys
from typing import TYPE_CHECKING

from .._forks import no_fork as _no_fork
from . import callback, config, core, plotting, training
from .config import config_context, get_config, set_config
from .core import Booster, DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix, XGBoostError
from .plotting import plot_importance, plot_tree, to_graphviz
from .training import cv, train

if TYPE_CHECKING:
    from . import sklearn as sklearn
    from .sklearn import XGBClassifier as XGBClassifier
    from .sklearn import XGBModel as XGBModel
    from .sklearn import XGBRanker as XGBRanker
    from .sklearn import XGBRegressor as XGBRegressor
    from .sklearn import XGBRFClassifier as XGBRFClassifier
    from .sklearn import XGBRFRegressor as XGBRFRegressor

__version__ = "3.4.1"
"""The release of XGBoost whose interface this is. Programs compare it to choose their arguments."""

_ESTIMATORS = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]
_HAS_SKLEARN = importlib.util.find_spec("sklearn") is not None

__all__ = [
    "Booster",
    "DMatrix",
    "DataIter",
    "ExtMemQuantileDMatrix",
    "QuantileDMatrix",
    "XGBoostError",
    "config_context",
    "cv",
    "get_config",
    "plot_importance",
    "plot_tree",
    "set_config",
    "to_graphviz",
    "train",
]
if _HAS_SKLEARN:
    __all__ += _ESTIMATORS


def install() -> None:
    """Make `import xgboost` give this module from now on, for libraries that accept only XGBoost's own classes."""
    modules = [callback, config, core, plotting, training, *([_import_lazily("sklearn")] if _HAS_SKLEARN else [])]
    for module in [sys.modules[__name__], *modules]:
        sys.modules[module.__name__.removeprefix("arrowwood.")] = module  # type: ignore[assignment, attr-defined]


def _import_lazily(name: str) -> object:
    if name != "sklearn" and name not in _ESTIMATORS:
        raise AttributeError(f"`{__name__}` has no `{name}`; docs/drop-in.md lists what it lacks")
    # Importing scikit-learn takes longer than many programs train.
    with _no_fork:
        module = importlib.import_module(".sklearn", __name__)
    return module if name == "sklearn" else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "callback", "install"]


if not TYPE_CHECKING:
    __getattr__ = _import_lazily
