"""What each Provisioner can buy now: its catalog, less its outages and with what its nodes have shown."""

from collections.abc import Iterable, Mapping
from enum import IntEnum

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.catalog import Choice, InstanceType, Offering, Scope
from provisor.model.machines import Machine
from provisor.model.offerings import Place, launched_types, price_of
from provisor.model.provisioners import Outage, Provisioner, ProvisionerStatus
from provisor.model.resources import NOTHING, Resources
from provisor.model.template import as_launched
from provisor.model.values import FrozenMap
from provisor.policy.state import spot, stock
from provisor.policy.state.cluster import Cluster

TRUSTED_SECONDS = 3600.0  # after which a measurement alone no longer keeps a pod from every machine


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


class Resort(IntEnum):
    """How much of what is avoided may be bought, for a pod that nothing else can serve."""

    FIRST = 0
    SUSPECTED = 1  # the zones and Provisioners in which some type has failed
    LAST = 2  # the types that failed or were interrupted, and measurements that may no longer hold


def _lifted_at(outage: Outage) -> int:
    return len(Resort) if not outage.soft else Resort.LAST if outage.scope.instance_type else Resort.SUSPECTED


def further_resorts(cluster: Cluster) -> list[Resort]:
    """The resorts after the first that offer anything more."""
    levels = set(map(_lifted_at, current_outages(cluster)))
    statuses = [owner.status for owner in cluster.provisioners.values()]
    if any(_trusted(each, cluster.now) != _learned(each) for each in statuses) or any(
        measurement.overhead for each in statuses for measurement in each.measured.values()
    ):
        levels.add(Resort.LAST)
    return [resort for resort in Resort if resort in levels]


def _learned(status: ProvisionerStatus) -> ProvisionerStatus:
    return ProvisionerStatus(observed=status.observed, measured=status.measured)


def _trusted(status: ProvisionerStatus, now: float) -> ProvisionerStatus:
    """What was learned within the last hour, less devices: one faulty card must not rule out a whole type."""
    recent = {kind: each for kind, each in status.measured.items() if now < each.at + TRUSTED_SECONDS}
    stale = status.measured.keys() - recent.keys()
    return ProvisionerStatus(
        observed=FrozenMap({kind: size for kind, size in status.observed.items() if kind not in stale}),
        measured=FrozenMap({kind: replace(each, devices=NOTHING) for kind, each in recent.items()}),
    )


def offered(
    cluster: Cluster, provisioner: Provisioner, outages: list[Outage], resort: Resort, lasting: float = 0.0
) -> tuple[InstanceType, ...]:
    """A Provisioner's types as its nodes would be, with what `outages` hide from it marked unavailable.

    An offering that ends within `lasting` seconds has none left.
    """
    catalog, status = cluster.snapshot.catalogs[provisioner.name], provisioner.status
    types = launched_types(provisioner, catalog)
    own = (outage for outage in status.outages if outage.until > cluster.now)
    applying = (*own, *(outage for outage in outages if outage.shared))
    hidden = {outage.scope for outage in applying if resort < _lifted_at(outage)}
    learned = _trusted(status, cluster.now) if resort is Resort.LAST else _learned(status)
    left, rates = stock.left(cluster, catalog, lasting), spot.learned_rates(cluster, catalog)
    if not (hidden or learned.observed or learned.measured or left or rates):
        return types
    guess, template = resort is not Resort.LAST, provisioner.template
    sizes = {kind: (each.overhead, each.devices) for kind, each in learned.measured.items()}
    return catalog.derived.get(
        ("offered", provisioner.name, resort, lasting),
        (template.kubelet, template.devices, learned.observed, sizes, hidden, guess, left, rates),
        lambda: _updated(
            (_unless_out(as_measured(kind, learned, guess=guess), hidden) for kind in types), left, rates
        ),
    )


def _updated(
    types: Iterable[InstanceType],
    left: Mapping[stock.Key, int | None],
    rates: Mapping[tuple[str, str], float],
) -> tuple[InstanceType, ...]:
    """With the counts that are left now, and the rates of interruption that we have seen."""

    def update(kind: InstanceType, each: Offering) -> Offering:
        key = (kind.name, each.zone, each.capacity_type), each.reservation
        rate = rates.get((kind.name, each.zone)) if each.capacity_type == keys.SPOT else None
        return replace(
            each,
            remaining=left.get(key, each.remaining),
            interruption_rate=each.interruption_rate if rate is None else rate,
        )

    names = {place[0] for place, _ in left} | {name for name, _ in rates}
    return tuple(
        replace(kind, offerings=tuple(update(kind, each) for each in kind.offerings))
        if kind.name in names
        else kind
        for kind in types
    )


def as_measured(kind: InstanceType, status: ProvisionerStatus, *, guess: bool = True) -> InstanceType:
    """A type with the room that its nodes have shown. For others, `guess` the overhead common to all."""
    if not (status.measured or kind.name in status.observed):
        return kind
    own = status.measured.get(kind.name)
    overheads = (
        [own.overhead] if own else [each.overhead for each in status.measured.values() if guess] or [NOTHING]
    )
    common = {name: min(overhead[name] for overhead in overheads) for name in overheads[0]}
    real = Resources.of(
        {**kind.allocatable, **status.observed.get(kind.name, {}), **(own.devices if own else {})}
    )
    allocatable = (real - common).at_least({})
    return kind if allocatable == kind.allocatable else replace(kind, allocatable=allocatable)


def _unless_out(kind: InstanceType, hidden: set[Scope]) -> InstanceType:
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
    return kind and as_launched(kind.bought_for(machine.requests), machine.template)


def price_now(cluster: Cluster, provisioner: str, place: Place, paid: float | None = None) -> float:
    """What an instance costs now, which for spot is not what it cost at the launch."""
    catalog = cluster.snapshot.catalogs.get(provisioner)
    return price_of([catalog] if catalog else [], place, paid) or 0.0
