"""What a change to one object is worth: nothing, a decision, or a solve."""

from enum import IntEnum

from msgspec.structs import replace

from provisor.api.store import Entry
from provisor.model.cluster import PodBudget
from provisor.model.machines import Machine
from provisor.model.pods import Pod


class Effect(IntEnum):
    NONE = 0  # such as a heartbeat
    PROGRESS = 1  # a Machine may take its next step, but no waiting pod's chances have changed
    ROOM = 2  # a pod that had no place may have one now
    ARRIVAL = 3  # a pod needs a place, and more may follow


def effect_of(before: Entry | None, after: Entry | None) -> Effect:
    old, new = before.value if before else None, after.value if after else None
    if isinstance(new, Pod):
        return _of_pod(old, new)
    if before is None or after is None:
        return Effect.NONE if before is after else Effect.ROOM
    if before.error == after.error and _unversioned(old) == _unversioned(new):
        return Effect.NONE
    if isinstance(new, PodBudget):
        return Effect.PROGRESS
    if isinstance(old, Machine) and isinstance(new, Machine):
        same = (old.status.phase, old.deleted, old.pods) == (new.status.phase, new.deleted, new.pods)
        return Effect.PROGRESS if same else Effect.ROOM
    return Effect.ROOM


def _unversioned(value: object) -> object:
    return replace(value, version="") if hasattr(value, "version") else value  # type: ignore[type-var]


def _waits(pod: Pod) -> bool:
    return not pod.node and pod.deleted is None and (pod.unschedulable or bool(pod.gates))


def _of_pod(old: Pod | None, new: Pod) -> Effect:
    if _waits(new) and not (old and old.uid == new.uid and _waits(old)):
        return Effect.ARRIVAL
    if old is None:
        return Effect.ROOM if new.node or new.group else Effect.PROGRESS
    if _footprint(old) != _footprint(new):
        return Effect.ROOM
    return Effect.NONE if replace(old, version=new.version) == new else Effect.PROGRESS


def _footprint(pod: Pod) -> tuple[object, ...]:
    return (
        pod.uid,
        pod.node,
        pod.finished,
        pod.deleted,
        pod.gates,
        pod.nominated,
        pod.group,
        pod.labels,
        pod.spec,
    )
