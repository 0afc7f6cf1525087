"""Hold the slices that nodes publish against those that were declared for their types."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from provisor.model.devices import Attribute, Slice, merged

_IDENTITY = re.compile("uuid|guid|serial|^mac(address)?$", re.IGNORECASE).search


def reads_identity(expression: str) -> bool:
    """Whether a selector may read one of the values that `anonymous` hides."""
    return any(map(_IDENTITY, re.findall(r"\w+", expression)))


def anonymous(devices: Iterable[Slice]) -> tuple[Slice, ...]:
    """Without the values that name one device, which no new node will have. Equal ones stay equal."""
    numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def hidden(each: Attribute) -> Attribute:
        if each.type != "string" or not _IDENTITY(each.name.rpartition("/")[2]):
            return each
        known = numbers[each.name]
        return replace(each, value=f"<unknown {known.setdefault(each.value, len(known))}>")

    return merged(replace(device, attributes=tuple(map(hidden, device.attributes))) for device in devices)


def by_driver(slices: Iterable[Slice]) -> Counter[str]:
    counts = Counter[str]()
    for each in slices:
        counts[each.driver] += each.count
    return counts


def has_fewer(declared: Iterable[Slice], real: Iterable[Slice]) -> bool:
    return bool(by_driver(declared) - by_driver(real))


def completed(believed: Iterable[Slice], real: tuple[Slice, ...]) -> tuple[Slice, ...]:
    """What a node shows, and what was believed of any driver that it lacks and was not waited for."""
    drivers = by_driver(real)
    return (*real, *(each for each in believed if each.driver not in drivers))


def difference(declared: Sequence[Slice], real: Sequence[Slice]) -> str:
    """What a node lacks of the declared devices, in words. It may have more of them, and more attributes."""
    had = by_driver(real)
    for driver, count in by_driver(declared).items():
        if had[driver] < count:
            return f"{had[driver]} devices of {driver}, where {count} were declared"
    for wanted in declared:
        facts = {*wanted.attributes, *wanted.capacity}
        own = [each for each in real if each.driver == wanted.driver]
        if sum(each.count for each in own if facts <= {*each.attributes, *each.capacity}) < wanted.count:
            other = next(each for each in own if not facts <= {*each.attributes, *each.capacity})
            lacking = min(facts - {*other.attributes, *other.capacity})
            value = next(
                (e.value for e in (*other.attributes, *other.capacity) if e.name == lacking.name), "unset"
            )
            return (
                f"{lacking.name} {value} on a device of {wanted.driver}, where {lacking.value} was declared"
            )
    return ""


def corrected(
    declared: Mapping[str, tuple[Slice, ...]], real: Mapping[str, tuple[Slice, ...]]
) -> dict[str, tuple[Slice, ...]]:
    """Each type's slices. What a node has shown of a device holds for all types that declare it."""
    better: dict[Slice, Slice] = {}
    silent = set[str]()
    for name, published in real.items():
        listed = declared.get(name, ())
        for device in listed:
            own = [each for each in published if each.driver == device.driver]
            if not own:
                silent.add(device.driver)
            elif sum(each.driver == device.driver for each in listed) == 1:
                attributes = _shared(device.attributes, [each.attributes for each in own])
                capacity = _shared(device.capacity, [each.capacity for each in own])
                better[replace(device, count=1)] = Slice(device.driver, 1, attributes, capacity)
    silent -= {each.driver for published in real.values() for each in published}
    return {
        name: tuple(
            replace(better.get(replace(each, count=1), each), count=each.count)
            for each in slices
            if each.driver not in silent
        )
        for name, slices in declared.items()
    } | dict(real)


def _shared(declared: Sequence[Attribute], real: Sequence[Sequence[Attribute]]) -> tuple[Attribute, ...]:
    """The declared attributes with the values that all the real devices have."""
    names = {each.name for each in declared}
    return tuple(each for each in real[0] if each.name in names and all(each in other for other in real))
