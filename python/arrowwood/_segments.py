"""The table that `Model.evaluate_by` returns."""

from __future__ import annotations

from typing import Any

from . import _native
from ._forks import no_fork


class Segments:
    """A model's figures on each segment. `pyarrow.record_batch(segments)` and `polars.DataFrame(segments)` take them.

    They come from `Model.evaluate_by`. The constructor is private.
    """

    def __init__(self, native: _native.Batch, /) -> None:
        self._native = native

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<arrowwood.Segments: {len(self)} segments, with the columns {self.names}>"

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._native.capsules()

    @property
    def names(self) -> list[str]:
        """The names of the columns that make the segments, followed by those of the figures."""
        return self._native.names()

    def to_pandas(self) -> Any:
        """Convert to a pandas frame. This needs pyarrow."""
        with no_fork:
            import pyarrow

        return pyarrow.record_batch(self).to_pandas()
