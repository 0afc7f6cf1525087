"""What really takes room on a new node is learned, and the size that works is bought."""

import pytest

from provisor.model.catalog import Catalog
from provisor.model.template import Device
from provisor.simulate import World
from tests.builders import GPU, TYPES, S, daemon, instance_type, pod, provisioner, resources
from tests.policy.disruption.scenes import all_running, kinds, owner

HOUR = 3600


def static_pod(world):
    world.set_faults(static_pods=[pod("proxy", 1)])


def late_daemon(world, seconds=0):
    world.add(daemon("agent", 1, node_selector={"agent": "wanted"}, priority=1000))
    world.set_faults(late_labels={"agent": "wanted"}, label_seconds=seconds)


def preempting_daemon(world):
    late_daemon(world, seconds=20)


def smaller_node(world):
    world.set_faults(shortfall={"s": resources(1)})


@pytest.mark.parametrize("consolidate_after", [0, 60, 1800])
@pytest.mark.parametrize("cause", [static_pod, late_daemon, preempting_daemon, smaller_node])
def test_one_machine_is_wasted_and_no_move_goes_back_to_its_type(cause, consolidate_after):
    world = World(Catalog("test", TYPES), owner(consolidate_after=consolidate_after))
    cause(world)
    world.scale(pod("app", 1.5), 1)
    world.run(3 * HOUR)
    assert all_running(world) and (kinds(world), world.kubelets.started) == (["m"], 2)
    assert not world.tally.evicted


def test_what_static_pods_take_of_one_type_is_expected_of_the_others():
    world = World(Catalog("test", TYPES), owner(consolidate=False))
    static_pod(world)
    world.scale(pod("small", 0.5), 1)
    world.run(100)
    world.scale(pod("large", 3.5), 1)
    world.run(50)
    assert all_running(world) and kinds(world) == ["l", "s"]


def test_fewer_devices_than_declared_lead_to_the_type_that_has_enough():
    cards = instance_type("g1", 4, 8, 3, gpu=1), instance_type("g2", 8, 16, 6, gpu=2)
    world = World(Catalog("test", cards), provisioner(devices=[Device(GPU, GPU, replicas=4)]))
    world.set_faults(shortfall={"g1": resources(gpu=3), "g2": resources(gpu=6)})
    world.scale(pod("train", gpu=2), 1)
    world.run(HOUR)
    assert all_running(world) and (kinds(world), world.kubelets.started) == (["g2"], 2)


def test_one_node_with_a_faulty_card_does_not_rule_out_the_only_type_that_fits():
    world = World(Catalog("test", (instance_type("g8", 8, 16, 9, gpu=8),)), provisioner())
    world.set_faults(shortfall={"g8": resources(gpu=1)})
    world.scale(pod("train", gpu=8), 1)
    world.run(5)
    world.set_faults(shortfall={})
    assert world.run(120, until=lambda: all_running(world))


@pytest.mark.parametrize("cause", [static_pod, smaller_node])
def test_a_measurement_that_keeps_a_pod_from_every_type_is_put_to_the_test_after_an_hour(cause):
    world = World(Catalog("test", (S,)), provisioner())
    cause(world)
    world.scale(pod("app", 1.5), 1)
    world.run(HOUR / 2)
    assert world.kubelets.started == 1
    world.set_faults(static_pods=[], shortfall={})
    assert world.run(HOUR, until=lambda: all_running(world))
    world.run(400)
    world.changed()
    world.run(1)
    status = world.objects.provisioners["default"].status
    assert not status.measured and not status.observed


def test_no_machine_is_sized_for_a_daemon_below_the_cut_off():
    world = World(Catalog("test", TYPES), provisioner(), daemon("filler", 7.5, priority=-100))
    world.scale(pod("work", 4), 1)
    assert world.run(60, until=lambda: any(each.ready for each in world.pods.values()))
    assert kinds(world) == ["m"]


def test_machines_that_are_too_small_do_not_pile_up_where_none_is_ever_consolidated():
    world = World(Catalog("test", (S,)), owner(consolidate_after=None))
    static_pod(world)
    world.scale(pod("app", 1.5), 1)
    world.run(6 * HOUR)
    assert world.kubelets.started > 2 and len(world.kubelets.live) <= 1


def test_the_overhead_of_one_type_keeps_no_pod_from_another_that_was_never_measured():
    world = World(Catalog("test", TYPES), provisioner())
    static_pod(world)
    world.scale(pod("small", 0.5), 1)
    world.run(100)
    world.set_faults(static_pods=[])
    world.scale(pod("large", 7.5), 1)
    assert world.run(60, until=lambda: all_running(world))


def test_no_move_fills_the_room_that_a_late_daemon_will_take():
    world = World(Catalog("test", TYPES[:2]), owner(consolidate_after=0))
    late_daemon(world, seconds=20)
    for replicas in (1, 2):
        world.scale(pod("app", 1.8), replicas)
        world.run(HOUR)
    assert all_running(world) and kinds(world) == ["m", "m"] and not world.tally.evicted
