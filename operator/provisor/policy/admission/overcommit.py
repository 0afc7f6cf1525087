"""The overcommit gate: admit a group while what is used and promised stays within a multiple of the total.

All arithmetic is exact. In floating point, 100000 x 1.15 falls short of 115000.
"""

from collections.abc import Mapping
from fractions import Fraction
from math import inf

from provisor.model.groups import GroupPhase, PodGroup
from provisor.model.resources import NOTHING, Resources
from provisor.model.values import EMPTY, FrozenMap, Value

DEFAULT_FACTOR = Fraction(6, 5)

Totals = Mapping[str, float]  # whole amounts, or infinity where there is no limit


class Factors(Value, frozen=True):
    general: Fraction = DEFAULT_FACTOR
    by_resource: FrozenMap[Fraction] = EMPTY
    warnings: tuple[str, ...] = ()

    def of(self, resource: str) -> Fraction:
        return self.by_resource.get(resource, self.general)


def still_promised(group: PodGroup, phase: GroupPhase, members: int, allocated: Resources) -> Resources:
    """What a group is promised beyond the requests of its bound pods. `members` leaves out finished pods."""
    keeps = phase is GroupPhase.INQUEUE or (phase is GroupPhase.RUNNING and members >= group.min_member)
    return group.min_resources.beyond(allocated) if keeps and group.min_resources else NOTHING


class Gate:
    """One round's budget. Nothing is counted until `reserve` is called, once every other check has agreed."""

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
