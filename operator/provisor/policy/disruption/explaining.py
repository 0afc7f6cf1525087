"""Why one node stays, worked out for that node and not taken from the last search."""

from msgspec.structs import replace

from provisor.model.disruption import Cause
from provisor.model.reasons import Reason
from provisor.model.snapshot import Snapshot
from provisor.policy import gangs, holds
from provisor.policy.cycle import Cycle
from provisor.policy.disruption import activity, forced, moves
from provisor.policy.disruption.fleet import Fleet
from provisor.policy.disruption.guards import Guards
from provisor.policy.disruption.survey import Survey, describe, passing_reasons, replacement_refusal


def why_stays(snapshot: Snapshot, node: str) -> Reason | None:
    """None if there is no such node. The code is Removable if nothing keeps it."""
    cycle = Cycle(replace(snapshot, dry_run=True))
    if node not in cycle.nodes:
        return None
    if cycle.machine_of(node) is None:
        return Reason("NotOurs", "provisor did not create it, and so never removes it")
    holds.hold_planned_pods(cycle)
    gangs.admit(cycle)
    forced.replace_dead_nodes(cycle)
    activity.track(cycle)
    guards = Guards(cycle)
    moves.advance(Fleet(cycle), guards)
    look = Survey(cycle, guards)
    look.sort()
    if reason := cycle.stays.get(node) or passing_reasons(cycle).get(node) or look.stays.get(node):
        return reason
    for cause in (Cause.DRIFTED, Cause.EXPIRED, Cause.EMPTY, Cause.UNDERUTILIZED):
        for member in (each for each in look.due[cause] if each.name == node):
            if cause == Cause.EMPTY:
                return Reason("Removable", "nothing keeps it: it runs no pods but daemons")
            if cause == Cause.UNDERUTILIZED:
                verdict = look.trials(cause).weigh([member])
                return verdict.refusal or Reason("Removable", f"nothing keeps it: {describe(verdict)}")
            message, refusal = look.stale[member][1], replacement_refusal(look.trials(cause), member)
            if refusal:
                return Reason(refusal.code, f"{message}, but {refusal}")
            return Reason("Removable", f"nothing keeps it: {message}")
    return Reason("Starting", "its Machine has not been launched")
