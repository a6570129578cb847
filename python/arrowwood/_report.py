"""The report that `Model.report` returns."""

from __future__ import annotations

import html
import json
from typing import Any

from . import _native
from ._data import Path


class Report:
    """How a model does on labelled rows, as a page and as data. It comes from `Model.report`, and shows in a notebook.

    The constructor is private.
    """

    def __init__(self, native: _native.Report, /) -> None:
        self._native = native

    def save(self, path: Path) -> None:
        """Write the page to an `.html` file, or the figures to a `.json` file."""
        self._native.save(path)

    def to_html(self) -> str:
        """Return the page, which fetches nothing."""
        return self._native.to_html()

    def to_dict(self) -> dict[str, Any]:
        """Return the figures, as docs/reports.md lists them. A figure that is not finite is None."""
        return dict(json.loads(self._native.to_json()))

    def __repr__(self) -> str:
        return f"<arrowwood.Report on {self.to_dict()['rows']} rows>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's style from changing the notebook's.
        return f'<iframe sandbox srcdoc="{html.escape(self.to_html())}" width="100%" height="720"></iframe>'
