"""What holds for any problem. PROVISOR_TEST_CASES sets how many seeds each property tries."""

import os

import pytest

from provisor.model.plan import Plan
from provisor.solver import lower_bound, solve
from provisor.solver.verify import verify
from tests.solver.exact import place_for
from tests.solver.generator import FEATURES, random_problem, shuffled

SEEDS = range(int(os.environ.get("PROVISOR_TEST_CASES", "200")))


@pytest.fixture(scope="module")
def cases():
    return [(seed, question := random_problem(seed), solve(question)) for seed in SEEDS]


def test_the_problems_are_neither_all_easy_nor_all_hopeless(cases):
    placed = sum(len(plan.placements) for *_, plan in cases)
    assert 0.5 < placed / sum(len(question.pods) for _, question, _ in cases) < 0.95


def test_the_verifier_accepts_every_plan_and_so_limits_hold(cases):
    assert {seed: faults for seed, question, plan in cases if (faults := verify(question, plan))} == {}


def test_the_bound_is_not_above_the_cost(cases):
    assert [seed for seed, question, plan in cases if lower_bound(question, plan) > plan.cost + 1e-9] == []


def test_the_order_of_the_input_does_not_change_the_cost(cases):
    def figures(plan: Plan):
        return plan.cost, len(plan.placements)

    assert [
        seed for seed, question, plan in cases if figures(solve(shuffled(question, seed))) != figures(plan)
    ] == []


def test_the_same_problem_gets_the_same_plan(cases):
    assert [seed for seed, _, plan in cases[::4] if solve(random_problem(seed)) != plan] == []


def test_an_unplaced_pod_really_had_no_place():
    missed = {}
    for seed in SEEDS:
        # Any rule over zones fixes a machine's zone, which minValues may forbid even where the rule is idle.
        question = random_problem(seed, FEATURES - {"gangs", "min_values"}, most_pods=12, most_types=3)
        plan = solve(question)
        for pod in {(left.pod.spec, left.pod.labels): left.pod for left in plan.unplaced}.values():
            if place := place_for(question, plan, pod):
                missed[seed] = (pod.name, place)
    assert missed == {}
