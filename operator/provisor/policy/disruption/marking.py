"""Start a node's move, or end it early: the record on its Machine, the taint, and the event."""

from msgspec.structs import replace

from provisor.model.disruption import Cause, Disruption, Step
from provisor.model.machines import Machine
from provisor.model.reasons import Code, Reason
from provisor.policy.disruption.candidates import PAUSE, Candidate
from provisor.policy.eviction import closing
from provisor.policy.machines import setbacks
from provisor.policy.state import Changes

_MOST_FREE_ATTEMPTS = 2  # moves that cost nothing make the wait grow no further than this


def start(
    changes: Changes,
    source: Candidate,
    cause: Cause,
    message: str,
    mismatch: str = "",
    *,
    saving: float = 0.0,
    led_by: str = "",
) -> dict[str, Reason]:
    """Mark a node as leaving, and close it. An empty one takes its place in the budget at once."""
    now, reason = changes.cluster.now, Reason(Code.DISRUPTING, message)
    step = Step.DRAINING if cause == Cause.EMPTY else Step.PLANNED
    earlier = source.record or Disruption(cause, step, now)
    forgiven = earlier.step == Step.DONE and earlier.mismatch != mismatch
    attempts = 0 if forgiven or now >= source.resumes_at + 2 * PAUSE.ceiling else earlier.attempts
    record = replace(
        earlier,
        cause=cause,
        step=step,
        since=now,
        message=message,
        attempts=attempts,
        mismatch=mismatch,
        saving=saving,
        led_by="" if led_by == source.provisioner.name else led_by,
    )
    changes.edit_status(source.machine.name, disruption=record)
    closing.close(changes, source.name)
    changes.notify(source.machine, reason)
    return {source.name: reason}


def cancel(changes: Changes, source: Candidate, why: Reason) -> None:
    """Call a move off for a guard. One with a cost is abandoned, as the guard may come and go."""
    if (record := source.record) and _has_cost(source):
        abandon(changes, source, why.message)
    elif record:
        # No wait begins, and the record keeps what earlier moves have left in it.
        kept = replace(record, step=Step.CANCELLED, since=changes.cluster.now, message=why.message)
        _end(changes, source, kept if record.attempts or record.replaced else None, why.message)


def abandon(changes: Changes, source: Candidate, why: str, *, warning: bool = False) -> None:
    """Give a move up. The search would find it again at once, so the node is left alone for a while."""
    if record := source.record:
        attempts = record.attempts + (record.attempts < _MOST_FREE_ATTEMPTS or _has_cost(source))
        # Pods that went to a replacement will be moved once more, so such a move counts twice.
        attempts += any(not setbacks.is_idle(changes.cluster, each) for each in _replacements(source))
        ended = replace(
            record, step=Step.ABANDONED, since=changes.cluster.now, message=why, attempts=attempts
        )
        _end(changes, source, ended, why, warning=warning or attempts > _MOST_FREE_ATTEMPTS)


def finish(changes: Changes, source: Candidate) -> None:
    """Open a node that has made room. Should other pods take that room, the next try waits ever longer."""
    if record := source.record:
        done = replace(record, step=Step.DONE, since=changes.cluster.now, attempts=record.attempts + 1)
        _end(changes, source, done, "room has been made")


def _has_cost(source: Candidate) -> bool:
    """Whether a node's move has launched a replacement, or may have evicted."""
    if (record := source.record) is None or record.cause == Cause.EMPTY:
        return False
    return record.step == Step.DRAINING or any(each.status.instance_id for each in _replacements(source))


def _replacements(source: Candidate) -> list[Machine]:
    return [
        machine for machine in source.cluster.machines.values() if source.machine.name in machine.replaces
    ]


def _end(
    changes: Changes, source: Candidate, record: Disruption | None, why: str, *, warning: bool = False
) -> None:
    changes.edit_status(source.machine.name, disruption=record)
    closing.reopen(changes, source.name)
    for machine in _replacements(source):
        # It has no part in a later move of the same node.
        changes.edit_machine(
            machine.name, replaces=tuple(name for name in machine.replaces if name != source.machine.name)
        )
        if machine.status.instance_id and setbacks.is_idle(changes.cluster, machine):
            planned = {entry.uid for entry in machine.pods}
            changes.note_setbacks(machine.name, [pod for pod in source.pods if pod.uid in planned], why)
    if not (record and record.step == Step.DONE):
        reason = Reason(Code.DISRUPTION_ABANDONED, f"Node {source.name} stays: {why}")
        changes.notify(source.machine, reason, warning=warning)
