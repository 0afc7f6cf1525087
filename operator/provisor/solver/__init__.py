"""Find the cheapest machines that hold some pods. Pure, deterministic, and bounded by steps."""

from functools import partial

from provisor.model.catalog import InstanceType, Offering
from provisor.model.plan import Plan, Pool, Problem
from provisor.model.pods import Pod, PodSpec
from provisor.model.provisioners import Provisioner
from provisor.model.resources import CPU, Resources
from provisor.solver.bound import bill_bound, lower_bound
from provisor.solver.decode import read_plan
from provisor.solver.explain import funnel, pod_fits
from provisor.solver.gangs_apart import solve_with_gangs_apart
from provisor.solver.savings_plans import solve_with_savings_plans
from provisor.solver.search import best_state
from provisor.solver.shared_volumes import solve_together
from provisor.solver.spare import solve_with_spare
from provisor.solver.spot_caps import solve_within_spot_caps
from provisor.solver.spreading import spread
from provisor.solver.uniform import solve_uniform

__all__ = ["bill_bound", "funnel", "lower_bound", "pod_fits", "solve", "warm"]


def solve(problem: Problem) -> Plan:
    solve_whole = partial(solve_together, solve=_solve)
    for around in (solve_with_gangs_apart, solve_within_spot_caps, solve_with_savings_plans, solve_uniform):
        solve_whole = partial(around, solve=solve_whole)
    return solve_with_spare(problem, solve_whole)


def _solve(problem: Problem) -> Plan:
    if not problem.pods:
        return Plan()
    encoding, state = best_state(problem)
    return read_plan(encoding, spread(encoding, state))


def warm() -> None:
    """Load the kernels, or compile them if this is their first use here, by solving a small problem."""
    sizes = [Resources({CPU: amount}) for amount in (2, 3, 4, 5)]
    offerings = tuple(Offering(zone, price=1) for zone in "ab")
    types = tuple(InstanceType(str(size), size, size, offerings) for size in sizes)
    pods = tuple(Pod("warm", str(size), PodSpec(size), uid=str(size)) for size in sizes)
    solve(Problem(pods, (Pool(Provisioner("warm"), types),)))
