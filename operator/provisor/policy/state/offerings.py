"""What each Provisioner can buy now: its catalog, less its outages and with what its nodes have shown."""

from msgspec.structs import replace

from provisor.model.catalog import Choice, InstanceType, Offering, Scope
from provisor.model.machines import Machine
from provisor.model.offerings import Place, launched_types, price_of
from provisor.model.provisioners import Outage, Provisioner
from provisor.model.resources import Resources
from provisor.model.template import as_launched
from provisor.model.values import FrozenMap
from provisor.policy.state.cluster import Cluster


def buyers(cluster: Cluster) -> list[Provisioner]:
    """The Provisioners that are Ready and have a catalog, by name."""
    return [
        provisioner
        for name, provisioner in sorted(cluster.provisioners.items())
        if not provisioner.problem and provisioner.deleted is None and name in cluster.snapshot.catalogs
    ]


def current_outages(cluster: Cluster) -> list[Outage]:
    outages = (outage for owner in cluster.provisioners.values() for outage in owner.status.outages)
    return [outage for outage in outages if outage.until > cluster.now]


def offered(cluster: Cluster, provisioner: Provisioner, outages: list[Outage]) -> tuple[InstanceType, ...]:
    """A Provisioner's types as its nodes would be, with what `outages` hide from it marked unavailable."""
    catalog, status = cluster.snapshot.catalogs[provisioner.name], provisioner.status
    types = launched_types(provisioner, catalog)
    hidden = {outage.scope for outage in outages if outage.shared}
    hidden.update(outage.scope for outage in status.outages if outage.until > cluster.now)
    if not hidden and not status.observed:
        return types
    return catalog.derived.get(
        ("offered", provisioner.name),
        (provisioner.template.kubelet, provisioner.template.devices, status.observed, hidden),
        lambda: tuple(_adjusted(kind, status.observed, hidden) for kind in types),
    )


def _adjusted(kind: InstanceType, observed: FrozenMap[Resources], hidden: set[Scope]) -> InstanceType:
    if kind.name in observed:
        kind = replace(kind, allocatable=Resources.of({**kind.allocatable, **observed[kind.name]}))
    if scopes := [scope for scope in hidden if scope.instance_type in ("", kind.name)]:
        kind = replace(kind, offerings=tuple(_unless_hidden(kind, each, scopes) for each in kind.offerings))
    return kind


def _unless_hidden(kind: InstanceType, offering: Offering, scopes: list[Scope]) -> Offering:
    if any(scope.covers(kind.name, offering.zone, offering.capacity_type) for scope in scopes):
        return replace(offering, available=False)
    return offering


def in_stock(cluster: Cluster, provisioner: Provisioner) -> tuple[InstanceType, ...]:
    """A Provisioner's types with every offering to be had in any number."""
    catalog, template = cluster.snapshot.catalogs[provisioner.name], provisioner.template
    return catalog.derived.get(
        ("in stock", provisioner.name),
        (template.kubelet, template.devices),
        lambda: tuple(map(_restocked, launched_types(provisioner, catalog))),
    )


def _restocked(kind: InstanceType) -> InstanceType:
    if all(each.available and each.remaining is None for each in kind.offerings):
        return kind
    offerings = (replace(each, available=True, remaining=None) for each in kind.offerings)
    return replace(kind, offerings=tuple(offerings))


def listed_type(cluster: Cluster, provisioner: str, name: str) -> InstanceType | None:
    catalog = cluster.snapshot.catalogs.get(provisioner)
    return catalog.by_name.get(name) if catalog else None


def type_of(cluster: Cluster, machine: Machine, choice: Choice) -> InstanceType | None:
    """What a Machine is when launched this way; None if the catalog does not list the type."""
    kind = listed_type(cluster, machine.provisioner, choice.instance_type)
    return kind and as_launched(kind, machine.template)


def price_now(cluster: Cluster, provisioner: str, place: Place, paid: float | None = None) -> float:
    """What an instance costs now, which for spot is not what it cost at the launch."""
    catalog = cluster.snapshot.catalogs.get(provisioner)
    return price_of([catalog] if catalog else [], place, paid) or 0.0
