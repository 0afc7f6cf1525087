"""Look over our nodes, start the moves that are due, and say why every other node stays."""

from collections import Counter
from collections.abc import Mapping
from math import inf

from provisor.model.disruption import Cause
from provisor.model.machines import Phase
from provisor.model.memo import Activity, SearchMemo, SelectionMemo
from provisor.model.reasons import Code, Reason
from provisor.model.values import EMPTY, FrozenMap
from provisor.policy.disruption import consolidation, fingerprints, marking, replacement, worth
from provisor.policy.disruption.candidates import candidates
from provisor.policy.disruption.consolidation import SEARCH_SECONDS, SearchResult
from provisor.policy.disruption.guards import OUTDATED, Guards
from provisor.policy.disruption.screening import BUSY, Screening, screen
from provisor.policy.disruption.simulation import Simulator, poor_hosts
from provisor.policy.state import Changes, Cluster, Nominations, offerings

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
}


def select(
    cluster: Cluster, nominations: Nominations, changes: Changes, activity: Mapping[str, Activity]
) -> tuple[dict[str, Reason], SelectionMemo]:
    """Returns why each node stays. Nothing is repeated until the cluster changes or a wait runs out."""
    memo, passing, started = cluster.snapshot.memo.selection, _passing(cluster), dict[str, Reason]()
    inputs = fingerprints.of_selection(cluster, nominations, passing)
    if inputs != memo.inputs or (memo.again_at is not None and cluster.now >= memo.again_at):
        found = screen(cluster, Guards(cluster, nominations), candidates(cluster, activity))
        started = _start_empty(changes, found)
        # A drain that stalls no longer keeps room on other nodes.
        found.times += (
            each.deleted + cluster.timeouts.drain for each in cluster.machines.values() if each.deleted
        )
        search, moves = _search_if_due(nominations, changes, found, busy=bool(started))
        started |= moves
        moving = {node.provisioner.name for node in found.nodes if node.name in moves}
        for node in (node for due in found.due.values() for node in due if not node.leaving):
            searched = search.reasons.get(node.name, consolidation.UNTRIED)
            found.stays.setdefault(node.name, BUSY if node.provisioner.name in moving else searched)
        for name, reason in found.stays.items():
            if reason.code not in _FLEETING and reason != memo.stays.get(name):
                changes.notify(cluster.nodes[name], reason)
        again_at = min((when for when in found.times if cluster.now < when < inf), default=None)
        # If the marks are never written the cluster will look the same, and the move must be found again.
        memo = SelectionMemo(None if started else inputs, again_at, FrozenMap(found.stays), search)
    if memo.again_at is not None:
        changes.wake_by(memo.again_at)
    return {**memo.stays, **passing, **started}, memo


def _passing(cluster: Cluster) -> dict[str, Reason]:
    """What to say of the nodes that are on their way in or out."""
    reasons = {}
    for machine in cluster.machines.values():
        if (machine.deleted is not None or machine.status.phase != Phase.READY) and (
            node := cluster.node_of(machine)
        ):
            leaving = Reason(Code.LEAVING, f"it is being removed: {machine.status.reason or 'deleted'}")
            reasons[node.name] = _STARTING if machine.deleted is None else leaving
    return reasons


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
    if not (loose := found.due[Cause.UNDERUTILIZED]) and not stale:
        return memo, {}
    found.times += (outage.until for outage in offerings.current_outages(cluster))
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
        simulator = Simulator(cluster, nominations.hosts, poor_hosts(found.nodes, Cause.UNDERUTILIZED))
        market = fingerprints.of_market(simulator.base)
        earlier = memo.attempts if market == memo.market else EMPTY
        merged = consolidation.search(simulator, loose, found.allowances, earlier, revision)
    if best := merged.best:
        for node in best.sources:
            started |= marking.start(changes, node, Cause.UNDERUTILIZED, worth.describe(best))
    again_at = min(replaced.retry_at, merged.retry_at)
    found.times.append(again_at)
    exhausted = None if started or again_at < inf else question
    reasons, attempts = (
        FrozenMap(merged.reasons | replaced.reasons),
        FrozenMap(replaced.attempts | merged.attempts),
    )
    return SearchMemo(inputs, revision, market, cluster.now, exhausted, reasons, attempts), started
