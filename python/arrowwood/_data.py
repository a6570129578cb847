"""From a caller's data, and any arrays beside it, to a source of the engine."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ._chunks import check_width, chunks
from ._columns import Column, column, is_instance
from ._errors import DataError, UsageError
from ._layout import Layout
from ._native import Chunk, Source
from ._report import warn

Path: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = Any
"""A path or a list of them, anything with `__arrow_c_stream__`, a matrix, a dict of columns, or an iterable of such."""
Role: TypeAlias = Any
"""A column's name, a list of names, or the values themselves as an array."""


@dataclass
class Share:
    """One worker's part of the files that all are given."""

    paths: Sequence[Path]
    index: int
    count: int


@dataclass
class Partitions:
    """One worker's pandas frames. Each has a number, which is its place among those of all the workers."""

    read: Callable[[], Iterable[tuple[int, Data]]]


def paths_of(data: Data) -> list[Path] | None:
    many = list(data) if isinstance(data, list | tuple) and data else [data]
    return many if all(isinstance(path, str | os.PathLike) for path in many) else None


def names_of(role: Role) -> list[str] | None:
    """None if it holds values."""
    many = list(role) if isinstance(role, list | tuple) or is_instance(role, "pandas", "Index") else [role]
    return many if all(isinstance(name, str) for name in many) else None


def is_sparse(data: Data) -> bool:
    return is_instance(data, "scipy.sparse", "sparray") or is_instance(data, "scipy.sparse", "spmatrix")


def open_data(
    data: Data,
    roles: Mapping[str, Role],
    layout: Layout | None = None,
    called: Mapping[str, Sequence[str]] | None = None,
) -> tuple[Source, dict[str, list[str]]]:
    """The source, and the columns of each role. An array is named as `called` says, if it does."""
    layout, given = layout or Layout(), {role: value for role, value in roles.items() if value is not None}
    named = {role: names for role, value in given.items() if (names := names_of(value)) is not None}
    arrays = {role: value for role, value in given.items() if role not in named}

    def beside(taken: Collection[str]) -> Chunk | None:
        columns: list[Column] = []
        for role, values in arrays.items():
            own = _columns(role, values, (called or {}).get(role), {*taken, *(name for name, _, _ in columns)})
            named[role] = [name for name, _, _ in own]
            columns += own
        lengths = {name: len(values) for name, _, values in columns}
        if len(set(lengths.values())) > 1:
            raise DataError(f"the arrays given beside the data differ in length: {lengths}; make them agree")
        return Chunk.from_columns(columns) if columns else None

    if paths := data.paths if isinstance(data, Share) else paths_of(data):
        if arrays:
            raise UsageError(f"`{next(iter(arrays))}` holds values, but the data is in files; name its column")
        return Source.Files(paths, (data.index, data.count) if isinstance(data, Share) else None), named
    if is_sparse(data):
        return _of_sparse(data, layout.names, beside(())), named
    if data is None and layout.may_be_none:
        data = Partitions(tuple)
    rest = _numbered(data, layout) if isinstance(data, Partitions) else chunks(data, layout)
    first = next(rest, None) or Chunk.nothing()
    return Source.Chunks(first, rest, beside(first.names)), named


def _numbered(partitions: Partitions, layout: Layout) -> Iterator[Chunk]:
    """The first chunk has no rows, and gives each column of objects the type of its first value in any frame."""
    sample = None
    for _, frame in partitions.read():
        if len(frame):
            sample = frame.iloc[:1].copy() if sample is None else sample
            untyped = [name for name in sample if sample[name].dtype == object and sample[name].isna().all()]
            for name in untyped:
                if len(found := frame[name].dropna()):
                    sample[name] = found.iloc[:1].set_axis(sample.index)
            if not untyped:
                break
    if sample is not None:
        yield next(chunks(sample, layout)).emptied()
    for number, frame in partitions.read():
        for chunk in chunks(frame, layout) if len(frame) else ():
            chunk.set_partition(number)
            yield chunk


def _columns(role: str, values: Any, called: Sequence[str] | None, taken: Collection[str]) -> list[Column]:
    if is_sparse(values):
        raise DataError(f"`{role}` is a sparse matrix; give a dense one, from `toarray()`")
    if hasattr(values, "columns"):
        own = list(getattr(values, "column_names", values.columns))
        parts = [(name, values[name]) for name in (called if called and set(called) == set(own) else own)]
    elif not hasattr(values, "null_count") and np.ndim(values) == 2:
        parts = [(None, part) for part in np.asarray(values).T]
    else:
        parts = [(getattr(values, "name", None), values)]
    if called and len(called) != len(parts):
        raise DataError(f"`{role}` has {len(parts)} column(s), but training had {len(called)}; make them agree")

    def free(at: int, own: object) -> str:
        name = role if len(parts) == 1 else f"{role}_{at}"
        name = own if isinstance(own, str) and own and not re.fullmatch(r"f\d+", own) else name
        if role == "label" and name == own and name in taken:
            warn(f"the data has a column {name!r} too, which is taken for a feature; if it is the label, name it")
        while name in taken:
            name += "_"
        return name

    return [column(called[at] if called else free(at, own), part) for at, (own, part) in enumerate(parts)]


def _of_sparse(matrix: Any, features: Sequence[str] | None, beside: Chunk | None) -> Source:
    if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
        raise DataError(
            f"the sparse array is {matrix.dtype} of the shape {matrix.shape}; give a matrix of real numbers"
        )
    check_width(matrix.shape[1], features)
    rows = matrix.tocsr()
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    parts = zip((rows.indptr, rows.indices, rows.data), (np.int64, np.int32, np.float32), strict=True)
    starts, indices, values = (np.require(part, dtype, ["C_CONTIGUOUS", "ALIGNED"]) for part, dtype in parts)
    return Source.Sparse(rows.shape[1], starts, indices, values, beside)
