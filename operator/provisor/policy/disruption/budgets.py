"""How many of a Provisioner's nodes may be draining, by its budgets, windows and pause switch."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from provisor.model.disruption import Cause, Schedule, Step
from provisor.model.machines import Machine
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Reason
from provisor.model.values import Value
from provisor.policy.disruption.fleet import Fleet

WakeBy = Callable[[float], None]


class Allowance(Value, frozen=True):
    ceiling: int  # the nodes that may be out of service at once
    lost: int  # those that are being deleted or are NotReady
    draining: int  # those that a move is draining
    reason: Reason  # why a node waits when there is no room

    @property
    def free(self) -> int:
        return max(0, self.ceiling - self.lost - self.draining)


def allowance(fleet: Fleet, provisioner: Provisioner, cause: Cause, wake_by: WakeBy) -> Allowance:
    cycle = fleet.cycle
    machines = (cycle.machines[each.name] for each in fleet.machines[provisioner.name])
    serving = [
        each for each in machines if each.status.reserved_at is not None or each.status.ready_at is not None
    ]
    lost = [each for each in serving if _is_lost(fleet, each)]
    draining = sum(map(_is_draining, serving)) - sum(map(_is_draining, lost))
    ceiling, reason = _ceiling(fleet, provisioner, cause, len(serving), wake_by)
    return Allowance(ceiling, len(lost), draining, reason)


def _is_lost(fleet: Fleet, machine: Machine) -> bool:
    node = fleet.cycle.node_of(machine)
    return machine.deleted is not None or node is None or not node.ready


def _is_draining(machine: Machine) -> bool:
    return machine.status.disruption is not None and machine.status.disruption.step == Step.DRAINING


def _ceiling(
    fleet: Fleet, provisioner: Provisioner, cause: Cause, size: int, wake_by: WakeBy
) -> tuple[int, Reason]:
    cycle, policy, owner = fleet.cycle, provisioner.disruption, f"Provisioner {provisioner.name}"
    if cycle.settings.paused or policy.paused:
        return 0, Reason("Paused", "disruption is paused" + ("" if cycle.settings.paused else f" on {owner}"))
    if provisioner.problem:
        return 0, Reason("ProvisionerNotReady", f"{owner} is not Ready: {provisioner.problem}")
    if cycle.cannot_read("Machine"):
        return 0, Reason("Unreadable", "a Machine cannot be read, so no budget can be shown to hold")
    windows = [each.schedule for each in policy.windows if cause in each.causes or not each.causes]
    if windows and not sum(is_active(each, cycle.now, wake_by) for each in windows):
        opens = ", ".join(f'"{each.cron}" {each.time_zone}' for each in windows)
        return 0, Reason("OutsideWindow", f"{owner} removes {cause} nodes only in its windows ({opens})")
    caps = [
        (math.ceil(round(each.nodes.of(size), 6)), str(each.nodes))
        for each in policy.budgets
        if (cause in each.causes or not each.causes)
        and (each.schedule is None or is_active(each.schedule, cycle.now, wake_by))
    ]
    ceiling, written = min(caps, default=(size, "100%"))
    state = "is used up by nodes that are draining or NotReady" if ceiling else f"lets no {cause} node go now"
    code = "AwaitingBudget" if ceiling else "DisruptionBudget"
    return ceiling, Reason(code, f"the budget of {owner} (nodes: {written}) {state}")


def is_active(schedule: Schedule, now: float, wake_by: WakeBy) -> bool:
    begins = _next_time(schedule.cron, schedule.time_zone, math.floor((now - schedule.duration) / 60) * 60)
    if begins < math.inf:
        wake_by(begins + schedule.duration if begins <= now else begins)
    return begins <= now


@lru_cache(maxsize=256)
def _next_time(cron: str, time_zone: str, after: int) -> float:
    hit = next(CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(time_zone))), None)
    return hit.timestamp() if hit else math.inf
