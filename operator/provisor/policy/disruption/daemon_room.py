"""Find the nodes on which a DaemonSet's pod waits for room, and the fewest pods that must make way."""

from provisor.model.cluster import Node
from provisor.model.pods import Pod
from provisor.model.resources import Resources
from provisor.policy.eviction import closing, replicas
from provisor.policy.state import Cluster

# How `Disruption.mismatch` begins: where the node stays, and where it is replaced.
MISMATCHES = NO_ROOM, TOO_SMALL = "no room for ", "too small for "
_PATIENCE_SECONDS = 30.0  # in which the scheduler may preempt for it, or a pod may end


def waiting_on(cluster: Cluster, node: Node) -> list[Pod]:
    """The daemon pods that have waited for this node for a while, with no preemption under way."""
    return [
        pod
        for pod in cluster.pending_daemons.get(node.name, ())
        if cluster.now >= due_at(pod) and not pod.nominated and not cluster.is_expendable(pod)
    ]


def due_at(pod: Pod) -> float:
    return (pod.unschedulable_since or pod.created) + _PATIENCE_SECONDS


def in_the_way(cluster: Cluster, node: Node) -> list[Pod] | None:
    """The pods that must go for the daemons to fit, the easiest to move first. None if that would not do."""
    daemons = waiting_on(cluster, node)
    staying = [pod for pod in cluster.pods_on(node.name) if pod.deleted is None]
    free = node.allocatable - Resources.total(pod.spec.requests for pod in staying)
    asked, chosen = Resources.total(pod.spec.requests for pod in daemons), []
    movable = [pod for pod in staying if not (pod.tied_to_node or closing.can_return(pod))]
    while missing := asked.beyond(free):

        def effort(pod: Pod, missing: Resources = missing) -> tuple[object, ...]:
            guarded = pod.do_not_disrupt or not pod.is_replica or pod.safe_to_evict is False
            left = sum(amount / missing[name] for name, amount in missing.beyond(pod.spec.requests).items())
            size = sum(pod.spec.requests[name] / amount for name, amount in missing.items())
            return (
                not pod.detached,
                guarded,
                bool(pod.claims),
                left,
                replicas.is_last(cluster, pod),
                size,
                pod.uid,
            )

        helpful = (pod for pod in movable if pod not in chosen and any(pod.spec.requests[n] for n in missing))
        if (pod := min(helpful, key=effort, default=None)) is None:
            return None
        chosen.append(pod)
        free += pod.spec.requests
    return chosen
