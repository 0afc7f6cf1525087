"""Small conversions between Python values and the arrays that kernels take."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, chain
from typing import Any, Generic, TypeVar

import numpy as np

from provisor.solver.kernels.tables import PLENTY, Bools, Bytes, Ints

K = TypeVar("K", bound=Hashable)
_FEW = 64  # rows, below which plain Python is faster than numpy


class Numbering(dict[K, int], Generic[K]):
    """Gives each key the next number when it is first looked up."""

    def __missing__(self, key: K) -> int:
        number = self[key] = len(self)
        return number


def ints(values: Any) -> Ints:
    return np.array(values, np.int64)


def amounts(values: Sequence[Any], most: int = PLENTY) -> Ints:
    """Amounts from a manifest, which may be of any size."""
    try:
        return np.minimum(ints(values), most)
    except OverflowError:
        return ints(np.clip(np.array(values, object), -most, most))


def flattened(rows: Sequence[Sequence[int]]) -> tuple[Ints, Ints]:
    """Where each row starts, and all their values."""
    return starts(map(len, rows)), ints(list(chain.from_iterable(rows)))


def starts(lengths: Iterable[int]) -> Ints:
    return ints([0, *accumulate(lengths)])


def to_bits(flags: Bools | Sequence[bool]) -> int:
    """A set of indexes as one integer, on which `&` is faster than on any array."""
    return int.from_bytes(np.packbits(np.asarray(flags, bool), bitorder="little").tobytes(), "little")


def packed(sets: Sequence[int], size: int) -> Bytes:
    width = size // 8 + 1
    data = bytearray().join(each.to_bytes(width, "little") for each in sets)
    return np.frombuffer(data, np.uint8).reshape(len(sets), width)


def unpacked(sets: Sequence[int], size: int) -> Bools:
    return np.unpackbits(packed(sets, size), axis=1, count=size, bitorder="little").view(bool)


def distinct(values: Ints) -> Ints:
    """As `np.unique`, whose first call loads NumPy's masked arrays."""
    return ints(sorted(set(values.tolist())))


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def classes(columns: Iterable[Any], size: int) -> Ints:
    """Number the distinct rows of a table, given by columns of small integers from -1 up, in sorted order."""
    if size < _FEW:
        rows = list(zip([0] * size, *(column.tolist() for column in columns), strict=True))
        number = {row: index for index, row in enumerate(sorted(set(rows)))}
        return ints([number[row] for row in rows])
    code, span = np.zeros(size, np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 2
        if span * width >= 1 << 62:
            code, span = np.unique(code, return_inverse=True)[1], size
        code, span = code * width + column + 1, span * width
    if span <= size:  # Counting is then quicker than sorting.
        return (np.cumsum(np.bincount(code, minlength=span) > 0) - 1)[code]
    return np.unique(code, return_inverse=True)[1]


def row_classes(table: Ints) -> Ints:
    """Number the distinct rows of a table of any integers, in sorted order."""
    small = len(table) < _FEW
    return classes(
        (each if small else np.unique(each, return_inverse=True)[1] for each in table.T), len(table)
    )


def representatives(numbers: Ints) -> Ints:
    """The first index of each number, where they run from 0 without gaps."""
    first = np.empty(int(numbers.max(initial=-1)) + 1, np.int64)
    first[numbers[::-1]] = np.arange(len(numbers) - 1, -1, -1)
    return first
