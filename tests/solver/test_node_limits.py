"""Packing under a limit on nodes, and what the bound makes of limits and of whole pods."""

import pytest
from msgspec.structs import replace

from provisor.bench import workloads
from provisor.model.plan import Pool
from provisor.solver import lower_bound, solve
from provisor.solver.verify import verify
from tests.builders import instance_type, limits, pods, problem, provisioner


def limited(question, nodes, where):
    if where == "cluster":
        return replace(question, room=limits(nodes=nodes))
    return replace(
        question,
        pools=tuple(Pool(each.provisioner, each.types, limits(nodes=nodes)) for each in question.pools),
    )


@pytest.mark.parametrize("where", ["cluster", "provisioner"])
@pytest.mark.parametrize("seed", range(4))
def test_a_limit_that_the_free_plan_keeps_costs_next_to_nothing(seed, where):
    question = workloads.services(200, seed)
    free = solve(question)
    plan = solve(limited(question, len(free.machines), where))
    assert not plan.unplaced and plan.cost <= 1.005 * free.cost


@pytest.mark.parametrize("seed", range(3))
def test_a_tight_limit_is_packed_close_to_what_it_allows(seed):
    question = workloads.services(3000, seed)
    question = replace(question, pods=tuple(each for each in question.pods if not each.spec.anti_affinity))
    question = limited(question, len(solve(question).machines) * 3 // 4, "cluster")
    plan = solve(question)
    assert verify(question, plan) == [] and not plan.unplaced
    assert plan.cost <= 1.03 * lower_bound(question, plan)


@pytest.mark.parametrize(("room", "least"), [(None, 8), (2, 12)])
def test_the_bound_knows_that_a_limit_forces_dearer_machines(room, least):
    types = instance_type("small", 1, 4, 1), instance_type("large", 4, 16, 6)
    question = problem(pods(8, cpu=1), types, provisioner(limits=limits(nodes=room)))
    plan = solve(question)
    assert plan.cost == least == pytest.approx(lower_bound(question, plan))


def test_the_bound_knows_that_what_is_left_beside_whole_pods_is_lost():
    # Either size alone would show it. Together they fill 3 of each machine's 3.9 CPUs, in slots of 1.
    question = problem(pods(10, "a", cpu=2), pods(10, "b", cpu=1), instance_type("only", 3.9, 64, 1))
    plan = solve(question)
    assert plan.cost == 10 == pytest.approx(lower_bound(question, plan))
