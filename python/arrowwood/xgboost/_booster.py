"""`Booster`: training a round at a time, measuring, predicting and inspecting."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from .._batch import Kind
from .._model import Measure
from .._observer import Round, warn
from . import _dumps, _files, _parameters
from ._calls import XGBoostError, engine_errors, lacks, takes_keywords_by_position
from ._features import Features
from ._inputs import Borrowed, as_numbers, convert
from ._job import Job
from ._matrix import DMatrix, checked_matrix
from ._scoring import Scorer
from ._state import BoosterState

Objective: TypeAlias = Callable[[NDArray[np.float32], DMatrix], Any]
Metric: TypeAlias = Callable[[NDArray[np.float32], DMatrix], Any]
Evals: TypeAlias = Sequence[tuple[DMatrix, str]]
FeatureMap: TypeAlias = str | os.PathLike[str]


class Booster(BoosterState):
    """A model that can be trained on. `model` gives it as an `arrowwood.Model`."""

    _whole_job: Job | None = None
    """A job that is running in one call, and whose trees are not to be had until it ends."""

    @engine_errors()
    def update(self, dtrain: DMatrix, iteration: int, fobj: Objective | None = None) -> None:
        """Add a round. Its random draws follow from the number of rounds so far, and not from `iteration`."""
        if fobj is not None:
            self.boost(dtrain, iteration, fobj=fobj)
            return
        self._adopt_features(checked_matrix(dtrain, "`dtrain`"))
        self._open_job(dtrain, is_custom=False).step()

    @takes_keywords_by_position
    @engine_errors()
    def boost(
        self, dtrain: DMatrix, iteration: int, *, grad: Any = None, hess: Any = None, fobj: Objective | None = None
    ) -> None:
        """Add a round on these derivatives, or on those that `fobj` makes of all the rows' margins."""
        if (fobj is None) == (grad is None) or (grad is None) != (hess is None):
            raise TypeError("`boost` needs the derivatives once; give `grad` and `hess`, or else `fobj`")
        if hasattr(fobj, "split_grad"):
            lacks("an objective's `split_grad`", "leave it out, so that splits follow all the gradients")
        self._adopt_features(checked_matrix(dtrain, "`dtrain`"))
        margins = self._open_job(dtrain, is_custom=True).scores(dtrain, True, True, self._params)
        pair = (grad, hess) if fobj is None else fobj(margins, dtrain)
        # The objective may have changed the matrix or the parameters.
        self._open_job(dtrain, is_custom=True).step_with(pair, margins.size // len(margins))

    @engine_errors()
    def _train_in_one_call(self, dtrain: DMatrix, rounds: int, after_round: Callable[[int], bool]) -> None:
        """Train by a method that cannot be stepped. `after_round` takes a round's index, and says whether to stop."""
        job, params = Job(self._params, self._request(dtrain, is_custom=False)), self._params

        def finish(finished: Round) -> bool:
            job.last_round = finished
            should_stop = after_round(finished.number - 1)
            if self._params != params:
                self._refuse_in_one_call("change parameters")
            return should_stop

        self._whole_job = job
        try:
            self._finished = job.run(rounds, finish)
        finally:
            del self._whole_job

    def _refuse_in_one_call(self, action: str) -> None:
        method = "process_type=update" if self._params.get("process_type") == "update" else "tree_method=sampled"
        raise XGBoostError(f"`{method}` trains all its rounds in one call, so nothing can {action} between them")

    @property
    def _scorer(self) -> Scorer:
        if self._whole_job:
            self._refuse_in_one_call("read the trees, as a custom metric or a checkpoint does,")
        return super()._scorer

    @engine_errors()
    def _measure(self, evals: Evals, feval: Metric | None, output_margin: bool) -> list[tuple[str, str, float]]:
        """Return the name of the set, the name of the metric and the value, for each metric on each of `evals`."""
        results = []
        for matrix, name in evals:
            self._check_names(checked_matrix(matrix, "the first of each pair in `evals`")._feature_names)
            if not isinstance(name, str):
                raise TypeError(f"the second of each pair in `evals` must be a name, and is a {type(name).__name__}")
            if _parameters.has_built_in_metrics(self._params):
                results += [(name, metric, value) for metric, value in self._built_in_metrics(matrix).items()]
            if feval is not None:
                custom = feval(self.predict(matrix, output_margin=output_margin), matrix)
                results += [(name, metric, float(it)) for metric, it in (custom if type(custom) is list else [custom])]
        return results

    def _built_in_metrics(self, matrix: DMatrix) -> dict[str, float]:
        job = self._whole_job or self._job
        name = job and job.has_labels and job.has_metrics_of(self._params) and job.set_name(matrix)
        if job and job.last_round and name:
            return job.last_round.metrics[name]
        return self._scorer.evaluate(matrix, self._params)

    def eval_set(
        self, evals: Evals, iteration: int = 0, feval: Metric | None = None, output_margin: bool = True
    ) -> str:
        """Return the metrics of each named matrix, as one line of text."""
        results = self._measure(evals, feval, output_margin)
        return f"[{iteration}]" + "".join(f"\t{name}-{metric}:{value:.17f}" for name, metric, value in results)

    def eval(self, data: DMatrix, name: str = "eval", iteration: int = 0) -> str:
        return self.eval_set([(data, name)], iteration)

    @takes_keywords_by_position
    @engine_errors()
    def predict(
        self,
        data: DMatrix,
        *,
        output_margin: bool = False,
        pred_leaf: bool = False,
        pred_contribs: bool = False,
        approx_contribs: bool = False,
        pred_interactions: bool = False,
        validate_features: bool = True,
        training: bool = False,
        iteration_range: tuple[int, int] = (0, 0),
        strict_shape: bool = False,
    ) -> NDArray[np.float32]:
        """Score a matrix with all the rounds, or with those of `iteration_range`."""
        if checked_matrix(data, "the data").num_row() and validate_features:
            self._check_names(data._feature_names)
        asked: dict[Kind, bool] = {"leaf": pred_leaf, "contribs": pred_contribs, "interactions": pred_interactions}
        kinds = [kind for kind, is_asked in asked.items() if is_asked] or ["margin" if output_margin else "value"]
        if len(kinds) > 1:
            raise XGBoostError(
                "a prediction has one kind; keep one of `pred_leaf`, `pred_contribs` and `pred_interactions`"
            )
        if approx_contribs and (pred_contribs or pred_interactions):
            warn("`approx_contribs` is not used, so the values are exact; leave it out")
        if kinds[0] in ("value", "margin") and not any(iteration_range):
            scores = self._scores_from_job(data, output_margin, training)
            if scores is not None:
                return scores.reshape(len(scores), -1) if strict_shape else scores
        if training and (float(self._params.get("rate_drop", 0)) or _parameters.is_on(self._params.get("one_drop"))):
            lacks("`training=True` under DART, except for the margins of the training rows", "leave it out")
        return self._predict(data._features, data._info.get("base_margin"), kinds[0], iteration_range, strict_shape)

    def _scores_from_job(self, data: DMatrix, is_margin: bool, training: bool) -> NDArray[np.float32] | None:
        """The scores of a matrix that training keeps margins for, or None for any other."""
        is_untrained = self.num_boosted_rounds() == 0 and self._finished is None and not self._whole_job
        # A loop of `predict` and `boost` asks for margins before it has said which matrix to train on.
        job = self._open_job(data, is_custom=True) if is_untrained and data in self._cache[:1] else self._job
        name = job and job.set_name(data)
        if not job or not name:
            return None
        is_for_gradients = name == "train" and (is_untrained or (training and is_margin))
        return cast(NDArray[np.float32], job.scores(data, is_margin, is_for_gradients, self._params))

    @takes_keywords_by_position
    @engine_errors()
    def inplace_predict(
        self,
        data: Any,
        *,
        iteration_range: tuple[int, int] = (0, 0),
        predict_type: str = "value",
        missing: float = np.nan,
        validate_features: bool = True,
        base_margin: Any = None,
        strict_shape: bool = False,
    ) -> NDArray[np.float32]:
        """Score an array, a table or a sparse matrix. `predict_type` is `value` or `margin`."""
        if predict_type not in ("value", "margin"):
            raise XGBoostError(f"`predict_type` cannot be {predict_type!r}; choose 'value' or 'margin'")
        kind = cast(Kind, predict_type)
        return self._predict_data(data, kind, iteration_range, missing, validate_features, base_margin, strict_shape)

    def _predict_data(
        self, data: Any, kind: Kind, rounds: Any, missing: Any, checks_names: bool, base_margin: Any, strict: bool
    ) -> NDArray[np.float32]:
        features, names, _ = convert(Borrowed(data), missing, True)
        if checks_names and names is not None:
            self._check_names(names)
        if base_margin is not None:
            base_margin = as_numbers(base_margin, "base_margin")
            if (
                base_margin.ndim == 1
                and base_margin.size == features.shape[0] * self._scorer.outputs > features.shape[0]
            ):
                base_margin = base_margin.reshape(features.shape[0], -1)
        return self._predict(features, base_margin, kind, rounds, strict)

    def _predict(
        self, features: Features, base_margin: Any, kind: Kind, rounds: Sequence[int], strict_shape: bool
    ) -> NDArray[np.float32]:
        scorer = self._scorer
        start, end = int(rounds[0]), int(rounds[1]) or scorer.model.rounds
        scores = scorer.predict(features, base_margin, kind, (start, end), self._params)
        rows = len(scores)
        if kind == "leaf" and strict_shape:
            trees_per_round = scorer.model._facts["trees"] // scorer.model.rounds
            parallel = int(scorer.model.parameters.get("num_parallel_tree", 1))
            if trees_per_round != scorer.outputs * parallel:
                raise XGBoostError("vector leaf trees have no tree for each output; leave out `strict_shape`")
            return scores.reshape(rows, end - start, scorer.outputs, parallel)
        if kind == "leaf":
            return scores[:, 0] if scores.shape[1] == 1 else scores
        has_output_axis = scores.ndim == {"contribs": 3, "interactions": 4}.get(kind, 2)
        return np.expand_dims(scores, 1) if strict_shape and not has_output_axis else scores

    @engine_errors()
    def get_score(self, fmap: FeatureMap = "", importance_type: str = "weight") -> dict[str, float]:
        """Return the importance of each feature that some split uses."""
        model = self.model
        names, _ = _dumps.names_and_types(model, fmap)
        counts, values = model.importance("weight").values(), model.importance(cast(Measure, importance_type)).values()
        return {name: value for name, count, value in zip(names, counts, values, strict=True) if count}

    def get_fscore(self, fmap: FeatureMap = "") -> dict[str, float]:
        """Return the number of splits on each feature."""
        return self.get_score(fmap)

    def get_dump(self, fmap: FeatureMap = "", with_stats: bool = False, dump_format: str = "text") -> list[str]:
        """Return each tree as `text`, `json` or `dot`."""
        writers = {"text": _dumps.as_text, "json": _dumps.as_json, "dot": _dumps.as_dot}
        if dump_format not in writers:
            raise XGBoostError(f"`dump_format` cannot be {dump_format!r}; choose 'text', 'json' or 'dot'")
        return [writers[dump_format](tree, with_stats) for tree in _dumps.trees_of(self.model, fmap)]

    def dump_model(
        self,
        fout: str | os.PathLike[str] | IO[str],
        fmap: FeatureMap = "",
        with_stats: bool = False,
        dump_format: str = "text",
    ) -> None:
        """Write what `get_dump` returns to a path or an open file. A dump cannot be loaded."""
        trees = self.get_dump(fmap, with_stats, dump_format)
        if dump_format == "json":
            text = "[\n" + ",\n".join(trees) + "\n]"
        else:
            text = "".join(f"booster[{number}]:\n{tree}" for number, tree in enumerate(trees))
        if isinstance(fout, str | os.PathLike):
            _files.replace_file(fout, lambda file: file.write(text.encode()))
        else:
            fout.write(text)

    def trees_to_dataframe(self, fmap: FeatureMap = "") -> Any:
        """Return a pandas frame with a row for each node. A leaf has its value under `Gain`."""
        return _dumps.as_frame(_dumps.trees_of(self.model, fmap))

    def get_split_value_histogram(
        self, feature: str, fmap: FeatureMap = "", bins: int | None = None, as_pandas: bool = True
    ) -> Any:
        """Return the upper end and the count of each bin of a feature's thresholds, without the empty bins."""
        splits = [node for tree in _dumps.trees_of(self.model, fmap) for node in tree.nodes if node.feature == feature]
        if any(node.categories is not None for node in splits):
            raise XGBoostError(f"{feature!r} is categorical, and so has no thresholds; see `trees_to_dataframe`")
        thresholds = [node.threshold for node in splits]
        distinct = len(set(thresholds))
        counts, edges = np.histogram(thresholds, max(1, distinct if bins is None else min(distinct, bins)))
        histogram = np.column_stack([edges[1:], counts])[counts > 0]
        if not as_pandas:
            return histogram
        import pandas as pd

        return pd.DataFrame(histogram, columns=["SplitValue", "Count"])
