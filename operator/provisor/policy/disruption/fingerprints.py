"""What selection and its searches read, so that neither is repeated while that stays as it was."""

from collections.abc import Collection

from msgspec.structs import replace

from provisor.model.machines import Phase
from provisor.model.memo import Fingerprint
from provisor.model.plan import Problem
from provisor.model.resources import Usage
from provisor.policy.state import Cluster, Nominations, offerings


def of_selection(cluster: Cluster, nominations: Nominations, passing: Collection[str]) -> Fingerprint:
    """All that selection reads. It does not follow the nodes that are `passing` in or out."""
    seen = cluster.snapshot
    nodes = tuple(
        (node, *cluster.pods_on(name)) for name, node in cluster.nodes.items() if name not in passing
    )
    machines = tuple(
        machine.name if machine.deleted is not None else machine
        for machine in cluster.machines.values()
        if machine.deleted is not None or machine.status.phase == Phase.READY
    )
    owners = tuple(
        replace(owner, status=replace(owner.status, usage=Usage()), version="")
        for owner in cluster.provisioners.values()
    )
    awaited = {
        (uid, host)
        for uid, host in nominations.hosts.items()
        if host in cluster.nodes and host not in passing
    }
    awaited |= {(pod.uid, pod.nominated) for pod in cluster.unbound if pod.nominated}
    given = seen.budgets, seen.groups, seen.daemons, seen.unreadable, seen.catalogs, seen.settings
    return *given, nodes, machines, owners, frozenset(awaited)


def of_cluster(cluster: Cluster, nominations: Nominations) -> Fingerprint:
    """What a simulation depends on, which heartbeats and container restarts leave alone."""
    nodes = [
        (n.name, n.labels, n.taints, n.allocatable, n.ready, n.unschedulable) for n in cluster.nodes.values()
    ]
    pods = [(p.uid, p.node, p.deleted, p.phase) for p in cluster.snapshot.pods if p.node]
    owners = [
        (each.generation, each.disruption, each.limits, each.status.observed, each.status.usage.nodes)
        for each in cluster.provisioners.values()
    ]
    given = cluster.snapshot.catalogs, cluster.snapshot.daemons, cluster.settings
    held = frozenset(nominations.hosts.items())
    return frozenset(nodes), frozenset(pods), *owners, *offerings.current_outages(cluster), *given, held


def of_market(problem: Problem) -> Fingerprint:
    """What can be bought, and at which price."""
    pools = (
        (pool.provisioner.requirements, pool.provisioner.disruption, pool.types, pool.room)
        for pool in problem.pools
    )
    return *pools, problem.room, problem.daemons
