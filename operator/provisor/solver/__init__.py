"""Find the cheapest machines that hold some pods. Pure, deterministic, and bounded by steps."""

from functools import partial

from provisor.model.catalog import InstanceType, Offering
from provisor.model.keys import ZONE
from provisor.model.labels import NodeTerm, Requirement, Selector
from provisor.model.plan import Plan, Pool, Problem
from provisor.model.pods import NodePreference, Pod, PodSpec, Spread
from provisor.model.provisioners import Provisioner
from provisor.model.resources import CPU, Resources
from provisor.model.values import FrozenMap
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
    liked = (NodePreference(NodeTerm((Requirement(ZONE, "Exists"),))),)
    pods = tuple(
        Pod("warm", str(size), PodSpec(size, node_preferences=liked), uid=str(size)) for size in sizes
    )
    pools = (Pool(Provisioner("warm"), types),)
    solve(Problem(pods, pools))
    # A spread that leaves a pod out, over pods that differ in their zones, takes a kernel of its own.
    spreads = (Spread(ZONE, Selector((Requirement("app", "DoesNotExist"),)), honor_affinity=False),)
    specs = [PodSpec(sizes[0], FrozenMap({ZONE: zone}), spreads=spreads) for zone in "aabb"]
    solve(Problem(tuple(Pod("warm", str(n), spec, uid=str(n)) for n, spec in enumerate(specs)), pools))
