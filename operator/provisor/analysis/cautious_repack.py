"""A repack for a cluster with no Provisioner. It assumes little, and says what more could be saved."""

from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from provisor.analysis.repack import Repack, repack
from provisor.analysis.risks import BURSTABLE, CATEGORY
from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import Requirement
from provisor.model.offerings import place_of
from provisor.model.pods import Pod, PodSpec
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap

_ARM = "arm64"


def cautious_repack(snapshot: Snapshot) -> Repack:
    """Each pod keeps its architecture, none moves to spot, and nothing burstable is bought."""
    types = {kind.name: kind for catalog in snapshot.catalogs.values() for kind in catalog.types}

    def arch_of(node: Node) -> str:
        listed = types.get(place_of(node.labels)[0])
        return node.labels.get(keys.ARCH) or (listed.labels.get(keys.ARCH, "") if listed else "")

    homes = {node.name: (arch_of(node), place_of(node.labels)[2]) for node in snapshot.nodes}
    architectures = {kind.labels.get(keys.ARCH, "") for kind in types.values()} | {
        a for a, _ in homes.values()
    }
    sold_as = {each.capacity_type for kind in types.values() for each in kind.offerings}
    in_use = {capacity_type for _, capacity_type in homes.values()} | {keys.ON_DEMAND}

    def labelled(node: Node) -> Node:
        """A node that stays may take pods too, and each cloud has its own label for spot."""
        stated = zip((keys.ARCH, keys.CAPACITY_TYPE), homes[node.name], strict=True)
        return replace(
            node, labels=FrozenMap({key: value for key, value in stated if value} | dict(node.labels))
        )

    nodes = tuple(map(labelled, snapshot.nodes))

    def packed(*allowed: str) -> Repack:
        @cache
        def confined(spec: PodSpec, arch: str, capacity_type: str) -> PodSpec:
            barred = {
                keys.ARCH: architectures - {arch, "", *allowed} if arch else set(),
                keys.CAPACITY_TYPE: ({keys.SPOT} & (sold_as | in_use)) - {capacity_type, *allowed},
            }
            for rule in _ruling_out(barred):
                spec = spec.requiring(rule)
            return spec

        def kept(pod: Pod) -> Pod:
            movable = pod.node in homes and not pod.tied_to_node
            return replace(pod, spec=confined(pod.spec, *homes[pod.node])) if movable else pod

        rules = _ruling_out({CATEGORY: {BURSTABLE}, keys.CAPACITY_TYPE: sold_as - in_use - {*allowed}})
        owners = tuple(replace(each, requirements=rules) for each in snapshot.provisioners)
        return repack(
            replace(snapshot, nodes=nodes, pods=tuple(map(kept, snapshot.pods)), provisioners=owners)
        )

    careful = packed()

    def further(value: str, offered: Collection[str]) -> float:
        return max(0.0, round(careful.cost_after - packed(value).cost_after, 6)) if value in offered else 0.0

    could = ("arm", further(_ARM, architectures)), ("spot", further(keys.SPOT, sold_as))
    return replace(careful, could_also_save=could)


def _ruling_out(values: dict[str, set[str]]) -> tuple[Requirement, ...]:
    """NotIn, so that a type which does not state the label passes."""
    return tuple(Requirement(key, "NotIn", tuple(sorted(each))) for key, each in values.items() if each)
