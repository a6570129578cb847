"""Turns a caller's data, and any arrays that are given with it, into a source for the engine.

A *role* is a purpose that a column has other than being a feature: the label, the weight, the group and so on. The
caller gives a role either as the name of a column in the data, or as a separate array. The engine knows only columns,
so each such array is given a name and joined to the data as a further column.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._chunks import chunk_from_columns, chunks
from ._columns import Column, as_array, is_instance, is_sparse, to_column
from ._errors import DataError, UsageError
from ._layout import Layout
from ._native import Chunk, Source

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any
"""A path or a list of them, anything with `__arrow_c_stream__`, a matrix, a dict of columns, or an iterable of such."""
Role: TypeAlias = Any
"""A column's name, a list of names, or the values themselves as an array."""
Splitter: TypeAlias = Any
"""A scikit-learn splitter, or pairs of training and test indices."""


@dataclass
class Share:
    """Share number `index`, out of `count`, of files that all the workers are given."""

    paths: Sequence[Path]
    index: int
    count: int


@dataclass
class Partitions:
    """One worker's pandas frames. Each comes with its position among the frames of all the workers."""

    read: Callable[[], Iterable[tuple[int, Data]]]


class OpenedData(NamedTuple):
    source: Source
    roles: dict[str, list[str]]
    """The names of each role's columns."""
    columns: list[str] | None
    """The names of the data's own columns, or None if the data is in files."""


def paths_of(data: Data) -> list[Path] | None:
    """The paths in `data`, or None if it is anything other than a path or a list of paths."""
    items = list(data) if isinstance(data, list | tuple) and data else [data]
    return items if all(isinstance(path, str | os.PathLike) for path in items) else None


def names_of(role: Role) -> list[str] | None:
    """The column names that a role is given as, or None if it is given as values."""
    items = list(role) if isinstance(role, list | tuple) or is_instance(role, "pandas", "Index") else [role]
    return items if all(isinstance(name, str) for name in items) else None


def open_data(
    data: Data,
    roles: Mapping[str, Role],
    layout: Layout | None = None,
    called: Mapping[str, Sequence[str]] | None = None,
) -> OpenedData:
    """Make a source of `data` and of the `roles` that are arrays.

    `called` gives the names that some roles' columns must have, such as those that they had in training.
    """
    layout = layout or Layout()
    given = {role: value for role, value in roles.items() if value is not None}
    named = {role: names for role, value in given.items() if (names := names_of(value)) is not None}
    arrays = {role: value for role, value in given.items() if role not in named}

    if paths := data.paths if isinstance(data, Share) else paths_of(data):
        if arrays:
            raise UsageError(f"`{next(iter(arrays))}` holds values, but the data is in files; name its column")
        share = (data.index, data.count) if isinstance(data, Share) else None
        return OpenedData(Source.Files(paths, share), named, None)
    if is_sparse(data):
        role_columns, array_names = _role_columns(arrays, called or {}, taken=())
        return OpenedData(_sparse_source(data, layout, role_columns), named | array_names, [])
    if data is None and layout.may_be_none:
        data = Partitions(tuple)
    rest = _partition_chunks(data, layout) if isinstance(data, Partitions) else chunks(data, layout)
    first = next(rest, None) or Chunk.nothing()
    role_columns, array_names = _role_columns(arrays, called or {}, taken=first.names)
    return OpenedData(Source.Chunks(first, rest, role_columns), named | array_names, first.names)


def _sparse_source(matrix: Any, layout: Layout, role_columns: Chunk | None) -> Source:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise DataError(
            f"the sparse array is {matrix.dtype} of the shape {matrix.shape}; give a matrix of real numbers"
        )
    if layout.names is not None:
        # The call refuses a matrix of the wrong width.
        layout.names_by_position(matrix.shape[1])
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    parts = zip((rows.indptr, rows.indices, rows.data), (np.int64, np.int32, np.float32), strict=True)
    starts, indices, values = (np.require(part, dtype, ["C_CONTIGUOUS", "ALIGNED"]) for part, dtype in parts)
    return Source.Sparse(rows.shape[1], starts, indices, values, role_columns)


def _partition_chunks(partitions: Partitions, layout: Layout) -> Iterator[Chunk]:
    """Yield a chunk without rows that sets the schema, and then the chunks of each partition."""
    if (sample := _typed_sample(partitions)) is not None:
        yield next(chunks(sample, layout)).emptied()
    for number, frame in partitions.read():
        if len(frame):
            for chunk in chunks(frame, layout):
                chunk.set_partition(number)
                yield chunk


def _typed_sample(partitions: Partitions) -> Any:
    """A frame of one row, in which each column of objects has its first value from any partition.

    The first partition alone would give no type to a column that is all missing there. None if there are no rows.
    """
    sample = None
    for _, frame in partitions.read():
        if not len(frame):
            continue
        if sample is None:
            sample = frame.iloc[:1].copy()
        untyped = [name for name in sample if sample[name].dtype == object and sample[name].isna().all()]
        if not untyped:
            break
        for name in untyped:
            if len(found := frame[name].dropna()):
                sample[name] = found.iloc[:1].set_axis(sample.index)
    return sample


def _role_columns(
    arrays: Mapping[str, Any], called: Mapping[str, Sequence[str]], taken: Collection[str]
) -> tuple[Chunk | None, dict[str, list[str]]]:
    """Make one chunk of the roles that are arrays, and also return the names of each role's columns."""
    columns: list[Column] = []
    names: dict[str, list[str]] = {}
    lengths: dict[str, int] = {}
    for role, values in arrays.items():
        parts = _split_role(role, values, called.get(role), {*taken, *lengths})
        names[role] = list(parts)
        columns += [to_column(name, part) for name, part in parts.items()]
        lengths |= {name: len(part) for name, part in parts.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"the arrays given beside the data differ in length: {lengths}; make them agree")
    return (chunk_from_columns(columns) if columns else None), names


def _split_role(role: str, values: Any, called: Sequence[str] | None, taken: Collection[str]) -> dict[str, Any]:
    """Split a role's array into named columns. Unless `called` gives the names, they avoid those that are `taken`."""
    if is_sparse(values):
        raise DataError(f"`{role}` is a sparse matrix; give a dense one, from `toarray()`")
    if isinstance(values, int):
        raise UsageError(f"`{role}` is the number {values}; name a column as text, such as '{values}' or 'f{values}'")
    if called:
        values = in_order_of(called, role, values)
    if (labels := _labels_of(values)) is not None:
        parts = [(label, values[label]) for label in labels]
    elif not hasattr(values, "null_count") and np.ndim(values) == 2:
        parts = list(enumerate(as_array(values).T))
    else:
        parts = [(getattr(values, "name", None), values)]
    if called and len(called) != len(parts):
        raise DataError(f"`{role}` has {len(parts)} column(s), but training had {len(called)}; make them agree")
    if called:
        return {name: part for name, (_, part) in zip(called, parts, strict=True)}
    named: dict[str, Any] = {}
    for label, part in parts:
        name = _name_of(role, label)
        if len(parts) == 1 and name != label:
            name = role
        while name in taken or name in named:
            name += "_"
        named[name] = part
    return named


def in_order_of(trained: Sequence[str], role: str, values: Any) -> Any:
    """Reorder a table of labels or base margins so that its columns match the `trained` ones by name.

    A table with other names is left to be matched by position, unless a name shows that its order is wrong.
    """
    labels = _labels_of(values)
    if labels is None or len(labels) < 2:
        return values
    names = role_names(role, values)
    # Training adds `_` to a name that the data also has.
    wanted = [name if name in names else name.rstrip("_") for name in trained]
    if set(names) == set(wanted):
        order = [labels[names.index(name)] for name in wanted]
        return values.select(order) if hasattr(values, "column_names") else values[order]
    if any(name in wanted and wanted.index(name) != index for index, name in enumerate(names)):
        raise DataError(f"`{role}` has the columns {labels}, but training had {list(trained)}; make them agree")
    return values


def role_names(role: str, values: Any) -> list[str]:
    """The names that training gives to the columns of a table of labels or base margins."""
    return [_name_of(role, label) for label in _labels_of(values) or ()]


def own_names(values: Any) -> list[Any]:
    """The labels that a table or a series came with. An array without one gives `[None]`."""
    return _labels_of(values) or [getattr(values, "name", None)]


def _labels_of(values: Any) -> list[Any] | None:
    """The labels of a table's columns, or None if `values` is not a table."""
    return list(getattr(values, "column_names", values.columns)) if hasattr(values, "columns") else None


def _name_of(role: str, label: object) -> str:
    """The name for one of a role's columns. A label such as `0` or `f0` could clash with a feature, and is prefixed."""
    is_usable = isinstance(label, str) and label and not re.fullmatch(r"f\d+", label)
    return str(label) if is_usable else f"{role}_{str(label).removeprefix('f')}"
