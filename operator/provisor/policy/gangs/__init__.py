"""Gangs: buy for all of a group's pods or for none, and let them go together."""

from provisor.model.plan import Plan
from provisor.policy.cycle import Cycle, Demand
from provisor.policy.gangs.protection import protected_nodes

__all__ = ["admit", "advance", "protected_nodes"]


def admit(cycle: Cycle) -> Demand:
    return Demand()


def advance(cycle: Cycle, plan: Plan) -> None:
    return
