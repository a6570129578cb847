"""What is known of the columns before they are read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Layout:
    names: Sequence[str] | None = None
    """For columns that have none."""
    dropped: Collection[str] = ()
    used: Collection[str] | None = None
    has_kinds: bool = False
    """Whether a model says what kind each is. If not, a stream's first batch does."""
    may_be_none: bool = False

    def using(self, names: Collection[str]) -> Layout:
        """The other columns may hold anything."""
        # A list or a struct gives several features, whose names start with its own.
        starts = [name[:end] for name in names for end, letter in enumerate(name) if letter in "_."]
        return replace(self, used={*names, *starts})

    def is_unused(self, name: str) -> bool:
        return name in self.dropped or (self.used is not None and name not in self.used)
