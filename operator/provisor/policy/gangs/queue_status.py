"""Show on each Queue what waits and runs in it, or what is wrong with it."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from provisor.model.actions import UpdateQueue
from provisor.model.groups import GroupPhase, Queue, QueueStatus, Source
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.values import FrozenMap
from provisor.policy.gangs.gather import Groups
from provisor.policy.state import Changes, Cluster


def update_queues(cluster: Cluster, changes: Changes, groups: Groups) -> None:
    queues = groups.queues
    phases: Counter[tuple[str, GroupPhase]] = Counter()
    allocated = defaultdict(list)
    for (queue_name, _), size in groups.held.items():
        for name in queues.lineage[queue_name]:
            allocated[name].append(size)
    for queue_name, count in groups.steady.counts.items():
        for name in queues.lineage[queue_name]:
            phases[name, GroupPhase.RUNNING] += count
    for group in map(groups.known.__getitem__, groups.in_line):
        for name in queues.lineage.get(group.queue) or [group.queue]:
            phases[name, group.status.phase] += 1
    for state in groups.states.values():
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
        if not ours and cluster.observes_volcano:
            continue
        # Volcano's Queue has no place for a problem, and its controller must be alone in writing the state.
        status = QueueStatus(
            state=before.state,
            allocated=(parts[0] if len(parts := allocated[name]) == 1 else Resources.total(parts)).lasting(),
            pending=phases[name, GroupPhase.PENDING],
            inqueue=phases[name, GroupPhase.INQUEUE],
            running=phases[name, GroupPhase.RUNNING],
        )
        if ours:
            same = before.changed_at is not None and bool(problem) == bool(before.problem)
            since = before.changed_at if same else float(int(cluster.now))
            status = replace(status, problem=problem, state="Closed" if problem else "Open", changed_at=since)
            if half_life := queues.half_life(name):
                status = _averaged(before, status, cluster.now, half_life)
        if status != before:
            changes.act(UpdateQueue(queue, replace(queue, status=status)))
            for note in (*queue.ignored, *_unknown_models(cluster, queue)):
                changes.notify(queue.ref, Reason(Code.IGNORED, note), warning=True)


def _averaged(before: QueueStatus, status: QueueStatus, now: float, half_life: float) -> QueueStatus:
    """The average is stored only when the use changes, since it can be worked out in between."""
    if before.averaged_at is not None and status.allocated == before.allocated:
        return replace(status, average=before.average, averaged_at=before.averaged_at)
    average = {name: round(amount, 3) for name, amount in before.average_at(now, half_life).items()}
    return replace(
        status, average=FrozenMap({n: each for n, each in average.items() if each}), averaged_at=now
    )


def _unknown_models(cluster: Cluster, queue: Queue) -> list[str]:
    if not (queue.model_capability and cluster.snapshot.catalogs):
        return []
    labelled = [kind.labels for catalog in cluster.snapshot.catalogs.values() for kind in catalog.types]
    labelled += [each.template.labels for each in cluster.provisioners.values()]
    labelled += [node.labels for node in cluster.nodes.values()]
    known = {labels[key] for labels in labelled for key in cluster.model_keys if key in labels}
    return [
        f"spec.modelCapability.{model}: no node or instance type has this model, so it caps nothing; "
        f"use one of: {', '.join(sorted(known)[:12]) or 'none is labelled'}"
        for model in queue.model_capability
        if model not in known
    ]
