"""Time the solver, and describe the plans that it makes."""

import cProfile
import statistics
import time
import tracemalloc
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from provisor.model.plan import Problem
from provisor.solver import lower_bound, solve

FLOOR = 100  # pods a second
FLOOR_APPLIES_ABOVE = 100  # pods; fewer are dominated by the catalog


class Occupancy(Struct, frozen=True):
    min: int = 0
    max: int = 0
    mean: float = 0.0
    deviation: float = 0.0


class Result(Struct, frozen=True, rename="camel"):
    mix: str
    pods: int
    placed: int
    solve_seconds: float
    pods_per_second: float
    machines: int
    pods_per_machine: Occupancy
    cost_per_hour: float
    lower_bound_per_hour: float
    gap: float  # how far the cost is above the bound, as a share of the bound

    @property
    def too_slow(self) -> bool:
        return self.pods > FLOOR_APPLIES_ABOVE and self.pods_per_second < FLOOR


def measure(mix: str, build: Callable[[], Problem], runs: int) -> Result:
    """The median of some solves, each of a problem that the solver has not seen."""
    durations = []
    for _ in range(runs):
        problem = build()
        started = time.perf_counter()
        plan = solve(problem)
        durations.append(time.perf_counter() - started)
    seconds, bound = statistics.median(durations), lower_bound(problem, plan)
    return Result(
        mix,
        len(problem.pods),
        len(plan.placements),
        seconds,
        len(problem.pods) / seconds,
        len(plan.machines),
        occupancy(list(Counter(placement.node for placement in plan.placements).values())),
        plan.cost,
        bound,
        max(0.0, plan.cost / bound - 1) if bound else 0.0,
    )


def occupancy(counts: list[int]) -> Occupancy:
    if not counts:
        return Occupancy()
    return Occupancy(min(counts), max(counts), statistics.fmean(counts), statistics.pstdev(counts))


def profile(builders: Iterable[Callable[[], Problem]], folder: Path) -> tuple[Path, Path]:
    """Solve everything again under each profiler, which would distort the timed runs and each other."""
    cpu, heap = folder / "solve.cpuprofile", folder / "solve.heapprofile"
    profiler, highest = cProfile.Profile(), -1
    for build in builders:
        profiler.runcall(solve, build())
        problem = build()
        tracemalloc.start()
        try:
            plan = solve(problem)
            snapshot, (_, peak) = tracemalloc.take_snapshot(), tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        if peak > highest:
            highest = peak
            title = f"{len(problem.pods)} pods, {len(plan.machines)} machines: peak {peak / 2**20:.1f} MiB"
            lines = map(str, snapshot.statistics("lineno"))
            heap.write_text("\n".join([title, "Still held when the solve returned:", *lines, ""]), "utf-8")
    profiler.dump_stats(cpu)
    return cpu, heap
