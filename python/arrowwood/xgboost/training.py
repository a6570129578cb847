"""`train` and `cv`: the loop of rounds and callbacks."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from .._options import listed
from . import _parameters
from ._booster import Booster, Evals, Metric, Objective
from ._calls import XGBoostError, engine_errors, lacks, takes_keywords_by_position
from ._folds import FoldBoosters, make_folds
from ._matrix import DMatrix, checked_matrix
from .callback import CallbackContainer, EarlyStopping, EvaluationMonitor, TrainingCallback

__all__ = ["cv", "train"]

Parameters: TypeAlias = Mapping[str, Any] | Iterable[tuple[str, Any]]


@takes_keywords_by_position
def train(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    evals: Evals | None = None,
    obj: Objective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    evals_result: dict[str, Any] | None = None,
    verbose_eval: bool | int | None = True,
    xgb_model: Any = None,
    callbacks: Sequence[TrainingCallback] | None = None,
    custom_metric: Metric | None = None,
) -> Booster:
    """Train a booster, or more rounds of `xgb_model`. After early stopping it still has all its rounds."""
    evals = list(evals or ())
    booster = Booster(params, [checked_matrix(dtrain, "`dtrain`"), *(matrix for matrix, _ in evals)], xgb_model)
    booster._planned_rounds, booster._is_watched = num_boost_round, bool(evals)
    # The best round of an earlier model would hide the new rounds from an estimator's `predict`.
    booster.set_attr(best_iteration=None, best_score=None)
    chosen = _callbacks(callbacks, verbose_eval, False, early_stopping_rounds, maximize)
    container = CallbackContainer(chosen, custom_metric, output_margin=obj is not None)

    booster = container.before_training(booster)
    if booster._params.get("tree_method") == "sampled" or booster._params.get("process_type") == "update":
        if obj is not None:
            lacks("`obj` under `tree_method=sampled` or `process_type=update`", "use `arrowwood.train`, which has it")

        def after_round(epoch: int) -> bool:
            should_stop = container.after_iteration(booster, epoch, dtrain, evals) or epoch + 1 == num_boost_round
            return should_stop or container.before_iteration(booster, epoch + 1, dtrain, evals)

        if not container.before_iteration(booster, 0, dtrain, evals):
            booster._train_in_one_call(dtrain, num_boost_round, after_round)
    else:
        _step(booster, container, num_boost_round, (dtrain, evals, obj))
    trained: Booster = container.after_training(booster)
    if evals_result is not None:
        evals_result.update(container.history)
    return trained.reset()


def _callbacks(
    given: Sequence[TrainingCallback] | None, period: Any, show_stdv: bool, patience: int | None, maximize: bool | None
) -> list[TrainingCallback]:
    monitor = [EvaluationMonitor(period=int(period), show_stdv=show_stdv)] if period else []
    return [*(given or ()), *monitor, *([EarlyStopping(rounds=patience, maximize=maximize)] if patience else [])]


def _step(model: Any, container: CallbackContainer, rounds: int, job: tuple[DMatrix, Any, Objective | None]) -> bool:
    """Add `rounds` to a booster, or to those of the folds. Return whether a callback has ended them."""
    dtrain, evals, obj = job
    for epoch in range(rounds):
        if container.before_iteration(model, epoch, dtrain, evals):
            return True
        model.update(dtrain, epoch, obj)
        if container.after_iteration(model, epoch, dtrain, evals):
            return True
    return False


@takes_keywords_by_position
def cv(
    params: Parameters,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    *,
    nfold: int = 3,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Iterable[str] = (),
    obj: Objective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, dict[str, Any]]] | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: Metric | None = None,
) -> Any:
    """Cross-validate, and return each metric's mean and deviation by round. Early stopping ends them at the best."""
    if nfold < 2 and folds is None:
        raise XGBoostError(f"`nfold` is {nfold}; give 2 or more")
    # `fpreproc` gets the parameters under the names that the caller gave.
    given = dict(params) if isinstance(params, Mapping) else _parameters.updated({}, params)
    given |= {"eval_metric": listed(metrics)} if metrics else {}
    matrices = make_folds(checked_matrix(dtrain, "`dtrain`"), nfold, folds, stratified, shuffle, seed)
    jobs = [fpreproc(*pair, dict(given)) if fpreproc else (*pair, given) for pair in matrices]
    with engine_errors():
        boosters = FoldBoosters(jobs, num_boost_round)
    chosen = _callbacks(callbacks, verbose_eval, show_stdv, early_stopping_rounds, maximize)
    container = CallbackContainer(chosen, custom_metric, output_margin=obj is not None, is_cv=True)

    boosters = container.before_training(boosters)
    has_stopped = _step(boosters, container, num_boost_round, (dtrain, None, obj))
    best = boosters.attr("best_iteration") if has_stopped else None
    container.after_training(boosters)
    results = {
        f"{name}-{metric}-{statistic}": [pair[index] for pair in values[: None if best is None else int(best) + 1]]
        for name, curves in container.history.items()
        for metric, values in curves.items()
        for index, statistic in enumerate(["mean", "std"])
    }
    if not as_pandas or not importlib.util.find_spec("pandas"):
        return results
    import pandas as pd

    return pd.DataFrame(results)
