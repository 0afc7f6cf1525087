"""What a Provisioner can buy, reduced to prices and sizes."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from provisor.model.catalog import Catalog, Offering
from provisor.model.offerings import Launchable, launchable
from provisor.model.plan import Pool
from provisor.model.pods import Daemon
from provisor.model.resources import Resources
from provisor.policy.disruption.spare_room import Floats

_MOST_NAME_SETS = 8  # The resources that pods ask for change as pods come and go.


def cheapest_types(pool: Pool, catalog: Catalog, daemons: tuple[Daemon, ...], names: Sequence[str]) -> Floats:
    """Rows of a price and the room beside the daemons, cheapest first, without those that another beats."""
    return cheapest_offerings(pool, catalog, daemons, names)[0]


def cheapest_offerings(
    pool: Pool, catalog: Catalog, daemons: tuple[Daemon, ...], names: Sequence[str]
) -> tuple[Floats, list[Offering]]:
    """Those rows, and the offering of each."""
    allowed = launchable(pool.provisioner, catalog)
    frontier = catalog.derived.get(
        ("cheapest types", pool.provisioner.name),
        (allowed, pool.types, daemons),
        lambda: lru_cache(_MOST_NAME_SETS)(partial(_frontier, _rooms(pool, allowed, daemons))),
    )
    return frontier(tuple(names))


def _rooms(pool: Pool, allowed: Launchable, daemons: tuple[Daemon, ...]) -> list[tuple[Resources, Offering]]:
    """Each type's room beside the daemons, with its cheapest offering."""
    found, taints = [], pool.provisioner.template.taints
    for kind in pool.types:
        in_stock = sorted(
            (each for each in kind.offerings if each.available and each.remaining != 0),
            key=lambda each: each.price,
        )
        if offering := next((each for each in in_stock if allowed.allows(kind, each)), None):
            labels = allowed.labels(kind, offering)
            taken = (daemon.spec.requests for daemon in daemons if daemon.spec.admits(labels, taints))
            found.append((kind.allocatable - Resources.total(taken), offering))
    return found


def _frontier(rooms: list[tuple[Resources, Offering]], names: Sequence[str]) -> tuple[Floats, list[Offering]]:
    found = [
        ([offering.price, *(max(0, room[name]) for name in names)], offering) for room, offering in rooms
    ]
    found.sort(key=lambda each: each[0])
    rows = np.array([row for row, _ in found], float).reshape(-1, len(names) + 1)
    best: list[int] = []
    for at, row in enumerate(rows):
        if not (rows[best, 1:] >= row[1:]).all(axis=1).any():
            best.append(at)
    return rows[best], [found[at][1] for at in best]
