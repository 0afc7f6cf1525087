"""When a pod last came to each of our nodes, or left it."""

from collections.abc import Sequence

from msgspec.structs import replace

from provisor.model.machines import Phase
from provisor.model.memo import Activity
from provisor.model.pods import Pod
from provisor.model.resources import CPU, MEMORY, Resources, is_extended
from provisor.model.values import FrozenMap, digest
from provisor.policy.state import Changes, Cluster

_LITTLE = 0.1  # of a node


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
            if (pod.deleted is None or pod.group or pod.provisioning_request) and not pod.tied_to_node
        ]
        uids, before = frozenset([pod.uid for pod in pods]), known.get(name)
        if before and before.pods == uids and status.pods_digest and pods and pods[0].group:
            found[name] = before
            continue
        recorded = max(status.pods_changed_at or 0.0, status.ready_at or machine.created)
        if before and before.pods == uids:
            activity = before
        elif before or status.pods_digest not in ("", digest(*sorted(uids), size=5)):
            activity = Activity(uids, digest(*sorted(uids), size=5), cluster.now)
        else:
            arrived = min(cluster.now, max((pod.bound_at or 0.0 for pod in pods), default=0.0))
            activity = Activity(uids, digest(*sorted(uids), size=5), max(recorded, arrived))
        if activity is not before:
            activity = _with_load(activity, before, machine.status.allocatable, pods)
        found[name] = activity
        provisioner = cluster.provisioners.get(machine.provisioner)
        wait = provisioner.disruption.consolidate_after if provisioner else None
        if wait and activity.since > recorded and activity.digest != status.pods_digest:
            if status.pods_digest and any(pod.group for pod in pods):
                continue  # It stays whatever the record says.
            # The digest tells a restarted operator of a missed change, so a busy node needs few writes.
            seldom = recorded + max(wait / 4, min(wait, 60.0))
            if not (pods and status.pods_digest and changes.wait_until(seldom)):
                changes.edit_status(name, pods_changed_at=activity.since, pods_digest=activity.digest)
    return FrozenMap(found)


def _with_load(activity: Activity, before: Activity | None, room: Resources, pods: Sequence[Pod]) -> Activity:
    """A short job, or a replica that is swapped for its like, leaves a node as steady as it was."""
    asked = Resources.total(pod.spec.requests for pod in pods)
    load = tuple(
        asked[name] / size
        for name, size in sorted(room.items())
        if size and (name in (CPU, MEMORY) or is_extended(name))
    )
    if before and all(abs(now - then) <= _LITTLE for now, then in zip(load, before.load, strict=False)):
        return replace(activity, load=before.load, steady_since=before.steady_since)
    return replace(activity, load=load, steady_since=activity.since)
