"""Keep each replacement reserved until the pods that it was bought for have come."""

from provisor.model import keys
from provisor.model.machines import Machine, Phase
from provisor.policy.disruption.guards import OUTDATED
from provisor.policy.state import Cluster, Nominations, hosts, taints


def keep_replacements_reserved(cluster: Cluster, nominations: Nominations) -> None:
    awaited: set[str] = set()
    for machine in cluster.unsettled() if cluster.settings.steering else ():
        awaited.update(
            each.reserved for each in machine.status.evictions if each.reserved in cluster.machines
        )
        if machine.replaces and machine.status.phase != Phase.READY and _has_source(cluster, machine):
            awaited.add(machine.name)
    nominations.keep_reserved(
        name for name in awaited if not _is_better_open(cluster, cluster.machines[name])
    )


def _has_source(cluster: Cluster, machine: Machine) -> bool:
    sources = filter(None, map(cluster.machines.get, machine.replaces))
    records = (each.status.disruption for each in sources if cluster.stored(each).deleted is None)
    return any(record and record.leaving for record in records)


def _is_better_open(cluster: Cluster, machine: Machine) -> bool:
    """Whether successors from outdated nodes, which meet the scheduler before us, would go astray.

    While the replacement is reserved they would take any node that is soon to go, and be evicted again.
    A spread that honours taints would not count the replacement's zone.
    """
    record = machine.status.disruption
    if machine.status.phase != Phase.RESERVED or not record or record.cause not in OUTDATED:
        return False
    specs = {pod.spec for entry in machine.pods if (pod := cluster.pods.get(entry.uid)) and pod.node}
    if any(
        each.hard and each.honor_taints and each.key != keys.HOSTNAME
        for spec in specs
        for each in spec.spreads
    ):
        return True
    wanted_back = (node for node in cluster.nodes.values() if taints.has_taint(node, keys.RECLAIMING))
    return any(hosts.takes_any(cluster, node, specs) for node in wanted_back)
