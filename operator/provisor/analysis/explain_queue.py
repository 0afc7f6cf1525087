"""Say what a queue may use, what it holds, and what its groups wait for."""

from collections import Counter
from collections.abc import Iterator

from provisor.analysis.explain import Explanation, absent, asked_for, dry_run
from provisor.model.groups import GroupPhase, PodGroup, Source
from provisor.model.reasons import Code, Reason
from provisor.model.resources import Resources
from provisor.model.snapshot import Decision, Snapshot
from provisor.policy.admission.queues import Hierarchy, amounts

_MOST_LISTED = 10


def explain_queue(snapshot: Snapshot, name: str) -> Explanation:
    queues = Hierarchy(snapshot.queues)
    groups = [
        each
        for each in snapshot.groups
        if each.source is not Source.REQUEST and name in queues.lineage.get(each.queue, [each.queue])
    ]
    if name not in queues.queues and not groups:
        return absent(snapshot, "Queue", "", name, queues.queues)
    if name not in queues.lineage and (obstacle := queues.obstacle(name, "")):
        return Explanation(obstacle, (f"groups that name it: {len(groups)}",))
    _, decision = dry_run(snapshot)
    keys = {each.key for each in groups}
    loose = [each for each in snapshot.pods if name in queues.lineage.get(queues.charged_for(each), ())]
    members = [each for each in snapshot.pods if f"{each.namespace}/{each.group}" in keys]
    pods = [each for each in (*members, *loose) if not each.finished]
    held = asked_for(Resources.total(each.spec.requests for each in pods if each.node))
    waiting = _waiting(decision, groups)
    facts = [
        *_limits(queues, name),
        *_rules(queues, name),
        f"bound pods hold: {held or 'nothing'}",
        f"groups: {_counts(decision, groups, waiting)}",
        *(f"{key} waits ({why.code}): {why}" for key, why in list(waiting.items())[:_MOST_LISTED]),
    ]
    if len(waiting) > _MOST_LISTED:
        facts.append(f"and {len(waiting) - _MOST_LISTED} more")
    if kept := [each for each in loose if each.uid in decision.waiting]:
        why = decision.waiting[kept[0].uid]
        facts.append(f"pods of no group that wait: {len(kept)}, such as {kept[0].key} ({why.code}): {why}")
    count = {0: "no group waits", 1: "1 group waits"}.get(len(waiting), f"{len(waiting)} groups wait")
    return Explanation(queues.closed(name) or Reason(Code.OPEN, f"it is open, and {count}"), tuple(facts))


def _limits(queues: Hierarchy, name: str) -> Iterator[str]:
    queue = queues.queues[name]
    if above := queues.lineage[name][1:]:
        yield f"below {', which is below '.join(above)}"
    if children := sorted(each.name for each in queues.queues.values() if each.parent == name):
        yield f"above {', '.join(children)}, whose groups count here too"
    caps = []
    for each in map(queues.queues.__getitem__, queues.lineage[name]):
        whose = "" if each is queue else f" of {each.name}"
        if each.capability:
            caps.append(f"capability{whose}: {amounts(each.capability, each.capability)}")
        if each.capability_percent is not None:
            caps.append(f"capabilityPercent{whose}: {float(each.capability_percent):g}")
        if each.max_cost is not None:
            caps.append(f"capability{whose}: {each.max_cost:g} per hour")
        if models := sorted(each.model_capability.items()):
            caps.append(f"modelCapability{whose}: {', '.join(f'{model} {most}' for model, most in models)}")
    yield from caps or ["capability: no cap"]
    if queue.deserved:
        yield f"deserved: {amounts(queue.deserved, queue.deserved)}"
    if queue.deserved_percent is not None:
        yield f"deservedPercent: {float(queue.deserved_percent):g}"
    if not queue.deserved and queue.deserved_percent is None:
        yield f"weight: {queue.weight}"


def _rules(queues: Hierarchy, name: str) -> Iterator[str]:
    queue = queues.queues[name]
    for each in map(queues.queues.__getitem__, queues.lineage[name]):
        if each.namespaces:
            yield f"namespaces{'' if each is queue else f' of {each.name}'}: {', '.join(each.namespaces)}"
    if queue.preemption.reclaim:
        yield "it reclaims its share from queues that borrow"
    if queue.preemption.within_queue:
        yield "its groups preempt those of lower priority"
    if queues.may_lose_share(name):
        yield "what it borrows may be reclaimed"
    if half_life := queues.half_life(name):
        yield f"past use counts in the order, and halves every {half_life / 3600:g}h"
    yield from (f"not honoured: {each}" for each in queue.ignored)


def _waiting(decision: Decision, groups: list[PodGroup]) -> dict[str, Reason]:
    """Those that are not admitted, oldest first."""
    refusals = {each.group: each.reason for each in decision.groups if not each.admitted}
    by_age = sorted(groups, key=lambda each: (each.created, each.key))
    return {each.key: refusals[each.key] for each in by_age if each.key in refusals}


def _counts(decision: Decision, groups: list[PodGroup], waiting: dict[str, Reason]) -> str:
    verdicts = {each.group: each.reason.code for each in decision.groups}

    def state(group: PodGroup) -> str:
        if group.key in waiting:
            return "waiting"
        if verdicts.get(group.key) == Code.RUNNING or group.status.phase is GroupPhase.RUNNING:
            return "running"
        completed = verdicts.get(group.key, group.status.phase.value) == Code.COMPLETED
        return "completed" if completed else "admitted"

    counts = Counter(map(state, groups))
    states = ("running", "admitted", "waiting", "completed")
    return ", ".join(f"{counts[each]} {each}" for each in states if counts[each]) or "none"
