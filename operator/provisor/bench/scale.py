"""How the solver and a replay bear size: the most pods that a cluster can have, and a day of decisions."""

import time
from functools import partial

from provisor import solver
from provisor.api.default_catalog import default_catalog
from provisor.bench import solving, workloads
from provisor.model.provisioners import Provisioner
from provisor.model.values import Value
from provisor.simulate.growth import peak_mib
from provisor.simulate.replay import Setup, replay
from provisor.simulate.trace import daily_cycle


class Solve(Value, frozen=True, rename="camel"):
    pods: int
    machines: int
    solve_seconds: float
    gap: float
    peak_mib: float


class Replay(Value, frozen=True, rename="camel"):
    pods: int
    decisions: int
    cpu_seconds: float
    milliseconds_per_decision: float


def solve_services(pods: int, seed: int, runs: int) -> Solve:
    solver.warm()
    result = solving.measure("services", partial(workloads.services, pods, seed), runs)
    return Solve(pods, result.machines, result.solve_seconds, result.gap, peak_mib())


def replay_days(days: float, seed: int) -> Replay:
    solver.warm()
    began = time.process_time()
    run = replay(daily_cycle(days, seed), Setup(default_catalog(), (Provisioner("default"),)))
    seconds = time.process_time() - began
    return Replay(run.pods, run.decisions, seconds, 1000 * seconds / run.decisions)
