"""The two building blocks of the model: a frozen record and a frozen mapping."""

from base64 import b32encode
from hashlib import blake2b
from typing import Any, NoReturn, TypeVar

from msgspec import Struct, json

V = TypeVar("V")


class Value(Struct, frozen=True, cache_hash=True, gc=False):
    """An immutable, hashable record. Copy one with `msgspec.structs.replace`."""


class FrozenMap(dict[str, V]):
    """A hashable mapping that reads as fast as a dict."""

    __slots__ = ("_hash",)
    _hash: int

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash = hash(frozenset(self.items()))
            return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} cannot be changed; build another")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse


EMPTY: FrozenMap[Any] = FrozenMap()


def digest_of_values(*values: object) -> str:
    """A short name for model values that does not depend on the order of their mappings."""
    return digest(json.encode(values, order="sorted", enc_hook=dict), size=5)


def digest(*parts: object, size: int) -> str:
    """A name for some values that is the same in every process."""
    return b32encode(blake2b(repr(parts).encode(), digest_size=size).digest()).decode().lower()
