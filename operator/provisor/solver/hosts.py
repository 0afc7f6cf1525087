"""The hosts, summed up. Consolidation asks about nearly the same ones again and again, so sums are kept."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from provisor.model.labels import Labels, Taint
from provisor.model.plan import Host
from provisor.model.pods import HostPort, Owner, Pod, PodTerm
from provisor.model.resources import is_extended
from provisor.solver.columns import NAME, Column, Index

CORDON = Taint("node.kubernetes.io/unschedulable")
Region = tuple[str, str]  # namespace, name
Label = tuple[str, str]
Replicas = tuple[str, Owner]  # namespace, controller


class Identity(NamedTuple):
    """What selectors see of a pod."""

    namespace: str
    labels: Labels
    terminating: bool = False


def replicas_key(pod: Pod) -> Replicas | None:
    """What the replicas of one workload have in common; None for a pod that is no replica."""
    return (pod.namespace, pod.owner) if pod.owner and pod.is_replica else None


class HostSummary:
    """One host with what its pods take and what they mean to newcomers."""

    def __init__(self, host: Host) -> None:
        node = host.node
        self.host, self.name = host, node.name
        self.free: dict[str, int] = dict(node.allocatable)
        self.requested: Counter[tuple[str, int]] = Counter()  # extended resource and amount -> pods
        self.regions: dict[Region, int] = {}
        self.ports: set[HostPort] = set()
        self.volumes: dict[str, set[str]] = {}  # by driver
        self.repelling: set[tuple[str, PodTerm]] = set()  # with the namespace of its pod
        for pod in host.pods:
            self._add(pod)
        self.daemons = frozenset(
            (pod.namespace, pod.owner.name)
            for pod in host.pods
            if pod.owner and pod.owner.kind == "DaemonSet"
        )
        accelerated = any(amount and is_extended(name) for name, amount in node.allocatable.items())
        # Accelerators are kept for their users, and an idle host may go. Otherwise the tightest is first.
        self.rank = (
            accelerated,
            all(pod.tied_to_node for pod in host.pods),
            self.free.get("cpu", 0),
            node.name,
        )
        self._identities: Counter[Identity] | None = None
        self._by_label: dict[Label, list[Identity]] | None = None
        self._replicas: Counter[Replicas] | None = None

    def _add(self, pod: Pod) -> None:
        spec, free = pod.spec, self.free
        for name, amount in spec.requests.items():
            free[name] = free.get(name, 0) - amount
            if "/" in name:
                self.requested[name, amount] += 1
        for name, size in spec.shared_memory.items():
            self.regions[pod.namespace, name] = max(size, self.regions.get((pod.namespace, name), 0))
        for volume in pod.volumes:
            self.volumes.setdefault(volume.driver, set()).add(volume.id)
        for term in spec.anti_affinity:
            self.repelling.add((pod.namespace, term))
        if spec.host_ports:
            self.ports.update(spec.host_ports)

    def identities(self) -> Counter[Identity]:
        if self._identities is None:
            self._identities = Counter(
                Identity(pod.namespace, pod.labels, pod.deleted is not None) for pod in self.host.pods
            )
        return self._identities

    def replicas(self) -> Counter[Replicas]:
        """Those that are here to stay."""
        if self._replicas is None:
            staying = () if self.host.closed else (pod for pod in self.host.pods if pod.deleted is None)
            self._replicas = Counter(filter(None, map(replicas_key, staying)))
        return self._replicas

    def by_label(self) -> dict[Label, list[Identity]]:
        if self._by_label is None:
            found: dict[Label, list[Identity]] = {}
            for identity in self.identities():
                for label in identity.labels.items():
                    found.setdefault(label, []).append(identity)
            self._by_label = found
        return self._by_label


class _Summaries:
    """The sums of recently seen hosts. It holds two generations, each a little larger than the cluster."""

    def __init__(self) -> None:
        self.young: dict[Host, HostSummary] = {}
        self.old: dict[Host, HostSummary] = {}

    def recall(self, hosts: tuple[Host, ...]) -> list[HostSummary]:
        if hosts and len(self.young) > 2 * len(hosts) + 256:
            self.young, self.old = {}, self.young
        known = self.young.get
        return [known(host) or self._learn(host) for host in hosts]

    def _learn(self, host: Host) -> HostSummary:
        summary = self.young[host] = self.old.get(host) or HostSummary(host)
        return summary


_SUMMARIES = _Summaries()


class HostTable:
    """The hosts in the order in which they are filled."""

    def __init__(self, hosts: tuple[Host, ...]) -> None:
        self.summaries = sorted(_SUMMARIES.recall(hosts), key=lambda each: each.rank)
        self.nodes = [each.host.node for each in self.summaries]
        self.size = len(hosts)
        self.plain = sum(not each.rank[0] for each in self.summaries)
        self.index = Index(self.size, self._label)

    def _label(self, key: str) -> Column:
        return Column.of([node.name if key == NAME else node.labels.get(key) for node in self.nodes])


def members(indexes: Iterable[int]) -> int:
    return sum(1 << index for index in indexes)
