"""The taints, cordon and finalizer that provisor puts on a Node, as functions from one Node to the next."""

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.cluster import Node
from provisor.model.labels import PREFER_NO_SCHEDULE, Taint
from provisor.model.values import FrozenMap

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable")
DISRUPTED_TAINT = Taint(keys.DISRUPTED)
RECLAIMING_TAINT = Taint(keys.RECLAIMING, effect=PREFER_NO_SCHEDULE)
_TRANSIENT = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
)


def is_transient(taint: Taint, startup_taints: tuple[Taint, ...]) -> bool:
    """Whether a node that is starting will lose this taint without our help."""
    return (
        taint.key in _TRANSIENT
        or taint.key.startswith("readiness.k8s.io/")
        or any((taint.key, taint.effect) == (each.key, each.effect) for each in startup_taints)
    )


def has_taint(node: Node, key: str) -> bool:
    return any(taint.key == key for taint in node.taints)


def tainted(node: Node, taint: Taint) -> Node:
    if taint in node.taints:
        return node
    others = (each for each in node.taints if (each.key, each.effect) != (taint.key, taint.effect))
    return replace(node, taints=(*others, taint))


def untainted(node: Node, key: str) -> Node:
    if not has_taint(node, key):
        return node
    return replace(node, taints=tuple(taint for taint in node.taints if taint.key != key))


def cordoned(node: Node) -> Node:
    """A cordon that is there already is somebody else's, and is not marked as ours."""
    if node.unschedulable:
        return node
    return replace(
        node, unschedulable=True, annotations=FrozenMap({**node.annotations, keys.CORDONED: "true"})
    )


def uncordoned(node: Node) -> Node:
    """Lifts only a cordon that we set."""
    if keys.CORDONED not in node.annotations:
        return node
    annotations = FrozenMap({key: value for key, value in node.annotations.items() if key != keys.CORDONED})
    return replace(untainted(node, CORDON_TAINT.key), unschedulable=False, annotations=annotations)


def with_finalizer(finalizers: tuple[str, ...]) -> tuple[str, ...]:
    return finalizers if keys.FINALIZER in finalizers else (*finalizers, keys.FINALIZER)


def without_finalizer(finalizers: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in finalizers if each != keys.FINALIZER)
