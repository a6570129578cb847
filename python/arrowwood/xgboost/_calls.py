"""XGBoost's conventions for a call: its one exception, and keyword arguments that may still be given by position."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, cast

from .._errors import Error
from .._observer import warn

Function = TypeVar("Function", bound=Callable[..., Any])


class XGBoostError(Error, ValueError):
    """Any failure of the engine. Its `__cause__` is arrowwood's own exception, if there was one."""


@contextlib.contextmanager
def engine_errors() -> Iterator[None]:
    """Raise the engine's exceptions as `XGBoostError`, which is what programs catch. This is also a decorator."""
    try:
        yield
    except XGBoostError:
        raise
    except Error as error:
        raise XGBoostError(*error.args) from error


def lacks(feature: str, remedy: str) -> NoReturn:
    """Refuse something that XGBoost offers."""
    raise XGBoostError(f"arrowwood lacks {feature}; {remedy}")


def as_keywords(names: Sequence[str], values: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Add to `keywords` the `values` that were given by position for keywords with these `names`, and warn of them."""
    if len(values) > len(names):
        raise TypeError(f"there are {len(values) - len(names)} too many positional arguments; give them by name")
    given = dict(zip(names, values, strict=False))
    if given:
        warn(f"give {', '.join(f'`{name}`' for name in given)} by name, and only so, as XGBoost asks", FutureWarning)
    return dict(keywords) | given


def takes_keywords_by_position(function: Function) -> Function:
    """Let older programs make calls such as `train(params, dtrain, 10, watchlist)`."""
    parameters = inspect.signature(function).parameters.values()
    count = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
    names = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @functools.wraps(function)
    def call(*values: Any, **keywords: Any) -> Any:
        return function(*values[:count], **as_keywords(names, values[count:], keywords))

    return cast(Function, call)
