"""The settings that hold for every call: XGBoost's own, and arrowwood's `memory` and `spill_dir`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ._calls import XGBoostError, lacks

__all__ = ["config_context", "get_config", "set_config"]

_ALLOCATORS = ("use_cuda_async_pool", "use_rmm")
_DEFAULTS = {"nthread": 0, "verbosity": 1, "memory": None, "spill_dir": None} | dict.fromkeys(_ALLOCATORS, False)
# As in XGBoost, each thread has settings of its own.
_CONFIG: ContextVar[dict[str, Any]] = ContextVar("config")


def get_config() -> dict[str, Any]:
    """Return a copy of the settings."""
    return dict(_CONFIG.get(_DEFAULTS))


def set_config(**new_config: Any) -> None:
    """Change settings for this thread. None leaves one as it is."""
    given = {name: value for name, value in new_config.items() if value is not None}
    for name, value in given.items():
        if name not in _DEFAULTS:
            raise XGBoostError(f"there is no global setting `{name}`; choose from {', '.join(_DEFAULTS)}")
        if name in _ALLOCATORS and value:
            lacks(f"`{name}`", "limit the card's memory with the parameter `device_memory`")
        if name == "verbosity" and value not in range(4):
            raise XGBoostError(f"`verbosity` cannot be {value!r}; give 0, 1, 2 or 3")
    _CONFIG.set(get_config() | given)


@contextlib.contextmanager
def config_context(**new_config: Any) -> Iterator[None]:
    """Change settings until the end of a `with` block.

    >>> with config_context(memory="1GiB"):
    ...     get_config()["memory"]
    '1GiB'
    """
    before = get_config()
    set_config(**new_config)
    try:
        yield
    finally:
        _CONFIG.set(before)
