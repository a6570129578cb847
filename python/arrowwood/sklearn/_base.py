"""What the estimators share: training, scoring, reporting and model files."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from .._batch import Kind
from .._columns import as_array, is_instance
from .._custom import Floats, Objective, Rows, derivatives
from .._data import Path, in_order_of, role_names
from .._errors import DataError, UsageError
from .._layout import default_names
from .._model import Measure, Model, from_xgboost, load
from .._options import Scoring
from .._training import train
from ._arguments import Arguments
from ._columns import ColumnMatching
from ._inputs import importance_by_column, is_frame, refuse_masked, renamed, with_names, without_nullable_type
from ._saved import InitialModel, arguments_of, classes_of, columns_of, with_columns

if TYPE_CHECKING:
    from typing_extensions import Self


class Estimator(ColumnMatching):
    """The base of the three estimators."""

    _earlier_rounds: int
    """The number of rounds in the model that the last `fit` continued."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _encode_labels(self, y: Any, initial: InitialModel | None, *, reset: bool) -> Any:
        """Convert `y` to the labels that training takes. `reset` is true for the training set."""
        y = check_array(y, ensure_2d=False, dtype=np.float64, estimator=self, input_name="y")
        return y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y

    def _default_params(self) -> dict[str, Any]:
        """The parameters that this kind of estimator trains with unless the user gives others."""
        return {}

    def _labelled_rows(
        self, X: Any, y: Any, roles: dict[str, Any], initial: InitialModel | None = None, *, reset: bool = False
    ) -> dict[str, Any]:
        """Check one set of rows, and return it as `data` and roles for `train`. `X` has been through `_validate_X`."""
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        label = self._encode_labels(without_nullable_type(refuse_masked("y", y)), initial, reset=reset)
        # The labels keep their names, so that the model records them and a continued fit can match several by name.
        if is_instance(y, "pandas", "Series") and label.ndim == 1 and y.name not in self._names():
            label = type(y)(label, name=y.name)
        elif is_instance(y, "pandas", "DataFrame") and label.ndim == 2 and y.columns.is_unique:
            has_unique_names = set(y.columns).isdisjoint(self._names())
            label = type(y)(label, columns=y.columns) if has_unique_names else label
        roles = {role: refuse_masked(role, values) for role, values in roles.items() if values is not None}
        if "weight" in roles:
            roles["weight"] = _checked_weights(roles["weight"], len(label))
        check_consistent_length(X, label, *roles.values())
        return {"data": X, "label": label} | {role: np.asarray(values) for role, values in roles.items()}

    def _fit(
        self, X: Any, y: Any, roles: dict[str, Any], evals: list[Any], verbose: Any, init: Any, feature_weights: Any
    ) -> Self:
        """Train and keep a model. Each of `evals` is a triple like `(X, y, roles)`."""
        initial = _initial_model(init)
        # A fit that fails must not leave the previous fit's trees beside this fit's classes.
        self.__dict__.pop("model_", None)
        X = self._validate_X(X, reset=True)
        self._record_columns(X, initial.columns if initial else ())
        names = self._names()
        sets = [self._labelled_rows(renamed(X, names) if is_frame(X) else X, y, roles, initial, reset=True)]
        for eval_X, eval_y, eval_roles in evals:
            eval_y = in_order_of(role_names("label", y), "label", eval_y)
            sets.append(self._labelled_rows(self._validate_X(eval_X), eval_y, eval_roles, initial))
        # `train` needs weights for all the sets or for none.
        if any("weight" in rows for rows in sets):
            for rows in sets:
                rows.setdefault("weight", np.ones(len(rows["label"])))
        # A matrix takes its names from the training frame, or from the model that is being continued.
        has_names = names != default_names(self.n_features_in_)
        for rows in sets:
            if has_names and isinstance(rows["data"], np.ndarray):
                rows["data"] = dict(zip(names, rows["data"].T, strict=True))

        params = self._given_params() if initial else self._default_params() | self.get_xgb_params()
        if feature_weights is not None:
            params["feature_weights"] = feature_weights
        model = train(
            with_names(params, names) if has_names or is_frame(X) else params,
            **sets[0],
            rounds=self.n_estimators,
            auto=self.auto,
            evals=sets[1:],
            categorical=self._categorical(names),
            ordered=self.ordered,
            early_stopping=self.early_stopping_rounds or None,
            init=initial.model if initial else None,
            missing=None if self.missing is None or np.isnan(self.missing) else self.missing,
            objective=self._weighted_objective() if callable(self.objective) else None,
            metrics=[metric for metric in self._metrics() if not isinstance(metric, str)],
            callbacks=self.callbacks,
            memory=self.memory,
            spill_dir=self.spill_dir,
            verbose=None if verbose is None else bool(verbose),
        )
        self._earlier_rounds = 0
        if initial is not None and self.process_type != "update":
            self._earlier_rounds = initial.model.best_rounds or initial.model.rounds
        self.model_ = self._annotated(model)
        return self

    def _given_params(self) -> dict[str, Any]:
        """The parameters that the user has set. A continued fit takes the others from its model."""
        params = Arguments.get_xgb_params(self)
        loaded = getattr(self, "_loaded_arguments", {})
        return {name: value for name, value in params.items() if name not in loaded or loaded[name] is not value}

    def _annotated(self, model: Model) -> Model:
        """The model, with anything else that it must record to score as this estimator does."""
        return model

    def _weighted_objective(self) -> Objective:
        """Adapt a custom objective of XGBoost's form, `f(y, margins)`. It is weighted here unless it takes weights."""
        function = cast(Any, self.objective)
        takes_weights = "sample_weight" in inspect.signature(function).parameters

        def weighted(margins: Floats, rows: Rows) -> tuple[ArrayLike, ArrayLike]:
            if takes_weights:
                return function(rows.labels, margins, sample_weight=rows.weights)  # type: ignore[no-any-return]
            weights = rows.weights.reshape(-1, *[1] * (margins.ndim - 1))
            gradients, hessians = derivatives(function(rows.labels, margins), margins.shape)
            return gradients * weights, hessians * weights

        return weighted

    def _predict(
        self, X: Any, kind: Kind, rounds: tuple[int, int] | None, base_margin: Any = None, by_name: bool = True
    ) -> NDArray[Any]:
        """Score `X`. Unless `by_name` is true, a frame's columns are taken by position."""
        check_is_fitted(self)
        if not by_name and is_frame(X) and X.shape[1] == self.n_features_in_:
            X = renamed(X, self._names())
        return self._fitted().predict(
            self._model_columns(self._validate_X(X)),
            kind,
            # As in XGBoost, (0, 0) is the default range.
            rounds=rounds if rounds and any(rounds) else None,
            base_margin=None if base_margin is None else as_array(base_margin),
            **self._resources(),
        )

    def _resources(self) -> Scoring:
        """The threads, memory and device that scoring may use."""
        return Scoring(
            threads=self._threads(), memory=self.memory, device=self.device, device_memory=self.device_memory
        )

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> NDArray[Any]:
        """Return the leaf that each row reaches in each tree."""
        return self._predict(X, "leaf", iteration_range)

    def _fitted(self) -> Model:
        """The fitted model. Raises scikit-learn's `NotFittedError` if there is none."""
        check_is_fitted(self)
        # `missing` may have been set after the fit, or given to an estimator that loaded XGBoost's file.
        self.model_ = self.model_._with_missing(self.missing)
        return self.model_

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """The importance of each column of `X`, by `importance_type` or else by gain, scaled to sum to 1."""
        by_feature = self._fitted().importance(cast(Measure, self.importance_type or "gain"))
        values = importance_by_column(by_feature, self._names())
        return np.asarray(values / (values.sum() or 1))

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """The base score of each output."""
        return np.array(self._fitted()._facts["base_score"])

    @property
    def best_iteration(self) -> int:
        """The round with the best score, counted from 0. Only early stopping sets it."""
        return int(self._best("best_iteration"))

    @property
    def best_score(self) -> float:
        """The score of the best round. Only early stopping sets it."""
        return float(self._best("best_score"))

    def _best(self, name: Literal["best_iteration", "best_score"]) -> str:
        attributes = self._fitted()._facts["attributes"]
        if name not in attributes:
            raise AttributeError(f"`{name}` is set only by early stopping")
        return str(attributes[name])

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return each round's metrics from the last `fit`, under `validation_0`, `validation_1` and so on."""
        sets = [curves for set_name, curves in self._fitted().metrics.items() if set_name != "train"]
        # The model's curves start with those of any model that it continues.
        start = getattr(self, "_earlier_rounds", 0)
        return {
            f"validation_{number}": {metric: values[start:] for metric, values in curves.items()}
            for number, curves in enumerate(sets)
        }

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        return self.evals_result()

    def get_num_boosting_rounds(self) -> int:
        """Return `n_estimators`, or else the rounds that `auto` has chosen, or else the default."""
        if self.auto and self.n_estimators is None:
            return self._fitted().rounds
        return 100 if self.n_estimators is None else self.n_estimators

    def get_booster(self) -> Any:
        """Return the trees as an `xgboost.Booster`, for tools that want one. `model_` works without XGBoost."""
        return self._fitted().to_xgboost()

    def save_model(self, fname: Path) -> None:
        """Write a `.json` or `.ubj` model file, which records the columns, the classes and `missing`."""
        with_columns(self._annotated(self._fitted()), self._names()).save(fname)

    def load_model(self, fname: Path) -> None:
        """Load a model file, arrowwood's or XGBoost's. Any argument that is not set takes the model's value."""
        self.model_ = load(fname)
        self._adopt_arguments(arguments_of(self.model_))
        self._restore_columns(columns_of(self.model_))
        self._earlier_rounds = 0


def _initial_model(init: Any) -> InitialModel | None:
    """The model to continue, from any form that `xgb_model` takes."""
    if init is None:
        return None
    if isinstance(init, Estimator):
        model = init._fitted()
        return InitialModel(model, init._names(), getattr(init, "_classes_by_number", classes_of(model)))
    if hasattr(init, "save_raw") or hasattr(init, "get_booster"):
        init = from_xgboost(init)
    model = init if isinstance(init, Model) else load(init)
    return InitialModel(model, columns_of(model), classes_of(model))


def _checked_weights(weights: Any, rows: int) -> Any:
    """Convert `sample_weight`, which may be one number for all the rows, to an array."""
    if np.isscalar(weights):
        weights = np.full(rows, weights)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim != 1 or not weights.any():
        raise DataError("`sample_weight` must have one dimension, and at least one weight that is not zero")
    return weights


def eval_sets(pairs: Any, **roles: Any) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Turn `eval_set` into `(X, y, roles)` triples. Each of `roles` is None, or a list with an entry for each pair."""
    pairs = [] if pairs is None else list(pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UsageError("`eval_set` must be a list of pairs; write it as [(X, y)]")
    given = {role: values for role, values in roles.items() if values is not None}
    for role, values in given.items():
        if len(values) != len(pairs):
            raise UsageError(f"`eval_set` has {len(pairs)} pairs and {len(values)} of `{role}`; give one for each")
    return [(X, y, {role: values[index] for role, values in given.items()}) for index, (X, y) in enumerate(pairs)]
