"""What selection and its searches read, so that neither is repeated while that stays as it was.

Each takes whole objects and names what it leaves out, so a new field counts without being listed here.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from provisor.model.instances import CloudView
from provisor.model.machines import Phase
from provisor.model.memo import Fingerprint, Memo
from provisor.model.plan import Problem
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner, ProvisionerStatus
from provisor.model.resources import Usage
from provisor.model.snapshot import Snapshot
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.state import Cluster, Nominations, offerings, stock
from provisor.policy.state.pod_index import Pods


def _rest(snapshot: Snapshot) -> Snapshot:
    """A snapshot without the clock, the listing, admission, and what the callers take from the drafts."""
    return replace(
        snapshot, now=0, pods=(), nodes=(), machines=(), provisioners=(), cloud=CloudView(), refreshed=EMPTY,
        memo=Memo(yielding=snapshot.memo.yielding, in_the_way=snapshot.memo.in_the_way),
        window_closed=False, replicas=EMPTY, workloads=EMPTY, queues=(),
        groups=tuple(each for each in snapshot.groups if each.pod_sets),
    )  # fmt: skip


def _owners(cluster: Cluster) -> tuple[Provisioner, ...]:
    owners = cluster.provisioners.values()
    return tuple(replace(owner, status=replace(owner.status, usage=Usage()), version="") for owner in owners)


def _nodes(cluster: Cluster, bound: Mapping[str, Pods], passing: frozenset[str]) -> Fingerprint:
    nodes = tuple((node, bound.get(name)) for name, node in cluster.nodes.items() if name not in passing)
    machines = tuple(
        machine if machine.deleted is None else (machine.name, bound.get(machine.status.node))
        for machine in cluster.machines.values()
        if machine.deleted is not None or machine.status.phase == Phase.READY
    )
    return nodes, machines


def of_selection(cluster: Cluster, nominations: Nominations, passing: Collection[str]) -> Fingerprint:
    """All that selection reads. It does not follow the nodes that are `passing` in or out."""
    awaited = {
        (uid, host)
        for uid, host in nominations.hosts.items()
        if host in cluster.nodes and host not in passing
    }
    awaited |= {(pod.uid, pod.nominated) for pod in cluster.unbound if pod.nominated}
    return (
        _rest(cluster.snapshot),
        _owners(cluster),
        cluster.kept(_nodes, cluster.bound, frozenset(passing)),
        frozenset(awaited),
        cluster.snapshot.replicas,
        cluster.snapshot.workloads,
        cluster.short_workloads,
        tuple(pod for pods in cluster.pending_daemons.values() for pod in pods),
    )


def _as_simulated(pods: Pods) -> tuple[Pod, ...]:
    return tuple([replace(pod, version="", ready=False, ready_at=None, our_deletion_cost=0) for pod in pods])


def of_cluster(cluster: Cluster, nominations: Nominations) -> Fingerprint:
    """What a simulation depends on, which heartbeats and container restarts leave alone."""
    nodes = frozenset(
        replace(node, version="", annotations=EMPTY, attached_volumes=0) for node in cluster.nodes.values()
    )
    pods = FrozenMap({name: pods.kept(_as_simulated) for name, pods in cluster.bound.items()})
    rest = replace(_rest(cluster.snapshot), budgets=(), groups=())
    held, outages = frozenset(nominations.hosts.items()), tuple(offerings.current_outages(cluster))
    owners, period = _owners(cluster), stock.changes_at(cluster)
    return rest, owners, frozenset(cluster.machines), nodes, pods, held, outages, period


def of_market(problem: Problem) -> Fingerprint:
    """What can be bought, and at which price."""
    pools = (
        replace(pool, provisioner=replace(pool.provisioner, status=ProvisionerStatus(), version=""))
        for pool in problem.pools
    )
    return (replace(problem, pools=tuple(pools), hosts=()),)
