"""The brake on every loop: note what was bought or evicted in vain, and make the next try wait.

A setback is stored on its Machine first, in one write with whatever showed it. Each decision counts the
setbacks into the Provisioners' back-offs, each at most once, and a Machine stays until its own are stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import floor

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.backoff import Growth
from provisor.model.machines import Machine, Phase
from provisor.model.outcomes import Backoff, Setback, Tried
from provisor.model.plan import Plan
from provisor.model.pods import Pod
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code
from provisor.policy.state import Changes, Cluster, hosts, taints
from provisor.policy.state.backoffs import OTHERS, reason_of

LONGEST_PURCHASE_WAIT = 3600.0
_EVICTION_WAIT = Growth(600.0, 86_400.0, factor=4)
_FRESH_SECONDS = 3600.0  # how long a setback may still be counted
_REMEMBERED_SECONDS = 7200.0  # the least time that a back-off is kept after its wait
_PROOF_SECONDS = 300.0  # how long a pod must stay on its new node for the purchase to have helped
_NOTED_SECONDS = 900.0  # after its deletion, for which a Machine may still be found to have gone unused
_MISSING_SECONDS = 7 * 86_400.0  # how long a workload counts as short of a pod that was never replaced
_OUR_TAINTS = (keys.RESERVED, keys.DISRUPTED, taints.CORDON_TAINT.key)
_MOST_BACKOFFS = 256  # on one Provisioner, since a status has a size limit
# These Machines went for a cause that says nothing of what they were bought for.
_BLAMELESS = (Code.NOT_NEEDED, Code.PROVISIONER_DELETED)

_Key = tuple[Tried, str]


def note_unused(cluster: Cluster, changes: Changes) -> None:
    """Note a setback on each deleted Machine that was paid for, and left its pods as it found them."""
    waiting: dict[str, Pod] | None = None
    for machine in cluster.snapshot.machines:
        status = machine.status
        if (
            machine.deleted is None
            or not status.instance_id
            or status.setbacks
            or not is_idle(cluster, machine)
        ):
            continue
        if cluster.now > machine.deleted + _NOTED_SECONDS or (
            status.reason and status.reason.code in _BLAMELESS
        ):
            continue
        why = f"Machine {machine.name} went unused ({status.reason or 'deleted'})"
        pods = [pod for entry in machine.pods if (pod := cluster.pods.get(entry.uid))]
        changes.note_setbacks(
            machine.name, [pod for pod in pods if _still_needs_room(cluster, machine, pod)], why
        )
        # Its planned pods may be gone, as after a preemption, and their like wait in their place.
        if waiting is None:
            waiting = {
                cluster.shape_of(pod): pod for pod in cluster.unbound if pod.unschedulable or pod.gates
            }
        alike = [waiting[shape] for shape in machine.workloads if shape in waiting]
        if status.ready_at is not None:
            alike = [pod for pod in alike if _cannot_hold(cluster, machine, pod)]
        changes.note_setbacks(machine.name, alike, why)


def _cannot_hold(cluster: Cluster, machine: Machine, pod: Pod) -> bool:
    """Whether a Machine's Node is too small for a pod, or rules it out by labels or others' taints."""
    if (node := cluster.node_of(machine)) is None or not node.ready:
        return False
    theirs = (taint for taint in node.taints if taint.key not in _OUR_TAINTS)
    room = hosts.free_room(cluster, node, hosts.absent_daemons(cluster, node))
    return bool(pod.spec.requests.beyond(room)) or not pod.spec.admits(node.labels, theirs, node.name)


def _still_needs_room(cluster: Cluster, machine: Machine, pod: Pod) -> bool:
    if not pod.node:
        return pod.waiting
    source = cluster.machine_of(pod.node)
    if source is None or source.name == machine.name or pod.deleted is not None or pod.finished:
        return False
    return source.deleted is not None or source.name in machine.replaces


def is_idle(cluster: Cluster, machine: Machine) -> bool:
    """Whether a Machine runs nothing but daemon and static pods."""
    return all(pod.tied_to_node for pod in cluster.pods_on(machine.status.node))


def note_repeats(cluster: Cluster, changes: Changes, plan: Plan) -> None:
    """Note a setback on each open Machine that stands idle while a plan buys for its workload again."""
    opened = (each for each in cluster.snapshot.machines if each.status.phase == Phase.READY)
    idle = (
        [machine for machine in opened if machine.workloads and is_idle(cluster, machine)]
        if plan.machines
        else []
    )
    if not idle:
        return
    new, used = {machine.name for machine in plan.machines}, {placed.node for placed in plan.placements}
    bought_for = {placed.pod.uid: placed.pod for placed in plan.placements if placed.node in new}
    shapes = {cluster.shape_of(pod): pod for pod in bought_for.values()}
    for machine in (machine for machine in idle if machine.status.node not in used):
        # A like pod may need another node for its spread or affinity, which is no fault of this one.
        again = [bought_for[entry.uid] for entry in machine.pods if entry.uid in bought_for]
        alike = (shapes[shape] for shape in machine.workloads if shape in shapes)
        again += (pod for pod in alike if _cannot_hold(cluster, machine, pod))
        changes.note_setbacks(
            machine.name, again, f"Machine {machine.name} was bought for it, and cannot take it"
        )


def count(cluster: Cluster, changes: Changes) -> None:
    """Bring the back-offs up to date: count new setbacks, and let success and time wear the counts away."""
    setbacks = sorted(_fresh_setbacks(cluster), key=lambda pair: (pair[1].at, pair[0].name))
    if not setbacks and not any(owner.status.backoffs for owner in cluster.provisioners.values()):
        return
    records: dict[str, dict[_Key, Backoff]] = defaultdict(dict)
    homes: dict[_Key, str] = {}
    for name, owner in sorted(cluster.provisioners.items()):
        for record in owner.status.backoffs:
            if cluster.now < _forgotten_at(cluster, record):
                records[name][record.tried, record.workload] = record
                homes[record.tried, record.workload] = name
    for machine, setback in setbacks:
        key = setback.tried, setback.workload
        home = homes.get(key, machine.provisioner)
        if key not in homes and len(records[home]) >= _MOST_BACKOFFS:
            key = setback.tried, OTHERS
        if home in cluster.provisioners and not _has_counted(
            earlier := records[home].get(key), machine, setback
        ):
            records[home][key] = record = _with_failure(cluster, earlier, key, machine, setback)
            homes[key] = home
            if record.until > cluster.now:
                changes.notify(cluster.provisioners[home], reason_of(record), warning=True)
    for key, machine in _successes(cluster, homes):
        record = records[homes[key]][key]
        if record.failures and machine.created >= floor(record.since):
            records[homes[key]][key] = _worn(record, cluster.now)
    for name in cluster.provisioners:
        changes.edit_provisioner_status(name, backoffs=tuple(records[name].values()))


def note_good_eviction(changes: Changes, workload: str) -> None:
    """Wear down a workload's record, since the successor of an evicted pod has a node."""
    now = changes.cluster.now
    for name, owner in changes.cluster.provisioners.items():
        records = tuple(
            _worn(each, now)
            if (each.tried, each.workload) == (Tried.EVICTION, workload) and each.until <= now
            else each
            for each in owner.status.backoffs
        )
        if records != owner.status.backoffs:
            changes.edit_provisioner_status(name, backoffs=records)


def are_stored(cluster: Cluster, machine: Machine) -> bool:
    """Whether all that a Machine has taught is stored on a Provisioner, so that the Machine may go."""
    setbacks = [each for each in cluster.machines[machine.name].status.setbacks if _is_fresh(cluster, each)]
    if not setbacks or machine.provisioner not in cluster.provisioners:
        return True
    stored = _by_key(cluster.snapshot.provisioners)
    return all(
        any(_has_counted(stored.get((each.tried, name)), machine, each) for name in (each.workload, OTHERS))
        for each in setbacks
    )


def _by_key(owners: Iterable[Provisioner]) -> dict[_Key, Backoff]:
    return {(record.tried, record.workload): record for owner in owners for record in owner.status.backoffs}


def _is_fresh(cluster: Cluster, setback: Setback) -> bool:
    return cluster.now < setback.at + _FRESH_SECONDS


def _fresh_setbacks(cluster: Cluster) -> Iterator[tuple[Machine, Setback]]:
    for machine in cluster.machines.values():
        yield from ((machine, each) for each in machine.status.setbacks if _is_fresh(cluster, each))


def _has_counted(record: Backoff | None, machine: Machine, setback: Setback) -> bool:
    """Whether a record covers a setback. What was tried together fails together, and that is one failure."""
    if record is None:
        return False
    if setback.tried is Tried.EVICTION:
        return setback.at <= record.until
    return machine.created < floor(record.since)  # A creation time is stored in whole seconds.


def _with_failure(
    cluster: Cluster, earlier: Backoff | None, key: _Key, machine: Machine, setback: Setback
) -> Backoff:
    failures, since = 1 + (earlier.failures if earlier else 0), max(setback.at, machine.created + 1)
    if setback.tried is Tried.EVICTION:
        wait = _EVICTION_WAIT.after(failures)
    else:
        # The first failure has usually taught the size or offering that works, so the next try is at once.
        growth = Growth(2 * cluster.timeouts.backoff, LONGEST_PURCHASE_WAIT, factor=4)
        wait = growth.after(failures - 1) if failures > 1 else 0
    return Backoff(
        *key, failures, since, since + wait if wait else setback.at, setback.reason, setback.replicas
    )


def _worn(record: Backoff, now: float) -> Backoff:
    return (
        replace(record, failures=record.failures // 2, since=now, until=now, replicas=0)
        if record.failures
        else record
    )


def _forgotten_at(cluster: Cluster, record: Backoff) -> float:
    """When a record is dropped: well after the next try could have failed."""
    if record.replicas and record.workload in cluster.short_workloads:
        return record.since + _MISSING_SECONDS
    starting = cluster.timeouts.registration + cluster.timeouts.initialization
    return record.until + max(_REMEMBERED_SECONDS, record.until - record.since) + starting


def _successes(cluster: Cluster, recorded: dict[_Key, str]) -> Iterator[tuple[_Key, Machine]]:
    """The young Machines on which a workload with a record has now run for a while."""
    for machine in cluster.snapshot.machines:
        ready_at = machine.status.ready_at
        if ready_at is not None and _PROOF_SECONDS <= cluster.now - ready_at < _REMEMBERED_SECONDS:
            tried = Tried.REPLACEMENT if machine.replaces else Tried.PURCHASE
            for workload in (each for each in machine.workloads if (tried, each) in recorded):
                if any(cluster.shape_of(pod) == workload for pod in cluster.pods_on(machine.status.node)):
                    yield (tried, workload), machine
