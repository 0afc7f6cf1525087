"""How many of a Provisioner's nodes may be draining, by its budgets, windows and pause switch."""

import math
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from provisor.model.disruption import Budget, Cause, Schedule, Step
from provisor.model.machines import Machine
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason
from provisor.model.values import Value
from provisor.policy.eviction import rates
from provisor.policy.state import Cluster


class Allowance(Value, frozen=True):
    ceiling: int  # the nodes that may be out of service at once
    lost: int  # those that are being deleted or are NotReady
    draining: int  # those that a move is draining
    reason: Reason  # why a node waits when there is no room
    changes_at: float  # when time alone may change it
    rate: float = math.inf  # the lowest evictionsPerHour in force
    evictions: float = math.inf  # how many of them are left

    @property
    def free(self) -> int:
        return max(0, self.ceiling - self.lost - self.draining)

    def rate_refusal(self, pods: int) -> Reason | None:
        """Why a node with this many pods must wait. One with more than the rate waits for all of it."""
        if not pods or self.evictions >= max(1, min(pods, self.rate)):
            return None
        message = f"its {pods} pods need more than the {self.evictions:g} evictions that are left of"
        code = Code.AWAITING_BUDGET if self.rate else Code.DISRUPTION_BUDGET
        return Reason(code, f"{message} evictionsPerHour: {self.rate:g}")


Allowances = dict[tuple[str, Cause], Allowance]  # by Provisioner


def allowance(cluster: Cluster, provisioner: Provisioner, cause: Cause) -> Allowance:
    own = (machine for machine in cluster.machines_of(provisioner.name) if not cluster.has_ended(machine))
    serving = [
        each for each in own if each.status.reserved_at is not None or each.status.ready_at is not None
    ]
    # Removing an empty node disrupts nobody, so it does not wait behind pods that are slow to end.
    counted = [each for each in serving if cause != Cause.EMPTY or not only_waits(cluster, each)]
    lost = [machine for machine in counted if _is_lost(cluster, machine)]
    draining = sum(map(_is_draining, counted)) - sum(map(_is_draining, lost))
    if stopped := _stopped(cluster, provisioner):
        return Allowance(0, len(lost), draining, stopped, math.inf)
    ceiling, reason, schedules = _ceiling(cluster.now, provisioner, cause, len(serving))
    times = [next_change(schedule, cluster.now) for schedule in schedules]
    rate = left = math.inf
    for budget in _in_force(cluster.now, provisioner, cause):
        if budget.evictions_per_hour is not None:
            recent = rates.recent(cluster, provisioner.name)
            spent = [each for each in recent if each.cause in budget.causes or not budget.causes]
            rate = min(rate, budget.evictions_per_hour)
            left = min(left, max(0, budget.evictions_per_hour - sum(each.pods for each in spent)))
            times += map(rates.expires_at, spent)
    return Allowance(ceiling, len(lost), draining, reason, min(times, default=math.inf), rate, left)


def only_waits(cluster: Cluster, machine: Machine) -> bool:
    """Whether a Machine is on its way out, and has nothing left to do but wait for its pods to end."""
    if machine.deleted is None and not _is_draining(machine):
        return False
    pods = [pod for pod in cluster.pods_on(machine.status.node) if not pod.tied_to_node]
    return bool(pods) and all(pod.deleted is not None for pod in pods)


def _in_force(now: float, provisioner: Provisioner, cause: Cause) -> list[Budget]:
    named = (each for each in provisioner.disruption.budgets if cause in each.causes or not each.causes)
    return [budget for budget in named if budget.schedule is None or is_active(budget.schedule, now)]


def _is_lost(cluster: Cluster, machine: Machine) -> bool:
    node = cluster.node_of(machine)
    return machine.deleted is not None or node is None or not node.ready


def _is_draining(machine: Machine) -> bool:
    return machine.status.disruption is not None and machine.status.disruption.step == Step.DRAINING


def _stopped(cluster: Cluster, provisioner: Provisioner) -> Reason | None:
    owner = f"Provisioner {provisioner.name}"
    if cluster.settings.paused or provisioner.disruption.paused:
        return Reason(
            Code.PAUSED, "disruption is paused" + ("" if cluster.settings.paused else f" on {owner}")
        )
    if provisioner.problem:
        return Reason(Code.PROVISIONER_NOT_READY, f"{owner} is not Ready: {provisioner.problem}")
    if cluster.cannot_read("Machine"):
        return Reason(Code.UNREADABLE, "a Machine cannot be read, so no budget can be shown to hold")
    return None


def _ceiling(
    now: float, provisioner: Provisioner, cause: Cause, size: int
) -> tuple[int, Reason, list[Schedule]]:
    """The lowest budget in force, what to say when it is used up, and the schedules that this rests on."""
    policy, owner = provisioner.disruption, f"Provisioner {provisioner.name}"
    windows = [window.schedule for window in policy.windows if cause in window.causes or not window.causes]
    if windows and not any(is_active(schedule, now) for schedule in windows):
        opens = ", ".join(f'"{schedule.cron}" {schedule.time_zone}' for schedule in windows)
        return (
            0,
            Reason(Code.OUTSIDE_WINDOW, f"{owner} removes {cause} nodes only in its windows ({opens})"),
            windows,
        )
    budgets = [budget for budget in policy.budgets if cause in budget.causes or not budget.causes]
    caps = [
        (math.ceil(round(budget.nodes.of(size), 6)), str(budget.nodes))
        for budget in _in_force(now, provisioner, cause)
        if budget.nodes is not None
    ]
    ceiling, written = min(caps, default=(size, "100%"))
    state = "is used up by nodes that are draining or NotReady" if ceiling else f"lets no {cause} node go now"
    code = Code.AWAITING_BUDGET if ceiling else Code.DISRUPTION_BUDGET
    schedules = [*windows, *(budget.schedule for budget in budgets if budget.schedule)]
    return ceiling, Reason(code, f"the budget of {owner} (nodes: {written}) {state}"), schedules


def is_active(schedule: Schedule, now: float) -> bool:
    return _begins(schedule, now) <= now


def next_change(schedule: Schedule, now: float) -> float:
    """When a schedule next opens or closes; infinity if it never does."""
    begins = _begins(schedule, now)
    return begins + schedule.duration if begins <= now else begins


def _begins(schedule: Schedule, now: float) -> float:
    return _next_time(schedule.cron, schedule.time_zone, math.floor((now - schedule.duration) / 60) * 60)


@lru_cache(maxsize=256)
def _next_time(cron: str, time_zone: str, after: int) -> float:
    hit = next(CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(time_zone))), None)
    return hit.timestamp() if hit else math.inf
