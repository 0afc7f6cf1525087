"""Learn how much room a new node of each type really has, so as to buy a size that works."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from msgspec.structs import replace

from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.provisioners import Measurement, Provisioner
from provisor.model.resources import NOTHING, Resources, is_extended
from provisor.model.values import FrozenMap
from provisor.policy.state import Changes, Cluster, hosts
from provisor.policy.state.offerings import TRUSTED_SECONDS

_YOUNG_SECONDS = 900.0  # what comes to a node later than this is not put down to its type
_KEPT_SECONDS = 86_400.0  # after its last change, once no node of the type is left
_NOISE = 1.02  # nodes of one type differ a little in memory, and the least is kept

_Sample = tuple[Machine, Node]


def measure(cluster: Cluster, changes: Changes) -> None:
    """Update each Provisioner's measurements from its young nodes."""
    by_provisioner = cluster.kept(_by_type)
    for name, owner in cluster.provisioners.items():
        if name in by_provisioner or owner.status.measured or owner.status.observed:
            types = by_provisioner.get(name, {}).items()
            _update(
                cluster,
                changes,
                owner,
                {kind: each.samples(cluster.now, kind in owner.status.measured) for kind, each in types},
            )


@dataclass
class _Nodes:
    """The Ready nodes of one type and Provisioner."""

    ready: list[_Sample] = field(default_factory=list)
    last_registered: float = -inf

    def samples(self, now: float, measured: bool) -> list[_Sample]:
        """The young ones; and for a type with no measurement, also those that differ from the catalog."""
        if now - self.last_registered >= _YOUNG_SECONDS and (measured or not self._differs):
            return []
        return [
            (machine, node)
            for machine, node in self.ready
            if _age(now, machine) < _YOUNG_SECONDS or node.allocatable != machine.status.allocatable
        ]

    @cached_property
    def _differs(self) -> bool:
        return any(node.allocatable != machine.status.allocatable for machine, node in self.ready)


def _by_type(cluster: Cluster) -> dict[str, dict[str, _Nodes]]:
    found: dict[str, dict[str, _Nodes]] = defaultdict(lambda: defaultdict(_Nodes))
    for machine in cluster.snapshot.machines:
        status, owner = machine.status, cluster.provisioners.get(machine.provisioner)
        if status.launched and owner and machine.deleted is None and machine.template == owner.template:
            alike = found[owner.name][status.launched.instance_type]
            if (node := cluster.node_of(machine)) and node.ready:
                alike.ready.append((machine, node))
                alike.last_registered = max(alike.last_registered, status.registered_at or inf)
    return found


def _update(
    cluster: Cluster, changes: Changes, owner: Provisioner, samples: dict[str, list[_Sample]]
) -> None:
    now, observed = cluster.now, dict(owner.status.observed)
    measured = {kind: Measurement(now) for kind in observed} | {
        kind: known
        for kind, known in owner.status.measured.items()
        if kind in samples or kind in observed or now < known.at + _KEPT_SECONDS
    }
    for kind, alike in samples.items():
        if not alike:
            continue
        known, size = measured.get(kind, Measurement(now)), observed.get(kind, NOTHING)
        young = sorted(
            (each for each in alike if _age(now, each[0]) < _YOUNG_SECONDS), key=lambda each: each[0].created
        )
        if young and now >= known.at + TRUSTED_SECONDS and _age(now, young[0][0]) >= hosts.SETTLED_SECONDS:
            # The cause may have passed, so an old measurement starts afresh from a settled node.
            real = young[0][1].allocatable
            size = Resources({name: amount for name, amount in size.items() if real[name] <= amount * _NOISE})
            known = Measurement(now)
        overhead = known.overhead
        for machine, node in young[:1] + young[1:][-1:]:
            overhead = overhead.at_least(hosts.unforeseen(cluster, machine, node))
        learned = replace(known, overhead=overhead, devices=_least_devices(known.devices, young))
        smallest = _least_allocatable(size, young if kind in measured else alike)
        if (learned, smallest) != (known, size):
            learned = replace(learned, at=now)
        observed[kind] = smallest
        if young or smallest:
            measured[kind] = learned
    observed = {kind: size for kind, size in observed.items() if size}
    if not any(each.overhead for each in measured.values()):
        # A type with nothing to tell is listed only to keep other types' overhead from being assumed for it.
        measured = {kind: each for kind, each in measured.items() if each.devices or kind in observed}
    changes.edit_provisioner_status(owner.name, observed=FrozenMap(observed), measured=FrozenMap(measured))


def _age(now: float, machine: Machine) -> float:
    return now - (machine.status.registered_at or now)


def _least_allocatable(known: Resources, samples: list[_Sample]) -> Resources:
    """The least that these nodes have of each resource in which they differ from the catalog."""
    least = dict(known)
    for machine, node in samples:
        listed = machine.status.allocatable
        for name, amount in node.allocatable.items() if node.allocatable != listed else ():
            if "/" not in name and (
                amount < least[name] if name in least else name in listed and amount != listed[name]
            ):
                least[name] = amount
    return Resources(least)


def _least_devices(known: Resources, samples: list[_Sample]) -> Resources:
    """The fewest devices that a node started with. One that loses a card later says nothing of its type."""
    least = dict(known)
    for machine, node in samples:
        for name, listed in machine.status.allocatable.items() if machine.status.phase != Phase.READY else ():
            advertised = (node.devices.advertised if node.devices else node.allocatable)[name]
            if is_extended(name) and 0 < advertised < least.get(name, listed):
                least[name] = advertised
    return Resources(least)
