"""The names that programs import from `xgboost.core`."""

from ._booster import Booster
from ._calls import XGBoostError
from ._matrix import DMatrix
from ._quantile import DataIter, ExtMemQuantileDMatrix, QuantileDMatrix

__all__ = ["Booster", "DMatrix", "DataIter", "ExtMemQuantileDMatrix", "QuantileDMatrix", "XGBoostError"]
