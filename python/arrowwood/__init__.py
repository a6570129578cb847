"""Gradient-boosted trees on Apache Arrow and external memory.

>>> import arrowwood
>>> model = arrowwood.train({"max_depth": 4}, "examples/flights.parquet", label="late", rounds=10)
>>> model.predict("examples/flights.parquet").shape
(40919,)
"""

import importlib.util
from typing import TYPE_CHECKING

from ._errors import (
    ArrowwoodWarning,
    BudgetError,
    CallbackError,
    CheckpointError,
    DataError,
    DeviceError,
    Error,
    FileError,
    InternalError,
    ModelError,
    UsageError,
    WorkerError,
)
from ._forks import no_fork as _no_fork
from ._native import VERSION as _VERSION

if TYPE_CHECKING:
    from . import dask as dask
    from . import mpi as mpi
    from . import sklearn as sklearn
    from . import xgboost as xgboost
    from ._batch import Batch, BatchStream
    from ._collective import Collective
    from ._custom import Metric, Rows
    from ._dataset import Dataset, describe
    from ._engines import register
    from ._model import Model, from_xgboost, load
    from ._observer import Round
    from ._report import Report
    from ._result_table import ResultTable
    from ._stepper import Stepper
    from ._training import BinnedTable, cv, train
    from ._tuning import Tuning, tune
    from .sklearn import Classifier as Classifier
    from .sklearn import Ranker as Ranker
    from .sklearn import Regressor as Regressor

__version__ = _VERSION
__all__ = [
    "ArrowwoodWarning",
    "Batch",
    "BatchStream",
    "BinnedTable",
    "BudgetError",
    "CallbackError",
    "CheckpointError",
    "Collective",
    "DataError",
    "Dataset",
    "DeviceError",
    "Error",
    "FileError",
    "InternalError",
    "Metric",
    "Model",
    "ModelError",
    "Report",
    "ResultTable",
    "Round",
    "Rows",
    "Stepper",
    "Tuning",
    "UsageError",
    "WorkerError",
    "cv",
    "describe",
    "from_xgboost",
    "load",
    "register",
    "train",
    "tune",
]

# The names that are imported on first use, by the module that defines them. The command needs none of them, and
# scikit-learn, Dask and MPI may not be installed.
_LAZY_NAMES = {
    "_batch": ["Batch", "BatchStream"],
    "_collective": ["Collective"],
    "_custom": ["Metric", "Rows"],
    "_dataset": ["Dataset", "describe"],
    "_engines": ["register"],
    "_model": ["Model", "from_xgboost", "load"],
    "_observer": ["Round"],
    "_report": ["Report"],
    "_result_table": ["ResultTable"],
    "_stepper": ["Stepper"],
    "_training": ["BinnedTable", "cv", "train"],
    "_tuning": ["Tuning", "tune"],
    "sklearn": ["Classifier", "Ranker", "Regressor"],
}


def _import_lazily(name: str) -> object:
    if name in ("dask", "mpi", "sklearn", "xgboost"):
        return _import(name)
    for module, names in _LAZY_NAMES.items():
        if name in names:
            found = globals()[name] = getattr(_import(module), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _import(module: str) -> object:
    with _no_fork:
        return importlib.import_module(f".{module}", __name__)


def __dir__() -> list[str]:
    # Tools such as `help` fetch every listed name, so the estimators are listed only if scikit-learn is installed.
    return [*__all__, *(_LAZY_NAMES["sklearn"] if importlib.util.find_spec("sklearn") else [])]


# A type checker that saw a module's `__getattr__` would accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_lazily
