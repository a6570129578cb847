"""A trained model: loading, saving, inspecting and scoring."""

from __future__ import annotations

import contextlib
import html
import json
import math
import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _engines, _explain, _native, _plots
from ._batch import Batch, BatchStream, Kind
from ._chunks import FEW_ROWS, chunks
from ._columns import is_instance, is_sparse
from ._data import Data, OpenedData, Path, Role, in_order_of, names_of, open_data
from ._errors import UsageError
from ._few_rows import HELPERS, as_matrix, as_table, needs_job, row_count
from ._forks import cached, no_fork
from ._keywords import Reporting
from ._layout import ScoringLayouts, default_names
from ._observer import Observer, warn
from ._options import Predicting, Scoring, checked, listed, take_missing_number
from ._report import Report
from ._result_table import ResultTable

if TYPE_CHECKING:
    from typing_extensions import Unpack

Measure: TypeAlias = Literal["weight", "gain", "cover", "total_gain", "total_cover"]

MARGIN_ROLES = {"base_margin": "base margins", "exposure": "exposures"}
"""The roles that scoring takes, each with what a message calls its values."""

_CHEAP_KINDS = ("value", "margin", "class", "leaf")
"""The kinds of prediction that only walk the trees."""
_FEW_EXPLAINED_ROWS = 16
"""Up to so many rows are explained without a job."""


def load(path: Path) -> Model:
    """Read a `.json` or `.ubj` model file, arrowwood's or XGBoost's. `Model` has an example."""
    return Model(_native.Model.load(path))


def from_xgboost(model: Any) -> Model:
    """Convert an `xgboost.Booster`, or one of XGBoost's fitted estimators. An estimator's `missing` is kept.

    >>> import xgboost
    >>> from_xgboost(xgboost.XGBRegressor(n_estimators=2).fit([[1.0], [2.0]], [0, 8])).rounds
    2
    """
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    if not hasattr(booster, "save_raw"):
        raise UsageError(f"a {type(model).__name__} is no model of XGBoost's; give a Booster, or `load` a file")
    return Model.from_bytes(bytes(booster.save_raw("ubj")))._with_missing(getattr(model, "missing", None))


def parse_parameter(parameter: str) -> Any:
    """Parse a parameter's text as a number, a boolean, a list or a dict. Any other text is returned as it is."""
    for text in (parameter, f"[{parameter}]"):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return parameter


def _segment_columns(by: Any) -> list[str]:
    columns = names_of(by)
    if columns is None:
        raise UsageError("`by` must name columns of the data; add the values to it as a column")
    return columns


def _index(number: Any, kind: str) -> int:
    if not isinstance(number, int | np.integer) or not 0 <= number < 2**32:
        raise UsageError(f"there is no {kind} {number!r}; give its number, counted from 0")
    return int(number)


class Model:
    """Boosted trees, from `train` or `load`. A model never changes, and can be pickled and shared between threads.

    The constructor is private.

    >>> import arrowwood, os, tempfile
    >>> rows = {"town": ["a", "a", "b", "b"], "price": [1, 2, 7, 8]}
    >>> model = arrowwood.train({}, rows, label="price", rounds=20)
    >>> list(model.importance()), round(model.evaluate(rows, "mae")["mae"], 1)
    (['town'], 0.5)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.predict_to(os.path.join(folder, "prices.csv"), rows, keep=["town"])
    ...     model.save(os.path.join(folder, "model.ubj"))
    ...     arrowwood.load(os.path.join(folder, "model.ubj")).rounds
    20
    """

    def __init__(self, native: _native.Model, stats: dict[str, Any] | None = None, /) -> None:
        self._native = native
        self._stats = stats
        self._few_rows: dict[str, tuple[str, _native.FewRows]] = {}

    @property
    def stats(self) -> dict[str, Any] | None:
        """Figures about the run that trained this object, as from `arrowwood train --stats`. They are not saved."""
        return self._stats

    @staticmethod
    def from_bytes(contents: bytes) -> Model:
        """Read the contents of a model file."""
        return Model(_native.Model.from_bytes(bytes(contents)))

    def to_bytes(self, format: Literal["ubj", "json"] = "ubj") -> bytes:
        """Return the contents of a model file."""
        if format not in ("ubj", "json"):
            raise UsageError(f"`format` cannot be {format!r}; choose 'ubj' or 'json'")
        return self._native.to_bytes(format == "json")

    def save(self, path: Path) -> None:
        """Write a `.json` or `.ubj` file. An existing file is replaced only once the new one is complete."""
        self._native.save(path)

    def export(self, path: Path, to: Literal["onnx"] = "onnx") -> None:
        """Write an `.onnx` file, for another runtime. It has an input for each feature, and the output `prediction`."""
        self._native.export(path, to)

    def to_onnx(self) -> bytes:
        """Return the contents of the file that `export` would write."""
        return self._native.to_onnx()

    def to_xgboost(self) -> Any:
        """Convert to an `xgboost.Booster`. XGBoost takes `missing` with the data, so pass it there too."""
        with no_fork:
            import xgboost

        booster = xgboost.Booster(model_file=bytearray(self.to_bytes()))
        # For these features the file uses each category's number as its code, so XGBoost can take the numbers.
        kept_codes = json.loads(booster.attr("arrowwood") or "{}").get("kept_codes", [])
        for index, (name, categories) in enumerate(zip(self.feature_names, self._native.categories(), strict=True)):
            looks_numeric = categories and all(re.fullmatch(r"-?[\d.]+|true|false", text) for text in categories)
            if looks_numeric and index not in kept_codes:
                warn(f"the categories of {name!r} are text, such as {categories[0]!r}; give XGBoost them as text")
        return booster

    def with_feature_names(self, names: Sequence[str]) -> Model:
        """Return the same trees with these feature names, for a model that was trained on a plain matrix."""
        return Model(self._native.with_feature_names(listed(names)))

    def slice(self, rounds: Iterable[int]) -> Model:
        """Return a model of these rounds alone, counted from 0. It has the same intercepts, and no learning curves."""
        return Model(self._native.slice([_index(number, "round") for number in listed(rounds)]))

    def _with_missing(self, number: float | None) -> Model:
        """Return the same trees, treating `number` as a missing value. None and NaN change nothing."""
        if number is None or math.isnan(number) or float(np.float32(number)) == self.missing:
            return self
        return Model(self._native.with_missing(number), self._stats)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return self._native.summary().rstrip()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    @cached
    def _facts(self) -> Any:
        """The model's small properties. `facts` in python/src/model.rs lists the keys."""
        return json.loads(self._native.facts())

    @property
    def feature_names(self) -> list[str]:
        """The features' names, in the order of training."""
        return list(self._facts["feature_names"])

    @property
    def has_feature_names(self) -> bool:
        """Whether training gave the features names. If not, they are called `f0`, `f1` and so on."""
        return bool(self._facts["has_feature_names"])

    @property
    def categories(self) -> dict[str, list[str]]:
        """The categories that the model lists for each categorical feature. Any other is scored as a missing value."""
        lists = zip(self.feature_names, self._native.categories(), strict=True)
        return {name: [text for text in categories if text] for name, categories in lists if categories}

    @property
    def unseen_categories(self) -> dict[str, int]:
        """For each categorical feature, how many rows this object has scored whose category training never saw."""
        return dict(self._native.unseen_categories())

    @property
    def objective(self) -> str:
        """The objective's name."""
        return str(self._facts["objective"])

    @property
    def classes(self) -> list[str]:
        """The names of the classes, with a binary model's positive class second. Empty if the label was a number."""
        return list(self._facts["classes"])

    @property
    def parameters(self) -> dict[str, Any]:
        """The objective, and the other parameters that shaped the trees and were not at their defaults.

        >>> import arrowwood
        >>> arrowwood.train({"eta": 0.5, "nthread": 1}, {"x": [1, 2], "y": [0, 8]}, label="y").parameters
        {'learning_rate': 0.5, 'objective': 'reg:squarederror'}
        """
        return {name: parse_parameter(text) for name, text in self._facts["parameters"].items()}

    @property
    def training_rows(self) -> int | None:
        """The number of rows that the latest trees were trained on, if the model records it."""
        rows = self._facts["training_rows"]
        return None if rows is None else int(rows)

    @property
    def missing(self) -> float | None:
        """The number that stands for a missing value of a feature, if training had one. All scoring applies it."""
        number = self._facts["missing"]
        return None if number is None else float(number)

    @property
    def rounds(self) -> int:
        """The number of boosting rounds that the model holds."""
        return int(self._facts["rounds"])

    @property
    def best_rounds(self) -> int | None:
        """The number of rounds that gave the best score, if early stopping was used. Prediction uses that many."""
        rounds = self._facts["best_rounds"]
        return None if rounds is None else int(rounds)

    @property
    def metrics(self) -> dict[str, dict[str, list[float]]]:
        """Each round's metrics, by the set of rows that was measured and then by the metric's name."""
        sets: dict[str, dict[str, list[float]]] = {}
        for curve in self._facts["metrics"]:
            values = [math.nan if value is None else value for value in curve["values"]]
            sets.setdefault(curve["set"], {})[curve["metric"]] = values
        return sets

    @property
    def estimated_rounds(self) -> int:
        """The number of leading values in the curves of `train` that were measured on samples, and so are estimates."""
        return max((int(curve.get("estimated_rounds", 0)) for curve in self._facts["metrics"]), default=0)

    def importance(self, measure: Measure = "total_gain") -> dict[str, float]:
        """Return each feature's importance by one of XGBoost's measures, in the order of the features."""
        features = json.loads(self._native.importance())
        if measure == "feature" or measure not in features[0]:  # type: ignore[comparison-overlap]
            raise UsageError(f"there is no measure {measure!r}; choose weight, gain, cover, total_gain or total_cover")
        return {feature["feature"]: float(feature[measure]) for feature in features}

    def tree(self, number: int = 0, *, dot: bool = False) -> str:
        """Return one tree as text, or with `dot` in Graphviz's language."""
        return self._native.tree_text(_index(number, "tree"), dot)

    def to_html(self) -> str:
        """Return a web page with the learning curves, the importances and every tree."""
        return self._native.to_html()

    def plot_importance(self, measure: Measure = "total_gain", *, top: int = 20, ax: Any = None) -> Any:
        """Draw the most important features, and return the matplotlib axes."""
        return _plots.importance(self.importance(measure), measure, top, ax)

    def plot_metrics(self, metric: str | None = None, *, ax: Any = None) -> Any:
        """Draw the learning curves of one metric, by default the last, and return the matplotlib axes."""
        return _plots.curves(self.metrics, metric, self.best_rounds, ax)

    def plot_tree(self, number: int = 0, *, depth: int = 4, ax: Any = None) -> Any:
        """Draw the top of one tree, and return the matplotlib axes."""
        return _plots.tree(*self._native.tree_outline(_index(number, "tree")), depth, ax)

    def predict(self, data: Data, kind: Kind = "value", **options: Unpack[Predicting]) -> NDArray[Any]:
        """Score rows into one array, in XGBoost's shapes. Columns are matched by name, or by position if unnamed.

        >>> import arrowwood
        >>> model = arrowwood.train({}, {"size": [1, 2, 3, 4], "kind": ["a", "a", "b", "b"]}, label="size", rounds=9)
        >>> model.predict({"kind": ["b", "a"]}).round(1)
        array([3.4, 1.6], dtype=float32)
        >>> model.predict({"kind": "b"}).round(1)  # A dict of single values, or a vector, is one row.
        array([3.4], dtype=float32)
        """
        # A few rows are scored on this thread, because starting threads would take longer than the scoring.
        is_plain = not options or not needs_job(checked(options, Predicting.__annotations__))
        rounds = options.get("rounds")
        if is_plain and kind in _CHEAP_KINDS and (cells := self._cells_of(data)) is not None:
            scores = self._few_rows_scorer(kind, rounds).score(cells)
            if scores is not None:
                return self._class_names[scores] if kind == "class" and self._class_names.size else scores
        data = as_table(data, self._layouts.of(data, keep=()))
        rows = row_count(data) if is_plain else None
        if rows is not None and rows <= (FEW_ROWS if kind in _CHEAP_KINDS else _FEW_EXPLAINED_ROWS):
            return self._score_here(data, kind, rounds=rounds, packed=True).to_numpy()
        parts = [batch.to_numpy() for batch in self._batches(data, kind, (), options, packed=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _cells_of(self, data: Data) -> Any:
        """An array, a dict or a list as it is, or a small pandas frame as an array. None for any other data."""
        if isinstance(data, (np.ndarray, dict, list)):
            return data
        return as_matrix(data, self._layouts.of(data, keep=())) if is_instance(data, "pandas", "DataFrame") else None

    def _few_rows_scorer(self, kind: Kind, rounds: Any) -> _native.FewRows:
        """Only the latest scorer of each kind is kept, since a caller may go through every range of rounds."""
        latest, key = self._few_rows.get(kind), repr(rounds)
        if latest is None or latest[0] != key:
            scorer = _native.FewRows(self._native, {"kind": kind, "rounds": rounds}, HELPERS)
            latest = self._few_rows[kind] = (key, scorer)
        return latest[1]

    def _score_here(self, data: Data, kind: Kind, **options: Any) -> Batch:
        """Score a table that is one batch, on this thread and outside any budget."""
        chunk = next(chunks(data, self._layouts.of(data, keep=())))
        batch, warnings = self._native.predict_chunk(chunk, options | {"kind": kind})
        for message in warnings:
            warn(message)
        return Batch(batch, self, kind, 0)

    def predict_expr(self, kind: Kind = "value") -> Any:
        """Return a Polars expression that scores each row, in an eager, lazy or streaming query.

        >>> import arrowwood, polars
        >>> model = arrowwood.train({}, "examples/flights.parquet", label="late", rounds=3)
        >>> polars.scan_parquet("examples/flights.parquet").select("dest", model.predict_expr()).collect().columns
        ['dest', 'prediction']
        """
        return _engines.polars_expression(self, kind)

    def explain(self, data: Data, **options: Unpack[Predicting]) -> Any:
        """Return the rows' SHAP values as a `shap.Explanation`, for shap's plots. Categories are shown by name."""
        return _explain.explanation(self, self._batches(data, "contribs", self.feature_names, options))

    def predict_batches(
        self, data: Data, kind: Kind = "value", *, keep: Sequence[str] = (), **options: Unpack[Predicting]
    ) -> BatchStream:
        """Score rows within the budget, a batch at a time. The `keep` columns are copied to the front of each batch."""
        return BatchStream(self._batches(data, kind, keep, options))

    def _batches(
        self, data: Data, kind: Kind, keep: Sequence[str], options: Mapping[str, Any], packed: bool = False
    ) -> Generator[Batch, None, None]:
        """Return one batch or more, which may be empty.

        With `packed`, a row's interactions are one list and not a column each, which takes far less memory.
        """
        # This part is outside the generator, so that a wrong argument raises at once.
        model, source, given = self._prepare_scoring(data, kind, keep, options)

        def batches() -> Generator[Batch, None, None]:
            with Observer(given.get("verbose")) as observer:
                for batch in model.predict(source, given | {"observer": observer, "packed": packed}):
                    yield Batch(batch, self, kind, len(given["keep"]))

        return batches()

    def predict_to(
        self, path: Path, data: Data, kind: Kind = "value", *, keep: Sequence[str] = (), **options: Unpack[Predicting]
    ) -> None:
        """Score rows into a `.csv`, `.tsv`, `.jsonl`, `.parquet`, `.arrow` or `.arrows` file."""
        model, source, given = self._prepare_scoring(data, kind, keep, options)
        with Observer(given.get("verbose")) as observer:
            model.write(source, path, given | {"observer": observer})

    def evaluate(
        self,
        data: Data,
        metrics: str | Sequence[str] = (),
        *,
        label: Role = None,
        weight: Role = None,
        group: Role = None,
        base_margin: Role = None,
        exposure: Role = None,
        spill_dir: Path | Sequence[Path] | None = None,
        **options: Unpack[Scoring],
    ) -> dict[str, float]:
        """Measure the model on labelled rows. The metrics and the roles default to those of training.

        With several labels or quantiles, each metric is followed by a figure for each, such as `quantile_0.9`.
        """
        roles = {"label": label, "weight": weight, "group": group, "base_margin": base_margin, "exposure": exposure}
        model, source, given = self._prepare_evaluation(data, metrics, roles, {**options, "spill_dir": spill_dir})
        with Observer(given.get("verbose")) as observer:
            return dict(model.evaluate(source, given | {"observer": observer}))

    def evaluate_by(
        self,
        data: Data,
        by: str | Sequence[str],
        metrics: str | Sequence[str] = (),
        *,
        label: Role = None,
        weight: Role = None,
        group: Role = None,
        base_margin: Role = None,
        exposure: Role = None,
        spill_dir: Path | Sequence[Path] | None = None,
        **options: Unpack[Scoring],
    ) -> ResultTable:
        """Do as `evaluate` does on each segment: the rows that have the same values in the columns `by`.

        >>> import arrowwood
        >>> rows = {"town": ["a", "a", "b", "b"], "price": [1, 2, 7, 8]}
        >>> arrowwood.train({}, rows, label="price").evaluate_by(rows, "town").to_pandas().round(2)
          town  rows  actual  predicted  rmse
        0    a     2     1.5        1.5   0.5
        1    b     2     7.5        7.5   0.5
        """
        roles = {"label": label, "weight": weight, "group": group, "base_margin": base_margin, "exposure": exposure}
        model, source, given = self._prepare_evaluation(data, metrics, roles, {**options, "spill_dir": spill_dir})
        with Observer(given.get("verbose")) as observer:
            return ResultTable(model.evaluate_by(source, _segment_columns(by), given | {"observer": observer}))

    def report(
        self,
        data: Data,
        metrics: str | Sequence[str] = (),
        *,
        by: str | Sequence[str] = (),
        label: Role = None,
        weight: Role = None,
        group: Role = None,
        base_margin: Role = None,
        exposure: Role = None,
        spill_dir: Path | Sequence[Path] | None = None,
        **options: Unpack[Reporting],
    ) -> Report:
        """Judge and explain the model on labelled rows: metrics, calibration, segments, importance and constraints.

        >>> import arrowwood
        >>> rows = {"town": ["a", "a", "b", "b"], "price": [1, 2, 7, 8]}
        >>> arrowwood.train({}, rows, label="price").report(rows).to_dict()["importance"]["features"][0]["feature"]
        'town'
        """
        roles = {"label": label, "weight": weight, "group": group, "base_margin": base_margin, "exposure": exposure}
        model, source, given = self._prepare_evaluation(
            data, metrics, roles, {**options, "spill_dir": spill_dir}, Reporting
        )
        with Observer(given.get("verbose")) as observer:
            return Report(model.report(source, _segment_columns(by), given | {"observer": observer}))

    def _prepare_evaluation(
        self,
        data: Data,
        metrics: str | Sequence[str],
        roles: Mapping[str, Role],
        options: Mapping[str, Any],
        keywords: type = Scoring,
    ) -> tuple[_native.Model, _native.Source, dict[str, Any]]:
        """Return the native model, the source and the checked options of an evaluation."""
        given = checked(options, [*keywords.__annotations__, "spill_dir"])
        given["metrics"] = listed(metrics)
        label = in_order_of(self._facts["labels"], "label", roles["label"])
        model, (source, names, columns) = self._open(data, {**roles, "label": label}, None, given)
        if roles["weight"] is None and self._had_weight_array(label, columns):
            # An empty name turns off the weight column that the model records.
            given["weight"] = ""
        for role, role_names in names.items():
            given[role] = role_names[0] if role != "label" and len(role_names) == 1 else role_names
        return model, source, given

    def _prepare_scoring(
        self, data: Data, kind: Kind, keep: Sequence[str], options: Mapping[str, Any]
    ) -> tuple[_native.Model, _native.Source, dict[str, Any]]:
        """Return the native model, the source and the checked options of a prediction."""
        given = checked(options, Predicting.__annotations__) | {"kind": kind, "keep": listed(keep)}
        roles = {role: given.pop(role, None) for role in MARGIN_ROLES}
        data = as_table(data, self._layouts.of(data, given["keep"]).testing(given))
        # A later model may read columns that this one does not.
        model, opened = self._open(data, roles, None if "follow" in given else given["keep"], given)
        return model, opened.source, given

    def _open(
        self, data: Data, roles: Mapping[str, Role], keep: Sequence[str] | None, options: dict[str, Any]
    ) -> tuple[_native.Model, OpenedData]:
        """Open `data`, and return it with the variant of the native model that can score it.

        With None for `keep`, any column may be read. A number in `missing` moves from `options` to the model.
        """
        trained_margins = self._facts["base_margin"]
        for role, plural in MARGIN_ROLES.items():
            trained = trained_margins if role == self._margin_role else []
            if roles[role] is not None and (not trained or names_of(roles[role]) not in (None, trained)):
                raise UsageError(
                    f"the model's {plural} are {trained or 'none'}, and it takes no others; leave them out"
                )
        layout = self._layouts.of(data, keep).testing(options)
        model = self._with_missing(take_missing_number(options, [data]))
        opened = open_data(data, roles, layout, called={self._margin_role: trained_margins})
        return (model._with_default_names if is_sparse(data) else model._native), opened

    def _had_weight_array(self, label: Role, columns: Sequence[str] | None) -> bool:
        """Whether training's weights were a separate array, so that data with these `columns` need not have any."""
        name = self._facts["weight"]
        if name is None or columns is None or name in columns:
            return False
        # Training records an unnamed array under the name of its role. Any other name is taken to be a column's.
        return name.rstrip("_") == "weight" and label is not None and names_of(label) is None

    @property
    def _margin_role(self) -> str:
        """The role of the columns, if there are any, that the model's margins start from."""
        return "exposure" if self._facts["is_exposure"] else "base_margin"

    @cached
    def _class_names(self) -> NDArray[Any]:
        return np.array(self.classes)

    @cached
    def _layouts(self) -> ScoringLayouts:
        return ScoringLayouts(self.feature_names, self.has_feature_names, self._facts["base_margin"])

    @cached
    def _with_default_names(self) -> _native.Model:
        """The native model for scoring a sparse matrix, whose columns have only positions."""
        return self._native.with_feature_names(default_names(len(self.feature_names)))
