"""Run the kernels as plain Python, so that a small problem need not wait for the compiler."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from provisor.solver.kernels import jit

_KERNELS = "provisor.solver.kernels."

Namespace = dict[str, Any]


def is_compiled() -> bool:
    """Whether every kernel is on disk. A compiler that was interrupted leaves only some."""
    saved = {path.name.split("-")[0] for folder in jit.cache_folders() for path in folder.glob("*.nbi")}
    return all(f"{each.__module__}.{each.__name__}" in saved for _, _, each in _uses())


@contextmanager
def interpreted(still: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """Within this, a kernel that any thread calls is interpreted if `still` says so."""
    uses = _uses()
    copies: dict[str, Namespace] = {}
    for namespace, name, compiled in uses:
        namespace[name] = _either(_plain(compiled, copies), compiled, still)
    try:
        yield
    finally:
        for namespace, name, compiled in uses:
            namespace[name] = compiled


def _uses() -> list[tuple[Namespace, str, Any]]:
    """Each kernel that a module of the solver has imported, with the module's globals and its name there."""
    return [
        (vars(module), name, value)
        for path, module in list(sys.modules.items())
        if path.startswith("provisor.solver.") and not path.startswith(_KERNELS)
        for name, value in vars(module).items()
        if isinstance(value, Dispatcher)
    ]


def _plain(compiled: Any, copies: dict[str, Namespace]) -> Callable[..., Any]:
    """The kernel's source function, over a copy of its globals in which the other kernels are plain too."""
    source = compiled.py_func
    if source.__module__ not in copies:
        copy = copies[source.__module__] = dict(source.__globals__)
        copy |= {name: _plain(each, copies) for name, each in copy.items() if isinstance(each, Dispatcher)}
    return FunctionType(source.__code__, copies[source.__module__], argdefs=source.__defaults__)


def _either(plain: Callable[..., Any], compiled: Any, still: Callable[[], bool]) -> Callable[..., Any]:
    return lambda *given: _interpret(plain, given) if still() else compiled(*given)


def _interpret(plain: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    fields = [field for each in given for field in (each if isinstance(each, tuple) else (each,))]
    before = [(each, each.copy()) for each in fields if isinstance(each, np.ndarray) and each.flags.writeable]
    with np.errstate(all="ignore"):
        try:
            result = _with_views(plain, given)
        except (ArithmeticError, TypeError, ValueError, NotImplementedError):
            # NumPy's numbers overflow and divide by zero as compiled code does. Python's refuse to.
            for array, copy in before:
                array[...] = copy
            result = plain(*given)
    return result.item() if isinstance(result, np.generic) else result


def _with_views(plain: Callable[..., Any], given: tuple[Any, ...]) -> Any:
    """Call it with Python's own numbers in the tuples of arrays, which is twice as fast."""
    records: list[tuple[Any, SimpleNamespace]] = []

    def view(field: Any) -> Any:
        if isinstance(field, np.record):
            record: Any = field
            numbers = SimpleNamespace(**dict(zip(record.dtype.names, record.item(), strict=True)))
            records.append((record, numbers))
            return numbers
        return field.data if isinstance(field, np.ndarray) and not field.dtype.names else field

    result = plain(*(type(each)(*map(view, each)) if isinstance(each, tuple) else each for each in given))
    for record, numbers in records:
        for name, value in vars(numbers).items():
            record[name] = value
    return result
