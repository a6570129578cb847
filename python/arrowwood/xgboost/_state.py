"""What a booster holds, and how it is saved, copied and sliced."""

from __future__ import annotations

import copy
import json
import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from .._model import Model, load
from .._observer import warn
from . import _codes, _configuration, _files, _parameters
from ._calls import XGBoostError, engine_errors, lacks
from ._job import Request, SteppedJob
from ._matrix import Categories, DMatrix, checked_matrix
from ._scoring import Scorer, header_of, with_header

if TYPE_CHECKING:
    from typing_extensions import Self

_EXTENSIONS = (".json", ".ubj")


class BoosterState:
    """The base of `Booster`: its trees or the job that is growing them, its parameters and its attributes."""

    def __init__(
        self,
        params: Mapping[str, Any] | Iterable[tuple[str, Any]] | None = None,
        cache: Sequence[DMatrix] | None = None,
        model_file: Any = None,
    ) -> None:
        self._params: dict[str, Any] = {}
        self._attributes: dict[str, str] = {}
        self._names: list[str] | None = None
        self._types: list[str] | None = None
        self._finished: Scorer | None = None
        """The trees from before any job that is open."""
        self._job: SteppedJob | None = None
        self._has_new_params = False
        self._planned_rounds = 100
        self._is_watched = True
        """Whether anyone may ask for metrics."""
        self._cache = [checked_matrix(matrix, "each of `cache`") for matrix in cache or ()]
        if isinstance(model_file, BoosterState):
            self.__dict__ |= model_file.copy().__dict__ | {"_cache": self._cache}
        elif model_file is not None:
            self.load_model(model_file)
        for matrix in self._cache:
            self._adopt_features(matrix)
        self.set_param(params or {})

    def set_param(self, params: Mapping[str, Any] | Iterable[tuple[str, Any]] | str, value: Any = None) -> None:
        """Set parameters. They are checked when training next uses them."""
        self._params = _parameters.updated(self._params, {params: value} if isinstance(params, str) else params)
        self._has_new_params = True

    def _adopt_features(self, matrix: DMatrix) -> None:
        """Take the names and types of the features, or check them against those that the booster has."""
        if matrix.num_row():
            self._names = self._names or copy.copy(matrix._feature_names)
            self._types = self._types or copy.copy(matrix._feature_types)
            self._check_names(matrix._feature_names)

    def _check_names(self, names: Sequence[str] | None) -> None:
        if self._names is None or names == self._names:
            return
        if names is None:
            raise XGBoostError(f"the data has no feature names, and training had {self._names}; give it those")
        raise XGBoostError(f"feature_names mismatch: training had {self._names}, and the data has {list(names)}")

    def _request(self, dtrain: DMatrix, is_custom: bool) -> Request:
        return Request(dtrain, self._cache, self._finished, self._is_watched, is_custom)

    def _open_job(self, dtrain: DMatrix, is_custom: bool) -> SteppedJob:
        """The job on `dtrain` under the present parameters. Other rows or other bins need a new one."""
        job = self._job
        is_suitable = job and job.set_name(dtrain) == "train" and (is_custom or job.has_labels)
        if job and not (is_suitable and (not self._has_new_params or job.follow(self._params))):
            self._close_job()
        if self._job is None:
            self._job = SteppedJob(self._params, self._request(dtrain, is_custom), self._planned_rounds)
            _TRAINING.add(self)
        self._has_new_params = False
        return self._job

    def _close_job(self) -> None:
        if self._job and self._job.rounds:
            self._finished = self._job.scorer
        self._job = None

    @property
    def _scorer(self) -> Scorer:
        """The trees so far."""
        if self._job is None and self._finished is None and self._cache:
            self._open_job(self._cache[0], not self._cache[0]._info.keys() & {"label", "label_lower_bound"})
        if scorer := self._job.scorer if self._job else self._finished:
            return scorer
        raise XGBoostError("the booster has no model; train it, or load one")

    @property
    @engine_errors()
    def model(self) -> Model:
        """The booster as an `arrowwood.Model`, which by default predicts with the rounds up to `best_iteration`."""
        header = {
            "feature_names": self._names,
            "feature_types": self._types or [],
        }
        return with_header(self._scorer.model, **header, attributes=self._attributes | self._scorer.attributes)

    @engine_errors()
    def reset(self) -> Self:
        """Free the margins and the matrices that training has kept."""
        if self._finished is None and self._cache:
            self._finished = self._scorer
        self._close_job()
        self._cache, self._is_watched = [], True
        return self

    def num_boosted_rounds(self) -> int:
        return (self._finished.model.rounds if self._finished else 0) + (self._job.rounds if self._job else 0)

    def num_features(self) -> int:
        if self._finished is None and (self._job or self._cache):
            return (self._job.dtrain if self._job else self._cache[0]).num_col()
        return len(self._scorer.names)

    @property
    def feature_names(self) -> Sequence[str] | None:
        return copy.copy(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._names = None if names is None else list(map(str, names)) or None

    @property
    def feature_types(self) -> Sequence[str] | None:
        return copy.copy(self._types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        self._types = None if types is None else list(types) or None

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        model = self.model
        categories = model.categories
        return Categories([(name, categories.get(name)) for name in model.feature_names])

    def attr(self, key: str) -> str | None:
        return self._attributes.get(key)

    def attributes(self) -> dict[str, str]:
        return dict(self._attributes)

    def set_attr(self, **kwargs: Any) -> None:
        """Set attributes, as text. None deletes one."""
        attributes = self._attributes | kwargs
        self._attributes = {key: str(value) for key, value in attributes.items() if value is not None}

    def _best(self, name: str) -> str:
        if name not in self._attributes:
            raise AttributeError(f"`{name}` exists only when early stopping is used")
        return self._attributes[name]

    @property
    def best_iteration(self) -> int:
        """The round with the best score, counted from 0."""
        return int(self._best("best_iteration"))

    @best_iteration.setter
    def best_iteration(self, iteration: int) -> None:
        self.set_attr(best_iteration=iteration)

    @property
    def best_score(self) -> float:
        return float(self._best("best_score"))

    @best_score.setter
    def best_score(self, score: float) -> None:
        self.set_attr(best_score=score)

    @engine_errors()
    def save_config(self) -> str:
        """Return the parameters as JSON, in XGBoost's layout."""
        has_model = self._finished or self._job or self._cache
        return json.dumps(_configuration.write(self._params, self._scorer.model if has_model else None))

    def load_config(self, config: str) -> None:
        """Set the parameters to those from `save_config`, this class's or XGBoost's."""
        self._params = {}
        self.set_param(_configuration.read(json.loads(config)))

    @engine_errors()
    def save_raw(self, raw_format: str = "ubj") -> bytearray:
        """Return the contents of a `ubj` or `json` model file."""
        if raw_format not in ("ubj", "json"):
            lacks(f"the model format `{raw_format}`", "choose `ubj` or `json`")
        return bytearray(self.model.to_bytes("json" if raw_format == "json" else "ubj"))

    @engine_errors()
    def save_model(self, fname: str | os.PathLike[str]) -> None:
        """Write a `.json` file, or under any other name UBJSON."""
        path = os.path.expanduser(fname)
        if path.lower().endswith(_EXTENSIONS):
            self.model.save(path)
            return
        warn(f"{path} is written in the UBJSON format; end its name in .ubj or .json to choose")
        _files.replace_file(path, lambda file: file.write(self.save_raw()))

    @engine_errors()
    def load_model(self, fname: Any) -> None:
        """Load a model from a path, from the contents of a file, or from an `arrowwood.Model`."""
        if isinstance(fname, str | os.PathLike):
            path = os.path.expanduser(fname)
            try:
                fname = load(path) if path.lower().endswith(_EXTENSIONS) else Path(path).read_bytes()
            except OSError as error:
                raise XGBoostError(f"cannot load a model: {error}") from error
        elif hasattr(fname, "save_raw"):
            fname = fname.save_raw("ubj")
        if not isinstance(fname, Model | bytes | bytearray | memoryview):
            raise TypeError(f"cannot load a model from a {type(fname).__name__}; give a path or a bytearray")
        self._set_model(fname if isinstance(fname, Model) else Model.from_bytes(bytes(fname)))

    def _set_model(self, model: Model) -> None:
        header = header_of(model)
        self._job, self._finished, self._attributes = None, Scorer(model), header["attributes"]
        self._attributes.pop(_codes.ATTRIBUTE, None)
        self.feature_names, self.feature_types = header["feature_names"], header["feature_types"]

    @engine_errors()
    def __getstate__(self) -> dict[str, Any]:
        model = self._scorer.model if self._finished or self._job else None
        return self.__dict__ | {"_finished": model, "_job": None, "_cache": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ |= state | {"_finished": state["_finished"] and Scorer(state["_finished"])}

    def copy(self) -> Self:
        """Return a booster with the same trees, parameters and attributes, which trains on by itself."""
        # The trees never change, and the other fields are replaced and never edited, so the copy shares them.
        return copy.copy(self)

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    @engine_errors()
    def __getitem__(self, rounds: int | slice | EllipsisType) -> Self:
        """Return a booster of some of the rounds."""
        part = self.copy()
        part._finished = Scorer(self._scorer.model.slice(_rounds_of(rounds, self.num_boosted_rounds())))
        part.set_attr(best_iteration=None, best_score=None)
        return part

    def __iter__(self) -> Iterator[Self]:
        return (self[number] for number in range(self.num_boosted_rounds()))


_TRAINING: weakref.WeakSet[BoosterState] = weakref.WeakSet()
"""The boosters that have opened a job. A job does not survive a fork, so its trees are copied before one."""


def _copy_trees() -> None:
    for booster in list(_TRAINING):
        if (job := booster._job) and job.rounds:
            _ = job.scorer


def _close_jobs() -> None:
    for booster in list(_TRAINING):
        booster._close_job()


os.register_at_fork(before=_copy_trees, after_in_child=_close_jobs)


def _rounds_of(key: Any, count: int) -> range:
    """The rounds that an index or a slice takes, of `count`. As in XGBoost, nothing counts from the end."""
    if isinstance(key, tuple):
        raise XGBoostError("a booster has one dimension, its rounds; give one index or slice")
    if not isinstance(key, slice):
        key = slice(None) if key is ... else slice(operator.index(key), operator.index(key) + 1)
    start, stop = key.start or 0, count if key.stop is None else key.stop
    step = 1 if key.step is None else key.step
    if start < 0 or step < 1:
        raise XGBoostError(f"the slice starts at {start} with a step of {step}; give a start >= 0 and a step >= 1")
    if stop <= start:
        raise XGBoostError(f"{'Empty' if stop == start else 'Invalid'} slice {start}:{stop}; end it after its start")
    if stop > count:
        raise IndexError(f"the slice ends at round {stop}, and the booster has {count}")
    return range(start, stop, step)
