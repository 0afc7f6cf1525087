"""Replay a trace through `decide`, beside the baseline and the least that its pods could cost."""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from provisor import solver
from provisor.cloud.provider import Pace
from provisor.model.catalog import Catalog
from provisor.model.plan import Problem
from provisor.model.pods import Daemon, Pod, PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.resources import UNLIMITED
from provisor.model.settings import Settings
from provisor.model.snapshot import Snapshot
from provisor.model.values import FrozenMap, Value
from provisor.policy.disruption.spare_room import Floats
from provisor.policy.state import Cluster, hosts
from provisor.simulate.baseline import Baseline
from provisor.simulate.results import Outcome, Period, Run, Waits
from provisor.simulate.trace import Trace
from provisor.simulate.world import START, World

# Nothing fails in a replay, so the calls that would find out are rare.
_PACE = Pace(listing=900.0, notices=math.inf, catalog=math.inf, tidy=900.0, visibility=30.0)


class Setup(Value, frozen=True):
    catalog: Catalog
    provisioners: tuple[Provisioner, ...]
    daemons: tuple[Daemon, ...] = ()
    settings: Settings = Settings()
    boot_seconds: float = 60.0


class _Waiting:
    """Watches pods for the time that they spend without a node."""

    def __init__(self, world: World) -> None:
        self.first: dict[str, float] = {}  # by workload: how long until it first had a node
        self.seconds = 0.0
        self._world = world
        world.objects.watchers.append(self._watch)

    def _watch(self, before: Pod | None, after: Pod | None) -> None:
        if before and not before.node and not before.tied_to_node and (after is None or after.node):
            self.seconds += self._world.now - before.created
            if after and after.owner:
                self.first.setdefault(after.owner.name, self._world.now - before.created)


def replay(
    trace: Trace, setup: Setup, periods: int = 400, progress: Callable[[float], object] = lambda _: None
) -> Run:
    """`progress` is told the share that is done."""
    world = World(
        setup.catalog,
        setup.provisioners,
        setup.daemons,
        settings=setup.settings,
        boot_seconds=setup.boot_seconds,
        pace=_PACE,
    )
    world.set_faults(ready_seconds=0.0)  # The boot time runs until Ready, as the baseline's does.
    waiting = _Waiting(world)
    for index, stay in enumerate(trace.stays):
        template = Pod("default", f"pod-{index}", stay.spec)
        world.clock.at(START + stay.start, partial(world.scale, template, 1))
        world.clock.at(START + stay.end, partial(world.scale, template, 0))
    market = _market(setup)
    changes = np.unique([moment for each in trace.stays for moment in (each.start, each.end)])
    edges = _edges(changes, periods)
    baseline, bound = Baseline(trace, market, setup.boot_seconds), _Bound(trace, market)
    found = []
    for (start, end), (before, after) in zip(pairwise(edges), pairwise(baseline.bills(edges)), strict=True):
        billed, hours = world.bill, (end - start) / 3600
        world.run(START + end - world.now)
        pods, least = bound.at((start + end) / 2)
        costs = (world.bill - billed) / hours, (after - before) / hours, least
        found.append(Period(start, end, pods, *(round(each, 6) for each in costs)))
        progress(float(np.searchsorted(changes, end, side="right")) / len(changes))
    outcome = Outcome(
        round(world.bill, 6),
        world.kubelets.started,
        len(world.tally.evicted),
        Waits.of(list(waiting.first.values())),
        len(trace.stays) - len(waiting.first),
        round(waiting.seconds / 3600, 2),
    )
    return Run(
        trace.name,
        len(trace.stays),
        round(trace.seconds / 3600, 3),
        outcome,
        baseline.outcome(),
        round(
            sum(each.lower_bound_per_hour * (each.end_seconds - each.start_seconds) for each in found) / 3600,
            6,
        ),
        len(changes) > periods + 1,
        tuple(found),
        (*trace.notices, *_notices(trace, setup, market)),
    )


def _market(setup: Setup) -> Problem:
    catalogs = FrozenMap({each.name: setup.catalog for each in setup.provisioners})
    empty = Snapshot(
        provisioners=setup.provisioners, catalogs=catalogs, daemons=setup.daemons, settings=setup.settings
    )
    return hosts.problem(Cluster(empty))


def _edges(changes: Floats, periods: int) -> list[float]:
    """Every change if there are few. Otherwise half are even in time, and half follow the changes."""
    if len(changes) > periods + 1:
        half = max(1, periods // 2) + 1
        busy = changes[np.linspace(0, len(changes) - 1, half).astype(int)]
        changes = np.union1d(busy, np.linspace(0, changes[-1], half).round()[:-1])
    return [float(each) for each in changes]


class _Bound:
    def __init__(self, trace: Trace, market: Problem) -> None:
        self._stays, self._market = trace.stays, market
        self._starts, self._ends = np.array([(each.start, each.end) for each in trace.stays]).T
        self._last: tuple[list[int], float] = [], 0.0

    def at(self, moment: float) -> tuple[int, float]:
        """How many pods are wanted, and the least that machines for them cost per hour."""
        wanted = np.flatnonzero((self._starts <= moment) & (moment < self._ends)).tolist()
        if wanted != self._last[0]:
            problem = _asking(self._market, [self._stays[each].spec for each in wanted])
            self._last = wanted, solver.lower_bound(problem, solver.solve(problem)) if wanted else 0.0
        return len(wanted), self._last[1]


def _asking(market: Problem, specs: list[PodSpec]) -> Problem:
    pods = (Pod("default", str(index), spec, uid=str(index)) for index, spec in enumerate(specs))
    return replace(market, pods=tuple(pods))


def _notices(trace: Trace, setup: Setup, market: Problem) -> list[str]:
    notices = []
    if {setup.settings.limits, *(each.limits for each in setup.provisioners)} != {UNLIMITED}:
        notices.append("The baseline ignores limits, so compare the waiting as well as the bills.")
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
