"""What carries messages between the workers of one job."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import UsageError


class Collective(Protocol):
    """The workers that train one model, each on its own rows. Give one to `train` as `collective`, on every worker.

    All make the same calls in the same order, on the thread that called `train`. A call must raise, and not wait for
    ever, if another worker has died. Other failures the workers tell each other themselves.

    >>> class Alone:
    ...     rank, world_size = 0, 1
    ...     def allreduce(self, values): return values
    ...     def allgather(self, own): return [own]
    ...     def broadcast(self, own, root): return own
    >>> import arrowwood
    >>> arrowwood.train({}, "examples/flights.parquet", label="late", rounds=2, collective=Alone()).rounds
    2
    """

    @property
    def rank(self) -> int:
        """This worker's number, from 0."""

    @property
    def world_size(self) -> int:
        """The number of workers."""

    def allreduce(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each value's sum over the workers, which wraps on overflow. `values` may be changed and returned."""

    def allgather(self, own: bytes) -> Sequence[bytes]:
        """Every worker's bytes, by rank. They may differ in length."""

    def broadcast(self, own: bytes, root: int) -> bytes:
        """The bytes of worker `root`. They have one length on all the workers."""


class _Watched:
    def __init__(self, collective: Collective) -> None:
        self.rank, self.world_size, self.was_used = collective.rank, collective.world_size, False
        self._collective = collective

    def __getattr__(self, method: str) -> Any:
        self.was_used = True
        return getattr(self._collective, method)


@contextlib.contextmanager
def joined(collective: Collective | None) -> Iterator[object]:
    """The collective for the engine. A failure before the engine has used it reaches the other workers too."""
    if collective is None:
        yield None
        return
    if not all(hasattr(collective, name) for name in ("rank", "world_size", "allreduce", "allgather", "broadcast")):
        raise UsageError("`collective` needs `rank`, `world_size`, `allreduce`, `allgather` and `broadcast`; add them")
    watched = _Watched(collective)
    try:
        yield watched
    except BaseException as error:
        if not watched.was_used:
            with contextlib.suppress(Exception):
                _native.abandon(collective, str(error) or type(error).__name__)
        raise


def with_limits(options: Mapping[str, Any], params: Any, **limits: Any) -> dict[str, Any]:
    """`options`, with a worker's own `limits` for those that the caller has left open."""
    if isinstance(params, Mapping) and (params.get("nthread") or params.get("n_jobs")):
        del limits["threads"]
    return limits | {name: value for name, value in options.items() if value is not None}
