"""XGBoost's callbacks, which `train` and `cv` call around each round."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from . import _files
from ._calls import XGBoostError, takes_keywords_by_position

__all__ = [
    "CallbackContainer",
    "EarlyStopping",
    "EvaluationMonitor",
    "LearningRateScheduler",
    "TrainingCallback",
    "TrainingCheckPoint",
]

_Log: TypeAlias = dict[str, dict[str, list[Any]]]
"""Each round's value, by the name of the set and then of the metric. Under `cv` a value is a mean and a deviation."""

_HIGHER_IS_BETTER = ("auc", "pre", "map", "ndcg", "ams@", "r2", "interval-regression-accuracy")
"""How the names of the metrics begin that early stopping maximises. `mape` is not one of them."""


class TrainingCallback:
    """The base of callbacks. Training ends when a method that is called for each round returns true."""

    EvalsLog = _Log

    def __init__(self) -> None:
        pass

    def before_training(self, model: Any) -> Any:
        return model

    def after_training(self, model: Any) -> Any:
        return model

    def before_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        return False

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        return False


class CallbackContainer:
    """Measures each round, keeps the values in `history`, and calls the callbacks in order."""

    def __init__(
        self,
        callbacks: Sequence[TrainingCallback],
        metric: Callable[..., Any] | None = None,
        output_margin: bool = True,
        is_cv: bool = False,
    ) -> None:
        # Any class with these methods will do, so that callbacks which derive from XGBoost's own work too.
        if not all(hasattr(callback, "after_iteration") and not isinstance(callback, type) for callback in callbacks):
            raise TypeError("each callback must be an instance of `TrainingCallback`; derive its class from that")
        if metric is not None and not callable(metric):
            raise TypeError("a custom metric must be a function; name a built-in one in `eval_metric`")
        self.callbacks = list(dict.fromkeys(callbacks))
        self.metric = metric
        self.history: _Log = {}
        self.is_cv = is_cv
        self._output_margin = output_margin

    def _pass_through(self, method: str, model: Any) -> Any:
        for callback in self.callbacks:
            model = getattr(callback, method)(model)
            if not hasattr(model, "num_boosted_rounds"):
                raise TypeError(f"`{type(callback).__name__}.{method}` must return the model")
        return model

    def before_training(self, model: Any) -> Any:
        return self._pass_through("before_training", model)

    def after_training(self, model: Any) -> Any:
        return self._pass_through("after_training", model)

    def before_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        return any(callback.before_iteration(model, epoch, self.history) for callback in self.callbacks)

    def after_iteration(self, model: Any, epoch: int, dtrain: Any, evals: Any) -> bool:
        for name, metric, value in model._measure(evals or (), self.metric, self._output_margin):
            self.history.setdefault(name, {}).setdefault(metric, []).append(value)
        return any(callback.after_iteration(model, epoch, self.history) for callback in self.callbacks)


class LearningRateScheduler(TrainingCallback):
    """Sets the learning rate after each round, from a list or a function of that round's index."""

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__getitem__"):
            raise TypeError("`learning_rates` must be a list, or a function of the round's index")
        self.learning_rates = learning_rates if callable(learning_rates) else learning_rates.__getitem__

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        model.set_param("learning_rate", self.learning_rates(epoch))
        return False


class EarlyStopping(TrainingCallback):
    """Ends training when a metric, by default the last of the last set, has not improved for so many `rounds`."""

    @takes_keywords_by_position
    def __init__(
        self,
        *,
        rounds: int,
        metric_name: str | None = None,
        data_name: str | None = None,
        maximize: bool | None = None,
        save_best: bool | None = False,
        min_delta: float = 0.0,
    ) -> None:
        if min_delta < 0:
            raise XGBoostError(f"`min_delta` is {min_delta}; give 0 or more")
        self.rounds = rounds
        self.metric_name = metric_name
        self.data = data_name
        self.maximize = maximize
        self.save_best = save_best
        self._min_delta = min_delta
        self._start(0)

    def _start(self, earlier_rounds: int) -> None:
        self.starting_round = earlier_rounds
        self.current_rounds = 0
        self.stopping_history: _Log = {}
        self.best_scores: _Log = {}

    def before_training(self, model: Any) -> Any:
        if self.save_best and hasattr(model, "cvfolds"):
            raise XGBoostError("`cv` returns no model, so it takes no `save_best`; leave it out")
        # A callback that is used again must not compare a new model with the last one.
        self._start(model.num_boosted_rounds())
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        if not evals_log:
            raise XGBoostError("early stopping needs at least 1 validation dataset with a metric; give `evals`")
        data = _chosen(self.data, evals_log, "dataset")
        metric = _chosen(self.metric_name, evals_log[data], "metric")
        value = evals_log[data][metric][-1]
        self.stopping_history.setdefault(data, {}).setdefault(metric, []).append(value)
        best = self.best_scores.setdefault(data, {}).setdefault(metric, [])
        if best and not self._improves(metric, _mean(value), _mean(best[-1])):
            self.current_rounds += 1
        else:
            best.append(value)
            self.current_rounds = 0
            model.set_attr(best_score=_mean(value), best_iteration=self.starting_round + epoch)
        return self.current_rounds >= self.rounds

    def _improves(self, metric: str, value: float, best: float) -> bool:
        by_name = metric.startswith(_HIGHER_IS_BETTER) and metric != "mape"
        is_maximised = by_name if self.maximize is None else self.maximize
        return value - self._min_delta > best if is_maximised else value + self._min_delta < best

    def after_training(self, model: Any) -> Any:
        if not self.save_best or not self.best_scores:
            return model
        best = model[: model.best_iteration + 1]
        best.set_attr(best_iteration=model.best_iteration, best_score=model.best_score)
        return best


def _chosen(name: str | None, among: dict[str, Any], kind: str) -> str:
    if name and name not in among:
        raise XGBoostError(f"early stopping has no {kind} named {name!r}; choose from {', '.join(among)}")
    return name or next(reversed(among))


def _mean(value: Any) -> float:
    return float(value[0] if isinstance(value, tuple) else value)


class EvaluationMonitor(TrainingCallback):
    """Prints the metrics of every `period`-th round, and of the last."""

    def __init__(
        self, rank: int = 0, period: int = 1, show_stdv: bool = False, logger: Callable[[str], object] | None = None
    ) -> None:
        if period < 1:
            raise XGBoostError(f"`period` is {period}; give 1 or more")
        self.printer_rank = rank
        self.period = period
        self.show_stdv = show_stdv
        self._logger = logger
        self._unprinted: str | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        if evals_log and self.printer_rank == 0:
            latest = [(f"{data}-{name}", it[-1]) for data, metrics in evals_log.items() for name, it in metrics.items()]
            self._unprinted = f"[{epoch}]" + "".join(f"\t{name}:{self._text(value)}" for name, value in latest)
            if epoch % self.period == 0:
                self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _text(self, value: Any) -> str:
        return f"{_mean(value):.5f}" + (f"+{value[1]:.5f}" if self.show_stdv and isinstance(value, tuple) else "")

    def _print(self) -> None:
        line, self._unprinted = self._unprinted, None
        if line and self._logger:
            self._logger(line + "\n")
        elif line:
            print(line, flush=True)


class TrainingCheckPoint(TrainingCallback):
    """Saves the model after every `interval` rounds, as `NAME_ROUND.ubj` or `NAME_ROUND.pkl` in `directory`."""

    default_format = "ubj"

    def __init__(
        self, directory: str | os.PathLike[str], name: str = "model", as_pickle: bool = False, interval: int = 100
    ) -> None:
        if interval < 1:
            raise XGBoostError(f"`interval` is {interval}; give 1 or more")
        self._prefix = os.path.join(directory, name)
        self._as_pickle = as_pickle
        self._interval = interval
        self._earlier_rounds = 0

    def before_training(self, model: Any) -> Any:
        self._earlier_rounds = model.num_boosted_rounds()
        return model

    def after_iteration(self, model: Any, epoch: int, evals_log: _Log) -> bool:
        if epoch and epoch % self._interval == 0:
            stem = f"{self._prefix}_{self._earlier_rounds + epoch}"
            if self._as_pickle:
                _files.replace_file(f"{stem}.pkl", lambda file: pickle.dump(model, file))
            else:
                model.save_model(f"{stem}.{self.default_format}")
        return False
