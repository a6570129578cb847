"""What the estimators share: checking the input, training, scoring and files."""

from __future__ import annotations

import inspect
import json
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from .._columns import is_instance
from .._custom import Floats, Objective, Rows, derivatives
from .._data import Path, is_sparse
from .._errors import DataError, UsageError
from .._model import Kind, Measure, Model, from_xgboost, load
from .._options import Scoring, listed
from .._training import train
from ._arguments import Arguments

if TYPE_CHECKING:
    from typing_extensions import Self

ATTRIBUTE = "arrowwood_classes"


def _is_frame(X: Any) -> bool:
    return (
        is_instance(X, "pandas", "DataFrame")
        or is_instance(X, "polars", "DataFrame")
        or is_instance(X, "pyarrow", "Table")
    )


class Estimator(Arguments):
    model_: Model
    n_features_in_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _features(self, X: Any, *, reset: bool = False) -> Any:
        """A frame keeps its text and categories. Anything else must be numbers."""
        if not _is_frame(X):
            X = check_array(X, accept_sparse="csr", ensure_all_finite=False, estimator=self, input_name="X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        if _is_frame(X) and not (reset and hasattr(self, "feature_names_in_")):
            X = _renamed(X, self._names())
        if self.missing is None or np.isnan(self.missing):
            return X
        if is_sparse(X):
            return type(X)((np.where(X.data == self.missing, np.nan, X.data), X.indices, X.indptr), X.shape)
        if is_instance(X, "pandas", "DataFrame"):
            return X.mask(self.missing == X)
        if _is_frame(X):
            raise UsageError("`missing` applies to pandas and NumPy; write missing values as null")
        return np.where(self.missing == X, np.nan, X)

    def _names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"f{index}" for index in range(self.n_features_in_)]))

    def _labels(self, y: Any, *, reset: bool) -> Any:
        """As training takes them."""
        y = check_array(y, ensure_2d=False, dtype=np.float64, estimator=self, input_name="y")
        return y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y

    def _defaults(self) -> dict[str, Any]:
        return {}

    def _set(self, X: Any, y: Any, roles: dict[str, Any], *, reset: bool = False) -> dict[str, Any]:
        """Rows with their roles, as arrays."""
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        X, label = self._features(X, reset=reset), self._labels(_plain(y), reset=reset)
        if is_instance(y, "pandas", "Series") and label.ndim == 1 and y.name not in self._names():
            label = type(y)(label, name=y.name)
        roles = {role: values for role, values in roles.items() if values is not None}
        if "weight" in roles:
            roles["weight"] = np.full(len(label), roles["weight"]) if np.isscalar(roles["weight"]) else roles["weight"]
            roles["weight"] = check_array(
                roles["weight"], ensure_2d=False, dtype=np.float64, input_name="sample_weight"
            )
            if roles["weight"].ndim != 1 or not roles["weight"].any():
                raise DataError("`sample_weight` must have one dimension, and at least one weight that is not zero")
        check_consistent_length(X, label, *roles.values())
        return {"data": X, "label": label} | {role: np.asarray(values) for role, values in roles.items()}

    def _fit(
        self, X: Any, y: Any, roles: dict[str, Any], evals: list[Any], verbose: Any, init: Any, feature_weights: Any
    ) -> Self:
        """`evals` are like the first three arguments."""
        earlier, init = getattr(init, "classes_", None), getattr(init, "model_", init)
        # A fit that fails must not leave the last one's trees with this one's classes.
        self.__dict__.pop("model_", None)
        sets = [self._set(X, y, roles, reset=True), *(self._set(*own) for own in evals)]
        if earlier is not None and not np.array_equal(earlier, getattr(self, "classes_", earlier)):
            raise DataError(f"`xgb_model` has the classes {earlier.tolist()}, and y has others; give rows of each")
        # Training's sets have weights all or none.
        for own in sets if any("weight" in own for own in sets) else []:
            own.setdefault("weight", np.ones(len(own["label"])))
        for own in sets[1:] if _is_frame(X) else []:
            if isinstance(own["data"], np.ndarray):
                own["data"] = dict(zip(self._names(), own["data"].T, strict=True))
        init = from_xgboost(init) if hasattr(init, "save_raw") or hasattr(init, "get_booster") else init
        self.model_ = train(
            self._defaults()
            | self.get_xgb_params()
            | ({} if feature_weights is None else {"feature_weights": feature_weights}),
            **sets[0],
            rounds=self.n_estimators,
            evals=sets[1:],
            categorical=self._categorical(self._names()),
            early_stopping=self.early_stopping_rounds or None,
            init=init,
            objective=self._objective() if callable(self.objective) else None,
            metrics=[metric for metric in self._metrics() if not isinstance(metric, str)],
            callbacks=self.callbacks,
            memory=self.memory,
            spill_dir=self.spill_dir,
            verbose=None if verbose is None else bool(verbose),
        )
        return self

    def _objective(self) -> Objective:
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
        check_is_fitted(self)
        if not by_name and _is_frame(X) and X.shape[1] == self.n_features_in_ and hasattr(self, "feature_names_in_"):
            X = _renamed(X, self._names())
        return self.model_.predict(
            self._features(X),
            kind,
            # As in XGBoost, a range that ends at 0 is the default one.
            rounds=rounds if rounds and rounds[1] else None,
            base_margin=None if base_margin is None else np.asarray(base_margin),
            **self._resources(),
        )

    def _resources(self) -> Scoring:
        """What scoring may use."""
        return Scoring(
            threads=self._threads(), memory=self.memory, device=self.device, device_memory=self.device_memory
        )

    def apply(self, X: Any, iteration_range: tuple[int, int] | None = None) -> NDArray[Any]:
        """The leaf that each row ends in, for each tree."""
        return self._predict(X, "leaf", iteration_range)

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self.model_

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        """By `importance_type`, or else by gain. They sum to 1."""
        values = np.array([*self._fitted().importance(cast(Measure, self.importance_type or "gain")).values()])
        return np.asarray(values / (values.sum() or 1))

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """The base score of each output."""
        return np.array(self._fitted()._facts["base_score"])

    @property
    def best_iteration(self) -> int:
        """Counted from 0. Only early stopping sets it."""
        return int(self._best("best_iteration"))

    @property
    def best_score(self) -> float:
        """Only early stopping sets it."""
        return float(self._best("best_score"))

    def _best(self, name: Literal["best_iteration", "best_score"]) -> str:
        attributes = self._fitted()._facts["attributes"]
        if name not in attributes:
            raise AttributeError(f"`{name}` is set only by early stopping")
        return str(attributes[name])

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Each round's metrics on `validation_0`, `validation_1` and so on."""
        sets = [curves for rows, curves in self._fitted().metrics.items() if rows != "train"]
        return {f"validation_{number}": curves for number, curves in enumerate(sets)}

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        return self.evals_result()

    def get_num_boosting_rounds(self) -> int:
        """`n_estimators`, or its default."""
        return 100 if self.n_estimators is None else self.n_estimators

    def get_booster(self) -> Any:
        """The trees as an `xgboost.Booster`, for tools that want one. `model_` needs no XGBoost."""
        return self._fitted().to_xgboost()

    def save_model(self, fname: Path) -> None:
        """Write a `.json` or `.ubj` model file."""
        native = self._fitted()._native
        if hasattr(self, "classes_"):
            native = native.with_attribute(ATTRIBUTE, json.dumps(listed(self.classes_.tolist()), default=str))
        native.save(fname)

    def load_model(self, fname: Path) -> None:
        """Take the trees of a model file, arrowwood's or XGBoost's."""
        self.model_ = load(fname)
        self.n_features_in_ = len(self.model_.feature_names)
        self.__dict__.pop("feature_names_in_", None)
        if self.model_.has_feature_names:
            self.feature_names_in_ = np.array(self.model_.feature_names, object)


def _plain(y: Any) -> Any:
    """scikit-learn would make floats of pandas' integers and booleans that may be null."""
    plain = getattr(getattr(y, "dtype", None), "numpy_dtype", None)
    return y.astype(plain) if plain is not None and plain.kind in "biu" and not y.isna().any() else y


def _renamed(frame: Any, names: list[str]) -> Any:
    """scikit-learn has checked that the columns are those of training, in their order."""
    if hasattr(frame, "rename_columns"):
        return frame.rename_columns(names)
    if list(frame.columns) == names:
        return frame
    if hasattr(frame, "set_axis"):
        return frame.set_axis(names, axis="columns")
    return frame.rename(dict(zip(frame.columns, names, strict=True)))


def eval_sets(pairs: Any, **roles: Any) -> list[tuple[Any, Any, dict[str, Any]]]:
    """Each role is absent, or has an entry for each pair."""
    pairs = [] if pairs is None else list(pairs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise UsageError("`eval_set` must be a list of pairs; write it as [(X, y)]")
    given = {role: values for role, values in roles.items() if values is not None}
    for role, values in given.items():
        if len(values) != len(pairs):
            raise UsageError(f"`eval_set` has {len(pairs)} pairs and {len(values)} of `{role}`; give one for each")
    return [(X, y, {role: values[at] for role, values in given.items()}) for at, (X, y) in enumerate(pairs)]
