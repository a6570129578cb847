"""The matrices that XGBoost bins as it makes them, and the iterator that feeds them a batch at a time."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._observer import warn
from .._options import listed
from ._calls import XGBoostError, takes_keywords_by_position
from ._features import Spool
from ._inputs import as_numbers, convert
from ._matrix import Categories, DMatrix
from .config import get_config


class DataIter(ABC):
    """Gives a matrix its rows a batch at a time. It is read once, into a temporary file beside `cache_prefix`."""

    cache_prefix: str | None = None

    def __init__(
        self,
        cache_prefix: str | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix
        self.on_host = on_host
        self.min_cache_page_bytes = min_cache_page_bytes

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Pass the next batch to `input_data`, with the keywords of `DMatrix`, or return False if there is none."""

    def _spool(self, missing: float, enable_categorical: bool) -> tuple[tuple[Spool, Any, Any], dict[str, Any]]:
        """Read all the batches, and return what `DMatrix._read` does."""
        spill_dir = get_config()["spill_dir"]
        folder = os.path.dirname(os.path.abspath(self.cache_prefix)) if self.cache_prefix else None
        try:
            spool = Spool(folder or (listed(spill_dir)[0] if spill_dir else None))
        except OSError as error:
            raise XGBoostError(f"cannot keep the batches: {error}; correct `cache_prefix` or `spill_dir`") from error
        descriptions: list[tuple[Any, Any]] = []
        infos: list[dict[str, Any]] = []

        def input_data(
            *by_position: object,
            data: Any = None,
            feature_names: Sequence[str] | None = None,
            feature_types: Sequence[str] | None = None,
            **info: Any,
        ) -> None:
            if by_position:
                raise TypeError(
                    "Keyword arguments are all that `input_data` takes; write `input_data(data=X, label=y)`"
                )
            features, names, types = convert(data, missing, enable_categorical)
            names = names if feature_names is None else list(feature_names)
            if descriptions and names != descriptions[0][0]:
                raise XGBoostError(f"batch {len(infos) + 1} has other feature names than the first; give all the same")
            spool.append(features)
            descriptions.append((names, types if isinstance(feature_types, Categories | None) else feature_types))
            infos.append({name: _copied(name, values) for name, values in info.items() if values is not None})

        self.reset()
        while self.next(input_data):
            pass
        self.reset()
        if not infos:
            raise XGBoostError("the iterator gave no batch; call `input_data` in `next`, and return True after it")
        if any(info.keys() != infos[0].keys() for info in infos):
            raise XGBoostError("only some batches have labels, weights or the like; give all the same keywords")
        whole = {name: np.concatenate([info[name] for info in infos]) for name in infos[0]}
        if "feature_weights" in whole:
            whole["feature_weights"] = infos[0]["feature_weights"]
        return (spool, *descriptions[0]), whole


def _copied(name: str, values: Any) -> Any:
    """Copy a batch's labels or the like, since the iterator may refill its buffers. Ids keep all their digits."""
    return np.array(values).ravel() if name in ("qid", "group") else as_numbers(values, name)


class QuantileDMatrix(DMatrix):
    """A `DMatrix` that brings its own `max_bin`. Rows to evaluate on always get training's cuts, as `ref` asks."""

    @takes_keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **options: Any,
    ) -> None:
        if max_quantile_batches is not None:
            warn("`max_quantile_batches` is not used, since cuts come from exact counts of all the rows; leave it out")
        super().__init__(data, label, weight=weight, base_margin=base_margin, **options)
        self._max_bin = ref._max_bin if max_bin is None and ref is not None else max_bin
        self.max_bin = self._max_bin or 256


class ExtMemQuantileDMatrix(QuantileDMatrix):
    """The same as a `QuantileDMatrix` of an iterator, since all pages spill when they outgrow the budget."""

    def __init__(self, data: DataIter, *, cache_host_ratio: float | None = None, **options: Any) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"the data must be a DataIter, and is a {type(data).__name__}; use a QuantileDMatrix")
        super().__init__(data, **options)
        self._cache_host_ratio = cache_host_ratio
