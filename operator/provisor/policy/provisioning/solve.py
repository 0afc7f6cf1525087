"""Solve for all sources of demand at once, and buy the plan."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from provisor import solver
from provisor.model.plan import Plan, Problem
from provisor.policy.machines import setbacks
from provisor.policy.provisioning.demand import Demand
from provisor.policy.provisioning.purchase import buy
from provisor.policy.state import Changes, Cluster, Nominations, hosts, limits, offerings, stock


class Solved(NamedTuple):
    problem: Problem | None = None
    plan: Plan = Plan()
    partial: bool = False  # whether it leaves pods to the next solve, which can serve them


def solve(cluster: Cluster, nominations: Nominations, sources: Sequence[Demand]) -> Solved:
    """The question to the solver, and its answer."""
    pods = [pod for demand in sources for pod in demand.pods]
    gangs = tuple(gang for demand in sources for gang in demand.gangs)
    problem = hosts.problem(cluster, nominations.hosts, pods, gangs)
    if uniform := tuple(rule for demand in sources for rule in demand.uniform):
        problem = replace(problem, uniform=uniform)
    plan = solver.solve(problem)
    # What is avoided is offered to the pods that are left, and to no others.
    left = _only(problem, {each.pod.uid for each in plan.unplaced}) if plan.unplaced else None
    for resort in offerings.further_resorts(cluster) if left else ():
        wider = replace(left or problem, pools=limits.pools(cluster, resort=resort)[0])
        if (second := solver.solve(wider)).machines:
            break
    else:
        return Solved(problem, plan)
    # Each plan counts on the limits, so they take turns, the longer wait first.
    partial = bool(plan.placements or second.unplaced)
    if _oldest(second) <= _oldest(plan):
        return Solved(wider, second, partial)
    served = {placement.pod.uid for placement in second.placements}
    rest = tuple(each for each in plan.unplaced if each.pod.uid not in served)
    return Solved(_only(problem, {pod.uid for pod in pods} - served), replace(plan, unplaced=rest), partial)


def _only(problem: Problem, uids: set[str]) -> Problem:
    pods = tuple(pod for pod in problem.pods if pod.uid in uids)
    return replace(problem, pods=pods, gangs=tuple(gang for gang in problem.gangs if gang.pods[0] in uids))


def _oldest(plan: Plan) -> float:
    """When the oldest pod that a plan buys for was created."""
    new = {machine.name for machine in plan.machines}
    return min((placed.pod.created for placed in plan.placements if placed.node in new), default=inf)


def ask_for_turn(cluster: Cluster, changes: Changes, sources: Sequence[Demand]) -> bool:
    """Ask for a solve when waiting pods may have more to choose from. Returns whether to solve now."""
    changes.solve_by(min(demand.more_at for demand in sources))
    if not any(demand.pods for demand in sources):
        return False
    changes.solve_by(stock.changes_at(cluster))
    for outage in offerings.current_outages(cluster):
        changes.solve_by(outage.until)
    for owner in cluster.provisioners.values():
        for measurement in owner.status.measured.values():
            if (doubted_at := measurement.at + offerings.TRUSTED_SECONDS) > cluster.now:
                changes.solve_by(doubted_at)
    return cluster.snapshot.window_closed


def carry_out(nominations: Nominations, changes: Changes, problem: Problem, plan: Plan) -> None:
    """Buy a plan, and tell each pod that it leaves out why."""
    setbacks.note_repeats(changes.cluster, changes, plan)
    buy(nominations, changes, plan, groups={uid: gang.name for gang in problem.gangs for uid in gang.pods})
    for unplaced in plan.unplaced:
        changes.notify(unplaced.pod, unplaced.reason, warning=True)
