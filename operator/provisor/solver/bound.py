"""A proven lower bound on the cost of any plan that places the same pods.

Share each offer's price out among the things that limit what it holds. Whatever a machine holds then pays
at most its price, so the least that each pod could pay anywhere adds up to a bound. A linear program finds
good shares, on pods merged into few classes. The sum is then taken over the real pods, so neither the
merging nor the program's tolerances can make the bound wrong.

A limit on all machines together, such as the size of a reservation, becomes a surcharge on the offers that
take of it, and all its room is refunded at the same rate. No plan within the limit pays more for that.
"""

import math
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from provisor.model.plan import Plan, Problem
from provisor.model.resources import MICROS, micros
from provisor.solver.arrays import classes, representatives
from provisor.solver.encode import Encoding
from provisor.solver.kernels.tables import Bools, Floats, Ints
from provisor.solver.relaxation import Relaxation, Slots, how_many

_MOST_VARIABLES = 8000
_STEPS_PER_DOUBLING = (64.0, 8.0, 4.0, 3.0, 2.0, 1.5, 1.0, 0.5, 0.25, 0.01)  # ever coarser classes
_OPTIONS = {"output_flag": False, "presolve": "off", "threads": 1, "simplex_iteration_limit": 5000}
_CLOSE_ENOUGH = 1.01
_WORTH_A_PROGRAM = 1.003
_ROUNDING = 1e-11


def lower_bound(problem: Problem, plan: Plan) -> float:
    return _bound(problem, plan, 0.0)


def bill_bound(problem: Problem, plan: Plan) -> float:
    """The least that any plan for the same pods adds to the bill, beyond what savings plans have paid for."""
    return _bound(problem, plan, problem.covered)


def _bound(problem: Problem, plan: Plan, prepaid: float) -> float:
    if not (plan.machines and plan.placements):
        return 0.0
    placed = tuple(each.pod for each in plan.placements)
    easy = Relaxation(Encoding(replace(problem, pods=placed, gangs=(), priority_cutoff=None)), prepaid)
    bound, slots = _by_totals(easy)
    # The offers that the plan buys make a small program, which is often enough.
    planned = np.isin(easy.listed, [micros(machine.choices[0].price) for machine in plan.machines])
    ceiling = math.inf  # what a program with more offers can come to
    for offers in (planned, np.ones_like(planned)):
        loose = (
            bound * _CLOSE_ENOUGH < plan.spend.beyond(prepaid) * MICROS and bound * _WORTH_A_PROGRAM < ceiling
        )
        if loose and (merged := _merged(easy, offers)) is not None:
            proven, ceiling = _by_classes(easy, merged, offers, slots)
            bound = max(bound, proven)
    # A plan costs a whole number of millionths.
    return max(0, math.ceil(bound * (1 - _ROUNDING))) / MICROS


def _merged(easy: Relaxation, offers: Bools) -> Ints | None:
    """Each kind's class, in the finest classes that keep the program small, if any do."""
    variables = easy.able[:, offers].sum(axis=1) + 1
    for steps in _STEPS_PER_DOUBLING:
        scale = np.floor(np.log2(easy.need + 1) * steps).astype(np.int64)
        merged = classes([easy.mask, *scale.T, *easy.cliques.T], len(easy.mask))
        if variables[representatives(merged)].sum() <= _MOST_VARIABLES:
            return merged
    return None


def _by_totals(easy: Relaxation) -> tuple[float, Slots]:
    """One price for each resource, slot and place in a clique, the same on all offers.

    Also returns the kinds of slot that are worth a closer look.
    """
    unhosted = easy.count - np.minimum(easy.count, easy.hosted)
    wanted = np.concatenate(
        [
            easy.count @ easy.slots.need - easy.slots.host_free,
            (easy.count[:, None] * easy.need).sum(axis=0) - easy.host_free,
            (unhosted[:, None] * easy.cliques).sum(axis=0),
        ]
    )
    holds = np.hstack([easy.slots.free, easy.free, np.tile(easy.caps, (len(easy.free), 1))])[:, wanted > 0]
    shares = np.minimum(holds / wanted[wanted > 0], 1.0)  # no machine is any use beyond all that is wanted
    offer, row = np.nonzero(shares)
    size = shares.shape[1]
    duals, price, refund = _priced(easy, 0, (row, offer, shares[offer, row]), np.ones(size))
    paid = (shares * duals).sum(axis=1)
    priced = np.zeros(len(wanted), bool)
    priced[wanted > 0] = duals > 0
    slots = easy.slots.only(priced[: len(easy.slots.commonest)] | easy.slots.commonest)
    return float(duals.sum() * (price[paid > 0] / paid[paid > 0]).min(initial=1.0)) - refund, slots


def _by_classes(easy: Relaxation, merged: Ints, used: Bools, slots: Slots) -> tuple[float, float]:
    """The bound from a program that buys only the `used` offers, and what it would be with no others."""
    offers = len(easy.free)
    count, sample = np.bincount(merged, easy.count).astype(float), representatives(merged)
    least = easy.need[sample]
    np.minimum.at(least, merged, easy.need)
    most = np.array([np.append(how_many(each, easy.free), 0) for each in least], float)
    order = np.argsort(merged, kind="stable")
    able = np.logical_or.reduceat(easy.able[order], np.searchsorted(merged[order], np.arange(len(count))))
    most[:, :offers] *= able & used
    most[:, offers] = np.bincount(merged, np.minimum(easy.hosted, easy.count))
    most = np.minimum(most, count[:, None])
    # What each pod weighs in the limits of a machine, and how much of that each offer holds.
    weights = np.hstack([easy.need, slots.need, easy.cliques]).astype(float)
    holds = np.vstack(
        [
            np.hstack([easy.free, slots.free, np.tile(easy.caps, (offers, 1))]),
            np.concatenate([easy.host_free, slots.host_free, np.full(len(easy.caps), np.inf)]),
        ]
    )
    holds = np.maximum(np.minimum(holds, (easy.count[:, None] * weights).sum(axis=0)), 1)
    mean = np.array([np.bincount(merged, easy.count * column) for column in weights.T]).T / count[:, None]
    on_limits, on_class, price, refund = _shares(easy, count, mean.reshape(len(count), -1), holds, most)
    # An offer that the program has no opinion on charges for each thing what the others do on average.
    silent = np.flatnonzero((on_limits.sum(axis=1) + on_class.sum(axis=0))[:offers] <= 0)
    on_limits[silent] = holds[silent] * (on_limits[:offers] / holds[:offers]).sum(axis=0)
    spent = on_limits.sum(axis=1) + on_class.sum(axis=0)
    scale = np.append(price / np.maximum(spent[:offers], 1e-9), 1.0)
    pays = np.full((2, len(merged)), np.inf)  # anywhere, and on the hosts and the used offers
    for offer in range(offers + 1):
        able = easy.able[:, offer] if offer < offers else easy.hosted > 0
        own = (on_class[:, offer] / np.maximum(most[:, offer], 1))[merged]
        here = (weights @ (on_limits[offer] / holds[offer]) + own) * scale[offer]
        rows = pays[: 1 + (offer == offers or used[offer])]
        np.minimum(rows, here, out=rows, where=able)
    proven, ceiling = np.where(np.isfinite(pays), pays, 0) @ easy.count - spent[offers] - refund
    return float(proven), float(ceiling)


def _shares(
    easy: Relaxation, count: Floats, mean: Floats, holds: Floats, most: Floats
) -> tuple[Floats, Floats, Floats, float]:
    """Buy parts of machines for C classes. Returns how each price falls on L limits and on the classes.

    Then come the prices and the refund of `_priced`.
    count (C,), mean (C, L) weights, holds (U + 1, L), most (C, U + 1) pods on one machine
    """
    (offers, limits), kinds = holds.shape, len(count)
    kind, offer = np.nonzero(most)
    pairs, taken = np.arange(len(kind)), mean[kind] / holds[offer]
    # A cap on one class says something only where the other limits would let in clearly more.
    capped = np.flatnonzero(most[kind, offer] * taken.max(axis=1, initial=0) < 0.98)
    pair, limit = np.nonzero(taken)
    owner = np.concatenate([np.repeat(np.arange(offers), limits), offer[capped]])
    bought = np.flatnonzero(owner < offers - 1)
    entries = [
        (len(owner) + kind, pairs, np.ones(len(kind))),
        (offer[pair] * limits + limit, pair, -taken[pair, limit]),
        (offers * limits + np.arange(len(capped)), capped, -1 / most[kind, offer][capped]),
        (bought, len(kind) + owner[bought], np.ones(len(bought))),
    ]
    lower = np.concatenate([np.where(owner < offers - 1, 0.0, -1.0), count])
    matrix = tuple(np.concatenate(each) for each in zip(*entries, strict=True))
    duals, price, refund = _priced(easy, len(kind), matrix, lower)
    on_class = np.zeros((kinds, offers))
    on_class[kind[capped], offer[capped]] = duals[offers * limits : len(owner)]
    return duals[: offers * limits].reshape(offers, limits), on_class, price, refund


def _priced(
    easy: Relaxation, first: int, matrix: tuple[Any, ...], lower: Floats
) -> tuple[Floats, Floats, float]:
    """Solve a program whose columns from `first` on buy the offers, with the side limits added to it.

    Returns its own rows' dual values, each offer's price with its surcharges, and the refund.
    """
    side, rows, columns = easy.side, len(lower), first + len(easy.price)
    excess = np.ones(len(side.payable))
    added = (
        rows + np.append(side.row, side.payable),
        np.append(first + side.offer, columns + np.arange(len(excess))),
        np.append(-side.amount, excess),
    )
    whole = tuple(np.append(*each) for each in zip(matrix, added, strict=True))
    cost = np.concatenate([np.zeros(first), easy.price, excess * MICROS])
    duals = np.maximum(_duals(cost, whole, np.append(lower, -side.room)), 0)
    rates = duals[rows:]
    rates[side.payable] = np.minimum(rates[side.payable], MICROS)
    surcharges = np.bincount(side.offer, rates[side.row] * side.amount, len(easy.price))
    return duals[:rows], easy.price + surcharges, float(rates @ side.room) * (1 + _ROUNDING)


def _duals(cost: Floats, matrix: tuple[Any, ...], lower: Floats) -> Floats:
    """Dual values for the least cost with each row at least `lower`. `matrix` is rows, columns and values."""
    import highspy  # it takes a while to load, and most solves need no bound

    rows, columns, values = matrix
    order, program = np.argsort(columns, kind="stable"), highspy.HighsLp()
    program.num_col_, program.num_row_ = len(cost), len(lower)
    program.col_cost_, program.col_lower_ = cost / MICROS, np.zeros(len(cost))
    program.col_upper_, program.row_lower_, program.row_upper_ = (
        np.full(len(cost), np.inf),
        lower,
        np.full(len(lower), np.inf),
    )
    program.a_matrix_.start_ = np.searchsorted(columns[order], np.arange(len(cost) + 1))
    program.a_matrix_.index_, program.a_matrix_.value_ = rows[order], values[order]
    highs = cast(Any, highspy).Highs()
    for option, value in _OPTIONS.items():
        highs.setOptionValue(option, value)
    highs.passModel(program)
    highs.run()
    duals = np.nan_to_num(np.array(highs.getSolution().row_dual, float), posinf=0, neginf=0)
    return duals * MICROS if len(duals) == len(lower) else np.zeros(len(lower))
