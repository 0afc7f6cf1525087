"""What moves promised to save per hour, and what they did save, as the writes of their Machines show it."""

from typing import NamedTuple

from provisor.model.billing import Spend
from provisor.model.disruption import Cause, Step
from provisor.model.machines import Machine
from provisor.model.snapshot import Snapshot
from provisor.policy.disruption.candidates import cost_of
from provisor.policy.state import Cluster, bill


class Savings(NamedTuple):
    promised: float = 0.0
    delivered: float = 0.0


def savings_of(snapshot: Snapshot, before: Machine, after: Machine) -> Savings:
    """What one write adds. A move delivers the cost of the nodes that it removes, less those it buys."""
    record = after.status.disruption
    if record is None or record.cause != Cause.UNDERUTILIZED:
        return Savings()
    earlier, cost = before.status.disruption, _added_cost(Cluster(snapshot), after)
    goes = before.deleted is None and after.deleted is not None
    if record.leaving:
        return Savings(0.0 if earlier and earlier.leaving else record.saving, cost * goes)
    return Savings(0.0, cost * (_is_paid_for(before) - _is_paid_for(after)))


def _added_cost(cluster: Cluster, machine: Machine) -> float:
    """What the bill is higher by for one Machine."""
    choice = machine.status.launched or bill.choice_of(cluster, machine)
    cost, own = cost_of(cluster, machine.provisioner, choice), Spend.of([choice])
    if not cluster.settings.savings_plans:
        return cost
    return cost - bill.prepaid_part(cluster, bill.spend(cluster, [cluster.host_name(machine)]) + own, own)


def _is_paid_for(machine: Machine) -> bool:
    """Whether a replacement counts against its move. One that goes before it has opened never served."""
    status = machine.status
    unused = machine.deleted is not None and status.ready_at is None
    return bool(
        status.disruption and status.disruption.step == Step.REPLACEMENT and status.launched and not unused
    )
