"""File each node under the causes for which it may go now, or give it its reason to stay."""

import math
from collections import defaultdict
from collections.abc import Sequence

from provisor.model.disruption import Cause, Step
from provisor.model.machines import Phase
from provisor.model.outcomes import Tried
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption import daemon_room, drift, spot_share, worth
from provisor.policy.disruption.budgets import Allowance, Allowances, allowance
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.guards import OUTDATED, Guards, is_forced, turned_off
from provisor.policy.machines.drain import STUCK_SECONDS
from provisor.policy.provisioning import trickle
from provisor.policy.state import Cluster
from provisor.policy.state.backoffs import Backoffs, reason_of

BUSY = Reason(Code.AWAITING_MOVE, "another move of its Provisioner's nodes has to finish first")


class Screening:
    def __init__(self, cluster: Cluster, guards: Guards, nodes: Sequence[Candidate]) -> None:
        self.nodes = nodes
        self.due: dict[Cause, list[Candidate]] = defaultdict(list)
        self.outdated: dict[Candidate, drift.Outdated] = {}
        self.stays: dict[str, Reason] = {}
        self.allowances: Allowances = {}
        self.times: list[float] = []  # at which the result may change by itself
        self._cluster, self._guards, self._backoffs = cluster, guards, Backoffs(cluster)
        moves = ((node, move) for node in nodes if (move := node.move) and move[1] != Cause.EMPTY)
        self._moving = {name for node, move in moves for name in (node.provisioner.name, move[0])}

    def file_under(self, candidate: Candidate, cause: Cause) -> Reason | None:
        """Returns why it is not due, if it is not. A reason that lasts comes before one that passes."""
        if reason := self._guards.obstacle(candidate, cause) or turned_off(candidate, cause):
            return reason
        if (key := (candidate.provisioner.name, cause)) not in self.allowances:
            self.allowances[key] = allowance(self._cluster, candidate.provisioner, cause)
            self.times.append(self.allowances[key].changes_at)
        if wait := _wait(candidate, cause, self.allowances[key], self._backoffs):
            self.times.append(wait[1])
            return wait[0]
        if cause != Cause.EMPTY and candidate.provisioner.name in self._moving:
            return BUSY
        self.due[cause].append(candidate)
        return None


def screen(cluster: Cluster, guards: Guards, candidates: Sequence[Candidate]) -> Screening:
    found = Screening(cluster, guards, candidates)
    for machine in cluster.machines.values():
        if machine.provisioner not in cluster.provisioners and (node := cluster.node_of(machine)):
            found.stays[node.name] = Reason(
                Code.UNREADABLE, f"Provisioner {machine.provisioner} cannot be read"
            )
    above_caps = spot_share.above_caps(cluster, guards, candidates)
    for candidate in candidates:
        if candidate.machine.status.phase != Phase.READY or candidate.leaving:
            continue
        found.times += filter(None, (drift.expires_at(candidate), worth.undo_ends(candidate)))
        reason = found.file_under(candidate, Cause.UNDERUTILIZED if candidate.pods else Cause.EMPTY)
        found.times += map(daemon_room.due_at, cluster.pending_daemons.get(candidate.name, ()))
        source, stale = candidate, drift.outdated(candidate)
        if not stale:
            source, stale = (
                drift.crowds_out_daemon(candidate) or above_caps.get(candidate) or (candidate, None)
            )
        if stale:
            found.outdated[source], refusal = stale, found.file_under(source, stale.cause)
            reason = (
                refusal
                if not refusal or refusal is BUSY
                else Reason(refusal.code, f"{stale.message}, but {refusal}")
            )
        if reason:
            found.stays[candidate.name] = reason
    return found


def _wait(
    candidate: Candidate, cause: Cause, allowed: Allowance, backoffs: Backoffs
) -> tuple[Reason, float] | None:
    """What a node that no guard keeps must still wait for, and until when."""
    now = candidate.cluster.now
    quiet = 0 if candidate.gives_way else candidate.provisioner.disruption.consolidate_after or 0
    if allowed.ceiling and cause not in OUTDATED and now < candidate.changed_at + quiet:
        message = f"a pod came or went within the last {quiet:g} s (consolidateAfter)"
        return Reason(Code.RECENTLY_CHANGED, message), candidate.changed_at + quiet
    if cause == Cause.UNDERUTILIZED and now < (
        until := trickle.fills_by(candidate.cluster, candidate.machine)
    ):
        return Reason(Code.WASTE_MAY_PASS, "it was bought with room for pods that are expected soon"), until
    if cause == Cause.EMPTY:
        # Its removal would wait for them all the same, and hold a place in the budget meanwhile.
        ending = (
            pod.deleted or 0 for pod in candidate.cluster.pods_on(candidate.name) if not pod.tied_to_node
        )
        if now < (ended_at := max(ending, default=-math.inf) + STUCK_SECONDS):
            return Reason(Code.RECENTLY_CHANGED, "a pod on it is still ending"), ended_at
    if (candidate.pods or cause != Cause.EMPTY) and candidate.record and now < candidate.resumes_at:
        ended = "was a short while ago" if candidate.record.step == Step.DONE else "was given up"
        message = f"its last move {ended}: {candidate.record.message}"
        return Reason(Code.RECENTLY_ABANDONED, message), candidate.resumes_at
    for tried in () if is_forced(candidate, cause) else (Tried.EVICTION, Tried.REPLACEMENT):
        if backoff := backoffs.holding(tried, candidate.pods):
            return reason_of(backoff), backoff.until
    if refusal := allowed.ceiling and allowed.rate_refusal(len(candidate.pods)):
        return refusal, math.inf
    return None if allowed.free else (allowed.reason, math.inf)
