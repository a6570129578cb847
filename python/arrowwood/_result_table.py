"""A small table of figures, such as a model's segments or the trials of a search."""

from __future__ import annotations

from typing import Any

from . import _native
from ._forks import no_fork


class ResultTable:
    """A table that `pyarrow.record_batch(table)` and `polars.DataFrame(table)` take without a copy.

    It comes from `Model.evaluate_by` or `Tuning.trials`. The constructor is private.
    """

    def __init__(self, native: _native.Batch, /) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<arrowwood.ResultTable: {len(self)} rows, with the columns {self.names}>"

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.capsules()

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return self._native.names()

    def to_pandas(self) -> Any:
        """Convert to a pandas frame. This needs pyarrow."""
        with no_fork:
            import pyarrow

        return pyarrow.record_batch(self).to_pandas()
