"""Count each Provisioner's evictions over the last hour, for the budgets that are rates."""

from collections import Counter

from provisor.model.disruption import Cause, Eviction, EvictionCount
from provisor.model.machines import Machine
from provisor.model.provisioners import Provisioner
from provisor.policy.state import Changes, Cluster, Nominations

HOUR = 3600.0
_MADE_WITHIN_SECONDS = 15.0  # of being stored, for which it is counted that much longer


def has_rate(provisioner: Provisioner) -> bool:
    return any(budget.evictions_per_hour is not None for budget in provisioner.disruption.budgets)


def expires_at(count: EvictionCount) -> float:
    return count.at + HOUR + _MADE_WITHIN_SECONDS


def recent(cluster: Cluster, name: str) -> tuple[EvictionCount, ...]:
    """What a Provisioner's status has counted, and what its Machines have stored since."""
    counted = Counter(
        {(each.at, each.cause): each.pods for each in cluster.provisioners[name].status.evictions}
    )
    stored = Counter[tuple[float, Cause]]()
    for machine in cluster.machines_of(name):
        if record := machine.status.disruption:
            stored.update((eviction.at, record.cause) for eviction in machine.status.evictions)
    counts = (EvictionCount(at, cause, pods) for (at, cause), pods in sorted((counted | stored).items()))
    return tuple(count for count in counts if cluster.now < expires_at(count))


def count(cluster: Cluster, _: Nominations, changes: Changes) -> None:
    for name, provisioner in cluster.provisioners.items():
        if has_rate(provisioner) or provisioner.status.evictions:
            changes.edit_provisioner_status(
                name, evictions=recent(cluster, name) if has_rate(provisioner) else ()
            )


def is_counted(cluster: Cluster, source: Machine, eviction: Eviction) -> bool:
    """Whether the count would outlast a crash, and the Machine, if the eviction were made now."""
    owner = next((each for each in cluster.snapshot.provisioners if each.name == source.provisioner), None)
    return not (owner and has_rate(owner)) or any(each.at == eviction.at for each in owner.status.evictions)
