"""XGBoost's estimators. They are arrowwood's own, with a `Booster` in place of the model and XGBoost's callbacks."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError

from .._batch import Kind
from .._custom import Rows
from .._data import Path
from .._model import Model
from ..sklearn._arguments import Arguments
from ..sklearn._estimators import Classifier, Ranker, Rounds, _FitsRows, _ranking_roles
from ._booster import Booster, Metric, Objective
from ._calls import XGBoostError, as_keywords, engine_errors, takes_keywords_by_position
from ._inputs import Borrowed, as_numbers
from ._matrix import DMatrix
from ._quantile import QuantileDMatrix
from .training import train

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["XGBClassifier", "XGBModel", "XGBRFClassifier", "XGBRFRegressor", "XGBRanker", "XGBRegressor"]

_FIELDS = [field.name for field in dataclasses.fields(Arguments)]
_NOT_XGBOOSTS = ("auto", "ordered", "memory", "spill_dir", "sample_rows", "cat_smooth", "cat_penalty", "min_cat_rows")
_ARGUMENTS = [name for name in _FIELDS[: _FIELDS.index("eta")] if name not in (*_NOT_XGBOOSTS, "max_categories")]
"""The arguments that XGBoost's estimators name. Any other keyword is a parameter of training."""
_NOT_PARAMETERS = {"n_estimators", "early_stopping_rounds", "callbacks", "missing", "importance_type"}
_NOT_PARAMETERS |= {"feature_types", "feature_weights", "enable_categorical", "objective"}


class XGBModel(_FitsRows):
    """The base of the estimators, which takes XGBoost's arguments, and any parameter as a further keyword."""

    _defaults: ClassVar[Mapping[str, Any]] = {}
    _estimator_type: str
    _Booster: Booster

    def __init__(self, *values: Any, **kwargs: Any) -> None:
        given = as_keywords(list(self._defaults)[:1] or ["max_depth"], values, kwargs)
        defaults = {"missing": np.nan, "enable_categorical": True, **self._defaults}
        for name in _ARGUMENTS:
            setattr(self, name, given.pop(name, defaults.get(name)))
        if given:
            self.kwargs = given

    @classmethod
    def _get_param_names(cls) -> list[str]:
        """XGBoost's arguments, and those that a subclass's constructor adds."""
        subclasses = [base for base in cls.__mro__ if issubclass(base, XGBModel)]
        added = [it for base in subclasses for it in inspect.signature(base.__init__).parameters.values()]
        named = [it.name for it in added if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD) and it.name != "self"]
        return sorted({*_ARGUMENTS, *named})

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(super().get_params(deep)) | dict(getattr(self, "kwargs", {}))

    def set_params(self, **params: Any) -> Self:
        names = self._get_param_names()
        for name, value in params.items():
            if name in names:
                setattr(self, name, value)
            else:
                self.kwargs = getattr(self, "kwargs", {}) | {name: value}
        if self.__sklearn_is_fitted__():
            self._Booster.set_param(self.get_xgb_params())
        return self

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters of training, with None for each that is not set."""
        params = super().get_xgb_params()
        params.pop("feature_weights", None)
        params["n_jobs"] = params.pop("nthread", None)
        params["validate_parameters"] = self.validate_parameters
        if isinstance(self.eval_metric, str):
            params["eval_metric"] = self.eval_metric
        if isinstance(params.get("random_state"), np.integer):
            params["random_state"] = int(params["random_state"])
        unset = dict.fromkeys(name for name in _ARGUMENTS if name not in _NOT_PARAMETERS)
        return unset | params | dict(getattr(self, "kwargs", {}))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The input is checked as a `DMatrix` checks it, and not by scikit-learn's rules.
        tags.no_validation = tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_Booster")

    def get_booster(self) -> Booster:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted; call `fit` or `load_model`")
        return self._Booster

    def _fitted(self) -> Model:
        return self.get_booster()._scorer.model

    @property
    def model_(self) -> Model:  # type: ignore[override]
        """The trees as an `arrowwood.Model`."""
        return self.get_booster().model._with_missing(self.missing)

    @takes_keywords_by_position
    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: bool | int | None = True,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on an array, a table or a sparse matrix."""
        return super().fit(
            X,
            y,
            sample_weight,
            base_margin=base_margin,
            eval_set=eval_set,
            verbose=verbose or False,
            xgb_model=xgb_model,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
            feature_weights=feature_weights,
        )

    def _validate_X(self, X: Any, *, reset: bool = False) -> Any:
        return X

    def _matrix(self, X: Any, y: Any, roles: Mapping[str, Any]) -> DMatrix:
        """Make a matrix of one set of rows, whose `group` has an id for each row."""
        matrix = QuantileDMatrix(
            data=Borrowed(self._validate_X(X)),
            label=y,
            base_margin=roles.get("base_margin"),
            qid=roles.get("group"),
            missing=self.missing,
            nthread=self._threads(),
            feature_types=self.feature_types,
            enable_categorical=bool(self.enable_categorical),
        )
        if (weights := roles.get("weight")) is not None:
            matrix.set_weight(np.full(matrix.num_row(), weights) if np.isscalar(weights) else weights)
        return matrix

    def _learn_labels(self, y: Any) -> None:
        """Note whatever prediction needs to know about the labels of training."""
        if y is None:
            raise XGBoostError("fitting requires y to be passed, but the target y is None; give the labels")

    @engine_errors()
    def _fit(
        self, X: Any, y: Any, roles: dict[str, Any], evals: list[Any], verbose: Any, init: Any, feature_weights: Any
    ) -> Self:
        if feature_weights is not None and self.feature_weights is not None:
            raise XGBoostError("`feature_weights` is given twice. Use the one in the constructor.")
        init = init.get_booster() if hasattr(init, "get_booster") else init
        dtrain = self._matrix(X, y, roles)
        # A fit that fails must not leave the previous fit's trees beside this fit's classes.
        self.__dict__.pop("_Booster", None)
        self._learn_labels(y)
        dtrain.set_info(feature_weights=self.feature_weights if feature_weights is None else feature_weights)

        def matrix_of(eval_X: Any, eval_y: Any, eval_roles: Mapping[str, Any]) -> DMatrix:
            has_same_roles = all(np.array_equal(cast(Any, eval_roles.get(role)), it) for role, it in roles.items())
            return (
                dtrain if eval_X is X and eval_y is y and has_same_roles else self._matrix(eval_X, eval_y, eval_roles)
            )

        self._history: dict[str, Any] = {}
        self._Booster = train(
            self.get_xgb_params(),
            dtrain,
            self.get_num_boosting_rounds(),
            evals=[(matrix_of(*rows), f"validation_{number}") for number, rows in enumerate(evals)],
            obj=self._custom_objective(),
            custom_metric=self._custom_metric(),
            early_stopping_rounds=self.early_stopping_rounds,
            evals_result=self._history,
            verbose_eval=True if verbose is None else verbose,
            xgb_model=init,
            callbacks=cast(Any, self.callbacks),
        )
        return self

    def _custom_objective(self) -> Objective | None:
        if not callable(self.objective):
            return None
        weighted = self._weighted_objective()

        def objective(margins: NDArray[np.float32], matrix: DMatrix) -> Any:
            weights = matrix._row_weights()
            weights = np.ones(len(margins), np.float32) if weights is None else weights.copy()
            groups = matrix.get_group().astype(np.int64)
            return weighted(margins, Rows(labels=matrix.get_label(), weights=weights, groups=groups))

        return objective

    def _custom_metric(self) -> Metric | None:
        """The functions among `eval_metric`, each of the labels and the predictions, as one custom metric."""
        functions = [cast(Callable[..., float], it) for it in self._metrics() if not isinstance(it, str)]
        if not all(map(callable, functions)):
            raise TypeError("each of `eval_metric` must be a name, or a function of the labels and the predictions")

        def metric(scores: NDArray[np.float32], matrix: DMatrix) -> list[tuple[str, float]]:
            return [(getattr(it, "__name__", "custom"), _metric_value(it, scores, matrix)) for it in functions]

        return metric if functions else None

    def get_num_boosting_rounds(self) -> int:
        return 100 if self.n_estimators is None else self.n_estimators

    @engine_errors()
    def _predict(
        self, X: Any, kind: Kind, rounds: Rounds, base_margin: Any = None, by_name: bool = True
    ) -> NDArray[Any]:
        booster = self.get_booster()
        if not (rounds and rounds[1]):
            rounds = (rounds[0] if rounds else 0, int(booster.attr("best_iteration") or -1) + 1)
        if isinstance(X, DMatrix):
            return booster._predict(X._features, X._info.get("base_margin"), kind, rounds, False)
        return booster._predict_data(self._validate_X(X), kind, rounds, self.missing, by_name, base_margin, False)

    @takes_keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[Any]:
        """Score rows with the rounds up to `best_iteration`, or with those of `iteration_range`."""
        return self._predict(X, "margin" if output_margin else "value", iteration_range, base_margin, validate_features)

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return each round's metrics from the last `fit`, under `validation_0`, `validation_1` and so on."""
        return self.evals_result_ if hasattr(self, "evals_result_") else _no_results()

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        if not getattr(self, "_history", None):
            raise AttributeError("`evals_result_` exists only after a `fit` with an `eval_set`")
        return self._history

    def _best(self, name: str) -> str:
        return self.get_booster()._best(name)

    @property
    def n_features_in_(self) -> int:  # type: ignore[override]
        return self.get_booster().num_features()

    @property
    def feature_names_in_(self) -> NDArray[Any]:  # type: ignore[override]
        if (names := self.get_booster().feature_names) is None:
            raise AttributeError("`feature_names_in_` exists only when `X` has names for its features")
        return np.array(names)

    def _names(self) -> list[str]:
        return self._fitted().feature_names

    @property
    def feature_importances_(self) -> NDArray[Any]:
        """The importance of each feature, by `importance_type` or else by gain, scaled to sum to 1."""
        with engine_errors():
            return super().feature_importances_.astype(np.float32)

    @property
    def intercept_(self) -> NDArray[Any]:
        return super().intercept_.astype(np.float32)

    @property
    def coef_(self) -> Any:
        raise AttributeError("`coef_` belongs to `gblinear`, which arrowwood lacks; use `feature_importances_`")

    def save_model(self, fname: Path) -> None:
        """Write the booster's file, with a note of the estimator's kind."""
        booster = self.get_booster().copy()
        booster.set_attr(scikit_learn=json.dumps({"_estimator_type": getattr(self, "_estimator_type", None)}))
        booster.save_model(fname)

    def load_model(self, fname: Any) -> None:
        """Load a model file, and take its objective and the types of its features."""
        booster = Booster(model_file=fname)
        kind = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if kind and kind != getattr(self, "_estimator_type", kind):
            raise TypeError(f"the file holds a {kind}, which a {type(self).__name__} cannot load; use that kind")
        booster.set_attr(scikit_learn=None)
        self._Booster, self._history = booster, {}
        self.objective, self.feature_types = self._fitted().objective, booster.feature_types
        booster.set_param({name: self.get_xgb_params().get(name) for name in ("n_jobs", "nthread", "device", "memory")})


def _no_results() -> Any:
    raise XGBoostError("there are no evaluation results; give `fit` an `eval_set`")


def _metric_value(function: Callable[..., float], scores: NDArray[np.float32], matrix: DMatrix) -> float:
    """Apply a metric of scikit-learn's form. If there are groups, return its weighted mean over those."""
    labels, weights, starts = matrix.get_label(), matrix._row_weights(), matrix.get_uint_info("group_ptr")
    if not len(starts):
        return function(labels, scores) if weights is None else function(labels, scores, sample_weight=weights)
    values = [function(labels[start:end], scores[start:end]) for start, end in itertools.pairwise(starts)]
    return float(np.average(values, weights=None if weights is None else weights[starts[:-1]]))


class XGBRegressor(RegressorMixin, XGBModel):  # type: ignore[misc]
    """Regression. For several outputs, `y` is a matrix with a column for each.

    >>> XGBRegressor(n_estimators=50).fit([[1], [2]], [0, 8]).predict([[2]]).round().tolist()
    [8.0]
    """

    _defaults: ClassVar[Mapping[str, Any]] = {"objective": "reg:squarederror"}
    _estimator_type = "regressor"

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class XGBClassifier(Classifier, XGBModel):
    """Classification into the classes 0, 1 and so on. For several labels, `y` is a matrix of 0 and 1."""

    _defaults: ClassVar[Mapping[str, Any]] = {"objective": "binary:logistic"}
    _estimator_type = "classifier"

    def _learn_labels(self, y: Any) -> None:
        labels = as_numbers(np.nan if y is None else y, "y")
        found = np.unique(labels)
        if not np.array_equal(found, np.arange(len(found))):
            raise XGBoostError(
                f"Invalid classes in `y`: {found[:10].tolist()} are not 0, 1 and so on; number them, "
                "or use `arrowwood.Classifier`, which takes any values"
            )
        self._label_type = np.dtype(float) if labels.ndim == 2 else None
        given = int(getattr(self, "kwargs", {}).get("num_class") or 0)
        self._set_classes(np.arange(labels.shape[1] if labels.ndim == 2 else max(2, len(found), given)))

    def load_model(self, fname: Any) -> None:
        super().load_model(fname)
        self._label_type = None if self._label_type is None else np.dtype(float)

    def get_xgb_params(self) -> dict[str, Any]:
        params = super().get_xgb_params()
        # As in XGBoost, more than two classes overrule any objective that is not for them.
        is_multiclass = getattr(self, "_label_type", 0) is None and self.n_classes_ > 2
        if is_multiclass and not params["objective"].startswith("multi:"):
            params |= {"objective": "multi:softprob", "num_class": self.n_classes_}
        return params

    @takes_keywords_by_position
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[Any]:
        """Return the likeliest class of each row."""
        if output_margin:
            return self._predict(X, "margin", iteration_range, base_margin, validate_features)
        # A subclass may have replaced `predict_proba`, which does not change the classes in XGBoost.
        return self._likeliest(XGBClassifier.predict_proba(self, X, validate_features, base_margin, iteration_range))

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    @n_classes_.setter
    def n_classes_(self, count: int) -> None:
        """Programs set this when they give a classifier a booster of their own."""
        self._set_classes(np.arange(count))
        self._label_type = None

    def predict_proba(
        self, X: Any, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> NDArray[Any]:
        """Return each row's probability of each class."""
        options = {"validate_features": validate_features, "base_margin": base_margin}
        if self._fitted().objective in ("multi:softmax", "binary:logitraw"):
            return super().predict_proba(X, iteration_range=iteration_range, **options).astype(np.float32)
        # These are the booster's own predictions, to the last bit.
        scores = XGBModel.predict(self, X, iteration_range=iteration_range, **options)
        scores = np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores
        return scores[:, self._class_order]


class XGBRanker(Ranker, XGBModel):
    """Ranking. Groups are given as `qid`, as sizes in `group`, or as a column called `qid`."""

    _defaults: ClassVar[Mapping[str, Any]] = {"objective": "rank:ndcg"}
    _estimator_type = "ranker"

    fit = takes_keywords_by_position(Ranker.fit)
    predict = XGBModel.predict

    @engine_errors()
    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """Return the last of `eval_metric`, or else the objective's own metric."""
        matrix = self._matrix(X, y, _ranking_roles(X, group=group, qid=qid))
        booster = self.get_booster()
        best = booster.attr("best_iteration")
        booster = booster if best is None else booster[: int(best) + 1]
        return booster._measure([(matrix, "score")], self._custom_metric(), callable(self.objective))[-1][2]


class _Forest(XGBModel):
    """Grows all its trees in one round, each on a sample of the rows and features."""

    _forest_defaults: ClassVar = {"learning_rate": 1.0, "subsample": 0.8, "colsample_bynode": 0.8, "reg_lambda": 1e-5}

    def get_xgb_params(self) -> dict[str, Any]:
        return super().get_xgb_params() | {"num_parallel_tree": super().get_num_boosting_rounds()}

    def get_num_boosting_rounds(self) -> int:
        if self.early_stopping_rounds is not None or self.callbacks is not None:
            raise NotImplementedError("a forest has one round; leave out `early_stopping_rounds` and `callbacks`")
        return 1


class XGBRFRegressor(XGBRegressor, _Forest):
    """A random forest for regression."""

    _defaults: ClassVar[Mapping[str, Any]] = {**_Forest._forest_defaults, **XGBRegressor._defaults}


class XGBRFClassifier(XGBClassifier, _Forest):
    """A random forest for classification."""

    _defaults: ClassVar[Mapping[str, Any]] = {**_Forest._forest_defaults, **XGBClassifier._defaults}
