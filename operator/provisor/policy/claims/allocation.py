"""Allocate one pod's devices as the scheduler does: the first that fit, going back where it must."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod

from provisor.policy.claims.matching import Part

_MOST_STEPS, _MOST_REQUESTS = 5_000, 256
Allocation = list[tuple[Part, int]]  # for each request: the alternative, and its devices


def allocate(requests: Sequence[Sequence[Part]], free: int) -> Allocation | None:
    """None if the requests do not fit the free devices. What a plugin serves is left to the caller."""
    return _Search(requests).fill(0, free, {}) if len(requests) <= _MOST_REQUESTS else None


def taken_by(allocation: Allocation) -> int:
    return sum(devices for part, devices in allocation if not part.admin)


class _Search:
    def __init__(self, requests: Sequence[Sequence[Part]]) -> None:
        self._requests, self._steps = requests, 0
        parts = [part for options in requests for part in options]
        self._sets = {part.devices for part in parts}
        self._sets.update(group for part in parts for _, groups in part.matches for group in groups)

    def fill(self, at: int, free: int, matched: Mapping[int, int]) -> Allocation | None:
        if at == len(self._requests):
            return []
        for part in self._requests[at]:
            for devices, values in [(0, matched)] if part.by_plugin else self._picks(part, free, matched):
                self._steps += 1
                if self._steps > _MOST_STEPS:
                    return None
                if (rest := self.fill(at + 1, free if part.admin else free & ~devices, values)) is not None:
                    return [(part, devices), *rest]
        return None

    def _picks(
        self, part: Part, free: int, matched: Mapping[int, int]
    ) -> Iterator[tuple[int, Mapping[int, int]]]:
        usable = part.devices if part.admin else part.devices & free
        values = [(matched[number],) if number in matched else groups for number, groups in part.matches]
        if prod(map(len, values)) > _MOST_STEPS:
            return
        choices = []
        for groups in product(*values):
            within = usable
            for group in groups:
                within &= group
            choices.append((within & -within, within, groups))
        for _, within, groups in sorted(choices):
            fixed = {**matched, **dict(zip((number for number, _ in part.matches), groups, strict=True))}
            yield from ((devices, fixed) for devices in self._subsets(within, part.count))

    def _subsets(self, devices: int, count: int) -> Iterator[int]:
        if not count:
            yield 0
            return
        while devices.bit_count() >= count:
            first = devices & -devices
            yield from (first | rest for rest in self._subsets(devices ^ first, count - 1))
            # A device that no request tells from the first would fare no better in its place.
            alike = devices
            for each in self._sets:
                alike &= each if each & first else ~each
            devices &= ~alike
