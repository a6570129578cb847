"""The three estimators: `Regressor`, `Classifier` and `Ranker`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from .._batch import Kind
from .._columns import is_instance
from .._data import Path
from .._errors import DataError, UsageError
from .._model import Model
from ._base import Estimator, eval_sets
from ._inputs import refuse_masked
from ._saved import InitialModel, class_names, classes_of, with_classes

if TYPE_CHECKING:
    from typing_extensions import Self

Rounds = tuple[int, int] | None


class _FitsRows(Estimator):
    """The `fit` of the estimators whose rows have no groups."""

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        verbose: Any = None,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on `X`: a frame, whose text columns are categories, or a dense or sparse matrix."""
        evals = eval_sets(eval_set, weight=sample_weight_eval_set, base_margin=base_margin_eval_set)
        return self._fit(
            X, y, {"weight": sample_weight, "base_margin": base_margin}, evals, verbose, xgb_model, feature_weights
        )


class _PredictsNumbers(Estimator):
    """The `predict` of the estimators whose predictions are numbers."""

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[np.float64]:
        """Return a number for each row, or for each row and output."""
        kind: Kind = "margin" if output_margin else "value"
        return self._predict(X, kind, iteration_range, base_margin, validate_features).astype(float)


class Regressor(RegressorMixin, _FitsRows, _PredictsNumbers):  # type: ignore[misc]
    """A replacement for `XGBRegressor`. For several outputs, `y` is a matrix with a column for each.

    >>> Regressor(n_estimators=50).fit([[1], [2]], [0, 8]).predict([[2]]).round().tolist()
    [8.0]
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _default_params(self) -> dict[str, Any]:
        # `auto` would take labels of 0 and 1 for classes.
        return {"objective": "reg:squarederror"} if self.auto and not callable(self.objective) else {}


class Classifier(ClassifierMixin, _FitsRows):  # type: ignore[misc]
    """A replacement for `XGBClassifier`. Classes may be any values. For several labels, `y` is a matrix of 0 and 1."""

    classes_: NDArray[Any]
    _label_type: Any
    """The dtype of a multi-label `y`, or None if there is a single label."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def _set_classes(self, by_number: NDArray[Any]) -> None:
        """Set the classes, given in the model's order. `classes_` is sorted, since scikit-learn's scorers assume so."""
        self._numbers = np.argsort(by_number, kind="stable")
        self.classes_ = by_number[self._numbers]

    @property
    def _class_order(self) -> NDArray[np.intp]:
        """The model's number for each of `classes_`."""
        return np.asarray(getattr(self, "_numbers", np.arange(self.n_classes_)))

    @property
    def _classes_by_number(self) -> NDArray[Any]:
        """The classes in the model's order."""
        return self.classes_[np.argsort(self._class_order)]

    def _encode_labels(self, y: Any, initial: InitialModel | None, *, reset: bool) -> Any:
        y = check_array(y, ensure_2d=False, dtype=None, estimator=self, input_name="y")
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            self._set_classes(np.arange(y.shape[1]))
            self._label_type = y.dtype
            return y.astype(float)
        found, index_in_found = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        if reset:
            self._set_classes(found if initial is None else initial.classes)
            self._label_type = None
        if len(self.classes_) < 2:
            raise DataError("y has only one class; training needs rows of at least two")
        numbers = self._class_numbers(found)
        if None in numbers and reset:
            raise DataError(f"`xgb_model` has the classes {self.classes_.tolist()}, and y has others; leave them out")
        if None in numbers:
            new = found.tolist()[numbers.index(None)]
            raise DataError(f"`eval_set` has the class {new!r}, and training does not; leave out those rows")
        if reset and len(found) == len(self.classes_):
            # The classes take their type from `y`, because a model file may hold as text what `y` has as numbers.
            self._set_classes(found[np.argsort(np.array(numbers))])
        # A model that has names for its classes must be continued with those names as the labels.
        names = initial.model.classes if initial else []
        encoded = np.array(names, object)[np.array(numbers)] if names else np.array(numbers)
        return encoded[index_in_found]

    def _class_numbers(self, labels: NDArray[Any]) -> list[int | None]:
        """For each label, the number of the class that equals it or else has the same name, or None if none does."""
        by_value = {value: number for number, value in enumerate(self._classes_by_number.tolist())}
        by_name = {name: number for number, name in enumerate(class_names(self._classes_by_number))}
        pairs = zip(labels.tolist(), class_names(labels), strict=True)
        return [by_value.get(value, by_name.get(name)) for value, name in pairs]

    def _annotated(self, model: Model) -> Model:
        return with_classes(model, self._classes_by_number)

    def _default_params(self) -> dict[str, Any]:
        is_multiclass = self._label_type is None and self.n_classes_ > 2
        return {"objective": "multi:softprob" if is_multiclass else "binary:logistic"}

    def get_xgb_params(self) -> dict[str, Any]:
        params = super().get_xgb_params()
        if hasattr(self, "_label_type"):
            # As in XGBoost, the binary objective becomes a multiclass one if there are more than two classes.
            if params.get("objective", "binary:logistic") == "binary:logistic":
                params |= self._default_params()
            if params["objective"].startswith("multi:"):
                params.setdefault("num_class", self.n_classes_)
        return params

    def _given_params(self) -> dict[str, Any]:
        params = super()._given_params()
        if params.get("objective") == "binary:logistic":
            params |= self._default_params()
        return params

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: Rounds = None,
    ) -> NDArray[Any]:
        """Return the likeliest of `classes_` for each row."""
        if output_margin:
            margins = self._predict(X, "margin", iteration_range, base_margin, validate_features).astype(float)
            if margins.ndim == 2:
                return margins[:, self._class_order]
            # A single margin favours the second class, so it changes sign if the model has the classes reversed.
            return -margins if self._class_order[0] else margins
        probabilities = self.predict_proba(
            X, validate_features=validate_features, base_margin=base_margin, iteration_range=iteration_range
        )
        return self._likeliest(probabilities)

    def _likeliest(self, probabilities: NDArray[Any]) -> NDArray[Any]:
        if self._label_type is None:
            return self.classes_[probabilities.argmax(1)]
        return (probabilities > 0.5).astype(self._label_type)

    def predict_proba(
        self, X: Any, *, validate_features: bool = True, base_margin: Any = None, iteration_range: Rounds = None
    ) -> NDArray[np.float64]:
        """Return each row's probability of each of `classes_`."""
        objective = self._fitted().objective
        # Where margins are log-odds, the probabilities are computed from them here, in 64 bits.
        has_log_odds = callable(self.objective) or objective.startswith("multi:") or "logi" in objective
        kind: Kind = "margin" if has_log_odds else "value"
        scores = self._predict(X, kind, iteration_range, base_margin, validate_features).astype(float)
        if self._label_type is None and scores.ndim == 2:
            odds = np.exp(scores - scores.max(1, keepdims=True))
            return np.asarray(odds / odds.sum(1, keepdims=True))[:, self._class_order]
        positive = np.exp(-np.logaddexp(0, -scores)) if has_log_odds else scores.clip(0, 1)
        if self._label_type is not None:
            return np.asarray(positive)
        return np.column_stack([1 - positive, positive])[:, self._class_order]

    def load_model(self, fname: Path) -> None:
        super().load_model(fname)
        has_one_label = self.model_.objective.startswith("multi:") or self.model_._facts["outputs"] == 1
        self._set_classes(classes_of(self.model_))
        self._label_type = None if has_one_label else np.dtype(int)


class Ranker(_PredictsNumbers):
    """A replacement for `XGBRanker`. Groups are given as `qid`, as sizes in `group`, or as a column called `qid`.

    >>> X, y, qid = [[1], [2], [1], [2]], [0, 1, 0, 1], [7, 7, 9, 9]
    >>> Ranker(n_estimators=3, min_child_weight=0).fit(X, y, qid=qid).score(X, y, qid=qid)
    1.0
    """

    def _default_params(self) -> dict[str, Any]:
        return {"objective": "rank:ndcg"}

    def _validate_X(self, X: Any, *, reset: bool = False) -> Any:
        if _qid_column(X) is not None:
            X = X[[name for name in X.columns if name != "qid"]]
        return super()._validate_X(X, reset=reset)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_group: Any = None,
        eval_qid: Any = None,
        verbose: Any = None,
        xgb_model: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train on groups of rows. Weights are given for each row, or for each group in order of first appearance."""
        evals = eval_sets(
            eval_set, group=eval_group, qid=eval_qid, weight=sample_weight_eval_set, base_margin=base_margin_eval_set
        )
        roles = _ranking_roles(X, group=group, qid=qid, weight=sample_weight, base_margin=base_margin)
        evals = [(eval_X, eval_y, _ranking_roles(eval_X, **given)) for eval_X, eval_y, given in evals]
        return self._fit(X, y, roles, evals, verbose, xgb_model, feature_weights)

    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """Return the last of `eval_metric`, or else the objective's own metric."""
        model = self._fitted()
        features = self._model_columns(self._validate_X(X))
        rows = self._labelled_rows(features, y, _ranking_roles(X, group=group, qid=qid))
        return list(model.evaluate(**rows, spill_dir=self.spill_dir, **self._resources()).values())[-1]


def _qid_column(X: Any) -> Any:
    """A frame's column `qid`, or None if it has none."""
    is_frame = is_instance(X, "pandas", "DataFrame") or is_instance(X, "polars", "DataFrame")
    return X["qid"] if is_frame and "qid" in X.columns else None


def _ranking_roles(
    X: Any, group: Any = None, qid: Any = None, weight: Any = None, base_margin: Any = None
) -> dict[str, Any]:
    """The roles for one set of rows, with a group id and a weight for each row."""
    group = refuse_masked("group", group)
    qid = refuse_masked("qid", qid)
    weight = refuse_masked("sample_weight", weight)
    ids_from_sizes = None if group is None else np.repeat(np.arange(len(group)), group)
    given = [np.asarray(ids) for ids in (ids_from_sizes, qid, _qid_column(X)) if ids is not None]
    if len(given) != 1:
        raise UsageError(
            "ranking needs the groups of each set of rows. Either `group` or `qid` gives them, or a column `qid`; "
            "give one of those"
        )
    [ids] = given
    if weight is not None and len(weight) != len(ids):
        _, first_rows, group_of_row = np.unique(ids, return_index=True, return_inverse=True)
        groups = len(first_rows)
        if len(weight) != groups:
            raise DataError(f"there are {len(weight)} weights; give one for each row, or each of {groups} groups")
        # `unique` numbers the groups in order of id, but their weights are in order of first appearance.
        order_of_appearance = first_rows.argsort().argsort()
        weight = np.asarray(weight)[order_of_appearance[group_of_row]]
    return {"group": ids, "weight": weight, "base_margin": base_margin}
