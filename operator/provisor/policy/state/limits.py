"""How much of each Provisioner's limits is used, and what is left to buy with."""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.instances import Instance, InstanceState
from provisor.model.machines import Machine
from provisor.model.plan import Pool, Problem
from provisor.model.resources import MICROS, NOTHING, UNLIMITED, Limits, Resources, Usage, micros
from provisor.policy.state import offerings, spot
from provisor.policy.state.cluster import Cluster
from provisor.policy.state.offerings import Resort


def pools(
    cluster: Cluster, without: Machine | None = None, *, resort: Resort = Resort.FIRST, lasting: float = 0.0
) -> tuple[tuple[Pool, ...], Limits]:
    """The Provisioners that can buy, and what is left of the cluster's cap, had `without` already gone."""
    used, outages, cap = usage(cluster, without), offerings.current_outages(cluster), cluster.settings.limits
    # What an unreadable Machine costs is unknown, so no limit can be shown to hold.
    blind = cluster.cannot_read("Machine")
    found = tuple(
        Pool(
            provisioner,
            offerings.offered(cluster, provisioner, outages, resort, lasting),
            Limits(nodes=0)
            if blind and (provisioner.limits, cap) != (UNLIMITED, UNLIMITED)
            else provisioner.limits.less(used[provisioner.name]),
            spot.use(cluster, provisioner.name, [cluster.host_name(without)] if without else ()),
        )
        for provisioner in offerings.buyers(cluster)
    )
    return found, cap if cap == UNLIMITED else cap.less(sum(used.values(), Usage()))


def room_without(cluster: Cluster, problem: Problem, gone: Collection[str]) -> Problem:
    """The problem with what would be left of the limits, had these Machines gone."""
    if not gone or cluster.cannot_read("Machine"):
        return problem
    used, cap = _usage(cluster, gone), cluster.settings.limits
    found = (
        replace(pool, room=pool.provisioner.limits.less(used[pool.provisioner.name]))
        for pool in problem.pools
    )
    return replace(problem, pools=tuple(found), room=cap.less(sum(used.values(), Usage())))


def capacity_of(cluster: Cluster, machine: Machine) -> Resources:
    """What a Machine counts against limits; before the launch, the most that the cloud may pick."""
    if machine.status.launched and machine.status.capacity:
        return machine.status.capacity
    kinds = (offerings.type_of(cluster, machine, choice) for choice in machine.choices)
    largest = NOTHING
    for capacity in {kind.capacity if kind else machine.requests for kind in kinds}:
        largest = largest.at_least(capacity)
    return largest


def usage(cluster: Cluster, without: Machine | None = None) -> dict[str, Usage]:
    """What each Provisioner has bought. A Machine counts until it is gone, and so does an orphan."""
    return _usage(cluster, [without.name] if without else ())


def _usage(cluster: Cluster, gone: Collection[str]) -> dict[str, Usage]:
    parts: dict[str, list[tuple[Resources, float]]] = defaultdict(list)
    for machine in cluster.unsettled():
        if machine.name not in gone and not cluster.has_ended(machine):
            parts[machine.provisioner].append((capacity_of(cluster, machine), machine.price))
    for instance in orphans(cluster):
        kind = offerings.listed_type(cluster, instance.provisioner, instance.instance_type)
        price = offerings.price_now(cluster, instance.provisioner, instance.place)
        parts[instance.provisioner].append((kind.capacity if kind else NOTHING, price))
    used = defaultdict(Usage, cluster.kept(_usage_of_settled, frozenset(gone)))
    for name, bought in parts.items():
        used[name] += _sum(bought)
    return used


def _usage_of_settled(cluster: Cluster, gone: frozenset[str]) -> dict[str, Usage]:
    others, parts = gone.union(machine.name for machine in cluster.unsettled()), defaultdict(list)
    for machine in cluster.snapshot.machines:
        if machine.name not in others:
            parts[machine.provisioner].append((capacity_of(cluster, machine), machine.price))
    return {name: _sum(bought) for name, bought in parts.items()}


def _sum(bought: list[tuple[Resources, float]]) -> Usage:
    cost = sum(micros(price) for _, price in bought) / MICROS
    return Usage(Resources.total(capacity for capacity, _ in bought), len(bought), cost)


def orphans(cluster: Cluster) -> list[Instance]:
    """Our instances that no Machine has, and that none may yet be given."""
    if not (unowned := cluster.kept(_unowned)):
        return []
    unlaunched = (machine for machine in cluster.snapshot.machines if not machine.status.instance_id)
    awaited = {machine.batch.id for machine in unlaunched if machine.batch}
    return [each for each in unowned if each.launch_id not in awaited and not _handed_over(cluster, each)]


def _unowned(cluster: Cluster) -> list[Instance]:
    owned = {machine.status.instance_id for machine in cluster.machines.values()}
    return [
        instance
        for instance in cluster.snapshot.cloud.instances.values()
        if instance.id not in owned and instance.state != InstanceState.TERMINATED
    ]


def _handed_over(cluster: Cluster, instance: Instance) -> bool:
    node = cluster.node_with(instance.provider_id)
    return node is not None and keys.KEPT in node.annotations
