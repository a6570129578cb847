"""One worker's part in training."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import distributed

from .. import _native, _training
from .._collective import with_limits
from .._data import Data, Partitions
from .._errors import DataError, UsageError, WorkerError
from .._observer import Observer
from ._heap import reusing_memory
from ._mailbox import Mailbox, mailboxes

_PROGRESS_SECONDS = 0.5
"""The time between two reports of progress, each of which passes through the scheduler."""


@dataclass
class Held:
    """The number and the key of each partition that a worker holds.

    These are keys and not futures, because Dask would load all of a task's futures into memory at once.
    """

    partitions: list[tuple[int, Any]]


@dataclass
class Task:
    """The call that trains on one worker.

    The arguments are fields of an object, because Dask would search a list or a dict of arguments for its own keys.
    """

    job: str
    params: Mapping[str, Any] | None
    sets: Sequence[Data]
    """The training set, followed by the evaluation sets."""
    options: dict[str, Any]
    neighbours: int
    """The number of the job's workers on this worker's machine, including itself."""

    def __call__(self) -> tuple[bytes | None, Any, list[tuple[Any, ...]]]:
        """Return the model's bytes (from worker 0 only), the stats, and the reports that must reach the client."""
        worker = distributed.get_worker()
        box = mailboxes(worker).get(self.job)
        if box is None:
            raise WorkerError(f"the worker at {worker.address} has been restarted or stopped; train again")
        box.has_started = box.is_running = True
        try:
            # The task gives up its slot in the worker's pool. Otherwise two jobs could each hold the slot that the
            # other needs on some worker, and deadlock.
            distributed.secede()
            return self._train(worker, box)
        finally:
            box.is_running = False

    def _train(self, worker: Any, box: Mailbox) -> tuple[bytes | None, Any, list[tuple[Any, ...]]]:
        readers = []
        sets = []
        for rows in self.sets:
            if isinstance(rows, Held):
                readers.append(_PartitionReader(box, rows))
                rows = Partitions(readers[-1].read)
            sets.append(rows)
        data, *evals = sets
        limits = {"threads": worker.state.nthreads, "spill_dir": worker.local_directory}
        options = with_limits(self.options, self.params, memory=budget(worker, self.neighbours), **limits)
        relay = _Relay(box, (options.get("callbacks") or ()) if box.rank == 0 else ())
        try:
            with reusing_memory(*_memory_and_threads(options)):
                model = _training.fit(self.params, data, options | {"evals": evals}, box, relay)
        except DataError as error:
            # The message does not say which frame it is about, so its row can be located only if there is one frame.
            if len(readers) == 1:
                error.args = (re.sub(r"^the record batches, row (\d+)", readers[0].locate_row, str(error)),)
            raise
        return (model.to_bytes() if box.rank == 0 else None), model.stats, relay.warnings + relay.last_round


def budget(worker: Any, neighbours: int) -> int:
    """A worker's default budget: half of what it has left under Dask's limit, or else half its share of free memory."""
    available = _native.available_memory()
    if not (limit := worker.memory_manager.memory_limit):
        return available // neighbours // 2
    # Dask spills the partitions that it holds as the worker fills, so even a full worker can find some memory.
    left = max(limit - worker.monitor.get_process_memory(), limit // 4)
    return int(min(left, available)) // 2


def _memory_and_threads(options: dict[str, Any]) -> tuple[int, int]:
    """The job's budget, and an upper bound on its threads. Invalid values are left for the engine to refuse."""
    try:
        return _native.memory_of(options) or 0, max(int(options.get("threads") or os.cpu_count() or 1), 1)
    except (ArithmeticError, TypeError, ValueError, UsageError):
        return 0, 1


class _PartitionReader:
    """Loads a worker's partitions one at a time."""

    def __init__(self, box: Mailbox, held: Held) -> None:
        self._box = box
        self._held = held
        self._sizes: dict[int, int] = {}

    async def _load(self, key: Any) -> Any:
        if key in self._box.worker.data:
            return self._box.worker.data[key]
        # Dask has moved the partition, or has dropped this copy in favour of another worker's.
        found = await self._box.worker.scheduler.gather(keys=[key])
        if found["status"] != "OK":
            raise WorkerError(f"the partition {key} was lost with its worker; train again")
        return found["data"][key]

    def read(self) -> Iterator[tuple[int, Data]]:
        for number, key in self._held.partitions:
            frame = self._box.call(self._load(key), f"the partition {key} has not arrived from its worker")
            self._sizes[number] = len(frame)
            yield number, frame

    def locate_row(self, found: re.Match[str]) -> str:
        """Translate a row number in the engine's message, which counts all this worker's rows, to a partition's row."""
        row = int(found[1])
        for number, size in self._sizes.items():
            if row <= size:
                return f"partition {number}, row {row}"
            row -= size
        return found[0]


class _Relay(Observer):
    """Sends worker 0's progress to the client, and notices when the client has stopped the job.

    Each report is the name of an `Observer` method, followed by its arguments. The client's own observer replays it.
    """

    def __init__(self, box: Mailbox, callbacks: Any) -> None:
        super().__init__(False, callbacks)
        self._box = box
        self._next_report = 0.0
        # Warnings travel with the task's result, because an event may be lost.
        self.warnings: list[tuple[Any, ...]] = []
        self.last_round: list[tuple[Any, ...]] = []

    def _send(self, *reports: tuple[Any, ...]) -> None:
        self._box.check()
        if self._box.rank == 0:
            self._box.worker.log_event(self._box.job, reports)

    def note(self, message: str) -> None:
        self._send(("note", message))

    def warn(self, message: str) -> None:
        self.warnings.append(("warn", message))

    def progress(self, stage: str, done: int, total: int | None) -> None:
        self._box.check()
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _PROGRESS_SECONDS
            self._send(*self.last_round, ("progress", stage, done, total))

    def round(self, number: int, values: list[tuple[str, str, float]], is_estimated: bool) -> bool:
        self.last_round = [("round", number, values, is_estimated)]
        return super().round(number, values, is_estimated)
