"""Checks on what the caller gives."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import distributed

from .._columns import is_instance
from .._data import Data, Path, paths_of
from .._errors import UsageError
from .._options import listed


def workers_of(client: Any, chosen: Sequence[str] | None = None) -> list[str]:
    """The addresses, in order of rank."""
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise UsageError("the first argument must be a `distributed.Client` that is not asynchronous; give one")
    living = sorted(client.nthreads())
    addresses = living if chosen is None else list(dict.fromkeys(listed(chosen)))
    if absent := set(addresses) - set(living):
        raise UsageError(f"there is no worker at {min(map(str, absent))}; choose `workers` from {living}")
    if not addresses:
        raise UsageError("there are no workers; start some, and call `client.wait_for_workers`")
    return addresses


def absolute(path: Path) -> str:
    """A worker may be in another directory."""
    return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path)


def files_or_frame(data: Data) -> Any:
    """A list of paths, or a Dask frame."""
    if paths := paths_of(data):
        return [absolute(path) for path in paths]
    if not is_instance(data, "dask.dataframe", "DataFrame"):
        raise UsageError(
            f"a cluster cannot read a {type(data).__name__}; give paths that every worker can open, "
            "or a Dask DataFrame that has the label as a column; `evals` is a list of those"
        )
    return data
