"""What is known about the data's columns before they are read, from the options or from a model."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from ._columns import is_sparse
from ._errors import DataError
from ._native import columns_of_condition


@dataclass(frozen=True)
class Layout:
    """How to name the data's columns, and which of them the job needs."""

    names: Sequence[str] | None = None
    """The names to give to columns that have none. By default they are `f0`, `f1` and so on."""
    dropped: Collection[str] = ()
    """The columns that the job ignores."""
    used: Collection[str] | None = None
    """The only columns that the job reads, or None if it may read any."""
    has_kinds: bool = False
    """Whether a model already says which columns are numeric. If not, a stream's first batch decides."""
    may_be_none: bool = False
    """Whether the data may be None, as it is on a worker that has no rows."""
    known: Sequence[str] = ()
    """The columns of training, which decide the name of a column whose label is an integer."""

    def using(self, names: Collection[str]) -> Layout:
        """This layout, for a job that reads only these features. The other columns may then hold anything."""
        return replace(self, used={owner for name in names for owner in owners(name)})

    def testing(self, options: Mapping[str, Any]) -> Layout:
        """This layout, with the columns that the conditions among `options` read."""
        conditions = [options[name] for name in ("where", "eval_where") if isinstance(options.get(name), str)]
        names = {owner for text in conditions for name in columns_of_condition(text) for owner in owners(name)}
        if not names:
            return self
        return replace(self, dropped={*self.dropped} - names, used=None if self.used is None else {*self.used, *names})

    def is_unused(self, name: str) -> bool:
        return name in self.dropped or (self.used is not None and name not in self.used)

    def names_by_position(self, count: int) -> Sequence[str]:
        """The names for `count` columns that have none. Refuses a count that does not match the model's."""
        if self.names is not None and count != len(self.names):
            raise DataError(
                f"the data has {count} columns without names, but the model has {len(self.names)} features; "
                "give those, in the order of training"
            )
        return self.names or default_names(count)

    def is_positional(self, labels: Sequence[object]) -> bool:
        """Whether a frame has only pandas's default labels, 0, 1 and so on, and training had no such names."""
        return list(labels) == list(range(len(labels))) and set(self.known).isdisjoint(map(str, labels))

    def names_of(self, labels: Sequence[object]) -> Sequence[str]:
        """The names of a frame's columns. The label 2 names the column `2`, or `f2` if training called it that."""
        if all(isinstance(label, str) for label in labels):
            return list(map(str, labels))
        if self.is_positional(labels):
            return self.names_by_position(len(labels))
        known = set(self.known)

        def name_of(label: object) -> str:
            was_numbered = isinstance(label, Integral) and str(label) not in known and f"f{label}" in known
            return f"f{label}" if was_numbered else str(label)

        return list(map(name_of, labels))


class ScoringLayouts:
    """Chooses the layout in which a model reads data. What depends only on the model is worked out once."""

    def __init__(self, features: Sequence[str], has_feature_names: bool, base_margins: Sequence[str]) -> None:
        layout = Layout(features, has_kinds=True, known=features)
        # A model without names takes columns by position, so it may read a column of any name.
        self._layout = layout.using([*features, *base_margins]) if has_feature_names else layout
        # Features such as `f0` and `f2` show that training took a matrix, and dropped some of its columns.
        is_numbered = all(re.fullmatch(r"f\d+", name) for name in features)
        self._has_gaps = is_numbered and any(int(name[1:]) >= len(features) for name in features)

    def of(self, data: Any, keep: Sequence[str] | None) -> Layout:
        """The layout for scoring `data` and keeping some of its columns. With None for `keep`, any may be needed."""
        layout = self._layout
        if keep is None:
            layout = replace(layout, used=None)
        elif keep and layout.used:
            layout = replace(layout, used={*layout.used, *keep})
        if self._has_gaps and not is_sparse(data):
            shape = tuple(getattr(data, "shape", ()))
            if len(shape) > 1 and isinstance(shape[1], int) and shape[1] > len(layout.known):
                # The matrix still has the dropped columns, so they all get default names, as they did in training.
                layout = replace(layout, names=None)
        return layout


def default_names(count: int) -> list[str]:
    """XGBoost's names for features that have none."""
    return [f"f{index}" for index in range(count)]


def owners(feature: str) -> list[str]:
    """The columns that a feature could come from, longest name first.

    A list column `e` gives features such as `e_0`, and a struct column `s` gives features such as `s.a`.
    """
    return [feature, *(feature[:end] for end in reversed(range(len(feature))) if feature[end] in "_.")]
