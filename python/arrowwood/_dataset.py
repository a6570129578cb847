"""`Dataset`, a folder of rows that grows, and `describe`, which shows how any data would be read."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import Data, Path, open_data
from ._observer import Observer
from ._options import Limits, Reading, checked, listed

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Dataset:
    """A dataset's folder. Pass it as the data to train on it, and later runs will reuse its binned pages.

    `keep_last` is a number of rows, or an age such as `"30d"`. The `unchecked` columns may hold anything, because
    training will drop them or read them as categories.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Dataset(folder).append({"x": [1.0, 2.0], "y": [0, 1]})["total_rows"]
    2
    """

    def __init__(self, folder: Path, *, keep_last: int | str | None = None, unchecked: Sequence[str] = ()) -> None:
        self._folder = os.fspath(folder)
        self._settings = {"keep_last": keep_last, "unchecked": listed(unchecked)}

    def __fspath__(self) -> str:
        return self._folder

    def __repr__(self) -> str:
        return f"Dataset({self._folder!r})"

    def append(self, data: Data, *, spill_dir: Path | None = None, **options: Unpack[Reading]) -> dict[str, int]:
        """Add all the rows or none, durably, and return the counts. A file that was added before is left out."""
        given = checked({**options, "spill_dir": spill_dir}, [*Reading.__annotations__, "spill_dir"])
        given |= self._settings
        with Observer(given.get("verbose")) as observer:
            return dict(json.loads(_native.append(self, open_data(data, {}).source, given | {"observer": observer})))

    def info(self, **options: Unpack[Limits]) -> dict[str, Any]:
        """Return the dataset's rows, segments and size, and how far its newest segment has drifted."""
        given = checked(options, Limits.__annotations__)
        with Observer(given.get("verbose")) as observer:
            return dict(json.loads(_native.info(self, given | {"observer": observer})))


def describe(data: Data, **options: Unpack[Reading]) -> dict[str, Any]:
    """Return how each column would be read, as `arrowwood describe --json` does.

    >>> describe({"town": ["a", "b", None]})["columns"][0]["categories"]
    2
    """
    given = checked(options, Reading.__annotations__)
    with Observer(given.get("verbose")) as observer:
        return dict(json.loads(_native.describe(open_data(data, {}).source, given | {"observer": observer})))
