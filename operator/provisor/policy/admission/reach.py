"""How much a group could ever have: the nodes that it can use, and what Provisioners may buy for it.

Wherever it cannot be sure, it errs toward more. The solver has the last word.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from math import inf

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.cluster import Node
from provisor.model.labels import Requirement, untolerated
from provisor.model.pods import PodSpec
from provisor.model.provisioners import Outage, Provisioner
from provisor.model.resources import Limits, Resources, Usage, is_extended, micros
from provisor.model.template import Template, as_launched, node_labels
from provisor.policy import capacity
from provisor.policy.cycle import Cycle

Reach = frozenset[int]  # indexes of parts
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


def current_outages(cycle: Cycle) -> list[Outage]:
    return [
        each for own in cycle.provisioners.values() for each in own.status.outages if each.until > cycle.now
    ]


class _Shelf:
    """The offerings that a Provisioner's requirements allow, in stock or not."""

    def __init__(
        self, name: str, catalog: Catalog, template: Template, rules: tuple[Requirement, ...], limits: Limits
    ) -> None:
        self._taints = template.taints
        self._chosen = {
            rule.key for rule in rules
        }  # where a type lacks such a label, the solver may choose it
        self._labels: list[dict[str, str]] = []
        self.per_node: dict[str, int] = {}
        self.per_micro: dict[str, float] = {}
        for listed in catalog.types:
            kind = as_launched(listed, template)
            for offering in kind.offerings:
                labels = node_labels(name, template.labels, kind, offering)
                if all(rule.allows(labels[rule.key]) for rule in rules if rule.key in labels):
                    self._labels.append(labels)
                    if limits.exceeded_by(Usage(kind.capacity, 1, offering.price)):
                        continue
                    price = micros(offering.price)
                    for resource, amount in kind.capacity.items():
                        self.per_node[resource] = max(amount, self.per_node.get(resource, 0))
                        rate = amount / price if price else inf
                        self.per_micro[resource] = max(rate, self.per_micro.get(resource, 0))

    def serves(self, spec: PodSpec) -> bool:
        return not untolerated(self._taints, spec.tolerations) and any(
            all(
                labels.get(key, value if key in self._chosen else None) == value
                for key, value in spec.node_selector.items()
            )
            and (not spec.node_terms or any(self._passes(labels, term.labels) for term in spec.node_terms))
            for labels in self._labels
        )

    def _passes(self, labels: Mapping[str, str], rules: Iterable[Requirement]) -> bool:
        return all(
            rule.allows(labels.get(rule.key))
            for rule in rules
            if rule.key in labels or rule.key not in self._chosen
        )

    def most(self, resource: str, limits: Limits) -> float:
        if not self.per_node.get(resource):
            return 0
        most = limits.resources.get(resource, inf)
        if limits.nodes is not None:
            most = min(most, limits.nodes * self.per_node[resource])
        if limits.cost is not None and self.per_micro[resource] < inf:
            most = min(most, round(micros(limits.cost) * self.per_micro[resource]))
        return most


_shelf = lru_cache(maxsize=64)(_Shelf)
_serves = lru_cache(maxsize=4096)(_Shelf.serves)


@dataclass(slots=True)
class _Part:
    """Nodes that no group can tell apart, or one Provisioner with its nodes."""

    nodes: list[Node] = field(default_factory=list)
    provisioner: Provisioner | None = None
    shelf: _Shelf | None = None


class Capacity:
    def __init__(self, cycle: Cycle, specs: Collection[PodSpec]) -> None:
        """`specs` are all that `reach` will be asked about."""
        self._cycle = cycle
        self._specs = specs
        self._by_spec: dict[PodSpec, Reach] = {}
        self._guesses: dict[Resources, Reach] = {}
        self._totals: dict[Reach, dict[str, float]] = {}
        self._usage: dict[tuple[int, bool], Resources] = {}

    @cached_property
    def _parts(self) -> list[_Part]:
        cycle, catalogs = self._cycle, self._cycle.snapshot.catalogs
        parts: dict[object, _Part] = defaultdict(_Part)
        for name, each in cycle.provisioners.items():
            if not each.problem and each.deleted is None and name in catalogs:
                shelf = _shelf(name, catalogs[name], each.template, each.requirements, each.limits)
                parts[name] = _Part([], each, shelf)
        terms = [term for spec in self._specs for term in spec.node_terms]
        told_by = {key for spec in self._specs for key in spec.node_selector}
        told_by |= {rule.key for term in terms for rule in term.labels}
        by_name = any(term.fields for term in terms)
        for seen in cycle.snapshot.nodes:
            node = capacity.once_started(seen, cycle.machine_of(seen.name))
            if (owner := node.labels.get(keys.PROVISIONER)) in parts:
                parts[owner].nodes.append(node)
            elif node.ready and not node.unschedulable and node.deleted is None:
                devices = frozenset(filter(is_extended, node.allocatable))
                parts[
                    (*map(node.labels.get, told_by), node.taints, devices, by_name and node.name)
                ].nodes.append(node)
        return list(parts.values())

    @cached_property
    def everything(self) -> Reach:
        return frozenset(index for index, part in enumerate(self._parts) if not _is_control_plane(part))

    def reach(self, specs: Iterable[PodSpec], unseen: Resources) -> Reach:
        """Where a group can go, by the pods that it has and by what is asked for pods that it has not yet."""
        reach = self._guess(unseen) if unseen else frozenset()
        for spec in specs:
            if spec not in self._by_spec:
                self._by_spec[spec] = frozenset(
                    i for i, part in enumerate(self._parts) if _admits(part, spec)
                )
            reach = reach | self._by_spec[spec] if reach else self._by_spec[spec]
        return reach

    def _guess(self, request: Resources) -> Reach:
        """Pods that do not exist yet are taken to tolerate a node's taints only if they need that node."""
        if request not in self._guesses:
            devices = list(filter(is_extended, request))
            likely = frozenset(
                index
                for index in self.everything
                if (part := self._parts[index]).shelf
                or not untolerated(part.nodes[0].taints, ())
                or any(part.nodes[0].allocatable[name] for name in devices)
            )
            total = self.total(likely)
            enough = all(amount <= total.get(name, 0) for name, amount in request.items())
            self._guesses[request] = likely if enough else self.everything
        return self._guesses[request]

    def total(self, reach: Reach) -> dict[str, float]:
        if reach not in self._totals:
            parts = [self._parts[index] for index in reach]
            total: dict[str, float] = dict(_allocatable(part for part in parts if not part.shelf))
            pools = [
                (part.shelf, part.provisioner, _allocatable([part]))
                for part in parts
                if part.shelf and part.provisioner
            ]
            for name in {name for shelf, _, bought in pools for name in (*shelf.per_node, *bought)}:
                # A limit may have been lowered below what was already bought.
                each = sum(max(shelf.most(name, own.limits), bought[name]) for shelf, own, bought in pools)
                overall = max(shelf.most(name, self._cycle.settings.limits) for shelf, _, _ in pools)
                overall = max(overall, sum(bought[name] for _, _, bought in pools))
                total[name] = total.get(name, 0) + min(each, overall)
            self._totals[reach] = total
        return self._totals[reach]

    def used(self, reach: Reach, *, by_groups: bool = True) -> Resources:
        """The requests of the pods on those nodes; without `by_groups`, only of those in no group."""
        for index in reach:
            if (index, by_groups) not in self._usage:
                pods = (pod for node in self._parts[index].nodes for pod in self._cycle.pods_on(node.name))
                alike = Counter(pod.spec.requests for pod in pods if by_groups or not pod.group)
                self._usage[index, by_groups] = Resources.total(each * count for each, count in alike.items())
        return Resources.total(self._usage[index, by_groups] for index in reach)


def _allocatable(parts: Iterable[_Part]) -> Resources:
    return Resources.total(node.allocatable for part in parts for node in part.nodes)


def _admits(part: _Part, spec: PodSpec) -> bool:
    if part.shelf and _serves(part.shelf, spec):
        return True
    nodes = part.nodes if part.shelf else part.nodes[:1]
    return any(spec.admits(node.labels, node.taints, node.name) for node in nodes)


def _is_control_plane(part: _Part) -> bool:
    return not part.shelf and any(taint.key in _CONTROL_PLANE for taint in part.nodes[0].taints)
