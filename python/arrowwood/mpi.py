"""Training under `mpiexec`: every process calls `train`, and all get the same model. See docs/distributed.md."""

from __future__ import annotations

import atexit
import importlib.util
import itertools
import json
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native, _training
from ._collective import with_limits
from ._data import Data, Role, Share, paths_of
from ._errors import WorkerError
from ._model import Model
from ._options import Training, as_seconds

if TYPE_CHECKING:
    from typing_extensions import Unpack

if importlib.util.find_spec("mpi4py") is None:
    raise ImportError("arrowwood.mpi needs mpi4py and an MPI library; run `pip install mpi4py mpich`")

from mpi4py import MPI

__all__ = ["train"]

_EAGER, _BURST = 0.1, 100
"""The seconds for which a waiting process does not sleep, and after them its tests between two sleeps."""


def train(
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: Role = None,
    rounds: int | None = None,
    comm: Any = None,
    same_files: bool = True,
    timeout: float = 1800,
    **options: Unpack[Training],
) -> Model:
    """As `arrowwood.train`, on all the processes of `comm`, by default `COMM_WORLD`.

    Paths are the same on every process, and each reads its share; with `same_files=False` each reads all that it is
    given. Other data is the process's own rows, or None. No process waits for the others over `timeout` seconds.

    In a script that is run as `mpiexec -n 4 python script.py`:

        model = arrowwood.mpi.train({"max_depth": 8}, "data/*.parquet", label="y", rounds=200)
    """
    transport = _Transport(MPI.COMM_WORLD if comm is None else comm, as_seconds(timeout))

    def own(rows: Data) -> Data:
        paths = paths_of(rows)
        return Share(paths, transport.rank, transport.world_size) if paths and same_files else rows

    given = with_limits(options, params, **_limits(transport), verbose=None if transport.rank == 0 else False)
    if isinstance(evals := given.get("evals"), list):
        given["evals"] = [own(rows) for rows in evals]
    elif evals is not None:
        given["evals"] = [own(evals)]
    try:
        return _training.fit(params, own(data), given | {"label": label, "rounds": rounds}, transport)
    finally:
        transport.close()


def _limits(transport: _Transport) -> dict[str, int | None]:
    """The processes on one machine divide its memory, and any processors that they have in common."""
    host, processors = MPI.Get_processor_name(), os.sched_getaffinity(0)
    places = map(
        json.loads, transport.allgather(json.dumps([host, [*processors], _native.available_memory()]).encode())
    )
    near = [(theirs, free) for where, theirs, free in places if where == host]
    rivals = sum(not processors.isdisjoint(theirs) for theirs, _ in near)
    return {
        "threads": max(1, len(processors) // rivals) if rivals > 1 else None,
        "memory": min(free for _, free in near) // 2 // len(near) if len(near) > 1 else None,
    }


class _Transport:
    """It uses the calls that do not block, since the others can neither time out nor be interrupted."""

    def __init__(self, comm: Any, timeout: float) -> None:
        self.rank: int = comm.Get_rank()
        self.world_size: int = comm.Get_size()
        self._timeout, self._is_stuck = timeout, False
        self._comm, request = comm.Idup()
        self._wait(request)

    def _wait(self, request: Any) -> None:
        started, tests = time.monotonic(), itertools.count()
        try:
            while not request.Test():
                waited = time.monotonic() - started
                if waited > self._timeout:
                    raise WorkerError(
                        f"worker {self.rank} has waited {self._timeout:g} s for the others; one has died or hangs, "
                        "or else raise `timeout`"
                    )
                # MPI moves a large message only a little in each test, so even a long wait sleeps only between bursts.
                if waited > _EAGER and next(tests) % _BURST == 0:
                    time.sleep(0.002)
                else:
                    os.sched_yield()
        except BaseException:
            # The call cannot be taken back. Its buffers must stay, and an orderly exit would wait for it.
            self._is_stuck = True
            atexit.register(lambda _request: MPI.COMM_WORLD.Abort(1), request)
            raise

    def close(self) -> None:
        if not self._is_stuck:
            self._comm.Free()

    def allreduce(self, values: NDArray[np.int64]) -> NDArray[np.int64]:
        self._wait(self._comm.Iallreduce(MPI.IN_PLACE, [values, MPI.UINT64_T]))
        return values

    def allgather(self, own: bytes) -> list[bytes]:
        sizes = np.zeros(self.world_size, np.int64)
        sizes[self.rank] = len(own)
        ends = [0, *np.cumsum(self.allreduce(sizes)).tolist()]
        joined = bytearray(ends[-1])
        self._wait(self._comm.Iallgatherv(own, [joined, sizes.tolist()]))
        return [bytes(joined[start:end]) for start, end in itertools.pairwise(ends)]

    def broadcast(self, own: bytes, root: int) -> bytes:
        received = bytearray(own)
        self._wait(self._comm.Ibcast(received, root))
        return bytes(received)
