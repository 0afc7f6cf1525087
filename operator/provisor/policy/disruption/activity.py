"""When a pod last came to each of our nodes, or left it."""

from provisor.model.disruption import Activity
from provisor.model.machines import Phase
from provisor.model.values import FrozenMap
from provisor.policy.cycle import Cycle
from provisor.policy.disruption.fleet import remember


def track(cycle: Cycle) -> None:
    known, found = cycle.memo.activity, {}
    for name, machine in cycle.machines.items():
        status = machine.status
        if status.phase != Phase.READY or machine.deleted is not None:
            continue
        # A gang's pod counts until it is gone, so that a gang that restarts finds its nodes still there.
        pods = [
            pod
            for pod in cycle.pods_on(status.node)
            if (pod.deleted is None or pod.group) and not pod.tied_to_node
        ]
        digest, before = hash(frozenset([pod.uid for pod in pods])), known.get(name)
        recorded = max(status.pods_changed_at or 0.0, status.ready_at or machine.created)
        if before is None:
            arrived = min(cycle.now, max((pod.bound_at or 0.0 for pod in pods), default=0.0))
            found[name] = Activity(digest, max(recorded, arrived))
        elif before.pods == digest:
            found[name] = before
        else:
            found[name] = Activity(digest, cycle.now)
            provisioner = cycle.provisioners.get(machine.provisioner)
            wait = provisioner.disruption.consolidate_after if provisioner else None
            # The status only has to outlive a restart, so a busy node is not written to for every pod.
            if wait and (not pods or cycle.now - recorded > max(wait / 4, 60.0)):
                cycle.edit_status(name, pods_changed_at=cycle.now)
    if found != known:
        remember(cycle, activity=FrozenMap(found))
