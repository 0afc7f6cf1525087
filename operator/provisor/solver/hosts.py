"""The hosts, summed up. Consolidation asks about nearly the same ones again and again, so sums are kept."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import NamedTuple

from provisor.model.cluster import Node
from provisor.model.labels import Labels, SelectorIndex, Taint
from provisor.model.plan import Host
from provisor.model.pods import HostPort, Owner, Pod, PodTerm
from provisor.model.resources import CPU, is_extended
from provisor.solver.arrays import amounts
from provisor.solver.columns import NAME, Column, Index
from provisor.solver.kernels.tables import Ints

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

    def recall(self, hosts: Sequence[Host]) -> list[HostSummary]:
        if hosts and len(self.young) > 2 * len(hosts) + 256:
            self.young, self.old = {}, self.young
        known = self.young.get
        return [known(host) or self._learn(host) for host in hosts]

    def _learn(self, host: Host) -> HostSummary:
        summary = self.young[host] = self.old.get(host) or HostSummary(host)
        return summary


summaries_of = _Summaries().recall


class HostTable:
    """The hosts in the order in which they are filled. A set of them is an integer with a bit for each."""

    def __init__(self, hosts: tuple[Host, ...]) -> None:
        self.hosts = hosts
        self.summaries = summaries = sorted(summaries_of(hosts), key=attrgetter("rank"))
        self.nodes = nodes = [each.host.node for each in summaries]
        self.names = [each.name for each in summaries]
        self.size, self.taken_names = len(hosts), frozenset(self.names)
        self.plain = sum([not each.rank[0] for each in summaries])
        self.index = Index(self.size, partial(_label, nodes))
        self.closed = sum([1 << at for at, each in enumerate(summaries) if each.host.closed])
        self.cordoned = sum([1 << at for at, node in enumerate(nodes) if node.unschedulable])
        self.tainted: dict[Taint, int] = defaultdict(int)
        for at, node in enumerate(nodes):
            for taint in node.taints:
                self.tainted[taint] |= 1 << at
        self._free: dict[str, Ints] = {}

    def free(self, name: str) -> Ints:
        if name not in self._free:
            self._free[name] = amounts([each.free.get(name, 0) for each in self.summaries])
        return self._free[name]

    @cached_property
    def open_cpu(self) -> Ints:
        """A closed host is about to go, and has none."""
        return amounts(
            [0 if each.host.closed else each.host.node.allocatable[CPU] for each in self.summaries]
        )

    @cached_property
    def by_daemons(self) -> dict[frozenset[tuple[str, str]], int]:
        """The hosts, by the DaemonSets that have a pod there."""
        running: dict[frozenset[tuple[str, str]], int] = defaultdict(int)
        for at, summary in enumerate(self.summaries):
            running[summary.daemons] |= 1 << at
        return running

    @cached_property
    def with_regions(self) -> list[tuple[int, HostSummary]]:
        return [(at, each) for at, each in enumerate(self.summaries) if each.regions]

    def replicas(self, key: Replicas) -> Sequence[tuple[int, int]]:
        """The hosts on which a workload has replicas that are there to stay, each with how many."""
        return self._replicas.get(key, ())

    @cached_property
    def _replicas(self) -> dict[Replicas, list[tuple[int, int]]]:
        found = defaultdict(list)
        for at, summary in enumerate(self.summaries):
            for key, count in summary.replicas().items():
                found[key].append((at, count))
        return found

    @cached_property
    def _repelling(self) -> SelectorIndex[tuple[str, PodTerm]]:
        index = SelectorIndex[tuple[str, PodTerm]]()
        for each in set().union(*(summary.repelling for summary in self.summaries)):
            if selector := each[1].selector:
                index.add(selector, each)
        return index

    def repelling(self, labels: Labels) -> Iterable[tuple[str, PodTerm]]:
        """The anti-affinity terms on the hosts that select these labels, with their pods' namespaces."""
        return self._repelling.matching(labels)


def _label(nodes: list[Node], key: str) -> Column:
    return Column.of([node.name if key == NAME else node.labels.get(key) for node in nodes])


_latest = [HostTable(())]


def table_of(hosts: tuple[Host, ...]) -> HostTable:
    """Pods that arrive one after another meet the same hosts."""
    table = _latest[0]
    if table.hosts is not hosts and table.hosts != hosts:
        table = HostTable(hosts)
    if hosts:
        _latest[0] = table
    return table
