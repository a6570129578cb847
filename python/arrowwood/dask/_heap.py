"""Lets glibc use freed memory again while a job runs.

Dask's nanny starts a worker with `MALLOC_TRIM_THRESHOLD_` set, which has glibc ask the system anew for every buffer of
128 KiB or more. Each sum and each decoded batch would then fault in all its pages, which costs a fifth of a job's time.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import platform
import threading
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FIRST_MMAP_THRESHOLD = 128 << 10
_REUSED = 8 << 20
"""Buffers under this size stay in the heap. A message has at most half of it."""

_lock = threading.Lock()
_jobs = 0


def _count_jobs(change: int, trim_threshold: int) -> None:
    global _jobs
    with _lock:
        _jobs += change
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _REUSED if _jobs else _FIRST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, max(4 * _REUSED, trim_threshold) if _jobs else trim_threshold)
        if not _jobs:
            libc.malloc_trim(0)


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Does nothing where glibc adapts by itself, or where the user has chosen which buffers are mapped."""
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_chosen = "MALLOC_MMAP_THRESHOLD_" in os.environ or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if is_chosen or not trim_threshold.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    _count_jobs(1, int(trim_threshold))
    try:
        yield
    finally:
        _count_jobs(-1, int(trim_threshold))
