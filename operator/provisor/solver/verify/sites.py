"""Hosts and planned machines in one form: a name, and each node that it may turn out to be."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product

from provisor.model import keys
from provisor.model.catalog import KNOWN_BINS, Bins, Choice, InstanceType, Offering
from provisor.model.labels import Taint
from provisor.model.plan import Host, NewMachine, Pool, Problem
from provisor.model.pods import Daemon, Pod
from provisor.model.resources import Resources, Usage
from provisor.model.template import node_labels

UNLAUNCHED = "<unlaunched>"  # no real node can have this name


@dataclass(eq=False)
class Shape:
    """One node that a site may be."""

    name: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    allocatable: Resources
    attach_limits: Mapping[str, int]
    bins: Mapping[str, Bins]
    daemons: list[Daemon]  # those that belong here and are not among the site's pods
    usage: Usage = field(default_factory=Usage)  # what buying it counts against limits

    def __str__(self) -> str:
        return " in ".join(self.labels.get(key, "?") for key in (keys.INSTANCE_TYPE, keys.ZONE))


@dataclass(eq=False)
class Site:
    name: str
    shapes: list[Shape]
    new: bool = True
    closed: bool = False
    cordoned: bool = False
    bound_pods: tuple[Pod, ...] = ()
    placed: list[Pod] = field(default_factory=list)


def host_site(problem: Problem, host: Host) -> Site:
    node = host.node
    present = {
        (pod.namespace, pod.owner.name) for pod in host.pods if pod.owner and pod.owner.kind == "DaemonSet"
    }
    awaited = [
        daemon
        for daemon in problem.daemons
        if (daemon.namespace, daemon.name) not in present
        and daemon.spec.admits(node.labels, node.taints, node.name)
    ]
    bins = {**KNOWN_BINS, **host.bins}
    shape = Shape(node.name, node.labels, node.taints, node.allocatable, node.attach_limits, bins, awaited)
    return Site(node.name, [shape], False, host.closed, node.unschedulable, host.pods)


def machine_site(problem: Problem, machine: NewMachine) -> Site:
    pool = next(each for each in problem.pools if each.provisioner.name == machine.provisioner)
    shapes = [
        launched(problem, pool, kind, offering, machine.labels, machine.name)
        for choice in machine.choices
        for kind, offering in offered(pool, choice)[:1]
    ]
    return Site(machine.name, shapes)


def offered(pool: Pool, choice: Choice) -> list[tuple[InstanceType, Offering]]:
    return [
        (kind, offering)
        for kind in pool.types
        if kind.name == choice.instance_type
        for offering in kind.offerings
        if (offering.zone, offering.capacity_type, offering.reservation)
        == (choice.zone, choice.capacity_type, choice.reservation)
    ]


def launched(
    problem: Problem, pool: Pool, kind: InstanceType, offering: Offering, chosen: Mapping[str, str], name: str
) -> Shape:
    owner, taints = pool.provisioner, pool.provisioner.template.taints
    labels = node_labels(owner.name, {**chosen, **owner.template.labels}, kind, offering)
    labels[keys.HOSTNAME] = name
    daemons = [daemon for daemon in problem.daemons if daemon.spec.admits(labels, taints, name)]
    bins, usage = {**KNOWN_BINS, **kind.bins}, Usage(kind.capacity, 1, offering.price)
    return Shape(name, labels, taints, kind.allocatable, kind.attach_limits, bins, daemons, usage)


def for_sale(problem: Problem) -> Iterator[tuple[Pool, Choice, dict[str, str], Shape]]:
    """Every node that could be bought if it were the only purchase, with the labels chosen for it."""
    for pool in problem.pools:
        for chosen in _label_choices(pool):
            for kind, offering in ((one, each) for one in pool.types for each in one.offerings):
                shape = launched(problem, pool, kind, offering, chosen, UNLAUNCHED)
                if (
                    offering.available
                    and offering.remaining != 0
                    and all(rule.allows(shape.labels.get(rule.key)) for rule in pool.provisioner.requirements)
                    and not pool.room.exceeded_by(shape.usage)
                    and not problem.room.exceeded_by(shape.usage)
                ):
                    choice = Choice(
                        kind.name, offering.zone, offering.capacity_type, offering.price, offering.reservation
                    )
                    yield pool, choice, chosen, shape


def open_keys(pool: Pool) -> dict[str, tuple[str, ...]]:
    """The Provisioner's own requirement keys, which no instance type decides, and their values."""
    decided = {
        key
        for kind in pool.types
        for offering in kind.offerings
        for key in node_labels("", pool.provisioner.template.labels, kind, offering)
    }
    rules = pool.provisioner.requirements
    return {rule.key: rule.values for rule in rules if rule.operator == "In" and rule.key not in decided}


def _label_choices(pool: Pool) -> list[dict[str, str]]:
    free = open_keys(pool)
    return [dict(zip(free, values, strict=True)) for values in product(*free.values())]
