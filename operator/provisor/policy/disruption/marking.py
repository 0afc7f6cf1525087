"""Start a node's move, or end it early: the record on its Machine, the taint, and the event."""

from msgspec.structs import replace

from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import Candidate
from provisor.policy.eviction import closing
from provisor.policy.state import Changes


def start(changes: Changes, source: Candidate, cause: Cause, message: str) -> dict[str, Reason]:
    """Mark a node as leaving, and close it. An empty one takes its place in the budget at once."""
    earlier, reason = source.record, Reason(Code.DISRUPTING, message)
    attempts, replaced = (earlier.attempts, earlier.replaced) if earlier else (0, ())
    step = Step.DRAINING if cause == Cause.EMPTY else Step.PLANNED
    record = Disruption(cause, step, changes.cluster.now, message, attempts, replaced)
    changes.edit_status(source.machine.name, disruption=record)
    closing.close(changes, source.name)
    changes.notify(source.machine, reason)
    return {source.name: reason}


def cancel(changes: Changes, source: Candidate, why: Reason) -> None:
    """Call a move off for a guard, which itself keeps the move from starting again."""
    _end(changes, source, None, why.message)


def abandon(changes: Changes, source: Candidate, why: str) -> None:
    """Give a move up. The search would find it again at once, so the node is left alone for a while."""
    if record := source.record:
        since, attempts = changes.cluster.now, record.attempts + 1
        _end(
            changes,
            source,
            replace(record, step=Step.ABANDONED, since=since, message=why, attempts=attempts),
            why,
        )


def _end(changes: Changes, source: Candidate, record: Disruption | None, why: str) -> None:
    changes.edit_status(source.machine.name, disruption=record)
    closing.reopen(changes, source.name)
    changes.notify(source.machine, Reason(Code.DISRUPTION_ABANDONED, f"Node {source.name} stays: {why}"))
