"""Replay a trace through `decide`, beside the baseline and the least that its pods could cost."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from provisor import solver
from provisor.api import cel
from provisor.cloud.provider import Pace
from provisor.model.billing import committed
from provisor.model.catalog import Catalog
from provisor.model.devices import DeviceObjects
from provisor.model.groups import DEFAULT_QUEUE, Queue
from provisor.model.offerings import launched_types
from provisor.model.plan import Problem
from provisor.model.pods import Daemon, Pod, PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.resources import UNLIMITED
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap, Value
from provisor.policy.claims import counted
from provisor.policy.disruption.spare_room import Floats
from provisor.policy.state import Cluster, hosts
from provisor.simulate.baseline import Baseline
from provisor.simulate.downtime import Downtime
from provisor.simulate.jobs import Jobs
from provisor.simulate.results import Outcome, Period, Run, Waits
from provisor.simulate.trace import Trace
from provisor.simulate.world import START, World

# Little fails in a replay, so the calls that would find out are rare.
_PACE = Pace(listing=900.0, notices=math.inf, catalog=math.inf, tidy=900.0, visibility=30.0)
_NOTICE_SECONDS = 10.0
_STUCK_SECONDS = 2 * 3600.0  # past the longest back-off: with no gang running for so long, none will
_MOST_OVERRUNS = 1_000


class Setup(Value, frozen=True):
    catalog: Catalog
    provisioners: tuple[Provisioner, ...]
    daemons: tuple[Daemon, ...] = ()
    settings: Settings = Settings()
    boot_seconds: float = 60.0
    interruption_rate: float = 0.0  # of each spot machine in an hour, beside its offering's. It is not told
    queues: tuple[Queue, ...] = ()
    devices: DeviceObjects = DeviceObjects()


class _Waiting:
    """Watches pods for the time that they spend without a node."""

    def __init__(self, world: World) -> None:
        self.first: list[float] = []  # for each arrival: how long until its workload had a pod more on a node
        self.seconds, self.missed = 0.0, 0
        self._world = world
        self._arrivals: dict[str, deque[float]] = defaultdict(deque)  # those still waiting, by workload
        world.objects.watchers.append(self._watch)

    def scale(self, template: Pod, replicas: int) -> None:
        more = replicas - self._world.objects.wanted.get((template.namespace, template.name), 0)
        arrivals = self._arrivals[template.name]
        arrivals.extend([self._world.now] * more)
        for _ in range(min(-more, len(arrivals))):
            arrivals.pop()  # A ReplicaSet deletes its pending pods first.
            self.missed += 1
        self._world.scale(template, replicas)

    def expect(self, template: Pod, count: int) -> None:
        """Note the arrival of a gang's pods."""
        self._arrivals[template.name].extend([self._world.now] * count)

    @property
    def unplaced(self) -> int:
        return sum(map(len, self._arrivals.values()))

    def _watch(self, before: Pod | None, after: Pod | None) -> None:
        if before and not before.node and not before.tied_to_node and (after is None or after.node):
            self.seconds += self._world.now - before.created
            if after and after.owner and (arrivals := self._arrivals[after.owner.name]):
                self.first.append(self._world.now - arrivals.popleft())


def replay(
    trace: Trace, setup: Setup, periods: int = 400, progress: Callable[[float], object] = lambda _: None
) -> Run:
    """`progress` is told the share that is done."""
    world = World(
        setup.catalog,
        setup.provisioners,
        setup.daemons,
        setup.devices,
        setup.queues or [Queue(name) for name in dict.fromkeys(job.queue for job in trace.jobs)],
        settings=setup.settings,
        boot_seconds=setup.boot_seconds,
        pace=replace(_PACE, notices=_NOTICE_SECONDS) if _interrupts(setup) else _PACE,
    )
    world.cloud.set_faults(interruptions_per_hour=setup.interruption_rate)
    world.set_faults(ready_seconds=0.0)  # The boot time runs until Ready, as the baseline's does.
    waiting = _Waiting(world)
    downtime = Downtime(world.objects)
    for moment, template, replicas in _scalings(trace):
        world.clock.at(START + moment, partial(waiting.scale, template, replicas))
    jobs = Jobs(world, trace.jobs, waiting.expect)
    (market, trace), plans = _market(setup, trace), setup.settings.savings_plans
    changes = np.unique([moment for each in trace.stays for moment in (each.start, each.end)])
    edges = _edges(changes, periods)
    baseline, bound = (
        Baseline(trace, market, setup.boot_seconds, setup.interruption_rate, plans),
        _Bound(trace, market, committed(plans)),
    )
    found = []
    for (start, end), (before, after) in zip(pairwise(edges), pairwise(baseline.bills(edges)), strict=True):
        billed, hours = world.bill, (end - start) / 3600
        world.run(START + end - world.now)
        pods, least = bound.at((start + end) / 2)
        costs = (world.bill - billed) / hours, (after - before) / hours, least
        found.append(Period(start, end, pods, *(round(each, 6) for each in costs)))
        progress(float(np.searchsorted(changes, end, side="right")) / len(changes))
    found += _overrun(world, jobs, edges[-1], committed(plans))
    queues, gpu_hours, idle_hours = jobs.close()
    outcome = Outcome(
        round(world.bill, 6),
        world.kubelets.started,
        len(world.tally.evicted),
        Waits.of(waiting.first),
        waiting.missed
        + waiting.unplaced
        + sum(stay.start == stay.end and not stay.group for stay in trace.stays),
        round(waiting.seconds / 3600, 2),
        round(downtime.seconds, 1),
        world.kubelets.interrupted,
    )
    return Run(
        trace.name,
        len(trace.stays),
        round(found[-1].end_seconds / 3600, 3),
        outcome,
        baseline.outcome(),
        round(
            sum(each.lower_bound_per_hour * (each.end_seconds - each.start_seconds) for each in found) / 3600,
            6,
        ),
        len(changes) > periods + 1,
        tuple(found),
        (*trace.notices, *_notices(trace, setup, market), *jobs.notices()),
        round(committed(plans) * (found[-1].end_seconds - edges[0]) / 3600, 6),
        queues,
        gpu_hours,
        idle_hours,
        decisions=world.tally.decisions,
    )


def _overrun(world: World, jobs: Jobs, start: float, prepaid: float) -> list[Period]:
    """Go on past the trace's end, for the gangs that have had to wait. The others have no more to pay."""
    billed, began = world.bill, world.now
    for _ in range(_MOST_OVERRUNS):
        if jobs.ends_at < world.now and jobs.may_start:
            world.run(_STUCK_SECONDS, until=lambda: jobs.ends_at >= world.now or not jobs.may_start)
        if jobs.ends_at < world.now:
            break
        world.run(jobs.ends_at - world.now)
    if (seconds := world.now - began) <= 0:
        return []
    return [
        Period(start, start + seconds, 0, round((world.bill - billed) * 3600 / seconds, 6), prepaid, prepaid)
    ]


def _interrupts(setup: Setup) -> bool:
    offerings = (offering for kind in setup.catalog.types for offering in kind.offerings)
    return bool(setup.interruption_rate) or any(each.interruption_rate for each in offerings)


def _scalings(trace: Trace) -> Iterator[tuple[float, Pod, int]]:
    """When each Deployment is scaled, with its template and its new count."""
    steps: dict[tuple[str | int, PodSpec], Counter[float]] = defaultdict(Counter)
    for index, stay in enumerate(trace.stays):
        if stay.group:
            continue
        own = steps[f" {index}" if stay.workload == "" else stay.workload, stay.spec]
        own[stay.start] += 1
        own[stay.end] -= 1
    for number, ((_, spec), own) in enumerate(steps.items()):
        template, replicas = Pod("default", f"workload-{number}", spec), 0
        for moment, step in sorted(own.items()):
            replicas += step
            yield moment, template, replicas


def _market(setup: Setup, trace: Trace) -> tuple[Problem, Trace]:
    """What can be bought, and the trace with its claims turned into counts of that."""
    catalogs = FrozenMap({each.name: setup.catalog for each in setup.provisioners})
    specs = list(dict.fromkeys(each.spec for each in trace.stays))
    empty = Snapshot(
        pods=_asking(Problem(()), specs).pods,
        provisioners=setup.provisioners,
        catalogs=catalogs,
        daemons=setup.daemons,
        settings=setup.settings,
    )
    empty = counted(empty, setup.devices, cel.evaluator(), claimed=False)
    if as_counted := {spec: pod.spec for spec, pod in zip(specs, empty.pods, strict=True) if pod.counted}:
        stays = (replace(each, spec=as_counted.get(each.spec, each.spec)) for each in trace.stays)
        trace = replace(trace, stays=tuple(stays))
    market = hosts.problem(Cluster(empty))
    # A reservation is counted at all times, and a bound must be low rather than tight.
    pools = (
        replace(each, types=launched_types(each.provisioner, empty.catalogs[each.provisioner.name]))
        for each in market.pools
    )
    return replace(market, pools=tuple(pools)), trace


def _edges(changes: Floats, periods: int) -> list[float]:
    """Every change if there are few. Otherwise half are even in time, and half follow the changes."""
    if len(changes) > periods + 1:
        half = max(1, periods // 2) + 1
        busy = changes[np.linspace(0, len(changes) - 1, half).astype(int)]
        changes = np.union1d(busy, np.linspace(0, changes[-1], half).round()[:-1])
    return [float(each) for each in changes]


class _Bound:
    def __init__(self, trace: Trace, market: Problem, prepaid: float) -> None:
        self._stays, self._market, self._prepaid = trace.stays, market, prepaid
        self._starts, self._ends = np.array([(each.start, each.end) for each in trace.stays]).T
        self._last: tuple[list[int], float] = [], 0.0

    def at(self, moment: float) -> tuple[int, float]:
        """How many pods are wanted, and the least that machines for them cost per hour."""
        wanted = np.flatnonzero((self._starts <= moment) & (moment < self._ends)).tolist()
        if wanted != self._last[0]:
            problem = _asking(self._market, [self._stays[each].spec for each in wanted])
            self._last = wanted, solver.bill_bound(problem, solver.solve(problem)) if wanted else 0.0
        return len(wanted), self._prepaid + self._last[1]


def _asking(market: Problem, specs: list[PodSpec]) -> Problem:
    pods = (Pod("default", str(index), spec, uid=str(index)) for index, spec in enumerate(specs))
    return replace(market, pods=tuple(pods))


def _notices(trace: Trace, setup: Setup, market: Problem) -> list[str]:
    notices = []
    if trace.jobs:
        notices.append(
            "The baseline and the bound know no gangs or queues, and take every job to start at once."
        )
    if not setup.queues and any(job.queue != DEFAULT_QUEUE for job in trace.jobs):
        notices.append(
            "No Queue was given, so each that the trace names has an equal share and no cap; see --file."
        )
    if {setup.settings.limits, *(each.limits for each in setup.provisioners)} != {UNLIMITED}:
        notices.append("The baseline ignores limits, so compare the waiting as well as the bills.")
    if any(each.remaining is not None for kind in setup.catalog.types for each in kind.offerings):
        notices.append("The baseline buys no offering that can run out, such as a reservation.")
    unlimited = replace(
        market, room=UNLIMITED, pools=tuple(replace(each, room=UNLIMITED) for each in market.pools)
    )
    unplaced = solver.solve(
        _asking(unlimited, list(dict.fromkeys(each.spec for each in trace.stays)))
    ).unplaced
    if unplaced:
        specs = {each.pod.spec for each in unplaced}
        count = sum(each.spec in specs for each in trace.stays)
        notices.append(f"Pods that no machine can hold: {count}. For example: {unplaced[0].reason}")
    return notices
