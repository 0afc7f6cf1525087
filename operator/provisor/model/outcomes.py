"""The record of purchases and evictions that did not help."""

from enum import StrEnum

from provisor.model.pods import Pod
from provisor.model.values import Value


class Tried(StrEnum):
    """What provisor did for a workload. Each has its own record, and holds back only its own kind."""

    PURCHASE = "Purchase"  # bought a machine for pods that had no node
    REPLACEMENT = "Replacement"  # bought one for pods that were to leave their node
    EVICTION = "Eviction"  # evicted a pod in a move


class Setback(Value, frozen=True):
    """One failure, kept on the Machine that it happened to until a `Backoff` has counted it."""

    tried: Tried
    workload: str
    at: float
    reason: str
    replicas: int = 0  # how many pods the workload should have, where a successor never came


class Backoff(Value, frozen=True):
    """A workload's setbacks, kept on a Provisioner. It holds for every Provisioner."""

    tried: Tried
    workload: str
    failures: int
    since: float  # when the count last changed
    until: float
    reason: str
    replicas: int = 0  # as in the last setback


def workload_of(pod: Pod) -> str:
    """namespace/Kind/name of a pod's gang or controller. The bare pods of a namespace count as one."""
    if pod.group:
        return f"{pod.namespace}/PodGroup/{pod.group}"
    return f"{pod.namespace}/{pod.owner.kind}/{pod.owner.name}" if pod.owner else f"{pod.namespace}/Pod"
