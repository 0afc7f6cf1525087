"""How much of each Provisioner is spot, and how often each spot pool is interrupted."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from provisor.model import keys
from provisor.model.catalog import Catalog, Choice
from provisor.model.machines import Machine
from provisor.model.resources import CPU
from provisor.model.spot import Sized, SpotUse, is_spot, slowdown
from provisor.policy.state.cluster import Cluster

History = dict[tuple[str, str], tuple[float, float]]  # by type and zone: interruptions, and machine-hours
_PRIOR_HOURS = 10.0  # what a catalog's rate, or no interruption, is worth against our own experience


def _history(cluster: Cluster) -> History:
    """That of all Provisioners together."""
    sums: History = defaultdict(lambda: (0.0, 0.0))
    for owner in cluster.provisioners.values():
        for each in owner.status.interruptions:
            count, hours = sums[each.instance_type, each.zone]
            sums[each.instance_type, each.zone] = count + each.count, hours + each.machine_hours
    return dict(sums)


def _rate(stated: float, count: float, hours: float) -> float:
    """Interruptions for each machine and hour. It is rounded, so that prices seldom change for it."""
    return float(f"{(count + stated * _PRIOR_HOURS) / (hours + _PRIOR_HOURS):.2g}")


def learned_rates(cluster: Cluster, catalog: Catalog) -> dict[tuple[str, str], float]:
    """By type and zone, for the pools that have been interrupted."""
    return {
        pool: _rate(offering.interruption_rate, *seen)
        for pool, seen in _history(cluster).items()
        if (offering := catalog.offering(Choice(*pool, keys.SPOT, 0.0)))
    }


def risk_price(cluster: Cluster, provisioner: str, choice: Choice) -> float:
    """What interruptions add to the price of one machine."""
    if not is_spot(choice):
        return 0.0
    catalog = cluster.snapshot.catalogs.get(provisioner)
    offering = catalog and catalog.offering(choice)
    stated, seen = offering.interruption_rate if offering else 0.0, _history(cluster).get(choice.place[:2])
    return choice.price * (slowdown(_rate(stated, *seen) if seen else stated) - 1)


def sized(cluster: Cluster, provisioner: str, choices: Iterable[Choice], known: int = 0) -> list[Sized]:
    """`known` is the CPU to assume of a type that the catalog no longer lists."""
    catalog = cluster.snapshot.catalogs.get(provisioner)
    kinds = ((each, catalog and catalog.by_name.get(each.instance_type)) for each in choices)
    return [(each, kind.capacity[CPU] if kind else known) for each, kind in kinds]


def use_of(cluster: Cluster, machines: Iterable[Machine]) -> SpotUse:
    return SpotUse().plus(
        sized(
            cluster,
            machine.provisioner,
            [machine.status.launched] if machine.status.launched else machine.choices,
            machine.status.capacity[CPU],
        )
        for machine in machines
    )


def staying(cluster: Cluster, provisioner: str, without: Collection[str] = ()) -> list[Machine]:
    """A Provisioner's Machines, less those that are going and the hosts named in `without`."""
    return [
        machine
        for machine in cluster.machines.values()
        if machine.provisioner == provisioner
        and machine.deleted is None
        and not (machine.status.disruption and machine.status.disruption.leaving)
        and cluster.host_name(machine) not in without
    ]


def use(cluster: Cluster, provisioner: str, without: Collection[str] = ()) -> SpotUse:
    """Empty for a Provisioner that has no cap."""
    capped = cluster.provisioners[provisioner].spot
    return use_of(cluster, staying(cluster, provisioner, without)) if capped else SpotUse()
