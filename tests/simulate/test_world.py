"""The stand-ins that other tests rely on do what Kubernetes does."""

from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.labels import Taint
from provisor.simulate import World
from tests.builders import TYPES, node, pod, provisioner, selector, spread, term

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
