"""A workload over time: read from a CSV file, or made up."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from provisor.api.files.csv_files import Row, read_table
from provisor.model.devices import OF_A_CLASS
from provisor.model.errors import InvalidInput
from provisor.model.groups import DEFAULT_QUEUE
from provisor.model.labels import Toleration
from provisor.model.pods import PodSpec
from provisor.model.resources import CPU, MEMORY, PODS, Resources
from provisor.model.values import Value

GPU = "nvidia.com/gpu"
DAY = 86_400.0
MOST_PODS, MOST_DAYS = 200_000, 1_000
_MOST_REQUEST, _LATEST = 1e9, 1e11
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum"}
_UNMODELLED = {
    "gpu_milli": "a pod that shares a GPU takes a whole one",
    "gpu_spec": "any model of GPU will do",
}


class Stay(Value, frozen=True):
    """A pod that is wanted from `start` until `end`, in seconds. If it is evicted, another follows it."""

    spec: PodSpec
    start: float
    end: float
    workload: str | int = ""  # stays that share it, and their spec, are replicas of one Deployment
    group: str = ""  # the Job that it belongs to. Its times are then those that it would have with no wait


class Job(Value, frozen=True):
    """A gang that is wanted from `start` until it has run for `duration` in one go, or until `end`."""

    name: str
    queue: str
    parts: tuple[tuple[PodSpec, int], ...]  # each kind of pod, and how many
    minimum: int
    start: float
    duration: float = math.inf
    end: float = math.inf


class Trace(Value, frozen=True):
    name: str
    stays: tuple[Stay, ...]  # by start; the first is at 0
    notices: tuple[str, ...] = ()
    jobs: tuple[Job, ...] = ()

    @property
    def seconds(self) -> float:
        return max(each.end for each in self.stays)


@cache
def _spec(cpu_milli: int, memory_mib: float, gpus: int = 0, device_class: str = "") -> PodSpec:
    device = OF_A_CLASS + device_class if device_class else GPU
    requests = Resources.of({CPU: cpu_milli, MEMORY: math.ceil(memory_mib * 2**20), device: gpus, PODS: 1})
    return PodSpec(requests, tolerations=(Toleration(GPU, "Exists"),) if gpus else ())


def read_trace(path: Path) -> Trace:
    table = read_table(path, required=("cpu_milli", "memory_mib", "creation_time"))
    stays: list[Stay] = []
    gangs: dict[str, list[tuple[Row, Stay, int]]] = defaultdict(list)
    totals = [row for row in table if _is_total(row)]
    for row in (each for each in table if not _is_total(each)):
        copies = _amount(row, "replicas", 1, whole=True)
        if len(stays) + copies > MOST_PODS:
            raise InvalidInput(
                file=str(path), cause=f"it has over {MOST_PODS:,} pods", fix="replay a part of it"
            )
        stay = _stay(row, len(stays))
        stays += [stay] * int(copies)
        if stay.group and copies:
            gangs[stay.group].append((row, stay, int(copies)))
    if not stays:
        raise InvalidInput(file=str(path), cause="it has no pods", fix="add a line for each below the header")
    first = min(each.start for each in stays)
    # A pod that is never deleted stays to the end, which must be late enough for the last to start.
    last = max(each.start + 3600 if each.end == math.inf else each.end for each in stays)
    if not 0 < last - first <= MOST_DAYS * DAY:
        cause = f"it spans {(last - first) / DAY:,.0f} days"
        fix = f"give times in seconds, over more than 0 and at most {MOST_DAYS:,} days"
        raise InvalidInput(file=str(path), cause=cause, fix=fix)
    shifted = (replace(each, start=each.start - first, end=min(each.end, last) - first) for each in stays)
    notices = tuple(
        f"The column {column} is not modelled: {effect}."
        for column, effect in _UNMODELLED.items()
        if any(row.text(column) for row in table)
    )
    notices += tuple(f"Line {row.line} is taken for a sum of the others, and left out." for row in totals[:3])
    jobs = tuple(_job(name, rows, first, last) for name, rows in gangs.items())
    return Trace(path.name, tuple(sorted(shifted, key=lambda each: each.start)), notices, jobs)


def _job(name: str, rows: Sequence[tuple[Row, Stay, int]], first: float, last: float) -> Job:
    """The lines of one group. The first speaks for all, and the others may leave the rest blank."""
    head, stay, _ = rows[0]
    for row, _, _ in rows[1:]:
        for column in ("queue", "min_member", "creation_time", "deletion_time", "duration"):
            read = Row.text if column == "queue" else Row.number
            if row.text(column) and read(row, column) != read(head, column):
                cause = f"it differs from line {head.line}, which is of the same group"
                raise row.error(column, cause, "make them equal, or give this line another group")
    count = sum(copies for _, _, copies in rows)
    minimum = _amount(head, "min_member", count, most=count, whole=True)
    duration = _amount(head, "duration", math.inf, most=_LATEST)
    end = _amount(head, "deletion_time", last if duration == math.inf else math.inf, most=_LATEST)
    parts = tuple((each.spec, copies) for _, each, copies in rows)
    queue = head.text("queue") or DEFAULT_QUEUE
    return Job(name, queue, parts, max(1, int(minimum)), stay.start - first, duration, end - first)


def _is_total(row: Row) -> bool:
    return row.cells[0].lower().rstrip(":") in _TOTALS


def _stay(row: Row, number: int) -> Stay:
    start = _amount(row, "creation_time", most=_LATEST)
    end = _amount(row, "deletion_time", math.inf, most=_LATEST)
    if end < start:
        raise row.error(
            "deletion_time", "it is before creation_time", "correct it, or leave it blank for never"
        )
    gpus = _amount(row, "num_gpu", 0, whole=True)
    spec = _spec(
        math.ceil(_amount(row, "cpu_milli")), _amount(row, "memory_mib"), int(gpus), row.text("device_class")
    )
    end = min(end, start + _amount(row, "duration", math.inf, most=_LATEST))
    # A queue admits only groups, so a line that names one is a gang by itself.
    group = row.text("group") or (f"line {row.line}" if row.text("queue") else "")
    if group and row.text("workload"):
        raise row.error(
            "workload", "a gang's pods are no replicas", "leave it blank, or else group and queue"
        )
    return Stay(spec, start, end, row.text("workload") or number, group)


def _amount(
    row: Row, column: str, default: float | None = None, *, most: float = _MOST_REQUEST, whole: bool = False
) -> float:
    number = row.number(column)
    if number is None:
        if default is None:
            raise row.error(column, "it has no number", "write one, or remove the line")
        return default
    if not 0 <= number <= most or (whole and number % 1):
        fix = f"write a {'whole ' * whole}number from 0 to {most:,.0f}"
        raise row.error(column, f"{row.text(column)[:40]} is not possible", fix)
    return number


# Millicores, MiB, replicas at the peak, the share of them at night, and the hour of the peak.
_SERVICES = (
    (500, 1024, 60, 0.2, 14),
    (1000, 2048, 36, 0.2, 15),
    (250, 512, 48, 0.3, 13),
    (2000, 4096, 14, 0.3, 11),
    (1000, 8192, 12, 0.5, 16),
    (4000, 8192, 8, 0.1, 20),
    (2000, 16384, 4, 1.0, 12),
)
_JOBS = ((2000, 4096), (4000, 16384), (8000, 16384))
_STEP = 900.0


def daily_cycle(days: float = 1.0, seed: int = 1) -> Trace:
    """Services whose replicas follow the time of day, and a batch job every two hours or so."""
    draw, end = random.Random(seed), days * DAY
    stays = []
    for number, (cpu, memory, peak, night, hour) in enumerate(_SERVICES):
        spec, name = _spec(cpu, memory), f"service-{number}"
        started: list[float] = []
        for step in range(math.ceil(end / _STEP)):
            now = step * _STEP
            daylight = (1 + math.cos(2 * math.pi * (now / DAY - hour / 24))) / 2
            wanted = round(peak * (night + (1 - night) * daylight * draw.uniform(0.95, 1.05)))
            started += [now] * (wanted - len(started))
            while len(started) > wanted:
                stays.append(Stay(spec, started.pop(draw.randrange(len(started))), now, name))
        stays += [Stay(spec, start, end, name) for start in started]
    start = 0.0
    while (start := start + round(draw.expovariate(1 / 7200))) < end:
        spec, length = _spec(*draw.choice(_JOBS)), draw.uniform(600, 5400)
        ends = (start + round(length * draw.uniform(0.7, 1.3)) for _ in range(draw.randint(2, 10)))
        stays += [Stay(spec, start, min(end, each)) for each in ends]
    return Trace("the built-in daily cycle", tuple(sorted(stays, key=lambda each: each.start)))
