"""Budgets that are rates, and what does not use a budget up."""

from bisect import bisect

import pytest

from provisor.api.disruption import BudgetSpec
from provisor.model.actions import EvictPod, UpdateProvisioner
from provisor.model.disruption import Budget, Cause, Share
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from tests.builders import M, pod
from tests.policy.disruption.scenes import all_running, closed, cluster, edit, kinds, owner, stays

HOUR = 3600


def rate(count, *causes):
    return Budget(None, causes, evictions_per_hour=count)


def roll(world):
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))


def eviction_times(world):
    times = []
    world.hooks.allow = lambda action: times.extend([world.now] * isinstance(action, EvictPod)) or True
    return times


def test_an_entry_with_only_a_rate_caps_no_nodes():
    assert BudgetSpec.model_validate({"evictionsPerHour": 5}).to_model() == rate(5)
    assert BudgetSpec.model_validate({}).to_model().nodes == Share(10, percent=True)
    world = cluster(*[("m", pod(f"app-{n}", 4)) for n in range(4)], owners=owner(budgets=(rate(60),)))
    roll(world)
    assert world.run(30, until=lambda: len(closed(world)) == 4)


@pytest.mark.parametrize("most", [3, 4, 9])
def test_no_hour_has_more_evictions_than_the_rate_across_restarts_and_the_work_gets_done(most):
    world = cluster(
        *[("m", *[pod(f"app-{n}")] * 4) for n in range(4)], types=[M], owners=owner(budgets=(rate(most),))
    )
    times = eviction_times(world)
    roll(world)
    for _ in range(40):
        world.run(900)
        world.crash()
    assert max(bisect(times, first + HOUR) - at for at, first in enumerate(times)) <= most
    assert (len(times), world.kubelets.started) == (16, 4) and all_running(world)


def test_nothing_is_evicted_while_the_count_cannot_be_stored():
    world = cluster(("l", pod("web")), owners=owner(budgets=(rate(60),)))
    world.hooks.refuse = lambda request: "denied" if isinstance(request, UpdateProvisioner) else None
    world.run(HOUR)
    assert not world.tally.evicted


def test_a_rate_never_holds_back_an_empty_node_and_counts_only_its_reasons():
    world = cluster(
        ("l", pod("web", 7)),
        ("m",),
        ("l", pod("api", 2)),
        owners=owner(budgets=(rate(0, Cause.UNDERUTILIZED, Cause.EMPTY),)),
    )
    world.run(HOUR)
    assert kinds(world) == ["l", "l"] and "evictionsPerHour: 0" in stays(world, 2).message
    roll(world)
    world.settle()
    assert len(world.tally.evicted) == 2


def test_a_node_that_only_waits_for_its_last_pod_to_end_does_not_hold_back_an_empty_one():
    slow = pod("slow", 4, grace_period=HOUR)
    world = cluster(("m", slow), ("m", slow), ("m", pod("brief", 4)), types=[M], owners=owner(budget=1))
    world.objects.timing.stop = HOUR
    world.delete(next(each for each in world.machines.values() if each.status.node == world.homes[0]))
    world.scale(slow, 1)
    world.run(5)
    world.objects.timing.stop = 1
    world.scale(pod("brief", 4), 0)
    assert world.run(90, until=lambda: world.homes[2] not in world.nodes) and world.homes[0] in world.nodes
