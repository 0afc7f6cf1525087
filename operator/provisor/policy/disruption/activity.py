"""When a pod last came to each of our nodes, or left it."""

from provisor.model.machines import Phase
from provisor.model.memo import Activity
from provisor.model.values import FrozenMap, digest
from provisor.policy.state import Changes, Cluster


def track(cluster: Cluster, changes: Changes) -> FrozenMap[Activity]:
    """The activity of each Ready Machine, by name."""
    known, found = cluster.snapshot.memo.activity, {}
    for name, machine in cluster.machines.items():
        status = machine.status
        if status.phase != Phase.READY or machine.deleted is not None:
            continue
        # A gang's pod counts until it is gone, so that a gang that restarts finds its nodes still there.
        pods = [
            pod
            for pod in cluster.pods_on(status.node)
            if (pod.deleted is None or pod.group) and not pod.tied_to_node
        ]
        uids, before = frozenset([pod.uid for pod in pods]), known.get(name)
        recorded = max(status.pods_changed_at or 0.0, status.ready_at or machine.created)
        if before is None:
            arrived = min(cluster.now, max((pod.bound_at or 0.0 for pod in pods), default=0.0))
            found[name] = Activity(uids, digest(*sorted(uids), size=5), max(recorded, arrived))
        elif before.pods == uids:
            found[name] = before
        else:
            found[name] = Activity(uids, digest(*sorted(uids), size=5), cluster.now)
            provisioner = cluster.provisioners.get(machine.provisioner)
            wait = provisioner.disruption.consolidate_after if provisioner else None
            # The status only has to outlive a restart, so a busy node is not written to for every pod.
            if wait and (not pods or cluster.now - recorded > max(wait / 4, 60.0)):
                changes.edit_status(name, pods_changed_at=cluster.now)
    return FrozenMap(found)
