"""Run a kernel as plain Python, so that a small problem need not wait for the compiler."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np


def interpret(plain: Callable[..., Any], given: tuple[Any, ...]) -> Any:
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
