"""What a Provisioner can buy, reduced to prices and sizes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from provisor.model.catalog import InstanceType
from provisor.model.labels import Requirement
from provisor.model.plan import Pool
from provisor.model.pods import Daemon
from provisor.model.resources import Resources
from provisor.model.template import Template, node_labels
from provisor.policy.disruption.room import Floats


def offers(pool: Pool, daemons: tuple[Daemon, ...], resources: Sequence[str]) -> Floats:
    """Rows of a price and the room beside the daemons, cheapest first, without those that another beats."""
    owner = pool.provisioner
    return _frontier(owner.name, owner.template, owner.requirements, pool.types, daemons, tuple(resources))


@lru_cache(maxsize=64)
def _frontier(
    provisioner: str,
    template: Template,
    requirements: tuple[Requirement, ...],
    types: tuple[InstanceType, ...],
    daemons: tuple[Daemon, ...],
    names: tuple[str, ...],
) -> Floats:
    known = {key for kind in types for key in kind.labels}
    found = []
    for kind in types:
        for offering in sorted(
            (each for each in kind.offerings if each.available), key=lambda each: each.price
        ):
            labels = node_labels(provisioner, template.labels, kind, offering)
            # The solver chooses the value of a key that no type has.
            rules = (each for each in requirements if each.key in known or each.key in labels)
            if all(rule.allows(labels.get(rule.key)) for rule in rules):
                taken = (each.spec.requests for each in daemons if each.spec.admits(labels, template.taints))
                room = kind.allocatable - Resources.total(taken)
                found.append([offering.price, *(max(0, room[name]) for name in names)])
                break
    rows = np.array(sorted(found), float).reshape(-1, len(names) + 1)
    best: list[int] = []
    for at, row in enumerate(rows):
        if not (rows[best, 1:] >= row[1:]).all(axis=1).any():
            best.append(at)
    return rows[best]
