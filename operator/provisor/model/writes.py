"""Writes to the API server: the requests that each one takes, and what came of them."""

from collections.abc import Iterator
from enum import Enum, auto

from msgspec.structs import replace

from provisor.model.actions import (
    CreateMachine,
    EvictPod,
    EvictTogether,
    Notify,
    RefreshPods,
    UpdateGroup,
    UpdateMachine,
    UpdateNode,
    UpdateProvisioner,
    UpdateQueue,
    Write,
)
from provisor.model.cluster import Ref
from provisor.model.outcomes import workload_of
from provisor.model.pods import Pod
from provisor.model.reasons import Code, Reason
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import Value


class Result(Enum):
    DONE = auto()
    UNSENT = auto()  # there was no time, or this replica no longer leads
    STALE = auto()  # the object has changed or gone since it was read
    THROTTLED = auto()  # status 429; for an eviction, that is a PodDisruptionBudget
    REFUSED = auto()  # by RBAC, admission or validation
    UNKNOWN = auto()  # no answer, so it may have taken effect


class Answer(Value, frozen=True):
    write: Write
    result: Result
    message: str = ""

    @property
    def blocked_by_budget(self) -> bool:
        return self.result is Result.THROTTLED and isinstance(self.write, EvictPod | EvictTogether)

    @property
    def is_error(self) -> bool:
        """Whether a person should hear of it. Conflicts and budgets are part of normal work."""
        if self.result is Result.STALE:
            return isinstance(self.write, CreateMachine)
        return self.result not in (Result.DONE, Result.UNSENT) and not self.blocked_by_budget


def requests_of(write: Write) -> list[Write]:
    """Split a write into those of one request each. Each is sent under the version that the last one gave."""
    match write:
        case UpdateMachine(before, after):
            # The status goes first: once its finalizer is removed, the Machine may be gone.
            with_status, edited = replace(before, status=after.status), replace(after, deleted=before.deleted)
            steps = (before, with_status), (with_status, edited), (edited, after)
            return [UpdateMachine(old, new) for old, new in steps if old != new]
        case UpdateNode(node, wanted) if node.deleted != wanted.deleted:
            patched = replace(wanted, deleted=node.deleted)
            return [UpdateNode(old, new) for old, new in ((node, patched), (patched, wanted)) if old != new]
        case EvictTogether(pods):
            return [EvictPod(pod, dry_run) for dry_run in (True, False) for pod in pods]
        case _:
            return [write]


def target_of(write: Write) -> Ref:
    """The object that a write concerns. A Machine that does not exist yet is its Provisioner's concern."""
    match write:
        case CreateMachine(machine):
            return Ref("Provisioner", machine.provisioner)
        case UpdateMachine() | UpdateNode():
            return Ref(type(write.before).__name__, write.before.name, uid=write.before.uid)
        case UpdateGroup() | UpdateQueue():
            return write.before.ref
        case UpdateProvisioner(provisioner):
            return Ref("Provisioner", provisioner.name, uid=provisioner.uid)
        case EvictTogether(_, group):
            return group
        case RefreshPods(node):
            return Ref("Node", node)
        case _:
            return Ref("Pod", write.pod.name, write.pod.namespace, write.pod.uid)


def events_of(snapshot: Snapshot, decision: Decision, answers: list[Answer]) -> Iterator[Notify]:
    """A decision's events but for those of steps that were not stored, and a warning for each fault."""
    undone = [answer.write for answer in answers if answer.result is not Result.DONE]
    unstored = {write.before.uid for write in undone if isinstance(write, UpdateMachine)}
    unstored |= {
        pod.uid for write in undone if isinstance(write, CreateMachine) for pod in write.machine.pods
    }
    for event in decision.actions:
        if isinstance(event, Notify) and event.ref.uid not in unstored:
            yield event
    for unreadable in snapshot.unreadable:
        yield Notify(unreadable.ref, Reason(Code.UNREADABLE, unreadable.message), warning=True)
    for provisioner in snapshot.provisioners:
        if provisioner.problem:
            ref = Ref("Provisioner", provisioner.name, uid=provisioner.uid)
            yield Notify(ref, Reason(Code.NOT_READY, provisioner.problem), warning=True)
    evicted = [a.write.pod for a in answers if a.result is Result.DONE and isinstance(a.write, EvictPod)]
    yield from _evictions(snapshot, evicted) if evicted else ()
    for answer in answers:
        if answer.is_error:
            code = Code.CREATE_FAILED if isinstance(answer.write, CreateMachine) else Code.WRITE_FAILED
            ref = _with_uid(target_of(answer.write), snapshot)
            yield Notify(ref, Reason(code, answer.message), warning=True)


def _evictions(snapshot: Snapshot, pods: list[Pod]) -> Iterator[Notify]:
    """Tell each evicted pod's workload why, since the pod's own events are hard to find once it is gone."""
    statuses = {machine.status.node: machine.status for machine in snapshot.machines}
    for pod in pods:
        workload, status = snapshot.workloads.get(workload_of(pod)), statuses.get(pod.node)
        why = "the node is being removed"
        if status and status.disruption and status.disruption.leaving:
            why = f"{status.disruption.cause}, {status.disruption.message}"
        elif status and status.reason:
            why = f"{status.reason.code}, {status.reason}"
        if ref := workload.deployment if workload else pod.owner_ref:
            yield Notify(ref, Reason(Code.EVICTED, f"pod {pod.name} was evicted from Node {pod.node}: {why}"))


def _with_uid(ref: Ref, snapshot: Snapshot) -> Ref:
    """`kubectl describe` finds an object's events by its uid."""
    if ref.uid:
        return ref
    candidates = snapshot.nodes if ref.kind == "Node" else snapshot.provisioners
    uids = (each.uid for each in candidates if (type(each).__name__, each.name) == (ref.kind, ref.name))
    return replace(ref, uid=next(uids, ""))
