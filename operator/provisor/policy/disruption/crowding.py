"""Whether a move would undo the spread of a workload over nodes or zones."""

from collections import defaultdict
from collections.abc import Sequence

from provisor.model import keys
from provisor.model.outcomes import workload_of
from provisor.model.plan import Plan
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.state import Cluster


def refusal(cluster: Cluster, sources: Sequence[Candidate], plan: Plan, saving: float) -> Reason | None:
    """A move gathers a workload in one place only to save more than its Provisioner would pay to spread."""
    if reason := _ends_a_domain(cluster, sources):
        return reason
    owner = sources[0].provisioner
    if saving > owner.status.usage.cost * owner.preference_tolerance / 100:
        return None
    zones = {machine.name: machine.choices[0].zone for machine in plan.machines}
    moved: dict[str, dict[str, str]] = defaultdict(dict)
    for placed in plan.placements:
        if placed.pod.is_replica:
            moved[workload_of(placed.pod)][placed.pod.uid] = placed.node

    def zone_of(host: str) -> str:
        node = cluster.nodes.get(host)
        return node.labels.get(keys.ZONE, "") if node else zones.get(host, "")

    for workload, targets in moved.items():
        pods = [pod for pod in cluster.replicas_of(workload) if pod.node]
        before, after = {pod.node for pod in pods}, {targets.get(pod.uid, pod.node) for pod in pods}
        for place, had, has in (
            ("on one node", before, after),
            ("in one zone", set(map(zone_of, before)), set(map(zone_of, after))),
        ):
            if len(had) > len(has) == 1:
                message = (
                    f"a move would put all of {workload} {place}, and saves less than preferenceTolerance"
                )
                return Reason(Code.KEEPS_SPREAD, message)
    return None


def _ends_a_domain(cluster: Cluster, sources: Sequence[Candidate]) -> Reason | None:
    """A spread that honours taints stops counting a zone once our taint is on its last node."""
    names = {source.name for source in sources}
    for source in sources:
        for spec, pod in {pod.spec: pod for pod in source.pods if pod.spec.spreads}.items():
            for key in (each.key for each in spec.spreads if each.hard and each.honor_taints):
                value = source.node.labels.get(key)
                alike = (
                    n for n in cluster.nodes.values() if n.name not in names and n.labels.get(key) == value
                )
                if key != keys.HOSTNAME and not any(spec.admits(n.labels, n.taints, n.name) for n in alike):
                    message = f"the spread of pod {pod.key} honours taints, and would lose its domain {value}"
                    return Reason(Code.KEEPS_SPREAD, message)
    return None
