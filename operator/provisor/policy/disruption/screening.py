"""File each node under the causes for which it may go now, or give it its reason to stay."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from provisor.model.disruption import Cause
from provisor.model.machines import Phase
from provisor.model.outcomes import Tried
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption import drift, worth
from provisor.policy.disruption.budgets import Allowance, Allowances, allowance
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.guards import OUTDATED, Guards, is_forced, turned_off
from provisor.policy.machines.drain import STUCK_SECONDS
from provisor.policy.state import Cluster
from provisor.policy.state.backoffs import Backoffs, reason_of

BUSY = Reason(Code.AWAITING_MOVE, "another move of its Provisioner's nodes has to finish first")


@dataclass
class Screening:
    nodes: Sequence[Candidate]
    due: dict[Cause, list[Candidate]] = field(default_factory=lambda: defaultdict(list))
    outdated: dict[Candidate, drift.Outdated] = field(default_factory=dict)
    stays: dict[str, Reason] = field(default_factory=dict)
    allowances: Allowances = field(default_factory=dict)
    times: list[float] = field(default_factory=list)  # at which the result may change by itself


def screen(cluster: Cluster, guards: Guards, candidates: Sequence[Candidate]) -> Screening:
    found, backoffs = Screening(candidates), Backoffs(cluster)
    for machine in cluster.machines.values():
        if machine.provisioner not in cluster.provisioners and (node := cluster.node_of(machine)):
            found.stays[node.name] = Reason(
                Code.UNREADABLE, f"Provisioner {machine.provisioner} cannot be read"
            )

    moving = {move[0] for node in candidates if (move := node.move) and move[1] != Cause.EMPTY}

    def file_under(candidate: Candidate, cause: Cause) -> Reason | None:
        """A reason that lasts is given before one that passes by itself."""
        if reason := guards.obstacle(candidate, cause) or turned_off(candidate, cause):
            return reason
        if (key := (candidate.provisioner.name, cause)) not in found.allowances:
            found.allowances[key] = allowance(cluster, candidate.provisioner, cause)
            found.times.append(found.allowances[key].changes_at)
        if wait := _wait(candidate, cause, found.allowances[key], backoffs):
            found.times.append(wait[1])
            return wait[0]
        if cause != Cause.EMPTY and candidate.provisioner.name in moving:
            return BUSY
        found.due[cause].append(candidate)
        return None

    for candidate in candidates:
        if candidate.machine.status.phase != Phase.READY or candidate.leaving:
            continue
        found.times += filter(None, (drift.expires_at(candidate), worth.undo_ends(candidate)))
        reason = file_under(candidate, Cause.UNDERUTILIZED if candidate.pods else Cause.EMPTY)
        if stale := drift.outdated(candidate):
            found.outdated[candidate], refusal = stale, file_under(candidate, stale.cause)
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
    now, quiet = candidate.cluster.now, candidate.provisioner.disruption.consolidate_after or 0
    if allowed.ceiling and cause not in OUTDATED and now < candidate.changed_at + quiet:
        message = f"a pod came or went within the last {quiet:g} s (consolidateAfter)"
        return Reason(Code.RECENTLY_CHANGED, message), candidate.changed_at + quiet
    if cause == Cause.EMPTY:
        # Its removal would wait for them all the same, and hold a place in the budget meanwhile.
        ending = (
            pod.deleted or 0 for pod in candidate.cluster.pods_on(candidate.name) if not pod.tied_to_node
        )
        if now < (ended_at := max(ending, default=-math.inf) + STUCK_SECONDS):
            return Reason(Code.RECENTLY_CHANGED, "a pod on it is still ending"), ended_at
    if candidate.pods and candidate.record and now < candidate.resumes_at:
        message = f"its last move was given up: {candidate.record.message}"
        return Reason(Code.RECENTLY_ABANDONED, message), candidate.resumes_at
    for tried in () if is_forced(candidate, cause) else (Tried.EVICTION, Tried.REPLACEMENT):
        if backoff := backoffs.holding(tried, candidate.pods):
            return reason_of(backoff), backoff.until
    return None if allowed.free else (allowed.reason, math.inf)
