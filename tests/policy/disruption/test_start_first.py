"""No saving leaves a workload without a Ready replica, and a Deployment's last one is succeeded first."""

import pytest
from msgspec.structs import replace

from provisor.model import keys
from provisor.model.actions import DetachPod, EvictPod
from provisor.model.cluster import Ref, Unreadable
from provisor.model.labels import Requirement, Selector, Toleration
from provisor.model.pods import Owner, Volume
from provisor.model.settings import Settings
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from provisor.policy.decide import decide
from provisor.simulate import Crash
from provisor.simulate.downtime import Downtime
from tests.builders import L, M, limits, pod, running, selector, snapshot, spread
from tests.policy.disruption.scenes import all_running, closed, cluster, edit, kinds, owner, stays

WEB = {"app": "web"}
HOUR = 3600


def alone(template=None, **policy):
    """One replica on a node that is worth replacing, whose successors take 20 s to be Ready."""
    world = cluster(("l", template or pod("web", labels=WEB)), owners=owner(**policy))
    world.objects.timing.start = 20
    world.downtime_seen = Downtime(world.objects)
    return world


def detached(world):
    return [each for each in world.pods.values() if each.detached]


@pytest.mark.parametrize("budget", [None, {"min_available": 1}, {"max_unavailable": 1}])
def test_the_only_replica_is_moved_and_one_pod_is_ready_at_every_instant(budget):
    world = alone()
    if budget:
        world.protect(selector(**WEB), **budget)
    world.settle()
    assert (kinds(world), len(world.pods), world.downtime_seen.seconds) == (["s"], 1, 0)
    assert all_running(world) and not detached(world)


def test_a_successor_that_is_never_ready_is_undone_and_the_node_left_alone():
    world = alone()
    (old,) = world.pods
    world.set_faults(unready=["web"])
    assert world.run(HOUR, until=lambda: detached(world))
    assert world.run(HOUR, until=lambda: not detached(world))
    world.run(200)
    assert (list(world.pods), kinds(world), closed(world)) == ([old], ["l"], [])
    assert stays(world).code in ("RecentlyAbandoned", "BackingOff")
    world.run(24 * HOUR)
    assert world.kubelets.started <= 5 and not world.tally.evicted and not world.downtime_seen.seconds


def test_a_successor_that_a_quota_refuses_costs_nothing():
    world = alone()
    world.set_faults(over_quota=["web"])
    world.run(HOUR)
    assert not (world.tally.evicted or world.downtime_seen.seconds) and len(world.pods) == 1


def test_the_move_is_finished_after_a_crash_that_follows_the_detaching():
    world = alone()

    def die(request):
        if isinstance(request, DetachPod):
            raise Crash
        return True

    world.hooks.answered = die
    world.settle()
    assert (kinds(world), len(world.pods), world.downtime_seen.seconds) == (["s"], 1, 0)


@pytest.mark.parametrize("event", ["scaled to nothing", "paused", "record lost"])
def test_a_detached_pod_is_given_back_whatever_ends_its_move(event):
    world = alone()
    world.objects.timing.start = 300
    assert world.run(HOUR, until=lambda: detached(world))
    if event == "scaled to nothing":
        world.scale(pod("web"), 0)
    elif event == "paused":
        world.settings = Settings(paused=True)
    else:
        machine = next(each for each in world.machines.values() if each.status.evictions)
        status = replace(machine.status, evictions=(), disruption=None)
        world.objects.store(world.machines, replace(machine, status=status))
    world.changed()
    world.run(5)
    assert not detached(world) and len(world.pods) == (event != "scaled to nothing")


@pytest.mark.parametrize(("start", "evicted_after"), [(20, 54), (HOUR, 85)])
def test_on_a_spot_notice_the_successor_starts_at_once_and_the_pod_goes_by_the_deadline(start, evicted_after):
    world = alone(paused=True)
    world.objects.timing.start, noticed = start, world.now
    world.cloud.interrupt(world.homes[0], seconds=120)
    assert world.run(12, until=lambda: detached(world))
    assert world.run(120, until=lambda: world.tally.evicted)
    assert world.now - noticed == pytest.approx(evicted_after, abs=10) and not world.tally.forced
    assert (world.downtime_seen.seconds, world.kubelets.started) == (0, 1)


def test_a_drain_keeps_one_of_several_replicas_until_another_is_ready():
    world = cluster(("l", *[pod("web")] * 3), owners=owner(paused=True))
    world.objects.timing.start, downtime = 20, Downtime(world.objects)
    world.delete(*world.machines.values())
    world.settle()
    assert (len(world.tally.evicted), downtime.seconds) == (3, 0) and all_running(world)


def test_a_drain_does_not_wait_for_a_successor_that_its_own_node_keeps_from_being_bought():
    world = alone(paused=True, limits=limits(nodes=1))
    world.delete(*world.machines.values())
    assert world.run(150, until=lambda: world.homes[0] not in world.nodes and all_running(world))


def test_the_successor_is_planned_with_the_old_pod_still_counted():
    web = pod("web", labels=WEB, spreads=[spread(keys.ZONE, WEB)])
    world = cluster(
        ({keys.INSTANCE_TYPE: "l", keys.ZONE: "a"}, web),
        ({keys.ZONE: "b"}, pod("kept", 2, do_not_disrupt=True)),
    )
    downtime = Downtime(world.objects)
    world.settle()
    assert (kinds(world), world.kubelets.started, downtime.seconds) == (["s", "s"], 1, 0)


def without_surge(world):
    world.scale(pod("web", labels=WEB), 1, surges=False)


def steering_off(world):
    world.settings = Settings(steering=False)


BY_HASH = Selector((Requirement(keys.TEMPLATE_HASH, "DoesNotExist"),))
CANNOT = {
    "does not surge": (None, {}, without_surge),
    "startFirst: false": (None, {"start_first": False}, None),
    "steering is off": (None, {}, steering_off),
    "only a Deployment": (pod("web", owner=Owner("StatefulSet", "web")), {}, None),
    "only one node can mount": (pod("web", volumes=[Volume("default/data", single_node=True)]), {}, None),
    "tolerates the taint": (pod("web", tolerations=[Toleration(operator="Exists")]), {}, None),
    "allows no eviction": (None, {}, lambda world: world.protect(selector(**WEB), max_unavailable=0)),
    "selects on pod-template-hash": (None, {}, lambda world: world.protect(BY_HASH, max_unavailable=1)),
}


@pytest.mark.parametrize("why", CANNOT)
def test_where_no_successor_can_start_first_the_pod_is_not_moved_for_a_saving(why):
    template, policy, prepare = CANNOT[why]
    world = alone(template, **policy)
    if prepare:
        prepare(world)
    world.run(HOUR)
    assert (world.kubelets.started, world.tally.evicted) == (0, []) and why in stays(world).message


def test_such_a_pod_still_leaves_a_drifted_node():
    world = alone(start_first=False)
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    world.settle()
    assert world.homes[0] not in world.nodes and all_running(world)


def test_a_workload_that_cannot_be_read_is_left_alone():
    replicas = [pod(name, node="big") for name in "ab"]
    odd = Unreadable(Ref("ReplicaSet", "owner", "default"), "bad")
    assert decide(snapshot(running("big", L), replicas, unreadable=[odd])).stays["big"].code == "Unreadable"


def test_the_next_replica_goes_only_once_the_last_ones_successor_is_ready():
    world = cluster(("l", *[pod("web", 0.5)] * 3))
    world.objects.timing.start, fewest = 240, []
    world.run(HOUR, until=lambda: fewest.append(sum(each.ready for each in world.pods.values())))
    assert (min(fewest), len(world.tally.evicted), kinds(world)) == (2, 3, ["s"])


def test_successors_that_never_become_ready_cost_one_replica_and_no_more():
    world = cluster(("l", *[pod("web", 0.5)] * 3))
    world.set_faults(unready=["web"])
    world.run(48 * HOUR)
    assert sum(each.ready for each in world.pods.values()) == 2 and stays(world).code == "ReplicasNotReady"


def test_a_stored_eviction_is_not_made_once_the_other_replica_has_failed():
    web = pod("web")
    world = cluster(("l", web), ("m", web, pod("kept", 2, do_not_disrupt=True)), types=[M, L])
    other = next(each for each in world.objects.pods_on(world.homes[1]) if each.owner.name == "web")
    made = []

    def fail_once_stored(action):
        if any(each.status.evictions for each in [getattr(action, "after", None)] if hasattr(each, "status")):
            world.objects.edit_pod(other.uid, ready=False)
        made.append(action)
        return True

    world.hooks.allow = fail_once_stored
    assert world.run(300, until=lambda: not world.pods[other.uid].ready)
    world.run(10)
    assert not any(isinstance(action, EvictPod) for action in made)


def test_the_deployment_is_told_why_its_pod_was_evicted():
    world = alone()
    world.settle()
    (event,) = (each for each in world.tally.events if each.reason.code == "Evicted")
    assert event.ref == Ref("Deployment", "web", "default")
    assert "Underutilized, replacing it with s saves 3 per hour" in event.reason.message
