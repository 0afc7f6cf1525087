"""A snapshot's Machines and Nodes, looked up. Snapshots that differ only in their pods share one index."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.machines import Machine, Phase
from provisor.model.snapshot import Snapshot

_CLOSING = (keys.RESERVED, keys.DISRUPTED)


def is_settled(machine: Machine) -> bool:
    """Whether a Machine is Ready, is not going, and has no eviction or setback on record."""
    status = machine.status
    return (
        status.phase == Phase.READY
        and machine.deleted is None
        and not (status.evictions or status.setbacks or (status.disruption and status.disruption.leaving))
    )


def _sources(snapshot: Snapshot) -> tuple[object, ...]:
    """All that a result of `Cluster.kept` may rest on."""
    return (
        snapshot.machines,
        snapshot.nodes,
        snapshot.provisioners,
        snapshot.catalogs,
        snapshot.cloud.instances,
        snapshot.daemons,
        snapshot.settings,
    )


class NodeIndex:
    def __init__(self, snapshot: Snapshot) -> None:
        self.sources = _sources(snapshot)
        self.machines: Mapping[str, Machine] = {machine.name: machine for machine in snapshot.machines}
        self.nodes: Mapping[str, Node] = {node.name: node for node in snapshot.nodes}
        self.kept: dict[object, tuple[object, Any]] = {}

    @cached_property
    def unsettled(self) -> Sequence[Machine]:
        return [machine for machine in self.machines.values() if not is_settled(machine)]

    @cached_property
    def closed_nodes(self) -> Sequence[Node]:
        """Those that are NotReady, or that we have tainted to keep pods out."""
        return [
            node
            for node in self.nodes.values()
            if not node.ready or (node.taints and any(taint.key in _CLOSING for taint in node.taints))
        ]

    @cached_property
    def machine_places(self) -> Mapping[str, int]:
        return {name: place for place, name in enumerate(self.machines)}

    @cached_property
    def node_names(self) -> Mapping[str, str]:
        """By provider id. Of two Nodes with one id, the older counts."""
        oldest_last = sorted(self.nodes.values(), key=lambda node: (node.created, node.name), reverse=True)
        return {node.provider_id: node.name for node in oldest_last if node.provider_id}

    @cached_property
    def machine_names(self) -> Mapping[str, str]:
        """By provider id."""
        return {
            each.status.provider_id: name for name, each in self.machines.items() if each.status.provider_id
        }

    @cached_property
    def by_provisioner(self) -> Mapping[str, Sequence[str]]:
        names = defaultdict(list)
        for name, machine in self.machines.items():
            names[machine.provisioner].append(name)
        return names


_latest = [NodeIndex(Snapshot())]


def index_of(snapshot: Snapshot) -> NodeIndex:
    index, sources = _latest[0], _sources(snapshot)
    if index.sources != sources:
        index = _latest[0] = NodeIndex(snapshot)
    index.sources = sources  # The same objects are found equal without a look at them.
    return index
