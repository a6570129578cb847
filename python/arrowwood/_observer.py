"""What a job tells the user while it runs: progress, notes, warnings and each round's metrics."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ._errors import ArrowwoodWarning

_LOG = logging.getLogger("arrowwood")

_BAR_WIDTH = 16
_QUIET_SECONDS = 0.5
"""Unless progress is asked for, a job that ends within this time shows none."""
_LOG_SECONDS = 2
"""The time between two lines of progress when standard error is not a terminal."""


@dataclass(frozen=True, kw_only=True)
class Round:
    """A round that has just finished. Training ends after this round if a callback returns true.

    >>> import arrowwood
    >>> arrowwood.train({}, {"x": [1, 2], "y": [0, 8]}, label="y", callbacks=[lambda round: round.number == 3]).rounds
    3
    """

    number: int
    """The number of rounds trained so far, not counting those of `init`."""
    metrics: dict[str, dict[str, float]]
    """The round's metrics, by the set of rows that was measured and then by the metric's name."""
    is_estimated: bool = False
    """Whether the metrics of `train` were measured on the round's sample, under `tree_method=sampled`."""


def round_of(number: int, values: Sequence[tuple[str, str, float]], is_estimated: bool = False) -> Round:
    """Make a round from the engine's (set, metric, value) triples."""
    metrics: dict[str, dict[str, float]] = {}
    for set_name, name, value in values:
        metrics.setdefault(set_name, {})[name] = value
    return Round(number=number, metrics=metrics, is_estimated=is_estimated)


def warn(message: str, category: type[Warning] = ArrowwoodWarning) -> None:
    """Issue a warning that points at the user's own line, which is the first frame outside this package."""
    frame, level = sys._getframe(), 1
    # A context manager that decorates one of the package's functions puts a frame of its module in between.
    inner_files = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    while frame.f_back and frame.f_code.co_filename.startswith(inner_files):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def verbosity(verbose: bool | None, params: Sequence[tuple[str, str]]) -> bool | None:
    """The option `verbose`, or if that is not given, False when XGBoost's `verbosity` is 0."""
    return False if verbose is None and ("verbosity", "0") in params else verbose


def _is_interactive() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab", "marimo"))
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Observer:
    """Receives a job's events from the engine, and shows them on standard error.

    In a terminal or a notebook, progress is one line that is rewritten. Elsewhere it is shown only if `verbose` asks
    for it, as a new line every few seconds.
    """

    def __init__(self, verbose: bool | None, callbacks: Sequence[Callable[[Round], object]] = ()) -> None:
        self._is_interactive = _is_interactive()
        self._verbose = bool(verbose)
        self._shows_progress = self._is_interactive if verbose is None else self._verbose
        self._callbacks = callbacks
        self._next_progress = time.monotonic() + (0 if verbose else _QUIET_SECONDS)
        # The length of the progress line on the screen, which the next line must overwrite.
        self._width = 0
        self._last_round = ""
        self._metrics = ""

    def __enter__(self) -> Observer:
        return self

    def __exit__(self, *_error: object) -> None:
        was_shown = self._width or self._verbose
        self._clear()
        if was_shown and self._last_round:
            self._write(f"{self._last_round}  {self._metrics}\n")

    def note(self, message: str) -> None:
        _LOG.info("%s", message)
        if self._verbose:
            self._clear()
            self._write(message + "\n")

    def warn(self, message: str) -> None:
        self._clear()
        warn(message)

    def progress(self, stage: str, done: int, total: int | None) -> None:
        if not self._shows_progress or time.monotonic() < self._next_progress:
            return
        if total:
            bar = "#" * (_BAR_WIDTH * done // total)
            line = f"{stage:9} [{bar:{_BAR_WIDTH}}] {done}/{total}  {self._metrics}"
        else:
            line = f"{stage:9} {done}"
        if self._is_interactive:
            line = line[: shutil.get_terminal_size((120, 24)).columns - 1]
            self._write("\r" + line.ljust(self._width))
            self._width = len(line)
        else:
            self._write(line.rstrip() + "\n")
            self._next_progress = time.monotonic() + _LOG_SECONDS

    def round(self, number: int, values: list[tuple[str, str, float]], is_estimated: bool) -> bool:
        """Take a round's (set, metric, value) triples, run every callback, and return whether to stop training."""
        self._last_round = f"round {number}"
        self._metrics = "  ".join(f"{set_name}-{name} {value:.5g}" for set_name, name, value in reversed(values))
        self._metrics += " (estimated)" if is_estimated else ""
        finished = round_of(number, values, is_estimated)
        stops = [bool(callback(finished)) for callback in self._callbacks]
        return any(stops)

    def _clear(self) -> None:
        if self._width:
            self._write("\r" + " " * self._width + "\r")
        self._width = 0

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
