"""One decision, from a snapshot to actions."""

from provisor.model.snapshot import Decision, Snapshot
from provisor.policy import gangs, holds, lifecycle, provisioning, steering, supply
from provisor.policy.cycle import Cycle
from provisor.policy.disruption import disrupt, follow_evictions
from provisor.policy.sweep import sweep


def decide(snapshot: Snapshot) -> Decision:
    """Say what to do next. The same snapshot always gives the same decision."""
    cycle = Cycle(snapshot)
    holds.hold_planned_pods(cycle)
    if not snapshot.dry_run:
        lifecycle.advance(cycle)
        sweep(cycle)
        follow_evictions(cycle)
    grouped = gangs.admit(cycle)
    plan = provisioning.provision(cycle, grouped)
    gangs.advance(cycle, grouped)
    if not snapshot.dry_run:
        disrupt(cycle)
        steering.steer(cycle)
        used = supply.usage(cycle)
        for name in cycle.provisioners:
            cycle.edit_provisioner_status(name, usage=used[name])
    return cycle.finish(plan)
