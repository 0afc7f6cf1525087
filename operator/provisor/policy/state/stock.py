"""Offerings that come in a number or for a time, such as reservations: how many can be bought now."""

from collections import Counter
from math import inf

from provisor.model.catalog import Catalog, Offering
from provisor.model.machines import Phase
from provisor.model.offerings import Place
from provisor.policy.state.cluster import DRAIN_AHEAD_SECONDS, Cluster

Key = tuple[Place, str]  # and the reservation


def _limited(catalog: Catalog) -> dict[Key, Offering]:
    return catalog.derived.get(
        "limited offerings",
        "limited offerings",
        lambda: {
            ((kind.name, each.zone, each.capacity_type), each.reservation): each
            for kind in catalog.types
            for each in kind.offerings
            if not (each.remaining is each.total is each.starts_at is each.ends_at is None)
        },
    )


def left(cluster: Cluster, catalog: Catalog, lasting: float = 0.0) -> dict[Key, int | None]:
    """The counts that differ from the catalog's, which lags behind our own purchases.

    Nothing is left of an offering that has not begun, or would not last for `lasting` seconds.
    """
    limited = _limited(catalog)
    held, coming = Counter[Key](), Counter[Key]()
    for machine in cluster.machines.values() if limited else ():
        launched = machine.status.launched
        if launched and not cluster.has_ended(machine):
            held[launched.place, launched.reservation] += 1
        elif machine.status.phase == Phase.PENDING and machine.choices:
            coming[machine.choices[0].place, machine.choices[0].reservation] += 1
    counts: dict[Key, int | None] = {}
    for key, offering in limited.items():
        most = min(
            inf if offering.remaining is None else offering.remaining,
            inf if offering.total is None else offering.total - held[key],
        )
        if not (offering.starts_at or -inf) <= cluster.now < _closes_at(offering) - lasting:
            most = 0
        if (count := None if most == inf else max(0, int(most) - coming[key])) != offering.remaining:
            counts[key] = count
    return counts


def _closes_at(offering: Offering) -> float:
    return (offering.ends_at or inf) - DRAIN_AHEAD_SECONDS


def changes_at(cluster: Cluster) -> float:
    """When an offering next begins, or stops being sold."""
    catalogs = {id(each): each for each in cluster.snapshot.catalogs.values()}.values()
    offerings = (offering for catalog in catalogs for offering in _limited(catalog).values())
    times = (at for each in offerings for at in (each.starts_at or inf, _closes_at(each)))
    return min((at for at in times if at > cluster.now), default=inf)
