"""The phases of a group, as a table. Only admission leads from Pending to Inqueue, and a deadline back."""

from enum import Enum

from provisor.model.groups import GroupPhase
from provisor.policy.gangs.members import Members

PENDING, INQUEUE, RUNNING = GroupPhase.PENDING, GroupPhase.INQUEUE, GroupPhase.RUNNING
COMPLETED = GroupPhase.COMPLETED


class Pods(Enum):
    """What a group's pods show."""

    ENDED = 0  # none is alive, and at least its minimum have ended
    ABSENT = 1  # none is alive
    UNBOUND = 2  # some wait, and none is bound
    SOME_BOUND = 3  # fewer than its minimum
    MINIMUM_SUCCEEDED = 4  # and others wait
    MINIMUM_BOUND = 5  # counting those that have succeeded


# The stored phase -> the phase that it is in, for each value of `Pods` in order.
TRANSITIONS = {
    PENDING:           (COMPLETED, PENDING,   PENDING, PENDING, PENDING, RUNNING),
    INQUEUE:           (COMPLETED, INQUEUE,   INQUEUE, INQUEUE, RUNNING, RUNNING),
    RUNNING:           (COMPLETED, PENDING,   PENDING, RUNNING, RUNNING, RUNNING),
    COMPLETED:         (COMPLETED, COMPLETED, PENDING, PENDING, PENDING, RUNNING),
    GroupPhase.FAILED: (COMPLETED, PENDING,   PENDING, PENDING, PENDING, RUNNING),
}  # fmt: skip


def phase_of(members: Members) -> GroupPhase:
    if not members.bound and not members.waiting:
        pods = Pods.ENDED if members.succeeded + members.failed >= members.minimum else Pods.ABSENT
    elif members.shortfall or (members.group.min_roles and members.roles_lacking()):
        pods = Pods.SOME_BOUND if members.bound else Pods.UNBOUND
    else:
        pods = Pods.MINIMUM_BOUND if members.bound else Pods.MINIMUM_SUCCEEDED
    return TRANSITIONS[members.group.status.phase][pods.value]
