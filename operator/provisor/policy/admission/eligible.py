"""How much a group could ever have: the nodes that it can use, and what Provisioners may buy for it.

Wherever it cannot be sure, it errs toward more. The solver has the last word.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import untolerated
from provisor.model.offerings import Launchable, launchable
from provisor.model.pods import PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.resources import Resources, is_extended
from provisor.policy.state import Cluster, hosts, offerings

Eligible = frozenset[int]  # indexes of parts
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


@dataclass(slots=True)
class _Part:
    """Nodes that no group can tell apart, or one Provisioner with its nodes."""

    nodes: list[Node] = field(default_factory=list)
    provisioner: Provisioner | None = None
    launchable: Launchable | None = None


class EligibleCapacity:
    """Divides the cluster into parts, and says which parts a group is eligible for."""

    def __init__(self, cluster: Cluster, specs: Collection[PodSpec]) -> None:
        """`specs` are those of all the pods that `eligible` will be asked about."""
        self._cluster = cluster
        self._specs = specs
        self._by_spec: dict[PodSpec, Eligible] = {}
        self._guesses: dict[Resources, Eligible] = {}
        self._totals: dict[Eligible, dict[str, float]] = {}
        self._used: dict[tuple[Eligible, bool], Resources] = {}
        self._usage: dict[tuple[int, bool], Resources] = {}

    @cached_property
    def _parts(self) -> list[_Part]:
        cluster, catalogs = self._cluster, self._cluster.snapshot.catalogs
        parts: dict[object, _Part] = defaultdict(_Part)
        for owner in offerings.buyers(cluster):
            parts[owner.name] = _Part([], owner, launchable(owner, catalogs[owner.name]))
        terms = [term for spec in self._specs for term in spec.node_terms]
        told_by = {key for spec in self._specs for key in spec.node_selector}
        told_by |= {rule.key for term in terms for rule in term.labels}
        by_name = any(term.fields for term in terms)
        for stored in cluster.snapshot.nodes:
            node = hosts.once_started(stored, cluster.machine_of(stored.name))
            if (name := node.labels.get(keys.PROVISIONER)) in parts:
                parts[name].nodes.append(node)
            elif node.ready and not node.unschedulable and node.deleted is None:
                devices = frozenset(filter(is_extended, node.allocatable))
                parts[
                    (*map(node.labels.get, told_by), node.taints, devices, by_name and node.name)
                ].nodes.append(node)
        return list(parts.values())

    @cached_property
    def everything(self) -> Eligible:
        return frozenset(index for index, part in enumerate(self._parts) if not _is_control_plane(part))

    def eligible(self, specs: Iterable[PodSpec], unseen: Resources) -> Eligible:
        """Where a group can go, by the pods that it has and by what is asked for pods that it has not yet."""
        eligible = self._guess(unseen) if unseen else frozenset()
        for spec in specs:
            if spec not in self._by_spec:
                self._by_spec[spec] = frozenset(
                    i for i, part in enumerate(self._parts) if _admits(part, spec)
                )
            eligible = eligible | self._by_spec[spec] if eligible else self._by_spec[spec]
        return eligible

    def _guess(self, request: Resources) -> Eligible:
        """Where pods that do not exist yet may go. They are taken to tolerate only taints that they must."""
        if request not in self._guesses:
            devices = list(filter(is_extended, request))
            likely = frozenset(
                index
                for index in self.everything
                if (part := self._parts[index]).launchable
                or not untolerated(part.nodes[0].taints, ())
                or any(part.nodes[0].allocatable[name] for name in devices)
            )
            total = self.total(likely)
            enough = all(amount <= total.get(name, 0) for name, amount in request.items())
            self._guesses[request] = likely if enough else self.everything
        return self._guesses[request]

    def total(self, eligible: Eligible) -> dict[str, float]:
        if eligible not in self._totals:
            parts = [self._parts[index] for index in eligible]
            total: dict[str, float] = dict(_allocatable(part for part in parts if not part.launchable))
            pools = [
                (part.launchable, part.provisioner, _allocatable([part]))
                for part in parts
                if part.launchable and part.provisioner
            ]
            for name in {name for offers, _, bought in pools for name in (*offers.largest, *bought)}:
                # A limit may have been lowered below what was already bought.
                each = sum(max(offers.most(name, own.limits), bought[name]) for offers, own, bought in pools)
                overall = max(offers.most(name, self._cluster.settings.limits) for offers, _, _ in pools)
                overall = max(overall, sum(bought[name] for _, _, bought in pools))
                total[name] = total.get(name, 0) + min(each, overall)
            self._totals[eligible] = total
        return self._totals[eligible]

    def used(self, eligible: Eligible, *, by_groups: bool = True) -> Resources:
        """The requests of the pods on those nodes; without `by_groups`, only of those in no group."""
        if (known := self._used.get((eligible, by_groups))) is not None:
            return known
        for index in eligible:
            if (index, by_groups) not in self._usage:
                pods = (pod for node in self._parts[index].nodes for pod in self._cluster.pods_on(node.name))
                alike = Counter(pod.spec.requests for pod in pods if by_groups or not pod.group)
                self._usage[index, by_groups] = Resources.total(each * count for each, count in alike.items())
        self._used[eligible, by_groups] = Resources.total(self._usage[index, by_groups] for index in eligible)
        return self._used[eligible, by_groups]


def _allocatable(parts: Iterable[_Part]) -> Resources:
    return Resources.total(node.allocatable for part in parts for node in part.nodes)


def _admits(part: _Part, spec: PodSpec) -> bool:
    if part.launchable and part.launchable.admits(spec):
        return True
    nodes = part.nodes if part.launchable else part.nodes[:1]
    return any(spec.admits(node.labels, node.taints, node.name) for node in nodes)


def _is_control_plane(part: _Part) -> bool:
    return not part.launchable and any(taint.key in _CONTROL_PLANE for taint in part.nodes[0].taints)
