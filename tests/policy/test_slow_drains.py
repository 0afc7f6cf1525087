"""A drain that cannot go on costs no second machine, holds up no other node, and names the way out."""

import pytest
from msgspec.structs import replace

from provisor.model.labels import Toleration
from provisor.model.values import FrozenMap
from tests.builders import limits, pod, selector
from tests.policy.disruption.scenes import all_running, cluster, edit, kinds, owner

HOUR = 3600
WEB = {"app": "web"}


def drift(world):
    template = world.objects.provisioners["default"].template
    edit(world, template=replace(template, labels=FrozenMap({"release": "2"})))


def delete_machine(world):
    world.delete(next(iter(world.machines.values())))


@pytest.mark.parametrize("remove", [drift, delete_machine])
@pytest.mark.parametrize("guard", ["mark", "budget"])
def test_room_for_a_pinned_pod_is_bought_shortly_before_it_is_forced_out(guard, remove):
    pinned = pod("web", 7, labels=WEB, do_not_disrupt=guard == "mark")
    world = cluster(("l", pinned), owners=owner(termination_grace=6.0 * HOUR))
    if guard == "budget":
        world.protect(selector(**WEB), max_unavailable=0)
    remove(world)
    world.run(5.8 * HOUR)
    assert world.kubelets.started == 0
    assert world.run(HOUR, until=lambda: world.tally.forced)
    assert world.run(5, until=lambda: any(each.ready for each in world.pods.values()))
    world.settle()
    assert (kinds(world), world.kubelets.started) == (["l"], 1)


def test_no_room_is_kept_for_a_pod_that_its_budget_never_lets_go():
    world = cluster(("l", pod("web", 7, labels=WEB)))
    world.protect(selector(**WEB), max_unavailable=0)
    delete_machine(world)
    world.run(HOUR)
    assert world.kubelets.started == 0


def test_a_guarded_pod_that_lands_on_a_draining_node_is_waited_for():
    world = cluster(("l", pod("web", grace_period=100)))
    world.objects.timing.stop = 100
    delete_machine(world)
    world.run(5)
    world.add(pod("job", do_not_disrupt=True, tolerations=[Toleration(operator="Exists")]))
    world.run(HOUR)
    assert world.pods["default/job"].node == world.homes[0] and world.homes[0] in world.kubelets.live
    world.finish([world.pods["default/job"]])
    assert world.run(30, until=lambda: world.homes[0] not in world.kubelets.live)


@pytest.mark.parametrize("ends_by", ["scaling", "eviction"])
def test_empty_nodes_do_not_wait_for_a_pod_that_is_slow_to_end(ends_by):
    slow, batch = pod("slow", 1.5, grace_period=6.0 * HOUR), pod("batch", 7)
    world = cluster(("s", slow), *[("l", batch)] * 5)
    world.objects.timing.stop = 6 * HOUR
    if ends_by == "scaling":
        world.scale(slow, 0)
    else:
        delete_machine(world)
    world.run(120)
    world.objects.timing.stop = 1
    world.scale(batch, 0)
    assert world.run(900, until=lambda: "l" not in kinds(world))
    assert world.homes[0] in world.kubelets.live


def test_a_drain_that_waits_on_the_limits_names_the_way_out():
    web = pod("web", labels=WEB)
    world = cluster(("m", web, web), owners=owner(limits=limits(nodes=1)))
    world.protect(selector(**WEB), min_available=1)
    delete_machine(world)
    world.run(120)
    [reason] = [each.status.reason for each in world.machines.values()]
    assert reason.code == "DrainBlocked" and "raise the limits of Provisioner default" in reason.message
    edit(world, limits=limits(nodes=2))
    world.settle()
    assert all_running(world) and len(world.pods) == 2 and world.homes[0] not in world.nodes
