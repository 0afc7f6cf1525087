"""Savings plans: on-demand machines are free up to what the commitments cover, and cost list price beyond."""

from collections.abc import Iterable, Sequence

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.resources import MICROS, micros
from provisor.model.values import Value


class SavingsPlan(Value, frozen=True):
    commitment: float  # this cluster's share, which is paid each hour whatever runs
    discount: float  # percent off the list price


def committed(plans: Iterable[SavingsPlan]) -> float:
    return sum(micros(plan.commitment) for plan in plans) / MICROS


def coverage(plans: Iterable[SavingsPlan]) -> float:
    """The list price per hour of the on-demand machines that the commitments pay for."""
    return sum(micros(plan.commitment / (1 - plan.discount / 100)) for plan in plans) / MICROS


class Spend(Value, frozen=True):
    """What some machines cost per hour at list price, in millionths."""

    on_demand: int = 0
    other: int = 0

    @staticmethod
    def of(choices: Iterable[Choice]) -> "Spend":
        sums = [0, 0]
        for choice in choices:
            sums[choice.capacity_type != keys.ON_DEMAND] += micros(choice.price)
        return Spend(*sums)

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.on_demand + other.on_demand, self.other + other.other)

    def __sub__(self, other: "Spend") -> "Spend":
        return Spend(self.on_demand - other.on_demand, self.other - other.other)

    def beyond(self, covered: float) -> float:
        """What is left to pay if this much of the on-demand part is prepaid."""
        return (max(0, self.on_demand - micros(covered)) + self.other) / MICROS

    def bill(self, plans: Sequence[SavingsPlan]) -> float:
        return round(committed(plans) + self.beyond(coverage(plans)), 6)
