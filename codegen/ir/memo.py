"""Memoization for the size algebra, which is asked the same few questions again and again.

Terms are hash-consed, so arguments compare by identity and a lookup is cheap. The tables belong to one compile:
other threads have their own, and they go when it ends. Outside a compile nothing is remembered.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[tuple[Any, ...], Any]

_identities: ContextVar[Table | None] = ContextVar("identities", default=None)
_deductions: ContextVar[Table | None] = ContextVar("deductions", default=None)
_MISSING = object()


@contextmanager
def memoizing() -> Iterator[None]:
    identities, deductions = _identities.set({}), _deductions.set({})
    try:
        yield
    finally:
        _identities.reset(identities)
        _deductions.reset(deductions)


def memoized(function: Function) -> Function:
    """For a function whose result follows from its arguments alone."""
    return _memoized_in(_identities, function)


def memoized_deduction(function: Function) -> Function:
    """For a function whose result also rests on what is known of the dims."""
    return _memoized_in(_deductions, function)


def forget_deductions() -> None:
    if table := _deductions.get():
        table.clear()


def _memoized_in(current: ContextVar[Table | None], function: Function) -> Function:
    @wraps(function)
    def recall(*arguments: Any) -> Any:
        table = current.get()
        if table is None:
            return function(*arguments)
        key = function, arguments
        result = table.get(key, _MISSING)
        if result is _MISSING:
            result = table[key] = function(*arguments)
        return result

    return cast(Function, recall)
