"""One decision, from a snapshot to actions: the stages, in order."""

from math import inf

from msgspec.structs import replace

from provisor.model.memo import Memo
from provisor.model.reasons import Reason
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import FrozenMap
from provisor.policy import buying
from provisor.policy.disruption import activity, drift, following, moves, reclaiming, reservations, selection
from provisor.policy.eviction import rates, replicas
from provisor.policy.gangs import gather
from provisor.policy.machines import health, lifecycle, orphans, outcomes, setbacks
from provisor.policy.provisioning import steering
from provisor.policy.stages import Stages
from provisor.policy.state import Changes, Cluster, Nominations, limits, spare
from provisor.policy.state.backoffs import Backoffs


def decide(snapshot: Snapshot) -> Decision:
    """Say what to do next. The same snapshot always gives the same decision."""
    changes = Changes(snapshot)
    cluster, nominations, live = changes.cluster, Nominations(changes), not snapshot.dry_run
    stages, memo, stays, followed = Stages(nominations, changes), snapshot.memo, dict[str, Reason](), False
    nominations.restore()
    if live:
        lifecycle.advance(cluster, nominations, changes)
        stages.attempt(orphans.remove_orphans)
        evictions = stages.attempt(following.follow_evictions)
        followed, memo = evictions is not None, replace(memo, moved=following.moved(cluster, evictions or ()))
        outcomes.count(cluster, changes)
        used = limits.usage(cluster)  # before this decision's purchases, which may never be stored
        for name in cluster.provisioners:
            changes.edit_provisioner_status(name, usage=used[name])
    bought, complete = _buy(stages, nominations, changes)
    yielding = memo.yielding if bought.yielding is None else bought.yielding
    in_the_way = memo.in_the_way if bought.in_the_way is None else bought.in_the_way
    if (yielding, in_the_way) != (memo.yielding, memo.in_the_way):
        changes.wake_by(cluster.now)  # Disruption reads them from the next snapshot.
    memo = replace(
        memo,
        feasible=bought.feasible,
        yielding=yielding,
        in_the_way=in_the_way,
        backlog_until=bought.backlog_until,
    )
    if live:
        health.heed_notices(cluster, changes)
        stays = stages.attempt(health.replace_dead_nodes) or {}
        # Without the room that successors and gangs are owed, no node can be shown to be spare.
        if cluster.machines and complete and followed:
            others, memo = _disrupt(stages, changes, memo)
            stays = others | stays
        stages.attempt(replicas.reattach_strays)
        stages.attempt(rates.count)
        stages.attempt(drift.show)
        reservations.keep_replacements_reserved(cluster, nominations)
        steering.steer(cluster, nominations, changes)
    placed = {placement.pod.uid for placement in bought.plan.placements} if nominations.hosts else ()
    return Decision(
        actions=changes.actions() if live else (),
        proposed=() if live else changes.actions(),
        problem=bought.problem,
        plan=bought.plan,
        waiting=bought.waiting,
        held=FrozenMap({uid: host for uid, host in nominations.hosts.items() if uid not in placed}),
        groups=bought.verdicts,
        stays=FrozenMap(stays),
        memo=memo,
        wake_at=None if changes.wake_at == inf else changes.wake_at,
        solve_at=None if changes.solve_at == inf else changes.solve_at,
        errors=tuple(stages.errors),
        wants_room=not complete
        or bool(memo.in_the_way or memo.yielding)
        or _has_demand(cluster, nominations),
    )


def _has_demand(cluster: Cluster, nominations: Nominations) -> bool:
    """Whether anything but a gang that already has its room may ask the solver for some."""
    return (
        any(not (pod.group and pod in nominations) for pod in cluster.unbound)
        or any(each.pod_sets for each in cluster.snapshot.groups)
        or any(spare.is_asked(each) or each.status.shortfall for each in cluster.provisioners.values())
        or any(
            each.deleted is not None and not setbacks.is_idle(cluster, each) for each in cluster.unsettled()
        )
    )


def _buy(stages: Stages, nominations: Nominations, changes: Changes) -> tuple[buying.Bought, bool]:
    """Buy for all demand, or failing that for single pods. Also returns whether nothing failed."""
    cluster, backoffs = changes.cluster, Backoffs(changes.cluster)
    if has_groups := gather.in_use(cluster):
        if bought := stages.attempt(buying.for_pods_and_groups, backoffs):
            return bought, True
        # Half a gang must not be let in, nor its room be given away.
        nominations.withhold(pod for pod in cluster.pods.values() if pod.group or pod.provisioning_request)
        nominations.keep_reserved(machine.name for machine in cluster.machines.values() if machine.group)
    bought = stages.attempt(buying.for_pods, backoffs)
    return bought or buying.Bought(), bought is not None and not has_groups


def _disrupt(stages: Stages, changes: Changes, memo: Memo) -> tuple[dict[str, Reason], Memo]:
    """Carry on the moves that are under way, and start those that are due. Returns why each node stays."""
    memo = replace(memo, activity=activity.track(changes.cluster, changes))
    if (moving := stages.attempt(moves.advance, memo.activity)) is None:
        return {}, memo
    stays, remembered = stages.attempt(selection.select, memo.activity) or ({}, memo.selection)
    reclaimed = stages.attempt(reclaiming.reclaim, memo.activity, remembered) or memo.reclaim
    return stays | moving, replace(memo, selection=remembered, reclaim=reclaimed)
