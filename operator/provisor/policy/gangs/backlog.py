"""The groups that were refused and wait in line. Between solves a long line is left as it is stored.

Whatever could let one of them in brings a solve within a second or so, and that looks at all again.
"""

from collections.abc import Iterable, Sequence

from provisor.model import keys
from provisor.model.groups import GroupPhase, PodGroup, Source
from provisor.model.pods import Pod
from provisor.model.reasons import Code
from provisor.policy.gangs.group import GroupState
from provisor.policy.state import Cluster, Nominations

LONG = 8
_GATED = (keys.GANG_GATE,)
_IN_LINE = {
    GroupPhase.PENDING: (Code.OVERCOMMITTED, Code.QUEUE_FULL, Code.USER_LIMIT, Code.YIELDING),
    GroupPhase.INQUEUE: (Code.NO_ROOM, Code.YIELDING),
}


def may_rest(cluster: Cluster) -> bool:
    """Whether this is a decision between solves, with no timer of the line due."""
    snapshot = cluster.snapshot
    return not (snapshot.window_closed or snapshot.dry_run) and cluster.now < snapshot.memo.backlog_until


def only_waits(nominations: Nominations, group: PodGroup, pods: Sequence[Pod]) -> bool:
    """Whether a group has been refused, and holds no room."""
    status = group.status
    return (
        status.reason is not None
        and status.reason.code in _IN_LINE.get(status.phase, ())
        and group.source is Source.PROVISOR
        and not (status.planned_at or status.stopped_at or status.running or status.preemption)
        and bool(pods)
        and all(pod.gates == _GATED and not (pod.nominated or pod in nominations) for pod in pods)
    )


def nobody_asks(states: Iterable[GroupState]) -> bool:
    """Whether all these groups are over, or have room for every pod, so that none needs admission."""
    return all(
        not state.obstacle
        and not state.missing
        and (state.phase is GroupPhase.COMPLETED or (state.is_under_way and not state.preemption))
        and len(state.nominated) == len(state.waiting)
        for state in states
    )
