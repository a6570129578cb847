"""What a job tells the user while it runs."""

from __future__ import annotations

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


@dataclass(frozen=True, kw_only=True)
class Round:
    """A round that has just finished. A callback that returns true ends training with it.

    >>> import arrowwood
    >>> arrowwood.train({}, {"x": [1, 2], "y": [0, 8]}, label="y", callbacks=[lambda round: round.number == 3]).rounds
    3
    """

    number: int
    """How many rounds have been trained, not counting those of `init`."""
    metrics: dict[str, dict[str, float]]
    """By set of rows, and then by name."""


def warn(message: str) -> None:
    """Points at the caller's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ArrowwoodWarning, stacklevel=level)


def verbosity(verbose: bool | None, params: Sequence[tuple[str, str]]) -> bool | None:
    return False if verbose is None and ("verbosity", "0") in params else verbose


def _is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab", "marimo"))
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Reporter:
    """Shows one line that is rewritten; or, if asked to where nobody watches, a new line every two seconds."""

    def __init__(self, verbose: bool | None, callbacks: Sequence[Callable[[Round], object]] = ()) -> None:
        self._rewrites = _is_watched()
        self._verbose = bool(verbose)
        self._shows = self._rewrites if verbose is None else self._verbose
        self._callbacks = callbacks
        # Unless asked for, a job that is over quickly shows nothing.
        self._due = time.monotonic() + (0 if verbose else 0.5)
        self._width = 0
        self._last_round = ""
        self._metrics = ""

    def __enter__(self) -> Reporter:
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
        if not self._shows or time.monotonic() < self._due:
            return
        filled = 16 * done // total if total else 0
        line = f"{stage:9} [{'#' * filled:16}] {done}/{total}  {self._metrics}" if total else f"{stage:9} {done}"
        if self._rewrites:
            line = line[: shutil.get_terminal_size((120, 24)).columns - 1]
            self._write("\r" + line.ljust(self._width))
            self._width = len(line)
        else:
            self._write(line.rstrip() + "\n")
            self._due = time.monotonic() + 2

    def round(self, number: int, values: list[tuple[str, str, float]]) -> bool:
        self._last_round = f"round {number}"
        self._metrics = "  ".join(f"{rows}-{name} {value:.5g}" for rows, name, value in reversed(values))
        metrics: dict[str, dict[str, float]] = {}
        for rows, name, value in values:
            metrics.setdefault(rows, {})[name] = value
        stops = [bool(callback(Round(number=number, metrics=metrics))) for callback in self._callbacks]
        return any(stops)

    def _clear(self) -> None:
        if self._width:
            self._write("\r" + " " * self._width + "\r")
        self._width = 0

    def _write(self, text: str) -> None:
        print(text, end="", file=sys.stderr, flush=True)
