"""Give machines back: when the cloud takes them, when they are dead or outdated, and when they no longer pay.

A removal of our own choosing is a move. `survey` marks and taints its nodes. From then on `moves` works
out each next step from the snapshot alone, so a move survives a crash and is checked afresh at each step.
"""

from provisor.policy.cycle import Cycle
from provisor.policy.disruption import activity, forced, moves, survey
from provisor.policy.disruption.explaining import why_stays
from provisor.policy.disruption.fleet import Fleet
from provisor.policy.disruption.guards import Guards
from provisor.policy.disruption.repacking import Repack, repack
from provisor.policy.disruption.successors import follow_evictions

__all__ = ["Repack", "disrupt", "follow_evictions", "repack", "why_stays"]


def disrupt(cycle: Cycle) -> None:
    if not cycle.machines:
        return
    forced.heed_notices(cycle)
    forced.replace_dead_nodes(cycle)
    activity.track(cycle)
    guards = Guards(cycle)
    moves.advance(Fleet(cycle), guards)
    survey.survey(cycle, guards)
