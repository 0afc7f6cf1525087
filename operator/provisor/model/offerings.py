"""What a Provisioner can launch from a catalog, and what a node costs."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice, product
from math import inf

from provisor.model import keys
from provisor.model.catalog import Catalog, Choice, InstanceType, Offering
from provisor.model.labels import Requirement, untolerated
from provisor.model.pods import PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Limits, Usage, micros
from provisor.model.template import Template, as_launched, node_labels
from provisor.model.values import FrozenMap

Place = tuple[str, str, str]  # instance type, zone, capacity type

_CAPACITY_LABELS = (keys.CAPACITY_TYPE, "eks.amazonaws.com/capacityType")
_MOST_KEY_SETS = 64


def place_of(labels: Mapping[str, str]) -> Place:
    """The offering that a Node runs on, by its labels, whoever created it."""
    labels = {keys.ALIASES.get(key, key): value for key, value in labels.items()} | dict(labels)
    bought_as = next(filter(None, map(labels.get, _CAPACITY_LABELS)), keys.ON_DEMAND)
    return labels.get(keys.INSTANCE_TYPE, ""), labels.get(keys.ZONE, ""), bought_as.lower().replace("_", "-")


def price_of(catalogs: Iterable[Catalog], place: Place, paid: float | None = None) -> float | None:
    """What a node costs now: its offering's price, else what was `paid`, else the price in another zone."""
    instance_type, zone, capacity_type = place
    elsewhere = None
    for catalog in catalogs:
        kind = catalog.by_name.get(instance_type)
        for offering in kind.offerings if kind else ():
            if offering.capacity_type == capacity_type and offering.zone == zone:
                return offering.price
            if offering.capacity_type == capacity_type and elsewhere is None:
                elsewhere = offering.price
    return elsewhere if paid is None else paid


def launched_types(provisioner: Provisioner, catalog: Catalog) -> tuple[InstanceType, ...]:
    """The catalog's types with the Provisioner's kubelet settings and devices applied."""
    template = Template(kubelet=provisioner.template.kubelet, devices=provisioner.template.devices)
    if template == Template():
        return catalog.types
    return catalog.derived.get(
        ("launched", provisioner.name),
        template,
        lambda: tuple(as_launched(kind, template) for kind in catalog.types),
    )


def launchable(provisioner: Provisioner, catalog: Catalog) -> "Launchable":
    """Built once for each spec of a Provisioner, and freed with the catalog."""
    return catalog.derived.get(
        ("launchable", provisioner.name),
        (provisioner.name, provisioner.template, provisioner.requirements, provisioner.limits),
        lambda: Launchable(provisioner, launched_types(provisioner, catalog)),
    )


class Launchable:
    """The offerings that a Provisioner's requirements allow, in stock or not."""

    def __init__(self, provisioner: Provisioner, types: tuple[InstanceType, ...]) -> None:
        self._provisioner, self._types = provisioner, types
        self._label_values: dict[frozenset[str], set[FrozenMap[str]]] = {}
        rules = provisioner.requirements
        stated = {key for kind in types for key in kind.labels} if rules else set()
        stated.update(key for kind in types if rules for each in kind.offerings for key in each.labels)
        stated.update(self.labels(InstanceType(""), Offering("")))
        stated.update([alias for alias, key in keys.ALIASES.items() if key in stated])
        # The solver chooses the value of a label that no offering has and that an In requirement lists.
        self._open = {
            rule.key: [
                value
                for value in sorted(rule.values)
                if all(other.allows(value) for other in rules if other.key == rule.key)
            ]
            for rule in rules
            if rule.operator == "In" and rule.key not in stated
        }

    def labels(self, kind: InstanceType, offering: Offering) -> dict[str, str]:
        """The labels of such a node, but for those that the solver chooses."""
        labels = node_labels(self._provisioner.name, self._provisioner.template.labels, kind, offering)
        labels[keys.HOSTNAME] = "<unlaunched>"
        return labels

    @cached_property
    def label_choices(self) -> list[dict[str, str]]:
        """The values that the solver can choose for the other labels, in some of their combinations."""
        combinations = islice(product(*self._open.values()), _MOST_KEY_SETS)
        return [dict(zip(self._open, values, strict=True)) for values in combinations]

    def _passes(self, rules: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
        return all(
            any(map(rule.allows, self._open[rule.key]))
            if rule.key in self._open
            else rule.allows(labels.get(rule.key))
            for rule in rules
        )

    def allows(self, kind: InstanceType, offering: Offering) -> bool:
        rules = self._provisioner.requirements
        return not rules or self._passes(rules, self.labels(kind, offering))

    def _allowed(self) -> Iterator[tuple[InstanceType, Offering]]:
        return ((kind, each) for kind in self._types for each in kind.offerings if self.allows(kind, each))

    @cached_property
    def why_none(self) -> Reason | None:
        """The first requirement that leaves no offering; None if the Provisioner can launch something."""
        if next(self._allowed(), None):
            return None
        left = [self.labels(kind, offering) for kind in self._types for offering in kind.offerings]
        for index, rule in enumerate(self._provisioner.requirements):
            offered = sorted({labels[rule.key] for labels in left if rule.key in labels})
            if not (left := [labels for labels in left if self._passes([rule], labels)]):
                cause = f"no offering{' that the earlier entries allow' if index else ''} has {rule}"
                fix = f"use one of {', '.join(offered[:12])}" if offered else "list its values under In"
                return Reason(Code.NO_OFFERINGS, f"spec.requirements: {cause}; {fix}, or remove the entry")
        return None

    def admits(self, spec: PodSpec) -> bool:
        """Whether some offering passes a pod's selector, node affinity and tolerations, whatever its size."""
        if untolerated(self._provisioner.template.taints, spec.tolerations):
            return False
        selected = [Requirement(key, "In", (value,)) for key, value in spec.node_selector.items()]
        terms = [(*selected, *term.labels) for term in spec.node_terms] or [tuple(selected)]
        read = frozenset(rule.key for rules in terms for rule in rules)
        return any(self._passes(rules, labels) for labels in self._values_of(read) for rules in terms)

    def _values_of(self, read: frozenset[str]) -> set[FrozenMap[str]]:
        """The distinct combinations of some labels among the offerings."""
        if read not in self._label_values:
            if len(self._label_values) >= _MOST_KEY_SETS:
                self._label_values.clear()
            nodes = (self.labels(kind, offering) for kind, offering in self._allowed())
            self._label_values[read] = {
                FrozenMap({key: labels[key] for key in read if key in labels}) for labels in nodes
            }
        return self._label_values[read]

    @cached_property
    def largest(self) -> dict[str, tuple[int, float]]:
        """By resource: the most on one node within the limits, and the most for a millionth of the price."""
        largest: dict[str, tuple[int, float]] = {}
        for kind, offering in self._allowed():
            if not self._provisioner.limits.exceeded_by(Usage(kind.capacity, 1, offering.price)):
                price = micros(offering.price)
                for name, amount in kind.capacity.items():
                    per_node, rate = largest.get(name, (0, 0))
                    largest[name] = max(per_node, amount), max(rate, amount / price if price else inf)
        return largest

    def most(self, resource: str, limits: Limits) -> float:
        """An upper bound on how much of a resource can be bought within `limits`."""
        per_node, rate = self.largest.get(resource, (0, 0))
        if not per_node:
            return 0
        most = limits.resources.get(resource, inf)
        if limits.nodes is not None:
            most = min(most, limits.nodes * per_node)
        if limits.cost is not None and rate < inf:
            most = min(most, round(micros(limits.cost) * rate))
        return most


def choice_of(catalog: Catalog, labels: Mapping[str, str]) -> Choice:
    """What a Node would have been launched as. Its price is 0 if the catalog has none."""
    place = place_of(labels)
    return Choice(*place, price_of([catalog], place) or 0.0)
