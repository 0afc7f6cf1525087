"""Store a group's status, and post an event when its reason changes."""

from msgspec.structs import replace

from provisor.model.actions import UpdateGroup
from provisor.model.groups import GroupStatus, GroupVerdict, PodGroup
from provisor.model.reasons import Code, Reason
from provisor.policy.state import Changes

RETRY_SECONDS = 300.0  # a safety net: whatever frees room brings a solve by itself
SOON_SECONDS = 0.5
ADMITTED = Reason(Code.ADMITTED, "it is admitted, and room for its pods is being found")
RUNNING = Reason(Code.RUNNING, "its minimum has been bound")
_WARNINGS = frozenset({
    Code.INVALID_SPEC, Code.QUEUE_MISSING, Code.INVALID_QUEUE, Code.NEVER_FITS,
    Code.STEERING_OFF, Code.NO_SCHEDULER, Code.START_TIMEOUT, Code.PODS_TIMEOUT,
    Code.NAMESPACE_NOT_ALLOWED, Code.PREEMPTED, Code.PREEMPTION_ABANDONED, Code.RECOVERY_TIMEOUT,
})  # fmt: skip


def record(
    changes: Changes, group: PodGroup, status: GroupStatus, admitted: bool, *, write: bool = True
) -> GroupVerdict:
    """Store a status that is new, unless another scheduler owns it. Returns the group's verdict."""
    before, reason = group.status, status.reason or ADMITTED
    if status != before:
        warning = reason.code in _WARNINGS
        if write:
            if status.phase is not before.phase or status.changed_at is None:
                status = replace(status, changed_at=changes.cluster.now)
            changes.act(UpdateGroup(group, replace(group, status=status)))
            for note in group.ignored if before.changed_at is None else ():
                changes.notify(group.ref, Reason(Code.IGNORED, note), warning=True)
        if (write or warning) and (before.reason is None or before.reason.code != reason.code):
            changes.notify(group.ref, reason, warning=warning)
    noted = Reason(reason.code, "; ".join((reason.message, *group.ignored))) if group.ignored else reason
    return GroupVerdict(group.key, admitted, noted)
