"""What the whole cluster costs, and how much of its savings plans is still unused."""

from collections.abc import Collection, Iterable, Iterator

from provisor.model import keys
from provisor.model.billing import Spend, coverage
from provisor.model.catalog import Choice
from provisor.model.machines import Machine
from provisor.model.offerings import place_of, price_of
from provisor.model.resources import MICROS, micros
from provisor.policy.state.cluster import Cluster


def choice_of(cluster: Cluster, machine: Machine) -> Choice:
    """A Machine's offering at today's price; before the launch, its first."""
    choice = machine.status.launched or next(iter(machine.choices), Choice("", "", "", 0.0))
    catalog = cluster.snapshot.catalogs.get(machine.provisioner)
    return Choice(*choice.place, price_of([catalog] if catalog else [], choice.place, choice.price) or 0.0)


def _choices(cluster: Cluster, without: Collection[str]) -> Iterator[Choice]:
    for machine in cluster.machines.values():
        if machine.deleted is None and cluster.host_name(machine) not in without:
            yield choice_of(cluster, machine)
    for name, node in cluster.nodes.items():
        if name not in without and not cluster.machine_of(name):
            place = place_of(node.labels)
            yield Choice(*place, price_of(cluster.snapshot.catalogs.values(), place) or 0.0)


def spend(cluster: Cluster, without: Collection[str] = ()) -> Spend:
    """Of our Machines that are not going, and of other nodes whose price is known. `without` names hosts."""
    return Spend.of(_choices(cluster, without))


def reserved(cluster: Cluster, more: Iterable[Choice] = ()) -> float:
    """What the reserved machines, and any such among `more`, would cost on demand."""
    places = (
        (each.instance_type, each.zone, keys.ON_DEMAND)
        for each in (*_choices(cluster, ()), *more)
        if each.capacity_type == keys.RESERVED_CAPACITY
    )
    return sum(micros(price_of(cluster.snapshot.catalogs.values(), each) or 0.0) for each in places) / MICROS


def unused(cluster: Cluster, without: Collection[str] = ()) -> float:
    """The list price of further on-demand machines that the savings plans would pay for."""
    if not (plans := cluster.settings.savings_plans):
        return 0.0
    return max(0, micros(coverage(plans)) - spend(cluster, without).on_demand) / MICROS


def prepaid_part(cluster: Cluster, now: Spend, part: Spend) -> float:
    """How much of the price of some of the cluster's machines would still be paid without them."""
    most = micros(coverage(cluster.settings.savings_plans))
    return (min(most, now.on_demand) - min(most, (now - part).on_demand)) / MICROS
