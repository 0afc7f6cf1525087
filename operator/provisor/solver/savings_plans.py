"""Solve for the lowest bill where on-demand machines are prepaid up to `Problem.covered`.

The bill belongs to the set of machines, so no price on an offering states it. Plans are made with on-demand
machines at several discounts, with and without a cap on their list price, and the lowest bill wins.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from provisor.model import keys
from provisor.model.plan import Plan, Problem
from provisor.model.resources import micros
from provisor.model.spot import slowdown
from provisor.model.values import FrozenMap
from provisor.solver.limits import ON_DEMAND_COST
from provisor.solver.market import offering_of

_NEARLY_FREE = 63 / 64  # a discount of 1 would leave nothing to choose among on-demand machines by
_HALVINGS = 4
_FEW_MACHINES, _OVERSHOOTS = 12, 6


class _Trial(NamedTuple):
    plan: Plan
    on_demand: int  # its list price, in millionths
    score: tuple[int, ...]  # less is better


def solve_with_savings_plans(problem: Problem, solve: Callable[[Problem], Plan]) -> Plan:
    covered, plain = micros(problem.covered), solve(problem)
    if not covered or not plain.machines:
        return plain
    trials = [_judged(problem, plain, plain)]

    def attempt(discount: float, cap: int | None = None) -> _Trial:
        room = problem.room
        if cap is not None:
            room = replace(room, resources=FrozenMap({**room.resources, ON_DEMAND_COST: cap}))
        pools = tuple(replace(pool, discount=discount) for pool in problem.pools)
        trials.append(_judged(problem, solve(replace(problem, pools=pools, room=room)), plain))
        return trials[-1]

    # At list prices it uses all that is covered, or nothing is left to pay: no discount changes either.
    if trials[0].on_demand >= covered or not plain.spend.other:
        return plain
    if attempt(_NEARLY_FREE).on_demand > covered:
        low, high = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (low, middle) if attempt(middle).on_demand > covered else (middle, high)
        for discount in dict.fromkeys((min(high, _NEARLY_FREE), _NEARLY_FREE)):
            attempt(discount, covered)
        # A last machine that is only partly covered may still be cheaper than spot.
        dearest = max(micros(new.choices[0].price) for each in trials for new in each.plan.machines)
        cap, few = covered + min(dearest, min(each.score for each in trials)[2]), len(plain.machines)
        for _ in range(_OVERSHOOTS if few <= _FEW_MACHINES else 1):
            discount = _NEARLY_FREE if few <= _FEW_MACHINES else min(high, _NEARLY_FREE)
            if cap <= covered:
                break
            cap = min(cap, attempt(discount, cap).on_demand) - 1
    return min(trials, key=lambda each: each.score).plan


def _judged(problem: Problem, plan: Plan, plain: Plan) -> _Trial:
    """A plan must serve the pods that the `plain` one does, and from Provisioners of no lower weight."""
    pools = {pool.provisioner.name: pool for pool in problem.pools}
    extra = 0.0
    for new in plan.machines:
        pool, choice = pools[new.provisioner], new.choices[0]
        risk = slowdown(offering_of(pool, choice)[1].interruption_rate) - 1
        extra += pool.provisioner.machine_overhead + choice.price * risk * (choice.capacity_type == keys.SPOT)
    lightest, allowed = (
        min((pools[new.provisioner].provisioner.weight for new in each.machines), default=0)
        for each in (plan, plain)
    )
    lost = {left.pod.uid for left in plan.unplaced} - {left.pod.uid for left in plain.unplaced}
    spend = plan.spend
    bill = micros(spend.beyond(problem.covered) + extra)
    return _Trial(plan, spend.on_demand, (len(lost), lightest < allowed, bill, spend.on_demand))
