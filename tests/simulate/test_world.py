"""The stand-ins that other tests rely on do what Kubernetes does."""

import math

import pytest

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.labels import Taint
from provisor.model.pods import Owner
from provisor.simulate import World
from tests.builders import (
    TYPES,
    daemon,
    instance_type,
    node,
    pod,
    provisioner,
    resources,
    selector,
    spread,
    term,
)

WEB = {"app": "web"}


def homes(template, replicas, *nodes):
    world = World(Catalog("test", TYPES), nodes)
    world.scale(template, replicas)
    world.run(5)
    return world, sorted(each.node for each in world.pods.values())


def test_the_scheduler_prefers_the_emptiest_node_and_respects_room_and_taints():
    nodes = node("a", cpu=2), node("b", cpu=2), node("c", taints=[Taint("no")]), node("d", unschedulable=True)
    assert homes(pod(), 2, *nodes)[1] == ["a", "b"]
    assert homes(pod(), 5, *nodes)[1] == ["", "a", "a", "b", "b"]


def test_the_scheduler_keeps_spread_and_anti_affinity():
    nodes = node("a", cpu=8), node("b", cpu=1, zone="b")
    assert homes(pod(labels=WEB, spreads=[spread(keys.ZONE, WEB)]), 4, *nodes)[1] == ["", "a", "a", "b"]
    assert homes(pod(labels=WEB, anti_affinity=[term(keys.HOSTNAME, WEB)]), 3, *nodes)[1] == ["", "a", "b"]


def test_an_eviction_is_refused_until_the_last_ones_successor_is_ready():
    world, _ = homes(pod(labels=WEB), 2, node())
    world.protect(selector(**WEB), max_unavailable=1)
    first, second = world.pods
    assert world.objects.evict(first) and not world.objects.evict(second)
    world.run(5)
    assert world.objects.evict(second)


def test_a_frozen_watch_hides_changes_until_it_thaws():
    world = World(Catalog("test", TYPES), provisioner())
    world.freeze("pods")
    world.add(pod())
    world.run(100)
    assert not world.machines
    world.thaw()
    assert world.run(100, until=lambda: world.pods["default/pod"].ready)


def selling(*things, types=TYPES, **faults):
    world = World(Catalog("test", types), provisioner(), things)
    world.set_faults(**faults)
    return world


def first_node(world):
    assert world.run(100, until=lambda: world.nodes)
    return next(iter(world.nodes))


def replicas_of(world, name="pod"):
    return [each for each in world.pods.values() if each.owner.name == name]


def test_a_node_registers_not_ready_and_is_ready_later():
    world = selling(pod(), ready_seconds=40)
    name = first_node(world)
    world.run(39)
    assert not world.nodes[name].ready and Taint("node.kubernetes.io/not-ready") in world.nodes[name].taints
    world.run(10)
    assert world.nodes[name].ready and not world.nodes[name].taints


def test_a_node_registers_short_of_what_is_listed_and_runs_its_static_pods():
    types = (instance_type("g", 4, 8, 1, gpu=4),)
    world = selling(pod(), types=types, shortfall={"g": resources(1, gpu=3)}, static_pods=[pod("proxy")])
    name = first_node(world)
    assert world.nodes[name].allocatable == resources(3, 8, 1, 110)
    assert [each.owner for each in world.objects.pods_on(name)] == [Owner("Node", name)]


def test_an_instance_of_a_type_that_never_joins_is_paid_for_and_has_no_node():
    world = selling(pod(), never_join=["s"])
    world.run(300)
    assert world.cost_per_hour == 1 and not world.nodes


def test_a_critical_daemon_follows_a_late_label_and_preempts_what_is_in_its_way():
    agent = daemon("agent", 1, node_selector={"agent": "on"}, priority=1000)
    world = selling(pod(cpu=1.5), agent, late_labels={"agent": "on"}, label_seconds=20)
    name = first_node(world)
    world.run(15)
    assert [each.name for each in world.objects.pods_on(name)] == ["pod"]
    world.run(10)
    assert [each.owner.name for each in world.objects.pods_on(name)] == ["agent"]


def test_a_pod_is_resized_once_it_is_ready_and_its_successor_starts_as_the_template():
    world, _ = homes(pod(cpu=3), 1, node())
    world.set_faults(resized={"pod": resources(0.5, pods=1)})
    world.run(0)
    assert [each.spec.requests["cpu"] for each in replicas_of(world)] == [500]
    world.objects.delete_pod(replicas_of(world)[0].uid, grace=0)
    world.run(0)
    assert [each.spec.requests["cpu"] for each in replicas_of(world)] == [3000]


@pytest.mark.parametrize(
    ("fault", "ended", "meanwhile"),
    [
        ({"over_quota": ["pod"]}, {"over_quota": []}, []),
        ({"unready": ["pod"]}, {"unready": []}, [("node", "Running", False)]),
        ({"scheduler_down": True}, {"scheduler_down": False}, [("", "Pending", False)]),
    ],
)
def test_a_replica_is_ready_only_after_the_fault_ends(fault, ended, meanwhile):
    world = selling(node(), **fault)
    world.scale(pod(), 1)
    world.run(100)
    assert [(each.node, each.phase, each.ready) for each in replicas_of(world)] == meanwhile
    world.set_faults(**ended)
    world.run(5)
    assert [each.ready for each in replicas_of(world)] == [True]


def test_a_pod_that_is_not_ready_may_be_evicted_while_the_rest_meet_the_budget():
    world, _ = homes(pod(labels=WEB), 3, node())
    world.protect(selector(**WEB), max_unavailable=1)
    first, second, third = world.pods
    world.objects.edit_pod(first, ready=False)
    assert [(each.allowed, each.healthy) for each in world.objects.budgets()] == [(0, True)]
    assert not world.objects.evict(third) and world.objects.evict(first)
    world.objects.edit_pod(second, ready=False)
    assert not world.objects.budgets()[0].healthy and not world.objects.evict(second)


def test_a_pod_keeps_its_room_while_its_volume_is_made_and_then_keeps_to_that_zone():
    world = World(Catalog("test", TYPES), node("a", zone="a"))
    world.set_faults(volume_seconds=100)
    world.scale(pod("db", 3, claims=["data"]), 1, "StatefulSet")
    world.run(1)
    world.add(pod("other", 3))
    world.run(98)
    assert [(each.node, each.selected_node) for each in replicas_of(world, "db")] == [("", "a")]
    assert world.pods["default/other"].unschedulable
    world.run(1)
    assert [(each.node, each.selected_node) for each in replicas_of(world, "db")] == [("a", "")]
    world.add(node("b", cpu=8, zone="b"))
    world.delete(world.nodes["a"])
    world.run(10)
    assert [each.unschedulable for each in replicas_of(world, "db")] == [True]


def test_a_claim_whose_selected_node_goes_is_placed_afresh():
    world = World(Catalog("test", TYPES), node("a", zone="a"))
    world.set_faults(volume_seconds=math.inf)
    world.add(pod(claims=["data"]))
    world.run(700)
    world.add(node("b", zone="b"))
    world.delete(world.nodes["a"])
    world.set_faults(volume_seconds=5)
    world.run(10)
    assert world.pods["default/pod"].node == "b"
