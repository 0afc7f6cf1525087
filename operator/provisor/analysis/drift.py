"""What a cluster's Provisioners, as edited, would replace: the nodes, the evictions and the new bill."""

from msgspec.structs import replace

from provisor.analysis.repack import PricedNode, priced_node, solve_freely, spend_of
from provisor.model.disruption import Cause
from provisor.model.plan import NewMachine
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.snapshot import Snapshot
from provisor.model.values import Value
from provisor.policy.disruption.candidates import candidates
from provisor.policy.disruption.drift import outdated
from provisor.policy.disruption.guards import Guards
from provisor.policy.state import Changes, Nominations

_STAYS = Reason(Code.UP_TO_DATE, "it has not drifted")


class DriftedNode(Value, frozen=True):
    node: PricedNode  # its `reason` is what keeps it for now, if anything does
    provisioner: str
    cause: str
    pods: tuple[Pod, ...]


class Drift(Value, frozen=True):
    """The bills are of the running pods. The operator gets there a few nodes at a time."""

    nodes: tuple[DriftedNode, ...]
    machines: tuple[NewMachine, ...]
    bill_now: float
    bill_after: float

    @property
    def evicted(self) -> list[Pod]:
        return [pod for each in self.nodes if each.node.reason is None for pod in each.pods]


def drift_of(snapshot: Snapshot) -> Drift:
    changes = Changes(snapshot)
    cluster, guards = changes.cluster, Guards(changes.cluster, Nominations(changes))
    found = [(each, why) for each in candidates(cluster) if (why := outdated(each))]
    drifted = [(each, why.message) for each, why in found if why.cause == Cause.DRIFTED]
    nodes = {name: replace(priced_node(cluster, node), reason=_STAYS) for name, node in cluster.nodes.items()}
    for each, _ in drifted:
        nodes[each.name] = replace(nodes[each.name], reason=guards.obstacle(each, Cause.DRIFTED))
    plans = snapshot.settings.savings_plans
    now = spend_of(nodes.values()).bill(plans)
    if not drifted:
        return Drift((), (), now, now)
    _, plan = solve_freely(cluster, nodes)
    return Drift(
        tuple(DriftedNode(nodes[e.name], e.provisioner.name, why, tuple(e.pods)) for e, why in drifted),
        plan.machines,
        now,
        (spend_of(node for node in nodes.values() if node.reason) + plan.spend).bill(plans),
    )
