"""A move is judged by the successors of the pods that it evicts."""

import pytest
from msgspec.structs import replace

from provisor.cloud.fake import Stock
from provisor.model import keys
from provisor.model.actions import EvictPod
from provisor.model.labels import Toleration
from provisor.model.pods import Owner
from provisor.model.template import Template
from provisor.model.values import FrozenMap
from tests.builders import pod
from tests.policy.disruption.scenes import all_running, cluster, edit, kinds, owner, stays

HOUR = 3600


def three_replicas(kind="ReplicaSet"):
    return cluster(*[("l", pod("web", owner=Owner(kind, "web")))] * 3)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet", "CloneSet"])
def test_a_move_stops_at_the_first_successor_that_never_comes(kind, restarts):
    world = three_replicas(kind)
    world.set_faults(over_quota=["web"])
    for _ in range(100):
        world.run(7 if restarts else 2)
        if restarts:
            world.crash()
    world.run(48 * HOUR)
    assert len(world.tally.evicted) == 1
    warnings = [each.reason for each in world.tally.events if each.warning]
    assert any(each.code == "DisruptionAbandoned" and "no successor" in each.message for each in warnings)
    assert {each.code for each in world.decision.stays.values()} == {"ReplicasMissing"}
    world.set_faults(over_quota=[])
    world.settle()
    assert all_running(world) and len(world.pods) == 3 and world.cost_per_hour <= 3


def test_a_workload_that_is_scaled_down_as_it_moves_misses_no_successor():
    world = three_replicas()
    world.set_faults(over_quota=["web"])
    assert world.run(200, until=lambda: world.tally.evicted)
    world.scale(pod("web"), 2)
    world.set_faults(over_quota=[])
    world.settle()
    assert "Eviction" not in {each.tried for each in world.objects.provisioners["default"].status.backoffs}
    assert not any(each.warning for each in world.tally.events)


def test_the_next_replica_goes_only_once_the_successor_is_ready():
    world, ready = three_replicas(), []
    world.objects.timing.start = 30
    world.run(900, until=lambda: ready.append(sum(each.ready for each in world.pods.values())))
    assert len(world.tally.evicted) == 3 and min(ready) == 2


def test_an_eviction_is_stored_before_it_is_made():
    world = three_replicas()

    def check(action):
        if isinstance(action, EvictPod):
            stored = [each.uid for machine in world.machines.values() for each in machine.status.evictions]
            assert action.pod.uid in stored
        return True

    world.hooks.allow = check
    world.settle()
    assert world.tally.evicted and not any(each.status.evictions for each in world.machines.values())


@pytest.mark.parametrize("tolerations", [[], [Toleration(keys.DISRUPTED, "Exists")]])
def test_a_pod_whose_successor_is_larger_is_evicted_ever_more_rarely(tolerations):
    jvm = pod("jvm", 3, tolerations=tolerations)
    world = cluster(("m", jvm), ("m", jvm, pod("full", 1, do_not_disrupt=True)))
    world.add(pod("filler", 2.5, node=world.homes[1], do_not_disrupt=True))  # for when that one has shrunk
    world.set_faults(resized={"jvm": pod(cpu=0.5).spec.requests})
    world.run(6 * HOUR)
    assert 2 <= len(world.tally.evicted) <= 4 and all_running(world)
    assert "BackingOff" in {each.reason.code for each in world.tally.events if each.warning}


def test_a_guard_that_comes_and_goes_wastes_few_replacements():
    world = cluster(("l", pod("runner")))
    world.cloud.set_faults(boot_seconds=60)
    for _ in range(90):
        for guarded, seconds in ((True, 200), (False, 40)):
            for uid in list(world.pods):
                world.objects.edit_pod(uid, do_not_disrupt=guarded)
            world.run(seconds)
    assert 2 <= world.kubelets.started <= 5


def test_a_move_that_fails_for_want_of_stock_is_made_soon_after_it_is_back():
    world = cluster(("l", pod("web")))
    world.cloud.set_faults(stock=(Stock(),))
    world.run(12 * HOUR)
    assert not world.kubelets.started
    world.cloud.set_faults(stock=())
    assert world.run(1800, until=lambda: kinds(world) == ["s"])


def test_a_pod_that_is_resized_in_place_is_weighed_again():
    world = cluster(("l", pod("web", 7)))
    world.settle()
    assert stays(world).code == "NoSaving"
    [large] = world.pods.values()
    world.scale(pod("web", 1), 1)
    world.objects.edit_pod(large.uid, spec=replace(large.spec, requests=pod(cpu=1).spec.requests))
    assert world.run(120, until=lambda: kinds(world) == ["s"])


def test_a_restart_does_not_shorten_consolidate_after():
    world = cluster(("l", pod("web"), pod("a"), pod("b")), owners=owner(consolidate_after=HOUR))
    world.scale(pod("a"), 0)
    world.run(800)
    world.scale(pod("b"), 0)
    world.run(10)
    world.crash()
    assert not world.run(HOUR - 20, until=lambda: world.tally.evicted)
    assert world.run(200, until=lambda: world.tally.evicted)


def test_a_forced_replacement_stops_at_the_first_successor_that_never_comes():
    world = cluster(*[("s", pod("web", 1.5))] * 3, owners=owner(termination_grace=HOUR, budget=3))
    world.set_faults(over_quota=["web"])
    edit(world, template=Template(labels=FrozenMap({"release": "2"})))
    world.run(6 * HOUR)
    assert sum(each.ready for each in world.pods.values()) == 2


@pytest.mark.parametrize(("nodes", "lost"), [(1, 0), (3, 1)])
def test_pods_that_tolerate_the_taint_do_not_all_go_at_once(nodes, lost):
    web = pod("web", tolerations=[Toleration(operator="Exists")])
    world = cluster(*[("l", *[web] * (3 // nodes))] * nodes, owners=owner(budget=3))
    world.set_faults(over_quota=["web"])
    world.run(6 * HOUR)
    assert sum(each.ready for each in world.pods.values()) == 3 - lost
