"""Show on each Queue what waits and runs in it, or what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from provisor.model.actions import UpdateQueue
from provisor.model.groups import GroupPhase, QueueStatus, Source
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.policy.admission.queues import Hierarchy
from provisor.policy.gangs.group import GroupState
from provisor.policy.state import Changes, Cluster


def update_queues(
    cluster: Cluster, changes: Changes, queues: Hierarchy, groups: Iterable[GroupState]
) -> None:
    phases: Counter[tuple[str, GroupPhase]] = Counter()
    allocated = defaultdict(list)
    for state in groups:
        for name in queues.lineage.get(state.group.queue) or [state.group.queue]:
            phases[name, state.phase] += 1
            if state.allocated:
                allocated[name].append(state.allocated)
    for queue in cluster.snapshot.queues:
        name, before, ours = queue.name, queue.status, queue.source is Source.PROVISOR
        if queues.queues[name] is not queue:
            continue
        problem = queues.problems.get(name, "")
        if problem and problem != before.problem:
            changes.notify(queue.ref, Reason(Code.INVALID_QUEUE, problem), warning=True)
        if not ours and cluster.settings.observe_volcano:
            continue
        counts = (
            phases[name, phase] for phase in (GroupPhase.PENDING, GroupPhase.INQUEUE, GroupPhase.RUNNING)
        )
        # Volcano's Queue has no place for a problem, and whether it is closed is its user's to say.
        status = QueueStatus("", before.state or "Open", Resources.total(allocated[name]), *counts)
        if ours:
            same = before.changed_at is not None and bool(problem) == bool(before.problem)
            since = before.changed_at if same else float(int(cluster.now))
            status = replace(status, problem=problem, state="Closed" if problem else "Open", changed_at=since)
        if status != before:
            changes.act(UpdateQueue(queue, replace(queue, status=status)))
            for note in queue.ignored:
                changes.notify(queue.ref, Reason(Code.IGNORED, note), warning=True)
