"""The keyword arguments that several functions share. docs/options.md says what each one means.

They come from the engine's table of job options, in src/params/options/table.rs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from ._data import Data, Path, Role, Splitter

if TYPE_CHECKING:
    from ._custom import Metric, Objective
    from ._model import Model
    from ._observer import Round

# fmt: off
# The rest of this file is written by `UPDATE_DOCS=1 cargo test --lib reference`.

ROLES = (
    "label",
    "weight",
    "group",
    "base_margin",
    "exposure",
    "label_lower",
    "label_upper",
    "split_by",
    "holdout_column",
    "fold_column",
    "time",
)
"""The keywords that take a column's name, or an array with a value for each row."""

MULTI_COLUMN_ROLES = (
    "label",
    "base_margin",
    "fold_column",
)
"""The roles that several columns may share."""

LIST_KEYWORDS = (
    "features",
    "drop",
    "categorical",
    "keep",
    "metrics",
    "unchecked",
    "spill_dir",
    "header",
    "missing",
)
"""The keywords that take a list, or one value in place of a list of one."""

SPAN_KEYWORDS = (
    "gap",
    "half_life",
    "time_limit",
    "commit_every",
)
"""The keywords that take a length of time."""

NAMED_LIST_KEYWORDS = (
    "ordered",
    "space",
)
"""The keywords that take a list for each of some names."""

PATH_KEYWORDS = (
    "checkpoint",
    "rejects",
    "follow",
)
"""The keywords that take one path."""


class Limits(TypedDict, total=False):
    memory: int | str | None
    threads: int | None
    verbose: bool | None


class Reading(Limits, total=False):
    where: str | None
    table_version: int | None
    header: str | Sequence[str] | None
    no_header: bool | None
    skip_lines: int | None
    skip_footer: int | None
    delimiter: str | None
    quotes: Literal["yes", "no"] | None
    encoding: str | None
    decimal: Literal["point", "comma"] | None
    dates: Literal["day-first", "month-first", "year-first"] | None
    date_format: str | None
    first_year: int | None
    missing: str | float | Sequence[str | float] | None
    labels: Literal["yes", "no"] | None
    first_index: int | None


class Scoring(Reading, total=False):
    device: str | None
    device_memory: int | str | None


class Predicting(Scoring, total=False):
    rounds: tuple[int, int] | None
    top: int | None
    rejects: Path | None
    unescaped: bool | None
    follow: Path | None
    base_margin: Role
    exposure: Role


class Reporting(Scoring, total=False):
    sample: int | None
    repeats: int | None


class Training(Scoring, total=False):
    auto: bool | None
    init: Model | Path | None
    checkpoint: Path | None
    objective: Objective | None
    callbacks: Sequence[Callable[[Round], object]] | None
    features: str | Sequence[str] | None
    weight: Role
    group: Role
    base_margin: Role
    exposure: Role
    label_lower: Role
    label_upper: Role
    positive: object
    drop: str | Sequence[str] | None
    categorical: str | Sequence[str] | None
    ordered: str | Sequence[str] | Mapping[str, Any] | None
    evals: Sequence[Data] | None
    eval_where: str | None
    holdout: float | None
    folds: int | Splitter | None
    stratify: bool | None
    split_by: Role
    holdout_column: Role
    fold_column: Role
    time: Role
    gap: str | float | timedelta | None
    half_life: str | float | timedelta | None
    early_stopping: int | None
    metrics: Sequence[Metric] | None
    spill_dir: Path | Sequence[Path] | None


class Searching(Training, total=False):
    trials: int | None
    time_limit: str | float | timedelta | None
    space: str | Sequence[str] | Mapping[str, Any] | None
