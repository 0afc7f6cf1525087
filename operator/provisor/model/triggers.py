"""What a change to one object is worth: nothing, a decision, or a solve."""

from enum import IntEnum

from msgspec.structs import replace

from provisor.model.cluster import PodBudget
from provisor.model.groups import GroupPhase, GroupStatus, PodGroup, Queue, QueueStatus
from provisor.model.machines import Machine
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code
from provisor.model.resources import Usage
from provisor.model.workloads import Controller, Service, Workload


class Trigger(IntEnum):
    NONE = 0  # such as a heartbeat
    PROGRESS = 1  # a Machine may take its next step, but no waiting pod's chances have changed
    ROOM = 2  # a pod that had no place may have one now
    ARRIVAL = 3  # a pod needs a place, and more may follow


def trigger_of(old: object, new: object) -> Trigger:
    """What a change from one value of an object to the next calls for. None stands for no object."""
    if isinstance(new, Pod):
        return _of_pod(old if isinstance(old, Pod) else None, new)
    if _unversioned(old) == _unversioned(new):
        return Trigger.NONE
    if isinstance(old, PodBudget) and isinstance(new, PodBudget):
        return Trigger.PROGRESS
    if isinstance(old if new is None else new, int | str | Controller | Service | Workload):
        return Trigger.PROGRESS
    if _without_records(old) == _without_records(new):
        return Trigger.NONE
    if isinstance(old, PodGroup) and isinstance(new, PodGroup) and _spec(old) == _spec(new):
        return _of_group_status(old.status, new.status)
    if isinstance(old, Machine) and isinstance(new, Machine):
        same = (old.status.phase, old.deleted, old.pods) == (new.status.phase, new.deleted, new.pods)
        return Trigger.PROGRESS if same else Trigger.ROOM
    return Trigger.ROOM


def _unversioned(value: object) -> object:
    return replace(value, version="") if hasattr(value, "version") else value  # type: ignore[type-var]


def _without_records(value: object) -> object:
    """Without what a decision stores only for people, or for an operator that has restarted."""
    match value:
        case Queue():
            return replace(value, version="", status=QueueStatus(state=value.status.state))
        case Provisioner():
            return replace(value, version="", status=replace(value.status, usage=Usage()))
        case Machine():
            return replace(
                value, version="", status=replace(value.status, pods_changed_at=None, pods_digest="")
            )
    return value


def _spec(group: PodGroup) -> PodGroup:
    return replace(group, version="", status=GroupStatus())


def _of_group_status(old: GroupStatus, new: GroupStatus) -> Trigger:
    if new.phase is GroupPhase.RUNNING and old.phase is GroupPhase.INQUEUE and old.released_at is not None:
        return Trigger.PROGRESS if new.below_since else Trigger.NONE  # Its pods have said so already.
    if old.phase is GroupPhase.PENDING and new.reason and new.reason.code == Code.ADMITTED:
        return Trigger.NONE  # The decision that admitted it has asked for its solve.
    same = (old.phase, old.preemption, old.stopped_at) == (new.phase, new.preemption, new.stopped_at)
    return Trigger.PROGRESS if same else Trigger.ROOM


def _waits(pod: Pod) -> bool:
    return not pod.node and pod.deleted is None and (pod.unschedulable or bool(pod.gates))


def _of_pod(old: Pod | None, new: Pod) -> Trigger:
    if _waits(new) and not (old and old.uid == new.uid and _waits(old)):
        return Trigger.ARRIVAL
    if old is None:
        return Trigger.ROOM if new.node or new.group else Trigger.PROGRESS
    if _footprint(old) != _footprint(new):
        return Trigger.ROOM
    if new.group and new.runs_to_completion:
        old = replace(
            old, phase=new.phase, ready=new.ready, ready_at=new.ready_at
        )  # A gang counts bound pods.
    unchanged = replace(old, version=new.version, our_deletion_cost=new.our_deletion_cost) == new
    return Trigger.NONE if unchanged else Trigger.PROGRESS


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
