"""Solve for all sources of demand at once, and buy the plan."""

from collections.abc import Sequence

from provisor import solver
from provisor.model.plan import Plan, Problem
from provisor.policy.provisioning.demand import Demand
from provisor.policy.provisioning.purchase import buy
from provisor.policy.state import Changes, Cluster, Nominations, hosts, offerings


def solve(cluster: Cluster, nominations: Nominations, sources: Sequence[Demand]) -> tuple[Problem, Plan]:
    """The question to the solver, and its answer."""
    pods = [pod for demand in sources for pod in demand.pods]
    gangs = tuple(gang for demand in sources for gang in demand.gangs)
    problem = hosts.problem(cluster, nominations.hosts, pods, gangs)
    return problem, solver.solve(problem)


def ask_for_turn(cluster: Cluster, changes: Changes, sources: Sequence[Demand]) -> bool:
    """If pods wait, ask for a solve when a hidden offering comes back. Returns whether to solve now."""
    if not any(demand.pods for demand in sources):
        return False
    for outage in offerings.current_outages(cluster):
        changes.solve_by(outage.until)
    return cluster.snapshot.window_closed


def carry_out(nominations: Nominations, changes: Changes, problem: Problem, plan: Plan) -> None:
    """Buy a plan, and tell each pod that it leaves out why."""
    buy(nominations, changes, plan, groups={uid: gang.name for gang in problem.gangs for uid in gang.pods})
    for unplaced in plan.unplaced:
        changes.notify(unplaced.pod, unplaced.reason, warning=True)
