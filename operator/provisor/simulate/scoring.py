"""How the default scheduler ranks the nodes that pass its filters.

Modelled are soft taints, soft spreads with the built-in ones, free room and the balance of CPU and memory.
Preferred affinities and cached images are not.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import PREFER_NO_SCHEDULE
from provisor.model.pods import Pod, Spread
from provisor.model.resources import CPU, MEMORY

_TAINT_WEIGHT, _SPREAD_WEIGHT = 3, 2
# For replicas that have no spread of their own. They count the pods of the same controller.
_BUILT_IN = (Spread(keys.HOSTNAME, None, 3, hard=False), Spread(keys.ZONE, None, 5, hard=False))


def scores(
    pod: Pod,
    nodes: Sequence[Node],
    used: Mapping[str, Mapping[str, int]],
    count: Callable[[Spread], Counter[str]],
) -> list[float]:
    """A score for each node; more is better. `count` gives a spread's pods in each of its domains."""
    parts = zip(nodes, _by_taints(pod, nodes), _by_spreads(pod, nodes, count), strict=True)
    return [
        _TAINT_WEIGHT * taints + _SPREAD_WEIGHT * spreads + _by_room(pod, node, used.get(node.name, {}))
        for node, taints, spreads in parts
    ]


def _by_room(pod: Pod, node: Node, used: Mapping[str, int]) -> float:
    cpu, memory = (
        (used.get(name, 0) + pod.spec.requests[name]) / (node.allocatable[name] or 1)
        for name in (CPU, MEMORY)
    )
    return 100 * (1 - (cpu + memory) / 2) + 100 * (1 - abs(cpu - memory) / 2)


def _by_taints(pod: Pod, nodes: Sequence[Node]) -> list[float]:
    disliked = [
        sum(
            taint.effect == PREFER_NO_SCHEDULE
            and not any(each.tolerates(taint) for each in pod.spec.tolerations)
            for taint in node.taints
        )
        for node in nodes
    ]
    most = max(disliked) or 1
    return [100 * (1 - each / most) for each in disliked]


def _by_spreads(pod: Pod, nodes: Sequence[Node], count: Callable[[Spread], Counter[str]]) -> list[float]:
    built_in = _BUILT_IN if pod.owner and pod.owner.kind in ("ReplicaSet", "StatefulSet") else ()
    crowding = [0.0] * len(nodes)
    for spread in (each for each in pod.spec.spreads or built_in if not each.hard):
        domains, counts = [node.labels.get(spread.key, "") for node in nodes], count(spread)
        weight = math.log(len(set(domains)) + 2)
        for at, domain in enumerate(domains):
            crowding[at] += counts[domain] * weight + spread.max_skew - 1
    rounded = [round(each) for each in crowding]
    least, most = min(rounded), max(rounded)
    return [100 * (most + least - each) // most if most else 100 for each in rounded]
