"""Keep spot within its share of each Provisioner's CPU.

A share is of a total that depends on the plan. So the plan is made under limits that follow from a guess of
that total, and made again with a lower guess until it holds.
"""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from provisor.model.catalog import Choice
from provisor.model.plan import NewMachine, Plan, Pool, Problem
from provisor.model.resources import CPU
from provisor.model.spot import Sized, SpotUse, is_spot, part_of
from provisor.model.values import FrozenMap
from provisor.solver.limits import SPOT_CPU
from provisor.solver.market import offering_of

# Of the CPU that the last plan bought. With the last of them the limits hold whatever is bought.
_GUESSES = (1.0, 1.0, 0.9, 0.7, 0.0)


def solve_within_spot_caps(problem: Problem, solve: Callable[[Problem], Plan]) -> Plan:
    capped = [pool for pool in problem.pools if pool.provisioner.spot]
    plan = solve(problem)
    guessed: dict[str, int] = {}
    for share in _GUESSES:
        if all(_holds(pool, _firsts(pool, plan)) for pool in capped):
            break
        for pool in capped:
            bought = int((_firsts(pool, plan).total - pool.spot_use.total) * share)
            guessed[pool.provisioner.name] = min(bought, guessed.get(pool.provisioner.name, bought))
        pools = (_limited(pool, guessed.get(pool.provisioner.name)) for pool in problem.pools)
        plan = solve(replace(problem, pools=tuple(pools)))
    narrowed = {new.name: new for pool in capped for new in _narrowed(pool, plan)}
    return (
        replace(plan, machines=tuple(narrowed.get(new.name, new) for new in plan.machines))
        if capped
        else plan
    )


def _limited(pool: Pool, bought: int | None) -> Pool:
    if bought is None:
        return pool
    caps, total = pool.provisioner.spot, pool.spot_use.total + bought
    left = {SPOT_CPU: max(0, part_of(total, caps.share) - pool.spot_use.spot)} if caps.share < 100 else {}
    return replace(
        pool,
        room=replace(pool.room, resources=FrozenMap({**pool.room.resources, **left})),
        spot_pool_cpu=part_of(total, caps.pool_share) if caps.pool_share < 100 else None,
    )


def _sized(pool: Pool, choice: Choice) -> Sized:
    return choice, offering_of(pool, choice)[0].capacity[CPU]


def _machines(pool: Pool, plan: Plan) -> list[NewMachine]:
    return [new for new in plan.machines if new.provisioner == pool.provisioner.name]


def _firsts(pool: Pool, plan: Plan) -> SpotUse:
    """The use if each machine gets its first offering."""
    return pool.spot_use.plus([_sized(pool, new.choices[0])] for new in _machines(pool, plan))


def _holds(pool: Pool, after: SpotUse) -> bool:
    return pool.spot_use.may_grow_to(after, pool.provisioner.spot)


def _narrowed(pool: Pool, plan: Plan) -> Iterator[NewMachine]:
    """Each machine with only the alternatives that keep the caps, whichever the cloud picks for all."""
    caps, use = pool.provisioner.spot, _firsts(pool, plan)
    spare = max(0, part_of(use.total, caps.share) - use.spot) if caps.share < 100 else None
    most = part_of(use.total, caps.pool_share) if caps.pool_share < 100 else None
    counts = {(each.instance_type, each.zone): count for each, count in use.pools}
    for new in _machines(pool, plan):
        (first, size), *others = (_sized(pool, choice) for choice in new.choices)
        kept, spot = [first], size * is_spot(first)
        # A smaller machine would lower the total, and with it every cap.
        for choice, cpu in ((choice, cpu) for choice, cpu in others if cpu >= size):
            if is_spot(choice):
                count, more = counts.get(choice.place[:2], 0) + 1, max(0, cpu - spot)
                if (spare is not None and more > spare) or (
                    most is not None and count > max(1, most // max(1, cpu))
                ):
                    continue
                counts[choice.place[:2]], spot = count, spot + more
                spare = None if spare is None else spare - more
            kept.append(choice)
        yield replace(new, choices=tuple(kept))
