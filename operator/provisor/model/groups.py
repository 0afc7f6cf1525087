"""Gangs of pods, and the queues that they wait in."""

from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.model.values import Value


class PodGroup(Value, frozen=True):
    namespace: str
    name: str
    min_member: int = 1
    min_resources: Resources | None = None
    queue: str = "default"

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Queue(Value, frozen=True):
    name: str


class GroupVerdict(Value, frozen=True):
    group: str
    admitted: bool
    reason: Reason
