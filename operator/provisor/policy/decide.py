"""One decision, from a snapshot to actions: the stages, in order."""

from math import inf

from msgspec.structs import replace

from provisor.model.disruption import Eviction
from provisor.model.memo import Memo
from provisor.model.reasons import Reason
from provisor.model.snapshot import Decision, Snapshot
from provisor.model.values import FrozenMap
from provisor.policy import buying
from provisor.policy.disruption import activity, following, moves, selection
from provisor.policy.gangs import gather
from provisor.policy.machines import health, lifecycle, orphans
from provisor.policy.provisioning import demand, steering
from provisor.policy.stages import Stages
from provisor.policy.state import Changes, Nominations, limits


def decide(snapshot: Snapshot) -> Decision:
    """Say what to do next. The same snapshot always gives the same decision."""
    changes = Changes(snapshot)
    cluster, nominations, live = changes.cluster, Nominations(changes), not snapshot.dry_run
    stages, memo = Stages(nominations, changes), replace(snapshot.memo, unused=demand.count_unused(cluster))
    nominations.restore()
    evictions, stays = None, dict[str, Reason]()
    if live:
        lifecycle.advance(cluster, nominations, changes)
        stages.attempt(orphans.remove_orphans)
        evictions = stages.attempt(following.follow_evictions)
    bought, complete = _buy(stages, nominations, changes, memo.unused)
    memo = replace(
        memo, feasible=bought.feasible, evictions=memo.evictions if evictions is None else evictions
    )
    if live:
        health.heed_notices(cluster, changes)
        stays = stages.attempt(health.replace_dead_nodes) or {}
        # Without the room that successors and gangs are owed, no node can be shown to be spare.
        if cluster.machines and complete and evictions is not None:
            others, memo = _disrupt(stages, changes, memo, evictions)
            stays = others | stays
        moves.keep_replacements_reserved(cluster, nominations, memo.evictions)
        steering.steer(cluster, nominations, changes)
        used = limits.usage(cluster)
        for name in cluster.provisioners:
            changes.edit_provisioner_status(name, usage=used[name])
    placed = {placement.pod.uid for placement in bought.plan.placements}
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
    )


def _buy(
    stages: Stages, nominations: Nominations, changes: Changes, unused: demand.Unused
) -> tuple[buying.Bought, bool]:
    """Buy for all demand, or failing that for single pods. Also returns whether nothing failed."""
    cluster = changes.cluster
    if has_groups := gather.in_use(cluster):
        if bought := stages.attempt(buying.for_pods_and_groups, unused):
            return bought, True
        # Half a gang must not be let in, nor its room be given away.
        nominations.withhold(pod for pod in cluster.pods.values() if pod.group or pod.provisioning_request)
        nominations.keep_reserved(machine.name for machine in cluster.machines.values() if machine.group)
    bought = stages.attempt(buying.for_pods, unused)
    return bought or buying.Bought(), bought is not None and not has_groups


def _disrupt(
    stages: Stages, changes: Changes, memo: Memo, evictions: tuple[Eviction, ...]
) -> tuple[dict[str, Reason], Memo]:
    """Carry on the moves that are under way, and start those that are due. Returns why each node stays."""
    active = activity.track(changes.cluster, changes)
    memo = replace(memo, activity=active)
    if not (moved := stages.attempt(moves.advance, active, evictions)):
        return {}, memo
    selected = stages.attempt(selection.select, active)
    stays, remembered = selected or ({}, memo.selection)
    return stays | moved[0], replace(memo, evictions=moved[1], selection=remembered)
