"""Gangs share a new machine only where that is cheaper."""

import pytest

from provisor.model.plan import Gang
from provisor.solver import solve
from provisor.solver.verify import verify
from tests.builders import instance_type, limits, pods, problem, provisioner


@pytest.mark.parametrize(
    ("large", "owner", "machines"),
    [(4, {}, 4), (3.9, {}, 1), (4, {"machine_overhead": 0.01}, 1), (4, {"limits": limits(nodes=9)}, 1)],
)
def test_gangs_get_machines_of_their_own_at_the_same_price(large, owner, machines):
    jobs = pods(4, gpu=1)
    types = instance_type("one", 8, 8, 1, gpu=1), instance_type("four", 32, 32, large, gpu=4)
    asked = problem(jobs, types, provisioner(**owner), gangs=[Gang(each.name, (each.uid,)) for each in jobs])
    plan = solve(asked)
    assert (len(plan.machines), plan.cost, verify(asked, plan)) == (machines, large, [])
