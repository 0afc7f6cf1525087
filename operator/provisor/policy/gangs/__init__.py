"""Gangs: buy for all of a group's pods or for none, and let them go together.

A group passes through these steps, each stored before the next is taken:

1. Inqueue: its queue and the overcommit gate have admitted it.
2. Seated: its minimum was solved as one unit, and room is kept on Machines or by nominations.
3. Released: every seat was ready, so its gates are removed.
4. Running: its minimum is bound. Further pods are seated and released one by one.

A group that is not Running by its deadline goes back to Pending, and its Machines are given back.
"""

from provisor.model.machines import Phase
from provisor.model.plan import Plan
from provisor.policy.cycle import Cycle, Demand
from provisor.policy.gangs.desk import Desk
from provisor.policy.gangs.protection import protected_nodes

__all__ = ["admit", "advance", "protected_nodes"]


class _GroupDemand(Demand, frozen=True, kw_only=True):
    desk: Desk

    def after(self, plan: Plan) -> Demand | None:
        return _demand_of(self.desk) if self.desk.reconsider(plan) else None


def _demand_of(desk: Desk) -> Demand:
    return _GroupDemand(tuple(desk.pods), tuple(desk.gangs), desk=desk)


def admit(cycle: Cycle) -> Demand:
    """Hold the room that groups have been given, and say which of their pods may be solved for."""
    snapshot = cycle.snapshot
    if (
        snapshot.groups
        or snapshot.queues
        or any(pod.group or pod.provisioning_request for pod in cycle.unbound)
        or any(machine.group and machine.status.phase != Phase.READY for machine in snapshot.machines)
    ):
        return _demand_of(Desk(cycle))
    return Demand()


def advance(cycle: Cycle, demand: Demand) -> None:
    """Give every group its verdict and its next step, once the plan for `demand` is bought."""
    if isinstance(demand, _GroupDemand):
        demand.desk.advance()
