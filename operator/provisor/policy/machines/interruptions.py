"""Count each spot pool's interruptions, and the hours that our machines have run in it."""

from collections import defaultdict
from math import log

from msgspec.structs import replace

from provisor.model.machines import Machine
from provisor.model.spot import Interruptions, is_spot
from provisor.policy.state import Changes, Cluster

_HALF_LIFE_SECONDS = 12 * 3600.0
_STEP_SECONDS = 900.0  # between updates, each of which is a write and changes prices
_IDLE_STEP_SECONDS = 4 * 3600.0  # while nothing happens, so that no purchase asks for a rate
_FORGOTTEN = 0.05
_MOST_POOLS = 200  # since a status has a size limit


def count(cluster: Cluster, changes: Changes) -> None:
    warned = {each.instance_id for each in cluster.snapshot.cloud.notices if each.kind == "SpotInterruption"}
    for name, owner in cluster.provisioners.items():
        if not (warned or owner.status.interruptions):
            continue
        pools = defaultdict(list)
        for machine in cluster.machines_of(name):
            if machine.status.launched and is_spot(machine.status.launched):
                pools[machine.status.launched.place[:2]].append(machine)
        records = {(each.instance_type, each.zone): each for each in owner.status.interruptions}
        # All are brought up to date together, so that one write serves them.
        due = cluster.now >= min((each.at for each in records.values()), default=0) + _STEP_SECONDS
        for pool in records.keys() | pools.keys():
            record = records.get(pool) or Interruptions(*pool, 0.0, 0.0, 0.0)
            here = {machine.status.instance_id for machine in pools[pool]}
            if (new := warned & here - set(record.instances)) or (due and pool in records):
                record = _aged(record, pools[pool], cluster.now)
                counted = tuple(sorted(new | here.intersection(record.instances)))
                records[pool] = replace(record, count=record.count + len(new), instances=counted)
        kept = sorted((each for each in records.values() if each.count >= _FORGOTTEN), key=_most_first)
        changes.edit_provisioner_status(name, interruptions=tuple(kept[:_MOST_POOLS]))
        if kept:
            changes.wake_by(min(each.at for each in kept) + _IDLE_STEP_SECONDS)


def _most_first(record: Interruptions) -> tuple[float, str, str]:
    return -record.count, record.instance_type, record.zone


def _aged(record: Interruptions, machines: list[Machine], now: float) -> Interruptions:
    def faded(since: float) -> float:
        return float(0.5 ** (max(0.0, now - since) / _HALF_LIFE_SECONDS))

    starts = (max(record.at, machine.status.launched_at or now) for machine in machines)
    hours = sum(1 - faded(start) for start in starts) * _HALF_LIFE_SECONDS / log(2) / 3600
    return replace(
        record,
        count=round(record.count * faded(record.at), 4),
        machine_hours=round(record.machine_hours * faded(record.at) + hours, 3),
        at=float(int(now)),
    )
