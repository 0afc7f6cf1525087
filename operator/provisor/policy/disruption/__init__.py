"""Give machines back: when the cloud takes them, when they are dead, and when they no longer pay."""

from provisor.policy.cycle import Cycle
from provisor.policy.disruption import forced


def disrupt(cycle: Cycle) -> None:
    forced.heed_notices(cycle)
    forced.replace_dead_nodes(cycle)
