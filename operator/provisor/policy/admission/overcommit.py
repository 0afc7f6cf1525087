"""The overcommit gate: admit a group while what is used and promised stays within a multiple of the total.

All arithmetic is exact. In floating point, 100000 x 1.15 falls short of 115000.
"""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from math import inf, isfinite

from provisor.model.errors import InvalidInput
from provisor.model.groups import GroupPhase, PodGroup
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value

DEFAULT_FACTOR = Fraction(6, 5)
ARGUMENT = "overcommit-factor"
_NUMBER = re.compile(r"[+-]?([0-9]{1,18}\.?[0-9]{0,18}|\.[0-9]{1,18})([eE][+-]?[0-9]{1,2})?")

Totals = Mapping[str, float]  # whole amounts, or infinity where there is no limit


class Factors(Value, frozen=True):
    general: Fraction = DEFAULT_FACTOR
    by_resource: FrozenMap[Fraction] = EMPTY
    warnings: tuple[str, ...] = ()

    def of(self, resource: str) -> Fraction:
        return self.by_resource.get(resource, self.general)


def read_factors(arguments: Mapping[str, object]) -> Factors:
    """From `overcommit-factor` and `overcommit-factor.<resource>`. What is no number is ignored."""
    factors, warnings = {}, []
    for key, value in arguments.items():
        head, _, resource = key.partition(".")
        if head != ARGUMENT:
            continue
        if isinstance(value, bool) or not isinstance(value, int | float | Fraction) or not isfinite(value):
            warnings.append(f"{key} is {value!r}, which is not a number, and is ignored")
        elif value < 1:
            warnings.append(f"{key} is {float(value):g}, which is below 1, so 1.2 is used")
            factors[resource] = DEFAULT_FACTOR
        else:
            factors[resource] = Fraction(str(value))  # as it was written, not as the nearest double
    return Factors(factors.pop("", DEFAULT_FACTOR), FrozenMap(factors), tuple(warnings))


def parse_factors(options: Iterable[str]) -> Factors:
    """From the values of a repeated flag: `1.2` or `memory=1.0`. The last for each resource counts."""
    arguments = {}
    for option in options:
        resource, equals, number = (part.strip() for part in option.rpartition("="))
        if not _NUMBER.fullmatch(number) or (equals and not resource):
            raise InvalidInput(
                field=f"--{ARGUMENT}",
                cause=f"{option!r} is not a factor",
                fix="write a number, as in 1.2, or RESOURCE=NUMBER, as in memory=1.0",
            )
        arguments[f"{ARGUMENT}.{resource}" if resource else ARGUMENT] = Fraction(number)
    return read_factors(arguments)


def reservation(group: PodGroup, phase: GroupPhase, members: int, allocated: Resources) -> Resources:
    """What a group is promised beyond the requests of its bound pods. `members` leaves out finished pods."""
    keeps = phase is GroupPhase.INQUEUE or (phase is GroupPhase.RUNNING and members >= group.min_member)
    return group.min_resources.beyond(allocated) if keeps and group.min_resources else NOTHING


class Gate:
    """One round's budget. Nothing is booked until `reserve` is called, once every other check has agreed."""

    def __init__(self, total: Totals, used: Resources, factors: Factors) -> None:
        self.reserved: dict[str, int] = {}
        self.budget: dict[str, float] = {
            name: inf if amount == inf else int(int(amount) * factors.of(name))
            for name, amount in total.items()
        }
        self._used = used

    def short(self, request: Mapping[str, int] | None) -> list[str]:
        """The resources in which the request does not fit. Only those that it asks for are compared."""
        return [
            name
            for name, asked in (request or EMPTY).items()
            if asked > 0 and self._used[name] + self.reserved.get(name, 0) + asked > self.budget.get(name, 0)
        ]

    def reserve(self, request: Mapping[str, int] | None) -> None:
        for name, amount in (request or EMPTY).items():
            self.reserved[name] = self.reserved.get(name, 0) + amount
