"""Choose the drifted or expired nodes to replace next."""

from bisect import bisect
from collections.abc import Mapping
from itertools import accumulate

from provisor.model.memo import Attempt
from provisor.model.plan import Plan
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.disruption.consolidation import SEARCH_SECONDS, SearchResult
from provisor.policy.disruption.screening import Screening
from provisor.policy.disruption.simulation import Proposal, Simulator

_MOST_SOLVES = 6


def search(
    simulator: Simulator,
    screening: Screening,
    stale: list[Candidate],
    earlier: Mapping[str, Attempt],
    revision: int,
) -> SearchResult:
    """Find outdated nodes whose pods have somewhere to go: empty ones first, then the oldest."""
    result, waiting = SearchResult(), []
    for candidate in sorted(stale, key=lambda each: (bool(each.pods), each.machine.created)):
        if (attempt := earlier.get(candidate.name)) and attempt.revision == revision:
            result.attempts[candidate.name], result.reasons[candidate.name] = attempt, attempt.reason
        else:
            waiting.append(candidate)
    if not waiting:
        return result
    first, cause = waiting[0], screening.outdated[waiting[0]].cause
    alike = [
        each
        for each in waiting
        if each.provisioner is first.provisioner
        and (screening.outdated[each].cause, each.can_wait, each.makes_room)
        == (cause, first.can_wait, first.makes_room)
    ]
    batch = alike[: screening.allowances[first.provisioner.name, cause].free]
    left = screening.allowances[first.provisioner.name, cause].evictions
    batch = batch[: bisect(list(accumulate(len(each.pods) for each in batch)), left)]
    while len(batch) > 1 and simulator.solves < _MOST_SOLVES // 2:
        if (proposal := simulator.reschedule(batch)).refusal is None:
            result.best = proposal
            return result
        batch = list(proposal.instead) or batch[: len(batch) // 2]
    for candidate in waiting:
        if simulator.solves >= _MOST_SOLVES:
            result.retry_at = simulator.cluster.now + SEARCH_SECONDS
            break
        if (refusal := _refusal(simulator, candidate)) is None:
            result.best = Proposal([candidate], Plan())
            break
        reason = Reason(refusal.code, f"{screening.outdated[candidate].message}, but {refusal}")
        result.attempts[candidate.name] = Attempt(simulator.cluster.now, revision, reason)
        result.reasons[candidate.name] = reason
    return result


def _refusal(simulator: Simulator, candidate: Candidate) -> Reason | None:
    refusal = simulator.reschedule([candidate]).refusal
    if refusal is None or candidate.makes_room or not simulator.fits_once_gone(candidate):
        return refusal
    if candidate.provisioner.disruption.remove_first:
        return None
    fix = "raise them, or set disruption.removeFirst"
    return Reason(Code.LIMIT_REACHED, f"the limits leave no room for a replacement beside it; {fix}")
