"""Checks the client, the workers and the data that a caller gives."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import distributed

from .._columns import is_instance
from .._data import Data, Path, names_of, paths_of
from .._errors import UsageError
from .._keywords import ROLES
from .._options import listed


def workers_of(client: Any, chosen: Sequence[str] | None = None) -> list[str]:
    """The addresses of the `chosen` workers, or else of all the client's workers, in order of rank."""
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
    """Make a local path absolute, because a worker may run in another directory."""
    return os.fspath(path) if "://" in os.fspath(path) else os.path.abspath(path)


def files_or_frame(data: Data) -> Any:
    """Return `data` as a list of absolute paths or as a Dask frame, and refuse anything else."""
    if paths := paths_of(data):
        return [absolute(path) for path in paths]
    if not is_instance(data, "dask.dataframe", "DataFrame"):
        raise UsageError(
            f"a cluster cannot read a {type(data).__name__}; give paths that every worker can open, "
            "or a Dask DataFrame that has the label as a column; `evals` is a list of those"
        )
    return data


def check_roles_are_columns(options: Mapping[str, Any]) -> None:
    """Refuse a role that is an array, whose values could not be matched with the partitions."""
    for role in options.keys() & ROLES:
        if names_of(options[role]) is None:
            raise UsageError(f"`{role}` must be a column's name here; add the values to the frame with `assign`")
