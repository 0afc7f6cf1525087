"""Cost and bound against exact optima of small random problems."""

import os

import pytest

from provisor.solver import lower_bound, solve
from tests.solver.exact import optimum
from tests.solver.generator import random_problem

SEEDS = range(int(os.environ.get("PROVISOR_TEST_CASES", "200")) // 2)
ON_ONE_NODE = {"bins", "daemons", "hosts", "memory", "ports", "selectors", "taints", "volumes"}


@pytest.fixture(scope="module")
def figures():
    """By seed: the bound, the optimum for the pods that the plan places, and the plan's cost."""
    found = {}
    for seed in SEEDS:
        question = random_problem(seed, ON_ONE_NODE, most_pods=7, most_types=4)
        plan = solve(question)
        best = optimum(question, [placement.pod for placement in plan.placements])
        found[seed] = (lower_bound(question, plan), best, plan.cost)
    return found


def test_the_optimum_lies_between_the_bound_and_the_cost(figures):
    assert {
        seed: (bound, best, cost)
        for seed, (bound, best, cost) in figures.items()
        if not bound - 1e-9 <= best <= cost + 1e-9
    } == {}


def test_plans_are_nearly_always_optimal(figures):
    _, optima, costs = zip(*figures.values(), strict=True)
    assert sum(costs) <= 1.02 * sum(optima)
    assert sum(cost <= best + 1e-9 for best, cost in zip(optima, costs, strict=True)) >= 0.85 * len(costs)
