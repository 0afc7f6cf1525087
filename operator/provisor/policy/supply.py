"""What each Provisioner can buy now, and how much of its limits is used."""

from collections import defaultdict
from functools import lru_cache

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Catalog, Choice, InstanceType, Offering, Scope
from provisor.model.instances import Instance, InstanceState
from provisor.model.machines import Machine
from provisor.model.plan import Pool
from provisor.model.provisioners import Provisioner
from provisor.model.resources import MICROS, NOTHING, UNLIMITED, Limits, Resources, Usage, micros
from provisor.model.template import Kubelet, Template, as_launched
from provisor.model.values import FrozenMap
from provisor.policy.cycle import Cycle


def pools(cycle: Cycle) -> tuple[Pool, ...]:
    """The Provisioners that can buy, with this decision's purchases already counted."""
    used = usage(cycle)
    # What an unreadable Machine costs is unknown, so no limit can be shown to hold.
    blind = cycle.cannot_read("Machine")
    return tuple(
        Pool(
            each,
            offered(cycle, each),
            Limits(nodes=0)
            if blind and (each.limits, cycle.settings.limits) != (UNLIMITED, UNLIMITED)
            else each.limits.less(used[each.name]),
        )
        for _, each in sorted(cycle.provisioners.items())
        if not each.problem and each.deleted is None and each.name in cycle.snapshot.catalogs
    )


def cluster_room(cycle: Cycle) -> Limits:
    if cycle.settings.limits == UNLIMITED:
        return UNLIMITED
    return cycle.settings.limits.less(sum(usage(cycle).values(), Usage()))


def offered(cycle: Cycle, provisioner: Provisioner) -> tuple[InstanceType, ...]:
    """Its catalog as the nodes would really be, with what cannot be launched now marked unavailable."""
    catalog, template = cycle.snapshot.catalogs[provisioner.name], provisioner.template
    hidden = frozenset(
        outage.scope
        for each in cycle.provisioners.values()
        for outage in each.status.outages
        if outage.until > cycle.now and (outage.shared or each.name == provisioner.name)
    )
    if not (hidden or provisioner.status.observed or template.devices or template.kubelet != Kubelet()):
        return catalog.types
    return _adjusted(catalog, template, provisioner.status.observed, hidden)


@lru_cache(maxsize=64)
def _adjusted(
    catalog: Catalog, template: Template, observed: FrozenMap[Resources], hidden: frozenset[Scope]
) -> tuple[InstanceType, ...]:
    types = []
    for listed in catalog.types:
        kind = as_launched(listed, template)
        if kind.name in observed:
            kind = replace(kind, allocatable=Resources.of({**kind.allocatable, **observed[kind.name]}))
        if scopes := [scope for scope in hidden if scope.instance_type in ("", kind.name)]:
            kind = replace(
                kind, offerings=tuple(_unless_hidden(kind, each, scopes) for each in kind.offerings)
            )
        types.append(kind)
    return tuple(types)


def _unless_hidden(kind: InstanceType, offering: Offering, scopes: list[Scope]) -> Offering:
    if any(scope.covers(kind.name, offering.zone, offering.capacity_type) for scope in scopes):
        return replace(offering, available=False)
    return offering


@lru_cache(maxsize=64)
def _by_name(catalog: Catalog) -> dict[str, InstanceType]:
    return {kind.name: kind for kind in catalog.types}


def listed_type(cycle: Cycle, provisioner: str, name: str) -> InstanceType | None:
    catalog = cycle.snapshot.catalogs.get(provisioner)
    return _by_name(catalog).get(name) if catalog else None


def type_of(cycle: Cycle, machine: Machine, choice: Choice) -> InstanceType | None:
    """What a Machine is when launched this way; None if the catalog does not list the type."""
    kind = listed_type(cycle, machine.provisioner, choice.instance_type)
    return kind and as_launched(kind, machine.template)


def offering_of(kind: InstanceType, zone: str, capacity_type: str) -> Offering | None:
    return next(
        (each for each in kind.offerings if (each.zone, each.capacity_type) == (zone, capacity_type)), None
    )


def capacity_of(cycle: Cycle, machine: Machine) -> Resources:
    """What it counts against limits; before the launch, the most that the cloud may pick."""
    if machine.status.launched and machine.status.capacity:
        return machine.status.capacity
    kinds = (type_of(cycle, machine, choice) for choice in machine.choices)
    largest = NOTHING
    for capacity in {kind.capacity if kind else machine.requests for kind in kinds}:
        largest = largest.at_least(capacity)
    return largest


def usage(cycle: Cycle) -> dict[str, Usage]:
    """By Provisioner. A Machine counts until it is gone, and so does an instance that has none."""
    parts: dict[str, list[tuple[Resources, float]]] = defaultdict(list)
    for machine in cycle.machines.values():
        parts[machine.provisioner].append((capacity_of(cycle, machine), machine.price))
    for instance in orphans(cycle):
        kind = listed_type(cycle, instance.provisioner, instance.instance_type)
        offering = kind and offering_of(kind, instance.zone, instance.capacity_type)
        parts[instance.provisioner].append(
            (kind.capacity if kind else NOTHING, offering.price if offering else 0)
        )
    used: dict[str, Usage] = defaultdict(Usage)
    for name, bought in parts.items():
        cost = sum(micros(price) for _, price in bought) / MICROS
        used[name] = Usage(Resources.total(capacity for capacity, _ in bought), len(bought), cost)
    return used


def orphans(cycle: Cycle) -> list[Instance]:
    """Our instances that no Machine has, and that none may yet be given."""
    owned = {machine.status.instance_id for machine in cycle.machines.values()}
    strays = [
        instance
        for instance in cycle.snapshot.cloud.instances.values()
        if instance.id not in owned and instance.state != InstanceState.TERMINATED
    ]
    if not strays:
        return []
    awaited = {
        each.batch.id for each in cycle.snapshot.machines if each.batch and not each.status.instance_id
    }
    return [each for each in strays if each.launch_id not in awaited and not _handed_over(cycle, each)]


def _handed_over(cycle: Cycle, instance: Instance) -> bool:
    node = cycle.node_with(instance.provider_id)
    return node is not None and keys.KEPT in node.annotations
