"""The client's part in training: it hands out the rows, and watches the workers."""

from __future__ import annotations

import collections
import contextlib
import queue
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from distributed.comm import get_address_host

from .._data import Data, Share
from .._errors import UsageError, WorkerError
from .._keywords import PATH_KEYWORDS
from .._model import Model
from .._observer import Observer, verbosity
from .._options import Training, as_pairs, as_seconds, checked, listed
from .._splitter import is_splitter
from .._training import TRAINING_KEYWORDS, as_model, checked_callbacks
from ._cluster import absolute, check_roles_are_columns, files_or_frame, workers_of
from ._mailbox import close_mailbox, lost, open_mailbox
from ._watch import DEFAULT_TIMEOUT, Watch, ask, compute, have_ended
from ._worker import Held, Task

if TYPE_CHECKING:
    from typing_extensions import Unpack

_STOP_POLL_SECONDS = 0.1
"""The pause between two attempts to stop a job's workers."""
_STOP_GRACE_SECONDS = 10
"""The seconds that a stopped job's workers get to write its checkpoint and free their memory."""


def train(
    client: Any,
    params: Mapping[str, Any] | None,
    data: Data,
    *,
    label: str | Sequence[str] | None = None,
    rounds: int | None = None,
    workers: Sequence[str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    **options: Unpack[Training],
) -> Model:
    """Train as `arrowwood.train` does, on the client's `workers`, by default all.

    `data` and `evals` are paths or Dask frames. `memory` and `threads` apply to each worker. The job fails if a worker
    does not answer for `timeout` seconds, or if Dask keeps a worker paused for that long before it can start.
    """
    given = _options_for_workers({**options, "label": label, "rounds": rounds})
    addresses = workers_of(client, workers)
    timeout = as_seconds(timeout)
    evals = given.pop("evals", [])
    sets = [files_or_frame(rows) for rows in [data, *(evals if isinstance(evals, list) else [evals])]]
    # Dask keeps a partition only while its future is referred to, so this list must live until the job has ended.
    futures_of_sets = [
        None if isinstance(rows, list) else _persist(client, rows, workers and addresses, timeout) for rows in sets
    ]
    # Any set of workers gives the same model, so unless the caller chose them, there is no need to wait for one.
    paused = _paused_workers(client, addresses, timeout) if workers is None else []
    addresses = [address for address in addresses if address not in paused]
    placements = [_place(client, futures, addresses) if futures else None for futures in futures_of_sets]
    if all(placements):
        # No set is in files, so a worker that holds no partition would have nothing to read.
        holders = {address for placement in placements for address in placement or ()}
        addresses = [address for address in addresses if address in holders]

    job = f"arrowwood-{uuid.uuid4().hex}"
    workers_on_host = collections.Counter(map(get_address_host, addresses))
    tasks = {}
    for rank, address in enumerate(addresses):
        shares = [
            Held(placement.get(address, [])) if placement else Share(rows, rank, len(addresses))
            for rows, placement in zip(sets, placements, strict=True)
        ]
        tasks[address] = Task(job, params, shares, given, workers_on_host[get_address_host(address)])
    with Observer(verbosity(given.get("verbose"), as_pairs(params))) as observer:
        for address in paused:
            observer.note(f"the worker at {address} is left out, since Dask has paused it")
        results = _run(client, job, tasks, timeout, observer)
        # Several workers may give the same warning, which is shown once.
        distinct = {repr(report): report for _, _, reports in results for report in reports}
        _replay(distinct.values(), observer)
    model_bytes, first_stats, _ = results[0]
    stats = first_stats | {"workers": [worker_stats for _, worker_stats, _ in results]}
    return Model(Model.from_bytes(model_bytes)._native, stats)


def _options_for_workers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Check the keywords on the client, and make them mean the same on a worker in another directory."""
    given = checked(arguments, TRAINING_KEYWORDS)
    check_roles_are_columns(given)
    if is_splitter(given.get("folds")):
        raise UsageError("`folds` cannot be distributed; use `holdout` or `holdout_column`, or train on one machine")
    checked_callbacks(given)
    if "init" in given:
        given["init"] = as_model(given["init"])
    for name in given.keys() & PATH_KEYWORDS:
        given[name] = absolute(given[name])
    return given


def _persist(client: Any, frame: Any, addresses: Sequence[str] | None, timeout: float) -> list[Any]:
    """Compute a frame's partitions, on `addresses` if there are any, and return their futures in order."""
    futures = client.compute(frame.to_delayed(), workers=addresses, allow_other_workers=False if addresses else None)
    compute(client, futures, timeout)
    return list(futures)


def _paused_workers(client: Any, addresses: list[str], timeout: float) -> list[str]:
    """Return the workers to leave out because Dask has paused them. If all are paused, none is left out."""
    states = Watch(client, timeout).states(addresses)
    paused = [address for address in addresses if states[address].is_paused]
    return [] if paused == addresses else paused


def _place(client: Any, futures: Sequence[Any], addresses: Sequence[str]) -> dict[str, list[tuple[int, Any]]]:
    """Assign each partition to a worker, and return the number and the key of each worker's partitions.

    A partition goes to the least loaded of the workers that hold it, or else to the least loaded of all.
    """
    holders = client.who_has(futures)
    placement: dict[str, list[tuple[int, Any]]] = {}
    for number, future in enumerate(futures):
        candidates = [address for address in holders[future.key] if address in addresses] or addresses
        chosen = min(candidates, key=lambda address: len(placement.get(address, ())))
        placement.setdefault(chosen, []).append((number, future.key))
    return placement


def _replay(reports: Iterable[Sequence[Any]], observer: Observer) -> None:
    """Pass on reports from workers. Each is the name of a method of `Observer`, followed by its arguments."""
    for method, *arguments in reports:
        getattr(observer, method)(*arguments)


def _run(client: Any, job: str, tasks: Mapping[str, Task], timeout: float, observer: Observer) -> list[Any]:
    """Run each worker's task and relay its progress. Return the results in order of rank, or stop all the workers."""
    addresses = list(tasks)
    futures = []
    # Dask calls the subscriber on another thread, and the observer must run on this one.
    events = queue.SimpleQueue[Any]()
    client.subscribe_topic(job, lambda event: events.put(event[1]))
    try:
        ask(client, addresses, timeout, open_mailbox, job, addresses, timeout)
        for rank, (address, task) in enumerate(tasks.items()):
            futures.append(client.submit(task, key=f"{job}-{rank}", workers=[address], priority=100))
        watch = Watch(client, timeout, job, addresses)
        not_started = addresses
        next_check = 0.0
        while not _have_finished(client, futures, addresses):
            # Workers that have all started watch each other. The client then checks only one, in case all are frozen.
            if not_started or time.monotonic() >= next_check:
                states = {address: watch.state(address) for address in not_started or addresses[:1]}
                not_started = [address for address, state in states.items() if not state.has_started]
                watch.note_stalled([address for address in not_started if states[address].is_paused])
                next_check = time.monotonic() + timeout / 4
            while not events.empty():
                _replay(events.get(), observer)
        return list(client.gather(futures))
    finally:
        with contextlib.suppress(Exception):
            client.unsubscribe_topic(job)
            _stop(client, job, addresses)
        # A paused worker may still have the job's task in its queue. This runs even if a frozen one made `_stop` fail.
        with contextlib.suppress(Exception):
            client.cancel(futures)


def _have_finished(client: Any, futures: Sequence[Any], addresses: Sequence[str]) -> bool:
    """Wait a moment, and return whether every task has finished.

    If tasks have failed, raise the original failure, and not the other workers' reports of it.
    """
    have_ended(futures)
    if all(future.status == "finished" for future in futures):
        return True
    if any(future.status == "error" for future in futures):
        # The task with the original failure may end a little after those that only heard of it.
        have_ended(futures, 1)
    errors = [(rank, future.exception()) for rank, future in enumerate(futures) if future.status == "error"]
    living = client.nthreads()
    for rank, address in enumerate(addresses):
        if address not in living or futures[rank].status in ("lost", "cancelled"):
            raise WorkerError(lost(rank, address, "has died"))
    if errors:
        rank, error = min(errors, key=lambda failure: isinstance(failure[1], WorkerError))
        if hasattr(error, "add_note") and not isinstance(error, WorkerError):
            error.add_note(f"on worker {rank} at {addresses[rank]}")
        raise error
    return False


def _stop(client: Any, job: str, addresses: Sequence[str]) -> None:
    """Close the job's mailbox on each living worker, and wait until their tasks have stopped."""
    deadline = time.monotonic() + _STOP_GRACE_SECONDS
    while time.monotonic() < deadline and (living := listed(client.nthreads().keys() & addresses)):
        if all(client.run(close_mailbox, job, workers=living, on_error="ignore", callback_timeout=2).values()):
            return
        time.sleep(_STOP_POLL_SECONDS)
