"""What a replay found. The names are those of `provisor simulate -o json`."""

from collections.abc import Sequence

import numpy as np

from provisor.model.values import Value


class Waits(Value, frozen=True, rename="camel"):
    """Seconds from a pod's arrival until it had a node, over the pods that got one."""

    mean: float = 0.0
    p50: float = 0.0
    p95: float = 0.0
    max: float = 0.0

    @staticmethod
    def of(seconds: Sequence[float]) -> "Waits":
        if not seconds:
            return Waits()
        figures = (np.mean(seconds), *np.percentile(seconds, [50, 95, 100]))
        return Waits(*(round(float(each), 1) for each in figures))


class Outcome(Value, frozen=True, rename="camel"):
    bill: float
    machine_starts: int
    evictions: int
    wait_seconds: Waits
    never_placed: int  # pods that were deleted before they had a node
    pod_hours_waiting: float  # of all pods, with those that follow an evicted one
    seconds_down: float = 0.0  # in which a workload that had been up had no Ready replica, over all of them
    interruptions: int = 0  # spot machines that the cloud took back


class Period(Value, frozen=True, rename="camel"):
    """Costs are means over the period. The pods and the bound are those of its middle."""

    start_seconds: float
    end_seconds: float
    pods: int
    cost_per_hour: float
    baseline_cost_per_hour: float
    lower_bound_per_hour: float


class QueueOutcome(Value, frozen=True, rename="camel"):
    name: str
    groups: int
    never_ran: int
    wait_seconds: Waits  # of each group that ran: all the time that it was wanted and did not run
    share: float  # of the GPU-hours that all queues used
    gpu_hours_used: float  # with those that were lost
    gpu_hours_idle: float  # on the machines that were bought for its groups
    gpu_hours_lost: float  # that its groups had run for when they were preempted
    preemptions: int


class Run(Value, frozen=True, rename="camel"):
    workload: str
    pods: int
    hours: float
    provisor: Outcome
    baseline: Outcome
    lower_bound: float  # the periods' bounds, added up over time
    lower_bound_sampled: bool  # pods came or went within a period, so that sum is an estimate
    periods: tuple[Period, ...]
    notices: tuple[str, ...] = ()
    prepaid: float = 0.0  # the commitments of savings plans, which are part of both bills and of the bound
    queues: tuple[QueueOutcome, ...] = ()
    gpu_hours_paid: float = 0.0
    gpu_hours_idle: float = 0.0
    currency: str = "USD"
    decisions: int = 0
