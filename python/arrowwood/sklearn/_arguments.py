"""The estimators' constructor arguments. scikit-learn needs each one spelt out, so there is no `**kwargs`."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from .._custom import Metric
from .._data import Path
from .._errors import UsageError
from .._observer import Round
from .._options import listed

_ALIASES = {"learning_rate": "eta", "reg_alpha": "alpha", "gamma": "min_split_loss", "seed": "random_state"}
"""For some of a model's parameters, the other name under which the constructor also takes them."""


@dataclasses.dataclass(kw_only=True, repr=False, eq=False)
class Arguments(BaseEstimator):  # type: ignore[misc]
    """The constructor that all the estimators share. None leaves a parameter at its default."""

    n_estimators: int | None = None
    auto: bool | None = None
    objective: str | Callable[..., Any] | None = None
    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    callbacks: Sequence[Callable[[Round], object]] | None = None
    missing: float | None = math.nan
    importance_type: str | None = None
    feature_types: Sequence[str] | None = None
    ordered: str | Sequence[str] | Mapping[str, Any] | None = None
    random_state: Any = None
    n_jobs: int | None = None
    memory: int | str | None = None
    spill_dir: Path | Sequence[Path] | None = None
    # These two are accepted for XGBoost's sake and ignored, because both are always on.
    enable_categorical: bool | None = None
    validate_parameters: bool | None = None

    # `get_xgb_params` passes on every field from here to the end as a parameter of training.
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    learning_rate: float | None = None
    verbosity: int | None = None
    booster: str | None = None
    tree_method: str | None = None
    sample_rows: int | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    scale_pos_weight: float | None = None
    base_score: float | Sequence[float] | None = None
    num_parallel_tree: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    feature_weights: Any = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    cat_smooth: float | None = None
    cat_penalty: float | None = None
    min_cat_rows: int | None = None
    max_categories: int | None = None
    multi_strategy: str | None = None
    device: str | None = None

    # XGBoost's estimators take these through `**kwargs`.
    eta: float | None = None
    alpha: float | None = None
    min_split_loss: float | None = None
    seed: int | None = None
    nthread: int | None = None
    num_class: int | None = None
    disable_default_eval_metric: bool | None = None
    huber_slope: float | None = None
    tweedie_variance_power: float | None = None
    quantile_alpha: Any = None
    expectile_alpha: Any = None
    lambdarank_pair_method: str | None = None
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool | None = None
    lambdarank_score_normalization: bool | None = None
    lambdarank_unbiased: bool | None = None
    lambdarank_bias_norm: float | None = None
    ndcg_exp_gain: bool | None = None
    rate_drop: float | None = None
    skip_drop: float | None = None
    one_drop: bool | None = None
    sample_type: str | None = None
    normalize_type: str | None = None
    process_type: str | None = None
    updater: str | None = None
    sparse_threshold: float | None = None
    device_memory: int | str | None = None

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the arguments that have been given, as the `params` of `arrowwood.train`."""
        names = [field.name for field in dataclasses.fields(Arguments)]
        params = {name: getattr(self, name) for name in names[names.index("max_depth") :]}
        params["objective"] = None if callable(self.objective) else self.objective
        params["eval_metric"] = [metric for metric in self._metrics() if isinstance(metric, str)] or None
        params["nthread"] = self._threads()
        if isinstance(self.random_state, np.random.Generator):
            params["random_state"] = self.random_state.integers(2**31)
        elif self.random_state is None or isinstance(self.random_state, numbers.Integral):
            params["random_state"] = self.random_state
        else:
            params["random_state"] = check_random_state(self.random_state).randint(2**31 - 1)
        return {name: value for name, value in params.items() if value is not None}

    def _adopt_arguments(self, loaded: Mapping[str, Any]) -> None:
        """Set the arguments to those of a loaded model, except for any that the user has given."""
        defaults = {field.name: field.default for field in dataclasses.fields(Arguments)}
        # The arguments that came from a previously loaded model are reset, since the user did not give them.
        for name, value in getattr(self, "_loaded_arguments", {}).items():
            if getattr(self, name) is value:
                setattr(self, name, defaults[name])

        def is_unset(name: str) -> bool:
            value = getattr(self, name)
            return value is None or (isinstance(value, float) and math.isnan(value))

        self._loaded_arguments = {
            name: value
            for name, value in loaded.items()
            if name in defaults and value is not None and is_unset(name) and is_unset(_ALIASES.get(name, name))
        }
        self.set_params(**self._loaded_arguments)

    def _metrics(self) -> list[str | Metric]:
        return [] if self.eval_metric is None else listed(self.eval_metric)

    def _threads(self) -> int | None:
        """The number of threads, if one is given. As in joblib, -1 is all the processors and -2 is all but one."""
        if self.n_jobs and self.nthread and self.n_jobs != self.nthread:
            raise UsageError(f"`n_jobs` is {self.n_jobs} and `nthread` is {self.nthread}; give one of them")
        threads = self.n_jobs or self.nthread or None
        if isinstance(threads, numbers.Integral) and threads < 0:
            import joblib

            return int(joblib.effective_n_jobs(threads))
        return threads

    def _categorical(self, names: Sequence[str]) -> list[str]:
        """The columns among `names` that `feature_types` marks as categorical."""
        if self.feature_types is None:
            return []
        if len(self.feature_types) != len(names):
            raise UsageError(f"`feature_types` has {len(self.feature_types)} entries; give one for each feature")
        return [name for name, kind in zip(names, self.feature_types, strict=True) if kind == "c"]
