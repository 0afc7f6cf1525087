"""Look over our nodes, start the moves that are due, and say why every other node stays."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from msgspec.structs import replace

from provisor.model.disruption import Cause
from provisor.model.machines import Phase
from provisor.model.memo import Activity, SearchMemo, SelectionMemo
from provisor.model.reasons import Code, Reason
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.disruption import consolidation, daemon_room, fingerprints, marking, replacement, worth
from provisor.policy.disruption.candidates import candidates
from provisor.policy.disruption.consolidation import SEARCH_SECONDS, SearchResult
from provisor.policy.disruption.guards import OUTDATED, Guards
from provisor.policy.disruption.screening import BUSY, Screening, screen
from provisor.policy.disruption.simulation import KEEPS_HEADROOM, Simulator, poor_hosts
from provisor.policy.state import Changes, Cluster, Nominations, offerings, spare, stock

_STARTING = Reason(Code.STARTING, "it is new, and is kept for the pods planned on it")
# An event for each of these would be one for every node at every move.
_FLEETING = {
    Code.RECENTLY_CHANGED,
    Code.AWAITING_BUDGET,
    Code.AWAITING_MOVE,
    Code.SEARCHING,
    Code.WASTE_MAY_PASS,
    Code.ROOM_HELD,
    Code.REPLICAS_MISSING,
    Code.REPLICAS_NOT_READY,
}


def select(
    cluster: Cluster, nominations: Nominations, changes: Changes, activity: Mapping[str, Activity]
) -> tuple[dict[str, Reason], SelectionMemo]:
    """Returns why each node stays. Nothing is repeated until the cluster changes or a wait runs out."""
    memo, passing, started = cluster.snapshot.memo.selection, _passing(cluster), dict[str, Reason]()
    inputs = fingerprints.of_selection(cluster, nominations, passing)
    if inputs != memo.inputs or (memo.again_at is not None and cluster.now >= memo.again_at):
        found = screen(cluster, Guards(cluster, nominations), candidates(cluster, activity))
        _keep_spare(cluster, nominations, found)
        started = _start_empty(changes, found)
        # A drain that stalls no longer keeps room on other nodes.
        found.times += (each.deleted + cluster.timeouts.drain for each in cluster.unsettled() if each.deleted)
        search, moves = _search_if_due(nominations, changes, found, busy=bool(started))
        started |= moves
        moving = {node.provisioner.name for node in found.nodes if node.name in moves}
        for node in (node for due in found.due.values() for node in due if not node.leaving):
            searched = search.reasons.get(node.name, consolidation.UNTRIED)
            found.stays.setdefault(node.name, BUSY if node.provisioner.name in moving else searched)
        for node in found.nodes:
            for pod in daemon_room.waiting_on(cluster, node.node):
                changes.notify(
                    pod,
                    _daemon_waits(node.name, started.get(node.name) or found.stays.get(node.name)),
                    warning=True,
                )
        for name, reason in found.stays.items():
            if reason.code not in _FLEETING and reason != memo.stays.get(name):
                changes.notify(cluster.nodes[name], reason)
                if reason.code == Code.LIMIT_REACHED and any(
                    map(spare.is_asked, cluster.provisioners.values())
                ):
                    changes.solve_now()  # Spare room may have to make way for its replacement.
        again_at = min((when for when in found.times if cluster.now < when < inf), default=None)
        # If the marks are never written the cluster will look the same, and the move must be found again.
        memo = SelectionMemo(
            None if started else inputs,
            again_at,
            FrozenMap(found.stays),
            search,
            frozenset(each.name for each in found.outdated if not each.makes_room),
        )
    if memo.again_at is not None:
        changes.wake_by(memo.again_at)
    return {**memo.stays, **passing, **started}, memo


def _daemon_waits(node: str, state: Reason | None) -> Reason:
    return Reason(Code.DAEMON_PENDING, f"it does not fit Node {node}: {state or 'its pods are being moved'}")


def _passing(cluster: Cluster) -> dict[str, Reason]:
    """What to say of the nodes that are on their way in or out."""
    reasons = {}
    for machine in cluster.unsettled():
        if (machine.deleted is not None or machine.status.phase != Phase.READY) and (
            node := cluster.node_of(machine)
        ):
            leaving = Reason(Code.LEAVING, f"it is being removed: {machine.status.reason or 'deleted'}")
            reasons[node.name] = _STARTING if machine.deleted is None else leaving
    return reasons


def _keep_spare(cluster: Cluster, nominations: Nominations, found: Screening) -> None:
    """A node that holds headroom, or that a minimum needs, is not empty. A cheaper one may replace it."""
    idle = [node for node in found.due[Cause.EMPTY] if spare.is_asked(node.provisioner)]
    if not idle:
        return
    simulator = Simulator(cluster, nominations.hosts)
    used = simulator.solve(replace(simulator.base, pools=(), spare=simulator.spare())).spare_on
    going = {node.name for node in found.nodes if node.leaving}
    for node in sorted(idle, key=lambda candidate: -candidate.cost):
        missing = (
            each.capacity
            for each in simulator.spare({*going, node.name})
            if each.provisioner == node.provisioner.name
        )
        if node.name not in used and not any(missing):
            going.add(node.name)
            continue
        found.due[Cause.EMPTY].remove(node)
        found.stays[node.name] = KEEPS_HEADROOM
        found.file_under(node, Cause.UNDERUTILIZED)


def _start_empty(changes: Changes, found: Screening) -> dict[str, Reason]:
    """Start on as many empty nodes as the budgets allow, the dearest first."""
    started, taken = dict[str, Reason](), Counter[str]()
    for node in sorted(found.due[Cause.EMPTY], key=lambda candidate: -candidate.cost):
        allowed = found.allowances[node.provisioner.name, Cause.EMPTY]
        taken[node.provisioner.name] += 1
        if taken[node.provisioner.name] <= allowed.free:
            started |= marking.start(changes, node, Cause.EMPTY, "it runs no pods but daemons")
        else:
            found.stays[node.name] = allowed.reason
    return started


def _search_if_due(
    nominations: Nominations, changes: Changes, found: Screening, *, busy: bool
) -> tuple[SearchMemo, dict[str, Reason]]:
    """Start one move: for outdated nodes if it can be, and otherwise for a saving."""
    cluster, memo = changes.cluster, changes.cluster.snapshot.memo.selection.search
    stale = [node for cause in OUTDATED for node in found.due[cause] if not node.leaving]
    if not (loose := [node for node in found.due[Cause.UNDERUTILIZED] if not node.leaving]) and not stale:
        return memo, {}
    found.times += (outage.until for outage in offerings.current_outages(cluster))
    found.times.append(stock.changes_at(cluster))
    inputs = fingerprints.of_cluster(cluster, nominations)
    revision = memo.revision + (inputs != memo.cluster)
    question = revision, *((node.name, worth.undo_ends(node) <= cluster.now) for node in (*stale, *loose))
    if question == memo.exhausted or busy:
        return memo, {}
    if memo.searched_at and cluster.now < memo.searched_at + SEARCH_SECONDS:
        found.times.append(memo.searched_at + SEARCH_SECONDS)
        return memo, {}
    replaced, merged, market, started = SearchResult(), SearchResult(), memo.market, dict[str, Reason]()
    if stale:
        simulator = Simulator(cluster, nominations.hosts, poor_hosts(found.nodes, Cause.DRIFTED))
        replaced = replacement.search(simulator, found, stale, memo.attempts, revision)
    for node in stale:
        if (attempt := replaced.attempts.get(node.name)) and attempt is not memo.attempts.get(node.name):
            changes.notify(node.machine, attempt.reason, warning=True)
    for node in replaced.best.sources if replaced.best else ():
        started |= marking.start(changes, node, *found.outdated[node])
    if loose and not started:
        simulator = Simulator(
            cluster, nominations.hosts, poor_hosts(found.nodes, Cause.UNDERUTILIZED), for_saving=True
        )
        market = fingerprints.of_market(simulator.base)
        earlier = memo.attempts if market == memo.market else EMPTY
        latest_last = sorted(found.nodes, key=lambda node: node.changed_at)
        changed_at = {node.provisioner.name: node.changed_at for node in latest_last}
        merged = consolidation.search(simulator, loose, found.allowances, earlier, revision, changed_at)
    if best := merged.best:
        share, leader = round(best.saving / len(best.sources), 6), best.sources[0].provisioner.name
        for node in best.sources:
            started |= marking.start(
                changes, node, Cause.UNDERUTILIZED, worth.describe(best), saving=share, led_by=leader
            )
    again_at = min(replaced.retry_at, merged.retry_at)
    found.times.append(again_at)
    exhausted = None if started or again_at < inf else question
    reasons, attempts = (
        FrozenMap(merged.reasons | replaced.reasons),
        FrozenMap(replaced.attempts | merged.attempts),
    )
    return SearchMemo(inputs, revision, market, cluster.now, exhausted, reasons, attempts), started
