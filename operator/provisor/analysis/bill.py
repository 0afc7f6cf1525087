"""The cluster's bill once a plan is bought, with what is prepaid set apart."""

from provisor import solver
from provisor.model.billing import committed
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import Value
from provisor.policy.state import Cluster, bill


class Bill(Value, frozen=True):
    """Per hour, for the new machines and all nodes that have a price."""

    total: float = 0.0
    prepaid: float = 0.0  # the part of it that is the commitments of savings plans
    lower_bound: float = 0.0  # for any plan that places the same pods, and leaves the nodes as they are
    reserved: float = 0.0  # not part of it: what the reserved machines would cost on demand


def bill_of(snapshot: Snapshot, decision: Decision) -> Bill:
    cluster, plans, plan = Cluster(snapshot), snapshot.settings.savings_plans, decision.plan
    reserved = bill.reserved(cluster, (new.choices[0] for new in plan.machines))
    if not plans:
        return Bill(reserved=reserved)
    now, least = bill.spend(cluster), solver.bill_bound(decision.problem, plan) if decision.problem else 0.0
    return Bill((now + plan.spend).bill(plans), committed(plans), round(now.bill(plans) + least, 6), reserved)
