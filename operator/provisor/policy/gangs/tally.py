"""Show on each Queue what waits and runs in it, or what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from provisor.model.actions import UpdateQueue
from provisor.model.groups import GroupPhase, QueueStatus, Source
from provisor.model.reasons import Reason
from provisor.model.resources import Resources
from provisor.policy.admission.accounts import Hierarchy
from provisor.policy.cycle import Cycle
from provisor.policy.gangs.standing import Standing


def update_queues(cycle: Cycle, queues: Hierarchy, groups: Iterable[Standing]) -> None:
    phases: Counter[tuple[str, GroupPhase]] = Counter()
    allocated = defaultdict(list)
    for standing in groups:
        for name in queues.lineage.get(standing.group.queue) or [standing.group.queue]:
            phases[name, standing.phase] += 1
            if standing.allocated:
                allocated[name].append(standing.allocated)
    for queue in cycle.snapshot.queues:
        name, before, ours = queue.name, queue.status, queue.source is Source.PROVISOR
        if queues.queues[name] is not queue:
            continue
        problem = queues.problems.get(name, "")
        if problem and problem != before.problem:
            cycle.notify(queue.ref, Reason("InvalidQueue", problem), warning=True)
        if not ours and cycle.settings.observe_volcano:
            continue
        counts = (
            phases[name, phase] for phase in (GroupPhase.PENDING, GroupPhase.INQUEUE, GroupPhase.RUNNING)
        )
        # Volcano's Queue has no place for a problem, and whether it is closed is its user's to say.
        status = QueueStatus("", before.state or "Open", Resources.total(allocated[name]), *counts)
        if ours:
            same = before.changed_at is not None and bool(problem) == bool(before.problem)
            since = before.changed_at if same else float(int(cycle.now))
            status = replace(status, problem=problem, state="Closed" if problem else "Open", changed_at=since)
        if status != before:
            cycle.act(UpdateQueue(queue, replace(queue, status=status)))
            for note in queue.ignored:
                cycle.notify(queue.ref, Reason("Ignored", note), warning=True)
