"""When a pod last came to each of our nodes, or left it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from provisor.model.machines import Machine, Phase
from provisor.model.memo import Activity
from provisor.model.pods import Pod
from provisor.model.resources import CPU, MEMORY, Resources, is_extended
from provisor.model.values import FrozenMap, digest
from provisor.policy.state import Changes, Cluster
from provisor.policy.state.pod_index import NO_PODS, Pods

_LITTLE = 0.1  # of a node


def track(cluster: Cluster, changes: Changes) -> FrozenMap[Activity]:
    """The activity of each Ready Machine, by name."""
    known, found = cluster.snapshot.memo.activity, {}
    if cluster.kept(_is_up_to_date, cluster.bound, known):
        return known
    for name, machine in cluster.machines.items():
        status = machine.status
        if status.phase != Phase.READY or machine.deleted is not None:
            continue
        bound, before = cluster.pods_on(status.node), known.get(name)
        pods, uids = bound.workers, bound.worker_uids
        same = before is not None and (before.pods is uids or before.pods == uids)
        if before and same and status.pods_digest and pods and pods[0].group:
            found[name] = before
            continue
        recorded = _recorded(machine)
        if before and same:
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


def _is_up_to_date(cluster: Cluster, bound: Mapping[str, Pods], known: Mapping[str, Activity]) -> bool:
    """Whether every Ready Machine has the pods that it had, and its status has no need to say more."""
    ready = [
        each
        for each in cluster.machines.values()
        if each.status.phase == Phase.READY and each.deleted is None
    ]
    for machine in ready:
        status, before = machine.status, known.get(machine.name)
        uids = bound.get(status.node, NO_PODS).worker_uids
        if before is None or not (before.pods is uids or before.pods == uids):
            return False
        if before.digest != status.pods_digest and before.since > _recorded(machine):
            return False
    return len(ready) == len(known)


def _recorded(machine: Machine) -> float:
    return max(machine.status.pods_changed_at or 0.0, machine.status.ready_at or machine.created)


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
