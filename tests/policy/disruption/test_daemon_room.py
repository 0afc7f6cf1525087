"""A DaemonSet that is added to full nodes gets its room."""

import pytest

from provisor.model.pods import Owner
from tests.builders import M, daemon, pod
from tests.policy.disruption.scenes import all_running, closed, cluster, kinds, owner, stays

WEB = pod("web")


def test_one_pod_leaves_each_node_within_the_budget_and_the_nodes_stay():
    world = cluster(*[("m", *[WEB] * 4)] * 3, types=[M], owners=owner(budget=1, eviction_price=100))
    world.add(daemon("agent", 0.2))
    most = []
    world.run(3600, until=lambda: most.append(len(closed(world))))
    assert all_running(world) and set(world.homes) < set(world.nodes)
    assert (max(most), len(world.tally.evicted), world.kubelets.started) == (1, 3, 1)
    assert "DaemonPending" in {each.reason.code for each in world.tally.events if each.warning}


def test_the_pod_that_is_easiest_to_move_makes_way():
    job = pod("job", owner=Owner("Job", "job"))
    world = cluster(
        ("m", pod("kept", do_not_disrupt=True), job, pod("big", 1.5), pod("small", 0.5)), types=[M]
    )
    world.add(daemon("agent", 0.2))
    world.settle()
    assert [each.owner.name for each in world.tally.evicted] == ["small"] and all_running(world)


def test_guards_and_budgets_hold_and_say_so():
    guarded = cluster(("m", pod("kept", 4, do_not_disrupt=True)), owners=owner(termination_grace=60))
    frozen = cluster(("m", *[WEB] * 4), owners=owner(budget=0))
    for world, code in (guarded, "DoNotDisrupt"), (frozen, "DisruptionBudget"):
        world.add(daemon("agent", 0.2))
        world.run(3600)
        assert not (world.tally.evicted or world.tally.forced or world.kubelets.started)
        assert stays(world).code == code and "no room for default/DaemonSet/agent" in stays(world).message


def test_a_node_that_is_too_small_for_the_daemon_is_replaced():
    world = cluster(("s", WEB))
    world.add(daemon("agent", 3))
    world.settle()
    assert kinds(world) == ["m"] and all_running(world)


@pytest.mark.parametrize(("kind", "code"), [("Job", "RunsToCompletion"), ("StatefulSet", "LastReplica")])
@pytest.mark.parametrize("cpu", [0.2, 5])
def test_no_job_is_failed_and_no_service_taken_down_for_a_daemon(kind, code, cpu):
    world = cluster(("m", pod("only", 4, owner=Owner(kind, "only"))))
    world.add(daemon("agent", cpu))
    world.run(3600)
    assert not world.tally.evicted and stays(world).code == code and "no room for" in stays(world).message
