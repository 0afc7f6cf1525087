"""Mark the functions that are compiled, and call them. Only `compiler.py` imports numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

from provisor.solver.kernels import library
from provisor.solver.kernels.interpreter import interpret

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: list[Callable[..., Any]] = []
INNER: list[Callable[..., Any]] = []
_interpreting: list[Callable[[], bool]] = []


def kernel(function: F) -> F:
    """A function that Python calls. Its annotations give the exact type of each array; see `tables`."""
    KERNELS.append(function)

    @wraps(function)
    def call(*given: Any) -> Any:
        if _interpreting and _interpreting[-1]():
            return interpret(function, given)
        return library.call(function.__name__, given)

    return function if library.DISABLED else cast(F, call)


def inner(function: F) -> F:
    """A function that only kernels call."""
    INNER.append(function)
    return function


@contextmanager
def interpreted(still: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Within this, a kernel that any thread calls runs as plain Python if `still` says so."""
    _interpreting.append(still)
    try:
        yield
    finally:
        _interpreting.pop()
