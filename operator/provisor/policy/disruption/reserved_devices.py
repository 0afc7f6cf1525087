"""A reserved machine with accelerators is free, but not while work that needs them pays for another."""

from provisor.model import keys
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.resources import is_extended
from provisor.policy.state import Cluster


def asks_for_one(pod: Pod) -> bool:
    return any(map(is_extended, pod.spec.requests))


def has_them(machine: Machine) -> bool:
    launched = machine.status.launched
    reserved = launched is not None and launched.capacity_type == keys.RESERVED_CAPACITY
    return reserved and any(map(is_extended, machine.status.capacity))


def forgone(cluster: Cluster, machine: Machine) -> float:
    """If no pod uses its accelerators: the price of a machine of its type that is paid for, for theirs."""

    def in_use(each: Machine) -> bool:
        return any(map(asks_for_one, cluster.pods_on(each.status.node)))

    if not (machine.status.launched and has_them(machine)) or in_use(machine):
        return 0.0
    kind = machine.status.launched.instance_type
    alike = (
        each
        for each in cluster.machines.values()
        if each.status.launched and each.status.launched.instance_type == kind
    )
    return max((each.price for each in alike if in_use(each)), default=0.0)
