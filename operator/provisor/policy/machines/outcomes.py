"""The brake on every loop: count what was bought or evicted in vain, and make the next try wait.

A setback is stored on its Machine first, in one write with whatever showed it. Each decision counts the
setbacks into the Provisioners' back-offs, each at most once, and a Machine stays until its own are stored.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import floor

from msgspec.structs import replace

from provisor.model.backoff import Growth
from provisor.model.machines import Machine
from provisor.model.outcomes import Backoff, Setback, Tried
from provisor.model.provisioners import Provisioner
from provisor.policy.state import Changes, Cluster
from provisor.policy.state.backoffs import OTHERS, reason_of

LONGEST_PURCHASE_WAIT = 3600.0
_EVICTION_WAIT = Growth(600.0, 86_400.0, factor=4)
_FRESH_SECONDS = 3600.0  # how long a setback may still be counted
_REMEMBERED_SECONDS = 7200.0  # the least time that a back-off is kept after its wait
_PROOF_SECONDS = 300.0  # how long a pod must stay on its new node for the purchase to have helped
_MISSING_SECONDS = 7 * 86_400.0  # how long a workload counts as short of a pod that was never replaced
_MOST_BACKOFFS = 256  # on one Provisioner, since a status has a size limit

_Key = tuple[Tried, str]


def count(cluster: Cluster, changes: Changes) -> None:
    """Bring the back-offs up to date: count new setbacks, and let success and time wear the counts away."""
    setbacks = sorted(_fresh_setbacks(cluster), key=lambda pair: (pair[1].at, pair[0].name))
    if not setbacks and not any(owner.status.backoffs for owner in cluster.provisioners.values()):
        return
    records: dict[str, dict[_Key, Backoff]] = defaultdict(dict)
    keepers: dict[_Key, str] = {}  # the Provisioner that has each record
    for name, owner in sorted(cluster.provisioners.items()):
        for record in owner.status.backoffs:
            if cluster.now < _forgotten_at(cluster, record):
                records[name][record.tried, record.workload] = record
                keepers[record.tried, record.workload] = name
    for machine, setback in setbacks:
        key = setback.tried, setback.workload
        keeper = keepers.get(key, machine.provisioner)
        if key not in keepers and len(records[keeper]) >= _MOST_BACKOFFS:
            key = setback.tried, OTHERS
        if keeper in cluster.provisioners and not _has_counted(
            earlier := records[keeper].get(key), machine, setback
        ):
            records[keeper][key] = record = _with_failure(cluster, earlier, key, machine, setback)
            keepers[key] = keeper
            if record.until > cluster.now:
                changes.notify(cluster.provisioners[keeper], reason_of(record), warning=True)
    for key, machine in _successes(cluster, keepers):
        record = records[keepers[key]][key]
        if record.failures and machine.created >= floor(record.since):
            records[keepers[key]][key] = _worn(record, cluster.now)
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
    for machine in cluster.unsettled():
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
    """The young Machines on which a pod of a workload with a record has run for a while, or has succeeded."""
    for machine in cluster.snapshot.machines:
        status, tried = machine.status, Tried.REPLACEMENT if machine.replaces else Tried.PURCHASE
        shapes = {shape for shape in machine.workloads if (tried, shape) in recorded}
        if shapes and status.ready_at is not None and cluster.now < status.ready_at + _REMEMBERED_SECONDS:
            planned = (pod for entry in machine.pods if (pod := cluster.pods.get(entry.uid)))
            helped = [pod for pod in planned if pod.node == status.node and pod.phase == "Succeeded"]
            if (node := cluster.node_of(machine)) and node.ready:
                live = (pod for pod in cluster.pods_on(status.node) if pod.deleted is None)
                helped += (
                    pod for pod in live if cluster.now >= (pod.bound_at or status.ready_at) + _PROOF_SECONDS
                )
            yield from (
                ((tried, shape), machine)
                for shape in sorted(shapes.intersection(map(cluster.shape_of, helped)))
            )
