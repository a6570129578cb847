"""The values of a matrix's features, in memory or in a temporary file. Features are known only by position here."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._chunks import Converted, chunk_from_columns, row_slices
from .._columns import Column, to_column
from .._native import Chunk
from .._observer import warn
from ._calls import XGBoostError, lacks

Indices: TypeAlias = NDArray[np.intp]
Recoding: TypeAlias = Mapping[int, Sequence[Any] | None]
"""A model's categories by their codes, for each categorical feature. `_codes.py` makes one."""


@dataclass(frozen=True)
class Dense:
    """A matrix in which NaN is missing. A feature that has `categories` holds positions in that list."""

    values: NDArray[Any]
    categories: Mapping[int, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.values.shape[1]

    def take(self, rows: Indices) -> Dense:
        return Dense(self.values[rows], self.categories)

    def pieces(self) -> Iterator[Dense]:
        """The rows of each chunk, a column after another as the engine takes them."""
        return (Dense(np.asfortranarray(self.values[rows]), self.categories) for rows in row_slices(*self.shape))

    def count_present(self) -> int:
        return sum(int(np.count_nonzero(~np.isnan(self.values[rows]))) for rows in row_slices(*self.shape))

    def to_csr(self) -> Any:
        from scipy.sparse import csr_matrix

        is_present = ~np.isnan(self.values)
        starts = np.append(0, is_present.sum(1).cumsum())
        return csr_matrix((self.values[is_present], is_present.nonzero()[1], starts), self.shape, np.float32)

    def for_engine(self, names: Sequence[str], recoding: Recoding | None = None) -> Any:
        """The rows as arrowwood takes them. With a `recoding`, they are for a model that exists."""
        return Converted(self.chunks(names, recoding))

    def chunks(self, names: Sequence[str], recoding: Recoding | None) -> Iterator[Chunk]:
        lists = dict(self.categories)
        if recoding is not None:
            # A model that has no names for a feature's categories takes codes, and one that has them takes names.
            lists = {
                index: lists.get(index, theirs or None) for index, theirs in recoding.items() if theirs is not None
            }
        named = {index: (to_column(names[index], it), len(it)) for index, it in lists.items() if it is not None}
        for rows in row_slices(*self.shape):
            part = self.values[rows].T
            part = part if part.strides[1] == part.itemsize else part.copy()
            yield chunk_from_columns([_column(name, part[index], named.get(index)) for index, name in enumerate(names)])


def _column(name: str, values: NDArray[Any], categories: tuple[Column, int] | None) -> Column:
    if categories is None:
        return to_column(name, values)
    names, count = categories
    is_missing = ~((values >= 0) & (values < count))
    if (is_unknown := is_missing & ~np.isnan(values)).any():
        warn(f"feature {name!r} has the code {values[is_unknown][0]:g}, which no category has; it counts as missing")
    codes = np.where(is_missing, 0, values).astype(np.int32)
    return Column(name, "dictionary", (codes, names, False), is_missing.view(np.uint8))


@dataclass(frozen=True)
class Sparse:
    """A SciPy matrix in compressed rows, in which an absent value is missing."""

    matrix: Any
    categories: Mapping[int, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    def take(self, rows: Indices) -> Sparse:
        return Sparse(self.matrix[rows])

    def count_present(self) -> int:
        return int(self.matrix.nnz)

    def to_csr(self) -> Any:
        return self.matrix.copy()

    def for_engine(self, names: Sequence[str], recoding: Recoding | None = None) -> Any:
        """The matrix, with a column for each of `names`. A LibSVM file may have lacked the last ones."""
        if recoding and any(recoding.values()):
            lacks("codes in a sparse matrix for categories that have names", "give a dense matrix or a table")
        matrix = self.matrix
        return type(matrix)((matrix.data, matrix.indices, matrix.indptr), (self.shape[0], len(names)))


class Spool:
    """Batches in a file that has no name, and so is gone with the process.

    Dense batches are cut into pieces, and one piece at a time is in memory however large the caller's batches were.
    """

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._ends = [0]
        self._batch_count = 0
        self.shape = (0, 0)
        self.is_sparse = False
        self.categories: Mapping[int, Any] = {}

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def append(self, batch: Dense | Sparse) -> None:
        rows, columns = batch.shape
        is_sparse = isinstance(batch, Sparse)
        self._batch_count += 1
        if self._batch_count == 1:
            self.is_sparse, self.categories = is_sparse, batch.categories
        elif (columns, is_sparse, set(batch.categories)) != (self.shape[1], self.is_sparse, set(self.categories)):
            raise XGBoostError(f"batch {self._batch_count} has other columns than the first; give all the same")
        for piece in [batch] if isinstance(batch, Sparse) else batch.pieces():
            pickle.dump(piece, self._file, pickle.HIGHEST_PROTOCOL)
            self._ends.append(self._file.tell())
        self._file.flush()
        self.shape = (self.shape[0] + rows, columns)

    def batches(self) -> Iterator[Dense | Sparse]:
        for start, end in zip(self._ends, self._ends[1:], strict=False):
            # Reading at an offset leaves the file's position alone, which other threads and forked children share.
            yield pickle.loads(self._read(start, end))

    def _read(self, start: int, end: int) -> bytes:
        # One call reads less than 2 GiB.
        step = 1 << 30
        return b"".join(os.pread(self._file.fileno(), min(step, end - at), at) for at in range(start, end, step))

    def take(self, rows: Indices) -> Spool:
        if (np.diff(rows) < 0).any():
            lacks("shuffled slices of a matrix that came from an iterator", "give the rows in ascending order")
        taken, start = Spool(self._folder), 0
        for batch in self.batches():
            end = start + batch.shape[0]
            taken.append(batch.take(rows[rows.searchsorted(start) : rows.searchsorted(end)] - start))
            start = end
        return taken

    def count_present(self) -> int:
        return sum(batch.count_present() for batch in self.batches())

    def to_csr(self) -> Any:
        from scipy.sparse import vstack

        return vstack([batch.to_csr() for batch in self.batches()], "csr")

    def for_engine(self, names: Sequence[str], recoding: Recoding | None = None) -> Any:
        if self.is_sparse:
            return Sparse(self._mapped_matrix()).for_engine(names, recoding)
        dense = (batch for batch in self.batches() if isinstance(batch, Dense))
        return Converted(chunk for batch in dense for chunk in batch.chunks(names, recoding))

    def _mapped_matrix(self) -> Any:
        """The batches as one matrix whose values stay in files, since the engine takes sparse rows only as a whole."""
        from scipy.sparse import csr_matrix

        lengths = []
        with tempfile.TemporaryFile(dir=self._folder) as values, tempfile.TemporaryFile(dir=self._folder) as indices:
            for batch in self.batches():
                matrix = batch.to_csr()
                matrix.data.tofile(values)
                matrix.indices.astype(np.int32).tofile(indices)
                lengths.append(np.diff(matrix.indptr))
            starts = np.append(0, np.concatenate(lengths).cumsum())
            if not starts[-1]:
                return csr_matrix(self.shape, dtype=np.float32)
            return csr_matrix(
                (np.memmap(values, np.float32, "r"), np.memmap(indices, np.int32, "r"), starts), self.shape
            )


Features: TypeAlias = Dense | Sparse | Spool


def is_sparse(features: Features) -> bool:
    return features.is_sparse if isinstance(features, Spool) else isinstance(features, Sparse)
