"""`DMatrix`: features with their labels, weights and groups, and the pages that they were last binned into."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._layout import default_names
from .._training import BinnedTable
from . import _files
from ._calls import XGBoostError, engine_errors, lacks, takes_keywords_by_position
from ._features import Features, is_sparse
from ._inputs import Input, as_numbers, convert
from .config import get_config

_OF_ROWS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")
"""The fields that have a value, or several, for each row. Weights may be for each group instead."""
_FLOAT_FIELDS = (*_OF_ROWS, "feature_weights")


@dataclass(frozen=True)
class Categories:
    """The categories of each feature, which are None for a numeric one."""

    _lists: Sequence[tuple[str, Any]]

    def empty(self) -> bool:
        """Whether no feature has categories."""
        return all(values is None for _, values in self._lists)

    def to_arrow(self) -> list[tuple[str, Any]]:
        """Return each feature's name, with its categories as a pyarrow array."""
        import pyarrow as pa

        return [(name, None if values is None else pa.array(list(values))) for name, values in self._lists]


class DMatrix:
    """A copy of some rows. They are binned when training first needs them, and the pages are kept for the next run."""

    _features: Features
    _max_bin: int | None = None
    _cache_host_ratio: float | None = None

    @takes_keywords_by_position
    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | Categories | None = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        data_split_mode: int = 0,
    ) -> None:
        if data_split_mode:
            lacks("`data_split_mode` by column", "divide the rows among workers, with `arrowwood.dask`")
        self.missing = np.nan if missing is None else missing
        self.nthread = -1 if nthread is None else nthread
        self.silent = silent
        self._info: dict[str, NDArray[Any]] = {}
        (self._features, names, types), info = self._read(data, enable_categorical)
        self.feature_names = names if feature_names is None else feature_names
        # Categories are matched by name, so those of a model say nothing that the data's own types do not.
        self.feature_types = types if feature_types is None or isinstance(feature_types, Categories) else feature_types
        self.set_info(**info)
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    def _read(self, data: Any, enable_categorical: bool) -> tuple[Input | tuple[Features, Any, Any], dict[str, Any]]:
        """Return the features of `data` with their names and types, and the keywords of `set_info` for the rest."""
        from ._quantile import DataIter

        if isinstance(data, DataIter):
            return data._spool(self.missing, enable_categorical)
        if isinstance(data, str | os.PathLike):
            return _files.read(os.path.expanduser(os.fspath(data)), self.missing)
        threads = self.nthread if self.nthread > 0 else get_config()["nthread"]
        return convert(data, self.missing, enable_categorical, threads), {}

    def _changed(self) -> None:
        self._version = object()
        """Stands for the present contents, in the keys of whatever has been computed from them."""
        self._binned: tuple[object, BinnedTable] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_binned": None, "_info": dict(self._info)}

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: Sequence[str] | None = None,
        feature_weights: Any = None,
    ) -> None:
        """Set whatever is not None."""
        if group is not None and qid is not None:
            raise XGBoostError("`group` and `qid` both give the groups; keep one")
        floats = (label, weight, base_margin, label_lower_bound, label_upper_bound, feature_weights)
        for name, values in zip(_FLOAT_FIELDS, floats, strict=True):
            if values is not None:
                self.set_float_info(name, values)
        if group is not None or qid is not None:
            self.set_group(_sizes_of(np.asarray(qid).ravel()) if group is None else group)
        if feature_names is not None:
            self.feature_names = feature_names
        if feature_types is not None:
            self.feature_types = feature_types

    def set_float_info(self, field: str, data: Any) -> None:
        """Set `label`, `weight`, `base_margin`, a bound of the label, or `feature_weights`. No values unset it."""
        values, rows = as_numbers(data, _checked_field(field)), self.num_row()
        if field == "label" and not np.isfinite(values).all():
            row = np.argwhere(~np.isfinite(values))[0, 0]
            raise XGBoostError(f"Label contains NaN, infinity or a value too large, in row {row}; leave out such rows")
        if field in ("label", "base_margin") and values.ndim == 1 and len(values) > rows > 0 == len(values) % rows:
            values = values.reshape(rows, -1)
        count, what = (self.num_col(), "features") if field == "feature_weights" else (rows, "rows")
        if values.size and field != "weight" and len(values) != count:
            raise XGBoostError(f"`{field}` has {len(values)} values, and there are {count} {what}; give one for each")
        self._set(field, values)

    set_float_info_npy2d = set_float_info

    def _set(self, field: str, values: NDArray[Any]) -> None:
        self._info.pop(field, None)
        if values.size:
            self._info[field] = values
        self._changed()

    def get_float_info(self, field: str) -> NDArray[np.float32]:
        """Return a copy of a field, which is empty if it is not set."""
        return self._info.get(_checked_field(field), np.empty(0, np.float32)).copy()

    def set_uint_info(self, field: str, data: Any) -> None:
        """Set the groups, as `group`, `group_ptr` or `qid`."""
        if field not in ("group", "group_ptr", "qid"):
            raise XGBoostError(f"there is no field {field!r} of whole numbers; choose group, group_ptr or qid")
        self.set_info(**{"group": np.diff(data)} if field == "group_ptr" else {field: data})

    def get_uint_info(self, field: str) -> NDArray[np.uint32]:
        """Return `group_ptr`: the first row of each group, and then the number of rows."""
        if field != "group_ptr":
            raise XGBoostError(f"there is no field {field!r} of whole numbers to get; choose group_ptr")
        sizes = self.get_group()
        return np.append(0, sizes.cumsum()).astype(np.uint32) if len(sizes) else sizes

    def set_label(self, label: Any) -> None:
        self.set_float_info("label", label)

    def set_weight(self, weight: Any) -> None:
        """Set a weight for each row, or for each group."""
        self.set_float_info("weight", weight)

    def set_base_margin(self, margin: Any) -> None:
        self.set_float_info("base_margin", margin)

    def set_group(self, group: Any) -> None:
        """Set the number of rows in each group."""
        sizes = as_numbers(group, "group", np.int64)
        if sizes.size and (sizes.sum() != self.num_row() or sizes.min() < 0):
            raise XGBoostError(f"the groups have {sizes.sum()} rows, and the data {self.num_row()}; make them agree")
        self._set("group", sizes)

    def get_label(self) -> NDArray[np.float32]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float32]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float32]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.uint32]:
        return np.array(self._info.get("group", ()), np.uint32)

    def get_data(self) -> Any:
        """Return the features as a SciPy matrix, which lacks the missing values."""
        return self._features.to_csr()

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        categories = self._features.categories
        return Categories([(name, categories.get(index)) for index, name in enumerate(self._names())])

    @engine_errors()
    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float32]]:
        """Return where each feature's cuts start, and the cuts: those of the last training, or else of `max_bin`."""
        if self._binned is None:
            names = self._engine_names()
            roles = {"label": np.zeros(self.num_row()), "weight": self._row_weights()} | self._column_options(names)
            table = BinnedTable({"max_bin": self._max_bin}, self._features.for_engine(names), **roles)
        native: _native.BinnedTable = (self._binned[1] if self._binned else table)._native
        cuts = [[-np.inf, *feature] for feature in native.cuts()]
        for index, kind in enumerate(self.feature_types or ()):
            if kind == "c":
                cuts[index] = list(range(int(self.get_data()[:, index].max()) + 1))
        return np.cumsum([0, *map(len, cuts)], dtype=np.uint64), np.concatenate(cuts, dtype=np.float32)

    def num_row(self) -> int:
        return self._features.shape[0]

    def num_col(self) -> int:
        return self._features.shape[1]

    def num_nonmissing(self) -> int:
        return self._features.count_present()

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        """Return a matrix of these rows. It has no groups, and `allow_groups` says that they may be lost."""
        if "group" in self._info and not allow_groups:
            raise XGBoostError("a slice would lose the groups; give `allow_groups=True`, and set them again")
        rows = np.asarray(rindex)
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= self.num_row()):
            raise XGBoostError(f"a slice takes the numbers of rows, from 0 to {self.num_row() - 1}; correct them")
        rows = rows.astype(np.intp).ravel()
        part = copy.copy(self)
        part._features = self._features.take(rows)
        of_rows = self._info | ({"weight": self._row_weights()} if "weight" in self._info else {})
        part._info = {name: it[rows] if name in _OF_ROWS else it for name, it in of_rows.items() if name != "group"}
        part._changed()
        return part

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write a file that this class can load, and that XGBoost cannot."""
        _files.save(os.fspath(fname), self._features, self._feature_names, self._feature_types, self._info)

    @property
    def feature_names(self) -> Sequence[str] | None:
        return copy.copy(self._feature_names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._feature_names = self._for_each_feature(names, "feature_names")
        if self._feature_names and len(set(self._feature_names)) < self.num_col():
            raise XGBoostError("`feature_names` must be unique; rename the columns that share a name")

    @property
    def feature_types(self) -> Sequence[str] | None:
        return copy.copy(self._feature_types)

    @feature_types.setter
    def feature_types(self, types: Sequence[str] | None) -> None:
        types = [types] * self.num_col() if isinstance(types, str) else types
        checked = self._for_each_feature(types, "feature_types")
        if unknown := set(checked or ()) - {"c", "float", "i", "int", "q"}:
            raise XGBoostError(f"there is no feature type {min(unknown)!r}; choose q, float, int, i or c")
        self._feature_types = checked

    def _for_each_feature(self, texts: Sequence[str] | None, what: str) -> list[str] | None:
        self._changed()
        if texts is None:
            return None
        if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
            raise XGBoostError(f"`{what}` must be a list of strings; convert them")
        if len(texts) != self.num_col():
            raise XGBoostError(f"`{what}` has {len(texts)} entries for {self.num_col()} features; give one for each")
        return list(map(str, texts))

    def _names(self) -> list[str]:
        return self._feature_names or default_names(self.num_col())

    def _engine_names(self) -> list[str]:
        """The names under which the engine gets the features. Those of a sparse matrix are only numbered."""
        return default_names(self.num_col()) if is_sparse(self._features) else self._names()

    def _column_options(self, names: Sequence[str]) -> dict[str, Any]:
        """The keywords of training that make each column a feature, of the kind that `feature_types` says."""
        categorical = [name for name, kind in zip(names, self._feature_types or (), strict=False) if kind == "c"]
        return {"features": None if is_sparse(self._features) else names, "categorical": categorical}

    def _row_weights(self) -> Any:
        """Each row's weight, or None if there are none."""
        weights, sizes = self._info.get("weight"), self._info.get("group")
        if weights is not None and sizes is not None and len(weights) == len(sizes):
            return weights.repeat(sizes)
        if weights is not None and weights.shape != (self.num_row(),):
            raise XGBoostError(f"there are {weights.size} weights; give one for each row, or for each group")
        return weights


def _checked_field(field: str) -> str:
    if field not in _FLOAT_FIELDS:
        raise XGBoostError(f"there is no field {field!r}; choose from {', '.join(_FLOAT_FIELDS)}")
    return field


def _sizes_of(qid: NDArray[Any]) -> NDArray[np.intp]:
    """The number of rows in each group, from each row's group id."""
    starts = np.flatnonzero(np.append(len(qid) > 0, qid[1:] != qid[:-1]))
    if len(np.unique(qid[starts])) < len(starts):
        raise XGBoostError("the rows of a group must be next to each other; sort them by `qid`")
    return np.diff(starts, append=len(qid))


def checked_matrix(data: Any, what: str) -> DMatrix:
    if not isinstance(data, DMatrix):
        raise TypeError(f"{what} must be a DMatrix of `arrowwood.xgboost`, and is a {type(data).__name__}; make one")
    return data
