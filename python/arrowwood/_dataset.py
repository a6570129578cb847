"""`Dataset`, a folder of rows that grows, and `describe`, which shows how any data would be read."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from numbers import Integral
from typing import TYPE_CHECKING, Any

from . import _native
from ._data import Data, Path, open_data
from ._errors import UsageError
from ._observer import Observer
from ._options import Limits, Reading, checked, listed

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Dataset:
    """A dataset's folder. Pass it as the data to train on it, and later runs will reuse its binned pages.

    `keep_last` is a number of rows, or an age such as `"30d"`, which follows the column `time` if there is one. The
    `unchecked` columns may hold anything, because training will drop them or read them as categories.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     Dataset(folder).append({"x": [1.0, 2.0], "y": [0, 1]})["total_rows"]
    2
    """

    def __init__(
        self,
        folder: Path,
        *,
        keep_last: int | str | None = None,
        time: str | None = None,
        unchecked: Sequence[str] = (),
    ) -> None:
        self._folder = os.fspath(folder)
        self._settings = {"keep_last": keep_last, "time": time, "unchecked": listed(unchecked)}

    def __fspath__(self) -> str:
        return self._folder

    def __repr__(self) -> str:
        return f"Dataset({self._folder!r})"

    def append(
        self,
        data: Data,
        *,
        again: bool = False,
        force: bool = False,
        commit_every: int | str | timedelta | None = None,
        rejects: Path | None = None,
        spill_dir: Path | None = None,
        **options: Unpack[Reading],
    ) -> dict[str, int]:
        """Add all the rows or none, durably, and return the counts. A file that was added before is left out.

        `again` adds a file whose rows have been dropped, and `force` confirms a `keep_last` that would drop most rows.
        With `commit_every`, a number of rows or a time, a stream is committed as it arrives.
        """
        own = {"again": again, "force": force, "commit_every": commit_every, "rejects": rejects, "spill_dir": spill_dir}
        given = checked({**options, **own}, [*Reading.__annotations__, *own])
        return dict(self._run(_native.Dataset.append, given, open_data(data, {}).source))

    def info(self, *, label: str | Sequence[str] = (), **options: Unpack[Limits]) -> dict[str, Any]:
        """Return the dataset's rows, segments and size, and how far its newest segment has drifted."""
        return dict(
            self._run(_native.Dataset.info, checked(options, Limits.__annotations__) | {"label": listed(label)})
        )

    def segments(self) -> list[dict[str, Any]]:
        """Return the `number`, the `rows`, the times and the `source` of each appended file, stream or commit."""
        return list(self._run(_native.Dataset.segments, {}))

    def remove(self, first: int, last: int | None = None, **options: Unpack[Limits]) -> int:
        """Remove the segment with the number `first`, or those from it to `last`. Return the number of their rows."""
        numbers = _number(first), _number(first if last is None else last)
        return int(self._run(_native.Dataset.remove, checked(options, Limits.__annotations__), *numbers))

    def replace(self, number: int, data: Data, *, force: bool = False, **options: Unpack[Reading]) -> int:
        """Put the rows of `data` in the place of a segment, and return how many they are."""
        given = checked(options, Reading.__annotations__) | {"force": force}
        return int(self._run(_native.Dataset.replace, given, _number(number), open_data(data, {}).source))

    def models(self, path: Path) -> list[dict[str, Any]]:
        """Return the models that `arrowwood dataset watch` has kept for the file at `path`, oldest first."""
        return list(self._run(_native.Dataset.models, {}, path))

    def rollback(self, path: Path, to: int | None = None) -> int:
        """Make the model with the number `to` live, or else the one that was live before. Return its number."""
        return int(self._run(_native.Dataset.rollback, {}, path, None if to is None else _number(to)))

    def _run(self, method: Callable[..., str], given: dict[str, Any], *arguments: Any) -> Any:
        with Observer(given.get("verbose")) as observer:
            options = given | self._settings | {"observer": observer}
            return json.loads(method(_native.Dataset(self._folder), *arguments, options))


def _number(number: Any) -> int:
    if not isinstance(number, Integral) or not 0 < int(number) < 2**64:
        raise UsageError(f"no segment or model has the number {number!r}; they count from 1")
    return int(number)


def describe(data: Data, **options: Unpack[Reading]) -> dict[str, Any]:
    """Return how each column would be read, as `arrowwood describe --json` does.

    >>> describe({"town": ["a", "b", None]})["columns"][0]["categories"]
    2
    """
    given = checked(options, Reading.__annotations__)
    with Observer(given.get("verbose")) as observer:
        return dict(json.loads(_native.describe(open_data(data, {}).source, given | {"observer": observer})))
