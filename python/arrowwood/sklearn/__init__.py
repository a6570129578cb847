"""Estimators for scikit-learn, with the constructor arguments of XGBoost's.

>>> from sklearn.datasets import load_iris
>>> X, y = load_iris(return_X_y=True)
>>> Classifier(n_estimators=5, max_depth=3).fit(X, y).score(X, y) > 0.9
True
"""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ImportError("arrowwood's estimators need scikit-learn; run `pip install scikit-learn`")

from ._estimators import Classifier, Ranker, Regressor

__all__ = ["Classifier", "Ranker", "Regressor"]
